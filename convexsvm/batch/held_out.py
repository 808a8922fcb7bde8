"""The scores of a batch's members on some rows of their own data, such as a fold's test rows."""

from __future__ import annotations

import numpy as np

from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.numerics.arrays import Floats, Indices, sparse_rows, to_dense
from convexsvm.numerics.jit import fused
from convexsvm.problem.inputs import shifted
from convexsvm.solution.result import verdict_of

_MOST_KEPT = 4_000_000  # Tuning: kernel values.
_MOST_DENSE = 200  # Tuning: up to so many pairs, BLAS is faster than skipping their zeros.


class HeldOutRows:
    """Rows that are scored by many solutions of one batch, or of batches made from it."""

    def __init__(self, batch: Batch, rows: Indices) -> None:
        self.rows = rows
        self._form = form = batch.form
        self._X = form.X[rows]
        self._columns: Floats | None = None
        if batch.by_pairs and not form.linear and form.n * len(rows) <= _MOST_KEPT:
            self._columns = form.gram().block(np.arange(form.n), rows)

    def scores(self, solved: Solutions, members: slice = slice(None)) -> Floats:
        """Shape (rows, members): each member's f(x)."""
        batch, form = solved.batch, self._form
        first, end, _ = members.indices(len(batch))
        starts = batch.starts[first : end + 1]
        if (batch.lengths == form.n_samples).all():  # The certificate has scored every row.
            entries = self.rows[:, None] + starts[:-1]
            return np.asarray(batch.y[entries] * solved.margins[entries])
        if form.linear:
            products = to_dense(self._X @ solved.w[members].T)
        elif self._columns is not None:
            products = _weighted_rows(self._columns, starts, batch.rows, solved.coefficients).T
        else:
            parts = [batch.part(k) for k in range(first, end)]
            values, rows = [solved.coefficients[p] for p in parts], [batch.rows[p] for p in parts]
            weights = sparse_rows(values, rows, form.n)
            weights.eliminate_zeros()
            support = np.unique(weights.indices).astype(np.intp)
            weights = weights[:, support].T
            weights = weights.toarray() if len(parts) <= _MOST_DENSE else weights.tocsr()
            products = form.gram().times(self.rows, support, weights)
        scores = np.add(products, solved.offsets[members], order="C")
        for k, each in solved.driven.items():  # Some models are more than a sum over their rows.
            if first <= k < end and (
                each.anchors is not None or verdict_of(each.solution).expansion
            ):
                rows = shifted(self._X, form.centre)
                scores[:, k - first] = solved.each[k].decision_function(rows)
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
