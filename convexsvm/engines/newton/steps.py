"""Newton's method with a line search, on any convex loss that has been smoothed.

Smoothing
    A convex loss is the maximum of its tangents: c·ℓ(m) = max over p of −p·m − c·ℓ*(−p/c).
    Subtract (p − a)²/2σ, as hinge.py does for the hinge. The best p is then the a⁺ with

        a⁺ = −c·ℓ′(m + (a⁺ − a)/σ).

    The smoothed loss has derivative −a⁺ in m, and curvature h = −∂a⁺/∂m, which lies in [0, σ]. For
    a ramp such as the hinge, a⁺ is a clipped linear function of m. Otherwise bisection finds it.
    A loss that is smooth already is left as it is. Arrays may go on past the form's terms, to the
    constraints of its standard form. Each is a ramp with its corner at 0 and an infinite cost.

Steps
    `take_steps` sees the objective only as a `Line`, so it also serves several classes and rows on
    Dask. In memory, a `Line` is the smoothed loss plus a `Geometry` (geometry.py).

    A *slope* is the objective's derivative along the Newton direction, and the *rates* are the
    margins' derivatives along it. The *decrement* is −slope over the objective. It is twice the
    relative decrease that the quadratic model predicts for a full step.
"""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.iterative import find_length
from convexsvm.problem.classifier import Classifier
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


# Tuning: the certificate judges wherever the steps end.
MOST_STEPS = 200
SHORT = 1e-2  # A step that changes no margin by more than this is short.
_ROUGH_TOL = 1e-3  # From this tolerance up, the last step need not be short.
_LOOSE_SOLVE = 0.1  # The range of the relative accuracy to which a Newton system is solved.
_TIGHT_SOLVE = 1e-4
_SEARCH_ACCURACY = 0.1
_NEGLIGIBLE_DECREMENT = 1e-20
_NOISY_DECREMENT = 1e-12  # Below it, a decrement that fails to halve is put down to rounding.


class Geometry(Protocol):
    """The model's variables, the terms of the objective other than the loss, and the Newton system.

    All that it knows of the loss is each row's multiplier a⁺ and curvature h.
    """

    def margins(self) -> Floats:
        """Each row's margin at the current point, less its goal."""

    def penalty(self) -> float:
        """The penalty at the current point, with the size of the unpenalised variables' cost."""

    def choose_direction(
        self, a: Floats, curvatures: Floats, sigma: float, accuracy: float
    ) -> tuple[Floats, float]:
        """Solve the Newton system to a relative accuracy. Returns the rates and the slope."""

    def derivatives(self, length: float) -> tuple[float, float]:
        """How much the slope of its own terms has risen at this length, and their curvature."""

    def advance(self, length: float) -> None:
        """Move this far along the direction."""

    def end_round(self, a: Floats, length: float) -> tuple[Classifier, Floats]:
        """End a round whose last step had this length. Returns the model and its multipliers."""


class Line(Protocol):
    """The objective at the current point and along a Newton direction, wherever the rows are."""

    def objective(self) -> float:
        """The size of the objective, against which its decrease is measured."""

    def choose_direction(self, accuracy: float) -> float:
        """Solve the Newton system to a relative accuracy, and return the slope."""

    def is_short(self) -> bool:
        """Whether the full step moves every margin so little that the quadratic model holds."""

    def descend(self, accuracy: float) -> None:
        """Move along the direction until the slope has shrunk by about the factor `accuracy`."""


def minimise(
    form: Form, geometry: Geometry, a: Floats, sigma: float, run: Run, most_steps: int = MOST_STEPS
) -> tuple[Classifier, Floats]:
    """Minimise the objective, smoothed around a. Returns the model and the next multipliers."""
    line = _LineInMemory(form, geometry, a, sigma)
    if not take_steps(line, run, run.tol if has_no_kink(form) else 0.0, most_steps):
        return geometry.end_round(line.next_a, 0.0)
    geometry.advance(1.0)
    predicted = after_step(form, line.next_a, line.curvatures, line.rates)
    return geometry.end_round(predicted, 1.0)


def take_steps(
    line: Line, run: Run, tol: float, most_steps: int = MOST_STEPS, *, rough: bool = False
) -> bool:
    """Take Newton steps until the decrement is at most `tol`, or is only rounding.

    One last direction is chosen and not followed. Returns whether the caller should take that full
    step. If `rough`, the last need not be short.
    """
    rough = rough or tol >= _ROUGH_TOL
    decrement = 1.0
    for _ in range(most_steps):
        objective = line.objective() + 1e-300
        slope = line.choose_direction(min(_LOOSE_SOLVE, max(math.sqrt(decrement), _TIGHT_SOLVE)))
        before = decrement
        decrement = max(-slope / objective, 0.0)
        if run.exhausted():
            return False
        run.iterations += 1
        if tol:
            run.report(min(decrement, 1.0))
        short = line.is_short()
        if has_stalled(before, decrement) or decrement <= _NEGLIGIBLE_DECREMENT:
            return short
        if decrement <= tol and (short or rough):
            return short
        line.descend(_SEARCH_ACCURACY)
    line.choose_direction(_LOOSE_SOLVE)
    return False


def has_stalled(before: float, decrement: float) -> bool:
    """Whether a decrement that was already tiny has failed to halve, so that it is rounding."""
    return before < _NOISY_DECREMENT and decrement > before / 2


def has_no_kink(form: Form) -> bool:
    """Whether the objective is smooth and unconstrained, so that one round solves it."""
    return form.smooth and not form.penalty.l1 and not len(form.affine)


class _LineInMemory:
    """A `Line` on rows in memory, which keeps each row's margin, a⁺ and h at the current point."""

    def __init__(self, form: Form, geometry: Geometry, a: Floats, sigma: float) -> None:
        self._form = form
        self._geometry = geometry
        self._a = a
        self._sigma = sigma
        self._set_margins(geometry.margins())

    def _set_margins(self, margins: Floats) -> None:
        self.margins = margins
        self.next_a, self.curvatures = multipliers_and_curvatures(
            self._form, margins, self._a, self._sigma
        )

    def objective(self) -> float:
        form = self._form
        costs = np.full(form.n, self._sigma) if form.hard else form.costs
        losses = weighted(form.loss.value(self.margins[: form.n]), costs)
        return self._geometry.penalty() + float(np.abs(losses).sum())

    def choose_direction(self, accuracy: float) -> float:
        self.rates, self._slope = self._geometry.choose_direction(
            self.next_a, self.curvatures, self._sigma, accuracy
        )
        return self._slope

    def is_short(self) -> bool:
        return bool(np.abs(self.rates).max() < SHORT * self._form.margin_unit)

    def descend(self, accuracy: float) -> None:
        margins_before = self.margins
        a_before = self.next_a

        def derivatives(length: float) -> tuple[float, float]:
            self._set_margins(margins_before + length * self.rates)
            rise, curvature = self._geometry.derivatives(length)
            derivative = self._slope + rise + float(self.rates @ (a_before - self.next_a))
            return derivative, curvature + float(self.curvatures @ np.square(self.rates))

        self._geometry.advance(find_length(derivatives, self._slope, accuracy))
