"""`SoftmaxClassifier`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from convexsvm.api import solve_quietly
from convexsvm.common import checks
from convexsvm.estimators import settings
from convexsvm.estimators.pickling import PickledWithoutRows
from convexsvm.estimators.prediction import from_scores
from convexsvm.multiclass.problem import Softmax
from convexsvm.multiclass.solution import SoftmaxSolution
from convexsvm.numerics.arrays import Floats
from convexsvm.pipeline.options import Options
from convexsvm.problem.svm import with_feature_names
from convexsvm.solution.shortcoming import shortcoming


@dataclass(kw_only=True, eq=False, repr=False)
class SoftmaxClassifier(ClassifierMixin, PickledWithoutRows, BaseEstimator):  # type: ignore[misc]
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
        solution_: The `SoftmaxSolution`, with its certificate.
        status_: Its status.
    """

    C: float = 1.0
    temperature: float = 1.0
    smoothing: float = 0.0
    fit_intercept: bool = True
    class_weight: Any = None
    solver: str | None = None
    tol: float = 1e-9
    max_iter: int = -1
    time_limit: float | None = None
    warm_start: bool = False
    verbose: bool | int = False
    solution_: SoftmaxSolution = field(init=False)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve and certify the problem. A weight of 2 counts a row twice."""
        with settings.all_or_nothing(self):
            self._fit(X, y, sample_weight)
        settings.warn(shortcoming(self.solution_, self.tol))
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        options = Options(
            solver=self.solver,
            tol=self.tol,
            time_limit=self.time_limit,
            max_iter=settings.iteration_cap(self.max_iter),
            progress=settings.verbosity(self.verbose),
        ).started()
        X, classes, labels, weights = settings.training_data(self, X, y, sample_weight)
        weights *= settings.class_weights(self.class_weight, classes, labels, weights)[labels]
        kept = settings.present_classes(labels, weights)
        if len(kept) < len(classes):
            rows = np.isin(labels, kept)
            X, labels, weights = X[rows], labels[rows], weights[rows]
        problem = Softmax(
            X,
            classes[labels],
            C=checks.number("C", self.C),
            temperature=self.temperature,
            smoothing=self.smoothing,
            intercept=checks.flag("fit_intercept", self.fit_intercept),
            sample_weight=weights,
        )
        problem = with_feature_names(problem, settings.feature_names(self))
        start = (
            getattr(self, "solution_", None) if checks.flag("warm_start", self.warm_start) else None
        )
        if start is not None and start.W.shape != (len(kept), problem.n_features):
            start = None
        adopt_softmax(self, solve_quietly(problem, options, start))

    @property
    def coef_(self) -> Floats:
        """W, with a row for each class, even where there are only two."""
        return self.solution_.W

    @property
    def intercept_(self) -> Floats:
        """b, with an entry for each class."""
        return self.solution_.b

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> NDArray[Any]:
        check_is_fitted(self, "solution_")
        return from_scores(self, self.solution_._model.scorer, X, then)

    def decision_function(self, X: Any) -> Floats:
        """Wx + b, of shape (n, classes). For two classes it is the second less the first."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 2 else scores[:, 1] - scores[:, 0]

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest labels."""
        return self._scores(X, self._labels)

    def _labels(self, scores: Floats) -> NDArray[Any]:
        return np.asarray(self.classes_[self.solution_._model.from_scores(scores).argmax(axis=1)])

    def predict_proba(self, X: Any) -> Floats:
        """Shape (n, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._scores(X, lambda scores: self.solution_._model.from_scores(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def adopt_softmax(model: SoftmaxClassifier, solution: SoftmaxSolution) -> None:
    """Set the model's fitted attributes from a solution."""
    model.solution_ = solution
    model.status_ = solution.status
    model.classes_ = solution.classes.copy()
    model.n_iter_ = solution.raw.iterations
