"""The optimum of a small problem, in fractions."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.certificate.support import NOT_UNIQUE, has_other_multipliers
from convexsvm.common.tables import html_facts
from convexsvm.errors import ConvexSVMError, InputError, NotSeparableError
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.options import Options
from convexsvm.problem.convention import Scale
from convexsvm.problem.svm import Problem, form_of
from convexsvm.solution.result import Solution
from convexsvm.teaching.exact.algebra import (
    Exact,
    as_fractions,
    in_flint,
    is_semidefinite,
    multiplier_by,
    over_one_denominator,
)
from convexsvm.teaching.exact.data import ExactData, as_fraction, exact_data
from convexsvm.teaching.exact.pivoting import ActiveSet
from convexsvm.teaching.explanation.numerals import fraction_text, shortened

Fractions = tuple[Fraction, ...]


@dataclass(frozen=True, eq=False, repr=False)
class RationalSolution:
    """An optimum with no rounding. Numbers are Fractions, on the scales of `Solution`.

    Attributes:
        problem: What was solved.
        objective: P for a soft margin, and ‖w‖² for a hard one.
        gap: The objective less the dual's value at `alpha`, which is exactly 0.
        b: The intercept: the middle of `b_interval`.
        b_interval: All the optimal b.
        alpha: One for each row, with its label's sign. Where α is not unique, this is one with
            the support vectors of the floating-point solution.
        multipliers: Those of the margin constraints in the `slack` or `min_norm` form.
        margins: yᵢf(xᵢ) for each row.
        slack: max(0, 1 − margin) for each row.
        pivots: How many exact steps changed the floating-point active set.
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
    def notes(self) -> tuple[str, ...]:
        """A statement that α is not unique, if it is not."""
        on_margin = np.flatnonzero((np.array(self.margins) == 1) & (self._data.weights > 0))
        a = np.abs(np.array(self.alpha, float))
        others = has_other_multipliers(form_of(self.problem), a, on_margin)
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


def data_of(solution: RationalSolution) -> ExactData:
    """The problem's data in fractions, for which the solution is exact."""
    return solution._data


def rational(solution: Solution | Problem) -> RationalSolution:
    """Find the optimum in fractions, and verify every KKT condition with no rounding.

    It takes the hinge or a hard margin, with the ℓ₂ penalty and a linear, polynomial or
    precomputed kernel. A float counts as the decimal that it prints as, so 0.1 is 1/10.

    The limits are 500 rows, 100 features, and fractions of about 25,000 digits.

    Args:
        solution: Its active set is only the starting point, so it may have any status. A
            `HardSVM` or a `SoftSVM` is solved first.

    Raises:
        InputError: The problem is of another kind or too large, or its kernel matrix is not
            exactly positive semidefinite.
        NotSeparableError: The margin is hard, and the data as written are not separable.
    """
    if not isinstance(solution, Solution | Problem):
        raise InputError(f"Expected an SVM or its Solution, not {type(solution).__name__}.")
    problem = solution.problem if isinstance(solution, Solution) else solution
    data = exact_data(problem)
    with using_threads():
        _refuse_indefinite(problem, data)
        start = _starting_point(problem, data, _best_alpha(problem, solution))
    method = ActiveSet(data, start)
    low, high = method.run()
    alpha, b = method.alpha, (low + high) / 2
    if ((alpha != 0) != (start != 0)).any():  # Pivoting drops dependent rows, which `solve` keeps.
        for other in ActiveSet(data, start).on_same_rows():
            same_rows = ((other != 0) == (start != 0)).all()
            if same_rows and not failed_conditions(data, other, method.times_K(other), b):
                alpha = other
                break
    scores = method.times_K(alpha)
    margins = data.y * (scores + b)
    slack = np.maximum(1 - margins, 0)
    half_square = alpha @ scores / 2
    primal = half_square + (0 if data.costs is None else in_flint(data.costs) @ slack)
    gap = primal - (data.y @ alpha - half_square)
    failures = [name for end in {low, high} for name in failed_conditions(data, alpha, scores, end)]
    if failures or gap:
        raise ConvexSVMError(f"The exact answer fails {failures or 'P = D'}. This is a bug.")
    (scale,) = in_flint([data.scale])
    objective, gap, b, low, high = as_fractions([scale * primal, gap, b, low, high])
    w = multiplier_by(*over_one_denominator(data.X.T))(alpha) if data.linear else None
    return RationalSolution(
        problem=problem,
        objective=objective,
        gap=gap,
        b=b,
        b_interval=(low, high),
        alpha=as_fractions(alpha),
        multipliers=as_fractions(scale * np.abs(alpha)),
        margins=as_fractions(margins),
        slack=as_fractions(slack),
        pivots=method.pivots,
        _w=None if w is None else as_fractions(w),
        _data=data,
    )


def failed_conditions(data: ExactData, alpha: Exact, scores: Exact, b: Any) -> list[str]:
    """The KKT conditions that fail at α and b, whatever found them. The scores are Kα."""
    a, margins = data.y * alpha, data.y * (scores + b)
    conditions = {
        "stationarity in b": alpha.sum() == 0 if data.intercept else b == 0,
        "a ≥ 0": a >= 0,
        "a(m − 1 + ξ) = 0": (a == 0) | (margins <= 1),
    }
    if data.costs is None:
        conditions["m ≥ 1"] = margins >= 1
    else:
        costs = in_flint(data.costs)
        conditions |= {"a ≤ Cs": a <= costs, "(Cs − a)ξ = 0": (a == costs) | (margins >= 1)}
    return [name for name, holds in conditions.items() if not np.all(holds)]


def _refuse_indefinite(problem: Problem, data: ExactData) -> None:
    if problem.kernel.known_semidefinite:
        return
    counted = np.flatnonzero(data.weights)
    semidefinite = is_semidefinite(data.K[np.ix_(counted, counted)])
    if semidefinite is None:
        raise InputError(
            "The kernel matrix is singular or nearly so, and too large to prove semidefinite. "
            "Use the linear or polynomial kernel itself, or fewer rows."
        )
    if not semidefinite:
        raise InputError(
            "Read exactly, the kernel matrix is not positive semidefinite, so the KKT conditions "
            "would prove nothing. Rounding does this to a matrix that is singular or nearly so. "
            "Use the linear or polynomial kernel itself, compute the matrix in Fractions, or add "
            "a little to its diagonal."
        )


def _best_alpha(problem: Problem, given: Solution | Problem) -> Floats:
    """Pivots cost far less in floating point, so an unfinished solve is finished there first."""
    if isinstance(given, Solution) and given.status == "optimal":
        return given.alpha
    try:
        return solve_quietly(problem, Options()).alpha
    except NotSeparableError:  # That holds only to rounding.
        return np.zeros(problem.n_samples)


def _starting_point(problem: Problem, data: ExactData, alpha: Floats) -> Exact:
    a = np.array([as_fraction(size) for size in np.abs(alpha)], object)
    if data.costs is None:
        return a
    at_bound = np.abs(alpha) >= (1 - 1e-12) * form_of(problem).costs
    return np.where(at_bound, data.costs, np.minimum(a, data.costs))
