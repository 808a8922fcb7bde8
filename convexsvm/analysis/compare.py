"""Every form of a problem, each solved on its own, and then held against the others.

`compare` makes a `ComparisonRow` for each form and solver. A row is credited only with what its
solver reached before refinement. cross_check.py has the tests that two solutions must pass.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from convexsvm import display
from convexsvm.analysis.cross_check import (
    CrossCheck,
    hold_against,
    hold_together,
    subgradient_options,
)
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.margins import measure
from convexsvm.display import Destination, as_latex_text, written
from convexsvm.engines import cvxpy_backend, subgradient
from convexsvm.engines.base import Attempt
from convexsvm.errors import InputError
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.multiclass.stages import certificate_of, solve_multiclass
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.driver import is_success
from convexsvm.pipeline.notes import NEAR, OwnAnswer
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.restating import solve_binary, with_stand_ins
from convexsvm.pipeline.solution import Solution
from convexsvm.pipeline.stages import polish_and_judge
from convexsvm.problem import checks
from convexsvm.problem.svm import Problem, checked_problem
from convexsvm.programs import catalogue

_LONGEST_WARM_UP = 20.0  # Seconds. Beside a longer run, loading code hardly matters.
_Method = tuple[str, str | None]
"""A form or "native" or "subgradient", and CVXPY's solver if one is named."""


@dataclass(frozen=True, eq=False)
class ComparisonRow:
    """One way of solving the problem. What does not apply, or is not known, is None.

    Each time is in seconds, and is the median over the repeats.

    Attributes:
        form: The form's name, or "subgradient", or "native" for `solve(problem)`.
        solver: The solver that ran it.
        status: The solution's status, or "failed", or "missed" if only refinement made it optimal.
            For the subgradient method, the cross-check's verdict.
        n_variables: Scalar variables in the program as it is written.
        n_constraints: Scalar constraints in it.
        iterations: As the solver counts them.
        time: From the problem to the certified solution, with refinement.
        objective: After refinement.
        raw_gap: The relative gap as the solver left it.
        gap: The relative gap after refinement.
        distance: ‖w − w′‖ to the first row that is optimal.
        n_support: The number of support vectors.
        slack_error: The largest |ξ − max(0, 1 − m)| in the solver's own answer, for `slack`.
        message: Why the row failed or is not optimal.
        solution: The solution itself.
        reached: Whether the solver's own answer, before refinement, is proven to have an objective
            within 10⁻⁴ of the optimum. None if the problem has no certificate.
        same_program_as: An earlier form from which this solver got the same data, but for the
            order of the variables and constraints.
        solver_variables: Scalar variables in the program as the solver gets it.
        solver_constraints: Scalar constraints in that.
        build_time: For writing the program in CVXPY.
        compile_time: For CVXPY to rewrite it as the solver's matrices.
        solve_time: In the solver or the native engine.
    """

    form: str
    solver: str
    status: str
    n_variables: int | None = None
    n_constraints: int | None = None
    iterations: int | None = None
    time: float | None = None
    objective: float | None = None
    raw_gap: float | None = None
    gap: float | None = None
    distance: float | None = None
    n_support: int | None = None
    slack_error: float | None = None
    message: str | None = None
    solution: Solution | CrammerSingerSolution | None = field(default=None, repr=False)
    reached: bool | None = None
    same_program_as: str | None = None
    solver_variables: int | None = None
    solver_constraints: int | None = None
    build_time: float | None = None
    compile_time: float | None = None
    solve_time: float | None = None


def record_of(row: ComparisonRow) -> dict[str, Any]:
    """A row's fields by name, without its solution."""
    return {each.name: getattr(row, each.name) for each in fields(row) if each.name != "solution"}


def has_credit(row: ComparisonRow) -> bool:
    """Whether the row reached the optimum or, where there is no certificate, says that it did."""
    return bool(row.reached) or row.status == "uncertified"


_TITLES = (
    *("form", "solver", "status", "vars", "constr", "iters", "setup", "solve", "total"),
    *("objective", "raw gap", "gap", "distance", "SVs", "|xi-hinge|"),
)
_ALIGNMENT = "lll".ljust(len(_TITLES), "r")


def _cells(row: ComparisonRow) -> list[str]:
    """The row as it is printed. What only refinement achieved is left out."""

    def shown(value: float | None, style: str) -> str:
        return "-" if value is None else format(value, style)

    def refined(value: float | None, style: str) -> str:
        return shown(None if row.status == "missed" else value, style)

    def size(as_written: int | None, sent: int | None) -> str:
        return shown(as_written, "d") + ("" if sent in (None, as_written) else f"->{sent}")

    setup = None if row.build_time is None else row.build_time + (row.compile_time or 0.0)
    return [
        *(row.form, row.solver, row.status),
        size(row.n_variables, row.solver_variables),
        size(row.n_constraints, row.solver_constraints),
        shown(row.iterations, "d"),
        *(shown(seconds, ".3f") for seconds in (setup, row.solve_time, row.time)),
        refined(row.objective, ".12g"),
        shown(row.raw_gap, ".0e"),
        refined(row.gap, ".0e"),
        refined(row.distance, ".0e"),
        refined(row.n_support, "d"),
        shown(row.slack_error, ".0e"),
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The table that `compare` makes. Print it.

    `to_csv`, `to_markdown` and `to_latex` return their text, and write it to `path` if it is given.

    Attributes:
        rows: One for each form and solver, then the native engine, then the subgradient method.
        agree: Whether at least two rows reached the optimum, and no row contradicts another. A row
            that failed or stopped short contradicts nothing unless its bounds do.
        cross_check: The subgradient run, held against the first optimal row. None if either is
            missing.
    """

    rows: tuple[ComparisonRow, ...]
    agree: bool
    cross_check: CrossCheck | None

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with every field of `ComparisonRow` but the solution."""
        import pandas as pd

        frame = pd.DataFrame(map(record_of, self.rows))
        kinds = {"int | None": "Int64", "float | None": float, "bool | None": "boolean"}
        types = {each.name: kinds.get(str(each.type)) for each in fields(ComparisonRow)}
        return frame.astype({name: kind for name, kind in types.items() if kind})

    def to_csv(self, path: Destination = None) -> str:
        """The DataFrame as CSV, with every digit."""
        return written(self.to_dataframe().to_csv(index=False, lineterminator="\n"), path)

    def to_markdown(self, path: Destination = None) -> str:
        """The printed table and its remarks, as Markdown."""
        table = display.markdown_table(_ALIGNMENT, self._table())
        return written(
            "\n\n".join([table, *map(display.as_markdown, self._remarks())]) + "\n", path
        )

    def to_latex(self, path: Destination = None) -> str:
        """The printed table as a LaTeX `tabular` that needs no package, and then its remarks."""
        table = display.latex_table(_ALIGNMENT, self._table())
        return written("\n\n".join([table, *map(as_latex_text, self._remarks())]) + "\n", path)

    def _table(self) -> list[list[str]]:
        return [list(_TITLES), *map(_cells, self.rows)]

    def _remarks(self) -> list[str]:
        remarks = []
        if any("->" in cell for row in self.rows for cell in _cells(row)[3:5]):
            remarks.append("A size a->b is a as written, and b as the solver gets it from CVXPY.")
        solvers: dict[tuple[str, str], list[str]] = {}
        for row in self.rows:
            if row.same_program_as:
                solvers.setdefault((row.form, row.same_program_as), []).append(row.solver)
        remarks += [
            f"{form} is the same program as {earlier} for {', '.join(names)}: the solver gets the "
            "same data, in another order."
            for (form, earlier), names in solvers.items()
        ]
        forms = [row.form for row in self.rows]
        for row in self.rows:
            name = row.form if forms.count(row.form) == 1 else f"{row.form} ({row.solver})"
            remarks += [f"{name}: {row.message}"] if row.message else []
        return [*remarks, summary_of(self)]

    def __repr__(self) -> str:
        return "\n".join([*display.text_table(_ALIGNMENT, self._table()), "", *self._remarks()])

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        *notes, summary = self._remarks()
        table = display.html_table(header, rows, summary)
        return table + display.html_table(["notes"], [[note] for note in notes]) if notes else table


def summary_of(comparison: Comparison) -> str:
    """How many methods deserve credit, and whether they agree, in one sentence."""
    rows = comparison.rows
    proven = any(row.reached is not None for row in rows)
    feat = "reached the optimum" if proven else "report an optimum, with no certificate"
    if len(rows) == 1:
        count = "The one method" if has_credit(rows[0]) else "No method"
        return f"{count} {feat.replace('report', 'reports')}, and there is nothing to compare."
    verdict = "they agree" if comparison.agree else "agreement is NOT shown"
    return f"{sum(map(has_credit, rows))} of {len(rows)} methods {feat}, and {verdict}."


def compare(
    problem: Problem | CrammerSinger,
    *,
    forms: Sequence[str] | None = None,
    solvers: Sequence[str] | None = None,
    solver: str | None = None,
    skip: Sequence[str] = (),
    repeats: int = 1,
    tol: float = 1e-9,
    refine: bool = True,
    time_limit: float | None = 60.0,
    memory_mb: float = 2000,
) -> Comparison:
    """Solve every form that applies, and run the native engine and the subgradient method.

    Without an ℓ₂ term w need not be unique, and then only the objectives are compared.

    Args:
        problem: Any but a `Softmax`. A `CrammerSinger` has no subgradient method.
        forms: Run only these, in this order. "native" and "subgradient" count as forms here.
        solvers: CVXPY's solvers, each of which runs each form. By default Clarabel runs them, and
            OSQP where that fails.
        solver: One solver, in place of `solvers`.
        skip: Rows to leave out. Each is a form, a solver, or both, as in "dual/highs".
        repeats: How many times to run each row. Its times are the medians. The first rows get one
            more run, which loads code and is not counted.
        time_limit: Seconds for each run. A row that reaches it is not repeated, and setup cannot
            be stopped. Only Clarabel, OSQP, SCS and HiGHS take a limit, so others need `inf`.

    The other arguments, and the errors for an infeasible problem, are those of `solve`.
    """
    repeats = checks.count("repeats", repeats)
    refine = checks.flag("refine", refine)
    options = Options(tol=tol, time_limit=time_limit, refine=refine, memory_mb=memory_mb)
    methods = _methods(_forms(problem, forms, options), _solvers(solvers, solver), skip)
    trials: dict[_Method, _Trial] = {}
    with using_threads():
        # The native engine goes first, as the quickest to find a problem infeasible.
        for method in sorted(methods, key=lambda method: method[0] != "native"):
            form, own = method[0], _options_for(method, options)
            first = form != "subgradient" and all(other == "native" for other, _ in trials)
            trials[method] = _trial(problem, form, own, repeats, first=first)
        return _held_together([trials[method] for method in methods])


def _names(argument: str, given: Any) -> list[str]:
    """The distinct names in a list, in lower case. One name counts as a list."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{argument} must be a list of names, not {given!r}.")
    return list(dict.fromkeys(name.lower() for name in names))


def _forms(problem: Problem | CrammerSinger, wanted: Any, options: Options) -> list[str]:
    """The forms to run, counting the native engine and the subgradient method."""
    if isinstance(problem, CrammerSinger):
        from convexsvm.multiclass import programs

        forms = [*programs.forms_for(problem._form), "native"]
    else:
        posed = checked_problem(problem)._form
        refusal = subgradient.engine(subgradient.Subgradient()).refusal(posed, options.new_run())
        forms = catalogue.forms_for(posed)
        forms += ["native"] * posed.certifiable + ["subgradient"] * (refusal is None)
    chosen = forms if wanted is None else _names("forms", wanted)
    for form in chosen:
        if form not in forms:
            raise InputError(f"This problem has no form {form!r}. It has: {', '.join(forms)}.")
    return chosen


def _solvers(solvers: Any, solver: Any) -> Sequence[str | None]:
    if solvers is not None and solver is not None:
        raise InputError("Give solver or solvers, not both.")
    if solvers is None and solver is None:
        return [None]
    installed = cvxpy_backend.installed_solvers()
    names = _names("solvers", solvers) if solver is None else [str(solver).lower()]
    listed = ", ".join(installed)
    if not names:
        raise InputError(f"solvers is empty. Choose from: {listed}.")
    for name in names:
        if name not in installed:
            raise InputError(f"{name!r} is not one of CVXPY's solvers here: {listed}.")
    return names


def _methods(forms: list[str], solvers: Sequence[str | None], skip: Any) -> list[_Method]:
    """Each form with each solver, less those that are skipped."""
    names: dict[_Method, list[str]] = {}
    for form in forms:
        for solver in [None] if form in ("native", "subgradient") else solvers:
            names[form, solver] = [form, solver, f"{form}/{solver}"] if solver else [form]
    skipped = _names("skip", skip)
    known = dict.fromkeys(itertools.chain(*names.values()))
    for name in skipped:
        if name not in known:
            raise InputError(
                f"There is no row {name!r} to skip. The names are: {', '.join(known)}."
            )
    methods = [method for method, own in names.items() if set(own).isdisjoint(skipped)]
    if not methods:
        raise InputError("There is nothing to compare: no form is left to run.")
    return methods


def _options_for(method: _Method, options: Options) -> Options:
    form, solver = method
    if form == "subgradient":
        return subgradient_options(None, replace(options, tol=NEAR, refine=None))
    return options if form == "native" else replace(options, form=form, solver=solver)


def _held_together(trials: list[_Trial]) -> Comparison:
    """The table, with all that a row learns from the others."""
    solved = [each.row.solution for each in trials if each.row.solution is not None]
    exact = [each for each in solved if each.raw.solver != "subgradient"]
    reference = next((each for each in exact if is_success(each.status)), None)
    bounds = min((each.certificate for each in solved), key=lambda c: c.gap, default=None)
    first_forms: dict[tuple[str, str], str] = {}
    rows, check = [], None
    for each in trials:
        row = _credited(each, bounds)
        if each.fingerprint is not None:
            first = first_forms.setdefault((row.solver, each.fingerprint), row.form)
            row = replace(row, same_program_as=None if first == row.form else first)
        if row.solution is not None and reference is not None:
            row = replace(row, distance=hold_together(row.solution, reference).distance)
        if row.form == "subgradient" and reference is None:
            row = replace(row, status="inconclusive", message="there is no optimal row to check.")
        elif row.form == "subgradient":
            assert isinstance(reference, Solution)
            assert isinstance(row.solution, Solution)
            check = hold_against(reference, row.solution, NEAR)
            row = replace(row, status=check.verdict, message=" ".join(check.reasons) or None)
        rows.append(row)
    pairs = (hold_together(*pair) for pair in itertools.combinations(exact, 2))
    contradicted = any(pair.contradictions for pair in pairs)
    contradicted |= check is not None and check.verdict == "disagree"
    enough = sum(map(has_credit, rows)) >= min(2, len(rows))
    return Comparison(tuple(rows), enough and not contradicted, check)


def _credited(each: _Trial, bounds: Certificate | None) -> ComparisonRow:
    """The row with `reached`, by its own raw gap or by the best bounds that any row proves."""
    row, own = each.row, each.own
    if own is None or bounds is None or row.raw_gap is None:
        return replace(row, reached=False)
    problem = row.solution.problem if row.solution else None
    if isinstance(problem, Problem) and not problem._form.certifiable:
        return row
    if row.raw_gap <= NEAR or own.error(bounds) <= NEAR:
        return replace(row, reached=True)
    if row.status == "optimal" and row.solution and row.raw_gap > (row.gap or 0.0):
        (note,) = own.notes(row.solver, bounds)
        row = replace(row, status="missed", message=note)
    return replace(row, reached=False)


class _Trial(NamedTuple):
    """A row, with what is needed to hold it against the others.

    Attributes:
        own: The solver's answer before refinement.
        fingerprint: That of the data which the solver got.
    """

    row: ComparisonRow
    own: OwnAnswer | None = None
    fingerprint: str | None = None


def _trial(
    problem: Problem | CrammerSinger, name: str, options: Options, repeats: int, *, first: bool
) -> _Trial:
    """Solve with these options, and again for the times if no time limit stops it.

    Args:
        first: Whether no like method has run yet, so that the first run may have to load code.
    """
    solver = str(options.solver) if options.form and options.solver else None
    if solver and cvxpy_backend.limit_refusal(solver, options.new_run()):
        # The limit is compare's default, so the user may not know that there is one.
        message = "this solver cannot be given a time limit. Set that to inf to run it."
        return _Trial(ComparisonRow(name, solver, "failed", message=message))
    try:
        solution, attempt = _solve(problem, options)
    except (InputError, MemoryError) as error:
        if options.form is None:  # The fault is the problem's own, and no solver's.
            raise
        message = str(error) or "Out of memory."
        return _Trial(ComparisonRow(name, options.solver or "-", "failed", message=message))
    times = [_times(solution, attempt)]
    if solution.status != "time_limit":
        warm_ups = int(first and solution.time < _LONGEST_WARM_UP)
        times += [_times(*_solve(problem, options)) for _ in range(warm_ups + repeats - 1)]
    medians: dict[str, Any] = {
        key: statistics.median(each[key] for each in times[-repeats:]) for key in times[0]
    }
    own, unrefined, losses = _own_answer(solution, attempt, options)
    failure = f"not certified; the solver's own status is {solution.raw.status!r}."
    row = ComparisonRow(
        name,
        solution.raw.solver,
        solution.status,
        iterations=solution.raw.iterations,
        objective=solution.objective,
        raw_gap=unrefined.relative_gap,
        gap=None if name == "subgradient" else solution.certificate.relative_gap,
        n_support=len(solution.support),
        message=None if is_success(solution.status) else failure,
        solution=solution,
        **medians,
    )
    program = attempt.candidate.program
    if program is None:
        return _Trial(row, own)
    row = replace(row, n_variables=program.n_variables, n_constraints=program.n_constraints)
    if "xi" in program.variables:
        row = replace(row, slack_error=float(np.nanmax(np.abs(program.variables["xi"] - losses))))
    if program.data is None:
        return _Trial(row, own)
    row = replace(row, solver_variables=len(program.data.c), solver_constraints=len(program.data.b))
    return _Trial(row, own, program.data.fingerprint())


def _solve(problem: Any, options: Options) -> tuple[Any, Attempt[Any, Any]]:
    """The solution, and the engine's attempt that it was made from."""
    solve = solve_binary if isinstance(problem, Problem) else solve_multiclass
    return solve(problem, options, None, options.new_run())


def _times(solution: Any, attempt: Attempt[Any, Any]) -> dict[str, float]:
    """The row's fields that are times."""
    program = attempt.candidate.program
    if program is None:
        return {"time": solution.time, "solve_time": solution.raw.time}
    names = "build_time", "compile_time", "solve_time"
    return {"time": solution.time, **{name: getattr(program, name) for name in names}}


@np.errstate(all="ignore")  # The answer may be wild.
def _own_answer(
    solution: Any, attempt: Attempt[Any, Any], options: Options
) -> tuple[OwnAnswer, Certificate, Floats]:
    """The solver's answer, its certificate, and what its ξ should be: NaN on a weightless row."""
    point = attempt.candidate
    if isinstance(solution, CrammerSingerSolution):
        posed: Any = solution.problem._form
        bounds = certificate_of(posed, point)
        losses = posed.violations(posed.scores(point.theta)).max(axis=1)
        return OwnAnswer(bounds.primal), bounds, np.where(posed.shares > 0, losses, np.nan)
    form, bounds = solution._judged_form, attempt.certificate
    if attempt.refinement_steps:
        bounds = polish_and_judge(with_stand_ins(form), point, options.new_run()).certificate
    losses = np.maximum(form.corner - measure(form, point.classifier).values, 0)
    losses = np.where(form.costs > 0, losses, np.nan)[form.training]
    return OwnAnswer.of(form, point.classifier), bounds, losses
