"""Checking a student's answer, without giving the right one away."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

from convexsvm.errors import InputError
from convexsvm.problem.svm import Problem, margin_form_of, refuse_conditional_kernel
from convexsvm.teaching.exercises import submissions
from convexsvm.teaching.exercises.examiner import SOLVER_TOL, Examiner, checked_tol
from convexsvm.teaching.exercises.mistakes import FOUND, find_mistake
from convexsvm.teaching.exercises.optima import WrongAnswer
from convexsvm.teaching.exercises.questions import is_blank, refuse_unless_askable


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
    problem: Problem,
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
    convention: Literal["mean", "textbook"] | None = None,
    tol: float | None = None,
) -> Feedback:
    """Say whether answers to a problem are right, and if not, what is wrong with each.

    Where the optimum is not unique any optimum will do, but the answers must all describe the same
    one. An answer may be numbers, Fractions, text such as "(2/3, 0.5)", or a CVXPY expression. One
    that is malformed is wrong, and `...` stands for a question not answered yet.

    Args:
        problem: A `HardSVM` or a `SoftSVM`.
        w: Shape (d,), for the linear kernel.
        b: The intercept.
        slack: Shape (n,): max(0, 1 − margin).
        geometric_margin: 1/‖w‖.
        objective: P for a soft margin, and Ω(w) for a hard one.
        alpha: Shape (n,): the multipliers of ½‖w‖² + CΣξ, or of ½‖w‖² for a hard margin. Give
            them all as they are, or all times their labels' signs, as in `Solution.alpha`. Those
            of the objective itself, as in `Solution.multipliers`, are right too.
        constraint_multipliers: Those of the problem's own constraints, as a `Solution` has them.
        support: The rows whose multiplier is not 0, counted from 0, in any order.
        witness: Shape (n,): weights that prove a hard margin infeasible. They sum to 1 in each
            class, or overall if there is no intercept.
        threshold: For one feature, the x at which the score is 0.
        program: A `cvxpy.Problem` for the primal or the dual, which is solved with Clarabel. Its
            variables are told by their sizes, unless some are given as other answers.
        solver: A function of X, the signs y, and whichever of C and λ the problem was posed with.
            It returns (w, b), or (alpha, b) for a kernel. It is tried on four small problems of
            the same kind, and on this one.
        convention: Asks for the objective and all multipliers on one scale, as in `explain`.
        tol: The error that a number may have, beside the size of the whole answer. The default is
            1e-6, or 1e-3 for a solver's output. Raise it to accept rounded decimals.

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
    form = margin_form_of(problem, "check", anchors=False)
    refuse_conditional_kernel(form, "check")
    asked = {name: answer for name, answer in given.items() if answer is not None}
    if not asked:
        raise InputError(f"There is nothing to check. Give one or more of: {', '.join(given)}.")
    tol = None if tol is None else checked_tol(tol)
    if convention not in (None, "mean", "textbook"):
        raise InputError(f'convention must be "mean" or "textbook", not {convention!r}.')
    for name in asked:
        refuse_unless_askable(form, name, asked)

    unanswered = tuple(name for name, answer in asked.items() if is_blank(answer))
    answers = {name: answer for name, answer in asked.items() if name not in unanswered}
    answered = list(answers)
    program, solver = answers.pop("program", None), answers.pop("solver", None)
    if program is not None:
        wrong = _faults_of_program(
            Examiner(problem, convention, tol or SOLVER_TOL), program, answers
        )
    else:
        wrong = Examiner(problem, convention, tol).faults(answers)
    if solver is not None and (fault := _fault_of_solver(problem, solver, tol or SOLVER_TOL)):
        wrong["solver"] = fault
    right = tuple(name for name in answered if name not in wrong)
    return Feedback(right, MappingProxyType(wrong), unanswered)


def _faults_of_program(examiner: Examiner, program: Any, answers: dict[str, Any]) -> dict[str, str]:
    """The program is as right as the answers beside it, if those hold its variables."""
    problem = examiner.problem
    try:
        if not submissions.run_program(program):
            fault = examiner.fault_of_model({}, f"It is {program.status.replace('_', ' ')}")
        elif any(hasattr(answer, "is_dcp") for answer in answers.values()):
            wrong = examiner.faults(answers)
            return (
                wrong | {"program": f"Its {' and '.join(wrong)} must be mended."} if wrong else {}
            )
        else:
            models = submissions.models_in(program, problem)
            faults = [examiner.fault_of_model(model) for model in models]
            # The reading that is right, or else one whose mistake has a name.
            fault = min(faults, key=lambda fault: (bool(fault), not fault.startswith(FOUND)))
    except WrongAnswer as error:
        fault = str(error)
    return examiner.faults(answers) | ({"program": fault} if fault else {})


def _fault_of_solver(problem: Problem, solver: Any, tol: float) -> str:
    """What is wrong in the first trial that fails, after any slip that explains every trial."""
    attempts = []
    first = ""
    for trial in submissions.trial_problems(problem):
        examiner = Examiner(trial, None, tol)
        try:
            model = examiner.read_model(submissions.run_solver(solver, trial))
        except WrongAnswer as error:
            return f"{error} It was given {submissions.call_of(trial)}."
        attempts.append((trial, model))
        fault = examiner.fault_of_model(model, diagnose=False)
        if fault and not first:
            first = f"It fails on {submissions.call_of(trial)}. {fault}"
    return f"{find_mistake(attempts, tol)} {first}".strip() if first else ""
