"""Any saved model, as one that predicts from files."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexsvm.files.data.layout import Layout
from convexsvm.files.models.file_model import FileModel, task_of
from convexsvm.files.models.saving import load
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import Floats, Matrix, to_dense
from convexsvm.pipeline.solution import Solution


class _FromPython:
    """A solution or an estimator that knows no file, with what `FileModel` asks of a regression."""

    def __init__(self, model: Any) -> None:
        self._model = model
        if hasattr(model, "status_"):
            self.status_ = model.status_
            self.n_features_in_ = model.n_features_in_
            names = getattr(model, "feature_names_in_", None)
            kernel = getattr(model, "kernel", None)
        else:
            self.status_ = model.status
            scorer = model._scorer if isinstance(model, Solution) else model._model.scorer
            self.n_features_in_ = len(scorer.centre)
            names, kernel = scorer.feature_names, scorer.kernel
        self._precomputed = kernel in ("precomputed", Precomputed())
        self._names = None if names is None else list(names)

    def layout(self) -> Layout:
        """Every column is a number, and the label, if a file has one, is the one left over."""
        names = [str(name) for name in self._names or ()]
        label = "label" + "_" * max((len(name) for name in names if "label" in name), default=0)
        return Layout(
            n_features=self.n_features_in_,
            task=task_of(self),
            columns=(*names, label) if names else (),
            header=any(isinstance(name, str) for name in self._names or ()),
            label=len(names) or None,
            merge=False,
            serial_numbers=tuple(range(1, self.n_features_in_ + 1)) if self._precomputed else None,
        )

    def _rows(self, X: Matrix) -> Any:
        return X if self._names is None else pd.DataFrame(to_dense(X), columns=self._names)

    def predict(self, X: Matrix) -> NDArray[Any]:
        return np.asarray(self._model.predict(self._rows(X)))


class _WithScores(_FromPython):
    """The same for a one-class model."""

    def decision_function(self, X: Matrix) -> Floats:
        if getattr(self._model, "decision_function_shape", None) == "ovo":
            self._model.set_params(decision_function_shape="ovr")  # A column for each class.
        return np.asarray(self._model.decision_function(self._rows(X)))


class _WithClasses(_WithScores):
    """The same for a classifier, with its classes replaced by their places."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._labels = model.classes_ if hasattr(model, "classes_") else model.classes
        self.classes_ = np.arange(len(self._labels))

    def layout(self) -> Layout:
        numeric = self._labels.dtype.kind in "iuf"
        values = tuple(map(float, self._labels)) if numeric else None
        return replace(super().layout(), classes=tuple(map(str, self._labels)), class_values=values)

    def predict(self, X: Matrix) -> NDArray[Any]:
        return np.asarray(np.searchsorted(self._labels, super().predict(X)))


_BY_TASK = {"regression": _FromPython, "one_class": _WithScores, "classification": _WithClasses}
_TASKS = {"epsilon_svr": "regression", "nu_svr": "regression", "one_class": "one_class"}


def _task(model: Any) -> str:
    if isinstance(model, Solution):
        return _TASKS.get(model._details.svm_type, "classification")
    return "classification" if hasattr(model, "classes") else task_of(model)


def load_model(name: str) -> FileModel:
    """Load any saved model as a `FileModel`."""
    model = load(name)
    if isinstance(model, FileModel):
        return model
    estimator = _BY_TASK[_task(model)](model)
    return FileModel(estimator, estimator.layout())
