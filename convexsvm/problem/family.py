"""The problems beyond two-class margins: regression, the ν-SVM and the one-class SVM.

Each sets up the goals t and the variables u of a `Form`, and reads its own ε or ρ off the model.
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Matrix, read_only
from convexsvm.numerics.exact import float_above, float_below
from convexsvm.numerics.threads import using_threads
from convexsvm.problem import checks
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import ExactCosts, ExactGoals, Unpenalised
from convexsvm.problem.losses import Hinge, Loss, Shortfall, SquaredShortfall
from convexsvm.problem.penalties import L2, NoPenalty
from convexsvm.problem.points import Given
from convexsvm.problem.svm import (
    ConstraintFunction,
    KernelLike,
    Penalised,
    PenaltyLike,
    Problem,
    Reading,
)

_LOSSES: dict[str, Loss] = {
    "epsilon_insensitive": Shortfall(),
    "squared_epsilon_insensitive": SquaredShortfall(),
    "squared": SquaredShortfall(),
}
_NO_SLACK = "With nu there is no v.xi, since it depends on the {} that is solved for. Use v.scores."
_LARGEST_VALUE = 1e50  # Correctness: squares of the values, times any cost, must not overflow.
_SMALLEST_NU = 1e-50  # Correctness: the objective is of the order of ν².
_ROUNDINGS = 4  # Of ν and of the weights. A ν within so many of its limit is meant to be the limit.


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
        constraint_data: Any = None,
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
            signs = np.array([1.0, -1.0]).repeat(n)
            costs = self._C * np.concatenate([self._weights, self._weights])
            terms = lam, kernel, _LOSSES[loss], omega, intercept
            self._pose(X, signs, costs, *terms, constraints, constraint_data)
            unpenalised, goals = self._unpenalised(), self._goals()
            self._form = replace(
                self._form, unpenalised=unpenalised, exact_goals=goals, terms_per_row=2
            )

    def _unpenalised(self) -> Unpenalised | None:
        if not self._nu:
            return None
        cost = self._nu * self._C * checks.total_weight(self._weights)
        return Unpenalised.with_level(self._form.y, cost, least=0.0)

    def _shortfalls(self, loss: Loss, scores: Any, y: Floats) -> list[Any]:
        if self._nu:
            raise InputError(_NO_SLACK.format("ε"))
        return [y - self._half_width - scores, scores - (y + self._half_width)]

    def _goals(self) -> ExactGoals:
        """y·z − ε for each term, and 0 for each anchor."""
        form = self._form
        signed = np.concatenate([self._z, -self._z, np.zeros(form.n_anchors)])
        widths = np.zeros(form.n)
        widths[form.training] = -self._half_width
        z = self._z[self._weights > 0]
        middle = len(z) // 2
        centre = float(np.partition(z, middle)[middle]) if self.intercept else 0.0
        spread = float(np.abs(z - centre).sum()) / len(z) or 1.0
        return ExactGoals(*compensated.two_sum(signed, widths), centre, spread)

    def _reading(self, model: Classifier, margins: Floats) -> Reading:
        of_rows = margins.reshape(2, -1).min(axis=0)
        epsilon = self._half_width + model.level(self._form)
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
        return next(name for name, loss in _LOSSES.items() if loss == self._form.loss)

    def _settings(self) -> list[str]:
        tube = f"nu={self._nu:.6g}" if self._nu else f"epsilon={self.epsilon:.6g}"
        return [*super()._settings(), f"loss={self.loss}", tube, *self._strengths()]


def _half_width(epsilon: object) -> float:
    value = 0.1 if epsilon is None else checks.number("epsilon", epsilon, positive=False)
    if not 0 <= value <= _LARGEST_VALUE:
        raise InputError(f"epsilon must be between 0 and {_LARGEST_VALUE:g}, not {value}.")
    return value


class _NuProblem(Problem):
    """minimise ½‖w‖² + q·u + Σ cᵢ·max(0, −mᵢ), where each cᵢ is a row's weight times a unit."""

    _nu: float
    _weights: Floats

    def _read_nu(self, nu: object) -> None:
        self._nu = checks.share("nu", nu)
        if self._nu < _SMALLEST_NU:
            raise InputError(f"nu must be at least {_SMALLEST_NU:g}, not {nu}.")

    def _pose_rows(
        self,
        X: Matrix,
        signs: Floats,
        kernel: KernelLike,
        constraints: ConstraintFunction | None,
        data: Any,
    ) -> None:
        """Make the form, but for its costs. With one class, the rows must not be moved."""
        centred = isinstance(self, NuSVM)
        self._pose(
            X, signs, self._weights, 1.0, kernel, Hinge(), L2(), True, constraints, data, centred
        )

    def _shortfalls(self, loss: Loss, scores: Any, y: Floats) -> list[Any]:
        if isinstance(self, NuSVM):
            raise InputError(_NO_SLACK.format("ρ"))
        return [-scores]

    def _set_costs(self, unit: Fraction, unpenalised: Unpenalised) -> None:
        weights = np.concatenate([self._weights, np.zeros(self._form.n_anchors)])
        # The box must hold the true one, or the largest ν would leave the dual with no point.
        costs = float_above(unit) * weights
        product_is_exact = (np.frexp(weights)[0] == 0.5) | (weights == 0)
        costs = np.where(product_is_exact, costs, np.nextafter(costs, np.inf))
        exact = ExactCosts(weights, unit)
        self._form = replace(
            self._form,
            costs=costs,
            lam=0.5,
            loss=Shortfall(),
            unpenalised=unpenalised,
            exact_costs=exact,
        )

    @property
    def nu(self) -> float:
        """ν."""
        return self._nu

    @property
    def sample_weight(self) -> Floats:
        """The weights sᵢ, which are 1 unless they were given."""
        return read_only(self._weights)

    def _settings(self) -> list[str]:
        return [*super()._settings(), f"nu={self._nu:.6g}"]


class NuSVM(_NuProblem):
    """minimise ½‖w‖² − νρ + (1/S)·Σ sᵢ·max(0, ρ − yᵢ(w·φ(xᵢ) + b)) over w, b and ρ.

    At most a share ν of the rows has a margin below ρ, and at least that share are support
    vectors. scikit-learn's `NuSVC` reports w and b divided by ρ.

    A ν within rounding of its upper limit is taken to be the limit. The range of ν that an error
    gives is computed, and not proven. If ‖w‖ is under a millionth of the most that it could be, the
    margin is lost in rounding, and the problem is refused with no range. If constraints on a
    kernel's scores are what force w = 0, the status is "inaccurate" instead.

    Args:
        nu: ν. It can be at most twice the smaller class's share of the weight. If the classes
            overlap it must also be large enough, or else w = 0, and `solve` says how large.

    The other arguments are those of `SoftSVM`. The rows must be in memory.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        nu: float = 0.5,
        kernel: KernelLike = "linear",
        sample_weight: Any = None,
        constraints: ConstraintFunction | None = None,
        constraint_data: Any = None,
    ) -> None:
        self._read_nu(nu)
        with using_threads():
            X, signs = self._read(X, y)
            self._weights = checks.weights(sample_weight, signs, self.classes)
            refuse_if_too_large(self._nu, signs, self._weights)
            self._pose_rows(X, signs, kernel, constraints, constraint_data)
            self._set_level()

    def _set_level(self) -> None:
        # The float 0.2 is above 1/5, and beyond the limit the objective has no lower bound.
        self._nu = min(self._nu, float_below(largest_nu(self.signs, self._weights)))
        unpenalised = Unpenalised.with_level(self._form.y, self._nu)  # r = −ρ.
        self._set_costs(1 / _exact_total(self._weights), unpenalised)

    def _reading(self, model: Classifier, margins: Floats) -> Reading:
        rho = 0.0 - model.level(self._form)
        factor = 1 / rho if rho > 0 else 1.0  # A solve that a limit has stopped may have no margin.
        return Reading(margins + rho, "nu_svc", rho, libsvm_factor=factor)


def with_nu(problem: Problem, nu: float) -> NuSVM:
    """The ν-SVM with a plain soft margin's rows, labels, weights and constraints."""
    other = object.__new__(NuSVM)
    vars(other).update(vars(problem))
    other._given = Given(problem._given.X)
    other._read_nu(nu)
    refuse_if_too_large(nu, other.signs, other._weights)
    other._set_level()
    return other


class OneClass(_NuProblem):
    """minimise ½‖w‖² − ρ + (1/(νS))·Σ sᵢ·max(0, ρ − w·φ(xᵢ)) over w and ρ.

    The score is f(x) = w·φ(x) + b with b = −ρ, and a row with a positive score is an inlier. At
    most a share ν of the training rows has a negative one, and at least that share are support
    vectors. scikit-learn's `OneClassSVM` reports w and ρ times νS.

    Args:
        nu: ν, above 0 and at most 1. If the points φ(xᵢ) surround the origin it must also be large
            enough, or else w = 0, and `solve` says how large.

    The other arguments are those of `SoftSVM`. The rows must be in memory.
    """

    def __init__(
        self,
        X: Any,
        *,
        nu: float = 0.5,
        kernel: KernelLike = "linear",
        sample_weight: Any = None,
        constraints: ConstraintFunction | None = None,
        constraint_data: Any = None,
    ) -> None:
        self._read_nu(nu)
        with using_threads():
            X = self._read_rows(X)
            self._classes = np.array([-1, 1])
            self._weights = checks.row_weights(sample_weight, X.shape[0])
            unit = 1 / (Fraction(self._nu) * _exact_total(self._weights))
            self._pose_rows(X, np.ones(X.shape[0]), kernel, constraints, constraint_data)
            self._set_costs(unit, Unpenalised(np.ones((self._form.n, 1)), np.ones(1)))

    def _reading(self, model: Classifier, margins: Floats) -> Reading:
        costs = self._form.exact_costs
        assert costs is not None
        factor = float(1 / costs.unit)  # νS.
        return Reading(margins, "one_class", 0.0 - model.offset, libsvm_factor=factor)


def largest_nu(signs: Floats, weights: Floats) -> Fraction:
    """The largest ν at which a ν-SVM's objective has a lower bound."""
    totals = [_exact_total(weights[signs == sign]) for sign in (-1, 1)]
    return 2 * min(totals) / (totals[0] + totals[1])


def refuse_if_too_large(nu: float, signs: Floats, weights: Floats) -> None:
    """Raise if a ν-SVM with these labels and weights has no optimum, rounding aside."""
    largest = float(largest_nu(signs, weights))
    if nu > largest * (1 + _ROUNDINGS * EPS):
        raise InputError(
            f"nu = {nu} is too large. It must be above 0 and at most {largest!r}, which is twice "
            "the smaller class's share of the weight."
        )


def _exact_total(weights: Floats) -> Fraction:
    if not np.count_nonzero(weights != 1):
        return Fraction(len(weights))
    if not 1e-100 < float(weights.max()) < 1e100 or math.isinf(weights.sum()):
        raise InputError("The largest sample_weight must be between 1e-100 and 1e100.")
    return sum((Fraction(part.sum()) for part in checks.summable_parts(weights)), Fraction(0))
