"""Rows that are not numbers, such as strings. A fit solves the problem on their kernel matrix."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Indices, Mask


@dataclass(frozen=True, eq=False)
class Objects:
    """Training rows that are not numbers, such as strings, and the kernel function on them."""

    rows: Any
    function: Any
    kept: Mask | None = None
    """Which of the training rows these are, if not all."""

    def only(self, rows: Indices) -> Objects:
        """Keep these training rows. The kernel values against the others will be given as 0."""
        if self.kept is not None or len(rows) == len(self.rows):
            return self
        kept = np.zeros(len(self.rows), bool)
        kept[rows] = True
        return Objects(_safe_indexing(self.rows, np.flatnonzero(kept)), self.function, kept)

    def kernel_values(self, X: Any) -> Any:
        """Shape (len(X), training rows)."""
        require_sequence(X)
        if self.kept is None:
            return self._against_rows(X)
        values = np.zeros((len(X), len(self.kept)))
        if self.kept.any():
            values[:, self.kept] = self._against_rows(X)
        return values

    def _against_rows(self, X: Any) -> Any:
        values = self.function(X, self.rows)
        values = values.toarray() if hasattr(values, "toarray") else np.array(values)
        if values.shape != (len(X), len(self.rows)):
            raise InputError(
                f"The kernel function returned shape {values.shape} for {len(X)} and "
                f"{len(self.rows)} objects. It must return k(a, b) for every pair of them."
            )
        checks.finite(values, "The kernel function's result")
        return values


def require_sequence(X: Any) -> None:
    """Refuse an X of objects that has no rows to count."""
    if not hasattr(X, "__len__") or isinstance(X, str | bytes):
        raise InputError(f"X must be a sequence with an entry for each row, not {X!r:.60}.")


def holds_numbers(X: Any) -> bool:
    """Whether X is a table of numbers, and not a sequence of strings or other objects."""
    if sparse.issparse(X) or checks.is_lazy(X):
        return True
    first = X[0] if isinstance(X, list | tuple) and X else ()
    if not isinstance(first, list | tuple) and not hasattr(first, "__array__"):
        return False
    try:
        table = np.asarray(X)
    except (TypeError, ValueError):  # Such as rows of different lengths.
        return False
    if table.ndim == 2 and table.dtype == object:
        return all(isinstance(entry, numbers.Real) for entry in table.flat)
    return table.ndim == 2 and table.dtype.kind in "biufc"
