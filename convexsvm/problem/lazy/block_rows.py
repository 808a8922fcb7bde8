"""A binary problem on Dask, in which each block of rows is a `Form` on its worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices, Matrix, slices, to_dense
from convexsvm.numerics.exact_sums import rationals
from convexsvm.problem.form import Form
from convexsvm.problem.inputs import shifted
from convexsvm.problem.kernels.functions import Kernel, Linear
from convexsvm.problem.lazy import partitions
from convexsvm.problem.lazy.block_table import BlockTable, checksum, rows_of
from convexsvm.problem.lazy.partitions import Delayed
from convexsvm.problem.objective.losses import Hinge, Logistic, Loss, SquaredHinge
from convexsvm.problem.objective.penalties import L2, Penalty
from convexsvm.problem.points import Points

Work = Callable[[Form, int], Any]
"""Takes some rows, and the number of the first."""
Add = Callable[[Iterable[Any]], Any]

_SLICE = 8000
_IN_MEMORY = "or solve in memory, on dask.compute(X, y) or on a sample"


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
class _Surveyed:
    place: int
    start: int
    length: int
    checksum: Floats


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
        if len(self.classes) == 2:
            return np.asarray(labels == self.classes[1], np.intp)
        return np.asarray(self.classes.searchsorted(labels))

    def weights(self, y: Any, sample_weight: Any) -> Floats:
        positions = self.positions(y)
        return np.asarray(self.factors[positions] * _given_weights(sample_weight, len(positions)))

    def apply(
        self, work: Work, add: Add, X: Any, y: Any, sample_weight: Any, surveyed: _Surveyed
    ) -> Any:
        """Work on a slice of the block at a time, which stays in cache with its temporaries."""
        header = self.header
        positions = self.positions(y)
        rows = rows_of(X, self.names, header.d)
        given = _given_weights(sample_weight, len(positions))
        self._refuse_if_changed(rows, positions, given, surveyed)

        def on_slice(part: slice) -> Any:
            costs = header.costs[0] * (self.factors[positions[part]] * given[part])
            X = shifted(rows[part], -header.centre)
            signs = self.signs[positions[part]]
            return work(with_rows(header, X, signs, costs), surveyed.start + part.start)

        return add(map(on_slice, slices(rows.shape[0], _SLICE)))

    def _refuse_if_changed(
        self, rows: Matrix, positions: Indices, weights: Floats, surveyed: _Surveyed
    ) -> None:
        """A proof about rows that differ from pass to pass would be about no data at all."""
        expected = surveyed.checksum
        header = self.header
        rounding = (
            1e-10 * expected[-1] * np.append(header.column_magnitudes + np.abs(header.centre), 1.0)
        )
        same = rows.shape[0] == len(positions) == len(weights) == surveyed.length
        if not (same and (np.abs(checksum(rows, positions, weights) - expected) <= rounding).all()):
            raise InputError(
                f"Block {surveyed.place}, counting from 0, has changed since it was first read. "
                + partitions.ONE_TABLE
            )


def end_to_end(parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Join the parts' arrays in order, as the `Add` for results with an entry for each row."""
    return np.concatenate(list(parts))


def anywhere(work: Callable[[Form], Any]) -> Work:
    """Make a `Work` of a function that does not need the number of its first row."""
    return partial(_without_start, work)


def _without_start(work: Callable[[Form], Any], block: Form, start: int) -> Any:
    return work(block)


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

    def tasks(self, work: Work, add: Add = end_to_end) -> list[Delayed]:
        table = self.table
        survey = self.table.survey
        starts = np.cumsum([0, *survey.lengths[:-1]]).tolist()
        facts = map(_Surveyed, table.places, starts, survey.lengths, survey.checksums)
        arguments = [(*block, each) for block, each in zip(table.blocks, facts, strict=True)]
        return partitions.tasks(partial(self._reading.apply, work, add), arguments)

    def per_row(self, work: Callable[[Form], Floats]) -> Any:
        return partitions.joined(self.tasks(anywhere(work)), self.table.survey.lengths, np.zeros(0))

    def X(self) -> Any:
        parts = self.tasks(anywhere(_uncentred))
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
