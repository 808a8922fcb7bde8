"""What gap.py needs for problems beyond the usual SVM, and the optima that it cannot prove.

With the goals t, the unpenalised variables u and the constraints Gw + Hu ≤ h of problem/form.py,
and with a multiplier ν for each constraint, gap.py's formulas change in four ways:

    P gains q·u,   D gains a·t − ν·h,   v gains −Gᵀν,   and the gap gains ν·(h − Gw − Hu).

The dual's equations Eᵀz = q keep q·u out of the gap, as Σaⱼyⱼ = 0 keeps b out of it.
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.dual_point import DualPoint
from convexsvm.certificate.margins import (
    Distance,
    Margins,
    exact_margins,
    inner_products,
    squared_norm,
)
from convexsvm.certificate.primal_point import PrimalPoint
from convexsvm.certificate.sums import Bounded, RowSums, dual_objective
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, first_copies
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Squared, weighted

if TYPE_CHECKING:
    from convexsvm.certificate.gap import Certificate

# Tuning: narrowing is worth its time if the errors exceed these shares of P and of the gap.
_WIDE = 1e-11
_SLIGHT = 0.1


def with_goals(form: Form, rows: RowSums, primal: PrimalPoint, dual: DualPoint) -> RowSums:
    """The rows' sums with the goals and constraints. A constraint is a row with the goal −h."""
    if form.plain:
        return rows
    z, goals = dual.envelope, np.append(form.goals, -form.affine.h)
    value, size = compensated.dot(z, goals), float(np.abs(z) @ np.abs(goals))
    # Each goal is rounded once, and so is the sum of the dual's two parts.
    error = rounding.compensated_error(value, size, len(z))
    error += rounding.gamma(1) * (2 * size + rows.dual_size)
    return rows._replace(
        gap=rows.gap + rounding.widened(float(np.sum(np.abs(z[form.n :]) * primal.room))),
        dual=rows.dual + value,
        dual_error=rows.dual_error + error,
        dual_size=rows.dual_size + size,
    )


def cost_of_u(form: Form, primal: PrimalPoint) -> Bounded:
    """q·u, with an error that covers the feasible model's too. At most one entry of q is not 0."""
    value = primal.classifier.cost_of_u(form)
    return Bounded(value, rounding.gamma(1) * abs(value) + float(np.sum(form.q * primal.u_drift)))


# Errors that cancel, with a kernel


def narrowed(
    form: Form,
    bounds: Certificate,
    primal: PrimalPoint,
    dual: DualPoint,
    rows: RowSums,
    of_penalty: Bounded,
) -> Certificate:
    """The same bounds or narrower ones, which can spare a pass over K in higher precision.

    The scores s = Kβ enter P twice: in ½‖w‖² = ½β·s, and in the losses. gap.py adds up the errors
    of the two. But a score that is too high for a row inside the margin raises the first and lowers
    the second. Near the optimum, a score's error e then moves each bound by only ½|β|e. This
    matters most for the ν-SVM, whose objective is a small difference of its terms.
    """
    of_errors = bounds.primal - bounds.dual - bounds.gap
    is_wide = of_errors > max(_WIDE * abs(bounds.primal), _SLIGHT * bounds.gap)
    if form.linear or form.defects.conditional or not is_wide:
        return bounds
    lower = dual_objective(rows, _conjugate(form, primal, dual, of_penalty), dual.shrinkage)
    if not math.isnan(lower):
        bounds = replace(bounds, dual=max(bounds.dual, rounding.below(form.scale * lower)))
    if form.hard or len(form.affine) or not primal.feasible:
        return bounds
    return replace(bounds, primal=min(bounds.primal, _upper_bound(form, primal, rows.floor)))


def _conjugate(form: Form, primal: PrimalPoint, dual: DualPoint, of_penalty: Bounded) -> Bounded:
    """R*(v) = ½‖v‖² from the model's scores, as (v − ½w)·w plus the penalty's term ½‖w − v‖²."""
    scores, errors = inner_products(form, primal.classifier, primal.measured)
    alpha = dual.coefficients(form)
    product = _dot(alpha - primal.classifier.coefficients / 2, scores, errors)
    sizes = np.abs(scores) + errors
    of_feasibility = dual.shrinkage * float(np.abs(alpha) @ sizes)
    of_feasibility += float(dual.v_error @ sizes[form.anchors])
    error = product.error + of_penalty.error + of_feasibility
    error += EPS * (abs(product.value) + of_penalty.value)
    return Bounded(product.value + of_penalty.value, error)


def _upper_bound(form: Form, primal: PrimalPoint, floor: float) -> float:
    """At least the user's objective, for a soft margin with no constraints.

    Row i adds ½βᵢsᵢ + cᵢℓ(mᵢ). That is convex in the margin, so it is largest at an end of the
    margin's error bar. `floor` is as in `RowSums`.
    """
    margins, halves = primal.measured, primal.classifier.coefficients / 2
    as_if_exact = Margins(margins.values, np.zeros(form.n), margins.resolution)
    penalty = _dot(halves, *inner_products(form, primal.classifier, as_if_exact))
    ends = np.array(rounding.enclosure(margins.values, margins.error))
    losses = np.array([weighted(form.loss.value(end), form.costs) for end in ends])
    changes = form.y * halves * (ends - margins.values)  # In ½βs.
    rows = _dot((losses + changes).max(axis=0), np.ones(form.n), np.zeros(form.n))
    of_rows = float((np.abs(losses) + np.abs(changes)).max(axis=0).sum())

    of_u = cost_of_u(form, primal)
    size = abs(penalty.value) + penalty.error + of_rows + abs(of_u.value) + 2 * floor
    error = penalty.error + rows.error + of_u.error
    error += (rounding.LOSS_ERROR + rounding.COST_ERROR + rounding.gamma(6)) * size
    error += rounding.UNDERFLOW * (1 + float(form.costs.max()))
    value = penalty.value + rows.value + of_u.value
    return rounding.above(form.scale * value, form.scale * error)


def _dot(weights: Floats, values: Floats, errors: Floats) -> Bounded:
    """weights·values, where the values have these errors, and each weight may carry a rounding."""
    value = compensated.dot(weights, values)
    size = float(np.abs(weights) @ np.abs(values))
    error = float(np.abs(weights) @ errors) + rounding.gamma(1) * size
    return Bounded(value, error + rounding.compensated_error(value, size, len(values)))


# Kernels that are not quite semidefinite


def with_kernel_defects(
    form: Form, term: Bounded, primal: PrimalPoint, alpha: Floats, distance: Distance, reach: float
) -> Bounded:
    """The term ½‖w − v‖², widened for what the test of a user's kernel found.

    Args:
        alpha: The coefficients of v.
        reach: How far the feasible points may be from w and v, plus the distance's error.
    """
    beta, lengths = primal.classifier.coefficients, form.lengths
    if form.defects.conditional:  # Without Cauchy–Schwarz, only |k| ≤ LL′ bounds a cross term.
        reach += primal.growth * float(np.abs(beta) @ lengths)
        return Bounded(term.value, reach * (distance.value + distance.by_triangle + reach / 2))
    if form.defects.indefiniteness:  # The bound is that of a semidefinite matrix nearby.
        of_diagonal = form.defects.indefiniteness * float(lengths**2 @ (beta**2 + alpha**2))
        return Bounded(term.value + of_diagonal, term.error)
    return term


def has_negative_norm(form: Form, classifier: Classifier, margins: Margins) -> bool:
    """Whether βᵀKβ < 0 for certain, which disproves what the bounds assume of the kernel."""
    if form.kernel.known_semidefinite:
        return False
    square = squared_norm(form, classifier, margins)
    return square.value < -square.error


# An optimum of 0, which no relative gap can prove


def has_no_cost(form: Form, primal: PrimalPoint) -> bool:
    """Whether the objective is exactly 0, in a problem where it is never negative."""
    loss, model, margins = form.loss, primal.classifier, primal.margins
    if form.hard or not (loss.corner is not None or loss == Squared()) or form.least_loss:
        return False
    u_drift = np.broadcast_to(primal.u_drift, form.n_unpenalised)
    if np.any([form.least_u, model.u, u_drift], where=form.q != 0):
        return False  # q·u may be negative, or is positive.
    has_w = model.coefficients.any() or np.any(primal.drift)
    if has_w and (form.penalty.l1 or form.penalty.l2):
        return False
    counted = form.costs > 0
    if loss.value(margins.values[counted]).any():
        return False

    # No loss was computed. But for a row at the corner, only exact arithmetic can tell.
    lowest = rounding.enclosure(margins.values, margins.error)[0]
    rows = np.flatnonzero(counted & ((lowest < form.corner) | (loss.corner is None)))
    if len(rows) == 0:
        return True
    if (has_w and not form.linear) or np.any(primal.drift) or u_drift.any():
        return False
    if not has_w and (goals := form.exact_goals):  # Terms that agree in these have one margin.
        alike = np.column_stack([form.E[rows], goals.high[rows], goals.low[rows]])
        rows = rows[np.unique(first_copies(alike))]
    exact = exact_margins(form, model, rows)
    return bool(np.all(exact == 1 if loss.corner is None else exact >= Fraction(loss.corner)))


def dual_is_zero(form: Form, dual: DualPoint) -> bool:
    """Whether D is 0 with no rounding: the multipliers are 0, and so is the least loss."""
    return not (dual.envelope.any() or form.least_loss or form.q.any())
