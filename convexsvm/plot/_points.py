"""Drawing rows: where they go on the page, their classes, and their roles in a solution.

Rows that do not fit the page are projected onto it orthogonally, in the kernel's feature space.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from convexsvm.common.display import sample, short
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import EPS, Floats, Indices, to_dense
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.solution import Solution
from convexsvm.plot._style import CLASSES, GREY, INK, Limits, draw_curves
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem

_LANDMARKS = 400


class View(NamedTuple):
    """Where each row goes on the page, and what the two axes mean."""

    points: Floats
    x_label: str
    y_label: str


def feature_names(problem: Problem, columns: list[int]) -> list[str]:
    """The names of these columns, as axis labels."""
    names = problem.feature_names
    if names is None or names == tuple(range(len(names))):
        return [f"feature {column}" for column in columns]
    return [short(names[column]) for column in columns]


def fits_the_page(problem: Problem) -> bool:
    """Whether the rows can be drawn as they are, with no projection."""
    return problem.n_features <= 2 and not isinstance(problem.kernel, Precomputed)


def as_given(problem: Problem) -> View:
    """Rows of one or two features. One feature leaves them all at height 0."""
    X = to_dense(problem.X)
    names = feature_names(problem, list(range(problem.n_features)))
    if problem.n_features == 2:
        return View(X, *names)
    return View(np.column_stack([X, np.zeros(len(X))]), names[0], "(there is only one feature)")


def along_w(problem: Problem, distances: Floats) -> View:
    """Signed distances from the boundary, against the widest direction that lies in it."""
    form = problem._form.unconstrained()
    return View(
        np.column_stack([distances, _widest_across(form, distances)]),
        f"signed distance from the boundary{_space(form) or ', f(x)/‖w‖'}",
        "first principal component across w",
    )


def principal(problem: Problem) -> View:
    """The view for when there is no w to look along."""
    form = problem._form.unconstrained()
    first = _widest_across(form, np.zeros(form.n))
    return View(
        np.column_stack([first, _widest_across(form, first)]),
        f"first principal component{_space(form)}",
        "second principal component",
    )


def _space(form: Form) -> str:
    return "" if form.linear else " in feature space"


def _widest_across(form: Form, along: Floats) -> Floats:
    """Coordinates on the unit vector of most variance that is orthogonal to a given one.

    `along` holds the coordinates on the given one. A sample of rows chooses the direction, and
    every row is then projected onto it exactly. With no intercept the origin stays at 0.
    """
    rows = sample(np.arange(form.n), _LANDMARKS)
    with using_threads():
        K = form.gram().block(rows, rows)
        centring = np.eye(len(rows)) - 1 / len(rows)
        offsets = centring @ along[rows]
        values, vectors = np.linalg.eigh(centring @ K @ centring - np.outer(offsets, offsets))
        if values[-1] <= 1e3 * EPS * np.trace(K):
            return np.zeros(form.n)
        weights = np.zeros(form.n)
        weights[rows] = centring @ vectors[:, -1] / np.sqrt(values[-1])
        scores = Classifier.from_alpha(form, weights, 0.0).scores(form, form.X)
    across = scores - along * (weights @ along)
    across -= across.mean() * form.intercept
    return np.asarray(across * np.sign(across[np.abs(across).argmax()]))


MOST_ROWS = 2000
_MOST_SINGLED_OUT = 100
_MOST_STRETCH = 4.0  # Beyond this, one scale for both axes would flatten the picture.


def corner_of(solution: Solution) -> float:
    """The margin from which a row has no loss: ρ for a ν-SVM, and otherwise the loss's own."""
    problem = solution.problem
    return solution.rho if isinstance(problem, NuSVM) else problem._form.corner


def groups_of(solution: Solution) -> tuple[Floats, list[object]]:
    """Each row's sign, and a name for each sign.

    With no two classes, −1 stands for the rows that have a loss.
    """
    problem = solution.problem
    if not isinstance(problem, OneClass | RegressionSVM):
        return problem.signs, problem.classes.tolist()
    signs = np.ones(problem.n_samples)
    signs[solution.support.violators] = -1
    if isinstance(problem, OneClass):
        return signs, ["outliers", "inliers"]
    return signs, ["outside the tube", "in the tube"]


def rows_to_show(signs: Floats, notable: Indices) -> Indices:
    """Every row, or a sample that leaves out neither the notable rows nor a rare class."""
    rare = [sample(np.flatnonzero(signs == style.sign), 20) for style in CLASSES]
    chosen = [sample(np.arange(len(signs)), MOST_ROWS), sample(notable, _MOST_SINGLED_OUT), *rare]
    return np.unique(np.concatenate(chosen))


def sampling_note(shown: Indices, n: int) -> str:
    """A line for the title that says how many rows are shown, or nothing if all are."""
    return f"\n{len(shown):,} of {n:,} rows are shown" if len(shown) < n else ""


def padded(values: Floats) -> tuple[float, float]:
    """Limits for an axis that hold the values with some room on each side."""
    low, high = float(values.min()), float(values.max())
    room = 0.12 * (high - low) if high - low > 1e-13 * abs(high) else max(1.0, 1e-6 * abs(high))
    return low - room, high + room


def frame(ax: Axes, points: Floats, *, lengths: bool) -> Limits:
    """Limits around the points, unless the Axes have their own.

    Where both axes are `lengths`, of a like size, they get one scale, so right angles look right.
    """
    limits = np.array([padded(column) for column in points.T])
    spans = np.ptp(limits, axis=1)
    alike = lengths and spans.max() <= _MOST_STRETCH * spans.min()
    if alike:
        limits += np.outer(np.maximum(0.65 * spans.max() - spans, 0), [-0.5, 0.5])
    if ax.get_autoscalex_on():
        ax.set_xlim(*limits[0])
    if ax.get_autoscaley_on():
        ax.set_ylim(*limits[1])
        ax.set_aspect("equal" if alike else "auto")
    return limits_of(ax)


def limits_of(ax: Axes) -> Limits:
    """What is in view, from left to right and from bottom to top."""
    (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
    return (left, right), (bottom, top)


def marker_area(count: int) -> float:
    """The area of a marker, which is smaller where there are more points."""
    return float(np.clip(320 / np.sqrt(max(count, 1)), 7, 42))


def draw_classes(
    ax: Axes, points: Floats, signs: Floats, names: Sequence[object], **look: Any
) -> list[Artist]:
    """Draw each class's points in its own style, and return the entries for the legend."""
    area = marker_area(len(points))
    look |= {"s": area, "linewidths": 0, "alpha": 0.9 if area > 12 else 0.6, "zorder": 3}
    return [
        ax.scatter(*points[signs == sign].T, color=colour, marker=marker, label=short(name), **look)
        for (sign, colour, marker, _), name in zip(CLASSES, names, strict=True)
    ]


def _singled_out(members: Indices, shown: Indices) -> Indices:
    """Too many outlines would hide the rows beneath them."""
    return sample(np.intersect1d(members, shown), _MOST_SINGLED_OUT)


def outline(
    ax: Axes, points: Floats, members: Indices, shown: Indices, marker: str, name: str
) -> list[Artist]:
    """Draw a marker around some rows. The legend counts them."""
    if len(members) == 0:
        return []
    x, y = points[_singled_out(members, shown)].T
    count = (f"{len(x)} of " if len(x) < len(members) else "") + f"{len(members):,}"
    style: dict[str, Any] = {"facecolors": "none", "edgecolors": INK, "marker": marker}
    style |= {"s": 3.2 * marker_area(len(shown)), "linewidths": 0.9 if len(x) <= 60 else 0.45}
    return [ax.scatter(x, y, zorder=4, label=f"{name} ({count})", **style)]


def draw_rows(ax: Axes, solution: Solution, points: Floats, shown: Indices) -> list[Artist]:
    """The rows by class, with an outline for each role."""
    problem = solution.problem
    counts = problem._form.costs[shown] > 0
    rows = shown[counts]
    weightless = shown[~counts]
    signs, names = groups_of(solution)
    entries = draw_classes(ax, points[rows], signs[rows], names)
    if len(weightless):
        x, y = points[weightless].T
        entries.append(
            ax.scatter(x, y, s=marker_area(len(shown)), c=GREY, marker="x", label="weight 0")
        )
    return entries + draw_roles(ax, solution, points, shown)


def draw_roles(ax: Axes, solution: Solution, points: Floats, shown: Indices) -> list[Artist]:
    """Outline the points by their role in the solution, and return the legend's entries."""
    entries = []
    for name, marker, members in _roles(solution):
        entries += outline(ax, points, members, shown, marker, name)
    return entries


def _roles(solution: Solution) -> list[tuple[str, str, Indices]]:
    support = solution.support
    short_of = solution.margins[support.violators]
    rounding = 1e-12 * corner_of(solution)  # As in `explain`, whose counts these are.
    wrong, level = support.violators[short_of < -rounding], support.violators[short_of <= rounding]
    errors = [("misclassified", "D", wrong), ("on the boundary", "h", np.setdiff1d(level, wrong))]
    if support.dense:  # Every row is a support vector, so to mark them would say nothing.
        return errors
    on_margin = np.intersect1d(support.indices, support.on_margin)
    others = np.setdiff1d(support.indices, np.union1d(on_margin, support.violators))
    if isinstance(solution.problem, OneClass | RegressionSVM):
        edge = "boundary" if isinstance(solution.problem, OneClass) else "tube's edge"
        return [
            (f"support, on the {edge}", "o", on_margin),
            ("support, outside", "s", support.violators),
            ("support, inside", "p", others),
        ]
    return [
        ("support, on the margin", "o", on_margin),
        ("on the margin, not support", "P", np.setdiff1d(support.on_margin, on_margin)),
        ("inside the margin", "s", np.setdiff1d(support.violators, level)),
        *errors,
        ("support, beyond the margin", "p", others),
    ]


def rows_with_slack(solution: Solution, shown: Indices) -> Indices:
    """The violators that are outlined. A loss with no corner has no margin to fall short of."""
    if solution.problem._form.loss.corner is None:
        return shown[:0]
    outlined = [_singled_out(members, shown) for _, _, members in _roles(solution)]
    return np.intersect1d(solution.support.violators, np.concatenate(outlined))


def draw_slack(ax: Axes, starts: Floats, ends: Floats, name: str = "slack") -> list[Artist]:
    """Draw a segment for each row's slack, and return the entries for the legend."""
    width = 1.3 if len(starts) <= 60 else 0.5
    return draw_curves(ax, list(np.stack([starts, ends], 1)), name, color=GREY, lw=width, zorder=2)
