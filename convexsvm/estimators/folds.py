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
from convexsvm.batch import Options
from convexsvm.estimators import settings
from convexsvm.estimators.solutions import Solved, solve_all
from convexsvm.estimators.subproblems import Subproblems
from convexsvm.estimators.svc import ConvexSVC
from convexsvm.model.problems import instance_of
from convexsvm.numerics.arrays import Floats, Indices, Matrix
from convexsvm.parallel import run_tasks

Outcome = tuple[float, list[str | None]]
"""A score, and what each solve behind it fell short by."""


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
        (train, test), outcomes, solved = split, [], None
        weights = self.sample_weight * np.bincount(train, minlength=len(self.sample_weight))
        with self.sharing() as trials:
            for C in self.Cs.tolist():
                model, solved = trials._fit(C, weights, solved, 1)
                score = self._score(model, test, self._scores(model, solved, test))
                outcomes.append((score, solved.shortcomings))
        return outcomes

    def leaving_one_out(self, n_jobs: int | None, count: Callable[[], object]) -> list[Outcome]:
        """One score for each C, of all the held-out predictions together."""
        rows, outcomes, solved = np.arange(len(self.sample_weight)), [], None
        for C in self.Cs.tolist():
            model, solved = self._fit(C, self.sample_weight, solved, n_jobs)
            scores, shortcomings = self._scores(model, solved, rows), solved.shortcomings
            single = len(solved.results) == 1
            task = partial(_held_out_scores, solved, self.options, n_jobs if single else 1)
            results = run_tasks(task, range(len(solved.results)), n_jobs=n_jobs)
            for index, (values, more) in enumerate(results):
                scores[solved.subproblems.rows(index), index] = values
                shortcomings += more
            outcomes.append((self._score(model, rows, scores), shortcomings))
            count()
        return outcomes

    @contextmanager
    def sharing(self) -> Iterator[Trials]:
        """Store the kernel matrix, unless this process already has."""
        if self.subproblems.is_sharing:
            yield self
            return
        with self.subproblems.sharing(self.options.memory_mb, whole_matrix=True) as shared:
            yield replace(self, subproblems=shared)

    def _fit(
        self, C: float, weights: Floats, last: Solved | None, n_jobs: int | None
    ) -> tuple[ConvexSVC, Solved]:
        model, shared = ConvexSVC(C=C, **self.parameters), self.subproblems
        labels = shared.labels
        factors = settings.class_weights(model.class_weight, shared.all_classes, labels, weights)
        settings.present_classes(labels, weights * factors[labels], " in each split's training set")
        start = last if self.options.takes_warm_start else None
        solved = solve_all(
            shared.restated(C, weights * factors[labels]), self.options, start, n_jobs
        )
        model._adopt(
            solved, factors, float(model.gamma) if settings.has_gamma(model.kernel) else None
        )
        model.n_features_in_ = self.X.shape[1]
        return model, solved

    def _scores(self, model: ConvexSVC, solved: Solved, rows: Indices) -> Floats:
        subproblems, machine = solved.subproblems, model._machine
        if not subproblems.by_pairs:  # The certificate has already scored every row.
            margins = np.column_stack([result.solution.margins[rows] for result in solved.results])
            positive = subproblems.labels[rows, None] == [side for _, side in subproblems.sides]
            return np.where(positive, margins, -margins)
        held = instance_of(subproblems.whole).shelf.gram
        if held is None:
            return machine.scorer.scores(self.X[rows])
        return machine.scorer.from_gram(held, rows, machine.per_row("support"))

    def _score(self, model: ConvexSVC, rows: Indices, scores: Floats) -> float:
        model._known = self.X[rows], scores
        y = self.subproblems.all_classes[self.subproblems.labels[rows]]
        extra = {"sample_weight": self.sample_weight[rows]} if self.weighted else {}
        return float(self.scorer(model, model._known[0], y, **extra))


def _held_out_scores(
    solved: Solved, options: Options, n_jobs: int | None, index: int
) -> tuple[Floats, list[str | None]]:
    result, subproblems = solved.results[index], solved.subproblems
    problem = subproblems.to_solve(index, result.columns)
    margins, shortcomings = held_out_margins(result.attached(problem), options, n_jobs)
    return (-1 if subproblems.by_pairs else 1) * problem.signs * margins, shortcomings
