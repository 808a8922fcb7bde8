"""Judging a student's answers to one problem together, and choosing the most useful feedback."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexsvm.common import checks
from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, SoftSVM
from convexsvm.programs.catalogue import CONVENTIONS, Convention, Scale
from convexsvm.teaching.exercises import judges
from convexsvm.teaching.exercises.judges import JUDGES
from convexsvm.teaching.exercises.optima import (
    ROUGH,
    ROUNDED,
    Optima,
    Tolerance,
    WrongAnswer,
    find_optima,
)
from convexsvm.teaching.exercises.slips import Slip, slips_in
from convexsvm.teaching.exercises.typed import numbers_in

UNREADABLE = "It cannot be read."
SLIPPED = "That is what comes out if"
_FINEST_TOL = 1e-8  # The optimum that answers are held against is itself only so accurate.
_ONE_NUMBER = ("b", "threshold", "geometric_margin", "objective")

Answers = dict[str, Any]
"""By name, as `Examiner.read` gives them."""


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
    def _slips(self) -> list[Slip]:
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

    def faults(self, given: dict[str, Any], *, name_slips: bool = True) -> dict[str, str]:
        """What is wrong with each of the answers that are wrong."""
        answers, faults = {}, {}
        for name, answer in given.items():
            try:
                answers[name] = self.read(name, answer)
            except InputError as error:
                faults[name] = f"{UNREADABLE} {error}"
        failed = self._failed_conditions(answers)
        if failed and name_slips and (slip := slip_behind([(self, answers)])):
            first = next(iter(failed))
            failed[first] = f"{slip} {failed[first]}"
        return {name: (faults | failed)[name] for name in given if name in faults | failed}

    def is_right(self, name: str, answer: Any) -> bool:
        """Whether one answer, which has been read, is right by itself."""
        return self._fits(self.optima, name, answer, self.tolerance)

    def _fits(self, left: Optima | None, name: str, answer: Any, tolerance: Tolerance) -> bool:
        try:
            self._narrowed(left, name, answer, tolerance)
        except WrongAnswer:
            return False
        return True

    def _failed_conditions(self, answers: Answers) -> dict[str, str]:
        failed = {}
        left = self.optima
        for name in filter(answers.__contains__, [*JUDGES, "witness"]):
            try:
                left = self._narrowed(left, name, answers[name], self.tolerance)
            except WrongAnswer as fault:
                failed[name] = self._with_advice(str(fault), left, name, answers)
        return failed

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

    def slips_matching(self, answers: Answers) -> list[str]:
        """The slips that lead to all of these answers. No answers stand for no solution."""
        return [
            words
            for words, optima, needs in self._slips
            if needs in (None, *answers)
            and (bool(answers) and _describes(optima, answers) if optima else not answers)
        ]

    def may_be_rounded(self, answers: Answers) -> bool:
        """Whether the answers are all right, or would be but for a rough rounding."""
        if self.optima is None or not answers:
            return self.optima is None and not answers
        return _describes(self.optima, answers, _rounding_of)


def slip_behind(attempts: Sequence[tuple[Examiner, Answers]]) -> str:
    """A sentence on each slip that gives every answer of every attempt. It may be empty.

    Answers that may be only rounded are put down to no slip, and so neither is one that leaves the
    optimum as it is. Nor is a b or an objective alone, which could match by chance.
    """
    if all(examiner.may_be_rounded(answers) for examiner, answers in attempts):
        return ""
    if any(answers and not {"w", "scores", "alpha"} & set(answers) for _, answers in attempts):
        return ""
    first, *others = (examiner.slips_matching(answers) for examiner, answers in attempts)
    slips = [words for words in dict.fromkeys(first) if all(words in each for each in others)]
    return f"{SLIPPED} {', or if '.join(slips)}." if slips else ""


def _describes(
    optima: Optima, answers: Answers, tolerance_of: Callable[[Any], Tolerance] = lambda _: ROUNDED
) -> bool:
    """Whether all the answers are those of one of the optima."""
    try:
        for name in filter(answers.__contains__, JUDGES):
            optima = replace(optima, tolerance=tolerance_of(answers[name]))
            optima = JUDGES[name](optima, answers[name])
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
