"""Solutions on a grid of strengths, as a batch.

The grid is the user's, or its ends follow from estimates of the range of C over which the solution
changes. Those need only the data.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.batch.solving import solve_batch, takes_start
from convexsvm.common.parallel import Counter, worker_count
from convexsvm.numerics.arrays import Floats, is_dense
from convexsvm.numerics.products import weighted_sum
from convexsvm.pipeline.driver import is_success
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.losses import weighted
from convexsvm.problem.svm import Penalised, restated

# Tuning: these only place the ends of a grid.
_NEARLY_TRIVIAL = 0.1  # The change in any margin, against the loss's own unit.
_ROUNDING = 1e-12  # A variance below this share of the mean square counts as 0.
_FEWEST_AFFECTED = 1000  # A feature may bear on as little as one part in this many of the weight.

# Correctness: these decide which values of C the default grid has.
_PER_DECADE = 4  # Points for each factor of ten in C.
_SETTLED = 1e-3  # The loss is flat once a decade lowers it by this share of the first model's.
_SPARE_DECADES = 3  # Decades past the C at which every feature matters, if the loss still falls.
_LARGEST_EXPONENT = 49  # A problem allows C times the largest weight up to 10 to this power.


def on_given_grid(
    problems: list[Penalised], options: Options, n_jobs: int | None, count: Counter
) -> list[Solution]:
    """Solve one problem's restatements, from the smallest C upwards."""
    order = np.argsort([problem.C for problem in problems], kind="stable")
    solutions = _solve([problems[i] for i in order], None, options, n_jobs, count).each
    return [solutions[position] for position in np.argsort(order).tolist()]


def on_default_grid(
    problem: Penalised, options: Options, n_jobs: int | None, count: Counter
) -> list[Solution]:
    """Solve a decade at a time, until the loss is flat or a power of ten falls short."""
    heaviest = math.log10(problem.sample_weight.max())
    lowest, highest = math.ceil(-_LARGEST_EXPONENT - heaviest), int(_LARGEST_EXPONENT - heaviest)
    first = min(max(math.floor(math.log10(nearly_trivial(problem))), lowest), highest)
    felt = max(math.ceil(math.log10(_every_feature_felt(problem))), first + 2)
    factors = 10 ** (np.arange(1, _PER_DECADE) / _PER_DECADE)
    solutions: list[Solution] = []
    losses: list[float] = []
    solved = None
    for exponent in range(first, min(felt + _SPARE_DECADES, highest) + 1):
        between = (10.0 ** (exponent - 1) * factors).tolist() if solutions else []
        decade = [restated(problem, C=C) for C in (*between, 10.0**exponent)]
        solved = _solve(decade, solved, options, n_jobs, count)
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


def _solve(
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


def nearly_trivial(problem: Penalised) -> float:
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
    start = _NEARLY_TRIVIAL * _unit(form) * l2 / spread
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
    return (l2 * _unit(form) / variance + l1 / math.sqrt(variance)) / rate


def _penalty_terms(form: Form) -> tuple[float, float]:
    """The penalty's ℓ₁ and ℓ₂ coefficients. A user's own penalty is taken to be like ‖w‖²."""
    penalty = form.penalty
    return (penalty.l1, penalty.l2) if penalty.l1 or penalty.l2 else (0.0, 1.0)


def _unit(form: Form) -> float:
    """The size of a typical margin, which in a regression is that of its values."""
    return form.exact_goals.spread if form.exact_goals else form.margin_unit


def _slope(form: Form) -> float:
    """A typical slope of the loss: its value where w = 0, over the unit of the margins."""
    margin = -_unit(form) if form.regression else 0.0
    return abs(float(form.loss.value(np.array([margin]))[0])) / _unit(form) or 1.0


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
