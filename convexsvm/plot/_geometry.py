"""Separation in feature space: the classes' convex hulls, and the rows lifted above a plane."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Polygon
from scipy.spatial import ConvexHull, QhullError

from convexsvm.api import solve
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.kernels.functions import Precomputed
from convexsvm.kernels.semidefinite import as_given
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _models, _points, _style
from convexsvm.plot._boundary import is_constant
from convexsvm.plot._points import View
from convexsvm.plot._style import Limits, draw_curves, flat_field
from convexsvm.problem.family import OneClass, RegressionSVM
from convexsvm.problem.penalties import L2
from convexsvm.problem.svm import (
    HardSVM,
    Problem,
    checked_problem,
    margin_form_of,
    with_feature_names,
)
from convexsvm.rescue.infeasibility import on_few_rows


def hulls(problem: Problem | Solution, *, ax: Axes | None = None) -> Axes:
    """Draw the classes' convex hulls, with their nearest points or the witness that they meet.

    The hulls lie in the kernel's feature space. Beyond two dimensions they are projected, along w
    if there is one, so that the nearest points are their true distance apart. With no intercept
    there is one hull, of the rows times their signs, and its nearest point to the origin.

    Args:
        problem: A problem, or a solution. Only its rows of positive weight, its kernel and its
            intercept bear on the hulls. That hard margin is solved, unless this is its solution.
        ax: The Axes to draw on. The default is a new figure.
    """
    given = problem.problem if isinstance(problem, Solution) else problem
    checked_problem(_style.expect(given, Problem, "an SVM of two classes"))  # Not on Dask.
    if isinstance(given, OneClass | RegressionSVM):
        raise InputError(
            f"Hulls need two classes, which a {type(given).__name__} does not have. Draw its "
            "solution with boundary."
        )
    hard = _hard_margin(given)
    ax = _style.axes(ax)
    solution = None
    try:
        solution = problem if isinstance(problem, Solution) and hard is given else solve(hard)
        weights = np.abs(solution.alpha)
    except NotSeparableError as error:
        weights = on_few_rows(hard._form, error).witness
    view = _view(hard, solution)
    signs = hard.signs
    points = view.points if hard.intercept else view.points * signs[:, None]
    shown = _points.rows_to_show(signs, np.flatnonzero(weights))
    origin = np.zeros((0 if hard.intercept else 1, 2))
    limits = _points.frame(ax, np.vstack([points, origin]), lengths=True)
    entries = _points.draw_classes(ax, points[shown], signs[shown], hard.classes.tolist())
    draw_hulls(ax, points, signs if hard.intercept else None)
    name = "rows of the witness" if solution is None else "support vectors"
    entries += _points.outline(ax, points, np.flatnonzero(weights), shown, "o", name)
    ends = _ends(points, signs if hard.intercept else None, weights)
    if solution is None:
        entries += draw_common_point(ax, ends[1])
    else:
        entries += _draw_nearest(ax, ends, limits, solution)
    title = _title(hard, solution) + _points.sampling_note(shown, hard.n_samples)
    signed = "" if hard.intercept else "y × "
    _style.label(ax, signed + view.x_label, signed + view.y_label, title)
    if not view.points[:, 1].any():
        ax.set_yticks([0])
    _style.legend(ax, entries)
    return ax


def _hard_margin(problem: Problem) -> Problem:
    form = problem._form
    if form.hard and problem.penalty == L2() and form.constraints is None:
        return problem
    rows = np.flatnonzero(form.costs)
    X = problem.X[rows]
    if isinstance(problem.kernel, Precomputed):
        X = as_given(problem.X, form.defects)[np.ix_(rows, rows)]
        X = X.astype(np.float32 if form.defects.indefiniteness else np.float64)
    hard = HardSVM(X, problem.y[rows], kernel=problem.kernel, intercept=problem.intercept)
    return with_feature_names(hard, problem.feature_names)


def _view(problem: Problem, solution: Solution | None) -> View:
    if problem._form.linear and _points.fits_the_page(problem):
        return _points.as_given(problem)
    if solution is None or np.isinf(solution.geometric_margin):
        return _points.principal(problem)
    scores = problem.signs * solution.margins
    return _points.along_w(problem, solution.geometric_margin * scores)


def _title(problem: Problem, solution: Solution | None) -> str:
    if solution is None:
        fact = "The hulls meet" if problem.intercept else "The hull holds the origin"
        return f"{fact}, so the classes are not separable"
    if solution.status != "optimal":
        return f"The nearest points are not certified (status: {solution.status})"
    if problem.intercept:
        return f"The hulls are {2 * solution.geometric_margin:.3g} apart, which is twice the margin"
    return f"The hull is {solution.geometric_margin:.3g} from the origin, which is the margin"


def _ends(points: Floats, signs: Floats | None, weights: Floats) -> Floats:
    """Each class's weighted mean. With no signs, the origin and the mean of all."""
    if signs is None:
        return np.array([np.zeros(2), weights @ points / (weights.sum() or 1.0)])
    shares = [np.where(signs == sign, weights, 0.0) for sign in (-1, 1)]
    return np.array([share @ points / (share.sum() or 1.0) for share in shares])


def draw_hulls(ax: Axes, points: Floats, signs: Floats | None) -> None:
    """One hull for each class. With no signs, one for all the points."""
    groups = [(points, _style.GREY)]
    if signs is not None:
        groups = [(points[signs == style.sign], style.colour) for style in _style.CLASSES]
    for members, colour in groups:
        corners = _corners(members)
        flat = len(corners) < 3
        edge = {
            "edgecolor": _style.tint(colour, 0.33) if flat else colour,
            "linewidth": 7 if flat else 1,
        }
        hull = Polygon(corners, facecolor=_style.tint(colour, 0.13), joinstyle="round", zorder=1)
        hull.update(edge)
        ax.add_patch(hull)


def _corners(points: Floats) -> Floats:
    spans = np.ptp(points, axis=0)
    try:
        return np.asarray(
            points[ConvexHull((points - points[0]) / np.where(spans == 0, 1.0, spans)).vertices]
        )
    except QhullError:  # The points lie on one line.
        position = points[:, spans.argmax()]
        return points[[position.argmin(), position.argmax()]]


def draw_common_point(ax: Axes, point: Floats) -> list[Artist]:
    """Mark the point that both hulls contain, and return its entries for the legend."""
    name = "the witness's point"
    return [*ax.plot(*point, "*", color=_style.INK, markersize=13, zorder=5, label=name)]


def _draw_nearest(ax: Axes, ends: Floats, limits: Limits, solution: Solution) -> list[Artist]:
    look: dict[str, Any] = {"color": _style.GREEN, "mec": "white", "ms": 9, "zorder": 5}
    entries: list[Artist] = [*ax.plot(*ends.T, "X-", label="nearest points", **look)]
    if solution.status == "optimal":
        through = ends.mean(axis=0) if solution.problem.intercept else ends[0]
        field = flat_field(limits, through, 0.0, ends[1] - ends[0])
        entries += draw_curves(ax, field.curves(0.0), "boundary")
    return entries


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
    in_the_plane = problem.n_features == 2 and _points.fits_the_page(problem)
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
    names = _points.feature_names(problem, list(range(problem.n_features)))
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
