"""A kernel problem's dual, and the present point in it. engine.py defines the symbols.

The equalities Fᵀα = q are kept in one of two ways.

As a rule the rows fall into one or two *groups* with the same F: all the rows for an intercept, and
those of each sign for a ν problem. The equalities then fix each group's Σα, and a step on a pair
from one group keeps them. That group's Fu is its *level*, which for two classes is b.

Otherwise one more α is added, with φ = 0 and no bounds, so that keeping Σα restricts nothing. That
is all that a problem with no intercept needs. The user's constraints are met by the method of
multipliers: the dual is charged u·e + ½ρ‖e‖² for e = Fᵀα − q, and after each solve u gains ρe.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convexsvm.certificate.dual_set import DualSet
from convexsvm.engines.active_set.kernel_face import KernelFace
from convexsvm.engines.active_set.pivoting import pivot
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.smo.steps import pair_steps
from convexsvm.engines.standard_form import StandardForm
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices, Mask
from convexsvm.numerics.duplicates import DistinctRows, first_copies
from convexsvm.numerics.jit import compiled
from convexsvm.problem.kernels.gram import Gram

# Tuning: the method of multipliers.
_PENALTY = 0.25  # ρ, over a typical Kᵢᵢ.
_MOST_UPDATES = 40  # Of u, on one working set.

_LEAST_UNIT = 1e-12


class Equalities:
    """Fᵀα = q. A dual shares this with every part that is taken from it.

    Attributes:
        F: For all of the form's rows.
        grouped: Whether the rows fall into groups.
        group: If so, each row's group, and otherwise 0.
        u, imbalance, rho: If not, the present free variables, Fᵀα − q, and ρ.
    """

    def __init__(self, form: StandardForm, u: Floats, alpha: Floats) -> None:
        self.F, self.q = form.F, form.q
        by_sign = len(form.q) == 2 and form.n == form.n_terms and bool(form.q[0])
        self.grouped = by_sign or (form.only_b and bool(form.F[0, 0]))
        self.group: Indices = (form.y > 0).astype(np.intp) * by_sign
        self.u = u
        self.imbalance = alpha @ form.F - form.q
        self.rho = 0.0
        if not (self.grouped or form.only_b):
            self.rho = _PENALTY * (float(form.points.diagonal.mean()) or 1.0)

    @property
    def drift(self) -> float:
        """How far the next update would move u."""
        return self.rho * float(np.abs(self.imbalance).max())


class Survey(NamedTuple):
    """How a point meets the optimality conditions.

    Attributes:
        u: An estimate of the free variables.
        excess: g − Fu for each variable.
        clearances: How far each is from needing to move. It is negative for those that do.
        violation: Twice the greatest need, which for a group is the violation of engine.py.
    """

    u: Floats
    excess: Floats
    clearances: Floats
    violation: float


@compiled
def _level(
    gradient: Floats, alpha: Floats, lower: Floats, upper: Floats, group: Indices, own: int
) -> float:
    """Midway between a group's largest g that can rise and its smallest that can fall."""
    top, bottom = -math.inf, math.inf
    for t in range(len(gradient)):
        top = max(top, gradient[t] if (alpha[t] < upper[t]) & (group[t] == own) else -math.inf)
        bottom = min(bottom, gradient[t] if (alpha[t] > lower[t]) & (group[t] == own) else math.inf)
    if top == -math.inf:
        return bottom if bottom < math.inf else 0.0
    return (top + bottom) / 2 if bottom < math.inf else top


@compiled
def _clearances(excess: Floats, alpha: Floats, lower: Floats, upper: Floats) -> Floats:
    out = np.empty(len(excess))
    for t in range(len(excess)):
        rising = -excess[t] if alpha[t] < upper[t] else math.inf
        out[t] = min(rising, excess[t] if alpha[t] > lower[t] else math.inf)
    return out


@dataclass(eq=False)
class KernelDual:
    """The dual for some rows of a standard form, with every other row held where it is.

    Attributes:
        rows: The form's row for each variable.
        lower, upper: The bounds on α.
        ridge: What a squared hinge adds to Kᵢᵢ.
        alpha: The signed multipliers.
        gradient: g = y·t − Kα, where α includes the rows that are held.
    """

    form: StandardForm
    equalities: Equalities
    rows: Indices
    lower: Floats
    upper: Floats
    ridge: Floats
    alpha: Floats
    gradient: Floats

    @classmethod
    def at(
        cls, form: StandardForm, rows: Indices, costs: Floats, a: Floats, u: Floats
    ) -> KernelDual:
        """The dual on these rows with these costs, at a point whose gradient is yet to be set."""
        y = form.y[rows]
        lower, upper = np.minimum(y * costs, 0.0), np.maximum(y * costs, 0.0)
        equalities = Equalities(form, u, np.bincount(rows, y * a, form.n))
        ridge, gradient = np.zeros((2, len(rows)))
        return cls(form, equalities, rows, lower, upper, ridge, y * a, gradient)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: Indices) -> KernelDual:
        """A copy that has only the chosen variables."""
        arrays = self.rows, self.lower, self.upper, self.ridge, self.alpha, self.gradient
        return KernelDual(self.form, self.equalities, *(array[chosen] for array in arrays))

    def at_zero(self) -> KernelDual:
        """The same dual at α = 0, where the gradient is y·t."""
        targets = self.form.y[self.rows] * self.form.goals[self.rows]
        return replace(self, alpha=np.zeros(len(self)), gradient=targets)

    def part_with_gradient(
        self, chosen: Indices, gram: Gram, known: KernelDual, K: Floats | None = None
    ) -> KernelDual:
        """`take`, with the gradient computed afresh. K may be the chosen rows' `block`.

        It is measured from a point whose gradient is known, or from 0 if that reads fewer columns.
        """
        if np.count_nonzero(self.alpha != known.alpha) > np.count_nonzero(self.alpha):
            known = self.at_zero()
        part, change = self.take(chosen), self.alpha - known.alpha
        if K is None:
            part.gradient = known.gradient[chosen] - part.ridge * change[chosen]
        else:
            part.gradient = known.gradient[chosen] - K @ change[chosen]
            change[chosen] = 0.0
        moved = np.flatnonzero(change)
        part.gradient -= gram.sums(part.rows, self.rows[moved], change[moved])[0]
        return part

    @property
    def free(self) -> Mask:
        """The variables that are strictly between their bounds."""
        return (self.alpha > self.lower) & (self.alpha < self.upper)

    def survey(self) -> Survey:
        """How far the present point is from the optimum."""
        equalities, point = self.equalities, (self.alpha, self.lower, self.upper)
        if equalities.grouped:
            group = equalities.group[self.rows]
            u = levels = np.array(
                [_level(self.gradient, *point, group, own) for own in range(len(equalities.q))]
            )
            excess = self.gradient - levels[group]
            if len(levels) == 2:  # They are b − r and b + r.
                u = np.array([levels[1] - levels[0], levels[1] + levels[0]]) / 2
        else:
            u = equalities.u
            excess = self.gradient - np.dot(equalities.F[self.rows], u)
        clearances = _clearances(excess, *point)
        return Survey(u, excess, clearances, 2 * max(-float(clearances.min()), equalities.drift))

    def unit(self, survey: Survey) -> float:
        """A typical row's distance from its goal, which is the unit of every rough tolerance."""
        return 1.0 if self.form.plain else max(float(np.abs(survey.excess).mean()), _LEAST_UNIT)

    def block(self, gram: Gram) -> Floats:
        """These variables' own part of K, with the ridge."""
        K = gram.block(self.rows, self.rows)
        K.reshape(-1)[:: len(K) + 1] += self.ridge
        return K

    def for_steps(self, K: Floats) -> Floats:
        """The matrix that `take_steps` needs, from the `block`."""
        equalities = self.equalities
        if equalities.grouped:
            return K
        padded = np.pad(K, (0, 1))
        if equalities.rho:
            F = equalities.F[self.rows].astype(K.dtype)
            padded[:-1, :-1] += equalities.rho * F @ F.T
        return padded

    def take_steps(self, K: Floats, tolerance: float, most: int, run: Run) -> float:
        """Take at most so many SMO steps, and return the violation that is left."""
        equalities, diagonal = self.equalities, K.diagonal().copy()
        end = run.iterations + min(most, run.iterations_left)
        extra = len(K) - len(self)  # The variable with φ = 0, if there is one.
        alpha, lower, upper, group = (
            np.append(values, np.full(extra, last))
            for values, last in (
                (self.alpha, 0.0),
                (self.lower, -np.inf),
                (self.upper, np.inf),
                (equalities.group[self.rows], 0),
            )
        )
        F = equalities.F[self.rows]
        for _ in range(_MOST_UPDATES):
            # Less its level, the gradient is near 0, where float32 has digits to spare.
            u = self.survey().u + equalities.rho * equalities.imbalance
            excess = np.append(self.gradient - np.dot(F, u), np.zeros(extra)).astype(K.dtype)
            accuracy = max(tolerance, equalities.drift / 2)
            steps, violation = pair_steps(
                K, diagonal, excess, alpha, lower, upper, group, accuracy, end - run.iterations
            )
            run.iterations += steps
            if equalities.rho:
                equalities.imbalance += (alpha[: len(self)] - self.alpha) @ F
                equalities.u = u = equalities.u + equalities.rho * equalities.imbalance
            self.alpha, self.gradient = (
                alpha[: len(self)].copy(),
                excess[: len(self)] + np.dot(F, u),
            )
            if equalities.drift <= tolerance or run.iterations >= end:
                break
        return max(violation, equalities.drift)

    def pivot(self, K: Floats, whole: KernelDual, run: Run) -> tuple[Floats, bool]:
        """Solve this part of `whole` by the active-set method. Returns u, and if it converged."""
        F = self.equalities.F
        held = np.bincount(whole.rows, whole.alpha, len(F))
        held[self.rows] = 0.0
        support = np.flatnonzero(held)
        totals = compensated.combine_rows(self.equalities.q, (F[support], -held[support]))
        box = DualSet(self.lower, self.upper, F[self.rows], totals)
        face = KernelFace(K, box.E, self.alpha, self.gradient, self.form.goals[self.rows])
        face.free = self.survey().u
        outcome = pivot(face, box, self.alpha, run, limit=200 + 20 * len(self))
        self.alpha = outcome.multipliers
        return face.free, outcome.converged


class MergedRows:
    """A form's rows with copies merged into one variable and weightless rows left out.

    Copies make the kernel matrix singular, and cost time for nothing.
    """

    def __init__(self, form: StandardForm) -> None:
        self._form = form
        # Two terms are copies if they have the same features, the same sign and the same goal.
        keys = form.points.originals[: form.n_terms]
        if not form.plain:
            keys = first_copies(np.column_stack([keys, form.goals[: form.n_terms]]))
            keys = np.append(keys, np.arange(form.n_terms, form.n))
        self._distinct = DistinctRows(keys, form.y, form.costs)
        self._ridge = np.zeros(form.n) if form.ridge is None else form.ridge
        # Copies share their multiplier in proportion to their costs, or to 1/ridge.
        weights = np.where(form.costs < np.inf, form.costs, 1.0)
        np.divide(1.0, self._ridge, out=weights, where=self._ridge > 0)
        totals = self._distinct.spread(self._distinct.merge(weights))
        self._shares = np.divide(weights, totals, out=np.zeros(form.n), where=totals > 0)

    def start(self, start: Candidate | None) -> tuple[KernelDual, KernelDual | None]:
        """The merged dual at the start, and a copy of it if the start tells its gradient."""
        form, distinct, rows = self._form, self._distinct, self._distinct.rows
        if start is None or start.multipliers is None:
            start = Candidate(form.zero(), form.first_multipliers())
        given, u = start.multipliers, start.classifier.free
        assert given is not None
        if given.any() or form.q.any():
            given = form.dual_set.repair(given)
        costs = distinct.weights
        # Sums of copies must not leave a row a rounding short of its bound.
        short = distinct.merge(given < form.costs) > 0
        a = np.where(short, np.minimum(distinct.merge(given), costs), costs)
        dual = KernelDual.at(form, rows, costs, a, u)
        dual.ridge = (self._ridge * self._shares)[rows]
        if (
            start.margins is None
            or form.linear
            or not np.array_equal(start.classifier.coefficients, form.y * given)
        ):
            return dual, None
        shortfalls = form.goals[rows] - start.margins.values[rows]
        levels = np.dot(form.F[rows], u)
        dual.gradient = form.y[rows] * shortfalls + levels - dual.ridge * dual.alpha
        return dual, dual.take(np.arange(len(dual)))

    def candidate(self, dual: KernelDual, u: Floats, *, converged: bool) -> Candidate:
        """The dual's point as a candidate, with each variable shared among its copies."""
        form, distinct, a = self._form, self._distinct, np.abs(dual.alpha)
        full = distinct.spread(a == distinct.weights) > 0
        multipliers = np.where(full, form.costs, self._shares * distinct.spread(a))
        status = "converged" if converged else "stopped"
        return Candidate(form.classifier(multipliers, u), multipliers, status, settled=converged)
