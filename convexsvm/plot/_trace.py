"""A method's steps: its bounds, its moving boundary, and its path in the dual's box."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from convexsvm.analysis.cross_check import CrossCheck
from convexsvm.api import solve
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _page, _rows
from convexsvm.plot._page import COARSE, DASHED, NOWHERE, Field, draw_curves
from convexsvm.problem import checks
from convexsvm.problem.classifier import Classifier
from convexsvm.programs.catalogue import Scale
from convexsvm.teaching.trace import Step, Trace

_MOST_EARLIER = 12  # Boundaries behind the last one.
_MOST_FRAMES = 40
_LONG = 60  # Beyond so many steps there are no markers, and the bounds need a logarithmic axis.
# The runs on some Axes: for each name, what it measures. The key is the Axes' title, which
# matplotlib replaces when they are cleared.
_RUNS: WeakKeyDictionary[Artist, dict[str, str]] = WeakKeyDictionary()

_Titles = tuple[str, str, str]
"""Those of the two axes and of the picture."""


def trace(
    trace: Trace | Sequence[Trace] | Mapping[str, Trace],
    *,
    show: Literal["bounds", "gap", "residuals", "boundary", "multipliers"] = "bounds",
    rows: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the steps of textbook methods, each in its own colour.

    Args:
        trace: What `cs.trace` returned, or a list of those, or a dict of them by the names to show.
        show: The two "bounds" against the steps; their relative "gap", or ADMM's "residuals", on a
            logarithmic axis; the "boundary" as it moves, for one or two features; or the path of
            two rows' "multipliers" in their box. For the barrier method that is the central path.
        rows: The two rows for "multipliers". The default is the two that travel farthest.
        ax: The Axes to draw on. Traces that are there stay. The default is a new figure.
    """
    given: Any = list(trace.values()) if isinstance(trace, Mapping) else trace
    traces: Sequence[Any] = given if isinstance(given, list | tuple) and given else [given]
    _page.choice("show", show, list(_VIEWS))
    if rows is not None and show != "multipliers":
        raise InputError(f'rows is only for show="multipliers", and not for {show!r}.')
    for each in traces:
        _page.expect(each, Trace, "the Trace that trace returns")
        if show == "residuals" and each.method != "admm":
            raise InputError(f'Only "admm" has residuals. For {each.method!r}, use show="gap".')
        if show == "boundary" and not _rows.fits_the_page(each.problem):
            raise InputError('show="boundary" needs one or two features. Use show="multipliers".')
    options, quantity = {}, f"the {show}"
    if show == "multipliers":
        fewest = min(each.problem.n_samples for each in traces)
        options["rows"] = _two_rows(_farthest(traces[0]) if rows is None else rows, fewest)
        quantity += f" of rows={options['rows']}"
    names = list(trace) if isinstance(trace, Mapping) else [each.name for each in traces]
    ax = _page.axes(ax)
    for name, each in zip(names, traces, strict=True):
        scale = "" if show in ("gap", "boundary") else f" on the {each.convention} scale"
        pen = _Pen.after_others(ax, name, quantity + scale)
        _page.finish(ax, *_VIEWS[show](pen, each, len(each.steps), **options))
    return ax


def convergence(
    run: Trace | Solution | CrossCheck,
    *,
    show: Literal["objective", "error"] = "objective",
    ax: Axes | None = None,
) -> Axes:
    """Draw a run's bounds as `trace` does, beside the exact optimum, which is solved for.

    Args:
        run: What `trace`, `cross_check` or `solve(problem, solver="subgradient")` returned.
        show: The "objective" itself, or its "error" on a logarithmic axis, which shows the rate.
        ax: The Axes to draw on. Runs that are there stay. The default is a new figure.
    """
    _page.choice("show", show, ("objective", "error"))
    run = run.subgradient if isinstance(run, CrossCheck) else run
    if isinstance(run, Trace):
        name, scale, bounds = run.name, _scale(run), _bounds_of(run)
    elif history := _page.expect(run, Solution, "a Trace, Solution or CrossCheck").raw.history:
        name, scale = "subgradient", Scale("mean", 1.0)
        bounds = np.array([history.iteration, history.objective, history.lower_bound])
    else:
        raise InputError(
            f"This solution is from {run.raw.solver}, which keeps no history. "
            'Draw a trace, solve(problem, solver="subgradient") or cross_check(solution).'
        )
    ax, exact = _page.axes(ax), solve(run.problem)
    best = scale.from_mean(exact.objective)
    target = "exact optimum" if exact.status == "optimal" else f"best objective ({exact.status})"
    quantity = f"{'bounds' if show == 'objective' else show} on the {scale.convention} scale"
    pen = _Pen.after_others(ax, name, f"the {quantity}")
    if show == "error":
        errors = {"primal": bounds[1] - best, "dual": best - bounds[2]}
        pen.logarithmic_curves(bounds[0], errors)
        pen.step_axis(bounds[0, -1], logarithmic=True)
    else:
        _draw_bounds(pen, bounds, None, best)
        ax.axhline(best, color=_page.INK, lw=1.2, label="" if pen.position else target)
    return _page.finish(ax, "step", quantity, f"The {target} is {best:.6g}")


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

    _page.expect(trace, Trace, "the Trace that trace returns")
    views = ["boundary"] * _rows.fits_the_page(trace.problem) + ["multipliers", "bounds"]
    figure, axes = pyplot.subplots(1, len(views), figsize=(3.8 * len(views), 3.9), dpi=80)
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.13, top=0.83, wspace=0.3)

    def draw(number: int) -> list[Artist]:
        for ax, view in zip(axes, views, strict=True):
            ax.clear()
            _page.set_titles(ax, *_VIEWS[view](_Pen(ax, trace.name, 0), trace, number + 1))
        _page.legend(axes[-1], loc="lower right", fontsize="small")
        figure.suptitle(f"Step {number}: {trace.steps[number].note}")
        return []

    return _Animation(figure, draw, _spread(len(trace.steps), _MOST_FRAMES), interval=500)


def _spread(count: int, most: int) -> list[int]:
    """At most so many numbers from 0 to count − 1, with the ends, and closest at the start."""
    if count <= most:
        return list(range(count))
    skipped = np.geomspace(1, count - most + 1, most).round().astype(int) - 1
    return list(map(int, np.arange(most) + skipped))


class _Pen(NamedTuple):
    """Draws one run on Axes that hold `position` others, and keeps those in view."""

    ax: Axes
    name: str
    position: int

    @classmethod
    def after_others(cls, ax: Axes, name: object, quantity: str) -> _Pen:
        """The pen for one more run. One that measures something else is refused."""
        runs, label = _RUNS.setdefault(ax.title, {}), _page.as_label(name)
        if others := set(runs.values()) - {quantity}:
            raise InputError(f"These Axes show {others.pop()}, and cannot also show {quantity}.")
        pen = cls(ax, f"{label} ({len(runs) + 1})" if label in runs else label, len(runs))
        runs[pen.name] = quantity
        return pen

    def look(self, count: int) -> dict[str, Any]:
        """The style of a line of so many points."""
        marker = "os^vDP"[self.position % 6] if count <= _LONG else ""
        return _page.series_style(self.position) | {"marker": marker, "ms": 3.5}

    def limit(self, axis: str, low: float, high: float) -> None:
        ends = [low, high, *(getattr(self.ax, f"get_{axis}lim")() if self.position else ())]
        self.ax.set(**{f"{axis}lim": (min(ends), max(ends))})

    def step_axis(self, last: float, logarithmic: bool) -> None:
        self.limit("x", -0.02 * last, 1.02 * max(last, 1))
        if logarithmic and last > _LONG:
            self.ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        if self.ax.get_xscale() == "linear":
            self.ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            self.ax.set_xlim(left=0)

    def curves(self, steps: Floats, series: dict[str, Any], count: int | None = None) -> None:
        """One or two quantities against the first `count` steps. Of two, the second is dashed."""
        dashes: list[dict[str, Any]] = [{"linestyle": "-"}, {"linestyle": "--", "mfc": "white"}]
        for place, (name, values) in enumerate(series.items()):
            look = self.look(len(steps)) | (dashes[place] if len(series) > 1 else {})
            self.ax.plot(steps[:count], values[:count], label=f"{self.name}: {name}", **look)

    def logarithmic_curves(self, steps: Floats, series: dict[str, Any]) -> None:
        """The same on a logarithmic axis, where a value that is not positive leaves a gap."""
        series = {name: np.where(np.greater(y, 0), y, np.nan) for name, y in series.items()}
        self.step_axis(steps[-1], logarithmic=False)
        if np.isfinite(list(series.values())).any():
            self.ax.set_yscale("log")
        self.curves(steps, series)


def _scale(trace: Trace) -> Scale:
    return Scale(trace.convention, trace.problem._form.scale)


def _bounds_of(trace: Trace) -> Floats:
    return np.array([[step.number, step.primal, step.dual] for step in trace.steps]).T


def _draw_bounds(pen: _Pen, bounds: Floats, count: int | None, best: float) -> None:
    """The first steps can dwarf the rest, so the limits are set by `best`, near the optimum."""
    steps, primal, dual = bounds
    pen.step_axis(steps[-1], logarithmic=True)
    finite = primal[np.isfinite(primal)]
    top = 1.08 * max(min(finite.max(initial=best), 3 * finite.min(initial=np.inf)), best) or 1.0
    pen.limit("y", *((2 * best, -best) if best < 0 else (-0.03 * top, top)))  # For a ν problem.
    pen.curves(steps, {"primal": primal, "dual": dual}, count)


# Each view draws a trace, within limits that suit the whole of it. Those that `animation` plays
# draw only its first `count` steps.


def _bounds(pen: _Pen, trace: Trace, count: int) -> _Titles:
    bounds = _bounds_of(trace)
    _draw_bounds(pen, bounds, count, max(bounds[2].max(), 0.0))
    return "step", f"{trace.convention} objective", "dual ≤ optimum ≤ primal"


def _gap(pen: _Pen, trace: Trace, count: int) -> _Titles:
    pen.logarithmic_curves(_bounds_of(trace)[0], {trace.status: [step.gap for step in trace.steps]})
    return "step", "(primal − dual)/primal", "The proven relative gap"


def _residuals(pen: _Pen, trace: Trace, count: int) -> _Titles:
    names = "primal residual", "dual residual"
    series = {name: [step.details.get(name, 0) for step in trace.steps] for name in names}
    pen.logarithmic_curves(_bounds_of(trace)[0], series)
    return "step", "length of the residual", "ADMM's residuals"


def _boundary(pen: _Pen, trace: Trace, count: int) -> _Titles:
    ax, problem, form = pen.ax, trace.problem, trace.problem._form
    points, x_label, y_label = _rows.as_given(problem.X, problem.feature_names)
    if form.d == 1:  # Each row stands at the score that would put it on the margin.
        points, y_label = np.column_stack([points[:, 0], problem.signs]), "score f(x)"
        ax.axhline(0.0, color=_page.GREY, linewidth=0.5)
    _page.frame(
        ax, points if form.d == 2 else np.vstack([points, points * [1, 2]]), lengths=form.d == 2
    )

    def curves(step: Step, *levels: float) -> list[Floats]:
        model = Classifier(step.coefficients, step.b)
        centre = 0.0 if form.linear else form.centre  # A trace's w is for the rows as given.
        field = Field.of(ax, lambda grid: model.scores(form, grid[:, : form.d] - centre), COARSE)
        if form.d == 1:  # The score itself stands for the boundary, and there are no margins.
            return [np.column_stack([field.xs, field.scores[0]])] if 0 in levels else []
        return field.curves(*levels)

    colour = _page.series_style(pen.position + 2)["color"]  # The classes have the first two.
    numbers = _spread(count, _MOST_EARLIER + 1)
    for number, shade in zip(numbers[:-1], np.linspace(0.15, 0.6, len(numbers)), strict=False):
        draw_curves(ax, curves(trace.steps[number], 0), color=colour, alpha=shade, lw=1)
    last, name = trace.steps[count - 1], f"{pen.name}: step {count - 1}"
    draw_curves(ax, curves(last, -1, 1), color=colour, **DASHED)
    draw_curves(ax, curves(last, 0) or [NOWHERE], name, color=colour, lw=2.2)
    if not pen.position:
        _rows.draw_classes(ax, points, problem.signs, problem.classes.tolist())
    return x_label, y_label, "The model, with earlier steps paler"


def _two_rows(rows: Any, n: int) -> list[int]:
    given = list(rows) if np.ndim(rows) == 1 else []
    chosen = [checks.count("A row", row, least=0) for row in given]
    if not len(chosen) == len(set(chosen)) == 2 or max(chosen) >= n:
        raise InputError(f"rows must be two different rows from 0 to {n - 1}, not {rows!r}.")
    return chosen


def _path_of(trace: Trace) -> tuple[Floats, int]:
    """Each step's multipliers, and the first step to draw. The central path's steps have a t."""
    skipped = sum("t" not in step.details for step in trace.steps) * (trace.method == "barrier")
    return np.array([step.multipliers for step in trace.steps]), skipped


def _farthest(trace: Trace) -> list[int]:
    multipliers, first = _path_of(trace)
    travelled = np.abs(np.diff(multipliers[first:], axis=0)).sum(axis=0)
    return sorted(np.argsort(-travelled, kind="stable")[:2].tolist())


def _multipliers(pen: _Pen, trace: Trace, count: int, rows: Any = None) -> _Titles:
    ax, scale, rows = pen.ax, _scale(trace), rows or _farthest(trace)
    multipliers, first = _path_of(trace)
    first = min(first, count - 1)
    path = multipliers[first:, rows]
    bounds = scale.from_textbook(trace.problem._form.costs[rows])
    reach = np.where(path.max(axis=0) > 0, path.max(axis=0), 1.0)
    near = bounds <= 4 * reach  # A far ceiling is off the page.
    for axis, end in zip("xy", np.where(near, np.maximum(bounds, reach), reach), strict=True):
        pen.limit(axis, -0.07 * end, 1.08 * end)
    x, y = path[: count - first].T
    look, name = pen.look(len(path)), "central path" if trace.method == "barrier" else "steps"
    ax.plot(x, y, linewidth=1, label=f"{pen.name}: {name}", **look)
    ax.plot(x[-1], y[-1], "*", color=look["color"], ms=13)
    if not pen.position:
        shade: dict[str, Any] = {"fc": _page.tint(_page.SKY, 0.15), "ec": _page.GREY}
        sides = np.minimum(bounds, 1e3 * reach)
        ax.add_patch(Rectangle((0, 0), *sides, label="their bounds", **shade))
    x_label, y_label = (f"multiplier {scale.multiplier} of row {row}" for row in rows)
    return x_label, y_label, "Two multipliers, with a star at the last step"


_VIEWS: dict[str, Callable[..., _Titles]] = {
    "bounds": _bounds,
    "gap": _gap,
    "residuals": _residuals,
    "boundary": _boundary,
    "multipliers": _multipliers,
}
