"""A model together with the way in which its data files are read and scaled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.layout import Layout, Task, class_labels
from convexsvm.numerics.arrays import Floats, Matrix, read_only, scale_columns, slices, to_dense

if TYPE_CHECKING:
    from pandas import DataFrame

    from convexsvm.files.data.source import Source

    Data: TypeAlias = Dataset | DataFrame | Source

_ENTRIES_AT_A_TIME = 2**23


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
    return np.concatenate(
        [method(scaled(data.X[part], model.shift, model.factor)) for part in parts]
    )
