"""The general Newton engine's `Line`, with every sum over rows taken on the blocks."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from convexsvm.blocks.multipliers import AfterUpdates
from convexsvm.blocks.rounds import Rounds
from convexsvm.certificate.gap_terms import total_loss
from convexsvm.engines.general_newton.linear_geometry import LinearGeometry
from convexsvm.engines.general_newton.smoothing import multipliers_and_curvatures
from convexsvm.engines.general_newton.steps import SHORT
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.moments import Moments
from convexsvm.numerics.products import margins_at, sum_with_ones
from convexsvm.problem.form import Form

BAND_REACHES = 2.0 ** (np.arange(-64, 32) / 2)
"""The distances from the margin within which rows are counted."""

# Tuning: the line search.
_FIRST_LENGTHS = 2.0 ** np.array(
    [-24, -18, -13, -10, -8, -6, -5, -4, -3, -2, -1, -0.5, 0, 0.5, 1, 3, 8, 16]
)
_MOST_SEARCH_ROUNDS = 4
_FULL_STEP_ACCURACY = 0.3  # A full step is taken if it leaves at most this much of the slope.
_NEARLY_FULL = 0.2  # After a length this close to 1, full steps are tried again.


class _NewtonSums(NamedTuple):
    """What a Newton step needs of the rows, where z = (x, 1)."""

    row_sum: Floats
    """Σα⁺z."""
    moments: Floats
    """Σhzzᵀ."""
    losses: float
    band_sizes: Floats
    """How many rows lie within each of `BAND_REACHES`."""


class _Rises(NamedTuple):
    rises: Floats
    """How much the losses' slope along the step has risen at each length."""


def _block_sums(rule: AfterUpdates, width: float, theta: Floats, block: Form) -> _NewtonSums:
    margins = margins_at(block.X, block.y, theta)
    a, curvatures = multipliers_and_curvatures(block, margins, rule(block), block.costs / width)
    rows = curvatures.nonzero()[0]
    moments = Moments(block.X, block.column_magnitudes > 0)
    moments.add(rows, curvatures[rows])
    distances = np.zeros(0) if block.smooth else np.abs(margins - 1)[block.costs > 0]
    band_sizes = np.sort(distances).searchsorted(BAND_REACHES, "right")
    row_sum = sum_with_ones(block.X, block.y * a)
    return _NewtonSums(row_sum, moments.upper, total_loss(block, margins), band_sizes)


def _block_rises(
    rule: AfterUpdates, width: float, theta: Floats, step: Floats, lengths: Floats, block: Form
) -> _Rises:
    margins = margins_at(block.X, block.y, theta)
    rates = margins_at(block.X, block.y, step)
    smoothed = partial(multipliers_and_curvatures, block, a=rule(block), sigma=block.costs / width)
    start = smoothed(margins)[0]
    return _Rises(np.array([rates @ (start - smoothed(margins + t * rates)[0]) for t in lengths]))


class BlockLine:
    """The objective along a Newton direction, smoothed over `width` around a rule's multipliers.

    A full step is tried first, together with the sums for the next, so most steps take one round.
    Newton systems are solved directly, so the `accuracy` arguments are not used.

    Attributes:
        sums: Those at the current point.
    """

    def __init__(
        self, rounds: Rounds, geometry: LinearGeometry, rule: AfterUpdates, width: float
    ) -> None:
        self._rounds = rounds
        self._geometry = geometry
        self._smoothing = (rule, width)
        self._try_full_step = True
        self.sums = self._sums_at(geometry.theta)

    def _sums_at(self, theta: Floats) -> _NewtonSums:
        return self._rounds.sum(partial(_block_sums, *self._smoothing, theta))

    def objective(self) -> float:
        return self._geometry.penalty() + self.sums.losses

    def choose_direction(self, accuracy: float) -> float:
        self._slope = self._geometry.direction_from_sums(self.sums.row_sum, self.sums.moments, 1.0)
        return self._slope

    def is_short(self) -> bool:
        step = np.abs(self._geometry.step)
        return bool(self._rounds.header.column_magnitudes @ step[:-1] + step[-1] < SHORT)

    def descend(self, accuracy: float) -> None:
        geometry = self._geometry
        if self._try_full_step:
            sums = self._sums_at(geometry.theta + geometry.step)
            rise = float((self.sums.row_sum - sums.row_sum) @ geometry.step)
            derivative = self._slope + geometry.derivatives(1.0)[0] + rise
            if abs(derivative) <= -_FULL_STEP_ACCURACY * self._slope:
                geometry.advance(1.0)
                self.sums = sums
                return
        length = self._search()
        self._try_full_step = abs(length - 1) < _NEARLY_FULL
        geometry.advance(length)
        self.sums = self._sums_at(geometry.theta)

    def _search(self) -> float:
        """The root of the derivative, bracketed by many lengths a round and then interpolated."""
        geometry = self._geometry
        slope = self._slope
        known = {0.0: slope}  # The derivative at each length that has been tried.
        lengths = _FIRST_LENGTHS
        for _ in range(_MOST_SEARCH_ROUNDS):
            work = partial(_block_rises, *self._smoothing, geometry.theta, geometry.step, lengths)
            for length, rise in zip(lengths, self._rounds.sum(work).rises, strict=True):
                known[length] = slope + geometry.derivatives(length)[0] + rise
            high = min((length for length in known if not known[length] < 0), default=math.inf)
            if high in (0, math.inf):
                return min(high, max(known))
            low = max(length for length in known if length < high)
            if known[high] - known[low] <= -slope or self._rounds.run.out_of_time():
                break
            lengths = np.linspace(low, high, len(_FIRST_LENGTHS) + 2)[1:-1]
        return float(low + (high - low) * known[low] / (known[low] - known[high]))
