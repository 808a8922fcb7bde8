"""The active-set method as an engine and as the refinement, with the linear kernel's `Face`.

active_set.py has the method. A kernel problem is handed to smo/, which applies it to the rows
nearest the margin. For the linear kernel, w is kept explicit and a face is solved by QR, as
follows.

Problem
    Given the shortfalls s, the residual r and the imbalance, find Δa, Δw and Δu with

        AΔw + EΔu = s          the free rows reach the margin
        Δw − AᵀΔa = r          w is the combination of the rows that the multipliers give
        EᵀΔa = −imbalance      the equality constraints hold

Symbols
    A   the free rows, each times its label
    E   their coefficients of the unpenalised variables u, which as a rule are b alone
    a   their multipliers

Steps
    1. Take as *basic rows* just enough rows to determine u. Subtract multiples of them from the
       other rows, which leaves equations BΔw = s′ without u.
    2. Factorise Bᵀ by QR with column pivoting. This splits those rows into a basis and the rows
       that depend on it.
    3. If a dependent row's equation contradicts those of the basis, the face has no optimum, and
       `ray` gives a direction of ascent. Otherwise two triangular solves give Δw and Δa.
    4. The basic rows' own equations give Δu, and the equalities give their Δa.

Forming AAᵀ, as the kernel's system does, would square the ratio of the features' scales.
Householder QR with the largest features first is accurate for each feature on its own scale.
Recomputing w as Σαᵢxᵢ would lose its small entries to cancellation. So w moves with each step, and
the next step cancels whatever then separates it from that sum.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy.linalg import lapack

from convexsvm.certificate.dual_point import DualSet
from convexsvm.engines.active_set import pivot
from convexsvm.engines.base import Candidate, Engine, Run, hinge_only
from convexsvm.engines.smo import engine as smo
from convexsvm.engines.standard_form import StandardForm, in_standard_form
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    is_dense,
    stored_entries,
    to_dense,
)
from convexsvm.numerics.products import product
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

# Correctness: these tell a true value from rounding.
_RANK_TOLERANCE = 64 * EPS  # For the diagonal of R, with the rows scaled to length 1.
_NEGLIGIBLE = 1e-13  # A relative coefficient below this is taken to be 0.
_NOISE_MARGIN = 8  # A contradiction must exceed this many times the shortfalls' rounding,
_LEAST_CONTRADICTION = 1e-9  # and this share of the largest shortfall.

# Correctness: an entry of w that should be 0 carries this share of the largest entry's rounding.
_SHARED_ROUNDING = 1e-3

# Tuning: a shortfall within this many crude bounds of 0 has its rounding estimated row by row.
_CLOSE = 8


class LinearFace:
    """The rows of a linear problem in standard form."""

    def __init__(self, form: StandardForm, start: Classifier) -> None:
        self._form = form
        self._E = form.dual_set.E
        self._w, self._u = start.coefficients.copy(), start.u
        self._rows: Indices | None = None
        self._kkt: LinearKKT | None = None

    @property
    def classifier(self) -> Classifier:
        """The present w and u."""
        return Classifier(self._w, float(self._u[-1]), self._u[:-1])

    def _select(self, rows: Indices) -> None:
        """Gather the free rows as A·w + E·u = goals."""
        if self._rows is not None and np.array_equal(rows, self._rows):
            return
        form = self._form
        X = form.X[rows]
        self._columns: Indices | slice = slice(None)
        if not is_dense(X):
            self._columns = np.unique(X.indices)
            X = X[:, self._columns]
        self._A = np.ascontiguousarray(form.y[rows, None] * to_dense(X))
        self._rows = rows
        self._kkt = None

    def _noise(self, X: Matrix, rows: Indices, columns: Indices | slice) -> Floats:
        """The rounding error of some rows' shortfalls. It is never 0, as pivoting divides by it."""
        form = self._form
        w, u = np.abs(self._w), np.abs(self._u)
        X, E = abs(X), np.abs(self._E[rows])
        sizes = X @ w[columns] + E @ u + np.abs(form.goals[rows])
        if not form.plain:  # A goal of 1 would outweigh this.
            sizes += _SHARED_ROUNDING * (X.sum(axis=1) * w.max() + E.sum(axis=1) * u.max())
        return np.asarray(EPS * sizes + 1e-300)

    def shortfalls(self, multipliers: Floats, rows: Indices | None) -> tuple[Floats, Floats]:
        """tᵢ − mᵢ and its rounding error: for all rows, or in higher precision for a few."""
        if rows is None:
            return self._all_shortfalls()
        self._select(rows)
        joined = np.column_stack([self._A, self._E[rows], self._form.goals[rows]])
        factors = np.concatenate([-self._w[self._columns], -self._u, [1.0]])
        shortfalls = compensated.row_products(joined, np.arange(len(rows)), factors)
        return shortfalls, self._noise(self._A, rows, self._columns)

    def _all_shortfalls(self) -> tuple[Floats, Floats]:
        form, w, u = self._form, self._w, self._u
        shortfalls = form.goals - form.y * (product(form.X, w) + np.dot(form.F, u))
        crude = 1 + form.points.column_magnitudes @ np.abs(w) + np.abs(u).sum()
        close = np.flatnonzero(np.abs(shortfalls) <= _CLOSE * EPS * crude)
        noise = np.zeros(form.n)
        noise[close] = self._noise(form.X[close], close, slice(None))
        return shortfalls, noise

    def direction(
        self,
        multipliers: Floats,
        rows: Indices,
        shortfalls: Floats,
        noise: Floats,
        imbalance: Floats,
    ) -> tuple[Floats, float]:
        """The step and its best length, for the rows last given to `shortfalls`."""
        form = self._form
        if self._kkt is None:
            self._kkt = LinearKKT(self._A, self._E[rows])
        ray = self._kkt.ray(shortfalls, noise)
        if ray is not None:
            self._change_w, self._change_u = np.zeros(len(self._w)), np.zeros(len(self._u))
            return ray, math.inf

        if not form.q.any():
            # Even an imbalance of one rounding matters here, multiplied by a large feature.
            imbalance = form.dual_set.imbalance(multipliers)[0]
        # For a feature that no free row has, the residual is itself the change to w.
        self._change_w = compensated.combine_rows(-self._w, (form.X, form.y * multipliers))
        step, self._change_w[self._columns], self._change_u = self._kkt.solve_kkt(
            shortfalls, self._change_w[self._columns], imbalance
        )
        step[np.abs(step) <= EPS**2 * np.abs(multipliers).max()] = 0.0
        return step, 1.0

    def advance(self, length: float) -> None:
        """Move w and u along the last direction."""
        self._w = self._w + length * self._change_w
        self._u = self._u + length * self._change_u


class LinearKKT:
    """The factorised system of one set of free rows, which serves any number of right sides.

    Attributes:
        basic: The positions of the rows that determine u.
        others: The positions of the other rows.
        sizes: The magnitudes from which each entry of B was computed.
        reduced: The equations of the other rows, without u.
    """

    def __init__(self, A: Floats, E: Floats) -> None:
        self.basic, self._inverse = _basic_rows(E)
        self.others: Indices = np.delete(np.arange(len(A)), self.basic)
        self._of_basic = A[self.basic]
        self._ratios = E[self.others] @ self._inverse
        if len(self.basic) > 1:
            sizes = np.abs(E[self.others]) @ np.abs(self._inverse)
            self._ratios[np.abs(self._ratios) <= _NEGLIGIBLE * sizes] = 0.0
        rest = A[self.others]
        self.sizes: Floats = np.abs(rest) + np.dot(np.abs(self._ratios), np.abs(self._of_basic))
        self.reduced = ReducedSystem(rest - np.dot(self._ratios, self._of_basic), self.sizes)

    def solve_kkt(
        self, shortfalls: Floats, residual: Floats, imbalance: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Δa, Δw and Δu. Equations that contradict the basis are left unmet."""
        basic, others = self.basic, self.others
        balancing = -imbalance @ self._inverse
        of_others, change_w = self.reduced.solve(
            shortfalls[others] - self._ratios @ shortfalls[basic],
            residual + balancing @ self._of_basic,
        )
        step = np.empty(len(shortfalls))
        step[others] = of_others
        step[basic] = balancing - of_others @ self._ratios
        return step, change_w, self._inverse @ (shortfalls[basic] - self._of_basic @ change_w)

    def ray(self, shortfalls: Floats, noise: Floats) -> Floats | None:
        """A Δa that raises the dual and keeps w and the equalities, or None if there is none.

        There is one when the rows cannot all reach the margin. `noise` is the shortfalls' rounding.
        """
        basic, others, ratios = self.basic, self.others, self._ratios
        ray = self.reduced.ray(
            shortfalls[others] - ratios @ shortfalls[basic],
            noise[others] + np.abs(ratios) @ noise[basic],
        )
        if ray is None:
            return None
        step = np.zeros(len(shortfalls))
        step[others] = ray
        moves = np.abs(ray @ ratios) > _NEGLIGIBLE * (np.abs(ray) @ np.abs(ratios))
        step[basic] = -(ray @ ratios) * moves
        return step


def _basic_rows(E: Floats) -> tuple[Indices, Floats]:
    """As many independent rows of E as there are, and a right inverse of those rows."""
    if not E.any():
        return np.zeros(0, np.intp), np.zeros((E.shape[1], 0))
    if E.shape[1] == 1:
        row = np.argmax(np.abs(E), axis=0)
        return row, 1 / E[row]
    lengths = np.linalg.norm(E, axis=1)
    by_rows = _PivotedQR(E.T / np.where(lengths > 0, lengths, 1.0))
    rank = np.count_nonzero(np.abs(by_rows.R.diagonal()) > _RANK_TOLERANCE * math.sqrt(E.size))
    rows = by_rows.order[:rank]
    columns = _PivotedQR(E[rows] / lengths[rows, None]).order[:rank]
    inverse = np.zeros((E.shape[1], rank))
    inverse[columns] = np.linalg.inv(E[np.ix_(rows, columns)])  # Exact for small whole numbers.
    return rows, inverse


class ReducedSystem:
    """B·Δw = shortfalls and Δw = residual + BᵀΔa, for rows B that may depend on each other."""

    def __init__(self, B: Floats, sizes: Floats) -> None:
        """`sizes` holds the magnitudes from which each entry of B was computed."""
        scales = sizes.max(axis=0, initial=0.0)
        used = np.flatnonzero(B.any(axis=0))
        self._columns = used[np.argsort(-scales[used], kind="stable")]
        self.basis = np.zeros(0, np.intp)
        self.dependent = np.arange(len(B))
        self.combinations: Floats = np.zeros((0, len(B)))
        """B[dependent] = combinations.T @ B[basis]."""
        if len(used) == 0:
            return
        B, scales = B[:, self._columns], scales[self._columns]

        # Dependence does not change with the features' scales, so it is judged with them equal.
        lengths = np.linalg.norm(sizes[:, self._columns] / scales, axis=1)
        lengths[lengths == 0] = 1.0
        equalised = _PivotedQR((B / scales / lengths[:, None]).T)
        least = _RANK_TOLERANCE * math.sqrt(sum(B.shape))
        rank = int(np.count_nonzero(np.abs(equalised.R.diagonal()) > least))
        self.basis, self.dependent = equalised.order[:rank], equalised.order[rank:]
        combinations = _solve_upper(equalised.R[:rank, :rank], equalised.R[:rank, rank:])
        combinations = np.where(np.abs(combinations) > _NEGLIGIBLE, combinations, 0.0)
        self.combinations = combinations * lengths[self.dependent] / lengths[self.basis, None]
        if rank:
            self._qr = _PivotedQR(B[self.basis].T)
            self._R = np.asfortranarray(self._qr.R)
            self.basis = self.basis[self._qr.order]
            self.combinations = self.combinations[self._qr.order]

    def ray(self, shortfalls: Floats, noise: Floats) -> Floats | None:
        """A Δa with BᵀΔa = 0 and shortfalls·Δa > 0, or None if the equations are consistent."""
        if len(self.dependent) == 0:
            return None
        contradiction = shortfalls[self.dependent] - shortfalls[self.basis] @ self.combinations
        error = _NOISE_MARGIN * noise + _LEAST_CONTRADICTION * np.abs(shortfalls).max()
        rounding = error[self.dependent] + error[self.basis] @ np.abs(self.combinations)
        contradiction[np.abs(contradiction) <= rounding] = 0
        if not contradiction.any():
            return None
        step = np.empty(len(shortfalls))
        step[self.dependent] = contradiction
        step[self.basis] = -self.combinations @ contradiction
        return np.asarray(step / np.abs(step).max())

    def solve(self, shortfalls: Floats, residual: Floats) -> tuple[Floats, Floats]:
        """Δa and Δw. Where Δa is not unique, the shortest."""
        step = np.zeros(len(shortfalls))
        change = residual.copy()
        rank = len(self.basis)
        if rank == 0:
            return step, change
        # In the coordinates of Q, the equations fix Δw's first entries and leave it the rest.
        rotated = self._qr.times(residual[self._columns], transposed=True)
        wanted = _solve_upper(self._R, shortfalls[self.basis], transposed=True)
        on_basis = _solve_upper(self._R, wanted - rotated[:rank])
        rotated[:rank] = wanted
        change[self._columns] = self._qr.times(rotated)
        if len(self.dependent):
            T = self.combinations
            step[self.dependent] = np.linalg.solve(np.eye(rank) + T @ T.T, on_basis) @ T
            on_basis = on_basis - T @ step[self.dependent]
        step[self.basis] = on_basis
        return step, change


class _PivotedQR:
    """The factorisation matrix[:, order] = QR, with Q kept as Householder reflections."""

    def __init__(self, matrix: Floats) -> None:
        work = 2 * matrix.shape[1] + 32 * (matrix.shape[1] + 1)
        self._packed, order, self._tau, *_ = lapack.dgeqp3(matrix, lwork=work)
        self.order: Indices = order - 1
        self.R: Floats = self._packed[: len(self._tau)]

    def times(self, vector: Floats, *, transposed: bool = False) -> Floats:
        """Q·vector, or Qᵀ·vector."""
        reflectors = self._packed[:, : len(self._tau)]
        side = "T" if transposed else "N"
        return np.asarray(
            lapack.dormqr("L", side, reflectors, self._tau, vector[:, None], 1)[0][:, 0]
        )


def _solve_upper(R: Floats, right_side: Floats, *, transposed: bool = False) -> Floats:
    if right_side.size == 0:
        return right_side
    return np.asarray(lapack.dtrtrs(R, right_side, trans=int(transposed))[0])


# Tuning: how much work is allowed. The certificate judges whatever is reached.
_FACE_BYTES = 64.0  # For each entry of a linear face, with its working copies.
_FACE_FLOPS = 4e9  # The most for one factorisation.
_CHEAP_FLOPS = 1e7  # A few milliseconds.
_DEGENERATE = 20  # Free rows for each unknown.
_FLOPS_PER_ENTRY = 50  # Of X, for the passes in compensated arithmetic.
_REFINEMENT_FLOPS = 3e10  # For all the steps of one refinement.
_STEP_OVERHEAD = 1e6  # The interpreter's share of a step, in flops.
_FEWEST_REFINEMENT_STEPS = 12


def face_fits(problem: Form, free: int, run: Run) -> bool:
    """Whether a linear face of so many rows, which is dense, fits the budget with its copies."""
    # Of sparse rows it holds only the columns that they use.
    width = min(problem.d, 2 * free * stored_entries(problem.X) // problem.n + 1)
    flops = free * width * min(free, width)
    return _FACE_BYTES * free * width <= run.memory and flops <= _FACE_FLOPS


def is_cheap(problem: Form, multipliers: Floats) -> bool:
    """Whether refining a linear candidate takes only milliseconds."""
    full = (multipliers[: problem.n] == problem.costs) & (problem.costs > 0)
    free = int(np.count_nonzero(multipliers != 0) - np.count_nonzero(full))
    if free > _DEGENERATE * (problem.d + 10):  # Each of the spare rows may take a pivot.
        return False
    passes = _FLOPS_PER_ENTRY * (stored_entries(problem.X) + 10 * problem.n)
    return passes + free * problem.d * (min(free, problem.d) + 100) <= _CHEAP_FLOPS


def solve_linear(
    form: StandardForm, start: Candidate, run: Run, limit: int, box: DualSet | None = None
) -> Candidate:
    """Pivot on a linear problem, for at most `limit` steps. A narrower `box` holds some rows."""
    assert start.multipliers is not None
    face = LinearFace(form, start.classifier)
    outcome = pivot(face, box or form.dual_set, start.multipliers, run, limit)
    status = "converged" if outcome.converged else "stopped"
    return Candidate(
        face.classifier, outcome.multipliers, status, settled=outcome.converged, ray=outcome.ray
    )


def refinement_limit(form: StandardForm, free: int) -> int:
    """The most steps that refining a linear candidate with so many free rows may take."""
    step_cost = 4.0 * stored_entries(form.X) + 8.0 * free * form.d * min(free, form.d)
    affordable = _FEWEST_REFINEMENT_STEPS + _REFINEMENT_FLOPS / (step_cost + _STEP_OVERHEAD)
    return int(min(200 + 10 * form.n, affordable))


def refine(form: StandardForm, start: Candidate | None, run: Run) -> Candidate | None:
    """Solve the KKT system on the active set, and correct that set for as long as it is cheap.

    Returns None if the system is too large.
    """
    assert start is not None
    assert start.multipliers is not None
    if not form.linear:
        return smo.solve(form, start, run, steps=False)
    free = int(form.dual_set.interior(start.multipliers).sum())
    if not face_fits(form, free, run):
        return None
    return solve_linear(form, start, run, refinement_limit(form, free))


def _solve(form: StandardForm, start: Candidate | None, run: Run) -> Candidate:
    if not form.linear:
        return smo.solve(form, start, run, steps=False)
    if start is None or start.multipliers is None:
        start = Candidate(form.zero(), form.first_multipliers())
    return solve_linear(form, start, run, 1000 + 50 * form.n)


def _refusal(form: Form, run: Run) -> str | None:
    most_free = min(form.n, form.d + form.n_unpenalised + 1)
    if form.is_l2_hinge and form.linear and not face_fits(form, most_free, run):
        return "its dense factorisation would be too large"
    return hinge_only(form, run)


ENGINE = Engine("active_set", partial(in_standard_form, _solve), _refusal, resumable=True)
