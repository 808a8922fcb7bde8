"""What a lecturer adds to a boundary: the rows' numbers, a rival model, and test rows."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.plot import _points, _projection, _style
from convexsvm.plot._field import NOWHERE, draw_curves, flat_field
from convexsvm.plot._models import labelled
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, form_of
from convexsvm.solution.result import Solution

_MOST_LABELS = 30


def draw_labels(ax: Axes, multipliers: Any, symbol: str, points: Floats, shown: Indices) -> None:
    """Write each row's number, and a support vector's multiplier, which may be a fraction."""
    sizes, rows = np.abs(np.array(multipliers, float)), shown
    if len(shown) > _MOST_LABELS:
        rows = shown[np.argsort(-sizes[shown], kind="stable")[:_MOST_LABELS]]
        rows = rows[sizes[rows] > 0]
    lines: dict[tuple[float, ...], list[str]] = {}  # Copies of a point share one label.
    for row in rows:
        text = f"{row}: {symbol} = {written(multipliers[row])}" if sizes[row] else str(row)
        lines.setdefault(tuple(points[row]), []).append(text)
    # A pale backing, or the boundary and margins would strike the digits through.
    look: dict[str, Any] = {"bbox": {"fc": "white", "ec": "none", "alpha": 0.8, "pad": 0.6}}
    look |= {"arrowprops": {"arrowstyle": "-", "color": _style.GREY, "lw": 0.6, "shrinkB": 5}}
    look |= {"textcoords": "offset points", "ha": "center", "va": "center", "size": "small"}
    labels = [
        ax.annotate("\n".join(texts), (x, y), (0, 0), zorder=6, in_layout=False, **look)
        for (x, y), texts in lines.items()
    ]
    ax.add_artist(_Spreader(labels, points[shown]))


def written(value: float | Fraction) -> str:
    """A short fraction as it is, and any other number to three digits."""
    short = isinstance(value, Fraction) and max(abs(value.numerator), value.denominator) < 10**5
    return str(value) if short else f"{float(value):.3g}"


class _Spreader(Artist):
    """Moves each label to the nearest clear place, as the figure is drawn and its size is known."""

    def __init__(self, labels: list[Annotation], points: Floats) -> None:
        super().__init__()
        self.labels, self.points = labels, points

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        unit = renderer.points_to_pixels(1.0)
        angles = np.pi / 4 + np.pi / 8 * np.arange(16)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        directions /= np.abs(directions).max(axis=1, keepdims=True)  # To the edge of a square.
        centres = ax.transData.transform(self.points)  # Of the boxes that are taken.
        halves = np.full(centres.shape, 6 * unit)
        for label in sorted(self.labels, key=lambda label: -len(label.get_text())):
            half = np.array(Text.get_window_extent(label, renderer).size) / 2 + unit
            offsets = np.vstack([directions * (half + gap * unit) for gap in range(7, 120, 8)])
            places = ax.transData.transform(label.xy) + offsets
            overlaps = np.maximum(halves + half - np.abs(places[:, None] - centres), 0)
            outside = ((places - half < ax.bbox.p0) | (places + half > ax.bbox.p1)).any(axis=1)
            best = np.lexsort([overlaps.prod(axis=2).sum(axis=1), outside])[0]
            label.xyann = offsets[best] / unit
            centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])


class Rival(NamedTuple):
    """A linear model that is not the optimum."""

    w: Floats
    b: float

    def scores(self, X: Floats) -> Floats:
        return np.asarray(X @ self.w + self.b)


class TestRows(NamedTuple):
    """Rows that the models were not trained on."""

    X: Floats
    signs: Floats


def read_overlays(problem: Problem, rival: Any, test: Any) -> tuple[Rival | None, TestRows | None]:
    """Check the arguments `rival` and `test` of `boundary`."""
    if rival is None and test is None:
        return None, None
    if not isinstance(problem, HardSVM | SoftSVM) or not _projection.fits_the_page(problem):
        raise InputError("rival and test need a HardSVM or a SoftSVM with one or two features.")
    d = problem.n_features
    if rival is not None:
        if not isinstance(rival, tuple | list) or len(rival) != 2:
            raise InputError("rival must be the pair (w, b).")
        b = float(checks.vector(rival[1], "The rival's b", 1, "model")[0])
        rival = Rival(checks.vector(rival[0], "The rival's w", d, "feature"), b)
    if test is not None:
        X, y, names = labelled("test", test)
        if X.shape[1] != d or (names and problem.feature_names and names != problem.feature_names):
            raise InputError(f"The test rows must have the problem's {d} columns, in its order.")
        test = TestRows(X, 2.0 * checks.class_positions(y, problem.classes, len(X)) - 1)
    return rival, test


def draw_rival(
    ax: Axes, problem: Problem, rival: Rival, points: Floats, shown: Indices
) -> list[Artist]:
    """Draw the rival's boundary and margins, and cross the rows whose margin it leaves below 1."""
    margins = problem.signs * rival.scores(to_dense(problem.X))
    counted = form_of(problem).costs[: len(margins)] > 0
    wrong = np.count_nonzero(margins[counted] <= 0)
    name = f"rival, {wrong:,} misclassified"
    if not wrong:
        name = f"rival, clear by {margins[counted].min() / np.linalg.norm(rival.w):.3g}"
    field = flat_field(_points.limits_of(ax), np.zeros(2), rival.b, np.append(rival.w, 0.0)[:2])
    entries = draw_curves(
        ax, field.curves(0.0) or [NOWHERE], name, color=_style.VIOLET, lw=1.8, ls="-."
    )
    its_margins = field.curves(-1.0) + field.curves(1.0)
    entries += draw_curves(ax, its_margins, "its margins", color=_style.VIOLET, lw=1, ls=":")
    violated = np.flatnonzero(counted & (margins < 1 - 1e-6))
    if len(violated):
        x, y = points[np.intersect1d(violated, shown)].T
        area, label = 4 * _points.marker_area(len(shown)), f"its violations ({len(violated):,})"
        entries.append(ax.scatter(x, y, area, _style.VIOLET, marker="x", zorder=5, label=label))
    return entries


def draw_test(ax: Axes, solution: Solution, rival: Rival | None, test: TestRows) -> list[Artist]:
    """Draw the test rows hollow. The legend counts each model's errors on them."""
    scores = solution.decision_function(test.X)
    points = test.X if test.X.shape[1] == 2 else np.column_stack([test.X, scores])
    shown = _points.rows_to_show(test.signs, np.zeros(0, np.intp))
    entries: list[Artist] = []
    for style in _style.CLASSES:
        own = test.signs == style.sign
        if not own.any():
            continue
        name = f"test: {np.count_nonzero(style.sign * scores[own] <= 0):,} of {own.sum():,} wrong"
        if rival:
            name += f", rival {np.count_nonzero(style.sign * rival.scores(test.X[own]) <= 0):,}"
        x, y = points[shown[own[shown]]].T
        look: dict[str, Any] = {"facecolors": "none", "edgecolors": style.colour, "lw": 0.8}
        area = 0.7 * _points.marker_area(len(shown))
        entries.append(ax.scatter(x, y, area, marker=style.marker, zorder=2.5, label=name, **look))
    return entries
