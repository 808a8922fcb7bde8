"""Drawing rows: where they go on the page, their classes, their roles, and their labels.

Rows that do not fit the page are projected onto it orthogonally, in the kernel's feature space.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text

from convexsvm.display import sample, short
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import EPS, Floats, Indices, to_dense
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.solution import Solution
from convexsvm.plot._page import CLASSES, GREY, INK, as_label
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, checked_problem
from convexsvm.teaching.statement import roles

MOST_ROWS = 2000
_MOST_OUTLINED = 100  # More would hide the rows beneath them.
_MOST_LABELS = 30
_LANDMARKS = 400  # How many rows choose a principal component.


def problem_of(solution: Solution) -> Problem:
    """Check for an SVM's solution with its rows in memory, and return its problem."""
    if not isinstance(solution, Solution):
        raise InputError(
            f"Expected the Solution of an SVM with one score, not {type(solution).__name__}. Draw "
            "solve(problem) for two classes, one class or a regression, or one of the solutions_ "
            "of an estimator such as ConvexSVC."
        )
    return checked_problem(solution.problem)


def scores_of(solution: Solution) -> Floats:
    """f(xᵢ) for each row."""
    return np.asarray(solution.problem.signs * solution.margins)


def corner_of(solution: Solution) -> float:
    """The margin from which a row has no loss: ρ for a ν-SVM, and otherwise the loss's own."""
    problem = solution.problem
    return solution.rho if isinstance(problem, NuSVM) else problem._form.corner


class View(NamedTuple):
    """Where each row goes on the page, and what the two axes mean."""

    points: Floats
    x_label: str
    y_label: str


def feature_name(names: Sequence[object] | None, column: int) -> str:
    """A column's name, as an axis label. A DataFrame with no names has the columns' numbers."""
    return f"feature {column}" if names is None or names[column] == column else short(names[column])


def fits_the_page(problem: Problem) -> bool:
    """Whether the rows can be drawn as they are, with no projection."""
    return problem.n_features <= 2 and not isinstance(problem.kernel, Precomputed)


def as_given(X: Any, names: Sequence[object] | None) -> View:
    """Rows of one or two features. One feature leaves them all at height 0."""
    d = X.shape[1]
    second = feature_name(names, 1) if d == 2 else "(there is only one feature)"
    return View(np.pad(to_dense(X), [(0, 0), (0, 2 - d)]), feature_name(names, 0), second)


def projected(problem: Problem, distances: Floats | None) -> View:
    """Signed distances from the boundary, against the widest direction that lies in it.

    With no distances there is no w to look along, and both axes are principal components.
    """
    form = problem._form.unconstrained()
    space = "" if form.linear else " in feature space"
    if distances is None:
        first = _widest_across(form, np.zeros(form.n))
        names = f"first principal component{space}", "second principal component"
    else:
        first = distances
        x_label = f"signed distance from the boundary{space or ', f(x)/‖w‖'}"
        names = x_label, "first principal component across w"
    return View(np.column_stack([first, _widest_across(form, first)]), *names)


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


def groups_of(solution: Solution) -> tuple[Floats, list[object]]:
    """Each row's sign, and a name for each. With no two classes, −1 is for rows with a loss."""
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
    rare = [sample(np.flatnonzero(signs == sign), 20) for sign in (-1, 1)]
    chosen = [sample(np.arange(len(signs)), MOST_ROWS), sample(notable, _MOST_OUTLINED), *rare]
    return np.unique(np.concatenate(chosen))


def sampling_note(shown: Indices, n: int) -> str:
    """A line for the title that says how many rows are shown, or nothing if all are."""
    return f"\n{len(shown):,} of {n:,} rows are shown" if len(shown) < n else ""


def marker_area(count: int) -> float:
    """The area of a marker, which is smaller where there are more points."""
    return float(np.clip(320 / np.sqrt(max(count, 1)), 7, 42))


def draw_classes(
    ax: Axes, points: Floats, signs: Floats, names: Sequence[object], **look: Any
) -> None:
    """Draw each class's points in its own style."""
    area = marker_area(len(points))
    look |= {"s": area, "linewidths": 0, "alpha": 0.9 if area > 12 else 0.6, "zorder": 3}
    for (sign, colour, marker), name in zip(CLASSES, map(as_label, names), strict=True):
        ax.scatter(*points[signs == sign].T, color=colour, marker=marker, label=name, **look)


def outline(
    ax: Axes, points: Floats, members: Indices, shown: Indices, name: str, marker: str, **look: Any
) -> Indices:
    """Draw a marker around some members, and count all in the legend. Returns those drawn."""
    rows = sample(np.intersect1d(members, shown), _MOST_OUTLINED)
    if len(members):
        count = (f"{len(rows)} of " if len(rows) < len(members) else "") + f"{len(members):,}"
        look |= {"facecolors": "none", "edgecolors": INK, "marker": marker, "zorder": 4}
        look |= {"s": 3.2 * marker_area(len(shown)), "linewidths": 0.9 if len(rows) <= 60 else 0.45}
        ax.scatter(*points[rows].T, label=f"{name} ({count})", **look)
    return rows


def draw_rows(
    ax: Axes, solution: Solution, points: Floats, shown: Indices, names: Sequence[object] = ()
) -> Indices:
    """Draw the rows by class, outlined by role. Returns those of the outlined that have slack."""
    form = solution.problem._form
    signs, own_names = groups_of(solution)
    rows, weightless = shown[form.costs[shown] > 0], shown[form.costs[shown] == 0]
    draw_classes(ax, points[rows], signs[rows], names or own_names)
    if len(weightless):
        x, y = points[weightless].T
        ax.scatter(x, y, s=marker_area(len(shown)), c=GREY, marker="x", label="weight 0")
    outlined = [
        outline(ax, points, members, shown, *style) for members, style in _by_role(solution)
    ]
    if form.loss.corner is None:  # There is no margin to fall short of.
        return shown[:0]
    return np.intersect1d(solution.support.violators, np.concatenate(outlined))


def _by_role(solution: Solution) -> list[tuple[Indices, tuple[str, str]]]:
    """The rows of each role that is outlined, with its name and marker."""
    problem, support = solution.problem, solution.support
    if isinstance(problem, OneClass | RegressionSVM):
        edge = "boundary" if isinstance(problem, OneClass) else "tube's edge"
        on_edge = np.intersect1d(support.indices, support.on_margin)
        inside = np.setdiff1d(support.indices, np.union1d(on_edge, support.violators))
        return [
            (on_edge, (f"support, on the {edge}", "o")),
            (support.violators, ("support, outside", "s")),
            (inside, ("support, inside", "p")),
        ]
    role = roles(problem._form, solution.margins, support, corner_of(solution))
    in_support = np.isin(np.arange(len(role)), support.indices)
    tests = {("misclassified", "D"): role == "misclassified"}
    tests["on the boundary", "h"] = role == "on the boundary"
    if not support.dense:  # Otherwise every row is a support vector, and to say so is idle.
        beyond = np.isin(role, ["beyond the margin", "correct"])
        tests = {
            ("support, on the margin", "o"): (role == "on the margin") & in_support,
            ("on the margin, not support", "P"): (role == "on the margin") & ~in_support,
            ("inside the margin", "s"): role == "inside the margin",
            **tests,
            ("support, beyond the margin", "p"): beyond & in_support,
        }
    return [(np.flatnonzero(test), style) for style, test in tests.items()]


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
    look |= {"arrowprops": {"arrowstyle": "-", "color": GREY, "lw": 0.6, "shrinkB": 5}}
    look |= {"textcoords": "offset points", "ha": "center", "va": "center", "size": "small"}
    labels = [
        ax.annotate("\n".join(texts), (x, y), (0, 0), zorder=6, in_layout=False, **look)
        for (x, y), texts in lines.items()
    ]
    ax.add_artist(_Spreader(labels, points[shown]))


def written(value: Any) -> str:
    """A short fraction as it is, and any other number to three digits."""
    if isinstance(value, float) or max(abs(value.numerator), value.denominator) >= 10**5:
        return f"{float(value):.3g}"
    return str(value)


class _Spreader(Artist):
    """Moves each label to the nearest clear place, as the figure is drawn and its size is known.

    Markers and labels are boxes, each held as its centre and half its size, in pixels. A label
    tries 16 directions at growing distances, and takes the first place with the least overlap.
    """

    def __init__(self, labels: list[Annotation], points: Floats) -> None:
        super().__init__()
        self.labels, self.points = labels, points

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        unit = renderer.points_to_pixels(1.0)
        angles = np.pi / 4 + np.pi / 8 * np.arange(16)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        directions /= np.abs(directions).max(axis=1, keepdims=True)  # To the edge of a square.
        centres = ax.transData.transform(self.points)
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
