"""`ConvexOneClassSVM`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import OutlierMixin

from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.common import checks
from convexsvm.estimators import posing
from convexsvm.estimators.base import BaseSVM
from convexsvm.estimators.posing import Training
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline.solution import zero_on_the_boundary
from convexsvm.problem.family import OneClass


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexOneClassSVM(OutlierMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `OneClassSVM`, with the exact optimum and its proof.

    Args:
        nu: At most this share of the training rows are outliers, and at least this share are
            support vectors.

    The other parameters, `status_` and `gamma_` are those of `ConvexSVC`. `solutions_` holds the
    solution of one `OneClass`, whose scores are those of this model divided by ν times the rows'
    total weight. A row on the very boundary scores 0, and is an inlier.
    """

    _svm_type = "one_class"

    nu: float = 0.5
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200
    warm_start: bool = False

    def _pose(self, data: Training) -> Batch:
        scale = checks.share("nu", self.nu) * checks.total_weight(data.weights)
        problem = OneClass(
            data.X,
            nu=self.nu,
            kernel=data.kernel,
            sample_weight=posing.unless_ones(data.weights),
            **posing.constraints_of(self, data, scale),
        )
        return posing.one_problem(self, data, problem)

    def _scales(self, solved: Solutions) -> Floats:
        problem: Any = solved.batch.problem(0)
        return np.array([problem.nu * checks.total_weight(problem.sample_weight)])

    @property
    def offset_(self) -> Any:
        """Shape (1,): ρ, which is `score_samples` less `decision_function`."""
        return -self.intercept_

    def score_samples(self, X: Any) -> Any:
        """w·φ(x), which is lower for a more unusual row."""
        return self.decision_function(X) + self.offset_

    def _decisions(self, scores: Floats) -> Any:
        return zero_on_the_boundary(scores[:, 0], self._machine.intercepts[0])

    def _predictions(self, scores: Floats) -> Indices:
        return np.where(self._decisions(scores) >= 0, 1, -1)
