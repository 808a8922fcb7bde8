"""Step 2 of the general Newton engine: minimising the smoothed objective at a fixed σ.

`take_steps` is Newton's method with a line search. It sees the objective only as a `Line`, so it
also serves rows on Dask. In memory, a `Line` is the smoothed loss plus a `Geometry`.

A *slope* is the objective's derivative along the Newton direction, and the *rates* are the margins'
derivatives along it. The *decrement* is −slope over the objective. It is twice the relative
decrease that the quadratic model predicts for a full step.
"""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.general_newton import smoothing
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.line_search import find_length
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import weighted

# Tuning: the certificate judges wherever the steps end.
MOST_STEPS = 200
SHORT = 1e-2  # A step that changes no margin by more than this is short.
_ROUGH_TOL = 1e-3  # From this tolerance up, the last step need not be short.
_LOOSE_SOLVE = 0.1  # The range of the relative accuracy to which a Newton system is solved.
_TIGHT_SOLVE = 1e-4
_LOOSE_SEARCH = 0.1  # The line search's accuracy, when the steps end at a tolerance
_TIGHT_SEARCH = 1e-3  # and when they go on to rounding level.
_MEASURED_ROWS = 5000  # So many give the objective's size well enough.
_NEGLIGIBLE_DECREMENT = 1e-20
_NOISY_DECREMENT = 1e-12  # Below it, a decrement that fails to halve is put down to rounding.


class Geometry(Protocol):
    """The model's variables, the terms of the objective other than the loss, and the Newton system.

    All that it knows of the loss is each row's multiplier a⁺ and curvature h.
    """

    def margins(self) -> Floats:
        """Each row's margin at the current point, less its goal."""

    def penalty(self) -> float:
        """The penalty at the current point, with the size of the free variables' cost."""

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
    predicted = smoothing.after_step(form, line.next_a, line.curvatures, line.rates)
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
    objective = 0.0
    for step in range(most_steps):
        # The objective is only a yardstick, so it is renewed at times, and as convergence nears.
        if step % 4 == 0 or 1e-3 < decrement < 0.1:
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
        line.descend(_LOOSE_SEARCH if tol else _TIGHT_SEARCH)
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
        self.next_a, self.curvatures = smoothing.multipliers_and_curvatures(
            self._form, margins, self._a, self._sigma
        )

    def objective(self) -> float:
        form = self._form
        costs = np.full(form.n, self._sigma) if form.hard else form.costs
        stride = 1 + form.n // _MEASURED_ROWS
        losses = weighted(form.loss.value(self.margins[: form.n : stride]), costs[::stride])
        return self._geometry.penalty() + stride * float(np.abs(losses).sum())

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
