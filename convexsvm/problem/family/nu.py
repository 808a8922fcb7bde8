"""The ν-SVM and the one-class SVM, in which the solve chooses the margin ρ."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import EPS, Floats, Matrix, read_only
from convexsvm.numerics.exact_sums import float_above, float_below
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import ExactCosts, FreeVariables
from convexsvm.problem.inputs.given import Given
from convexsvm.problem.objective.losses import Hinge, Shortfall
from convexsvm.problem.objective.penalties import L2
from convexsvm.problem.svm import ConstraintFunction, KernelLike, Problem, Reading

_SMALLEST_NU = 1e-50  # Correctness: the objective is of the order of ν².
_ROUNDINGS = 4  # Of ν and of the weights. A ν within so many of its limit is meant to be the limit.


class _NuProblem(Problem):
    """minimise ½‖w‖² + q·u + Σ cᵢ·max(0, −mᵢ), where each cᵢ is a row's weight times a unit."""

    _nu: float
    _weights: Floats

    def _read_nu(self, nu: object) -> None:
        self._nu = checks.share("nu", nu)
        if self._nu < _SMALLEST_NU:
            raise InputError(f"nu must be at least {_SMALLEST_NU:g}, not {nu}.")

    def _pose_rows(
        self, X: Matrix, signs: Floats, kernel: KernelLike, constraints: ConstraintFunction | None
    ) -> None:
        """Make the instance, but for its costs. With one class, the rows must not be moved."""
        centred = isinstance(self, NuSVM)
        self._pose(X, signs, self._weights, 1.0, kernel, Hinge(), L2(), True, constraints, centred)

    def _set_costs(self, unit: Fraction, free: FreeVariables) -> None:
        weights = np.append(self._weights, np.zeros(self._instance.n_anchors))
        # The box must hold the true one, or the largest ν would leave the dual with no point.
        costs = float_above(unit) * weights
        product_is_exact = (np.frexp(weights)[0] == 0.5) | (weights == 0)
        costs = np.where(product_is_exact, costs, np.nextafter(costs, np.inf))
        exact = ExactCosts(weights, unit)
        self._instance = replace(
            self._instance, costs=costs, lam=0.5, loss=Shortfall(), free=free, exact_costs=exact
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
    ) -> None:
        self._read_nu(nu)
        with using_threads():
            X, signs = self._read(X, y)
            self._weights = checks.weights(sample_weight, signs, self.classes)
            refuse_if_too_large(self._nu, signs, self._weights)
            self._pose_rows(X, signs, kernel, constraints)
            self._set_level()

    def _set_level(self) -> None:
        # The float 0.2 is above 1/5, and beyond the limit the objective has no lower bound.
        self._nu = min(self._nu, float_below(largest_nu(self.signs, self._weights)))
        free = FreeVariables.with_level(self._instance.y, self._nu)  # r = −ρ.
        self._set_costs(1 / _exact_total(self._weights), free)

    def _reading(self, model: Classifier, margins: Floats) -> Reading:
        rho = 0.0 - model.level(self._instance)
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
    ) -> None:
        self._read_nu(nu)
        with using_threads():
            X = self._read_rows(X)
            self._classes = np.array([-1, 1])
            self._weights = checks.row_weights(sample_weight, X.shape[0])
            unit = 1 / (Fraction(self._nu) * _exact_total(self._weights))
            self._pose_rows(X, np.ones(X.shape[0]), kernel, constraints)
            self._set_costs(unit, FreeVariables(np.ones((self._instance.n, 1)), np.ones(1)))

    def _reading(self, model: Classifier, margins: Floats) -> Reading:
        costs = self._instance.exact_costs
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
    if not 1e-100 < float(weights.max()) < 1e100 or math.isinf(weights.sum()):
        raise InputError("The largest sample_weight must be between 1e-100 and 1e100.")
    return sum((Fraction(part.sum()) for part in checks.summable_parts(weights)), Fraction(0))
