"""Running a student's code: a CVXPY problem, or a solver that is a function."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import to_dense
from convexsvm.problem.kernels.functions import Precomputed
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, form_of
from convexsvm.teaching.exercises.optima import WrongAnswer

# Each class's rows, and C. No C is 1, and most classes are unequal, so that slips show.
_TRIALS = [(3, 5, 0.4), (5, 5, 0.05), (8, 4, 3.0), (4, 7, 0.15)]


def run_program(program: Any) -> bool:
    """Solve a student's CVXPY problem, and say whether it has a solution."""
    import cvxpy as cp

    if not isinstance(program, cp.Problem):
        raise WrongAnswer(f"It must be a cvxpy.Problem, not {type(program).__name__}.")
    try:
        program.solve(solver=cp.CLARABEL, max_threads=1)  # More would hang in a forked child.
    except Exception as error:  # Whatever is wrong with it is the student's to hear.
        raise WrongAnswer(f"CVXPY cannot solve it. {_described(error)}") from None
    return program.status in cp.settings.SOLUTION_PRESENT


def models_in(program: Any, problem: Problem) -> list[dict[str, Any]]:
    """Each way to read a solved program's variables as a model, going by their sizes."""
    form = form_of(problem)
    usual_first = sorted(program.variables(), key=lambda v: v.name() not in ("w", "alpha", "a"))
    values = [np.ravel(variable.value) for variable in usual_first]
    name, size = ("w", form.d) if form.linear else ("alpha", form.n)
    pairs = itertools.permutations(values, 2)
    models: list[dict[str, Any]]
    models = [{name: w, "b": b} for w, b in pairs if (len(w), len(b)) == (size, 1)]
    if len(values) == 1 and len(values[0]) == form.n:  # It is the dual.
        models.append({"alpha": values[0]})
    if form.linear and not models:
        models += [{"w": w, "b": 0.0} for w in values if len(w) == size]
    if form.linear and form.intercept:
        for both in (value for value in values if len(value) == size + 1):
            models += [{"w": both[:-1], "b": both[-1]}, {"w": both[1:], "b": both[0]}]
    if not models:
        raise WrongAnswer(
            f"No variable of it has the size of {name}. Give yours beside it, as {name}= and b=."
        )
    return models


def trial_problems(problem: Problem) -> list[Problem]:
    """Small problems with this one's features, kernel, loss and penalty, and then itself."""
    weighted = isinstance(problem, SoftSVM) and (problem.sample_weight != 1).any()
    if weighted or form_of(problem).constraints or isinstance(problem.kernel, Precomputed):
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


def run_solver(solver: Callable[..., Any], problem: Problem) -> dict[str, Any]:
    """The model that a student's function returns. It is empty if the function found none."""
    strength = _strength(problem)
    arguments = [to_dense(problem.X).copy(), problem.signs.copy(), *(strength or ())[1:]]
    try:
        returned = solver(*arguments)
    except Exception as error:  # As above.
        raise WrongAnswer(f"It raises an error. {_described(error)}") from None
    name = "w" if form_of(problem).linear else "alpha"
    if returned is None:
        return {}
    if not problem.intercept and not isinstance(returned, tuple):
        returned = returned, 0.0
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise WrongAnswer(f"It must return the pair ({name}, b).")
    return {} if returned[0] is None else {name: returned[0], "b": returned[1]}


def call_of(problem: Problem) -> str:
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
