"""The boundary and its margins, or a regression's tube, and each row's role."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from convexsvm.api import solve_quietly
from convexsvm.certificate.judge import NOT_UNIQUE, Support
from convexsvm.certificate.margins import squared_norm
from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _models, _points, _style
from convexsvm.plot._points import View
from convexsvm.plot._style import (
    DASHED,
    Field,
    Limits,
    curved_field,
    draw_curves,
    draw_field,
    flat_field,
)
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.programs.catalogue import Scale
from convexsvm.teaching.rational import RationalSolution

_FINEST_GRID = 250


def boundary(
    solution: Any,
    *,
    labels: bool | Literal["mean", "textbook"] = False,
    rival: tuple[Any, Any] | None = None,
    test: tuple[Any, Any] | None = None,
    data: tuple[Any, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows, the boundary, its margins, the support vectors by role, and their slack.

    Two features are drawn as they are, and one against the score f(x). More, or a precomputed
    kernel, are projected in feature space, with one axis along w. Every row then lies at its true
    distance from the boundary.

    A regression has a tube in place of a boundary. Its values are drawn against its only feature,
    or else against its predictions. A model with a score for each class has a region for each.

    Args:
        solution: Any solution, or a fitted estimator. A `RationalSolution` is written in fractions.
        labels: Write each row's number and multiplier, in this convention of `explain`. True is
            "mean", which is its default.
        rival: (w, b): a linear model to draw beside the optimum, with the rows whose margin it
            leaves below 1. It needs one or two features.
        test: (X, y): more rows to draw, with each model's errors on them. Likewise.
        data: (X, y): draw only the classifier's regions, under these rows. Then it may be anything
            with `predict`, such as a Pipeline or a loaded model.
        ax: The Axes to draw on. Limits that are set on them are kept. The default is a new figure.
    """
    if not isinstance(labels, bool):
        _style.choice("labels", labels, ("mean", "textbook"))
    exact = solution if isinstance(solution, RationalSolution) else None
    solution = _rounded(exact) if exact else solution
    model = solution if data is not None else _models.only_solution(solution)
    if data is not None or not isinstance(model, Solution):
        rows = _models.training_rows(model) if data is None else _models.labelled("data", data)
        if labels or rival is not None or test is not None:
            raise InputError("labels, rival and test need a model with one score, and no data.")
        ax = _style.axes(ax)
        _models.draw_regions(ax, model, rows)
        return ax

    problem = _style.problem_of(model)
    other, test_rows = _models.read_overlays(problem, rival, test)
    ax = _style.axes(ax)
    shown = _points.rows_to_show(_points.groups_of(model)[0], model.support.on_margin)
    also = test_rows.X if test_rows else np.zeros((0, problem.n_features))
    if isinstance(problem, RegressionSVM):
        view, entries = _tube(ax, model, shown)
    elif not _points.fits_the_page(problem):
        view, entries = _projected(ax, model, shown)
    elif problem.n_features == 1:
        view, entries = _on_a_line(ax, model, shown, also)
    else:
        view, entries = _in_the_plane(ax, model, shown, also, must_stay=bool(other or test_rows))
    if other:
        entries += _models.draw_rival(ax, problem, other, view.points, shown)
    if test_rows:
        entries += _models.draw_test(ax, model, other, test_rows)
    if labels:
        ratio = exact._data.scale if exact else problem._form.scale
        scale = Scale("mean" if labels is True else labels, ratio)
        multipliers = scale.from_mean(np.array((exact or model).multipliers))
        _models.draw_labels(ax, multipliers, scale.multiplier, view.points, shown)
    title = _title(model, exact) + _points.sampling_note(shown, problem.n_samples)
    _style.label(ax, view.x_label, view.y_label, title)
    _style.legend(ax, _points.draw_rows(ax, model, view.points, shown) + entries)
    return ax


def _rounded(exact: RationalSolution) -> Solution:
    """A floating-point solution to draw, whose rows have the roles that they have exactly."""
    solution, margins = solve_quietly(exact.problem, Options()), np.array(exact.margins)
    weighted = exact.problem._form.costs > 0
    on_margin, violators = (np.flatnonzero(weighted & test) for test in (margins == 1, margins < 1))
    return replace(solution, support=Support(np.array(exact.support), on_margin, violators, False))


def _title(solution: Solution, exact: RationalSolution | None) -> str:
    doubt = " (α is not unique)" if NOT_UNIQUE in solution.notes else ""
    facts = [counted(len(solution.support), "support vector") + doubt, _width(solution)]
    if exact:
        facts[1] = f"b = {_models.written(exact.b)}"
        if exact.problem._form.linear and len(exact.w) <= 3:
            w = ", ".join(map(_models.written, exact.w))
            facts.insert(1, f"w = ({w})" if len(exact.w) > 1 else f"w = {w}")
    return ", ".join(facts + [f"status: {solution.status}"] * (solution.status != "optimal"))


def _width(solution: Solution) -> str:
    """The size of the tube or of the margin, for the title."""
    if isinstance(solution.problem, RegressionSVM):
        return f"ε = {solution.epsilon:.3g}"
    if is_constant(solution):
        return "w = 0, so there is no boundary"
    if isinstance(solution.problem, NuSVM | OneClass):
        return f"ρ = {solution.rho:.3g}, ρ/‖w‖ = {solution.geometric_margin:.3g}"
    return f"1/‖w‖ = {solution.geometric_margin:.3g}"


def _norm(solution: Solution) -> float:
    """‖w‖. The geometric margin does not tell it where ρ = 0."""
    verdict = solution._verdict
    square = squared_norm(solution._judged_form, verdict.classifier, verdict.margins)
    return math.sqrt(max(square.value, 0.0))


def _scores(solution: Solution) -> Floats:
    return np.asarray(solution.problem.signs * solution.margins)


def is_constant(solution: Solution) -> bool:
    """Whether w is 0, or so near it that rounding would choose the direction of a boundary."""
    form = solution.problem._form
    reach = math.sqrt(np.abs(form.diagonal).max())
    rounding = 1e-14 * min(np.abs(solution.alpha).sum() * reach**2, 1e4)
    if form.linear:
        return bool(reach * _norm(solution) <= rounding)
    return bool(np.abs(_scores(solution) - solution.b).max() <= rounding + 1e-15 * abs(solution.b))


def _in_the_plane(
    ax: Axes, solution: Solution, shown: Indices, also: Floats, *, must_stay: bool
) -> tuple[View, list[Artist]]:
    """`also` holds more points that must be in view. With `must_stay` it is never projected."""
    view = _points.as_given(solution.problem)
    limits = _points.frame(ax, np.vstack([view.points[shown], also]), lengths=True)
    field = field_in_the_plane(solution, limits, view.points[shown], _FINEST_GRID)
    if is_faithful(field, solution, view.points, shown):
        return view, draw_in_the_plane(ax, solution, field, view.points, shown)
    if must_stay:
        raise InputError("This boundary is too fine for the plane, where rival and test are drawn.")
    # The boundary is finer than the grid, so its contours would put rows on the wrong side.
    ax.set_autoscale_on(True)
    return _projected(ax, solution, shown)


def field_in_the_plane(solution: Solution, limits: Limits, points: Floats, finest: int) -> Field:
    """The score f(x) within the limits, for a problem with two features."""
    if not solution.problem._form.linear:
        return curved_field(solution, limits, points, finest)
    return flat_field(limits, points[0], solution.decision_function(points[:1])[0], solution.w)


def is_faithful(field: Field, solution: Solution, points: Floats, shown: Indices) -> bool:
    """Whether the field is fine enough to put the shown points on their true sides."""
    return is_constant(solution) or field.resolves(points[shown], _scores(solution)[shown])


def draw_in_the_plane(
    ax: Axes, solution: Solution, field: Field, points: Floats, shown: Indices
) -> list[Artist]:
    """The boundary, margins and slack of a model of two features."""
    if is_constant(solution):  # All the plane has the class of b's sign.
        return draw_field(ax, field._replace(scores=np.full_like(field.scores, solution.b)), 0.0)
    form = solution.problem._form
    entries = draw_field(ax, field, _points.corner_of(solution))
    rows = _points.rows_with_slack(solution, shown)
    to_scale = ax.get_aspect() == 1
    units = np.ones(2) if to_scale else np.array([np.ptp(field.xs), np.ptp(field.ys)])
    if form.linear:
        normal = solution.w * units**2  # It is at right angles to the margin on the page.
        shortfalls = (solution.problem.signs * solution.slack)[rows]
        steps = np.outer(shortfalls, normal / (normal @ solution.w))
        starts, ends = points[rows], points[rows] + steps
    else:
        starts, ends = _ways_to_the_margin(solution, field, points, rows, units)
    # A kernel's slack is a length in feature space, which no segment on this page has.
    name = "slack" if form.linear and to_scale else "slack, not to scale"
    return entries + _points.draw_slack(ax, starts, ends, name)


def _ways_to_the_margin(
    solution: Solution, field: Field, points: Floats, rows: Indices, units: Floats
) -> tuple[Floats, Floats]:
    """From rows to the nearest point of their own margin, where that way is not downhill."""
    starts = points[rows]
    signs = solution.problem.signs[rows]
    ends = starts.copy()
    kept = np.zeros(len(rows), bool)
    for sign in np.unique(signs):
        if curves := field.curves(sign * _points.corner_of(solution)):
            margin = np.concatenate(curves)
            own = signs == sign
            ends[own] = margin[KDTree(margin / units).query(starts[own] / units)[1]]
            halfway = sign * solution.decision_function((starts[own] + ends[own]) / 2)
            kept[own] = halfway >= solution.margins[rows[own]]
    return starts[kept], ends[kept]


def _on_a_line(
    ax: Axes, solution: Solution, shown: Indices, also: Floats
) -> tuple[View, list[Artist]]:
    given = _points.as_given(solution.problem)
    points = np.column_stack([given.points[:, 0], _scores(solution)])
    corner = _points.corner_of(solution)
    x = points[shown, 0]
    unit = 0.0 if isinstance(solution.problem, OneClass) else corner or 1.0
    extent = np.vstack([points[shown], [[x[0], -unit], [x[0], unit]]])
    if len(also):
        extent = np.vstack([extent, np.column_stack([also, solution.decision_function(also)])])
    across, up = _points.frame(ax, extent, lengths=False)
    xs = np.union1d(np.linspace(*across, 1000), np.clip(x, *across))
    curve = solution.decision_function(xs)
    entries: list[Artist] = [*ax.plot(xs, curve, color=_style.GREEN, zorder=1, label="f(x)")]
    if not is_constant(solution):
        entries += draw_field(ax, Field(xs, np.array(up), np.array([curve, curve])), 0.0)
    ax.axhline(0.0, color=_style.GREY, linewidth=0.5, zorder=1)
    if corner:
        levels = [np.column_stack([across, [level, level]]) for level in (-corner, corner)]
        entries += draw_curves(ax, levels, f"margins, f = ±{corner:.3g}", **DASHED)
    rows = _points.rows_with_slack(solution, shown)
    ends = np.column_stack([points[rows, 0], corner * solution.problem.signs[rows]])
    entries += _points.draw_slack(ax, points[rows], ends)
    return View(points, given.x_label, "score f(x)"), entries


def _projected(ax: Axes, solution: Solution, shown: Indices) -> tuple[View, list[Artist]]:
    if is_constant(solution):
        view = _points.principal(solution.problem)
        _points.frame(ax, view.points[shown], lengths=True)
        return view, []
    unit, corner = 1 / _norm(solution), _points.corner_of(solution)
    view = _points.along_w(solution.problem, unit * _scores(solution))
    rows = _points.rows_with_slack(solution, shown)
    ends = np.column_stack([unit * corner * solution.problem.signs[rows], view.points[rows, 1]])
    the_boundary = [[0.0, view.points[shown[0], 1]]]
    limits = _points.frame(ax, np.vstack([view.points[shown], the_boundary]), lengths=False)
    field = flat_field(limits, np.zeros(2), 0.0, np.array([1 / unit, 0.0]))
    entries = draw_field(ax, field, corner)
    return view, entries + _points.draw_slack(ax, view.points[rows], ends)


def _tube(ax: Axes, solution: Solution, shown: Indices) -> tuple[View, list[Artist]]:
    """Draw z against the only feature, or else against f(x), where the tube is straight."""
    problem = solution.problem
    assert isinstance(problem, RegressionSVM)
    z, epsilon = problem.z, solution.epsilon
    fitted = solution.decision_function(problem.X)
    one_feature = problem.n_features == 1 and _points.fits_the_page(problem)
    x, x_label = fitted, "prediction f(x)"
    if one_feature:
        given = _points.as_given(problem)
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
    ax.fill_between(xs, lower, upper, color=_style.tint(_style.GREEN, 0.12), linewidth=0, zorder=0)
    edges = [np.column_stack([xs, edge]) for edge in (lower, upper)]
    return entries + draw_curves(ax, edges, "edges of the tube, f ± ε", **DASHED)
