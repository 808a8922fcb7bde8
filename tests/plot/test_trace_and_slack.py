"""The pictures of a trace and of one row's slack, read back from their artists."""

import numpy as np
import pytest
from helpers import SET_B, blobs
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import convexsvm as cs

B = cs.SoftSVM(*SET_B, C=1)


def drawn(function, *arguments, **options):
    ax = function(*arguments, ax=Figure().add_subplot(), **options)
    return {
        each.get_label(): each for each in ax.get_children() if isinstance(each.get_label(), str)
    }


def traced(method, **options):
    return cs.trace(B, method, convention="textbook", **options)


def test_the_bounds_meet_at_the_optimum():
    lines = drawn(cs.plot.trace, traced("smo"))
    assert lines["smo: primal"].get_ydata()[[0, -1]] == pytest.approx([4, 26 / 9])
    assert lines["smo: dual"].get_ydata()[[0, 1, -1]] == pytest.approx([0, 3 / 2, 26 / 9])


@pytest.mark.parametrize(("convention", "unit"), [("textbook", 1), ("mean", 1 / 4)])
def test_the_path_in_the_box(convention, unit):
    trace = cs.trace(B, "smo", convention=convention)
    parts = drawn(cs.plot.trace, trace, show="multipliers", rows=(0, 2))
    path = parts["smo: steps"].get_xydata()[[0, 1, 2, -1]]
    assert path / unit == pytest.approx(np.array([[0, 0], [1, 0], [1 / 2, 1 / 2], [5 / 9, 1]]))
    assert parts["their bounds"].get_bbox().bounds == (0, 0, unit, unit)


def test_the_central_path_is_strictly_inside_the_box():
    path = drawn(cs.plot.trace, traced("barrier"), show="multipliers")["barrier: central path"]
    assert 0 < path.get_xydata().min() < path.get_xydata().max() < 1


@pytest.mark.parametrize("kernel", ["linear", cs.RBF(0.1)])
def test_the_boundary_ends_as_the_bisector_of_two_far_points(kernel):
    problem = cs.SoftSVM([[1001, 1], [1003, 3]], [0, 1], C=10, kernel=kernel)
    parts = drawn(cs.plot.trace, cs.trace(problem, "smo"), show="boundary")
    assert parts["smo: step 1"].get_segments()[0].sum(axis=1) == pytest.approx(1004, abs=1e-3)


def test_one_feature_has_its_score_drawn():
    last = drawn(cs.plot.trace, traced("active_set"), show="boundary")["active_set: step 6"]
    x, f = last.get_segments()[0].T
    assert f == pytest.approx(2 * x / 3 - 1)
    assert sum(each.get_alpha() not in (None, 0.9) for each in last.axes.collections) == 6


def test_the_residuals_and_the_gap_fall():
    trace = traced("admm")
    lines = drawn(cs.plot.trace, trace, show="residuals") | drawn(cs.plot.trace, trace, show="gap")
    for name in ("primal residual", "dual residual", "optimal"):
        values = lines[f"admm: {name}"].get_ydata()
        assert values[-1] < 1e-4 < values[1]


@pytest.mark.parametrize("show", ["bounds", "gap", "boundary", "multipliers"])
@pytest.mark.parametrize("at_once", [False, True])
def test_three_traces_on_one_plot_can_be_told_apart(show, at_once):
    traces = [traced("subgradient", max_iter=50), traced("subgradient", step=0.1, max_iter=9)]
    traces.append(traced("subgradient", start=(1, 1), max_iter=3))
    ax, options = Figure().add_subplot(), {"rows": [0, 1]} if show == "multipliers" else {}
    for given in [traces] if at_once else traces:
        cs.plot.trace(given, show=show, ax=ax, **options)
    legend = ax.get_legend()
    colours = {
        text.get_text().split(":")[0]: to_hex(handle.get_color())
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True)
        if ":" in text.get_text()
    }
    assert list(colours) == ["subgradient", "subgradient, step=0.1", "subgradient (3)"]
    assert len(set(colours.values())) == 3
    assert show not in ("bounds", "gap") or ax.get_xlim()[1] >= 50


def test_traces_take_the_names_given_and_two_scales_do_not_share_axes():
    ax = cs.plot.trace({"$\\mine$": traced("smo")}, ax=Figure().add_subplot())
    assert ax.get_legend().get_texts()[0].get_text() == "$\\mine$: primal"
    ax.figure.draw_without_rendering()  # Typesetting that name would raise.
    with pytest.raises(cs.InputError, match=r"textbook scale, and cannot also show .* mean scale"):
        cs.plot.trace(cs.trace(B, "smo"), ax=ax)
    ax.clear()
    assert len(cs.plot.trace(cs.trace(B, "smo"), ax=ax).get_legend().get_texts()) == 2


def test_a_notebook_plays_one_frame_for_each_step():
    pyplot.switch_backend("agg")
    figures = pyplot.get_fignums()
    trace = cs.trace(cs.HardSVM([[0, 0], [1, 2]], [0, 1]), "active_set")
    assert cs.plot.animation(trace)._repr_html_().count("data:image/png") == len(trace.steps) == 3
    assert pyplot.get_fignums() == figures


@pytest.mark.slow
def test_a_long_animation_skips_steps_but_keeps_both_ends():
    pyplot.switch_backend("agg")
    played = cs.plot.animation(cs.trace(cs.SoftSVM(*blobs(20, 3), C=1), "subgradient"))
    frames = list(played.new_frame_seq())
    assert (frames[:3], frames[-1], len(set(frames))) == ([0, 1, 2], 1000, 40)
    played._repr_html_()


@pytest.mark.parametrize(("row", "point"), [(None, [-1 / 3, 4 / 3]), (0, [1, 0])])
def test_the_floor_of_the_feasible_slacks_is_the_hinge(row, point):
    parts = drawn(cs.plot.slack, cs.solve(B), row)
    assert parts["the cheapest"].get_xydata()[0] == pytest.approx(point)
    (region,) = parts["feasible (m, ξ)"].get_paths()
    for m in (-0.5, 0.5, 1.5):
        floor = max(0, 1 - m)
        assert region.contains_points([[m, floor + 0.01], [m, floor - 0.01]]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda t: cs.plot.trace(t.problem), "Expected the Trace"),
        (lambda t: cs.plot.trace([]), "Expected the Trace"),
        (lambda t: cs.plot.animation(t.problem), "Expected the Trace"),
        (lambda t: cs.plot.trace(t, show="residuals"), 'Only "admm"'),
        (lambda t: cs.plot.trace(t, show="boundary"), "one or two features"),
        (lambda t: cs.plot.trace(t, rows=[0, 1]), "rows is only for"),
        (lambda t: cs.plot.trace(t, show="multipliers", rows=[0, 6]), "from 0 to 5"),
        (lambda t: cs.plot.trace(t, show="multipliers", rows=1), "two different rows"),
        (lambda t: cs.plot.slack(cs.solve(t.problem), 6), "from 0 to 5"),
        (lambda t: cs.plot.slack(cs.solve(cs.HardSVM([0, 1], [0, 1]))), "draws a SoftSVM"),
    ],
)
def test_refusals(draw, message):
    with pytest.raises(cs.InputError, match=message):
        draw(cs.trace(cs.SoftSVM(*blobs(6, 3), C=1), "smo", max_iter=1))
