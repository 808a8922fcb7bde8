"""Each lesson runs unanswered, its prose is true, and its exercises take the right answers only."""

import contextlib
import functools
import io
import runpy
from fractions import Fraction as F
from math import log, sqrt
from types import SimpleNamespace
from unittest import mock

import jupytext
import numpy as np
import pytest
from helpers import ROOT
from matplotlib import pyplot

import convexsvm as cs

pytestmark = pytest.mark.slow

LESSONS = sorted((ROOT / "examples" / "lessons").glob("*.py"))

# Derived by hand, in the order of each lesson's exercises.
ANSWERS = {
    1: [
        {"w": F(1, 2), "b": F(-3, 2), "geometric_margin": 2},
        {"w": [F(2, 3), F(1, 3)], "b": -1, "objective": F(5, 18)},
        {"w": [F(1, 15), F(1, 30)], "b": -1},
    ],
    2: [
        {"witness": [F(3, 5), 1, F(2, 5)]},
        {"witness": [F(2, 3), F(1, 3), F(1, 2), F(1, 2)]},
        {"witness": [F(1, 2), 1, F(1, 2), 0]},
        {"w": [F(-5, 3), F(1, 3)], "b": 1},
    ],
    3: [
        {"w": F(1, 5), "b": 0, "slack": [1, F(3, 5)], "objective": F(9, 50)},
        {"w": 1, "b": -1, "slack": [0, 0]},
        {"w": F(1, 2), "slack": [0, F(3, 2), F(3, 2), 0], "objective": F(25, 8)},
    ],
    4: [
        {"alpha": [F(5, 18), F(2, 9), F(1, 18)]},
        {"alpha": [F(5, 8), 1, 1, F(5, 8)]},
        {"w": 1, "alpha": [F(1, 2), 0, F(1, 6), F(1, 3)]},
    ],
    5: [
        {"w": [1, 0], "support": [0, 3]},
        {"support": [0, 1, 2, 4, 5, 6]},
        {"support": [1, 3]},
    ],
    6: [
        {"alpha": [F(1, 8)] * 4, "b": 0, "objective": F(1, 4)},
        {"alpha": [2, 2], "geometric_margin": F(1, 2)},
        {"alpha": [F(1, 2), F(1, 2)], "b": F(-1, 2)},
    ],
    7: [
        {"w": F(3, 2)},
        {"w": F(3, 4), "alpha": [F(1, 4), F(1, 4)]},
        {"w": 0, "b": -1, "objective": 4},
    ],
    8: [
        {"w": F(4, 5), "objective": F(2, 5)},
        {"w": 1, "objective": F(2, 5)},
        {"w": log(2), "objective": F(4, 5)},
        {"w": log(4)},
    ],
    9: [
        {"w": 1, "b": -1, "geometric_margin": 1},
        {"b": -1 - log(2) / 4},
        {"b": -1 - log(100) / 10},
    ],
    10: [
        {"w": [1, 0], "b": -1, "constraint_multipliers": [0, F(1, 2)]},
        {"w": F(1, 4), "objective": F(113, 32), "constraint_multipliers": F(7, 4)},
        {"w": F(4, 3), "support": [2]},
    ],
    11: [
        {"w": 2, "alpha": [1, 1], "objective": 2},
        {"w": F(4, 3), "alpha": [F(2, 3), F(2, 3)]},
        {"w": F(5, 2), "alpha": [F(5, 4), F(5, 4)]},
    ],
    12: [
        {"w": F(1, 2), "alpha": [F(1, 8), 0, F(1, 8)], "objective": F(1, 8)},
        {"w": F(3, 8), "alpha": [0, F(1, 8), F(1, 8)]},
        {"alpha": [0, F(1, 6), F(1, 6)]},
    ],
    13: [
        {"alpha": [F(17, 81), F(1, 9)]},
        {"w": F(7, 10), "alpha": [F(9, 20), F(13, 20), F(13, 20), F(9, 20)]},
        {"w": F(8, 9), "alpha": [F(4, 9), F(4, 9)]},
    ],
    14: [
        {"w": F(3, 5), "b": -1, "alpha": [F(3, 10)] * 4},
        {"w": F(2, 3), "alpha": [F(5, 9), 1, 1, F(5, 9)]},
        {"w": F(5, 8), "alpha": [F(3, 8), F(3, 8), F(1, 4), F(1, 4)]},
    ],
}


@functools.cache
def lesson(number):
    """The lesson's variables once it has run, with its output and its calls to `check`."""
    pyplot.switch_backend("agg")
    with (
        mock.patch.object(cs, "check", wraps=cs.check) as check,
        mock.patch.object(pyplot, "show") as show,
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        variables = runpy.run_path(str(LESSONS[number - 1]))
    figure = pyplot.gcf()
    pyplot.close("all")
    show.assert_called_once()
    ran = {"output": output.getvalue(), "exercises": check.call_args_list, "figure": figure}
    return SimpleNamespace(**variables | ran)


@pytest.mark.parametrize("number", range(1, len(LESSONS) + 1))
def test_a_lesson_runs_unanswered_and_opens_as_a_notebook(number):
    ran = lesson(number)
    assert ran.output.count("not answered yet") == sum(map(len, ANSWERS[number]))
    assert ran.figure.axes
    assert all(ax.has_data() and ax.get_xlabel() and ax.get_ylabel() for ax in ran.figure.axes)
    notebook = jupytext.read(LESSONS[number - 1])
    assert notebook.metadata["jupytext"]["text_representation"]["format_name"] == "percent"
    assert notebook.cells[0].cell_type == "markdown"
    assert notebook.cells[0].source.startswith(f"# {number}. ")


def spoilt(name, answer):
    return sorted({0} ^ set(answer)) if name == "support" else np.add(answer, F(2, 3))


@pytest.mark.parametrize("number", ANSWERS)
def test_the_exercises_take_right_answers_and_no_wrong_one(number):
    for call, answers in zip(lesson(number).exercises, ANSWERS[number], strict=True):
        assert [name for name in call.kwargs if name != "convention"] == list(answers)
        feedback = cs.check(*call.args, **call.kwargs | answers)
        assert feedback, feedback
        wrong = {name: spoilt(name, answer) for name, answer in answers.items()}
        assert set(cs.check(*call.args, **call.kwargs | wrong).wrong) == set(answers)


def test_1_both_programs_give_one_line():
    ran = lesson(1)
    assert [ran.r, ran.squared_norm**-0.5] == pytest.approx([sqrt(2)] * 2)
    assert ran.widest.variables["w"].value / ran.r == pytest.approx([0.5, 0.5], abs=1e-4)
    assert "clears the points by 1.0" in ran.output


def test_2_the_witness_is_a_common_point_and_the_other_program_succeeds():
    ran = lesson(2)
    assert ran.u == pytest.approx([1 / 4, 1 / 4, 1 / 2, 1])
    assert "optimal, with r = 0.000000" in ran.output


def test_3_the_slacks_are_the_hinge_losses():
    ran = lesson(3)
    assert ran.slack.variables["xi"].value == pytest.approx([0, 4 / 3, 4 / 3, 0], abs=1e-6)
    assert 1 - ran.margins == pytest.approx([0, 4 / 3, 4 / 3, 0], abs=1e-6)
    assert [point.C for point in ran.path.breakpoints] == pytest.approx([1 / 3])
    assert ran.table.rows[1].same_program_as == "slack"
    assert 1e-6 < ran.walked - 26 / 9 < 4e-2
    Cs, weights = ran.right.lines[0].get_data()
    assert (ran.right.get_xscale(), weights) == ("linear", pytest.approx(np.minimum(2 * Cs, 2 / 3)))


def test_4_the_bounds_meet_and_a_multiplier_is_a_price():
    ran = lesson(4)
    assert [min(ran.upper), max(ran.lower)] == pytest.approx([26 / 9] * 2)
    assert ran.price == pytest.approx(5 / 9, abs=1e-3)
    assert "optima: 2.888889 2.888889" in ran.output
    assert ran.output.count("[0.5556 1.     1.     0.5556]") == 2


def test_5_support_vectors_suffice_are_hidden_and_bound_the_error():
    ran = lesson(5)
    assert [*ran.reduced.w, ran.reduced.b] == pytest.approx([*ran.solution.w, ran.solution.b])
    assert ran.dense @ ran.X == pytest.approx(ran.solution.w, abs=1e-5)
    assert (np.abs(ran.dense) > 1e-6).sum() > 3 * len(ran.rows)
    assert (ran.errors < ran.shares).all()
    assert np.argmax(ran.shares - ran.errors) == 0
    for ends in (result.solution.b_interval for result in ran.results):
        assert ends[0] == pytest.approx(ends[1])


def test_6_the_kernel_gives_the_maps_model_and_a_narrow_one_overfits():
    ran = lesson(6)
    assert ran.quadratic.alpha @ ran.features == pytest.approx(ran.mapped.w)
    narrow = ran.results[300]
    assert min(ran.mapped.margins.min(), narrow.solution.margins.min()) > 0
    assert len(narrow.solution.support) >= 57
    assert narrow.error >= 0.15 + ran.results[1].error


def test_7_the_subgradient_method_is_slow_and_goes_uphill():
    ran = lesson(7)
    assert ran.w == pytest.approx(ran.trace.steps[3000].coefficients)
    assert ran.program.solver_stats.num_iters < 20
    assert np.mean(np.diff(ran.errors) > 0) > 0.3
    digits = [-np.log10(np.median(ran.errors[steps // 2 : steps])) for steps in (30, 300, 3000)]
    assert np.diff(digits) == pytest.approx([1, 1], abs=0.5)
    large, small = (np.array([step.gap for step in trace.steps]) for trace in ran.constant)
    assert np.median(large[50:100]) < np.median(small[50:100])
    assert np.median(large[-100:]) > 5 * np.median(small[-100:])


@pytest.mark.parametrize("number", [7, 11, 12, 13])
def test_a_lesson_on_algorithms_asks_for_a_step_that_is_not_the_optimum(number):
    for call, answers in zip(lesson(number).exercises, ANSWERS[number], strict=True):
        trace = call.args[0]._trace
        assert trace.convention == "textbook"
        assert not cs.check(trace.problem, **answers, convention="textbook")


def test_8_the_bounds_are_loose_and_the_perceptron_learns_nothing():
    ran = lesson(8)
    assert all(bound.bound > 3 * bound.error > 0 for bound in ran.bounds.values())
    assert not ran.perceptron.margins.any()


def test_9_a_clear_gap_needs_no_low_temperature():
    results = lesson(9).results
    clear, count = results["a clear gap", 0.3]
    assert (clear.value, clear.upper, count) == (pytest.approx(1, abs=0.01), pytest.approx(1), 2)
    crowded, count = results["no clear gap", 0.3]
    assert (crowded.upper, count > 50, crowded.value < 0.9) == (pytest.approx(1), True, True)
    assert crowded.w @ [0, 3] + crowded.b > 0.1  # The larger class has gained ground.
    assert results["no clear gap", 0.01][0].value > 0.99


def test_10_a_constraint_has_a_price_and_enters_stationarity():
    ran = lesson(10)
    assert ran.free.w[1] < 0 == ran.held.w[1]
    assert abs(ran.free.w[0] - ran.held.w[0]) > 0.01
    assert ran.nu == pytest.approx([0, ran.price], abs=1e-2)
    assert ran.held.alpha @ ran.X + ran.nu == pytest.approx(ran.held.w, abs=1e-6)
    (exact,) = ran.held.constraint_multipliers
    assert ran.held.alpha @ ran.X + exact / 0.1 == pytest.approx(ran.held.w, abs=1e-9)
    assert "cannot be met" in ran.output
    assert ran.in_a_ball.status == "uncertified"


def test_11_each_step_gains_a_digit_and_the_path_stays_inside():
    ran = lesson(11)
    for step in ran.trace.steps[1:]:
        assert step.primal - step.dual == pytest.approx(8 / step.details["t"], rel=0.01)
        assert 5 <= step.details["Newton steps"] <= 8
    assert 0 < ran.a.min() < ran.a.max() < 1
    counts = ran.newton_steps
    assert counts[20, 1.5] > 2 * counts[20, 10] < 4 * counts[20, 50]
    assert counts[160, 10] < 2 * counts[20, 10]


def test_12_the_active_set_method_ends_exactly_and_smo_zigzags():
    ran = lesson(12)
    assert not ran.active.steps[1].alpha.any()
    assert np.diff([step.dual for step in ran.smo.steps]).min() > 0
    assert np.diff([step.primal for step in ran.smo.steps]).max() > 0.1
    exact, near = (ran.traces[method].steps for method in ("active_set", "smo"))
    assert max(exact[-1].gap, ran.smo.steps[-1].gap) < 1e-10 < near[-1].gap
    assert len(near) > 3 * len(exact)


def test_13_first_order_methods_differ_in_rate_and_feel_the_units():
    ran = lesson(13)
    for trace in ran.traces.values():
        digits = -np.log10([step.gap for step in trace.steps[100:]])
        assert np.corrcoef(digits, np.arange(len(digits)))[0, 1] > 0.9
        assert digits.max() > 3
    barrier, gradient = ran.results.values()
    assert (barrier.gap <= 1e-6, barrier.number < 12, gradient.gap > 0.1) == (True, True, True)


def test_14_the_slopes_are_those_by_hand_and_trace_the_path():
    ran = lesson(14)
    assert (ran.slopes.C[0], ran.slopes.C_range[1]) == pytest.approx((8, 1 / 3))
    assert ran.slopes.sample_weight[0, 0] == 0 != ran.slopes.X[0, 0, 0]
    assert ran.ends == pytest.approx([point.C for point in ran.path.breakpoints])
    exact = [cs.solve(cs.SoftSVM(ran.X, ran.labels, C=C)).w for C in ran.ends]
    np.testing.assert_allclose(ran.predicted, exact, atol=1e-8)


@pytest.mark.slow
def test_the_manuals_pictures_can_be_drawn_again(tmp_path):
    examples = LESSONS[0].parent.parent
    script = SimpleNamespace(**runpy.run_path(str(examples / "pictures" / "draw.py")))
    figures = {name: draw() for name, (draw, _) in script.PICTURES.items()}
    assert set(figures) == {file.stem for file in (examples.parent / "docs" / "images").iterdir()}
    drawn = "gallery", "lecture", "trace"
    assert all(ax.has_data() for name in drawn for ax in figures[name].axes)
    script.save(figures["explorer"], tmp_path / "small.png", 20)
    assert pyplot.imread(tmp_path / "small.png").std() > 0
