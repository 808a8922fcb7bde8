"""The penalty R(w) = l1·‖w‖₁ + ½·l2·‖w‖², and its term of the gap, R(w) + R*(v) − v·w.

Here v = Σαⱼφ(xⱼ) − Gᵀν. The conjugate R*(v) is ‖v − clip(v, ±l1)‖²/(2·l2). With no ℓ₂ term it is
0, for the v that `feasible_dual` allows.
"""

from __future__ import annotations

import math

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.dual_point import DualPoint
from convexsvm.certificate.margins import Margins, inner_products, kernel_sums
from convexsvm.certificate.primal_point import PrimalPoint
from convexsvm.certificate.sums import Bounded
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

# Tuning: a term that the triangle inequality puts below this fraction of the objective is not
# worth a pass over the kernel matrix.
_NEGLIGIBLE = 1e-13


def squared_norm(instance: Form, classifier: Classifier, margins: Margins) -> Bounded:
    """‖w‖². With a kernel that is βᵀKβ, where Kβ is known from the margins."""
    coefficients = classifier.coefficients
    if instance.linear:
        value = compensated.dot(coefficients, coefficients)
        return Bounded(value, rounding.compensated_error(value, value, instance.d))
    scores, errors = inner_products(instance, classifier, margins)
    value = compensated.dot(coefficients, scores)
    size = float(np.abs(coefficients) @ np.abs(scores))
    error = float(np.abs(coefficients) @ errors)
    return Bounded(value, error + rounding.compensated_error(value, size, instance.n))


def penalty_value(
    instance: Form, classifier: Classifier, margins: Margins, primal: PrimalPoint
) -> Bounded:
    """R(w), with an error that covers the feasible model's too."""
    l1, l2 = instance.penalty.l1, instance.penalty.l2
    value = error = 0.0
    if l1:
        sizes = np.abs(classifier.coefficients)
        value = l1 * compensated.dot(sizes, np.ones(len(sizes)))
        error = primal.growth * value + l1 * float(np.sum(primal.drift))
    if l2:
        square = squared_norm(instance, classifier, margins)
        norm = math.sqrt(max(square.value, 0.0) + square.error)
        radius = _radius(primal, norm)
        value += l2 * max(square.value, 0.0) / 2
        error += l2 * (square.error / 2 + radius * (norm + radius / 2))
    return Bounded(value, error + rounding.gamma(4) * value)


def _radius(primal: PrimalPoint, norm: float) -> float:
    """A bound on the distance from w to the feasible model's, where `norm` is at least ‖w‖."""
    return primal.growth * norm + float(np.linalg.norm(primal.drift))


def linear_penalty_gap(
    l1: float, l2: float, w: Floats, drift: Floats | float, v: Floats, v_error: Floats
) -> tuple[Bounded, float]:
    """The penalty's term of the gap, and the distance from v to R's subgradients at w.

    The term is Σ(l1·|wⱼ| − insideⱼ·wⱼ) + ‖l2·w − (v − inside)‖²/(2·l2), where `inside` is v clipped
    to ±l1. The bound holds for any w within `drift` of the given one, and any v within `v_error`.
    """
    inside = np.clip(v, -l1, l1)
    nearest = np.where(w == 0, inside, l1 * np.sign(w) + l2 * w)
    stationarity = float(np.linalg.norm(v - nearest))
    sizes = np.abs(w)
    value = float((l1 * sizes - inside * w).sum())
    error = l1 * float((EPS * sizes + 2 * drift).sum())
    if l2:
        rest = np.abs(l2 * w - (v - inside))
        reach = v_error + l2 * drift + EPS * (l2 * sizes + np.abs(v))
        value += float(rest @ rest) / (2 * l2)
        error += float(reach @ (rest + reach / 2)) / l2
    else:
        error += float(v_error @ sizes)
    return Bounded(value, error + rounding.gamma(len(w) + 4) * value), stationarity


def penalty_gap(
    instance: Form, w: Floats, primal: PrimalPoint, dual: DualPoint, penalty: Bounded
) -> tuple[Bounded, float]:
    """The penalty's term of the gap, and the distance from v to R's subgradients at w.

    At w = 0 the term is R*(v), which the dual objective needs.

    Args:
        w: A classifier's coefficients.
        penalty: R(w).
    """
    if instance.linear:
        drift = primal.drift + primal.growth * np.abs(w)
        l1, l2 = instance.penalty.l1, instance.penalty.l2
        return linear_penalty_gap(l1, l2, w, drift, dual.v, dual.v_error)
    lengths = instance.lengths
    v = dual_coefficients(instance, dual)
    difference = w - v
    bound = float(np.abs(difference) @ lengths)
    length, reach = 0.0, bound
    if not bound * bound <= _NEGLIGIBLE * penalty.value < math.inf and bound:
        square, error = kernel_square(instance, difference)
        length = math.sqrt(square)
        reach = error / (length + math.sqrt(square + error)) + EPS * bound
    reach += dual.shrinkage * float(np.abs(v) @ lengths) + dual.v_error @ lengths[instance.anchors]
    reach += _radius(primal, math.sqrt(2 * (penalty.value + penalty.error)))
    value = length * length / 2
    if instance.defects.conditional:  # Without Cauchy-Schwarz, only |k| ≤ LL′ bounds a cross term.
        reach += primal.growth * float(np.abs(w) @ lengths)
        return Bounded(
            value, reach * (length + bound + reach / 2) + rounding.gamma(4) * value
        ), length
    if instance.defects.indefiniteness:  # The bound is that of a semidefinite matrix nearby.
        value += instance.defects.indefiniteness * float(lengths**2 @ (w**2 + v**2))
    return Bounded(value, reach * (length + reach / 2) + rounding.gamma(4) * value), length


def dual_coefficients(instance: Form, dual: DualPoint) -> Floats:
    """With a kernel, the coefficients of v on the points."""
    v = instance.y * dual.envelope[: instance.n]
    v[instance.anchors] = dual.v
    return np.asarray(v)


def kernel_square(instance: Form, weights: Floats) -> Bounded:
    """‖Σ weights[j]·φ(xⱼ)‖², which is never negative."""
    sizes = instance.merge_copies(np.abs(weights))
    rows = np.flatnonzero(sizes)
    sums = kernel_sums(instance, weights, rows)
    value = float(instance.merge_copies(weights)[rows] @ sums.values)
    error = sizes[rows] @ (sums.error + rounding.gamma(instance.n) * np.abs(sums.values))
    return Bounded(max(value, 0.0), float(error))
