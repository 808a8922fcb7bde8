"""`probability=True`: Platt's sigmoids, fitted to held-out scores.

The result is that of `CalibratedClassifierCV(model, ensemble=False)`. That class and its splitter
take longer than all six fits of a small problem, so the folds and the sigmoids are computed here.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from convexsvm.batch.solving import is_too_late
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import prediction
from convexsvm.estimators.layout import gather
from convexsvm.estimators.posing import Training
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled
from convexsvm.pipeline.options import Options
from convexsvm.problem.objective.losses import Logistic

_FOLDS = 5
_MOST_STEPS = 200  # Newton's method takes about ten.
_RIDGE = 1e-12  # Keeps the Hessian invertible if all the scores are equal. It moves no minimum.


def _has_logistic_loss(estimator: Any) -> bool:
    return getattr(estimator, "loss", None) in ("logistic", Logistic())


def is_wanted(estimator: Any) -> bool:
    """Whether a fit must calibrate. SVC's default is False or "deprecated", by its version."""
    probability = vars(estimator).get("probability", False)
    if probability not in (False, True, "deprecated"):
        raise InputError(f"probability must be True or False, not {probability!r}.")
    return probability not in (False, "deprecated") and not _has_logistic_loss(estimator)


def gives_probabilities(estimator: Any) -> bool:
    """Whether the estimator has `predict_proba`."""
    if not (_has_logistic_loss(estimator) or vars(estimator).get("probability") in (True,)):
        raise AttributeError(
            'Probabilities need probability=True, loss="logistic" or CalibratedClassifierCV.'
        )
    return True


def calibrate(model: Any, data: Training, options: Options) -> list[str | None]:
    """Fit the sigmoids to the rows' scores, from models in which they had no weight."""
    X, labels, weights = checks.matrix(data.X, copy=False), data.y, data.weights
    rows = data.costs.nonzero()[0]
    scores = np.zeros((len(rows), len(model.classes_) if len(model.classes_) > 2 else 1))
    alone = np.flatnonzero(np.bincount(labels[rows])[labels[rows]] == 1)
    if len(alone):
        scores[alone] = prediction.by_class(model, model._machine.scorer.scores(X[rows[alone]]))
    shortcomings: list[str | None] = []
    for test in held_out_rows(labels[rows], model.random_state):
        if is_too_late(options):
            shortcomings.append("a fold of probability=True was left out. Raise time_limit.")
            continue
        kept = weights.copy()
        kept[rows[test]] = 0.0
        solved = model._solve(model._pose(data.reweighted(model, kept)), options)
        scorer = gather(solved, model._scales(solved)).scorer
        scores[test] = prediction.by_class(model, scorer.of_checked(X[rows[test]]))
        shortcomings += solved.shortcomings
    fitted = sigmoids(scores, labels[rows], weights[rows])
    model._machine = replace(
        model._machine, sigmoids=fitted, calibrates_votes=model._machine.by_pairs
    )
    return shortcomings


def held_out_rows(labels: Indices, random_state: Any) -> list[Indices]:
    """Each fold's rows, as in `StratifiedKFold`, which shuffles if it is given a `random_state`.

    A small class makes the folds fewer, and a class of one row is in none.
    """
    sizes = np.bincount(labels)
    classes = [np.flatnonzero(labels == label) for label in np.flatnonzero(sizes > 1)]
    count = min(_FOLDS, min(map(len, classes), default=0))
    generator = None if random_state is None else check_random_state(random_state)
    folds = np.full(len(labels), -1)
    dealt = 0
    # Dealing the rows in turn, class by class, says how many of each class a fold gets.
    for rows in sorted(classes, key=lambda rows: rows[0]):
        of_class = np.sort(np.arange(dealt, dealt + len(rows)) % count)
        if generator is not None:
            generator.shuffle(of_class)
        folds[rows] = of_class
        dealt += len(rows)
    return [np.flatnonzero(folds == fold) for fold in range(count)]


def sigmoids(scores: Floats, labels: Indices, weights: Floats) -> Floats:
    """Shape (2, columns): each column's A and B, where P(its class) = 1/(1 + exp(A·score + B))."""
    classes = np.unique(labels)[-scores.shape[1] :]  # One column alone is the second class's.
    fitted = np.empty((2, len(classes)))
    for column, label in enumerate(classes):
        own = labels == label
        positive, negative = weights[own].sum(), weights[~own].sum()
        # Platt's targets stop short of 0 and 1, so that separated scores have a finite slope.
        targets = np.where(own, (positive + 1) / (positive + 2), 1 / (negative + 2))
        unit = np.abs(scores[:, column]).max() or 1.0
        prior = math.log((negative + 1) / (positive + 1))
        A, B = _fit_sigmoid(scores[:, column] / unit, targets, weights / weights.sum(), prior)
        fitted[:, column] = A / unit, B
    return fitted


@compiled
def _fit_sigmoid(scores: Floats, targets: Floats, shares: Floats, B: float) -> tuple[float, float]:
    """Minimise the cross-entropy by Newton's method, from A = 0 and this B."""
    A = step_A = step_B = 0.0
    lowest = math.inf
    for _ in range(_MOST_STEPS):
        loss = slope_A = slope_B = AB = 0.0
        AA = BB = _RIDGE
        for i in range(len(scores)):
            z = (A + step_A) * scores[i] + (B + step_B)
            small = math.exp(-abs(z))
            probability = (small if z > 0 else 1.0) / (1 + small)
            loss += shares[i] * (math.log1p(small) + (targets[i] - (z < 0)) * z)
            slope = shares[i] * (targets[i] - probability)
            curvature = shares[i] * small / (1 + small) ** 2
            slope_A += slope * scores[i]
            slope_B += slope
            AA += curvature * scores[i] ** 2
            AB += curvature * scores[i]
            BB += curvature
        if loss > lowest:  # The step was too long.
            step_A, step_B = step_A / 2, step_B / 2
            continue
        A, B, lowest = A + step_A, B + step_B, loss
        determinant = AA * BB - AB * AB
        step_A = (AB * slope_B - BB * slope_A) / determinant
        step_B = (AB * slope_A - AA * slope_B) / determinant
        if -(slope_A * step_A + slope_B * step_B) <= 1e-12 * loss:  # The next loss could not tell.
            return A + step_A, B + step_B
    return A, B
