"""The rows' terms of the two objectives and of the gap, with bounds that count every rounding.

Row i adds cᵢℓ(mᵢ) to the primal, −cᵢℓ*(−aᵢ/cᵢ) to the dual, and to the gap

    g(mᵢ, aᵢ) = cᵢℓ(mᵢ) + cᵢℓ*(−aᵢ/cᵢ) + aᵢmᵢ.

Both ℓ and g are convex in the margin, so over a margin's error bar each is largest at an end. A
hard margin has the term aᵢ(mᵢ − 1) in the gap, aᵢ in the dual, and nothing in the primal. The sums
for the hinge and its square are in sums.py.
"""

from __future__ import annotations

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.margins import Margins
from convexsvm.certificate.sums import RowSums, hinge_sums
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import (
    SquaredHinge,
    SquaredShortfall,
    dual_terms,
    is_ramp,
    weighted,
)


def row_sums(instance: Form, margins: Margins, a: Floats) -> tuple[RowSums, Floats]:
    """The sums for multipliers inside their box, and what each margin's error adds to the gap."""
    squared = type(instance.loss) in (SquaredHinge, SquaredShortfall)
    if not (squared or is_ramp(instance.loss)):
        ends = rounding.enclosure(margins.values, margins.error)
        return _general_sums(instance, margins.values, ends, a)
    costs = instance.costs if squared else instance.multiplier_range[1]
    costs = np.zeros(instance.n) if instance.hard else costs
    effects, corner = np.empty(instance.n), float(instance.corner)
    return hinge_sums(margins.values, margins.error, a, costs, corner, squared, effects), effects


def _general_sums(
    instance: Form, margins: Floats, ends: tuple[Floats, Floats], a: Floats
) -> tuple[RowSums, Floats]:
    """The sums for any loss, from its value and its conjugate."""
    underflow = rounding.UNDERFLOW * (1 + float(instance.costs.max()))
    floor = abs(instance.least_loss) * float(instance.costs.sum())
    losses = [_losses(instance, at) for at in (margins, *ends)]
    loss = _total(losses[0])
    size = float(np.abs(losses[0]).sum())
    # A convex function falls towards one end by no more than it rises towards the other.
    rises = np.maximum(np.abs(losses[1] - losses[0]), np.abs(losses[2] - losses[0]))
    loss_error = float(rises.sum()) + 2 * rounding.LOSS_ERROR * size + underflow
    loss_error += rounding.compensated_error(loss, size, instance.n)

    # Rounded away from 0, the slope −a/c is an envelope of the true one, as in `DualPoint`.
    duals = dual_terms(instance.loss, a * (1 + 2 * EPS), instance.costs)
    dual = _total(duals)
    dual_size = float(np.abs(duals).sum())
    # A conjugate's own terms can cancel, and those are the size of the slope.
    of_slopes = instance.margin_unit * float(np.abs(a).sum())
    dual_error = rounding.LOSS_ERROR * (dual_size + of_slopes + floor) + underflow

    gaps = [each - duals + a * at for each, at in zip(losses, (margins, *ends), strict=True)]
    terms = np.maximum(gaps[0], 0.0)
    effects = np.maximum(np.maximum(gaps[1], gaps[2]) - terms, 0.0)
    gap = float(terms.sum())
    gap_error = dual_error + rounding.LOSS_ERROR * size + underflow
    gap_error += 2 * EPS * float(np.abs(a) @ np.abs(margins))
    gap_error += float(effects.sum()) + rounding.gamma(instance.n + 4) * gap
    dual_error += rounding.compensated_error(dual, dual_size, instance.n)
    return RowSums(loss, loss_error, gap, gap_error, dual, dual_error, dual_size, floor), effects


def total_loss(instance: Form, margins: Floats) -> float:
    """Σcᵢℓ(mᵢ), for a soft margin."""
    with np.errstate(over="ignore"):
        return float(_losses(instance, margins).sum())


def _losses(instance: Form, margins: Floats) -> Floats:
    return weighted(instance.loss.value(margins), instance.costs)


def _total(terms: Floats) -> float:
    return compensated.dot(terms, np.ones(len(terms)))
