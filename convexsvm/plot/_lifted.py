"""The rows in three dimensions of a feature space, where the boundary is a plane."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.plot import _models, _points, _projection, _style
from convexsvm.plot._boundary import is_constant
from convexsvm.problem.svm import margin_form_of
from convexsvm.solution.result import Solution


def lifted(solution: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the rows lifted into a feature space, with the plane that separates them there.

    A linear model of three features, such as (x₀, x₁, x₀² + x₁²), is drawn in those. A kernel model
    of two features gets a third: each row's coordinate w·φ(x)/‖w‖ along w. The plane is then level.

    Args:
        solution: The solution of a `HardSVM` or a `SoftSVM`, or an estimator fitted to two classes.
        ax: The Axes to draw on, made with `projection="3d"`. The default is a new figure.
    """
    solution = _models.only_solution(solution)
    problem = _style.problem_of(solution)
    linear = margin_form_of(problem, "lifted").linear
    in_the_plane = problem.n_features == 2 and _projection.fits_the_page(problem)
    if not (problem.n_features == 3 if linear else in_the_plane):
        raise InputError(
            "lifted takes a linear model of three features, or a kernel model of two. boundary "
            "draws any other, and lifts one feature to its score."
        )
    if is_constant(solution):
        raise InputError("This model has w = 0, so there is no plane to draw.")
    space: Any = _style.axes(ax, projection="3d")
    if space.name != "3d":
        raise InputError('lifted needs Axes that were made with projection="3d".')
    points = to_dense(problem.X)
    names = _projection.feature_names(problem, list(range(problem.n_features)))
    if linear:
        normal, offset = solution.w, solution.b
    else:
        unit = solution.geometric_margin
        points = np.column_stack([points, unit * (problem.signs * solution.margins - solution.b)])
        names.append("w·φ(x)/‖w‖")
        normal, offset = np.array([0.0, 0.0, 1.0]), unit * solution.b
    shown = _points.rows_to_show(problem.signs, solution.support.on_margin)
    limits = [_points.padded(column) for column in points[shown].T]
    entries = _draw_rows(space, solution, points, shown)
    entries += _draw_plane(space, _section(limits, normal, offset))
    space.set(xlim=limits[0], ylim=limits[1], zlim=limits[2])
    space.locator_params(nbins=4)
    _look_along_the_plane(space, normal * np.ptp(limits, axis=1))
    _style.verbatim(space.set_zlabel(names[2]))
    title = "In feature space the boundary is a plane"
    _style.label(space, names[0], names[1], title + _points.sampling_note(shown, len(points)))
    _style.legend(space, entries)
    return _style.axes(space)


def _draw_rows(space: Any, solution: Solution, points: Floats, shown: Any) -> list[Artist]:
    problem = solution.problem
    area, names = _points.marker_area(len(shown)), problem.classes.tolist()
    entries = _points.draw_classes(space, points[shown], problem.signs[shown], names, depthshade=0)
    if not solution.support.dense:
        support = points[np.intersect1d(solution.support.indices, shown)]
        look = {"facecolors": "none", "edgecolors": _style.INK, "depthshade": False}
        name = f"support vectors ({len(solution.support):,})"
        entries.append(space.scatter(*support.T, s=3.2 * area, label=name, **look))
    return entries


def _section(limits: list[tuple[float, float]], normal: Floats, offset: float) -> Floats:
    """The corners, in order, of the polygon in which the plane cuts the box."""
    corners = np.array(list(itertools.product(*limits)))
    scores = corners @ normal + offset
    cuts = [
        corners[i] + (corners[j] - corners[i]) * scores[i] / (scores[i] - scores[j])
        for i, j in itertools.combinations(range(len(corners)), 2)
        if np.count_nonzero(corners[i] != corners[j]) == 1 and (scores[i] > 0) != (scores[j] > 0)
    ]
    if not cuts:
        return np.zeros((0, 3))
    spokes = (cuts - np.mean(cuts, axis=0)) / np.ptp(limits, axis=1)
    across, up = np.linalg.svd(spokes)[2][:2] @ spokes.T
    return np.array(cuts)[np.argsort(np.arctan2(up, across))]


def _draw_plane(space: Any, polygon: Floats) -> list[Artist]:
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    if len(polygon) == 0:
        return []
    look: dict[str, Any] = {"facecolor": _style.GREY, "edgecolor": _style.INK, "alpha": 0.3}
    space.add_collection3d(Poly3DCollection([polygon], **look))
    return [Patch(label="boundary", **look)]


def _look_along_the_plane(space: Any, normal: Floats) -> None:
    """Look almost along a level line in the plane, so that the classes fall on its two sides."""
    tilted = np.hypot(*normal[:2]) > 0.1 * abs(normal[2])
    azimuth = np.degrees(np.arctan2(normal[1], normal[0])) + 80 if tilted else -60
    space.view_init(elev=8, azim=azimuth)
