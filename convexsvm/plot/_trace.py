"""A textbook method's steps: its bounds, its moving boundary, and its path in the dual's box."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.plot import _points, _projection, _style
from convexsvm.plot._field import Field, draw_field
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.svm import Problem, form_of
from convexsvm.textbook.record import Step, Trace

_MOST_EARLIER = 12  # Boundaries behind the last one.
_MOST_FRAMES = 40
_LONG = 60  # Beyond so many steps there are no markers, and the bounds need a logarithmic axis.
_GRID = 80


def trace(
    trace: Trace,
    *,
    show: Literal["bounds", "gap", "residuals", "boundary", "multipliers"] = "bounds",
    rows: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the steps of a textbook method.

    Args:
        trace: What `cs.trace` returned.
        show: The two "bounds" against the steps; their relative "gap", or ADMM's "residuals", on a
            logarithmic axis; the "boundary" as it moves, for one or two features; or the path of
            two rows' "multipliers" in their box. For the barrier method that is the central path.
        rows: The two rows for "multipliers". The default is the two that travel farthest.
        ax: The Axes to draw on. The default is a new figure.

    Returns:
        The Axes.
    """
    _style.expect(trace, Trace, "the Trace that trace returns")
    _style.choice("show", show, list(_VIEWS))
    if rows is not None and show != "multipliers":
        raise InputError(f'rows is only for show="multipliers", and not for {show!r}.')
    if show == "residuals" and trace.method != "admm":
        raise InputError(f'Only "admm" has residuals. For {trace.method!r}, use show="gap".')
    if show == "boundary" and not _projection.fits_the_page(trace.problem):
        raise InputError('show="boundary" needs one or two features. Use show="multipliers".')
    options = {} if rows is None else {"rows": _two_rows(rows, trace.problem.n_samples)}
    ax = _style.axes(ax)
    _style.legend(ax, _VIEWS[show](ax, trace, len(trace.steps), **options))
    return ax


class _Animation(FuncAnimation):
    """One that a notebook plays, whatever matplotlib's settings are."""

    def _repr_html_(self) -> str:
        from matplotlib import pyplot

        pyplot.close(self._fig)  # type: ignore[attr-defined]  # Or a still would follow it.
        return self.to_jshtml(default_mode="once")


def animation(trace: Trace) -> FuncAnimation:
    """Play a trace: its boundary if that can be drawn, its multipliers, and its bounds.

    It has at most 40 frames, which skip more steps as the method goes on. It plays as the last
    value of a notebook's cell. In a script, keep it in a variable and call `pyplot.show()`, or
    call its `save("steps.gif")`.

    Args:
        trace: What `cs.trace` returned.

    Returns:
        matplotlib's animation, on a new pyplot figure.
    """
    from matplotlib import pyplot

    _style.expect(trace, Trace, "the Trace that trace returns")
    views = ["boundary"] * _projection.fits_the_page(trace.problem) + ["multipliers", "bounds"]
    figure, axes = pyplot.subplots(1, len(views), figsize=(3.8 * len(views), 3.9), dpi=80)
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.13, top=0.83, wspace=0.3)

    def draw(number: int) -> list[Artist]:
        for ax, view in zip(axes, views, strict=True):
            ax.clear()
            entries = _VIEWS[view](ax, trace, number + 1)
        _style.fill_legend(axes[-1], entries, loc="lower right", fontsize="small")
        figure.suptitle(f"Step {number}: {trace.steps[number].note}")
        return []

    return _Animation(figure, draw, _spread(len(trace.steps), _MOST_FRAMES), interval=500)


def _spread(count: int, most: int) -> list[int]:
    """At most so many numbers from 0 to count − 1, with the ends, and closest at the start."""
    if count <= most:
        return list(range(count))
    skipped = np.geomspace(1, count - most + 1, most).round().astype(int) - 1
    return list(map(int, np.arange(most) + skipped))


# Each view draws the first `count` steps, within limits that suit the whole trace.


def _against_steps(ax: Axes, trace: Trace, count: int, series: dict[str, Any]) -> list[Artist]:
    marker = "o" if len(trace.steps) <= _LONG else ""
    ax.set_xlim(-0.02 * len(trace.steps), 1.02 * max(len(trace.steps) - 1, 1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return [
        ax.plot(values[:count], marker=marker, ms=3.5, label=name, **_style.series_style(k))[0]
        for k, (name, values) in enumerate(series.items())
    ]


def _bounds(ax: Axes, trace: Trace, count: int) -> list[Artist]:
    dual, primal = np.array([[step.dual, step.primal] for step in trace.steps]).T
    entries = _against_steps(ax, trace, count, {"dual": dual, "primal": primal})
    if len(trace.steps) > _LONG:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(left=0)
    # The first steps can dwarf the rest, and a negative lower bound says nothing.
    upper = primal[np.isfinite(primal)] if np.isfinite(primal).any() else dual
    top = 1.08 * max(min(upper.max(), 3 * upper.min()), dual.max()) or 1.0
    ax.set_ylim(-0.03 * top, top)
    _style.label(ax, "step", "objective", f"{trace.method}: dual ≤ optimum ≤ primal")
    return entries[::-1]


def _gap(ax: Axes, trace: Trace, count: int) -> list[Artist]:
    gaps = [step.gap for step in trace.steps]
    ax.set_yscale("log" if np.isfinite(gaps).any() else "linear")
    _style.label(ax, "step", "proven relative gap", f"{trace.method}: {trace.status}")
    return _against_steps(ax, trace, count, {trace.method: gaps})


def _residuals(ax: Axes, trace: Trace, count: int) -> list[Artist]:
    names = "primal residual", "dual residual"
    series = {name: [step.details.get(name) or np.nan for step in trace.steps] for name in names}
    ax.set_yscale("log" if np.isfinite(list(series.values())).any() else "linear")
    _style.label(ax, "step", "length of the residual", f"admm: {trace.status}")
    return _against_steps(ax, trace, count, series)


def _scores(problem: Problem, step: Step, points: Floats) -> Floats:
    form = form_of(problem)
    centred = points if form.linear else points - form.centre
    return Classifier(step.coefficients, step.b).scores(form, centred)


def _boundary(ax: Axes, trace: Trace, count: int) -> list[Artist]:
    problem, view = trace.problem, _projection.as_given(trace.problem)
    steps = [trace.steps[k] for k in _spread(count, _MOST_EARLIER + 1)]
    points, y_label = view.points, view.y_label
    if problem.n_features == 1:  # Each row stands at the score that would put it on the margin.
        points, y_label = np.column_stack([points[:, 0], problem.signs]), "score f(x)"
        limits = _points.frame(ax, np.vstack([points, points * [1, 2]]), lengths=False)
        xs = np.linspace(*limits[0], 5 * _GRID)
        curves = [[np.column_stack([xs, _scores(problem, step, xs[:, None])])] for step in steps]
        ax.axhline(0.0, color=_style.GREY, linewidth=0.5)
        entries: list[Artist] = [*ax.plot(*curves[-1][0].T, c=_style.INK, zorder=3, label="f(x)")]
    else:
        xs, ys = (np.linspace(*ends, _GRID) for ends in _points.frame(ax, points, lengths=True))
        grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
        fields = [Field(xs, ys, _scores(problem, each, grid).reshape(_GRID, -1)) for each in steps]
        curves = [field.curves(0.0) for field in fields]
        entries = draw_field(ax, fields[-1], 1.0)
    shades = np.linspace(0.2, 0.8, len(steps))
    earlier = [
        (curve, (_style.GREEN, shades[k])) for k, its in enumerate(curves[:-1]) for curve in its
    ]
    if earlier:
        segments, colours = zip(*earlier, strict=True)
        lines = LineCollection(segments, colors=colours, linewidths=1, label="earlier steps")
        entries.append(ax.add_collection(lines, autolim=False))
    _style.label(ax, view.x_label, y_label, f"{trace.method}: the model at step {count - 1}")
    area = _points.marker_area(len(points))
    return _points.draw_classes(ax, points, problem.signs, problem.classes.tolist(), area) + entries


def _two_rows(rows: Any, n: int) -> list[int]:
    given = list(rows) if np.ndim(rows) == 1 else []
    chosen = [checks.count("A row", row, least=0) for row in given]
    if not len(chosen) == len(set(chosen)) == 2 or max(chosen) >= n:
        raise InputError(f"rows must be two different rows from 0 to {n - 1}, not {rows!r}.")
    return chosen


def _multipliers(ax: Axes, trace: Trace, count: int, rows: list[int] | None = None) -> list[Artist]:
    a = trace.problem.signs * np.array([step.alpha for step in trace.steps])
    first = 0
    if trace.method == "barrier":  # The steps that have no t are not on the central path.
        first = sum("t" not in step.details for step in trace.steps)
    travelled = np.abs(np.diff(a[first:], axis=0)).sum(axis=0)
    rows = rows or sorted(np.argsort(-travelled, kind="stable")[:2].tolist())
    first = min(first, count - 1)
    path, costs = a[first:, rows], form_of(trace.problem).costs[rows]
    reach = np.maximum(path.max(axis=0), 0.0)
    reach = np.where(reach > 0, reach, 1.0)
    sides = np.where(costs <= 4 * reach, costs, 4 * reach)  # A far ceiling is off the page.
    right, top = 1.08 * np.maximum(reach, np.where(sides == costs, costs, 0.0))
    ax.set(xlim=(-0.07 * right, right), ylim=(-0.07 * top, top))
    box = Rectangle((0, 0), *sides, facecolor=(_style.SKY, 0.15), edgecolor=_style.GREY)
    box.set_label("a ≥ 0" if np.isinf(costs).any() else "0 ≤ a ≤ C")
    x, y = path[: count - first].T
    name = "central path" if trace.method == "barrier" else "steps"
    marker = "o" if len(path) <= _LONG else ""
    entries = [
        ax.add_patch(box),
        *ax.plot(x, y, color=_style.BLUE, marker=marker, ms=3.5, linewidth=1, label=name),
        *ax.plot(x[-1], y[-1], "*", color=_style.VERMILION, ms=13, label=f"step {count - 1}"),
    ]
    labels = (f"multiplier of row {row}" for row in rows)
    _style.label(ax, next(labels), next(labels), f"{trace.method}: two of the multipliers")
    return entries


_VIEWS: dict[str, Callable[..., list[Artist]]] = {
    "bounds": _bounds,
    "gap": _gap,
    "residuals": _residuals,
    "boundary": _boundary,
    "multipliers": _multipliers,
}
