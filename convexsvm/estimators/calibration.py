"""`probability=True`: Platt's sigmoid for each binary problem, fitted to held-out scores.

A sigmoid gives P(the class that a positive score favours) = 1/(1 + exp(A·score + B)). The scores
come from five folds, which are further members of the fit's own batch. A held-out row stays in its
problems with no weight, so the certificate, which measures every row, has scored it already.
Each fold has the whole fit's γ and class weights.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from convexsvm.errors import InputError
from convexsvm.estimators.inputs import Training
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.batch_solutions import Solutions
from convexsvm.pipeline.held_out import scores_of
from convexsvm.pipeline.options import Options
from convexsvm.problem.losses import Logistic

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
    if not (_has_logistic_loss(estimator) or vars(estimator).get("probability") == 1):
        raise AttributeError(
            'Probabilities need probability=True, loss="logistic" or CalibratedClassifierCV.'
        )
    return True


def fit(
    model: Any, batch: Batch, data: Training, options: Options, previous: Solutions | None
) -> list[str | None]:
    """Fit a classifier with its sigmoids, and return each problem's shortcoming."""
    # 1. Solve a copy of the members for each fold. Copy 0 has every row, and is the fit itself.
    weights = data.weights * (data.costs > 0)
    folds = _folds(data.y, weights, model.random_state)
    trains = folds != np.arange(folds.max() + 1)[:, None]
    trains[0] = True
    copies = batch.reweighted(trains)
    try:
        solved = model._solve(copies, options, previous)
        own, scales = solved.first(batch), model._scales(solved)
    except InputError:
        if batch.nu is None:
            raise
        # Fewer rows allow a narrower range of ν. The C that gives the same model suits any rows.
        own, scales = model._solve(batch, options), None
        costs = batch.terms.costs * model._scales(own).repeat(batch.lengths)
        solved = model._solve(replace(batch, nu=None, weights=costs).reweighted(trains), options)
    model._adopt(own, data)

    # 2. Score each entry of the batch by the copy of its member that held its row out.
    members = np.arange(len(batch)).repeat(batch.lengths) + len(batch) * folds[batch.rows]
    scores = _scores(solved, members, batch.rows, folds[batch.rows] * len(batch.rows))
    scores *= 1.0 if scales is None else scales[members]

    # 3. Fit the sigmoids, to scores that have the signs of the `Machine`'s.
    sign = -1.0 if batch.by_pairs else 1.0
    doubt = 1 / (len(batch.present) - 1) if batch.by_pairs else 1.0  # See `_fit_sigmoids`.
    doubt *= min(1.0, weights.sum() / np.count_nonzero(weights))  # Weights may be shares of 1.
    labels, weights = sign * batch.y, weights[batch.rows]
    sigmoids = _fit_sigmoids(batch.starts, sign * scores, labels, weights, doubt)
    model._machine = replace(model._machine, sigmoids=sigmoids)
    return [*own.shortcomings, *solved.shortcomings[len(batch) :]]


def _folds(labels: Indices, weights: Floats, random_state: Any) -> Indices:
    """Each row's fold, from 1. The rows are dealt in turn, class by class.

    So every fold is a fair sample, even of sorted rows. A row with no weight, or the only one of
    its class, is in no fold, and gets 0.
    """
    sizes = np.bincount(labels, weights > 0)
    rows = ((weights > 0) & (sizes[labels] > 1)).nonzero()[0]
    if random_state is not None:
        rows = check_random_state(random_state).permutation(rows)
    folds = np.zeros(len(labels), np.intp)
    folds[rows[labels[rows].argsort(kind="stable")]] = 1 + np.arange(len(rows)) % _FOLDS
    return folds


def _scores(solved: Solutions, members: Indices, rows: Indices, shifts: Indices) -> Floats:
    """Each of these members' f(x) at its row, which is its `shifts` further on in the batch."""
    if solved.batch.form.hard:  # Its members lack their held-out rows, and the driver solves all.
        scores = np.zeros(len(rows))
    else:
        scores = solved.measured_scores(np.arange(len(rows)) + shifts, members)
    if solved.driven:  # The driver's solutions have not kept their rows' scores.
        order = members.argsort(kind="stable")
        starts = members[order].searchsorted(np.arange(len(solved) + 1))
        for k in solved.driven:
            if len(own := order[starts[k] : starts[k + 1]]):
                scores[own] = scores_of(solved, rows[own], slice(k, k + 1))[:, 0]
    return scores


@compiled
def _fit_sigmoids(
    starts: Indices, scores: Floats, signs: Floats, weights: Floats, doubt: float
) -> Floats:
    """Shape (2, problems): each problem's A and B.

    The targets stop short of 0 and 1, as if each class had `doubt` more rows on each side, so that
    separated scores have a finite slope. Platt's doubt is one row. LIBSVM has that in every pair,
    and its probabilities grow timid as classes are added. Here a class shares it among its pairs.
    """
    fitted = np.empty((2, len(starts) - 1))
    scaled, targets, shares = np.empty(len(scores)), np.empty(len(scores)), np.empty(len(scores))
    for k in range(len(starts) - 1):
        positive = negative = unit = 0.0  # Each side's weight, and the largest score.
        for j in range(starts[k], starts[k + 1]):
            positive += weights[j] * (signs[j] > 0)
            negative += weights[j] * (signs[j] < 0)
            unit = max(unit, abs(scores[j])) if weights[j] else unit
        unit = unit or 1.0
        for j in range(starts[k], starts[k + 1]):
            scaled[j] = scores[j] / unit if weights[j] else 0.0
            wrong = doubt / ((positive if signs[j] > 0 else negative) + 2 * doubt)
            targets[j] = 1 - wrong if signs[j] > 0 else wrong
            shares[j] = weights[j] / (positive + negative)
        part, prior = slice(starts[k], starts[k + 1]), math.log((negative + 1) / (positive + 1))
        A, B = _fit_sigmoid(scaled[part], targets[part], shares[part], prior)
        fitted[0, k], fitted[1, k] = A / unit, B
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
