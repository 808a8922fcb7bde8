"""The one form in which the engines and the certificate see every problem whose model gives a
point one score, which is all but softmax and Crammer–Singer:

    minimise R(w) + Σ cⱼ·ℓ(mⱼ) + q·u,   where mⱼ = yⱼ(w·φⱼ + Fⱼ·u) − tⱼ,

subject to any constraints G·w + H·u ≤ h of the user's. The penalty is R(w) = l1·‖w‖₁ + ½·l2·‖w‖².
*Term* j has a point φⱼ, a sign yⱼ, a *cost* cⱼ, a *goal* tⱼ and a *margin* mⱼ. The vector u holds
the *unpenalised* variables, of which the last is the intercept b.

In the usual SVM there is one term for each row, u is just b, F is a column of ones, and t and q
are 0. With R(w) = ½‖w‖², cⱼ = C and the hinge, that leaves

    minimise ½‖w‖² + C·Σ max(0, 1 − yⱼ(w·φⱼ + b)).

A hard margin has infinite costs. The other problems only fill in the arrays differently. Some have
a *level* r, which comes first in u and adds to every margin. Below, z is a row's target, ε is the
half-width of the *tube* of errors that cost nothing, and S is the total weight of the rows. The
user gives ν, and ρ is the margin that a ν-SVM or one-class model solves for.

    problem        terms                    ℓ(m)         t          level    q
    two classes    one a row                any          0          none     0
    regression     two a row, with y = ±1   max(0, −m)   y·z − ε    none     0
    ν-regression   the same                 max(0, −m)   y·z        r ≥ 0    CνS on r
    ν-SVM          one a row                max(0, −m)   0          r = −ρ   ν on r
    one-class      one a row, with y = 1    max(0, −m)   0          none     1 on b, which is −ρ

The dual has a *multiplier* aⱼ for each term, which at the optimum is −cⱼ·ℓ′(mⱼ). So it lies in a
box: 0 ≤ aⱼ ≤ cⱼ for the hinge. A multiplier that is strictly inside is *free*. Each entry of u
gives the dual an equation. Together they are Eᵀa = q, where Eⱼ = yⱼFⱼ. That of b is Σyⱼaⱼ = 0,
or 1 for one-class.

Constraints can add two things. Those such as ‖w‖₁ ≤ 1 need *auxiliary* variables, which join u
before b. With a kernel they act on the scores of rows that the user names, called *anchors*, which
follow the training rows as terms of cost 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexsvm.kernels.functions import Kernel, Polynomial
from convexsvm.kernels.gram import Gram
from convexsvm.kernels.monomials import count_monomials
from convexsvm.kernels.semidefinite import KernelDefects
from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix
from convexsvm.problem.constraints import AffineRows, Constraints
from convexsvm.problem.losses import (
    Hinge,
    Loss,
    Shortfall,
    SquaredHinge,
    SquaredShortfall,
    TMargin,
    defines,
    slope_range,
    weighted,
)
from convexsvm.problem.penalties import L2, Penalty, UserPenalty, is_ridge
from convexsvm.problem.points import Points


class ExactCosts(NamedTuple):
    """Costs that are not floats: each is a weight times the unit."""

    weights: Floats
    unit: Fraction


class ExactGoals(NamedTuple):
    """Goals that are not floats: each is high + low.

    Attributes:
        centre: A b that is amid the goals. Engines measure from it, to keep their digits.
        spread: The typical distance of a goal from there.
    """

    high: Floats
    low: Floats
    centre: float = 0.0
    spread: float = 1.0


class Unpenalised(NamedTuple):
    """A problem's own part of u, with b last: their columns of F, and their entries of q."""

    F: Floats
    q: Floats
    least_level: float = -math.inf

    @classmethod
    def with_level(cls, y: Floats, cost: float, least: float = -math.inf) -> Unpenalised:
        """A level r, which adds to every margin at this cost, and b."""
        return cls(np.column_stack([y, np.ones(len(y))]), np.array([cost, 0.0]), least)


@dataclass(frozen=True, eq=False)
class Form:
    """The problem of the header. The user's objective is `scale` times this one.

    Attributes:
        points: The centred rows and their kernel. The constraints' anchors come last, at no cost.
        y: Shape (n,): the terms' signs, −1 and +1.
        costs: Shape (n,): cⱼ, which is C times the row's weight, or infinite for a hard margin.
        lam: The user's λ, which only sets the `scale`. It is 1 for a hard margin or no penalty.
        intercept: Whether there is a b. Otherwise it is 0.
        loss: ℓ.
        penalty: It holds l1 and l2.
        constraints: The user's own constraints.
        defects: What the test of a user's kernel found.
        unpenalised: The unpenalised variables, or None if there is only b, at no cost.
        exact_goals: The goals, or None if all are 0.
        exact_costs: The true costs, where the certificate needs them. `costs` is then rounded up.
        terms_per_row: How many times the terms go through the user's rows.
    """

    points: Points
    y: Floats
    costs: Floats
    lam: float
    intercept: bool
    loss: Loss = field(default_factory=Hinge)
    penalty: Penalty = field(default_factory=L2)
    constraints: Constraints | None = None
    defects: KernelDefects = field(default_factory=KernelDefects)
    unpenalised: Unpenalised | None = None
    exact_goals: ExactGoals | None = None
    exact_costs: ExactCosts | None = None
    terms_per_row: int = 1

    # The symbols of the header

    @property
    def n(self) -> int:
        """The number of terms. `X` has a row for each."""
        return len(self.y)

    @property
    def d(self) -> int:
        """The number of features."""
        return int(self.X.shape[1])

    @cached_property
    def goals(self) -> Floats:
        """Shape (n,): t, rounded to floats."""
        return self.exact_goals.high if self.exact_goals else np.zeros(self.n)

    @property
    def n_unpenalised(self) -> int:
        """The length of u, counting b even if it is fixed at 0."""
        if self.constraints is None:
            return len(self.unpenalised.q) if self.unpenalised else 1
        return int(self.affine.H.shape[1])

    @cached_property
    def F(self) -> Floats:
        """A column for each entry of u. The last is b's, and is all 0 if there is no intercept."""
        if self.unpenalised is None:
            return self._with_auxiliaries(np.full((self.n, 1), float(self.intercept)))
        return self._with_auxiliaries(self.unpenalised.F)

    @cached_property
    def E(self) -> Floats:
        """y·F: the derivative of each margin in each entry of u."""
        return self.y[:, None] * self.F

    @cached_property
    def q(self) -> Floats:
        """Shape (n_unpenalised,). At most one entry is not 0, and none is negative."""
        return self._with_auxiliaries(self.unpenalised.q if self.unpenalised else np.zeros(1))

    @cached_property
    def least_u(self) -> Floats:
        """Shape (n_unpenalised,): each entry's lower bound in u, which is −∞ or 0."""
        least = np.full(self.n_unpenalised, -math.inf)
        least[0] = self.unpenalised.least_level if self.unpenalised else -math.inf
        return least

    def _with_auxiliaries(self, own: Floats) -> Floats:
        """Entries for the problem's own part of u, and 0 for those of the constraints."""
        count = self.n_unpenalised - own.shape[-1]
        return np.insert(own, [-1] * count, 0.0, axis=-1) if count else own

    @cached_property
    def multiplier_range(self) -> tuple[Floats, Floats]:
        """The lower and upper bounds on each row's multiplier a = −c·ℓ′(m)."""
        least, greatest = slope_range(self.loss)

        def bound(slope: float) -> Floats:
            if slope in (0, -1):  # The hinge's slopes need no arithmetic.
                return self.costs if slope else np.zeros(self.n)
            return weighted(np.full(self.n, -slope), self.costs)

        return bound(greatest), bound(least)

    @cached_property
    def affine(self) -> AffineRows:
        """G, H and h of the header, with a column of H for each entry of u.

        There are no rows for constraints that cannot be certified, since only CVXPY sees those.
        """
        rows = self.constraints.affine if self.constraints and self.certifiable else None
        if rows is None:
            rows = AffineRows.none(self.d if self.linear else self.n_anchors)
        if self.unpenalised is None or not self.has_level:
            return rows
        # The user's H has no column for the level r. A ν-regression also needs the row −r ≤ 0,
        # but only with a squared loss: with the hinge, no r < 0 is better than 0 anyway.
        bounded = self.unpenalised.least_level == 0 and self.smooth
        return rows.with_longer_u(len(self.unpenalised.q) - 1, nonnegative=bounded)

    @property
    def scale(self) -> float:
        """The user's objective divided by this one."""
        return self.penalty.factor * self.lam

    # Which problem it is

    @property
    def hard(self) -> bool:
        """Whether every margin must be at least 1."""
        return bool(self.costs[0] == np.inf)

    @property
    def linear(self) -> bool:
        """Whether φ(x) = x, so that w is explicit."""
        return self.points.linear

    @property
    def regression(self) -> bool:
        """Whether each training row has two terms, one for each side of its tube."""
        return self.terms_per_row == 2

    @property
    def has_level(self) -> bool:
        """Whether u begins with a level r."""
        return self.unpenalised is not None and len(self.unpenalised.q) > 1

    @property
    def plain_margins(self) -> bool:
        """Whether t, r and q are all 0, as they are for a hard or a soft margin."""
        return self.unpenalised is None and self.exact_goals is None

    @property
    def plain(self) -> bool:
        """Whether there are no constraints either. The model can then be scaled at will."""
        return self.plain_margins and not len(self.affine)

    @property
    def smooth(self) -> bool:
        """Whether the loss has a continuous derivative, and says what its second one is."""
        return defines(self.loss, "subgradient", "curvature")

    @cached_property
    def is_l2_hinge(self) -> bool:
        """Whether this is the hinge, in any units, with the ℓ₂ penalty. Most engines need that."""
        return type(self.loss) in (Hinge, TMargin, Shortfall) and is_ridge(self.penalty)

    @property
    def is_l2_squared_hinge(self) -> bool:
        """Whether this is the hinge's square, with the ℓ₂ penalty and no level."""
        squared = type(self.loss) in (SquaredHinge, SquaredShortfall)
        return squared and is_ridge(self.penalty) and not self.has_level

    @cached_property
    def certifiable(self) -> bool:
        """Whether the dual is known, so that there can be a certificate."""
        affine = self.constraints is None or self.constraints.affine is not None
        known = defines(self.loss, "subgradient", "conjugate")
        return affine and known and not isinstance(self.penalty, UserPenalty)

    # The terms, and the user's rows that they come from

    @property
    def n_anchors(self) -> int:
        """How many terms are anchors."""
        anchors = self.constraints.anchors if self.constraints else None
        return 0 if anchors is None else int(anchors.shape[0])

    @property
    def training(self) -> slice:
        """The terms of the training rows."""
        return slice(0, self.n - self.n_anchors)

    @property
    def anchors(self) -> slice:
        """The terms of the anchors."""
        return slice(self.n - self.n_anchors, self.n)

    @property
    def n_samples(self) -> int:
        """The number of the user's training rows."""
        return (self.n - self.n_anchors) // self.terms_per_row

    @cached_property
    def sources(self) -> Indices:
        """For each term, the user's row. The anchors are numbered after the training rows."""
        rows = np.arange(self.n)
        if self.regression:  # The second terms start again at 0, and the anchors follow on.
            rows[self.n_samples :] -= self.n_samples
        return rows

    def by_row(self, of_terms: Floats) -> Floats:
        """Sums over the terms of each of the user's rows, and then of each anchor."""
        return np.bincount(self.sources, of_terms) if self.regression else of_terms

    def merge_copies(self, weights: Floats) -> Floats:
        """Weights on terms, with those of equal points moved onto one of them."""
        return np.bincount(self.originals, weights, self.n)

    # The loss, and the sizes that engines take as units

    @property
    def corner(self) -> float:
        """The margin from which the loss is 0, or 1 if it has no such corner."""
        return 1.0 if self.loss.corner is None else self.loss.corner

    @cached_property
    def least_loss(self) -> float:
        """The infimum of the loss, which is −ℓ*(0)."""
        return 0.0 - float(self.loss.conjugate(np.zeros(1))[0])

    @cached_property
    def margin_unit(self) -> float:
        """The typical size of a margin, against which others are called small or large.

        It is 1 for the hinge. For another loss it is |ℓ(0)/ℓ′(0)|, the change in margin over which
        the loss changes by its own size. The other problems have no such 1 in their loss.
        """
        if self.exact_goals:  # A regression's margins are in the units of its targets.
            return self.exact_goals.spread
        if self.q.any():  # In a ν problem Σa = q, so a score Σaⱼyⱼ·K is at most about q·‖φ‖².
            return float(self.q.sum() * self.diagonal[self.costs > 0].mean()) or 1.0
        if not defines(self.loss, "subgradient"):
            return 1.0
        value, slope = self.loss.value(np.zeros(1))[0], self.loss.subgradient(np.zeros(1))[0]
        return abs(float(value / slope)) if value and slope else 1.0

    @property
    def loss_unit(self) -> float:
        """The loss of a term that is `margin_unit` short. It is about 1 for a soft margin."""
        return 1.0 if self.plain_margins else float(self.loss(-self.margin_unit))

    @property
    def typical_offset(self) -> float:
        """A b that is amid the goals."""
        return self.exact_goals.centre if self.exact_goals else 0.0

    def goals_from(self, offset: Floats | float) -> Floats:
        """t − y·offset. Where those two are far from 0, the difference keeps its digits."""
        goals = self.goals - self.y * offset
        return goals + self.exact_goals.low if self.exact_goals else goals

    # The points, as `Points` describes them

    @property
    def X(self) -> Matrix:
        return self.points.X

    @property
    def centre(self) -> Floats:
        return self.points.centre

    @property
    def kernel(self) -> Kernel:
        return self.points.kernel

    @property
    def column_magnitudes(self) -> Floats:
        return self.points.column_magnitudes

    @property
    def diagonal(self) -> Floats:
        return self.points.diagonal

    @property
    def lengths(self) -> Floats:
        """Those of the points, unless the kernel's diagonal does not bound its other entries."""
        if self.defects.conditional:
            return np.full(self.n, self.defects.largest**0.5 * (1 + 2 * EPS))
        return self.points.lengths

    @property
    def originals(self) -> Indices:
        return self.points.originals

    def gram(self) -> Gram:
        return self.points.gram()

    def full_gram(self, terms: Indices | None = None) -> Floats:
        """The kernel matrix of these terms, or of all. It is exactly symmetric."""
        terms = np.arange(self.n) if terms is None else terms
        K = self.gram().block(terms, terms)
        return np.asarray((K + K.T) / 2)

    # Related problems

    def take(self, terms: Indices, columns: Indices | None = None) -> Form:
        """The problem with only these terms, on all features or on the given columns."""
        unpenalised, goals, costs = self.unpenalised, self.exact_goals, self.exact_costs
        return replace(
            self,
            points=self.points.take(terms, columns),
            y=self.y[terms],
            costs=self.costs[terms],
            unpenalised=unpenalised and unpenalised._replace(F=unpenalised.F[terms]),
            exact_goals=goals and goals._replace(high=goals.high[terms], low=goals.low[terms]),
            exact_costs=costs and costs._replace(weights=costs.weights[terms]),
        )

    @property
    def filled_columns(self) -> Indices | None:
        """The columns that have an entry, if the many others can be left out of the solve."""
        columns = self.points.filled_columns
        return None if columns is None or self.constraints or not self.certifiable else columns

    def unconstrained(self) -> Form:
        """The problem without the user's constraints, and so without their anchors."""
        form = self.take(np.arange(self.training.stop)) if self.n_anchors else self
        return replace(form, constraints=None) if self.constraints else self

    @property
    def n_monomials(self) -> int:
        """How many explicit features a polynomial kernel has, or 0 if they cannot be written."""
        kernel = self.kernel
        if not isinstance(kernel, Polynomial):
            return 0
        return count_monomials(self.X.shape, kernel.degree, kernel.coef0)

    def in_monomials(self) -> Form | None:
        """The same problem as a linear one on its kernel's explicit features, if it can be."""
        points = self.points.in_monomials(centred=self.intercept and not self.q[-1])
        return None if points is None else replace(self, points=points)
