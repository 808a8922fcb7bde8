"""A fitted model in SVC's layout: gathering it from a fit's solutions, and predicting with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partialmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit
from sklearn.utils import _safe_indexing

from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.common import checks, voting
from convexsvm.errors import InputError, NoTrainingDataError
from convexsvm.estimators import inputs
from convexsvm.estimators.inputs import Objects, require_sequence
from convexsvm.kernels.functions import Linear, Precomputed
from convexsvm.multiclass.solution import MulticlassSolution
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    is_dense,
    slices,
    sparse_rows,
    stack_rows,
    to_dense,
)
from convexsvm.numerics.jit import compiled
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.classifier import Scorer
from convexsvm.problem.losses import Logistic
from convexsvm.problem.points import shifted


class Combinations(NamedTuple):
    """Two sparse matrices. Each w is `weights[k] @ rows`, up to the solver's rounding or error."""

    weights: Matrix
    rows: Matrix


@dataclass(frozen=True, eq=False)
class Machine:
    """A fitted SVM. Between pairs of classes, a positive score favours the first."""

    functions: Scorer
    """Those that the problems gave. See `scorer` for the estimator's own."""
    by_pairs: bool
    logistic: bool
    """Whether the scores are log-odds."""
    support: Indices | None
    class_sizes: Indices | None
    dual_coefficients: Floats | None
    """These three are None if the rows were on Dask, and in LIBLINEAR's counterparts."""
    intercepts: Floats
    sparse_rows: bool
    """Whether the estimator's matrices are to be sparse."""
    lazy: Any = None
    """For rows on Dask, those three as lazy arrays."""
    scales: Floats | None = None
    """What each function is multiplied by, to be on scikit-learn's scale. None stands for 1."""
    constant: float | None = None
    """The value of the problems' last feature, if its weight stands for the intercept."""
    sigmoids: Floats | None = None
    """If `probability` was set, each function's A and B, as in calibration.py."""
    calibrates_votes: bool = False
    """Whether the sigmoids are instead of each class's votes, as in a model from format 2."""
    joint: bool = False
    """Whether one problem gave a function for every class, even if there are only two."""
    combinations: Combinations | None = None
    """For linear pairs on wide sparse rows, a far smaller form of the functions' w."""

    @cached_property
    def scorer(self) -> Scorer:
        """The functions that the estimator predicts with."""
        scorer = self.functions
        if self.constant is not None:
            w = scorer.coefficients
            offsets = self.constant * w[:, -1]
            scorer = replace(
                scorer, centre=scorer.centre[:-1], coefficients=w[:, :-1].copy(), offsets=offsets
            )
        if self.joint and len(scorer.offsets) == 2:
            w, offsets = (np.diff(each, axis=0) for each in (scorer.coefficients, scorer.offsets))
            scorer = replace(scorer, coefficients=w, offsets=offsets)
        return scorer if self.scales is None else _scaled(scorer, self.scales)

    def per_row(self, name: str) -> Any:
        value = getattr(self.lazy or self, name, None)
        if value is None:
            raise NoTrainingDataError(
                "This needs the training data, which a saved linear model does not hold. It has "
                "coef_ and intercept_."
            )
        return value


class Assignable(np.ndarray[Any, Any]):
    """A read-only array for which `a *= 2` means `a = a * 2`.

    So `model.coef_ *= 2` assigns a new array, which withdraws the certificate. Writing to an entry
    would change the model behind the certificate's back, and still raises.
    """

    def _in_place(self, operation: np.ufunc, other: Any) -> Any:
        result = self if self.flags.writeable else np.empty(self.shape)
        operation(self, other, out=result)
        return result

    __iadd__ = partialmethod(_in_place, np.add)
    __isub__ = partialmethod(_in_place, np.subtract)
    __imul__ = partialmethod(_in_place, np.multiply)
    __itruediv__ = partialmethod(_in_place, np.divide)

    # What is computed from it, printed or pickled is a plain array.
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)


def assigned(machine: Machine | None, w: Any = None, b: Any = None) -> Machine:
    """A linear machine with the user's w or b. An unfitted estimator takes them in either order."""
    was_fitted = machine is not None and len(machine.scorer.centre) > 0
    if w is None:
        w = machine.scorer.coefficients if machine else np.zeros((np.size(b), 0))
    else:
        w = to_dense(checks.matrix(w, "coef_"))
        if machine and was_fitted and w.shape != (shape := machine.scorer.coefficients.shape):
            raise InputError(f"coef_ must keep its {shape[0]} × {shape[1]} entries, not {w.shape}.")
    b = checks.finite(b if b is not None else machine.intercepts if machine else 0, "intercept_")
    if b.size not in (1, len(w)):
        raise InputError(f"intercept_ needs one entry for each row of coef_, not {b.size}.")
    b = np.resize(b, len(w))
    scorer = Scorer(Linear(), np.zeros(w.shape[1]), None, None, w, b)
    logistic, sparse = (machine.logistic, machine.sparse_rows) if machine else (False, False)
    return Machine(scorer, False, logistic, None, None, None, b, sparse)


def gather_jointly(solution: MulticlassSolution, constant: float | None) -> Machine:
    """The `Machine` of a solution with a function for every class."""
    intercepts = solution.b if constant is None else constant * solution.W[:, -1]
    intercepts = np.diff(intercepts) if len(intercepts) == 2 else intercepts
    scorer = replace(solution._model.scorer, feature_names=None)
    return Machine(
        scorer, False, False, None, None, None, intercepts, False, constant=constant, joint=True
    )


def gather(
    solved: Solutions,
    scales: Floats | None = None,
    constant: float | None = None,
    *,
    with_support: bool = True,
) -> Machine:
    """Combine the solutions into a `Machine`, with support vectors class by class."""
    batch = solved.batch
    whole, by_pairs = batch.form, batch.by_pairs
    sign = -1.0 if by_pairs else 1.0
    support = sizes = dual = paired = None
    if with_support:
        support, sizes, dual = _in_svc_layout(batch, sign * solved.coefficients)
        paired = tuple(sizes.tolist()) if by_pairs else None
    intercepts = sign * solved.intercepts

    combinations = None
    if whole.linear:
        w = sign * solved.w
        scorer = Scorer(whole.kernel, whole.centre, None, None, w, sign * solved.offsets)
        if not is_dense(w):
            entries = solved.coefficients.nonzero()[0]
            weights = sign * solved.coefficients[entries]
            ends = entries.searchsorted(batch.starts[1:-1])
            alpha = sparse_rows(
                np.split(weights, ends), np.split(batch.rows[entries], ends), whole.n
            )
            combinations = Combinations(alpha, whole.X)
    else:
        assert dual is not None
        found = {k: each.solution._verdict.expansion for k, each in solved.driven.items()}
        expansions = {k: each.signed(sign) for k, each in found.items() if each}
        landmarks = whole.points.landmarks[support]
        scorer = Scorer(
            whole.kernel, whole.centre, None, landmarks, dual, intercepts, paired, expansions
        )
        scorer = _with_anchors(scorer, solved, sign)
    if constant is not None:
        intercepts = constant * scorer.coefficients[:, -1]
    if scales is not None and dual is not None:
        intercepts, dual = scales * intercepts, _by_weight(scales, paired) * dual
    return Machine(
        scorer,
        by_pairs,
        type(whole.loss) is Logistic,
        support,
        sizes,
        dual,
        intercepts,
        with_support and not is_dense(whole.X),
        scales=scales,
        constant=constant,
        combinations=combinations,
    )


def _in_svc_layout(batch: Batch, weights: Floats) -> tuple[Indices, Indices, Floats]:
    """`support_`, `n_support_` and `dual_coef_`, from a weight for each of the batch's entries."""
    if batch.row_classes is None:
        support = weights.nonzero()[0]
        return support, np.array([len(support)]), weights[None, support]
    ranks = batch.present.searchsorted(batch.row_classes)
    return _by_class(batch.starts, batch.rows, weights, ranks, len(batch.present), batch.by_pairs)


@compiled
def _by_class(
    starts: Indices, rows: Indices, weights: Floats, ranks: Indices, n_classes: int, by_pairs: bool
) -> tuple[Indices, Indices, Floats]:
    """The same for a classifier. `ranks` has the position of each row's class in `classes_`."""
    places, sizes = np.zeros(len(ranks), np.intp), np.zeros(n_classes + 1, np.intp)
    for j in range(len(rows)):
        if weights[j] and not places[rows[j]]:
            places[rows[j]] = 1
            sizes[ranks[rows[j]]] += 1
    next_place = np.zeros(n_classes + 1, np.intp)
    for rank in range(n_classes):
        next_place[rank + 1] = next_place[rank] + sizes[rank]
    support = np.empty(next_place[-1], np.intp)
    for row in range(len(ranks)):
        if places[row]:
            places[row] = next_place[ranks[row]]
            support[places[row]] = row
            next_place[ranks[row]] += 1

    dual = np.zeros((n_classes - 1 if by_pairs else len(starts) - 1, len(support)))
    first, second = 0, 1
    for k in range(len(starts) - 1):
        for j in range(starts[k], starts[k + 1]):
            if weights[j]:  # In pairs, a row has a line for each class but its own.
                line = k if not by_pairs else second - 1 if ranks[rows[j]] == first else first
                dual[line, places[rows[j]]] = weights[j]
        first, second = (first, second + 1) if second + 1 < n_classes else (first + 1, first + 2)
    return support, sizes[:n_classes], dual


def _with_anchors(scorer: Scorer, solved: Solutions, sign: float) -> Scorer:
    """The functions with their anchors as further landmarks. Those belong to no class."""
    anchored = [(k, each) for k, each in solved.driven.items() if each.anchors is not None]
    if not anchored:
        return scorer
    assert scorer.landmarks is not None
    count = len(scorer.offsets)
    landmarks = [scorer.landmarks]
    blocks = [np.array([scorer.weights(index) for index in range(count)])]
    for index, result in anchored:
        assert result.anchors is not None
        size = result.anchors.shape[0]
        landmarks.append(shifted(result.anchors, -scorer.centre))
        blocks.append(np.zeros((count, size)))
        blocks[-1][index] = sign * result.weights[-size:]
    return replace(
        scorer, landmarks=stack_rows(landmarks), coefficients=np.hstack(blocks), class_sizes=None
    )


def _by_weight(scales: Floats, class_sizes: tuple[int, ...] | None) -> Floats:
    """Each function's scale, in the places of its weights. `class_sizes` is as in `Scorer`."""
    if class_sizes is None:
        return scales[:, None]
    count = len(class_sizes)
    firsts, seconds = np.triu_indices(count, 1)
    by_class = np.empty((count - 1, count))
    by_class[seconds - 1, firsts] = by_class[firsts, seconds] = scales
    return by_class.repeat(class_sizes, axis=1)


def _scaled(scorer: Scorer, scales: Floats) -> Scorer:
    return replace(
        scorer,
        coefficients=_by_weight(scales, scorer.class_sizes) * scorer.coefficients,
        offsets=scales * scorer.offsets,
        expansions={k: each.signed(scales[k]) for k, each in scorer.expansions.items()},
    )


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
        rows = inputs.new_rows(estimator, X)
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
    shape = inputs.choice("decision_function_shape", model.decision_function_shape, "ovr", "ovo")
    if checks.flag("break_ties", model.break_ties) and shape == "ovo":
        raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
    if inputs.choice("multi_class", model.multi_class, "ovo", "ovr") == "ovr" and shape == "ovo":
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
