"""When Crammer–Singer's engines stop, and the model that they then hand to the certificate."""

import math

import numpy as np

from convexsvm.multiclass.problem import CrammerSingerForm
from convexsvm.numerics.arrays import Floats, row_maxima

# Tuning.
_SPARE = 1e-3  # The gap that is aimed for, over the tolerance. It sets the support vectors apart.
_ROUNDING_GAP = 1e-15
_COST_HEADROOM = 4.0  # A cost above this many times the multipliers acts as a hard margin.
_ROUNDINGS = 4  # The error in a violation, over its resolution.
_NOTICEABLE = 0.1  # A change in the objective, over the tolerance.


def target_gap(tol: float) -> float:
    """The `relative_gap` at which an engine has nothing more to do."""
    return max(_SPARE * tol, _ROUNDING_GAP)


def relative_gap(
    form: CrammerSingerForm, theta: Floats, residuals: Floats, *, implied: bool = False
) -> float:
    """An estimate of the certificate's gap, once `growth` has had its turn.

    A cost far above every multiplier would magnify errors that `growth` removes, so it is lowered.
    The imbalance stands in for the price of removing it. `implied` says that W is the one that the
    residuals imply, so that the penalty's term is 0.
    """
    v = form.violations(form.scores(theta))
    losses = row_maxima(v)
    shortfalls = np.maximum((losses - form.resolution(theta))[:, None] - v, 0.0)
    largest = float((form.shares * row_maxima(residuals)).max()) or math.inf
    kept = np.minimum(_COST_HEADROOM * largest / form.shares, 1.0)
    p = kept[:, None] * form.targets - residuals
    gap = (form.shares @ (p * shortfalls)).sum()
    if form.intercept:
        gap += np.abs(form.shares @ residuals).sum()
    if not implied:
        gap += form.penalty(theta - form.row_sum(residuals) / (2 * form.lam))
    return float(gap / (form.shares @ (kept * losses) + form.penalty(theta)))


def growth(form: CrammerSingerForm, theta: Floats, residuals: Floats, tol: float) -> float:
    """1, or a factor for Θ that lifts the margins clear of 1, if that lowers the objective enough.

    With a huge cost, a margin that is just under 1 has a loss that dwarfs the penalty.
    """
    errors = _ROUNDINGS * form.resolution(theta)[:, None] * (1 - form.targets)
    scores, penalty = form.scores(theta), form.penalty(theta)

    def losses(factor: float) -> Floats:
        return row_maxima(form.violations(factor * scores) + errors)

    before, lossless = losses(1.0), row_maxima(residuals) < 1 / _COST_HEADROOM
    shortfall = float(before[lossless].max(initial=0.0))
    larger = 1 / (1 - shortfall) if shortfall < 1 else 1.0
    after = form.shares @ losses(larger) + larger**2 * penalty
    return larger if after < (1 - _NOTICEABLE * tol) * (form.shares @ before + penalty) else 1.0
