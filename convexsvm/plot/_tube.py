"""A regression's tube, and each row's role."""

from __future__ import annotations

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.plot import _points, _projection, _style
from convexsvm.plot._field import draw_dashed
from convexsvm.plot._projection import View
from convexsvm.problem.family import RegressionSVM
from convexsvm.solution.result import Solution


def draw_tube(ax: Axes, solution: Solution, shown: Indices) -> tuple[View, list[Artist]]:
    """Draw z against the only feature, or else against f(x), where the tube is straight."""
    problem = solution.problem
    assert isinstance(problem, RegressionSVM)
    z, epsilon = problem.z, solution.epsilon
    fitted = solution.decision_function(problem.X)
    one_feature = problem.n_features == 1 and _projection.fits_the_page(problem)
    x, x_label = fitted, "prediction f(x)"
    if one_feature:
        given = _projection.as_given(problem)
        x, x_label = given.points[:, 0], given.x_label
    points = np.column_stack([x, z])
    edges = [np.column_stack([x, fitted + side * epsilon])[shown] for side in (-1, 1)]
    across, _ = _points.frame(ax, np.vstack([points[shown], *edges]), lengths=False)
    if one_feature:
        xs = np.union1d(np.linspace(*across, 1000), np.clip(x[shown], *across))
        entries = _band(ax, xs, solution.decision_function(xs), epsilon, "f(x)")
    else:
        entries = _band(ax, np.array(across), np.array(across), epsilon, "z = f(x)")
    rows = _points.rows_with_slack(solution, shown)
    ends = np.column_stack([x, fitted + epsilon * np.sign(z - fitted)])
    entries += _points.draw_slack(ax, points[rows], ends[rows])
    return View(points, x_label, "value z"), entries


def _band(ax: Axes, xs: Floats, middle: Floats, epsilon: float, name: str) -> list[Artist]:
    entries: list[Artist] = [*ax.plot(xs, middle, color=_style.INK, lw=1.6, zorder=3.5, label=name)]
    if not epsilon:
        return entries
    lower, upper = middle - epsilon, middle + epsilon
    ax.fill_between(xs, lower, upper, color=_style.GREEN, alpha=0.12, linewidth=0, zorder=0)
    edges = [np.column_stack([xs, edge]) for edge in (lower, upper)]
    return entries + draw_dashed(ax, edges, "edges of the tube, f ± ε")
