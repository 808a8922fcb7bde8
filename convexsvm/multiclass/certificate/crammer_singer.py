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
from convexsvm.multiclass.problem import CrammerSingerInstance
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, read_only

# Tuning: a margin counts as 1 if this many roundings of each entry of Θ could make it so.
_ROUNDINGS = 16


@np.errstate(all="ignore")  # An overflow ends as an infinite bound.
def certify(instance: CrammerSingerInstance, theta: Floats, residuals: Floats) -> Certificate:
    """The bounds on the optimum from this Θ and the dual point with these residuals q − p."""
    residuals = residuals[instance.weighted_rows]
    instance = instance.weighted_only()
    return bounds_from(instance, theta, residuals, _Violations(instance, theta))


class _Violations:
    """The `RowTerms` of a Crammer–Singer model."""

    weight_error = 0.0
    temperature = 1.0

    def __init__(self, instance: CrammerSingerInstance, theta: Floats) -> None:
        self._instance = instance
        scores, of_scores = scores_and_errors(instance, theta)  # Step 1.
        v = instance.violations(scores)
        errors = of_scores + instance.at_labels(of_scores) + rounding.gamma(2) * (np.abs(v) + 1)
        lowest, highest = rounding.enclosure(v, errors * (1 - instance.targets))

        losses, most = v.max(axis=1), highest.max(axis=1)  # Step 2.
        reach = np.maximum(most - losses, losses - lowest.max(axis=1))
        total = self._mean(losses)
        self.loss = Bounded(total.value, total.error + float(instance.shares @ reach))

        self._shortfalls = losses[:, None] - v
        self._shortfall_errors = (most - losses)[:, None] + (v - lowest)
        self.mobility = 1 / (1 + self._shortfalls.max(axis=1))

    def gap(self, dual: DualPoint) -> Bounded:
        """Step 3: Σπᵢ·Σⱼp*ᵢⱼ·(max vᵢ − vᵢⱼ)."""
        terms, more = np.empty((2, len(self.mobility)))
        for rows in self._instance.row_groups():
            p, rise = self._instance.targets[rows] - dual.residuals[rows], dual.rise[rows]
            shortfalls, errors = self._shortfalls[rows], self._shortfall_errors[rows]
            terms[rows] = (p * shortfalls).sum(axis=1)
            more[rows] = (rise * shortfalls + (p + rise) * errors).sum(axis=1)
        at_p = self._mean(terms)
        # Each product has the roundings of its two factors, its own, and those of the row's sum.
        own = rounding.gamma(self._instance.shape[1] + 3) * at_p.value
        return Bounded(at_p.value, at_p.error + own + float(self._instance.shares @ more))

    def _mean(self, terms: Floats) -> Bounded:
        """Σπᵢ·terms[i], of which none is negative."""
        value = compensated.dot(self._instance.shares, terms)
        return Bounded(value, rounding.compensated_error(value, value, len(terms)))


@np.errstate(all="ignore")  # A row of weight 0 may overflow.
def find_support(instance: CrammerSingerInstance, theta: Floats, residuals: Floats) -> Support:
    """Sort the rows by role. A margin counts as 1 within the accuracy that the solution shows."""
    weighted = instance.shares > 0
    v = instance.violations(instance.scores(theta))
    excess = -np.where(instance.targets > 0, -np.inf, v).max(axis=1)  # The margin less 1.
    a = instance.at_labels(residuals)[:, 0]
    # As for two classes, a row breaks complementary slackness by the lesser of two errors.
    unmet = np.where(excess > 0, a, 1 - a) / (a.max() or 1.0)
    accuracy = float(np.minimum(np.abs(excess), unmet)[weighted].max())
    tolerance = min(2 * accuracy, WIDEST_BAND) + _ROUNDINGS * instance.resolution(theta)
    return Support(
        indices=read_only(np.flatnonzero(weighted & (a > 0))),
        on_margin=read_only(np.flatnonzero(weighted & (np.abs(excess) <= tolerance))),
        violators=read_only(np.flatnonzero(weighted & (excess < -tolerance))),
        dense=False,
    )
