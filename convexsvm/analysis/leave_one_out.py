"""Exact leave-one-out, which refits only for the rows that the model depends on."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.api import solve_quietly
from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.batch.solving import solve_batch
from convexsvm.common import checks
from convexsvm.common.parallel import run_tasks, threads_for, worker_count
from convexsvm.common.progress import counting
from convexsvm.errors import ConvergenceWarning, InputError
from convexsvm.numerics.arrays import Floats, Indices, read_only, slices
from convexsvm.pipeline.options import Options
from convexsvm.problem.kernels.sharing import sharing_kernel
from convexsvm.problem.svm import (
    Problem,
    SoftSVM,
    form_of,
    margin_form_of,
    on_rows,
)
from convexsvm.solution.result import Solution, verdict_of
from convexsvm.solution.shortcoming import shortcoming, summary

_LARGEST_BATCH = 200_000  # Tuning: the size of a batch of refits.


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """How each row fares under the model that is fitted to all the others, at the same C.

    Attributes:
        error: The share of rows that are misclassified, by weight.
        certified: Whether every one of the models is optimal.
        margins: Shape (n,). yᵢf(xᵢ), where f never saw row i.
        predictions: Shape (n,). The label that f gives.
        refitted: The rows that needed a solve. Leaving out any other does not change the model.
        solution: The solution on all the rows.
    """

    error: float
    certified: bool
    margins: Floats = field(repr=False)
    predictions: NDArray[Any] = field(repr=False)
    refitted: Indices = field(repr=False)
    solution: Solution = field(repr=False)


def leave_one_out(
    problem: Problem,
    *,
    tol: float = 1e-9,
    progress: bool = False,
    n_jobs: int | None = None,
    memory_mb: float = 2000,
) -> LeaveOneOut:
    """Leave out each row in turn, with all of its weight.

    Args:
        problem: A `SoftSVM` or a `HardSVM`, with two rows or more in each class.
        tol: The relative duality gap that each solve must prove.
        progress: Show a bar on standard error.
        n_jobs: How many joblib workers solve. The default uses the threads that BLAS is allowed.
        memory_mb: The most memory to use for kernel matrices and factors.

    Warns:
        ConvergenceWarning: Some model is not certified.
    """
    options = Options(tol=tol, memory_mb=memory_mb)
    form = margin_form_of(problem, "leave_one_out")
    for sign, label in zip((-1, 1), problem.classes.tolist(), strict=True):
        if np.count_nonzero(form.costs[form.y == sign]) < 2:
            raise InputError(f"Class {label!r} has one row, so that row cannot be left out.")
    with threads_for(n_jobs), sharing_kernel(problem, memory_mb) as shared:
        solution = solve_quietly(shared, options)
        progress = checks.flag("progress", progress)
        margins, shortcomings = held_out_margins(solution, options, n_jobs, progress)
    message = summary([shortcoming(solution, options.tol), *shortcomings], "models")
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    positive = problem.signs * margins > 0
    weights = problem.sample_weight if isinstance(problem, SoftSVM) else None
    return LeaveOneOut(
        error=float(np.average(positive != (problem.signs > 0), weights=weights)),
        certified=solution.status == "optimal" and not message,
        margins=read_only(margins),
        predictions=problem.classes[positive.astype(np.intp)],
        refitted=read_only(_influential(solution)),
        solution=solution,
    )


def _influential(solution: Solution) -> Indices:
    """The support vectors, and the rows that hold an end of b's interval."""
    form = form_of(solution.problem)
    low, high = solution.b_interval
    reach = (high - low) / 2 * (1 + 1e-9)
    at_an_end = np.abs(solution.margins - form.corner) <= reach + 1e-9 * form.margin_unit
    weighted = form.costs[form.training] > 0
    return np.flatnonzero(((solution.alpha != 0) | at_an_end) & weighted)


def held_out_margins(
    solution: Solution, options: Options, n_jobs: int | None, progress: bool = False
) -> tuple[Floats, list[str | None]]:
    """Each row's margin under the model fitted without it, and each refit's shortcoming."""
    rows = _influential(solution)
    margins, problem = solution.margins.copy(), solution.problem
    if not isinstance(problem, SoftSVM):
        task = partial(_without_row, problem, options)
        results = run_tasks(
            task, rows.tolist(), n_jobs=n_jobs, progress=progress, description="rows"
        )
        margins[rows] = [margin for margin, _ in results]
        return margins, [shortcoming for _, shortcoming in results]

    n, shortcomings = problem.n_samples, []
    whole = Batch.of(problem)
    start = Solutions.of(whole, solution, options) if options.takes_warm_start else None
    # A batch has one time limit, and each refit is to have all of it.
    at_once = _LARGEST_BATCH // whole.size if options.time_limit is None else 0
    with counting(progress, "rows", len(rows)) as counter:
        for part in slices(len(rows), max(at_once, worker_count(n_jobs))):
            members = np.arange(part.stop - part.start)
            weights = np.tile(problem.sample_weight, (len(members), 1))
            weights[members, rows[part]] = 0.0
            solved = solve_batch(whole.reweighted(weights), options, start, n_jobs, counter)
            margins[rows[part]] = solved.margins.reshape(-1, n)[members, rows[part]]
            shortcomings += solved.shortcomings
    return margins, shortcomings


def _without_row(problem: Problem, options: Options, row: int) -> tuple[float, str | None]:
    """A hard margin has no weights, so it is posed again without the row."""
    form = form_of(problem)
    others = np.delete(np.arange(problem.n_samples), row)
    refit = solve_quietly(on_rows(problem, others), options)
    classifier = verdict_of(refit).classifier
    if expansion := verdict_of(refit).expansion:
        score = expansion.scores(form.X[[row]])[0]
    elif form.linear:
        score = classifier.scores(form, form.X[[row]])[0]
    else:
        weights = np.insert(classifier.coefficients, row, 0.0)
        score = form.gram().apply(np.array([row]), weights)[0] + classifier.offset
    return float(form.y[row] * score), shortcoming(refit, options.tol)
