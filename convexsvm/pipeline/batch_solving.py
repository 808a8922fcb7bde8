"""Solving a batch: the small members together, and the rest one at a time, by the driver.

A member starts from its *parent*: the member before it in its series of C, or else its
counterpart in the batch that was solved before.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexsvm.engines import selection
from convexsvm.engines.base import Candidate
from convexsvm.kernels.functions import Precomputed
from convexsvm.kernels.sources import sharing_kernel
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled
from convexsvm.numerics.parallel import SILENT, Counter, run_tasks, stays_in_process, worker_count
from convexsvm.pipeline import small
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.batch_solutions import Detached, Solutions
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.restating import solve_binary
from convexsvm.pipeline.solution import Solution
from convexsvm.pipeline.warm_start import Earlier, WarmStart
from convexsvm.problem.svm import Problem
from convexsvm.problem.terms import Iterates, carry_over

# Tuning: members still start for so many seconds after the deadline, to get a rough model each.
_GRACE = 0.2
_SHORTEST_TURN = 0.05  # Tuning: seconds. In less, stopping and certifying would be most of it.
_TINY = 15_000  # Tuning: with fewer entries in its rows, a linear solve is mostly Python.


def solve_batch(
    batch: Batch,
    options: Options,
    previous: Solutions | None = None,
    n_jobs: int | None = None,
    counter: Counter = SILENT,
) -> Solutions:
    """Solve every member. The caller chooses the threads, by `threads_for(n_jobs)`.

    Args:
        previous: Solutions to start from. They are repeated if the members are more, and a
            member's rows are taken to begin with those of its parent.
        counter: Counts the members as they are solved.
    """
    options = options.started()
    run = options.new_run()
    form, count = batch.narrow.form, len(batch)
    parents = _parents(batch, previous)
    together = _can_go_together(batch, options)
    together = together and (count == 1 or stays_in_process(n_jobs))  # Or else each is a task.
    found = small.zeros(form, batch.terms, with_w=together)
    if together:
        if previous is not None and parents is not None:
            _carry_over(previous, parents, batch, found)
        small.solve_members(form, batch.terms, found, run, counter, from_rows=batch.is_wide)
    solved = Solutions(batch, options, found, {}, run.seconds_used / count)
    left = (~found.figures["certified"]).nonzero()[0].tolist()
    if not left:
        return solved
    if batch.constrain:  # The user's function is called here, and not by the workers.
        left = [k for k in left if batch.problem(k)]
    driving = _Driving(solved, replace(options, as_member=not together), previous, parents)
    return driving.solve(left, n_jobs, counter)


def _can_go_together(batch: Batch, options: Options) -> bool:
    """Whether the batch's members can go through pipeline/small.py together, if they are small."""
    # Members share the cost of their level, and in a ν-regression that follows the other costs.
    own_levels = batch.form.has_level and batch.weights is not None
    too_wide = batch.is_wide and not small.holds_weights(batch.form, len(batch))
    alone = batch.constrain or too_wide or own_levels or options.progress
    return small.takes(batch.narrow.form, options) and not alone


def is_small(batch: Batch, options: Options) -> bool:
    """Whether the members do go through pipeline/small.py together."""
    longest = int(batch.lengths.max())
    return _can_go_together(batch, options) and small.is_small(batch.narrow.form, longest)


def takes_start(problem: Problem, options: Options) -> bool:
    """Whether the problem's first engine can start from another solution."""
    if not options.takes_warm_start:
        return False
    return selection.plan(problem._form, None, None, options.new_run())[0].program is None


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


def _parents(batch: Batch, previous: Solutions | None) -> Indices | None:
    """Each member's counterpart among the previous solutions, if they are of the same problems."""
    if previous is None:
        return None
    old = previous.batch
    series, place = np.divmod(np.arange(len(batch)), len(batch.Cs))
    if batch.Cs != old.Cs:
        place = np.full(len(batch), len(old.Cs) - 1)
    parents: Indices = series % (len(old) // len(old.Cs)) * len(old.Cs) + place
    if old.form.regression != batch.form.regression or (old.lengths[parents] > batch.lengths).any():
        return None
    if old.sides is None or batch.sides is None:
        return parents if old.sides is batch.sides else None
    same = np.array_equal(old.sides[parents], batch.sides)
    return parents if same and np.array_equal(old.labels, batch.labels) else None  # type: ignore[arg-type]


def _carry_over(previous: Solutions, parents: Indices, batch: Batch, found: Iterates) -> None:
    """Write each parent's solution into `found`, at its member's own costs."""
    old, halves = previous.batch, batch.form.terms_per_row
    if old.form.hard:
        return
    a = previous.found.a
    if previous.driven:
        alpha = previous.coefficients
        if old.form.regression:  # A row's coefficient is with its first term.
            alpha = np.tile(alpha.reshape(len(old), 2, -1)[:, 0], 2).ravel()
        a = np.maximum(old.y * alpha, 0.0)
    costs = old.terms.costs, batch.terms.costs
    _at_new_costs(old.starts, batch.starts, parents, halves, a, *costs, found.a)
    same_width = old.form.linear and old.narrow.form.d == batch.narrow.form.d
    if found.w.size and same_width and not old.is_wide:
        found.w[:] = previous.narrow_w[parents]
        found.figures["offset"] = previous.offsets[parents]


@compiled
def _at_new_costs(
    old_starts: Indices,
    starts: Indices,
    parents: Indices,
    halves: int,
    a: Floats,
    before: Floats,
    costs: Floats,
    out: Floats,
) -> None:
    """`carry_over` for each member. A regression's terms are two `halves`, each in row order."""
    for k in range(len(parents)):
        size = (old_starts[parents[k] + 1] - old_starts[parents[k]]) // halves
        for half in range(halves):
            old = old_starts[parents[k]] + half * size
            new = starts[k] + half * (starts[k + 1] - starts[k]) // halves
            source, target = slice(old, old + size), slice(new, new + size)
            carry_over(a[source], before[source], costs[target], out[target])


@dataclass(frozen=True, eq=False)
class _Driving:
    """The members that are left for the driver. Those of one series are a *chain*, solved in turn.

    Under a time limit each chain has a turn, which is an equal share of the time that is left.
    Members that are stopped by it go on in a further round.
    """

    so_far: Solutions
    options: Options
    previous: Solutions | None
    parents: Indices | None

    def solve(self, members: list[int], n_jobs: int | None, counter: Counter) -> Solutions:
        batch, chains = self.so_far.batch, self._chains(members, n_jobs)
        tiny = batch.form.linear and batch.narrow.form.d * batch.lengths.max() < _TINY
        turns = [(chain, len(chains) - place, counter) for place, chain in enumerate(chains)]
        results = run_tasks(self._turn, turns, n_jobs=n_jobs, each_done=counter, interpreted=tiny)
        driven = self.so_far.driven | {k: each for some in results for k, each in some.items()}
        solved = replace(self.so_far, driven=dict(sorted(driven.items())))
        stopped = [k for k in members if k in driven and driven[k].solution.status == "time_limit"]
        if stopped and len(chains) > 1 and time.time() + _SHORTEST_TURN < self.options.deadline:
            return replace(self, so_far=solved).solve(stopped, n_jobs, SILENT)
        return solved

    def _chains(self, members: list[int], n_jobs: int | None) -> list[list[int]]:
        """The members by series. If there are more workers than series, each takes a stretch."""
        length = len(self.so_far.batch.Cs)
        chains = [list(each) for _, each in itertools.groupby(members, lambda k: k // length)]
        count = max(worker_count(n_jobs) // len(chains), 1) if length > 1 else 1
        if count == 1:
            return chains
        stretches = (np.array_split(chain, min(count, len(chain))) for chain in chains)
        return [stretch.tolist() for some in stretches for stretch in some]

    def _turn(self, turn: tuple[list[int], int, Counter]) -> dict[int, Detached]:
        """Solve a chain, given how many are still to start. The caller counts one member."""
        chain, waiting, counter = turn
        batch, options, now = self.so_far.batch, self.options, time.time()
        if options.deadline < math.inf:
            share = max((options.deadline - now) / waiting, _SHORTEST_TURN)
            options = replace(options, deadline=min(options.deadline, now + share))
        driven: dict[int, Detached] = {}
        last = None
        for k in chain:
            if k > 0 and is_too_late(self.options):  # The first checks the options.
                break
            problem, columns = batch.as_solved(k)
            own = replace(options, from_rows=batch.is_wide)
            start = self._start(k, problem, last)
            with batch.naming(k), own.running() as run:
                last, _ = solve_binary(problem, own, start, run)
            before = self.so_far.driven.get(k)
            if not before or _gap(last) <= _gap(before.solution):
                driven[k] = Detached.of(batch, last, columns, options)
            counter.add(k != chain[-1])
        return driven

    @cached_property
    def _near(self) -> Floats:
        return small.is_near(self.so_far.found)

    def _start(self, k: int, problem: Problem, last: Solution | None) -> WarmStart:
        """Member k's own best point, or else its parent's. `last` is the chain's last solution."""
        so_far, batch = self.so_far, self.so_far.batch
        if k in so_far.driven:
            start = _solution_of(so_far, k)
        elif last and _stays_optimal(last, problem) and takes_start(problem, self.options):
            return replace(Candidate.at(last._verdict), settled=True, margins=None)
        elif self._near[k] and not batch.is_wide:
            return small.start_of(problem._form, batch.terms, so_far.found, k)
        elif k % len(batch.Cs):
            start = last or _solution_of(so_far, k - 1)
        elif self.previous is not None and self.parents is not None:
            return _as_earlier(_solution_of(self.previous, int(self.parents[k])), problem)
        else:
            return None
        return _as_earlier(start, problem) if takes_start(problem, self.options) else None


def _stays_optimal(solution: Solution, problem: Problem) -> bool:
    """Whether a problem that differs only in C has this optimum: a hinge's that feels no cost."""
    old, form, verdict = solution.problem._form, problem._form, solution._verdict
    is_plain = form.is_l2_hinge and form.unpenalised is None and form.constraints is None
    if not is_plain or verdict.expansion or solution.status != "optimal":
        return False
    a = verdict.multipliers
    return bool((a < np.minimum(old.costs, form.costs))[a > 0].all())


def _gap(solution: Solution) -> float:
    return solution.certificate.relative_gap


def _solution_of(solved: Solutions, k: int) -> Solution | None:
    """Member k's solution, on the columns that it was solved on, if it has been."""
    if k in solved.driven:
        return replace(solved.driven[k].solution, problem=solved.batch.as_solved(k)[0])
    return solved.certified(k) if solved.found.figures["certified"][k] else None


def _as_earlier(solution: Solution | None, problem: Problem) -> Earlier | None:
    """The solution as a start for the problem, unless its rows are of another width."""
    if solution is None:
        return None
    before = solution.problem
    by_matrix = isinstance(before.kernel, Precomputed) and isinstance(problem.kernel, Precomputed)
    same_features = by_matrix or before.n_features == problem.n_features
    return Earlier(solution, np.arange(before.n_samples)) if same_features else None
