"""The duality gap: how far a model can be from the optimum, with every rounding counted.

Row j has a point φⱼ, a sign yⱼ, a cost cⱼ and a multiplier aⱼ, as in problem/form.py. The penalty
is R(w) = l1·‖w‖₁ + ½·l2·‖w‖², and a star marks a convex conjugate. The two objectives are

    primal   P = R(w) + Σ cⱼℓ(mⱼ),              where mⱼ = yⱼ(w·φⱼ + b),
    dual     D = −R*(v) − Σ cⱼℓ*(−aⱼ/cⱼ),       where v = Σ aⱼyⱼφⱼ, and Σ aⱼyⱼ = 0.

By weak duality, D ≤ optimum ≤ P. Near the optimum P − D would cancel, so it is rearranged. The last
equation makes Σ aⱼmⱼ = v·w. Add that and take it away again:

    P − D = [R(w) + R*(v) − v·w] + Σ [cⱼℓ(mⱼ) + cⱼℓ*(−aⱼ/cⱼ) + aⱼmⱼ].
             the penalty's term        row j's term

By the Fenchel–Young inequality no term is negative. In the usual SVM, the penalty's is ½‖w − v‖²,
and a row's is aⱼ(mⱼ − 1) outside the margin and (cⱼ − aⱼ)(1 − mⱼ) inside it. So the gap is 0
exactly where the KKT conditions hold. The penalty's term measures stationarity, and the rows'
measure complementary slackness.

All this holds only at exactly feasible points, which floats seldom are. So `evaluate` is given the
floats, and how near to them such points are known to lie:

    `PrimalPoint`   a feasible w is (1 + `growth`) times the given one, plus at most `drift`.
                    The errors of its `margins` cover both models. `measured` is the given one's
    `DualPoint`     each feasible aⱼ is the `envelope`'s, less a share of at most `shrinkage`

The `radius` of each bounds how far that moves w or v.

Every number that `evaluate` computes is `Bounded`, a value and its greatest error. The steps are:

1. The rows: their losses, and their terms of the gap (`row_sums`, which leads to sums.py).
2. The penalty R(w) (`penalty_value`).
3. The penalty's term of the gap (`penalty_gap`).
4. Add these up, and round outward: P upward, and D = P − gap downward (`assemble`).

rounding.py derives the error of each operation. There, gamma(k) is the relative error of k
roundings, and EPS is that of two. special_cases.py adds what other problems need, and a second
lower bound for a kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from convexsvm.certificate import rounding, special_cases
from convexsvm.certificate.dual_point import DualPoint
from convexsvm.certificate.margins import Margins, kernel_distance, squared_norm
from convexsvm.certificate.primal_point import PrimalPoint
from convexsvm.certificate.sums import (
    Bounded,
    RowSums,
    add_up,
    dual_objective,
    hinge_sums,
    loss_sums,
)
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import SquaredHinge, SquaredShortfall, is_ramp, weighted

# Tuning: if the triangle inequality puts ‖w − v‖² below this share of the penalty, it is not worth
# a pass over the kernel matrix.
_NEGLIGIBLE = 1e-13
_ZERO = Bounded(0.0, 0.0)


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


def evaluate(form: Form, primal: PrimalPoint, dual: DualPoint) -> Certificate:
    """The bounds on the optimum that these two points prove, by the steps of the header."""
    rows = row_sums(form, primal.margins, dual.envelope[: form.n])  # Step 1.
    rows = special_cases.with_goals(form, rows, primal, dual)
    cost_of_u = special_cases.cost_of_u(form, primal)

    penalty = penalty_value(form, primal)  # Step 2.
    of_penalty, stationarity = penalty_gap(form, primal, dual, penalty)  # Step 3.

    def conjugate() -> Bounded:
        """R*(v), which is the penalty's term at w = 0."""
        origin = PrimalPoint(Classifier.zero(form), primal.measured, primal.measured)
        return penalty_gap(form, origin, dual, _ZERO)[0]

    if not primal.feasible:  # Such a model gives no upper bound.
        penalty = Bounded(math.inf, 0.0)
    facts = replace(without_bounds(math.inf), stationarity=stationarity)
    bounds = assemble(  # Step 4.
        facts, form.scale, rows, penalty, of_penalty, dual.shrinkage, conjugate, cost_of_u
    )
    second = special_cases.dual_from_scores(form, primal, dual, rows, of_penalty)
    return replace(bounds, dual=max(bounds.dual, second))


# Step 1: the rows


def row_sums(form: Form, margins: Margins, a: Floats) -> RowSums:
    """The sums over the rows, for multipliers `a` in their box."""
    squared = type(form.loss) in (SquaredHinge, SquaredShortfall)
    if not (squared or is_ramp(form.loss)):
        return loss_sums(form, margins.values, margins.error, a)
    if form.hard:  # It has no loss. Its term is a(m − 1), like that of a row outside the margin.
        costs = np.zeros(form.n)
    elif squared:
        costs = form.costs
    else:  # A `Ramp` is a hinge of any slope. The bound on a is the cost times that slope.
        costs = form.multiplier_range[1]
    return hinge_sums(margins.values, margins.error, a, costs, float(form.corner), squared)


# Steps 2 and 3: the penalty


def penalty_value(form: Form, primal: PrimalPoint) -> Bounded:
    """R(w), with an error that covers the feasible model's too."""
    l1, l2 = form.penalty.l1, form.penalty.l2
    value = error = 0.0
    if l1:
        sizes = np.abs(primal.classifier.coefficients)
        value = l1 * compensated.dot(sizes, np.ones(len(sizes)))
        error = primal.growth * value + l1 * float(np.sum(primal.drift))
    if l2:
        square = squared_norm(form, primal.classifier, primal.measured)
        norm = math.sqrt(max(square.value, 0.0) + square.error)
        value += l2 * max(square.value, 0.0) / 2
        error += l2 * (square.error / 2 + _half_square_error(norm, primal.radius(norm)))
    return Bounded(value, error + rounding.gamma(4) * value)


def _half_square_error(length: float, reach: float) -> float:
    """The most that ½‖x‖² changes by, if x has this length and moves by `reach`."""
    return reach * (length + reach / 2)


def penalty_gap(
    form: Form, primal: PrimalPoint, dual: DualPoint, penalty: Bounded
) -> tuple[Bounded, float]:
    """R(w) + R*(v) − v·w, and the distance from v to R's subgradients at w. `penalty` is R(w)."""
    if not form.linear:
        return _kernel_penalty_gap(form, primal, dual, penalty)
    w = primal.classifier.coefficients
    drift = primal.drift + primal.growth * np.abs(w)
    return linear_penalty_gap(form.penalty.l1, form.penalty.l2, w, drift, dual.v, dual.v_error)


def linear_penalty_gap(
    l1: float, l2: float, w: Floats, drift: Floats | float, v: Floats, v_error: Floats
) -> tuple[Bounded, float]:
    """`penalty_gap` for any w within `drift` of the given one, and any v within `v_error`.

    Split v into `inside`, which is v clipped to ±l1, and the rest. Then R*(v) is ‖rest‖²/(2·l2),
    and the term is a sum of two that are not negative:

        Σ (l1·|wⱼ| − insideⱼ·wⱼ) + ‖l2·w − rest‖²/(2·l2).

    With no ℓ₂ penalty, a feasible v has no rest, and only the first is left.
    """
    inside, sizes = np.clip(v, -l1, l1), np.abs(w)
    value = float((l1 * sizes - inside * w).sum())
    error = l1 * float((EPS * sizes + 2 * drift).sum())
    if l2:
        miss = np.abs(l2 * w - (v - inside))
        reach = v_error + l2 * drift + EPS * (l2 * sizes + np.abs(v))  # The error of each miss.
        value += float(miss @ miss) / (2 * l2)
        error += float(reach @ (miss + reach / 2)) / l2
    else:
        error += float(v_error @ sizes)
    nearest_subgradient = np.where(w == 0, inside, l1 * np.sign(w) + l2 * w)
    stationarity = float(np.linalg.norm(v - nearest_subgradient))
    return Bounded(value, error + rounding.gamma(len(w) + 4) * value), stationarity


def _kernel_penalty_gap(
    form: Form, primal: PrimalPoint, dual: DualPoint, penalty: Bounded
) -> tuple[Bounded, float]:
    """`penalty_gap` with a kernel: ½‖w − v‖², where w = Σβⱼφⱼ and v = Σαⱼφⱼ."""
    beta, alpha = primal.classifier.coefficients, dual.coefficients(form)
    distance = kernel_distance(form, beta, alpha, _NEGLIGIBLE * penalty.value)
    norm = math.sqrt(2 * (penalty.value + penalty.error))  # At least ‖w‖.
    # The distance between the feasible points differs from the computed one by at most this.
    reach = distance.error + primal.radius(norm) + dual.radius(form)
    term = Bounded(distance.value * distance.value / 2, _half_square_error(distance.value, reach))
    value, error = special_cases.with_kernel_defects(form, term, primal, alpha, distance, reach)
    return Bounded(value, error + rounding.gamma(4) * value), distance.value


# Step 4: the bounds


def assemble(
    facts: Certificate,
    scale: float,
    rows: RowSums,
    penalty: Bounded,
    of_penalty: Bounded,
    shrinkage: float,
    conjugate: Callable[[], Bounded],
    cost_of_u: Bounded = _ZERO,
) -> Certificate:
    """Add up the terms, and round the bounds outward.

    Args:
        facts: A certificate whose fields other than the bounds are filled in.
        scale: The user's objective over the form's.
        penalty: R(w), or infinity if no feasible model is known.
        of_penalty: The penalty's term of the gap.
        shrinkage: How much smaller, relatively, the feasible multipliers may be than the rows'.
        conjugate: Computes R*(v). It is needed only if the gap is large.
        cost_of_u: q·u, which only the ν problems have.
    """
    objective, gap, dual = add_up(rows, penalty, of_penalty, shrinkage, cost_of_u)
    if not gap.value + gap.error + objective.error <= abs(objective.value) / 2 < math.inf:
        dual = dual_objective(rows, conjugate(), shrinkage)  # Here P − gap is what would cancel.
    return on_scale(facts, scale, objective, gap, dual, rows.gap)


def on_scale(
    facts: Certificate, scale: float, objective: Bounded, gap: Bounded, dual: float, of_rows: float
) -> Certificate:
    """The certificate with these bounds, times `scale`. `of_rows` is the rows' share of the gap."""
    dual = -math.inf if math.isnan(dual) else rounding.below(scale * dual)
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


# P alone, as it is reported


def objective(form: Form, classifier: Classifier, margins: Margins) -> float:
    """The user's objective with no bound on its error, whether or not the model is feasible."""
    if form.linear:
        penalty = form.penalty.value(classifier.coefficients)
    else:
        square = max(squared_norm(form, classifier, margins).value, 0.0)
        penalty = form.penalty.factor * square / 2
    losses = 0.0 if form.hard else total_loss(form, margins.values)
    return form.lam * penalty + form.scale * (losses + classifier.cost_of_u(form))


def total_loss(form: Form, margins: Floats) -> float:
    """Σcⱼℓ(mⱼ), for a soft margin."""
    with np.errstate(over="ignore"):
        return float(weighted(form.loss.value(margins), form.costs).sum())
