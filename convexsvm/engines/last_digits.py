"""Mending the last digits of a point by least squares, where they stand in the way of its proof.

The model: `cleared`
    An optimum lies on its active constraints, and a computed one is a little to either side. The
    certificate needs it on the right side: to within a few roundings for the linear kernel, and by
    more than the scores' rounding error for any other. Likewise a margin that should be at its
    corner must not be below it, if it is hard or if the objective is tiny.

    Each such boundary is a row R·w + H·u ≤ limit. To gain the room δ on all of them by the least
    change, solve (RRᵀ + HHᵀ)γ = δ, and subtract Rᵀγ from w and Hᵀγ from u.

The multipliers: `low_parts`
    The lower bound needs v = Σαⱼxⱼ − Gᵀν to match w. Where a feature is huge, or C is, the terms
    of that sum are so much larger than w that one rounding of α is enough to lose the match. So
    each multiplier is given a second float, a *low part*, which is chosen to cancel the mismatch.
    Repeating that with the mismatch computed exactly is iterative refinement.
"""

from __future__ import annotations

import numpy as np

from convexsvm.certificate.dual_point import DualSet, exact_sums, terms_at
from convexsvm.certificate.margins import Margins
from convexsvm.certificate.primal_point import (
    constrained_values,
    equalities_of,
    freedom,
    room_of,
)
from convexsvm.numerics import cholesky, compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Mask,
    Matrix,
    scale_columns,
    stack_rows,
    take_rows,
    to_dense,
)
from convexsvm.numerics.exact import rationals
from convexsvm.numerics.products import product, weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

# Tuning: the judge checks whatever comes of these.
_LARGEST_MISS = 1e-7  # Beside the boundary's terms. A model further off is left as it is.
_CLEARANCE = 4  # In rounding errors.
_CLEARANCE_BESIDE_EQUALITIES = 64  # The model that meets those exactly must be clear too.
_RIDGE = 1e-13  # Relative. Boundaries that nearly coincide must not call for a long change.
_MOST_BOUNDARIES = 4000
_MANY_TERMS = 200  # For more, a factorisation would take longer than the solve did.
_LSQR_ACCURACY = 1e-2
_ROUNDS = 3  # Of iterative refinement.
_NEARLY_MATCHED = 1e-9  # A mismatch, beside its terms, that can be put down to rounding.
_LARGEST_CHANGE = 1e-3  # In a multiplier, as a fraction of its room.
_MOST_FLOPS = 2e9


def cleared(
    form: Form, classifier: Classifier, margins: Margins, terms: Indices
) -> Classifier | None:
    """The model moved clear of the constraints and of these terms' corners, or None if far off."""
    from scipy import sparse

    affine = form.affine
    tight = affine.equality if form.linear or not affine else equalities_of(affine)[0]
    clearance = _CLEARANCE_BESIDE_EQUALITIES if tight.any() else _CLEARANCE
    constraints, gains = _near_constraints(form, classifier, margins, tight, clearance)
    reach = clearance * float((margins.error + margins.resolution)[terms].max(initial=0.0))
    shortfalls = form.corner - margins.values[terms]
    near = shortfalls >= -2 * reach
    terms, shortfalls = terms[near], shortfalls[near]
    room = np.full(len(terms), reach)
    if form.regression:  # A narrow tube has less room than that, and its middle is then the best.
        opposite = (terms + form.n_samples) % (2 * form.n_samples)
        room = np.clip((margins.values[opposite] - shortfalls) / 2, 0.0, reach)
    if gains is None or shortfalls.max(initial=0.0) > _LARGEST_MISS * form.margin_unit:
        return None
    wanted, ease = np.append(gains, shortfalls + room), freedom(form) ** 2
    if form.linear:
        ease[: form.d] *= _off_bounds(form, classifier.coefficients)
        if len(constraints) == 0 and len(terms) > _MANY_TERMS:
            theta = classifier.theta + _iterated_change(form, terms, wanted, np.sqrt(ease))
            return Classifier.from_theta(theta, form.n_unpenalised)
    if not 0 < len(wanted) <= _MOST_BOUNDARIES:
        return None

    of_terms = sparse.csr_array(
        (-form.y[terms], (np.arange(len(terms)), terms)), (len(terms), form.n)
    )
    G = sparse.csr_array(affine.G[constraints])
    R: Matrix
    if form.linear:
        R = stack_rows([G, of_terms @ form.X]) if len(constraints) else of_terms @ form.X
        directions = scale_columns(R, ease[: form.d])
        products = to_dense(directions @ R.T)
    else:
        directions = R = stack_rows(
            [
                sparse.hstack([sparse.csr_array((len(constraints), form.training.stop)), G]),
                of_terms,
            ]
        )
        used = np.unique(R.indices)
        products = R[:, used] @ form.gram().times(used, used, R[:, used].T.tocsr())
    H = np.vstack([affine.H[constraints], -form.E[terms]])
    on_free = H * ease[form.d :]
    products += on_free @ H.T
    factor = cholesky.factorise(products, _RIDGE * np.abs(products.diagonal()))[0]
    gamma = cholesky.solve(factor, wanted)
    w = classifier.coefficients - gamma @ directions
    w = affine.clip(w) if form.linear else w
    return Classifier(w, 0.0).with_u(classifier.u - gamma @ on_free)


def _iterated_change(form: Form, terms: Indices, rises: Floats, scales: Floats) -> Floats:
    """The least change to θ, in these units, that comes near to raising the margins so much.

    The rises are a few roundings, so two digits of the change are enough, and LSQR soon has those.
    """
    from scipy.sparse.linalg import LinearOperator, lsqr

    X, y, E = take_rows(form.X, terms), form.y[terms], form.E[terms]

    def times(change: Floats) -> Floats:
        change = scales * change
        return np.asarray(y * product(X, change[: form.d]) + E @ change[form.d :])

    def transposed_times(weights: Floats) -> Floats:
        return np.asarray(scales * np.append(weighted_sum(X, y * weights), weights @ E))

    A = LinearOperator((len(terms), len(scales)), times, transposed_times, dtype=float)
    size = float(np.abs(rises).max()) or 1.0
    found = lsqr(A, rises / size, atol=_LSQR_ACCURACY / 100, btol=_LSQR_ACCURACY, iter_lim=200)[0]
    return np.asarray(size * scales * found)


def _near_constraints(
    form: Form, classifier: Classifier, margins: Margins, tight: Mask, clearance: float
) -> tuple[Indices, Floats | None]:
    """The constraints that are not well clear, and the room that each must gain, if little."""
    affine = form.affine
    if len(affine) == 0:
        return np.zeros(0, np.intp), np.zeros(0)
    room, error = room_of(form, classifier, margins)
    values = np.abs(constrained_values(form, classifier, margins)[0])
    if not form.linear:
        values = margins.resolution[form.anchors] / EPS
    sizes = abs(affine.G).sum(axis=1) * values.max(initial=0.0) + np.abs(affine.h)
    sizes += np.abs(affine.H).sum(axis=1) * np.abs(classifier.u).max()
    wanted = np.zeros(len(affine))
    if not form.linear:
        wanted = np.where(tight, 0.0, clearance * (error + EPS * sizes))
    misses = np.where(tight, np.abs(room), wanted - room)
    near = tight | (
        room <= 2 * wanted + 16 * np.max(misses / (sizes + 1e-300), initial=0.0) * sizes
    )
    if form.linear:
        near[affine.bounds] = False
    rows = np.flatnonzero(near)
    return rows, (wanted - room)[rows] if (misses <= _LARGEST_MISS * sizes).all() else None


def _off_bounds(form: Form, w: Floats) -> Floats:
    """1 for each weight that can move both ways, and 0 for the others."""
    step = _LARGEST_MISS * np.abs(w).max()
    movable = (form.affine.clip(w + step) > w) & (form.affine.clip(w - step) < w)
    return np.asarray(movable & ((w != 0) | (not form.penalty.l1)), float)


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
            np.append(columns, form.d + np.arange(form.n_unpenalised))
        ]
        low[rows] += room[rows] * (inverse @ ((wanted - sums).astype(float) / units))
    return low if (np.abs(low) <= _LARGEST_CHANGE * room).all() else None
