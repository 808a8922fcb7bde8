"""Scoring a series of C on the splits of the rows, at one gamma.

A held-out row stays in its problems with no weight, so every split reads the same kernel matrix.
The values of C are taken in ascending order, and each batch starts from the last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexsvm.batch.batch import Batch, sides_of
from convexsvm.batch.held_out import left_out_scores, scores_of
from convexsvm.batch.solutions import Solutions
from convexsvm.batch.solving import is_small, sharing, solve_batch
from convexsvm.common import voting
from convexsvm.common.parallel import run_tasks, stays_in_process
from convexsvm.errors import InputError
from convexsvm.estimators import posing, settings
from convexsvm.estimators.settings import Classes
from convexsvm.estimators.svc import ConvexSVC
from convexsvm.numerics.arrays import Floats, Indices, Matrix, slices
from convexsvm.pipeline.options import Options

Split = tuple[Indices, Indices]
Outcome = tuple[float, list[str | None]]
"""A score, and what each solve behind it fell short by."""

_LARGEST_BATCH = 600_000  # Tuning: the size of a batch of several splits.


class HeldOutRows:
    def __init__(self, batch: Batch, rows: Indices) -> None:
        self.rows = rows

    def scores(self, solved: Solutions, members: slice = slice(None)) -> Floats:
        return scores_of(solved, self.rows, members)


class _HeldOut(ConvexSVC):
    """The model that a scorer is given. It knows the held-out rows' scores already."""

    known: tuple[Matrix, Floats]
    pooled = False
    """Whether each of those came from a model of its own, which this one only stands for."""

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> Any:
        if X is self.known[0]:
            return then(self.known[1].copy())
        if self.pooled:
            raise InputError(
                "With leave-one-out, the scorer must predict on the very X that it is given, "
                "since each row has a model of its own. Select from the predictions instead."
            )
        return super()._scores(X, then)


@dataclass(frozen=True, eq=False)
class Trials:
    """All that the splits share at one gamma.

    Attributes:
        batch: The binary problems on all the rows.
        Cs: In ascending order.
        parameters: Those of the `ConvexSVC` that is being tuned, but for C.
        scorer: As scikit-learn's. None stands for the accuracy.
    """

    batch: Batch
    options: Options
    Cs: Floats
    data: Classes
    parameters: dict[str, Any]
    scorer: Callable[..., float] | None

    def run(
        self, splits: list[Split] | None, n_jobs: int | None, count: Callable[[], object]
    ) -> list[list[Outcome]]:
        """The outcomes by split, and then by C. With no splits, each row is left out in turn."""
        here = stays_in_process(n_jobs)
        with self._sharing(here) as trials:
            if splits is None:
                return [trials._leaving_one_out(n_jobs, count)]
            together = trials._splits_at_once(splits) if here else 0
            if not together:
                return run_tasks(trials._on_split, splits, n_jobs=n_jobs, each_done=count)
            outcomes = []
            for part in slices(len(splits), together):
                outcomes += trials._on_splits(splits[part])
                for _ in splits[part]:
                    count()
        return outcomes

    @contextmanager
    def _sharing(self, wanted: bool = True) -> Iterator[Trials]:
        """Store the kernel matrix, unless this process already has."""
        if not wanted:
            yield self
            return
        with sharing(self.batch, self.options) as shared:
            yield replace(self, batch=shared)

    @property
    def _counts_votes(self) -> bool:
        """Whether the score is the accuracy of a plain vote, which needs no model to be built."""
        plain = not (self.parameters["break_ties"] or self.batch.form.loss.corner is None)
        return self.scorer is None and plain

    def _splits_at_once(self, splits: list[Split]) -> int:
        """How many splits can be one batch, with all values of C. A time limit allows none."""
        labels, weights = self.data.labels, self.data.weights
        if not (self._counts_votes and self.options.time_limit is None):
            return 0
        totals = (
            np.bincount(labels[train], weights[train], len(self.data.classes))
            for train, _ in splits
        )
        if not is_small(self.batch, self.options) or not all(
            each[self.batch.present].all() for each in totals
        ):
            return 0
        return _LARGEST_BATCH // (len(self.Cs) * self.batch.size)

    def _weights(self, train: Indices) -> tuple[Floats, Floats]:
        """When only these rows train: each row's weight times its class's, and each class's."""
        _, classes, labels, weights = self.data
        weights = weights * np.bincount(train, minlength=len(weights))
        factors = settings.class_weights(self.parameters["class_weight"], classes, labels, weights)
        return weights * factors[labels], factors

    def _factors(self, weights: Floats) -> Floats:
        own = self.batch.whole.sample_weight
        return weights / np.where(own > 0, own, 1)

    def _present(self, weights: Floats) -> Indices:
        return settings.present_classes(self.data.labels, weights, " in each split's training set")

    def _batch(self, weights: Floats) -> Batch:
        """The binary problems at these weights, which may leave a class out."""
        if np.array_equal(self._present(weights), self.batch.present):
            return self.batch.reweighted(self._factors(weights[None]))
        against_rest = self.parameters["multi_class"] == "ovr"
        sides = sides_of(self._present(weights), against_rest)
        batch = Batch.of_classes(
            self.batch.whole, self.data.classes, self.data.labels, weights, sides
        )
        return replace(batch, constrain=self.batch.constrain)

    def _along_C(self, batch: Batch, n_jobs: int | None) -> Iterator[Solutions]:
        solved = None
        for C in self.Cs.tolist():
            start = solved if self.options.takes_warm_start else None
            solved = solve_batch(batch.at([C]), self.options, start, n_jobs)
            yield solved

    def _on_splits(self, splits: list[Split]) -> list[list[Outcome]]:
        """The accuracies on splits that are one batch."""
        n_problems, n_Cs = len(self.batch), len(self.Cs)
        weights = np.array([self._weights(train)[0] for train, _ in splits])
        solved = solve_batch(
            self.batch.reweighted(self._factors(weights)).at(self.Cs.tolist()),
            self.options,
            n_jobs=1,
        )
        shortcomings = solved.shortcomings

        def on_split(index: int) -> list[Outcome]:
            members = slice(index * n_problems * n_Cs, (index + 1) * n_problems * n_Cs)
            test = HeldOutRows(self.batch, splits[index][1])
            scores = test.scores(solved, members).reshape(-1, n_problems, n_Cs).transpose(2, 0, 1)
            accuracies = self._accuracies(self.batch, test.rows, scores)
            return [(each, shortcomings[members][c::n_Cs]) for c, each in enumerate(accuracies)]

        return [on_split(index) for index in range(len(splits))]

    def _on_split(self, split: Split) -> list[Outcome]:
        weights, factors = self._weights(split[0])
        with self._sharing() as trials:
            batch = trials._batch(weights)
            test = HeldOutRows(batch, split[1])
            return [
                (self._score(solved, factors, test.rows, test.scores(solved)), solved.shortcomings)
                for solved in self._along_C(batch, 1)
            ]

    def _leaving_one_out(self, n_jobs: int | None, count: Callable[[], object]) -> list[Outcome]:
        """One score for each C, of all the held-out predictions together."""
        every_row = HeldOutRows(self.batch, np.arange(len(self.data.labels)))
        factors = self._weights(every_row.rows)[1]
        outcomes = []
        for solved in self._along_C(self.batch, n_jobs):
            scores, shortcomings = every_row.scores(solved), solved.shortcomings
            # Any row's absence changes balanced weights, and the shortcut knows no constraints.
            if self.parameters["class_weight"] == "balanced" or self.batch.constrain:
                places: list[Any] = np.flatnonzero(self.data.weights).tolist()
                results = run_tasks(partial(self._without_row, solved), places, n_jobs=n_jobs)
            else:
                places, results = [slice(None)], [left_out_scores(solved, self.options, n_jobs)]
            for place, (values, more) in zip(places, results, strict=True):
                scores[place] = values
                shortcomings += more
            score = self._score(solved, factors, every_row.rows, scores, pooled=True)
            outcomes.append((score, shortcomings))
            count()
        return outcomes

    def _without_row(self, start: Solutions, row: int) -> tuple[Floats, list[str | None]]:
        weights = self._weights(np.delete(np.arange(len(self.data.labels)), row))[0]
        batch = self._batch(weights).at(start.batch.Cs)
        solved = solve_batch(
            batch, self.options, start if self.options.takes_warm_start else None, 1
        )
        return HeldOutRows(batch, np.array([row])).scores(solved)[0], solved.shortcomings

    def _score(
        self,
        solved: Solutions,
        factors: Floats,
        rows: Indices,
        scores: Floats,
        pooled: bool = False,
    ) -> float:
        """The score on these rows of a model in which the members have these scores."""
        batch = solved.batch
        if self._counts_votes:
            return self._accuracies(batch, rows, scores[None])[0]
        X, classes, labels, weights = self.data
        model = _HeldOut(C=batch.Cs[0], **self.parameters)
        model._adopt(solved, posing.Training(X, labels, weights, classes, factors))
        model.gamma_ = float(model.gamma) if settings.has_gamma(model.kernel) else None
        model.shape_fit_, model.n_features_in_ = X.shape, X.shape[1]
        model.known, model.pooled = (X[rows], -scores if batch.by_pairs else scores), pooled
        given = weights[rows] if np.ptp(weights) else None
        return scored(
            self.scorer or _HeldOut.score, model, model.known[0], classes[labels[rows]], given
        )

    def _accuracies(self, batch: Batch, rows: Indices, scores: Floats) -> list[float]:
        """Those of `ConvexSVC.predict`, given the scores by model, row and binary problem."""
        scores = scores.reshape(-1, len(batch))
        if batch.by_pairs:
            winners = voting.votes(scores < 0, len(batch.present)).argmax(axis=1)
        else:
            winners = scores.argmax(axis=1) if len(batch) > 1 else (scores[:, 0] >= 0).view(np.int8)
        weights = self.data.weights[rows]
        if not weights.any():
            raise InputError(_NO_WEIGHT)
        right = batch.present[winners].reshape(-1, len(rows)) == self.data.labels[rows]
        return list((right @ weights / weights.sum()).tolist())


_NO_WEIGHT = "The rows to score, such as a split's test rows, all have a weight of 0."


def scored(scorer: Callable[..., float], model: Any, X: Any, y: Any, weights: Any) -> float:
    """Call a scikit-learn scorer, with the row weights if there are any."""
    if weights is None:
        return float(scorer(model, X, y))
    if not np.any(weights):
        raise InputError(_NO_WEIGHT)
    try:
        return float(scorer(model, X, y, sample_weight=weights))
    except TypeError as error:
        if "sample_weight" not in str(error):
            raise
        raise InputError("The rows have weights, but the scorer takes no sample_weight.") from None
