"""A polynomial kernel's explicit features, and models that are written in them.

With coef0 ≥ 0 the kernel is Σ κₘ·xᵐ·x′ᵐ over monomials xᵐ, so φₘ(x) = √κₘ·xᵐ. On raw data the
terms of Σαⱼk(x, xⱼ) can exceed their sum by twenty digits, and then no floats α are near the
optimum. A weight for each monomial has no such trouble.

Here feature m is pₘ·xᵐ, where the *scale* pₘ is the float nearest to √κₘ. A feature is computed as
a high and a low float. certificate/rounding.py bounds what both of these choices lose.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Context
from fractions import Fraction
from functools import lru_cache

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices, Matrix, slices, to_dense
from convexsvm.numerics.compensated import add_product, products_and_sizes, two_sum
from convexsvm.numerics.jit import compiled

# Tuning: beyond these, the features cost more than they are worth.
_MOST_MONOMIALS = 2000
_MOST_ENTRIES = 2**25
_MOST_FOR_FEW_ROWS = 20_000  # Monomials. The engines then work with the rows' inner products.
_FEW_ROWS = 200
_ENTRIES_AT_ONCE = 2**20  # Of the features, when rows are scored.

# Correctness: within these binary exponents no product overflows, and underflow loses nothing.
_RANGE_OF_POWERS = 600
_RANGE_OF_SCALES = 200


def count_monomials(shape: tuple[int, int], degree: int, coef0: float) -> int:
    """How many features a kernel has on data of shape (n, d), or 0 if too many to write down."""
    count = math.comb(shape[1] + degree - (1 if coef0 == 0 else 0), degree)
    most = _MOST_FOR_FEW_ROWS if shape[0] <= _FEW_ROWS else _MOST_MONOMIALS
    few = count <= most and count * shape[0] <= _MOST_ENTRIES
    return count if few and coef0 >= 0 else 0


def monomial_factors(shape: tuple[int, int], degree: int, coef0: float) -> Indices | None:
    """A row of feature numbers for each monomial, or None if there are too many to write down.

    For data of shape (n, d), the number d stands for a factor of 1.
    """
    if not count_monomials(shape, degree, coef0):
        return None
    n_factors = shape[1] if coef0 == 0 else shape[1] + 1
    return np.array([*itertools.combinations_with_replacement(range(n_factors), degree)], np.intp)


def orderings(factors: list[int]) -> int:
    """How many times a monomial occurs when the kernel's power is multiplied out."""
    return math.factorial(len(factors)) // math.prod(map(math.factorial, Counter(factors).values()))


@dataclass(frozen=True, eq=False)
class Monomials:
    """The features pₘ·xᵐ.

    Attributes:
        width: d, the length of x.
        factors: Shape (m, degree), as from `monomial_factors`.
        scales: Shape (m,): pₘ.
    """

    width: int
    factors: Indices
    scales: Floats

    @classmethod
    def of(cls, X: Matrix, degree: int, gamma: float, coef0: float) -> Monomials | None:
        """A kernel's features, or None if on these rows they are too many, or out of range."""
        factors = monomial_factors(X.shape, degree, coef0)
        if factors is None:
            return None
        width = X.shape[1]
        scales = np.array([_scale(tuple(row), width, gamma, coef0) for row in factors.tolist()])
        largest_power = degree * np.abs(np.frexp(to_dense(X))[1]).max() + degree
        in_range = (scales > 2.0**-_RANGE_OF_SCALES) & (scales < 2.0**_RANGE_OF_SCALES)
        if largest_power > _RANGE_OF_POWERS or not in_range.all():
            return None
        return cls(width, factors, scales)

    @property
    def degree(self) -> int:
        """The kernel's degree."""
        return int(self.factors.shape[1])

    def by_exponents(self) -> dict[tuple[int, ...], float]:
        """Each monomial's scale, under its exponents, in the order of the features."""
        counts = (np.bincount(row, minlength=self.width + 1)[:-1] for row in self.factors)
        return dict(zip((tuple(c.tolist()) for c in counts), self.scales.tolist(), strict=True))

    def features(self, X: Matrix, centre: Floats) -> Floats:
        """The features less a centre, as a high and a low part, with shape (2, n, m)."""
        parts = np.empty((2, X.shape[0], len(self.scales)))
        padded = np.column_stack([to_dense(X), np.ones(X.shape[0])])
        _write_features(np.ascontiguousarray(padded), self.factors, self.scales, centre, parts)
        return parts


@lru_cache(maxsize=2 * _MOST_MONOMIALS)
def _scale(factors: tuple[int, ...], width: int, gamma: float, coef0: float) -> float:
    """√κ, from 40 digits."""
    ones = factors.count(width)
    powers = Fraction(gamma) ** (len(factors) - ones) * Fraction(coef0) ** ones
    kappa = orderings(list(factors)) * powers
    digits = Context(prec=40, traps=[])
    return float(digits.sqrt(digits.divide(kappa.numerator, kappa.denominator)))


@compiled
def _write_features(
    X: Floats, factors: Indices, scales: Floats, centre: Floats, out: Floats
) -> None:
    """`Monomials.features`, where X ends in a column of 1s. Each high·x is found exactly."""
    for i in range(len(X)):
        for m in range(len(scales)):
            high, low = scales[m], 0.0
            for k in factors[m]:
                product, error = add_product(0.0, 0.0, high, X[i, k])
                high, low = two_sum(product, error + low * X[i, k])
            high, error = two_sum(high, -centre[m])
            out[0, i, m], out[1, i, m] = two_sum(high, error + low)


@dataclass(frozen=True, eq=False)
class Expansion:
    """A model f(x) = Σ coefficients[m]·(pₘ·xᵐ − centre[m]) + offset."""

    monomials: Monomials
    centre: Floats
    coefficients: Floats
    offset: float

    def scores(self, X: Matrix) -> Floats:
        """f for each row, in compensated arithmetic, since its terms may cancel."""
        scores = np.empty(X.shape[0])
        w = self.coefficients
        for rows in slices(len(scores), _ENTRIES_AT_ONCE // len(w) + 1):
            high, low = self.monomials.features(X[rows], self.centre)
            scores[rows] = products_and_sizes(high, w, self.offset)[0] + low @ w
        return scores

    def signed(self, sign: float) -> Expansion:
        """The model times +1 or −1."""
        return replace(self, coefficients=sign * self.coefficients + 0.0, offset=sign * self.offset)
