"""Mehrotra's predictor-corrector method, in float64 or with more bits.

Problem
    With θ = (w, u), a loss, an ℓ₁ penalty and a constraint are all *terms* of one kind:

        minimise ½·l2·‖w‖² + q·u + Σₖ max over lowerₖ ≤ zₖ ≤ upperₖ of [gₖ(zₖ) − zₖ·Aₖθ].

        term               Aₖθ           gₖ(z)            box
        a row              its margin    −c·ℓ*(−z/c)      the range of its multiplier
        a constraint       −Gw − Hu      −h·z             z ≥ 0, or none for an equality
        a weight's ℓ₁      wⱼ            0                |z| ≤ l1

    zₖ is the term's multiplier, which for a row is its a. A row's goal is moved from its margin to
    gₖ. Each gₖ is concave, and smooth inside its box.

Symbols
    Each finite bound on a zₖ has a *distance* from it and a multiplier of its own, its *slack*. The
    *central path* is the solution, for each μ > 0, of

        (l2·w, q) = Aᵀz,    Aₖθ − gₖ′(zₖ) = lower slack − upper slack,    distance·slack = μ.

    At μ = 0 these are the KKT conditions. With D = diag(l2, …, l2, 0, …, 0) and a positive diagonal
    H, the equations of a Newton step are

        A·Δθ + H·Δz = r,        D·Δθ − AᵀΔz = Aᵀz − Dθ − (0, q).

Steps
    1. Predict: take the Newton step for μ = 0, and see how far μ could fall.
    2. Correct: set μ by the cube of that ratio, and solve again with the step's second-order term.
    3. Move nearly to the boundary, or by the whole step, and go to 1.

    Their number hardly depends on how many terms are on a corner, which slows every other engine.

Source
    For the SVM's KKT conditions in this form see S. Fine and K. Scheinberg, "Efficient SVM training
    using low-rank kernel representations", JMLR 2 (2001), section 2. It has the hinge and the ℓ₂
    penalty.

`CentralPath` takes those steps, for any system and in any precision. `LinearSystem` is the system
of a linear model in float64. Each of its steps factorises a matrix with a row for each column of
the data or for each of its rows, whichever are fewer. smo/low_rank.py gives it a factor of K.

`solve` gives it a problem with the hinge or its square and any built-in penalty. That is for
problems with no curvature to speak of, such as the ℓ₁ hinge, which is a linear program. It ends
when the relative gap is tiny or has stalled, near the optimum but not on it, so a Newton engine
finishes from there.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from convexsvm.engines.base import Candidate, OuterLoop, Run
from convexsvm.engines.standard_form import Standardised
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    groups,
    scale_columns,
    take_rows,
    to_dense,
)
from convexsvm.numerics.iterative import Bordered
from convexsvm.numerics.products import Moments, product, weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import SquaredHinge, SquaredShortfall, is_ramp

Numbers = NDArray[Any]

# Tuning: the certificate checks whatever comes of these.
_TO_BOUNDARY = 0.995  # The share of the way that one step may go.
_EQUALITY = 2.0**-200  # An equality has H = 0. It gets this fraction of 1/μ instead.


class Boxes(Protocol):
    """Each term's bounds, which may be infinite, and its g."""

    lower: Floats
    upper: Floats

    def derivatives(self, z: Numbers) -> tuple[Numbers, Numbers]:
        """Each g′(z) and −g″(z)."""


class Equations(Protocol):
    """The header's Newton equations."""

    def values(self, theta: Numbers, z: Numbers) -> Numbers:
        """Aθ."""

    def prepare(self, H: Numbers) -> None:
        """Factorise for this H."""

    def step(self, theta: Numbers, z: Numbers, r: Numbers) -> tuple[Numbers, Numbers]:
        """Δθ and Δz."""


class Point(NamedTuple):
    """An iterate, or a change to one. `distances` and `slacks` have an entry for each bound."""

    theta: Numbers
    z: Numbers
    distances: Numbers
    slacks: Numbers

    @property
    def complementarity(self) -> Any:
        """Σ distance·slack, which is the duality gap once the other conditions hold."""
        return self.distances @ self.slacks

    def reached_since(self, earlier: Point) -> Mask:
        """The bounds that seem to be met at the optimum: their distance falls faster than slack."""
        return np.asarray(self.distances / earlier.distances < self.slacks / earlier.slacks)


class CentralPath:
    """The iterates, from θ = 0 and a z inside its box.

    Args:
        size: The length of θ.
        slack: The first slack of the bound that is furthest from its z.
        convert: Turns floats into the kind of number to work in.
        tidy: Is applied to each new iterate's arrays.

    Attributes:
        owners, bounds: The term and the value of each finite bound. The lower ones come first.
        point: The latest iterate.
        error: An estimate of the duality gap before the latest step.
        size: Σ|z·g′(z)| at the same point, which has the size of the objective.
        infeasibility: What is left of the first residual of the linear conditions, or of 1.
    """

    def __init__(
        self,
        boxes: Boxes,
        equations: Equations,
        size: int,
        z: Floats,
        slack: float,
        convert: Callable[[Any], Numbers] = np.asarray,
        tidy: Callable[[Numbers], Numbers] = np.asarray,
    ) -> None:
        self._boxes, self._equations, self._convert, self._tidy = boxes, equations, convert, tidy
        self._below = np.flatnonzero(np.isfinite(boxes.lower))
        self._above = np.flatnonzero(np.isfinite(boxes.upper))
        self._unbounded = np.flatnonzero(np.isinf(boxes.lower))
        self.owners = np.append(self._below, self._above)
        self.bounds = np.append(boxes.lower[self._below], boxes.upper[self._above])
        self._signs = convert(np.repeat([1.0, -1.0], [len(self._below), len(self._above)]))
        distances = np.abs(z[self.owners] - self.bounds)
        slacks = slack * distances.max(initial=0.0) / distances
        self.point = Point(*map(convert, (np.zeros(size), z, distances, slacks)))
        self.error = self.size = np.inf
        first = equations.values(self.point.theta, self.point.z).astype(float)
        self.infeasibility = float(np.abs(first).max(initial=1.0))

    def advance(self) -> None:
        """Take one predictor-corrector step."""
        point = self.point
        slopes, curvatures = self._boxes.derivatives(point.z)
        shortfall = slopes - self._equations.values(point.theta, point.z)
        H = self._tidy(curvatures + self._by_term(point.slacks / point.distances))
        gap = point.complementarity
        curved = curvatures.astype(float) > 0
        H[self._unbounded[~curved[self._unbounded]]] = self._convert(_EQUALITY / (float(gap) or 1))
        self.error = float(gap)
        if curved.any():
            residual = (shortfall + self._by_term(self._signs * point.slacks))[curved]
            self.error += float(residual @ (residual / H[curved]))
        self.size = float(np.abs(point.z * slopes).sum())

        self._equations.prepare(H)
        change = self._newton(shortfall, 0 * point.slacks)  # Step 1.
        length = 1.0
        if len(self.owners):
            predicted = self._moved(change, min(self._reach(change), 1.0)).complementarity
            mu = (predicted / gap) ** 3 * gap / len(self.owners)
            change = self._newton(shortfall, -change.distances * change.slacks + mu)  # Step 2.
            length = min(_TO_BOUNDARY * self._reach(change), 1.0)
        self.point = self._moved(change, length)  # Step 3.
        self.infeasibility *= 1 - length

    def _moved(self, change: Point, length: float) -> Point:
        pairs = zip(self.point, change, strict=True)
        return Point(*(self._tidy(x + dx * length) for x, dx in pairs))

    def _by_term(self, of_bounds: Numbers) -> Numbers:
        """For each term, the sum over its bounds."""
        sums = np.zeros(len(self._boxes.lower), of_bounds.dtype)
        sums[self._below] = of_bounds[: len(self._below)]
        sums[self._above] += of_bounds[len(self._below) :]
        return sums

    def _newton(self, shortfall: Numbers, products: Numbers) -> Point:
        """The Newton step that gives each distance·slack the value in `products`."""
        theta, z, distances, slacks = self.point
        r = shortfall + self._by_term(self._signs * products / distances)
        of_theta, of_z = self._equations.step(theta, z, r)
        of_distances = self._signs * of_z[self.owners]
        of_slacks = (products - slacks * of_distances) / distances - slacks
        return Point(of_theta, of_z, of_distances, of_slacks)

    def _reach(self, change: Point) -> float:
        """The step length at which a distance or a slack would become 0."""
        rates = change.distances / self.point.distances, change.slacks / self.point.slacks
        fastest = -min(float(each.astype(float, copy=False).min()) for each in rates)
        return 1 / fastest if fastest > 0 else np.inf


@dataclass
class LinearSystem:
    """The `Boxes` and the `Equations` of a linear model's rows, and then of any ℓ₁ terms.

    Row k has Aₖθ = yₖ(x·w + Fₖ·u), where x is X[placeₖ]. Each term has g(z) = goal·z − ½ridge·z².

    Attributes:
        place: Rows that have the same point share it, as the two sides of a regression's tube do.
        linear_costs: The header's (0, q), though w may have costs too.
        damping: It is added to the curvature of each weight, which shortens its steps.
        wide: Whether to eliminate Δw from the equations, and not Δz.
    """

    X: Matrix
    place: Indices
    y: Floats
    F: Floats
    goals: Floats
    ridge: Floats
    lower: Floats
    upper: Floats
    linear_costs: Floats
    l2: float
    damping: Floats | float = 0.0
    wide: bool = False

    def combine(self, alpha: Floats) -> Floats:
        """Σ αₖ(x, Fₖ) over the rows. For α = yz that is their part of Aᵀz."""
        return np.append(weighted_sum(self.X, np.bincount(self.place, alpha)), alpha @ self.F)

    def derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        return self.goals - self.ridge * z, self.ridge

    def values(self, theta: Floats, z: Floats) -> Floats:
        w, u = theta[: self.X.shape[1]], theta[self.X.shape[1] :]
        margins = self.y * (product(self.X, w)[self.place] + np.dot(self.F, u))
        return np.append(margins, w[: len(z) - len(margins)])

    def prepare(self, H: Floats) -> None:
        # The ℓ₁ terms are eliminated first. They add to D's diagonal, and in `step` to the force.
        of_rows, self._of_l1 = np.split(H, [len(self.y)])
        diagonal = self.l2 + (1 / self._of_l1 if len(self._of_l1) else np.zeros(self.X.shape[1]))
        self._solve = (self._in_multipliers if self.wide else self._in_weights)(diagonal, of_rows)

    def step(self, theta: Floats, z: Floats, r: Floats) -> tuple[Floats, Floats]:
        n, d, n_l1 = len(self.y), self.X.shape[1], len(self._of_l1)
        force = -self.linear_costs  # The right side of the second equation, less the rows' Aᵀz.
        force[:d] -= self.l2 * theta[:d]
        force[:n_l1] += z[n:] + r[n:] / self._of_l1
        change, of_rows = self._solve(z[:n], r[:n], force)
        return change, np.append(of_rows, (r[n:] - change[:n_l1]) / self._of_l1)

    @cached_property
    def _moments(self) -> Moments:
        return Moments(self.X, np.ones(self.X.shape[1], bool))

    def _in_weights(self, diagonal: Floats, H: Floats) -> Callable[..., tuple[Floats, Floats]]:
        """Eliminate Δz, which leaves the matrix diag + AᵀH⁻¹A."""
        moments, d, size = self._moments, len(diagonal), len(self.linear_costs)
        weights = np.bincount(self.place, 1 / H)
        moments.upper.fill(0.0)
        moments.add(np.flatnonzero(weights), weights[weights != 0])
        matrix = moments.upper if size == d + 1 else np.pad(moments.upper, (0, size - d - 1))
        for k, column in enumerate(self.F.T):
            matrix[:, d + k] = self.combine(column / H)
        extra = np.append(diagonal + self.damping, np.zeros(size - d))
        factor = cholesky.factorise(matrix, extra)[0]

        def solve(z: Floats, r: Floats, force: Floats) -> tuple[Floats, Floats]:
            change = cholesky.solve(factor, force + self.combine(self.y * (z + r / H)))
            return change, (r - self.values(change, z)) / H

        return solve

    def _in_multipliers(self, diagonal: Floats, H: Floats) -> Callable[..., tuple[Floats, Floats]]:
        """Eliminate Δw, which leaves the matrix X·diag⁻¹·Xᵀ + H in Δα, bordered by F."""
        y, place, d = self.y, self.place, len(diagonal)
        scaled = scale_columns(self.X, diagonal**-0.5)
        factor = cholesky.factorise(to_dense(scaled @ scaled.T)[np.ix_(place, place)], H)[0]
        system = Bordered(partial(cholesky.solve, factor), self.F)

        def solve(z: Floats, r: Floats, force: Floats) -> tuple[Floats, Floats]:
            of_w, of_u = np.split(force + self.combine(y * z), [d])
            alone = of_w / diagonal  # Δw, if z were to stay.
            of_alpha, u = system.solve(y * r - product(self.X, alone)[place], -of_u)
            return np.append(alone + self.combine(of_alpha)[:d] / diagonal, u), y * of_alpha

        return solve


# Tuning.
_ACCURACY = 1e-10  # Of the relative gap.
_PATIENCE = 3  # Steps in which a gap fails to halve,
_SMALL_GAP = 1e-6  # once it is this small.
_MOST_UNEVEN = 5000  # Columns.
_USUAL_STEPS = 20
_DAMPING = 1e-11  # Of Δw, beside one row's curvature. Else w drifts along dependent columns.


def takes(form: Form, run: Run, n_columns: int | None = None) -> bool:
    """Whether the problem is of the header's kind, and fits the memory with so many columns."""
    piecewise = is_ramp(form.loss) or type(form.loss) in (SquaredHinge, SquaredShortfall)
    d = form.d if n_columns is None else n_columns
    side = form.n + 2 * len(form.affine) if _is_wide(form, d) else d + form.n_unpenalised
    return form.linear and piecewise and not form.hard and run.holds_newton_matrices(side)


def _is_wide(form: Form, d: int) -> bool:
    """Whether to eliminate w. That needs a penalty on it, and columns that can be added up."""
    penalised = bool(form.penalty.l1 or form.penalty.l2)
    return d > form.n and penalised and not (d <= _MOST_UNEVEN and form.points.is_uneven)


def work(n: int, d: int) -> float:
    """About how many multiplications a solve takes, for so many rows and columns."""
    return _USUAL_STEPS * min(n, d) ** 2 * (max(n, d) + min(n, d) / 3)


def worth_in_newton_steps(form: Form, run: Run) -> float:
    """After how many steps a Newton engine that is still far off should give way to this method.

    Those steps are the cheaper, since each adds only the rows that change sides to its matrix.
    But where most rows end on the margin, hundreds may be needed to find them.
    """
    return _USUAL_STEPS * (1.5 + 2 * form.n / form.d) if takes(form, run) else math.inf


def solve(
    form: Form,
    run: Run,
    *,
    snapped: bool = True,
    is_futile: Callable[[Floats, float], bool] = lambda a, gap: False,
) -> Candidate:
    """A point near the optimum.

    Args:
        snapped: Whether to end with `_on_bounds`, which moves the objective by more than the gap.
        is_futile: It is shown each step's multipliers and relative gap, and can end the steps.
    """
    standardised = Standardised(form, hinge=False)
    rows = np.flatnonzero(standardised.form.costs)  # The others have no term.
    system, z = _system_and_start(form, standardised.form, rows)
    path = CentralPath(system, system, form.d + form.n_unpenalised, z, form.margin_unit)

    def multipliers(z: Floats) -> Floats:
        a = np.bincount(rows, z[: len(rows)], standardised.form.n)
        return standardised.multipliers(a)

    steps = OuterLoop(run, _PATIENCE, _SMALL_GAP)
    best = path.point, path.point
    for _ in steps:
        if run.exhausted():
            break
        before = path.point
        path.advance()
        run.iterations += 1
        w = path.point.theta[: form.d]
        size = path.size + form.penalty.l2 * float(w @ w)
        error = max(float(path.point.complementarity) / (size or 1.0), path.infeasibility)
        if steps.record(error):
            best = before, path.point
        run.report(min(error, 1.0))
        if not error > _ACCURACY or is_futile(multipliers(path.point.z), error):
            break
    theta, z = _on_bounds(path, *best, len(rows)) if snapped else best[1][:2]
    classifier = standardised.classifier(Classifier.from_theta(theta, form.n_unpenalised))
    status = run.stopped_by or ("converged" if steps.least <= _ACCURACY else "stalled")
    return Candidate(classifier, multipliers(z), status)


def _on_bounds(path: CentralPath, before: Point, last: Point, n: int) -> tuple[Floats, Floats]:
    """θ and z, with each z on the bound that it seems to have reached, if any.

    The first n terms are rows. Any others are weights, and each whose z stays inside is set to 0.
    """
    reached = last.reached_since(before)
    theta, z, inside = last.theta.copy(), last.z.copy(), np.ones(len(last.z), bool)
    z[path.owners[reached]], inside[path.owners[reached]] = path.bounds[reached], False
    theta[np.flatnonzero(inside[n:])] = 0.0
    return theta, z


def _system_and_start(original: Form, form: Form, rows: Indices) -> tuple[LinearSystem, Floats]:
    """The terms of these rows of the standard form and of any ℓ₁ penalty, and a z in their box."""
    costs, is_term, penalty = form.costs[rows], rows < original.n, original.penalty
    first, place = groups(np.where(is_term, original.sources.take(rows, mode="clip"), rows))
    l1 = np.full(form.d * bool(penalty.l1), penalty.l1)
    upper = np.full(len(rows), np.inf)
    upper[is_term] = original.multiplier_range[1][rows[is_term]]
    typical_z = float(costs[costs < np.inf].mean()) * original.loss_unit / original.margin_unit
    damping = 0.0 if penalty.l1 or penalty.l2 else _DAMPING * typical_z / original.margin_unit
    system = LinearSystem(
        take_rows(form.X, rows[first]),
        place,
        form.y[rows],
        form.F[rows],
        goals=np.append(form.goals[rows] + original.corner * is_term, 0 * l1),
        ridge=np.append(original.smooth * 0.5 / costs, 0 * l1),
        lower=np.append(0 * rows, -l1),
        upper=np.append(upper, l1),
        linear_costs=np.append(np.zeros(form.d), form.q),
        l2=penalty.l2,
        damping=damping * form.column_magnitudes**2,
        wide=_is_wide(original, form.d),
    )
    return system, np.append(np.where(upper < np.inf, upper / 2, typical_z), 0 * l1)
