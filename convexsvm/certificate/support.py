"""Each row's role in a solution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexsvm.certificate.judge import Judgement
from convexsvm.numerics.arrays import Floats, Indices, read_only
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import defines, is_ramp

WIDEST_BAND = 0.1  # However rough a solution is, a row further off is not on the margin.


@dataclass(frozen=True, eq=False)
class Support:
    """Row numbers of the input, in ascending order. Rows of weight 0 are in none of them.

    Attributes:
        indices: The support vectors: rows with α ≠ 0.
        on_margin: Rows with margin 1, or at the loss's own corner, whatever their α. That is the
            margin ρ in a ν problem, and the edge of the tube in regression.
        violators: Rows with a margin below that, or outside the tube.
        dense: Whether the loss is nowhere flat, so that α is dense by nature and nearly every
            row is a support vector.
    """

    indices: Indices
    on_margin: Indices
    violators: Indices
    dense: bool

    def __len__(self) -> int:
        return len(self.indices)


def find_support(instance: Form, verdict: Judgement) -> Support:
    """Sort the rows by role. A margin counts as 1 within the accuracy that the solution shows."""
    a = verdict.multipliers[: instance.n]
    margins = verdict.margins
    excess = margins.values - instance.corner
    accuracy = 0.0
    if is_ramp(instance.loss):
        # A row breaks complementary slackness by the lesser of two errors: its margin's distance
        # from the corner, and its multiplier's from the bound that such a margin calls for.
        unmet = np.where(excess > 0, a, instance.multiplier_range[1] - a) / (a.max() or 1.0)
        accuracy = float(np.minimum(np.abs(excess), unmet * instance.margin_unit).max())
    band = min(2 * accuracy, WIDEST_BAND * instance.margin_unit)
    tolerance = band + margins.error + 16 * margins.resolution
    weighted = instance.costs > 0

    def rows(of_terms: Floats) -> Indices:
        return read_only(np.flatnonzero(instance.by_row(of_terms) != 0))

    return Support(
        indices=rows(instance.y * a),
        on_margin=rows(weighted & (np.abs(excess) <= tolerance)),
        violators=rows(weighted & (excess < -tolerance)),
        dense=nowhere_flat(instance),
    )


def nowhere_flat(instance: Form) -> bool:
    """Whether the loss has a slope at every margin tried, so that no multiplier is 0."""
    loss = instance.loss
    if loss.corner is not None or not defines(loss, "subgradient"):
        return False
    return bool(loss.subgradient(np.linspace(-3.05, 3.05, 62) * instance.margin_unit).all())
