"""What answers are held against: every optimum of a problem, and those that each slip leads to.

In a convex problem any optimal model and any optimal multipliers meet the KKT conditions together.
So one model marks out all optimal multipliers: those that rebuild its w, and that complementary
slackness allows. They form a polytope. With a strictly convex penalty w is unique, and the optimal
b form an interval.

An answer is right if some optimum lies within a box around it, whose half-width is its *room*. For
b that is a test of two intervals, and for multipliers a linear program. Objectives and multipliers
here are all on the textbook scale.

A student who makes a *slip*, such as leaving out the ½, solves a neighbouring problem correctly.
So that problem is solved too. A kernel is first written out as features, which makes it linear.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from convexsvm.api import solve_quietly
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Hinge
from convexsvm.problem.penalties import is_ridge
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM
from convexsvm.programs.workspace import Coordinates

NOISE = 1e-10
"""What floating point may leave of a 0, relative to the numbers around it."""


class Tolerance(NamedTuple):
    """How far an answer may be from the truth.

    It never depends on how the answer is written, so a nearer answer never fares worse.

    Attributes:
        share: The error allowed, as a share of the true answer's size.
        decimals: Whether a size below 1 counts as the power of ten above it, as in rounding.
    """

    share: float
    decimals: bool = False

    def room(self, size: Any) -> Any:
        """The error allowed in an answer whose largest entry has this size."""
        if self.decimals:  # 0.67 is known to 0.005, and so counts as 1. And 0.067 counts as 0.1.
            with np.errstate(divide="ignore"):
                power = 10 ** (np.floor(np.log10(size) + 1e-6) + 1)
            size = np.maximum(size, np.minimum(power, 1.0))
        return self.share * size * (1 + 1e-5)  # So 0.125 may round either way.


ROUNDED = Tolerance(0.005, decimals=True)
"""Three significant digits, or two decimals where those leave two significant digits."""
ROUGH = Tolerance(0.05, decimals=True)
"""One digit fewer. That is not right, but is no sign of a slip."""


@dataclass(frozen=True, eq=False)
class Optima:
    """The optima that are still in question. Each answer that is right leaves fewer.

    Attributes:
        problem: What they solve.
        w: An optimal w. It is empty for a kernel.
        b: An optimal b.
        intercepts: The least and the greatest b.
        margins: Each row's margin, at that b.
        signs: What each margin gains when b rises by 1.
        norm: ‖w‖.
        objective: The optimal value.
        multipliers: Optimal ones: a for each row, and then ν for each of the user's constraints.
        lower: The least that each multiplier can be.
        upper: The most.
        ratios: The scales that an answer may be on, as multiples of the textbook's.
        tolerance: How near an answer must come.
        given_w: The answer for w, where the optimal one may not be unique.
    """

    problem: Problem
    w: Floats
    b: float
    intercepts: tuple[float, float]
    margins: Floats
    signs: Floats
    norm: float
    objective: float
    multipliers: Floats
    lower: Floats
    upper: Floats
    ratios: tuple[float, ...] = (1.0,)
    tolerance: Tolerance = ROUNDED
    given_w: Floats | None = None

    @property
    def form(self) -> Form:
        return self.problem._form

    @property
    def scores(self) -> Floats:
        """w·φ(xᵢ) for each row."""
        return np.asarray(self.form.y * self.margins - self.b)

    @property
    def slack(self) -> Floats:
        return np.maximum(self.form.corner - self.margins, 0.0)

    @property
    def sizes(self) -> Floats:
        """For each multiplier, the size beside which its error is measured.

        The rows share the size of their largest. A constraint's multiplier is its own size. Where
        it is about 0, its size is that at which it would add as much to w as a row does.
        """
        form = self.form
        sizes = np.abs(self.multipliers)
        sizes[: form.n] = of_rows = sizes[: form.n].max() or 1.0
        if affine := form.affine.densified():
            lengths = np.abs(affine.G).max(axis=1, initial=0.0)
            longest = form.column_magnitudes.max() or 1.0
            alike = of_rows * longest / np.where(lengths > 0, lengths, longest)
            sizes[form.n :] = np.where(sizes[form.n :] > 1e-6 * alike, sizes[form.n :], alike)
        return sizes

    def with_b_within(self, least: float, most: float) -> Optima | None:
        """Those whose b lies between these bounds, or None if there is none."""
        least, most = max(least, self.intercepts[0]), min(most, self.intercepts[1])
        return replace(self, intercepts=(least, most)) if least <= most else None

    def with_multipliers(self, positions: slice, values: Floats) -> Optima | None:
        """Those that have these values for some of the multipliers, on any allowed scale."""
        for ratio in self.ratios:
            room = self.tolerance.room(ratio * self.sizes[positions])
            lower, upper = self.lower.copy(), self.upper.copy()
            lower[positions], upper[positions] = (values - room) / ratio, (values + room) / ratio
            if narrowed := self.with_multipliers_within(lower, upper):
                return narrowed
        return None

    def with_multipliers_within(self, lower: Floats, upper: Floats) -> Optima | None:
        """Those whose multipliers lie between these bounds, or None if there is none."""
        lower, upper = np.maximum(lower, self.lower), np.minimum(upper, self.upper)
        if (lower > upper).any():
            return None
        # Any other optimal multipliers are ours plus a change that has no effect on w or on Σαᵢ.
        below, above = lower - self.multipliers, upper - self.multipliers
        if (below > 0).any() or (above < 0).any():  # Ours will not do, but others may.
            moving = np.flatnonzero((below != 0) | (above != 0))
            sizes = self.sizes[moving]  # Each change is measured in its multiplier's size.
            changes = below[moving] / sizes, above[moving] / sizes
            if not has_solution(effects(self.form, moving) * sizes, 0.0, *changes):
                return None
        return replace(self, lower=lower, upper=upper)


def effects(form: Form, chosen: Indices) -> Floats:
    """The matrix that takes changes in these multipliers to those in w and in Σαᵢ.

    A kernel's w is stood for by its scores, which are all 0 only if it is.
    """
    rows, own = chosen[chosen < form.n], chosen[chosen >= form.n] - form.n
    on_w = to_dense(form.X[rows]).T if form.linear else form.gram().block(rows, rows)
    affine = form.affine.densified()
    G = affine.G[own] if form.linear else np.zeros((len(own), len(rows)))
    return np.block([[on_w * form.y[rows], -G.T], [form.E[rows].T, -affine.H[own].T]])


def has_solution(A: Floats, right: Any, lower: Floats, upper: Floats) -> bool:
    """Whether some x between the bounds has Ax = right. The entries of x should be about 1."""
    lengths = np.abs(A).max(axis=1)
    lengths[lengths == 0] = 1.0
    zoom = 1e4  # It puts HiGHS's own tolerance, which is 1e-7, below our noise.
    sides = zoom * right / lengths
    equations = optimize.LinearConstraint(A / lengths[:, None], sides, sides)
    bounds = optimize.Bounds(zoom * lower, zoom * upper)
    return bool(optimize.milp(np.zeros(len(lower)), constraints=equations, bounds=bounds).success)


def find_optima(problem: Problem, tol: float = 1e-9) -> Optima | None:
    """Solve to this relative gap. Returns None if the classes are not separable."""
    form = problem._form
    try:
        solution = solve_quietly(problem, Options(tol=tol))
    except NotSeparableError:
        return None
    if not solution.certificate.proves(1e-9):
        raise InputError(
            "The optimum of this problem cannot be certified, so no answer can be checked against "
            "it. Scale X, or lower C."
        )
    multipliers = solution._verdict.multipliers
    # Where the dual's bound is 0, so is the optimum, and the objective holds only rounding.
    objective = solution.objective / form.scale if solution.certificate.dual else 0.0
    return Optima(
        problem,
        solution.w if form.linear else np.zeros(0),
        solution.b,
        solution.b_interval,
        solution.margins,
        form.y,
        1 / solution.geometric_margin,
        objective,
        multipliers,
        *_complementary_bounds(form, solution, multipliers),
    )


def _complementary_bounds(
    form: Form, solution: Solution, multipliers: Floats
) -> tuple[Floats, Floats]:
    """The least and the most that complementary slackness allows each multiplier.

    A row's multiplier is its cost times the loss's fall at its margin, so it has a range only at a
    kink. A constraint's is 0, unless the constraint is tight.
    """
    lower, upper = multipliers.copy(), multipliers.copy()
    if not form.smooth:
        margins = solution.margins.copy()
        margins[solution.support.on_margin] = form.corner
        after, before = (-form.loss.subgradient(margins + step) for step in (NOISE, -NOISE))
        rows = np.flatnonzero(after < before)
        costs = form.costs[rows]
        least = np.where(after[rows], costs, 0.0) * after[rows]  # A hard margin's ∞·0 is 0.
        lower[rows] = np.minimum(least, lower[rows])
        upper[rows] = np.maximum(costs * before[rows], upper[rows])
    if affine := form.affine.densified():
        w = solution.w if form.linear else np.zeros(0)
        u = np.append(solution._verdict.classifier.extra, solution.b)  # The unpenalised variables.
        # Gw + Hu − h counts as 0 if it is noise beside its terms, or beside what they could be.
        terms = np.column_stack([affine.G * w, affine.H * u, -affine.h])
        size = np.abs(affine.G).sum(axis=1) * np.abs(w).max(initial=0.0)
        size += np.abs(affine.H).sum(axis=1)
        tight = np.abs(terms.sum(axis=1)) <= NOISE * (np.abs(terms).sum(axis=1) + size)
        active = form.n + np.flatnonzero(tight)
        lower[active] = np.where(affine.equality[tight], -np.inf, 0.0)
        upper[active] = np.inf
    return lower, upper


# The slips


HALF = "the ½ before ‖w‖² is left out"
DUAL_HALF = "the ½ in the dual's objective is left out"
_PLAIN_NORM = "the norm of w is not squared"
_LABELS = "the labels are taken as 0 and 1"
RARE = (_PLAIN_NORM, _LABELS)
"""The slips that are made in code, and seldom on paper. The others are *typical*."""
_CONFUSED = "C and λ are confused"
_LARGEST = 1000  # The most rows, and features, on which slips are sought. Each costs a solve.


class Slip(NamedTuple):
    """What a student did, where it leads, and any answer that is needed to tell it from others."""

    words: str
    optima: Optima | None
    needs: str | None = None


def slips_in(problem: Problem) -> Iterator[Slip]:
    """Each slip that the problem allows. Of those with the same words, the first is commonest."""
    form = problem._form
    small = form.n <= _LARGEST and (form.d <= _LARGEST or not form.linear)
    if not small or form.constraints is not None or not is_ridge(form.penalty):
        return
    rows = to_dense(Coordinates(form, "slack", conditioned=False).X)
    solved = partial(_solved, problem, rows)
    hinge = type(form.loss) is Hinge
    if isinstance(problem, SoftSVM):
        for (penalty, cost), words in _other_strengths(problem).items():
            yield Slip(words, solved((2 * penalty, 1.0), C=cost / (2 * penalty)))
    else:
        yield Slip(HALF, solved((2.0,)))
    # Σa − αᵀKα is half the dual of the problem at 2C, in the variables 2a.
    doubled = {"C": 2 * problem.C} if isinstance(problem, SoftSVM) else {}
    if hinge and (optima := solved((0.5,), **doubled)):
        yield Slip(DUAL_HALF, _with_half_of_w(optima))
        yield Slip(DUAL_HALF, optima, needs="alpha")
    if problem.intercept:
        yield Slip("b is left out", solved(intercept=False))
        yield Slip("b is penalised along with w", _with_b_penalised(problem, rows))
    else:
        yield Slip("there is an intercept b", solved(intercept=True))
    if not isinstance(problem, SoftSVM):
        if problem.intercept:  # A row with the label 0 cannot have a margin of 1.
            yield Slip(_LABELS, None)
        return
    if hinge and (optima := solved()):
        for C in (problem.C, problem.C / 2):
            yield Slip("the slacks are squared", solved(loss="squared_hinge", C=C))
        yield Slip("the constraint ξ ≥ 0 is forgotten", _with_free_slack(optima))
        if problem.intercept:
            yield Slip(_LABELS, _with_label_0(optima))
    for factor in (0.5, 1.0):
        yield Slip(_PLAIN_NORM, _with_plain_norm(problem, rows, factor))


def _solved(
    problem: Problem, rows: Floats, ratios: tuple[float, ...] = (), **changes: Any
) -> Optima | None:
    """The optima of the problem on these rows, with some of its arguments changed.

    `ratios` are the scales of the student's objective, where they are not the usual two.
    """
    arguments: dict[str, Any] = {"intercept": problem.intercept}
    if isinstance(problem, SoftSVM):
        arguments |= {"C": problem.C, "loss": problem.loss, "sample_weight": problem.sample_weight}
    kind = SoftSVM if isinstance(problem, SoftSVM) else HardSVM
    try:
        optima = find_optima(kind(rows, problem.signs, **arguments | changes))
    except InputError:  # It cannot be posed, or cannot be certified.
        return None
    return optima and replace(optima, ratios=ratios or (1.0, problem._form.scale))


def _other_strengths(problem: SoftSVM) -> dict[tuple[float, float], str]:
    """The slips that give the objective p‖w‖² + cΣξ another (p, c). The first of each is kept."""
    C, lam, mean = problem.C, problem.lam, 1 / float(problem.sample_weight.sum())
    slips = [((1.0, C), HALF), ((0.5, C * mean), "the losses are averaged, where a sum is meant")]
    if problem._given.C is None:
        slips += [
            ((lam, 1.0), "the losses are summed, where a mean is meant"),
            ((lam / 2, mean), "a ½ is put before λ‖w‖²"),
            ((0.5, lam), _CONFUSED),
        ]
    else:
        slips += [((penalty, cost), _CONFUSED) for cost in (mean, 1.0) for penalty in (C, C / 2)]
    strengths: dict[tuple[float, float], str] = {}
    for strength, words in slips:
        strengths.setdefault(strength, words)
    return strengths


def _with_half_of_w(optima: Optima) -> Optima:
    """The model that w = Σaᵢyᵢxᵢ gives with the halved a. Each support vector gives another b."""
    y, scores = optima.form.y, optima.scores / 2
    ends = [0.0]
    if optima.form.intercept:
        on_margin_first = np.argsort(np.abs(optima.margins - 1), kind="stable")
        ends = [*(y - scores)[on_margin_first[optima.multipliers[on_margin_first] > 0]], optima.b]
    return replace(
        optima,
        w=optima.w / 2,
        norm=optima.norm / 2,
        b=ends[0],
        intercepts=(min(ends), max(ends)),
        margins=y * (scores + ends[0]),
    )


def _with_b_penalised(problem: Problem, rows: Floats) -> Optima | None:
    """A constant feature's weight is an intercept that the penalty sees."""
    padded = _solved(problem, np.column_stack([rows, np.ones(len(rows))]), intercept=False)
    if padded is None:
        return None
    w, b = padded.w[:-1], float(padded.w[-1])
    return replace(
        padded, problem=problem, w=w, norm=float(np.linalg.norm(w)), b=b, intercepts=(b, b)
    )


def _with_plain_norm(problem: SoftSVM, rows: Floats, factor: float) -> Optima | None:
    """Where ‖w‖ = t, factor·‖w‖ has the gradient of (factor/t)·½‖w‖². So find the t that fits."""

    def excess(log_t: float) -> float:
        optima = _solved(problem, rows, C=problem.C * math.exp(log_t) / factor)
        return math.log(optima.norm + 1e-300) - log_t if optima else -1.0

    longest = math.log(problem.C * problem.sample_weight.sum() * problem.loss(0.0) / factor)
    shortest = longest - 14  # Below a millionth of that, w counts as 0.
    vanishes = excess(shortest) <= 0
    t = math.exp(shortest if vanishes else optimize.brentq(excess, shortest, longest, xtol=1e-5))
    if not (optima := _solved(problem, rows, (1.0,), C=problem.C * t / factor)):
        return None
    a, value = factor / t * optima.multipliers, factor / t * (optima.objective + t**2 / 2)
    return _known(optima, 0 * optima.w if vanishes else optima.w, a, value)


def _with_free_slack(optima: Optima) -> Optima | None:
    """Then ξᵢ = 1 − mᵢ. The objective falls for ever with b, unless the classes weigh the same."""
    form = optima.form
    if form.intercept and abs(form.y @ form.costs) > 1e-12 * form.costs.sum():
        return None
    rows = to_dense(optima.problem.X)
    w = (form.y * form.costs) @ rows
    ends = (-math.inf, math.inf) if form.intercept else (0.0, 0.0)
    value = form.costs.sum() - w @ w / 2
    return _known(optima, w, form.costs, value, b=0.0, intercepts=ends, margins=form.y * (rows @ w))


def _with_label_0(optima: Optima) -> Optima:
    """A row with the label 0 has the margin 0 under every model, so only the others count."""
    labels = (optima.form.y + 1) / 2
    a = optima.form.costs * (1 - labels)
    model = {"b": 1.0, "intercepts": (1.0, math.inf), "margins": labels, "signs": labels}
    return _known(optima, 0 * optima.w, a, a.sum(), **model)


def _known(optima: Optima, w: Floats, a: Floats, objective: float, **model: Any) -> Optima:
    """The optima with this w, these multipliers and no others, and this value."""
    optima = replace(optima, multipliers=a, lower=a, upper=a, objective=objective)
    return replace(optima, w=w, norm=float(np.linalg.norm(w)), **model)
