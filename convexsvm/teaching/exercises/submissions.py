"""Judging a student's code: a CVXPY problem, or a solver that is a function.

Code does not say what its numbers mean. So each sensible *reading* of them as a model is judged,
and the code is right if one reading is.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.problem.form import Form
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM
from convexsvm.programs.workspace import Coordinates
from convexsvm.teaching.exercises.examiner import Answers, Examiner, slip_behind
from convexsvm.teaching.exercises.optima import WrongAnswer

# Each class's rows, and C. No C is 1, and most classes are unequal, so that slips show.
_TRIALS = [(3, 5, 0.4), (5, 5, 0.07), (8, 4, 3.0), (4, 7, 0.15)]
_NO_MARGIN = 1e-7  # Beside the longest row, Clarabel cannot tell a smaller margin from 0.


def faults_of_program(examiner: Examiner, program: Any, beside: dict[str, Any]) -> dict[str, str]:
    """What is wrong with a program, and with the answers beside it, which may be its variables."""
    try:
        solved = _solve(program)
        if solved and any(hasattr(answer, "is_dcp") for answer in beside.values()):
            wrong = examiner.faults(beside)
            return wrong and wrong | {"program": f"Its {' and '.join(wrong)} must be mended."}
        readings = list(_readings_of_program(examiner.form, program)) if solved else [{}]
        if not readings:
            name = "w" if examiner.form.linear else "alpha"
            raise WrongAnswer(
                f"No variable has the size of {name}. Give yours beside it, as {name}= and b=."
            )
        failure = "It finds no margin" if solved else f"It is {program.status.replace('_', ' ')}"
        if fault := _fault_of(examiner, readings, failure):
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


def _fault_of(examiner: Examiner, readings: list[Answers], failure: str) -> str:
    """The fault of the first reading, unless another is right. An empty reading is a `failure`."""

    def fault_of(model: Answers) -> str:
        if not model:
            return f"{failure}, but the problem has an optimum." if examiner.optima else ""
        for name, fault in examiner.faults(model, name_slips=False).items():
            return f"{fault} So its {'alpha' if name == 'scores' else name} is wrong."
        return ""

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


def fault_of_solver(examiner: Examiner, solver: Callable[..., Any]) -> str:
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
        if not first and (fault := _fault_of(examiner, readings, "It finds no solution")):
            first = f"It fails on {_call_of(trial)}. {fault}"
    if not first:
        return ""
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
