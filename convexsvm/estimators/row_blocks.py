"""Prediction in blocks of rows, so that its memory does not grow with rows × pairs of classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from convexsvm.estimators.settings import new_rows
from convexsvm.numerics.arrays import Floats, slices
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.kernels.functions import Precomputed
from convexsvm.problem.scorer import Scorer

# Tuning: a block has about so many scores, but enough rows to repay reading the model once more.
_ENTRIES = 2**20
_FEWEST_ROWS = 16


def from_scores(
    estimator: Any, scorer: Scorer, X: Any, then: Callable[[Floats], Any]
) -> NDArray[Any]:
    """Check X as rows for a fitted estimator, and give what `then` makes of their scores."""
    with using_threads():
        rows = new_rows(estimator, X)
        return in_row_blocks(lambda block: then(scorer.of_checked(block)), rows, scorer)


def in_row_blocks(predict: Callable[[Any], NDArray[Any]], X: Any, scorer: Scorer) -> NDArray[Any]:
    """predict(X), for a function that treats each row alone, by way of the scorer's scores."""
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    kernel_values = len(scorer.centre) if isinstance(scorer.kernel, Precomputed) else 0
    step = max(_FEWEST_ROWS, _ENTRIES // (len(scorer.offsets) + kernel_values))
    if n_rows <= step:
        return predict(X)
    for rows in slices(n_rows, step):
        block = predict(_safe_indexing(X, rows))
        if rows.start == 0:
            result = np.empty((n_rows, *block.shape[1:]), block.dtype)
        result[rows] = block
    return result
