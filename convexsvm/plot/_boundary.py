"""`boundary`: a model over its rows, with its margins and slack, its tube, or its regions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import NDArray
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import KDTree

from convexsvm.api import solve_quietly
from convexsvm.certificate.judge import NOT_UNIQUE
from convexsvm.certificate.margins import squared_norm
from convexsvm.display import counted, sample
from convexsvm.errors import InputError
from convexsvm.multiclass.solution import MulticlassSolution
from convexsvm.numerics.arrays import Floats, Indices, to_dense
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _page, _rows
from convexsvm.plot._page import DASHED, NOWHERE, VIOLET, Field, draw_curves, frame
from convexsvm.plot._rows import View, corner_of, draw_rows, scores_of, written
from convexsvm.problem import checks
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM
from convexsvm.programs.catalogue import Scale
from convexsvm.teaching.rational import RationalSolution

_MOST_ENTRIES = 2e7  # In the rows that a grid of regions stands for, which are all in memory.
_MOST_CLASSES = 30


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
    distance from the boundary. Two are projected too if a narrow kernel's contours would misplace
    rows. A slack segment is ξ/‖w‖ long, or ξ with one feature, unless it is called "not to scale".
    At most 100 rows of each role are outlined, and beyond 2,000 rows a sample is shown.

    A regression has a tube in place of a boundary. Its values are drawn against its only feature,
    or else against its predictions. A model with a score for each class has a region for each.
    With more than two features those are the regions in the plane of two principal components, so
    a row may seem to lie in the wrong one.

    Args:
        solution: Any solution, or a fitted estimator. A `RationalSolution` is written in fractions.
        labels: Write each row's number and multiplier, in this convention of `explain`. True is
            "mean", which is its default. Of over 30 rows, the 30 largest support vectors get one.
        rival: (w, b): a linear model to draw beside the optimum, with the rows whose margin it
            leaves below 1. It needs one or two features.
        test: (X, y): more rows to draw, with each model's errors on them. Likewise.
        data: (X, y): draw only the classifier's regions, under these rows. Then it may be anything
            with `predict`, such as a Pipeline or a loaded model.
        ax: The Axes to draw on. Limits that are set on them are kept. The default is a new figure.
    """
    if not isinstance(labels, bool):
        _page.choice("labels", labels, ("mean", "textbook"))
    exact = solution if isinstance(solution, RationalSolution) else None
    if exact:  # A floating-point solution is drawn, with the rows in their exact roles.
        solution = replace(solve_quietly(exact.problem, Options()), support=exact._support)
    model = solution if data is not None else only_solution(solution)
    if data is not None or not isinstance(model, Solution):
        rows = _training_rows(model) if data is None else _labelled("data", data)
        if labels or rival is not None or test is not None:
            raise InputError("labels, rival and test need a model with one score, and no data.")
        return _draw_regions(ax, model, rows)

    problem = _rows.problem_of(model)
    overlaid = rival is not None or test is not None
    if overlaid and not (isinstance(problem, HardSVM | SoftSVM) and _rows.fits_the_page(problem)):
        raise InputError("rival and test need a HardSVM or a SoftSVM with one or two features.")
    rival = None if rival is None else _checked_rival(problem, rival)
    test = None if test is None else _checked_test(problem, test)
    also = test[0] if test else np.zeros((0, problem.n_features))  # These must be in view too.

    ax = _page.axes(ax)
    shown = _rows.rows_to_show(_rows.groups_of(model)[0], model.support.on_margin)
    view: View | None = None
    if isinstance(problem, RegressionSVM):
        view = _draw_tube(ax, model, problem.z, shown)
    elif _rows.fits_the_page(problem):
        draw = _draw_on_a_line if problem.n_features == 1 else _draw_if_faithful
        view = draw(ax, model, shown, also)
    if view is None and overlaid:
        raise InputError("This boundary is too fine for the plane, where rival and test are drawn.")
    view = view or _draw_projected(ax, model, shown)
    if rival:
        _draw_rival(ax, problem, *rival, view.points, shown)
    if test:
        _draw_test(ax, model, *test, rival)
    if labels:
        ratio = exact._data.scale if exact else problem._form.scale
        scale = Scale("mean" if labels is True else labels, ratio)
        multipliers = scale.from_mean(np.array((exact or model).multipliers))
        _rows.draw_labels(ax, multipliers, scale.multiplier, view.points, shown)
    title = _title(model, exact) + _rows.sampling_note(shown, problem.n_samples)
    return _page.finish(ax, view.x_label, view.y_label, title)


def _title(solution: Solution, exact: RationalSolution | None) -> str:
    problem = solution.problem
    doubt = " (α is not unique)" if NOT_UNIQUE in solution.notes else ""
    facts = [counted(len(solution.support), "support vector") + doubt]
    if exact:
        if problem._form.linear and len(exact.w) <= 3:
            w = ", ".join(map(written, exact.w))
            facts.append(f"w = ({w})" if len(exact.w) > 1 else f"w = {w}")
        facts.append(f"b = {written(exact.b)}")
    elif isinstance(problem, RegressionSVM):
        facts.append(f"ε = {solution.epsilon:.3g}")
    elif is_constant(solution):
        facts.append("w = 0, so there is no boundary")
    elif isinstance(problem, NuSVM | OneClass):
        facts.append(f"ρ = {solution.rho:.3g}, ρ/‖w‖ = {solution.geometric_margin:.3g}")
    else:
        facts.append(f"1/‖w‖ = {solution.geometric_margin:.3g}")
    if solution.status != "optimal":
        facts.append(f"status: {solution.status}")
    return ", ".join(facts)


def _norm(solution: Solution) -> float:
    """‖w‖. The geometric margin does not tell it where ρ = 0."""
    verdict = solution._verdict
    square = squared_norm(solution._judged_form, verdict.classifier, verdict.margins)
    return math.sqrt(max(square.value, 0.0))


def is_constant(solution: Solution) -> bool:
    """Whether w is 0, or so near it that rounding would choose the direction of a boundary."""
    form = solution.problem._form
    reach = math.sqrt(np.abs(form.diagonal).max())
    rounding = 1e-14 * min(np.abs(solution.alpha).sum() * reach**2, 1e4)
    if form.linear:
        return bool(reach * _norm(solution) <= rounding)
    spread = np.abs(scores_of(solution) - solution.b).max()
    return bool(spread <= rounding + 1e-15 * abs(solution.b))


def _draw_field(ax: Axes, field: Field, corner: float) -> None:
    """Tint each class's region, and draw the boundary and any margins, which are at f = ±corner."""
    if reach := 2 * np.abs(field.scores).max():
        colours = [_page.tint(colour, 0.08) for _, colour, _ in _page.CLASSES]
        ax.contourf(*field, levels=[-reach, 0.0, reach], colors=colours, zorder=0)
    draw_curves(ax, field.curves(0.0), "boundary")
    _draw_margins(ax, field, corner)


def _draw_margins(ax: Axes, field: Field, corner: float) -> None:
    if corner:
        draw_curves(ax, field.curves(-corner, corner), f"margins, f = ±{corner:.3g}", **DASHED)


def _draw_slack(ax: Axes, starts: Floats, steps: Floats, *, to_scale: bool = True) -> None:
    """Draw a segment from each row to its own margin."""
    name = "slack" if to_scale else "slack, not to scale"
    segments = list(np.stack([starts, starts + steps], axis=1))
    draw_curves(
        ax, segments, name, color=_page.GREY, lw=1.3 if len(starts) <= 60 else 0.5, zorder=2
    )


def _shortfalls(solution: Solution, rows: Indices) -> Floats:
    """What each of these rows' scores must gain to reach its margin."""
    return np.asarray((solution.problem.signs * solution.slack)[rows])


def _draw_if_faithful(ax: Axes, solution: Solution, shown: Indices, also: Floats) -> View | None:
    """Draw two features as they are, unless the contours would put rows on the wrong side."""
    view = _rows.as_given(solution.problem.X, solution.problem.feature_names)
    frame(ax, np.vstack([view.points[shown], also]), lengths=True)
    field, faithful = field_in_the_plane(ax, solution, shown, side=250)
    if not faithful:
        ax.set_autoscale_on(True)
        return None
    draw_in_the_plane(ax, solution, field, shown)
    return view


def field_in_the_plane(
    ax: Axes, solution: Solution, shown: Indices, side: int
) -> tuple[Field, bool]:
    """The score of two features, and whether its grid puts the shown rows on their true sides."""
    if is_constant(solution):
        return Field.of(ax, lambda grid: np.full(len(grid), solution.b)), True
    if solution.problem._form.linear:
        return Field.of(ax, solution.decision_function), True
    points, scores = to_dense(solution.problem.X[shown]), scores_of(solution)[shown]
    # The grid runs through the rows if they are few, so that it misses no peak of theirs.
    through = points if len(points) <= 150 else NOWHERE
    field = Field.of(ax, solution.decision_function, side, through)
    drawn = RegularGridInterpolator(field[:2], field.scores.T, bounds_error=False)(points)
    clear = np.abs(scores) > 0.1 * np.median(np.abs(scores))
    return field, not (clear & (drawn * scores <= 0)).any()


def draw_in_the_plane(
    ax: Axes, solution: Solution, field: Field, shown: Indices, names: Sequence[object] = ()
) -> None:
    """Draw the rows, boundary, margins and slack of a model of two features."""
    points = to_dense(solution.problem.X)
    rows = draw_rows(ax, solution, points, shown, names)
    _draw_field(ax, field, corner_of(solution))
    if is_constant(solution):
        return
    to_scale = ax.get_aspect() == 1
    units = np.ones(2) if to_scale else np.array([np.ptp(field.xs), np.ptp(field.ys)])
    if solution.problem._form.linear:
        normal = solution.w * units**2  # It is at right angles to the margin on the page.
        steps = np.outer(_shortfalls(solution, rows), normal / (normal @ solution.w))
        _draw_slack(ax, points[rows], steps, to_scale=to_scale)
        return
    # A kernel's slack is a length in feature space, which no segment on this page has. Go to the
    # nearest point of the row's own margin, where that way is not downhill.
    signs, steps = solution.problem.signs, np.zeros((len(points), 2))
    for sign in (-1, 1):
        own = rows[signs[rows] == sign]
        if len(own) and (curves := field.curves(sign * corner_of(solution))):
            margin = np.concatenate(curves)
            ways = margin[KDTree(margin / units).query(points[own] / units)[1]] - points[own]
            halfway = sign * solution.decision_function(points[own] + ways / 2)
            steps[own] = ways * (halfway >= solution.margins[own])[:, None]
    rows = rows[steps[rows].any(axis=1)]
    _draw_slack(ax, points[rows], steps[rows], to_scale=False)


def _draw_on_a_line(ax: Axes, solution: Solution, shown: Indices, also: Floats) -> View:
    """Draw the score against the only feature. The margins are then level."""
    given = _rows.as_given(solution.problem.X, solution.problem.feature_names)
    points = np.column_stack([given.points[:, 0], scores_of(solution)])
    corner, x = corner_of(solution), points[shown, 0]
    unit = 0.0 if isinstance(solution.problem, OneClass) else corner or 1.0
    extent = np.vstack([points[shown], [[x[0], -unit], [x[0], unit]]])
    if len(also):
        extent = np.vstack([extent, np.column_stack([also, solution.decision_function(also)])])
    frame(ax, extent, lengths=False)
    rows = draw_rows(ax, solution, points, shown)
    xs = _page.across(ax.get_xlim(), 1000, x)
    curve, height = solution.decision_function(xs), Field.of(ax, lambda grid: grid[:, 1])
    ax.plot(xs, curve, color=_page.GREEN, zorder=1, label="f(x)")
    if not is_constant(solution):
        _draw_field(ax, Field(xs, height.ys, np.array([curve, curve])), 0.0)
    ax.axhline(0.0, color=_page.GREY, linewidth=0.5, zorder=1)
    _draw_margins(ax, height, corner)
    _draw_slack(ax, points[rows], np.outer(_shortfalls(solution, rows), [0, 1]))
    return View(points, given.x_label, "score f(x)")


def _draw_projected(ax: Axes, solution: Solution, shown: Indices) -> View:
    """Look along the boundary, in feature space. The score is then ‖w‖ times the first axis."""
    if is_constant(solution):
        view = _rows.projected(solution.problem, None)
        frame(ax, view.points[shown], lengths=True)
        draw_rows(ax, solution, view.points, shown)
        return view
    norm = _norm(solution)
    view = _rows.projected(solution.problem, scores_of(solution) / norm)
    on_the_boundary = [0.0, view.points[shown[0], 1]]
    frame(ax, np.vstack([view.points[shown], on_the_boundary]), lengths=False)
    rows = draw_rows(ax, solution, view.points, shown)
    _draw_field(ax, Field.of(ax, lambda grid: norm * grid[:, 0]), corner_of(solution))
    _draw_slack(ax, view.points[rows], np.outer(_shortfalls(solution, rows), [1 / norm, 0]))
    return view


def _draw_tube(ax: Axes, solution: Solution, z: Floats, shown: Indices) -> View:
    """Draw z against the only feature, or else against f(x), where the tube is straight."""
    problem, epsilon = solution.problem, solution.epsilon
    fitted = solution.decision_function(problem.X)
    one_feature = problem.n_features == 1 and _rows.fits_the_page(problem)
    x = to_dense(problem.X)[:, 0] if one_feature else fitted
    points = np.column_stack([x, z])
    edges = [np.column_stack([x, fitted + side * epsilon])[shown] for side in (-1, 1)]
    frame(ax, np.vstack([points[shown], *edges]), lengths=False)
    rows = draw_rows(ax, solution, points, shown)
    if one_feature:
        xs = _page.across(ax.get_xlim(), 1000, x[shown])
        middle, name = solution.decision_function(xs), "f(x)"
        x_label = _rows.feature_name(problem.feature_names, 0)
    else:
        xs = middle = np.array(ax.get_xlim())
        name, x_label = "z = f(x)", "prediction f(x)"
    ax.plot(xs, middle, color=_page.INK, lw=1.6, zorder=3.5, label=name)
    if epsilon:
        lower, upper = middle - epsilon, middle + epsilon
        ax.fill_between(xs, lower, upper, color=_page.tint(_page.GREEN, 0.12), lw=0, zorder=0)
        edges = [np.column_stack([xs, edge]) for edge in (lower, upper)]
        draw_curves(ax, edges, "edges of the tube, f ± ε", **DASHED)
    residuals = (z - fitted)[rows]
    _draw_slack(ax, points[rows], np.outer(epsilon * np.sign(residuals) - residuals, [0, 1]))
    return View(points, x_label, "value z")


def _checked_rival(problem: Problem, rival: Any) -> tuple[Floats, float]:
    if not isinstance(rival, tuple | list) or len(rival) != 2:
        raise InputError("rival must be the pair (w, b).")
    b = float(checks.vector(rival[1], "The rival's b", 1, "model")[0])
    return checks.vector(rival[0], "The rival's w", problem.n_features, "feature"), b


def _checked_test(problem: Problem, test: Any) -> tuple[Floats, Floats]:
    """The test rows and their signs."""
    (X, y, names), d = _labelled("test", test), problem.n_features
    if X.shape[1] != d or (names and problem.feature_names and names != problem.feature_names):
        raise InputError(f"The test rows must have the problem's {d} columns, in its order.")
    return X, 2.0 * checks.class_positions(y, problem.classes, len(X)) - 1


def _draw_rival(
    ax: Axes, problem: Problem, w: Floats, b: float, points: Floats, shown: Indices
) -> None:
    """Draw the rival's boundary and margins, and cross the rows whose margin it leaves below 1."""
    margins = problem.signs * (problem.X @ w + b)
    weighted = problem._form.costs[: len(margins)] > 0
    if wrong := np.count_nonzero(margins[weighted] <= 0):
        name = f"rival, {wrong:,} misclassified"
    else:
        name = f"rival, clear by {margins[weighted].min() / np.linalg.norm(w):.3g}"
    field = Field.of(ax, lambda grid: grid[:, : len(w)] @ w + b)
    draw_curves(ax, field.curves(0.0) or [NOWHERE], name, color=VIOLET, lw=1.8, ls="-.")
    draw_curves(ax, field.curves(-1.0, 1.0), "its margins", color=VIOLET, lw=1, ls=":")
    if len(violated := np.flatnonzero(weighted & (margins < 1 - 1e-6))):
        x, y = points[np.intersect1d(violated, shown)].T
        area, label = 4 * _rows.marker_area(len(shown)), f"its violations ({len(violated):,})"
        ax.scatter(x, y, area, VIOLET, marker="x", zorder=5, label=label)


def _draw_test(
    ax: Axes, solution: Solution, X: Floats, signs: Floats, rival: tuple[Floats, float] | None
) -> None:
    """Draw the test rows hollow. The legend counts each model's errors on them."""
    scores = solution.decision_function(X)
    points = X if X.shape[1] == 2 else np.column_stack([X, scores])
    shown = _rows.rows_to_show(signs, np.zeros(0, np.intp))
    for sign, colour, marker in _page.CLASSES:
        if not (own := signs == sign).any():
            continue
        name = f"test: {np.count_nonzero(sign * scores[own] <= 0):,} of {own.sum():,} wrong"
        if rival:
            name += f", rival {np.count_nonzero(sign * (X[own] @ rival[0] + rival[1]) <= 0):,}"
        x, y = points[shown[own[shown]]].T
        area = 0.7 * _rows.marker_area(len(shown))
        ax.scatter(x, y, area, "none", marker=marker, ec=colour, lw=0.8, zorder=2.5, label=name)


class _Labelled(NamedTuple):
    """Rows, their labels, and the names of their columns if they have any."""

    X: Floats
    y: NDArray[Any]
    names: tuple[Any, ...] | None


def _labelled(name: str, pair: Any) -> _Labelled:
    """Check that an argument is rows and their labels."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be the pair (X, y).")
    X = to_dense(checks.training_rows(pair[0]))
    return _Labelled(X, checks.label_array(pair[1], len(X)), checks.column_names(pair[0]))


def only_solution(model: Any) -> Any:
    """The solution of an estimator that solved one problem on its own features. Else the model."""
    if hasattr(model, "solution_") or not hasattr(model, "_parts"):
        return getattr(model, "solution_", model)
    whole, count, parts = model._parts()
    # A penalised intercept is one more feature, which the user's picture should not have.
    padded = hasattr(model, "classes_") and whole.n_features > model.n_features_in_
    return model if count > 1 or padded else next(parts).solution


def _training_rows(model: Any) -> _Labelled:
    """What a classifier with any number of classes was trained on."""
    if isinstance(model, MulticlassSolution):
        form = model.problem._form
        labels = model.classes[form.targets.argmax(axis=1)]
        return _Labelled(to_dense(form.X) + form.centre, labels, model.problem.feature_names)
    if not hasattr(model, "predict"):
        raise InputError(
            f"Expected a solution or a fitted estimator, not {type(model).__name__}. Solve a "
            "problem before you draw it."
        )
    if not hasattr(model, "_parts"):
        raise InputError(f"A {type(model).__name__} needs its rows too, as data=(X, y).")
    whole, _, parts = model._parts()
    names = tuple(getattr(model, "feature_names_in_", ())) or None
    labels = np.full(whole.n_samples, model.classes_[0], model.classes_.dtype)
    for solution, rows, classes in parts:
        if not isinstance(solution, Solution):  # It is Crammer–Singer's.
            X, labels, _ = _training_rows(solution)
            return _Labelled(X[:, : model.n_features_in_], labels, names)
        for sign, label in zip((-1, 1), classes or model.classes_, strict=True):
            if label is not None:
                labels[rows[solution.problem.signs == sign]] = label
    return _Labelled(to_dense(whole.X)[:, : model.n_features_in_], labels, names)


def _draw_regions(ax: Axes | None, model: Any, data: _Labelled) -> Axes:
    """Tint each point of the page by the class that the model predicts there, under the rows."""
    (X, y, names), d = data, data.X.shape[1]
    if not hasattr(model, "predict") or getattr(model, "kernel", None) == "precomputed":
        raise InputError(
            "Regions need a classifier that can predict at any point, so not a precomputed kernel."
        )

    def predict(rows: Any) -> NDArray[Any]:
        if names is not None:  # A model that was fitted on named columns expects them again.
            import pandas as pd

            rows = pd.DataFrame(rows, columns=list(names))
        return np.asarray(model.predict(rows))

    predicted = predict(X)
    classes, wrong = np.union1d(y, predicted), np.flatnonzero(predicted != y)
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"A picture holds {_MOST_CLASSES} classes, not {len(classes):,}.")
    shown = sample(np.arange(len(y)), _rows.MOST_ROWS)
    title = f"{len(classes)} classes, {counted(len(wrong), 'row')} misclassified"
    # The page's point p stands for the row origin + p·directions.
    if d <= 2:
        origin, directions, view = np.zeros(d), np.eye(2, d), _rows.as_given(X, names)
    else:
        origin = X[shown].mean(axis=0)
        directions = np.linalg.svd(X[shown] - origin, full_matrices=False)[2][:2]
        components = "first principal component", "second principal component"
        view = View((X - origin) @ directions.T, *components)
        title += "\nThe regions are those in this plane, and the rows lie off it"
    ax = _page.axes(ax)
    frame(ax, view.points[shown], lengths=d > 1)
    side = int(min(300, np.sqrt(_MOST_ENTRIES / d)))
    xs, ys, regions = Field.of(ax, lambda grid: predict(origin + grid @ directions), side)
    places = np.searchsorted(classes, regions)
    colours = [_page.series_style(place)["color"] for place in range(len(classes))]
    shades = ListedColormap([_page.tint(colour, 0.18) for colour in colours])
    look: dict[str, Any] = {"cmap": shades, "vmin": -0.5, "vmax": len(classes) - 0.5}
    extent = xs[0], xs[-1], ys[0], ys[-1]
    ax.imshow(places, extent=extent, origin="lower", aspect=ax.get_aspect(), **look)
    for place in np.unique(places)[1:]:
        ax.contour(xs, ys, places == place, [0.5], colors=_page.INK, linewidths=1)
    for place, label in enumerate(classes.tolist()):
        look = {"color": colours[place], "marker": "o^sDvP*"[place % 7], "lw": 0, "zorder": 3}
        look |= {"s": _rows.marker_area(len(shown)), "label": _page.as_label(label)}
        ax.scatter(*view.points[shown[y[shown] == label]].T, **look)
    _rows.outline(ax, view.points, wrong, shown, "misclassified", "D")
    return _page.finish(ax, view.x_label, view.y_label, title + _rows.sampling_note(shown, len(y)))
