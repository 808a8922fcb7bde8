"""Labelled rows on Dask, and what one pass over them tells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.model import checks, partitions
from convexsvm.model.partitions import Delayed
from convexsvm.numerics.arrays import Floats, Matrix, is_dense, power_of_two
from convexsvm.numerics.jit import compiled

MOST_FEATURES = 2000
_MOST_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class Survey:
    lengths: list[int]
    classes: NDArray[Any]
    counts: Floats
    """For each class, its rows of positive weight."""
    totals: Floats
    heaviest: Floats
    lowest: Floats
    """Of each column."""
    highest: Floats


Finding = Survey | InputError
"""An error travels as a value, so that the first block's is the one reported."""


def _by_class(labels: NDArray[Any], counts: Any, totals: Any, heaviest: Any) -> dict[str, Any]:
    classes = checks.classes_of(labels, len(labels))
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"y has over {_MOST_CLASSES:,} classes. Is it a continuous quantity?")
    positions, largest = classes.searchsorted(labels), np.zeros(len(classes))
    np.maximum.at(largest, positions, heaviest)
    sums = {"counts": np.bincount(positions, counts), "totals": np.bincount(positions, totals)}
    return {"classes": classes, "heaviest": largest} | sums


@compiled
def _widen(X: Floats, lowest: Floats, highest: Floats) -> None:
    for i in range(len(X)):
        row = X[i]
        for j in range(len(row)):
            lowest[j] = row[j] if row[j] < lowest[j] else lowest[j]
            highest[j] = row[j] if row[j] > highest[j] else highest[j]


def _column_ranges(X: Matrix) -> tuple[Floats, Floats]:
    if not is_dense(X):
        return X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel()
    lowest, highest = X[0].copy(), X[0].copy()
    _widen(X, lowest, highest)
    return lowest, highest


def _survey(X: Any, y: Any, sample_weight: Any, place: int) -> Finding:
    try:
        rows = checks.matrix(X, copy=False)
        n = rows.shape[0]
        weights = (
            np.ones(n) if sample_weight is None else checks.nonnegative_weights(sample_weight, n)
        )
        labels = checks.label_array(y, n)
        if n == 0:
            return Survey([0], labels, *[np.zeros(0)] * 5)
        lowest, highest = _column_ranges(rows)
        by_class = _by_class(labels, weights > 0, weights, weights)
        return Survey([n], lowest=lowest, highest=highest, **by_class)
    except InputError as error:
        return InputError(partitions.in_block(place, error))


def _both(first: Finding, second: Finding) -> Finding:
    if isinstance(first, InputError) or isinstance(second, InputError):
        return first if isinstance(first, InputError) else second
    lengths = first.lengths + second.lengths
    if not (any(first.lengths) and any(second.lengths)):
        return replace(first if any(first.lengths) else second, lengths=lengths)
    if len(first.lowest) != len(second.lowest):
        return InputError("The blocks of X differ in their number of columns.")
    names = ("classes", "counts", "totals", "heaviest")
    try:
        by_class = _by_class(*(np.append(getattr(first, n), getattr(second, n)) for n in names))
    except InputError as error:
        return error
    lowest, highest = (
        np.minimum(first.lowest, second.lowest),
        np.maximum(first.highest, second.highest),
    )
    return Survey(lengths, lowest=lowest, highest=highest, **by_class)


@dataclass(frozen=True, eq=False)
class BlockTable:
    blocks: list[tuple[Delayed, Delayed, Delayed]]
    """The rows, labels and weights of each block that is not empty."""
    survey: Survey
    feature_names: tuple[Any, ...] | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any) -> BlockTable:
        """Check every block, in one pass."""
        blocks, width = partitions.aligned(X, y, sample_weight), partitions.width(X)
        if not 0 < width <= MOST_FEATURES:
            raise InputError(
                f"X has {width:,} features. On Dask it can have 1 to {MOST_FEATURES:,}, since each "
                "block sends a matrix of their number squared. Select or project the features, or "
                "solve in memory, where sparse rows can have millions."
            )
        numbered = [(*block, place) for place, block in enumerate(blocks)]
        survey = partitions.total(partitions.tasks(_survey, numbered), partial(reduce, _both))
        if isinstance(survey, InputError):
            raise survey
        if not any(survey.lengths):
            raise InputError("X is empty: it has 0 rows.")
        if len(survey.lowest) != width:
            raise InputError(f"X claims {width} columns, but its blocks have {len(survey.lowest)}.")
        filled = [block for block, length in zip(blocks, survey.lengths, strict=True) if length]
        survey = replace(survey, lengths=[length for length in survey.lengths if length])
        return cls(filled, survey, checks.column_names(X))

    def exact_centre(self) -> Floats:
        """The middle of each column that lies far from 0.

        Subtracting numbers within a factor of two of each other does not round.
        """
        low, high = self.survey.lowest, self.survey.highest
        middle, grid = low / 2 + high / 2, power_of_two(high - low)
        far = high - low < np.abs(middle) / 4
        return np.where(far, np.where(high > low, np.round(middle / grid) * grid, middle), 0.0)
