"""What gap.py needs for problems beyond the usual SVM, and the optima that it cannot prove.

With the goals t, the unpenalised variables u and the constraints Gw + Hu ≤ h of problem/form.py,
and with a multiplier ν for each constraint, gap.py's formulas change in four ways:

    P gains q·u,   D gains a·t − ν·h,   v gains −Gᵀν,   and the gap gains ν·(h − Gw − Hu).

The dual's equations Eᵀz = q keep q·u out of the gap, as Σaⱼyⱼ = 0 keeps b out of it.
"""

from __future__ import annotations

import math
from fractions import Fraction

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
from convexsvm.problem.losses import Squared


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


def dual_from_scores(
    form: Form, primal: PrimalPoint, dual: DualPoint, rows: RowSums, of_penalty: Bounded
) -> float:
    """A second lower bound for a kernel, which can spare a pass over K in higher precision.

    P − gap counts the errors of the scores s = Kβ in ½‖w‖², in the losses and in the gap. But D
    needs them only for R*(v) = ½‖v‖², which is (v − ½w)·w plus the penalty's term ½‖w − v‖². This
    matters most for the ν-SVM, whose objective is a small difference of its terms.
    """
    if form.linear or form.defects.conditional:
        return -math.inf
    scores, errors = inner_products(form, primal.classifier, primal.measured)
    alpha = dual.coefficients(form)
    weights = alpha - primal.classifier.coefficients / 2
    product, size = compensated.dot(weights, scores), float(np.abs(weights) @ np.abs(scores))
    error = float(np.abs(weights) @ errors) + rounding.compensated_error(product, size, form.n)
    error += rounding.gamma(1) * size  # Each weight is rounded once.
    reach = np.abs(scores) + errors  # The feasible v is not quite that of α.
    error += dual.shrinkage * float(np.abs(alpha) @ reach)
    error += float(dual.v_error @ reach[form.anchors])
    error += of_penalty.error + EPS * (abs(product) + of_penalty.value)
    lower = dual_objective(rows, Bounded(product + of_penalty.value, error), dual.shrinkage)
    return -math.inf if math.isnan(lower) else rounding.below(form.scale * lower)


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
    reaches_zero = (loss.corner is not None or loss == Squared()) and not form.least_loss
    if form.hard or not reaches_zero:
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
        return False  # The feasible model's margins cannot be computed exactly.
    if not has_w and (goals := form.exact_goals):  # Terms that agree in these have one margin.
        alike = np.column_stack([form.E[rows], goals.high[rows], goals.low[rows]])
        rows = rows[np.unique(first_copies(alike))]
    exact = exact_margins(form, model, rows)
    return bool(np.all(exact == 1 if loss.corner is None else exact >= Fraction(loss.corner)))


def dual_is_zero(form: Form, dual: DualPoint) -> bool:
    """Whether D is 0 with no rounding: the multipliers are 0, and so is the least loss."""
    return not (dual.envelope.any() or form.least_loss or form.q.any())
