"""Softmax and its information measures, and theorems that can be run on your own data.

Each theorem returns both sides of its claim. Distributions lie along the last axis.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from convexsvm.api import solve
from convexsvm.errors import ConvergenceWarning, InputError, NotSeparableError
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks
from convexsvm.problem.checks import as_distributions, smoothed
from convexsvm.problem.losses import Logistic
from convexsvm.problem.svm import HardSVM, KernelLike, SoftSVM

__all__ = [
    "Bracket",
    "SoftAndHard",
    "TemperedMargin",
    "cross_entropy",
    "entropy",
    "kl_divergence",
    "log_sum_exp_bounds",
    "margin_at_temperature",
    "smooth_labels",
    "soft_becomes_hard",
    "softmax",
]


def _tempered(z: Any, temperature: float) -> tuple[Floats, Floats]:
    """The largest entry, and (z − largest)/T, which cannot overflow upwards."""
    scores = checks.finite(z, "z")
    if scores.ndim == 0 or scores.shape[-1] == 0:
        raise InputError("z must hold at least one score.")
    largest = scores.max(axis=-1, keepdims=True)
    with np.errstate(over="ignore"):
        return largest[..., 0], (scores - largest) / checks.number("temperature", temperature)


def softmax(z: Any, temperature: float = 1.0) -> Floats:
    """exp(zⱼ/T) / Σₖexp(zₖ/T)."""
    return np.asarray(special.softmax(_tempered(z, temperature)[1], axis=-1))


def entropy(q: Any) -> Any:
    """−Σqⱼ log qⱼ, in nats, with 0·log 0 = 0."""
    return special.entr(as_distributions(q, "q")).sum(axis=-1)


def _pair(q: Any, p: Any) -> tuple[Floats, Floats]:
    q, p = as_distributions(q, "q"), as_distributions(p, "p")
    if q.shape[-1] != p.shape[-1]:
        raise InputError(f"q has {q.shape[-1]} classes, but p has {p.shape[-1]}.")
    return q, p


def cross_entropy(q: Any, p: Any) -> Any:
    """−Σqⱼ log pⱼ."""
    return 0.0 - special.xlogy(*_pair(q, p)).sum(axis=-1)


def kl_divergence(q: Any, p: Any) -> Any:
    """KL(q‖p) = Σqⱼ log(qⱼ/pⱼ)."""
    return special.rel_entr(*_pair(q, p)).sum(axis=-1)


def smooth_labels(q: Any, epsilon: float) -> Floats:
    """Put ε on every wrong class of a one-hot q, and 1 − (J − 1)ε on the right one."""
    return smoothed(as_distributions(q, "q"), epsilon)


@dataclass(frozen=True)
class Bracket:
    """The claim lower ≤ value ≤ upper."""

    lower: float
    value: float
    upper: float

    @property
    def holds(self) -> bool:
        """Whether it does, to the accuracy of the solvers."""
        room = 1e-7 * max(abs(self.lower), abs(self.upper))
        return self.lower - room <= self.value <= self.upper + room


def log_sum_exp_bounds(z: Any, temperature: float = 1.0) -> Bracket:
    """max z ≤ T·log Σexp(zⱼ/T) ≤ max z + T·log n."""
    largest, rest = _tempered(z, temperature)
    if rest.ndim != 1:
        raise InputError(f"z must be one vector, but its shape is {rest.shape}.")
    value = float(largest + temperature * special.logsumexp(rest))
    return Bracket(float(largest), value, float(largest) + temperature * math.log(len(rest)))


@dataclass(frozen=True, eq=False)
class SoftAndHard:
    """The claim that the soft solution is the hard one whenever lam ≤ threshold.

    Attributes:
        threshold: min(sᵢ/aᵢ)/(2S), with a from the hard problem.
        lam: The λ of `soft`.
        soft: The soft-margin solution.
        hard: The hard-margin solution.
        difference: The largest difference between their margins.
    """

    threshold: float
    lam: float
    soft: Solution
    hard: Solution
    difference: float


def soft_becomes_hard(
    X: Any,
    y: Any,
    *,
    lam: float | None = None,
    kernel: KernelLike = "linear",
    intercept: bool = True,
    sample_weight: Any = None,
) -> SoftAndHard:
    """Solve both problems on separable data. The default λ is just below the threshold.

    At the threshold itself w is the same, but the soft problem can have an interval of b.
    """
    hard = solve(HardSVM(X, y, kernel=kernel, intercept=intercept))
    n = hard.problem.n_samples
    weights = np.ones(n) if sample_weight is None else checks.nonnegative_weights(sample_weight, n)
    if not weights.all():
        raise InputError("A hard margin counts every row. Leave out the rows of weight 0.")
    threshold = 1 / (2 * float(weights.sum() * (np.abs(hard.alpha) / weights).max()))
    lam = 0.999 * threshold if lam is None else lam
    soft = solve(SoftSVM(X, y, lam=lam, kernel=kernel, intercept=intercept, sample_weight=weights))
    return SoftAndHard(threshold, lam, soft, hard, float(np.abs(soft.margins - hard.margins).max()))


@dataclass(frozen=True, eq=False)
class TemperedMargin(Bracket):
    """The claim γ̄ − T·log n ≤ γ(θ_T) ≤ γ̄, or the like for the logistic loss.

    Attributes:
        lower: The bound.
        value: γ(θ_T), the smallest margin of the classifier that minimises the loss.
        upper: γ̄, the largest margin on the ball. It is 0 for inseparable data.
        w: The weights of θ_T.
        b: Its intercept.
    """

    w: Floats
    b: float


def margin_at_temperature(
    X: Any,
    y: Any,
    temperature: float,
    *,
    ball: str = "l2",
    loss: str = "exponential",
    intercept: bool = True,
) -> TemperedMargin:
    """Minimise Σℓ(mᵢ/T) over the unit ball, and hold its margin against the largest possible.

    The largest margin is certified, but the minimiser is not. Clarabel, or SLSQP for the logistic
    loss, finds it from the loss's logarithm, and a `ConvergenceWarning` says if Clarabel missed
    its tolerance or the claim fails. The more rows lie near the boundary, the smaller T must be.

    Args:
        ball: "l2" or "l1".
        loss: "exponential" or "logistic". For the latter the bound follows from ℓ(γ/T) ≤ n·ℓ(γ̄/T).
    """
    T = checks.number("temperature", temperature)
    if ball not in ("l1", "l2") or loss not in ("exponential", "logistic"):
        raise InputError('ball must be "l2" or "l1", and loss "exponential" or "logistic".')
    problem = HardSVM(X, y, penalty=ball, intercept=intercept)
    form = problem._form
    order = int(ball[1])
    try:
        best = 1 / float(np.linalg.norm(solve(problem).w, order))
    except NotSeparableError:
        best = 0.0
    rows = to_dense(form.X)
    mean = rows.mean(axis=0) * intercept
    # The margins are Zθ, with θ = (w, b) for the centred rows.
    Z = form.y[:, None] * np.column_stack([rows - mean, np.full(form.n, 1.0 * intercept)])
    theta, converged = _minimise_log_sum_exp(Z, T, order)
    lower = best - T * math.log(form.n)
    if loss == "logistic":
        theta = _minimise_logistic(Z, T, order, theta)
        total = form.n * float(Logistic()(best / T))
        lower = -T * (total + math.log(-math.expm1(-total))) if total > 1e-14 else lower
    w = theta[:-1] / max(float(np.linalg.norm(theta[:-1], order)), 1.0)
    b = float(theta[-1] - w @ (mean + form.centre)) * intercept
    claim = TemperedMargin(lower, float((Z @ np.append(w, theta[-1])).min()), best, w, b)
    if not (claim.holds and converged):
        message = f"The solver could not find the minimiser at T = {T:g}. Scale X, or raise T."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return claim


def _minimise_log_sum_exp(Z: Floats, T: float, order: int) -> tuple[Floats, bool]:
    """The minimiser, and whether the solver reached its own tolerance."""
    import cvxpy as cp

    theta = cp.Variable(Z.shape[1])
    program = cp.Problem(
        cp.Minimize(T * cp.log_sum_exp(-(Z @ theta) / T)), [cp.norm(theta[:-1], order) <= 1]
    )
    # Long steps can stall in the exponential cone when T is small, so shorter ones are tried too.
    for fraction in (0.99, 0.8, 0.5):
        options = {"max_step_fraction": fraction, "max_iter": 1000, "accept_unknown": True}
        options["max_threads"] = 1  # More would hang in a forked child.
        # These are the steps of `program.solve`, which would warn of each inaccurate attempt.
        data, chain, inverse = program.get_problem_data(cp.CLARABEL, solver_opts=options)
        answer = chain.invert(chain.solve_via_data(program, data, solver_opts=options), inverse)
        if answer.status in cp.settings.SOLUTION_PRESENT:
            program.unpack(answer)
        if answer.status == cp.OPTIMAL:
            break
    if theta.value is None:
        raise InputError(f"The program could not be solved at T = {T:g}. Scale X, or raise T.")
    return np.asarray(theta.value), answer.status == cp.OPTIMAL


def _minimise_logistic(Z: Floats, T: float, order: int, start: Floats) -> Floats:
    """The loss underflows at small T, so its logarithm is minimised in its place.

    `start` minimises the exponential loss, which equals the logistic one in float64 beyond 36.
    """
    if (Z @ start).min() > 36 * T:
        return start
    d = Z.shape[1] - 1
    # The ℓ₁ ball is a smooth constraint once w is split into its positive and negative parts.
    # The variables are then x = (w₊, b, w₋), with θ = split·x. For the ℓ₂ ball they are θ itself.
    split = np.eye(d + 1) if order == 2 else np.hstack([np.eye(d + 1), -np.eye(d + 1)[:, :d]])
    weights = np.arange(split.shape[1]) != d

    def objective(x: Floats) -> tuple[float, Floats]:
        scaled = Z @ (split @ x) / T
        logs = np.where(scaled > 36, -scaled, np.log(Logistic()(np.minimum(scaled, 36))))
        total = special.logsumexp(logs)
        return T * total, -np.exp(special.log_expit(-scaled) - total) @ Z @ split

    inside = {
        "type": "ineq",
        "fun": lambda x: 1 - (x[weights] ** order).sum(),
        "jac": lambda x: -order * x ** (order - 1) * weights,
    }
    x = np.where(weights & (order == 1), np.maximum(start @ split, 0), start @ split)
    bounds = [(0 if order == 1 and is_weight else None, None) for is_weight in weights]
    options = {"ftol": 1e-15, "maxiter": 2000}
    found = optimize.minimize(
        objective, x, jac=True, method="SLSQP", bounds=bounds, constraints=inside, options=options
    )
    return np.asarray(split @ found.x)
