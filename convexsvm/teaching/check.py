"""`check`: marking a student's answers, code or step of a trace, without giving the answer away.

The `Examiner` judges numbers against the optimum. Code does not say what its numbers mean, so each
sensible *reading* of them as a model is judged, and the code is right if one reading is. An answer
for a step is held against the trace's own record.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.problem.form import Form
from convexsvm.problem.penalties import is_ridge
from convexsvm.problem.svm import (
    HardSVM,
    Problem,
    SoftSVM,
    margin_form_of,
    refuse_conditional_kernel,
)
from convexsvm.programs.catalogue import Convention, Scale, checked_convention
from convexsvm.programs.workspace import Coordinates
from convexsvm.teaching.examiner import (
    Answers,
    Examiner,
    WrongAnswer,
    checked_tolerance,
    has_one_w,
    slip_behind,
)
from convexsvm.teaching.trace import Step, Trace, is_on_the_dual
from convexsvm.teaching.typed import is_blank

# Each class's rows, and C. No C is 1, and most classes are unequal, so that slips show.
_TRIALS = [(3, 5, 0.4), (5, 5, 0.07), (8, 4, 3.0), (4, 7, 0.15)]
_NO_MARGIN = 1e-7  # Beside the longest row, Clarabel cannot tell a smaller margin from 0.
_RULES = {
    "barrier": "At a central point the Lagrangian is stationary, and each aₖrₖ is 1/t.",
    "admm": "Minimise over z, then clip Gz − u to get s, and then add s − Gz to u.",
    "subgradient": "Only rows with a margin below 1 push. Scale the whole subgradient.",
    "active_set": "Only free rows move, and they stop as soon as one meets a bound.",
    "smo": "Only the pair with the largest bᵢ − bⱼ moves, to the parabola's top or the box's edge.",
    "projected_gradient": "Add a multiple of 1 − Qa, and then take the nearest feasible point.",
}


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
    Text may have 2,000 characters, or 40 for each entry. "0,5" is one number where one is due and
    two where two are, and a comma never marks thousands.

    Under a penalty other than "l2", only w, a b beside it, objective and witness can be checked,
    unless constraints fix w. A slip is named only if its own optimum gives all the answers, among
    them w or alpha. One is looked for at a time, with the ℓ₂ penalty, no constraints, and up to
    1,000 rows and features.

    Args:
        problem: A `HardSVM` or a `SoftSVM`. Given one of a trace's `steps`, it checks w, b, alpha
            and objective after that step, by default on the trace's scale.
        w: Shape (d,), for the linear kernel.
        b: The intercept.
        slack: Shape (n,): max(0, 1 − margin).
        geometric_margin: 1/‖w‖.
        objective: The optimal value.
        alpha: Shape (n,): the margins' multipliers. Give them all as they are, or all times their
            labels' signs, as in `Solution.alpha`. scikit-learn's `dual_coef_` will do too,
            though on hundreds of rows `SVC` may need tol=1e-5 to come near enough.
        constraint_multipliers: Those of the problem's own constraints, in their order.
        support: The rows whose multiplier is not 0, counted from 0, in any order.
        witness: Shape (n,): weights that prove a hard margin infeasible. They sum to 1 in each
            class, or overall if there is no intercept.
        threshold: For one feature, the x at which the score is 0.
        program: A `cvxpy.Problem` for any form, which is solved with Clarabel. Its
            variables are told by their sizes, unless some are given as other answers.
        solver: A function of X, the signs y, and whichever of C and λ the problem was posed with.
            It returns (w, b), or (alpha, b) for a kernel, or None if there is no solution. It is
            tried on four small problems of the same kind, and on this one.
        convention: "textbook" or "mean" asks for the objective and the multipliers on that scale,
            as in `explain`. By default either is right.
        tol: The error that a number may have, as a share of the true answer's largest entry. By
            default it is 0.5%, or half a unit in the second decimal, or below 0.1 in the second
            significant digit. For b and slack it is at least 0.005. How an answer is written never
            matters.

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
    if isinstance(problem, Trace):
        raise InputError("Say which step to check, as in check(trace.steps[1], …).")
    step = None
    if isinstance(problem, Step):
        step, problem = problem, problem._trace.problem
    form = margin_form_of(problem, "check", anchors=False)
    refuse_conditional_kernel(form, "check")
    asked = {name: answer for name, answer in given.items() if answer is not None}
    if not asked:
        raise InputError(f"There is nothing to check. Give one or more of: {', '.join(given)}.")
    convention = None if convention is None else checked_convention(convention)
    examiner = Examiner(problem, convention, checked_tolerance(tol))
    for name in asked:
        if step and name not in ("w", "b", "alpha", "objective"):
            raise InputError(f"Of a step, only w, b, alpha and objective are checked, not {name}.")
        if refusal := _refusal(form, name, asked):
            raise InputError(refusal)

    unanswered = tuple(name for name, answer in asked.items() if is_blank(answer))
    answers = {name: answer for name, answer in asked.items() if name not in unanswered}
    numbers = {name: answers[name] for name in answers if name not in ("program", "solver")}
    if step:
        wrong = _faults_of_step(examiner, step, numbers)
    elif "program" in answers:
        wrong = _faults_of_program(examiner, program, numbers)
    else:
        wrong = examiner.faults(numbers) if numbers else {}
    if "solver" in answers and (fault := _fault_of_solver(examiner, answers["solver"])):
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


# A student's program


def _faults_of_program(examiner: Examiner, program: Any, beside: dict[str, Any]) -> dict[str, str]:
    """What is wrong with a program, and with the answers beside it, which may be its variables."""
    try:
        solved = _solve(program)
        if solved and any(hasattr(answer, "is_dcp") for answer in beside.values()):
            wrong = examiner.faults(beside)
            if wrong:
                wrong["program"] = f"Its {' and '.join(wrong)} must be mended."
            return wrong
        readings = list(_readings_of_program(examiner.form, program)) if solved else [{}]
        if not readings:
            name = "w" if examiner.form.linear else "alpha"
            raise WrongAnswer(
                f"No variable has the size of {name}. Give yours beside it, as {name}= and b=."
            )
        failure = "It finds no margin" if solved else f"It is {program.status.replace('_', ' ')}"
        if fault := _fault_of_readings(examiner, readings, failure):
            slips = (slip_behind([(examiner, reading)]) for reading in readings)
            fault = f"{next(filter(None, slips), '')} {fault}".strip()
    except WrongAnswer as error:
        fault = str(error)
    return examiner.faults(beside) | ({"program": fault} if fault else {})


def _solve(program: Any) -> bool:
    """Solve a student's CVXPY problem, and say whether it has a solution."""
    import cvxpy as cp

    if not isinstance(program, cp.Problem):
        raise WrongAnswer(f"It must be a cvxpy.Problem, not {type(program).__name__}.")
    try:
        program.solve(solver=cp.CLARABEL, max_threads=1)  # More would hang in a forked child.
    except Exception as error:  # Whatever is wrong with it is the student's to hear.
        raise WrongAnswer(f"CVXPY cannot solve it. {_described(error)}") from None
    return program.status in cp.settings.SOLUTION_PRESENT


def _fault_of_readings(examiner: Examiner, readings: list[Answers], failure: str) -> str:
    """The fault of the first reading, unless another is right. An empty reading is a `failure`."""

    def fault_of(model: Answers) -> str:
        if not model:
            return f"{failure}, but the problem has an optimum." if examiner.optima else ""
        if not (faults := examiner.faults(model, name_slips=False)):
            return ""
        name = next(iter(faults))
        return f"{faults[name]} So its {'alpha' if name == 'scores' else name} is wrong."

    return fault_of(readings[0]) if all(map(fault_of, readings)) else ""


def _readings_of_program(form: Form, program: Any) -> Iterator[Answers]:
    """The models that a solved program's variables may be, going by their sizes."""
    variables = sorted(program.variables(), key=lambda v: v.name() not in ("w", "alpha", "a"))
    values = [np.ravel(variable.value) for variable in variables]
    sizes = sorted(map(len, values))
    maximises = program.objective.NAME == "maximize"
    models = list(_primal_readings(form, values))
    if form.hard and maximises and len(values) > 1:  # The widest margin r, under ‖w‖ ≤ 1.
        r = program.value
        if abs(r) <= _NO_MARGIN * np.sqrt(form.diagonal.max()):
            yield {}
        elif r > 0:
            yield from ({name: part / r for name, part in model.items()} for model in models)
    yield from models
    if sizes == [form.n]:  # The dual, or the weights of the hulls' nearest points.
        yield {"alpha": values[0]}
        if form.hard and not maximises and program.value > -_NO_MARGIN:
            yield from _readings_of_hulls(form, values[0])
    if sizes == [1] * form.intercept + [form.n]:  # The coefficients of w = Σαⱼφ(xⱼ).
        *offset, alpha = sorted(values, key=len)
        yield _from_coefficients(form, alpha) | {"b": offset[0][0] if offset else 0.0}


def _primal_readings(form: Form, values: list[Floats]) -> Iterator[Answers]:
    """Those with a w. For a kernel, it is in the features that `formulate` uses."""
    features = None if form.linear else Coordinates(form, "slack", conditioned=False).X
    size = form.d if features is None else features.shape[1]
    pairs = [(w, b[0]) for w, b in itertools.permutations(values, 2) if len(b) == 1]
    if not form.intercept or not pairs:
        pairs += [(w, 0.0) for w in values]
    for both in values if form.intercept else ():
        pairs += [(both[:-1], both[-1]), (both[1:], both[0])]
    for w, b in pairs:
        if len(w) == size:
            yield {"w": w, "b": b} if features is None else {"scores": features @ w, "b": b}


def _readings_of_hulls(form: Form, u: Floats) -> Iterator[Answers]:
    """With w = Σuᵢyᵢφ(xᵢ) the multipliers are a = u·Σu/‖w‖². If the hulls meet, u is a witness."""
    alpha = form.y * u
    square = np.sum((alpha @ form.X) ** 2) if form.linear else alpha @ form.full_gram() @ alpha
    if abs(u.sum() - (1 + form.intercept)) < 1e-6:
        yield {"witness": u}
        if square > 0:
            yield {"alpha": u * u.sum() / square}


def _from_coefficients(form: Form, alpha: Floats) -> Answers:
    """With a singular K, many coefficients give the one optimal w, so it is w that is judged."""
    return {"w": alpha @ form.X} if form.linear else {"scores": form.full_gram() @ alpha}


# A student's solver


def _fault_of_solver(examiner: Examiner, solver: Callable[..., Any]) -> str:
    """What is wrong in the first trial that fails, after any slip that explains every trial."""
    attempts = []
    first = ""
    for trial in _trial_problems(examiner.problem):
        examiner = Examiner(trial, None, examiner.tolerance)
        try:
            readings = _readings_of_solver(examiner, solver)
        except WrongAnswer as error:
            return f"{error} It was given {_call_of(trial)}."
        attempts.append([(examiner, reading) for reading in readings])
        if not first and (fault := _fault_of_readings(examiner, readings, "It finds no solution")):
            first = f"It fails on {_call_of(trial)}. {fault}"
    if not first:
        return ""
    # A kernel's answer has two readings. A slip must explain every trial under the same one.
    slips = (slip_behind([readings[which] for readings in attempts]) for which in (0, -1))
    return f"{next(filter(None, slips), '')} {first}".strip()


def _readings_of_solver(examiner: Examiner, solver: Callable[..., Any]) -> list[Answers]:
    """The models that a student's function may mean. An empty one says that it found none."""
    problem, form = examiner.problem, examiner.form
    strength = _strength(problem)
    arguments = [to_dense(problem.X).copy(), problem.signs.copy(), *(strength or ())[1:]]
    try:
        returned = solver(*arguments)
    except Exception as error:  # As above.
        raise WrongAnswer(f"It raises an error. {_described(error)}") from None
    first = "w" if form.linear else "alpha"
    if returned is None or not (problem.intercept or isinstance(returned, tuple)):
        returned = returned, 0.0
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise WrongAnswer(f"It must return the pair ({first}, b).")
    if returned[0] is None:
        return [{}]
    model = {}
    for name, answer in zip((first, "b"), returned, strict=True):
        try:
            model[name] = examiner.read(name, answer)
        except InputError as error:
            raise WrongAnswer(f"Its {name} cannot be read. {error}") from None
    if form.linear or len(model["alpha"]) < form.n:
        return [model]
    return [model, _from_coefficients(form, model["alpha"]) | {"b": model["b"]}]


def _trial_problems(problem: Problem) -> list[Problem]:
    """Small problems with this one's features, kernel, loss and penalty, and then itself."""
    weighted = isinstance(problem, SoftSVM) and (problem.sample_weight != 1).any()
    if weighted or problem._form.constraints or isinstance(problem.kernel, Precomputed):
        raise InputError(
            "A solver is given only X, y and C, so the problem cannot have weights, constraints "
            "or a precomputed kernel."
        )
    generator = np.random.default_rng(0)
    common: dict[str, Any] = {
        "kernel": problem.kernel,
        "penalty": problem.penalty,
        "intercept": problem.intercept,
    }
    trials: list[Problem] = []
    for negatives, positives, C in _TRIALS:
        y = np.repeat([-1, 1], [negatives, positives])
        X = generator.integers(-3, 4, size=(len(y), problem.n_features)).astype(float)
        X[:, 0] = y * generator.integers(1, 5, size=len(y)) + 3 * problem.intercept
        if isinstance(problem, SoftSVM):
            y[[0, -1]] *= -1  # So that the classes overlap.
            if strength := _strength(problem):
                common[strength[0]] = C if strength[0] == "C" else 0.1 / C
            trials.append(SoftSVM(X, y, loss=problem.loss, **common))
        else:
            trials.append(HardSVM(X, y, **common))
    return [*trials, problem]


def _call_of(problem: Problem) -> str:
    """The arguments of a trial, so that the student can repeat it."""
    X, y = to_dense(problem.X), problem.signs
    if X.size > 60:
        return f"X of shape {X.shape}"
    strength = _strength(problem)
    last = f", {strength[0]} = {strength[1]:.6g}" if strength else ""
    return re.sub(r"\.0\b", "", f"X = {X.tolist()}, y = {y.tolist()}{last}")


def _strength(problem: Problem) -> tuple[str, float] | None:
    """Whichever of C and λ the problem was posed with, if it has a strength."""
    if not isinstance(problem, SoftSVM) or not problem.lam:
        return None
    return ("lam", problem.lam) if problem._given.C is None else ("C", problem.C)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


# One step of a trace


def _faults_of_step(examiner: Examiner, step: Step, given: dict[str, Any]) -> dict[str, str]:
    """What is wrong with each answer for where this step leads."""
    answers, faults = examiner.read_all(given)
    for name, answer in answers.items():
        if not _matches(examiner, step, name, answer):
            faults[name] = _advice(examiner, step, name, answer)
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
