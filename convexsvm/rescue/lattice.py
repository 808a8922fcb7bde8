"""Choosing the floats of a model together, where rounding each on its own loses the proof.

Problem
    Where large coefficients cancel, rounding them moves every margin by far more than `tol`, and at
    the loss's corner that costs in proportion. But the float models near a given one form a
    lattice, with one unit in the last place as each coefficient's step. Some of its points have
    errors that cancel in the margins that matter.

Steps
    1. Share the gap that is allowed among the rows. That gives each margin a range to stay in.
    2. Write the distances from the middles of those ranges, over their half-widths, as a least
       squares problem in the whole numbers of steps. Active constraints and the penalty add rows.
    3. Reduce the coarsest part of the lattice's basis by the LLL algorithm.
    4. Solve by back substitution, rounding each unknown in turn (Babai's nearest plane).

The ranges are a heuristic with no outside source, and the certificate checks what they give.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from convexsvm.certificate.judge import Verdict, rejudged
from convexsvm.certificate.margins import Margins, measure, sharpen
from convexsvm.engines.polish import in_higher_precision
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Indices, to_dense
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import is_ramp

# Tuning: the judge checks whatever comes of these.
_SHARES = (0.25, 1.0, 4.0, 1e2, 1e4)  # Of the tolerance, to aim for. Tried in turn.
_ROUNDINGS = 1e3  # Margins that are further than this from their ranges are simply wrong.
_WIDEST_RANGE = 1e3  # Beside the range that would be the same for all rows.
_LARGEST_CHANGE = 1e-4  # In a coefficient, relatively.
_MOST_FLOPS = 2e9
_MOST_KERNEL_ENTRIES = 1e6
_MOST_MEASURED = 1e7  # Kernel entries in a pass with more digits.
_MOST_REDUCED = 60  # Basis vectors.


@np.errstate(all="ignore")  # A multiplier of 0 gives an infinite range, which is then capped.
def best_rounding(form: Form, verdict: Verdict, tol: float) -> Verdict:
    """The verdict on a nearby model with the same zeros, if that is better than the given one."""
    support = np.flatnonzero(verdict.classifier.coefficients)
    if not form.linear and _MOST_KERNEL_ENTRIES < form.n * len(support) <= _MOST_MEASURED:
        support = support[verdict.multipliers[support] < form.costs[support]]  # Only these move.
    entries = form.n * (len(support) + form.n_unpenalised) + len(form.affine) * form.d
    small = entries * (len(support) + 1) <= _MOST_FLOPS
    small = small and (form.linear or entries <= _MOST_KERNEL_ENTRIES)
    # A smooth loss hardly feels the rounding, and a user's matrix has no more digits to aim at.
    suits = is_ramp(form.loss) and form.kernel.known_semidefinite
    dual, primal = verdict.certificate.dual, verdict.certificate.primal
    size = dual if dual > 0 else -primal  # The least that the optimum's magnitude can be.
    if not (small and suits and size > 0 and dual <= primal) or form.n_anchors:
        return verdict
    margins = _precise_margins(form, verdict.classifier)
    best = verdict
    for share in _SHARES:
        if best.proven_gap <= max(share, 1.0) * tol:
            break
        allowed = share * tol * size / form.scale
        moved = _nearest_model(form, verdict, margins, support, allowed)
        if moved is None:
            break
        other = rejudged(form, verdict, moved, _precise_margins(form, moved))
        other = in_higher_precision(form, other, tol)
        best = other if other.beats(best) else best
    return best


def _precise_margins(form: Form, classifier: Classifier) -> Margins:
    margins = measure(form, classifier)
    everything = np.arange(form.n)
    return margins if form.linear else sharpen(form, classifier, margins, everything)


def _ranges(form: Form, a: Floats, margins: Margins, gap: float) -> tuple[Floats, Floats]:
    """Step 1: the change that each margin should make, and 1 over the error that it may have."""
    # A margin costs a for each unit above the corner, and the rest of its box for each one below.
    excess = margins.values - form.corner
    rest = form.multiplier_range[1] - a
    at_corner = ((a > 0) & (rest > 0)) | (np.abs(excess) <= margins.resolution)
    widest = _WIDEST_RANGE * gap / (a[at_corner].sum() or a.sum())
    each = gap / max(int(at_corner.sum()), 1)
    above, below = np.minimum(each / a, widest), np.minimum(each / rest, widest)
    changes = np.where(at_corner, (above - below) / 2 - excess, 0.0)
    widths = np.where(at_corner, (above + below) / 2, np.abs(excess))
    return changes, np.where(form.costs > 0, 1 / widths, 0.0)


def _nearest_model(
    form: Form, verdict: Verdict, margins: Margins, support: Indices, gap: float
) -> Classifier | None:
    """Steps 1 to 4, or None if rounding is not at fault."""
    changes, weights = _ranges(form, verdict.multipliers[: form.n], margins, gap)
    roundings = np.linalg.norm(weights * margins.resolution)
    if not np.linalg.norm(weights * changes) <= _ROUNDINGS * (roundings + 1) < np.inf:
        return None
    theta = verdict.classifier.theta
    in_u = np.flatnonzero(verdict.classifier.u)
    columns = np.append(support, len(theta) - form.n_unpenalised + in_u)
    if len(columns) == 0:
        return None
    if form.linear:
        features = to_dense(form.X[:, support])
        curvatures = np.full(len(support), form.penalty.l2)
    else:
        features = form.gram().block(np.arange(form.n), support)
        curvatures = np.abs(form.diagonal[support])
    effects = np.column_stack([form.y[:, None] * features, form.E[:, in_u]])
    limits = np.zeros((0, len(columns) + 1))
    if len(form.affine) and form.linear:
        limits = _constraint_rows(form, theta, verdict.multipliers[form.n :])
        limits = limits[:, np.append(columns, -1)]
    sizes = np.abs(theta[columns])
    of_penalty = np.sqrt(np.append(curvatures, 0.0 * in_u) / gap)
    restraint = np.diag(np.maximum(of_penalty, 1 / (_LARGEST_CHANGE * sizes)))
    system = np.vstack(  # Step 2. The last column is the right side.
        [
            weights[:, None] * np.column_stack([effects, changes]),
            limits,
            np.column_stack([restraint, np.zeros(len(columns))]),
        ]
    )
    if not np.isfinite(system).all():
        return None
    steps = np.spacing(sizes)
    theta[columns] += steps * _whole_least_squares(system[:, :-1] * steps, system[:, -1])
    return Classifier.from_theta(theta, form.n_unpenalised)


def _constraint_rows(form: Form, theta: Floats, nu: Floats) -> Floats:
    """Rows that keep each active constraint within a rounding, and each other one met."""
    affine = form.affine
    rows = to_dense(affine.augmented).copy()
    room, sizes = compensated.products_and_sizes(rows, np.append(-theta, 1.0), 0.0)
    active = affine.equality | (nu != 0) | (room < 0)
    widths = EPS * sizes + np.where(active, 0.0, room)
    rows[:, -1] = np.where(active, room, 0.0)
    return np.asarray(rows[widths > 0] / widths[widths > 0, None])


def _whole_least_squares(A: Floats, target: Floats) -> Floats:
    """Steps 3 and 4: whole numbers k that bring A @ k near to the target."""
    from flint import fmpz_mat

    size = A.shape[1]
    # The shortest columns come first. Their steps are fine enough to be rounded as they are.
    order = np.argsort(np.linalg.norm(A, axis=0), kind="stable")
    R = _triangle(A[:, order], target)
    fine = max(size - _MOST_REDUCED, 0)
    coarse = R[fine:, fine:size]
    unit = 2.0**-30 * np.abs(coarse.diagonal()).min()  # FLINT reduces only whole numbers.
    basis: Any = fmpz_mat([[int(entry) for entry in vector] for vector in coarse.T / unit])
    reduced, transform = (np.array(M.tolist(), object) for M in basis.lll(transform=True))
    reduced = np.vectorize(int, [object])(reduced).astype(float).T * unit
    counts = _nearest_plane(_triangle(reduced, R[fine:, -1]))
    k = np.zeros(size)
    k[fine:] = [int(total) for total in np.array([int(c) for c in counts], object) @ transform]
    left = R[:fine, -1] - R[:fine, fine:size] @ k[fine:]
    k[:fine] = _nearest_plane(np.column_stack([R[:fine, :fine], left]))
    return k[np.argsort(order)]


def _triangle(A: Floats, target: Floats) -> Floats:
    """The triangular system that has the same least squares, with its right side last."""
    return np.asarray(np.linalg.qr(np.column_stack([A, target]), mode="r"))[: A.shape[1]]


def _nearest_plane(system: Floats) -> Floats:
    """Back substitution in whole numbers, for a triangle whose right side is its last column."""
    k = np.zeros(len(system))
    for j in reversed(range(len(k))):
        k[j] = np.round((system[j, -1] - system[j, :-1] @ k) / system[j, j])
    return k
