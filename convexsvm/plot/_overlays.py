"""What a lecturer adds to a boundary: the rows' numbers, a rival model, and test rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.plot import _points, _projection, _style
from convexsvm.plot._field import flat_field
from convexsvm.plot._models import labelled
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, form_of
from convexsvm.solution.result import Solution

_MOST_LABELS = 30


def draw_labels(
    ax: Axes, solution: Solution, points: Floats, shown: Indices, convention: str
) -> None:
    """Write each row's number, and a support vector's multiplier, as `explain` has them."""
    symbol, values = "μ", solution.multipliers
    if convention == "textbook":
        symbol, values = "a", values / form_of(solution.problem).scale
    if len(shown) > _MOST_LABELS:
        largest = shown[np.argsort(-np.abs(values[shown]), kind="stable")[:_MOST_LABELS]]
        shown = largest[values[largest] != 0]
    lines: dict[tuple[float, ...], list[str]] = {}  # Copies of a point share one label.
    for row in shown:
        text = f"{row}: {symbol} = {values[row]:.3g}" if values[row] else str(row)
        lines.setdefault(tuple(points[row]), []).append(text)
    middle = np.mean(ax.get_xlim())
    for (x, y), texts in lines.items():
        side, anchor = (-1, "right") if x > middle else (1, "left")
        place: dict[str, Any] = {"textcoords": "offset points", "ha": anchor, "zorder": 6}
        # A pale backing, or the boundary and margins would strike the digits through.
        place["bbox"] = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.6}
        ax.annotate("\n".join(texts), (x, y), (7 * side, 6), fontsize="small", **place)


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
    (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
    slope = np.append(rival.w, 0.0)[:2]
    field = flat_field(((left, right), (bottom, top)), np.zeros(2), rival.b, slope)
    entries: list[Artist] = []
    for label, curves, width, dashes in [
        (name, field.curves(0.0), 1.8, "-."),
        ("its margins", field.curves(-1.0) + field.curves(1.0), 1.0, ":"),
    ]:
        look: dict[str, Any] = {"colors": _style.VIOLET, "linewidths": width, "linestyles": dashes}
        lines = LineCollection(curves, zorder=3.6, label=label, **look)
        entries.append(ax.add_collection(lines, autolim=False))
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
