"""Judging a classifier and its multipliers. Nothing here changes either of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from convexsvm.certificate import gap
from convexsvm.certificate.dual_point import DualPoint, feasible_dual
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.gap_terms import row_sums
from convexsvm.certificate.margins import Margins, sharpen
from convexsvm.kernels.monomials import Expansion
from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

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
    if not form.certifiable:
        certificate = gap.uncertified(form, classifier, margins)
        return Verdict(classifier, margins, multipliers, None, certificate)
    with np.errstate(all="ignore"):  # An overflow only makes a bound infinite.
        dual = feasible_dual(form, multipliers, low)
        certificate = gap.evaluate(form, classifier, margins, dual)
    return Verdict(classifier, margins, multipliers, dual, certificate)


def rejudged(form: Form, verdict: Verdict, classifier: Classifier, margins: Margins) -> Verdict:
    """The verdict on another classifier, or on better margins, with the same multipliers."""
    if verdict.dual is None:
        certificate = gap.uncertified(form, classifier, margins)
    else:
        with np.errstate(all="ignore"):
            certificate = gap.evaluate(form, classifier, margins, verdict.dual)
    return replace(verdict, classifier=classifier, margins=margins, certificate=certificate)


def sharpened(form: Form, verdict: Verdict, tol: float) -> Verdict:
    """The same point judged again with more precise margins, if their errors could matter."""
    rows = _rows_worth_sharpening(form, verdict, tol)
    if len(rows) == 0:
        return verdict
    margins = sharpen(form, verdict.classifier, verdict.margins, rows)
    return rejudged(form, verdict, verdict.classifier, margins)


def _rows_worth_sharpening(form: Form, verdict: Verdict, tol: float) -> Indices:
    """The rows whose errors keep the two bounds from coming within `tol` of each other."""
    certificate = verdict.certificate
    margins = verdict.margins
    if verdict.dual is None or certificate.proves(tol):
        return np.zeros(0, np.intp)
    a = verdict.dual.envelope[: form.n]
    allowed = tol * abs(certificate.primal)
    wanted = (a != 0) & (margins.error > _LARGEST_MARGIN_ERROR)
    if certificate.gap - certificate.rounding_error <= allowed < math.inf:
        with np.errstate(all="ignore"):
            effects = row_sums(form, margins, a)[1]
        at_corner = np.abs(margins.values - form.corner) <= margins.error
        wanted |= (effects > allowed / form.scale / (100 * form.n)) | at_corner
        wanted[form.anchors] = True
        # Each row keeps the bounds apart by about its multiplier times its error, or a few times
        # that. The rows that do least harm stay as they are.
        harm = np.abs(a) * margins.error
        apart = (certificate.primal - certificate.dual - certificate.gap) / form.scale
        with np.errstate(all="ignore"):
            harm *= np.fmax((apart - effects.sum()) / harm.sum(), 1.0) * ~wanted
        room = _SHARE_OF_QUICK_ROWS * max(allowed - certificate.gap, 0.0) / form.scale
        mildest_first = np.argsort(harm)
        wanted[mildest_first[np.cumsum(harm[mildest_first]) > room]] = True
    already_sharp = margins.error <= EPS * np.abs(margins.values) + 1e-3 * margins.resolution
    return np.flatnonzero(wanted & ~already_sharp)
