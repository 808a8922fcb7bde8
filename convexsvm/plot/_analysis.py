"""The results of `path`, `influence` and `compare`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from convexsvm.analysis.compare import Comparison, ComparisonRow, has_credit, summary_of
from convexsvm.analysis.influence import Influence
from convexsvm.analysis.path import Path, strength
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.pipeline.solution import Solution
from convexsvm.plot import _page, _rows

_QUANTITIES = {
    "w": "weights w",
    "alpha": "multipliers a = yα",
    "b": "intercept b",
    "objective": "objective P",
    "n_support": "support vectors",
}
_MOST_NAMED = 6
_MOST_DRAWN = 500
_MOST_BREAKPOINTS = 80
_LEAST_GAP = 1e-16


def path(
    path: Path,
    *,
    show: Literal["w", "alpha", "b", "objective", "n_support"] | None = None,
    against: Literal["lam", "C"] = "lam",
    scale: Literal["log", "linear"] = "log",
    ax: Axes | None = None,
) -> Axes:
    """Draw a regularisation path. An exact one is drawn between its breakpoints too.

    Args:
        path: What `convexsvm.path` returned.
        show: The default is "w" for the linear kernel, and "n_support" for any other. Of many
            weights or multipliers, the 6 that grow largest are named, and the 500 that grow
            largest are drawn.
        against: The horizontal axis.
        scale: That axis's. On a linear one against C, an exact path of w or α is straight between
            its breakpoints.
        ax: The Axes to draw on. The default is a new figure.
    """
    linear = _page.expect(path, Path, "the Path that path returns").problem._form.linear
    default = "w" if linear else "n_support"
    quantity = _page.choice("show", default if show is None else show, list(_QUANTITIES))
    _page.choice("against", against, ("lam", "C"))
    _page.choice("scale", scale, ("log", "linear"))
    if quantity == "w" and not linear:
        raise InputError('Only the linear kernel has an explicit w. Use show="n_support".')
    ax = _page.axes(ax)
    solutions = _solutions(path, against if scale == "linear" else None)
    exact = path.breakpoints is not None
    x = np.array([getattr(each.problem, against) for each in solutions])
    marker = "" if exact and len(x) > 1 else "."
    if quantity == "w":
        w = np.array([each.w for each in solutions])
        _draw_columns(ax, x, w, partial(_rows.feature_name, path.problem.feature_names), marker)
    elif quantity == "alpha":
        signs = [getattr(path.problem, "signs", np.sign(each.alpha)) for each in solutions]
        a = np.array([each.alpha for each in solutions]) * signs
        _draw_columns(ax, x, a, "row {}".format, marker)
        bounds = np.array([each.problem._form.multiplier_range[1].max() for each in solutions])
        if np.isfinite(bounds).all():
            ax.set_ylim(ax.get_ylim())  # The bound may rise far above every multiplier.
            ax.plot(x, bounds, color=_page.GREY, lw=5, alpha=0.3, zorder=0, label="upper bound")
    else:
        counted = quantity == "n_support"
        values = [len(each.support) if counted else getattr(each, quantity) for each in solutions]
        ax.plot(x, values, color=_page.BLUE, marker=marker)
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=counted, steps=[1, 2, 5, 10]))
    kinks = np.array([getattr(point, against) for point in path.breakpoints or ()])
    if len(kinks := kinks[(x.min() * (1 - 1e-9) <= kinks) & (kinks <= x.max() * (1 + 1e-9))]):
        name, foot = f"breakpoints ({len(kinks):,})", ax.get_xaxis_transform()
        ax.plot(kinks, [0.015] * len(kinks), "|", c=_page.INK, ms=9, transform=foot, label=name)
    ax.set_xscale(scale)
    if scale == "linear":
        ax.set_xlim(left=0)
    title = "The exact path" if exact else "The path, solved at each dot"
    if path.status != "complete":
        title += f" (status: {path.status})"
    return _page.finish(ax, "λ" if against == "lam" else "C", _QUANTITIES[quantity], title)


def _solutions(path: Path, linear_in: str | None) -> Sequence[Solution]:
    """By rising C. An exact path is sampled, since most of its pieces are curves on the page."""
    if path.breakpoints is None:
        return sorted(path, key=strength)
    kinks = np.array([point.C for point in path.breakpoints])
    Cs = path.Cs if len(path) else np.array([path.problem.C])
    low, high = Cs.min(), Cs.max()
    if not isinstance(path.solutions, tuple):  # It has no grid, so show a little of each end.
        below, above = {None: (5, 5), "C": (1000, 1.5), "lam": (1.5, 1000)}[linear_in]
        low, high = low / below, high * (above if path.status == "complete" else 1)
    lams = np.linspace(1 / high, 1 / low, 60)
    grids = {None: np.geomspace(low, high, 60), "C": np.linspace(low, high, 60), "lam": 1 / lams}
    inside = kinks[(low <= kinks) & (kinks <= high)] if len(kinks) <= _MOST_BREAKPOINTS else []
    return [path.at(C=C) for C in np.union1d(grids[linear_in], inside)]


def _draw_columns(
    ax: Axes, x: Floats, w: Floats, name_of: Callable[[int], str], marker: str
) -> None:
    """A line for each column of `w`, with names for those that grow largest."""
    order = np.argsort(-np.abs(w).max(axis=0), kind="stable")
    for place, column in enumerate(sorted(order[:_MOST_NAMED].tolist())):
        name = _page.as_label(name_of(column))
        ax.plot(x, w[:, column], marker=marker, label=name, **_page.series_style(place))
    if len(others := order[_MOST_NAMED:_MOST_DRAWN]):
        rest = len(order) - _MOST_NAMED
        name = f"{len(others):,} of the other {rest:,}" if len(others) < rest else f"{rest} more"
        curves = [np.column_stack([x, w[:, column]]) for column in others]
        ax.add_collection(LineCollection(curves, colors=_page.GREY, lw=0.5, zorder=1, label=name))


def influence(ranking: Influence, *, ax: Axes | None = None) -> Axes:
    """Draw how a score changes without each of its most influential rows, and the estimates.

    Args:
        ranking: What `convexsvm.influence` returned.
        ax: The Axes to draw on. The default is a new figure.
    """
    _page.expect(ranking, Influence, "the result of convexsvm.influence")
    ax = _page.axes(ax)
    places = np.arange(len(ranking.rows))
    for bar in ax.barh(places, ranking.changes, 0.6, color=_page.SKY)[:1]:
        bar.set_label("exact change")
    ax.plot(ranking.estimates[ranking.rows], places, "D", color=_page.INK, label="estimate")
    ax.axvline(0, color=_page.INK, lw=0.8)
    ax.use_sticky_edges = False
    names = [
        f"row {row}, {role}" + "\n(no optimum without it)" * bool(np.isnan(change))
        for row, role, change in zip(ranking.rows, ranking.roles, ranking.changes, strict=True)
    ]
    ax.set_yticks(places, names)
    ax.yaxis.set_inverted(True)
    return _page.finish(ax, "change in the score", "removed", f"The score is {ranking.score:.4g}")


def comparison(
    comparison: Comparison, *, show: Literal["gap", "time"] = "gap", ax: Axes | None = None
) -> Axes:
    """Draw each method's proven relative gap, before and after refinement.

    A solver that missed the optimum is drawn only where it stopped.

    Args:
        comparison: What `compare` returned.
        show: "gap" lists the methods, with their status. "time" draws the gap against seconds.
        ax: The Axes to draw on. The default is a new figure.
    """
    rows = _page.expect(comparison, Comparison, "the Comparison that compare returns").rows
    draw = _list_gaps if _page.choice("show", show, ("gap", "time")) == "gap" else _gaps_in_time
    ax = _page.axes(ax)
    draw(ax, rows)
    axis = f"proven relative gap, or {_LEAST_GAP:g} if smaller"
    labels = (axis, "method") if show == "gap" else ("seconds", axis)
    return _page.finish(ax, *labels, summary_of(comparison).removesuffix("."))


def _list_gaps(ax: Axes, rows: Sequence[ComparisonRow]) -> None:
    places = np.arange(len(rows))
    raw, refined = np.array([_gaps(row) for row in rows]).T
    ax.set(xscale="log", xlim=(_LEAST_GAP / 5, 5 * np.nanmax([1.0, *raw, *refined])))
    ax.hlines(places, raw, refined, color=_page.GREY, linewidth=1, zorder=1)
    ax.plot(raw, places, "o", c=_page.VERMILION, mfc="w", ms=11, label="as the solver left it")
    ax.plot(refined, places, "D", c=_page.BLUE, ms=5.5, label="after refinement")
    for place in places[np.isnan(raw) & np.isnan(refined)]:
        ax.text(1e-8, place, "no certificate", ha="center", va="center", color=_page.INK)
    names = [
        f"{_method(row)}\n{row.status}" + ("" if row.time is None else f", {row.time:.3f} s")
        for row in rows
    ]
    ax.set_yticks(places, names, fontsize="small")
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.grid(axis="x", linewidth=0.4)
    ax.set_axisbelow(True)


def _gaps_in_time(ax: Axes, rows: Sequence[ComparisonRow]) -> None:
    """A hollow marker where each solver stopped, and a line on to where refinement did."""
    for place, row in enumerate(rows):
        style = _page.series_style(place)
        raw, refined = _gaps(row)
        if row.time is None or np.isnan([raw, refined]).all():
            ax.plot([], [], " ", label=f"{_method(row)}: {row.status}, no bound")
            continue
        history = row.solution.raw.history if row.solution else None
        stopped = sum(filter(None, [row.build_time, row.compile_time, row.solve_time]))
        seconds, gaps = [stopped, row.time], [raw, refined]
        if history is not None:  # The subgradient method proves a gap at each checkpoint.
            with np.errstate(all="ignore"):
                relative = (history.objective - history.lower_bound) / np.abs(history.objective)
            seconds = list(history.seconds * stopped / history.seconds[-1])  # The median's pace.
            gaps = [_on_the_axis(gap) for gap in relative]
        label = _method(row) + ("" if has_credit(row) else f": {row.status}")
        # The six colours repeat, so each six rows have a marker of their own.
        style |= {"marker": "os^v<>"[place // 6 % 6], "markevery": [0 if history is None else -1]}
        ax.plot(seconds, gaps, label=label, mfc="w", ms=7, **style)
        ax.plot(row.time, refined, "D", c=style["color"], ms=5)
    drawn = [gap for row in rows for gap in _gaps(row) if not math.isnan(gap)]
    if not drawn:
        ax.set_xlim(1e-3, 1.0)
    ax.set(ylim=(_LEAST_GAP / 5, 5 * max([1.0, *drawn])), xscale="log", yscale="log")
    ax.grid(linewidth=0.4)
    ax.plot([], [], "o", c=_page.INK, mfc="w", ms=7, label="as the solver left it")
    ax.plot([], [], "D", c=_page.INK, ms=5, label="after refinement")


def _gaps(row: ComparisonRow) -> tuple[float, float]:
    """The gaps before and after refinement. The second is no credit to a solver that missed."""
    return _on_the_axis(row.raw_gap), _on_the_axis(None if row.status == "missed" else row.gap)


def _on_the_axis(gap: float | None) -> float:
    return max(gap, _LEAST_GAP) if gap is not None and math.isfinite(gap) else math.nan


def _method(row: ComparisonRow) -> str:
    name = row.form if row.solver in (row.form, "-") else f"{row.form} ({row.solver})"
    return f"{name} = {row.same_program_as}" if row.same_program_as else name
