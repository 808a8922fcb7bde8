"""Judging a student's answers to one problem together, and naming the slip behind wrong ones.

A student who makes a *slip*, such as leaving out the ½, solves a neighbouring problem correctly.
So that problem is solved too, and the slip is named if its optima give all the student's answers.
A kernel is first written out as features, so that each of those problems is a linear one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from convexsvm.display import counted
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Mask, to_dense
from convexsvm.problem import checks
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Hinge
from convexsvm.problem.penalties import is_ridge
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM
from convexsvm.programs.catalogue import CONVENTIONS, Convention, Scale
from convexsvm.programs.workspace import Coordinates
from convexsvm.teaching import judges
from convexsvm.teaching.judges import JUDGES
from convexsvm.teaching.optima import ROUGH, ROUNDED, Optima, Tolerance, WrongAnswer, find_optima
from convexsvm.teaching.typed import numbers_in

HALF = "the ½ before ‖w‖² is left out"
DUAL_HALF = "the ½ in the dual's objective is left out"
_PLAIN_NORM = "the norm of w is not squared"
_LABELS = "the labels are taken as 0 and 1"
RARE = (_PLAIN_NORM, _LABELS)
"""The slips that are made in code, and seldom on paper. The others are *typical*."""
_CONFUSED = "C and λ are confused"
_MOST_ROWS = _MOST_FEATURES = 1000  # Each slip costs a solve.

UNREADABLE = "It cannot be read."
_FINEST_TOL = 1e-8  # The optimum that answers are held against is itself only so accurate.
_ONE_NUMBER = ("b", "threshold", "geometric_margin", "objective")

Answers = dict[str, Any]
"""By name, as `Examiner.read` gives them."""


class Slip(NamedTuple):
    """What a student did, where it leads, and any answer that is needed to tell it from others."""

    words: str
    optima: Optima | None
    needs: str | None = None


def slips_in(problem: Problem) -> Iterator[Slip]:
    """Each slip that the problem allows. Of those with the same words, the first is commonest."""
    form = problem._form
    small = form.n <= _MOST_ROWS and (form.d <= _MOST_FEATURES or not form.linear)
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
        short = name == "alpha" and len(values) < count and judges.is_like_dual_coef(values)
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
        for name in (name for name in [*JUDGES, "witness"] if name in answers):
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
            judges.witness(self.form, answer, tolerance, separable=left is not None)
            return left
        if left is None:
            room = tolerance.room(np.abs(answer).max()) * np.ones(self.form.d)
            reason = judges.infeasibility(self.form, answer, room) if name == "w" else ""
            raise WrongAnswer(reason or "It belongs to no optimum. Is the problem feasible?")
        return JUDGES[name](replace(left, tolerance=tolerance), answer)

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
            advice = judges.rescaling(self.optima, answers["w"], answers.get("b"))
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
        for name in (name for name in JUDGES if name in answers):
            tolerance = _rounding_of(answers[name]) if roughly else ROUNDED
            optima = JUDGES[name](replace(optima, tolerance=tolerance), answers[name])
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
