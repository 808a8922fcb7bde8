"""Warm-started solutions on a grid, which is the user's or follows from the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.common.parallel import run_tasks, worker_count
from convexsvm.common.progress import Counter
from convexsvm.engines import selection
from convexsvm.paths import scales
from convexsvm.pipeline.options import Options
from convexsvm.problem.objective.losses import weighted
from convexsvm.problem.svm import SoftSVM, form_of, restated
from convexsvm.solution.result import Solution
from convexsvm.solution.status import is_success

# Correctness: these decide which values of C the default grid has.
_PER_DECADE = 4  # Points for each factor of ten in C.
_SETTLED = 1e-3  # The loss is flat once a decade lowers it by this share of the first model's.
_SPARE_DECADES = 3  # Decades past the C at which every feature matters, if the loss still falls.
_LARGEST_EXPONENT = 49  # A problem allows C times the largest weight up to 10 to this power.

Chain = tuple[Sequence[SoftSVM], Solution | None]


def on_given_grid(
    problems: list[SoftSVM], options: Options, n_jobs: int | None, count: Counter
) -> list[Solution]:
    """Solve each problem. A worker takes a stretch of the grid, from its smallest C upwards."""
    order = np.argsort([problem.C for problem in problems], kind="stable")
    stretches = np.array_split(order, min(worker_count(n_jobs), len(order)))
    chains: list[Chain] = [([problems[i] for i in stretch], None) for stretch in stretches]
    solutions = _solve_chains(chains, options, n_jobs, count)
    return [solutions[position] for position in np.argsort(order)]


def on_default_grid(
    problem: SoftSVM, options: Options, n_jobs: int | None, count: Counter
) -> list[Solution]:
    """Solve at powers of ten until the loss is flat, and then at the points between them."""
    posts = _powers_of_ten(problem, options, count)
    factors = 10 ** (np.arange(1, _PER_DECADE) / _PER_DECADE)
    chains: list[Chain] = [
        ([restated(problem, C=float(C * factor)) for factor in factors], post)
        for C, post in posts[:-1]
    ]
    between = iter(_solve_chains(chains, options, n_jobs, count))
    solutions = []
    for _, post in posts[:-1]:
        solutions += [post, *(next(between) for _ in factors)]
    return [*solutions, posts[-1][1]]


def solve_after(problem: SoftSVM, previous: Solution | None, options: Options) -> Solution:
    """Solve a problem, from the solution at another strength if its usual engine can use one."""
    engine = selection.plan(form_of(problem), None, None, options.new_run())[0]
    return solve_quietly(problem, options, previous if engine.form is None else None)


def _powers_of_ten(
    problem: SoftSVM, options: Options, count: Counter
) -> list[tuple[float, Solution]]:
    """Solve at C = 10ᵏ for rising k, until the loss is flat or a solve falls short."""
    heaviest = math.log10(problem.sample_weight.max())
    lowest, highest = math.ceil(-_LARGEST_EXPONENT - heaviest), int(_LARGEST_EXPONENT - heaviest)
    first = min(max(math.floor(math.log10(scales.nearly_trivial(problem))), lowest), highest)
    felt = max(math.ceil(math.log10(scales.every_feature_felt(problem))), first + 2)
    posts: list[tuple[float, Solution]] = []
    losses: list[float] = []
    for exponent in range(first, min(felt + _SPARE_DECADES, highest) + 1):
        C = 10.0**exponent
        solution = solve_after(restated(problem, C=C), posts[-1][1] if posts else None, options)
        if posts and solution.status == "inaccurate":
            break
        count(C)
        posts.append((C, solution))
        row_losses = weighted(problem.loss.value(solution.margins), problem.sample_weight)
        losses.append(float(row_losses.sum()))
        small = _SETTLED * abs(losses[0])
        flat = len(posts) > 2 and losses[-2] - losses[-1] <= small
        if not is_success(solution.status) or (
            flat and (exponent >= felt or abs(losses[-1]) <= small)
        ):
            break
    return posts


def _solve_chains(
    chains: list[Chain], options: Options, n_jobs: int | None, count: Counter
) -> list[Solution]:
    workers = max(min(worker_count(n_jobs), len(chains)), 1)
    solve = partial(_solve_chain, replace(options, memory_mb=options.memory_mb / workers), count)
    return [solution for chain in run_tasks(solve, chains, n_jobs=n_jobs) for solution in chain]


def _solve_chain(options: Options, count: Counter, chain: Chain) -> list[Solution]:
    """Solve each problem from the solution of the one before."""
    problems, previous = chain
    solutions = []
    for problem in problems:
        previous = solve_after(problem, previous, options)
        solutions.append(previous)
        count(problem.C)
    return solutions
