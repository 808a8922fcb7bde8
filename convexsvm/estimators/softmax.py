"""`SoftmaxClassifier`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from convexsvm.estimators import posing, prediction
from convexsvm.estimators.base import BaseSVM, machine_of
from convexsvm.estimators.posing import Training
from convexsvm.multiclass.problem import Softmax
from convexsvm.multiclass.solution import SoftmaxSolution
from convexsvm.numerics.arrays import Floats


@dataclass(kw_only=True, eq=False, repr=False)
class SoftmaxClassifier(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """The convex `Softmax` problem as a scikit-learn classifier.

    Args:
        C: 1/(2λS), as in the multinomial `LogisticRegression`.
        temperature: T.
        smoothing: The probability that each wrong class is given.
        fit_intercept: False fixes b at 0.
        class_weight: A dict, or "balanced", which counts each row by its `sample_weight`.
        solver: As in `solve`.
        tol: The relative duality gap at which the solution is "optimal".
        max_iter: The most iterations, or -1 for no limit.
        time_limit: The most seconds.
        warm_start: Start from the last fit, if it had as many features and classes.
        verbose: Show progress on standard error.

    Attributes:
        status_: That of `solution_`.
    """

    C: float = 1.0
    temperature: float = 1.0
    smoothing: float = 0.0
    fit_intercept: bool = True
    class_weight: Any = None
    warm_start: bool = False
    constraints: ClassVar[None] = None  # type: ignore[misc]
    form: ClassVar[None] = None  # type: ignore[misc]

    def _pose(self, data: Training) -> Any:
        terms = {"temperature": self.temperature, "smoothing": self.smoothing}
        return posing.joint_problem(self, data, Softmax, **terms)

    @property
    def solution_(self) -> SoftmaxSolution:
        """The solution, with its certificate."""
        solution: SoftmaxSolution = self.solutions_[0]
        return solution

    @property  # type: ignore[misc]
    def coef_(self) -> Floats:
        """W, with a row for each class, even where there are only two."""
        return self.solution_.W

    @property  # type: ignore[misc]
    def intercept_(self) -> Floats:
        """b, with an entry for each class."""
        return self.solution_.b

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> NDArray[Any]:
        return prediction.from_scores(self, machine_of(self).functions, X, then)

    def _decisions(self, scores: Floats) -> Floats:
        return scores if scores.shape[1] > 2 else scores[:, 1] - scores[:, 0]

    def predict_proba(self, X: Any) -> Floats:
        """Shape (n, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._scores(X, lambda scores: self.solution_._model.from_scores(scores))
