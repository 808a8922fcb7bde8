"""What a user wrote, where float64 would lose it. Exact arithmetic starts from this."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_ENTRIES = 1_000_000  # Far more than exact arithmetic can take.


@dataclass(frozen=True, eq=False)
class Given:
    """The user's own values. Each is None if it was not given, or if float64 holds it exactly."""

    X: NDArray[Any] | None = None
    sample_weight: NDArray[Any] | None = None
    lam: Any = None
    C: Any = None


def as_written(values: Any) -> NDArray[Any] | None:
    """A copy of valid input that holds Fractions, Decimals, short floats or long integers."""
    if values is None or getattr(values, "dtype", None) == np.float64:
        return None
    if np.prod(getattr(values, "shape", 0), dtype=float) > _MOST_ENTRIES:
        return None
    if hasattr(values, "columns") and values.dtypes.nunique() > 1:
        columns = [list(column.to_numpy()) for _, column in values.items()]
        values = np.array(columns, dtype=object).T  # Keeps each column's own type.
    array = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    short = array.dtype.kind in "biu" and max(int(array.max()), -int(array.min())) <= 2**53
    if short or array.dtype == np.float64 or array.size > _MOST_ENTRIES:
        return None
    return array.copy()
