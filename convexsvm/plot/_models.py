"""Whatever model a user asks to have drawn: its solution, its rows, and each class's region."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import NDArray

from convexsvm.common import checks
from convexsvm.common.display import counted, sample, short
from convexsvm.errors import InputError
from convexsvm.multiclass.solution import MulticlassSolution
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.plot import _points, _style
from convexsvm.solution.result import Solution

_GRID = 300
_MOST_VALUES = 2e7  # In the rows that stand for the grid.
_MOST_ROWS = 2000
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
    shown = sample(np.arange(len(y)), _MOST_ROWS)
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
