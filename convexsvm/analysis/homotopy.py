"""The optimum of the hinge problem, carried upwards from C = 0.

Problem
    Solve the hinge problem for every C at once. Multipliers and margins are piecewise linear in C,
    so it is enough to find each piece's slopes and its end.

Symbols
    sᵢ      row i's weight, so that 0 ≤ aᵢ ≤ C·sᵢ
    dᵢ      the slope of aᵢ with respect to C
    role    whether aᵢ is held at C·sᵢ (`FULL`), is `FREE`, or is held at 0 (`ZERO`)
    tied    said of a row that is on the margin, whatever its role

Steps
    1. At C = 0, w = 0 and b is the label of the heavier class, all of which is then tied.
    2. Find the next piece's slopes (`choose_direction`). They solve a small QP,

           minimise ‖Σ dᵢyᵢφ(xᵢ)‖² subject to Σ dᵢyᵢ = 0,

       where dᵢ is 0 beyond the margin and sᵢ inside it, and on it dᵢ ≥ 0 if aᵢ = 0 and dᵢ ≤ sᵢ if
       aᵢ = C·sᵢ. An active-set method solves it, as a rule in one pivot (`SlopeSolver`).
    3. Find the rise in C at which a free multiplier meets a bound, or another row reaches the
       margin (`lengths`).
    4. Move there (`advance`), and go to 2.

Stopping rule
    No row ever changes its role again, or C passes the largest value asked for. exact_path.py runs
    the loop, and has points along it certified.

Source
    T. Hastie, S. Rosset, R. Tibshirani and J. Zhu, "The entire regularization path for the support
    vector machine", JMLR 5 (2004).

Differs from plain path following
    Step 2 is a QP, and not one linear system, so that it also covers ties, the start and a margin
    with no free row. A row that depends on the free ones keeps its margin and is never freed, so a
    singular kernel needs no care of its own.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from convexsvm.engines.active_set_engine import LinearKKT
from convexsvm.engines.base import Run
from convexsvm.engines.smo.free_rows import KernelKKT
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import (
    EPS,
    DistinctRows,
    Floats,
    Indices,
    Mask,
    column_magnitudes,
    to_dense,
)
from convexsvm.numerics.compensated import two_sum
from convexsvm.numerics.products import product, weighted_sum
from convexsvm.problem.form import Form

FULL, FREE, ZERO = -1, 0, 1
"""A multiplier is held at C·s, free, or held at 0. Each is the sign of that row's margin − 1."""
RESOLUTION = 1e-10
"""Events whose C differ by less than this fraction count as one."""

# Correctness: a multiplier within this share of Σa of a bound may be on it.
_ROUNDING = 16 * EPS

# Correctness: these tell a slope from rounding.
_SAFETY = 8.0  # How far an error may exceed its estimate.
_PROBES = 3  # Random disturbances for each estimate.
_MOST_MAGNIFIED = 1e6  # A slope this many times its rounding is real, and needs no probe.
_LARGEST_FREE_NOISE = 1e-9  # Of a multiplier's slope, over the largest weight.

# Tuning: with more flops than this for each pivot, a linear problem uses its kernel matrix.
_LARGEST_QR = 1e8


class Homotopy:
    """The solution at the present C, and the means to move it on.

    With an intercept one row is always free. Where b has an interval, that row marks one end.

    Attributes:
        C: The present value.
        a: Each distinct row's multiplier.
        roles: Each row's role.
        excess: Each row's margin − 1, which keeps its digits while C is small.
        offset: b.
        w: None where w is known only through the multipliers.
    """

    def __init__(self, rows: DistinctRows, solver: SlopeSolver, intercept: bool) -> None:
        self._y = rows.y
        self._s = rows.weights
        self._solver = solver
        self._intercept = intercept
        self.C = self.offset = 0.0
        self.w: Floats | None = None
        self.a: Floats = np.zeros(len(rows.y))
        self.roles = np.full(len(rows.y), ZERO, np.int8)
        self._d: Floats = self._s.copy()
        self._noise: Floats | float = 0.0  # The rounding that `excess` has gathered.
        self._moved = 0.0  # A bound on how far any margin has moved since C = 0.
        self._slopes: Slopes | None = None
        if intercept:
            self._balance_classes()
        else:
            self._assign(np.arange(len(rows.y)), FULL)
        self.excess: Floats = self._y * self.offset - 1

    def _balance_classes(self) -> None:
        """Choose b and a first d for C = 0, where rows of the heavier class balance the lighter."""
        self.offset = 1.0 if self._y @ self._s >= 0 else -1.0
        heavier, lighter = (np.flatnonzero(self._y == side * self.offset) for side in (1, -1))
        wanted = self._s[lighter].sum() - np.append(0.0, np.cumsum(self._s[heavier])[:-1])
        self._d[heavier] = np.clip(wanted, 0.0, self._s[heavier])
        used = heavier[wanted > 0]
        self._assign(np.append(lighter, used[:-1]), FULL)
        self._assign(used[-1:], FREE)

    def _assign(self, rows: Indices, role: int) -> None:
        """Give rows a role, and tell the solver of those that become full or cease to be."""
        for row in rows[self.roles[rows] != role].tolist():
            if FULL in (role, self.roles[row]):
                self._solver.count_as_full(row, 1 if role == FULL else -1)
            self.roles[row] = role
            self._slopes = None

    def _hold(self, rows: Indices, full: Mask) -> None:
        """Hold free rows at their bounds, but for one if b would be left with none."""
        if self._intercept and len(rows) == np.count_nonzero(self.roles == FREE):
            rows, full = rows[1:], full[1:]
        self._assign(rows[full], FULL)
        self._assign(rows[~full], ZERO)

    @property
    def slopes(self) -> Slopes:
        """The derivatives with respect to C, with the present roles."""
        if self._slopes is None:
            full_weights = np.where(self.roles == FULL, self._s, 0.0)
            self._slopes = self._solver.solve(np.flatnonzero(self.roles == FREE), full_weights)
        return self._slopes

    def _movable(self) -> Indices:
        """The free rows. One alone has no choice, since it balances all the others."""
        free = np.flatnonzero(self.roles == FREE)
        return free[:0] if self._intercept and len(free) == 1 else free

    def _tied(self) -> Mask:
        """The rows that are on the margin, to rounding."""
        return np.asarray(self.roles * self.excess <= self._noise)

    def choose_direction(self, run: Run) -> bool:
        """Solve the QP for the next piece's slopes by an active-set method. False if that fails."""
        lower = np.where(self.a <= 0, 0.0, -np.inf)
        upper = np.where(self.a >= self.C * self._s, self._s, np.inf)
        if self.C:  # Growing in proportion to C is always feasible.
            self._d = np.where(upper < np.inf, self._s, self.a / self.C)
        tied = self._tied()
        barred = np.zeros(len(tied), bool)
        self._reach_slopes(lower, upper)
        for _ in range(100 + 50 * int(tied.sum())):
            if run.out_of_time():
                break
            crossing = -self.roles * self.slopes.margins - self.slopes.noise
            violations = np.where(tied & ~barred, crossing, 0.0)
            entering = int(np.argmax(violations))
            if violations[entering] <= 0:
                return True
            before = self._d[entering]
            self._assign(np.array([entering]), FREE)
            self._reach_slopes(lower, upper)
            if self._d[entering] != before:
                barred[:] = False
            elif self.roles[entering] != FREE:
                barred[entering] = True  # Its violation was rounding; freeing it again would cycle.
        return False

    def _reach_slopes(self, lower: Floats, upper: Floats) -> None:
        """Move d to the free rows' own slopes, holding each row that meets a bound on the way."""
        while True:
            free = np.flatnonzero(self.roles == FREE)
            target = self.slopes.free
            reachable = np.clip(target, lower[free], upper[free])
            blocked = np.flatnonzero(reachable != target)
            if len(blocked) == 0 or len(self._movable()) == 0:
                self._d[free] = reachable
                return
            d = self._d[free]
            lengths = (reachable - d)[blocked] / (target - d)[blocked]
            first = blocked[[np.argmin(lengths)]]
            self._d[free] = np.clip(d + lengths.min() * (target - d), lower[free], upper[free])
            self._d[free[first]] = reachable[first]
            self._hold(free[first], target[first] > reachable[first])

    def lengths(self) -> Floats:
        """For each row, the rise in C after which it must change its role."""
        slopes = self.slopes
        lengths = np.full(len(self.a), math.inf)
        closing = np.flatnonzero((self.roles * slopes.margins < -slopes.noise) & ~self._tied())
        lengths[closing] = -self.excess[closing] / slopes.margins[closing]
        free = self._movable()
        falling = free[self._d[free] < -slopes.free_noise]
        rising = free[self._d[free] > self._s[free] + slopes.free_noise]
        lengths[falling] = self.a[falling] / -self._d[falling]
        lengths[rising] = (self.C * self._s - self.a)[rising] / (self._d - self._s)[rising]
        return lengths

    def advance(self, length: float, lengths: Floats) -> None:
        """Raise C by `length`, and hold the free rows that meet a bound, as `lengths` tells."""
        slopes = self.slopes
        free = self.roles == FREE
        ended = lengths <= length
        self.C += length
        self.offset += length * slopes.offset
        if slopes.w is not None:
            self.w = length * slopes.w + (0.0 if self.w is None else self.w)
        self.excess += length * slopes.margins
        self.excess[ended & ~free] = 0.0
        self._noise = self._noise + length * slopes.noise
        self._moved += length * float(np.abs(slopes.margins).max())
        costs = self.C * self._s
        landed = np.flatnonzero(ended & free)
        # A multiplier that moves along its upper bound must stay exactly on it.
        along = (self._d == self._s) & (self.a >= (self.C - length) * self._s * (1 - 4 * EPS))
        full = (self.roles == FULL) | along
        self.a = np.where(full, costs, np.clip(self.a + length * self._d, 0.0, costs))
        self.a[landed] = np.where(self._d[landed] > 0, costs[landed], 0.0)
        self._hold(landed, self._d[landed] > 0)

    def on_margin(self, length: float) -> Mask:
        """The rows whose margin is 1, for every optimal b, all along the piece that starts here."""
        rates = np.abs(self.slopes.margins)
        near = np.abs(self.excess) <= self._noise + RESOLUTION * min(self._moved, 1.0)
        still = rates <= self.slopes.noise + RESOLUTION * rates.max()
        tight: Mask = (self.roles == FREE) | (near & still)
        if not self._intercept:
            return tight
        half = length / 2 if math.isfinite(length) else self.C or 1.0
        a = self.a + half * self._d
        costs = (self.C + half) * self._s
        rounding = _ROUNDING * float(a.sum()) + half * self.slopes.free_noise
        above_zero = tight & (a > rounding)
        below_cost = tight & (costs - a > rounding)
        # b is unique if a row stops it each way: one with a > 0 cannot go beyond the margin, and
        # one with a below its cost cannot fall inside it.
        pinned = all(np.where(self._y == side, above_zero, below_cost).any() for side in (-1, 1))
        return tight & pinned

    def support(self) -> Mask:
        """The rows whose multiplier is more than a merged event or rounding could make it."""
        least = 2 * RESOLUTION * self.C * np.abs(self._d) + _ROUNDING * self.a.sum()
        return np.asarray((self.a > least) | (self.roles == FULL) & (self.a > 0))

    def dual_and_gap(self) -> tuple[float, float]:
        """Estimates of the optimal value and of the duality gap, for ½‖w‖² + CΣsᵢξᵢ."""
        costs = self.C * self._s
        slack = np.maximum(-self.excess, 0.0)
        gap = (costs - self.a) @ slack + self.a @ np.maximum(self.excess, 0.0)
        return float(self.a @ (1 - self.excess) / 2), float(gap)

    def restart(self, shares: Floats, excess: Floats, offset: float, w: Floats | None) -> None:
        """Go on from an exact solution at the present C, whose multipliers are shares·C·s."""
        self.a = shares * (self.C * self._s)
        self.excess = excess
        self.offset = offset
        self.w = None if self.w is None else w
        free = (shares > 0) & (shares < 1)
        if self._intercept and not free.any():
            free[np.argmin(np.abs(excess))] = True
        self._noise = self._noise + float(np.abs(excess[free]).max(initial=0.0))
        self._assign(np.flatnonzero(free), FREE)
        self._assign(np.flatnonzero(~free & (shares > 0)), FULL)
        self._assign(np.flatnonzero(~free & (shares == 0)), ZERO)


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


class SlopeSolver(ABC):
    """Finds how the solution moves with C while every row keeps its role.

    A full row's multiplier rises at the rate s. The free rows' multipliers change at the rates that
    keep those rows on the margin and Σα at 0. Those rates solve the KKT system of the active-set
    method, with a right side that comes from the full rows: the *full sum* Σyᵢsᵢφ(xᵢ) takes the
    place of the residual, and Σyᵢsᵢ that of the imbalance.

    The path must tell a slope of 0 from a small one. So each solve also estimates its own rounding
    error, by solving again for a few fixed random disturbances of that size, called *probes*.
    """

    def __init__(self, rows: DistinctRows, intercept: bool, width: int) -> None:
        """`width` is the length of a row's `_term`."""
        self._y = rows.y
        self._weights = rows.weights
        self._intercept = intercept
        self._width = width
        self._full_count = 0
        # The full sum and then the imbalance, with their rounding errors, so that a row that is
        # taken out again leaves no trace.
        self._high, self._low = np.zeros((2, width + 1))
        self._signs = np.random.default_rng(0).normal(size=(_PROBES, width + len(rows.y)))

    def count_as_full(self, row: int, change: int) -> None:
        """Add a row to the full ones (+1), or take it out (−1)."""
        self._full_count += change
        signed_weight = change * self._y[row] * self._weights[row]
        self._high, error = two_sum(self._high, signed_weight * np.append(self._term(row), 1.0))
        self._low += error
        if self._full_count == 0:
            self._high[:] = self._low[:] = 0.0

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
        full_sum = self._high + self._low
        imbalance = full_sum[-1:]
        signed, w, (offset,) = kkt.solve_kkt(np.zeros(len(free)), full_sum[:-1], imbalance)

        # The probes disturb both right sides of the reduced system by their rounding errors.
        sum_sizes = weighted_sum(self._sizes, full_weights)
        sum_sizes += np.abs(imbalance) * self._sizes[free[kkt.basic]].sum(axis=0)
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
        self._kkt = KernelKKT(self._K, np.full((len(self._K), 1), float(self._intercept)))

    def _term(self, row: int) -> Floats:
        return np.asarray(self._K[row])

    def _response(self, free: Indices, full_sum: Floats) -> tuple[Floats, Floats, float]:
        """The slopes of the free multipliers, the margins and b that go with a full sum."""
        signed = np.zeros(self._width)
        signed[free], (offset,) = self._kkt.solve_kkt(free, -full_sum[free], full_sum[-1:])
        scores = full_sum[:-1] + weighted_sum(self._K, signed) + offset
        return self._y[free] * signed[free], self._y * scores, offset

    def solve(self, free: Indices, full_weights: Floats) -> Slopes:
        step, margins, offset = self._response(free, self._high + self._low)
        size = float(self._lengths @ full_weights + self._lengths[free] @ np.abs(step))
        noise = EPS * (size * self._lengths + abs(offset))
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
