"""The problems of `LinearSVC`, `LinearSVR` and `SGDClassifier`, and the models' answers."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.utils.class_weight import compute_class_weight

from convexsvm.analysis import audit_losses
from convexsvm.analysis.audit_parts import (
    Fitted,
    LinearPart,
    coefficients,
    linear_objective,
    not_its_data,
)
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.objective.losses import Loss
from convexsvm.problem.objective.penalties import ElasticNet
from convexsvm.problem.svm import SoftSVM

MODELS = (LinearSVC, LinearSVR, SGDClassifier)


def parts(fitted: Fitted) -> list[LinearPart]:
    """The model's problems, in the order of its `coef_`."""
    model, y, weights = fitted.model, fitted.y, fitted.weights
    assert y is not None
    if isinstance(model, LinearSVR):
        terms = {"C": model.C, "epsilon": model.epsilon, "loss": model.loss}
        return [_part(fitted, partial(RegressionSVM, z=y, sample_weight=weights, **terms))]
    weighted = weights * _class_weights(fitted)[model.classes_.searchsorted(y)]
    if getattr(model, "multi_class", None) == "crammer_singer":
        return [_part(fitted, partial(CrammerSinger, y=y, C=model.C, sample_weight=weighted))]
    _check_steps_taken(model, len(y))
    pose = partial(SoftSVM, **_settings(model, len(y)))
    if len(model.classes_) == 2:
        return [_part(fitted, partial(pose, y=y, sample_weight=weighted))]
    found = []
    for index, label in enumerate(model.classes_.tolist()):
        # The rest are not given their classes' weights.
        own = partial(pose, y=y == label, sample_weight=np.where(y == label, weighted, weights))
        found.append(_part(fitted, own, slice(index, index + 1), f"{label!r} against the rest"))
    return found


def _part(
    fitted: Fitted, pose: Any, functions: slice = slice(None), name: str | None = None
) -> LinearPart:
    problem = pose(fitted.X, intercept=bool(fitted.model.fit_intercept))
    value = linear_objective(problem, *coefficients(fitted.model, functions))
    return LinearPart(problem, value, name, functions, pose)


def _class_weights(fitted: Fitted) -> Floats:
    model = fitted.model
    # Only LinearSVC counts sample weights towards "balanced", and only since scikit-learn 1.7.
    able = "sample_weight" in inspect.signature(compute_class_weight).parameters
    counted = able and isinstance(model, LinearSVC)
    extra = {"sample_weight": fitted.sample_weight} if counted else {}
    return np.asarray(
        compute_class_weight(model.class_weight, classes=model.classes_, y=fitted.y, **extra)
    )


def _settings(model: Any, n_rows: int) -> dict[str, Any]:
    """The model's problem, as arguments to `SoftSVM`."""
    if isinstance(model, LinearSVC):
        return {"C": model.C, "loss": model.loss, "penalty": model.penalty}
    loss = _sgd_loss(model)
    if model.penalty is None or model.alpha == 0:
        return {"loss": loss, "penalty": None}
    penalty = ElasticNet(model.l1_ratio) if model.penalty == "elasticnet" else model.penalty
    # SGD averages over the rows, whatever their weights. Its squared error is halved.
    C = (0.5 if model.loss == "squared_error" else 1) / (model.alpha * n_rows)
    return {"C": C, "loss": loss, "penalty": penalty}


def _sgd_loss(model: Any) -> Loss | str:
    losses: dict[str, Loss | str] = {
        "log_loss": "logistic",
        "squared_error": "squared",
        "modified_huber": audit_losses.ModifiedHuber(),
        "huber": audit_losses.Huber(model.epsilon),
        "epsilon_insensitive": audit_losses.EpsilonInsensitive(model.epsilon),
        "squared_epsilon_insensitive": audit_losses.SquaredEpsilonInsensitive(model.epsilon),
    }
    return losses.get(model.loss, str(model.loss))


def _check_steps_taken(model: Any, n_rows: int) -> None:
    """SGD counts its steps. After `partial_fit` it reports one epoch, and the count says less."""
    if isinstance(model, SGDClassifier) and model.n_iter_ > 1:
        seen = round((model.t_ - 1) / model.n_iter_)
        if seen != n_rows:
            raise not_its_data(f"it saw {seen:,} rows, not {n_rows:,}")
