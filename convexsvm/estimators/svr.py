"""`ConvexSVR` and `ConvexNuSVR`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sklearn.base import RegressorMixin

from convexsvm.batch.batch import Batch
from convexsvm.common import checks
from convexsvm.estimators import posing
from convexsvm.estimators.base import BaseSVM
from convexsvm.estimators.posing import Training


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVR(RegressorMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `SVR`, with the exact optimum and its proof.

    Args:
        C: As in SVR.
        epsilon: The half-width of the tube in which a row has no loss.

    The other parameters, `status_` and `gamma_` are those of `ConvexSVC`. `solutions_` holds the
    solution of one `RegressionSVM`.
    """

    _svm_type = "epsilon_svr"

    epsilon: float = 0.1
    C: float = 1.0
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200
    warm_start: bool = False

    def _pose(self, data: Training) -> Batch:
        epsilon = checks.number("epsilon", self.epsilon, positive=False)
        return posing.regression(self, data, epsilon=epsilon)


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexNuSVR(RegressorMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `NuSVR`, with the exact optimum and its proof.

    Args:
        nu: At most this share of the rows lies outside the tube, whose half-width the fit finds.
            That is `solutions_[0].epsilon`.

    The rest is as in `ConvexSVR`.
    """

    _svm_type = "nu_svr"

    nu: float = 0.5
    C: float = 1.0
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200
    warm_start: bool = False

    def _pose(self, data: Training) -> Batch:
        return posing.regression(self, data, nu=checks.number("nu", self.nu))
