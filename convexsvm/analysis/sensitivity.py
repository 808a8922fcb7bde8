"""Exact derivatives of a solution's scores.

The KKT system is symmetric. So the response (v, λ, g) to a force at x, as response.py defines it,
gives the derivative of the score f(x) in everything at once:

    in a force on row j       gⱼ
    in row j's weight         gⱼ·∂αⱼ/∂sⱼ, which is yⱼC for a violator of the hinge and else 0
    in row j's wanted score   −λⱼ, and so in a constraint's right-hand side
    in row j's features       λⱼ∇f(xⱼ) + αⱼ∇g(xⱼ), where g is the function v·φ + μ
    in γ                      Σⱼαⱼ·(k′(x, xⱼ) + Σᵢλᵢk′(xᵢ, xⱼ)), where k′ = ∂k/∂γ

C is a single number, so there one response, to the force of all the rows, serves every x.
"""

from __future__ import annotations

import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from convexsvm.analysis.response import Linearised, Response
from convexsvm.kernels.functions import RBF, Kernel, Laplacian, Polynomial
from convexsvm.kernels.gram import FunctionGram
from convexsvm.numerics.arrays import Floats, Mask, Matrix, read_only, stack_rows, to_dense
from convexsvm.numerics.threads import linprog
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.losses import is_ramp
from convexsvm.problem.svm import Penalised

_PROBES = 3  # The random forces that `_Kinks` tries.

# Correctness: what counts as left over.
_LEFT_OVER = 1e-4  # Of a probe's force. It is also about the least accuracy of any derivative.
_NEGLIGIBLE = 1e-10  # Of a score, beside the terms that make it up.


class Sensitivity:
    """The derivatives of m scores, for n training rows of d features. `sensitivity` makes one.

    Each is computed when it is first read. An entry that does not exist is NaN, and a
    `RuntimeWarning` says why. The test errs on the side of NaN, and there are three causes:

    - A row on the margin has its multiplier at a bound, or a constraint touches with a multiplier
      of 0. Whatever could move it off has no derivative.
    - No multiplier is strictly inside its bounds, so b is not unique. The scores and b then have
      none, and w has none in the weights.
    - Rows on the margin are copies, or are nearly dependent. There is none in their own features.
    """

    def __init__(self, system: Linearised, rows: Matrix, on_b: float, shape: Any) -> None:
        """The scores are w·φ(rows) + on_b·b for centred rows, and have this shape."""
        self._solution, self._system, self._form = system.solution, system, system.form
        self._rows, self._shape = rows, shape
        self._pulls = np.zeros((rows.shape[0], self._form.n_unpenalised))
        self._pulls[:, -1] = on_b * self._form.intercept

    def __repr__(self) -> str:
        return f"Sensitivity(shape={self._shape}, problem={self._solution.problem!r})"

    @cached_property
    def C(self) -> Floats:
        """Shape (m,): in C."""
        C, response = self._C, self._response_to_C
        if self._form.linear:
            scores = self._rows @ response.points[0]
        else:
            gram = self._form.kernel.gram(self._rows, self._form.points.landmarks)
            weights = self._system.on_terms(response.multipliers)[0]
            scores = gram.apply(np.arange(len(self._pulls)), weights)
        return self._marked("C", (scores + self._pulls @ response.u[0]) / C, self._at_breakpoint)

    @cached_property
    def C_range(self) -> tuple[float, float]:
        """For the hinge, the ends of the interval of C in which no row joins or leaves the margin.

        The scores are linear in C there. At a breakpoint of the path, both ends are C.
        """
        C = self._C
        if not is_ramp(self._form.loss):
            raise AttributeError("Only the hinge has a range of C. A smooth loss's path is curved.")
        if self._at_breakpoint or self._kinks.pinned:
            return C, C
        low, high = _range_of_C(self._system, self._kinks, self._response_to_C)
        return C * low, C * high

    @cached_property
    def sample_weight(self) -> Floats:
        """Shape (m, n): in each row's weight, at a fixed C. At a weight of 0 it is one-sided."""
        rates, kinks = self._C * self._system.roles.rates, self._kinks
        missing = self._by_row((rates != 0) & (kinks.reaching | kinks.unbalancing)) > 0
        return self._marked("sample_weight", self._by_row(rates * self._response.scores), missing)

    @cached_property
    def X(self) -> Floats:
        """Shape (m, n, d): in each training row, with the linear, RBF or polynomial kernel.

        The scored rows stay where they are, and so do any that the constraints gave to `v.f`.
        """
        form, alpha = self._form, self._solution.alpha
        if not (form.linear or isinstance(form.kernel, RBF | Polynomial)):
            raise AttributeError(
                "Only the linear, RBF and polynomial kernels have a derivative in X."
            )
        self._system.require(16.0 * len(self._pulls) * form.n_samples * form.d)
        changes = self._by_row(self._response.multipliers)
        beta = self._system.verdict.classifier.coefficients
        if form.linear:
            values = changes[:, :, None] * beta + alpha[:, None] * self._response.points[:, None]
        else:
            rows = np.flatnonzero((alpha != 0) | changes.any(axis=0))
            at, kernel = to_dense(form.X[rows]), form.kernel
            values = np.zeros((*changes.shape, form.d))
            values[:, rows] = changes[:, rows, None] * _gradients(kernel, at, form.X, beta)
            points = stack_rows([form.X, self._rows])
            for score, on_terms in enumerate(self._system.on_terms(self._response.multipliers)):
                weights = np.append(on_terms, np.arange(len(changes)) == score)
                values[score, rows] += alpha[rows, None] * _gradients(kernel, at, points, weights)
        missing = _remains(self._by_row(self._kinks.left)) | (self._kinks.moves & (alpha != 0))
        return self._marked("X", values, missing[:, None])

    @cached_property
    def gamma(self) -> Floats:
        """Shape (m,): in the γ of an RBF or a Laplacian kernel."""
        form, system = self._form, self._system
        kernel = form.kernel
        if not isinstance(kernel, RBF | Laplacian):
            raise AttributeError("Only the RBF and Laplacian kernels have a derivative in gamma.")

        def slopes(A: Matrix, B: Matrix) -> Floats:
            K = kernel(A, B)  # It is exp(−γt), whose derivative −tK is K·log(K)/γ.
            return np.asarray(special.xlogy(K, K) / kernel.gamma)

        def of_scores(X: Matrix) -> Floats:
            beta = system.verdict.classifier.coefficients
            return FunctionGram(X, form.X, slopes).apply(np.arange(X.shape[0]), beta)

        weights = system.on_terms(self._response.multipliers)
        used = np.flatnonzero(weights.any(axis=0))
        values = of_scores(self._rows) + weights[:, used] @ of_scores(form.X[used])
        left = np.array([form.merge_copies(each) for each in system.on_terms(self._kinks.left)])
        return self._marked("gamma", values, self._kinks.moves or _remains(left).any())

    @cached_property
    def constraints(self) -> tuple[Floats, ...]:
        """For each of the user's constraints, shape (m, *its shape): in a loosening by t.

        That is `left <= right + t`, `left >= right - t` or `left == right + t`.
        """
        constraints, sizes = self._form.constraints, self._system.sizes
        if constraints is None:
            return ()

        def by_constraint(values: Floats) -> list[Floats]:
            each = (constraints.multipliers(line / sizes) for line in values[:, self._form.n :])
            return [np.array(parts) for parts in zip(*each, strict=True)]

        units = by_constraint(np.ones((1, len(self._system.F))))
        found = by_constraint(-self._response.multipliers), by_constraint(self._kinks.left), units
        return tuple(
            self._marked(f"constraint {position}", values, _remains(left / unit))
            for position, (values, left, unit) in enumerate(zip(*found, strict=True))
        )

    @cached_property
    def w(self) -> Sensitivity:
        """For the linear kernel, the same derivatives of w, with d in the place of m."""
        d = len(self._solution.w)
        return Sensitivity(self._system, sparse.eye_array(d, format="csr"), 0, (d,))

    @cached_property
    def b(self) -> Sensitivity:
        """For the linear kernel, the same derivatives of b, without the first axis."""
        origin = np.zeros((1, len(self._solution.w))) - self._form.centre
        return Sensitivity(self._system, origin, 1, ())

    @property
    def _C(self) -> float:
        problem = self._solution.problem
        if not isinstance(problem, Penalised):
            raise AttributeError("A hard margin has no C and no sample_weight.")
        return problem.C

    @cached_property
    def _kinks(self) -> _Kinks:
        return _Kinks(self._system)

    @cached_property
    def _response(self) -> Response:
        return self._system.respond(self._system.points_at(self._rows), self._pulls)

    @cached_property
    def _response_to_C(self) -> Response:
        """To a rise in C by its own size."""
        costs = np.append(self._form.costs, np.zeros(len(self._system.sizes)))
        return self._system.respond_to_rows((costs * self._system.roles.rates)[None])

    @property
    def _at_breakpoint(self) -> bool:
        """Whether a change in C takes an undecided row off the margin."""
        moves = np.abs(self._response_to_C.scores[0, self._system.roles.undecided])
        return self._kinks.moves and bool((moves > _NEGLIGIBLE * self._form.margin_unit).any())

    def _by_row(self, values: Floats | Mask) -> Floats:
        """Sums over the terms of each training row, along the last axis."""
        terms = values[..., self._form.training]
        return np.asarray(terms.reshape(*terms.shape[:-1], -1, self._form.n_samples).sum(-2))

    def _marked(self, name: str, values: Floats, missing: Any) -> Floats:
        """The derivatives in their final shape, with NaN and a warning for any that are missing."""
        no_b = np.abs(self._pulls @ self._system.loose).max(initial=0.0) > _NEGLIGIBLE
        everything = no_b or self._kinks.pinned
        if everything or np.any(missing):
            values = np.where(everything | np.asarray(missing), np.nan, values)
            count = np.isnan(values).sum()
            warnings.warn(
                f"{count:,} of the {values.size:,} derivatives in {name} are NaN. {self._reason()}",
                RuntimeWarning,
                stacklevel=4,
            )
        return read_only(np.asarray(values + 0.0).reshape(self._shape + values.shape[1:]))

    def _reason(self) -> str:
        kinks = self._kinks
        if kinks.moves or kinks.pinned:
            return (
                "On the margin, and also at a bound of the multiplier: "
                f"{self._named(self._system.roles.undecided)}. A change one way can give other "
                "roles, and another slope, than a change the other way."
            )
        if kinks.unbalancing[self._form.training].any():
            return "No free row determines b, so it is not unique, and any change may make it jump."
        return (
            "Dependent on each other to float64, as copies are: "
            f"{self._named(_remains(kinks.left))}. Their multipliers are not unique, so moving one "
            "of them has a different slope each way."
        )

    def _named(self, rows: Mask) -> str:
        form = self._form
        names = [f"row {row}" for row in np.flatnonzero(self._by_row(rows))]
        if form.constraints:
            origins = np.unique(form.constraints.origins[rows[form.n :]])
            names += [f"constraint {position}" for position in origins]
        return ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if len(names) > 6 else "")


def _gradients(kernel: Kernel, at: Floats, points: Matrix, weights: Floats) -> Floats:
    """The gradient of Σⱼ weights[j]·k(x, points[j]) at each row x."""
    used = np.flatnonzero(weights)
    B, weights = to_dense(points[used]), weights[used, None]
    block = np.arange(len(at)), np.arange(len(B))
    if isinstance(kernel, RBF):
        sums = kernel.gram(at, B).times(*block, np.hstack([weights * B, weights]))
        return np.asarray(2 * kernel.gamma * (sums[:, :-1] - sums[:, -1:] * at))
    assert isinstance(kernel, Polynomial)
    degree, gamma, coef0 = kernel.degree, kernel.gamma, kernel.coef0
    powers = FunctionGram(at, B, lambda a, b: (gamma * a @ b.T + coef0) ** (degree - 1))
    return degree * gamma * powers.times(*block, weights * B)


def sensitivity(solution: Solution, rows: Any = None, *, memory_mb: float = 2000) -> Sensitivity:
    """The derivatives of a solution's scores in C, the weights, the training rows and more.

    Args:
        solution: An optimal one of a `HardSVM`, a `SoftSVM` or a `RegressionSVM` with `epsilon`.
            The penalty must be "l2", and the loss the hinge or a smooth one.
        rows: Those to score, as for `decision_function`. The default is the training rows.
        memory_mb: The most memory to use for the KKT system, or for one derivative.
    """
    system = Linearised(solution, memory_mb)
    X = system.centred(solution.problem.X if rows is None else rows)
    return Sensitivity(system, X, 1, (X.shape[0],))


class _Kinks:
    """Where the solution has no derivative.

    A random force on the rows of the margin serves as a probe. If all are free and independent,
    their multipliers take it up completely. Whatever is left shows the trouble:

    - An undecided row that does not depend on the free ones moves the model.
    - Rows that depend on each other, such as copies, keep a part of the force among them. So do
      rows that are too nearly dependent for float64.

    Attributes:
        left: Shape (probes, rows): the force that remains on each row.
        moves: Whether the model itself moved.
        reaching: The rows whose force would move an undecided row off the margin.
        unbalancing: The rows whose force would move u in a direction that no free row resists.
        pinned: Whether undecided rows alone hold u in some direction.
    """

    def __init__(self, system: Linearised) -> None:
        roles = system.roles
        self.unbalancing: Mask = np.abs(system.F @ system.loose).sum(axis=1) > _NEGLIGIBLE
        unheld = roles.undecided & self.unbalancing
        self.pinned = not _can_all_rise((roles.clearing[:, None] * system.F @ system.loose)[unheld])

        tested = roles.undecided & ~unheld
        forces = np.random.default_rng(0).normal(size=(_PROBES, len(tested)))
        response = system.respond_to_rows(forces * (roles.free | tested))
        self.left = response.multipliers
        self.moves = bool(tested.any()) and _moves(system, response, tested)
        effects = np.abs(response.scores).max(axis=0)
        self.reaching: Mask = self.moves & (
            effects > _NEGLIGIBLE * effects[tested].max(initial=0.0)
        )


def _moves(system: Linearised, response: Response, tested: Mask) -> bool:
    """Whether a probe moved the model by more than rounding."""
    forces = (system.roles.free | tested) + np.abs(response.multipliers).max(axis=0)
    sizes = system.lengths * (system.lengths @ forces) + np.abs(response.u).max()
    moved = (np.abs(response.scores) > _NEGLIGIBLE * sizes)[:, tested].any()
    if system.form.linear:  # Features of very different sizes are each judged on their own.
        sizes = forces.sum() * system.form.column_magnitudes
        moved |= (np.abs(response.points) > _NEGLIGIBLE * sizes)[:, sizes > 0].any()
    return bool(moved)


def _can_all_rise(rates: Floats) -> bool:
    """Whether some z has rates @ z > 0, which takes all those rows off the margin."""
    if len(rates) == 0:
        return True
    ones = np.ones(len(rates))
    return bool(linprog(0 * rates[0], -rates, -ones, bounds=(None, None)).success)


def _remains(left: Floats) -> Mask:
    """For each column of the probes' forces, whether any is left."""
    return np.asarray((np.abs(left) > _LEFT_OVER).any(axis=0))


def _range_of_C(system: Linearised, kinks: _Kinks, response: Response) -> tuple[float, float]:
    """The least and the greatest multiple of C at which no row of the hinge has crossed the margin.

    `response` is that to a doubling of C. No held row may cross, and no multiplier may leave its
    bounds. Those are linear inequalities in the growth of C and in what is not unique: the loose
    part of u, and a shift of α among dependent rows. So the ends come from a linear program. If
    all is unique, it is the ratio test of the simplex method.
    """
    roles, unit, held = system.roles, system.form.margin_unit, system.roles.held

    def of_copies(values: Floats) -> Floats:
        return np.bincount(roles.copies, values)[rows]

    rows = np.unique(roles.copies[roles.free | roles.undecided])
    dependent = _remains(np.array([of_copies(each) for each in kinks.left]))
    # The probes leave out an undecided row that is unbalancing, so any row may then be dependent.
    dependent |= roles.undecided[rows] | kinks.unbalancing[roles.undecided].any()
    shifts = sparse.diags_array(roles.signs[rows], format="csc")[:, np.flatnonzero(dependent)]
    a, slopes = of_copies(roles.a), of_copies(roles.signs * response.multipliers[0])
    scale = np.abs(roles.a).max() or 1.0

    # Each inequality is room + rate·growth + others·(loose part, shift) ≥ 0.
    rooms = [np.abs(roles.excess[held]) / unit]
    rates = [(roles.clearing * response.scores[0])[held] / unit]
    blocks = [[sparse.csr_array((roles.clearing[:, None] * system.F @ system.loose)[held]), None]]
    for sign, bound in ((1.0, of_copies(roles.lower)), (-1.0, of_copies(roles.upper))):
        finite = np.flatnonzero(np.isfinite(bound))
        rooms.append(sign * (a - bound)[finite] / scale)
        rates.append(sign * (slopes - bound)[finite] / scale)  # A bound grows as C does.
        blocks.append([None, sign * shifts[finite]])
    room, rate = np.concatenate(rooms).clip(0), np.concatenate(rates)
    rate[np.abs(rate) < _NEGLIGIBLE] = 0.0
    others = sparse.block_array(blocks)
    balances = np.pad(system.balances(rows[dependent]), [(0, 0), (1 + system.loose.shape[1], 0)])

    def furthest(column: Floats) -> float:
        """The greatest t ≤ 1 for which room + column·t + others·z ≥ 0 can hold."""
        result = linprog(
            np.append(-1.0, np.zeros(others.shape[1])),
            -sparse.hstack([sparse.csr_array(column[:, None]), others]),
            room,
            balances,
            np.zeros(len(balances)),
            bounds=[(0, 1)] + [(None, None)] * others.shape[1],
            options={"primal_feasibility_tolerance": _NEGLIGIBLE},
        )
        return float(result.x[0])

    # The multiple is 1 − t on the way down, and 1/(1 − t) on the way up, so that t is bounded.
    low, inverse = 1 - furthest(-rate), 1 - furthest(rate - room)
    return low, 1 / inverse if inverse > _NEGLIGIBLE else math.inf
