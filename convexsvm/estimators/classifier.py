"""What the counterparts of `SVC` and `NuSVC` share: binary problems, votes and probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.common import checks, voting
from convexsvm.errors import InputError
from convexsvm.estimators import calibration, on_blocks, posing, settings
from convexsvm.estimators.base import machine_of
from convexsvm.estimators.layout import Machine
from convexsvm.estimators.settings import Classes
from convexsvm.estimators.with_kernel import KernelSVM
from convexsvm.numerics.arrays import Floats
from convexsvm.pipeline.options import Options
from convexsvm.problem.kernels.functions import Kernel
from convexsvm.problem.lazy.partitions import lazily
from convexsvm.problem.objective.losses import Logistic


def has_logistic_loss(estimator: Any) -> bool:
    """Whether the scores that the estimator fits are log-odds."""
    return getattr(estimator, "loss", None) in ("logistic", Logistic())


def asks_for_probabilities(estimator: Any) -> bool:
    """Whether `probability` is set. SVC's default is False or "deprecated", by its version."""
    return getattr(estimator, "probability", False) not in (False, "deprecated")


def _gives_probabilities(estimator: BaseSVC) -> bool:
    if not (has_logistic_loss(estimator) or asks_for_probabilities(estimator)):
        raise AttributeError(
            'Probabilities need probability=True, loss="logistic" or CalibratedClassifierCV.'
        )
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSVC(ClassifierMixin, KernelSVM):  # type: ignore[misc]
    """A classifier made of binary SVMs with a kernel."""

    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    multi_class: str = "ovo"
    n_jobs: int | None = None

    def _options(self, kernel: Kernel) -> Options:
        """Check the parameters that say how to solve and to predict."""
        self._shape()
        return super()._options(kernel)

    def _shape(self) -> str:
        shape = settings.choice(
            "decision_function_shape", self.decision_function_shape, "ovr", "ovo"
        )
        if checks.flag("break_ties", self.break_ties) and shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        if (
            settings.choice("multi_class", self.multi_class, "ovo", "ovr") == "ovr"
            and shape == "ovo"
        ):
            raise InputError("multi_class='ovr' has no pairs for decision_function_shape='ovo'.")
        return shape

    def _pose_margins(self, C: Any, data: Classes, weights: Floats, kernel: Kernel) -> Batch:
        """The soft or hard margins of a classifier with a loss. `weights` include the classes'."""
        intercept = checks.flag("fit_intercept", self.fit_intercept)
        terms = {"C": C, "loss": self.loss, "penalty": self.penalty, "intercept": intercept}
        whole = posing.named(
            posing.on_all_rows(data.X, data.labels, weights, kernel, **terms), self
        )
        batch = posing.of_classes(whole, data, weights, against_rest=self.multi_class == "ovr")
        return posing.constrained(batch, data.X, self._constraints(data.X))

    def _adopt_classes(self, solved: Solutions, machine: Machine, class_weights: Floats) -> None:
        """Set a classifier's fitted attributes from a batch that was solved in memory."""
        batch = solved.batch
        assert batch.labels is not None
        self._adopt(solved, machine)
        self.classes_ = batch.labels[batch.present]
        self.class_weight_ = class_weights[batch.present]

    def _iterations(self, counts: NDArray[np.int32]) -> Any:
        return counts

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Rows on Dask are scored on their workers."""
        if checks.is_lazy(X):
            return on_blocks.accuracy(self._without_rows(), X, y, sample_weight)
        return float(super().score(X, y, sample_weight))

    def _by_class(self, scores: Floats) -> Floats:
        if not self._machine.by_pairs:
            return scores
        if self._machine.logistic:  # So that the predicted class is the likeliest one.
            return np.log(voting.coupled(scores, len(self.classes_)))
        return voting.votes_with_ties_broken(scores, len(self.classes_))

    def decision_function(self, X: Any) -> Any:
        """Shape (n,) for two classes. Otherwise a column for each class, or for each pair."""
        if checks.is_lazy(X):
            return lazily(self._without_rows().decision_function, X)
        return self._scores(X, self._decisions)

    def _decisions(self, scores: Floats) -> Floats:
        if scores.shape[1] == 1:
            return scores[:, 0]
        return scores if self._shape() == "ovo" else self._by_class(scores)

    def predict(self, X: Any) -> Any:
        """The predicted labels.

        As in SVC, a score of exactly 0 goes to the second of two classes, and a tied vote to the
        first class, unless `break_ties` is set.
        """
        if checks.is_lazy(X):
            return lazily(self._without_rows().predict, X)
        return self._scores(X, self._labels)

    def _labels(self, scores: Floats) -> NDArray[Any]:
        machine = self._machine
        self._shape()
        if scores.shape[1] == 1:
            return np.asarray(self.classes_[(scores[:, 0] >= 0).astype(np.intp)])
        plain = machine.by_pairs and not (self.break_ties or machine.logistic)
        merits = voting.votes(scores > 0, len(self.classes_)) if plain else self._by_class(scores)
        return np.asarray(self.classes_[merits.argmax(axis=1)])

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Shape (n, classes). It needs `probability=True` or the logistic loss."""
        return np.exp(self.predict_log_proba(X))

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        machine = machine_of(self)
        if not machine.logistic and machine.sigmoids is None:
            raise InputError(
                "This model was not fitted with probability=True or the logistic loss. Fit it "
                "again."
            )
        if checks.is_lazy(X):
            return lazily(self._without_rows().predict_log_proba, X)
        return self._scores(X, self._log_probabilities)

    def _log_probabilities(self, scores: Floats) -> Floats:
        machine = self._machine
        scores = self._by_class(scores)
        if machine.sigmoids is not None:
            slopes, offsets = machine.sigmoids
            return calibration.log_probabilities(-(slopes * scores + offsets))
        return scores if machine.by_pairs else calibration.log_probabilities(scores)
