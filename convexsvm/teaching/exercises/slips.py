"""The classic slips, each with the optima of the problem that a student who makes it solves.

A kernel is first written out as features, so that each of those problems is a linear one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.problem.losses import Hinge
from convexsvm.problem.penalties import is_ridge
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM
from convexsvm.teaching.exercises.optima import Optima, find_optima

HALF = "the ½ before ‖w‖² is left out"
DUAL_HALF = "the ½ in the dual's objective is left out"
_PLAIN_NORM = "the norm of w is not squared"
_LABELS = "the labels are taken as 0 and 1"
RARE = (_PLAIN_NORM, _LABELS)
"""The slips that are made in code, and seldom on paper. The others are *typical*."""
_CONFUSED = "C and λ are confused"
_MOST_ROWS = _MOST_FEATURES = 1000  # Each slip costs a solve.


class Slip(NamedTuple):
    """What a student did, where it leads, and any answer that is needed to tell it from others."""

    words: str
    optima: Optima | None
    needs: str | None = None


def slips_in(problem: Problem) -> Iterator[Slip]:
    """Each slip that the problem allows. Of those with the same words, the first is commonest."""
    form = problem._form
    small = form.n <= _MOST_ROWS and (form.d <= _MOST_FEATURES or not form.linear)
    if not small or form.constraints is not None or not is_ridge(form.penalty):
        return
    rows = _features(problem)
    solved = partial(_solved, problem, rows)
    hinge = type(form.loss) is Hinge
    if isinstance(problem, SoftSVM):
        for (penalty, cost), words in _other_strengths(problem).items():
            yield Slip(words, solved((2 * penalty, 1.0), C=cost / (2 * penalty)))
    else:
        yield Slip(HALF, solved((2.0,)))
    # Σa − αᵀKα is half the dual of the problem at 2C, in the variables 2a.
    doubled = {"C": 2 * problem.C} if isinstance(problem, SoftSVM) else {}
    if hinge and (optima := solved((0.5,), **doubled)):
        yield Slip(DUAL_HALF, _with_half_of_w(optima))
        yield Slip(DUAL_HALF, optima, needs="alpha")
    if problem.intercept:
        yield Slip("b is left out", solved(intercept=False))
        yield Slip("b is penalised along with w", _with_b_penalised(problem, rows))
    else:
        yield Slip("there is an intercept b", solved(intercept=True))
    if not isinstance(problem, SoftSVM):
        yield from [Slip(_LABELS, None)] * problem.intercept
        return
    if hinge and (optima := solved()):
        for C in (problem.C, problem.C / 2):
            yield Slip("the slacks are squared", solved(loss="squared_hinge", C=C))
        yield Slip("the constraint ξ ≥ 0 is forgotten", _with_free_slack(optima))
        yield from [Slip(_LABELS, _with_label_0(optima))] * problem.intercept
    for factor in (0.5, 1.0):
        yield Slip(_PLAIN_NORM, _with_plain_norm(problem, rows, factor))


def _features(problem: Problem) -> Floats:
    """Rows whose inner products are the kernel's values."""
    form = problem._form
    if form.linear:
        return to_dense(problem.X)
    values, vectors = np.linalg.eigh(form.full_gram())
    kept = values >= 1e-12 * values[-1]
    return np.asarray(vectors[:, kept] * np.sqrt(values[kept]))


def _solved(
    problem: Problem, rows: Floats, ratios: tuple[float, ...] = (), **changes: Any
) -> Optima | None:
    """The optima of the problem on these rows, with some of its arguments changed."""
    arguments: dict[str, Any] = {"intercept": problem.intercept}
    if isinstance(problem, SoftSVM):
        arguments |= {"C": problem.C, "loss": problem.loss, "sample_weight": problem.sample_weight}
    kind = SoftSVM if isinstance(problem, SoftSVM) else HardSVM
    try:
        optima = find_optima(kind(rows, problem.signs, **arguments | changes))
    except InputError:  # It cannot be posed, or cannot be certified.
        return None
    return optima and replace(optima, ratios=ratios or (1.0, problem._form.scale))


def _other_strengths(problem: SoftSVM) -> dict[tuple[float, float], str]:
    """The slips that give the objective p‖w‖² + cΣξ another (p, c). The first of each is kept."""
    C, lam, mean = problem.C, problem.lam, 1 / float(problem.sample_weight.sum())
    slips = [((1.0, C), HALF), ((0.5, C * mean), "the losses are averaged, where a sum is meant")]
    if problem._given.C is None:
        slips += [
            ((lam, 1.0), "the losses are summed, where a mean is meant"),
            ((lam / 2, mean), "a ½ is put before λ‖w‖²"),
            ((0.5, lam), _CONFUSED),
        ]
    else:
        slips += [((penalty, cost), _CONFUSED) for cost in (mean, 1.0) for penalty in (C, C / 2)]
    strengths: dict[tuple[float, float], str] = {}
    for strength, words in slips:
        strengths.setdefault(strength, words)
    return strengths


def _with_half_of_w(optima: Optima) -> Optima:
    """The model that w = Σaᵢyᵢxᵢ gives with the halved a. Each support vector gives another b."""
    y, scores = optima.form.y, optima.scores / 2
    ends = [0.0]
    if optima.form.intercept:
        on_margin_first = np.argsort(np.abs(optima.margins - 1), kind="stable")
        ends = [*(y - scores)[on_margin_first[optima.multipliers[on_margin_first] > 0]], optima.b]
    return replace(
        optima,
        w=optima.w / 2,
        norm=optima.norm / 2,
        b=ends[0],
        intercepts=(min(ends), max(ends)),
        margins=y * (scores + ends[0]),
    )


def _with_b_penalised(problem: Problem, rows: Floats) -> Optima | None:
    """A constant feature's weight is an intercept that the penalty sees."""
    padded = _solved(problem, np.column_stack([rows, np.ones(len(rows))]), intercept=False)
    if padded is None:
        return None
    w, b = padded.w[:-1], float(padded.w[-1])
    return replace(
        padded, problem=problem, w=w, norm=float(np.linalg.norm(w)), b=b, intercepts=(b, b)
    )


def _with_plain_norm(problem: SoftSVM, rows: Floats, factor: float) -> Optima | None:
    """Where ‖w‖ = t, factor·‖w‖ has the gradient of (factor/t)·½‖w‖². So find the t that fits."""

    def excess(log_t: float) -> float:
        optima = _solved(problem, rows, C=problem.C * math.exp(log_t) / factor)
        return math.log(optima.norm + 1e-300) - log_t if optima else -1.0

    longest = math.log(problem.C * problem.sample_weight.sum() * problem.loss(0.0) / factor)
    shortest = longest - 14  # Below a millionth of that, w counts as 0.
    vanishes = excess(shortest) <= 0
    t = math.exp(shortest if vanishes else optimize.brentq(excess, shortest, longest, xtol=1e-5))
    if not (optima := _solved(problem, rows, (1.0,), C=problem.C * t / factor)):
        return None
    a, value = factor / t * optima.multipliers, factor / t * (optima.objective + t**2 / 2)
    return _known(optima, 0 * optima.w if vanishes else optima.w, a, value)


def _with_free_slack(optima: Optima) -> Optima | None:
    """Then ξᵢ = 1 − mᵢ. The objective falls for ever with b, unless the classes weigh the same."""
    form = optima.form
    if form.intercept and abs(form.y @ form.costs) > 1e-12 * form.costs.sum():
        return None
    rows = to_dense(optima.problem.X)
    w = (form.y * form.costs) @ rows
    ends = (-math.inf, math.inf) if form.intercept else (0.0, 0.0)
    value = form.costs.sum() - w @ w / 2
    return _known(optima, w, form.costs, value, b=0.0, intercepts=ends, margins=form.y * (rows @ w))


def _with_label_0(optima: Optima) -> Optima:
    """A row with the label 0 has the margin 0 under every model, so only the others count."""
    labels = (optima.form.y + 1) / 2
    a = optima.form.costs * (1 - labels)
    model = {"b": 1.0, "intercepts": (1.0, math.inf), "margins": labels, "signs": labels}
    return _known(optima, 0 * optima.w, a, a.sum(), **model)


def _known(optima: Optima, w: Floats, a: Floats, objective: float, **model: Any) -> Optima:
    """The optima with this w, these multipliers and no others, and this value."""
    optima = replace(optima, multipliers=a, lower=a, upper=a, objective=objective)
    return replace(optima, w=w, norm=float(np.linalg.norm(w)), **model)
