"""Linear algebra on matrices of Python integers, with no rounding, by the FLINT library.

FLINT is imported on first use, so that nothing else waits for it to load.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.object_]
"""An array of Python integers, of any length."""

# Tuning: a prime that fits in a machine word. A larger one hides fewer independent columns.
_PRIME = 2**62 - 57


def independent_columns(matrix: Integers) -> list[int]:
    """The positions of the columns that are independent of those before them.

    The elimination is modulo a prime, so its numbers stay short. The columns returned are surely
    independent. They span the rest, and their number is the rank, unless the prime happens to
    divide a minor of the matrix.
    """
    from flint import nmod_mat

    echelon, rank = nmod_mat(_as_flint(matrix), _PRIME).rref()
    columns: list[int] = []
    for column in range(matrix.shape[1]):
        if len(columns) < rank and int(echelon[len(columns), column]) != 0:
            columns.append(column)
    return columns


def _as_flint(matrix: Integers) -> Any:
    from flint import fmpz_mat

    n_rows, n_columns = matrix.shape
    return fmpz_mat(n_rows, n_columns, [int(entry) for entry in matrix.flat])
