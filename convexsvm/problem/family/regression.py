"""Support vector regression."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, read_only
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import ExactGoals, FreeVariables
from convexsvm.problem.objective.losses import Loss, Shortfall, SquaredShortfall
from convexsvm.problem.objective.penalties import L2, NoPenalty
from convexsvm.problem.svm import ConstraintFunction, KernelLike, Penalised, PenaltyLike, Reading

_LOSSES: dict[str, Loss] = {
    "epsilon_insensitive": Shortfall(),
    "squared_epsilon_insensitive": SquaredShortfall(),
    "squared": SquaredShortfall(),
}
_LARGEST_VALUE = 1e50  # Correctness: squares of the values, times any cost, must not overflow.


class RegressionSVM(Penalised):
    """minimise (1/S)·Σ sᵢ·max(0, |zᵢ − f(xᵢ)| − ε) + λΩ(w), where f(x) = w·φ(x) + b and S = Σsᵢ.

    A row has no loss inside the *tube* |z − f(x)| ≤ ε.

    Args:
        z: Shape (n,): the values to predict.
        lam: λ. Give this or C, or neither for C = 1.
        C: LIBSVM's C, as for `SoftSVM`.
        epsilon: ε ≥ 0. The default is 0.1.
        nu: ν, above 0 and at most 1, in place of `epsilon`. The objective gains the term νε, and
            the solve chooses ε ≥ 0 too. With the plain loss, at most a share ν of the rows then
            lies outside the tube. It needs the "l2" penalty and an intercept.
        loss: "epsilon_insensitive", or "squared_epsilon_insensitive" ("squared" for short) to
            square each row's loss.

    The other arguments are those of `SoftSVM`. The rows must be in memory.
    """

    def __init__(
        self,
        X: Any,
        z: Any,
        *,
        lam: float | None = None,
        C: float | None = None,
        epsilon: float | None = None,
        nu: float | None = None,
        kernel: KernelLike = "linear",
        loss: str = "epsilon_insensitive",
        penalty: PenaltyLike = "l2",
        intercept: bool = True,
        sample_weight: Any = None,
        constraints: ConstraintFunction | None = None,
    ) -> None:
        if not isinstance(loss, str) or loss not in _LOSSES:
            raise InputError(f"Unknown loss {loss!r} for regression. Use: {', '.join(_LOSSES)}.")
        if epsilon is not None and nu is not None:
            raise InputError("Give epsilon or nu, not both. With nu, the solve chooses epsilon.")
        self._nu = None if nu is None else checks.share("nu", nu)
        self._half_width = 0.0 if nu is not None else _half_width(epsilon)
        if lam is None and C is None and not isinstance(penalty, NoPenalty | None):
            C = 1.0
        with using_threads():
            X = self._read_rows(X)
            n = X.shape[0]
            self._z = checks.values(z, "z", n, _LARGEST_VALUE)
            self._weights = checks.row_weights(sample_weight, n)
            omega, lam = self._read_strength(penalty, lam, C, sample_weight, X.shape[1])
            if nu is not None and (omega != L2() or not checks.flag("intercept", intercept)):
                raise InputError('nu needs the "l2" penalty and an intercept. Give epsilon.')

            # Each row has two terms: f(x) ≥ z − ε, with the sign +1, and f(x) ≤ z + ε, with −1.
            signs = np.repeat([1.0, -1.0], n)
            costs = np.tile(self._C * self._weights, 2)
            self._pose(X, signs, costs, lam, kernel, _LOSSES[loss], omega, intercept, constraints)
            form, free = self._instance, None
            if self._nu:
                cost = self._nu * self._C * checks.total_weight(self._weights)
                free = FreeVariables.with_level(form.y, cost, least=0.0)
            self._instance = replace(form, free=free, exact_goals=self._goals(), terms_per_row=2)

    def _goals(self) -> ExactGoals:
        """y·z − ε for each term, and 0 for each anchor."""
        anchors = np.zeros(self._instance.n_anchors)
        signed = np.concatenate([self._z, -self._z, anchors])
        widths = np.append(np.full(2 * len(self._z), self._half_width), anchors)
        z = self._z[self._weights > 0]
        centre = float(np.median(z)) if self.intercept else 0.0
        spread = float(np.abs(z - centre).mean()) or 1.0
        return ExactGoals(*compensated.two_sum(signed, -widths), centre, spread)

    def _reading(self, model: Classifier, margins: Floats) -> Reading:
        of_rows = margins.reshape(2, -1).min(axis=0)
        epsilon = self._half_width + model.level(self._instance)
        return Reading(of_rows, "nu_svr" if self._nu else "epsilon_svr", epsilon=epsilon)

    @property
    def z(self) -> Floats:
        """The values to predict, in float64."""
        return read_only(self._z)

    @property
    def epsilon(self) -> float | None:
        """ε, or None if the solve chooses it."""
        return None if self._nu else self._half_width

    @property
    def nu(self) -> float | None:
        """ν, or None if ε is given."""
        return self._nu

    @property
    def loss(self) -> str:
        """The loss's full name."""
        return next(name for name, loss in _LOSSES.items() if loss == self._instance.loss)

    def _settings(self) -> list[str]:
        tube = f"nu={self._nu:.6g}" if self._nu else f"epsilon={self.epsilon:.6g}"
        return [*super()._settings(), f"loss={self.loss}", tube, *self._strengths()]


def _half_width(epsilon: object) -> float:
    value = 0.1 if epsilon is None else checks.number("epsilon", epsilon, positive=False)
    if not 0 <= value <= _LARGEST_VALUE:
        raise InputError(f"epsilon must be between 0 and {_LARGEST_VALUE:g}, not {value}.")
    return value
