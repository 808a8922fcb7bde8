"""Noticing that `v.f` was given a Pipeline's input, in place of the rows that reach its last step.

The numbers alone cannot show it. After PCA, or in a fold, such rows look like any others that a
user may want to score. scikit-learn tells a step nothing of the Pipeline that is fitting it, so
that Pipeline's input is read from the call stack, and the rows are compared with it exactly.
"""

from __future__ import annotations

import traceback
from typing import Any

import numpy as np
from sklearn.utils import check_array

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Matrix, first_copies, stack_rows

_PIPELINES = ("sklearn.pipeline", "imblearn.pipeline")
_FEWEST_SHARED = 10  # Correctness: a grid of round numbers may share fewer rows by chance.


def pipeline_inputs() -> list[Any]:
    """The X of each Pipeline that this thread is fitting."""
    return [
        frame.f_locals.get("X")
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__") in _PIPELINES
        and frame.f_code.co_name in ("fit", "fit_predict")
    ]


def refuse_raw_rows(scored: list[Any], inputs: list[Any], X: Matrix) -> None:
    """Raise if the arguments of `v.f` are rows of these inputs, which the steps changed into X."""
    if not (scored and inputs):
        return
    rows = stack_rows([checks.matrix(each, copy=False) for each in scored])
    for given in inputs:
        raw = _complete_rows(given, checks.column_names(scored[0]))
        if raw is not None and raw.shape[1] == X.shape[1] and _are_raw(rows, raw, X):
            raise InputError(
                "v.f was given rows of the Pipeline's input, but the model sees them only after "
                "the earlier steps, in other units. Write v.scores for the scores of the training "
                "rows, and pass anything else about them, such as groups, as constraint_data."
            )


def _complete_rows(given: Any, names: tuple[Any, ...] | None) -> Matrix | None:
    """An input's rows that lack no value, in these columns. None if they are not numbers."""
    try:
        columns = given[list(names)] if names and hasattr(given, "iloc") else given
        raw = check_array(columns, accept_sparse="csr", dtype=float, ensure_all_finite=False)
        return checks.matrix(raw[np.isfinite(raw @ np.ones(raw.shape[1]))], copy=False)
    except (ValueError, TypeError, KeyError):
        return None


def _are_raw(rows: Matrix, raw: Matrix, X: Matrix) -> bool:
    """Whether `rows` has all the raw rows that X lacks, or is mostly made of such rows."""
    parts = [rows, raw, checks.matrix(X, copy=False)]
    labels = first_copies(stack_rows(parts))
    ends = np.cumsum([part.shape[0] for part in parts[:-1]])
    in_rows, in_raw, in_X = (
        np.bincount(own, minlength=len(labels)) for own in np.split(labels, ends)
    )
    if 2 * in_X[in_raw > 0].sum() >= X.shape[0]:  # The steps only choose rows, or mend a few.
        return False
    changed = in_raw * (in_X == 0)
    shared = changed[in_rows >= changed].sum()
    # Data of round numbers repeat their rows. A grid that meets them by chance lacks the copies.
    has_copies = shared >= 0.9 * changed[in_rows > 0].sum()
    is_most = shared == changed.sum() or 2 * shared >= rows.shape[0]
    return bool(shared >= _FEWEST_SHARED and has_copies and is_most)
