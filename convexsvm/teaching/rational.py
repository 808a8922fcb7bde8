"""`rational`: the optimum of a small problem in fractions, by an active-set method for the dual.

Problem
    minimise ½αᵀKα − y·α subject to 0 ≤ aᵢ ≤ cᵢ, and to Σαᵢ = 0 if there is an intercept.

Symbols
    αᵢ = yᵢaᵢ   the signed multiplier. A row is *free* if aᵢ lies strictly inside its bounds
    cᵢ          the row's cost. A hard margin has no upper bounds
    basis       free rows whose KKT matrix is non-singular. Their *face* is the set of feasible α in
                which the other rows keep their values
    spare       a free row outside the basis. Only the start can have any
    rᵢ          the residual yᵢ − (Kα)ᵢ, which is the b that would put row i on the margin

Steps
    1. Make the start satisfy Σαᵢ = 0, and take independent free rows as the basis.
    2. Solve the KKT system of the basis, and move towards its solution. If a row reaches a bound on
       the way, drop it from the basis and repeat.
    3. Now rᵢ = b throughout the basis. Of the rows whose αᵢ can move in the direction of rᵢ − b,
       choose the one with the largest |rᵢ − b|.
    4. Add it to the basis. Move its αᵢ, with the other rows of the basis staying on the margin, to
       the least objective or the first bound. If there is neither, the data are not separable.
       Go to step 2.

Stopping rule
    Step 3 finds no row, so the KKT conditions hold exactly. The basis is strictly inside its
    bounds, so a violating row always has room to enter, and the objective falls. Every round ends
    at the minimiser of a face, so no face comes twice: degenerate data cannot make it cycle.

Arithmetic
    Every number is a fraction, so there is no tolerance, and each system is solved afresh. The
    start is a floating-point solution, which leaves few pivots to make.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.certificate.judge import NOT_UNIQUE, Support, has_other_multipliers
from convexsvm.display import html_facts
from convexsvm.errors import ConvexSVMError, InputError, NotSeparableError
from convexsvm.numerics.arrays import Mask, read_only
from convexsvm.numerics.exact import independent_columns
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.svm import Problem
from convexsvm.programs.catalogue import Scale
from convexsvm.teaching.document import fraction_text, shortened
from convexsvm.teaching.exact import (
    Exact,
    ExactData,
    as_fraction,
    as_fractions,
    digits_in,
    exact_data,
    in_flint,
    multiplier_by,
    over_one_denominator,
    solved,
)

_MOST_DIGITS = 25_000  # For the rows on the margin times the digits of a kernel value.


class ActiveSet:
    """The state of the method: α, the basis, and the number of steps so far.

    Numbers are FLINT's fractions, and `0 * x` makes a zero of that type.
    """

    def __init__(self, data: ExactData, start: Exact) -> None:
        """Start from any multipliers a within their bounds."""
        self.data, self.y = data, data.y
        self.times_K = multiplier_by(data.K, data.K_denominator)
        self.alpha = data.y * in_flint(start)
        self.costs = None if data.costs is None else in_flint(data.costs)
        self.digits = digits_in(data.K)
        self.pivots = 0
        self.basis: list[int] = []

    def run(self) -> tuple[Any, Any]:
        """Move α to the optimum. Returns the least and the greatest optimal b."""
        self._balance()
        self._choose_basis()
        while True:
            self._minimise_on_face()
            residuals = self.y - self.times_K(self.alpha)
            if (entering := self._entering(residuals)) is None:
                break
            self._enter(*entering, residuals)
        if not self.data.intercept:
            return tuple(in_flint([0, 0]))
        return residuals[self._can_move(1)].max(), residuals[self._can_move(-1)].min()

    def with_same_support(self) -> Iterator[Exact]:
        """Vectors α with the support of a nearly optimal start, the simplest first.

        The multipliers of the spare rows are rounded to short decimals, and those of the basis are
        then solved for. Any of the results may fail to be optimal, so the caller must check.
        """
        self._choose_basis()
        if not (spare := self._spare_rows()):
            return
        values = self.alpha[spare].astype(float)
        size = Fraction(10) ** math.ceil(math.log10(np.abs(values).max()))
        for step in (size / 10**digits for digits in (1, 2, 4, 8, 16)):
            rounded = self.alpha.copy()
            rounded[spare] = in_flint([round(Fraction(value) / step) * step for value in values])
            yield self._with_basis_solved(rounded, self.y)

    def _can_move(self, sign: int) -> Mask:
        """The rows whose α has room to move in the direction of this sign."""
        a = self.y * self.alpha
        return np.asarray(np.where(self.y == sign, self.costs is None or a < self.costs, a > 0))

    def _free(self) -> Mask:
        return self._can_move(1) & self._can_move(-1)

    def _spare_rows(self) -> list[int]:
        return [row for row in np.flatnonzero(self._free()).tolist() if row not in self.basis]

    def _balance(self) -> None:
        """Step 1: make Σα = 0, by moving the free rows if they suffice, or else others too."""
        excess = self.alpha.sum() if self.data.intercept else 0
        for row in [*np.flatnonzero(self._free()), *np.flatnonzero(self.y * excess > 0)]:
            a = max(self.y[row] * (self.alpha[row] - excess), 0 * self.alpha[row])
            moved = self.y[row] * (a if self.costs is None else min(a, self.costs[row]))
            excess += moved - self.alpha[row]
            self.alpha[row] = moved

    def _choose_basis(self) -> None:
        free = np.flatnonzero(self._free())
        gram = self.data.K[np.ix_(free, free)] + int(self.data.intercept)  # Of the (φ(x), 1).
        self.basis = free[independent_columns(gram)].tolist()

    def _with_basis_solved(self, alpha: Exact, target: Exact) -> Exact:
        """This α, with the basis's entries solved for: Kα + b = target there, and Σα = 0."""
        basis, size = self.basis, len(self.basis)
        if size * self.digits > _MOST_DIGITS:
            raise InputError(
                f"With {size} rows on the margin and kernel values of {self.digits} digits, the "
                f"fractions would have about {size * self.digits:,} digits, and rational takes "
                f"{_MOST_DIGITS:,}. Round the data to fewer decimals, or use fewer rows."
            )
        alpha = alpha.copy()
        alpha[basis] = 0
        matrix = self.data.K[np.ix_(basis, basis)]
        right = (target - self.times_K(alpha))[basis] * self.data.K_denominator
        if self.data.intercept and basis:
            ones = np.ones((1, size), object)
            matrix = np.block([[matrix, ones.T], [ones, np.zeros((1, 1), object)]])
            right = np.append(right, -alpha.sum())
        alpha[basis] = solved(matrix, right)[:size] if basis else []
        return alpha

    def _minimise_on_face(self) -> None:
        """Step 2: move to the minimiser of the face, dropping rows that reach a bound."""
        while (
            self.basis
            and self._step(self._with_basis_solved(self.alpha, self.y) - self.alpha, 1) < 1
        ):
            self.pivots += 1

    def _entering(self, residuals: Exact) -> tuple[int, int] | None:
        """Step 3: choose a row and the sign of its α's move, or return None at the optimum."""
        rising, falling = np.flatnonzero(self._can_move(1)), np.flatnonzero(self._can_move(-1))
        spare = self._spare_rows()
        if self.data.intercept and not self.basis:
            # Σα = 0 lets no row move alone, so take a partner that has room to move the other way.
            up = rising[np.argmax(residuals[rising])]
            down = falling[np.argmin(residuals[falling])]
            self.basis = [spare.pop() if spare else int(up)]
            if not self._free().any():
                return (int(down), -1) if residuals[up] > residuals[down] else None
        # rᵢ − b is the rate at which the objective falls as αᵢ rises.
        slopes = residuals - residuals[self.basis[0]] if self.data.intercept else residuals
        # Each spare row enters once, even if it is on the margin, so that no floating-point digits
        # stay in the answer.
        violating = spare or [*rising[slopes[rising] > 0], *falling[slopes[falling] < 0]]
        if not violating:
            return None
        row = int(max(violating, key=lambda row: abs(slopes[row])))
        if slopes[row] == 0:
            return row, -int(self.y[row])  # Towards a = 0.
        return row, 1 if slopes[row] > 0 else -1

    def _enter(self, row: int, sign: int, residuals: Exact) -> None:
        """Step 4: move one row's α, with the basis following so as to stay on the margin."""
        direction = 0 * self.alpha
        direction[row] += sign
        direction = self._with_basis_solved(direction, 0 * direction)
        self.basis.append(row)
        moving = direction[self.basis]
        curvature = moving @ self.times_K(direction)[self.basis]
        self._step(direction, moving @ residuals[self.basis] / curvature if curvature else None)
        self.pivots += 1

    def _step(self, direction: Exact, length: Any) -> Any:
        """Move α by `length`, or to the first bound, where a row leaves the basis.

        A length of None has no limit. Returns the length that was taken.
        """
        lengths = [] if length is None else [length]
        for row in self.basis:
            a, rate = self.y[row] * self.alpha[row], self.y[row] * direction[row]
            if rate < 0:
                lengths.append(-a / rate)
            elif rate > 0 and self.costs is not None:
                lengths.append((self.costs[row] - a) / rate)
        if not lengths:  # The dual is unbounded along a ray, which is a witness.
            u = np.abs(direction)
            total = 2 if self.data.intercept else 1  # It sums to 1 in each class, or overall.
            raise NotSeparableError(read_only((u * total / u.sum()).astype(float)), 0.0)
        self.alpha = self.alpha + min(lengths) * direction
        free = self._free()
        self.basis = [row for row in self.basis if free[row]]
        return min(lengths)


Fractions = tuple[Fraction, ...]


@dataclass(frozen=True, eq=False, repr=False)
class RationalSolution:
    """An optimum with no rounding. Numbers are Fractions, on the scales of `Solution`.

    Attributes:
        problem: What was solved.
        objective: The mean hinge loss plus λ‖w‖² for a soft margin, and ‖w‖² for a hard one.
        gap: The objective less the dual's value at `alpha`, which is exactly 0.
        b: The intercept: the middle of `b_interval`.
        b_interval: All the optimal b.
        alpha: One for each row, with its label's sign. Where α is not unique, this keeps the
            support vectors of the floating-point solution if it can.
        multipliers: Those of the margin constraints in the `slack` or `min_norm` form.
        margins: yᵢf(xᵢ) for each row.
        slack: max(0, 1 − margin) for each row.
        pivots: How many exact steps added a row to the basis of free rows, or dropped one.
    """

    problem: Problem
    objective: Fraction
    gap: Fraction
    b: Fraction
    b_interval: tuple[Fraction, Fraction]
    alpha: Fractions
    multipliers: Fractions
    margins: Fractions
    slack: Fractions
    pivots: int
    _w: Fractions | None
    _data: ExactData

    @property
    def w(self) -> Fractions:
        """One for each feature. Only the linear kernel has it."""
        if self._w is None:
            raise AttributeError("Only the linear kernel has an explicit w. Use alpha instead.")
        return self._w

    @property
    def support(self) -> tuple[int, ...]:
        """The support vectors: the rows whose α is not 0."""
        return tuple(row for row, alpha in enumerate(self.alpha) if alpha)

    @property
    def _support(self) -> Support:
        """As `Solution.support`, but decided with no tolerance."""
        weighted, margins = self._data.weights > 0, np.array(self.margins)
        sets = np.array(self.alpha) != 0, weighted & (margins == 1), weighted & (margins < 1)
        indices, on_margin, violators = map(np.flatnonzero, sets)
        return Support(indices, on_margin, violators, dense=False)

    @property
    def notes(self) -> tuple[str, ...]:
        """A statement that α is not unique, if it is not."""
        a = np.abs(np.array(self.alpha, float))
        others = has_other_multipliers(self.problem._form, a, self._support.on_margin)
        return (NOT_UNIQUE,) if others else ()

    def _facts(self) -> list[tuple[str, str]]:
        """Each objective stands beside the multipliers of its own scale."""

        def write(value: Fraction) -> str:
            return fraction_text(value, 20)

        def listed(values: Fractions) -> str:
            return f"({', '.join(shortened(values, write, 12))})"

        model = [] if self._w is None else [f"w={listed(self._w)}"]
        model.append(f"b={write(self.b)}")
        if self.b != self.b_interval[0]:
            model.append(f"b_interval={listed(self.b_interval)}")
        textbook = Scale("textbook", self._data.scale).from_mean(self.objective)
        mean = f"objective={write(self.objective)}, multipliers={listed(self.multipliers)}"
        return [
            ("model", ", ".join([*model, f"gap={write(self.gap)}"])),
            ("mean scale", mean),
            ("textbook scale", f"the optimum is {write(textbook)}, alpha={listed(self.alpha)}"),
            *(("note", note) for note in self.notes),
        ]

    def __repr__(self) -> str:
        (_, model), *others = self._facts()
        return "\n".join([f"RationalSolution({model})", *(": ".join(fact) for fact in others)])

    def _repr_html_(self) -> str:
        return html_facts("RationalSolution", self._facts())


def rational(solution: Solution | Problem) -> RationalSolution:
    """Find the optimum in fractions, and verify every KKT condition with no rounding.

    It takes the hinge or a hard margin, with the ℓ₂ penalty, no constraints, and a linear,
    polynomial or precomputed kernel. A float counts as the decimal that it prints as, so 0.1 is
    1/10. Whichever of C and λ was given is the exact one.

    The limits are 500 rows, 100 features, kernel values of 1,000 digits, and answers of about
    25,000 digits. Long fractions print as ≈ and a decimal. Python refuses to print an integer of
    over 4,300 digits, so use `float` on such a field.

    Args:
        solution: Its active set is only the starting point, so it may have any status. A
            `HardSVM` or a `SoftSVM` is solved first.

    Raises:
        InputError: The problem is of another kind or too large, or its kernel matrix is not
            exactly positive semidefinite, as `X @ X.T` in floats seldom is, or is so nearly
            singular that the test would take minutes.
        NotSeparableError: The margin is hard, and the data as written are not separable.
    """
    if not isinstance(solution, Solution | Problem):
        raise InputError(f"Expected an SVM or its Solution, not {type(solution).__name__}.")
    problem = solution.problem if isinstance(solution, Solution) else solution
    with using_threads():
        data = exact_data(problem)
        start = _starting_point(problem, data, solution)
    method = ActiveSet(data, start)
    low, high = method.run()
    alpha, b = method.alpha, (low + high) / 2
    if ((alpha != 0) != (start != 0)).any():  # Pivoting drops dependent rows, which `solve` keeps.
        for other in ActiveSet(data, start).with_same_support():
            same_rows = ((other != 0) == (start != 0)).all()
            if same_rows and _gap(data, other, method.times_K(other), b) == 0:
                alpha = other
                break
    scores = method.times_K(alpha)
    gap = _gap(data, alpha, scores, low)
    if gap != 0 or _gap(data, alpha, scores, high) != 0:  # The b between are then optimal too.
        raise ConvexSVMError("The exact answer fails the KKT conditions. This is a bug.")
    margins = data.y * (scores + b)
    optimum = data.y @ alpha - alpha @ scores / 2
    (scale,) = in_flint([data.scale])
    objective, gap, b, low, high = as_fractions([scale * optimum, gap, b, low, high])
    w = multiplier_by(*over_one_denominator(data.X.T))(alpha) if problem._form.linear else None
    return RationalSolution(
        problem=problem,
        objective=objective,
        gap=gap,
        b=b,
        b_interval=(low, high),
        alpha=as_fractions(alpha),
        multipliers=as_fractions(scale * np.abs(alpha)),
        margins=as_fractions(margins),
        slack=as_fractions(np.maximum(1 - margins, 0)),
        pivots=method.pivots,
        _w=None if w is None else as_fractions(w),
        _data=data,
    )


def _gap(data: ExactData, alpha: Exact, scores: Exact, b: Any) -> Any:
    """The primal objective less the dual one, or None unless both are feasible. The scores are Kα.

    With the margins m and slacks ξ, it is Σaᵢ(mᵢ − 1 + ξᵢ) + Σ(cᵢ − aᵢ)ξᵢ. No term is negative, so
    it is 0 exactly when complementary slackness holds, and with it every KKT condition.
    """
    a, slack = data.y * alpha, np.maximum(1 - data.y * (scores + b), 0)
    if (a < 0).any() or (alpha.sum() if data.intercept else b) != 0:
        return None
    if data.costs is None:
        return None if slack.any() else alpha @ scores - a.sum()
    costs = in_flint(data.costs)
    return None if (a > costs).any() else alpha @ scores + costs @ slack - a.sum()


def _starting_point(problem: Problem, data: ExactData, given: Solution | Problem) -> Exact:
    """Multipliers within their bounds, from floating point, where pivots cost far less."""
    solved_already = isinstance(given, Solution) and given.status == "optimal"
    try:
        solution: Any = given if solved_already else solve_quietly(problem, Options())
        floats = np.abs(solution.alpha)
    except NotSeparableError:  # The floats are inseparable, but the decimals may not be.
        floats = np.zeros(problem.n_samples)
    a = np.array(list(map(as_fraction, floats)), object)
    if data.costs is None:
        return a
    at_bound = floats >= (1 - 1e-12) * problem._form.costs
    return np.where(at_bound, data.costs, np.minimum(a, data.costs))
