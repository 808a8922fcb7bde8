"""A `Form` brought to its *standard form*, which is all that the fast engines know.

That is a `Form` too (problem/form.py), with no constraints and with margins of about 1. The engines
call yⱼ(w·φⱼ + Fⱼ·u) row j's margin mⱼ, and tⱼ − mⱼ its *shortfall*. With the hinge, the problem is

    minimise ½‖w‖² + q·u + Σ cⱼ·max(0, tⱼ − mⱼ),

and its dual, in the multipliers a and αⱼ = yⱼaⱼ, is

    maximise t·a − ½‖Σαⱼφⱼ‖²   subject to   0 ≤ a ≤ c  and  Fᵀα = q.

The two-class SVM has t = 1, u = b, F = 1 and q = 0. Four things bring a problem to this form:

- The loss's corner moves into the goals.
- A user's constraint G·w + H·u ≤ h is a row with φ = −G, F = −H, t = −h and an infinite cost. With
  a kernel, φ is a combination of the anchors' points. An equality is two such rows.
- A squared hinge c·max(0, t − m)² has no upper bound on a, and subtracts ½ra² from the dual, where
  r = 1/2c is its *ridge*. So it is a row of infinite cost whose margin gains r·a.
- The hinge has no scale of its own, so everything is divided by a typical margin. That divisor and
  those of the constraints are powers of two, which round nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from convexsvm.certificate.dual_point import DualSet
from convexsvm.certificate.primal_point import room_of
from convexsvm.engines.base import Candidate, Run
from convexsvm.kernels.gram import CombinedGram, Gram, combine
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    is_dense,
    power_of_two,
    scale_columns,
    squared_row_norms,
    stack_columns,
    stack_rows,
    to_dense,
)
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import ExactGoals, Form, Unpenalised
from convexsvm.problem.losses import Shortfall
from convexsvm.problem.points import Points

Result = TypeVar("Result", Candidate, Candidate | None)


@dataclass(frozen=True, eq=False, kw_only=True)
class StandardForm(Form):
    """The rows of the header: first a problem's terms, and then its constraints.

    With a kernel, `points` holds only those of the terms.

    Attributes:
        n_terms: How many of the rows are terms.
        was_plain: Whether the problem is a two-class SVM with no constraints.
        combined: The kernel matrix, if points repeat or are combined.
        ridge: Shape (n,), or None if it is all 0.
        n_pairs: In a regression, terms j and j + n_pairs are the two sides of one row's tube.
    """

    n_terms: int
    was_plain: bool
    combined: CombinedGram | None = None
    ridge: Floats | None = None
    n_pairs: int = 0

    @property
    def plain(self) -> bool:
        return self.was_plain

    @cached_property
    def only_b(self) -> bool:
        """Whether F is one column, all 1 or all 0. An engine then needs no matrix for it."""
        return self.plain or (len(self.q) == 1 and bool(np.ptp(self.F) == 0))

    @cached_property
    def dual_set(self) -> DualSet:
        """The feasible multipliers a."""
        return DualSet.of(self)

    def gram(self) -> Gram:
        return self.combined or self.points.gram()

    def zero(self) -> Classifier:
        """w = 0 and u = 0."""
        return Classifier.zero(self)

    def first_multipliers(self, order: Indices | None = None) -> Floats:
        """A feasible a with few terms in it: they are filled in this order, or else at random.

        If q is not 0, it asks the same total of the terms of each sign.
        """
        a = np.zeros(self.n)
        if not self.q.any():
            return a
        order = np.random.default_rng(0).permutation(self.n_terms) if order is None else order
        sides = [order[(self.y[order] == sign) & (self.costs[order] > 0)] for sign in (-1, 1)]
        total = self.q.sum() / sum(len(rows) > 0 for rows in sides)
        for rows in sides:
            costs = self.costs[rows]
            a[rows] = np.clip(total - (np.cumsum(costs) - costs), 0.0, costs)
        return self.dual_set.repair(a)

    def classifier(self, a: Floats, free: Floats) -> Classifier:
        """The model with w = Σαⱼφⱼ and these unpenalised variables."""
        return Classifier.from_alpha(self, self.y * a, 0.0).with_u(free)


class Design:
    """A linear form's margins as y·(Z·θ[:-1] + θ[-1]), which is how Newton's method wants them.

    If there is only b, then Z is X and θ is (w, b). Otherwise Z is [X F] and θ is (w, u, 0).

    Attributes:
        intercept: Whether the last entry of θ may move.
        magnitudes: The largest absolute value in each column of Z.
        penalised: Shape of θ: 1 for a weight, and 0 for the rest.
        linear_costs: Shape of θ: q, in the places of u.
    """

    def __init__(self, form: StandardForm) -> None:
        self.d = form.d
        self.Z, self.magnitudes = form.X, form.points.column_magnitudes
        self.intercept = form.only_b and bool(form.F[0, 0])
        self._free = slice(self.d, self.d + len(form.q))
        if not form.only_b:
            self.Z = stack_columns([form.X, form.F])
            self.magnitudes = np.append(self.magnitudes, np.abs(form.F).max(axis=0))
        self.penalised, self.linear_costs = np.zeros((2, self.Z.shape[1] + 1))
        self.penalised[: self.d] = 1.0
        self.linear_costs[self._free] = form.q

    def theta(self, classifier: Classifier) -> Floats:
        theta = np.zeros(len(self.penalised))
        theta[: self._free.stop] = classifier.theta
        return theta

    def classifier(self, theta: Floats) -> Classifier:
        return Classifier.from_theta(theta[: self._free.stop], self._free.stop - self.d)


class Standardised:
    """A problem's standard form, with the conversions of points to it and back.

    Args:
        hinge: False for a general loss. Nothing is then scaled, and the goals leave out the corner,
            so that the argument of a term's loss is minus its shortfall.
    """

    def __init__(self, original: Form, *, hinge: bool = True) -> None:
        self._original = original
        affine = original.affine
        self._unit = float(power_of_two(np.array(original.margin_unit))) / 2 if hinge else 1.0
        self._origin = np.zeros(
            original.n_unpenalised
        )  # Of u. Values far from 0 would cost digits.
        self._origin[-1] = original.typical_offset
        y, points, F = original.y, original.points, original.F
        costs = original.multiplier_range[1] if hinge else original.costs
        goals = original.goals_from(original.typical_offset) + (original.corner if hinge else 0.0)

        # Row k of the constraints is factors[k] times row sources[k] of [G H h].
        self._sources: Indices = np.append(np.arange(len(affine)), affine.equality.nonzero()[0])
        self._factors = np.zeros(0)
        combined = None
        if len(affine):
            self._factors = np.where(np.arange(len(self._sources)) < len(affine), -1.0, 1.0)
            points, combined = self._constrained_points()
            limits = (affine.h - affine.H @ self._origin)[self._sources]
            goals = np.append(goals, self._factors * limits)
            F = np.vstack([F, self._factors[:, None] * affine.H[self._sources]])
            y = np.append(y, np.ones(len(limits)))
            costs = np.append(costs, np.full(len(limits), np.inf))
        elif original.regression and not original.linear:
            combined = CombinedGram(original.gram(), original.originals, np.zeros((original.n, 0)))
        ridge = None
        if hinge and original.is_l2_squared_hinge:
            ridge = np.zeros(len(y))
            np.divide(0.5, original.costs, out=ridge[: original.n], where=original.costs > 0)
        self.form = StandardForm(
            points,
            y,
            costs / self._unit,
            original.lam * self._unit * self._unit,
            original.intercept,
            Shortfall() if hinge else original.loss,
            original.penalty,
            unpenalised=Unpenalised(F, original.q / self._unit),
            exact_goals=ExactGoals(goals / self._unit, np.zeros(len(y))),
            n_terms=original.n,
            was_plain=original.plain,
            combined=combined,
            ridge=ridge,
            n_pairs=original.n_samples * original.regression,
        )

    def _constrained_points(self) -> tuple[Points, CombinedGram | None]:
        """Choose the constraints' factors, and give the points with theirs added."""
        original = self._original
        G, H = original.affine.G[self._sources], original.affine.H[self._sources]
        if original.linear:
            self._factors *= _linear_factors(original, G, H)
            rows = G.multiply(self._factors[:, None]).tocsr()
            X = stack_rows([original.X, to_dense(rows) if is_dense(original.X) else rows])
            return Points(X, original.centre), None
        products = combine(original.gram(), original.originals, original.anchors, G)
        typical = float(original.diagonal.mean()) or 1.0
        squares = np.abs(products[original.n :].diagonal()) / typical + squared_row_norms(H)
        self._factors /= power_of_two(np.sqrt(squares))
        products *= self._factors
        products[original.n :] *= self._factors[:, None]
        return original.points, CombinedGram(original.gram(), original.originals, products)

    def start(self, start: Candidate | None) -> Candidate | None:
        """A point of the problem, as one of the standard form."""
        original, form = self._original, self.form
        if start is None or (form.plain and self._unit == 1):
            return start
        given, a, margins = start.classifier, None, None
        if start.multipliers is not None:
            a, nu = np.split(start.multipliers, [original.n])
            a = np.append(a, np.maximum(-nu[self._sources] / self._factors, 0.0)) / self._unit
        coefficients = given.coefficients / self._unit
        if not original.linear:
            coefficients = np.append(coefficients, np.zeros(len(self._sources)))
            if a is not None and np.array_equal(
                self._on_terms(form.y * a), coefficients[: original.n]
            ):
                coefficients = form.y * a
        if start.margins is not None:
            excess = start.margins.values - original.corner
            if len(self._sources):
                room = room_of(original, given, start.margins)[0]
                excess = np.append(excess, -self._factors * room[self._sources])
            margins = replace(start.margins, values=form.goals + excess / self._unit)
        free = (given.u - self._origin) / self._unit
        return Candidate(Classifier(coefficients, float(free[-1]), free[:-1]), a, margins=margins)

    def classifier(self, found: Classifier) -> Classifier:
        """A model of the standard form, as one of the problem."""
        found = found.scaled(self._unit)
        if not self._original.linear:
            found = replace(found, coefficients=self._on_terms(found.coefficients))
        return found.with_u(found.u + self._origin)

    def multipliers(self, a: Floats) -> Floats:
        """Multipliers of the standard form, as those of the problem's terms and constraints."""
        if len(self._sources):
            a, of_rows = np.split(a, [self._original.n])
            a = np.append(a, np.bincount(self._sources, -self._factors * of_rows))
        return self._unit * a

    def candidate(self, found: Candidate) -> Candidate:
        """A candidate for the standard form, as one for the problem."""
        if self.form.plain and self._unit == 1:
            return found
        return replace(
            found,
            classifier=self.classifier(found.classifier),
            multipliers=None if found.multipliers is None else self.multipliers(found.multipliers),
            ray=None if found.ray is None else self.multipliers(found.ray),
        )

    def _on_terms(self, beta: Floats) -> Floats:
        """A kernel model's coefficients, with those of the constraints passed on to the anchors."""
        original = self._original
        on_terms = beta[: original.n].copy()
        if len(self._sources):
            on_rows = np.bincount(self._sources, self._factors * beta[original.n :])
            on_terms[original.anchors] += on_rows @ original.affine.G
        return on_terms


def _linear_factors(original: Form, G: Matrix, H: Floats) -> Floats:
    """Sizes for the constraints' rows, at which Newton's method enforces them soon enough.

    Each gets about the curvature of √n terms. In a small feature the ℓ₂ penalty has more curvature
    than that, and has to be outweighed too.
    """
    magnitudes = original.column_magnitudes
    relative = squared_row_norms(scale_columns(G, 1 / np.where(magnitudes > 0, magnitudes, 1.0)))
    relative += H[:, -1] ** 2
    relative = np.where(relative > 0, relative, squared_row_norms(H))
    absolute = squared_row_norms(G) + squared_row_norms(H)
    curvature = float(original.costs.max()) / original.margin_unit or 1.0
    if original.hard:
        curvature = 1 / (float(magnitudes.max()) or 1.0) ** 2
    squares = np.sqrt(original.n) / np.where(relative > 0, relative, 1.0)
    squares += 8 * original.penalty.l2 / curvature / np.where(absolute > 0, absolute, 1.0)
    return power_of_two(np.sqrt(squares / 2))


def in_standard_form(
    solve: Callable[[StandardForm, Candidate | None, Run], Result],
    original: Form,
    start: Candidate | None,
    run: Run,
) -> Result:
    """Call `solve` on the standard form of a hinge problem, and convert its answer back."""
    standardised = Standardised(original)
    found = solve(standardised.form, standardised.start(start), run)
    return found if found is None else standardised.candidate(found)


def estimated_gap(shortfalls: Floats, a: Floats, costs: Floats, dual: float) -> float:
    """The hinge's relative duality gap, given the dual's value. It ignores rounding and balance."""
    hard = np.isinf(costs)
    prices = np.where(hard, 2 * a, costs)
    gap = float(np.where(shortfalls > 0, prices - a, -a) @ shortfalls)
    gap += 2 * float(shortfalls.max(initial=0.0, where=hard) * a.sum(where=hard))
    return min(gap / abs(dual + gap or 1.0), 1.0)
