"""`ConvexSVR` and `ConvexNuSVR`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sklearn.base import RegressorMixin

from convexsvm.common import checks
from convexsvm.estimators import posing, settings
from convexsvm.estimators.with_kernel import KernelSVM
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.family import RegressionSVM


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSVR(RegressorMixin, KernelSVM):  # type: ignore[misc]
    """Regression with a kernel. A subclass says how wide the `_tube` is."""

    C: float = 1.0
    gamma: float | str = "scale"
    shrinking: bool = True

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        X, z, weights = settings.regression_data(self, self._training_rows(X), y, sample_weight)
        gamma, kernel = self._gamma_and_kernel(X, weights)
        problem = RegressionSVM(
            X,
            z,
            C=checks.number("C", self.C),
            kernel=kernel,
            sample_weight=weights,
            constraints=self._constraints(X),
            **self._tube(),
        )
        shortcomings = self._fit_one(posing.named(problem, self), self._options(kernel))
        self._describe(X, gamma)
        return shortcomings

    def predict(self, X: Any) -> Floats:
        """The predicted values."""
        return self._scores(X)[:, 0]


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVR(BaseSVR):
    """scikit-learn's `SVR`, with the exact optimum and its proof.

    Args:
        C: As in SVR.
        epsilon: The half-width of the tube in which a row has no loss.

    The other parameters, `status_` and `gamma_` are those of `ConvexSVC`. `solutions_` holds the
    solution of one `RegressionSVM`.
    """

    epsilon: float = 0.1

    def _tube(self) -> dict[str, float]:
        return {"epsilon": checks.number("epsilon", self.epsilon, positive=False)}


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexNuSVR(BaseSVR):
    """scikit-learn's `NuSVR`, with the exact optimum and its proof.

    Args:
        nu: At most this share of the rows lies outside the tube, whose half-width the fit finds.
            That is `solutions_[0].epsilon`.

    The rest is as in `ConvexSVR`.
    """

    nu: float = 0.5

    def _tube(self) -> dict[str, float]:
        return {"nu": checks.number("nu", self.nu)}
