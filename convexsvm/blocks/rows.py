"""A binary problem on Dask, in which each block of rows is a `Form` on its worker.

One pass checks every block and makes a `Survey` of the classes, the weights and the columns. From
that, `BlockRows` poses a problem, and runs any function of a `Form` on each block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexsvm.blocks import partitions
from convexsvm.blocks.partitions import Delayed
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Kernel, Linear
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, slices, to_dense
from convexsvm.numerics.exact import Rationals, rationals
from convexsvm.problem import checks
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Hinge, Logistic, Loss, SquaredHinge
from convexsvm.problem.penalties import L2, Penalty
from convexsvm.problem.points import Points, proposed_centre, rounds_in, rows_to_score, shifted

Work = Callable[..., Any]
"""Takes a `Form` of some rows, and on request the number of the first."""
Add = Callable[[Iterable[Any]], Any]

_SLICE = 8000  # Rows.
_CHECKSUM_ROUNDING = 1e-10  # Over the most that a checksum could be.
_IN_MEMORY = "or solve in memory, on dask.compute(X, y) or on a sample"
_MOST_FEATURES = 2000
_MOST_CLASSES = 1000


class _Block(NamedTuple):
    """A block's number, counting from 0, and what must never change in it."""

    place: int
    length: int
    checksum: Floats

    def changed(self) -> InputError:
        return InputError(
            f"Block {self.place}, counting from 0, has changed since it was first read. "
            + partitions.ONE_TABLE
        )


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass finds in some blocks.

    Attributes:
        blocks: Those that are not empty.
        counts, exact_totals, heaviest: For each of the `classes`, how many of its rows have weight,
            their total weight and their largest.
        lowest, highest: The range of each column.
        centre: What the longest block proposes.
    """

    blocks: list[_Block]
    classes: NDArray[Any]
    counts: Floats
    exact_totals: Rationals
    heaviest: Floats
    lowest: Floats
    highest: Floats
    centre: Floats

    @property
    def lengths(self) -> list[int]:
        """The number of rows in each block."""
        return [block.length for block in self.blocks]

    @property
    def totals(self) -> Floats:
        """Each class's weight, rounded once."""
        return self.exact_totals.astype(float)


Finding = Survey | InputError | None
"""None if there are no rows. An error travels as a value, so that the first is the one reported."""


def _by_class(labels: NDArray[Any], counts: Any, totals: Any, heaviest: Any) -> dict[str, Any]:
    """The fields of a `Survey` that go by class, from entries for rows or for smaller groups."""
    classes = checks.classes_of(labels, len(labels))
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"y has over {_MOST_CLASSES:,} classes. Is it a continuous quantity?")
    positions = classes.searchsorted(labels)
    largest = np.zeros(len(classes))
    np.maximum.at(largest, positions, heaviest)
    exact = np.zeros(len(classes), object)
    if totals.dtype == object:  # The fractions of smaller surveys.
        np.add.at(exact, positions, totals)
    else:
        for part in checks.summable_parts(totals):
            exact += rationals(np.bincount(positions, part))
    sums = {"counts": np.bincount(positions, counts), "exact_totals": exact}
    return {"classes": classes, "heaviest": largest} | sums


def _checksum(rows: Matrix, positions: Indices, weights: Floats) -> Floats:
    """Sums that change if a row gets another's label or weight, but not with the rows' order."""
    factors = np.cumsum(np.bincount(positions) > 0)[positions] * weights
    with np.errstate(all="ignore"):
        return np.append(factors @ rows, factors.sum())


def _survey(names: Any, width: int, X: Any, y: Any, sample_weight: Any, place: int) -> Finding:
    """Check and survey one block."""
    try:
        n = X.shape[0]
        labels = checks.label_array(y, n)
        weights = (
            np.ones(n) if sample_weight is None else checks.nonnegative_weights(sample_weight, n)
        )
        if n == 0:
            return None
        partitions.refuse_other_order(X, y, sample_weight)
        rows = rows_to_score(X, names, width, copy=False)
        by_class = _by_class(labels, weights > 0, weights, weights)
        lowest, highest = (to_dense(ends).ravel() for ends in (rows.min(axis=0), rows.max(axis=0)))
        block = _Block(place, n, _checksum(rows, by_class["classes"].searchsorted(labels), weights))
        centre = proposed_centre(rows)
        return Survey([block], lowest=lowest, highest=highest, centre=centre, **by_class)
    except InputError as error:
        return InputError(partitions.in_block(place, error))


def _joined(findings: Iterable[Finding]) -> Finding:
    """The survey of several runs of blocks together."""
    surveys = []
    for finding in findings:
        if isinstance(finding, InputError):
            return finding
        surveys += [finding] if finding else []
    if not surveys:
        return None
    by_class = [(each.classes, each.counts, each.exact_totals, each.heaviest) for each in surveys]
    try:
        return Survey(
            [block for each in surveys for block in each.blocks],
            lowest=np.min([each.lowest for each in surveys], axis=0),
            highest=np.max([each.highest for each in surveys], axis=0),
            centre=max(surveys, key=lambda each: max(each.lengths)).centre,
            **_by_class(*map(np.concatenate, zip(*by_class, strict=True))),
        )
    except InputError as error:
        return error


@dataclass(frozen=True, eq=False)
class BlockTable:
    """Rows, labels and weights on Dask, in aligned blocks, with the survey of them all."""

    blocks: list[tuple[Delayed, Delayed, Delayed]]
    """The rows, labels and weights of each block that is not empty."""
    survey: Survey
    feature_names: tuple[Any, ...] | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any) -> BlockTable:
        """Check every block, in one pass."""
        width = partitions.width(X)
        names = checks.column_names(X)
        if not 0 < width <= _MOST_FEATURES:
            raise InputError(
                f"X has {width:,} features. On Dask it can have 1 to {_MOST_FEATURES:,}, since "
                "each block sends a matrix of their number squared. Select or project the "
                "features, or solve in memory, where sparse rows can have millions."
            )
        blocks = partitions.aligned(X, y, sample_weight)
        numbered = [(*block, place) for place, block in enumerate(blocks)]
        survey = partitions.total(
            partitions.tasks(partial(_survey, names, width), numbered), _joined
        )
        if isinstance(survey, InputError):
            raise survey
        if survey is None:
            raise InputError("X is empty: it has 0 rows.")
        return cls([blocks[block.place] for block in survey.blocks], survey, names)

    @cached_property
    def exact_centre(self) -> Floats:
        """The proposed centre, with 0 for each column in which subtracting it would round.

        Numbers within a factor of two subtract exactly. For others it takes a pass to tell.
        """
        survey, centre = self.survey, self.survey.centre
        ratios = np.array([survey.lowest, survey.highest]) / np.where(centre, centre, 1.0)
        unproven = np.where(((ratios > 0.51) & (ratios < 1.99)).all(axis=0), 0.0, centre)
        if not unproven.any():
            return centre
        work = partial(_rounds_in_block, self.feature_names, unproven)
        parts = partitions.tasks(work, [block[:1] for block in self.blocks])
        return np.where(partitions.total(parts, partial(np.any, axis=0)), 0.0, centre)


def _rounds_in_block(names: Any, centre: Floats, X: Any) -> Mask:
    return rounds_in(rows_to_score(X, names, len(centre), copy=False), centre)


def refuse_unsuitable(kernel: Kernel, loss: Loss, penalty: Penalty, constraints: object) -> None:
    """Refuse a kernel, loss, penalty or constraints that cannot be solved on Dask."""
    if not isinstance(kernel, Linear):
        raise InputError(
            "On Dask only the linear kernel can be solved, since another needs every pair of rows. "
            "Fit a feature map such as Nystroem to a sample and apply it with map_blocks, "
            f"{_IN_MEMORY}."
        )
    if type(loss) not in (Hinge, SquaredHinge, Logistic) or penalty != L2() or constraints:
        raise InputError(
            'On Dask the loss must be "hinge", "squared_hinge" or "logistic", with the "l2" '
            f"penalty and no constraints. Use those, {_IN_MEMORY}."
        )


@dataclass(frozen=True, eq=False)
class _Reading:
    """What a worker needs in order to read its block."""

    header: Form
    names: tuple[Any, ...] | None
    classes: NDArray[Any]
    signs: Floats
    factors: Floats
    """Each class's weight. It is 0 for one that takes no part."""

    def positions(self, y: Any) -> NDArray[np.intp]:
        labels = np.asarray(y).reshape(-1)
        if len(self.classes) == 2:  # Searching for labels that are text would slow every round.
            return np.asarray(labels == self.classes[1], np.intp)
        return np.asarray(self.classes.searchsorted(labels))

    def weights(self, y: Any, sample_weight: Any) -> Floats:
        positions = self.positions(y)
        return np.asarray(self.factors[positions] * _given_weights(sample_weight, len(positions)))

    def apply(
        self, work: Work, add: Add, start: int | None, surveyed: _Block, X: Any, y: Any, s: Any
    ) -> Any:
        """Work on a slice of the block at a time, which stays in cache with its temporaries.

        If the number of the block's first row is given as `start`, `work` gets the slice's.
        """
        header = self.header
        positions = self.positions(y)
        given = _given_weights(s, len(positions))
        try:
            rows = rows_to_score(X, self.names, header.d, copy=False)
        except InputError as error:  # The survey found nothing wrong with it.
            raise surveyed.changed() from error

        # A proof about rows that differ from pass to pass would be about no data at all.
        if not rows.shape[0] == len(positions) == len(given) == surveyed.length:
            raise surveyed.changed()
        sizes = np.append(header.points.column_magnitudes + np.abs(header.centre), 1.0)
        change = np.abs(_checksum(rows, positions, given) - surveyed.checksum)
        if not (change <= _CHECKSUM_ROUNDING * surveyed.checksum[-1] * sizes).all():
            raise surveyed.changed()

        def on_slice(part: slice) -> Any:
            costs = header.costs[0] * (self.factors[positions[part]] * given[part])
            X = shifted(rows[part], -header.centre)
            block = with_rows(header, X, self.signs[positions[part]], costs)
            return work(block) if start is None else work(block, start + part.start)

        return add(map(on_slice, slices(rows.shape[0], _SLICE)))


def _end_to_end(parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Join the parts' arrays in order, as the `Add` for results with an entry for each row."""
    return np.concatenate(list(parts))


def with_rows(header: Form, X: Matrix, y: Floats, costs: Floats) -> Form:
    """The problem on some centred rows, whose columns are no larger than the header says."""
    points = Points(X, header.centre)
    points.column_magnitudes = header.column_magnitudes
    return replace(header, points=points, y=y, costs=costs)


class BlockRows:
    """A binary problem on Dask.

    `header` is a form with C as its cost, and one row of the columns' magnitudes.
    """

    def __init__(
        self,
        table: BlockTable,
        signs: Floats,
        factors: Floats,
        loss: Loss,
        intercept: bool,
        lam: Any,
        C: Any,
    ) -> None:
        """`signs` and `factors` have an entry for each of the table's classes."""
        survey = table.survey
        self.table = table
        sides = (signs > 0).astype(np.intp)
        self.counts = np.bincount(sides, np.where(factors > 0, survey.counts, 0), 2)
        """The negative and the positive rows that have weight."""
        total = float(survey.exact_totals @ rationals(factors))
        lam, C = checks.strengths(lam, C, survey.heaviest * factors, L2.factor, total)
        self.costs = C * np.bincount(sides, survey.totals * factors, 2)
        centre = table.exact_centre if intercept else np.zeros(len(survey.centre))
        magnitudes = np.maximum(survey.highest - centre, centre - survey.lowest)
        self.header = Form(
            Points(magnitudes[None], centre), np.ones(1), np.array([C]), lam, intercept, loss=loss
        )
        self._reading = _Reading(self.header, table.feature_names, survey.classes, signs, factors)

    @property
    def n(self) -> int:
        return sum(self.table.survey.lengths)

    def tasks(self, work: Work, add: Add = _end_to_end, numbered: bool = False) -> list[Delayed]:
        """A task for each block, whose slices' results are joined by `add`."""
        survey = self.table.survey
        starts = np.cumsum([0, *survey.lengths[:-1]]).tolist()
        arguments = [
            (start if numbered else None, surveyed, *block)
            for start, surveyed, block in zip(starts, survey.blocks, self.table.blocks, strict=True)
        ]
        return partitions.tasks(partial(self._reading.apply, work, add), arguments)

    def per_row(self, work: Callable[[Form], Floats]) -> Any:
        """A lazy array, from work that gives a number for each row of a block."""
        return partitions.joined(self.tasks(work), self.table.survey.lengths, np.zeros(0))

    def X(self) -> Any:
        parts = self.tasks(_uncentred)
        return partitions.joined(parts, self.table.survey.lengths, np.zeros((0, self.header.d)))

    def class_positions(self) -> Any:
        parts = partitions.tasks(self._reading.positions, [(y,) for _, y, _ in self.table.blocks])
        return partitions.joined(parts, self.table.survey.lengths, np.zeros(0, np.intp))

    def signs(self) -> Any:
        return partitions.take(self._reading.signs, self.class_positions())

    def sample_weight(self) -> Any:
        parts = partitions.tasks(self._reading.weights, [b[1:] for b in self.table.blocks])
        return partitions.joined(parts, self.table.survey.lengths, np.zeros(0))


def read_two_classes(
    X: Any, y: Any, sample_weight: Any, loss: Loss, intercept: bool, lam: Any, C: Any
) -> tuple[BlockRows, NDArray[Any]]:
    """A user's binary problem on Dask, and its two labels. This makes one pass over the rows."""
    checks.strengths(lam, C, np.ones(1), 1.0)  # Refuse a bad one before the long pass.
    table = BlockTable.read(X, y, sample_weight)
    classes = table.survey.classes
    checks.require_two(classes)
    signs = np.array([-1.0, 1.0])
    checks.weights(table.survey.heaviest, signs, classes)
    return BlockRows(table, signs, np.ones(2), loss, intercept, lam, C), classes


def _uncentred(block: Form) -> Floats:
    return to_dense(shifted(block.X, block.centre))


def _given_weights(sample_weight: Any, n: int) -> Floats:
    return np.ones(n) if sample_weight is None else np.asarray(sample_weight, np.float64).ravel()
