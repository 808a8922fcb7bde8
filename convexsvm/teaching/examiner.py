"""Judging a student's answers to one problem together, and naming the slip behind wrong ones.

Each kind of answer has a *judge*, which returns those of the `Optima` that the answer describes. If
there is none, it raises `WrongAnswer` with the condition that fails, and never with the right
value. The `Examiner` hands what one judge leaves to the next, so all the answers must describe one
optimum. A slip is named if its own optima pass every judge.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexsvm.api import formulate
from convexsvm.certificate.primal_point import completed
from convexsvm.display import counted
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.problem import checks
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, SoftSVM
from convexsvm.programs.catalogue import CONVENTIONS, Convention, Scale
from convexsvm.teaching.optima import (
    NOISE,
    ROUGH,
    ROUNDED,
    Optima,
    Slip,
    Tolerance,
    effects,
    find_optima,
    has_solution,
    slips_in,
)
from convexsvm.teaching.typed import numbers_in

UNREADABLE = "It cannot be read."
_FINEST_TOL = 1e-8  # The optimum that answers are held against is itself only so accurate.
_ONE_NUMBER = ("b", "threshold", "geometric_margin", "objective")
_CLEARLY_POSITIVE = 1e3 * NOISE
_MOST_SUPPORTS = 200  # How many sets of rows a short list of multipliers is tried on.

Answers = dict[str, Any]
"""By name, as `Examiner.read` gives them."""


class WrongAnswer(Exception):
    """Its message names the condition that fails."""


def checked_tolerance(tol: object) -> Tolerance:
    """The tolerance that a user's `tol` asks for."""
    if tol is None:
        return ROUNDED
    if not _FINEST_TOL <= (share := checks.number("tol", tol)) < 1:
        raise InputError(f"tol must be at least {_FINEST_TOL:g} and below 1, not {tol}.")
    return Tolerance(share)


@dataclass(frozen=True, eq=False)
class Examiner:
    """One problem, with the convention that its answers must be in, if any."""

    problem: Problem
    convention: Convention | None = None
    tolerance: Tolerance = ROUNDED

    @property
    def form(self) -> Form:
        return self.problem._form

    @cached_property
    def optima(self) -> Optima | None:
        """None if the classes are not separable."""
        # A gap of 1e-9 settles the w of a smooth loss to only five digits.
        fine = self.form.smooth and self.tolerance.share < 1e-3
        optima = find_optima(self.problem, 1e-15 if fine else 1e-9)
        ratios = self._ratios(self.convention)
        return optima and replace(optima, ratios=ratios, tolerance=self.tolerance)

    def _ratios(self, convention: Convention | None) -> tuple[float, ...]:
        allowed = CONVENTIONS if convention is None else (convention,)
        return tuple(Scale(each, self.form.scale).from_textbook(1.0) for each in allowed)

    @cached_property
    def slips(self) -> list[Slip]:
        return list(slips_in(self.problem))

    def read(self, name: str, answer: Any) -> Any:
        """An answer as floats, or the support as a mask. A malformed one raises `InputError`."""
        form, problem = self.form, self.problem
        count, each = {
            "w": (form.d, ", one for each feature"),
            "constraint_multipliers": (len(form.affine), ", one for each scalar constraint"),
            **dict.fromkeys(_ONE_NUMBER, (1, "")),
        }.get(name, (form.n, ", one for each row"))
        symbols = {"c": problem.C} if isinstance(problem, SoftSVM) and problem.lam else {}
        values = numbers_in(answer, count, symbols)
        if name == "support":
            return _as_mask(values, form.n)
        short = name == "alpha" and len(values) < count and _is_like_dual_coef(values)
        if len(values) != count and not short:
            raise InputError(
                f"It needs {counted(count, 'number')}{each}, but it has {len(values)}."
            )
        return float(values[0]) if name in _ONE_NUMBER else values

    def read_all(self, given: dict[str, Any]) -> tuple[Answers, dict[str, str]]:
        """The answers that can be read, and why each of the others cannot."""
        answers, unreadable = {}, {}
        for name, answer in given.items():
            try:
                answers[name] = self.read(name, answer)
            except InputError as error:
                unreadable[name] = f"{UNREADABLE} {error}"
        return answers, unreadable

    def faults(self, given: dict[str, Any], *, name_slips: bool = True) -> dict[str, str]:
        """What is wrong with each of the answers that are wrong, in the order given."""
        answers, faults = self.read_all(given)
        left, failed = self.optima, {}
        for name in (name for name in [*_JUDGES, "witness"] if name in answers):
            try:
                left = self._narrowed(left, name, answers[name], self.tolerance)
            except WrongAnswer as fault:
                failed[name] = self._with_advice(str(fault), left, name, answers)
        if failed and name_slips and (slip := slip_behind([(self, answers)])):
            first = next(iter(failed))
            failed[first] = f"{slip} {failed[first]}"
        faults |= failed
        return {name: faults[name] for name in given if name in faults}

    def is_right(self, name: str, answer: Any) -> bool:
        """Whether one answer, which has been read, is right by itself."""
        return self._fits(self.optima, name, answer, self.tolerance)

    def _fits(self, left: Optima | None, name: str, answer: Any, tolerance: Tolerance) -> bool:
        try:
            self._narrowed(left, name, answer, tolerance)
        except WrongAnswer:
            return False
        return True

    def _narrowed(
        self, left: Optima | None, name: str, answer: Any, tolerance: Tolerance
    ) -> Optima | None:
        """Those of the optima that are left which this answer describes too."""
        if name == "witness":
            _judge_witness(self.form, answer, tolerance, separable=left is not None)
            return left
        if left is None:
            room = tolerance.room(np.abs(answer).max()) * np.ones(self.form.d)
            reason = _infeasibility(self.form, answer, room) if name == "w" else ""
            raise WrongAnswer(reason or "It belongs to no optimum. Is the problem feasible?")
        return _JUDGES[name](replace(left, tolerance=tolerance), answer)

    def _with_advice(self, fault: str, left: Optima | None, name: str, answers: Answers) -> str:
        """The fault, or something more useful if the answer is right in some other sense."""
        answer = answers[name]
        if left and left.given_w is None and self.is_right(name, answer):
            return "It belongs to an optimum, but not to the one that your other answers describe."
        if self._fits(left, name, answer, _rounding_of(answer)):
            return f"{fault} If you rounded, give more digits or a fraction."
        on_either_scale = left and replace(left, ratios=self._ratios(None))
        if self.convention and self._fits(on_either_scale, name, answer, self.tolerance):
            return f"That is on another scale. The objective is {self._objective()}."
        if self.optima and name in ("w", "b") and "w" in answers:
            advice = _rescaling(self.optima, answers["w"], answers.get("b"))
            return f"{advice} {fault}".strip()
        return fault

    def _objective(self) -> str:
        if self.convention == "textbook":
            return "½‖w‖²" if self.form.hard else "½‖w‖² + CΣξ"
        return "‖w‖², not halved" if self.form.hard else "the mean loss plus λ times the penalty"


def slip_behind(attempts: Sequence[tuple[Examiner, Answers]]) -> str:
    """A sentence on each slip that gives every answer of every attempt. It may be empty.

    Answers that may be only rounded are put down to no slip, and so neither is one that leaves the
    optimum as it is. Nor is a b or an objective alone, which could match by chance.
    """
    if all(_give(examiner.optima, answers, roughly=True) for examiner, answers in attempts):
        return ""
    if any(answers and not {"w", "scores", "alpha"} & set(answers) for _, answers in attempts):
        return ""
    named = [
        [
            words
            for words, optima, needs in examiner.slips
            if needs in (None, *answers) and _give(optima, answers)
        ]
        for examiner, answers in attempts
    ]
    slips = [words for words in dict.fromkeys(named[0]) if all(words in each for each in named)]
    return f"That is what comes out if {', or if '.join(slips)}." if slips else ""


def _give(optima: Optima | None, answers: Answers, *, roughly: bool = False) -> bool:
    """Whether one of the optima gives all the answers. No answers stand for no solution."""
    if optima is None or not answers:
        return optima is None and not answers
    try:
        for name in (name for name in _JUDGES if name in answers):
            tolerance = _rounding_of(answers[name]) if roughly else ROUNDED
            optima = _JUDGES[name](replace(optima, tolerance=tolerance), answers[name])
    except WrongAnswer:
        return False
    return True


def _rounding_of(answer: Any) -> Tolerance:
    """How far rounding may have moved an answer. It chooses the feedback, and never the mark."""
    return ROUGH if all(float(f"{each:.2g}") == each for each in np.ravel(answer)) else ROUNDED


def _as_mask(rows: Floats, n: int) -> Mask:
    if len(others := np.setdiff1d(rows, np.arange(n))):
        raise InputError(f"It must list rows from 0 to {n - 1}, but it holds {others[0]:g}.")
    return np.isin(np.arange(n), rows)


# The judges


def has_one_w(form: Form) -> bool:
    """Whether the optimal w is surely unique: the penalty is strictly convex, or w is fixed."""
    if form.penalty.l2:
        return True
    affine = form.affine.densified()
    fixing = affine.G[affine.equality & ~affine.H.any(axis=1)]
    return len(fixing) > 0 and bool(np.linalg.matrix_rank(fixing) == form.d)


def _judge_w(optima: Optima, answer: Floats) -> Optima:
    form = optima.form
    if has_one_w(form) and _is_optimal_w(optima, answer):
        return optima
    if broken := _infeasibility(form, answer, _room_in_w(optima)):
        raise WrongAnswer(broken)
    if not has_one_w(form) and _is_near_an_optimum(optima, answer):
        return replace(optima, given_w=answer)
    raise WrongAnswer(
        "It is feasible, but a w with a smaller penalty is feasible too."
        if form.hard
        else "Stationarity fails: even with its best b, this w does not minimise the objective."
    )


def _room_in_w(optima: Optima) -> Floats:
    """The room in each weight, which is measured beside the largest weight.

    The weight of a far larger feature gets less: its size is at most that at which it would add
    ten times as much to a score as any weight does. Otherwise 0 would pass for it.
    """
    form = optima.form
    features = np.where(form.column_magnitudes > 0, form.column_magnitudes, 1.0)
    # If w is 0, then its terms aᵢyᵢxᵢ have cancelled, and they give it a size.
    terms = min(np.abs(optima.multipliers).sum() * form.diagonal.max(), 1.0)
    effect = np.abs(optima.w * features).max()
    if effect <= NOISE * terms:
        return np.asarray(optima.tolerance.room(terms / features))
    sizes = np.minimum(np.abs(optima.w).max(), 10 * effect / features)
    return np.asarray(optima.tolerance.room(sizes))


def _is_optimal_w(optima: Optima, answer: Floats | float) -> bool:
    return bool((np.abs(answer - optima.w) <= _room_in_w(optima)).all())


def _is_near_an_optimum(optima: Optima, w: Floats, b: float | None = None) -> bool:
    """Whether the optimum stays the same when the model is held to the room around this one."""
    import cvxpy as cp

    written = formulate(optima.problem, convention="textbook")
    held = [cp.abs(written.variables["w"] - w) <= _room_in_w(optima)]
    if b is not None:
        held.append(cp.abs(written.variables["b"] - b) <= _room_in_b(optima))
    program = cp.Problem(written.program.objective, written.program.constraints + held)
    least = program.solve(cp.CLARABEL, max_threads=1)
    return bool(least <= optima.objective + 1e-7 * max(optima.objective, 1.0))


def _infeasibility(form: Form, w: Floats, room: Floats) -> str:
    """Why no b makes a w within this room feasible. It is empty if no such reason is found."""
    affine = form.affine.densified()
    h = affine.h
    if form.n_unpenalised > 1:  # The constraints have auxiliary variables: take their best values.
        h = h - affine.H[:, :-1] @ completed(form, w, None, None).extra
    excess, allowed, equal = affine.G @ w - h, np.abs(affine.G) @ room, affine.equality
    # Each condition is slope·b ≥ need. An equality gives two.
    slopes = np.append(-affine.g, affine.g[equal])
    needs = np.append(excess - allowed, (-excess - allowed)[equal])
    names = ["the problem's own constraints"] * len(slopes)
    if form.hard:
        slopes = np.append(slopes, form.y * form.intercept)
        needs = np.append(needs, 1 - form.y * (form.X @ w) - abs(form.X) @ room)
        names += [f"the margin constraint of row {row}" for row in range(form.n)]
    floors, ceilings = _bounds_on_b(slopes, needs)
    if floors.max(initial=-np.inf) <= ceilings.min(initial=np.inf):
        return ""
    if floors.max() == np.inf:
        return f"Feasibility fails: this w breaks {names[floors.argmax()]}."
    clash = dict.fromkeys(names[k] for k in sorted([floors.argmax(), ceilings.argmin()]))
    return f"Feasibility fails: with this w, no b meets {' and '.join(clash)}."


def _bounds_on_b(slopes: Floats, needs: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest b that meet each condition slope·b ≥ need."""
    ends = needs / np.where(slopes == 0, 1.0, slopes)
    never = (slopes == 0) & (needs > 0)
    floors = np.select([never, slopes > 0], [np.inf, ends], -np.inf)
    return floors, np.select([never, slopes < 0], [-np.inf, ends], np.inf)


def _rescaling(optima: Optima, w_given: Floats, b_given: float | None) -> str:
    """Advice for a (w, b) that is a multiple of the optimal one. For any other it is empty."""
    form = optima.form
    if not has_one_w(form) or _is_optimal_w(optima, 0.0) or (b_given is None and form.d == 1):
        return ""
    ratio = float(w_given @ optima.w / (optima.w @ optima.w))
    if abs(ratio) < optima.tolerance.share or not _is_optimal_w(optima, w_given / ratio):
        return ""
    if b_given is not None and not _with_b(optima, b_given / ratio):
        return ""
    subject, parts = ("The direction", "w") if b_given is None else ("The boundary", "w and b")
    if ratio < 0:
        return f"{subject} is right, but the classes are on the wrong sides. Negate {parts}."
    aim = "the nearest rows have a margin of exactly one" if form.hard else "they are optimal"
    return f"{subject} is right, but not the scale. Rescale w and b until {aim}."


def _judge_scores(optima: Optima, answer: Floats) -> Optima:
    """A kernel's w, which a student's code gives as each row's w·φ(xᵢ)."""
    room = optima.tolerance.room(np.abs(optima.scores).max() or 1.0)
    if np.abs(answer - optima.scores).max() > room:
        raise WrongAnswer("Stationarity fails: these coefficients do not give the optimal w.")
    return optima


def _judge_b(optima: Optima, answer: float) -> Optima:
    form = optima.form
    if optima.given_w is None and form.intercept and not has_one_w(form):
        raise WrongAnswer("It can be judged only beside a w that is right.")
    if narrowed := _with_b(optima, answer):
        return narrowed
    if not form.intercept:
        raise WrongAnswer("This problem has no intercept, so b is fixed.")
    reason = (
        "Feasibility fails: with the optimal w, this b breaks a constraint."
        if form.hard
        else "With the optimal w, this b is not the best one that is allowed."
    )
    hint = " Check its sign: the score is w·x + b." if _with_b(optima, -answer) else ""
    raise WrongAnswer(reason + hint)


def _room_in_b(optima: Optima) -> float:
    ends = [abs(end) for end in (optima.b, *optima.intercepts) if np.isfinite(end)]
    return float(optima.tolerance.room(max(*ends, optima.form.margin_unit)))


def _with_b(optima: Optima, answer: float, room: float | None = None) -> Optima | None:
    if optima.given_w is not None and optima.form.intercept:
        return optima if _is_near_an_optimum(optima, optima.given_w, answer) else None
    room = room or _room_in_b(optima)
    return optima.with_b_within(answer - room, answer + room)


def _judge_threshold(optima: Optima, answer: float) -> Optima:
    if _is_optimal_w(optima, 0.0):
        raise WrongAnswer("The optimal model is constant, so it has no threshold.")
    slope = float(optima.w[0])
    room = max(_room_in_b(optima), abs(slope) * optima.tolerance.room(abs(optima.b / slope)))
    if narrowed := _with_b(optima, -slope * answer, room):
        return narrowed
    if _with_b(optima, slope * answer, room):
        raise WrongAnswer("Its sign is reversed. The threshold is −b/w.")
    raise WrongAnswer("The optimal model's score does not change sign there.")


def _judge_slack(optima: Optima, answer: Floats) -> Optima:
    form = optima.form
    room = optima.tolerance.room(max(optima.slack.max(), form.margin_unit))
    if (answer < -room).any():
        raise WrongAnswer(f"Feasibility fails: the slack of row {answer.argmin()} is negative.")
    # Each slack must cover its row's shortfall, and one above 0 must do no more. That bounds b.
    lacking = form.corner - optima.margins - answer
    covering = _bounds_on_b(optima.signs, lacking - room)
    sparing = _bounds_on_b(-optima.signs, np.where(answer > room, -lacking - room, -np.inf))
    least = optima.b + np.maximum(covering[0], sparing[0])
    most = optima.b + np.minimum(covering[1], sparing[1])
    if narrowed := optima.with_b_within(least.max(), most.min()):
        return narrowed
    impossible = np.flatnonzero((most < optima.intercepts[0]) | (least > optima.intercepts[1]))
    if len(impossible) == 0:
        raise WrongAnswer("No one optimal b gives all of these slacks together.")
    row = impossible[0]
    raise WrongAnswer(
        f"At the optimum, the slack of row {row} is too small for its margin constraint."
        if lacking[row] > 0
        else f"At the optimum, row {row} has more slack than its margin constraint needs."
    )


def _judge_geometric_margin(optima: Optima, answer: float) -> Optima:
    if optima.norm and _is_near(optima, answer, 1 / optima.norm):
        return optima
    if optima.norm and _is_near(optima, answer, 2 / optima.norm):
        raise WrongAnswer("The margin is measured from the boundary, not across the whole band.")
    raise WrongAnswer("It is not 1/‖w‖ for the optimal w.")


def _judge_objective(optima: Optima, answer: float) -> Optima:
    truths = [ratio * optima.objective for ratio in optima.ratios]
    if any(_is_near(optima, answer, truth) for truth in truths):
        return optima
    if min(truths) < answer < max(truths):
        raise WrongAnswer("It is the optimal value on neither scale.")
    raise WrongAnswer(
        "Some feasible model does better."
        if answer > truths[0]
        else "No feasible model is so good."
    )


def _is_near(optima: Optima, answer: float, truth: float) -> bool:
    return bool(abs(answer - truth) <= optima.tolerance.room(abs(truth) or 1.0))


def _judge_support(optima: Optima, listed: Mask) -> Optima:
    """The other rows' multipliers must be able to be 0, and then those listed to be positive."""
    n, size = optima.form.n, optima.sizes[0]
    ours = optima.multipliers[:n]
    zero = NOISE * size if optima.form.loss.corner is not None else 0.0
    lower, upper = optima.lower.copy(), optima.upper.copy()
    lower[:n][~listed], upper[:n][~listed] = -zero, zero
    if optima.with_multipliers_within(lower, upper) is None:
        raise WrongAnswer("A row is missing: the optimum cannot be built from these rows alone.")
    # Any of ours that is not noise counts, however small. Another must stand clear of noise.
    least = np.minimum(np.where(ours > zero, ours, np.inf), _CLEARLY_POSITIVE * size)
    lower[:n] = np.where(listed & (ours >= -zero), least, lower[:n])
    if narrowed := optima.with_multipliers_within(lower, upper):
        return narrowed
    raise WrongAnswer("There is a row too many: no optimal multipliers are non-zero on them all.")


def _judge_alpha(optima: Optima, answer: Floats) -> Optima:
    """The multipliers a, or α = y∘a, or scikit-learn's `dual_coef_`."""
    form = optima.form
    readings = list(_from_dual_coef(optima, answer))
    if len(answer) == form.n:  # The likelier of these two comes first, and gives the feedback.
        unsigned = (answer >= -optima.tolerance.room(np.abs(answer).max())).all()
        readings[:0] = [answer, form.y * answer] if unsigned else [form.y * answer, answer]
    for a in readings:
        if narrowed := optima.with_multipliers(slice(form.n), a):
            return narrowed
    if not readings:
        raise WrongAnswer("These are not the support vectors' multipliers. Give one for each row.")
    raise WrongAnswer(_fault_in(optima, readings[0] / optima.ratios[0]))


def _is_like_dual_coef(answer: Floats) -> bool:
    """Whether there are negative numbers and then positive ones, as in `dual_coef_`."""
    signs = np.sign(answer).tolist()
    return set(signs) == {-1, 1} and signs == sorted(signs)


def _from_dual_coef(optima: Optima, answer: Floats) -> Iterator[Floats]:
    """The a that `dual_coef_` may stand for. It has the support vectors alone, class by class."""
    form = optima.form
    if not _is_like_dual_coef(answer):
        return
    sure = optima.lower[: form.n] > 0
    possible = ~sure & (optima.upper[: form.n] > _CLEARLY_POSITIVE * optima.sizes[0])
    choices = []
    for sign in (-1, 1):
        known, others = (np.flatnonzero(rows & (form.y == sign)) for rows in (sure, possible))
        others = others[np.argsort(-optima.multipliers[others], kind="stable")]  # Ours first.
        if (more := int(np.sum(sign * answer > 0)) - len(known)) < 0:
            return
        picks = itertools.islice(itertools.combinations(others, more), _MOST_SUPPORTS)
        choices.append([sorted([*known, *pick]) for pick in picks])
    for negatives, positives in itertools.islice(itertools.product(*choices), _MOST_SUPPORTS):
        yield np.bincount(negatives + positives, np.abs(answer), form.n).astype(float)


def _fault_in(optima: Optima, a: Floats) -> str:
    """The first of the KKT conditions that these multipliers fail."""
    form, n = optima.form, optima.form.n
    least, most = form.multiplier_range
    room = optima.tolerance.room(optima.ratios[0] * optima.sizes[0]) / optima.ratios[0]
    if (a < least - room).any():
        return (
            "Dual feasibility fails: no multiplier may be negative. If you give them signs, each "
            "must have that of its row's label."
        )
    if (above := a > most + room).any():
        return f"Dual feasibility fails: the multiplier of row {above.argmax()} is above its bound."
    if form.intercept and not form.affine.g.any() and abs(form.y @ a) > n * room:
        return "Stationarity in b fails: the two classes' multipliers must have the same sum."
    outside = (a < optima.lower[:n] - room) | (a > optima.upper[:n] + room)
    if not outside.any():
        return "Stationarity in w fails: these multipliers do not rebuild the optimal w."
    if form.smooth:
        return f"Row {outside.argmax()}'s multiplier is not C times the loss's fall at the optimum."
    return (
        f"Complementary slackness fails: the multiplier of row {outside.argmax()} does not fit "
        "that row's margin at the optimum."
    )


def _judge_constraint_multipliers(optima: Optima, answer: Floats) -> Optima:
    own = slice(optima.form.n, None)
    if narrowed := optima.with_multipliers(own, answer):
        return narrowed
    room = optima.tolerance.room(min(optima.ratios) * optima.sizes[own])
    if (answer < -room)[~optima.form.affine.equality].any():
        raise WrongAnswer("Dual feasibility fails: an inequality's multiplier cannot be negative.")
    if (np.abs(answer) > room)[optima.upper[own] == 0].any():
        raise WrongAnswer(
            "Complementary slackness fails: a constraint with room to spare has a multiplier."
        )
    raise WrongAnswer("Stationarity fails: these multipliers do not balance the objective's slope.")


def _judge_witness(form: Form, u: Floats, tolerance: Tolerance, *, separable: bool) -> None:
    """Raise `WrongAnswer` unless some weights near u show that the classes are inseparable."""
    room = tolerance.room(min(np.abs(u).max(), 1.0))
    if (u < -room).any():
        raise WrongAnswer(f"The weight of row {u.argmin()} is negative.")
    groups = {"of class −1": form.y < 0, "of class +1": form.y > 0}
    groups = groups if form.intercept else {"of all rows": form.y != 0}
    for name, rows in groups.items():
        if abs(u[rows].sum() - 1) > room * rows.sum():
            raise WrongAnswer(f"The weights {name} must sum to 1.")
    if form.kernel.separates_distinct_points:  # Only the copies of one point can cancel.
        sums = form.y * (np.unique(form.originals)[:, None] == form.originals)
    else:
        sums = effects(form, np.arange(form.n))
    right = np.repeat([0.0, 1.0], [len(sums), len(groups)])
    A = np.vstack([sums, *groups.values()])
    if separable or not has_solution(A, right, np.maximum(u - room, 0.0), u + room):
        raise WrongAnswer(
            "The two classes' weighted means are not the same point."
            if form.intercept
            else "The weighted sum of the rows, each times its sign, is not 0."
        )


_JUDGES: dict[str, Callable[[Optima, Any], Optima]] = {
    "w": _judge_w,
    "scores": _judge_scores,
    "b": _judge_b,
    "threshold": _judge_threshold,
    "slack": _judge_slack,
    "geometric_margin": _judge_geometric_margin,
    "objective": _judge_objective,
    "support": _judge_support,
    "alpha": _judge_alpha,
    "constraint_multipliers": _judge_constraint_multipliers,
}
"""By the name of the answer, in the order in which they judge."""
