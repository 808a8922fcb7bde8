"""From new rows to scores, and from a classifier's scores to classes and probabilities.

The rows go in blocks, so that memory does not grow with rows × pairs of classes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit
from sklearn.utils import _safe_indexing

from convexsvm.common import checks, voting
from convexsvm.errors import InputError
from convexsvm.estimators import settings
from convexsvm.estimators.objects import Objects, require_sequence
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import Floats, Indices, slices
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.classifier import Scorer

# Tuning: a block has about so many scores, but enough rows to repay reading the model once more.
_ENTRIES = 2**20
_FEWEST_ROWS = 16


def from_scores(
    estimator: Any,
    scorer: Scorer,
    X: Any,
    then: Callable[[Floats], Any],
    objects: Objects | None = None,
) -> NDArray[Any]:
    """Check X as rows for a fitted estimator, and give what `then` makes of their scores."""
    if objects:
        require_sequence(X)
        return _in_blocks(lambda part: then(scorer.scores(objects.kernel_values(part))), X, scorer)
    with using_threads():
        rows = settings.new_rows(estimator, X)
        return _in_blocks(lambda part: then(scorer.of_checked(part)), rows, scorer)


def _in_blocks(predict: Callable[[Any], NDArray[Any]], X: Any, scorer: Scorer) -> NDArray[Any]:
    """predict(X), for a function that treats each row alone, by way of the scorer's scores."""
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    kernel_values = len(scorer.centre) if isinstance(scorer.kernel, Precomputed) else 0
    step = max(_FEWEST_ROWS, _ENTRIES // (len(scorer.offsets) + kernel_values))
    if n_rows <= step:
        return predict(X)
    for rows in slices(n_rows, step):
        block = predict(_safe_indexing(X, rows))
        if rows.start == 0:
            result = np.empty((n_rows, *block.shape[1:]), block.dtype)
        result[rows] = block
    return result


def check_shape(model: Any) -> str:
    """`decision_function_shape`, once it has been checked with the parameters that bear on it."""
    shape = settings.choice("decision_function_shape", model.decision_function_shape, "ovr", "ovo")
    if checks.flag("break_ties", model.break_ties) and shape == "ovo":
        raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
    if settings.choice("multi_class", model.multi_class, "ovo", "ovr") == "ovr" and shape == "ovo":
        raise InputError("multi_class='ovr' has no pairs for decision_function_shape='ovo'.")
    return shape


def by_class(model: Any, scores: Floats) -> Floats:
    """A column for each class, from those of the pairs. Any other scores are left as they are."""
    if not model._machine.by_pairs:
        return scores
    if model._machine.logistic:  # So that the predicted class is the likeliest one.
        return np.log(voting.coupled(scores, len(model.classes_)))
    return voting.votes_with_ties_broken(scores, len(model.classes_))


def decisions(model: Any, scores: Floats) -> Floats:
    """What `decision_function` gives."""
    if scores.shape[1] == 1:
        return scores[:, 0]
    wants_pairs = "kernel" in vars(model) and check_shape(model) == "ovo"
    return scores if wants_pairs else by_class(model, scores)


def winners(model: Any, scores: Floats) -> Indices:
    """Each row's class, as its position. SVC gives a score of 0 to the second, LinearSVC not."""
    machine, like_svc = model._machine, "kernel" in vars(model)
    if like_svc:
        check_shape(model)
    if scores.shape[1] == 1:
        return (scores[:, 0] >= 0 if like_svc else scores[:, 0] > 0).astype(np.intp)
    plain = machine.by_pairs and not (model.break_ties or machine.logistic)
    merits = voting.votes(scores > 0, len(model.classes_)) if plain else by_class(model, scores)
    return np.asarray(merits.argmax(axis=1))


def log_probabilities(model: Any, scores: Floats) -> Floats:
    """What `predict_log_proba` gives."""
    machine = model._machine
    log_odds = by_class(model, scores) if machine.calibrates_votes else scores
    if machine.sigmoids is not None:
        slopes, offsets = machine.sigmoids
        log_odds = -(slopes * log_odds + offsets)
    if machine.by_pairs and not machine.calibrates_votes:
        return np.log(voting.coupled(log_odds, len(model.classes_)))
    if log_odds.shape[1] == 1:
        return np.asarray(log_expit(log_odds * [-1.0, 1.0]))
    logs = log_expit(log_odds)
    logs -= logs.max(axis=1, keepdims=True)
    return np.asarray(logs - np.log(np.exp(logs).sum(axis=1, keepdims=True)))
