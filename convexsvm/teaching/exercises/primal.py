"""Judging answers about the model: w, b, the slacks, the margin and the objective."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convexsvm.analysis.certify import certify
from convexsvm.certificate.free_variables import completed
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.form import Form
from convexsvm.teaching.exercises.optima import NOISE, Optima, WrongAnswer, objective_in
from convexsvm.teaching.exercises.questions import has_one_w


def w(optima: Optima, answer: Floats) -> Optima:
    """Keep the optima that have this w, or raise `WrongAnswer`."""
    form = optima.form
    unique = has_one_w(form)
    if unique and _is_optimal_w(optima, answer):
        return optima
    broken = infeasibility(form, answer, optima.tol)
    if not unique and not broken and _attains_the_optimum(optima, answer):
        return replace(optima, w=answer)
    reason = broken or (
        "It is feasible, but a w with a smaller penalty is feasible too."
        if form.hard
        else "Stationarity fails: even with its best b, this w does not minimise the objective."
    )
    raise WrongAnswer(reason)


def _is_optimal_w(optima: Optima, answer: Floats) -> bool:
    """Each weight's error is judged by its effect on the scores, beside the largest weight's."""
    form = optima.form
    solution = optima.solution
    sizes = np.where(form.column_magnitudes > 0, form.column_magnitudes, 1.0)
    effect = np.abs(solution.w * sizes).max()
    uncancelled = min(np.abs(solution.alpha).sum() * form.diagonal.max(), 1.0)
    if effect <= NOISE * uncancelled:  # The optimal w is 0.
        effect = uncancelled
    return bool((np.abs(answer - solution.w) * sizes <= optima.tol * effect).all())


def rescaling(optima: Optima, w_given: Floats, b_given: float | None) -> str:
    """Advice for a (w, b) that is a multiple of the optimal one. For any other it is empty."""
    form = optima.form
    best = optima.solution.w
    if not has_one_w(form) or not best.any() or _is_optimal_w(optima, 0 * best):
        return ""
    ratio = float(w_given @ best / (best @ best))
    if abs(ratio) < optima.tol or not _is_optimal_w(optima, w_given / ratio):
        return ""
    if b_given is None:
        if form.d == 1:
            return ""
        subject, parts = "The direction", "w"
    elif _with_b(optima, b_given / ratio):
        subject, parts = "The boundary", "w and b"
    else:
        return ""
    if ratio < 0:
        return f"{subject} is right, but the classes are on the wrong sides. Negate {parts}."
    aim = "the nearest rows have a margin of exactly one" if form.hard else "they are optimal"
    return f"{subject} is right, but not the scale. Rescale w and b until {aim}."


def _attains_the_optimum(optima: Optima, answer: Floats, b: float | None = None) -> bool:
    form = optima.form
    best = optima.solution
    if form.hard and b is None:  # A certificate would scale a w that is too long down to size.
        return form.penalty.value(answer) <= best.objective * (1 + optima.tol)
    # A smooth objective moves with the square of an error in w.
    tol = max(optima.tol**2, 1e-13) if form.smooth else optima.tol
    reached = certify(best.problem, w=answer, b=b).primal
    return reached <= best.objective + tol * (best.objective or 1.0)


def infeasibility(form: Form, w: Floats, tol: float) -> str:
    """Why no b makes this w feasible. It is empty if one does."""
    affine = form.affine.densified()
    if form.n_free > 1:  # The constraints have auxiliary variables, so take their best values.
        extra = completed(form, w, None, None).extra
        affine = replace(affine, h=affine.h - affine.H[:, :-1] @ extra)
    # Each condition is slope·b ≥ need, where b is that of the form's rows.
    slopes = -affine.g
    needs = affine.G @ w - affine.h
    rooms = tol * (np.abs(affine.G).sum(axis=1) * np.abs(w).max() + np.abs(affine.h))
    both_ways = np.concatenate([np.arange(len(affine)), np.flatnonzero(affine.equality)])
    flips = np.where(np.arange(len(both_ways)) < len(affine), 1.0, -1.0)
    slopes = flips * slopes[both_ways]
    needs = flips * needs[both_ways] - rooms[both_ways]
    names = ["the problem's own constraints"] * len(slopes)
    if form.hard:
        scores = form.y * (form.X @ w)
        slopes = np.append(slopes, form.y * form.intercept)
        needs = np.append(needs, 1 - scores - tol * (1 + np.abs(scores)))
        names += [f"the margin constraint of row {row}" for row in range(form.n)]
    unmet = np.flatnonzero((slopes == 0) & (needs > 0))
    if len(unmet):
        return f"Feasibility fails: this w breaks {names[unmet[0]]}."
    limits = needs / np.where(slopes == 0, 1.0, slopes)
    floors, ceilings = np.where(slopes > 0, limits, -np.inf), np.where(slopes < 0, limits, np.inf)
    if floors.max(initial=-np.inf) <= ceilings.min(initial=np.inf):
        return ""
    clash = dict.fromkeys(names[k] for k in sorted([floors.argmax(), ceilings.argmin()]))
    return f"Feasibility fails: with this w, no b meets {' and '.join(clash)}."


def _with_b(optima: Optima, answer: float) -> Optima | None:
    if optima.w is not None:
        return optima if _attains_the_optimum(optima, optima.w, answer) else None
    shift = answer - optima.solution.b
    room = optima.tol * max(abs(answer), optima.form.margin_unit)
    return optima.shifted_within(shift - room, shift + room)


def threshold(optima: Optima, answer: float) -> Optima:
    """Keep the optima whose score is 0 at this x, or raise `WrongAnswer`."""
    slope = float(optima.solution.w[0])
    if _is_optimal_w(optima, np.zeros(1)):
        raise WrongAnswer("The optimal model is constant, so it has no threshold.")
    if narrowed := _with_b(optima, -slope * answer):
        return narrowed
    if _with_b(optima, slope * answer):
        raise WrongAnswer("Its sign is reversed. The threshold is −b/w.")
    raise WrongAnswer("The optimal model's score does not change sign there.")


def b(optima: Optima, answer: float) -> Optima:
    """Keep the optima that have this b, or raise `WrongAnswer`."""
    form = optima.form
    if not form.intercept:
        if abs(answer) <= optima.tol * form.margin_unit:
            return optima
        raise WrongAnswer("This problem has no intercept, so b is fixed.")
    if optima.w is None and not has_one_w(form):
        raise WrongAnswer("It can be judged only beside a w that is right.")
    if narrowed := _with_b(optima, answer):
        return narrowed
    reason = (
        "Feasibility fails: with the optimal w, this b breaks a constraint."
        if form.hard
        else "With the optimal w, this b is not the best one that is allowed."
    )
    hint = " Check its sign: the score is w·x + b." if _with_b(optima, -answer) else ""
    raise WrongAnswer(reason + hint)


def slack(optima: Optima, answer: Floats) -> Optima:
    """Keep the optima that have these slacks, or raise `WrongAnswer`."""
    form = optima.form
    room = optima.tol * max(optima.solution.slack.max(), form.margin_unit)
    if (answer < -room).any():
        raise WrongAnswer(f"Feasibility fails: the slack of row {answer.argmin()} is negative.")
    # A shift of b adds y·shift to a row's margin, and each slack says how much that may be.
    needed = form.corner - optima.solution.margins - answer
    ends = form.y * [needed - room, np.where(answer > room, needed + room, np.inf)]
    least, most = ends.min(axis=0), ends.max(axis=0)
    if narrowed := optima.shifted_within(least.max(), most.min()):
        return narrowed
    impossible = np.flatnonzero((most < optima.shifts[0]) | (least > optima.shifts[1]))
    if len(impossible) == 0:
        raise WrongAnswer("No one optimal b gives all of these slacks together.")
    row = impossible[0]
    raise WrongAnswer(
        f"At the optimum, the slack of row {row} is too small for its margin constraint."
        if needed[row] > 0
        else f"At the optimum, row {row} has more slack than its margin constraint needs."
    )


def geometric_margin(optima: Optima, answer: float) -> Optima:
    """Return the optima if the answer is 1/‖w‖, or raise `WrongAnswer`."""
    truth = optima.solution.geometric_margin
    if math.isclose(answer, truth, rel_tol=optima.tol):
        return optima
    if math.isclose(answer, 2 * truth, rel_tol=optima.tol):
        raise WrongAnswer("The margin is measured from the boundary, not across the whole band.")
    raise WrongAnswer("It is not 1/‖w‖ for the optimal w.")


def objective(optima: Optima, answer: float) -> Optima:
    """Return the optima if the answer is their objective, or raise `WrongAnswer`."""
    form = optima.form
    solution = optima.solution
    truth = solution.objective if solution.certificate.dual else 0.0
    other = truth / form.scale
    if optima.convention == "textbook":
        truth, other = other, truth
    if abs(answer - truth) <= optima.tol * (truth or 1.0):
        return optima
    if math.isclose(answer, other, rel_tol=optima.tol):
        asked = objective_in(form, optima.convention or "mean")
        raise WrongAnswer(f"That is on the scale of another convention. The objective is {asked}.")
    raise WrongAnswer(
        "Some feasible model does better." if answer > truth else "No feasible model is so good."
    )
