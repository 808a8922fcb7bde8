"""The score f(x) over the page: the two regions, the boundary and the margins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import contourpy
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.interpolate import RegularGridInterpolator

from convexsvm.numerics.arrays import Floats
from convexsvm.plot._style import CLASSES, INK, tint
from convexsvm.solution.result import Solution

Limits = tuple[tuple[float, float], tuple[float, float]]
DASHED = {"lw": 0.9, "ls": "--"}  # For the curves at which a loss begins.
NOWHERE = np.zeros((0, 2))  # In place of a curve that is out of view, but belongs in the legend.
_KERNEL_VALUES = 3e8  # About a second's work.
_MOST_EXTRA_LINES = 150


class Field(NamedTuple):
    """Scores on a grid, with one row for each y."""

    xs: Floats
    ys: Floats
    scores: Floats

    def curves(self, level: float) -> list[Floats]:
        generator = contourpy.contour_generator(*self, line_type="Separate")
        return [np.asarray(curve) for curve in generator.lines(level)]

    def resolves(self, points: Floats, scores: Floats) -> bool:
        """Whether the grid is fine enough to put each of these points on its true side."""
        grid = RegularGridInterpolator((self.xs, self.ys), self.scores.T, bounds_error=False)
        drawn = grid(points)
        clear = np.abs(scores) > 0.1 * np.median(np.abs(scores))
        return not (clear & (drawn * scores <= 0)).any()


def flat_field(limits: Limits, through: Floats, score: float, slope: Floats) -> Field:
    """An affine score, for which the corners of the page are a fine enough grid."""
    xs, ys = map(np.array, limits)
    rises = slope[0] * (xs - through[0]) + slope[1] * (ys - through[1])[:, None]
    return Field(xs, ys, score + rises)


def curved_field(solution: Solution, limits: Limits, points: Floats, finest: int) -> Field:
    """A kernel's score. The grid runs through a few points, so it misses no peak of theirs."""
    side = int(np.clip(np.sqrt(_KERNEL_VALUES / (len(solution.support) + 1)), 80, finest))
    extra = points if len(points) <= _MOST_EXTRA_LINES else points[:0]
    xs, ys = (
        np.union1d(np.linspace(*ends, side), np.clip(column, *ends))
        for ends, column in zip(limits, extra.T, strict=True)
    )
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    return Field(xs, ys, solution.decision_function(grid).reshape(len(ys), len(xs)))


def draw_field(ax: Axes, field: Field, corner: float) -> list[Artist]:
    """Tint each class's region, and draw the boundary and the margins at f = ±corner."""
    if reach := 2 * np.abs(field.scores).max():
        colours = [tint(style.colour, 0.08) for style in CLASSES]
        ax.contourf(*field, levels=[-reach, 0.0, reach], colors=colours, zorder=0)
    margins = field.curves(-corner) + field.curves(corner) if corner else []
    boundary = draw_curves(ax, field.curves(0.0), "boundary")
    return boundary + draw_curves(ax, margins, f"margins, f = ±{corner:.3g}", **DASHED)


def draw_curves(ax: Axes, curves: Sequence[Floats], name: str, **look: Any) -> list[Artist]:
    """Draw curves under one name, and return the entry for the legend if there are any."""
    look = {"color": INK, "lw": 1.6, "zorder": 3.5, **look}
    lines = LineCollection(curves, label=name, **look)
    return [ax.add_collection(lines, autolim=False)] if len(curves) else []
