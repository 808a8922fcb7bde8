"""Estimates, from the data alone, of the range of C over which a solution changes."""

from __future__ import annotations

import math

import numpy as np

from convexsvm.numerics.arrays import Floats, is_dense
from convexsvm.numerics.products import weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.svm import SoftSVM, instance_of

# Tuning: these only place the ends of a grid.
_NEARLY_TRIVIAL = 0.1  # The change in any margin, against the loss's own unit.
_ROUNDING = 1e-12  # A variance below this share of the mean square counts as 0.
_FEWEST_AFFECTED = 1000  # A feature may bear on as little as one part in this many of the weight.


def nearly_trivial(problem: SoftSVM) -> float:
    """A C at which w = 0, or at which it moves no score by much."""
    instance = instance_of(problem)
    weights = problem.sample_weight
    # Near w = 0 each multiplier is C times a rate: the loss's slope, with the classes balanced.
    rates = _slope(instance) * weights
    if instance.intercept:
        positive = float(weights[instance.y > 0].sum() / weights.sum())
        rates *= 2 * np.where(instance.y > 0, 1 - positive, positive)
    growth = Classifier.from_alpha(instance, instance.y * rates, 0.0)
    scores = growth.scores(instance, instance.X)[weights > 0]
    spread = float(np.ptp(scores) / 2 if instance.intercept else np.abs(scores).max())
    # The classes' means may coincide. No score can then move sooner than by one row alone.
    spread = max(spread, float(rates.max() * _variances(instance, weights).max()))
    l1, l2 = _penalty_terms(instance)
    start = _NEARLY_TRIVIAL * instance.margin_unit * l2 / spread
    if l1:
        least = rates.max() * math.sqrt(_variances(instance, weights).max())
        start += l1 / (2 * max(float(np.abs(growth.coefficients).max()), least))
    return start


def every_feature_felt(problem: SoftSVM) -> float:
    """A C by which even the smallest feature has had its chance to lower the loss."""
    instance = instance_of(problem)
    weights = problem.sample_weight
    variance = float(_variances(instance, weights).min())
    # A feature serves many rows at once, where a kernel may have to fit each row alone.
    weight = weights.sum() / _FEWEST_AFFECTED if instance.linear else weights.mean()
    rate = _slope(instance) * float(weight)
    l1, l2 = _penalty_terms(instance)
    return (l2 * instance.margin_unit / variance + l1 / math.sqrt(variance)) / rate


def _penalty_terms(instance: Form) -> tuple[float, float]:
    """The penalty's ℓ₁ and ℓ₂ coefficients. A user's own penalty is taken to be like ‖w‖²."""
    penalty = instance.penalty
    return (penalty.l1, penalty.l2) if penalty.l1 or penalty.l2 else (0.0, 1.0)


def _slope(instance: Form) -> float:
    """A typical slope of the loss: its value at 0, over the unit of the margins."""
    return abs(float(instance.loss.value(np.zeros(1))[0])) / instance.margin_unit or 1.0


def _variances(instance: Form, weights: Floats) -> Floats:
    """The variance of each feature that varies, or for a kernel that of φ(x) as a whole.

    With no intercept it is taken about the origin.
    """
    X = instance.X
    shares = weights / weights.sum()
    if instance.linear:
        squares = weighted_sum(X * X if is_dense(X) else X.power(2), shares)
        of_mean = weighted_sum(X, shares) ** 2
    else:
        squares = np.array([shares @ instance.diagonal])
        of_mean = np.array([shares @ Classifier(shares, 0.0).scores(instance, X)])
    variances = squares - of_mean if instance.intercept else squares
    varying = variances[variances > _ROUNDING * squares]
    return varying if len(varying) else np.ones(1)
