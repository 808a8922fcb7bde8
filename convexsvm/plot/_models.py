"""Finding a solution, or the training rows, in whatever model a user asks to have drawn."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.multiclass.solution import MulticlassSolution
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.solution.result import Solution


class Labelled(NamedTuple):
    """Rows, their labels, and the names of their columns if they have any."""

    X: Floats
    y: NDArray[Any]
    names: tuple[Any, ...] | None


def labelled(name: str, pair: Any) -> Labelled:
    """Check that an argument is rows and their labels."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be the pair (X, y).")
    X = to_dense(checks.training_rows(pair[0]))
    return Labelled(X, checks.label_array(pair[1], len(X)), checks.column_names(pair[0]))


def _is_ours(model: object) -> bool:
    """Whether it is one of our SVM estimators. Asking does not load scikit-learn."""
    base = sys.modules.get("convexsvm.estimators.base")
    return base is not None and isinstance(model, base.BaseSVM)


def only_solution(model: Any) -> Any:
    """The solution of an estimator that solved one problem on its own features. Else the model."""
    if not _is_ours(model):
        return getattr(model, "solution_", model)
    from convexsvm.estimators.base import parts_of

    whole, count, parts = parts_of(model)
    # A penalised intercept is one more feature, which the user's picture should not have.
    padded = hasattr(model, "classes_") and whole.n_features > model.n_features_in_
    return model if count > 1 or padded else next(parts).solution


def training_rows(model: Any) -> Labelled:
    """What a classifier with any number of classes was trained on."""
    if isinstance(model, MulticlassSolution):
        form = model.problem._form
        labels = model.classes[form.targets.argmax(axis=1)]
        return Labelled(to_dense(form.X) + form.centre, labels, model.problem.feature_names)
    if not hasattr(model, "predict"):
        raise InputError(
            f"Expected a solution or a fitted estimator, not {type(model).__name__}. Solve a "
            "problem before you draw it."
        )
    if not _is_ours(model):
        raise InputError(f"A {type(model).__name__} needs its rows too, as data=(X, y).")
    from convexsvm.estimators.base import parts_of

    whole, _, parts = parts_of(model)
    names = getattr(model, "feature_names_in_", None)
    names = None if names is None else tuple(names)
    labels = np.full(whole.n_samples, model.classes_[0], model.classes_.dtype)
    for solution, rows, classes in parts:
        if not isinstance(solution, Solution):  # It is Crammer–Singer's.
            X, labels, _ = training_rows(solution)
            return Labelled(X[:, : model.n_features_in_], labels, names)
        for sign, label in zip((-1, 1), classes or model.classes_, strict=True):
            if label is not None:
                labels[rows[solution.problem.signs == sign]] = label
    return Labelled(to_dense(whole.X)[:, : model.n_features_in_], labels, names)
