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
from convexsvm.certificate.margins import Margins, measure_precisely
from convexsvm.certificate.primal_point import equalities_of, room_of
from convexsvm.engines.polish import in_higher_precision
from convexsvm.numerics.arrays import EPS, Floats, Indices, to_dense
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import is_ramp, weighted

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
    support = _movable(form, verdict)
    has_ranges = is_ramp(form.loss) or form.smooth
    has_digits = form.kernel.known_semidefinite  # A user's matrix has no more than it shows.
    dual, primal = verdict.certificate.dual, verdict.certificate.primal
    size = dual if dual > 0 else -primal  # The least that the optimum's magnitude can be.
    if support is None or not (has_ranges and has_digits and size > 0 and dual <= primal):
        return verdict
    margins = measure_precisely(form, verdict.classifier)
    best = verdict
    for share in _SHARES:
        if best.proven_gap <= max(share, 1.0) * tol:
            break
        allowed = share * tol * size / form.scale
        moved = _nearest_model(form, verdict, margins, support, allowed)
        if moved is None:
            break
        other = rejudged(form, verdict, moved, measure_precisely(form, moved))
        other = in_higher_precision(form, other, tol)
        best = other if other.beats(best) else best
    return best


def _movable(form: Form, verdict: Verdict) -> Indices | None:
    """The coefficients that may move, or None if they are too many."""
    support = np.flatnonzero(verdict.classifier.coefficients)
    if not form.linear and _MOST_KERNEL_ENTRIES < form.n * len(support) <= _MOST_MEASURED:
        support = support[verdict.multipliers[support] < form.costs[support]]  # The free rows.
    entries = form.n * (len(support) + form.n_unpenalised) + len(form.affine) * form.d
    fits = form.linear or entries <= _MOST_KERNEL_ENTRIES
    return support if fits and entries * (len(support) + 1) <= _MOST_FLOPS else None


def _ranges(form: Form, a: Floats, margins: Margins, gap: float) -> tuple[Floats, Floats]:
    """Step 1: the change that each margin should make, and 1 over the error that it may have."""
    loss, costs = form.loss, form.costs
    if not is_ramp(loss):  # A margin should have the slope −a. Its error e costs ½·curvature·e².
        curvatures = weighted(loss.curvature(margins.values), costs)
        mismatch = -weighted(loss.subgradient(margins.values), costs) - a
        changes = np.divide(mismatch, curvatures, out=np.zeros(len(a)), where=curvatures > 0)
        return changes, np.sqrt(curvatures / gap)
    # A margin costs a for each unit above the corner, and the rest of its box for each one below.
    excess = margins.values - form.corner
    rest = form.multiplier_range[1] - a
    at_corner = ((a > 0) & (rest > 0)) | (np.abs(excess) <= margins.resolution)
    widest = _WIDEST_RANGE * gap / (a[at_corner].sum() or a.sum())
    each = gap / max(int(at_corner.sum()), 1)
    above, below = np.minimum(each / a, widest), np.minimum(each / rest, widest)
    changes = np.where(at_corner, (above - below) / 2 - excess, 0.0)
    widths = np.where(at_corner, (above + below) / 2, np.abs(excess))
    return changes, np.where(costs > 0, 1 / widths, 0.0)


def _constraint_ranges(
    form: Form, verdict: Verdict, margins: Margins, gap: float
) -> tuple[Floats, Floats]:
    """Step 1 for the constraints: the room that each should give up, and 1 over its error.

    An active one ends within a rounding of its boundary. With a kernel, the certificate needs an
    inequality on the right side of it, and each unit of room there costs its multiplier ν.
    """
    affine, nu = form.affine, verdict.multipliers[form.n :]
    if len(affine) == 0:
        return nu, nu
    model = verdict.classifier
    room = room_of(form, model, margins)[0]
    values = model.coefficients if form.linear else margins.resolution[form.anchors] / EPS
    sizes = np.abs(np.concatenate([values, model.u, [1.0]]))
    widths, wanted = EPS * (abs(affine.augmented) @ sizes), np.zeros(len(affine))
    if not form.linear:
        widths = np.minimum(widths, gap / np.abs(nu).sum() / 2)
        wanted = np.where(equalities_of(affine)[0], 0.0, widths)
    active = affine.equality | (nu != 0) | (room < wanted)
    widths = np.where(active, widths, widths + room)
    return np.where(active, room - wanted, 0.0), np.where(widths > 0, 1 / widths, 0.0)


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
    G = form.affine.G
    on_constraints = to_dense(G[:, support]) if form.linear else G @ features[form.anchors]
    on_constraints = np.column_stack([on_constraints, form.affine.H[:, in_u]])
    losses_of_room, constraint_weights = _constraint_ranges(form, verdict, margins, gap)
    sizes = np.abs(theta[columns])
    of_penalty = np.sqrt(np.append(curvatures, 0.0 * in_u) / gap)
    # A row for each coefficient, since the penalty feels its change, which must also stay small.
    restraint = np.diag(np.maximum(of_penalty, 1 / (_LARGEST_CHANGE * sizes)))
    system = np.vstack(  # Step 2. The last column is the right side.
        [
            weights[:, None] * np.column_stack([effects, changes]),
            constraint_weights[:, None] * np.column_stack([on_constraints, losses_of_room]),
            np.column_stack([restraint, np.zeros(len(columns))]),
        ]
    )
    if not np.isfinite(system).all():
        return None
    steps = np.spacing(sizes)
    theta[columns] += steps * _whole_least_squares(system[:, :-1] * steps, system[:, -1])
    return Classifier.from_theta(theta, form.n_unpenalised)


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
