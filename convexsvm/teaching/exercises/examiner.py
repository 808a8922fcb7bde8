"""Judging a student's answers to one problem together, and choosing the most useful feedback."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, form_of
from convexsvm.teaching.exercises import dual, primal
from convexsvm.teaching.exercises.mistakes import Answers, find_mistake
from convexsvm.teaching.exercises.optima import Judge, Optima, WrongAnswer, find_optima
from convexsvm.teaching.exercises.questions import is_computed, read_answer

UNREADABLE = "It cannot be read."
SOLVER_TOL = 1e-3
"""At a degenerate optimum, a solver's gap of 1e-8 leaves an error of about its square root in w."""

_FINEST_TOL = 1e-8  # The optimum that answers are held against is itself only so accurate.
_EXACT_TOL = 1e-6
_ROUNDED = 0.02  # Enough for 0.33 to stand for a third.
_JUDGES: dict[str, Judge] = {
    "w": primal.w,
    "b": primal.b,
    "threshold": primal.threshold,
    "slack": primal.slack,
    "geometric_margin": primal.geometric_margin,
    "objective": primal.objective,
    "alpha": dual.alpha,
    "constraint_multipliers": dual.constraint_multipliers,
    "support": dual.support,
}


def checked_tol(tol: object) -> float:
    """Check a user's `tol`, and return it as a float."""
    if not _FINEST_TOL <= (checked := checks.number("tol", tol)) < 1:
        raise InputError(f"tol must be at least {_FINEST_TOL:g} and below 1, not {tol}.")
    return checked


@dataclass(frozen=True, eq=False)
class Examiner:
    """One problem, with the `convention` and `tol` of `check`."""

    problem: Problem
    convention: str | None
    tol: float | None

    @property
    def form(self) -> Form:
        return form_of(self.problem)

    @cached_property
    def optima(self) -> Optima | None:
        return find_optima(self.problem, self.convention)

    def faults(self, given: dict[str, Any], *, diagnose: bool = True) -> dict[str, str]:
        """What is wrong with each of the answers that are wrong."""
        answers, faults = {}, {}
        for name, answer in given.items():
            try:
                answers[name] = read_answer(self.form, name, answer)
            except InputError as error:
                faults[name] = f"{UNREADABLE} {error}"
        if not answers:
            return faults
        failed, rounded = self._failed_conditions(answers)
        if "w" in failed and "w" not in rounded and self.optima:
            optima = replace(self.optima, tol=self._tol(answers["w"]))
            if advice := primal.rescaling(optima, answers["w"], answers.get("b")):
                failed["w"] = f"{advice} {failed['w']}"
                failed |= {"b": advice} if "b" in failed else {}
        of_model = ("w", "b", "alpha") if "w" in answers else ("alpha", "b")
        first = next((name for name in of_model if name in failed), None)
        if first and diagnose:
            mistake = find_mistake([(self.problem, answers)], self._tol(answers[first]))
            failed[first] = f"{mistake} {failed[first]}".strip()
        for name in rounded:
            failed[name] += " If you rounded, give more digits or a fraction."
        return {name: (faults | failed)[name] for name in given if name in faults | failed}

    def read_model(self, model: dict[str, Any]) -> Answers:
        """What a student's code returned, as floats. Anything malformed raises `WrongAnswer`."""
        answers = {}
        for name, answer in model.items():
            try:
                answers[name] = read_answer(self.form, name, answer)
            except InputError as error:
                raise WrongAnswer(f"Its {name} cannot be read. {error}") from None
        return answers

    def fault_of_model(
        self, model: Answers, failure: str = "It finds no solution", *, diagnose: bool = True
    ) -> str:
        """The first fault in a model from a student's code. An empty model is a `failure`."""
        if not model:
            if self.optima is None:
                return ""
            mistake = find_mistake([(self.problem, {})], SOLVER_TOL) if diagnose else ""
            return f"{mistake} {failure}, but the problem has an optimum.".strip()
        answers = dict(self.read_model(dict(model)))
        if "b" in answers and not self.form.linear and self._has_optimal_scores(answers):
            del answers["alpha"]  # With a singular K, many coefficients give the one optimal w.
        faults = self.faults(answers, diagnose=diagnose)
        return next((f"{fault} So its {name} is wrong." for name, fault in faults.items()), "")

    def _has_optimal_scores(self, answers: Answers) -> bool:
        if self.optima is None:
            return False
        solution = self.optima.solution
        scores = self.form.y * solution.margins - solution.b
        errors = self.form.full_gram() @ answers["alpha"] - scores
        return bool(np.abs(errors).max() <= self._tol(answers["alpha"]) * np.abs(scores).max())

    def _tol(self, answer: Any) -> float:
        return self.tol or (SOLVER_TOL if is_computed(answer) else _EXACT_TOL)

    def _failed_conditions(self, answers: Answers) -> tuple[dict[str, str], list[str]]:
        """The condition that each wrong answer fails, and those that may be only rounded."""
        failed, rounded = {}, []
        left = self.optima
        for name, answer in answers.items():
            try:
                left = self._narrowed(left, name, answer, self._tol(answer))
            except WrongAnswer as fault:
                failed[name] = str(fault)
                with suppress(WrongAnswer):
                    self._narrowed(left, name, answer, _ROUNDED)
                    rounded.append(name)
        return failed, rounded

    def _narrowed(self, left: Optima | None, name: str, answer: Any, tol: float) -> Optima | None:
        """Those of the optima that are left which this answer describes too."""
        every = self.optima
        if name == "witness":
            dual.witness(self.form, answer, tol, separable=every is not None)
            return left
        if every is None or left is None:
            reason = primal.infeasibility(self.form, answer, tol) if name == "w" else ""
            raise WrongAnswer(reason or "It belongs to no optimum. Is the problem feasible?")
        try:
            return _JUDGES[name](replace(left, tol=tol), answer)
        except WrongAnswer:
            _JUDGES[name](replace(every, tol=tol, w=left.w), answer)
        raise WrongAnswer(
            "It belongs to an optimum, but not to the one that your other answers describe."
        )
