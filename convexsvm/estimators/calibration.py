"""`probability=True`: Platt's sigmoids, fitted to held-out scores.

The result is that of `CalibratedClassifierCV(model, ensemble=False)`. That class and its splitter
take longer than all six fits of a small problem, so the folds and the sigmoids are computed here.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import log_expit
from sklearn.utils import check_random_state

from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled

_FOLDS = 5
_MOST_STEPS = 200  # Newton's method takes about ten.
_RIDGE = 1e-12  # Keeps the Hessian invertible if all the scores are equal. It moves no minimum.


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


def log_probabilities(log_odds: Floats) -> Floats:
    """From each class's odds against the rest, or from the second class's alone."""
    if log_odds.shape[1] == 1:
        return np.asarray(log_expit(log_odds * [-1.0, 1.0]))
    logs = log_expit(log_odds)
    logs -= logs.max(axis=1, keepdims=True)
    return np.asarray(logs - np.log(np.exp(logs).sum(axis=1, keepdims=True)))
