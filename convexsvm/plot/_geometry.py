"""Separation in feature space: the classes' convex hulls, and the rows lifted above a plane."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy.spatial import ConvexHull, QhullError

from convexsvm.api import solve
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.kernels.functions import Precomputed
from convexsvm.kernels.semidefinite import as_given
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _page, _rows
from convexsvm.plot._boundary import is_constant, only_solution
from convexsvm.plot._page import GREY, INK, tint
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
    hard = _hard_margin(checked_problem(_page.expect(given, Problem, "an SVM of two classes")))
    ax = _page.axes(ax)
    solution = distances = None
    try:
        solution = problem if isinstance(problem, Solution) and hard is given else solve(hard)
        weights = np.abs(solution.alpha)
        if np.isfinite(solution.geometric_margin):
            distances = solution.geometric_margin * _rows.scores_of(solution)
    except NotSeparableError as error:
        weights = on_few_rows(hard._form, error).witness
    if hard._form.linear and _rows.fits_the_page(hard):
        points, x_label, y_label = _rows.as_given(hard.X, hard.feature_names)
    else:
        points, x_label, y_label = _rows.projected(hard, distances)
    signs = hard.signs
    if hard.intercept:
        ends = np.array([_mean(points, weights * (signs == sign)) for sign in (-1, 1)])
    else:
        points, x_label, y_label = points * signs[:, None], f"y × {x_label}", f"y × {y_label}"
        ends = np.array([np.zeros(2), _mean(points, weights)])

    used = np.flatnonzero(weights)
    shown = _rows.rows_to_show(signs, used)
    _page.frame(ax, points if hard.intercept else np.vstack([points, ends]), lengths=True)
    if not points[:, 1].any():
        ax.set_yticks([0])
    _rows.draw_classes(ax, points[shown], signs[shown], hard.classes.tolist())
    draw_hulls(ax, points, signs if hard.intercept else None)
    name = "rows of the witness" if solution is None else "support vectors"
    _rows.outline(ax, points, used, shown, name, "o")
    if solution is None:
        draw_common_point(ax, ends[1])
    else:
        x, y = ends.T
        ax.plot(x, y, "X-", c=_page.GREEN, mec="white", ms=9, zorder=5, label="nearest points")
        if solution.status == "optimal":
            through = ends.mean(axis=0) if hard.intercept else ends[0]
            field = _page.Field.of(ax, lambda grid: (grid - through) @ (ends[1] - ends[0]))
            _page.draw_curves(ax, field.curves(0.0), "boundary")
    title = _title(hard, solution) + _rows.sampling_note(shown, hard.n_samples)
    return _page.finish(ax, x_label, y_label, title)


def _hard_margin(problem: Problem) -> Problem:
    """The plain hard margin on a problem's rows of positive weight."""
    if isinstance(problem, OneClass | RegressionSVM):
        raise InputError(
            f"Hulls need two classes, which a {type(problem).__name__} does not have. Draw its "
            "solution with boundary."
        )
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


def _mean(points: Floats, weights: Floats) -> Floats:
    return np.asarray(weights @ points / (weights.sum() or 1.0))


def _title(problem: Problem, solution: Solution | None) -> str:
    if solution is None:
        fact = "The hulls meet" if problem.intercept else "The hull holds the origin"
        return f"{fact}, so the classes are not separable"
    if solution.status != "optimal":
        return f"The nearest points are not certified (status: {solution.status})"
    if problem.intercept:
        return f"The hulls are {2 * solution.geometric_margin:.3g} apart, which is twice the margin"
    return f"The hull is {solution.geometric_margin:.3g} from the origin, which is the margin"


def draw_hulls(ax: Axes, points: Floats, signs: Floats | None) -> None:
    """One hull for each class. With no signs, one for all the points."""
    groups = [(points, GREY)]
    if signs is not None:
        groups = [(points[signs == sign], colour) for sign, colour, _ in _page.CLASSES]
    for members, colour in groups:
        spans = np.ptp(members, axis=0)
        look: dict[str, Any] = {"fc": tint(colour, 0.13), "ec": colour, "lw": 1}
        try:
            corners = ConvexHull((members - members[0]) / np.where(spans == 0, 1.0, spans)).vertices
        except QhullError:  # The points lie on one line, which is drawn as a pale band.
            position = members[:, spans.argmax()]
            corners = [position.argmin(), position.argmax()]
            look |= {"ec": tint(colour, 0.33), "lw": 7}
        ax.add_patch(Polygon(members[corners], joinstyle="round", zorder=1, **look))


def draw_common_point(ax: Axes, point: Floats) -> None:
    """Mark the point that both hulls contain."""
    ax.plot(*point, "*", color=INK, markersize=13, zorder=5, label="the witness's point")


def lifted(solution: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the rows lifted into a feature space, with the plane that separates them there.

    A linear model of three features, such as (x₀, x₁, x₀² + x₁²), is drawn in those. A kernel model
    of two features gets a third: each row's coordinate w·φ(x)/‖w‖ along w. The plane is then level.

    Args:
        solution: The solution of a `HardSVM` or a `SoftSVM`, or an estimator fitted to two classes.
        ax: The Axes to draw on, made with `projection="3d"`. The default is a new figure.
    """
    solution = only_solution(solution)
    problem = _rows.problem_of(solution)
    linear = margin_form_of(problem, "lifted").linear
    in_the_plane = problem.n_features == 2 and _rows.fits_the_page(problem)
    if not (problem.n_features == 3 if linear else in_the_plane):
        raise InputError(
            "lifted takes a linear model of three features, or a kernel model of two. boundary "
            "draws any other, and lifts one feature to its score."
        )
    if is_constant(solution):
        raise InputError("This model has w = 0, so there is no plane to draw.")
    space: Any = _page.axes(ax, projection="3d")
    if space.name != "3d":
        raise InputError('lifted needs Axes that were made with projection="3d".')
    points, support = to_dense(problem.X), solution.support
    names = [_rows.feature_name(problem.feature_names, j) for j in range(problem.n_features)]
    if linear:
        normal, offset = solution.w, solution.b
    else:
        unit = solution.geometric_margin
        points = np.column_stack([points, unit * (_rows.scores_of(solution) - solution.b)])
        names.append("w·φ(x)/‖w‖")
        normal, offset = np.array([0.0, 0.0, 1.0]), unit * solution.b
    shown = _rows.rows_to_show(problem.signs, support.on_margin)
    classes = problem.classes.tolist()
    _rows.draw_classes(space, points[shown], problem.signs[shown], classes, depthshade=False)
    if not support.dense:
        _rows.outline(space, points, support.indices, shown, "support vectors", "o", depthshade=0)
    limits = [_page.padded(column) for column in points[shown].T]
    if len(polygon := _section(limits, normal, offset)):
        plane = Poly3DCollection([polygon], fc=GREY, ec=INK, alpha=0.3, label="boundary")
        space.add_collection3d(plane)
    space.set(xlim=limits[0], ylim=limits[1], zlim=limits[2])
    space.locator_params(nbins=4)
    # Look almost along a level line in the plane, so that the classes fall on its two sides.
    x, y, z = normal * np.ptp(limits, axis=1)
    tilted = np.hypot(x, y) > 0.1 * abs(z)
    space.view_init(elev=8, azim=np.degrees(np.arctan2(y, x)) + 80 if tilted else -60)
    _page.verbatim(space.set_zlabel(names[2]))
    title = "In feature space the boundary is a plane" + _rows.sampling_note(shown, len(points))
    return _page.finish(space, names[0], names[1], title)


def _section(limits: list[tuple[float, float]], normal: Floats, offset: float) -> Floats:
    """The corners of the polygon in which the plane cuts the box's edges, in order of angle."""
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
