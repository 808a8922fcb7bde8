"""`ConvexSVC` on Dask: each binary problem reads every block, and weighs only its own classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.problem.lazy import partitions
from convexsvm.problem.lazy.block_rows import BlockRows
from convexsvm.problem.lazy.block_table import BlockTable
from convexsvm.problem.objective.losses import Loss
from convexsvm.problem.svm import SoftSVM, blocks_of
from convexsvm.solution.result import Solution


def binary_problem(
    table: BlockTable,
    sides: tuple[int | None, int],
    factors: Floats,
    loss: Loss,
    intercept: bool,
    C: float,
) -> SoftSVM:
    """Pose one class against another, or against the rest if the first side is None."""
    first, second = sides
    labels = np.arange(len(factors))
    names = np.array([False, True])
    if first is not None:
        names = table.survey.classes[[first, second]]
        factors = np.where(np.isin(labels, [first, second]), factors, 0.0)
    signs = np.where(labels == second, 1.0, -1.0)
    return SoftSVM(BlockRows(table, signs, factors, loss, intercept, None, C), names)


@dataclass(frozen=True, eq=False)
class LazyLayout:
    """The attributes of a `Machine` that have an entry for each support vector, as lazy arrays."""

    solutions: Sequence[Solution]
    present: Indices
    by_pairs: bool

    @property
    def _rows(self) -> BlockRows:
        rows = blocks_of(self.solutions[0].problem)
        assert rows is not None
        return rows

    @cached_property
    def _alpha(self) -> Any:
        return np.stack([solution.alpha for solution in self.solutions])

    @cached_property
    def _masks(self) -> list[Any]:
        """Each class's support vectors."""
        chosen = (self._alpha != 0).any(axis=0)
        positions = self._rows.class_positions()
        return [chosen & (positions == label) for label in self.present]

    @property
    def support(self) -> Any:
        return np.concatenate([np.flatnonzero(mask) for mask in self._masks])

    @property
    def class_sizes(self) -> Any:
        return np.stack([mask.sum() for mask in self._masks])

    @property
    def support_vectors(self) -> Any:
        X = self._rows.X()
        return np.concatenate([X[mask] for mask in self._masks])

    @property
    def dual_coefficients(self) -> Any:
        firsts, seconds = np.triu_indices(len(self.present), 1)
        parts = []
        for rank, mask in enumerate(self._masks):
            own = np.flatnonzero((firsts == rank) | (seconds == rank))
            parts.append(
                (-self._alpha[own] if self.by_pairs else self._alpha).T[mask].rechunk({1: -1})
            )
        return np.concatenate(parts).T


def accuracy(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """The model's weighted accuracy, with each block scored on its worker."""

    def tally(rows: Any, labels: Any, weights: Any) -> Any:
        if rows.shape[0] == 0:
            return np.zeros(2)
        partitions.refuse_other_order(rows, labels, weights)
        weights = np.ones(rows.shape[0]) if weights is None else np.ravel(weights)
        return weights.sum() * np.array(
            [model.score(rows, labels, weights) if weights.any() else 0.0, 1.0]
        )

    parts = partitions.tasks(tally, partitions.aligned(X, y, sample_weight))
    right, total = partitions.total(parts, partial(np.sum, axis=0))
    if not total > 0:
        raise InputError("There is nothing to score: no row has a positive weight.")
    return float(right / total)
