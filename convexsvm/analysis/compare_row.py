"""Running and measuring one method, for a row of `compare`."""

from __future__ import annotations

import statistics
from typing import Any, NamedTuple

import numpy as np

from convexsvm.analysis.comparison import ComparisonRow
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.margins import measure
from convexsvm.engines.base import BinaryAttempt, ProgramReport
from convexsvm.engines.cvxpy_backend import limit_refusal
from convexsvm.errors import InputError
from convexsvm.multiclass import stages as multiclass_stages
from convexsvm.multiclass.problem import (
    CrammerSinger,
    CrammerSingerForm,
)
from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.stages import solve_binary
from convexsvm.problem.svm import Problem
from convexsvm.refine.refinement import certify
from convexsvm.refine.weightless import with_stand_ins
from convexsvm.solution.notes import OwnAnswer
from convexsvm.solution.result import Solution, judged_form
from convexsvm.solution.status import is_success

_LONGEST_WARM_UP = 20.0  # Seconds. Beside a longer run, loading code hardly matters.


class Trial(NamedTuple):
    """A row, with what is needed to hold it against the others.

    Attributes:
        own: The solver's answer before refinement.
        fingerprint: That of the data which the solver got.
    """

    row: ComparisonRow
    own: OwnAnswer | None = None
    fingerprint: str | None = None


def trial(
    problem: Problem | CrammerSinger, name: str, options: Options, repeats: int, *, first: bool
) -> Trial:
    """Solve with these options, and again for the times if no time limit stops it.

    Args:
        first: Whether no like method has run yet, so that the first run may have to load code.
    """
    if options.form and options.solver and limit_refusal(str(options.solver), options.new_run()):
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
    unrefined = multiclass_stages.certify(form, candidate)
    return OwnAnswer(unrefined.primal), unrefined, slack_error
