"""The duality gap of `certificate.gap`, for rows on Dask.

The gap is a sum over the rows, plus the penalty's term, which needs only Σαx. Each block bounds its
own sums, as in memory. Those are added up as fractions, so neither the number of blocks nor their
order adds any error, and the client rounds each total once. It then balances the multipliers as
certificate/dual_point.py does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from convexsvm.blocks.rounds import Balanced, Rounds, Rule
from convexsvm.certificate import gap, rounding
from convexsvm.certificate.gap import Certificate, linear_penalty_gap, row_sums
from convexsvm.certificate.margins import measure
from convexsvm.certificate.sums import Bounded, RowSums
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.numerics.exact import Rationals
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

# Correctness: a larger sum counts as infinite, so that no total of fractions can overflow.
_LARGEST_SUM = 1e290

# Correctness: these decide whether b is reported as an interval.
_ON_BOUND = 1e-9  # A multiplier's distance from a bound, over its cost.
_NARROWEST_INTERVAL = 1e-12

# Tuning: when |Σα|/Σa is worth a round to remove. The bounds allow for whatever is left.
_BALANCED = 1e-14


@dataclass(frozen=True, eq=False)
class BlockVerdict:
    """A point and its certificate. Unlike a `Verdict`, it has no array with an entry per row.

    Attributes:
        n_support: How many multipliers are not 0.
        n_free: How many are clearly between their bounds.
        residual: Σα(x, 1) − (w, 0), which is 0 at the optimum.
        offset_range: Half the width of the interval of optimal b.
    """

    classifier: Classifier
    multipliers: Rule
    certificate: Certificate
    n_support: int
    n_free: int
    residual: Floats
    offset_range: float = 0.0

    @property
    def proven_gap(self) -> float:
        """The smallest tolerance that the certificate proves."""
        return gap.proven_gap(self.certificate)

    def or_better(self, other: BlockVerdict | None) -> BlockVerdict:
        """This verdict, or the other if that proves a smaller gap."""
        return other if other is not None and not self.proven_gap <= other.proven_gap else self


class _GapSums(NamedTuple):
    """What the certificate needs of the rows. The arrays hold fractions until they are totals."""

    rows: Any
    """The fields of `RowSums`."""
    row_sum: Any
    """Σα(x, 1)."""
    row_sum_error: Any
    row_sum_sizes: Any
    """Σa(|x|, 1)."""
    n_support: int
    n_free: int


def _exactly(values: Any) -> Rationals:
    """Floats as fractions, which add with no rounding. An overflow or a NaN stays a float."""
    floats = np.asarray(values).tolist()
    return np.array(
        [Fraction(x) if abs(x) < _LARGEST_SUM else x * math.inf for x in floats], object
    )


def _roles(block: Form, a: Floats) -> tuple[Mask, Mask]:
    """Two masks: the rows with a > 0, and the rows with a < c, each by a clear distance."""
    return a > _ON_BOUND * block.costs, a < (1 - _ON_BOUND) * block.costs


def _block_sums(classifier: Classifier, rule: Rule, block: Form) -> _GapSums:
    a = np.clip(np.nan_to_num(rule(block), posinf=0, neginf=0), *block.multiplier_range)
    v, sizes = compensated.combination_and_sizes(np.zeros(block.d), (block.X, block.y * a))
    row_sum = np.append(v, compensated.dot(block.y, a))
    sizes = np.append(sizes, a.sum())
    return _GapSums(
        rows=_exactly(row_sums(block, measure(block, classifier), a)),
        row_sum=_exactly(row_sum),
        row_sum_error=_exactly(rounding.compensated_error(row_sum, sizes, block.n)),
        row_sum_sizes=_exactly(sizes),
        n_support=int(np.count_nonzero(a)),
        n_free=int(np.count_nonzero(np.logical_and(*_roles(block, a)))),
    )


def _totals(rounds: Rounds, classifier: Classifier, rule: Rule) -> _GapSums:
    """One round: the sums over all blocks, each rounded once, with errors that count that too."""
    exact = rounds.sum(partial(_block_sums, classifier, rule))
    rows = RowSums(*map(float, exact.rows))
    once = rounding.gamma(1)
    row_sum = exact.row_sum.astype(float)
    return exact._replace(
        rows=rows._replace(
            loss_error=rows.loss_error + once * rows.loss,
            gap_error=rows.gap_error + once * rows.gap,
            dual_error=rows.dual_error + once * rows.dual_size,
        ),
        row_sum=row_sum,
        row_sum_error=exact.row_sum_error.astype(float) + once * np.abs(row_sum),
        row_sum_sizes=exact.row_sum_sizes.astype(float),
    )


def judge_on_blocks(rounds: Rounds, classifier: Classifier, rule: Rule) -> BlockVerdict:
    """The verdict on a classifier and a rule's multipliers.

    It takes one round, or two if the multipliers must first be scaled to make Σα = 0.
    """
    header = rounds.header
    sums = _totals(rounds, classifier, rule)
    excess = float(sums.row_sum[-1]) if header.intercept else 0.0
    size = float(sums.row_sum_sizes[-1])
    if abs(excess) > _BALANCED * size:
        lighter, heavier = size - abs(excess), size + abs(excess)
        rule = Balanced(rule, math.copysign(1.0, excess), max(lighter, 0.0) / heavier)
        sums = _totals(rounds, classifier, rule)
    certificate = _certificate(header, classifier.coefficients, sums)
    rounds.run.report(certificate.relative_gap)
    residual = sums.row_sum - np.append(classifier.coefficients, 0.0)
    return BlockVerdict(classifier, rule, certificate, sums.n_support, sums.n_free, residual)


def _block_room(verdict: BlockVerdict, block: Form) -> Floats:
    """How far b can fall and rise before some row's margin is at odds with its multiplier."""
    excess = measure(block, verdict.classifier).values - 1
    above_zero, below_cost = _roles(block, verdict.multipliers(block))
    rooms = [
        np.where(
            block.y == sign,
            np.where(below_cost, excess, np.inf),
            np.where(above_zero, -excess, np.inf),
        )
        for sign in (1, -1)
    ]
    return np.asarray(np.min(rooms, axis=1))


def with_middle_offset(rounds: Rounds, verdict: BlockVerdict) -> BlockVerdict:
    """The verdict with b in the middle of its optimal interval, if no free row determines it."""
    if (
        verdict.n_free
        or not rounds.header.intercept
        or not verdict.certificate.proves(rounds.run.tol)
    ):
        return verdict
    fall, rise = rounds.total(partial(_block_room, verdict), partial(reduce, np.minimum))
    if not _NARROWEST_INTERVAL < fall + rise < math.inf:
        return verdict
    middle = replace(verdict.classifier, offset=verdict.classifier.offset + (rise - fall) / 2)
    moved = judge_on_blocks(rounds, middle, verdict.multipliers)
    proven = moved.certificate.proves(rounds.run.tol)
    return replace(moved, offset_range=float(fall + rise) / 2) if proven else verdict


def _certificate(header: Form, w: Floats, sums: _GapSums) -> Certificate:
    """The bounds on the optimum, from the totals over the blocks."""
    excess = shrinkage = 0.0
    size = float(sums.row_sum_sizes[-1])
    if header.intercept and size:
        excess = abs(float(sums.row_sum[-1]))
        # The heavier side is at least half of the size, so this fraction of it covers the excess.
        shrinkage = min(rounding.widened(2 * (excess + float(sums.row_sum_error[-1])) / size), 1.0)
    v = sums.row_sum[:-1]
    v_error = (sums.row_sum_error + shrinkage * sums.row_sum_sizes)[:-1]

    def conjugate() -> Bounded:
        return linear_penalty_gap(0.0, 1.0, np.zeros(header.d), 0.0, v, v_error)[0]

    half_square = compensated.dot(w, w) / 2
    penalty = Bounded(half_square, rounding.compensated_error(half_square, half_square, header.d))
    of_penalty, stationarity = linear_penalty_gap(0.0, 1.0, w, 0.0, v, v_error)
    facts = replace(
        gap.without_bounds(math.inf), stationarity=stationarity, dual_infeasibility=excess
    )
    bounds = gap.assemble(facts, header.scale, sums.rows, penalty, of_penalty, shrinkage, conjugate)
    return bounds if size else replace(bounds, dual=0.0)  # At α = 0 the dual has no terms.
