"""The duality gap of a classifier and a dual-feasible point."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.dual_point import DualPoint
from convexsvm.certificate.margins import (
    Margins,
    exact_margins,
    inner_products,
    kernel_square,
    squared_norm,
)
from convexsvm.certificate.primal_point import (
    PrimalPoint,
    constrained_values,
    feasible_primal,
    violation,
)
from convexsvm.certificate.sums import Bounded, RowSums, add_up, hinge_sums
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, first_copies
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import (
    Squared,
    SquaredHinge,
    SquaredShortfall,
    dual_terms,
    is_ramp,
    weighted,
)

# Tuning: a term that the triangle inequality puts below this fraction of the objective is not
# worth a pass over the kernel matrix.
_NEGLIGIBLE = 1e-13


def row_sums(form: Form, margins: Margins, a: Floats) -> tuple[RowSums, Floats]:
    """The sums for multipliers inside their box, and what each margin's error adds to the gap."""
    squared = type(form.loss) in (SquaredHinge, SquaredShortfall)
    if not (squared or is_ramp(form.loss)):
        ends = rounding.enclosure(margins.values, margins.error)
        return _general_sums(form, margins.values, ends, a)
    costs = form.costs if squared else form.multiplier_range[1]
    costs = np.zeros(form.n) if form.hard else costs
    effects, corner = np.empty(form.n), float(form.corner)
    return hinge_sums(margins.values, margins.error, a, costs, corner, squared, effects), effects


def _general_sums(
    form: Form, margins: Floats, ends: tuple[Floats, Floats], a: Floats
) -> tuple[RowSums, Floats]:
    """The sums for any loss, from its value and its conjugate."""
    underflow = rounding.UNDERFLOW * (1 + float(form.costs.max()))
    floor = abs(form.least_loss) * float(form.costs.sum())
    losses = [_losses(form, at) for at in (margins, *ends)]
    loss = _total(losses[0])
    size = float(np.abs(losses[0]).sum())
    # A convex function falls towards one end by no more than it rises towards the other.
    rises = np.maximum(np.abs(losses[1] - losses[0]), np.abs(losses[2] - losses[0]))
    loss_error = float(rises.sum()) + 2 * rounding.LOSS_ERROR * size + underflow
    loss_error += rounding.compensated_error(loss, size, form.n)

    # Rounded away from 0, the slope −a/c is an envelope of the true one, as in `DualPoint`.
    duals = dual_terms(form.loss, a * (1 + 2 * EPS), form.costs)
    dual = _total(duals)
    dual_size = float(np.abs(duals).sum())
    # A conjugate's own terms can cancel, and those are the size of the slope.
    of_slopes = form.margin_unit * float(np.abs(a).sum())
    dual_error = rounding.LOSS_ERROR * (dual_size + of_slopes + floor) + underflow

    gaps = [each - duals + a * at for each, at in zip(losses, (margins, *ends), strict=True)]
    terms = np.maximum(gaps[0], 0.0)
    effects = np.maximum(np.maximum(gaps[1], gaps[2]) - terms, 0.0)
    gap = float(terms.sum())
    gap_error = dual_error + rounding.LOSS_ERROR * size + underflow
    gap_error += 2 * EPS * float(np.abs(a) @ np.abs(margins))
    gap_error += float(effects.sum()) + rounding.gamma(form.n + 4) * gap
    dual_error += rounding.compensated_error(dual, dual_size, form.n)
    return RowSums(loss, loss_error, gap, gap_error, dual, dual_error, dual_size, floor), effects


def total_loss(form: Form, margins: Floats) -> float:
    """Σcᵢℓ(mᵢ), for a soft margin."""
    with np.errstate(over="ignore"):
        return float(_losses(form, margins).sum())


def _losses(form: Form, margins: Floats) -> Floats:
    return weighted(form.loss.value(margins), form.costs)


def _total(terms: Floats) -> float:
    return compensated.dot(terms, np.ones(len(terms)))


def penalty_value(
    form: Form, classifier: Classifier, margins: Margins, primal: PrimalPoint
) -> Bounded:
    """R(w), with an error that covers the feasible model's too."""
    l1, l2 = form.penalty.l1, form.penalty.l2
    value = error = 0.0
    if l1:
        sizes = np.abs(classifier.coefficients)
        value = l1 * compensated.dot(sizes, np.ones(len(sizes)))
        error = primal.growth * value + l1 * float(np.sum(primal.drift))
    if l2:
        # Only with a conditional kernel do the feasible model's margins account for its norm.
        covering = primal.margins if form.defects.conditional else margins
        square = squared_norm(form, classifier, covering)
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
    form: Form, w: Floats, primal: PrimalPoint, dual: DualPoint, penalty: Bounded
) -> tuple[Bounded, float]:
    """The penalty's term of the gap, and the distance from v to R's subgradients at w.

    At w = 0 the term is R*(v), which the dual objective needs.

    Args:
        w: A classifier's coefficients.
        penalty: R(w).
    """
    if form.linear:
        drift = primal.drift + primal.growth * np.abs(w)
        l1, l2 = form.penalty.l1, form.penalty.l2
        return linear_penalty_gap(l1, l2, w, drift, dual.v, dual.v_error)
    lengths = form.lengths
    v = dual_coefficients(form, dual)
    difference = w - v
    rounded = EPS * float(np.abs(difference) @ lengths)  # By that subtraction, and the next sum.
    if form.regression:  # A row's two terms may both be at their cost, and cancel.
        first, second = np.split(difference[form.training], 2)
        first[:], second[:] = first + second, 0.0
    bound = float(np.abs(difference) @ lengths) + 2 * rounded
    length, reach = 0.0, bound
    if not bound * bound <= _NEGLIGIBLE * penalty.value < math.inf and bound > 2 * rounded:
        square, error = kernel_square(form, difference)
        length = math.sqrt(square)
        reach = error / (length + math.sqrt(square + error)) + 2 * rounded
    reach += dual.shrinkage * float(np.abs(v) @ lengths) + dual.v_error @ lengths[form.anchors]
    reach += _radius(primal, math.sqrt(2 * (penalty.value + penalty.error)))
    value = length * length / 2
    if form.defects.conditional:  # Without Cauchy-Schwarz, only |k| ≤ LL′ bounds a cross term.
        reach += primal.growth * float(np.abs(w) @ lengths)
        return Bounded(
            value, reach * (length + bound + reach / 2) + rounding.gamma(4) * value
        ), length
    if form.defects.indefiniteness:  # The bound is that of a semidefinite matrix nearby.
        value += form.defects.indefiniteness * float(lengths**2 @ (w**2 + v**2))
    return Bounded(value, reach * (length + reach / 2) + rounding.gamma(4) * value), length


def dual_coefficients(form: Form, dual: DualPoint) -> Floats:
    """With a kernel, the coefficients of v on the points."""
    v = form.y * dual.envelope[: form.n]
    v[form.anchors] = dual.v
    return np.asarray(v)


def kernel_objective(
    form: Form, classifier: Classifier, margins: Margins, free_cost: Bounded, floor: float
) -> float:
    """At least the user's objective, for a soft margin with no constraints.

    Row i adds ½βᵢsᵢ + cᵢℓ(mᵢ). That is convex in the margin, so it is largest at an end of the
    margin's error bar.

    Args:
        free_cost: q·u.
        floor: As in `RowSums`.
    """
    halves = classifier.coefficients / 2
    as_if_exact = Margins(margins.values, np.zeros(form.n), margins.resolution)
    penalty = _combined(halves, *inner_products(form, classifier, as_if_exact))
    ends = np.array(rounding.enclosure(margins.values, margins.error))
    losses = np.array([weighted(form.loss.value(end), form.costs) for end in ends])
    changes = form.y * halves * (ends - margins.values)  # In ½βs.
    rows = _combined((losses + changes).max(axis=0), np.ones(form.n), np.zeros(form.n))
    of_rows = float((np.abs(losses) + np.abs(changes)).max(axis=0).sum())

    size = abs(penalty.value) + penalty.error + of_rows + abs(free_cost.value) + 2 * floor
    error = penalty.error + rows.error + free_cost.error
    error += (rounding.LOSS_ERROR + rounding.COST_ERROR + rounding.gamma(6)) * size
    error += rounding.UNDERFLOW * (1 + float(form.costs.max()))
    value = penalty.value + rows.value + free_cost.value
    return rounding.above(form.scale * value, form.scale * error)


def kernel_conjugate(
    form: Form, classifier: Classifier, margins: Margins, dual: DualPoint, gap: Bounded
) -> Bounded:
    """R*(v) = ½‖v‖² from the model's scores, as (v − ½w)·w + ½‖w − v‖².

    Args:
        gap: The last term, which is the penalty's term of the duality gap.
    """
    scores, errors = inner_products(form, classifier, margins)
    v = dual_coefficients(form, dual)
    product = _combined(v - classifier.coefficients / 2, scores, errors)
    sizes = np.abs(scores) + errors
    of_feasibility = dual.shrinkage * float(np.abs(v) @ sizes)
    of_feasibility += float(dual.v_error @ sizes[form.anchors])
    error = product.error + gap.error + of_feasibility + EPS * (abs(product.value) + gap.value)
    return Bounded(product.value + gap.value, error)


def _combined(weights: Floats, values: Floats, errors: Floats) -> Bounded:
    """weights·values, where each weight may carry one rounding."""
    value = compensated.dot(weights, values)
    size = float(np.abs(weights) @ np.abs(values))
    error = float(np.abs(weights) @ errors) + rounding.gamma(1) * size
    return Bounded(value, error + rounding.compensated_error(value, size, len(values)))


# Correctness: the violation that is allowed of a model with no certificate, which is not refined.
_SOLVER_FEASIBILITY = 1e-6
# Tuning: a hard-margin model that needs more scaling than this is scaled before it is judged.
_SMALL_GROWTH = 1e-12
# Tuning: step 5 is worth its time if the errors are over these shares of the objective
# and of the gap.
_WIDE = 1e-11
_SLIGHT = 0.1
_NOTHING = Bounded(0.0, 0.0)


@dataclass(frozen=True)
class Certificate:
    """Bounds on the optimum: dual ≤ optimum ≤ primal holds exactly, with every rounding counted.

    Attributes:
        primal: The model's objective, rounded up. A hard-margin model is first scaled until it is
            feasible. It is infinite if that is impossible, or if the model breaks the user's
            constraints by more than rounding.
        dual: The dual objective at an exactly feasible α, rounded down.
        gap: The model's objective less the dual objective, summed from non-negative terms.
        relative_gap: gap / |primal|.
        rounding_error: A bound on how much larger than `gap` the true gap can be.
        stationarity: ‖w − Σαⱼφ(xⱼ)‖, or for any penalty the distance from that sum to its
            subgradients at w. It includes the constraints' share.
        complementarity: The part of the gap that comes from complementary slackness.
        primal_infeasibility: The largest violation of a hard margin or of a user's constraint.
        dual_infeasibility: The error in the dual's equations, such as |Σαᵢ|. It is rounding.
            The bounds account for it.
        assumes_psd: Whether the bounds assume a kernel to be positive semidefinite that was too
            large to check in full.
        probabilistic: False, except in a model that an earlier version saved, whose bounds took
            rounding errors to be independent in place of the worst case.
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
    probabilistic: bool = False

    def proves(self, tol: float) -> bool:
        """Whether primal − dual ≤ tol·|primal|, so that the model is that near to the optimum."""
        return proven_gap(self) <= tol


def proven_gap(certificate: Certificate) -> float:
    """The smallest tolerance that a certificate proves: (primal − dual)/|primal|, rounded up."""
    width = certificate.primal - certificate.dual
    if width == 0:
        return 0.0
    if not (0 < width < math.inf and certificate.primal):
        return math.inf
    return width / abs(certificate.primal) * (1 + rounding.gamma(4))


def is_tighter(certificate: Certificate, other: Certificate) -> bool:
    """Whether it has the smaller proven gap or, if neither has one, the higher `dual`."""
    own, others = proven_gap(certificate), proven_gap(other)
    return certificate.dual > other.dual if own == others == math.inf else own < others


def without_bounds(primal: float) -> Certificate:
    """A certificate that states the objective and proves nothing."""
    return Certificate(
        primal=primal,
        dual=-math.inf,
        gap=math.inf,
        relative_gap=math.inf,
        rounding_error=0.0,
        stationarity=math.inf,
        complementarity=math.inf,
        primal_infeasibility=0.0,
        dual_infeasibility=0.0,
        assumes_psd=False,
    )


def objective(form: Form, classifier: Classifier, margins: Margins) -> float:
    """The user's objective as computed, whether or not the classifier is feasible."""
    if form.linear:
        penalty = form.penalty.value(classifier.coefficients)
    else:
        square = max(squared_norm(form, classifier, margins).value, 0.0)
        penalty = form.penalty.factor * square / 2
    losses = 0.0 if form.hard else total_loss(form, margins.values)
    return form.lam * penalty + form.scale * (losses + _free_cost(form, classifier).value)


def uncertified(form: Form, classifier: Classifier, margins: Margins) -> Certificate:
    """What can be said of a model whose problem has no known dual: its objective."""
    infeasibility = _shortfall(form, margins)
    if form.constraints is not None:
        w = constrained_values(form, classifier, margins)[0]
        broken = form.constraints.violation(w, classifier.offset)
        infeasibility = max(infeasibility, broken)
    feasible = infeasibility <= _SOLVER_FEASIBILITY
    return replace(
        without_bounds(objective(form, classifier, margins) if feasible else math.inf),
        primal_infeasibility=infeasibility,
        assumes_psd=form.defects.sampled,
    )


def evaluate(form: Form, classifier: Classifier, margins: Margins, dual: DualPoint) -> Certificate:
    """The certificate of a classifier, given the dual point of step 1."""
    facts = _facts(form, classifier, margins, dual)

    classifier, margins = scaled_to_feasibility(form, classifier, margins)  # Step 2.
    primal = feasible_primal(form, classifier, margins)
    if _has_negative_norm(form, classifier, margins):
        return replace(facts, primal=objective(form, classifier, margins))

    near = primal or PrimalPoint(margins)  # Step 3.
    rows = _with_goals(form, near, dual)
    penalty = penalty_value(form, classifier, margins, near)
    of_penalty, stationarity = penalty_gap(form, classifier.coefficients, near, dual, penalty)
    free_cost = _free_cost(form, classifier, near.free_drift)
    facts = replace(facts, stationarity=stationarity)
    if primal is None:
        penalty = Bounded(math.inf, 0.0)
    elif _has_no_cost(form, classifier, primal):
        return replace(facts, primal=0.0, dual=0.0, gap=0.0, relative_gap=0.0, complementarity=0.0)

    def conjugate() -> Bounded:
        zero = Classifier.zero(form).coefficients
        return penalty_gap(form, zero, PrimalPoint(margins), dual, _NOTHING)[0]

    bounds = assemble(  # Step 4.
        facts, form.scale, rows, penalty, of_penalty, dual.shrinkage, conjugate, free_cost
    )

    if _is_worth_narrowing(form, bounds):  # Step 5.
        at_zero = kernel_conjugate(form, classifier, margins, dual, of_penalty)
        lower = _scaled_down(form.scale, _dual_objective(rows, at_zero, dual.shrinkage))
        bounds = replace(bounds, dual=max(bounds.dual, lower))
        if primal is not None and not form.hard and not len(form.affine):
            upper = kernel_objective(form, classifier, margins, free_cost, rows.floor)
            bounds = replace(bounds, primal=min(bounds.primal, upper))
    # At α = 0 the dual of a loss whose least value is 0 has no terms, and so no rounding.
    has_terms = dual.envelope.any() or rows.floor or form.q.any()
    return bounds if has_terms else replace(bounds, dual=0.0)


def _facts(form: Form, classifier: Classifier, margins: Margins, dual: DualPoint) -> Certificate:
    """A certificate that says how far the given points are from feasible, and has no bounds yet."""
    broken = max(_shortfall(form, margins), violation(form, classifier, margins))
    return replace(
        without_bounds(math.inf),
        primal_infeasibility=broken,
        dual_infeasibility=dual.imbalance,
        assumes_psd=form.defects.sampled,
    )


def _has_negative_norm(form: Form, classifier: Classifier, margins: Margins) -> bool:
    """Whether βᵀKβ < 0 for certain, which disproves what the bounds assume of the kernel."""
    if form.kernel.known_semidefinite:
        return False
    square = squared_norm(form, classifier, margins)
    return square.value < -square.error


def _with_goals(form: Form, primal: PrimalPoint, dual: DualPoint) -> RowSums:
    """The sums over the terms and the constraints. Each adds z·t to the dual.

    A constraint is a row with the goal −h and no loss. It adds ν·(h − Gw − Hu) to the gap.
    """
    z = dual.envelope
    rows = row_sums(form, primal.margins, z[: form.n])[0]
    if form.plain:
        return rows
    goals = np.append(form.goals, -form.affine.h)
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


def _is_worth_narrowing(form: Form, bounds: Certificate) -> bool:
    """Whether step 5 can help. It needs a matrix that is semidefinite off Σα = 0 too."""
    if form.linear or form.defects.conditional:
        return False
    of_errors = bounds.primal - bounds.dual - bounds.gap
    return of_errors > max(_WIDE * abs(bounds.primal), _SLIGHT * bounds.gap)


def _free_cost(form: Form, classifier: Classifier, drift: Floats | float = 0.0) -> Bounded:
    """q·u, for any u within `drift` of the classifier's. At most one entry of q is not 0."""
    q = form.q
    value = float(q @ classifier.free) if q.any() else 0.0
    return Bounded(value, rounding.gamma(1) * abs(value) + float(np.sum(q * drift)))


def assemble(
    facts: Certificate,
    scale: float,
    rows: RowSums,
    penalty: Bounded,
    of_penalty: Bounded,
    shrinkage: float,
    conjugate: Callable[[], Bounded],
    free_cost: Bounded = _NOTHING,
) -> Certificate:
    """Add up the terms, and round the bounds outward.

    Args:
        facts: A certificate whose fields other than the bounds are filled in.
        scale: The user's objective over the form's.
        penalty: R(w), or infinity if no feasible model is known.
        of_penalty: The penalty's term of the gap.
        shrinkage: How much smaller the feasible multipliers may be than those in `rows`.
        conjugate: Computes R*(v). It is needed only if the gap is large.
        free_cost: q·u.
    """
    objective, gap, dual = add_up(rows, penalty, of_penalty, shrinkage, free_cost)
    if not gap.value + gap.error + objective.error <= abs(objective.value) / 2 < math.inf:
        dual = _dual_objective(rows, conjugate(), shrinkage)  # The difference would cancel.
    return on_scale(facts, scale, objective, gap, dual, rows.gap)


def on_scale(
    facts: Certificate, scale: float, objective: Bounded, gap: Bounded, dual: float, of_rows: float
) -> Certificate:
    """The certificate with these bounds, times `scale`. `of_rows` is the rows' share of the gap."""
    dual = _scaled_down(scale, dual)
    primal = rounding.above(scale * objective.value, scale * objective.error)
    if not math.isfinite(primal):
        return replace(facts, dual=dual)
    if not math.isfinite(gap.value + gap.error):
        return replace(facts, primal=primal, dual=dual)
    return replace(
        facts,
        primal=primal,
        dual=dual,
        gap=scale * gap.value,
        relative_gap=scale * gap.value / abs(primal),
        rounding_error=rounding.widened(scale * (gap.error + rounding.gamma(4) * gap.value)),
        complementarity=scale * of_rows,
    )


def _dual_objective(rows: RowSums, conjugate: Bounded, shrinkage: float) -> float:
    """The dual objective from its own terms, rounded down. `conjugate` is R*(v)."""
    sizes = rows.dual_size + 2 * rows.floor + abs(conjugate.value)
    reach = rows.dual_error + conjugate.error + (shrinkage + rounding.COST_ERROR) * sizes
    return rounding.below(rows.dual - conjugate.value, reach)


def _scaled_down(scale: float, dual: float) -> float:
    """A lower bound on the user's scale."""
    return -math.inf if math.isnan(dual) else rounding.below(scale * dual)


def scaled_to_feasibility(
    form: Form, classifier: Classifier, margins: Margins
) -> tuple[Classifier, Margins]:
    """A hard-margin classifier scaled so that its smallest margin is about 1, if it can be."""
    least = float(margins.values[form.training].min())
    if not (form.hard and 0 < least < 1 - _SMALL_GROWTH):
        return classifier, margins
    return classifier.scaled(1 / least), margins.scaled(1 / least)


def _shortfall(form: Form, margins: Margins) -> float:
    """By how much the smallest margin is below 1, for a hard margin."""
    return max(1 - float(margins.values[form.training].min()), 0.0) if form.hard else 0.0


def _has_no_cost(form: Form, classifier: Classifier, primal: PrimalPoint) -> bool:
    """Whether the objective is exactly 0, which is optimal for a loss that is never negative."""
    loss = form.loss
    if form.hard or not (loss.corner is not None or loss == Squared()) or form.least_loss:
        return False
    priced = form.q != 0
    drift = np.broadcast_to(primal.free_drift, form.n_free)
    if np.any([form.least_free, classifier.free, drift], where=priced):
        return False  # q·u may be negative, or is positive.
    moves = classifier.coefficients.any() or np.any(primal.drift)
    if moves and (form.penalty.l1 or form.penalty.l2):
        return False
    margins = primal.margins
    counted = form.costs > 0
    if loss.value(margins.values[counted]).any():
        return False
    lowest = rounding.enclosure(margins.values, margins.error)[0]
    rows = np.flatnonzero(counted & ((lowest < form.corner) | (loss.corner is None)))
    if len(rows) == 0 or (moves and not form.linear):
        return len(rows) == 0
    # These rows lie at the corner to within rounding, so only exact arithmetic can tell.
    if np.any(primal.drift) or drift.any():
        return False
    if not moves and (goals := form.exact_goals):  # Terms that agree in these have one margin.
        alike = np.column_stack([form.E[rows], goals.high[rows], goals.low[rows]])
        rows = rows[np.unique(first_copies(alike))]
    exact = exact_margins(form, classifier, rows)
    return bool(np.all(exact == 1 if loss.corner is None else exact >= Fraction(loss.corner)))
