"""The Newton equations of the interior-point method, in the fewer of two sets of unknowns.

With the terms of terms.py, D = diag(l2, …, l2, 0, …, 0) and a positive diagonal H, they are

    A·Δθ + H·Δz = r,        D·Δθ − AᵀΔz = Aᵀz − Dθ − (0, q).

`InWeights` eliminates Δz. `InMultipliers` eliminates w = Σzₖ·Aₖ/l2, so its θ is u alone.
"""

from __future__ import annotations

import numpy as np

from convexsvm.numerics import multiprecision as mp
from convexsvm.numerics.multiprecision import Reals
from convexsvm.rescue.interior_point.terms import Terms

# Correctness: dependent columns leave the matrix singular, so its diagonal grows by this fraction.
_DAMPING = 2.0**-320


class InWeights:
    """The equations as (D + AᵀH⁻¹A)·Δθ = AᵀH⁻¹r + Aᵀz − Dθ − (0, q)."""

    def __init__(self, terms: Terms) -> None:
        instance = terms.instance
        self.size = instance.d + instance.n_free
        self._entries = np.column_stack([terms.of_weights(), terms.of_free])
        self._A = mp.matrix(self._entries)
        self._transposed = self._A.transpose()
        self._D = mp.reals(np.append(np.full(instance.d, instance.penalty.l2), 0 * instance.q))
        self._q = np.append(mp.reals(np.zeros(instance.d)), terms.free_costs)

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
        self._l2 = terms.instance.penalty.l2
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
        if terms.instance.linear:
            return np.append(z @ terms.of_weights() / self._l2, theta)
        beta = mp.reals(np.zeros(terms.instance.n))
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
