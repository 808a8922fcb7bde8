"""Checking new rows against those that a model was trained on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Matrix, is_dense, slices
from convexsvm.problem.inputs.centring import shifted


def rows_to_score(
    X: Any,
    expected: tuple[Any, ...] | None,
    width: int,
    unit: str = "features",
    *,
    copy: bool = True,
) -> Matrix:
    """X as by `checks.matrix`, with a DataFrame's columns in the order of the expected names."""
    names = checks.column_names(X)
    if (
        names
        and expected
        and set(names) != set(expected)
        and tuple(range(width)) in (names, expected)
    ):
        names = None  # Columns that have only their positions are matched by those.
    if names is not None and expected is not None and names != expected:
        missing = [name for name in expected if name not in names]
        extra = [name for name in names if name not in expected]
        if missing or extra or not len(set(names)) == len(names) == len(expected):
            raise InputError(
                f"The features are not those of the training data. Missing columns: {missing}; "
                f"unexpected columns: {extra}."
            )
        X = X[list(expected)]
    rows = checks.matrix(X, copy=copy)
    if rows.shape[1] != width:
        hint = " Pass one sample as [x]." if np.ndim(X) == 1 else ""
        raise InputError(
            f"The model needs {width} {unit} in each row, but X has {rows.shape[1]}.{hint}"
        )
    return rows


def centred_parts(rows: Matrix, centre: Floats) -> Iterator[Matrix]:
    """Yield the rows less the centre. That can fill a sparse matrix, so one goes in parts."""
    if is_dense(rows) or rows.shape[0] == 0:
        yield shifted(rows, -centre)
    else:
        yield from (shifted(rows[part], -centre) for part in slices(rows.shape[0], 4096))
