"""Which questions a problem has answers to, and reading those answers."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.common import checks
from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.problem.form import Form
from convexsvm.problem.objective.penalties import is_ridge
from convexsvm.teaching.exercises.typed import typed_numbers

_ONE_NUMBER = ("b", "threshold", "geometric_margin", "objective")


def refuse_unless_askable(form: Form, name: str, asked: Collection[str]) -> None:
    """Refuse a question whose answer cannot be checked for this problem, beside those `asked`."""
    if not form.certifiable:
        raise InputError(
            "Answers are checked against a certificate, and there is none for a penalty of your "
            "own, a loss with no conjugate, or constraints that are not piecewise linear."
        )
    if name == "w" and not form.linear:
        raise InputError("Only the linear kernel has an explicit w. Give alpha instead.")
    if name == "threshold" and not (form.linear and form.d == 1):
        raise InputError("Only a linear model of one feature has a threshold.")
    if name == "witness" and not form.hard:
        raise InputError("A soft margin is always feasible, so a witness needs a HardSVM.")
    if name == "constraint_multipliers" and form.constraints is None:
        raise InputError("This problem has no constraints of its own. Give alpha instead.")
    if name == "constraint_multipliers" and form.constraints is not None:
        entries = sum(math.prod(shape) for shape in form.constraints.shapes)
        if len(form.affine) != entries:
            raise InputError(
                "constraint_multipliers can be checked only for affine constraints. Write each "
                "piece of an absolute value or a maximum as a constraint of its own."
            )
    if name in ("w", "objective", "witness", "program", "solver") or is_ridge(form.penalty):
        return
    if name in ("b", "threshold", "slack") and has_one_w(form):
        return
    if name != "b" or "w" not in asked:
        raise InputError(
            f'{name} can be checked only under the "l2" penalty. Check w, with b if you wish, and '
            "the objective."
        )


def has_one_w(form: Form) -> bool:
    """Whether the optimal w is surely unique: the penalty is strictly convex, or w is fixed."""
    if form.penalty.l2:
        return True
    affine = form.affine.densified()
    fixing = affine.G[affine.equality & ~affine.H.any(axis=1)]
    return len(fixing) > 0 and bool(np.linalg.matrix_rank(fixing) == form.d)


def is_blank(answer: Any) -> bool:
    """Whether an answer, or any entry of it, is `...`, or text that stands for no answer."""
    if isinstance(answer, np.ndarray) and answer.dtype == object:
        answer = answer.ravel().tolist()
    if isinstance(answer, str):
        return answer.strip().lower() in ("", "...", "…", "-", "–", "—", "n/a")
    nested = isinstance(answer, list | tuple | set)
    return any(map(is_blank, answer)) if nested else answer is ...


def read_answer(form: Form, name: str, answer: Any) -> Any:
    """An answer as floats, or the support as a mask. A malformed one raises `InputError`."""
    if name == "support":
        return _rows(answer, form.n)
    count, unit = form.n, "row"
    if name == "constraint_multipliers":
        count, unit = len(form.affine), "scalar constraint"
    elif name == "w":
        count, unit = form.d, "feature"
    elif name in _ONE_NUMBER:
        count, unit = 1, ""
    values = _entries(answer, count)
    if len(values) != count:
        each = f", one for each {unit}" if unit else ""
        raise InputError(f"It needs {counted(count, 'number')}{each}, but it has {len(values)}.")
    values = checks.finite(values, "It")
    return float(values[0]) if name in _ONE_NUMBER else values


def is_computed(answer: Floats | float) -> bool:
    """Whether some entry is neither a short decimal nor a simple fraction, as from a solver."""

    def is_simple(value: float) -> bool:
        nearest = Fraction(value).limit_denominator(1000)
        return float(f"{value:.10g}") == value or abs(nearest - value) <= 1e-15 * abs(value)

    return not all(map(is_simple, np.ravel(answer).astype(float).tolist()))


def _entries(answer: Any, count: int | None) -> Floats:
    """The numbers of an answer, which may be text, a CVXPY expression, or a list of either."""
    if isinstance(answer, str):
        return np.array(typed_numbers(answer, count))
    if hasattr(answer, "is_dcp"):
        if answer.value is None:
            raise InputError("It is a CVXPY expression that has no value yet.")
        answer = answer.value
    if isinstance(answer, list | tuple):
        return np.concatenate([np.zeros(0), *(_entries(part, 1) for part in answer)])
    if isinstance(answer, np.ndarray) and answer.dtype.kind in "OU":
        return _entries(answer.ravel().tolist(), count)
    return checks.finite(answer, "It").ravel(order="F")


def _rows(answer: Any, n: int) -> Mask:
    given = list(answer) if np.iterable(answer) and not isinstance(answer, str) else [answer]
    rows: list[Any] = []
    for part in given:
        rows += typed_numbers(part, None) if isinstance(part, str) else [part]
    for row in rows:
        is_number = isinstance(row, numbers.Real) and not isinstance(row, bool)
        if not is_number or row not in range(n):
            shown = f"{row:g}" if isinstance(row, float) else repr(row)[:60]
            raise InputError(f"It must list rows from 0 to {n - 1}, but it holds {shown}.")
    return np.isin(np.arange(n), rows)
