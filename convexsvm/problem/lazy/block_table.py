"""Labelled rows on Dask, and what one pass over them tells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense
from convexsvm.numerics.exact_sums import Rationals, rationals
from convexsvm.numerics.jit import compiled
from convexsvm.problem.inputs import proposed_centre, rounds_in, rows_to_score
from convexsvm.problem.lazy import partitions
from convexsvm.problem.lazy.partitions import Delayed

MOST_FEATURES = 2000
_MOST_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass over some blocks finds: their sizes, classes and ranges of columns."""

    lengths: list[int]
    checksums: list[Floats]
    """These two have an entry for each block."""
    classes: NDArray[Any]
    counts: Floats
    """For each class, its rows of positive weight."""
    exact_totals: Rationals
    heaviest: Floats
    lowest: Floats
    """Of each column."""
    highest: Floats
    centre: Floats
    """What the longest block proposes."""

    @property
    def totals(self) -> Floats:
        """Each class's weight, rounded once."""
        return self.exact_totals.astype(float)


Finding = Survey | InputError
"""An error travels as a value, so that the first block's is the one reported."""


def _by_class(labels: NDArray[Any], counts: Any, totals: Any, heaviest: Any) -> dict[str, Any]:
    classes = checks.classes_of(labels, len(labels))
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"y has over {_MOST_CLASSES:,} classes. Is it a continuous quantity?")
    positions = classes.searchsorted(labels)
    largest = np.zeros(len(classes))
    np.maximum.at(largest, positions, heaviest)
    exact = np.zeros(len(classes), object)
    if totals.dtype == object:  # The fractions of two surveys.
        np.add.at(exact, positions, totals)
    else:
        for part in checks.summable_parts(totals):
            exact += rationals(np.bincount(positions, part))
    sums = {"counts": np.bincount(positions, counts), "exact_totals": exact}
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


def rows_of(X: Any, names: tuple[Any, ...] | None, width: int) -> Matrix:
    """A block as float64. Files may order their columns differently, so those go by name."""
    if (
        isinstance(X, np.ndarray)
        and X.shape[1:] == (width,)
        and X.dtype.kind == "f"
        and not np.ma.is_masked(X)
    ):
        return np.ascontiguousarray(X, np.float64)  # The checksum shows any NaN.
    return rows_to_score(X, names, width, copy=False)


def checksum(rows: Matrix, positions: Indices, weights: Floats) -> Floats:
    """Sums that change if a row gets another's label or weight, but not with the rows' order."""
    factors = np.cumsum(np.bincount(positions) > 0)[positions] * weights
    with np.errstate(all="ignore"):
        return np.append(factors @ rows, factors.sum())


def _survey(names: Any, width: int, X: Any, y: Any, sample_weight: Any, place: int) -> Finding:
    try:
        n = X.shape[0]
        labels = checks.label_array(y, n)
        weights = (
            np.ones(n) if sample_weight is None else checks.nonnegative_weights(sample_weight, n)
        )
        if n == 0:
            nothing: Any = np.zeros(0)
            return Survey([0], [weights], labels, *[nothing] * 6)
        partitions.refuse_other_order(X, y, sample_weight)
        rows = rows_to_score(X, names, width, copy=False)
        by_class = _by_class(labels, weights > 0, weights, weights)
        lowest, highest = _column_ranges(rows)
        sums = checksum(rows, by_class["classes"].searchsorted(labels), weights)
        return Survey(
            [n], [sums], lowest=lowest, highest=highest, centre=proposed_centre(rows), **by_class
        )
    except InputError as error:
        return InputError(partitions.in_block(place, error))


def _both(first: Finding, second: Finding) -> Finding:
    if isinstance(first, InputError) or isinstance(second, InputError):
        return first if isinstance(first, InputError) else second
    longest = max(first, second, key=lambda survey: max(survey.lengths))
    both = replace(
        longest,
        lengths=first.lengths + second.lengths,
        checksums=first.checksums + second.checksums,
    )
    if not (any(first.lengths) and any(second.lengths)):
        return both
    names = ("classes", "counts", "exact_totals", "heaviest")
    try:
        by_class = _by_class(*(np.append(getattr(first, n), getattr(second, n)) for n in names))
    except InputError as error:
        return error
    lowest, highest = (
        np.minimum(first.lowest, second.lowest),
        np.maximum(first.highest, second.highest),
    )
    return replace(both, lowest=lowest, highest=highest, **by_class)


@dataclass(frozen=True, eq=False)
class BlockTable:
    """Rows, labels and weights on Dask, in aligned blocks, with the survey of them all."""

    blocks: list[tuple[Delayed, Delayed, Delayed]]
    """The rows, labels and weights of each block that is not empty."""
    places: list[int]
    """Their numbers among all the blocks."""
    survey: Survey
    feature_names: tuple[Any, ...] | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any) -> BlockTable:
        """Check every block, in one pass."""
        width = partitions.width(X)
        names = checks.column_names(X)
        if not 0 < width <= MOST_FEATURES:
            raise InputError(
                f"X has {width:,} features. On Dask it can have 1 to {MOST_FEATURES:,}, since each "
                "block sends a matrix of their number squared. Select or project the features, or "
                "solve in memory, where sparse rows can have millions."
            )
        blocks = partitions.aligned(X, y, sample_weight)
        numbered = [(*block, place) for place, block in enumerate(blocks)]
        survey = partitions.total(
            partitions.tasks(partial(_survey, names, width), numbered), partial(reduce, _both)
        )
        if isinstance(survey, InputError):
            raise survey
        if not any(survey.lengths):
            raise InputError("X is empty: it has 0 rows.")
        places = np.flatnonzero(survey.lengths).tolist()
        lengths, sums = (
            [each[place] for place in places] for each in (survey.lengths, survey.checksums)
        )
        survey = replace(survey, lengths=lengths, checksums=sums)
        return cls([blocks[place] for place in places], places, survey, names)

    @cached_property
    def exact_centre(self) -> Floats:
        """The proposed centre, with 0 for each column in which subtracting it would round.

        Numbers within a factor of two subtract exactly. For others it takes a pass to tell.
        """
        survey = self.survey
        centre = self.survey.centre
        ratios = np.array([survey.lowest, survey.highest]) / np.where(centre, centre, 1.0)
        unproven = np.where(((ratios > 0.51) & (ratios < 1.99)).all(axis=0), 0.0, centre)
        if not unproven.any():
            return centre
        work = partial(_rounds_in_block, self.feature_names, unproven)
        parts = partitions.tasks(work, [block[:1] for block in self.blocks])
        return np.where(partitions.total(parts, partial(np.any, axis=0)), 0.0, centre)


def _rounds_in_block(names: Any, centre: Floats, X: Any) -> Mask:
    return rounds_in(rows_of(X, names, len(centre)), centre)
