"""Arrays from a file, checked before memory is set aside for them or a compiled loop reads them."""

import math
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray


def read_npy(stream: IO[bytes], size: int) -> NDArray[Any] | None:
    """The array that fills a stream of so many bytes, or None if it is a pickle.

    NumPy would first set aside all that the header claims. Reading it all tests a zip's checksum.
    """
    is_short = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        return None
    claimed, left = math.prod(shape) * max(dtype.itemsize, 1), size - stream.tell()
    if claimed != left:
        raise ValueError(f"an array has {left:,} bytes, and claims {claimed:,}")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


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
