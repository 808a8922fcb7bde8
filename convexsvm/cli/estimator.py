"""From the flags of `convexsvm fit` to an estimator."""

from argparse import Namespace
from typing import Any

import numpy as np

import convexsvm
from convexsvm.cli import cross_validation, problem, weights
from convexsvm.cli.data import Training
from convexsvm.common.progress import on_terminal


def chosen(options: Namespace, training: Training) -> Any:
    """The estimator that the flags describe, not yet fitted."""
    shared = {
        "kernel": options.kernel,
        **problem.kernel_settings(options, training.X.shape[1]),
        "form": options.form,
        "solver": options.solver,
        "tol": options.tol,
        "time_limit": options.time_limit,
        "verbose": on_terminal(),
    }
    if options.task == "one_class":
        return convexsvm.ConvexOneClassSVM(nu=options.nu, **shared)
    C = problem.strength(options, training)
    if options.task == "regression":
        if options.nu is not None:
            return convexsvm.ConvexNuSVR(C=C, nu=options.nu, **shared)
        return convexsvm.ConvexSVR(C=C, epsilon=options.epsilon, **shared)
    shared |= {"multi_class": options.multi_class, "class_weight": _class_weight(options, training)}
    if options.nu is not None:
        return convexsvm.ConvexNuSVC(nu=options.nu, **shared)
    shared |= {"loss": options.loss, "penalty": problem.penalty(options)}
    return convexsvm.ConvexSVC(C=C, **shared)


def _class_weight(options: Namespace, training: Training) -> Any:
    """Balancing is left to the estimator, which does it again in each fold."""
    if options.class_weight == ["balanced"]:
        return "balanced"
    factors = weights.class_weights(options, training)
    labels = np.unique(fitted_labels(training)).tolist()
    return None if factors is None else dict(zip(labels, factors.tolist(), strict=True))


def fit(estimator: Any, options: Namespace, training: Training) -> dict[str, Any]:
    """Fit the estimator. Returns the problem's settings, with what --cv found."""
    y = fitted_labels(training)
    found: dict[str, Any] = {}
    if options.cv is not None:
        best, score = cross_validation.best_settings(estimator, y, options, training)
        estimator.set_params(**best)
        found = best | {"cv": {"folds": options.cv, **score}}
    estimator.fit(training.X, y, training.data.sample_weight)
    return problem.settings(options, training, getattr(estimator, "C", None)) | found


def fitted_labels(training: Training) -> Any:
    """scikit-learn takes no fraction for a class, so those go by their places."""
    y = training.data.y
    return training.positions if training.classes and y is not None and y.dtype.kind == "f" else y
