"""`ConvexLinearSVC` and `ConvexLinearSVR`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from convexsvm.batch.batch import Batch
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import posing, settings
from convexsvm.estimators.base import USUAL_PASSES, BaseSVM, machine_of
from convexsvm.estimators.posing import Training
from convexsvm.multiclass.problem import CrammerSinger


@dataclass(eq=False, repr=False)
class ConvexLinearSVC(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `LinearSVC`, with the exact optimum of each problem and its proof.

    Args:
        penalty: "l2", "l1" or an `ElasticNet`. Every penalty goes with every loss.
        loss: "squared_hinge", "hinge", or any other loss of `SoftSVM`.
        C: As in LinearSVC.
        multi_class: "ovr" for each class against the rest, or "crammer_singer" for one
            `CrammerSinger` problem. That has its own loss and penalty, and takes no constraints.
        intercept_scaling: The constant feature whose weight gives the intercept, and is penalised.
            `inf` leaves the intercept free.
        class_weight: A dict, or "balanced". As in LinearSVC, when one of several classes is set
            against the rest, only its own weight applies.
        dual: Accepted for LinearSVC's sake. It cannot change an exact answer.
        random_state: Likewise.
        max_iter: Below 1000, the most iterations for each problem. From 1000 it counts passes over
            the n rows, of n iterations each. -1 sets no limit.

    The other parameters, `status_` and `solutions_` are those of `ConvexSVC`. With a penalised
    intercept, a solution's problem has the constant feature as its last column.
    """

    penalty: Any = "l2"
    loss: Any = "squared_hinge"
    _: KW_ONLY
    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    random_state: Any = None
    max_iter: int = USUAL_PASSES
    warm_start: bool = False
    multi_class: str = "ovr"
    class_weight: Any = None
    n_jobs: int | None = None

    def _pose(self, data: Training) -> Any:
        if settings.choice("multi_class", self.multi_class, "ovr", "crammer_singer") != "ovr":
            if self.constraints is not None:
                raise InputError('Crammer–Singer takes no constraints. Use multi_class="ovr".')
            # LinearSVC's default loss is the squared hinge, so that cannot be refused.
            if self.penalty != "l2" or self.loss not in ("hinge", "squared_hinge"):
                raise InputError("Crammer–Singer has its own loss and penalty. Leave them out.")
            return posing.joint_problem(self, data, CrammerSinger)
        batch = posing.binary_problems(self, data, C=self.C, loss=self.loss, penalty=self.penalty)
        if len(batch) == 1 or self.class_weight is None:
            return batch
        own, of_the_rest = data.costs[batch.rows], (data.weights * (data.costs > 0))[batch.rows]
        return replace(batch, weights=np.where(batch.y > 0, own, of_the_rest))

    def sparsify(self) -> Self:
        """Make `coef_` a sparse matrix."""
        self._machine = replace(machine_of(self), sparse_rows=True)
        return self

    def densify(self) -> Self:
        """Make `coef_` an array again."""
        self._machine = replace(machine_of(self), sparse_rows=False)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexLinearSVR(RegressorMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `LinearSVR`, with the exact optimum and its proof.

    Args:
        epsilon: The half-width of the tube in which a row has no loss.
        loss: "epsilon_insensitive" or "squared_epsilon_insensitive".

    The rest is as in `ConvexLinearSVC`. `solutions_` holds the solution of one `RegressionSVM`.
    """

    _svm_type = "epsilon_svr"

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"
    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    random_state: Any = None
    max_iter: int = USUAL_PASSES
    warm_start: bool = False

    def _pose(self, data: Training) -> Batch:
        epsilon = checks.number("epsilon", self.epsilon, positive=False)
        return posing.regression(self, data, epsilon=epsilon, loss=self.loss)
