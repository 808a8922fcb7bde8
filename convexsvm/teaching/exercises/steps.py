"""Marking one step of a textbook method, which `check` takes in place of a problem."""

from dataclasses import replace
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.convention import Scale
from convexsvm.problem.svm import Problem
from convexsvm.teaching.exercises.examiner import UNREADABLE, Examiner
from convexsvm.textbook.trace import Step, Trace, is_on_the_dual

_RULES = {
    "barrier": "At a central point the Lagrangian is stationary, and each aₖrₖ is 1/t.",
    "admm": "Minimise over z, then clip Gz − u to get s, and then add s − Gz to u.",
    "subgradient": "Only rows with a margin below 1 push. Scale the whole subgradient.",
    "active_set": "Only free rows move, and they stop as soon as one meets a bound.",
    "smo": "Only the pair with the largest bᵢ − bⱼ moves, to the parabola's top or the box's edge.",
    "projected_gradient": "Add a multiple of 1 − Qa, and then take the nearest feasible point.",
}


def step_and_problem(subject: Any, given: dict[str, Any]) -> tuple[Step | None, Problem]:
    """The step that `check` was given, if it was one, and the problem."""
    if isinstance(subject, Trace):
        raise InputError("Say which step to check, as in check(trace.steps[1], …).")
    if not isinstance(subject, Step):
        return None, subject
    for name, answer in given.items():
        if answer is not None and name not in ("w", "b", "alpha", "objective"):
            raise InputError(f"Of a step, only w, b, alpha and objective are checked, not {name}.")
    return subject, subject._trace.problem


def faults_of_step(examiner: Examiner, step: Step, given: dict[str, Any]) -> dict[str, str]:
    """What is wrong with each answer for where this step leads."""
    faults = {}
    for name, answer in given.items():
        try:
            values = examiner.read(name, answer)
        except InputError as error:
            faults[name] = f"{UNREADABLE} {error}"
            continue
        if not _matches(examiner, step, name, values):
            faults[name] = _advice(examiner, step, name, values)
    return faults


def _quantity(examiner: Examiner, step: Step, name: str) -> Floats:
    """A step's value of an answer, on the examiner's scale or else on its trace's."""
    trace, ratio = step._trace, examiner.form.scale
    if name in ("w", "b"):
        return np.atleast_1d(step.coefficients if name == "w" else step.b)
    objective = step.dual if is_on_the_dual(trace.method) else step.primal
    own = np.atleast_1d(step.multipliers if name == "alpha" else objective)
    wanted = Scale(examiner.convention or trace.convention, ratio)
    return np.asarray(wanted.from_textbook(Scale(trace.convention, ratio).to_textbook(own)))


def _matches(examiner: Examiner, step: Step, name: str, answer: Any) -> bool:
    truth = _quantity(examiner, step, name)
    if np.size(answer) != len(truth) or not np.isfinite(truth).all():
        return False
    # What should be 0 is left with the rounding of the step before.
    before = _quantity(examiner, step._trace.steps[max(step.number - 1, 0)], name)
    noise = 1e-12 * max(np.abs(np.nan_to_num(before, posinf=0)).max(), name == "b")
    room = examiner.tolerance.room(np.abs(truth).max()) + noise
    readings = [answer, answer * examiner.form.y] if name == "alpha" else [answer]
    return any(np.abs(reading - truth).max() <= room for reading in readings)


def _advice(examiner: Examiner, step: Step, name: str, answer: Any) -> str:
    """Say what a wrong answer is instead, if it is anything, and otherwise recall the rule."""
    trace = step._trace
    for other in trace.steps[max(step.number - 1, 0) : step.number + 2]:
        if _matches(examiner, other, name, answer):
            return f"That is its value at step {other.number}, and not at step {step.number}."
    convention = examiner.convention or trace.convention
    if replace(examiner, convention=convention).is_right(name, answer):
        return f"That belongs to the optimum, which step {step.number} has not reached."
    other_scale = replace(examiner, convention="mean" if convention == "textbook" else "textbook")
    if _matches(other_scale, step, name, answer):
        return f"That is on another scale. This step is asked for on the {convention} one."
    if name == "objective":
        side = "dual" if is_on_the_dual(trace.method) else "primal"
        return f"It is not the {side} objective at this step."
    return _RULES[trace.method]
