"""Every form of a problem, each solved on its own, and then held against the others."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexsvm.analysis.comparison import Comparison, ComparisonRow, has_credit
from convexsvm.analysis.cross_check import hold_against, hold_together, subgradient_options
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.margins import measure
from convexsvm.common import checks
from convexsvm.engines import cvxpy_backend
from convexsvm.engines.base import BinaryAttempt, ProgramReport
from convexsvm.engines.subgradient import engine as subgradient
from convexsvm.errors import InputError
from convexsvm.multiclass import stages as multiclass_stages
from convexsvm.multiclass.problem import CrammerSinger, CrammerSingerForm
from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.stages import solve_binary
from convexsvm.problem.svm import Problem, form_of
from convexsvm.programs import catalogue
from convexsvm.refine.refinement import certify
from convexsvm.refine.weightless import with_stand_ins
from convexsvm.solution.notes import NEAR, OwnAnswer
from convexsvm.solution.result import Solution, judged_form
from convexsvm.solution.status import is_success

_LONGEST_WARM_UP = 20.0  # Seconds. Beside a longer run, loading code hardly matters.
_Method = tuple[str, str | None]
"""A form or "native" or "subgradient", and CVXPY's solver if one is named."""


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

    Args:
        problem: Any but a `Softmax`. A `CrammerSinger` has no subgradient method.
        forms: Run only these, in this order. "native" and "subgradient" count as forms here.
        solvers: CVXPY's solvers, each of which runs each form. By default Clarabel runs them, and
            OSQP where that fails.
        solver: One solver, in place of `solvers`.
        skip: Rows to leave out. Each is a form, a solver, or both, as in "dual/highs".
        repeats: How many times to run each row. Its times are the medians.
        time_limit: Seconds for each run. A row that reaches it is not repeated.

    The other arguments, and the errors for an infeasible problem, are those of `solve`.
    """
    repeats = checks.count("repeats", repeats)
    refine = checks.flag("refine", refine)
    options = Options(tol=tol, time_limit=time_limit, refine=refine, memory_mb=memory_mb)
    methods = _methods(_forms(problem, forms, options), _solvers(solvers, solver), skip)
    trials: dict[_Method, Trial] = {}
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
        posed = form_of(problem)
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


def _held_together(trials: list[Trial]) -> Comparison:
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


def _credited(each: Trial, bounds: Certificate | None) -> ComparisonRow:
    """The row with `reached`, by its own raw gap or by the best bounds that any row proves."""
    row, own = each.row, each.own
    if own is None or bounds is None or row.raw_gap is None:
        return replace(row, reached=False)
    problem = row.solution.problem if row.solution else None
    if isinstance(problem, Problem) and not form_of(problem).certifiable:
        return row
    if row.raw_gap <= NEAR or own.error(bounds) <= NEAR:
        return replace(row, reached=True)
    if row.status == "optimal" and row.solution and row.raw_gap > (row.gap or 0.0):
        (note,) = own.notes(row.solver, bounds)
        row = replace(row, status="missed", message=note)
    return replace(row, reached=False)


class Trial(NamedTuple):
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
) -> Trial:
    """Solve with these options, and again for the times if no time limit stops it.

    Args:
        first: Whether no like method has run yet, so that the first run may have to load code.
    """
    if (
        options.form
        and options.solver
        and cvxpy_backend.limit_refusal(str(options.solver), options.new_run())
    ):
        # The limit is compare's default, so the user may not know that there is one.
        message = "this solver cannot be given a time limit. Set that to inf to run it."
        return Trial(ComparisonRow(name, str(options.solver), "failed", message=message))
    try:
        solution, answer, program = _solve(problem, options)
    except (InputError, MemoryError) as error:
        if options.form is None:  # The fault is the problem's own, and no solver's.
            raise
        message = str(error) or "Out of memory."
        return Trial(ComparisonRow(name, options.solver or "-", "failed", message=message))
    times = [_times(solution, program)]
    if solution.status != "time_limit":
        warm_ups = int(first and solution.time < _LONGEST_WARM_UP)
        times += [_times(*_solve(problem, options)[::2]) for _ in range(warm_ups + repeats - 1)]
    medians: dict[str, Any] = {
        key: statistics.median(each[key] for each in times[-repeats:]) for key in times[0]
    }
    if isinstance(solution, Solution):
        own, unrefined, slack_error = _own_answer(solution, answer, options)
    else:
        own, unrefined, slack_error = _own_multiclass_answer(solution, answer)
    failure = f"not certified; the solver's own status is {solution.raw.status!r}."
    data = program.data if program else None
    row = ComparisonRow(
        name,
        solution.raw.solver,
        solution.status,
        n_variables=program.n_variables if program else None,
        n_constraints=program.n_constraints if program else None,
        solver_variables=len(data.c) if data else None,
        solver_constraints=len(data.b) if data else None,
        iterations=solution.raw.iterations,
        objective=solution.objective,
        raw_gap=unrefined.relative_gap,
        gap=None if name == "subgradient" else solution.certificate.relative_gap,
        n_support=len(solution.support),
        slack_error=slack_error,
        message=None if is_success(solution.status) else failure,
        solution=solution,
        **medians,
    )
    return Trial(row, own, data.fingerprint() if data else None)


def _solve(
    problem: Problem | CrammerSinger, options: Options
) -> tuple[Solution | CrammerSingerSolution, Any, ProgramReport | None]:
    """The solution, the engine's answer as it came, and CVXPY's report if it ran a program."""
    if isinstance(problem, Problem):
        solution, attempt = solve_binary(problem, options, None, options.new_run())
        return solution, attempt, attempt.candidate.program
    result, found = multiclass_stages.solve_multiclass(problem, options, None, options.new_run())
    assert isinstance(result, CrammerSingerSolution)
    return result, found.candidate, found.candidate.program


def _times(
    solution: Solution | CrammerSingerSolution, program: ProgramReport | None
) -> dict[str, float]:
    """The row's fields that are times."""
    if program is None:
        return {"time": solution.time, "solve_time": solution.raw.time}
    names = "build_time", "compile_time", "solve_time"
    return {"time": solution.time, **{name: getattr(program, name) for name in names}}


def _own_answer(
    solution: Solution, attempt: BinaryAttempt, options: Options
) -> tuple[OwnAnswer, Certificate, float | None]:
    """The solver's answer, its certificate, and the largest difference of its ξ from the hinge."""
    form, candidate = judged_form(solution), attempt.candidate
    unrefined = attempt.verdict
    slack_error = None
    with np.errstate(all="ignore"):  # The answer may be wild.
        if attempt.refinement_steps:
            unrefined = certify(with_stand_ins(form), candidate, options.new_run())
        if "xi" in solution.raw.variables:
            margins = measure(form, candidate.classifier).values[form.training]
            errors = np.abs(solution.raw.variables["xi"] - np.maximum(form.corner - margins, 0))
            slack_error = float(errors[form.costs[form.training] > 0].max())
        return OwnAnswer.of(form, candidate.classifier), unrefined.certificate, slack_error


def _own_multiclass_answer(
    solution: CrammerSingerSolution, candidate: multiclass_stages.Candidate
) -> tuple[OwnAnswer, Certificate, float | None]:
    """The same for Crammer–Singer."""
    form = solution.problem._form
    assert isinstance(form, CrammerSingerForm)
    slack_error = None
    if "xi" in solution.raw.variables:
        losses = form.violations(form.scores(candidate.theta)).max(axis=1)
        errors = np.abs(solution.raw.variables["xi"] - losses)
        slack_error = float(errors[form.shares > 0].max())  # A weightless row's ξ is free.
    unrefined = multiclass_stages.certificate_of(form, candidate)
    return OwnAnswer(unrefined.primal), unrefined, slack_error
