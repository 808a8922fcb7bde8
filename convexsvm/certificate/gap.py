"""The duality gap of a classifier and a dual-feasible point.

On an instance's scale, with r = w − Σαⱼφ(xⱼ) + Gᵀν,

    primal − dual = ½‖r‖² + Σ loss.gap(mᵢ, aᵢ, cᵢ) + ν·(h − Gw − gb).

No term is negative, so the sum has no cancellation.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexsvm.certificate.dual import DualSet, stationarity_residual
from convexsvm.certificate.margins import Margins
from convexsvm.model.classifiers import Classifier
from convexsvm.model.instance import Instance
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats


@dataclass(frozen=True)
class Certificate:
    """Bounds on the optimum: dual ≤ optimum ≤ primal.

    Attributes:
        primal: The model's objective. A hard-margin model is first scaled until it is feasible.
            It is infinite if that is impossible, or if the model breaks the user's constraints.
        dual: The dual objective at a feasible α.
        gap: primal − dual, summed from non-negative terms.
        relative_gap: gap / primal.
        rounding_error: An estimate of how much rounding could have changed `gap`.
        stationarity: ‖w − Σαⱼφ(xⱼ)‖, with the constraints' share where there are any.
        complementarity: The part of the gap that comes from complementary slackness.
        primal_infeasibility: The largest violation of a hard margin or of a user's constraint.
        dual_infeasibility: |Σαᵢ|, which is rounding. `rounding_error` accounts for it.
        assumes_psd: Whether the bounds assume a kernel to be positive semidefinite that was too
            large to check in full, or that is so only to float32 precision.
    """

    primal: float
    dual: float
    gap: float
    relative_gap: float
    rounding_error: float
    stationarity: float
    complementarity: float
    primal_infeasibility: float
    dual_infeasibility: float
    assumes_psd: bool

    def proves(self, tol: float) -> bool:
        """Whether the relative gap is at most `tol`, even if rounding went against it."""
        return math.isfinite(self.primal) and self.gap + self.rounding_error <= tol * self.primal


class _Estimate(NamedTuple):
    value: float
    error: float


def squared_norm(instance: Instance, classifier: Classifier, margins: Margins) -> float:
    """‖w‖²."""
    if instance.linear:
        return float(classifier.coefficients @ classifier.coefficients)
    scores = instance.y * margins.values - classifier.offset
    return max(compensated.dot(classifier.coefficients, scores), 0.0)


def objective(instance: Instance, classifier: Classifier, margins: Margins) -> float:
    """The user's objective, whether or not the classifier is feasible."""
    losses = 0.0 if instance.hard else float(instance.costs @ instance.loss.value(margins.values))
    return instance.lam * (squared_norm(instance, classifier, margins) + 2 * losses)


def row_gaps(
    instance: Instance, margins: Floats, error: Floats, a: Floats
) -> tuple[Floats, Floats]:
    """Each row's share of the gap, and how much more its margin's error could make it."""
    if instance.hard:
        return a * np.maximum(margins - 1, 0.0), a * error
    shares = instance.loss.gap(margins, a, instance.costs)
    # A share is convex in the margin, so it is largest at one end of the error bar.
    below = instance.loss.gap(margins - error, a, instance.costs)
    above = instance.loss.gap(margins + error, a, instance.costs)
    return shares, np.maximum(np.maximum(below, above) - shares, 0.0)


def evaluate(
    instance: Instance, classifier: Classifier, margins: Margins, multipliers: Floats
) -> Certificate:
    """The certificate of a classifier, given multipliers that `DualSet.repair` has passed."""
    a, nu = multipliers[: instance.n], multipliers[instance.n :]
    scale = 2 * instance.lam
    shortfall, stretch, stretch_error = 0.0, 1.0, 0.0
    if instance.hard:
        shortfall = max(1 - float(margins.values.min()), 0.0)
        surely = float((margins.values - margins.error).min())
        stretch = 1 / min(float(margins.values.min()), 1.0) if surely > 0 else 1.0
        stretch_error = 1 / min(surely, 1.0) - stretch if surely > 0 else math.inf
    room, violation, allowed = _constraint_room(instance, classifier, stretch)
    feasible = allowed and math.isfinite(stretch_error) and instance.certifiable

    primal = stretch**2 * objective(instance, classifier, margins)
    residual = _distance(instance, classifier, stretch, multipliers, primal / scale)
    values = stretch * margins.values
    shares, doubts = row_gaps(instance, values, stretch * margins.error, a)
    complementarity = float(shares.sum() + np.abs(nu * room).sum())
    gap = scale * (residual.value**2 / 2 + complementarity)

    excess, size = DualSet.of(instance).imbalance(multipliers)
    spread = residual.error
    rounding = float(doubts.sum())
    if excess:
        # Shrinking the heavier side by this fraction balances the multipliers exactly.
        fraction = 2 * abs(excess) / size
        spread += fraction * _total_length(instance, multipliers)
        rounding += fraction * float(a @ np.abs(values - 1) + np.abs(nu * room).sum())
    rounding += spread * (residual.value + spread / 2)
    rounding = scale * rounding + 3 * primal * stretch_error + 8 * EPS * gap

    if feasible and gap <= primal / 2:
        dual = primal - gap
    elif instance.certifiable:
        dual = scale * _dual_value(instance, multipliers)
    else:
        dual = -math.inf
    if not feasible:
        gap, rounding = math.inf, 0.0
        primal = math.inf if instance.certifiable else primal
    return Certificate(
        primal=primal,
        dual=dual,
        gap=gap,
        relative_gap=gap / primal if feasible and primal > 0 else math.inf,
        rounding_error=rounding,
        stationarity=residual.value,
        complementarity=scale * complementarity,
        primal_infeasibility=max(shortfall, violation),
        dual_infeasibility=abs(excess),
        assumes_psd=instance.assumes_psd,
    )


def _constraint_room(
    instance: Instance, classifier: Classifier, stretch: float
) -> tuple[Floats, float, bool]:
    """h − Gw − gb, its largest violation, and whether that is no more than rounding."""
    affine = instance.affine
    if len(affine) == 0:
        return affine.h, 0.0, True
    w, b = stretch * classifier.coefficients, stretch * classifier.offset
    room = affine.h - affine.G @ w - affine.g * b
    violation = np.where(affine.equality, np.abs(room), -room)
    # A weight is known only as well as the scores and the norm can feel it.
    score_size = float(instance.column_magnitudes @ np.abs(w)) + abs(b)
    sizes = np.minimum(
        score_size / np.maximum(instance.column_magnitudes, 1e-200), np.linalg.norm(w)
    )
    terms = np.abs(affine.G) @ np.maximum(sizes, np.abs(w)) + np.abs(affine.g) * max(
        score_size, 1.0
    )
    tolerance = min(EPS * (64 + 8 * score_size), 1e-11) * (terms + np.abs(affine.h))
    return room, max(float(violation.max()), 0.0), bool((violation <= tolerance).all())


def _total_length(instance: Instance, multipliers: Floats) -> float:
    """An upper bound on Σaᵢ‖φ(xᵢ)‖, with the constraints' rows included."""
    a, nu = multipliers[: instance.n], multipliers[instance.n :]
    if not instance.linear:
        return float(a @ np.sqrt(np.abs(instance.diagonal)))
    of_constraints = np.abs(nu) @ np.linalg.norm(instance.affine.G, axis=1) if len(nu) else 0.0
    return float(a.sum() * np.linalg.norm(instance.column_magnitudes) + of_constraints)


def _distance(
    instance: Instance, classifier: Classifier, stretch: float, multipliers: Floats, primal: float
) -> _Estimate:
    """‖stretch·w − Σαⱼφ(xⱼ) + Gᵀν‖."""
    coefficients = stretch * classifier.coefficients
    if instance.linear:
        length = float(np.linalg.norm(stationarity_residual(instance, coefficients, multipliers)))
        return _Estimate(length, 4 * EPS * (length + math.sqrt(2 * primal)))
    difference = coefficients - instance.y * multipliers
    bound = _total_length(instance, np.abs(difference))
    if bound**2 <= EPS * primal:
        return _Estimate(0.0, bound)
    square = kernel_square(instance, difference)
    return _Estimate(math.sqrt(square.value), math.sqrt(sum(square)) - math.sqrt(square.value))


def kernel_square(instance: Instance, weights: Floats) -> _Estimate:
    """‖Σ weights[j]·φ(xⱼ)‖²."""
    weights = instance.merge_copies(weights)
    rows, gram = np.flatnonzero(weights), instance.gram()
    sums, sizes = gram.sums(rows, rows, weights[rows])
    entry_error = np.broadcast_to(gram.entry_error, instance.n)[rows]
    error = EPS * float(np.abs(weights[rows]) @ ((2 + entry_error) * sizes))
    return _Estimate(max(float(weights[rows] @ sums), 0.0), error)


def _dual_value(instance: Instance, multipliers: Floats) -> float:
    """The dual objective, directly, and rounded down by its own error."""
    a, nu = multipliers[: instance.n], multipliers[instance.n :]
    length = _distance(instance, Classifier.zero(instance), 1.0, multipliers, 0.0)
    gain = float(instance.loss.dual_value(a, instance.costs).sum() - nu @ instance.affine.h)
    excess, size = DualSet.of(instance).imbalance(multipliers)
    spread = 2 * abs(excess) / size * _total_length(instance, multipliers) if excess else 0.0
    return gain - (sum(length) + spread) ** 2 / 2
