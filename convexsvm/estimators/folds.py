"""Scoring a series of C on one split of the rows.

A held-out row stays in the problem with no weight, so every split reads the same kernel matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexsvm.analysis.leave_one_out import held_out_margins
from convexsvm.common.parallel import run_tasks
from convexsvm.errors import InputError
from convexsvm.estimators import settings
from convexsvm.estimators.base import machine_of
from convexsvm.estimators.classifier import adopt_classes
from convexsvm.estimators.layout import gather
from convexsvm.estimators.solutions import Solved, solve_all
from convexsvm.estimators.subproblems import Subproblems
from convexsvm.estimators.svc import ConvexSVC
from convexsvm.numerics.arrays import Floats, Indices, Matrix
from convexsvm.pipeline.options import Options
from convexsvm.problem.svm import instance_of

Outcome = tuple[float, list[str | None]]
"""A score, and what each solve behind it fell short by."""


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
    """All that the splits share at one gamma."""

    subproblems: Subproblems
    options: Options
    Cs: Floats
    """In ascending order, since each solve starts from the last."""
    X: Matrix
    sample_weight: Floats
    parameters: dict[str, Any]
    """Those of the `ConvexSVC` that the scorer is given."""
    scorer: Callable[..., float]
    weighted: bool

    def on_split(self, split: tuple[Indices, Indices]) -> list[Outcome]:
        train, test = split
        outcomes = []
        solved = None
        weights = self.sample_weight * np.bincount(train, minlength=len(self.sample_weight))
        with self.sharing() as trials:
            for C in self.Cs.tolist():
                model, solved = trials.fit(C, weights, solved, 1)
                score = self._score(model, test, self._scores(model, solved, test))
                outcomes.append((score, solved.shortcomings))
        return outcomes

    def leaving_one_out(self, n_jobs: int | None, count: Callable[[], object]) -> list[Outcome]:
        """One score for each C, of all the held-out predictions together."""
        rows = np.arange(len(self.sample_weight))
        outcomes = []
        solved = None
        for C in self.Cs.tolist():
            model, solved = self.fit(C, self.sample_weight, solved, n_jobs)
            scores = self._scores(model, solved, rows)
            shortcomings = solved.shortcomings
            # Any row's absence changes balanced weights, and the shortcut knows no constraints.
            if model.class_weight == "balanced" or self.subproblems.constrained:
                places: list[Any] = np.flatnonzero(self.sample_weight).tolist()
                results = run_tasks(partial(self._without_row, C, solved), places, n_jobs=n_jobs)
            else:
                indices = range(len(solved.results))
                places = [(solved.posed.rows(index), index) for index in indices]
                task = partial(_held_out_scores, solved, self.options, 1 if indices[1:] else n_jobs)
                results = run_tasks(task, indices, n_jobs=n_jobs)
            for place, (values, more) in zip(places, results, strict=True):
                scores[place] = values
                shortcomings += more
            model.pooled = True
            outcomes.append((self._score(model, rows, scores), shortcomings))
            count()
        return outcomes

    def _without_row(self, C: float, start: Solved, row: int) -> tuple[Floats, list[str | None]]:
        weights = self.sample_weight.copy()
        weights[row] = 0.0
        model, solved = self.fit(C, weights, start, 1)
        return self._scores(model, solved, np.array([row]))[0], solved.shortcomings

    @contextmanager
    def sharing(self) -> Iterator[Trials]:
        """Store the kernel matrix, unless this process already has."""
        if self.subproblems.is_sharing:
            yield self
            return
        with self.subproblems.sharing(self.options, whole_matrix=True) as shared:
            yield replace(self, subproblems=shared)

    def fit(
        self, C: float, weights: Floats, last: Solved | None, n_jobs: int | None
    ) -> tuple[_HeldOut, Solved]:
        """Fit a model at C with these row weights, starting from the last solutions."""
        model = _HeldOut(C=C, **self.parameters)
        shared = self.subproblems
        labels = shared.labels
        factors = settings.class_weights(model.class_weight, shared.all_classes, labels, weights)
        settings.present_classes(labels, weights * factors[labels], " in each split's training set")
        start = last if self.options.takes_warm_start else None
        solved = solve_all(
            shared.restated(C, weights * factors[labels]), self.options, start, n_jobs
        )
        adopt_classes(model, solved, gather(solved), factors)
        model.gamma_ = float(model.gamma) if settings.has_gamma(model.kernel) else None
        model.shape_fit_ = self.X.shape
        model.n_features_in_ = self.X.shape[1]
        return model, solved

    def _scores(self, model: ConvexSVC, solved: Solved, rows: Indices) -> Floats:
        subproblems = solved.posed
        assert isinstance(subproblems, Subproblems)
        machine = machine_of(model)
        if not subproblems.by_pairs:  # The certificate has already scored every row.
            margins = np.column_stack([result.solution.margins[rows] for result in solved.results])
            positive = subproblems.labels[rows, None] == [side for _, side in subproblems.sides]
            return np.where(positive, margins, -margins)
        held = instance_of(subproblems.whole).points.stored_gram
        if held is None or machine.scorer.expansions:
            return machine.scorer.scores(self.X[rows])
        return machine.scorer.from_gram(held, rows, machine.per_row("support"))

    def _score(self, model: _HeldOut, rows: Indices, scores: Floats) -> float:
        model.known = self.X[rows], scores
        y = self.subproblems.all_classes[self.subproblems.labels[rows]]
        weights = self.sample_weight[rows] if self.weighted else None
        return scored(self.scorer, model, model.known[0], y, weights)


def scored(scorer: Callable[..., float], model: Any, X: Any, y: Any, weights: Any) -> float:
    """Call a scikit-learn scorer, with the row weights if there are any."""
    if weights is None:
        return float(scorer(model, X, y))
    if not np.any(weights):
        raise InputError("The rows to score, such as a split's test rows, all have a weight of 0.")
    try:
        return float(scorer(model, X, y, sample_weight=weights))
    except TypeError as error:
        if "sample_weight" not in str(error):
            raise
        raise InputError("The rows have weights, but the scorer takes no sample_weight.") from None


def _held_out_scores(
    solved: Solved, options: Options, n_jobs: int | None, index: int
) -> tuple[Floats, list[str | None]]:
    result = solved.results[index]
    subproblems = solved.posed
    problem = subproblems.to_solve(index, result.columns)
    margins, shortcomings = held_out_margins(result.attached(problem), options, n_jobs)
    return (-1 if subproblems.by_pairs else 1) * problem.signs * margins, shortcomings
