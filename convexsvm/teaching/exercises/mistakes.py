"""Naming a mistake, by solving the problems that a student may have posed instead.

Each *neighbour* is the problem with one classic slip in it. An answer that is a neighbour's
optimum, and not the problem's own, is put down to that slip. A kernel is first written out as
features, so that every neighbour is a linear problem.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexsvm.analysis.certify import multiplier_readings
from convexsvm.api import solve_quietly
from convexsvm.errors import NotSeparableError
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.pipeline.options import Options
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import Hinge
from convexsvm.problem.objective.penalties import is_ridge
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, form_of

FOUND = "That is what comes out if"
_MOST_ROWS = _MOST_FEATURES = 1000  # Each neighbour costs a solve.
_SOLVER_ERROR = 1e-3
_HALF = "the ½ before ‖w‖² is left out"
_LABELS = "the labels are taken as 0 and 1"

Answers = Mapping[str, Any]
"""By name, as `read_answer` gives them. It is empty if a student's code found no solution."""


class _Optimum(NamedTuple):
    w: Floats
    b_interval: tuple[float, float]
    multipliers: Floats | None = None
    objective: Callable[[Floats, float], float] | None = None
    """Given where w may not be unique, so that any other optimum can be recognised."""


def find_mistake(attempts: Sequence[tuple[Problem, Answers]], tol: float) -> str:
    """A sentence on each slip that explains all the attempts, or nothing if none does."""
    slips: list[str] | None = None
    tol = max(tol, _SOLVER_ERROR)
    any_wrong = False
    for problem, answers in attempts:
        form = form_of(problem)
        small = form.n <= _MOST_ROWS and (form.d <= _MOST_FEATURES or not form.linear)
        if not small or form.constraints is not None or not is_ridge(form.penalty):
            return ""
        if answers and not {"w", "alpha"} & set(answers):
            return ""
        rows = _features(problem)
        truth = _solved(problem, rows)
        attempt = _Attempt(form, rows, answers, tol, truth)
        if "alpha" in answers and attempt.is_at(truth):  # A slip may show only in the multipliers.
            attempt = attempt._replace(by_multipliers=True)
        any_wrong |= not attempt.is_at(truth)
        found = [slip for slip, other in _neighbours(problem, rows) if attempt.is_at(other, slip)]
        slips = [slip for slip in dict.fromkeys(found) if slips is None or slip in slips]
    if not slips or not any_wrong:
        return ""
    return f"{FOUND} {', or if '.join(slips)}."


class _Attempt(NamedTuple):
    """A student's answers, to be held against one optimum after another."""

    form: Form
    rows: Floats
    answers: Answers
    tol: float
    truth: _Optimum | None
    by_multipliers: bool = False

    def is_at(self, optimum: _Optimum | None, slip: str = "") -> bool:
        if optimum is None or not self.answers:
            return optimum is None and not self.answers
        if self.by_multipliers:
            a = optimum.multipliers
            if a is None or all(abs(own - a).max() > self.tol * a.max() for own in self._a(slip)):
                return False
        if slip == _LABELS and "w" not in self.answers:  # Many wrong multipliers give w = 0.
            return False
        if optimum.objective and {"w", "b"} <= set(self.answers):
            least = optimum.objective(optimum.w, optimum.b_interval[0])
            reached = optimum.objective(self.answers["w"], self.answers["b"])
            if reached <= least * (1 + _SOLVER_ERROR**2):
                return True
        if "b" in self.answers:
            b, (least, most) = self.answers["b"], optimum.b_interval
            if max(least - b, b - most) > self.tol * max(abs(b), 1.0):
                return False
        size = max(float(np.linalg.norm(each.w)) for each in (optimum, self.truth) if each)
        room = self.tol * max(size, self.tol / (np.abs(self.rows).max() or 1.0))
        return any(np.linalg.norm(w - optimum.w) <= room for w in self._weights(slip))

    def _weights(self, slip: str) -> list[Floats]:
        """The student's w, or those that their multipliers may stand for."""
        if "w" in self.answers:
            return [self.answers["w"]]
        return [(self.form.y * a) @ self.rows for a in self._a(slip)]

    def _a(self, slip: str) -> list[Floats]:
        """The readings of the student's multipliers that have allowed signs."""
        signed, unsigned, _ = multiplier_readings(self.form, self.answers["alpha"])
        # With no ½, stationarity reads 2w = Σaᵢyᵢxᵢ.
        readings = [signed, unsigned, *([signed / 2, unsigned / 2] if slip == _HALF else [])]
        least = self.form.multiplier_range[0]
        return [a for a in readings if (a >= least - self.tol * np.abs(a).max()).all()]


def _features(problem: Problem) -> Floats:
    """Rows whose inner products are the kernel's values."""
    form = form_of(problem)
    if form.linear:
        return to_dense(problem.X)
    values, vectors = np.linalg.eigh(form.full_gram())
    kept = values >= 1e-12 * values[-1]
    return np.asarray(vectors[:, kept] * np.sqrt(values[kept]))


def _solved(problem: Problem, rows: Floats, **changes: Any) -> _Optimum | None:
    """The optimum of the problem on these rows, with some of its arguments changed."""
    arguments: dict[str, Any] = {"intercept": problem.intercept} | changes
    posed: Problem
    if isinstance(problem, SoftSVM):
        own: dict[str, Any] = {"loss": problem.loss, "sample_weight": problem.sample_weight}
        own |= {} if "lam" in changes else {"C": problem.C}
        posed = SoftSVM(rows, problem.signs, **own | arguments)
    else:
        posed = HardSVM(rows, problem.signs, **arguments)
    try:
        solution = solve_quietly(posed, Options())
    except NotSeparableError:
        return None
    return _Optimum(solution.w, solution.b_interval, problem.signs * solution.alpha)


def _neighbours(problem: Problem, rows: Floats) -> Iterator[tuple[str, _Optimum | None]]:
    """Each slip, with the optimum that it leads to, or None if it leads to none."""
    if isinstance(problem, SoftSVM):
        for C, slip in _other_strengths(problem).items():
            yield slip, _solved(problem, rows, C=C)
        yield from _other_objectives(problem, rows)
    if not problem.intercept:
        yield "there is an intercept b", _solved(problem, rows, intercept=True)
        return
    yield "b is left out", _solved(problem, rows, intercept=False)
    # A constant feature's weight is an intercept that the penalty sees.
    padded = _solved(problem, np.column_stack([rows, np.ones(len(rows))]), intercept=False)
    if padded:
        padded = padded._replace(w=padded.w[:-1], b_interval=(padded.w[-1], padded.w[-1]))
    yield "b is penalised along with w", padded
    # A row with the label 0 has the margin 0 under every model, so only the others count.
    if not isinstance(problem, SoftSVM):
        yield _LABELS, None
    elif type(problem.loss) is Hinge:
        yield _LABELS, _Optimum(np.zeros(rows.shape[1]), (1.0, math.inf))


def _other_strengths(problem: SoftSVM) -> dict[float, str]:
    """The slips that only change C, by the C that each gives. The first to give it is kept."""
    C, total = problem.C, float(problem.sample_weight.sum())
    confused = "C and λ are confused"
    slips = [(C / 2, _HALF), (C / total, "the losses are averaged, where a sum is meant")]
    if problem._given.C is None:
        slips += [
            (C * total, "the losses are summed, where a mean is meant"),
            (2 * C, "a ½ is put before λ‖w‖²"),
            (problem.lam, confused),
        ]
    else:  # C stands before ‖w‖² or ½‖w‖², beside a mean or a sum.
        slips += [(1 / (C * factor), confused) for factor in (2 * total, total, 2, 1)]
    strengths: dict[float, str] = {}
    for strength, slip in slips:
        if 1e-30 < strength < 1e30:
            strengths.setdefault(strength, slip)
    return strengths


def _with_plain_norm(problem: SoftSVM, rows: Floats, lam: float, w: Floats, b: float) -> float:
    """The mean loss plus λ‖w‖."""
    losses = problem.loss.value(problem.signs * (rows @ w + b))
    return float(np.average(losses, weights=problem.sample_weight) + lam * np.linalg.norm(w))


def _other_objectives(problem: SoftSVM, rows: Floats) -> Iterator[tuple[str, _Optimum | None]]:
    import cvxpy as cp

    for lam in problem.lam, 2 * problem.lam:  # ½‖w‖ and ‖w‖, beside CΣξ.
        one = _solved(problem, rows, penalty=cp.norm2, lam=lam)
        objective = partial(_with_plain_norm, problem, rows, lam)
        yield "the norm of w is not squared", one and one._replace(objective=objective)
    if type(problem.loss) is not Hinge:
        return
    for C in problem.C, problem.C / 2:
        yield "the slacks are squared", _solved(problem, rows, loss="squared_hinge", C=C)
    # Then ξᵢ = 1 − mᵢ, and the objective falls for ever with b unless the classes weigh the same.
    pulls = problem.C * problem.sample_weight * problem.signs
    bounded = not problem.intercept or abs(pulls.sum()) <= 1e-12 * np.abs(pulls).sum()
    optimum = _Optimum(pulls @ rows, (-math.inf, math.inf)) if bounded else None
    yield "the constraint ξ ≥ 0 is forgotten", optimum
