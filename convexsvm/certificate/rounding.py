"""Bounds on rounding errors. Every error term of a certificate is built from these.

One floating-point operation gives its true result times 1 + δ, where |δ| ≤ u = EPS/2 = 2⁻⁵³. Call
that *a rounding*. After k of them in a row, the factor is within γₖ = ku/(1 − ku) of 1.

A sum can cancel, so its error is measured against its *size*, the sum of its terms' absolute
values. If no term passes through more than k roundings, the error is at most γₖ times the size.

The file has three parts: sums, the step from an error to a bound, and the entries of a kernel.
docs/rounding.md shows how the certificate adds these up.

Assumptions
    1. Arithmetic is IEEE 754 float64, rounded to nearest. A result that underflows has an absolute
       error under 10⁻³²³ in place of a relative one.
    2. BLAS forms a dot product by multiplying and adding its terms, in any order.
    3. exp and log are within 4 units in the last place. The `value` and `conjugate` of a user's
       loss are the functions that they claim to be, and as accurate as ours.
    4. A precomputed or callable kernel is the matrix of floats that the user gives, made symmetric.
       That matrix, and a polynomial kernel's with coef0 < 0, is positive semidefinite.
       kernels/semidefinite.py tests this to within rounding.
    5. A user's constraints are the float coefficients that problem/lifting.py finds.
    6. No row's cost is positive and yet below 10⁻³⁰⁰, no kernel's gamma is above 10²⁰, and no sum
       has over 2³⁶ terms.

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
"""More than all the underflows of one sum can lose, and than exp(−700), which we take as 0."""

LOSS_ERROR = 16 * EPS
"""The relative error of a loss or its conjugate: one exp, one log and a few operations."""

COST_ERROR = 4 * EPS
"""How far, relatively, a form's weight on any term of the objective is from the user's.

λ and each cost come from the user's numbers by at most eight roundings. If every weight changes by
a factor within 1 ± δ, then the objective of every model changes by at most δ times its size.

For a polynomial kernel that is solved in its monomials, two of the eight are in the penalty. A
monomial that has the factor κ in the kernel is scaled by s, which is √κ rounded once. So Σw² stands
for the kernel's own Σ(s²/κ)·w².
"""

_SLACK = 1 + 2.0**-16
"""The factor by which every error bound is enlarged.

With at most 2³⁶ terms, ku ≤ 2⁻¹⁷. So half of the slack covers the denominator of γₖ. The other half
covers the roundings of the bound itself, which is a sum of terms that are not negative.
"""


# Sums


@for_both
def gamma(roundings: float) -> float:
    """At least γₖ, the relative error after k roundings in a row.

    A sum or dot product of k terms, taken in any order, is within gamma(k) times its size.
    """
    return _SLACK * roundings * EPS / 2


def summation_error(sizes: Floats, depth: int) -> Floats:
    """The error of dot products in which each term is one product and at most `depth` additions.

    A sum that is taken in blocks has a depth far below its number of terms.
    """
    return gamma(depth + 1) * sizes + UNDERFLOW


@for_both
def compensated_error(result: Size, size: Size, terms: int) -> Size:
    """The error of a compensated dot product of k terms, to which an offset may be added.

    Such a sum finds the error of each operation exactly, and adds those errors up in a second
    float. They total about γₖ times the size, so their own sum is wrong by about γₖ² times it. The
    two floats are then added, with one rounding.
    """
    of_last_addition = gamma(1) * abs(result)
    of_second_float = 2 * gamma(terms + 1) * gamma(terms + 1) * size  # The 2 is room to spare.
    return of_last_addition + of_second_float + UNDERFLOW


# From a value and its error to a bound


@for_both
def widened(error: float) -> float:
    """An error bound that was computed in floating point, enlarged to cover that computation."""
    return _SLACK * error + UNDERFLOW


@for_both
def above(value: float, error: float = 0.0) -> float:
    """A float that is at least value + error. The value may carry two roundings of its own."""
    reach = widened(error + EPS * abs(value))
    return math.nextafter(value + reach, math.inf)  # The addition may have rounded down.


@for_both
def below(value: float, error: float = 0.0) -> float:
    """A float that is at most value − error. The value may carry two roundings of its own."""
    return -above(-value, error)


def enclosure(values: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Floats below and above each value ± error.

    The reach allows for two more roundings: the one made here, and one in the ends' next use.
    """
    reach = _SLACK * (errors + EPS * np.abs(values))
    return values - reach, values + reach


# The entries of a kernel


def polynomial_kernel_error(sizes: Floats, degree: int, width: int) -> Floats:
    """The error that the entries bring to each Σⱼ βⱼ·(gamma·xᵢ·xⱼ + coef0)^p.

    An entry can be the small difference of large terms, so its error is measured against LᵢLⱼ,
    where Lᵢ² = (gamma·‖xᵢ‖² + |coef0|)^p. By the Cauchy-Schwarz inequality, that is at least the
    entry with all its terms made positive. The base takes d + 2 roundings. The power multiplies
    their effect by p and adds p of its own, which makes p·(d + 3).

    Args:
        sizes: Σⱼ|βⱼ|·LᵢLⱼ.
        degree: p.
        width: d, the most terms in one inner product.
    """
    return np.asarray(gamma(degree * (width + 3)) * sizes + UNDERFLOW * (1 + sizes))


def distance_kernel_error(
    sizes: Floats, total: float, expansion: Floats | None, width: int
) -> Floats:
    """The error that the entries bring to each Σⱼ βⱼ·exp(−tᵢⱼ), for RBF and Laplacian kernels.

    An error δ in the exponent t is a relative error of about δ in the entry. So a sum is wrong by
    its size times the mean of δ, where each term counts by its share |βⱼ|·exp(−tᵢⱼ)/size.

    The exponents are not kept, but their mean can be bounded. The mean of exp(t) is total/size, so
    by Jensen's inequality the mean of t is at most log(total/size). Each bound on δ below is a
    concave, rising function of t. By Jensen again, its mean is at most its value there.

    Args:
        sizes: Σⱼ|βⱼ|·exp(−tᵢⱼ), for each row i.
        total: Σⱼ|βⱼ|.
        expansion: Two columns, with the ‖a‖² and k of `_expansion_roundings` for each row. It is
            None if the exponents are computed from the points' differences.
        width: d, the most terms in one exponent.
    """
    ratios = total / np.maximum(sizes, UNDERFLOW * total + 1e-320)  # A size may be 0.
    mean_exponent = np.log(np.maximum(ratios, 1.0)) + 2.0**-10  # The sizes are rounded too.
    if expansion is None:
        # A squared difference counts as 3 roundings, the sum has d − 1, and the factor gamma 1.
        roundings = (width + 3) * mean_exponent
        longest = 0.0
    else:
        lengths = np.sqrt(expansion[:, 0])
        roundings = _expansion_roundings(mean_exponent, lengths, expansion[:, 1], width)
        longest = float(lengths.max(initial=0.0))

    # The entry's relative error is really exp(δ) − 1, which is at most δ·exp(δ). The t that we see
    # is off by δ as well, which is allowed the same factor. An entry with t > 700 is taken as 0, so
    # in any other √(2t) < 40, and δ is at most this:
    largest_delta = gamma(width + 9) * (2 * longest + 40) ** 2
    of_exponent = gamma(1) * np.exp(2 * largest_delta) * roundings
    of_exp = 8 * EPS  # Twice what assumption 3 allows.
    return np.asarray((of_exponent + of_exp) * sizes + UNDERFLOW * (1 + total))


def _expansion_roundings(t: Floats, lengths: Floats, products: Floats, width: int) -> Floats:
    """The error, in units of u, of an RBF exponent t that is computed as ½‖a‖² + ½‖b‖² − a·b.

    Here a and b are the two points, centred and scaled. Let D = ‖a − b‖ = √(2t), and S = ‖a‖ + ‖b‖.
    Only ‖a‖ is known, but ‖b‖ ≤ ‖a‖ + D.

    Args:
        lengths: ‖a‖.
        products: k, the most products in a·b that are not 0.
    """
    D = np.sqrt(2 * t)
    S = 2 * lengths + D
    of_inner_product = products * lengths * (lengths + D)  # Its size is at most ‖a‖‖b‖.
    of_norms = (0.5 + 2 * gamma(width + 1) ** 2 / EPS) * S**2  # Compensated, of size at most S²/2.
    of_additions = S**2  # There are two, and neither result is above S²/2.
    of_points = 2 * D * S  # To centre and scale them moves a − b by at most 2uS.
    of_scale = D**2  # The scale √(2·gamma) is rounded once, and t holds its square.
    return np.asarray(of_inner_product + of_norms + of_additions + of_points + of_scale)


def precise_entry_error(width: int, degree: int) -> float:
    """The relative error of a value from `Kernel.precise`, which carries two floats.

    For a polynomial it is relative to LᵢLⱼ, as in `polynomial_kernel_error`.
    """
    # The series is cut off at 2⁻⁸⁵, its small terms are summed to within 2⁻⁸⁷, and the other
    # operations add under 2⁻⁹⁰.
    of_exp = 2.0**-80
    # The distance or inner product is a compensated sum, within a few gamma(d + 4)² of its size, or
    # 16 times that for sparse rows. An exponent of up to 700 multiplies that, as a degree does.
    of_sum = 2**16 * degree * gamma(width + 4) ** 2
    return of_exp + of_sum


def monomial_error(degree: int) -> float:
    """The error of a centred feature from `Monomials.features`, over |feature| + |centre|.

    A feature is held in two floats. Each of its multiplications rounds twice in the second float,
    by u² and 2u² of the product. Taking away the centre rounds once more there, by at most 2u² of
    that sum. In all that is under (degree + 1)·4u².
    """
    return (degree + 1) * EPS**2
