"""Softmax by Newton's method, and its variants that are not convex by L-BFGS.

Problem
    minimise Σπᵢ·KL(qᵢ‖Fᵢ) + λ‖W‖², where Fᵢ = softmax(Θᵀzᵢ/T).

Symbols
    Those of newton.py. qᵢ is row i's target distribution, and T the temperature.

Steps
    The loss is smooth, so newton.py minimises it as it is, with rᵢ = (qᵢ − Fᵢ)/T and hᵢ = Fᵢ/T².

Stopping rule
    The decrement is well below the tolerance, and the last step leaves a gap near its square.
    Failing that, the decrement is below that square, or is only rounding.

Source
    That of newton.py.

Differs
    Every row has curvature in every class, so H is never formed. The preconditioner is its
    diagonal block for each class, from a sample of the rows. With many more features than rows,
    the steps are taken in the span of the rows (`_InSpan`), which saves time and memory. That has
    no preconditioner, so an ill-conditioned problem goes there only if it must, to fit.

`solve_variant` describes the other method.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from convexsvm.engines.base import Run
from convexsvm.multiclass.newton import Hessian, Jacobians, Preconditioner, centred, minimise
from convexsvm.multiclass.problem import ALWAYS_ALLOWED, Point, SoftmaxForm
from convexsvm.numerics.arrays import Floats, is_dense, squared_row_norms
from convexsvm.numerics.iterative import conjugate_gradients
from convexsvm.numerics.threads import parallel_map

# Tuning: Newton's last steps are cheap, so a looser tolerance is not used.
_LOOSEST_TOL = 1e-9
_SPARE = 1e-3  # The first stopping level, over the tolerance. It usually saves the dearest step.

# Tuning: it is added to the objective, so that the steps end where the optimum is 0.
_LEAST_OBJECTIVE = 1e-16

# Tuning: of the multiplications that make the blocks, over those in a product with H.
_BLOCK_SPEED = 4

# Tuning: of one row's c‖x‖²/T². Beyond it, steps in the span can be slow and lose digits.
_MOST_CURVATURE_IN_SPAN = 200

# Tuning: the variants.
_MOST_STEPS = 20_000
_CHANGES_KEPT = (3, 20)  # The least and the most. Each takes two copies of Θ from the budget,
_OTHER_COPIES = 22  # beside these.
_MOST_WHITENED = 1000  # With more features, or sparse ones, they are only scaled.

# Correctness: these decide a variant's point, and whether it is called stationary.
_WIDTHS = (1e-2, 1e-4, 1e-6)
# A line search on values cannot see a gradient much below the square root of rounding.
_VISIBLE_GRADIENT = 1e-5
_VISIBLE_GRADIENT_AT_KINK = 1e-3


def solve(form: SoftmaxForm, start: Point | None, run: Run) -> Point:
    """Take Newton steps on Θ. The answer has the residuals q − F only if they converged."""
    return _minimise(form, start.theta if start else np.zeros(form.shape), run)


def solve_in_span(form: SoftmaxForm, start: Point | None, run: Run) -> Point:
    """The same, with steps in the span of the rows."""
    span = _InSpan(**vars(form))
    found = _minimise(span, span.point_near(start), run)
    return replace(found, theta=span.expanded(found.theta))


def suits_span(form: SoftmaxForm, run: Run) -> bool:
    """Whether a point in the span is smaller than Θ, and is accurate enough or all that fits."""
    if 2 * len(form.shares) >= form.shape[0]:
        return False
    curvature = (form.costs * squared_row_norms(form.X)).max() / form.temperature**2
    return curvature <= _MOST_CURVATURE_IN_SPAN or not form.fits("newton", run.memory)


def _minimise(form: SoftmaxForm, theta: Floats, run: Run) -> Point:
    if form.uniform:  # Steps would only add rounding to an optimum that is exact.
        return Point(np.zeros(theta.shape), np.zeros(form.targets.shape), "converged")
    loss = _Divergence(form)
    tol = min(run.tol, _LOOSEST_TOL)
    theta, residuals, converged = minimise(form, loss, theta, run, _SPARE * tol)
    if converged and form.gap_at(theta, residuals) > tol**2 / _SPARE * form.penalty(theta):
        theta, residuals, converged = minimise(form, loss, theta, run, tol**2)
    return Point(theta, form.temperature * residuals, "converged") if converged else Point(theta)


@dataclass
class _Divergence:
    """KL(qᵢ‖Fᵢ), as a `SmoothLoss`."""

    form: SoftmaxForm
    _blocks: Preconditioner | None = None
    _work_with_blocks: float = 0.0

    def mean(self, scores: Floats) -> float:
        return max(self.form.mean_loss(scores), 0.0) + _LEAST_OBJECTIVE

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
        hessian = Hessian(self.form, jacobians, run)
        if self._blocks is None or _BLOCK_SPEED * self._work_with_blocks >= hessian.blocks_work():
            self._blocks = None  # Its memory is needed.
            self._blocks, self._work_with_blocks = hessian.by_class(), 0.0
        step = hessian.solve(-gradient, self._blocks, accuracy)
        self._work_with_blocks += hessian.work
        return step


@dataclass(frozen=True, eq=False)
class _InSpan(SoftmaxForm):
    """The same problem in the span of the rows, whose methods take *points* in place of Θ.

    The optimal W is a combination of the rows, and so is every gradient and step on the way to it
    from W = 0. So a point holds the coefficients A of Wᵀ = XᵀA, and beside them the scores KA,
    where K = XXᵀ is never formed. It is A, KA and b, one below another.

    A gradient Xᵀg is held as 0, g and its part in b. Its plain inner product with a point is then
    g·KA, as it is for the vectors that the two stand for. So newton.py and conjugate gradients take
    these arrays as they are.
    """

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

    def point_near(self, start: Point | None) -> Floats:
        """The point that Θ's residuals imply, scaled to be nearest to Θ. An optimum is kept."""
        if start is None or not start.theta.any():
            return np.broadcast_to(0.0, (2 * len(self.shares) + 1, self.shape[1]))
        theta = start.theta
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


def variant_objective(form: SoftmaxForm, theta: Floats, width: float = 0.0) -> tuple[float, Floats]:
    """The objective and its gradient in Θ, with kinks smoothed over this width."""
    scores = form.scores(theta)
    lengths = np.hypot(scores, width)
    logs = form.log_probabilities(scores if form.power is None else lengths)
    F = np.exp(logs)
    residuals = form.residuals(logs)
    # By the chain rule, each row's loss is differentiated in log F, the logits and then the scores.
    if form.divergence == "kl":
        losses = form.divergences(logs)
        by_logs = -form.targets
    else:
        squares = residuals**2
        if form.divergence == "l2":
            squares = squares.sum(axis=1, keepdims=True)
        norms = np.sqrt(squares + width**2)
        losses = norms.sum(axis=1)
        by_logs = -F * residuals / np.maximum(norms, 1e-300)
    losses = losses + form.entropy_weight * (F * logs).sum(axis=1)
    by_logs = by_logs + form.entropy_weight * F * logs
    by_logits = by_logs - F * by_logs.sum(axis=1, keepdims=True)
    if form.power is None:
        by_scores = by_logits / form.temperature
    else:
        by_scores = by_logits * (form.power * scores / np.maximum(lengths**2, 1e-300))
    gradient = form.gradient(theta, -by_scores)
    if form.power is not None:
        gradient[-1] -= gradient[-1].mean()  # The mean of b is fixed.
    return float(form.shares @ losses) + form.penalty(theta), gradient


def solve_variant(form: SoftmaxForm, start: Point | None, run: Run) -> Point:
    """Find a local minimum of a variant. It has "converged" if it is stationary to rounding.

    The objective is Σπᵢ·(D(qᵢ, Fᵢ) − μ·entropy(Fᵢ)) + λ‖W‖². D is the KL divergence or a norm of
    q − F, and Fᵢ is the softmax of row i's scores z, or the power map |zⱼ|ᵖ/Σₖ|zₖ|ᵖ. There is no
    lower bound, and so no proof that the minimum is global.

    1. Start from the given Θ, or else from the optimum of the convex problem.
    2. Change variables so that the features are uncorrelated and of one size (*whitening*).
    3. Replace each |t| by √(t² + ε²), if the objective has a kink: a norm's at q = F, or that of
       |z|ᵖ at z = 0. ε is the *width*.
    4. Run SciPy's L-BFGS, until no entry of the gradient exceeds the tolerance or the objective no
       longer falls. Go to 3 with a smaller ε, until the last width is done.
    """
    if start:
        theta = start.theta
    else:
        convex = replace(form, entropy_weight=0.0, divergence="kl", power=None)
        theta = (solve_in_span if suits_span(form, run) else solve)(convex, None, run.aside()).theta
        if form.power is not None:  # (1 + z/p)ᵖ is near exp(z), while 1 + z/p stays positive.
            theta = theta / max(form.power, 2 * float(np.abs(form.scores(theta)).max()))
            theta[-1] += 1.0
    basis = _whitening(form)
    kinked = form.divergence != "kl" and bool(form.targets.max(axis=1).min() < 1)
    kinked |= form.power is not None and form.power < 2
    stationary = False
    for width in _WIDTHS if kinked else (0.0,):
        theta, stationary = _descend(form, theta, basis, width, run)
    return Point(theta, None, "converged" if stationary else "stopped")


def _whitening(form: SoftmaxForm) -> Any:
    """The matrix B for which L-BFGS moves Θ by Bx. It is dense, or sparse and diagonal."""
    X = form.X
    size = form.shape[0]
    ridge = np.append(np.full(size - 1, 20 * form.lam), 0.0)
    movable = np.append(np.ones(size - 1), 1.0 if form.intercept else 0.0)
    if not is_dense(X) or size > _MOST_WHITENED:
        return sparse.diags_array(movable / np.sqrt(np.append(form.shares @ X**2, 1.0) + ridge))
    centred = form.intercept and form.power is None
    mean = form.shares @ X if centred else np.zeros(size - 1)
    values, vectors = np.linalg.eigh(((X - mean).T * form.shares) @ (X - mean))
    basis = np.diag(movable)
    basis[:-1, :-1] = vectors / np.sqrt(np.maximum(values, 0.0) + ridge[:-1])
    basis[-1, :-1] = -mean @ basis[:-1, :-1]
    return basis


def _descend(
    form: SoftmaxForm, start: Floats, basis: Any, width: float, run: Run
) -> tuple[Floats, bool]:
    """One run of L-BFGS. Returns Θ, and whether it is stationary."""

    def moved(x: Floats) -> Floats:
        return np.asarray(start + basis @ x.reshape(start.shape))

    def value_and_gradient(x: Floats) -> tuple[float, Floats]:
        value, gradient = variant_objective(form, moved(x), width)
        return value, (basis.T @ gradient).ravel()

    def count(_: Floats) -> None:
        run.iterations += 1
        if run.exhausted():
            raise StopIteration

    if run.exhausted():
        return start, False
    memory = max(run.memory, ALWAYS_ALLOWED)
    options = {
        "maxiter": _MOST_STEPS,
        "maxfun": 4 * _MOST_STEPS,
        "ftol": 0.0,
        "gtol": run.tol,
        "maxcor": int(np.clip((memory / start.nbytes - _OTHER_COPIES) / 2, *_CHANGES_KEPT)),
        "maxls": 60,
    }
    from scipy.optimize import minimize  # It is slow to import, and few solves come here.

    found = minimize(
        value_and_gradient,
        np.zeros(start.size),
        jac=True,
        method="L-BFGS-B",
        callback=count,
        options=options,
    )
    visible = max(run.tol, _VISIBLE_GRADIENT if width == 0 else _VISIBLE_GRADIENT_AT_KINK)
    return moved(found.x), bool(np.abs(found.jac).max() <= visible)
