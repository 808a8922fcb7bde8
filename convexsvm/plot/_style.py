"""What every picture shares: its Axes, colours, text and legend, and a score's level curves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import contourpy
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from scipy.interpolate import RegularGridInterpolator

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.svm import Problem, checked_problem

_T = TypeVar("_T")

# Okabe and Ito's colours. Each is always backed by a marker or a dash pattern.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
VIOLET = "#5D2A8C"  # In place of their orange, which is too like vermilion in a thin line.
INK, GREY = "#1A1A1A", "#8C8C8C"


class ClassStyle(NamedTuple):
    sign: int
    colour: str
    marker: str
    hatch: str


CLASSES = (ClassStyle(-1, BLUE, "o", ""), ClassStyle(1, VERMILION, "^", "///"))


def series_style(position: int) -> dict[str, Any]:
    """The colour and dashes of one line among several. The first 30 all differ."""
    colours = (BLUE, VERMILION, GREEN, PURPLE, VIOLET, SKY)
    dashes = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
    return {"color": colours[position % 6], "linestyle": dashes[position % 5]}


def tint(colour: str, strength: float) -> tuple[float, float, float, float]:
    """A see-through shade. It is pale in EPS too, which has no transparency."""
    red, green, blue = (1 - 3 * strength * (1 - part) for part in to_rgb(colour))
    return red, green, blue, 1 / 3


def expect(value: object, kind: type[_T], description: str) -> _T:
    """Check that an argument is of this type, and return it."""
    if not isinstance(value, kind):
        raise InputError(f"Expected {description}, not {type(value).__name__}.")
    return value


def problem_of(solution: Solution) -> Problem:
    """Check for an SVM's solution with its rows in memory, and return its problem."""
    if not isinstance(solution, Solution):
        raise InputError(
            f"Expected the Solution of an SVM with one score, not {type(solution).__name__}. Draw "
            "solve(problem) for two classes, one class or a regression, or one of the solutions_ "
            "of an estimator such as ConvexSVC."
        )
    checked_problem(solution.problem)  # It refuses rows on Dask.
    return solution.problem


def choice(name: str, value: object, options: Sequence[str]) -> str:
    """Check that an argument is one of the options, and return it."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def axes(ax: Axes | None, projection: str | None = None) -> Axes:
    """The user's Axes, or new ones. Only the latter touches pyplot."""
    if ax is not None:
        return expect(ax, Axes, "one matplotlib Axes as ax")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(6.8, 5.2), layout="constrained").add_subplot(
        projection=projection
    )


def verbatim(text: Text) -> Text:
    """Make matplotlib show a text as it is written, and never as mathematics."""
    text.set(parse_math=False, usetex=False)
    return text


def label(ax: Axes, x: str, y: str, title: str) -> None:
    """Set the axis labels and the title, verbatim."""
    verbatim(ax.set_xlabel(x))
    verbatim(ax.set_ylabel(y))
    verbatim(ax.set_title(title, fontsize="medium"))


def legend(ax: Axes, entries: Iterable[Artist]) -> None:
    """Below the Axes where the figure will make room for it, and otherwise inside them."""
    handles = list(entries)
    if not handles:
        return
    place: dict[str, Any] = {"loc": "best", "fontsize": "x-small"}
    if ax.figure.figure.get_layout_engine() is not None:
        ax.set_anchor("S")  # Otherwise the layout leaves too little room under fixed proportions.
        cell = ax.get_subplotspec()
        share = len(cell.colspan) / cell.get_gridspec().ncols if cell else ax.get_position().width
        inches = share * ax.figure.bbox.width / ax.figure.dpi - 0.6
        longest = max(len(str(handle.get_label())) for handle in handles)
        place = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "borderaxespad": 0.5 if ax.name == "3d" else 4.6,
            "ncols": max(1, int(inches / (0.4 + 0.055 * longest))),
            "frameon": False,
            "fontsize": "small",
        }
    fill_legend(ax, handles, **place)


def fill_legend(ax: Axes, handles: list[Artist], **place: Any) -> Artist:
    """The text goes in afterwards, since matplotlib may drop a label that starts with "_"."""
    box = ax.legend(handles, [" "] * len(handles), **place)
    for text, handle in zip(box.get_texts(), handles, strict=True):
        verbatim(text).set_text(handle.get_label())
    return box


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
