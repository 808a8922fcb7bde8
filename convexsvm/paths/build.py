"""Building a `Path` from solutions on a grid, or from a trace of breakpoints."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.batch.solving import takes_start
from convexsvm.common.parallel import run_tasks, worker_count
from convexsvm.common.progress import counting
from convexsvm.numerics.arrays import read_only
from convexsvm.paths import grid
from convexsvm.paths.exact import Pieces, solution_at
from convexsvm.paths.result import Path, PathStatus, strength
from convexsvm.paths.trace import Trace, follow
from convexsvm.pipeline.options import Options
from convexsvm.problem.svm import Penalised, SoftSVM
from convexsvm.solution.on_demand import OnDemand
from convexsvm.solution.result import Solution
from convexsvm.solution.status import is_success


def grid_path(
    problem: Penalised, problems: list[Any], options: Options, n_jobs: int | None, progress: bool
) -> Path:
    """Solve `problems`, or the default grid if there are none, and gather them as a `Path`."""
    with counting(progress, "path", len(problems) or None, " solutions") as count:
        if problems:
            solutions = grid.on_given_grid(problems, options, n_jobs, count)
        else:
            solutions = grid.on_default_grid(problem, options, n_jobs, count)
        count.catch_up(len(solutions))
    return _of_solutions(problem, tuple(solutions), options)


def exact_path(
    problem: Any, problems: list[Any], options: Options, n_jobs: int | None, progress: bool
) -> Path:
    """Trace every breakpoint, then solve `problems`, if any, from the traced active sets."""
    with counting(progress, "path", None, " breakpoints") as count:
        trace = follow(
            problem, max((each.C for each in problems), default=math.inf), options.new_run(), count
        )
    pieces = Pieces(trace)
    solve = partial(pieces.solve, options=_untimed(options))
    traced = _of_trace(problem, trace, _trace_notes(trace, options), solve)
    if not problems:
        return traced
    each = partial(
        pieces.solve, options=replace(options, memory_mb=options.memory_mb / worker_count(n_jobs))
    )
    solutions = run_tasks(each, problems, n_jobs=n_jobs, progress=progress, description="solutions")
    result = _of_solutions(problem, tuple(solutions), options)
    return replace(
        result,
        status=result.status if traced.status == "complete" else traced.status,
        breakpoints=traced.breakpoints,
        notes=traced.notes + result.notes,
        _solve=solve,
    )


def _of_trace(
    problem: SoftSVM, trace: Trace, notes: tuple[str, ...], solve: Callable[[Any], Solution]
) -> Path:
    breakpoints = tuple(kink.breakpoint for kink in trace.kinks)
    Cs = read_only(np.array([each.C for each in breakpoints], float))
    return Path(
        problem=problem,
        status=trace.status,
        lams=read_only(np.array([each.lam for each in breakpoints], float)),
        Cs=Cs,
        solutions=OnDemand(partial(solution_at, problem, solve), Cs.tolist()),
        objectives=read_only(np.array([kink.objective for kink in trace.kinks], float)),
        b=read_only(np.array([kink.b for kink in trace.kinks], float)),
        n_support=read_only(np.array([kink.n_support for kink in trace.kinks], np.intp)),
        breakpoints=breakpoints,
        notes=notes,
        _solve=solve,
        _known_w=[kink.w for kink in trace.kinks],
    )


def _trace_notes(trace: Trace, options: Options) -> tuple[str, ...]:
    facts = f"The breakpoints are known only up to C = {trace.end:.6g}."
    if trace.status == "time_limit":
        return (f"{facts} Raise time_limit.",)
    if trace.status == "inaccurate":
        return (
            f"{facts} Beyond it the path could not be certified to {options.tol:g} in float64. "
            "Raise tol, scale X, or give a grid that ends sooner.",
        )
    if trace.kinks or trace.end < math.inf:
        return ()
    return ("There is no breakpoint: w = 0 at every C.",)


def _of_solutions(problem: Penalised, solutions: tuple[Solution, ...], options: Options) -> Path:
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
        _solve=partial(_from_nearest, solutions, _untimed(options)),
    )


def _shortfall(solutions: Sequence[Solution]) -> tuple[PathStatus, tuple[str, ...]]:
    short = [solution for solution in solutions if not is_success(solution.status)]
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


def _from_nearest(solutions: Sequence[Solution], options: Options, problem: Penalised) -> Solution:
    nearest = min(solutions, key=lambda solution: abs(math.log(strength(solution) / problem.C)))
    if strength(nearest) == problem.C and is_success(nearest.status):
        return nearest
    return solve_quietly(problem, options, nearest if takes_start(problem, options) else None)


def _untimed(options: Options) -> Options:
    """The options for solves that the user asks of a finished path, which has no time limit."""
    return Options(tol=options.tol, memory_mb=options.memory_mb)
