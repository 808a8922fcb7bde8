"""Newton's method on Θ, for a loss of the scores that has a gradient (Newton-CG).

Problem
    minimise Σπᵢ·ℓᵢ(Θᵀzᵢ) + λ‖W‖². ℓᵢ is softmax's loss, or Crammer–Singer's after smoothing.

Symbols
    Θ is Wᵀ with b as a last row, so it has a column for each class. zᵢ = (xᵢ, 1), and πᵢ is row i's
    share of the total weight. Its *residuals* are rᵢ = −∇ℓᵢ. For both losses the Hessian of ℓᵢ is
    Jᵢ = diag(hᵢ) − hᵢhᵢᵀ/Σⱼhᵢⱼ, for some *curvatures* hᵢ ≥ 0.

Steps
    1. Compute the gradient, G = 2λ·(Wᵀ, 0) − Σπᵢzᵢrᵢᵀ.
    2. Solve HΔ = −G (hessian.py), more accurately as G shrinks.
    3. Move along Δ by a line search, and go to 1.

Stopping rule
    That of `take_steps`, which runs the loop: the decrement is below the tolerance, or is only
    rounding. That last step is taken in full, and the residuals that it predicts are the dual
    point. They meet G = 0 far better than residuals computed from the rounded scores would.

Source
    Lin, Weng and Keerthi, "Trust region Newton method for large-scale logistic regression", JMLR 9
    (2008), which treats two classes.

Differs
    A line search takes the place of the trust region. Adding one vector to every class changes no
    loss, so Θ and Δ are kept summing to 0 over the classes.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.general_newton.steps import take_steps
from convexsvm.multiclass.engines.hessian import Jacobians, centred
from convexsvm.multiclass.problem import MulticlassForm
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.line_search import find_length


class SmoothLoss(Protocol):
    """The rows' losses, as functions of their scores."""

    def mean(self, scores: Floats) -> float:
        """The size of Σπᵢℓᵢ, against which a decrease is measured."""

    def derivatives(self, scores: Floats) -> tuple[Floats, Jacobians]:
        """The residuals rᵢ, and the Hessians Jᵢ."""

    def direction(
        self, jacobians: Jacobians, gradient: Floats, accuracy: float, run: Run
    ) -> Floats:
        """Δ, by whichever way of solving suits these curvatures."""


def minimise(
    form: MulticlassForm, loss: SmoothLoss, theta: Floats, run: Run, tol: float
) -> tuple[Floats, Floats, bool]:
    """Minimise from this Θ. Returns the last Θ, its residuals and whether the steps converged."""
    line = _Line(form, loss, centred(theta), run)
    if not take_steps(line, run, tol):
        return line.theta, line.residuals, False
    return line.theta + line.step, line.residuals - line.jacobians.times(line.rates), True


class _Line:
    """The objective at Θ and along Δ, as `take_steps` sees it. `rates` are the scores' slopes."""

    def __init__(self, form: MulticlassForm, loss: SmoothLoss, theta: Floats, run: Run) -> None:
        self._form = form
        self._loss = loss
        self._run = run
        self.theta = theta
        self._set_scores(form.scores(theta) if theta.any() else np.zeros_like(form.targets))

    def _set_scores(self, scores: Floats) -> None:
        self._scores = scores
        self.residuals, self.jacobians = self._loss.derivatives(scores)

    def objective(self) -> float:
        return self._loss.mean(self._scores) + self._form.penalty(self.theta)

    def choose_direction(self, accuracy: float) -> float:
        form = self._form
        self.step = self.rates = np.zeros(0)  # The last ones would only take up memory.
        # Each part is long with many classes, and `take_steps` stops without it at a limit.
        if self._run.exhausted():
            return 0.0
        gradient = form.gradient(self.theta, self.residuals)
        if self._run.exhausted():
            return 0.0
        self.step = self._loss.direction(self.jacobians, gradient, accuracy, self._run)
        if self._run.exhausted():
            return 0.0
        self.rates = form.scores(self.step)
        self._slope = float(np.vdot(gradient, self.step))
        return self._slope

    def is_short(self) -> bool:
        return True  # The tolerances are such that the last step is always worth taking.

    def descend(self, accuracy: float) -> None:
        scores_before = self._scores
        residuals_before = self.residuals
        weighted = self._form.shares[:, None] * self.rates
        of_penalty = 2 * self._form.penalty(self.step)

        def derivatives(length: float) -> tuple[float, float]:
            self._set_scores(scores_before + length * self.rates)
            rise = float(np.vdot(weighted, residuals_before - self.residuals))
            curvature = float(np.vdot(weighted, self.jacobians.times(self.rates)))
            return self._slope + length * of_penalty + rise, of_penalty + curvature

        self.theta = self.theta + find_length(derivatives, self._slope, accuracy) * self.step
