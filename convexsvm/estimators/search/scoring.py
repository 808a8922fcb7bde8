"""Scoring a search's models on some of its rows."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.base import ClassifierMixin
from sklearn.model_selection._validation import _score
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params

from convexsvm.analysis.fitted import with_scores
from convexsvm.estimators import calibration
from convexsvm.numerics.arrays import Floats, Indices

Score = Any
"""A number, or for several metrics a dict of numbers."""

_ONE_AT_A_TIME = threading.RLock()  # A user's metric need not be safe in threads.


@dataclass(frozen=True, eq=False)
class Scoring:
    """A search's scorer, and what it is called with.

    Attributes:
        given: The `scoring` argument.
        scorer: What scikit-learn has made of it.
        X, y, params: The search's rows and labels, and the scorer's keywords for all of them.
        error_score: As in `GridSearchCV`.
    """

    given: Any
    scorer: Any
    X: Any
    y: Any
    params: dict[str, Any]
    error_score: Any = "raise"
    _config: dict[str, Any] = field(default_factory=get_config)  # It is each thread's own.

    def needs_model(self, model: Any) -> bool:
        """Whether the scorer may want more of this SVM than what follows from its scores."""
        if self.given is None:
            return not self.params.keys() <= {"sample_weight"}
        scorers = getattr(self.scorer, "_scorers", {"": self.scorer}).values()
        if not all(hasattr(each, "_response_method") for each in scorers):
            return True  # It is a function of the model, and not made by `make_scorer`.
        return any(map(wants_probabilities, scorers)) and calibration.is_wanted(model)

    def of_model(self, model: Any, X: Any, rows: Indices) -> Score:
        """The score of a fitted model on these rows, whose features are X."""
        y = None if self.y is None else _safe_indexing(self.y, rows)
        params = _check_method_params(self.X, self.params, rows)
        return _score(model, X, y, self.scorer, params, self.error_score)

    def of_scores(self, model: Any, scores: Floats, rows: Indices) -> list[Score]:
        """The score of each of some models like this one, from their problems' f(x) on the rows.

        Args:
            scores: Shape (models, rows, problems).
        """
        if (found := self._by_formula(model, scores, rows)) is not None:
            return found
        with _ONE_AT_A_TIME, config_context(**self._config):
            return [self.of_model(with_scores(model, each, each), each, rows) for each in scores]

    def _by_formula(self, model: Any, scores: Floats, rows: Indices) -> list[Score] | None:
        """The commonest metrics, for all the models at once. A scorer takes longer than a fit."""
        is_classifier = isinstance(model, ClassifierMixin)
        formulas = _OF_LABELS if is_classifier else _OF_VALUES
        given = self.given or ("accuracy" if is_classifier else "r2")
        names = given if isinstance(given, dict | list | tuple | set) else {"": given}
        names = names if isinstance(names, dict) else dict(zip(names, names, strict=True))
        # With metadata routing, each of several scorers has its own request.
        routed = self._config["enable_metadata_routing"] and not isinstance(given, str)
        if not self.params.keys() <= (set() if routed else {"sample_weight"}):
            return None
        if not all(isinstance(name, str) and name in formulas for name in names.values()):
            return None
        y, weights = self._truth[rows], self._weights[rows]
        if not weights.any() or ("r2" in names.values() and not np.ptp(y[weights > 0])):
            return None
        stacked = scores.reshape(-1, scores.shape[2])
        predicted = with_scores(model, stacked, stacked).predict(stacked).reshape(len(scores), -1)
        found = {key: formulas[name](y, predicted, weights).tolist() for key, name in names.items()}
        if isinstance(given, str):
            return list(found[""])
        return [dict(zip(found, each, strict=True)) for each in zip(*found.values(), strict=True)]

    @cached_property
    def _truth(self) -> NDArray[Any]:
        return np.ravel(self.y)

    @cached_property
    def _weights(self) -> Floats:
        given = self.params.get("sample_weight")
        return np.ones(len(self._truth)) * (1.0 if given is None else np.asarray(given, float))


def wants_probabilities(scorer: Any) -> bool:
    """Whether the first method that a scorer of `make_scorer` would call gives probabilities."""
    return str(np.ravel(getattr(scorer, "_response_method", ""))[0]).endswith("proba")


def _mean(values: NDArray[Any], weights: Floats) -> Floats:
    return np.asarray((values * weights).sum(axis=-1) / weights.sum())


def _balanced_accuracy(y: NDArray[Any], predicted: NDArray[Any], weights: Floats) -> Floats:
    classes = [y == label for label in np.unique(y[weights > 0])]
    right = predicted == y
    return np.asarray(np.mean([_mean(right[:, own], weights[own]) for own in classes], axis=0))


def _r_squared(z: Floats, predicted: Floats, weights: Floats) -> Floats:
    return 1 - _mean((z - predicted) ** 2, weights) / _mean((z - _mean(z, weights)) ** 2, weights)


_Formula = Callable[[Any, Any, Floats], Floats]
"""From the truth, a row of predictions for each model and the weights, to each model's score."""

_OF_LABELS: dict[str, _Formula] = {
    "accuracy": lambda y, predicted, weights: _mean(predicted == y, weights),
    "balanced_accuracy": _balanced_accuracy,
}
_OF_VALUES: dict[str, _Formula] = {
    "r2": _r_squared,
    "neg_mean_squared_error": lambda z, f, weights: -_mean((z - f) ** 2, weights),
    "neg_root_mean_squared_error": lambda z, f, weights: -np.sqrt(_mean((z - f) ** 2, weights)),
    "neg_mean_absolute_error": lambda z, f, weights: -_mean(np.abs(z - f), weights),
}
