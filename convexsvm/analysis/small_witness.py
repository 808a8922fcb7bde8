"""A witness that a person can check. A solver's may weigh most of the rows, where d + 2 suffice."""

from contextlib import suppress

import numpy as np
from scipy import optimize

from convexsvm.certificate.witness import local_features
from convexsvm.errors import NotSeparableError
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.problem.form import Form
from convexsvm.rescue.infeasibility import proven_inseparable

_MOST_FEATURES = 100  # With more, even the smallest witness is too long to read.


def on_few_rows(form: Form, error: NotSeparableError) -> NotSeparableError:
    """Find a witness of inseparability on fewer rows. Return `error` if none is certified."""
    rows = np.flatnonzero(error.witness)
    features = local_features(form, rows)
    if features is None or features.shape[1] > _MOST_FEATURES:
        return error
    weights = np.zeros(form.n)
    with suppress(RuntimeError):  # The iterations ran out.
        weights[rows] = _vertex(form, rows, to_dense(features))
    smaller = proven_inseparable(form, weights)
    if smaller is None or np.count_nonzero(smaller.witness) >= len(rows):
        return error
    return smaller


def _vertex(form: Form, rows: Indices, features: Floats) -> Floats:
    """Weights with Σuᵢyᵢφ(xᵢ) = 0. Non-negative least squares uses only independent columns."""
    signs = form.y[rows]
    sizes = np.abs(features).max(axis=0)
    cancelling = signs * (features[:, sizes > 0] / sizes[sizes > 0]).T
    sums = [signs > 0, signs < 0] if form.intercept else [signs != 0]
    targets = np.concatenate([np.zeros(len(cancelling)), np.ones(len(sums))])
    weights = optimize.nnls(np.vstack([cancelling, *sums]), targets)[0]
    return np.where(weights > 1e-14, weights, 0.0)
