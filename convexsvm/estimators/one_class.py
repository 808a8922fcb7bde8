"""`ConvexOneClassSVM`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from convexsvm.common import checks
from convexsvm.estimators import posing, settings
from convexsvm.estimators.with_kernel import KernelSVM
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.problem.family import OneClass

ON_THE_BOUNDARY = 1e-12  # Relative to ρ: what rounding can leave of a score that is exactly 0.


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexOneClassSVM(OutlierMixin, KernelSVM):  # type: ignore[misc]
    """scikit-learn's `OneClassSVM`, with the exact optimum and its proof.

    Args:
        nu: At most this share of the training rows are outliers, and at least this share are
            support vectors.

    The other parameters, `status_` and `gamma_` are those of `ConvexSVC`. `solutions_` holds the
    solution of one `OneClass`, whose scores are those of this model divided by ν times the rows'
    total weight.
    """

    nu: float = 0.5
    gamma: float | str = "scale"
    shrinking: bool = True

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve and certify the problem. A weight of 2 counts a row twice, and y is not used."""
        settings.warn(self._fit_or_restore(X, sample_weight))
        return self

    def _fit(self, X: Any, sample_weight: Any) -> list[str | None]:
        X = settings.validated(self, self._training_rows(X))
        weights = settings.row_weights(sample_weight, X.shape[0])
        gamma, kernel = self._gamma_and_kernel(X, weights)
        scale = checks.share("nu", self.nu) * checks.total_weight(weights)
        constraints = self._constraints(X, scale)
        problem = OneClass(
            X, nu=self.nu, kernel=kernel, sample_weight=weights, constraints=constraints
        )
        options = self._options(kernel)
        shortcomings = self._fit_one(posing.named(problem, self), options, scales=np.array([scale]))
        self._describe(X, gamma)
        return shortcomings

    @property
    def offset_(self) -> Floats:
        """Shape (1,): ρ, which is `score_samples` less `decision_function`."""
        return -self.intercept_

    def decision_function(self, X: Any) -> Floats:
        """Negative for an outlier.

        An exact model has training rows on its very boundary. Their scores are given as 0, so that
        rounding does not decide which of them are outliers.
        """
        scores = self._scores(X)[:, 0]
        return np.where(np.abs(scores) <= ON_THE_BOUNDARY * abs(self.offset_), 0.0, scores)

    def score_samples(self, X: Any) -> Floats:
        """w·φ(x), which is lower for a more unusual row."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Indices:
        """−1 for an outlier, and +1 for a row inside the boundary or on it."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
