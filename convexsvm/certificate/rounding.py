"""Bounds on rounding errors. Every error term of a certificate is one of these.

docs/reference/rounding.md derives each at more length, and shows how they add up.

Assumptions
    1. Arithmetic is IEEE 754 float64, rounded to nearest. So one operation has a relative error of
       at most u = EPS/2, or an absolute one under 10⁻³²³ if its result underflows.
    2. BLAS forms a dot product by multiplying and adding its terms, in any order.
    3. exp and log are within 4 units in the last place. The `value` and `conjugate` of a user's
       loss are the functions that they claim to be, and as accurate as ours.
    4. A precomputed or callable kernel is the matrix of floats that the user gives, made symmetric.
       That matrix, and a polynomial kernel's with coef0 < 0, is positive semidefinite.
       problem/kernels/semidefinite.py tests this to within rounding.
    5. A user's constraints are the float coefficients that problem/objective/lifting.py finds.
    6. No row's cost is positive and yet below 10⁻³⁰⁰, and no kernel's gamma is above 10²⁰.

Source: Ogita, Rump and Oishi, "Accurate sum and dot product" (2005), for the compensated sums.
"""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np

from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.jit import for_both

Size = TypeVar("Size", float, Floats)

UNDERFLOW = 1e-300
"""More than the underflows of one sum can lose, and than exp(−700), which we take as 0."""

LOSS_ERROR = 16 * EPS
"""The relative error of a loss or its conjugate: one exp, one log and a few operations."""

COST_ERROR = 4 * EPS
"""How far, relatively, the instance's weight on any term of the objective is from the user's.

λ and each cost come from the user's numbers by at most eight roundings. Changing every weight by a
factor within 1 ± δ changes the objective of every model, and so the optimum, by no more than that.
Two of the eight are for a polynomial kernel's explicit features. Their scales p are rounded from
√κ, so the squared norm Σw² stands for the kernel's own Σ(p²/κ)·w².
"""

_SLACK = 1 + 2.0**-16
"""A bound is itself a sum of up to 2³⁶ rounded terms, none negative. This factor covers that."""


@for_both
def gamma(roundings: float) -> float:
    """The relative error after so many roundings in a row: ku/(1 − ku), with room to spare.

    A sum or dot product of k terms, in any order, is within gamma(k) times the sum of their sizes.
    """
    return _SLACK * roundings * EPS / 2


@for_both
def compensated_error(result: Size, size: Size, terms: int) -> Size:
    """The error of a compensated dot product, where `size` is the sum of its terms' sizes."""
    return gamma(1) * abs(result) + 2 * gamma(terms + 1) * gamma(terms + 1) * size + UNDERFLOW


@for_both
def widened(error: float) -> float:
    """An error bound that was computed in floating point, enlarged to cover that computation."""
    return _SLACK * error + UNDERFLOW


@for_both
def above(value: float, error: float = 0.0) -> float:
    """A float that is at least value + error. The value may carry two roundings of its own."""
    return math.nextafter(value + widened(error + EPS * abs(value)), math.inf)


@for_both
def below(value: float, error: float = 0.0) -> float:
    """A float that is at most value − error. The value may carry two roundings of its own."""
    return -above(-value, error)


def enclosure(values: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Floats below and above each value ± error, with one rounding to spare for their next use."""
    reach = _SLACK * (errors + EPS * np.abs(values))
    return values - reach, values + reach


def summation_error(sizes: Floats, depth: int) -> Floats:
    """The error of sums of products, where no term passes through over `depth` additions."""
    return gamma(depth + 1) * sizes + UNDERFLOW


def distance_kernel_error(
    sizes: Floats, total: float, expansion: Floats | None, width: int
) -> Floats:
    """The error that the entries bring to each Σⱼ βⱼ·exp(−tᵢⱼ), for RBF and Laplacian kernels.

    An error in the exponent t is a relative error in the entry. From differences, t is within
    gamma(d + 3)·t. The RBF kernel is usually expanded as t = ½‖a‖² + ½‖b‖² − a·b, for scaled
    points a and b. With D = ‖a − b‖ = √(2t) and S = ‖a‖ + ‖b‖, the errors in t are at most

        gamma(k)·‖a‖‖b‖   from a·b, which has k products that are not 0,
        u·S²/2            from the squared norms, which are compensated,
        u·S²              from the two additions,
        u·(2DS + D²)      from centring and scaling the points, and from rounding the scale.

    Since ‖b‖ ≤ ‖a‖ + D, their total is a concave, rising function of t. By Jensen's inequality its
    mean over a row's terms, weighted by their sizes, is at most its value at the mean of t, which
    in turn is at most log(Σ|βⱼ| / size).

    Args:
        sizes: Σⱼ|βⱼ|·exp(−tᵢⱼ).
        total: Σⱼ|βⱼ|.
        expansion: ‖a‖² and k for each row, or None if the kernel is computed from differences.
        width: d, the most terms in one exponent.
    """
    ratios = total / np.maximum(sizes, UNDERFLOW * total + 1e-320)
    mean = np.log(np.maximum(ratios, 1.0)) + 2.0**-10  # The sizes are rounded too.
    if expansion is None:
        roundings, longest = (width + 3) * mean, 0.0
    else:
        a, distance = np.sqrt(expansion[:, 0]), np.sqrt(2 * mean)
        both = 2 * a + distance
        of_norms = 0.5 + 2 * gamma(width + 1) ** 2 / EPS
        roundings = expansion[:, 1] * a * (a + distance) + (1 + of_norms) * both**2
        roundings += distance * (2 * both + distance)
        longest = float(a.max(initial=0.0))
    # exp(δ) − 1 is at most δ·exp(δ), and no entry that is not taken as 0 has D above 40.
    largest = gamma(width + 9) * (2 * longest + 40) ** 2
    relative = gamma(1) * np.exp(2 * largest) * roundings + 8 * EPS
    return np.asarray(relative * sizes + UNDERFLOW * (1 + total))


def polynomial_kernel_error(sizes: Floats, degree: int, width: int) -> Floats:
    """The error that the entries bring to each Σⱼ βⱼ·(γ·xᵢ·xⱼ + c)^p.

    An entry can be the small difference of large terms, so its error is measured against LᵢLⱼ,
    where Lᵢ² = (γ‖xᵢ‖² + |c|)^p. By the Cauchy-Schwarz inequality that bounds the entry. The base
    takes d + 2 roundings, the power multiplies their effect by p, and it adds p of its own.

    Args:
        sizes: Σⱼ|βⱼ|·LᵢLⱼ.
    """
    return np.asarray(gamma(degree * (width + 3)) * sizes + UNDERFLOW * (1 + sizes))


def monomial_error(degree: int) -> float:
    """The error of a centred feature from `Monomials.features`, beside |feature| + |centre|.

    Each of its multiplications rounds twice in the low part, by u² and 2u² of the product. Taking
    away the centre rounds once more there, by at most 2u² of that sum.
    """
    return (degree + 1) * EPS**2


def precise_entry_error(width: int, degree: int) -> float:
    """The relative error of a kernel value from `Kernel.precise`, which carries two floats.

    The exponential's series is cut off at 2⁻⁸⁵, its small terms are summed to within 2⁻⁸⁷, and its
    other operations add under 2⁻⁹⁰.
    The compensated sum in the exponent is within a few gamma(d + 4)², relatively, or 16
    times that for sparse rows, and the exponent is at most 700. A power multiplies the error of its
    base by its degree.
    """
    return 2.0**-80 + 2**16 * degree * gamma(width + 4) ** 2
