"""Every form of a problem, each solved on its own, and then held against the others.

compare_row.py runs one method, and comparison.py is the table.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convexsvm.analysis.compare_row import Trial, trial
from convexsvm.analysis.comparison import Comparison, ComparisonRow, has_credit
from convexsvm.analysis.cross_check import CrossCheck, hold_against, subgradient_options
from convexsvm.analysis.distance import distance, radius
from convexsvm.certificate.gap import Certificate
from convexsvm.common import checks
from convexsvm.engines import cvxpy_backend
from convexsvm.engines.subgradient import engine as subgradient
from convexsvm.errors import InputError
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.options import Options
from convexsvm.problem.svm import Problem, form_of
from convexsvm.programs import catalogue
from convexsvm.solution.notes import NEAR
from convexsvm.solution.result import Solution
from convexsvm.solution.status import is_success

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
            trials[method] = trial(problem, form, own, repeats, first=first)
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
            row = replace(row, distance=_distance(row.solution, reference)[0])
        if row.form == "subgradient":
            row, check = _cross_checked(row, reference)
        rows.append(row)
    consistent = all(_consistent(*pair) for pair in itertools.combinations(exact, 2))
    enough = sum(map(has_credit, rows)) >= min(2, len(rows))
    contradicted = check is not None and check.verdict == "disagree"
    return Comparison(tuple(rows), consistent and enough and not contradicted, check)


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


def _cross_checked(row: ComparisonRow, reference: Any) -> tuple[ComparisonRow, CrossCheck | None]:
    """The subgradient method's row, with its verdict on the reference solution."""
    assert isinstance(row.solution, Solution)
    if reference is None:
        message = "there is no optimal row to check."
        return replace(row, status="inconclusive", message=message), None
    check = hold_against(reference, row.solution, NEAR)
    return replace(row, status=check.verdict, message=" ".join(check.reasons) or None), check


def _distance(first: Any, second: Any) -> tuple[float, float]:
    """‖w₁ − w₂‖, and the rounding error of that."""
    if isinstance(first, CrammerSingerSolution):
        return float(np.linalg.norm(first.W - second.W)), 0.0
    return distance(first, second)


def _consistent(first: Any, second: Any) -> bool:
    """Whether two solutions' bounds overlap, and their w are as near as the bounds demand."""
    if first.status == second.status == "uncertified":
        return math.isclose(first.objective, second.objective, rel_tol=1e-6)
    one, two = first.certificate, second.certificate
    upper = min(one.primal, two.primal)
    if math.isinf(upper) or math.isinf(max(one.dual, two.dual)):
        return True
    lower = max(one.dual, two.dual) - one.rounding_error - two.rounding_error - 1e-11 * abs(upper)
    if lower > upper:
        return False
    if isinstance(first, CrammerSingerSolution):  # P − P* is at least λ‖W − W*‖².
        radii = [math.sqrt((each.primal - lower) / first.problem.lam) for each in (one, two)]
    else:
        radii = [radius(form_of(first.problem), each.primal, lower) for each in (one, two)]
    apart, error = _distance(first, second)
    return apart <= sum(radii) + error
