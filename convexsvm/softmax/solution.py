"""The result of a softmax solve."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate
from convexsvm.model.prediction import centred_parts, rows_to_score
from convexsvm.numerics.arrays import Floats, read_only
from convexsvm.softmax.problem import Softmax
from convexsvm.solution import RawResult, Status


@dataclass(frozen=True, eq=False, repr=False)
class SoftmaxSolution:
    """A softmax model.

    Attributes:
        problem: What was solved.
        status: As for `Solution`. A variant that is not convex is at best "local".
        objective: The mean divergence plus λ‖W‖².
        b: Shape (J,). It sums to 0, or has a mean of 1 for the power map.
        certificate: For a variant that is not convex, its lower bound is −∞.
        raw: The solver's answer as it came.
        time: Seconds for the whole solve.
    """

    problem: Softmax
    status: Status
    objective: float
    b: Floats
    certificate: Certificate
    raw: RawResult
    time: float
    _theta: Floats

    @property
    def W(self) -> Floats:
        """Shape (J, d), with a row for each of `problem.classes`."""
        return read_only(self._theta[:-1].T)

    def decision_function(self, X: Any) -> Floats:
        """Shape (n, J): Wx + b, before the temperature divides it."""
        rows = rows_to_score(X, self.problem.feature_names, self.problem.n_features)
        parts = centred_parts(rows, self.problem._instance.centre)
        return np.vstack([part @ self._theta[:-1] + self._theta[-1] for part in parts])

    def predict_proba(self, X: Any) -> Floats:
        """Shape (n, J): F(x)."""
        return np.exp(self.problem._instance.log_probabilities(self.decision_function(X)))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label."""
        return np.asarray(self.problem.classes[self.predict_proba(X).argmax(axis=1)])

    def __repr__(self) -> str:
        return (
            f"SoftmaxSolution(status={self.status!r}, objective={self.objective:.12g}, "
            f"relative_gap={self.certificate.relative_gap:.1e}, solver={self.raw.solver!r})"
        )
