"""What a user asks to have drawn: a model of any kind, and labels, a rival or test rows on it."""

from __future__ import annotations

import sys
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.text import Annotation, Text
from numpy.typing import NDArray

from convexsvm.common import checks
from convexsvm.common.display import counted, sample, short
from convexsvm.errors import InputError
from convexsvm.multiclass.solution import MulticlassSolution
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _points, _style
from convexsvm.plot._style import NOWHERE, draw_curves, flat_field
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM

_GRID = 300
_MOST_VALUES = 2e7  # In the rows that stand for the grid.
_MOST_CLASSES = 30


class Labelled(NamedTuple):
    """Rows, their labels, and the names of their columns if they have any."""

    X: Floats
    y: NDArray[Any]
    names: tuple[Any, ...] | None


def labelled(name: str, pair: Any) -> Labelled:
    """Check that an argument is rows and their labels."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be the pair (X, y).")
    X = to_dense(checks.training_rows(pair[0]))
    return Labelled(X, checks.label_array(pair[1], len(X)), checks.column_names(pair[0]))


def _is_ours(model: object) -> bool:
    """Whether it is one of our SVM estimators. Asking does not load scikit-learn."""
    base = sys.modules.get("convexsvm.estimators.base")
    return base is not None and isinstance(model, base.BaseSVM)


def only_solution(model: Any) -> Any:
    """The solution of an estimator that solved one problem on its own features. Else the model."""
    if not _is_ours(model) or hasattr(model, "solution_"):
        return getattr(model, "solution_", model)
    from convexsvm.estimators.base import parts_of

    whole, count, parts = parts_of(model)
    # A penalised intercept is one more feature, which the user's picture should not have.
    padded = hasattr(model, "classes_") and whole.n_features > model.n_features_in_
    return model if count > 1 or padded else next(parts).solution


def training_rows(model: Any) -> Labelled:
    """What a classifier with any number of classes was trained on."""
    if isinstance(model, MulticlassSolution):
        form = model.problem._form
        labels = model.classes[form.targets.argmax(axis=1)]
        return Labelled(to_dense(form.X) + form.centre, labels, model.problem.feature_names)
    if not hasattr(model, "predict"):
        raise InputError(
            f"Expected a solution or a fitted estimator, not {type(model).__name__}. Solve a "
            "problem before you draw it."
        )
    if not _is_ours(model):
        raise InputError(f"A {type(model).__name__} needs its rows too, as data=(X, y).")
    from convexsvm.estimators.base import parts_of

    whole, _, parts = parts_of(model)
    names = getattr(model, "feature_names_in_", None)
    names = None if names is None else tuple(names)
    labels = np.full(whole.n_samples, model.classes_[0], model.classes_.dtype)
    for solution, rows, classes in parts:
        if not isinstance(solution, Solution):  # It is Crammer–Singer's.
            X, labels, _ = training_rows(solution)
            return Labelled(X[:, : model.n_features_in_], labels, names)
        for sign, label in zip((-1, 1), classes or model.classes_, strict=True):
            if label is not None:
                labels[rows[solution.problem.signs == sign]] = label
    return Labelled(to_dense(whole.X)[:, : model.n_features_in_], labels, names)


def draw_regions(ax: Axes, model: Any, data: Labelled) -> None:
    """Tint each point of the page by the class that the model predicts there, under the rows."""
    X, y, names = data
    if not hasattr(model, "predict") or getattr(model, "kernel", None) == "precomputed":
        raise InputError(
            "Regions need a classifier that can predict at any point, so not a precomputed kernel."
        )
    predicted = _predictions(model, X, names)
    classes = np.union1d(y, predicted)
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"A picture holds {_MOST_CLASSES} classes, not {len(classes):,}.")
    shown = sample(np.arange(len(y)), _points.MOST_ROWS)
    origin, directions, axis_names = _page(X[shown], names)
    points = (X - origin) @ directions.T
    limits = _points.frame(ax, points[shown], lengths=X.shape[1] > 1)
    side = int(min(_GRID, np.sqrt(_MOST_VALUES / X.shape[1])))
    grid = np.stack(np.meshgrid(*(np.linspace(*ends, side) for ends in limits)), axis=-1)
    regions = _predictions(model, origin + grid.reshape(-1, 2) @ directions, names)
    places = np.searchsorted(classes, regions).reshape(side, side)

    colours = [_style.series_style(place)["color"] for place in range(len(classes))]
    shades = ListedColormap([_style.tint(colour, 0.18) for colour in colours])
    tints: dict[str, Any] = {"cmap": shades, "vmin": -0.5, "vmax": len(classes) - 0.5}
    extent = (*limits[0], *limits[1])
    ax.imshow(places, extent=extent, origin="lower", aspect=ax.get_aspect(), **tints)
    for place in np.unique(places)[1:]:
        ax.contour(*grid.T, place == places.T, [0.5], colors=_style.INK, linewidths=1)
    entries: list[Artist] = []
    for place, label in enumerate(classes.tolist()):
        x, height = points[shown[y[shown] == label]].T
        look: dict[str, Any] = {"color": colours[place], "marker": "o^sDvP*"[place % 7], "lw": 0}
        area = _points.marker_area(len(shown))
        entries.append(ax.scatter(x, height, area, zorder=3, label=short(label), **look))
    wrong = np.flatnonzero(predicted != y)
    entries += _points.outline(ax, points, wrong, shown, "D", "misclassified")
    title = f"{len(classes)} classes, {counted(len(wrong), 'row')} misclassified"
    if X.shape[1] > 2:
        title += "\nThe regions are those in this plane, and the rows lie off it"
    _style.label(ax, *axis_names, title + _points.sampling_note(shown, len(y)))
    _style.legend(ax, entries)


def _page(X: Floats, names: tuple[Any, ...] | None) -> tuple[Floats, Floats, tuple[str, str]]:
    """The plane that is drawn: a point in it, its two directions, and their names."""
    d = X.shape[1]
    if d > 2:
        origin = X.mean(axis=0)
        directions = np.linalg.svd(X - origin, full_matrices=False)[2][:2]
        return origin, directions, ("first principal component", "second principal component")
    given = [f"feature {j}" for j in range(d)] if names is None else list(map(short, names))
    return np.zeros(d), np.eye(2, d), (given[0], [*given, "(there is only one feature)"][1])


def _predictions(model: Any, X: Floats, names: tuple[Any, ...] | None) -> NDArray[Any]:
    """A model that was fitted on named columns expects them again."""
    if names is None:
        return np.asarray(model.predict(X))
    import pandas as pd

    return np.asarray(model.predict(pd.DataFrame(X, columns=list(names))))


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
            # Labels side by side need a wide space, or "a = 1" and "5: a" read as "a = 1 5".
            half = (Text.get_window_extent(label, renderer).size + unit * np.array([10, 2])) / 2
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
    if not isinstance(problem, HardSVM | SoftSVM) or not _points.fits_the_page(problem):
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
    counted = problem._form.costs[: len(margins)] > 0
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
