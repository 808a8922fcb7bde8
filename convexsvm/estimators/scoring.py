"""A search's metric, from a fitted model or from nothing but its scores on the held-out rows."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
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

    def of_scores(self, model: Any, parts: Sequence[tuple[Floats, Indices]]) -> list[list[Score]]:
        """The scores of models like this one, by part and then by model.

        Args:
            parts: Each has the problems' f(x), of shape (models, rows, problems), and the rows.
        """
        names = self._formulas(model)
        if names is None:
            return [self._by_scorer(model, *part) for part in parts]
        stacked = np.concatenate([scores for scores, _ in parts], axis=1)
        flat = stacked.reshape(-1, stacked.shape[2])
        predicted = model._with_scores(flat, flat).predict(flat).reshape(len(stacked), -1)
        found, end = [], 0
        for scores, rows in parts:
            start, end = end, end + len(rows)
            y, weights = self._truth[rows], self._weights[rows]
            if not weights.any() or ("r2" in names.values() and not np.ptp(y[weights > 0])):
                found.append(self._by_scorer(model, scores, rows))  # It has rules for these.
                continue
            own = predicted[:, start:end]
            columns = [_FORMULAS[name](y, own, weights).tolist() for name in names.values()]
            by_name = (dict(zip(names, each, strict=True)) for each in zip(*columns, strict=True))
            found.append(columns[0] if None in names else list(by_name))
        return found

    def _by_scorer(self, model: Any, scores: Floats, rows: Indices) -> list[Score]:
        with _ONE_AT_A_TIME, config_context(**self._config):
            return [self.of_model(model._with_scores(each, each), each, rows) for each in scores]

    def _formulas(self, model: Any) -> dict[str | None, str] | None:
        """Each metric's name, if all are in `_FORMULAS`. One alone has the key None."""
        is_classifier = isinstance(model, ClassifierMixin)
        given = self.given or ("accuracy" if is_classifier else "r2")
        is_several = isinstance(given, dict | list | tuple | set)
        names = given if is_several else {None: given}
        names = names if isinstance(names, dict) else {name: name for name in names}
        # With metadata routing, each of several scorers has its own request for the weights.
        is_routed = is_several and self._config["enable_metadata_routing"]
        knows_params = self.params.keys() <= (set() if is_routed else {"sample_weight"})
        known = _OF_LABELS if is_classifier else _OF_VALUES
        knows_names = all(type(name) is str and name in known for name in names.values())
        return names if knows_params and knows_names else None

    @cached_property
    def _truth(self) -> NDArray[Any]:
        return np.ravel(self.y)

    @cached_property
    def _weights(self) -> Floats:
        given = self.params.get("sample_weight")
        return np.ones(len(self._truth)) * (1.0 if given is None else np.asarray(given, float))


class Unscored(Scoring):
    """Gives the left-out row's f(x) in each binary problem, so that all can be scored together."""

    def needs_model(self, model: Any) -> bool:
        return False

    def of_model(self, model: Any, X: Any, rows: Indices) -> Any:
        return model._scores(X)[0] * (-1 if model._machine.by_pairs else 1)

    def of_scores(self, model: Any, parts: Sequence[tuple[Floats, Indices]]) -> list[list[Any]]:
        return [list(scores[:, 0]) for scores, _ in parts]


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

# A scorer takes longer than a small fit, so the commonest metrics are computed here.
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
_FORMULAS = _OF_LABELS | _OF_VALUES
