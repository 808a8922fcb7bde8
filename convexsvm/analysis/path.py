"""`path`, which solves one problem at many strengths, and its result.

The points of a grid are one batch, in which each starts from the solution at the next smaller C.
The grid is the user's, or its ends follow from estimates of the range of C over which the solution
changes. Those need only the data. exact_path.py finds the breakpoints.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, overload

import numpy as np

from convexsvm.analysis.exact_path import (
    LARGEST_COST,
    Breakpoint,
    PathStatus,
    Point,
    Tracer,
    refuse_unless_piecewise_linear,
)
from convexsvm.api import solve_quietly
from convexsvm.display import counted, html_table, text_table
from convexsvm.errors import ConvergenceWarning, InputError
from convexsvm.kernels.sources import sharing_kernel
from convexsvm.numerics.arrays import Floats, Indices, is_dense, read_only
from convexsvm.numerics.parallel import Counter, counting, worker_count
from convexsvm.numerics.products import weighted_sum
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.batch_solutions import Solutions, solved_by
from convexsvm.pipeline.batch_solving import solve_batch, takes_start
from convexsvm.pipeline.driver import is_success
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import OnDemand, Solution
from convexsvm.problem import checks
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.losses import weighted
from convexsvm.problem.penalties import NoPenalty
from convexsvm.problem.svm import Penalised, restated

# Tuning: these only place the ends of a grid.
_NEARLY_TRIVIAL = 0.1  # The change in any margin, against the loss's own unit.
_ROUNDING = 1e-12  # A variance below this share of the mean square counts as 0.
_FEWEST_AFFECTED = 1000  # A feature may bear on as little as one part in this many of the weight.

# Correctness: these decide which values of C the default grid has.
_PER_DECADE = 4  # Points for each factor of ten in C.
_SETTLED = 1e-3  # The loss is flat once a decade lowers it by this share of the first model's.
_SPARE_DECADES = 3  # Decades past the C at which every feature matters, if the loss still falls.

# What is printed.
_MOST_LINES = 30
_MOST_ROWS_NAMED = 4
_AT_THE_LIMIT = "This may be the limit of float64. Scale X, lower C, or raise tol."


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
        n_support: The number of support vectors at each point. Where α is not unique, that at a
            breakpoint can differ from its solution's own count.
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
    _points: Sequence[Point]
    _options: Options

    @cached_property
    def w(self) -> Floats:
        """Shape (len(path), d). Only the linear kernel has it."""
        if not self.problem._form.linear:
            raise AttributeError("Only the linear kernel has an explicit w. Use solutions instead.")
        rows = [self[i].w if point.w is None else point.w for i, point in enumerate(self._points)]
        return read_only(np.array(rows).reshape(len(self), self.problem.n_features))

    def at(self, *, lam: float | None = None, C: float | None = None) -> Solution:
        """The solution at any strength, with its own certificate. Give either lam or C.

        Warns:
            ConvergenceWarning: The certificate does not prove the path's `tol`.
        """
        return _solution_at(self.problem, self._options, self._grid, C, lam)

    @property
    def _grid(self) -> tuple[Solution, ...]:
        """The solutions that are stored, which are none if the points are breakpoints."""
        return self.solutions if isinstance(self.solutions, tuple) else ()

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
        counts = [counted(len(self), "point")] if self._grid else []
        if self.breakpoints is not None:
            counts.append(counted(len(self.breakpoints), "breakpoint"))
        size = " and ".join(counts)
        return f"{'Path' if self.breakpoints is None else 'Exact path'} of {size}: {self.status}"

    def _table(self) -> list[list[str]]:
        """The header, and then the lines. A long path shows its two ends."""
        last = ["gap", "status"] if self._grid else ["entering", "leaving"]
        header = ["", "lam", "C", "objective", "b", "SVs", *last]
        if len(self) <= _MOST_LINES:
            return [header, *map(self._line, range(len(self)))]
        head = [self._line(i) for i in range(_MOST_LINES // 3)]
        tail = [self._line(i) for i in range(len(self) - len(head), len(self))]
        return [header, *head, ["…"] * len(header), *tail]

    def _line(self, i: int) -> list[str]:
        cells = [str(i), f"{self.lams[i]:.6g}", f"{self.Cs[i]:.6g}", f"{self.objectives[i]:.10g}"]
        cells += [f"{self.b[i]:.6g}", str(self.n_support[i])]
        if self.breakpoints is None or self._grid:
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
    problem: Penalised,
    options: Options,
    grid: Sequence[Solution],
    C: float | None,
    lam: float | None = None,
) -> Solution:
    """Solve at one strength, from the nearest solution of the grid. Warn if that falls short."""
    problem = restated(problem, lam=lam, C=C)
    nearest = min(grid, key=lambda each: abs(math.log(strength(each) / problem.C)), default=None)
    if nearest and strength(nearest) == problem.C and is_success(nearest.status):
        return nearest
    solution = solve_quietly(problem, options, nearest if takes_start(problem, options) else None)
    if not is_success(solution.status):
        warnings.warn(
            f"The solution at C = {problem.C:.6g} has the status {solution.status!r}, with a "
            f"relative gap of {solution.certificate.relative_gap:.2g}. {_AT_THE_LIMIT}",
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
            is nearly trivial. It ends once C is large enough for the smallest feature to matter,
            and a decade lowers the training loss by under a thousandth of the first model's. It
            goes at most three decades beyond that C, and stops before a power of ten that cannot
            be certified.
        exact: Follow the piecewise-linear path of the hinge loss with the "l2" penalty, and find
            every breakpoint. With a grid it goes as far as the largest C, and with none to its end.
            It is certified every 100 steps, whenever C doubles, and whenever its own estimate of
            the gap rises. It needs 24n² bytes for n distinct rows with a kernel, or if the rows
            and the features both exceed about 450.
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
    grid: list[Solution] = []
    tracer = None
    with using_threads(), sharing_kernel(problem, memory_mb, options.deadline) as shared:
        problems = [restated(shared, **each) for each in strengths]
        if exact:
            with counting(progress, "path", None, " breakpoints") as count:
                tracer = Tracer(shared, _nearly_trivial(shared), options.new_run(), count)
                tracer.follow(max((each.C for each in problems), default=math.inf))
        if problems or not exact:
            with counting(progress, "path", len(problems) or None, " solutions") as count:
                if problems:
                    grid = _on_given_grid(problems, options, n_jobs, count)
                else:
                    grid = _on_default_grid(shared, options, n_jobs, count)
                count.catch_up(len(grid))
    # What the user asks of a finished path has no time limit.
    result = _gathered(problem, Options(tol=tol, memory_mb=memory_mb), grid, tracer)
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


def _gathered(
    problem: Penalised, options: Options, grid: list[Solution], tracer: Tracer | None
) -> Path:
    """The `Path` whose points are those of the grid, or else the breakpoints."""
    solutions: Sequence[Solution] = tuple(grid)
    points = [_point_of(solution) for solution in grid]
    if tracer and not grid:
        points = tracer.points
        solutions = OnDemand(partial(_solution_at, problem, options, ()), [p.C for p in points])
    figures = np.array([point[:-1] for point in points], float).reshape(-1, 5)
    lams, Cs, objectives, b, n_support = read_only(figures.T.copy())
    status, notes = _shortcoming(grid)
    if tracer:
        status = status if tracer.status == "complete" else tracer.status
        notes = tracer.notes + notes
    return Path(
        problem=problem,
        status=status,
        lams=lams,
        Cs=Cs,
        solutions=solutions,
        objectives=objectives,
        b=b,
        n_support=read_only(n_support.astype(np.intp)),
        breakpoints=tuple(tracer.breakpoints) if tracer else None,
        notes=notes,
        _points=points,
        _options=options,
    )


def _point_of(solution: Solution) -> Point:
    problem: Any = solution.problem
    return Point(problem.lam, problem.C, solution.objective, solution.b, len(solution.support))


def _shortcoming(solutions: Sequence[Solution]) -> tuple[PathStatus, tuple[str, ...]]:
    """The status and the notes of a path with these solutions."""
    short = [solution for solution in solutions if not is_success(solution.status)]
    if not short:
        return "complete", ()
    facts = (
        f"{len(short)} of {len(solutions)} solutions are not proven optimal, the first at "
        f"C = {min(map(strength, short)):.6g}."
    )
    if any(solution.status == "time_limit" for solution in short):
        return "time_limit", (f"{facts} Raise time_limit.",)
    return "inaccurate", (f"{facts} {_AT_THE_LIMIT}",)


def _on_given_grid(
    problems: list[Penalised], options: Options, n_jobs: int | None, count: Counter
) -> list[Solution]:
    """Solve one problem's restatements, from the smallest C upwards."""
    order = np.argsort([problem.C for problem in problems], kind="stable")
    solutions = _in_series([problems[i] for i in order], None, options, n_jobs, count).each
    return [solutions[position] for position in np.argsort(order).tolist()]


def _on_default_grid(
    problem: Penalised, options: Options, n_jobs: int | None, count: Counter
) -> list[Solution]:
    """Solve a decade at a time, until the loss is flat or a power of ten falls short."""
    heaviest, largest = math.log10(problem.sample_weight.max()), math.log10(LARGEST_COST)
    lowest, highest = math.ceil(-largest - heaviest), int(largest - heaviest)
    first = min(max(math.floor(math.log10(_nearly_trivial(problem))), lowest), highest)
    felt = max(math.ceil(math.log10(_every_feature_felt(problem))), first + 2)
    factors = 10 ** (np.arange(1, _PER_DECADE) / _PER_DECADE)
    solutions: list[Solution] = []
    losses: list[float] = []
    solved = None
    for exponent in range(first, min(felt + _SPARE_DECADES, highest) + 1):
        between = (10.0 ** (exponent - 1) * factors).tolist() if solutions else []
        decade = [restated(problem, C=C) for C in (*between, 10.0**exponent)]
        solved = _in_series(decade, solved, options, n_jobs, count)
        *inner, last = solved.each
        if solutions and last.status == "inaccurate":
            break
        solutions += [*inner, last]
        row_losses = problem._form.loss.value(last.margins)
        losses.append(float(weighted(row_losses, problem.sample_weight).sum()))
        small = _SETTLED * abs(losses[0])
        flat = len(losses) > 2 and losses[-2] - losses[-1] <= small
        if not is_success(last.status) or (flat and (exponent >= felt or abs(losses[-1]) <= small)):
            break
    return solutions


def _in_series(
    problems: list[Penalised],
    previous: Solutions | None,
    options: Options,
    n_jobs: int | None,
    count: Counter,
) -> Solutions:
    """Solve restatements of one problem as a series."""
    whole = problems[0]
    batch = Batch.of(whole).reweighted(np.ones((1, whole.n_samples)))
    batch = batch.at([problem.C for problem in problems])
    if whole._given.lam:
        batch = replace(batch, lams=tuple(problem.lam for problem in problems))
    options = replace(options, memory_mb=options.memory_mb / worker_count(n_jobs))
    start = previous if previous and takes_start(whole, options) else None
    return solve_batch(batch, options, start, n_jobs, count)


def _nearly_trivial(problem: Penalised) -> float:
    """A C at which w = 0, or at which it moves no score by much."""
    form = problem._form
    weights = problem.sample_weight
    # Near w = 0 each multiplier is C times a rate: the loss's slope, with the classes balanced.
    rates = _slope(form) * weights
    signs = form.y[: form.n_samples]
    if isinstance(problem, RegressionSVM):  # Each row pulls the model towards its own value.
        signs = np.where(problem.z > form.typical_offset, 1.0, -1.0)
    positive = float(weights[signs > 0].sum() / weights.sum())
    if form.intercept and 0 < positive < 1:
        rates *= 2 * np.where(signs > 0, 1 - positive, positive)
    growth = Classifier.from_alpha(form, _on_terms(form, signs * rates), 0.0)
    scores = growth.scores(form, form.X)[: form.n_samples][weights > 0]
    spread = float(np.ptp(scores) / 2 if form.intercept else np.abs(scores).max())
    # The classes' means may coincide. No score can then move sooner than by one row alone.
    spread = max(spread, float(rates.max() * _variances(form, weights).max()))
    l1, l2 = _penalty_terms(form)
    start = _NEARLY_TRIVIAL * form.margin_unit * l2 / spread
    if l1:
        least = rates.max() * math.sqrt(_variances(form, weights).max())
        start += l1 / (2 * max(float(np.abs(growth.coefficients).max()), least))
    return start


def _every_feature_felt(problem: Penalised) -> float:
    """A C by which even the smallest feature has had its chance to lower the loss."""
    form = problem._form
    weights = problem.sample_weight
    variance = float(_variances(form, weights).min())
    # A feature serves many rows at once, where a kernel may have to fit each row alone.
    weight = weights.sum() / _FEWEST_AFFECTED if form.linear else weights.mean()
    rate = _slope(form) * float(weight)
    l1, l2 = _penalty_terms(form)
    return (l2 * form.margin_unit / variance + l1 / math.sqrt(variance)) / rate


def _penalty_terms(form: Form) -> tuple[float, float]:
    """The penalty's ℓ₁ and ℓ₂ coefficients. A user's own penalty is taken to be like ‖w‖²."""
    penalty = form.penalty
    return (penalty.l1, penalty.l2) if penalty.l1 or penalty.l2 else (0.0, 1.0)


def _slope(form: Form) -> float:
    """A typical slope of the loss: its value where w = 0, over the unit of the margins."""
    margin = -form.margin_unit if form.regression else 0.0
    return abs(float(form.loss.value(np.array([margin]))[0])) / form.margin_unit or 1.0


def _on_terms(form: Form, of_rows: Floats) -> Floats:
    """Numbers for the rows, with 0 for the anchors and for a regression's second terms."""
    return np.append(of_rows, np.zeros(form.n - len(of_rows)))


def _variances(form: Form, weights: Floats) -> Floats:
    """The variance of each feature that varies, or for a kernel that of φ(x) as a whole.

    With no intercept it is taken about the origin.
    """
    X = form.X
    shares = _on_terms(form, weights / weights.sum())
    if form.linear:
        squares = weighted_sum(X * X if is_dense(X) else X.power(2), shares)
        of_mean = weighted_sum(X, shares) ** 2
    else:
        squares = np.array([shares @ form.diagonal])
        of_mean = np.array([shares @ Classifier(shares, 0.0).scores(form, X)])
    variances = squares - of_mean if form.intercept else squares
    varying = variances[variances > _ROUNDING * squares]
    return varying if len(varying) else np.ones(1)
