"""The verdict on a classifier and its multipliers, and each row's role. Neither is changed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from convexsvm.certificate import gap, special_cases
from convexsvm.certificate.dual_point import DualPoint, feasible_dual
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.margins import Margins, sharpen
from convexsvm.certificate.primal_point import (
    PrimalPoint,
    feasible_primal,
    relative_violation,
    scaled_to_feasibility,
    violation,
)
from convexsvm.certificate.witness import local_features
from convexsvm.kernels.monomials import Expansion
from convexsvm.numerics.arrays import EPS, Floats, Indices, dense_on_used_columns, read_only
from convexsvm.numerics.threads import linprog
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import defines, is_ramp

# Correctness: the violation that is allowed of a model with no certificate, which is not refined.
_SOLVER_FEASIBILITY = 1e-6
# Tuning: the rows that are not recomputed may take this share of the room that `tol` leaves.
_SHARE_OF_QUICK_ROWS = 0.8
# Tuning: a margin with a larger error is recomputed, since it would spoil the reported objective.
_LARGEST_MARGIN_ERROR = 1e-5


@dataclass(frozen=True, eq=False)
class Verdict:
    """A classifier and its multipliers, with the certificate that they earn.

    Attributes:
        classifier: w and b. They give the upper bound.
        margins: The classifier's margins on the training rows.
        multipliers: They give the lower bound.
        dual: The exactly feasible point that they stand for. None if the problem has no known dual.
        certificate: The two bounds.
        offset_range: Every b within this distance of the classifier's is as good.
        expansion: In a finished solution, the classifier as a polynomial, if it was judged on a
            kernel's monomials and not on the problem's own form.
    """

    classifier: Classifier
    margins: Margins
    multipliers: Floats
    dual: DualPoint | None
    certificate: Certificate
    offset_range: float = 0.0
    expansion: Expansion | None = None

    @property
    def proven_gap(self) -> float:
        """The smallest tolerance that the certificate proves."""
        return gap.proven_gap(self.certificate)

    def beats(self, other: Verdict | None) -> bool:
        """Whether this has the smaller proven gap or, if neither has one, the higher `dual`."""
        return other is None or gap.is_tighter(self.certificate, other.certificate)


def judge(
    form: Form,
    classifier: Classifier,
    margins: Margins,
    multipliers: Floats,
    low: Floats | None = None,
) -> Verdict:
    """The verdict on a classifier, given its margins, and on any multipliers.

    Args:
        low: Each multiplier's digits beyond float64, if they are known.
    """
    with np.errstate(all="ignore"):  # An overflow only makes a bound infinite.
        dual = feasible_dual(form, multipliers, low) if form.certifiable else None
    certificate = _certificate(form, classifier, margins, dual)
    return Verdict(classifier, margins, multipliers, dual, certificate)


def rejudged(form: Form, verdict: Verdict, classifier: Classifier, margins: Margins) -> Verdict:
    """The verdict on another classifier, or on better margins, with the same multipliers."""
    certificate = _certificate(form, classifier, margins, verdict.dual)
    return replace(verdict, classifier=classifier, margins=margins, certificate=certificate)


@np.errstate(all="ignore")
def _certificate(
    form: Form, classifier: Classifier, margins: Margins, dual: DualPoint | None
) -> Certificate:
    """The bounds, and how far the two points were from feasible. With no dual, there is only P."""
    broken = (violation if dual else relative_violation)(form, classifier, margins)
    if dual is not None:
        bounds = _bounds(form, *scaled_to_feasibility(form, classifier, margins), dual)
    elif broken <= _SOLVER_FEASIBILITY:
        bounds = gap.without_bounds(gap.objective(form, classifier, margins))
    else:
        bounds = gap.without_bounds(math.inf)
    return replace(
        bounds,
        primal_infeasibility=broken,
        dual_infeasibility=dual.imbalance if dual else 0.0,
        assumes_psd=form.defects.sampled,
    )


def _bounds(form: Form, classifier: Classifier, margins: Margins, dual: DualPoint) -> Certificate:
    """Those of the duality gap, unless its premise fails, or a bound is known to be exactly 0."""
    if special_cases.has_negative_norm(form, classifier, margins):
        return gap.without_bounds(gap.objective(form, classifier, margins))
    primal = feasible_primal(form, classifier, margins)
    primal = primal or PrimalPoint(classifier, margins, margins, feasible=False)
    bounds = gap.evaluate(form, primal, dual)
    if primal.feasible and special_cases.has_no_cost(form, primal):
        no_gap = replace(bounds, gap=0.0, relative_gap=0.0, rounding_error=0.0, complementarity=0.0)
        return replace(no_gap, primal=0.0, dual=0.0)
    return replace(bounds, dual=0.0) if special_cases.dual_is_zero(form, dual) else bounds


def sharpened(form: Form, verdict: Verdict, tol: float) -> Verdict:
    """The same point judged again with more precise margins, if their errors could matter."""
    rows = _rows_worth_sharpening(form, verdict, tol)
    if len(rows) == 0:
        return verdict
    margins = sharpen(form, verdict.classifier, verdict.margins, rows)
    return rejudged(form, verdict, verdict.classifier, margins)


def _rows_worth_sharpening(form: Form, verdict: Verdict, tol: float) -> Indices:
    """The rows whose errors keep the two bounds from coming within `tol` of each other."""
    certificate, margins = verdict.certificate, verdict.margins
    if verdict.dual is None or certificate.proves(tol):
        return np.zeros(0, np.intp)
    wanted = verdict.dual.envelope[: form.n] != 0
    if certificate.gap - certificate.rounding_error <= tol * abs(certificate.primal) < math.inf:
        wanted |= (form.costs > 0) & (margins.values - margins.error <= form.corner)
        wanted[_harmless_rows(form, verdict, tol)] = False
        wanted[form.anchors] = True
    else:  # No precision would prove this point.
        wanted &= margins.error > _LARGEST_MARGIN_ERROR
    already_sharp = margins.error <= EPS * np.abs(margins.values) + 1e-3 * margins.resolution
    return np.flatnonzero(wanted & ~already_sharp)


def _harmless_rows(form: Form, verdict: Verdict, tol: float) -> Indices:
    """Rows away from the corner whose errors, all together, still leave room for a proof.

    Rounding widens the bounds, and each row is blamed for a share of that: its multiplier times its
    error. At the corner the loss is uncertain too, so there it is the row's cost times its error.
    """
    certificate, margins = verdict.certificate, verdict.margins
    at_corner = np.abs(margins.values - form.corner) <= margins.error
    slopes = np.abs(verdict.multipliers[: form.n])
    if is_ramp(form.loss) and not form.hard:
        slopes = np.where(at_corner, form.multiplier_range[1], slopes)
    blame = slopes * margins.error
    widening = certificate.primal - certificate.dual - certificate.gap
    room = _SHARE_OF_QUICK_ROWS * (tol * abs(certificate.primal) - certificate.gap)
    rows = np.flatnonzero(~at_corner)
    rows = rows[np.argsort(blame[rows])]
    with np.errstate(all="ignore"):  # If the bounds are infinite, no row is harmless.
        return np.compress(np.cumsum(blame[rows]) / blame.sum() * widening < room, rows)


# Each row's role, and whether other multipliers would give it another


WIDEST_BAND = 0.1  # However rough a solution is, a row further off is not on the margin.
NOT_UNIQUE = (
    "α is not unique: the rows on the margin are linearly dependent. Other multipliers, perhaps "
    "with other support vectors, give the same model."
)
_MOST_ROWS = 200  # Tuning: with more on the margin, the test would take longer than the solve.


@dataclass(frozen=True, eq=False)
class Support:
    """Row numbers of the input, in ascending order. Rows of weight 0 are in none of them.

    No threshold decides which α are 0: refinement puts them exactly on their bounds. Whether α is
    unique is tested, for `Solution.notes`, with the hinge or a hard margin, no constraints and up
    to 200 rows on the margin.

    Attributes:
        indices: The support vectors: rows with α ≠ 0.
        on_margin: Rows with margin 1, or at the loss's own corner, whatever their α. That is the
            margin ρ in a ν problem, and the edge of the tube in regression.
        violators: Rows with a margin below that, or outside the tube.
        dense: Whether the loss is nowhere flat, so that α is dense by nature and nearly every
            row is a support vector.
    """

    indices: Indices
    on_margin: Indices
    violators: Indices
    dense: bool

    def __len__(self) -> int:
        return len(self.indices)


def find_support(form: Form, verdict: Verdict) -> Support:
    """Sort the rows by role. A margin counts as 1 within the accuracy that the solution shows."""
    a = verdict.multipliers[: form.n]
    margins = verdict.margins
    excess = margins.values - form.corner
    accuracy = 0.0
    if is_ramp(form.loss):
        # A row breaks complementary slackness by the lesser of two errors: its margin's distance
        # from the corner, and its multiplier's from the bound that such a margin calls for.
        unmet = np.where(excess > 0, a, form.multiplier_range[1] - a) / (a.max() or 1.0)
        accuracy = float(np.minimum(np.abs(excess), unmet * form.margin_unit).max())
    band = min(2 * accuracy, WIDEST_BAND * form.margin_unit)
    tolerance = band + margins.error + 16 * margins.resolution
    weighted = form.costs > 0

    def rows(of_terms: Floats) -> Indices:
        return read_only(np.flatnonzero(form.by_row(of_terms) != 0))

    return Support(
        indices=rows(form.y * a),
        on_margin=rows(weighted & (np.abs(excess) <= tolerance)),
        violators=rows(weighted & (excess < -tolerance)),
        dense=nowhere_flat(form),
    )


def nowhere_flat(form: Form) -> bool:
    """Whether the loss has a slope at every margin tried, so that no multiplier is 0."""
    loss = form.loss
    if loss.corner is not None or not defines(loss, "subgradient"):
        return False
    return bool(loss.subgradient(np.linspace(-3.05, 3.05, 62) * form.margin_unit).all())


def has_other_multipliers(form: Form, a: Floats, on_margin: Indices) -> bool:
    """Whether multipliers other than the optimal `a` are found to be optimal too.

    Only the rows on the margin have any freedom. A change δ to their multipliers keeps the optimum
    if Σδᵢyᵢφ(xᵢ) = 0, if Σδᵢyᵢ = 0 where there is an intercept, and if none leaves its bounds.

    It looks only at the hinge or a hard margin, with the ℓ₂ penalty and no constraints.
    """
    from scipy import linalg

    plain = form.is_l2_hinge and form.plain_margins and form.constraints is None
    if not plain or not 0 < len(on_margin) <= _MOST_ROWS:
        return False
    effects = _effects(form, on_margin)
    sizes = np.abs(effects).max(axis=1, keepdims=True)
    effects = effects / np.where(sizes == 0, 1.0, sizes)
    if effects.shape[0] > effects.shape[1]:
        effects = np.asarray(np.linalg.qr(effects, mode="r"))
    changes = linalg.null_space(effects, rcond=1e-13)
    if changes.shape[1] == 0:
        return False
    # +1 for a multiplier that can only rise, −1 for one that can only fall, and otherwise 0.
    at_most = a[on_margin] >= (1 - 1e-12) * form.multiplier_range[1][on_margin]
    ways = np.where(a[on_margin] == 0, 1.0, 0.0) - at_most
    inward = (ways[:, None] * changes)[ways != 0]
    if len(inward) == 0 or np.linalg.matrix_rank(inward, tol=1e-9) < changes.shape[1]:
        return True  # Some change moves only those that are strictly inside their bounds.
    # Otherwise ask for a change that takes the rest inward by a total of 1.
    found = linprog(
        np.zeros(changes.shape[1]),
        A_ub=-inward,
        b_ub=np.zeros(len(inward)),
        A_eq=inward.sum(axis=0, keepdims=True),
        b_eq=[1.0],
        bounds=(None, None),
    )
    return bool(found.success)


def _effects(form: Form, rows: Indices) -> Floats:
    """A column for each row: what its multiplier adds to w, in any basis, and to Σα."""
    if form.kernel.separates_distinct_points:  # Then only copies of a point are dependent.
        originals = form.originals[rows]
        on_w = np.unique(originals)[:, None] == originals
    elif (features := local_features(form, rows)) is None:
        on_w = form.gram().block(rows, rows)
    else:
        on_w = dense_on_used_columns(features, features[:0])[0].T
    return np.asarray(np.vstack([on_w, np.full(len(rows), form.intercept)]) * form.y[rows])
