"""Turning a user's input into arrays of our own, or into an error that names the cause."""

import math
import numbers
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices, Matrix, is_dense

LARGEST_VALUE = 1e100
"""Squares of larger numbers, times C and summed, could overflow."""


# Options


def number(name: str, value: object, *, positive: bool = True) -> float:
    """Check that an option is a finite number, positive by default, and return it as a float."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal):
        raise InputError(f"{name} must be a number, not {value!r}.")
    try:
        converted = float(value)
    except (OverflowError, ValueError):  # A huge int or fraction, or a signalling NaN.
        raise InputError(f"{name} must be a finite number that fits in a float.") from None
    if not math.isfinite(converted) or (positive and converted <= 0):
        wanted = "positive and finite" if positive else "finite"
        raise InputError(f"{name} must be {wanted}, not {_shown(value)}.")
    return converted


def scale(name: str, value: object) -> float:
    """Check an option that sets the unit of the scores, whose square and its inverse must fit."""
    converted = number(name, value)
    if not 1e-50 <= converted <= 1e50:
        raise InputError(f"{name} must be between 1e-50 and 1e50, not {converted:g}.")
    return converted


def share(name: str, value: object) -> float:
    """Check that an option is above 0 and at most 1, and return it as a float."""
    result = number(name, value, positive=False)
    if not 0 < result <= 1:
        raise InputError(f"{name} must be above 0 and at most 1, not {result}.")
    return result


def count(name: str, value: object, *, least: int = 1) -> int:
    """Check that an option is a whole number of at least `least`, and return it as an int."""
    if isinstance(value, numbers.Integral) and abs(int(value)) > LARGEST_VALUE:
        raise InputError(f"{name} must be a whole number from {least} to {LARGEST_VALUE:g}.")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _shown(value: Any, spell: Callable[[Any], str] = str) -> str:
    """The start of a value's text. Python refuses to spell an integer of thousands of digits."""
    try:
        return spell(value.item() if isinstance(value, np.generic) else value)[:60]
    except ValueError:
        return "a value too long to show"


def flag(name: str, value: object) -> bool:
    """Check that an option is True or False, and return it as a bool."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


# Arrays of numbers


def column_names(X: object) -> tuple[Any, ...] | None:
    """A DataFrame's column names."""
    return tuple(getattr(X, "columns", ())) or None


class Private(np.ndarray):
    """Marks an array that nobody else holds, so that `matrix` need not copy it."""


def matrix(X: Any, name: str = "X", *, copy: bool = True) -> Matrix:
    """A private float64 copy of X, C-ordered or CSR. A 1-D input is one feature.

    With `copy=False` it may be X itself.
    """
    refuse_lazy(X, name)
    names = column_names(X)
    sparse = sys.modules.get("scipy.sparse")  # If nobody imported it, X is not sparse.
    if sparse and names and hasattr(X, "sparse"):
        X = X.sparse.to_coo() if all(dtype.fill_value == 0 for dtype in X.dtypes) else X
    if sparse and sparse.issparse(X):
        _refuse_non_real(X.dtype, name)
        rows = sparse.csr_array(X.reshape(-1, 1) if X.ndim == 1 else X, dtype=np.float64, copy=True)
        try:
            rows.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"{name} is not a valid sparse matrix: {error}.") from None
        rows.sum_duplicates()
        rows.eliminate_zeros()
    else:
        rows = _floats(X, name, names, copy and not isinstance(X, Private))
        rows = rows.reshape(-1, 1) if rows.ndim == 1 else rows
    if rows.ndim != 2:
        raise InputError(f"{name} must have one row per sample, but its shape is {rows.shape}.")
    _refuse_non_finite(rows, name, names)
    return rows


def training_rows(X: Any) -> Matrix:
    """Check X as a matrix to train on, and return it as `matrix` does."""
    rows = matrix(X)
    if 0 in rows.shape:
        raise InputError(f"X is empty: it has {rows.shape[0]} rows and {rows.shape[1]} columns.")
    return rows


def finite(values: Any, name: str) -> Floats:
    """A float64 copy, of any shape."""
    copy = _floats(values, name, None)
    _refuse_non_finite(copy, name, None)
    return copy


def values(given: Any, name: str, n_rows: int, largest: float) -> Floats:
    """Check for one number in each row, of a size up to `largest`, and return a copy."""
    checked: Floats = _one_per_row(finite(given, name), name, n_rows)
    if np.abs(checked).max(initial=0.0) > largest:
        raise InputError(f"{name} has a value beyond ±{largest:g}. Scale it down.")
    return checked


def vector(values: Any, name: str, length: int, unit: str) -> Floats:
    """Check for `length` finite numbers, one for each `unit`, and return a flat copy."""
    copy = _floats(values, name, None)
    if copy.size != length or max(copy.shape, default=1) != length:
        raise InputError(f"{name} needs {length} entries, one per {unit}, not shape {copy.shape}.")
    _refuse_non_finite(copy.reshape(-1), name, None)
    return copy.reshape(-1)


# Labels


def label_array(y: Any, n_rows: int) -> NDArray[Any]:
    """Check that y has one label for each row, and return the labels as an array."""
    if np.ma.is_masked(y):
        raise InputError(f"y has a missing label in row {np.argmax(np.ma.getmask(y))}.")
    values = _one_per_row(array(y, "y"), "y", n_rows)
    if values.dtype.kind in "US" and isinstance(y, list | tuple):
        # NumPy has made text of everything, so a NaN is the label "nan", and 1 equals "1".
        given = np.array(y, dtype=object).ravel()
        _refuse_missing_labels(given)
        for row, label in enumerate(given):
            if not isinstance(label, str | bytes):
                raise InputError(f"y mixes text with other labels, such as {label!r} in row {row}.")
    _refuse_missing_labels(values)
    return values


def classes_of(y: Any, n_rows: int) -> NDArray[Any]:
    """The distinct labels, in sort order."""
    values = label_array(y, n_rows)
    try:
        others = values[values != values[0]]
        two_at_most = len(others) == 0 or (others == others[0]).all()
        return np.unique(np.concatenate([values[:1], others[:1]]) if two_at_most else values)
    except TypeError:
        kinds = " and ".join(sorted({type(value).__name__ for value in values}))
        raise InputError(f"y mixes labels that cannot be sorted: {kinds}.") from None


def class_positions(y: Any, classes: NDArray[Any], n_rows: int) -> Indices:
    """Each label's position among the classes."""
    values = label_array(y, n_rows)
    positions = np.full(n_rows, -1)
    for position, label in enumerate(classes):
        positions[values == label] = position
    if (positions < 0).any():
        row = int(np.argmin(positions))
        raise InputError(f"y has the unknown label {values.tolist()[row]!r} in row {row}.")
    return positions


def labels(y: Any, n_rows: int) -> tuple[NDArray[Any], Floats]:
    """The two classes in sort order, and each row's sign: +1 for the second class."""
    is_mask = type(y) is np.ndarray and y.dtype == bool and y.shape == (n_rows,)
    if is_mask and 0 < np.count_nonzero(y) < n_rows:  # As every estimator gives it.
        return np.array([False, True]), 2.0 * y - 1.0
    classes = classes_of(y, n_rows)
    require_two(classes)
    return classes, np.where(array(y, "y").reshape(-1) == classes[1], 1.0, -1.0)


def require_two(classes: NDArray[Any]) -> None:
    """Refuse any number of classes but two."""
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5].tolist())) + (", …" if len(classes) > 5 else "")
        found = "only one class" if len(classes) == 1 else f"{len(classes)} classes"
        raise InputError(f"y must have exactly two classes, but it has {found}: {shown}.")


# The rows' weights, and the costs that follow from them


def nonnegative_weights(sample_weight: Any, n_rows: int) -> Floats:
    """Check that each row has a finite weight of at least 0, and return the weights."""
    name = "sample_weight"
    values: Floats = _one_per_row(finite(sample_weight, name), name, n_rows)
    if values.min(initial=0.0) < 0:
        row = int(np.argmax(values < 0))
        raise InputError(f"{name} is negative in row {row}: {values[row]}.")
    return values


def row_weights(sample_weight: Any, n_rows: int) -> Floats:
    """Check the row weights of a problem with no classes, and return them. The default is ones."""
    if n_rows == 0:
        raise InputError("X has no rows.")
    if sample_weight is None:
        return np.ones(n_rows)
    checked = nonnegative_weights(sample_weight, n_rows)
    if not checked.any():
        raise InputError("sample_weight is zero in every row.")
    return checked


def weights(sample_weight: Any, signs: Floats, classes: NDArray[Any]) -> Floats:
    """Check the row weights of a binary problem, and return them. The default is all ones."""
    if sample_weight is None:
        return np.ones(len(signs))
    values = nonnegative_weights(sample_weight, len(signs))
    if np.count_nonzero(values) == len(values):
        return values
    for total, label in zip(np.bincount(signs > 0, values, 2), classes.tolist(), strict=True):
        if not total:
            raise InputError(f"Class {label!r} has no weight: its sample_weight is 0 in every row.")
    return values


def summable_parts(values: Floats) -> Iterator[Floats]:
    """Arrays that add up to the values exactly, and in each of which no sum of entries rounds.

    Adding a power of two above twice their total size, and taking it away again, rounds the values
    to one coarse grid. What is left over is split in the same way.
    """
    while 0 < (size := float(np.abs(values).sum())) < math.inf:
        shift = math.ldexp(4.0, math.frexp(size)[1])
        part = (values + shift) - shift
        yield part
        values = values - part


def total_weight(sample_weight: Floats) -> float:
    """S, the sum of finite weights, with the single rounding that the certificate allows for."""
    if not np.count_nonzero(sample_weight != 1):
        return float(len(sample_weight))
    return math.fsum(part.sum() for part in summable_parts(sample_weight))


def strengths(
    lam: object, C: object, sample_weight: Floats, factor: float, total: float | None = None
) -> tuple[float, float]:
    """λ and C = 1/(factor·λS), from whichever is given. S is `total`, or the weights' sum."""
    if (lam is None) == (C is None):
        raise InputError(
            f"Give exactly one of lam and C, not {'neither' if C is None else 'both'}."
        )
    product = 1 / (factor * (total or total_weight(sample_weight)))
    cost = product / number("lam", lam) if C is None else number("C", C)
    largest = cost * float(sample_weight.max())
    if not 1e-50 <= largest <= 1e50:
        raise InputError(
            f"C times the largest weight is {largest:g}, outside the range from 1e-50 to 1e50. "
            "Change lam, C or sample_weight."
        )
    return product / cost if lam is None else number("lam", lam), cost


# Distributions over classes


def as_distributions(values: Any, name: str) -> Floats:
    """Check for distributions along the last axis, and rescale sums that miss 1 by rounding."""
    q = finite(values, name)
    if q.ndim == 0 or q.size == 0:
        raise InputError(f"{name} must hold at least one distribution.")
    rows = q.reshape(-1, q.shape[-1])
    bad = (rows < 0).any(axis=1) | (np.abs(rows.sum(axis=1) - 1) > 1e-6)
    if bad.any():
        row = int(np.argmax(bad))
        fault = "has a negative entry" if rows[row].min() < 0 else f"sums to {rows[row].sum():.9g}"
        raise InputError(f"Row {row} of {name} is not a distribution: it {fault}.")
    return np.asarray(q / q.sum(axis=-1, keepdims=True))


def smoothed(q: Floats, epsilon: float) -> Floats:
    """Smooth distributions: each class gives ε of its probability to each of the others."""
    epsilon = number("smoothing", epsilon, positive=False)
    others = q.shape[-1] - 1
    if epsilon < 0 or epsilon * others > 1:
        raise InputError(
            f"A smoothing of {epsilon:g} does not give a distribution. With {others + 1} classes, "
            f"it must be between 0 and 1/{others}."
        )
    return np.asarray((1 - others * epsilon) * q + epsilon * (1 - q))


# What those checks share


def is_lazy(values: object) -> bool:
    """Whether this is a Dask collection."""
    return type(values) is not np.ndarray and hasattr(type(values), "__dask_graph__")


def refuse_lazy(values: object, name: str) -> None:
    """Refuse a Dask collection where the values must be in memory."""
    if is_lazy(values):
        raise InputError(
            f"{name} is a Dask collection, and this needs it in memory. Only SoftSVM and ConvexSVC "
            f"solve on Dask, given a Dask X. If it fits, pass {name}.compute()."
        )


def array(values: Any, name: str) -> NDArray[Any]:
    """Convert to an array, and refuse rows that differ in length."""
    refuse_lazy(values, name)
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None


def _floats(values: Any, name: str, names: tuple[Any, ...] | None, private: bool = True) -> Floats:
    if hasattr(values, "iloc") and names and all(dtype.kind in "biuf" for dtype in values.dtypes):
        # Columns of several types would otherwise go through Python objects.
        values = values.to_numpy(np.float64, na_value=np.nan)
    given = array(values, name)
    _refuse_non_real(given.dtype, name)
    try:
        copy = np.array(
            given, np.float64, order="C", copy=private or np.ma.is_masked(values) or None
        )
    except (TypeError, ValueError, OverflowError):
        for position, value in np.ndenumerate(given):
            try:
                float(value)
            except (TypeError, ValueError, OverflowError):
                shown = _shown(value, repr)
                place = _place(position, names)
                raise InputError(f"{name} holds {shown}{place}, which is not a number.") from None
        raise InputError(f"{name} must be an array of numbers.") from None
    if np.ma.is_masked(values):
        copy[np.ma.getmask(values)] = np.nan
    return copy


def _one_per_row(values: NDArray[Any], name: str, n_rows: int) -> NDArray[Any]:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{name} must have one entry per row, but its shape is {values.shape}.")
    if len(values) != n_rows:
        raise InputError(f"The lengths differ: X has {n_rows} rows, but {name} has {len(values)}.")
    return values


def _place(position: tuple[int, ...], names: tuple[Any, ...] | None) -> str:
    if len(position) != 2:
        return f" in row {position[0]}" if position else ""
    row, column = position
    return f" in row {row}, column {column}" + (f" ({names[column]!r})" if names else "")


def _refuse_non_real(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind in "cmMV":
        raise InputError(f"{name} must hold real numbers, not {dtype}.")


def is_moderate(values: Floats) -> bool:
    """One quick pass, which clears nearly all data of NaN, infinity and too large numbers."""
    flat = values.ravel("K")
    return float(np.vdot(flat, flat)) <= LARGEST_VALUE**2


def _refuse_non_finite(X: Matrix, name: str, names: tuple[Any, ...] | None) -> None:
    values = (X if is_dense(X) else X.data).reshape(-1)
    if is_moderate(values):
        return
    bad = np.flatnonzero(~(np.abs(values) <= LARGEST_VALUE))
    if len(bad) == 0:
        return
    if is_dense(X):
        position = tuple(map(int, np.unravel_index(bad[0], X.shape)))
    else:
        position = (int(np.searchsorted(X.indptr, bad[0], "right")) - 1, int(X.indices[bad[0]]))
    value = values[bad[0]]
    place = _place(position, names)
    if np.isfinite(value):
        raise InputError(f"{name} holds {value:g}{place}. Rescale it to within ±{LARGEST_VALUE:g}.")
    raise InputError(f"{name} holds {'NaN' if np.isnan(value) else 'infinity'}{place}.")


def _is_missing(label: Any) -> bool:
    try:
        return bool(label is None or label != label)
    except TypeError:  # pandas' NA is neither equal nor unequal to itself.
        return True


def _refuse_missing_labels(values: NDArray[Any]) -> None:
    if values.dtype.kind in "fcmM":
        missing = ~np.isfinite(values)
    elif values.dtype.kind == "O":
        missing = np.array([_is_missing(label) for label in values])
    else:
        return
    if missing.any():
        row = int(np.argmax(missing))
        raise InputError(f"y has a missing, NaN or infinite label in row {row}: {values[row]}.")
