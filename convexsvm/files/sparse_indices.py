"""Checking the indices of a sparse matrix from a file, before any compiled loop follows them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_compressed(
    values: NDArray[Any], indices: NDArray[Any], starts: NDArray[Any], shape: tuple[int, int]
) -> None:
    """Raise ValueError unless these are the arrays of a CSR matrix of this shape.

    SciPy's `check_format` is not enough: it skips its tests if the last start is 0.
    """
    n_rows, n_columns = shape
    if indices.dtype.kind != "i" or starts.dtype.kind != "i" or indices.ndim != 1:
        raise ValueError("a sparse matrix's indices are not whole numbers")
    if starts.shape != (n_rows + 1,) or values.shape != indices.shape:
        raise ValueError("a sparse matrix's arrays do not match")
    if starts[0] != 0 or starts[-1] != len(indices) or np.any(starts[1:] < starts[:-1]):
        raise ValueError("a sparse matrix's starts are out of order")
    if np.any(indices < 0) or np.any(indices >= n_columns):
        raise ValueError("a sparse matrix's index is out of range")
