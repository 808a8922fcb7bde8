"""`path`: reading its options, and building its result."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convexsvm.driver import limits
from convexsvm.engines.base import Run
from convexsvm.errors import ConvergenceWarning, InputError
from convexsvm.model import checks
from convexsvm.model.penalties import NoPenalty
from convexsvm.model.problems import SoftSVM, restated
from convexsvm.numerics.arrays import read_only
from convexsvm.numerics.threads import using_threads
from convexsvm.parallel import run_tasks, worker_count
from convexsvm.paths import grid
from convexsvm.paths.counter import counting
from convexsvm.paths.exact import Pieces, SolutionsOnDemand, refuse_unless_piecewise_linear
from convexsvm.paths.result import Path, PathStatus, strength
from convexsvm.paths.trace import Trace, follow
from convexsvm.paths.warm import reached, solve_after
from convexsvm.sharing import sharing_kernel
from convexsvm.solution import Solution


def path(
    problem: SoftSVM,
    *,
    lams: Any = None,
    Cs: Any = None,
    exact: bool = False,
    tol: float = 1e-9,
    time_limit: float | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
    memory_mb: float = 2000,
) -> Path:
    """Solve a soft-margin problem at many strengths, each from the solution at the last.

    Args:
        problem: A `SoftSVM` with a penalty. Its own lam or C plays no part.
        lams: The grid, as values of λ in any order. The path keeps that order.
        Cs: The grid, as values of C. The default has four points a decade, from where the model
            is nearly trivial to where its training loss stops falling.
        exact: Follow the piecewise-linear path of the hinge loss with the "l2" penalty, and find
            every breakpoint. With a grid it goes as far as the largest C, and with none to its end.
        tol: The relative duality gap at which a solution is "optimal".
        time_limit: Seconds for the whole path. Points that it leaves unsolved keep their bounds.
        progress: Show a bar on standard error.
        n_jobs: How many stretches of the grid joblib solves at once.
        memory_mb: The most memory to use for kernel matrices and factors.

    Warns:
        ConvergenceWarning: The path's status is not "complete".
    """
    _check_problem(problem)
    run = limits(tol, time_limit, None, memory_mb)
    progress, strengths = checks.flag("progress", progress), _strengths(lams, Cs)
    worker_count(n_jobs)
    if checks.flag("exact", exact):
        refuse_unless_piecewise_linear(problem)
        if not strengths and n_jobs not in (None, 1):
            raise InputError(
                "n_jobs shares out a grid, and breakpoints can only be found one after another. "
                "Leave it out, or give lams or Cs."
            )
    with using_threads(), sharing_kernel(problem, memory_mb) as shared:
        problems = [restated(shared, **each) for each in strengths]
        build = _exact_path if exact else _grid_path
        result = replace(build(shared, problems, run, n_jobs, progress), problem=problem)
    if result.status != "complete":
        warnings.warn(" ".join(result.notes), ConvergenceWarning, stacklevel=2)
    return result


def _check_problem(problem: object) -> None:
    if not isinstance(problem, SoftSVM):
        raise InputError(
            f"A path varies the strength of a SoftSVM, but this is a {type(problem).__name__}. "
            "State the problem as SoftSVM(X, y, C=1)."
        )
    if isinstance(problem.penalty, NoPenalty):
        raise InputError('penalty=None has no strength to vary. Use a penalty, such as "l2".')


def _strengths(lams: Any, Cs: Any) -> list[dict[str, Any]]:
    """The grid as arguments to `restated`. It is empty if there is none."""
    if lams is not None and Cs is not None:
        raise InputError("Give the grid as lams or as Cs, not both.")
    if lams is None and Cs is None:
        return []
    name, values = ("lam", lams) if Cs is None else ("C", Cs)
    values = checks.finite(values, f"{name}s")
    if values.ndim != 1 or len(values) == 0:
        raise InputError(
            f"{name}s must be a list of one number or more, but its shape is {values.shape}. "
            "Leave it out for the default grid."
        )
    if values.min() <= 0:
        raise InputError(f"{name}s must all be positive, but one is {values.min():g}.")
    return [{name: value} for value in values.tolist()]


def _grid_path(
    problem: SoftSVM, problems: list[SoftSVM], run: Run, n_jobs: int | None, progress: bool
) -> Path:
    with counting(progress, "solutions", len(problems) or None) as count:
        if problems:
            solutions = grid.on_given_grid(problems, run, n_jobs, count)
        else:
            solutions = grid.on_default_grid(problem, run, n_jobs, count)
        count.catch_up(len(solutions))
    return _of_solutions(problem, tuple(solutions), run)


def _exact_path(
    problem: SoftSVM, problems: list[SoftSVM], run: Run, n_jobs: int | None, progress: bool
) -> Path:
    with counting(progress, "breakpoints", None) as count:
        trace = follow(problem, max((each.C for each in problems), default=math.inf), run, count)
    pieces = Pieces(trace)
    solve = partial(pieces.solve, limits=Run(run.tol, run.memory))
    breakpoints, notes = tuple(kink.breakpoint for kink in trace.kinks), _trace_notes(trace, run)
    if problems:
        each = replace(run, memory=run.memory / worker_count(n_jobs))
        solutions = run_tasks(
            partial(pieces.solve, limits=each),
            problems,
            n_jobs=n_jobs,
            progress=progress,
            description="solutions",
        )
        result = _of_solutions(problem, tuple(solutions), run)
        status = result.status if trace.status == "complete" else trace.status
        notes += result.notes
        return replace(result, status=status, breakpoints=breakpoints, notes=notes, _solve=solve)
    Cs = read_only(np.array([each.C for each in breakpoints], float))
    return Path(
        problem=problem,
        status=trace.status,
        lams=read_only(np.array([each.lam for each in breakpoints], float)),
        Cs=Cs,
        solutions=SolutionsOnDemand(problem, Cs, solve),
        objectives=read_only(np.array([kink.objective for kink in trace.kinks], float)),
        b=read_only(np.array([kink.b for kink in trace.kinks], float)),
        n_support=read_only(np.array([kink.n_support for kink in trace.kinks], np.intp)),
        breakpoints=breakpoints,
        notes=notes,
        _solve=solve,
    )


def _trace_notes(trace: Trace, run: Run) -> tuple[str, ...]:
    facts = f"The breakpoints are known only up to C = {trace.end:.6g}."
    if trace.status == "time_limit":
        return (f"{facts} Raise time_limit.",)
    if trace.status == "inaccurate":
        return (
            f"{facts} Beyond it the path could not be certified to {run.tol:g} in float64. "
            "Raise tol, scale X, or give a grid that ends sooner.",
        )
    return ("There is no breakpoint: w = 0 at every C.",) * (
        not trace.kinks and trace.end == math.inf
    )


def _of_solutions(problem: SoftSVM, solutions: tuple[Solution, ...], run: Run) -> Path:
    status, notes = _shortfall(solutions)
    problems: list[Any] = [solution.problem for solution in solutions]
    return Path(
        problem=problem,
        status=status,
        lams=read_only(np.array([each.lam for each in problems])),
        Cs=read_only(np.array([each.C for each in problems])),
        solutions=solutions,
        objectives=read_only(np.array([solution.objective for solution in solutions])),
        b=read_only(np.array([solution.b for solution in solutions])),
        n_support=read_only(np.array([len(solution.support) for solution in solutions])),
        breakpoints=None,
        notes=notes,
        _solve=partial(_from_nearest, solutions, run.tol, run.memory),
    )


def _shortfall(solutions: Sequence[Solution]) -> tuple[PathStatus, tuple[str, ...]]:
    short = [solution for solution in solutions if not reached(solution)]
    if not short:
        return "complete", ()
    facts = (
        f"{len(short)} of {len(solutions)} solutions are not proven optimal, the first at "
        f"C = {min(map(strength, short)):.6g}."
    )
    if any(solution.status == "time_limit" for solution in short):
        return "time_limit", (f"{facts} Raise time_limit.",)
    remedy = "This may be the limit of float64. Scale X, lower C, or raise tol."
    return "inaccurate", (f"{facts} {remedy}",)


def _from_nearest(
    solutions: Sequence[Solution], tol: float, memory: float, problem: SoftSVM
) -> Solution:
    nearest = min(solutions, key=lambda solution: abs(math.log(strength(solution) / problem.C)))
    if strength(nearest) == problem.C and reached(nearest):
        return nearest
    return solve_after(problem, nearest, Run(tol, memory))
