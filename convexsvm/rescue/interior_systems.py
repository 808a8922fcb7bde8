"""The Newton equations of interior_point.py, for every problem that has a built-in loss.

The terms and the equations are those of engines/interior.py. The rows come first, then the
constraints, and then the weights.

`InWeights` eliminates Δz. `InMultipliers` eliminates w = Σzₖ·Aₖ/l2, so its θ is u alone.
"""

from __future__ import annotations

import numpy as np

from convexsvm.numerics import multiprecision as mp
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.numerics.multiprecision import Reals
from convexsvm.problem import losses
from convexsvm.problem.form import Form

LOSSES = (
    losses.Hinge,
    losses.TMargin,
    losses.Perceptron,
    losses.Shortfall,
    losses.SquaredShortfall,
    losses.Squared,
    losses.SquaredHinge,
    losses.Exponential,
    losses.Logistic,
)
"""The losses whose conjugates are written out below."""

# Correctness: dependent columns leave the matrix singular, so its diagonal grows by this fraction.
_DAMPING = 2.0**-320


class Terms:
    """The terms of some of a form's rows, of its constraints and of its ℓ₁ penalty.

    Attributes:
        rows: Which rows. Each has a positive cost.
        lower, upper: Each term's box, in floats that may be infinite.
        of_free: The coefficients of u in each Aₖ.
    """

    def __init__(self, form: Form, rows: Indices) -> None:
        self.form = form
        self.rows = rows
        affine = form.affine
        radii = np.full(form.d if form.penalty.l1 else 0, form.penalty.l1)
        lower, upper = form.multiplier_range
        self.lower = np.concatenate([lower[rows], np.where(affine.equality, -np.inf, 0), -radii])
        self.upper = np.concatenate([upper[rows], np.full(len(affine), np.inf), radii])
        of_penalty = np.zeros((len(radii), form.n_free))
        self.of_free = mp.reals(np.vstack([form.E[rows], -affine.H, of_penalty]))
        self.free_costs = mp.reals(form.q)
        self._costs = mp.reals(form.costs[rows])
        corners = np.full(len(rows), form.corner)
        self._slopes = mp.reals(np.concatenate([corners, -affine.h, 0 * radii]))
        if goals := form.exact_goals:
            self._slopes[: len(rows)] += mp.reals(goals.high[rows]) + mp.reals(goals.low[rows])

    def __len__(self) -> int:
        return len(self.lower)

    def of_weights(self) -> Reals:
        """The coefficients of w in each Aₖ, for the linear kernel."""
        form = self.form
        signs = form.y[self.rows, None]
        of_rows = mp.reals(signs * to_dense(form.X[self.rows]))
        if form.points.remainder is not None:
            of_rows += mp.reals(signs * form.points.remainder[self.rows])
        of_penalty = np.eye(form.d if form.penalty.l1 else 0, form.d)
        return np.vstack([of_rows, mp.reals(-to_dense(form.affine.G)), mp.reals(of_penalty)])

    def inner_products(self) -> Reals:
        """The inner products of the Aₖ, leaving out u."""
        form = self.form
        if form.linear:
            A = mp.matrix(self.of_weights())
            return mp.entries(A * A.transpose())
        points, weights = self.on_points()
        high, low = form.kernel.precise(form.X[points], form.points.landmarks[points])
        K = mp.reals(high) + mp.reals(low)
        if len(form.affine) == 0:
            return np.asarray(K * np.outer(weights.diagonal(), weights.diagonal()))
        W = mp.matrix(mp.reals(weights))
        return mp.entries(W * mp.matrix(K) * W.transpose())

    def on_points(self) -> tuple[Indices, Floats]:
        """With a kernel: some of the form's points, and each Aₖ as a combination of them."""
        form = self.form
        points = np.append(self.rows, np.arange(form.n)[form.anchors])
        of_rows = form.y[self.rows, None] * np.eye(len(self.rows), len(points))
        of_constraints = np.zeros((len(form.affine), len(points)))
        of_constraints[:, len(self.rows) :] = -to_dense(form.affine.G)
        return points, np.vstack([of_rows, of_constraints])

    def derivatives(self, z: Reals) -> tuple[Reals, Reals]:
        """g′(z), which is the value of Aₖθ that z is the multiplier of, and −g″(z) ≥ 0."""
        loss = self.form.loss
        slopes = self._slopes.copy()
        curvatures = mp.reals(np.zeros(len(z)))
        n = len(self.rows)
        a, c = z[:n], self._costs
        if isinstance(loss, losses.Squared | losses.SquaredShortfall):
            slopes[:n] -= a / (2 * c)
            curvatures[:n] = 1 / (2 * c)
        elif isinstance(loss, losses.Exponential):
            slopes[:n] = -loss.temperature * np.log(loss.temperature * a / c)
            curvatures[:n] = loss.temperature / a
        elif isinstance(loss, losses.Logistic):
            slopes[:n] = np.log((c - a) / a)
            curvatures[:n] = 1 / a + 1 / (c - a)
        return slopes, curvatures


class InWeights:
    """The equations as (D + AᵀH⁻¹A)·Δθ = AᵀH⁻¹r + Aᵀz − Dθ − (0, q)."""

    def __init__(self, terms: Terms) -> None:
        form = terms.form
        self.size = form.d + form.n_free
        self._entries = np.column_stack([terms.of_weights(), terms.of_free])
        self._A = mp.matrix(self._entries)
        self._transposed = self._A.transpose()
        self._D = mp.reals(np.append(np.full(form.d, form.penalty.l2), 0 * form.q))
        self._q = np.append(mp.reals(np.zeros(form.d)), terms.free_costs)

    def values(self, theta: Reals, z: Reals) -> Reals:
        """Aθ."""
        return mp.times(self._A, theta)

    def model(self, theta: Reals, z: Reals) -> Reals:
        """The classifier's coefficients, and then u."""
        return theta

    def prepare(self, H: Reals) -> None:
        """Form the matrix for the calls of `step` that follow."""
        self._inverse = mp.midpoints(1 / H)
        scaled = mp.matrix(self._entries * self._inverse[:, None])
        self._matrix = self._transposed * scaled
        for j in range(self.size):
            diagonal = (self._matrix[j, j] + self._D[j]).mid()
            self._matrix[j, j] = diagonal + _DAMPING * diagonal if diagonal > 0 else 1

    def step(self, theta: Reals, z: Reals, r: Reals) -> tuple[Reals, Reals]:
        """Δθ and Δz."""
        right = mp.times(self._transposed, r * self._inverse + z) - self._D * theta - self._q
        change = mp.solve(self._matrix, right)
        return change, (r - mp.times(self._A, change)) * self._inverse


class InMultipliers:
    """The equations as (Q + H)·Δz + E·Δu = r and EᵀΔz = q − Eᵀz, where E is `of_free`."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._l2 = terms.form.penalty.l2
        E = terms.of_free
        self.size = E.shape[1]
        Q = terms.inner_products() / self._l2
        self._diagonal = Q.diagonal()
        corner = mp.reals(np.diag(np.where(E.astype(float).any(axis=0), -_DAMPING, 1.0)))
        bordered = np.block([[Q, E], [E.T, corner]])
        self._A = mp.matrix(bordered[: len(Q)])
        self._matrix = mp.matrix(bordered)

    def values(self, theta: Reals, z: Reals) -> Reals:
        """Aθ."""
        return mp.times(self._A, np.append(z, theta))

    def model(self, theta: Reals, z: Reals) -> Reals:
        """The classifier's coefficients, and then u."""
        terms = self._terms
        if terms.form.linear:
            return np.append(z @ terms.of_weights() / self._l2, theta)
        beta = mp.reals(np.zeros(terms.form.n))
        points, weights = terms.on_points()
        beta[points] = mp.times(mp.matrix(mp.reals(weights.T)), z)
        return np.append(beta, theta)

    def prepare(self, H: Reals) -> None:
        """Form the matrix for the calls of `step` that follow."""
        for k, diagonal in enumerate(self._diagonal + H):
            self._matrix[k, k] = diagonal + _DAMPING * diagonal

    def step(self, theta: Reals, z: Reals, r: Reals) -> tuple[Reals, Reals]:
        """Δθ and Δz."""
        change = mp.solve(
            self._matrix, np.append(r, self._terms.free_costs - z @ self._terms.of_free)
        )
        return change[len(z) :], change[: len(z)]


System = InWeights | InMultipliers
