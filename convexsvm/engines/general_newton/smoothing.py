"""The first two derivatives of any convex loss, after an augmented Lagrangian has smoothed it.

A convex loss is the maximum of its tangents: c·ℓ(m) is the maximum over t of −t·m − c·ℓ*(−t/c).
Subtract (t − a)²/2σ, as engines/newton/engine.py does for the hinge. The best t is then the a⁺ with

    a⁺ = −c·ℓ′(m + (a⁺ − a)/σ).

The smoothed loss has derivative −a⁺ in m, and curvature h = −∂a⁺/∂m, which lies in [0, σ]. For a
ramp such as the hinge, a⁺ is a clipped linear function of m. Otherwise bisection finds it.

Arrays here may go on past the form's terms, to the constraints of its standard form. Each of
those is a ramp with its corner at 0 and an infinite cost.
"""

from typing import Any

import numpy as np

from convexsvm.numerics.arrays import Floats
from convexsvm.problem.form import Form
from convexsvm.problem.losses import is_ramp, weighted

# Correctness: a steep loss must not overflow.
_LARGEST = 1e150  # Its square is finite.
_WIDEST_BRACKET = 1e30
_MOST_BISECTIONS = 60

# Tuning: the finite difference that estimates h.
_SPACING = 1e-7  # Over the width of the smoothing, max|a|/σ.
_LEAST_SPACING = 1e-12  # Over 1 + |m|.
_AT_A_KINK = 0.99  # An estimate above this fraction of σ is taken to be σ.


def multipliers_and_curvatures(
    form: Form, margins: Floats, a: Floats, sigma: Any
) -> tuple[Floats, Floats]:
    """Each row's a⁺ and h at these margins.

    A smooth loss ignores a and σ. For a ramp, σ may have an entry for each row.
    """
    loss, n = form.loss, form.n
    if len(margins) > n:
        of_terms = multipliers_and_curvatures(form, margins[:n], a[:n], sigma)
        of_constraints = clipped(a[n:] - sigma * margins[n:], 0.0, np.inf, sigma)
        next_a, curvatures = map(np.append, of_terms, of_constraints)
        return next_a, curvatures
    if form.smooth:
        next_a = -weighted(loss.subgradient(margins), form.costs)
        curvatures = weighted(loss.curvature(margins), form.costs)
        return np.minimum(next_a, _LARGEST), np.minimum(curvatures, _LARGEST)
    if is_ramp(loss):
        lower, upper = form.multiplier_range
        return clipped(a + sigma * (loss.corner - margins), lower, upper, sigma)
    spacing = _SPACING * np.abs(a).max() / sigma + _LEAST_SPACING * (1 + np.abs(margins))
    here = _by_bisection(form, margins, a, sigma)
    there = _by_bisection(form, margins + spacing, a, sigma)
    curvatures = np.clip((here - there) / spacing, 0.0, sigma)
    return here, np.where(curvatures > _AT_A_KINK * sigma, sigma, curvatures)


def after_step(form: Form, a: Floats, curvatures: Floats, rates: Floats) -> Floats:
    """The multipliers a − h·Δm that a Newton step predicts, where `rates` is its Δm.

    They make the gradient 0 exactly, which those computed afresh from rounded margins do not.
    """
    return np.asarray(np.clip(a - curvatures * rates, *multiplier_range(form, len(a))))


def multiplier_range(form: Form, n_rows: int) -> tuple[Floats, Floats]:
    """The bounds on a, for so many rows."""
    lower, upper = form.multiplier_range
    if n_rows == form.n:
        return lower, upper
    zeros = np.zeros(n_rows - form.n)
    return np.append(lower, zeros), np.append(upper, zeros + np.inf)


def clipped(
    unclipped: Floats, lower: Floats | float, upper: Floats | float, sigma: Floats | float
) -> tuple[Floats, Floats]:
    """Multipliers clipped to their bounds, and their curvatures: σ if strictly inside, else 0."""
    inside = (unclipped > lower) & (unclipped < upper)
    # Multiplying by the mask has no branch, unlike np.where, and this runs in every line search.
    return np.minimum(np.maximum(unclipped, lower), upper), sigma * inside


def _by_bisection(form: Form, margins: Floats, a: Floats, sigma: float) -> Floats:
    """Solve the header's equation for every row's a⁺."""

    def multipliers_at(at: Floats) -> Floats:
        with np.errstate(all="ignore"):
            slopes = weighted(form.loss.subgradient(at), form.costs)
            return np.clip(-slopes, -_WIDEST_BRACKET, _WIDEST_BRACKET)

    unsmoothed = multipliers_at(margins)
    low, high = np.minimum(a, unsmoothed), np.maximum(a, unsmoothed)
    for _ in range(_MOST_BISECTIONS):
        middle = (low + high) / 2
        right_side = multipliers_at(margins + (middle - a) / sigma)
        # The right side falls as a⁺ rises, so it brackets the root from the other side.
        too_low = right_side > middle
        low = np.where(too_low, middle, np.maximum(low, right_side))
        high = np.where(too_low, np.minimum(high, right_side), middle)
        if (low >= high).all():
            break
    return np.asarray((low + high) / 2)
