"""A kernel problem's dual, and the present point in it. steps.py defines the symbols.

The equalities Fᵀα = q are kept in one of two ways.

As a rule the rows fall into one or two *groups* with the same F: all the rows for an intercept, and
those of each sign for a ν problem. The equalities then fix each group's Σα, and a step on a pair
from one group keeps them. That group's Fu is its *threshold*, which for two classes is b.

Otherwise one more α is added, with φ = 0 and no bounds, so that keeping Σα restricts nothing. That
is all that a problem with no intercept needs. The user's constraints are met by the method of
multipliers: the dual is charged u·e + ½ρ‖e‖² for e = Fᵀα − q, and after each solve u gains ρe.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convexsvm.certificate.dual_point import DualSet
from convexsvm.engines.active_set import pivot
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.smo.free_rows import KernelFace, solve_free_rows
from convexsvm.engines.smo.steps import pair_steps
from convexsvm.engines.standard_form import StandardForm
from convexsvm.kernels.gram import Gram
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import DistinctRows, Floats, Indices, Mask, first_copies
from convexsvm.numerics.jit import compiled

# Tuning: the method of multipliers.
_PENALTY = 0.25  # ρ, over a typical Kᵢᵢ.
_MOST_UPDATES = 40  # Of u, on one working set.

# Tuning: if every row is on the margin, tolerances still need a unit.
_LEAST_SPREAD = 0.01  # Beside a typical score.
_LEAST_UNIT = 1e-12

# Correctness: ‖w‖² beside what it would be if its terms did not cancel. A ν problem minimises it.
# Its margin is then within a few thousand roundings of 0, and its scores have few true digits.
VANISHED = 1e-12


class Equalities:
    """Fᵀα = q. A dual shares this with every part that is taken from it.

    Attributes:
        F: For all of the form's rows.
        grouped: Whether the rows fall into groups.
        group: If so, each row's group, and otherwise 0.
        u, imbalance, rho: If not, the present unpenalised variables, Fᵀα − q, and ρ.
    """

    def __init__(self, form: StandardForm, u: Floats, alpha: Floats) -> None:
        self.F, self.q = form.F, form.q
        by_sign = len(form.q) == 2 and form.n == form.n_terms and bool(form.q[0])
        self.grouped = by_sign or (form.only_b and bool(form.F[0, 0]))
        self.group: Indices = (form.y > 0).astype(np.intp) * by_sign
        self.u = u
        self.imbalance = compensated.combine_rows(-form.q, (form.F, alpha))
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
        u: An estimate of the unpenalised variables.
        excess: g − Fu for each variable.
        clearances: How far each is from needing to move. It is negative for those that do.
        violation: Twice the greatest need, which for a group is the violation of steps.py.
    """

    u: Floats
    excess: Floats
    clearances: Floats
    violation: float


@compiled
def _threshold(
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
        cls,
        form: StandardForm,
        rows: Indices,
        lower: Floats,
        upper: Floats,
        alpha: Floats,
        u: Floats,
    ) -> KernelDual:
        """The dual on these rows, at a point whose gradient is yet to be set."""
        equalities = Equalities(form, u, np.bincount(rows, alpha, form.n))
        ridge, gradient = np.zeros((2, len(rows)))
        return cls(form, equalities, rows, lower, upper, ridge, alpha, gradient)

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

    def part_with_gradient(self, chosen: Indices, gram: Gram, known: KernelDual) -> KernelDual:
        """`take`, with the gradient computed afresh, from a point whose gradient is known."""
        part, change = self.take(chosen), self.alpha - known.alpha
        moved = np.flatnonzero(change)
        part.gradient = known.gradient[chosen] - part.ridge * change[chosen]
        part.gradient -= gram.sums(part.rows, self.rows[moved], change[moved])[0]
        return part

    def adopt(self, part: KernelDual, chosen: Indices, gram: Gram) -> float:
        """Move the chosen variables to where a part has taken them, and correct the gradient.

        Returns the flops of that and of the part's own block of K.
        """
        change = part.alpha - self.alpha[chosen]
        others, moved = np.delete(np.arange(len(self)), chosen), np.flatnonzero(change)
        self.gradient[others] -= gram.sums(self.rows[others], part.rows[moved], change[moved])[0]
        self.alpha[chosen], self.gradient[chosen] = part.alpha, part.gradient
        return (len(others) * len(moved) + len(part) ** 2) * gram.entry_cost

    @property
    def free(self) -> Mask:
        """The variables that are strictly between their bounds."""
        return (self.alpha > self.lower) & (self.alpha < self.upper)

    def survey(self) -> Survey:
        """How far the present point is from the optimum."""
        equalities, point = self.equalities, (self.alpha, self.lower, self.upper)
        if equalities.grouped:
            group = equalities.group[self.rows]
            groups = range(len(equalities.q))
            u = thresholds = np.array([_threshold(self.gradient, *point, group, k) for k in groups])
            excess = self.gradient - thresholds[group]
            if len(thresholds) == 2:  # They are b − r and b + r, for a level r.
                u = np.array([thresholds[1] - thresholds[0], thresholds[1] + thresholds[0]]) / 2
        else:
            u = equalities.u
            excess = self.gradient - np.dot(equalities.F[self.rows], u)
        clearances = _clearances(excess, *point)
        return Survey(u, excess, clearances, 2 * max(-float(clearances.min()), equalities.drift))

    def typical_score(self) -> float:
        """The size of w·φ, if margins are not 1."""
        if self.form.plain:
            return 1.0
        return max(float(np.abs(self.at_zero().gradient - self.gradient).mean()), _LEAST_UNIT)

    def unit(self, survey: Survey) -> float:
        """A typical row's distance from its goal, which is the unit of every rough tolerance."""
        if self.form.plain:
            return 1.0
        return max(float(np.abs(survey.excess).mean()), _LEAST_SPREAD * self.typical_score())

    def has_vanished(self, alpha: Floats, squared_norm: float) -> bool:
        """Whether this α, with this ‖w‖², shows that a ν problem has no margin to find."""
        form = self.form
        if not form.q.any() or form.n_pairs or form.n > form.n_terms or form.linear:
            return False
        return bool(squared_norm < VANISHED * (np.abs(alpha) @ form.points.lengths[self.rows]) ** 2)

    def with_lowest(self, ranks: Floats, survey: Survey, kept: Indices, size: int) -> Indices:
        """A working set: those `kept`, and the lowest in rank that can rise, and that can fall."""
        if len(self) <= size:
            return np.arange(len(self))
        rising = np.where(self.free, survey.excess > 0, self.alpha < self.upper)
        falling = ~rising
        rising[kept] = falling[kept] = False
        sides = [rising, falling]
        if len(self.equalities.q) > 1:  # Each sign has its own sum to keep.
            sides = [side & sign for side in sides for sign in (self.upper > 0, self.lower < 0)]
        count = (size - len(kept)) // len(sides)
        entering = [
            rows[np.argpartition(ranks[rows], count)[:count]] if len(rows) > count else rows
            for rows in map(np.flatnonzero, sides)
        ]
        return np.concatenate([kept, np.sort(np.concatenate(entering))])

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
        """Take at most so many pair steps, with any updates of u. Returns the violation left."""
        equalities, diagonal = self.equalities, K.diagonal().copy()
        end = run.iterations + min(most, run.iterations_left)
        extra = len(K) - len(self)
        alpha, lower, upper, group = self._padded(extra)
        F = equalities.F[self.rows]
        for _ in range(_MOST_UPDATES):
            # Less Fu, the gradient is near 0, where float32 has digits to spare.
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

    def take_pivots(self, K: Floats, tolerance: float, most: int, run: Run) -> bool:
        """Take at most so many pivots, and tell if they suffice. K is from `for_steps`; ρ is 0."""
        alpha, lower, upper, group = self._padded(len(K) - len(self))
        thresholds = np.dot(self.equalities.F[self.rows], self.survey().u)
        excess = np.append(self.gradient - thresholds, np.zeros(len(K) - len(self)))
        most = min(most, run.iterations_left)
        pivots = solve_free_rows(K, excess, alpha, lower, upper, group, tolerance, most)
        self.alpha, self.gradient = alpha[: len(self)], excess[: len(self)] + thresholds
        run.iterations += pivots
        return pivots < most

    def _padded(self, extra: int) -> tuple[Floats, Floats, Floats, Indices]:
        """α, its bounds and its groups, with 0 or 1 `extra` variables that have φ = 0."""
        return (
            np.append(self.alpha, np.zeros(extra)),
            np.append(self.lower, np.full(extra, -np.inf)),
            np.append(self.upper, np.full(extra, np.inf)),
            np.append(self.equalities.group[self.rows], np.zeros(extra, np.intp)),
        )

    def pivot(self, K: Floats, run: Run) -> bool:
        """Solve by the active-set method, which takes any equalities. True if it converges."""
        equalities = self.equalities
        F = equalities.F[self.rows]
        totals = compensated.combine_rows(-equalities.imbalance, (F, self.alpha))
        box = DualSet(self.lower, self.upper, F, totals)
        goals, u = self.form.goals[self.rows], self.survey().u
        face = KernelFace(K, F, self.alpha, self.gradient, goals, u)
        outcome = pivot(face, box, self.alpha, run, limit=200 + 20 * len(self))
        self.alpha, equalities.u = outcome.multipliers, face.u
        self.gradient = face.shortfalls(self.alpha, None)[0] + np.dot(F, face.u)
        equalities.imbalance = box.imbalance(self.alpha)[0]
        return outcome.converged


class MergedRows:
    """A form's rows with copies merged into one variable and weightless rows left out.

    Copies make the kernel matrix singular, and cost time for nothing. They have the same point and
    the same y·t. If nothing else depends on y, they may have either sign: the two terms of a
    regression's row are copies if ε = 0.
    """

    def __init__(self, form: StandardForm) -> None:
        self._form = form
        keys, signs = form.points.originals[: form.n_terms], form.y
        if not form.plain:
            keys = first_copies(np.column_stack([keys, (form.y * form.goals)[: form.n_terms]]))
            keys = np.append(keys, np.arange(form.n_terms, form.n))
            signs = np.ones(form.n) if form.only_b and form.ridge is None else signs
        self._distinct = DistinctRows(keys, signs, form.costs)
        self._ridge = np.zeros(form.n) if form.ridge is None else form.ridge
        # Copies of one sign share their multiplier in proportion to their costs, or to 1/ridge.
        weights = np.where(form.costs < np.inf, form.costs, 1.0)
        np.divide(1.0, self._ridge, out=weights, where=self._ridge > 0)
        totals = self._spread(*self._by_sign(weights))
        self._shares = np.divide(weights, totals, out=np.zeros(form.n), where=totals > 0)

    def _by_sign(self, values: Floats | Mask) -> tuple[Floats, Floats]:
        """Each variable's sums over its copies with y = −1, and with y = +1."""
        plus, merge = self._form.y > 0, self._distinct.merge
        return merge(np.where(plus, 0.0, values)), merge(np.where(plus, values, 0.0))

    def _spread(self, minus: Floats | Mask, plus: Floats | Mask) -> Floats:
        """For each row, its variable's value for its own sign."""
        return np.where(self._form.y > 0, *map(self._distinct.spread, (plus, minus)))

    def start(self, start: Candidate | None) -> tuple[KernelDual, KernelDual | None]:
        """The merged dual at the start, and at its model's point if the gradient there is known."""
        form, rows = self._form, self._distinct.rows
        if start is None or start.multipliers is None:
            start = Candidate(form.zero(), form.first_multipliers())
        given, u = start.multipliers, start.classifier.u
        assert given is not None
        if given.any() or form.q.any():
            given = form.dual_set.repair(given)
        costs = np.array(self._by_sign(form.costs))
        # Sums of copies must not leave a row a rounding short of its bound.
        short = np.array(self._by_sign(given < form.costs)) > 0
        minus, plus = np.where(short, np.minimum(self._by_sign(given), costs), costs)
        dual = KernelDual.at(form, rows, -costs[0] + 0.0, costs[1], plus - minus, u)
        dual.ridge = (self._ridge * self._shares)[rows]
        if start.margins is None or form.linear:
            return dual, None
        shortfalls = form.goals[rows] - start.margins.values[rows]
        scored = self._distinct.merge(start.classifier.coefficients)
        if np.abs(start.classifier.coefficients[form.costs == 0]).any():
            return dual, None
        gradient = form.y[rows] * shortfalls + np.dot(form.F[rows], u) - dual.ridge * scored
        return dual, replace(dual, alpha=scored, gradient=gradient)

    def candidate(self, dual: KernelDual, u: Floats, status: str) -> Candidate:
        """The dual's point as a candidate, with each variable shared among its copies."""
        form, alpha = self._form, dual.alpha
        full = self._spread(alpha == dual.lower, alpha == dual.upper) > 0
        sizes = np.maximum(self._spread(-alpha, alpha), 0.0)
        multipliers = np.where(full, form.costs, self._shares * sizes)
        model = form.classifier(multipliers, u)
        return Candidate(model, multipliers, status, settled=status != "stopped")
