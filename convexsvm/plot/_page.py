"""What every picture shares: its Axes, limits, colours, text and legend, and level curves.

Whatever is drawn with a label enters the legend, in the order of drawing, when `finish` is called.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import contourpy
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.text import Text

from convexsvm.display import short
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats

_T = TypeVar("_T")

# Okabe and Ito's colours. Each is always backed by a marker or a dash pattern.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
VIOLET = "#5D2A8C"  # In place of their orange, which is too like vermilion in a thin line.
INK, GREY = "#1A1A1A", "#8C8C8C"

CLASSES = ((-1, BLUE, "o"), (1, VERMILION, "^"))
"""Each class's sign, colour and marker."""
DASHED: dict[str, Any] = {"lw": 0.9, "ls": "--"}  # For the curves at which a loss begins.
NOWHERE = np.zeros((0, 2))  # No points, or a curve that is out of view but belongs in the legend.
COARSE = 80  # The side of a grid of scores, where many must be drawn.
_MOST_STRETCH = 4.0  # Beyond this, one scale for both axes would flatten the picture.
_INVISIBLE = "\N{ZERO WIDTH SPACE}"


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

    figure = pyplot.figure(figsize=(6.8, 5.2), layout="constrained")
    return figure.add_subplot(projection=projection)


def padded(values: Floats) -> tuple[float, float]:
    """Limits for an axis that hold the values with some room on each side."""
    low, high = float(values.min()), float(values.max())
    room = 0.12 * (high - low) if high - low > 1e-13 * abs(high) else max(1.0, 1e-6 * abs(high))
    return low - room, high + room


def frame(ax: Axes, points: Floats, *, lengths: bool) -> None:
    """Set limits around the points, unless the Axes have their own.

    Where both axes are `lengths`, of a like size, they get one scale, so right angles look right.
    """
    limits = np.array([padded(column) for column in points.T])
    spans = np.ptp(limits, axis=1)
    alike = lengths and spans.max() <= _MOST_STRETCH * spans.min()
    if alike:
        limits += np.outer(np.maximum(0.65 * spans.max() - spans, 0), [-0.5, 0.5])
    if ax.get_autoscalex_on():
        ax.set_xlim(*limits[0])
    if ax.get_autoscaley_on():
        ax.set_ylim(*limits[1])
        ax.set_aspect("equal" if alike else "auto")


def verbatim(text: Text) -> Text:
    """Make matplotlib show a text as it is written, and never as mathematics."""
    text.set(parse_math=False, usetex=False)
    return text


def as_label(name: object) -> str:
    """A user's name as a legend's label. Matplotlib would drop one that is "" or begins with _."""
    text = short(name)
    return _INVISIBLE + text if text[:1] in ("", "_") else text


def set_titles(ax: Axes, x: str, y: str, title: str) -> None:
    """Set the axis labels and the title, verbatim."""
    verbatim(ax.set_xlabel(x))
    verbatim(ax.set_ylabel(y))
    verbatim(ax.set_title(title, fontsize="medium"))


def legend(ax: Axes, **place: Any) -> Artist:
    """Make the legend of all that has a label, verbatim."""
    box = ax.legend(*ax.get_legend_handles_labels(), **place)
    for text in box.get_texts():
        verbatim(text).set_text(text.get_text().removeprefix(_INVISIBLE))
    return box


def finish(ax: Axes, x: str, y: str, title: str) -> Axes:
    """Set the titles, and put the legend below the Axes if the figure will make room for it."""
    set_titles(ax, x, y, title)
    if not (labels := ax.get_legend_handles_labels()[1]):
        return ax
    if ax.figure.figure.get_layout_engine() is None:
        legend(ax, loc="best", fontsize="x-small")
        return ax
    ax.set_anchor("S")  # Otherwise the layout leaves too little room under fixed proportions.
    cell = ax.get_subplotspec()
    share = len(cell.colspan) / cell.get_gridspec().ncols if cell else ax.get_position().width
    inches = share * ax.figure.bbox.width / ax.figure.dpi - 0.6
    legend(
        ax,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=0.5 if ax.name == "3d" else 4.6,
        ncols=max(1, int(inches / (0.4 + 0.055 * max(map(len, labels))))),
        frameon=False,
        fontsize="small",
    )
    return ax


def across(limits: tuple[float, float], count: int, also: Floats) -> Floats:
    """Evenly spaced places within an axis's limits, and these others, in rising order."""
    return np.union1d(np.linspace(*limits, count), np.clip(also, min(limits), max(limits)))


class Field(NamedTuple):
    """A score on a grid that covers the page, with one row of `scores` for each y."""

    xs: Floats
    ys: Floats
    scores: Floats

    @classmethod
    def of(
        cls, ax: Axes, score: Callable[[Floats], Any], side: int = 2, through: Floats = NOWHERE
    ) -> Field:
        """Evaluate a function of the page's points. For an affine one, the corners are enough."""
        xs = across(ax.get_xlim(), side, through[:, 0])
        ys = across(ax.get_ylim(), side, through[:, 1])
        grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
        return cls(xs, ys, score(grid).reshape(len(ys), len(xs)))

    def curves(self, *levels: float) -> list[Floats]:
        """The curves on which the score has these values."""
        generator = contourpy.contour_generator(*self, line_type="Separate")
        return [np.asarray(curve) for level in levels for curve in generator.lines(level)]


def draw_curves(ax: Axes, curves: Sequence[Floats], name: str = "", **look: Any) -> None:
    """Draw any curves that there are, under one name."""
    if len(curves):
        look = {"color": INK, "lw": 1.6, "zorder": 3.5, **look}
        ax.add_collection(LineCollection(curves, label=name, **look), autolim=False)
