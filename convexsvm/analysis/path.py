"""`path`, which solves one problem at many strengths, and its result.

path_grid.py solves on a grid, and exact_path.py finds the breakpoints.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, overload

import numpy as np

from convexsvm.analysis import path_grid
from convexsvm.analysis.exact_path import (
    Breakpoint,
    PathStatus,
    Trace,
    Tracer,
    refuse_unless_piecewise_linear,
)
from convexsvm.api import solve_quietly
from convexsvm.batch.solutions import solved_by
from convexsvm.batch.solving import takes_start
from convexsvm.common import checks
from convexsvm.common.display import counted, html_table, text_table
from convexsvm.common.parallel import counting, run_tasks, worker_count
from convexsvm.errors import ConvergenceWarning, InputError
from convexsvm.kernels.sources import sharing_kernel
from convexsvm.numerics.arrays import Floats, Indices, read_only
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.driver import is_success
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import OnDemand, Solution
from convexsvm.problem.penalties import NoPenalty
from convexsvm.problem.svm import Penalised, SoftSVM, restated

_MOST_LINES = 30
_MOST_ROWS_NAMED = 4


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """Solutions of one problem at many strengths. Indexing and iteration give the solutions.

    The points are those of the grid, in its order. An exact path with no grid has its breakpoints
    for points, and computes the solution at each when it is asked for.

    Attributes:
        problem: The problem as it was given. Its own strength plays no part.
        status: "complete", or what cut the path short or left a point without its proof:
            "time_limit" or "inaccurate".
        lams: λ at each point.
        Cs: C at each point.
        solutions: The `Solution` at each point.
        objectives: P at each point.
        b: The intercept at each point.
        n_support: The number of support vectors at each point.
        breakpoints: Those of an exact path, by rising C. None for any other path.
        notes: Plain statements of what is missing from the path, if anything is.
    """

    problem: Penalised
    status: PathStatus
    lams: Floats
    Cs: Floats
    solutions: Sequence[Solution]
    objectives: Floats
    b: Floats
    n_support: Indices
    breakpoints: tuple[Breakpoint, ...] | None
    notes: tuple[str, ...]
    _solve: Callable[[Penalised], Solution]
    _known_w: Sequence[Floats | None] = ()

    @cached_property
    def w(self) -> Floats:
        """Shape (len(path), d). Only the linear kernel has it."""
        if not self.problem._form.linear:
            raise AttributeError("Only the linear kernel has an explicit w. Use solutions instead.")
        known = self._known_w or [None] * len(self)
        rows = [self[i].w if w is None else w for i, w in enumerate(known)]
        return read_only(np.array(rows).reshape(len(self), self.problem.n_features))

    def at(self, *, lam: float | None = None, C: float | None = None) -> Solution:
        """The solution at any strength, with its own certificate. Give either lam or C.

        Warns:
            ConvergenceWarning: The certificate does not prove the path's `tol`.
        """
        return _solution_at(self.problem, self._solve, C, lam)

    def __len__(self) -> int:
        return len(self.Cs)

    def __iter__(self) -> Iterator[Solution]:
        return iter(self.solutions)

    @overload
    def __getitem__(self, index: int) -> Solution: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Solution]: ...
    def __getitem__(self, index: int | slice) -> Solution | Sequence[Solution]:
        return self.solutions[index]

    def _caption(self) -> str:
        counts = [counted(len(self), "point")] if isinstance(self.solutions, tuple) else []
        if self.breakpoints is not None:
            counts.append(counted(len(self.breakpoints), "breakpoint"))
        size = " and ".join(counts)
        return f"{'Path' if self.breakpoints is None else 'Exact path'} of {size}: {self.status}"

    def _table(self) -> list[list[str]]:
        """The header, and then the lines. A long path shows its two ends."""
        solved = isinstance(self.solutions, tuple)
        last = ["gap", "status"] if solved else ["entering", "leaving"]
        header = ["", "lam", "C", "objective", "b", "SVs", *last]
        if len(self) <= _MOST_LINES:
            return [header, *map(self._line, range(len(self)))]
        head = [self._line(i) for i in range(_MOST_LINES // 3)]
        tail = [self._line(i) for i in range(len(self) - len(head), len(self))]
        return [header, *head, ["…"] * len(header), *tail]

    def _line(self, i: int) -> list[str]:
        cells = [str(i), f"{self.lams[i]:.6g}", f"{self.Cs[i]:.6g}", f"{self.objectives[i]:.10g}"]
        cells += [f"{self.b[i]:.6g}", str(self.n_support[i])]
        if self.breakpoints is None or isinstance(self.solutions, tuple):
            solution = self.solutions[i]
            return [*cells, f"{solution.certificate.relative_gap:.0e}", solution.status]
        return [*cells, _named(self.breakpoints[i].entering), _named(self.breakpoints[i].leaving)]

    def __repr__(self) -> str:
        table = self._table()
        lines = text_table("r" * len(table[0]), table)
        return "\n".join([self._caption(), *(lines if len(self) else []), *self.notes])

    def _repr_html_(self) -> str:
        header, *lines = self._table()
        return html_table(header, lines, " ".join([f"{self._caption()}.", *self.notes]))


def _named(rows: tuple[int, ...]) -> str:
    if len(rows) > _MOST_ROWS_NAMED:
        return f"{len(rows):,} rows"
    return ",".join(map(str, rows)) or "-"


def _solution_at(
    problem: Penalised, solve: Callable[[Any], Solution], C: float | None, lam: float | None = None
) -> Solution:
    """Solve at one strength, with a warning if the status is not a success."""
    solution = solve(restated(problem, lam=lam, C=C))
    if not is_success(solution.status):
        warnings.warn(
            f"The solution at C = {strength(solution):.6g} has the status {solution.status!r}, "
            f"with a relative gap of {solution.certificate.relative_gap:.2g}. This may be the "
            "limit of float64. Scale X, lower C, or raise tol.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return solution


def strength(solution: Solution) -> float:
    """The C of a solution on a path."""
    assert isinstance(solution.problem, Penalised)
    return solution.problem.C


def path(
    problem: Any,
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
    """Solve a problem at many strengths, each from the solution at the last.

    Args:
        problem: A `SoftSVM` or a `RegressionSVM` with a penalty, or an estimator that was fitted
            by one such problem. Its own lam or C plays no part.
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
    problem = _problem_of(problem)
    options = Options(tol=tol, time_limit=time_limit, memory_mb=memory_mb).started()
    progress = checks.flag("progress", progress)
    strengths = _strengths(lams, Cs)
    worker_count(n_jobs)
    if checks.flag("exact", exact):
        refuse_unless_piecewise_linear(problem)
        if not strengths and n_jobs not in (None, 1):
            raise InputError(
                "n_jobs shares out a grid, and breakpoints can only be found one after another. "
                "Leave it out, or give lams or Cs."
            )
    with using_threads(), sharing_kernel(problem, memory_mb, options.deadline) as shared:
        problems = [restated(shared, **each) for each in strengths]
        build = _exact_path if exact else _grid_path
        result = replace(build(shared, problems, options, n_jobs, progress), problem=problem)
    if result.status != "complete":
        warnings.warn(" ".join(result.notes), ConvergenceWarning, stacklevel=2)
    return result


def _problem_of(problem: object) -> Penalised:
    if solved := solved_by(problem, "path"):
        if len(solved) > 1:
            raise InputError(
                f"A path is that of one problem, and this model has {len(solved)}. Choose one, as "
                "in path(model.solutions_[0].problem)."
            )
        problem = solved.batch.problem(0)
    if not isinstance(problem, Penalised):
        raise InputError(
            "A path varies the strength of a SoftSVM or a RegressionSVM, but this is a "
            f"{type(problem).__name__}. State the problem as SoftSVM(X, y, C=1)."
        )
    if isinstance(problem.penalty, NoPenalty):
        raise InputError('penalty=None has no strength to vary. Use a penalty, such as "l2".')
    return problem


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
    problem: Penalised, problems: list[Any], options: Options, n_jobs: int | None, progress: bool
) -> Path:
    """Solve `problems`, or the default grid if there are none, and gather them as a `Path`."""
    with counting(progress, "path", len(problems) or None, " solutions") as count:
        if problems:
            solutions = path_grid.on_given_grid(problems, options, n_jobs, count)
        else:
            solutions = path_grid.on_default_grid(problem, options, n_jobs, count)
        count.catch_up(len(solutions))
    return _of_solutions(problem, tuple(solutions), options)


def _exact_path(
    problem: Any, problems: list[Any], options: Options, n_jobs: int | None, progress: bool
) -> Path:
    """Trace every breakpoint, then solve `problems`, if any, from the traced active sets."""
    stop = max((each.C for each in problems), default=math.inf)
    with counting(progress, "path", None, " breakpoints") as count:
        trace = Tracer(problem, options.new_run(), count).follow(stop)
    traced = _of_trace(problem, trace, options)
    if not problems:
        return traced
    shared = replace(options, memory_mb=options.memory_mb / worker_count(n_jobs))
    each = partial(trace.solve, options=shared)
    solutions = run_tasks(each, problems, n_jobs=n_jobs, progress=progress, description="solutions")
    result = _of_solutions(problem, tuple(solutions), options)
    return replace(
        result,
        status=result.status if traced.status == "complete" else traced.status,
        breakpoints=traced.breakpoints,
        notes=traced.notes + result.notes,
        _solve=traced._solve,
    )


def _of_trace(problem: SoftSVM, trace: Trace, options: Options) -> Path:
    solve: Callable[[Any], Solution] = partial(trace.solve, options=_untimed(options))
    breakpoints = tuple(kink.breakpoint for kink in trace.kinks)
    Cs = read_only(np.array([each.C for each in breakpoints], float))
    return Path(
        problem=problem,
        status=trace.status,
        lams=read_only(np.array([each.lam for each in breakpoints], float)),
        Cs=Cs,
        solutions=OnDemand(partial(_solution_at, problem, solve), Cs.tolist()),
        objectives=read_only(np.array([kink.objective for kink in trace.kinks], float)),
        b=read_only(np.array([kink.b for kink in trace.kinks], float)),
        n_support=read_only(np.array([kink.n_support for kink in trace.kinks], np.intp)),
        breakpoints=breakpoints,
        notes=_trace_notes(trace, options),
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
