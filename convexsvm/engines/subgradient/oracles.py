"""Subgradients of the loss, on every row or on a random batch.

An oracle gives one *coefficient* gᵢ for each row that it looks at, so that −Σgᵢφ(xᵢ) is a
subgradient in w of the loss divided by `total_cost`. On a batch, the soft oracle's is unbiased.
"""

from __future__ import annotations

import math

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import slope_range

# Correctness: slopes are cut off here, so that a steep loss cannot overflow.
STEEPEST = -1e100


class SoftOracle:
    """Subgradients of Σcᵢℓ(mᵢ)/Σc. A batch draws each row with probability cᵢ/Σc.

    Attributes:
        total_cost: Σc.
        curvature: The loss's greatest curvature near the last margins, if its slope has no bound.
            Otherwise 0.
    """

    def __init__(self, form: Form, batch_size: int | None, seed: int) -> None:
        self._form = form
        self._batch_size = batch_size
        self._generator = np.random.default_rng(seed)
        self.total_cost = float(form.costs.sum())
        self.curvature = 0.0
        self._signed_shares = form.y * form.costs / self.total_cost
        self._goals = form.goals
        self._cumulative = np.cumsum(form.costs) / self.total_cost
        self._steep = any(math.isinf(slope) for slope in slope_range(form.loss))

    def draw(self) -> Indices | None:
        """The rows for the next step, or None for all."""
        if self._batch_size is None:
            return None
        draws = self._generator.random(self._batch_size) * self._cumulative[-1]
        return np.asarray(np.searchsorted(self._cumulative, draws, side="right"))

    def coefficients(self, rows: Indices | None, scores: Floats, level: float) -> Floats:
        """g for these rows, given f(x) on them and the level r."""
        loss = self._form.loss
        y = self._form.y if rows is None else self._form.y[rows]
        shares = self._signed_shares if rows is None else y / len(rows)
        margins = y * scores + level - (self._goals if rows is None else self._goals[rows])
        slopes = np.maximum(loss.subgradient(margins), STEEPEST)
        if self._steep:
            unit = self._form.margin_unit
            slopes_behind = np.maximum(loss.subgradient(margins - unit), 2 * STEEPEST)
            self.curvature = float((slopes - slopes_behind).max()) / unit
        return np.asarray(-shares * slopes)


class HardOracle:
    """Subgradients of minus the smallest margin, with b at its best.

    With an intercept, that margin is the mean of the two classes' smallest, and b drops out.
    """

    total_cost = 1.0
    curvature = 0.0

    def __init__(self, form: Form, batch_size: int | None, seed: int) -> None:
        self._y = form.y
        self._batch_size = batch_size
        self._generator = np.random.default_rng(seed)
        self._sides = (1.0, -1.0) if form.intercept else (0.0,)  # Side 0 has both classes.
        # The worst row of a random batch is seldom the worst of all, so recent ones are kept.
        self._recent = dict.fromkeys([int(np.argmax(self._y)), int(np.argmin(self._y))])
        self._most_recent = 2 * (form.d + 2) if form.linear else form.n

    def draw(self) -> Indices | None:
        """The rows for the next step, or None for all."""
        if self._batch_size is None:
            return None
        drawn = self._generator.integers(len(self._y), size=self._batch_size)
        return np.append(drawn, np.fromiter(self._recent, np.intp))

    def coefficients(self, rows: Indices | None, scores: Floats, level: float) -> Floats:
        """g for these rows, given f(x) on them. It is 0 except on each side's worst row."""
        y = self._y if rows is None else self._y[rows]
        margins = y * scores
        g = np.zeros(len(y))
        for side in self._sides:
            worst = np.where(y == -side, np.inf, margins).argmin()
            g[worst] = y[worst] / len(self._sides)
            if rows is not None:  # Move the row to the newest end of the dictionary.
                self._recent[int(rows[worst])] = self._recent.pop(int(rows[worst]), None)
        while len(self._recent) > self._most_recent:
            del self._recent[next(iter(self._recent))]
        return g
