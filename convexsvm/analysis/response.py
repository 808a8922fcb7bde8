"""The KKT system at a solution, and the model's *response* to a small force.

Symbols
    A *row* here is a term of the form, or one of the user's constraints. Each has a point φ, the
    coefficients F of u, a *score* w·φ + F·u and a signed multiplier α. Then
    w = Σαφ and Fᵀα = 0. A constraint Gw + Hu ≤ h has φ = G, F = H and α = −ν. Its `Roles` tell
    whether a row's multiplier follows a small change in the problem, or stays.

Problem
    Let w be pulled along a point p, with a pull e on the entries of u, as a new row of signed
    multiplier 1 would pull them. While no row changes its role, the changes v in w, μ in u and λ in
    the multipliers solve

        v = p + Σλⱼφⱼ,   Fᵀλ = −e,   gⱼ = v·φⱼ + Fⱼ·μ,

    with gⱼ = 0 on a free row, λⱼ = −cⱼℓ″·gⱼ for a smooth loss, and λⱼ = 0 on every other row.

    This is the active-set method's system, and its two solvers do the work. A row of a smooth loss
    enters as a free row with a feature of its own, of length 1/√(cⱼℓ″).

A point is held as its features for the linear kernel, and otherwise as its inner products with the
rows. Every array here has one line for each force.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from convexsvm.analysis.update import checked_form
from convexsvm.certificate.dual_point import DualSet
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.primal_point import room_of
from convexsvm.engines.active_set_engine import LinearKKT
from convexsvm.engines.smo.free_rows import KernelKKT
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    first_copies,
    squared_row_norms,
    to_dense,
)
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks
from convexsvm.problem.form import Form
from convexsvm.problem.losses import is_ramp, weighted
from convexsvm.problem.penalties import is_ridge
from convexsvm.problem.points import rows_to_score, shifted
from convexsvm.problem.svm import refuse_conditional_kernel

# Correctness: each is relative to a typical margin, or to the largest multiplier.
_TIED = 1e-9  # So near a corner or a bound is on it.
_ROUGHEST = 1e-7  # A solution that breaks a KKT condition by more does not show its roles.
_JUMP = 0.01  # A curvature that changes by this share across a tie is not continuous there.

# Tuning: wide rows with more entries than this are solved through their inner products.
_LARGEST_QR = 1e6
_BYTES_PER_ENTRY = 32  # For a matrix, its factor and their copies.

_Solver = Callable[[Floats, Floats], tuple[Floats, Floats | None, Floats]]
"""From p and e to λ, v if it is known, and μ."""


@dataclass(frozen=True, eq=False)
class Roles:
    """Arrays with an entry for each row. A constraint's are on a term's scale.

    Attributes:
        signs: α is this times the multiplier a.
        a, lower, upper: The multiplier and its bounds.
        copies: The first row with the same point, sign and target.
        excess: How far the margin is beyond the corner, or the room that a constraint has.
        free: The multiplier is strictly between its bounds, so the score stays as it is. Copies are
            judged by their sums.
        held: It is on a bound, and stays there. A row of a smooth loss is neither free nor held.
        clearing: ±1: the way a held row's score may leave the margin with no change of role.
        undecided: It is held, and is on the margin too. Or a smooth loss changes its
            curvature there. Such a row has one role if it is pushed, and another if it is pulled.
        curvatures: cℓ″, by which a smooth loss's α falls as the score rises. Otherwise 0.
        rates: The derivative of α in the row's cost, at a fixed score. It is 0 for a free row.
    """

    signs: Floats
    a: Floats
    lower: Floats
    upper: Floats
    copies: Indices
    excess: Floats
    free: Mask
    held: Mask
    clearing: Floats
    undecided: Mask
    curvatures: Floats
    rates: Floats


def _roles_of(form: Form, verdict: Verdict, sizes: Floats) -> Roles:
    """The roles in an exact solution, once each constraint is divided by its size."""
    n, loss, margins = form.n, form.loss, verdict.margins
    count = n + len(sizes)
    identities = [form.originals, form.y, form.goals]
    copies = np.append(first_copies(np.column_stack(identities)), np.arange(n, count))
    box, scales = DualSet.of(form), np.append(np.ones(n), sizes)
    own = scales * verdict.multipliers, scales * box.lower, scales * box.upper
    a, lower, upper = (np.bincount(copies, each)[copies] for each in own)  # Copies act as one row.
    room = room_of(form, verdict.classifier, margins)[0] if len(sizes) else np.zeros(0)
    excess = np.append(margins.values - form.corner, room / sizes)

    has_corner = np.append((form.costs > 0) & is_ramp(loss), np.ones(len(sizes), bool))
    least = _TIED * np.minimum(upper - lower, np.abs(a).max())
    above_lower, below_upper = has_corner & (a - lower > least), has_corner & (upper - a > least)
    wrong = np.maximum(excess * above_lower, -excess * below_upper).max() / form.margin_unit
    if wrong > _ROUGHEST or not (is_ramp(loss) or verdict.certificate.proves(_TIED)):
        raise InputError(
            "The solution is not exact enough to show which rows are on the margin. Solve with the "
            "default tol and refine, and scale the features."
        )
    band = (_TIED + 2 * wrong) * form.margin_unit + np.append(margins.error, 0 * sizes)
    free, full = above_lower & below_upper, above_lower & ~below_upper
    held = has_corner & ~free
    undecided = held & (np.abs(excess) <= band)

    curvatures, slopes = np.zeros((2, count))
    terms = form.training
    if is_ramp(loss):  # A row of weight 0 has no multiplier to tell its role by.
        slopes[terms] = -loss.steepness * (full | (~has_corner & (excess < -band)))[terms]
    else:
        m, costs = margins.values[terms], form.costs[terms]
        slopes[terms] = loss.subgradient(m)
        # The margins are off by about as much as they disagree with the multipliers.
        mismatch = np.abs(own[0][terms] + weighted(slopes[terms], costs))[costs > 0]
        band += 2 * (mismatch / costs[costs > 0]).max() / loss.curvature(m).max(initial=_TIED)
        left, right = (weighted(loss.curvature(m + side * band[terms]), costs) for side in (-1, 1))
        undecided[terms] = np.abs(left - right) > _JUMP * (left + right)
        curvatures[terms] = np.minimum(left, right)
        if loss.corner is not None:
            slopes[np.abs(excess) <= band] = 0.0
    signs = np.append(form.y, -np.ones(len(sizes)))
    clearing, rates = np.where(full, -signs, signs), -signs * slopes
    return Roles(signs, *own, copies, excess, free, held, clearing, undecided, curvatures, rates)


def _refuse_without_derivatives(solution: Solution) -> None:
    form = solution.problem._form
    if form.q.any():
        raise InputError("Derivatives need a HardSVM, a SoftSVM or a RegressionSVM with no nu.")
    if not is_ridge(form.penalty):
        raise InputError(f'Derivatives need the "l2" penalty, not {form.penalty}.')
    if not (is_ramp(form.loss) or form.smooth):
        raise InputError("Derivatives need the hinge, or a loss that defines its curvature.")
    if solution.status != "optimal":
        raise InputError(
            f'Derivatives need an "optimal" solution, and this is "{solution.status}".'
        )
    if solution._verdict.expansion:
        raise InputError(
            "This model is held as monomials, because its multipliers lose too many digits. "
            "Derivatives need those. Scale the features, or lower C."
        )
    refuse_conditional_kernel(form, "A derivative")


class Response(NamedTuple):
    """The changes in the multipliers, in w, in u and in the rows' scores: λ, v, μ and g."""

    multipliers: Floats
    points: Floats
    u: Floats
    scores: Floats


class Linearised:
    """The system of a user's solution, factorised once.

    Attributes:
        sizes: What each constraint is divided by, to be as long as a typical term.
        F: The rows' coefficients of u.
        lengths: ‖φⱼ‖.
        loose: Columns that span the directions in which no free row determines u.
    """

    def __init__(self, solution: Solution, memory_mb: float) -> None:
        form, verdict = checked_form(solution), solution._verdict
        _refuse_without_derivatives(solution)
        self.solution, self.form, self.verdict = solution, form, verdict
        self._memory = 1e6 * checks.number("memory_mb", memory_mb)
        n, affine = form.n, form.affine
        G = sparse.csr_array(affine.G)
        if form.linear:
            terms, squares = sparse.csr_array(form.X), squared_row_norms(G)
        else:  # A row's point is then a combination of the terms' points.
            G = sparse.hstack([sparse.csr_array((len(affine), form.training.stop)), G], "csr")
            terms, squares = sparse.eye_array(n), np.abs(self._inner_products(G).diagonal())
        self._typical = typical = form.diagonal[form.costs > 0].mean() or 1.0
        sizes = np.sqrt(squares / typical + squared_row_norms(affine.H))
        self.sizes = np.where(sizes > 0, sizes, 1.0)
        self._rows = sparse.vstack([terms, G / self.sizes[:, None]], "csr")
        self.F = np.vstack([form.F, affine.H / self.sizes[:, None]])
        self.lengths = np.sqrt(np.append(np.abs(form.diagonal), squares / self.sizes**2))
        self._factorise(_roles_of(form, verdict, self.sizes))

    def with_roles(self, roles: Roles) -> Linearised:
        """The system that the same rows would have in other roles."""
        other = copy.copy(self)
        other._factorise(roles)
        return other

    def _factorise(self, roles: Roles) -> None:
        form, self.roles = self.form, roles
        # A curvature that rounding would hide beside the penalty's is none, and has no inverse.
        self._soft = np.flatnonzero(roles.curvatures * self._typical > 1e-100)
        self._free = np.flatnonzero(roles.free)
        active = np.append(self._free, self._soft)
        on_active = np.vstack([self.F[active], np.zeros(self.F.shape[1])])
        self.loose: Floats = linalg.null_space(np.linalg.qr(on_active, mode="r"), 1e-12)
        by_qr = form.linear and form.d <= max(len(active), _LARGEST_QR / (1 + len(active)))
        self.require(_BYTES_PER_ENTRY * len(active) * (form.d if by_qr else len(active)))
        self._solve = self._by_qr() if by_qr else self._by_cholesky(active)

    def require(self, size: float) -> None:
        """Refuse work that needs more bytes than the user allows."""
        if size > self._memory:
            raise InputError(
                f"These derivatives need {size / 1e6:,.0f} MB. Raise memory_mb, or use fewer rows."
            )

    def _inner_products(self, rows: Matrix) -> Floats:
        """Those of some rows' points with each other."""
        if self.form.linear:
            return to_dense(rows @ rows.T)
        used = np.unique(rows.indices)
        weights = rows[:, used]
        return np.asarray(weights @ (weights @ self.form.gram().block(used, used)).T)

    def _by_qr(self) -> _Solver:
        free, soft, d = self._free, self._soft, self.form.d
        rows = np.hstack([to_dense(self._rows[soft]), self.F[soft]])
        rows *= np.sqrt(self.roles.curvatures[soft, None])
        # R gives the same Hessian as those rows, in fewer.
        R = np.asarray(np.linalg.qr(rows, mode="r")) if len(soft) else rows
        own = np.zeros(len(R))
        A = np.block(
            [
                [to_dense(self._rows[free]), np.zeros((len(free), len(R)))],
                [R[:, :d], np.eye(len(R))],
            ]
        )
        kkt = LinearKKT(A, np.vstack([self.F[free], R[:, d:]]))

        def solve(point: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
            step, v, mu = kkt.solve_kkt(np.zeros(len(A)), np.append(point, own), pull)
            change = np.zeros(len(self.F))
            change[free] = step[: len(free)]
            change[soft] = -np.sqrt(self.roles.curvatures[soft]) * (rows @ np.append(v[:d], mu))
            return change, v[:d], mu

        return solve

    def _by_cholesky(self, active: Indices) -> _Solver:
        rows = self._rows[active]
        K = self._inner_products(rows)
        diagonal = np.diag_indices(len(active))
        K[diagonal] += np.append(np.zeros(len(self._free)), 1 / self.roles.curvatures[self._soft])
        # Curvatures can differ by any factor, so the diagonal is scaled to 1.
        units = 1 / np.sqrt(np.where(K[diagonal] > 0, K[diagonal], 1.0))
        K *= units * units[:, None]
        kkt = KernelKKT(K if len(K) else np.eye(1), units[:, None] * self.F[active])

        def solve(point: Floats, pull: Floats) -> tuple[Floats, None, Floats]:
            shortfalls = -(rows @ point if self.form.linear else point[active])
            step, mu = kkt.solve_kkt(np.arange(len(active)), units * shortfalls, pull)
            change = np.zeros(len(self.F))
            change[active] = units * step
            return change, None, mu

        return solve

    def on_terms(self, multipliers: Floats) -> Floats:
        """A kernel model's Σαⱼφⱼ, as coefficients of the terms."""
        return np.asarray(multipliers @ self._rows)

    def combined(self, multipliers: Floats) -> Floats:
        """The points Σαⱼφⱼ."""
        weights = self.on_terms(multipliers)
        if self.form.linear:
            return weights
        used = np.flatnonzero(weights.any(axis=0))
        products = self.form.gram().times(np.arange(self.form.n), used, weights[:, used].T)
        return np.asarray(self._rows @ products).T

    def centred(self, rows: Any) -> Matrix:
        """The user's rows, checked as for `decision_function`, and less the problem's centre."""
        problem = self.solution.problem
        X = rows_to_score(rows, problem.feature_names, problem.n_features)
        if X.shape[0] == 0:
            raise InputError("There are no rows to score.")
        X = to_dense(X) if isinstance(problem.kernel, Precomputed) else X
        return shifted(X, -self.form.centre)

    def points_at(self, X: Matrix) -> Floats:
        """The points φ(x) of some centred rows."""
        form = self.form
        self.require(_BYTES_PER_ENTRY * X.shape[0] * (len(self.F) + form.d))
        if form.linear:
            return to_dense(X)
        gram = form.kernel.gram(X, form.points.landmarks)
        return np.asarray(gram.block(np.arange(X.shape[0]), np.arange(form.n)) @ self._rows.T)

    def balances(self, rows: Indices) -> Floats:
        """A matrix B with Bλ = 0 if a change λ in these rows' α keeps w and Fᵀα as they are."""
        points = self._rows[rows]
        if self.form.linear:
            points = points[:, np.unique(points.indices)]
        columns = to_dense(points) if self.form.linear else self._inner_products(points)
        columns = np.hstack([columns, self.F[rows]])
        sizes = np.abs(columns).max(axis=0, initial=0.0)
        return np.asarray(linalg.orth(columns / np.where(sizes > 0, sizes, 1.0), 1e-13).T)

    def respond(self, points: Floats, pulls: Floats) -> Response:
        """The response to each p and e."""
        changes, found, of_u = zip(*map(self._solve, points, pulls), strict=True)
        multipliers, mu = np.array(changes), np.array(of_u)
        v = points + self.combined(multipliers) if found[0] is None else np.array(found)
        scores = (v @ self._rows.T if self.form.linear else v) + mu @ self.F.T
        return Response(multipliers, v, mu, scores)

    def respond_to_rows(self, forces: Floats) -> Response:
        """The response to a change in the rows' own α, which its `multipliers` include."""
        self.require(_BYTES_PER_ENTRY * len(forces) * (len(self.F) + self.form.d))
        response = self.respond(self.combined(forces), forces @ self.F)
        return response._replace(multipliers=response.multipliers + forces)
