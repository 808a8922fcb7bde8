"""Curves over the margin: losses, slacks and probabilities, and the margins that a model has."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from scipy.special import expit

from convexsvm import theory
from convexsvm.display import short
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _page, _rows
from convexsvm.plot._boundary import only_solution
from convexsvm.problem import checks
from convexsvm.problem.family import OneClass, RegressionSVM
from convexsvm.problem.losses import Hinge, Logistic, describe_loss, measurable_loss
from convexsvm.problem.svm import SoftSVM, margin_form_of

_LONG_TAIL = 12  # Beyond this many margins, a linear axis would hide the rows near the boundary.


def losses(
    losses: Any = ("hinge", "squared_hinge", "logistic", "exponential"),
    *,
    scaled: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw losses against the 0-1 loss.

    Args:
        losses: A name, a `Loss` or a function of an array of margins, or a list of those, or a
            dict of them by the names to show.
        scaled: Divide each loss by its best constant, so that it bounds the 0-1 loss. A loss that
            bounds nothing is drawn as it is, and the legend says so.
        ax: The Axes to draw on. The default is a new figure.
    """
    scaled = checks.flag("scaled", scaled)
    if isinstance(losses, Mapping):
        given = list(losses.items())
    else:
        each = losses if isinstance(losses, list | tuple) else [losses]
        given = [(getattr(loss, "__name__", loss), loss) for loss in each]
    named = [(_page.as_label(name), measurable_loss(loss)) for name, loss in given]
    if not named:
        raise InputError("There is no loss to draw. Give one or more, or leave the argument out.")
    constants = [describe_loss(loss).constant for _, loss in named]
    ax = _page.axes(ax)
    unit = max([1.0] + [loss.corner or 0.0 for _, loss in named])
    m = np.union1d(unit * np.linspace(-2, 3, 501), [loss.corner or 0.0 for _, loss in named])
    ax.plot([m[0], 0, 0, m[-1]], [1, 1, 0, 0], color=_page.INK, lw=2.5, label="0-1 loss")
    lowest, highest = 0.0, 4.0
    for position, ((name, loss), constant) in enumerate(zip(named, constants, strict=True)):
        divisor = constant if scaled and constant else 1.0
        name += "" if math.isclose(divisor, 1) else f" / {divisor:.3g}"
        name += "" if constant else " (bounds nothing)"
        values = loss(m) / divisor
        ax.plot(m, values, label=name, **_page.series_style(position))
        lowest = min(lowest, values[np.isfinite(values)].min(initial=0))
        highest = max(highest, 2 * float(np.nan_to_num(values[m == 0][0], posinf=0)))
    ax.set(xlim=(m[0], m[-1]), ylim=(lowest - 0.03 * highest, highest))
    return _page.finish(ax, "margin m = y·f(x)", "loss ℓ(m)", "Losses against the 0-1 loss")


def margins(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the training margins, stacked by class. Rows count by their weights.

    For one-class the margins are the scores. For regression, the residuals z − f(x) are drawn.

    Args:
        solution: The solution of a `HardSVM`, `SoftSVM`, `NuSVM`, `OneClass` or `RegressionSVM`.
        ax: The Axes to draw on. The default is a new figure.
    """
    problem, support = _rows.problem_of(solution), solution.support
    ax = _page.axes(ax)
    weights = getattr(problem, "sample_weight", np.ones(problem.n_samples))
    counts = weights > 0
    # Rounding must not move a row across a bin's edge, so those on the margin are put on it.
    if isinstance(problem, RegressionSVM):
        quantity, epsilon = "residual z − f(x)", solution.epsilon
        values = problem.z - solution.decision_function(problem.X)
        values[support.on_margin] = np.sign(values[support.on_margin]) * epsilon * (1 - 1e-9)
        unit = _linear_unit(values[counts])
        unit = epsilon if unit <= epsilon <= 10 * unit else unit
        lines = {"edges of the tube, ±ε": sorted({-epsilon, epsilon})}
    else:
        values, corner = solution.margins.copy(), _rows.corner_of(solution)
        values[support.on_margin] = corner
        lines = {"boundary": [0.0], "margin": [corner] if corner else []}
        if isinstance(problem, OneClass):
            quantity, unit = "score f(x)", _linear_unit(values[counts])
        else:
            quantity, unit = "margin m = y·f(x)", abs(corner) or 1.0
            values[values == 0] = -1e-300  # With two classes, a row on the boundary is an error.
    edges = _edges(ax, values[counts], unit)
    signs, names = _rows.groups_of(solution)
    below = np.zeros(len(edges) - 1)
    for (sign, colour, _), name, hatch in zip(_page.CLASSES, names, ("", "///"), strict=True):
        heights, _ = np.histogram(values, edges, weights=weights * (signs == sign))
        look: dict[str, Any] = {"fc": colour, "hatch": hatch, "ec": "w", "lw": 0.5}
        bars = ax.bar(edges[:-1], heights, np.diff(edges), below, align="edge", **look)
        bars[0].set_label(_page.as_label(name))
        below = below + heights
    for name, places in lines.items():
        look = {"lw": 1.6} if places == [0] else _page.DASHED
        for place in places:
            ax.axvline(place, color=_page.INK, label=name if place == places[0] else "", **look)
    ax.set_ylim(0, 1.05 * below.max())
    unweighted = bool((weights == 1).all())
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=unweighted, steps=[1, 2, 5, 10]))
    quantity += "" if ax.get_xscale() == "linear" else ", logarithmic in the tails"
    height = "rows" if unweighted else "weight of the rows"
    return _page.finish(ax, quantity, height, _census(solution, values[counts]))


def _linear_unit(values: Floats) -> float:
    """A unit so large that the values have no long tail, and so get a linear axis."""
    return float(np.abs(values).max()) / 5 or 1.0


def _census(solution: Solution, margins: Floats) -> str:
    """How many rows lie on each side of the histogram's lines."""
    if isinstance(solution.problem, OneClass | RegressionSVM):
        outside, edge = len(solution.support.violators), len(solution.support.on_margin)
        line = "boundary" if isinstance(solution.problem, OneClass) else "tube's edge"
        return (
            f"{outside:,} outside, {edge:,} on the {line}, {len(margins) - outside - edge:,} inside"
        )
    incorrect = int((margins <= 0).sum())
    confident = int(((margins > 0) & (margins >= (_rows.corner_of(solution) or 1.0))).sum())
    marginal = len(margins) - incorrect - confident
    return f"{incorrect:,} incorrect, {marginal:,} marginal, {confident:,} confident"


def _edges(ax: Axes, values: Floats, unit: float) -> Floats:
    """Bins with edges at 0 and at the margin. Long tails get a logarithmic scale."""
    low, high = min(values.min() / unit, -0.1), max(values.max() / unit, 1.0)
    if high - low <= _LONG_TAIL:
        parts = 4 if high - low > 5 or len(values) < 50 else 8
        return unit * np.arange(math.floor(low * parts), math.floor(high * parts) + 2) / parts
    ax.set_xscale("symlog", linthresh=unit, linscale=0.72)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    tail = 10 ** (np.arange(1, 5 * math.log10(max(high, -low)) + 2) / 5)
    edges = np.concatenate([-tail[::-1], np.linspace(-1, 1, 9), tail])
    first, last = np.searchsorted(edges, [low, high], side="right")
    return np.asarray(unit * edges[first - 1 : last + 1])


def slack(solution: Solution, row: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the slacks ξ that one row's two constraints allow, against its margin.

    The objective pushes ξ down to the floor of that region, and the floor is the hinge.

    Args:
        solution: The solution of a `SoftSVM` with the hinge.
        row: The row, counted from 0. The default is the one with the most slack.
        ax: The Axes to draw on. The default is a new figure.
    """
    problem = _rows.problem_of(solution)
    if not isinstance(problem, SoftSVM) or type(problem.loss) is not Hinge:
        raise InputError(f"slack draws a SoftSVM with the hinge, and not {problem!r}.")
    if row is None:
        row = int(np.where(problem.sample_weight > 0, solution.margins, np.inf).argmin())
    elif checks.count("row", row, least=0) >= problem.n_samples:
        raise InputError(f"row must be from 0 to {problem.n_samples - 1}, not {row}.")
    ax = _page.axes(ax)
    margin = float(solution.margins[row])
    least = max(1 - margin, 0.0)
    room = 0.25 * max(abs(1 - margin), 4)
    m = np.array([min(margin, 0) - room, 1, max(margin, 1) + room])
    floor, top = np.maximum(1 - m, 0), 1 - m[0] + room / 2
    ax.set(xlim=(m[0], m[-1]), ylim=(-0.12 * top, top))
    shade = _page.tint(_page.SKY, 0.2)
    ax.fill_between(m, floor, top, color=shade, lw=0, label="feasible (m, ξ)")
    ax.plot(m, 1 - m, "--", color=_page.GREY, label="ξ = 1 − m")
    ax.plot(m, 0 * m, ":", color=_page.GREY, label="ξ = 0")
    ax.plot(m, floor, color=_page.BLUE, linewidth=2.5, label="the hinge, max(0, 1 − m)")
    ax.plot([margin] * 2, [least, top], color=_page.VERMILION, label=f"row {row}'s choices")
    ax.plot(margin, least, "o", color=_page.VERMILION, ms=8, label="the cheapest")
    title = f"Row {row} has the margin {margin:.3g}, so its least slack is {round(least, 12):.3g}"
    return _page.finish(ax, "margin m", "slack ξ", title)


def probability(solution: Any, *, ax: Axes | None = None) -> Axes:
    """Draw σ(f) = 1/(1 + exp(−f)), with the rows at 0 or 1 by their class.

    It is drawn against the only feature, or else against the score f(x). Only the logistic loss
    makes σ(f) an estimate of the second class's probability. For any other, the title says so.

    Args:
        solution: The solution of a `HardSVM` or a `SoftSVM`, or an estimator fitted to two classes.
        ax: The Axes to draw on. The default is a new figure.
    """
    solution = only_solution(solution)
    problem = _rows.problem_of(solution)
    form = margin_form_of(problem, "probability")
    ax = _page.axes(ax)
    shown = _rows.rows_to_show(problem.signs, solution.support.on_margin)
    if problem.n_features == 1:
        across, name = to_dense(problem.X)[shown, 0], _rows.feature_name(problem.feature_names, 0)
        xs = np.linspace(*_page.padded(across), 500)
        scores = solution.decision_function(xs)
    else:
        across, name = _rows.scores_of(solution)[shown], "score f(x)"
        xs = scores = np.linspace(*_page.padded(np.append(across, [-4, 4])), 500)
    signs, classes = problem.signs[shown], problem.classes.tolist()
    points = np.column_stack([across, signs > 0])
    _rows.draw_classes(ax, points, signs, classes)
    ax.plot(xs, expit(scores), color=_page.GREEN, label="σ(f)")
    ax.axhline(0.5, color=_page.INK, lw=0.9, ls="--", label="½, at the boundary")
    title = f"The probability of class {short(classes[1])}"
    if form.hard or form.loss != Logistic():
        title = "σ(f) is no probability here: only the logistic loss fits one"
    return _page.finish(ax, name, "σ(f)", title + _rows.sampling_note(shown, problem.n_samples))


def temperature(
    X: Any,
    y: Any,
    temperatures: Any = None,
    *,
    ball: str = "l2",
    loss: str = "exponential",
    intercept: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw `theory.margin_at_temperature` against T, between its two bounds.

    Args:
        X: Shape (n, d).
        y: Shape (n,): any two labels.
        temperatures: Each costs one solve. The default is 13, from 0.01 to 10 times the largest
            margin, or times the spread of X if the classes are not separable.
        ball: "l2" or "l1".
        loss: "exponential" or "logistic".
        intercept: False fixes b at 0.
        ax: The Axes to draw on. The default is a new figure.
    """

    def claim_at(T: float) -> theory.TemperedMargin:
        return theory.margin_at_temperature(X, y, T, ball=ball, loss=loss, intercept=intercept)

    if temperatures is None:
        spread = float(to_dense(checks.training_rows(X)).std(axis=0).max()) or 1.0
        temperatures = (claim_at(spread).upper or spread) * np.geomspace(0.01, 10, 13)
    Ts = np.unique(checks.finite(temperatures, "temperatures"))
    if len(Ts) == 0:
        raise InputError("temperatures is empty. Give one or more, or leave the argument out.")
    claims = [claim_at(T) for T in Ts]
    values = np.array([claim.value for claim in claims])
    best = claims[0].upper
    ax = _page.axes(ax)
    bounds = [claim.lower for claim in claims]
    ax.axhline(best, color=_page.INK, linewidth=1.2, label="the largest margin")
    ax.plot(Ts, values, "o-", color=_page.BLUE, ms=4, label=f"{loss} loss at T")
    ax.plot(Ts, bounds, "v--", color=_page.VERMILION, ms=4, label="its lower bound")
    # The bound falls without limit as T grows, so the margins set the window.
    lowest = min(values.min(), 0.0, bounds[0])
    room = 0.08 * (best - lowest)
    ax.set(xscale="log", ylim=(lowest - room, best + room))
    title = f"The largest margin is {best:.3g}" if best else "The classes are not separable"
    norm = "‖w‖₂" if ball == "l2" else "‖w‖₁"
    return _page.finish(ax, "temperature T", f"smallest margin, with {norm} ≤ 1", title)
