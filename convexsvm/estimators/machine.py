"""`Machine`: the solutions of a fit, gathered into one model in SVC's layout."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_expit

from convexsvm.errors import InputError, NoTrainingDataError
from convexsvm.multiclass import voting
from convexsvm.multiclass.solution import MulticlassSolution
from convexsvm.numerics.arrays import Floats, Indices, Matrix, is_dense, sparse_rows, stack_rows
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.batch_solutions import Solutions
from convexsvm.problem.classifier import Scorer
from convexsvm.problem.losses import Logistic
from convexsvm.problem.points import shifted


class Combinations(NamedTuple):
    """Two sparse matrices. Each w is `weights[k] @ rows`, up to the solver's rounding or error."""

    weights: Matrix
    rows: Matrix


@dataclass(frozen=True, eq=False)
class Machine:
    """A fitted SVM. Between pairs of classes, a positive score favours the first.

    Attributes:
        functions: Those that the problems gave. See `scorer` for the estimator's own.
        intercepts: The estimator's `intercept_`.
        by_pairs: Whether the functions are those of the pairs of three classes or more.
        joint: Whether one problem gave a function for every class, even if there are only two.
        logistic: Whether the scores are log-odds.
        support, class_sizes, dual_coefficients: `support_`, `n_support_` and `dual_coef_`. They
            are None in LIBLINEAR's counterparts, and for rows on Dask.
        lazy: For rows on Dask, what has those three as lazy arrays.
        sparse_rows: Whether the estimator's matrices are to be sparse.
        scales: What each function is multiplied by, to be on scikit-learn's scale. None is 1.
        constant: The value of the problems' last feature, if its weight stands for the intercept.
        sigmoids: If `probability` was set, each function's A and B, as in calibration.py.
        calibrates_votes: Whether the sigmoids are instead of each class's votes, as in format 2.
        combinations: For linear pairs on wide sparse rows, a far smaller form of their w.
    """

    functions: Scorer
    intercepts: Floats
    by_pairs: bool = False
    joint: bool = False
    logistic: bool = False
    support: Indices | None = None
    class_sizes: Indices | None = None
    dual_coefficients: Floats | None = None
    lazy: Any = None
    sparse_rows: bool = False
    scales: Floats | None = None
    constant: float | None = None
    sigmoids: Floats | None = None
    calibrates_votes: bool = False
    combinations: Combinations | None = None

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
        """One of the attributes that have an entry for each support vector."""
        value = getattr(self.lazy or self, name, None)
        if value is None:
            raise NoTrainingDataError(
                "This needs the training data, which a saved linear model does not hold. It has "
                "coef_ and intercept_."
            )
        return value

    @property
    def votes_plainly(self) -> bool:
        """Whether the classes compete in pairs, and by votes."""
        return self.by_pairs and not self.logistic

    def by_class(self, n_classes: int, scores: Floats) -> Floats:
        """A column for each class, from those of the pairs. Other scores are left as they are."""
        if not self.by_pairs:
            return scores
        if self.logistic:  # So that the predicted class is the likeliest one.
            return np.log(voting.coupled(scores, n_classes))
        return voting.votes_with_ties_broken(scores, n_classes)

    def log_probabilities(self, n_classes: int, scores: Floats) -> Floats:
        """A column for each class. Pairs are coupled, and classes against the rest normalised."""
        log_odds = self.by_class(n_classes, scores) if self.calibrates_votes else scores
        if self.sigmoids is not None:
            slopes, offsets = self.sigmoids
            log_odds = -(slopes * log_odds + offsets)
        elif not self.logistic:
            raise InputError(
                "This model was not fitted with probability=True or the logistic loss. Fit it "
                "again."
            )
        if self.by_pairs and not self.calibrates_votes:
            return np.log(voting.coupled(log_odds, n_classes))
        if log_odds.shape[1] == 1:
            return np.asarray(log_expit(log_odds * [-1.0, 1.0]))
        logs = log_expit(log_odds)
        logs -= logs.max(axis=1, keepdims=True)
        return np.asarray(logs - np.log(np.exp(logs).sum(axis=1, keepdims=True)))


def gather_jointly(solution: MulticlassSolution, constant: float | None) -> Machine:
    """The `Machine` of a solution with a function for every class."""
    intercepts = solution.b if constant is None else constant * solution.W[:, -1]
    intercepts = np.diff(intercepts) if len(intercepts) == 2 else intercepts
    scorer = replace(solution._scorer, feature_names=None)
    return Machine(scorer, intercepts, joint=True, constant=constant)


def gather(
    solved: Solutions, scales: Floats | None, constant: float | None, with_support: bool
) -> Machine:
    """Combine the solutions into a `Machine`, with support vectors class by class."""
    batch = solved.batch
    whole, by_pairs = batch.form, batch.by_pairs
    sign = -1.0 if by_pairs else 1.0  # A pair's problem has its later class as the positive one.
    support = sizes = dual = paired = None
    if with_support:
        support, sizes, dual = _in_svc_layout(batch, sign * solved.coefficients)
        paired = tuple(sizes.tolist()) if by_pairs else None
    intercepts = sign * solved.intercepts

    combinations = None
    if whole.linear:
        w = -solved.w if by_pairs else solved.w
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
        landmarks = whole.points.landmarks[support]
        scorer = Scorer(whole.kernel, whole.centre, None, landmarks, dual, intercepts, paired)
        if solved.driven:  # Only the driver finds models that are more than a sum over the rows.
            found = {k: each.solution._verdict.expansion for k, each in solved.driven.items()}
            expansions = {k: each.signed(sign) for k, each in found.items() if each}
            scorer = _with_anchors(replace(scorer, expansions=expansions), solved, sign)
    if constant is not None:
        intercepts = constant * scorer.coefficients[:, -1]
    if scales is not None and dual is not None:
        intercepts, dual = scales * intercepts, _by_weight(scales, paired) * dual
    return Machine(
        scorer,
        intercepts,
        by_pairs,
        logistic=type(whole.loss) is Logistic,
        support=support,
        class_sizes=sizes,
        dual_coefficients=dual,
        sparse_rows=with_support and not is_dense(whole.X),
        scales=scales,
        constant=constant,
        combinations=combinations,
    )


def _in_svc_layout(batch: Batch, weights: Floats) -> tuple[Indices, Indices, Floats]:
    """`support_`, `n_support_` and `dual_coef_`, from a weight for each of the batch's entries."""
    if batch.row_classes is None:
        support = weights.nonzero()[0]
        return support, np.array([len(support)]), weights[None, support]
    ranks, n_classes = batch.present.searchsorted(batch.row_classes), len(batch.present)
    entries = weights.nonzero()[0]
    rows, lines = batch.rows[entries], batch.starts.searchsorted(entries, "right") - 1
    support = np.bincount(rows).nonzero()[0]
    support = support[ranks[support].argsort(kind="stable")]
    places = np.empty(len(ranks), np.intp)
    places[support] = np.arange(len(support))
    if batch.by_pairs:  # A row then has a line for each class but its own, and not for each member.
        assert batch.sides is not None
        rivals = batch.present.searchsorted(batch.sides).sum(axis=1)[lines] - ranks[rows]
        lines = rivals - (rivals > ranks[rows])
    dual = np.zeros((n_classes - 1 if batch.by_pairs else len(batch), len(support)))
    dual[lines, places[rows]] = weights[entries]
    return support, np.bincount(ranks[support], minlength=n_classes), dual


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
