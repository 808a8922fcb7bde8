"""Losses as functions of the margin, and the margins that a model has."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from convexsvm.analysis.error_bound import error_bound
from convexsvm.common import checks
from convexsvm.common.display import short
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.plot import _points, _style
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.objective.loss_properties import describe_loss, measurable_loss
from convexsvm.solution.result import Solution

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

    Returns:
        The Axes.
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

    Returns:
        The Axes.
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
