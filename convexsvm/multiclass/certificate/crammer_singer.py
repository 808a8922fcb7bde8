"""Crammer–Singer's part of the duality gap of gap.py, and each row's role.

Problem
    Row i's loss is the largest of its violations vⱼ = [j ≠ y] + fⱼ(x) − f_y(x). That is the most
    that p·v can be for a distribution p. So the row's term of the gap is Σⱼpⱼ·(max v − vⱼ), which
    is 0 if p has mass only on the classes that attain the loss.

Steps
    1. Enclose each vⱼ between two floats. The label's is exactly 0.
    2. The loss lies between the largest lower end and the largest upper end.
    3. The term rises with each pⱼ and each *shortfall* max v − vⱼ, so take both at their largest.
"""

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.sums import Bounded
from convexsvm.certificate.support import WIDEST_BAND, Support
from convexsvm.multiclass.certificate.gap import DualPoint, bounds_from, scores_and_errors
from convexsvm.multiclass.problem import CrammerSingerForm
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, read_only, row_maxima

# Tuning: a margin counts as 1 if this many roundings of each entry of Θ could make it so.
_ROUNDINGS = 16


@np.errstate(all="ignore")  # An overflow ends as an infinite bound.
def certify(form: CrammerSingerForm, theta: Floats, residuals: Floats) -> Certificate:
    """The bounds on the optimum from this Θ and the dual point with these residuals q − p."""
    residuals = residuals[form.weighted_rows]
    form = form.weighted_only()
    return bounds_from(form, theta, residuals, _Violations(form, theta))


class _Violations:
    """The `RowTerms` of a Crammer–Singer model."""

    weight_error = 0.0
    temperature = 1.0

    def __init__(self, form: CrammerSingerForm, theta: Floats) -> None:
        self._form = form
        scores, of_scores = scores_and_errors(form, theta)  # Step 1.
        v = form.violations(scores)
        errors = of_scores + form.at_labels(of_scores) + rounding.gamma(2) * (np.abs(v) + 1)
        lowest, highest = rounding.enclosure(v, errors * (1 - form.targets))

        losses, most = row_maxima(v), row_maxima(highest)  # Step 2.
        reach = np.maximum(most - losses, losses - row_maxima(lowest))
        total = self._mean(losses)
        self.loss = Bounded(total.value, total.error + float(form.shares @ reach))

        self._shortfalls = losses[:, None] - v
        self._shortfall_errors = (most - losses)[:, None] + (v - lowest)
        self.mobility = 1 / (1 + row_maxima(self._shortfalls))

    def gap(self, dual: DualPoint) -> Bounded:
        """Step 3: Σπᵢ·Σⱼp*ᵢⱼ·(max vᵢ − vᵢⱼ)."""
        terms, more = np.empty((2, len(self.mobility)))
        for rows in self._form.row_groups():
            p, rise = self._form.targets[rows] - dual.residuals[rows], dual.rise[rows]
            shortfalls, errors = self._shortfalls[rows], self._shortfall_errors[rows]
            terms[rows] = (p * shortfalls).sum(axis=1)
            more[rows] = (rise * shortfalls + (p + rise) * errors).sum(axis=1)
        at_p = self._mean(terms)
        # Each product has the roundings of its two factors, its own, and those of the row's sum.
        own = rounding.gamma(self._form.shape[1] + 3) * at_p.value
        return Bounded(at_p.value, at_p.error + own + float(self._form.shares @ more))

    def _mean(self, terms: Floats) -> Bounded:
        """Σπᵢ·terms[i], of which none is negative."""
        value = compensated.dot(self._form.shares, terms)
        return Bounded(value, rounding.compensated_error(value, value, len(terms)))


@np.errstate(all="ignore")  # A row of weight 0 may overflow.
def find_support(form: CrammerSingerForm, theta: Floats, residuals: Floats) -> Support:
    """Sort the rows by role. A margin counts as 1 within the accuracy that the solution shows."""
    weighted = form.shares > 0
    v = form.violations(form.scores(theta))
    excess = -np.where(form.targets > 0, -np.inf, v).max(axis=1)  # The margin less 1.
    a = form.at_labels(residuals)[:, 0]
    # As for two classes, a row breaks complementary slackness by the lesser of two errors.
    unmet = np.where(excess > 0, a, 1 - a) / (a.max() or 1.0)
    accuracy = float(np.minimum(np.abs(excess), unmet)[weighted].max())
    tolerance = min(2 * accuracy, WIDEST_BAND) + _ROUNDINGS * form.resolution(theta)
    return Support(
        indices=read_only(np.flatnonzero(weighted & (a > 0))),
        on_margin=read_only(np.flatnonzero(weighted & (np.abs(excess) <= tolerance))),
        violators=read_only(np.flatnonzero(weighted & (excess < -tolerance))),
        dense=False,
    )
