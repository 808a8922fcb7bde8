"""Judging answers about the multipliers: α, the constraints' own, the support and a witness."""

from __future__ import annotations

import numpy as np

from convexsvm.analysis.certify import multiplier_readings
from convexsvm.certificate.witness import local_features
from convexsvm.numerics.arrays import EPS, Floats, Mask, to_dense
from convexsvm.problem.form import Form
from convexsvm.teaching.exercises.optima import NOISE, Optima, WrongAnswer, objective_in

_CLEARLY_POSITIVE = 1e3 * NOISE


def alpha(optima: Optima, answer: Floats) -> Optima:
    """Keep the optima that have these multipliers, signed or not, or raise `WrongAnswer`."""
    form = optima.form
    signed, unsigned, stated = multiplier_readings(form, answer)
    readings = {"textbook": [signed, unsigned], "mean": [stated]}
    # Two readings of a vector can both be feasible only if the loss has slopes of both signs.
    for convention, candidates in readings.items():
        for a in candidates:
            narrowed = optima.near(slice(form.n), a)
            if narrowed and optima.convention in (None, convention):
                return narrowed
    others = [signed, unsigned, stated, signed / form.scale]
    if any(optima.near(slice(form.n), a) for a in others):
        raise WrongAnswer(_on_another_scale(optima))
    a = unsigned if (answer >= -optima.tol * np.abs(answer).max()).all() else signed
    raise WrongAnswer(_fault_in(optima, a / form.scale if optima.convention == "mean" else a))


def _on_another_scale(optima: Optima) -> str:
    halved = optima.form.hard and optima.convention == "textbook"
    return (
        f"That is on another scale{', as if the ½ were left out' if halved else ''}. Give the "
        f"multipliers of {objective_in(optima.form, optima.convention or 'textbook')}."
    )


def _fault_in(optima: Optima, a: Floats) -> str:
    """The first of the KKT conditions that these multipliers fail."""
    form = optima.form
    n = optima.form.n
    least, most = form.multiplier_range
    room = optima.tol * optima.units[:n]
    if (a < least - room).any():
        return (
            "Dual feasibility fails: no multiplier may be negative. If you give them signs, each "
            "must have that of its row's label."
        )
    if (above := a > most + room).any():
        return f"Dual feasibility fails: the multiplier of row {above.argmax()} is above its bound."
    if form.intercept and not form.affine.g.any() and abs(form.y @ a) > room.sum():
        return "Stationarity in b fails: the two classes' multipliers must have the same sum."
    outside = (a < optima.lower[:n] - room) | (a > optima.upper[:n] + room)
    if outside.any() and not form.smooth:
        return (
            f"Complementary slackness fails: the multiplier of row {outside.argmax()} does not fit "
            "that row's margin at the optimum."
        )
    if outside.any():
        return f"Row {outside.argmax()}'s multiplier is not C times the loss's fall at the optimum."
    return "Stationarity in w fails: these multipliers do not rebuild the optimal w."


def constraint_multipliers(optima: Optima, answer: Floats) -> Optima:
    """Keep the optima whose constraints have these multipliers, or raise `WrongAnswer`."""
    form = optima.form
    limits = slice(optima.form.n, None)
    asked, other = answer / form.scale, answer
    if optima.convention == "textbook":
        asked, other = other, asked
    if narrowed := optima.near(limits, asked):
        return narrowed
    room = optima.tol * optima.units[limits]
    if (asked < -room)[~form.affine.equality].any():
        raise WrongAnswer("Dual feasibility fails: an inequality's multiplier cannot be negative.")
    if (np.abs(asked) > room)[optima.upper[limits] == 0].any():
        raise WrongAnswer(
            "Complementary slackness fails: a constraint with room to spare has a multiplier."
        )
    if optima.near(limits, other):
        raise WrongAnswer("That is on another scale. Give the multipliers of the objective itself.")
    raise WrongAnswer("Stationarity fails: these multipliers do not balance the objective's slope.")


def support(optima: Optima, listed: Mask) -> Optima:
    """Keep the optima that have these support vectors, or raise `WrongAnswer`."""
    n = optima.form.n
    ours = optima.multipliers[: optima.form.n]
    zero = 0.0 if optima.solution.support.dense else NOISE * optima.units[0]
    lower, upper = optima.lower.copy(), optima.upper.copy()
    lower[:n][~listed], upper[:n][~listed] = -zero, zero
    if optima.within(lower, upper) is None:
        raise WrongAnswer("A row is missing: the optimum cannot be built from these rows alone.")
    # Any of ours that is not rounding counts, however small. Another must stand clear of rounding.
    least = np.minimum(np.where(ours > zero, ours, np.inf), _CLEARLY_POSITIVE * optima.units[0])
    lower[:n] = np.where(listed & (ours >= -zero), least, lower[:n])
    if narrowed := optima.within(lower, upper):
        return narrowed
    raise WrongAnswer(
        "There is a row too many: no optimal multipliers are non-zero on all of them."
    )


def witness(form: Form, u: Floats, tol: float, *, separable: bool) -> None:
    """Raise `WrongAnswer` unless the row weights u show that the classes are inseparable."""
    if (u < -tol).any():
        raise WrongAnswer(f"The weight of row {u.argmin()} is negative.")
    groups = {"of class −1": form.y < 0, "of class +1": form.y > 0}
    for name, rows in (groups if form.intercept else {"of all rows": form.y != 0}).items():
        if abs(u[rows].sum() - 1) > tol:
            raise WrongAnswer(f"The weights {name} must sum to 1.")
    without_noise = np.where(u > tol, u, 0.0)
    if separable or not any(_cancels(form, each, tol) for each in (abs(u), without_noise)):
        raise WrongAnswer(
            "The two classes' weighted means are not the same point."
            if form.intercept
            else "The weighted sum of the rows, each times its sign, is not 0."
        )


def _cancels(form: Form, u: Floats, tol: float) -> bool:
    """Whether Σuᵢyᵢφ(xᵢ) is 0, beside the spread of the rows in it."""
    rows = np.flatnonzero(u)
    if len(rows) == 0:
        return False
    signed = form.y * u
    if form.kernel.separates_distinct_points:
        return bool(np.abs(form.merge_copies(signed)).max() <= tol)
    features = local_features(form, rows)
    if features is None:
        K = form.gram().block(rows, rows)
        size = u[rows] @ np.sqrt(np.abs(K.diagonal()))
        return bool(signed[rows] @ K @ signed[rows] <= (tol**2 + 4 * EPS) * size**2)
    features = to_dense(features)
    spread = features - features[0] * form.intercept
    return bool((np.abs(signed[rows] @ spread) <= tol * (u[rows] @ np.abs(spread))).all())
