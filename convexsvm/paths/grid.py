"""Solutions on a grid of strengths, as a batch. The grid is the user's, or follows the data."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.batch.solving import solve_batch, takes_start
from convexsvm.common.parallel import worker_count
from convexsvm.common.progress import Counter
from convexsvm.paths import scales
from convexsvm.pipeline.options import Options
from convexsvm.problem.objective.losses import weighted
from convexsvm.problem.svm import Penalised, restated
from convexsvm.solution.result import Solution
from convexsvm.solution.status import is_success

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
    first = min(max(math.floor(math.log10(scales.nearly_trivial(problem))), lowest), highest)
    felt = max(math.ceil(math.log10(scales.every_feature_felt(problem))), first + 2)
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
