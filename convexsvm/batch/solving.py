"""Solving a batch: the small members together, and the rest one at a time, by the driver."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Detached, Solutions
from convexsvm.common.parallel import run_tasks, stays_in_process
from convexsvm.common.progress import Counter
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled
from convexsvm.pipeline import small
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.warm_start import Earlier, WarmStart
from convexsvm.problem.kernels.functions import Precomputed
from convexsvm.problem.kernels.sharing import sharing_kernel
from convexsvm.problem.svm import Problem
from convexsvm.problem.terms import Iterates, carry_over

# Tuning: members still start for so many seconds after the deadline, to get a rough model each.
_GRACE = 0.2
_SILENT = Counter()
_TINY = 15_000  # Tuning: with fewer entries in its rows, a linear solve is mostly Python.


def solve_batch(
    batch: Batch,
    options: Options,
    previous: Solutions | None = None,
    n_jobs: int | None = None,
    counter: Counter = _SILENT,
) -> Solutions:
    """Solve every member. The caller chooses the threads, by `threads_for(n_jobs)`.

    Args:
        previous: Solutions to start from. They are repeated if the members are more. Each is
            used if it has its member's classes, and if the member's rows begin with its own.
        counter: Counts the members as they are solved.
    """
    options = options.started()
    run = options.new_run()
    form, count = batch.form, len(batch)
    together = _can_go_together(batch, options) and (previous is None or _lines_up(batch, previous))
    together = together and (count == 1 or stays_in_process(n_jobs))  # Or else each is a task.
    found = small.zeros(form, batch.terms, with_w=together)
    if together:
        if previous is not None:
            _carry_over(previous, batch, found)
        small.solve_members(form, batch.terms, found, run)
    seconds = run.seconds_used / count

    left = (~found.figures["certified"]).nonzero()[0].tolist()
    results: list[Detached | None] = []
    counter.add(count - len(left))
    if left:
        if batch.constrain:  # The user's function is called here, and not by the workers.
            left = [k for k in left if batch.problem(k)]
        alone = replace(options, as_member=not together)
        task = partial(_drive, batch, alone, _near_starts(batch, found, left), previous)
        tiny = form.linear and form.d * batch.lengths.max() < _TINY
        results = run_tasks(task, left, n_jobs=n_jobs, each_done=counter, interpreted=tiny)
    driven = {k: each for k, each in zip(left, results, strict=True) if each}
    return Solutions(batch, options, found, driven, seconds)


def _can_go_together(batch: Batch, options: Options) -> bool:
    """Whether the batch's members can go through pipeline/small.py together, if they are small."""
    alone = batch.constrain or batch.is_wide or options.progress
    return small.takes(batch.form, options) and not alone


def is_small(batch: Batch, options: Options) -> bool:
    """Whether the members do go through pipeline/small.py together."""
    return _can_go_together(batch, options) and small.is_small(batch.form, int(batch.lengths.max()))


def is_too_late(options: Options) -> bool:
    """Whether the time limit leaves no room to start another member."""
    return time.time() > options.deadline + _GRACE


@contextmanager
def sharing(batch: Batch, options: Options) -> Iterator[Batch]:
    """Yield a copy of the batch. Until the block ends, it and those made from it share K."""
    if batch.constrain:  # Each member has rows of its own to score.
        yield batch
        return
    classes = batch.row_classes if batch.by_pairs else None
    with sharing_kernel(batch.whole, options.memory_mb, options.deadline, classes) as whole:
        yield replace(batch, whole=whole)


def _lines_up(batch: Batch, previous: Solutions) -> bool:
    """Whether the batch has the previous one's rows and signs, once or several times."""
    old = previous.batch
    if old.form.linear != batch.form.linear or len(batch.y) % len(old.y):
        return False
    if old.form.linear and old.form.d != batch.form.d:
        return False
    size = len(old.y)
    return old.rows is batch.rows or (
        np.array_equal(old.starts, batch.starts[: len(old) + 1])
        and bool((batch.rows.reshape(-1, size) == old.rows).all())
        and bool((batch.y.reshape(-1, size) == old.y).all())
    )


def _carry_over(previous: Solutions, batch: Batch, found: Iterates) -> None:
    """Write the previous solutions into `found`, at the batch's own costs."""
    old = previous.batch
    if old.form.hard:
        return
    a = np.abs(previous.coefficients) if previous.driven else previous.found.a
    _at_new_costs(old.starts, old.terms.costs, a, batch.terms.costs, found.a)
    if found.w.size and not old.is_wide:
        found.w.reshape(-1, len(old), found.w.shape[1])[:] = previous.w
        found.figures["offset"].reshape(-1, len(old))[:] = previous.offsets


@compiled
def _at_new_costs(starts: Indices, before: Floats, a: Floats, costs: Floats, out: Floats) -> None:
    """`carry_over` for each member, as often as the old members fit into the new."""
    for shift in range(0, len(out), len(a)):
        for k in range(len(starts) - 1):
            old = slice(starts[k], starts[k + 1])
            new = slice(shift + starts[k], shift + starts[k + 1])
            carry_over(a[old], before[old], costs[new], out[new])


def _near_starts(batch: Batch, found: Iterates, members: list[int]) -> dict[int, WarmStart]:
    """The points of those members that pipeline/small.py has brought near to their optimum."""
    near = small.is_near(found)
    return {
        k: small.start_of(batch.problem(k)._form, batch.terms, found, k) for k in members if near[k]
    }


def _drive(
    batch: Batch, options: Options, starts: dict[int, WarmStart], previous: Solutions | None, k: int
) -> Detached | None:
    """Member k's solution from the driver, or None if its turn comes too late."""
    if k > 0 and is_too_late(options):  # The first checks the options.
        return None
    columns = batch.used_columns(k)
    problem = batch.problem(k, columns)
    start = starts.get(k) or (previous and _earlier(previous, batch, k, problem))
    with batch.naming(k):
        solution = solve_quietly(problem, replace(options, from_rows=columns is not None), start)
    return Detached.of(batch, solution, columns, options.tol)


def _earlier(previous: Solutions, batch: Batch, k: int, problem: Problem) -> Earlier | None:
    """The previous solution that member k can start from, if there is one."""
    old, index = previous.batch, k % len(previous)
    if len(batch) % len(old) or old.classes(index) != batch.classes(k):
        return None
    if index in previous.driven:
        each = previous.driven[index]
        solution = replace(each.solution, problem=old.problem(index, each.columns))
    elif previous.found.figures["certified"][index]:
        solution = previous.each[index]
    else:
        return None
    before = solution.problem
    by_matrix = isinstance(before.kernel, Precomputed) and isinstance(problem.kernel, Precomputed)
    same_features = by_matrix or before.n_features == problem.n_features
    if before.n_samples > problem.n_samples or not same_features:
        return None
    return Earlier(solution, np.arange(before.n_samples))
