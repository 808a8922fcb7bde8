"""Whether an optimum has other multipliers than those in hand.

Only the rows on the margin have any freedom. A change δ to their multipliers keeps the optimum if
Σδᵢyᵢφ(xᵢ) = 0, if Σδᵢyᵢ = 0 where there is an intercept, and if no multiplier leaves its bounds.
"""

from __future__ import annotations

import numpy as np

from convexsvm.certificate.witness import local_features
from convexsvm.numerics.arrays import Floats, Indices, dense_on_used_columns
from convexsvm.numerics.interrupts import linprog
from convexsvm.problem.form import Form

NOT_UNIQUE = (
    "α is not unique: the rows on the margin are linearly dependent. Other multipliers, perhaps "
    "with other support vectors, give the same model."
)
_MOST_ROWS = 200  # Tuning: with more on the margin, the test would take longer than the solve.


def has_other_multipliers(instance: Form, a: Floats, on_margin: Indices) -> bool:
    """Whether multipliers other than the optimal `a` are found to be optimal too.

    It looks only at the hinge or a hard margin, with the ℓ₂ penalty and no constraints.
    """
    from scipy import linalg

    plain = instance.is_l2_hinge and instance.plain_margins and instance.constraints is None
    if not plain or not 0 < len(on_margin) <= _MOST_ROWS:
        return False
    effects = _effects(instance, on_margin)
    sizes = np.abs(effects).max(axis=1, keepdims=True)
    effects = effects / np.where(sizes == 0, 1.0, sizes)
    if effects.shape[0] > effects.shape[1]:
        effects = np.asarray(np.linalg.qr(effects, mode="r"))
    changes = linalg.null_space(effects, rcond=1e-13)
    if changes.shape[1] == 0:
        return False
    # +1 for a multiplier that can only rise, −1 for one that can only fall, and otherwise 0.
    at_most = a[on_margin] >= (1 - 1e-12) * instance.multiplier_range[1][on_margin]
    ways = np.where(a[on_margin] == 0, 1.0, 0.0) - at_most
    inward = (ways[:, None] * changes)[ways != 0]
    if len(inward) == 0 or np.linalg.matrix_rank(inward, tol=1e-9) < changes.shape[1]:
        return True  # Some change moves only those that are strictly inside their bounds.
    # Otherwise ask for a change that takes the rest inward by a total of 1.
    found = linprog(
        np.zeros(changes.shape[1]),
        A_ub=-inward,
        b_ub=np.zeros(len(inward)),
        A_eq=inward.sum(axis=0, keepdims=True),
        b_eq=[1.0],
        bounds=(None, None),
    )
    return bool(found.success)


def _effects(instance: Form, rows: Indices) -> Floats:
    """A column for each row: what its multiplier adds to w, in any basis, and to Σα."""
    if instance.kernel.separates_distinct_points:  # Then only copies of a point are dependent.
        originals = instance.originals[rows]
        on_w = np.unique(originals)[:, None] == originals
    elif (features := local_features(instance, rows)) is None:
        on_w = instance.gram().block(rows, rows)
    else:
        on_w = dense_on_used_columns(features, features[:0])[0].T
    return np.asarray(np.vstack([on_w, np.full(len(rows), instance.intercept)]) * instance.y[rows])
