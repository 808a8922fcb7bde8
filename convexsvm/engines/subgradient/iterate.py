"""One step of the subgradient method, and the running sums from which its averages come."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from convexsvm.engines.subgradient.oracles import HardOracle, SoftOracle
from convexsvm.engines.subgradient.spaces import Space
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.form import Form

# Tuning: the damping δ. Long steps cross the distance, and short ones late on quiet the noise.
_DAMPING = 0.005  # δ starts as this times √t.
_COOLING = 1e3  # It then grows by this factor for each whole run's worth of steps,
_COOLING_FROM = 0.25  # once this fraction of the run has passed.


class Sums(NamedTuple):
    """The totals, over the steps so far, of the iterates and of each row's coefficient g."""

    steps: int
    theta: Floats
    g: Floats


class Iterate:
    """The current point of a run of `last_step` steps. θ is w, in the space's coordinates."""

    def __init__(
        self, form: Form, space: Space, batch_size: int | None, seed: int, last_step: int
    ) -> None:
        self._form = form
        self._space = space
        self._last_step = last_step
        self._oracle = (HardOracle if form.hard else SoftOracle)(form, batch_size, seed)
        self.steps = 0
        self._theta = np.zeros(space.size)
        self._offset, self._level = form.typical_offset, 0.0
        self._theta_sum = np.zeros(space.size)
        self._g_sum = np.zeros(form.n)
        scale = 1 / self._oracle.total_cost
        self._mu = scale * form.penalty.l2
        self._l1 = scale * form.penalty.l1
        self._offset_cost = scale * float(form.q[-1])
        self._level_cost = scale * float(form.q[0])
        self._first_damping = _DAMPING * form.loss_unit / form.margin_unit**2
        # A steep loss needs short steps: shorter still where coordinates or a batch's rows overlap.
        self._overlap = space.overlap * (1 + space.size / batch_size if batch_size else 1)
        # The ℓ₁ term's subgradient is as large for a small feature as for a large one.
        floor = (10 * scale * form.penalty.l1) ** 2
        if not form.penalty.l2:
            floor += 1e-12 * float(np.max(space.spread)) + 1e-300
        self._spread = space.spread + floor

    def step(self) -> None:
        """Steps 1 and 2 of engine.py."""
        form = self._form
        space = self._space
        self.steps += 1
        rows = self._oracle.draw()
        scores = space.scores(self._theta, rows) + self._offset
        g = self._oracle.coefficients(rows, scores, self._level)
        downhill = space.combine(g, rows) - self._mu * self._theta
        if form.penalty.l1:
            downhill -= self._l1 * space.signs(self._theta)
        inverse_length = self._mu * (self.steps + 1) / 2
        damping = self._damping()
        self._theta += downhill / (inverse_length + damping * self._spread)
        free_length = 1 / (inverse_length * space.offset_weight + damping)
        if form.intercept and not form.hard:
            self._offset += free_length * (float(g.sum()) - self._offset_cost)
        if form.has_level:  # Each yᵢgᵢ is at least 0.
            self._level += free_length * (float(np.abs(g).sum()) - self._level_cost)
            self._level = max(self._level, form.least_free[0])
        self._theta_sum += self._theta
        if rows is None:
            self._g_sum += g
        else:
            np.add.at(self._g_sum, rows, g)

    def sums(self) -> Sums:
        """A copy of the running sums."""
        return Sums(self.steps, self._theta_sum.copy(), self._g_sum.copy())

    def averages(self, then: Sums, now: Sums) -> tuple[Floats, Floats]:
        """The mean θ over the steps between two sums, and the multipliers that the mean g gives."""
        steps = now.steps - then.steps
        form = self._form
        a = self._oracle.total_cost * form.y * (now.g - then.g) / steps
        # The only constraint that there can be is ε ≥ 0, and stationarity gives its multiplier.
        nu = np.full(len(form.affine), max(form.q[0] - a.sum(), 0.0))
        return (now.theta - then.theta) / steps, np.append(a, nu)

    def _damping(self) -> float:
        """δ for this step."""
        if self._form.hard:
            return 0.0
        cooling = _COOLING ** max(0.0, self.steps / self._last_step - _COOLING_FROM)
        schedule = self._first_damping * math.sqrt(self.steps) * cooling
        return float(schedule + self._oracle.curvature * self._overlap)
