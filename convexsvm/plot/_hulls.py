"""The classes' convex hulls, with their nearest points or a point that they share."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from scipy.spatial import ConvexHull, QhullError

from convexsvm.api import solve
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics.arrays import Floats
from convexsvm.plot import _points, _projection, _style
from convexsvm.plot._field import Limits, draw_curves, flat_field
from convexsvm.plot._projection import View
from convexsvm.problem.family import OneClass, RegressionSVM
from convexsvm.problem.kernels.functions import Precomputed
from convexsvm.problem.kernels.semidefinite import as_given
from convexsvm.problem.objective.penalties import L2
from convexsvm.problem.svm import HardSVM, Problem, form_of, with_feature_names
from convexsvm.rescue.infeasibility import on_few_rows
from convexsvm.solution.result import Solution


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
    form_of(_style.expect(given, Problem, "an SVM of two classes"))  # Not on Dask.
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
        weights = on_few_rows(form_of(hard), error).witness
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
    form = form_of(problem)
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
    if form_of(problem).linear and _projection.fits_the_page(problem):
        return _projection.as_given(problem)
    if solution is None or np.isinf(solution.geometric_margin):
        return _projection.principal(problem)
    scores = problem.signs * solution.margins
    return _projection.along_w(problem, solution.geometric_margin * scores)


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
