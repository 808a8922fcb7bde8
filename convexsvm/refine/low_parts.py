"""Digits of the multipliers beyond float64, for the linear kernel.

The lower bound needs v = Σαⱼxⱼ − Gᵀν to match w. Where a feature is huge, or C is, the terms of
that sum are so much larger than w that one rounding of α is enough to lose the match. The model is
as good as ever, and only its proof falls short. So each multiplier is given a second float, a *low
part*, which least squares chooses to cancel the mismatch. Repeating that with the mismatch computed
exactly is iterative refinement.
"""

from __future__ import annotations

import numpy as np

from convexsvm.certificate.dual_set import DualSet, exact_sums, terms_at
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.exact_sums import rationals
from convexsvm.problem.form import Form

# Tuning: the judge checks whatever comes of these.
_ROUNDS = 3
_NEARLY_MATCHED = 1e-9  # A mismatch, beside its terms, that can be put down to rounding.
_LARGEST_CHANGE = 1e-3  # In a multiplier, as a fraction of its room.
_MOST_FLOPS = 2e9


def low_parts(form: Form, w: Floats, multipliers: Floats, allowed: float) -> Floats | None:
    """Small changes to the free multipliers that bring v to w, or None if rounding is not at fault.

    Args:
        allowed: The gap that is tolerated, on the form's scale.
    """
    l1, l2 = form.penalty.l1, form.penalty.l2
    box = DualSet.of(form)
    alpha = form.y * multipliers[: form.n]
    v, sizes = compensated.combination_and_sizes(
        np.zeros(form.d), (form.X, alpha), (form.affine.G, -multipliers[form.n :])
    )
    # The subgradient of the penalty at w that is nearest to v.
    target = np.where(w == 0, np.clip(v, -l1, l1), l1 * np.sign(w) + l2 * w)
    blur = np.abs(target - v) + 8 * EPS * sizes
    share = allowed / (100 * form.d)
    matters = blur**2 / l2 > share if l2 else np.abs(v) + 1e3 * blur >= l1
    columns = np.flatnonzero(matters & (sizes > 0))
    if len(columns) == 0 or (blur > _NEARLY_MATCHED * sizes)[columns].any():
        return None

    room = np.minimum(multipliers - box.lower, box.upper - multipliers)
    room = np.minimum(room, np.abs(multipliers))
    rows = np.sort(np.argsort(-room)[: min(np.count_nonzero(room), 50 * len(columns) + 200)])
    if not 0 < len(rows) * len(columns) ** 2 < _MOST_FLOPS:
        return None
    system = terms_at(form, box, rows, columns) * room[rows]
    units = np.abs(system).sum(axis=1)
    units[units == 0] = 1.0
    inverse = np.linalg.pinv(system / units[:, None])
    wanted = rationals(np.append(target[columns], 0 * box.totals))
    low = np.zeros(len(multipliers))
    for _ in range(_ROUNDS):
        sums = exact_sums(form, box, [multipliers, low])[
            np.append(columns, form.d + np.arange(form.n_free))
        ]
        low[rows] += room[rows] * (inverse @ ((wanted - sums).astype(float) / units))
    return low if (np.abs(low) <= _LARGEST_CHANGE * room).all() else None
