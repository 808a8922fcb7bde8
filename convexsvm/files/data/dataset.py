"""What `read_data` returns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from convexsvm.files.data.layout import Layout, describe


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The rows of a data file. It unpacks as `X, y`.

    Attributes:
        X: Shape (n, d), in float64. A SciPy CSR array for a sparse file, and for a table that is
            nearly all one-hot columns.
        y: Shape (n,). Numbers if every label is one, and text otherwise. For regression it is
            float64. None if the file has no labels.
        lines: Shape (n,). The line on which each row starts in the file, from 1. In a format
            that has no lines, the row's number.
        notes: Plain statements of all that was skipped, merged, encoded or filled in.
        layout: How cells became features and labels.
        sample_weight: Shape (n,), or None if no column was named for it.
        groups: Shape (n,). Each row's group, numbered from 0, or None if no column was named.
    """

    X: Any
    y: NDArray[Any] | None
    lines: NDArray[Any]
    notes: tuple[str, ...]
    layout: Layout
    sample_weight: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    _filled: tuple[NDArray[Any], ...] | None = None
    """The rows and the columns of the values that were filled in, if any were."""
    _is_whole: bool = True
    """Whether every row of the file is here."""

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """One for each column of X. None for a LIBSVM file."""
        return self.layout.feature_names

    @property
    def label_name(self) -> str | None:
        """The label column's name. None for a LIBSVM file, or if there is no such column."""
        return self.layout.label_name

    def __iter__(self) -> Iterator[Any]:
        return iter((self.X, self.y))

    def __repr__(self) -> str:
        summary = f"Dataset(rows={self.X.shape[0]}, {describe(self.layout)})"
        return "\n".join([summary, *self.notes])
