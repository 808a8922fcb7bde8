"""Every optimum of a problem, from one that is certified.

In a convex problem any optimal model and any optimal multipliers meet the KKT conditions together.
So one model marks out all optimal multipliers: those that rebuild its w, and that complementary
slackness allows. They form a polytope.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, optimize

from convexsvm.api import solve_quietly
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics.arrays import Floats, Mask, to_dense
from convexsvm.pipeline.options import Options
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, form_of
from convexsvm.solution.result import Solution, verdict_of

NOISE = 1e-10
"""What rounding may leave of a 0, relative to the numbers around it."""


class WrongAnswer(Exception):
    """Its message names the condition that fails."""


@dataclass(frozen=True, eq=False)
class Optima:
    """The optima that are still in question.

    Attributes:
        solution: One optimum.
        tol: The error that an answer may have, beside the size of the whole answer.
        shifts: The least and the most that can be added to its b.
        multipliers: Its multipliers: a for each row, and then ν for each constraint.
        lower: The least that each multiplier can be.
        upper: The most.
        convention: The scale that the question asks for, as in `check`.
        w: The w that was given, where the optimal one may not be unique.
    """

    solution: Solution
    tol: float
    shifts: tuple[float, float]
    multipliers: Floats
    lower: Floats
    upper: Floats
    convention: str | None = None
    w: Floats | None = None

    @property
    def form(self) -> Form:
        return form_of(self.solution.problem)

    @cached_property
    def units(self) -> Floats:
        """The size of each multiplier's kind, beside which a small one is rounding."""
        form = self.form
        affine = self.form.affine.densified()
        sizes = np.abs(self.multipliers)
        rows = sizes[: form.n].max() or 1.0
        # A constraint's multiplier has the size at which it adds as much to w as a row's does.
        row_effect = rows * (form.column_magnitudes.max() or 1.0) if affine else 0.0
        lengths = np.abs(affine.G).max(axis=1, initial=0.0)
        limits = np.where(lengths > 0, row_effect / np.where(lengths == 0, 1.0, lengths), rows)
        return np.concatenate([np.full(form.n, rows), np.maximum(limits, sizes[form.n :])])

    def shifted_within(self, least: float, most: float) -> Optima | None:
        least, most = max(least, self.shifts[0]), min(most, self.shifts[1])
        return replace(self, shifts=(least, most)) if least <= most else None

    def near(self, positions: slice, values: Floats) -> Optima | None:
        """Those with these values for some of the multipliers."""
        lower, upper = self.lower.copy(), self.upper.copy()
        room = self.tol * self.units[positions]
        lower[positions], upper[positions] = values - room, values + room
        return self.within(lower, upper)

    def within(self, lower: Floats, upper: Floats) -> Optima | None:
        """Those whose multipliers lie between these bounds, or None if there is none."""
        lower, upper = np.maximum(lower, self.lower), np.minimum(upper, self.upper)
        if (lower > upper).any():
            return None
        below, above = ((ends - self.multipliers) / self.units for ends in (lower, upper))
        if (below > 0).any() or (above < 0).any():
            movable = self.lower < self.upper
            if not _can_move(self._free_directions(movable), below[movable], above[movable]):
                return None
        return replace(self, lower=lower, upper=upper)

    def _free_directions(self, movable: Mask) -> Floats:
        """A basis of the changes to these multipliers that leave w and the balance as they are."""
        form = self.form
        affine = self.form.affine.densified()
        rows = np.flatnonzero(movable[: form.n])
        limits = movable[form.n :]
        on_w = to_dense(form.X[rows]).T if form.linear else form.gram().block(rows, rows)
        effects = np.vstack([on_w * form.y[rows], form.E[rows].T])
        G = affine.G if form.linear else np.zeros((len(affine), len(rows)))
        effects = np.hstack([effects, -np.column_stack([G, affine.H])[limits].T])
        effects *= self.units[movable]
        sizes = np.abs(effects).max(axis=1, keepdims=True)
        return np.asarray(
            linalg.null_space(effects / np.where(sizes == 0, 1.0, sizes), rcond=1e-13)
        )


Judge = Callable[[Optima, Any], Optima]
"""Narrows the optima to those that an answer describes, or raises `WrongAnswer`."""


def objective_in(form: Form, convention: str) -> str:
    """The objective of a convention, in words."""
    if convention == "textbook":
        return "½‖w‖²" if form.hard else "½‖w‖² + CΣξ"
    return "‖w‖², not halved" if form.hard else "the mean loss plus λ times the penalty"


def _can_move(directions: Floats, below: Floats, above: Floats) -> bool:
    if directions.shape[1] == 0:
        return False
    scale = 1e4  # It puts HiGHS's own tolerance, which is 1e-7, below our noise.
    limits = optimize.LinearConstraint(directions, scale * below, scale * above)
    free = optimize.Bounds(-np.inf, np.inf)
    return bool(
        optimize.milp(np.zeros(directions.shape[1]), constraints=limits, bounds=free).success
    )


def find_optima(problem: Problem, convention: str | None) -> Optima | None:
    """None if the classes are not separable."""
    form = form_of(problem)
    try:
        # A gap of 1e-9 would settle the w of a smooth loss to only five digits.
        solution = solve_quietly(problem, Options(tol=1e-15 if form.smooth else 1e-9))
    except NotSeparableError:
        return None
    if not solution.certificate.proves(1e-9):
        raise InputError(
            "The optimum of this problem cannot be certified, so no answer can be checked against "
            "it. Scale X, or lower C."
        )
    multipliers = verdict_of(solution).multipliers
    lower, upper = _complementary_bounds(form, solution, multipliers)
    shifts = (solution.b_interval[0] - solution.b, solution.b_interval[1] - solution.b)
    return Optima(solution, NOISE, shifts, multipliers, lower, upper, convention)


def _complementary_bounds(
    form: Form, solution: Solution, multipliers: Floats
) -> tuple[Floats, Floats]:
    """A multiplier is free only at a kink of the loss, or on a constraint that holds exactly."""
    lower, upper = multipliers.copy(), multipliers.copy()
    if not form.smooth:
        margins = solution.margins.copy()
        margins[solution.support.on_margin] = form.corner
        after, before = (-form.loss.subgradient(margins + step) for step in (NOISE, -NOISE))
        rows = np.flatnonzero(after < before)
        costs = form.costs[rows]
        lower[rows] = np.minimum(np.where(after[rows], costs, 0.0) * after[rows], lower[rows])
        upper[rows] = np.maximum(costs * before[rows], upper[rows])
    if affine := form.affine.densified():
        w = solution.w if form.linear else np.zeros(0)
        free = np.append(verdict_of(solution).classifier.extra, solution.b)
        terms = np.column_stack([affine.G * w, affine.H * free, -affine.h])
        size = np.abs(affine.G).sum(axis=1) * np.abs(w).max(initial=0.0)
        size += np.abs(affine.H).sum(axis=1)
        tight = np.abs(terms.sum(axis=1)) <= NOISE * (np.abs(terms).sum(axis=1) + size)
        active = form.n + np.flatnonzero(tight)
        lower[active] = np.where(affine.equality[tight], -np.inf, 0.0)
        upper[active] = np.inf
    return lower, upper
