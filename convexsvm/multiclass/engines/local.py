"""The softmax variants that are not convex, solved to a local minimum by L-BFGS.

Problem
    minimise Σ πᵢ·(D(qᵢ, Fᵢ) − μ·entropy(Fᵢ)) + λ‖W‖². D is the KL divergence or a norm of q − F.
    Fᵢ is the softmax of row i's scores z, or the power map |zⱼ|ᵖ/Σₖ|zₖ|ᵖ.

Symbols
    Θ, πᵢ and qᵢ are those of softmax.py. ε is the *width* over which a kink is smoothed.

Steps
    1. Change variables so that the features are uncorrelated and of one size (*whitening*).
    2. Replace each |t| by √(t² + ε²), if the objective has a kink: a norm's at q = F, or that of
       |z|ᵖ at z = 0.
    3. Run L-BFGS from the current Θ. It is the quasi-Newton method that estimates the Hessian from
       the last few changes in the gradient.
    4. Go to 2 with a smaller ε, until the last width is done.

Stopping rule
    Each run ends when no entry of the gradient exceeds the tolerance, or the objective no longer
    falls. There is no lower bound, and so no proof that the minimum is global.

Source
    Step 3 is SciPy's `minimize(method="L-BFGS-B")`, with no bounds. Its manual defines the options.

Differs
    Steps 1, 2 and 4 are ours. SciPy's test on a small decrease of the objective is switched off.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from convexsvm.engines.base import Run
from convexsvm.multiclass.engines.memory import ALWAYS_ALLOWED
from convexsvm.multiclass.problem import SoftmaxForm
from convexsvm.numerics.arrays import Floats, is_dense

# Tuning.
_MOST_STEPS = 20_000
_CHANGES_KEPT = (3, 20)  # The least and the most. Each takes two copies of Θ from the budget,
_OTHER_COPIES = 22  # beside these.
_MOST_WHITENED = 1000  # With more features, or sparse ones, they are only scaled.

# Correctness: these decide the point that is found, and whether it is called stationary.
_WIDTHS = (1e-2, 1e-4, 1e-6)
# A line search on values cannot see a gradient much below the square root of rounding.
_VISIBLE_GRADIENT = 1e-5
_VISIBLE_GRADIENT_AT_KINK = 1e-3


def objective(form: SoftmaxForm, theta: Floats, width: float = 0.0) -> tuple[float, Floats]:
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
    gradient = form.row_sum(by_scores)
    gradient[:-1] += 2 * form.lam * theta[:-1]
    if form.power is not None:
        gradient[-1] -= gradient[-1].mean()  # The mean of b is fixed.
    return float(form.shares @ losses) + form.penalty(theta), gradient


def solve(form: SoftmaxForm, theta: Floats, run: Run) -> tuple[Floats, bool]:
    """Descend from this Θ. Returns the last Θ, and whether it is stationary to rounding."""
    basis = _whitening(form)
    kinked = form.divergence != "kl" and bool(form.targets.max(axis=1).min() < 1)
    kinked |= form.power is not None and form.power < 2
    stationary = False
    for width in _WIDTHS if kinked else (0.0,):
        theta, stationary = _descend(form, theta, basis, width, run)
    return theta, stationary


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
        value, gradient = objective(form, moved(x), width)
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
