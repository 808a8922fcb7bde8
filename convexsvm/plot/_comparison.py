"""How near the methods of a comparison come to the optimum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from convexsvm.analysis.compare import Comparison, ComparisonRow, has_credit, summary_of
from convexsvm.plot import _style

_LEAST_GAP = 1e-16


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
    rows = _style.expect(comparison, Comparison, "the Comparison that compare returns").rows
    draw = _list_gaps if _style.choice("show", show, ("gap", "time")) == "gap" else _gaps_in_time
    ax = _style.axes(ax)
    entries = draw(ax, rows)
    axis = f"proven relative gap, or {_LEAST_GAP:g} if smaller"
    labels = (axis, "method") if show == "gap" else ("seconds", axis)
    _style.label(ax, *labels, summary_of(comparison).removesuffix("."))
    _style.legend(ax, entries)
    return ax


def _list_gaps(ax: Axes, rows: Sequence[ComparisonRow]) -> list[Artist]:
    places = np.arange(len(rows))
    raw, refined = np.array([_gaps(row) for row in rows]).T
    ax.set(xscale="log", xlim=(_LEAST_GAP / 5, 5 * np.nanmax([1.0, *raw, *refined])))
    ax.hlines(places, raw, refined, color=_style.GREY, linewidth=1, zorder=1)
    entries: list[Artist] = [
        *ax.plot(
            raw, places, "o", c=_style.VERMILION, mfc="w", ms=11, label="as the solver left it"
        ),
        *ax.plot(refined, places, "D", c=_style.BLUE, ms=5.5, label="after refinement"),
    ]
    for place in places[np.isnan(raw) & np.isnan(refined)]:
        ax.text(1e-8, place, "no certificate", ha="center", va="center", color=_style.INK)
    ax.set_yticks(places, [_describe(row) for row in rows], fontsize="small")
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.grid(axis="x", linewidth=0.4)
    ax.set_axisbelow(True)
    return entries


def _gaps_in_time(ax: Axes, rows: Sequence[ComparisonRow]) -> list[Artist]:
    """A hollow marker where each solver stopped, and a line on to where refinement did."""
    entries: list[Artist] = []
    for place, row in enumerate(rows):
        style = _style.series_style(place)
        raw, refined = _gaps(row)
        if row.time is None or np.isnan([raw, refined]).all():
            entries += ax.plot([], [], " ", label=f"{_method(row)}: {row.status}, no bound")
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
        entries += ax.plot(seconds, gaps, label=label, mfc="w", ms=7, **style)
        ax.plot(row.time, refined, "D", c=style["color"], ms=5)
    drawn = [gap for row in rows for gap in _gaps(row) if not math.isnan(gap)]
    if not drawn:
        ax.set_xlim(1e-3, 1.0)
    ax.set(ylim=(_LEAST_GAP / 5, 5 * max([1.0, *drawn])), xscale="log", yscale="log")
    ax.grid(linewidth=0.4)
    entries += ax.plot([], [], "o", c=_style.INK, mfc="w", ms=7, label="as the solver left it")
    return [*entries, *ax.plot([], [], "D", c=_style.INK, ms=5, label="after refinement")]


def _gaps(row: ComparisonRow) -> tuple[float, float]:
    """The gaps before and after refinement. The second is no credit to a solver that missed."""
    return _on_the_axis(row.raw_gap), _on_the_axis(None if row.status == "missed" else row.gap)


def _on_the_axis(gap: float | None) -> float:
    return max(gap, _LEAST_GAP) if gap is not None and math.isfinite(gap) else math.nan


def _method(row: ComparisonRow) -> str:
    name = row.form if row.solver in (row.form, "-") else f"{row.form} ({row.solver})"
    return f"{name} = {row.same_program_as}" if row.same_program_as else name


def _describe(row: ComparisonRow) -> str:
    return f"{_method(row)}\n{row.status}" + ("" if row.time is None else f", {row.time:.3f} s")
