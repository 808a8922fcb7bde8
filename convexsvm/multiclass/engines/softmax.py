"""Newton's method for the convex softmax problem.

Problem
    minimise Σπᵢ·KL(qᵢ‖Fᵢ) + λ‖W‖², where Fᵢ = softmax(Θᵀzᵢ/T).

Symbols
    Those of steps.py. qᵢ is row i's target distribution, and T the temperature.

Steps
    The loss is smooth, so steps.py minimises it as it is, with rᵢ = (qᵢ − Fᵢ)/T and hᵢ = Fᵢ/T².

Stopping rule
    The decrement is well below the tolerance, and the last step leaves a gap near its square.
    Failing that, the decrement is below that square, or is only rounding.

Source
    That of steps.py.

Differs
    Every row has curvature in every class, so H is never formed. The preconditioner is its
    diagonal block for each class, from a sample of the rows. Where copies of a wide W would not
    fit in memory, the steps are taken in the span of the rows.

In the span of the rows
    The optimal W is a combination of the rows, and so is every gradient and step on the way to it
    from W = 0. So a *point* holds the coefficients A of Wᵀ = XᵀA, and beside them the scores KA,
    where K = XXᵀ is never formed. It is A, KA and b, one below another, in place of Θ.

    A gradient Xᵀg is held as 0, g and its part in b. Its plain inner product with a point is then
    g·KA, as it is for the vectors that the two stand for. So steps.py and conjugate gradients take
    these arrays as they are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from convexsvm.engines.base import Run
from convexsvm.multiclass.engines.hessian import Hessian, Jacobians, Preconditioner, centred
from convexsvm.multiclass.engines.memory import fits, newton_memory
from convexsvm.multiclass.engines.steps import minimise
from convexsvm.multiclass.problem import SoftmaxForm
from convexsvm.numerics.arrays import Floats, is_dense, squared_row_norms
from convexsvm.numerics.conjugate_gradients import conjugate_gradients
from convexsvm.numerics.threads import parallel_map

# Tuning: Newton's last steps are cheap, so a looser tolerance is not used.
_LOOSEST_TOL = 1e-9
_SPARE = 1e-3  # The first stopping level, over the tolerance. It usually saves the dearest step.

# Tuning: it is added to the objective, so that the steps end where the optimum is 0.
_LEAST_OBJECTIVE = 1e-16

# Tuning: of the multiplications that make the blocks, over those in a product with H.
_BLOCK_SPEED = 4

# Tuning: when products with H are in single precision.
_WORTH_SINGLE = 200_000  # Entries of X.
_SINGLE_CONDITION = 1e8  # The most for ‖x‖²/2λT², which bounds H's condition in W.
_SINGLE_RANGE = 1e30  # Of ‖x‖² and its inverse.


def solve(form: SoftmaxForm, theta: Floats, run: Run) -> tuple[Floats, Floats | None]:
    """Minimise from this Θ. Returns the last Θ, and the residuals q − F if the steps converged."""
    if form.uniform:  # Steps would only add rounding to an optimum that is exact.
        return np.zeros(form.shape), np.zeros(form.targets.shape)
    if _needs_span(form, run):
        span = _InSpan(**vars(form))
        point, residuals = _minimise(span, span.start_near(theta), run)
        return span.expanded(point), residuals
    return _minimise(form, theta, run)


def _minimise(form: SoftmaxForm, theta: Floats, run: Run) -> tuple[Floats, Floats | None]:
    loss = _Divergence(form, _single_precision(form, run))
    tol = min(run.tol, _LOOSEST_TOL)
    theta, residuals, converged = minimise(form, loss, theta, run, _SPARE * tol)
    if converged and form.gap_at(theta, residuals) > tol**2 / _SPARE * form.penalty(theta):
        theta, residuals, converged = minimise(form, loss, theta, run, tol**2)
    return theta, form.temperature * residuals if converged else None


def _single_precision(form: SoftmaxForm, run: Run) -> NDArray[np.float32] | None:
    """Large dense rows in single precision, if that is accurate enough for products with H.

    Such a product loses about the square root of H's condition, and a step needs four digits.
    """
    X = form.X
    if isinstance(form, _InSpan) or not is_dense(X) or X.size < _WORTH_SINGLE:
        return None
    largest = float(squared_row_norms(X).max())
    mild = largest <= _SINGLE_CONDITION * 2 * form.lam * form.temperature**2
    in_range = 1 / _SINGLE_RANGE < largest < _SINGLE_RANGE
    return X.astype(np.float32) if mild and in_range and 4 * X.size < run.memory / 10 else None


@dataclass
class _Divergence:
    """KL(qᵢ‖Fᵢ), as a `SmoothLoss`."""

    form: SoftmaxForm
    single: NDArray[np.float32] | None
    _blocks: Preconditioner | None = None
    _work_with_blocks: float = 0.0

    def mean(self, scores: Floats) -> float:
        form = self.form
        losses = form.divergences(form.log_probabilities(scores))
        return max(float(form.shares @ losses), 0.0) + _LEAST_OBJECTIVE

    def derivatives(self, scores: Floats) -> tuple[Floats, Jacobians]:
        T = self.form.temperature
        logs = self.form.log_probabilities(scores)
        jacobians = Jacobians(np.arange(len(logs)), np.exp(logs) / T**2)
        return self.form.residuals(logs) / T, jacobians

    def direction(
        self, jacobians: Jacobians, gradient: Floats, accuracy: float, run: Run
    ) -> Floats:
        """An earlier step's blocks serve, until the products with them have cost as much."""
        if isinstance(self.form, _InSpan):
            return self.form.newton_step(jacobians, gradient, accuracy, run)
        hessian = Hessian(self.form, jacobians, run, self.single)
        if self._blocks is None or _BLOCK_SPEED * self._work_with_blocks >= hessian.blocks_work():
            self._blocks = None  # Its memory is needed.
            self._blocks, self._work_with_blocks = hessian.by_class(), 0.0
        step = hessian.solve(-gradient, self._blocks, accuracy)
        self._work_with_blocks += hessian.work
        return step


def _needs_span(form: SoftmaxForm, run: Run) -> bool:
    """Whether the usual steps would exceed the memory budget, and these would take less."""
    return not fits(newton_memory(form), run) and 2 * len(form.shares) < form.shape[0]


@dataclass(frozen=True, eq=False)
class _InSpan(SoftmaxForm):
    """The same problem, whose methods take points."""

    def _coefficients(self, point: Floats) -> Floats:
        return point[: len(self.shares)]

    def _products(self, point: Floats) -> Floats:
        return point[len(self.shares) : -1]

    def _point(self, coefficients: Floats, b: Floats) -> Floats:
        point = np.vstack([coefficients, coefficients, b])

        def multiply(group: slice) -> None:
            self._products(point)[:, group] = self.X @ (self.X.T @ coefficients[:, group])

        parallel_map(multiply, self.class_groups())
        return point

    def start_near(self, theta: Floats) -> Floats:
        """The point that Θ's residuals imply, scaled to be nearest to Θ. An optimum is kept."""
        if not theta.any():
            return np.broadcast_to(0.0, (2 * len(self.shares) + 1, theta.shape[1]))
        scores = super().scores(theta)
        coefficients = self.shares[:, None] * self.residuals(self.log_probabilities(scores))
        point = self._point(coefficients, theta[-1])
        square = np.vdot(coefficients, self._products(point))
        point[:-1] *= np.vdot(coefficients, scores - theta[-1]) / square if square > 0 else 0.0
        return point

    def expanded(self, point: Floats) -> Floats:
        """The Θ that a point stands for."""
        theta = np.empty(self.shape)
        theta[-1] = point[-1]

        def combine(group: slice) -> None:
            theta[:-1, group] = self.X.T @ self._coefficients(point)[:, group]

        parallel_map(combine, self.class_groups())
        return theta

    def scores(self, theta: Floats) -> Floats:
        return np.asarray(self._products(theta) + theta[-1])

    def penalty(self, theta: Floats) -> float:
        return self.lam * float(np.vdot(self._coefficients(theta), self._products(theta)))

    def gradient(self, theta: Floats, residuals: Floats) -> Floats:
        gradient = np.zeros_like(theta)
        of_rows = np.multiply(-self.shares[:, None], residuals, out=self._products(gradient))
        gradient[-1] = of_rows.sum(axis=0) if self.intercept else 0.0
        of_rows += 2 * self.lam * self._coefficients(theta)
        return gradient

    def gap_at(self, theta: Floats, residuals: Floats) -> float:
        gradient = self.gradient(theta, residuals)
        return self.penalty(self._point(self._products(gradient) / (2 * self.lam), gradient[-1]))

    def newton_step(
        self, jacobians: Jacobians, gradient: Floats, accuracy: float, run: Run
    ) -> Floats:
        """Solve HΔ = −G. W is preconditioned by its penalty alone, and b like a typical feature."""
        curvatures = self.shares @ jacobians.diagonals()
        typical = float(squared_row_norms(self.X).mean()) or 1.0
        of_b = 1 / (curvatures + 2 * self.lam / typical)

        def multiply(step: Floats) -> Floats:  # H is the derivative of the gradient.
            return self.gradient(step, -jacobians.held_times(self.scores(step)))

        def precondition(R: Floats) -> Floats:
            b = centred(of_b * centred(R[-1:]))
            return self._point(centred(self._products(R)) / (2 * self.lam), b)

        return -conjugate_gradients(multiply, precondition, gradient, accuracy, run.out_of_time)
