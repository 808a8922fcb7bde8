"""Cross-validation of a batch: each row's score under models that were fitted without it.

A held-out row stays in its problems with no weight. So every split reads one kernel matrix, and
the certificate, which measures every row, has scored the held-out ones already.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices, slices, sparse_rows, to_dense
from convexsvm.numerics.jit import fused
from convexsvm.numerics.parallel import SILENT, Counter, run_tasks, worker_count
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.batch_solutions import Solutions
from convexsvm.pipeline.batch_solving import solve_batch, takes_start
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.points import shifted

_MOST_KEPT = 4_000_000  # Tuning: kernel values.
_MOST_DENSE = 200  # Tuning: up to so many pairs, BLAS is faster than skipping their zeros.
_LARGEST_BATCH = 600_000  # Tuning: the size of a batch of several splits.


def copies_at_once(batch: Batch, options: Options) -> int:
    """How many splits, times values of C, to make one batch of. Each fit has its own time limit."""
    return max(_LARGEST_BATCH // batch.size, 1) if options.time_limit is None else 1


def scores_of(solved: Solutions, rows: Indices, members: slice = slice(None)) -> Floats:
    """Shape (rows, members): each member's f(x) on some rows of the whole problem."""
    batch, form = solved.batch, solved.batch.form
    first, end, _ = members.indices(len(batch))
    driven = [k for k in solved.driven if first <= k < end]
    if not driven and (batch.lengths[members] == form.training.stop).all():
        return solved.measured_scores(rows[:, None] + batch.starts[first:end], members)
    if form.linear:
        products = to_dense(batch.narrow.form.X[rows] @ solved.narrow_w[members].T)
    elif batch.by_pairs and form.n * len(rows) <= _MOST_KEPT:  # SciPy's overhead would dominate.
        columns, starts = form.gram().block(np.arange(form.n), rows), batch.starts[first : end + 1]
        products = _weighted_rows(columns, starts, batch.rows, solved.coefficients).T
    else:
        parts = [batch.part(k) for k in range(first, end)]
        values, places = [solved.coefficients[p] for p in parts], [batch.rows[p] for p in parts]
        weights = sparse_rows(values, places, form.n)
        weights.eliminate_zeros()
        support = np.unique(weights.indices).astype(np.intp)
        weights = weights[:, support].T
        weights = weights.toarray() if len(parts) <= _MOST_DENSE else weights.tocsr()
        products = form.gram().times(rows, support, weights)
    scores = np.add(products, solved.offsets[members], order="C")
    for k in driven:  # Some models are more than a sum over their rows.
        each = solved.driven[k]
        if each.anchors is not None or each.solution._verdict.expansion:
            X = shifted(form.X[rows], form.centre)
            scores[:, k - first] = solved.each[k].decision_function(X)
    return np.asarray(scores)


@fused
def _weighted_rows(K: Floats, starts: Indices, rows: Indices, weights: Floats) -> Floats:
    """For each member, Σ weights[j]·K[rows[j]] over its entries j."""
    sums = np.zeros((len(starts) - 1, K.shape[1]))
    for k in range(len(sums)):
        for j in range(starts[k], starts[k + 1]):
            weight, row = weights[j], rows[j]
            for column in range(K.shape[1] if weight else 0):
                sums[k, column] += weight * K[row, column]
    return sums


def influential_rows(solution: Solution) -> Indices:
    """The rows without which the model may change.

    Those are the support vectors, and the rows that hold an end of b's interval. With ν they are
    all, since ν is a share of the rows.
    """
    form = solution.problem._form
    low, high = solution.b_interval
    reach = (high - low) / 2 * (1 + 1e-9)
    at_an_end = np.abs(solution.margins - form.corner) <= reach + 1e-9 * form.margin_unit
    weighted = form.costs[: form.n_samples] > 0
    return np.flatnonzero(((solution.alpha != 0) | at_an_end | form.has_level) & weighted)


def left_out_scores(
    solved: Solutions, options: Options, n_jobs: int | None, counter: Counter = SILENT
) -> tuple[Floats, list[str | None]]:
    """Shape (n, members): each row's scores without it. Also what each refit falls short by."""
    batch = solved.batch
    scores = scores_of(solved, np.arange(batch.whole.n_samples))
    inner_jobs = n_jobs if len(batch) == 1 else 1
    tasks = [(solution, options, inner_jobs, counter) for solution in solved.each]
    shortcomings = []
    for k, (rows, values, some) in enumerate(run_tasks(_refits, tasks, n_jobs=n_jobs)):
        scores[batch.rows_of(k)[rows], k] = values
        shortcomings += some
    return scores, shortcomings


def _refits(
    task: tuple[Solution, Options, int | None, Counter],
) -> tuple[Indices, Floats, list[str | None]]:
    """One problem's influential rows, their scores without them, and the refits' shortcomings."""
    rows = influential_rows(task[0])
    scores, shortcomings = np.empty(len(rows)), []
    for part, solved in without_each(rows, *task):
        scores[part] = scores_of(solved, rows[part]).diagonal()
        shortcomings += solved.shortcomings
    return rows, scores, shortcomings


def without_each(
    rows: Indices,
    solution: Solution,
    options: Options,
    n_jobs: int | None = None,
    counter: Counter = SILENT,
) -> Iterator[tuple[slice, Solutions]]:
    """Solve again without each of these rows. Yields a stretch of them, and a member for each."""
    whole = Batch.of(solution.problem)
    start = Solutions.of(whole, solution, options) if takes_start(whole.whole, options) else None
    for part in slices(len(rows), max(copies_at_once(whole, options), worker_count(n_jobs))):
        kept = np.arange(whole.whole.n_samples) != rows[part, None]
        yield part, solve_batch(whole.reweighted(1.0 * kept), options, start, n_jobs, counter)
