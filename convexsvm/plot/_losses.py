"""Curves over the margin: losses, slacks and probabilities, and the margins that a model has."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from scipy.special import expit

from convexsvm import theory
from convexsvm.analysis.error_estimates import error_bound
from convexsvm.common import checks
from convexsvm.common.display import short
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Mask, to_dense
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _models, _points, _style
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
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
    named = [(name, measurable_loss(loss)) for name, loss in _named(losses)]
    if not named:
        raise InputError("There is no loss to draw. Give one or more, or leave the argument out.")
    constants = [describe_loss(loss).constant for _, loss in named]
    ax = _style.axes(ax)
    unit = max([1.0] + [loss.corner or 0.0 for _, loss in named])
    m = np.union1d(unit * np.linspace(-2, 3, 501), [loss.corner or 0.0 for _, loss in named])
    entries: list[Artist] = [
        *ax.plot([m[0], 0, 0, m[-1]], [1, 1, 0, 0], color=_style.INK, lw=2.5, label="0-1 loss")
    ]
    lowest, highest = 0.0, 4.0
    for position, ((name, loss), constant) in enumerate(zip(named, constants, strict=True)):
        divisor = constant if scaled and constant else 1.0
        name += "" if math.isclose(divisor, 1) else f" / {divisor:.3g}"
        name += "" if constant else " (bounds nothing)"
        values = loss(m) / divisor
        entries += ax.plot(m, values, label=name, **_style.series_style(position))
        lowest = min(lowest, values[np.isfinite(values)].min(initial=0))
        highest = max(highest, 2 * float(np.nan_to_num(values[m == 0][0], posinf=0)))
    ax.set(xlim=(m[0], m[-1]), ylim=(lowest - 0.03 * highest, highest))
    _style.label(ax, "margin m = y·f(x)", "loss ℓ(m)", "Losses against the 0-1 loss")
    _style.legend(ax, entries)
    return ax


def _named(losses: Any) -> list[tuple[str, Any]]:
    if isinstance(losses, Mapping):
        return [(short(name), loss) for name, loss in losses.items()]
    each = losses if isinstance(losses, list | tuple) else [losses]
    return [(short(getattr(loss, "__name__", loss)), loss) for loss in each]


def margins(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the training margins, stacked by class. Rows count by their weights.

    For one-class the margins are the scores. For regression, the residuals z − f(x) are drawn.

    Args:
        solution: The solution of a `HardSVM`, `SoftSVM`, `NuSVM`, `OneClass` or `RegressionSVM`.
        ax: The Axes to draw on. The default is a new figure.
    """
    problem = _style.problem_of(solution)
    ax = _style.axes(ax)
    weights = getattr(problem, "sample_weight", np.ones(problem.n_samples))
    describe = _residuals if isinstance(problem, RegressionSVM) else _margins
    values, unit, quantity, lines = describe(solution, weights > 0)
    edges = _edges(ax, values[weights > 0], unit)
    signs, names = _points.groups_of(solution)
    entries: list[Artist] = []
    below = np.zeros(len(edges) - 1)
    for style, name in zip(_style.CLASSES, names, strict=True):
        own_weights = np.where(signs == style.sign, weights, 0.0)
        heights, _ = np.histogram(values, edges, weights=own_weights)
        look: dict[str, Any] = {"facecolor": style.colour, "hatch": style.hatch, "edgecolor": "w"}
        ax.bar(edges[:-1], heights, np.diff(edges), below, align="edge", linewidth=0.5, **look)
        entries.append(Patch(label=short(name), **look))
        below = below + heights
    for name, places in lines.items():
        look = {"lw": 1.6} if places == [0] else {"lw": 0.9, "ls": "--"}
        entries += [ax.axvline(at, color=_style.INK, label=name, **look) for at in places][:1]
    ax.set_ylim(0, 1.05 * below.max())
    counted = (weights == 1).all()
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=bool(counted), steps=[1, 2, 5, 10]))
    _style.label(
        ax,
        quantity + (", logarithmic in the tails" if ax.get_xscale() != "linear" else ""),
        "rows" if counted else "weight of the rows",
        _counts(solution, weights > 0),
    )
    _style.legend(ax, entries)
    return ax


class _Histogram(NamedTuple):
    """What to count, a length on which bins must end, the axis's name, and the lines to mark."""

    values: Floats
    unit: float
    quantity: str
    lines: dict[str, list[float]]


def _margins(solution: Solution, weighted: Mask) -> _Histogram:
    corner = _points.corner_of(solution)
    # Rounding must not move a row across an edge: m = 1 is confident, and m = 0 is an error.
    values = solution.margins.copy()
    values[solution.support.on_margin] = corner
    if isinstance(solution.problem, OneClass):  # Here a row on the boundary is an inlier.
        return _Histogram(values, _linear_unit(values[weighted]), "score f(x)", {"boundary": [0]})
    values[values == 0] = -1e-300
    lines = {"boundary": [0.0], "margin": [corner] if corner else []}
    return _Histogram(values, abs(corner) or 1.0, "margin m = y·f(x)", lines)


def _residuals(solution: Solution, weighted: Mask) -> _Histogram:
    problem, epsilon, on_edge = solution.problem, solution.epsilon, solution.support.on_margin
    assert isinstance(problem, RegressionSVM)
    values = problem.z - solution.decision_function(problem.X)
    values[on_edge] = np.sign(values[on_edge]) * epsilon * (1 - 1e-9)  # They are in the tube.
    least = _linear_unit(values[weighted])
    unit = epsilon if least <= epsilon <= 10 * least else least
    lines = {"edges of the tube, ±ε": sorted({-epsilon, epsilon})}
    return _Histogram(values, unit, "residual z − f(x)", lines)


def _linear_unit(values: Floats) -> float:
    """A unit so large that the values have no long tail, and so get a linear axis."""
    return float(np.abs(values).max()) / 5 or 1.0


def _counts(solution: Solution, weighted: Mask) -> str:
    """How many rows have each role."""
    violators, total = solution.support.violators, int(weighted.sum())
    if isinstance(solution.problem, OneClass | RegressionSVM):
        edge = len(solution.support.on_margin)
        line = "boundary" if isinstance(solution.problem, OneClass) else "tube's edge"
        inside = total - edge - len(violators)
        return f"{len(violators):,} outside, {edge:,} on the {line}, {inside:,} inside"
    if isinstance(solution.problem, NuSVM):
        incorrect = int((solution.margins[weighted] <= 0).sum())
        marginal = int((solution.margins[violators] > 0).sum())
    else:
        bound = error_bound(solution)
        incorrect, marginal = bound.incorrect, bound.marginal
    confident = total - incorrect - marginal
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
    problem = _style.problem_of(solution)
    if not isinstance(problem, SoftSVM) or type(problem.loss) is not Hinge:
        raise InputError(f"slack draws a SoftSVM with the hinge, and not {problem!r}.")
    if row is None:
        row = int(np.where(problem.sample_weight > 0, solution.margins, np.inf).argmin())
    elif checks.count("row", row, least=0) >= problem.n_samples:
        raise InputError(f"row must be from 0 to {problem.n_samples - 1}, not {row}.")
    ax = _style.axes(ax)
    margin = float(solution.margins[row])
    least = max(1 - margin, 0.0)
    room = 0.25 * max(abs(1 - margin), 4)
    m = np.array([min(margin, 0) - room, 1, max(margin, 1) + room])
    floor, top = np.maximum(1 - m, 0), 1 - m[0] + room / 2
    ax.set(xlim=(m[0], m[-1]), ylim=(-0.12 * top, top))
    shade = _style.tint(_style.SKY, 0.2)
    entries: list[Artist] = [
        ax.fill_between(m, floor, top, color=shade, lw=0, label="feasible (m, ξ)"),
        *ax.plot(m, 1 - m, "--", color=_style.GREY, label="ξ = 1 − m"),
        *ax.plot(m, 0 * m, ":", color=_style.GREY, label="ξ = 0"),
        *ax.plot(m, floor, color=_style.BLUE, linewidth=2.5, label="the hinge, max(0, 1 − m)"),
        *ax.plot([margin] * 2, [least, top], color=_style.VERMILION, label=f"row {row}'s choices"),
        *ax.plot(margin, least, "o", color=_style.VERMILION, ms=8, label="the cheapest"),
    ]
    title = f"Row {row} has the margin {margin:.3g}, so its least slack is {round(least, 12):.3g}"
    _style.label(ax, "margin m", "slack ξ", title)
    _style.legend(ax, entries)
    return ax


def probability(solution: Any, *, ax: Axes | None = None) -> Axes:
    """Draw σ(f) = 1/(1 + exp(−f)), with the rows at 0 or 1 by their class.

    It is drawn against the only feature, or else against the score f(x). Only the logistic loss
    makes σ(f) an estimate of the second class's probability. For any other, the title says so.

    Args:
        solution: The solution of a `HardSVM` or a `SoftSVM`, or an estimator fitted to two classes.
        ax: The Axes to draw on. The default is a new figure.
    """
    solution = _models.only_solution(solution)
    problem = _style.problem_of(solution)
    form = margin_form_of(problem, "probability")
    ax = _style.axes(ax)
    shown = _points.rows_to_show(problem.signs, solution.support.on_margin)
    if problem.n_features == 1:
        view = _points.as_given(problem)
        across, name = view.points[shown, 0], view.x_label
        xs = np.linspace(*_points.padded(across), 500)
        scores = solution.decision_function(xs)
    else:
        across, name = (problem.signs * solution.margins)[shown], "score f(x)"
        xs = scores = np.linspace(*_points.padded(np.append(across, [-4, 4])), 500)
    signs, classes = problem.signs[shown], problem.classes.tolist()
    points = np.column_stack([across, signs > 0])
    entries = _points.draw_classes(ax, points, signs, classes)
    entries += ax.plot(xs, expit(scores), color=_style.GREEN, label="σ(f)")
    entries += [ax.axhline(0.5, color=_style.INK, lw=0.9, ls="--", label="½, at the boundary")]
    title = f"The probability of class {short(classes[1])}"
    if form.hard or form.loss != Logistic():
        title = "σ(f) is no probability here: only the logistic loss fits one"
    _style.label(ax, name, "σ(f)", title + _points.sampling_note(shown, problem.n_samples))
    _style.legend(ax, entries)
    return ax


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
    ax = _style.axes(ax)
    bounds = [claim.lower for claim in claims]
    entries = [
        ax.axhline(best, color=_style.INK, linewidth=1.2, label="the largest margin"),
        *ax.plot(Ts, values, "o-", color=_style.BLUE, ms=4, label=f"{loss} loss at T"),
        *ax.plot(Ts, bounds, "v--", color=_style.VERMILION, ms=4, label="its lower bound"),
    ]
    # The bound falls without limit as T grows, so the margins set the window.
    lowest = min(values.min(), 0.0, bounds[0])
    room = 0.08 * (best - lowest)
    ax.set(xscale="log", ylim=(lowest - room, best + room))
    title = f"The largest margin is {best:.3g}" if best else "The classes are not separable"
    norm = "‖w‖₂" if ball == "l2" else "‖w‖₁"
    _style.label(ax, "temperature T", f"smallest margin, with {norm} ≤ 1", title)
    _style.legend(ax, entries)
    return ax
