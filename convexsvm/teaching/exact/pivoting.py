"""An active-set method for the dual, in exact arithmetic.

Problem
    minimise ½αᵀKα − y·α subject to 0 ≤ aᵢ ≤ cᵢ, and to Σαᵢ = 0 if there is an intercept.

Symbols
    αᵢ = yᵢaᵢ   the signed multiplier. A row is *free* if aᵢ lies strictly inside its bounds
    cᵢ          the row's cost. A hard margin has no upper bounds
    basis       free rows whose KKT matrix is non-singular. Their *face* is the set of feasible α in
                which the other rows keep their values
    rᵢ          the residual yᵢ − (Kα)ᵢ, which is the b that would put row i on the margin

Steps
    1. Make the start satisfy Σαᵢ = 0, and take independent free rows as the basis.
    2. Solve the KKT system of the basis, and move towards its solution. If a row reaches a bound on
       the way, drop it from the basis and repeat.
    3. Now rᵢ = b throughout the basis. Of the rows whose αᵢ can move in the direction of rᵢ − b,
       choose the one with the largest |rᵢ − b|.
    4. Add it to the basis. Move its αᵢ, with the other rows of the basis staying on the margin, to
       the least objective or the first bound. If there is neither, the data are not separable.
       Go to step 2.

Stopping rule
    Step 3 finds no row, so the KKT conditions hold exactly. The basis is strictly inside its
    bounds, so a violating row always has room to enter, and the objective falls. Every round ends
    at the minimiser of a face, so no face comes twice: degenerate data cannot make it cycle.

Source
    It is a simplex-like method for a quadratic program. The abstract of Scheinberg, "An efficient
    implementation of an active set method for SVMs", JMLR 7 (2006), describes their use for SVMs.

Differs
    That work is for large problems in floating point. Here every number is a fraction, so there is
    no tolerance, and each system is solved afresh. The start is a floating-point solution, which
    leaves few pivots to make.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics.arrays import Mask, read_only
from convexsvm.numerics.exact import independent_columns
from convexsvm.teaching.exact.algebra import Exact, in_flint, multiplier_by, solved
from convexsvm.teaching.exact.data import MOST_DIGITS, ExactData, digits_in


class ActiveSet:
    """The state of the method: α, the basis, and the number of steps so far."""

    def __init__(self, data: ExactData, start: Exact) -> None:
        """Start from any multipliers a within their bounds."""
        self.data, self.y = data, data.y
        self.times_K = multiplier_by(data.K, data.K_denominator)
        self.alpha = data.y * in_flint(start)
        self.costs = None if data.costs is None else in_flint(data.costs)
        self.digits = digits_in(data.K)
        self.pivots = 0
        self.basis: list[int] = []

    def run(self) -> tuple[Any, Any]:
        """Move α to the optimum. Returns the least and the greatest optimal b."""
        self._balance()
        self._choose_basis()
        while True:
            self._minimise_on_face()
            residuals = self.y - self.times_K(self.alpha)
            if (entering := self._entering(residuals)) is None:
                break
            self._enter(*entering, residuals)
        if not self.data.intercept:
            return tuple(in_flint([0, 0]))
        return residuals[self._can_move(1)].max(), residuals[self._can_move(-1)].min()

    def on_same_rows(self) -> Iterator[Exact]:
        """Vectors α with the support of a nearly optimal start, the simplest first.

        The free rows outside the basis are rounded to short decimals, and those of the basis are
        then solved for. Any of the results may fail to be optimal, so the caller must check.
        """
        self._choose_basis()
        if not (spare := self._spare_rows()):
            return
        values = self.alpha[spare].astype(float)
        size = Fraction(10) ** math.ceil(math.log10(np.abs(values).max()))
        for step in (size / 10**digits for digits in (1, 2, 4, 8, 16)):
            rounded = self.alpha.copy()
            rounded[spare] = in_flint([round(Fraction(value) / step) * step for value in values])
            yield self._completed(rounded, self.y)

    def _can_move(self, sign: int) -> Mask:
        """The rows whose α has room to move in the direction of this sign."""
        a = self.y * self.alpha
        return np.asarray(np.where(self.y == sign, self.costs is None or a < self.costs, a > 0))

    def _free(self) -> Mask:
        return self._can_move(1) & self._can_move(-1)

    def _spare_rows(self) -> list[int]:
        return [row for row in np.flatnonzero(self._free()).tolist() if row not in self.basis]

    def _balance(self) -> None:
        """Step 1: make Σα = 0, by moving the free rows if they suffice, or else others too."""
        excess = self.alpha.sum() if self.data.intercept else 0
        for row in [*np.flatnonzero(self._free()), *np.flatnonzero(self.y * excess > 0)]:
            a = max(self.y[row] * (self.alpha[row] - excess), 0 * self.alpha[row])
            moved = self.y[row] * (a if self.costs is None else min(a, self.costs[row]))
            excess += moved - self.alpha[row]
            self.alpha[row] = moved

    def _choose_basis(self) -> None:
        free = np.flatnonzero(self._free())
        gram = self.data.K[np.ix_(free, free)] + int(self.data.intercept)  # Of the (φ(x), 1).
        self.basis = free[independent_columns(gram)].tolist()

    def _completed(self, alpha: Exact, target: Exact) -> Exact:
        """This α, with the basis's entries solved for: Kα + b = target there, and Σα = 0."""
        basis, size = self.basis, len(self.basis)
        if size * self.digits > MOST_DIGITS:
            raise InputError(
                f"With {size} rows on the margin and kernel values of {self.digits} digits, the "
                f"fractions would have about {size * self.digits:,} digits, and rational takes "
                f"{MOST_DIGITS:,}. Round the data to fewer decimals, or use fewer rows."
            )
        alpha = alpha.copy()
        alpha[basis] = 0
        matrix = self.data.K[np.ix_(basis, basis)]
        right = (target - self.times_K(alpha))[basis] * self.data.K_denominator
        if self.data.intercept and basis:
            ones = np.ones((1, size), object)
            matrix = np.block([[matrix, ones.T], [ones, np.zeros((1, 1), object)]])
            right = np.append(right, -alpha.sum())
        alpha[basis] = solved(matrix, right)[:size] if basis else []
        return alpha

    def _minimise_on_face(self) -> None:
        """Step 2: move to the minimiser of the face, dropping rows that reach a bound."""
        while self.basis and self._step(self._completed(self.alpha, self.y) - self.alpha, 1) < 1:
            self.pivots += 1

    def _entering(self, residuals: Exact) -> tuple[int, int] | None:
        """Step 3: choose a row and the sign of its α's move, or return None at the optimum."""
        rising, falling = np.flatnonzero(self._can_move(1)), np.flatnonzero(self._can_move(-1))
        spare = self._spare_rows()
        if self.data.intercept and not self.basis:
            # Σα = 0 lets no row move alone, so take a partner that has room to move the other way.
            up = rising[np.argmax(residuals[rising])]
            down = falling[np.argmin(residuals[falling])]
            self.basis = [spare.pop() if spare else int(up)]
            if not self._free().any():
                return (int(down), -1) if residuals[up] > residuals[down] else None
        # rᵢ − b is the rate at which the objective falls as αᵢ rises.
        slopes = residuals - residuals[self.basis[0]] if self.data.intercept else residuals
        # A start may leave free rows outside the basis. Each enters once, even if it is on the
        # margin, so that no floating-point digits stay in the answer.
        violating = spare or [*rising[slopes[rising] > 0], *falling[slopes[falling] < 0]]
        if not violating:
            return None
        row = int(max(violating, key=lambda row: abs(slopes[row])))
        if slopes[row] == 0:
            return row, -int(self.y[row])  # Towards a = 0.
        return row, 1 if slopes[row] > 0 else -1

    def _enter(self, row: int, sign: int, residuals: Exact) -> None:
        """Step 4: move one row's α, with the basis following so as to stay on the margin."""
        direction = 0 * self.alpha
        direction[row] += sign
        direction = self._completed(direction, 0 * direction)
        self.basis.append(row)
        moving = direction[self.basis]
        curvature = moving @ self.times_K(direction)[self.basis]
        self._step(direction, moving @ residuals[self.basis] / curvature if curvature else None)
        self.pivots += 1

    def _step(self, direction: Exact, length: Any) -> Any:
        """Move α so far, or to the first bound, where a row leaves the basis. Returns how far."""
        lengths = [] if length is None else [length]
        for row in self.basis:
            a, rate = self.y[row] * self.alpha[row], self.y[row] * direction[row]
            if rate < 0:
                lengths.append(-a / rate)
            elif rate > 0 and self.costs is not None:
                lengths.append((self.costs[row] - a) / rate)
        if not lengths:  # The dual is unbounded along a ray, which is a witness.
            u = np.abs(direction)
            total = 2 if self.data.intercept else 1  # It sums to 1 in each class, or overall.
            raise NotSeparableError(read_only((u * total / u.sum()).astype(float)), 0.0)
        self.alpha = self.alpha + min(lengths) * direction
        free = self._free()
        self.basis = [row for row in self.basis if free[row]]
        return min(lengths)
