"""A model together with the way in which its data files are read and scaled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.files.data.layout import Dataset, Layout, Task, class_labels
from convexsvm.files.models.saving import load
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import (
    Floats,
    Matrix,
    is_dense,
    read_only,
    scale_columns,
    slices,
    to_dense,
)
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks

if TYPE_CHECKING:
    from pandas import DataFrame

    from convexsvm.files.data.reader import Source

    Data: TypeAlias = Dataset | DataFrame | Source

# Shifting sparse rows fills them. These count the entries that they would then have.
_FREELY_DENSE = 10**6
_DENSE_IF_NEEDED = 10**8
_ENTRIES_AT_A_TIME = 2**23
_LEAST_SPREAD = 1e-100  # A column with less is constant. Its factor would overflow when squared.


def find_scaling(
    X: Matrix, method: str, *, shift_matters: bool
) -> tuple[Floats | None, Floats | None, tuple[str, ...]]:
    """The shift, the factor and any notes. A constant column gets the factor 1.

    Large sparse rows are not shifted, unless the model's predictions depend on that.
    """
    if method == "none":
        return None, None, ()
    if method == "standard":
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler(with_mean=False).fit(X)
        shift, spread = scaler.mean_, scaler.scale_
    else:
        low, high = to_dense(X.min(axis=0)).ravel(), to_dense(X.max(axis=0)).ravel()
        if method == "maxabs":
            low, high = np.minimum(low, -high), np.maximum(high, -low)
        shift, spread = (high + low) / 2, (high - low) / 2
    factor = 1 / np.where(spread > _LEAST_SPREAD, spread, 1.0)
    size = X.shape[0] * X.shape[1]
    if is_dense(X) or size <= max(_FREELY_DENSE, 4 * X.nnz) or not shift.any():
        return shift, factor, ()
    if not shift_matters:
        note = "The sparse rows are scaled but not shifted, which gives the same predictions."
        return np.zeros_like(shift), factor, (note,)
    if size > _DENSE_IF_NEEDED:
        raise InputError(
            f"--scale {method} would fill these sparse rows with {size:,} numbers, since this "
            "model depends on the shift. Use --scale maxabs."
        )
    return shift, factor, ()


def scaled(X: Matrix, shift: Floats | None, factor: Floats | None) -> Matrix:
    """(X − shift)·factor. Sparse rows stay sparse if the shift is 0."""
    if shift is None or factor is None:
        return X
    return (to_dense(X) - shift) * factor if shift.any() else scale_columns(X, factor)


@dataclass(frozen=True, eq=False)
class FileModel:
    """What `convexsvm fit` saves: a model that predicts from data files.

    Each method takes a file's name, a DataFrame with the file's columns, or a `Dataset` from
    `read`.

    Attributes:
        estimator: A fitted estimator for the layout's task. Any classes are in the layout's order.
        layout: How the training file was read.
        shift: Shape (d,), or None for no scaling. The estimator takes (X − shift)·factor.
        factor: Shape (d,), or None for no scaling.
    """

    estimator: Any
    layout: Layout
    shift: Floats | None = None
    factor: Floats | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout):
            raise InputError(f"layout must be a Layout, not {type(self.layout).__name__}.")
        width = self.layout.n_features
        n_classes = len(self.layout.classes)
        fitted = getattr(self.estimator, "n_features_in_", None)
        classes = getattr(self.estimator, "classes_", ())
        if (fitted, len(classes), task_of(self.estimator)) != (width, n_classes, self.layout.task):
            labels = f"{n_classes} classes" if n_classes else f"its task, {self.layout.task!r}"
            raise InputError(
                f"The estimator must be fitted to the layout's {width} features and {labels}."
            )
        if (self.shift is None) != (self.factor is None):
            raise InputError("Give both shift and factor, or neither.")
        if self.shift is None:
            return
        for name in ("shift", "factor"):
            values = checks.vector(getattr(self, name), name, width, "feature")
            object.__setattr__(self, name, read_only(values))

    def read(self, path: Source | DataFrame, **options: Any) -> Dataset:
        """Read a file as the training file was read. The options are those of `read_data`.

        Missing values are treated as they were in training. The result is not scaled.
        """
        from convexsvm.files.data.reader import read_data

        options.setdefault("missing", None)
        return read_data(path, like=self.layout, **options)

    def predict(self, data: Data) -> NDArray[Any]:
        """The predicted labels, as `Dataset.y` holds them. One-class gives −1 for an outlier."""
        predicted = _apply(self, self.estimator.predict, self._dataset(data))
        if not self.layout.classes:
            return predicted
        positions = np.searchsorted(self.estimator.classes_, predicted)
        return np.asarray(class_labels(self.layout)[positions])

    def decision_function(self, data: Data) -> Floats:
        """Shape (n,) for two classes, and positive for the second. Otherwise a column per class.

        A one-class model's scores are negative for outliers. A regression has none.
        """
        if self.layout.task == "regression":
            raise InputError("A regression model has no scores but its predictions. Use predict.")
        return _apply(self, self.estimator.decision_function, self._dataset(data))

    def predict_proba(self, data: Data) -> Floats:
        """Shape (n, classes), in the layout's order. The estimator must give probabilities."""
        if not hasattr(self.estimator, "predict_proba"):
            raise InputError("The model gives no probabilities. Train it with --probability.")
        return _apply(self, self.estimator.predict_proba, self._dataset(data))

    def score(self, data: Data) -> float:
        """The share of rows whose label is predicted, or for regression R²."""
        if self.layout.task == "one_class":
            raise InputError("A one-class model does not predict the file's labels. Use predict.")
        dataset = self._dataset(data)
        if dataset.y is None:
            raise InputError("The data have no labels to score against. Use predict.")
        if self.layout.task == "regression":
            return r_squared(dataset.y, self.predict(dataset))
        return float(np.mean(self.predict(dataset) == dataset.y))

    def _dataset(self, data: Data) -> Dataset:
        if not isinstance(data, Dataset):
            # With a row dropped, the results would not line up with the caller's rows.
            return self.read(data, missing="mean" if self.layout.fill_missing else "error")
        if data.layout != self.layout:
            raise InputError("The Dataset was not read like the training file. Use model.read.")
        return data


def task_of(estimator: Any) -> Task:
    """What a fitted estimator is for, by the attributes that scikit-learn gives each kind."""
    if hasattr(estimator, "classes_"):
        return "classification"
    return "one_class" if hasattr(estimator, "decision_function") else "regression"


def r_squared(z: Floats, predicted: Floats) -> float:
    """1 − the mean squared error over the variance of z. It is NaN if z is constant."""
    return float(1 - np.mean((z - predicted) ** 2) / np.var(z)) if np.ptp(z) else np.nan


def _apply(model: FileModel, method: Callable[[Matrix], Any], data: Dataset) -> NDArray[Any]:
    """Call the method on the scaled rows. A shift fills sparse rows, so they then go in parts."""
    n, d = data.X.shape
    fills = model.shift is not None and model.shift.any()
    parts = slices(n, 1 + _ENTRIES_AT_A_TIME // d if fills else n)
    # The order of the rows in memory decides how their products round.
    X = np.ascontiguousarray(data.X) if is_dense(data.X) else data.X
    return np.concatenate([method(scaled(X[part], model.shift, model.factor)) for part in parts])


def load_model(name: str) -> FileModel:
    """Load any saved model as a `FileModel`."""
    model = load(name)
    if isinstance(model, FileModel):
        return model
    adapted = _FromPython(model)
    return FileModel(adapted, adapted.layout())


class _FromPython:
    """A solution or an estimator that knows no file, as the estimator of a `FileModel`.

    It takes rows without names, and predicts each class as its place among the classes.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        if hasattr(model, "status_"):
            self.status_, self.n_features_in_ = model.status_, model.n_features_in_
            names, kernel = getattr(model, "feature_names_in_", None), vars(model).get("kernel")
            svm_type, self._labels = model._svm_type, getattr(model, "classes_", None)
            if "decision_function_shape" in vars(model):
                model.decision_function_shape = "ovr"  # A column for each class.
        else:
            scorer = model._scorer
            self.status_, self.n_features_in_ = model.status, len(scorer.centre)
            names, kernel = scorer.feature_names, scorer.kernel
            svm_type = model._details.svm_type if isinstance(model, Solution) else "c_svc"
            self._labels = model.classes if svm_type.endswith("svc") else None
        self._precomputed = kernel in ("precomputed", Precomputed())
        self._names = [] if names is None else list(names)
        # `task_of` tells the task by which of these two it has.
        if self._labels is not None:
            self.classes_ = np.arange(len(self._labels))
        if not svm_type.endswith("svr"):
            self.decision_function = lambda X: model.decision_function(self._named(X))

    def layout(self) -> Layout:
        """Every column is a number, and the label, if a file has one, is the one left over."""
        names, labels = [str(name) for name in self._names], self._labels
        label = "label" + "_" * max((len(name) for name in names if "label" in name), default=0)
        layout = Layout(
            n_features=self.n_features_in_,
            task=task_of(self),
            columns=(*names, label) if names else (),
            header=any(isinstance(name, str) for name in self._names),
            label=len(names) or None,
            merge=False,
            serial_numbers=tuple(range(1, self.n_features_in_ + 1)) if self._precomputed else None,
        )
        if labels is None:
            return layout
        values = tuple(map(float, labels)) if labels.dtype.kind in "iuf" else None
        return replace(layout, classes=tuple(map(str, labels)), class_values=values)

    def _named(self, X: Matrix) -> Any:
        import pandas as pd

        return pd.DataFrame(to_dense(X), columns=self._names) if self._names else X

    def predict(self, X: Matrix) -> Any:
        predicted = self._model.predict(self._named(X))
        return predicted if self._labels is None else np.searchsorted(self._labels, predicted)
