"""Checking a student's answer to a problem or to a step of a trace, without giving it away."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.form import Form
from convexsvm.problem.penalties import is_ridge
from convexsvm.problem.svm import Problem, margin_form_of, refuse_conditional_kernel
from convexsvm.programs.catalogue import Convention, Scale, checked_convention
from convexsvm.teaching.exercises.examiner import UNREADABLE, Examiner, checked_tolerance
from convexsvm.teaching.exercises.judges import has_one_w
from convexsvm.teaching.exercises.submissions import fault_of_solver, faults_of_program
from convexsvm.teaching.exercises.typed import is_blank
from convexsvm.teaching.textbook.trace import Step, Trace, is_on_the_dual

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


@dataclass(frozen=True, eq=False, repr=False)
class Feedback:
    """What `check` found. Print it. It is true if every answer is right.

    Attributes:
        right: The names of the answers that are right.
        wrong: For each answer that is wrong, the mistake or the condition that it fails.
        unanswered: The names of those that were left as `...`.
    """

    right: tuple[str, ...]
    wrong: Mapping[str, str]
    unanswered: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.wrong and not self.unanswered

    def __repr__(self) -> str:
        lines = [f"{name}: right" for name in self.right]
        lines += [f"{name}: wrong. {reason}" for name, reason in self.wrong.items()]
        return "\n".join(lines + [f"{name}: not answered yet" for name in self.unanswered])


def check(
    problem: Problem | Step,
    *,
    w: Any = None,
    b: Any = None,
    slack: Any = None,
    geometric_margin: Any = None,
    objective: Any = None,
    alpha: Any = None,
    constraint_multipliers: Any = None,
    support: Any = None,
    witness: Any = None,
    threshold: Any = None,
    program: Any = None,
    solver: Callable[..., Any] | None = None,
    convention: Convention | None = None,
    tol: float | None = None,
) -> Feedback:
    """Say whether answers to a problem are right, and if not, what is wrong with each.

    Where the optimum is not unique any optimum will do, but the answers must all describe the same
    one. An answer may be numbers, Fractions, a CVXPY expression, or text such as "(2/3, C)" or
    "array([0.5, 1. ])". One that is malformed is wrong, and `...` is one not answered yet.

    Args:
        problem: A `HardSVM` or a `SoftSVM`. Given one of a trace's `steps`, it checks w, b, alpha
            and objective after that step, by default on the trace's scale.
        w: Shape (d,), for the linear kernel.
        b: The intercept.
        slack: Shape (n,): max(0, 1 − margin).
        geometric_margin: 1/‖w‖.
        objective: The optimal value.
        alpha: Shape (n,): the margins' multipliers. Give them all as they are, or all times their
            labels' signs, as in `Solution.alpha`. scikit-learn's `dual_coef_` will do too.
        constraint_multipliers: Those of the problem's own constraints, in their order.
        support: The rows whose multiplier is not 0, counted from 0, in any order.
        witness: Shape (n,): weights that prove a hard margin infeasible. They sum to 1 in each
            class, or overall if there is no intercept.
        threshold: For one feature, the x at which the score is 0.
        program: A `cvxpy.Problem` for any form, which is solved with Clarabel. Its
            variables are told by their sizes, unless some are given as other answers.
        solver: A function of X, the signs y, and whichever of C and λ the problem was posed with.
            It returns (w, b), or (alpha, b) for a kernel. It is tried on four small problems of
            the same kind, and on this one.
        convention: "textbook" or "mean" asks for the objective and the multipliers on that scale,
            as in `explain`. By default either is right.
        tol: The error that a number may have, beside the size of the whole answer. The default
            takes three significant digits, or two decimals if those leave two significant digits.

    Raises:
        InputError: The problem has no such quantity, or its optimum cannot be certified.
    """
    given = {
        "w": w,
        "b": b,
        "threshold": threshold,
        "slack": slack,
        "geometric_margin": geometric_margin,
        "objective": objective,
        "alpha": alpha,
        "constraint_multipliers": constraint_multipliers,
        "support": support,
        "witness": witness,
        "program": program,
        "solver": solver,
    }
    step, problem = step_and_problem(problem, given)
    form = margin_form_of(problem, "check", anchors=False)
    refuse_conditional_kernel(form, "check")
    asked = {name: answer for name, answer in given.items() if answer is not None}
    if not asked:
        raise InputError(f"There is nothing to check. Give one or more of: {', '.join(given)}.")
    convention = None if convention is None else checked_convention(convention)
    examiner = Examiner(problem, convention, checked_tolerance(tol))
    for name in asked:
        if refusal := _refusal(form, name, asked):
            raise InputError(refusal)

    unanswered = tuple(name for name, answer in asked.items() if is_blank(answer))
    answers = {name: answer for name, answer in asked.items() if name not in unanswered}
    numbers = {name: answers[name] for name in answers if name not in ("program", "solver")}
    if step:
        wrong = faults_of_step(examiner, step, numbers)
    elif "program" in answers:
        wrong = faults_of_program(examiner, program, numbers)
    else:
        wrong = examiner.faults(numbers) if numbers else {}
    if "solver" in answers and (fault := fault_of_solver(examiner, answers["solver"])):
        wrong["solver"] = fault
    right = tuple(name for name in answers if name not in wrong)
    return Feedback(right, MappingProxyType(wrong), unanswered)


def _refusal(form: Form, name: str, asked: Collection[str]) -> str | None:
    """Why this answer cannot be checked for this problem, beside the others that are asked."""
    if not form.certifiable:
        return (
            "Answers are checked against a certificate, and there is none for a penalty of your "
            "own, a loss with no conjugate, or constraints that are not piecewise linear."
        )
    if name == "w" and not form.linear:
        return "Only the linear kernel has an explicit w. Give alpha instead."
    if name == "threshold" and not (form.linear and form.d == 1):
        return "Only a linear model of one feature has a threshold."
    if name == "witness" and not form.hard:
        return "A soft margin is always feasible, so a witness needs a HardSVM."
    if name == "constraint_multipliers":
        if form.constraints is None:
            return "This problem has no constraints of its own. Give alpha instead."
        if len(form.affine) != sum(map(math.prod, form.constraints.shapes)):
            return (
                "constraint_multipliers can be checked only for affine constraints. Write each "
                "piece of an absolute value or a maximum as a constraint of its own."
            )
    if (
        is_ridge(form.penalty)
        or name in ("w", "objective", "witness", "program", "solver")
        or (name in ("b", "threshold", "slack") and has_one_w(form))
        or (name == "b" and "w" in asked)
    ):
        return None
    return (
        f'{name} can be checked only under the "l2" penalty. Check w, with b if you wish, and the '
        "objective."
    )
