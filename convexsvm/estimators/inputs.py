"""Reading an estimator's data and parameters, as scikit-learn means them. `read` does it all.

scikit-learn's own checks take longer than a small fit. So input that is plainly valid is recognised
here, and they see only the rest, which they convert or refuse with their usual messages.
"""

from __future__ import annotations

import copy
import math
import numbers
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, OutlierMixin
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from convexsvm.errors import InputError
from convexsvm.kernels.functions import (
    RBF,
    Constant,
    Kernel,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    as_kernel,
)
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    flat_rows,
    is_dense,
    with_constant,
)
from convexsvm.numerics.jit import vectorised
from convexsvm.problem import checks
from convexsvm.problem.constraints import checked_data

_WITH_GAMMA = ("rbf", "poly", "laplacian")
_LINEAR = Linear()


class Training(NamedTuple):
    """A fit's checked input, with what the estimator's parameters come to on it.

    Attributes:
        X: The rows, or their kernel matrix if they are `objects`.
        y: A regression's values, or each row's position in `classes`. None for one class.
        weights: `sample_weight`.
        factors: The weight of each of the `classes`.
        gamma: The number that `gamma` stands for, if the kernel takes one.
        intercept: Whether the problems have a free b.
        constant: LIBLINEAR has no free b. It adds a feature of this value, whose weight is
            penalised like any other, and so do its counterparts here.
    """

    X: Matrix
    y: Any
    weights: Floats
    classes: NDArray[Any] | None
    factors: Floats | None
    gamma: float | None
    kernel: Kernel
    intercept: bool
    constant: float | None
    objects: Objects | None
    constraint_data: Any

    @property
    def costs(self) -> Floats:
        """Each row's weight times its class's."""
        return self.weights if self.factors is None else self.weights * self.factors[self.y]

    @property
    def rows(self) -> Matrix:
        """X as the problems have it."""
        return with_constant(self.X, self.constant)

    def reweighted(self, estimator: Any, weights: Floats) -> Training:
        """The same rows with other weights, such as a fold's, and all that depends on those."""
        factors, gamma, kernel = _weighted(estimator, self.X, self.y, self.classes, weights)
        kernel = self.kernel if self.objects else kernel
        return self._replace(weights=weights, factors=factors, gamma=gamma, kernel=kernel)


def read(
    estimator: Any, X: Any, y: Any = None, sample_weight: Any = None, constraint_data: Any = None
) -> Training:
    """Check a fit's input. The estimator records its features."""
    parameters, objects, classes = vars(estimator), None, None
    if is_function(parameters.get("kernel")) and not holds_numbers(X):
        objects = Objects(copy.copy(X), _frozen(estimator.kernel))
        X = objects.kernel_values(X)
    X, y = _validated(estimator, X, y, not isinstance(estimator, OutlierMixin))
    if isinstance(estimator, ClassifierMixin):
        classes, y = _classes_and_labels(y)
    who = "A fit needs" if classes is None else "Two classes need"
    weights = row_weights(sample_weight, X.shape[0], who)
    data = checked_data(constraint_data, len(weights), estimator.constraints)

    factors, gamma, kernel = _weighted(estimator, X, y, classes, weights)
    kernel = Precomputed() if objects else kernel
    intercept, constant = checks.flag("fit_intercept", parameters.get("fit_intercept", True)), None
    if intercept and not is_infinite(parameters.get("intercept_scaling", math.inf)):
        intercept, constant = False, checks.scale("intercept_scaling", estimator.intercept_scaling)
    return Training(
        X, y, weights, classes, factors, gamma, kernel, intercept, constant, objects, data
    )


def _weighted(
    estimator: Any, X: Matrix, y: Any, classes: NDArray[Any] | None, weights: Floats
) -> tuple[Floats | None, float | None, Kernel]:
    """What depends on the rows' weights: the classes' factors, gamma and the kernel."""
    factors = None
    if classes is not None:
        factors = class_weights(estimator.class_weight, classes, y, weights)
    if "kernel" not in vars(estimator):
        return factors, None, _LINEAR
    return factors, *gamma_and_kernel(vars(estimator), X, weights)


# The rows and labels


def _validated(estimator: Any, X: Any, y: Any, has_y: bool) -> tuple[Matrix, Any]:
    """The training rows, and y if the estimator has one. The estimator records their features."""
    rows, names = _clean_rows(X)
    values = _clean_column(y, rows.shape[0]) if has_y and rows is not None else None
    vars(estimator).pop("_time_units", None)
    if rows is None or (has_y and values is None):
        checks.refuse_lazy(X, "X")
        checks.refuse_lazy(y, "y")
        if units := _time_units(X):
            estimator._time_units, X = units, _with_times_as_numbers(X, units)
        check = partial(validate_data, accept_sparse="csr", dtype=[np.float64, np.float32])
        return check(estimator, X, y) if has_y else (check(estimator, X), None)
    estimator.n_features_in_ = rows.shape[1]
    vars(estimator).pop("feature_names_in_", None)
    if names:
        estimator.feature_names_in_ = np.array(names, object)
    return rows, values


def new_rows(estimator: Any, X: Any) -> Matrix:
    """Check rows against the features of the fit. The result is for `Scorer.of_checked`."""
    checks.refuse_lazy(X, "X")
    if type(X) is list and X and type(X[0]) is list:
        with suppress(ValueError):  # Rows of different lengths get scikit-learn's message.
            X = table if (table := np.array(X)).dtype.kind in "biuf" else X
    rows, names = _clean_rows(X)
    as_fitted = names == list(getattr(estimator, "feature_names_in_", ()))
    if rows is not None and as_fitted and rows.shape[1] == estimator.n_features_in_:
        return rows
    X = _with_times_as_numbers(X, getattr(estimator, "_time_units", {}))
    return checks.matrix(validate_data(estimator, X, accept_sparse="csr", reset=False), copy=False)


def _clean_rows(X: Any) -> tuple[Floats | None, list[str]]:
    """An array, DataFrame or CSR matrix of finite numbers, as floats, with any names. Or None."""
    if type(X) in (sparse.csr_array, sparse.csr_matrix):
        return X if _is_clean_sparse(X) else None, []
    names: list[str] = []
    pandas = sys.modules.get("pandas")
    if pandas and type(X) is pandas.DataFrame:
        names = [] if type(X.columns) is pandas.RangeIndex else X.columns.tolist()
        unique_text = len({name for name in names if type(name) is str}) == len(names)
        if not unique_text or not all(isinstance(dtype, np.dtype) for dtype in X.dtypes.tolist()):
            return None, []
        X = X.to_numpy()
    if type(X) is not np.ndarray or X.ndim != 2 or X.size == 0 or X.dtype.kind not in "biuf":
        return None, []
    rows = X if X.dtype in (np.float64, np.float32) else X.astype(float)
    return (rows, names) if checks.is_moderate(rows) else (None, [])


def _is_clean_sparse(X: Any) -> bool:
    """Whether a CSR matrix is valid, and of finite float64. Its columns may come in any order."""
    if X.ndim != 2 or X.dtype != float:
        return False
    values, columns, starts = X.data, X.indices, X.indptr
    fits = len(starts) == X.shape[0] + 1 > 1 and len(values) == len(columns) == starts[-1]
    if not (fits and starts[0] == 0 and (starts[:-1] <= starts[1:]).all()):
        return False
    unsigned = columns.view(f"u{columns.itemsize}")  # A negative index becomes a huge one.
    return bool(unsigned.max(initial=0) < X.shape[1]) and checks.is_moderate(values)


def _clean_column(y: Any, n_rows: int) -> NDArray[Any] | None:
    """An array or a Series of one finite number or one text for each row. Otherwise None."""
    pandas = sys.modules.get("pandas")
    if pandas and type(y) is pandas.Series:
        y = y.to_numpy()
    if type(y) is not np.ndarray or y.shape != (n_rows,):
        return None
    if y.dtype.kind == "O":
        return y if set(map(type, y.tolist())) == {str} else None
    return y if y.dtype.kind in "biuU" or (y.dtype.kind == "f" and np.isfinite(y).all()) else None


def _classes_and_labels(y: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """The classes, and each row's position among them."""
    is_text = y.dtype.kind == "O" and set(map(type, y.tolist())) == {str}
    is_whole = y.dtype.kind in "biuU" or (y.dtype.kind == "f" and (y == y.round()).all())
    if not (is_text or is_whole):
        check_classification_targets(y)
    classes = np.array(sorted(set(y.tolist())), object) if is_text else np.unique(y)
    if (is_text or is_whole) and 2 * len(classes) > len(y):  # It warns that they are so many.
        check_classification_targets(y)
    if len(classes) < 2:
        raise InputError(
            f"y needs two classes or more, but it has 1 class: {classes.tolist()[0]!r}."
        )
    return classes, classes.searchsorted(y)


def present_classes(labels: Indices, weights: Floats) -> Indices:
    """The classes that have a row of positive weight. There must be at least two."""
    present = np.bincount(labels, weights).nonzero()[0]
    if len(present) < 2:
        found = "only one class has any" if len(present) else "every weight is zero"
        raise InputError(f"Two classes need rows of positive weight, but {found}.")
    return present


def row_weights(sample_weight: Any, n_rows: int, who: str = "A fit needs") -> Floats:
    """One weight for each row, from None, a number or an array."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = checks.nonnegative_weights(sample_weight, n_rows)
    if not weights.any():
        raise InputError(f"Every sample_weight is zero. {who} rows of positive weight.")
    return weights


def class_weights(choice: Any, classes: NDArray[Any], labels: Indices, weights: Floats) -> Floats:
    """One factor for each class. "balanced" counts a row as often as its weight says."""
    if isinstance(choice, str) and choice == "balanced":
        totals = np.bincount(labels, weights, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        return np.asarray(share / np.where(totals > 0, totals, share))
    if choice is None:
        return np.ones(len(classes))
    if not isinstance(choice, dict):
        raise InputError(f'class_weight must be None, "balanced" or a dict, not {choice!r}.')
    checks.finite(list(choice.values()), "class_weight")
    factors = checks.finite(
        compute_class_weight(choice, classes=classes, y=classes), "class_weight"
    )
    if (factors < 0).any():
        raise InputError(f"class_weight must not be negative, but it is {choice!r}.")
    return factors


def feature_names(estimator: Any) -> tuple[Any, ...] | None:
    """The column names that the estimator was fitted with, or None."""
    return tuple(getattr(estimator, "feature_names_in_", ())) or None


# Rows that are not numbers


def _time_units(X: Any) -> dict[int, str]:
    """The unit, such as "us", of each column of dates or durations."""
    if hasattr(X, "iloc") and X.ndim == 2:
        kinds = list(X.dtypes)
    else:
        kinds = [X.dtype] * X.shape[1] if isinstance(X, np.ndarray) and X.ndim == 2 else []
    timed = {j: kind for j, kind in enumerate(kinds) if kind.kind in "mM"}
    return {j: getattr(kind, "unit", "") or np.datetime_data(kind)[0] for j, kind in timed.items()}


def _with_times_as_numbers(X: Any, units: dict[int, Any]) -> Any:
    """X with its dates counted from 1970, as scikit-learn does, but in the units of the fit."""
    own = _time_units(X)
    if not own:
        return X
    if new := own.keys() - units.keys():
        raise InputError(f"Column {min(new)} holds times, but in the fit it held numbers.")
    is_frame = hasattr(X, "iloc")
    numbers: Any = X.copy() if is_frame else np.empty(X.shape)
    for j, unit in own.items():
        times = X.iloc[:, j].to_numpy(f"{X.dtypes.iloc[j].kind}8[{unit}]") if is_frame else X[:, j]
        counts = (times - times.dtype.type(0, unit)) / np.timedelta64(1, units[j])
        if is_frame:
            numbers.isetitem(j, counts)
        else:
            numbers[:, j] = counts
    return numbers


@dataclass(frozen=True, eq=False)
class Objects:
    """Training rows such as strings, and the kernel function on them. A fit takes their matrix."""

    rows: Any
    function: Any
    kept: Mask | None = None
    """Which of the training rows these are, if not all."""

    def only(self, rows: Any) -> Objects:
        """Keep these training rows. The kernel values against the others will be given as 0."""
        if self.kept is not None or len(rows) == len(self.rows):
            return self
        kept = np.zeros(len(self.rows), bool)
        kept[rows] = True
        return Objects(_safe_indexing(self.rows, np.flatnonzero(kept)), self.function, kept)

    def kernel_values(self, X: Any) -> Any:
        """Shape (len(X), training rows)."""
        shape = count_objects(X), len(self.rows)
        values = self.function(X, self.rows) if shape[1] else np.zeros(shape)
        values = values.toarray() if hasattr(values, "toarray") else np.array(values)
        if values.shape != shape:
            raise InputError(
                f"The kernel function returned shape {values.shape} for {shape[0]} and "
                f"{shape[1]} objects. It must return k(a, b) for every pair of them."
            )
        checks.finite(values, "The kernel function's result")
        if self.kept is None:
            return values
        with_zeros = np.zeros((len(X), len(self.kept)))
        with_zeros[:, self.kept] = values
        return with_zeros


def count_objects(X: Any) -> int:
    """How many rows an X of objects has."""
    if not hasattr(X, "__len__") or isinstance(X, str | bytes):
        raise InputError(f"X must be a sequence with an entry for each row, not {X!r:.60}.")
    return len(X)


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


# The kernel's parameters


def gamma_and_kernel(
    parameters: dict[str, Any], X: Matrix, weights: Floats
) -> tuple[float | None, Kernel]:
    """The number that gamma stands for, if the kernel takes one, and the kernel as an object."""
    kernel, gamma = parameters["kernel"], parameters["gamma"]
    degree, coef0 = parameters["degree"], parameters["coef0"]
    is_zero = isinstance(gamma, (float, int, np.number)) and gamma == 0  # SVC takes that.
    if has_gamma(kernel):
        gamma = 0.0 if is_zero else gamma_value(gamma, X, weights)
        if kernel != "poly":
            return gamma, (RBF if kernel == "rbf" else Laplacian)(gamma) if gamma else Constant(1.0)
        if checks.count("degree", degree, least=0) and gamma:
            return gamma, Polynomial(degree, gamma, coef0)
        return gamma, Constant(checks.number("coef0", coef0, positive=False) ** degree)

    if not (is_zero or (isinstance(gamma, str) and gamma == "scale")):
        gamma_value(gamma, X, weights)  # It is not used, but must be valid.
    if isinstance(kernel, Kernel) and (gamma, degree, coef0) != ("scale", 3, 0):
        given = "degree and coef0" if gamma == "scale" else "gamma"
        raise InputError(f"{kernel!r} has its own settings. Leave out {given}.")
    if isinstance(kernel, str) and kernel == "sigmoid":
        raise InputError(
            "The sigmoid kernel is not positive semidefinite, so its problem is not convex and has "
            'no optimum to certify. Use kernel="rbf", which it resembles at a small gamma.'
        )
    if isinstance(kernel, str) and kernel not in ("linear", "precomputed"):
        names = ", ".join(map(repr, ["linear", *_WITH_GAMMA, "precomputed"]))
        raise InputError(f"Unknown kernel {kernel!r}. Use {names}, a kernel object or a function.")
    return None, as_kernel(_frozen(kernel))


def gamma_value(gamma: Any, X: Matrix, weights: Floats) -> float:
    """The number that gamma stands for: 1/(d·variance) for "scale", and 1/d for "auto".

    The variance is of all the entries of X together, with each row counted by its weight.
    """
    if not isinstance(gamma, str):
        return checks.number("gamma", gamma)
    if gamma == "auto":
        return float(1 / X.shape[1])
    if gamma != "scale":
        raise InputError(f'gamma must be "scale", "auto" or a positive number, not {gamma!r}.')
    X = X if is_dense(X) and X.dtype == float and X.flags.c_contiguous else checks.matrix(X)
    values, _, starts = flat_rows(X)
    mean, variance = _moments(values, starts.astype(np.intp, copy=False), X.shape[1], weights)
    is_constant = variance <= (1e-14 * mean) ** 2  # But for the rounding of the mean.
    return 1.0 if is_constant else float(1 / (X.shape[1] * variance))


@vectorised
def _moments(values: Floats, starts: Indices, width: int, weights: Floats) -> tuple[float, float]:
    """The weighted mean and variance of a matrix's entries, from those that its rows store.

    The indices are unsigned, since numba's test for negative ones would stop vectorising.
    """
    total = mean = spread = 0.0
    for weight in weights:
        total += weight
    for row in range(len(weights)):
        share = weights[row] / total / width
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1] if share else 0)):
            mean += share * values[k]
    for row in range(len(weights)):
        share = weights[row] / total / width
        spread += share * (width - (starts[row + 1] - starts[row])) * mean * mean
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1] if share else 0)):
            spread += share * (values[k] - mean) * (values[k] - mean)
    return mean, spread


def has_gamma(kernel: object) -> bool:
    """Whether this is the name of a kernel that takes the estimator's gamma."""
    return isinstance(kernel, str) and kernel in _WITH_GAMMA


def is_function(kernel: object) -> bool:
    """Whether the kernel is a user's function."""
    return callable(kernel) and not isinstance(kernel, Kernel | type)


def _frozen(kernel: Any) -> Any:
    """The kernel, or a copy if `set_params` could change it, as it does scikit-learn's own."""
    return copy.deepcopy(kernel) if hasattr(kernel, "set_params") else kernel


# Other parameters


def is_infinite(value: object) -> bool:
    """Whether the value is +∞, which as C means the hard margin."""
    return isinstance(value, (float, numbers.Real)) and value == math.inf


def check_seed(seed: Any) -> None:
    """Check random_state, if possible without seeding a generator, which is as slow as a fit."""
    if not (seed is None or (type(seed) is int and 0 <= seed < 2**32)):
        check_random_state(seed)


def verbosity(verbose: object) -> bool:
    """Read verbose, a flag or a level, as whether to show progress."""
    if isinstance(verbose, (bool, np.bool_)):
        return bool(verbose)
    return checks.count("verbose", verbose, least=0) > 0


def choice(name: str, value: object, *options: str) -> str:
    """Check that a parameter is one of the allowed strings, and return it."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}.")
    return value
