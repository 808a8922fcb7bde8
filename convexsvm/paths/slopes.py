"""How a solution moves with C while every row keeps its role.

A *full* row's multiplier is its cost C·s, so it rises at the rate s, the row's weight. The free
rows' multipliers change at the rates that keep those rows on the margin and Σα at 0. Those rates
solve the KKT system of the active-set method, with a right side that comes from the full rows: the
*full sum* Σyᵢsᵢφ(xᵢ) takes the place of the residual, and Σyᵢsᵢ that of the imbalance.

The path must tell a slope of 0 from a small one. So each solve also estimates its own rounding
error, by solving again for a few fixed random disturbances of that size, called probes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from convexsvm.engines.active_set.kernel_face import KernelKKT
from convexsvm.engines.active_set.linear_face import LinearKKT
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import EPS, Floats, Indices, column_magnitudes, to_dense
from convexsvm.numerics.duplicates import DistinctRows
from convexsvm.numerics.products import product, weighted_sum
from convexsvm.problem.form import Form

# Correctness: these tell a slope from rounding.
_SAFETY = 8.0  # How far an error may exceed its estimate.
_PROBES = 3  # Random disturbances for each estimate.
_MOST_MAGNIFIED = 1e6  # A slope this many times its rounding is real, and needs no probe.
_LARGEST_FREE_NOISE = 1e-9  # Of a multiplier's slope, over the largest weight.

# Tuning: with more flops than this for each pivot, a linear problem uses its kernel matrix.
_LARGEST_QR = 1e8


@dataclass(frozen=True, eq=False)
class Slopes:
    """The derivatives of a solution with respect to C."""

    free: Floats
    """The slopes of the free rows' multipliers."""
    margins: Floats
    offset: float
    w: Floats | None
    """None where w is known only through the multipliers."""
    noise: Floats | float
    """A margin's slope that is no larger than this may be 0."""
    free_noise: float = 0.0
    """Likewise for a multiplier. It is known only where the margins stand still."""


class _RunningSum:
    """A sum in twice the precision, so that a term that is taken out again leaves no trace."""

    def __init__(self, length: int) -> None:
        self._high, self._low = np.zeros((2, length))

    def add(self, term: Floats) -> None:
        """Add a term, keeping the rounding error by the TwoSum formula."""
        total = self._high + term
        part = total - self._high
        self._low += (self._high - (total - part)) + (term - part)
        self._high = total

    @property
    def value(self) -> Floats:
        return np.asarray(self._high + self._low)


class SlopeSolver(ABC):
    """Keeps the sum over the full rows, and solves for the slopes of the free ones."""

    def __init__(self, rows: DistinctRows, intercept: bool, width: int) -> None:
        """`width` is the length of a row's `_term`."""
        self._y = rows.y
        self._weights = rows.weights
        self._intercept = intercept
        self._width = width
        self._full_count = 0
        self._full_sum = _RunningSum(width + 1)  # Its last entry is the imbalance.
        self._signs = np.random.default_rng(0).normal(size=(_PROBES, width + len(rows.y)))

    def count_as_full(self, row: int, change: int) -> None:
        """Add a row to the full ones (+1), or take it out (−1)."""
        self._full_count += change
        signed_weight = change * self._y[row] * self._weights[row]
        self._full_sum.add(signed_weight * np.append(self._term(row), 1.0))
        if self._full_count == 0:
            self._full_sum = _RunningSum(self._width + 1)

    @abstractmethod
    def _term(self, row: int) -> Floats:
        """What a row adds to the full sum, for each unit of signed weight."""

    @abstractmethod
    def solve(self, free: Indices, full_weights: Floats) -> Slopes:
        """The slopes with these free rows. `full_weights` is s on full rows, and else 0."""

    def _still(self, free: Floats, disturbed: float, w: Floats | None) -> Slopes:
        """Slopes with no margin moving. The probes moved the multipliers by `disturbed`."""
        free_noise = min(_SAFETY * disturbed, _LARGEST_FREE_NOISE * float(self._weights.max()))
        free_noise += _SAFETY * EPS * float(self._weights.sum())
        return Slopes(free, np.zeros(len(self._y)), 0.0, w, 0.0, free_noise)


class LinearSlopes(SlopeSolver):
    """Finds the slopes by QR, which keeps each entry of w accurate on its own scale."""

    def __init__(self, form: Form, rows: DistinctRows) -> None:
        super().__init__(rows, form.intercept, form.d)
        self._X = to_dense(form.X[rows.rows])
        self._sizes = np.abs(self._X)
        self._magnitudes = 2 * column_magnitudes(self._X)

    def _term(self, row: int) -> Floats:
        return np.asarray(self._X[row])

    def solve(self, free: Indices, full_weights: Floats) -> Slopes:
        kkt = LinearKKT(self._X[free], np.full((len(free), 1), float(self._intercept)))
        full_sum = self._full_sum.value
        imbalance = full_sum[-1:]
        signed, w, (offset,) = kkt.solve_kkt(np.zeros(len(free)), full_sum[:-1], imbalance)

        # The probes disturb both right sides of the reduced system by their rounding errors.
        sum_sizes = weighted_sum(self._sizes, full_weights)
        sum_sizes += np.abs(imbalance) * self._sizes[free[kkt.anchors]].sum(axis=0)
        sum_noise = EPS * (sum_sizes + np.abs(signed[kkt.others]) @ kkt.sizes)
        margin_noise = EPS * kkt.sizes @ abs(w)
        others = self._width + free[kkt.others]
        probes = [
            kkt.reduced.solve(margin_noise * signs[others], sum_noise * signs[: len(w)])
            for signs in self._signs
        ]
        w_noise = EPS * np.abs(w) + np.abs([change for _, change in probes]).max(axis=0)
        noise = _SAFETY * float(self._magnitudes @ w_noise)

        margins = self._y * (product(self._X, w) + offset) if w.any() else np.zeros(1)
        if np.abs(margins).max() <= noise:
            disturbed = max(float(np.abs(change).sum()) for change, _ in probes)
            return self._still(self._y[free] * signed, disturbed, np.zeros(len(w)))
        return Slopes(self._y[free] * signed, margins, offset, w, noise)


class KernelSlopes(SlopeSolver):
    """Finds the slopes by an updated Cholesky factor of the stored kernel matrix."""

    def __init__(self, form: Form, rows: DistinctRows) -> None:
        super().__init__(rows, form.intercept, len(rows.y))
        self._K = form.gram().block(rows.rows, rows.rows)
        self._lengths = np.sqrt(np.abs(self._K.diagonal()))
        if self._intercept:  # The factor is of K plus a constant, which rounds as that does.
            self._lengths += np.median(self._lengths) or 1.0
        self._F = np.full((len(self._K), 1), float(self._intercept))
        self._kkt = KernelKKT(self._K, self._F)

    def _term(self, row: int) -> Floats:
        return np.asarray(self._K[row])

    def _response(self, free: Indices, full_sum: Floats) -> tuple[Floats, Floats, float]:
        """The slopes of the free multipliers, the margins and b that go with a full sum."""
        signed = np.zeros(self._width)
        signed[free], (offset,) = self._kkt.solve_kkt(free, -full_sum[free], full_sum[-1:])
        scores = full_sum[:-1] + weighted_sum(self._K, signed) + offset
        return self._y[free] * signed[free], self._y * scores, offset

    def solve(self, free: Indices, full_weights: Floats) -> Slopes:
        step, margins, offset = self._response(free, self._full_sum.value)
        size = float(self._lengths @ full_weights + self._lengths[free] @ np.abs(step))
        noise = EPS * (size * self._lengths + abs(offset))
        if (np.abs(margins[free]) > _SAFETY * noise[free]).any():  # The updates lost accuracy.
            self._kkt = KernelKKT(self._K, self._F)
            step, margins, offset = self._response(free, self._full_sum.value)
        # Rows far from the free ones magnify rounding, which may then be all that there is.
        largest = np.abs(margins).max()
        if largest <= _MOST_MAGNIFIED * noise.max():
            disturbance = np.zeros(self._width + 1)
            for signs in self._signs:
                disturbance[free] = noise[free] * signs[free]
                free_change, change, _ = self._response(free, disturbance)
                if largest <= _SAFETY * (noise.max() + np.abs(change).max()):
                    return self._still(step, float(np.abs(free_change).max(initial=0.0)), None)
        residual = float(np.abs(margins[free]).max(initial=0.0))
        return Slopes(step, margins, offset, None, 2 * (noise + residual))


def slope_solver(form: Form, rows: DistinctRows, memory: float) -> SlopeSolver:
    """The solver that suits the problem and fits in `memory` bytes."""
    n, d = len(rows.y), form.d
    if form.linear and d * min(n, d) ** 2 <= _LARGEST_QR and 48.0 * n * d <= memory:
        return LinearSlopes(form, rows)
    needed = 24.0 * n * n  # The matrix, the certificate's copy of it, and the factor.
    if needed > memory:
        raise InputError(
            f"An exact path holds the kernel matrix of its {n:,} distinct rows, which takes "
            f"{needed / 1e6:.3g} MB. Raise memory_mb, or use a grid with exact=False."
        )
    return KernelSlopes(form, rows)
