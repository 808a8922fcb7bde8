"""`compare`."""

import importlib
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import HARD_FORMS, SET_A, SET_B, SOFT_FORMS, blobs, moons
from matplotlib.figure import Figure
from scipy import sparse

import convexsvm as cs
from convexsvm.engines import cvxpy_backend
from convexsvm.programs.solver_data import SolverData

B = cs.SoftSVM(*SET_B, C=1)
QP_SOLVERS = ["clarabel", "osqp", "highs", "scs"]
TWO_ROWS = {"forms": ["max_margin", "min_norm"], "solver": "osqp"}


def test_the_table_of_a_soft_margin():
    comparison = cs.compare(cs.SoftSVM(*SET_B, C=1), solver="osqp")
    slack, hinge, *_ = comparison.rows
    assert comparison.agree
    assert [row.form for row in comparison.rows] == [*SOFT_FORMS, "native", "subgradient"]
    assert [row.objective for row in comparison.rows] == pytest.approx([13 / 18] * 6, rel=1e-4)
    assert (slack.solver, slack.n_variables, slack.n_constraints, slack.n_support) == (
        "osqp",
        6,
        8,
        4,
    )
    assert (hinge.n_variables, hinge.n_constraints, hinge.slack_error) == (2, 0, None)
    assert slack.slack_error < 1e-6
    assert "6 of 6 methods reached the optimum, and they agree." in str(comparison)


def test_a_form_that_fails_is_a_row_that_says_so():
    comparison = cs.compare(cs.HardSVM([[1, 1], [0, 0], [3, 3], [4, 5]], SET_A[1]), solver="osqp")
    assert [row.form for row in comparison.rows[:5]] == HARD_FORMS
    assert [row.status for row in comparison.rows] == ["failed", *["optimal"] * 5, "agree"]
    assert "cannot take the 'max_margin' form" in str(comparison)


def test_a_solver_that_takes_no_time_limit_is_told_how_to_run():
    # Set B with no penalty: the two middle rows lose 4/3 each.
    problem = cs.SoftSVM(*SET_B, penalty=None)
    (row,) = cs.compare(problem, forms="slack", solvers="scipy").rows
    assert row.status == "failed"
    assert "time limit. Set that to inf" in row.message
    (row,) = cs.compare(problem, forms="slack", solvers="scipy", time_limit=np.inf).rows
    assert (row.reached, row.objective) == (True, pytest.approx(2 / 3))


def test_an_inconclusive_subgradient_run_does_not_count_against_agreement():
    comparison = cs.compare(cs.SoftSVM(*moons(40), C=1e4, kernel=cs.RBF(1)))
    assert comparison.rows[-1].status == "inconclusive"
    assert comparison.agree


def test_both_gaps_are_shown():
    problem = cs.SoftSVM(*blobs(60, 3), C=1, constraints=lambda v: [v.b <= 9])
    (row,) = cs.compare(problem, forms=["slack"], solver="scs").rows
    assert row.gap < 1e-14 < row.raw_gap


@pytest.mark.parametrize("solver", QP_SOLVERS)
def test_a_solver_gets_the_same_program_from_slack_and_hinge(solver):
    table = cs.compare(B, forms=["hinge", "dual", "slack"], solvers=[solver])
    hinge, _, slack = table.rows
    assert [row.same_program_as for row in table.rows] == [None, None, "hinge"]
    assert (hinge.n_variables, hinge.solver_variables, slack.solver_variables) == (2, 6, 6)
    assert (hinge.n_constraints, hinge.solver_constraints, slack.solver_constraints) == (0, 8, 8)
    assert f"slack is the same program as hinge for {solver}" in str(table)
    assert " 2->6 " in str(table)


@pytest.mark.parametrize(
    ("options", "same"),
    [
        ({"penalty": "l1"}, True),
        ({"kernel": cs.RBF(1), "sample_weight": np.arange(32) % 3}, True),
        ({"constraints": lambda v: [v.w >= 0, cp.norm(v.w) <= 1]}, True),
        ({"loss": cs.TMargin(0.3)}, True),
        ({"loss": "squared_hinge"}, False),
    ],
)
def test_which_problems_have_one_program(options, same):
    X, y = blobs(16, 3)
    problem = cs.SoftSVM(np.tile(X, (2, 1)), np.tile(y, 2), C=1, **options)
    _, hinge = cs.compare(problem, forms=["slack", "hinge"]).rows
    assert hinge.same_program_as == ("slack" if same else None)


def test_data_are_the_same_in_any_order_and_differ_by_any_entry():
    rng = np.random.default_rng(0)
    P, A, c, b = np.diag(rng.random(4)), rng.normal(size=(5, 4)), np.ones(4), np.zeros(5)

    def fingerprint(P, A, c, b, n_equalities=0):
        P, A, bounds = sparse.csr_array(P), sparse.csr_array(A), np.zeros((2, 4))
        return SolverData(P, c, A, b, n_equalities, 5 - n_equalities, "", bounds).fingerprint()

    rows, columns = rng.permutation(5), rng.permutation(4)
    assert fingerprint(P, A, c, b) == fingerprint(P[columns][:, columns], A[rows][:, columns], c, b)
    others = [(2 * P, A, c, b), (P, A[:, columns], c, b), (P, A, -c, b), (P, A, c, b + 1e-7)]
    others += [(P, A + 1e-7 * np.eye(5, 4), c, b), (P, A, c, b, 1), (P, A, c, b)]
    assert len({fingerprint(*other) for other in others}) == len(others)


@pytest.fixture
def spoilt_osqp(monkeypatch):
    """OSQP says "optimal", but returns a tenth of its answer."""
    run_program = cvxpy_backend.run_program

    def spoilt(formulation, solver, *arguments):
        report = run_program(formulation, solver, *arguments)
        for variable in formulation.program.variables() if solver == "osqp" else ():
            variable.value = variable.value / 10
        return report

    monkeypatch.setattr(cvxpy_backend, "run_program", spoilt)


@pytest.mark.parametrize("problem", [B, cs.CrammerSinger(np.eye(3), [0, 1, 2], C=1)], ids=type)
def test_a_solver_that_misses_gets_no_credit(problem, spoilt_osqp):
    table = cs.compare(problem, forms=["hinge", "native"], solvers=["osqp", "clarabel"])
    missed = table.rows[0]
    assert [row.reached for row in table.rows] == [False, True, True]
    assert (missed.status, missed.solution.status) == ("missed", "optimal")
    line = str(table).splitlines()[1]
    assert "optimal" not in line
    assert f"{missed.objective:.12g}" not in line
    assert "hinge (osqp): osqp's own answer had a relative error of" in str(table)
    assert "2 of 3 methods reached the optimum" in str(table)
    assert "refinement did the real work" in repr(missed.solution)
    assert table.rows[1].solution.notes == ()
    assert not cs.compare(problem, forms=["hinge", "native"], solver="osqp").agree
    for show in "gap", "time":
        ax = cs.plot.comparison(table, show=show, ax=Figure().subplots())
        refined = [line.get_xydata() for line in ax.lines if line.get_marker() == "D"]
        assert np.isfinite(np.vstack(refined)).all(axis=1).sum() == 2


def test_with_no_certificate_nothing_is_known_to_be_reached():
    table = cs.compare(cs.SoftSVM(*SET_B, C=1, penalty=lambda w: cp.norm(w)))
    assert [(row.status, row.reached) for row in table.rows] == [("uncertified", None)] * 2
    assert "2 of 2 methods report an optimum, with no certificate" in str(table)
    ax = cs.plot.comparison(table, show="time", ax=Figure().subplots())
    assert ax.get_legend().get_texts()[0].get_text() == "slack (clarabel): uncertified, no bound"


def test_one_method_is_not_said_to_agree():
    assert "agree" not in str(cs.compare(B, forms=["dual"]))


def test_choosing_and_skipping_rows():
    skip = ["alpha", "subgradient", "dual/OSQP", "scs"]
    table = cs.compare(B, solvers=["osqp", "highs", "scs"], skip=skip)
    assert [f"{row.form}/{row.solver}" for row in table.rows] == [
        *("slack/osqp", "slack/highs", "hinge/osqp", "hinge/highs", "dual/highs", "native/smo")
    ]
    assert all(row.reached for row in table.rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forms": ["hulls"]}, "no form 'hulls'. It has: slack"),
        ({"forms": []}, "nothing to compare"),
        ({"forms": 3}, "list of names"),
        ({"solvers": []}, "solvers is empty"),
        ({"solvers": ["smo"]}, "not one of CVXPY's"),
        ({"solvers": ["osqp"], "solver": "osqp"}, "not both"),
        ({"skip": ["alpah"]}, "no row 'alpah'"),
        ({"repeats": 0}, "repeats must"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.compare(B, **options)


def test_a_nu_that_is_too_small_is_an_error_and_not_a_table():
    with pytest.raises(cs.InputError, match="too small"):
        cs.compare(cs.NuSVM(*SET_B, nu=0.1))


def test_each_time_is_the_median_of_its_own_stage(monkeypatch):
    run_program, seconds = cvxpy_backend.run_program, iter([100, 7, 1, 2])  # The first warms up.

    def timed(*arguments):
        each = next(seconds)
        return replace(run_program(*arguments), build_time=each, solve_time=-each)

    monkeypatch.setattr(cvxpy_backend, "run_program", timed)
    (row,) = cs.compare(B, forms="slack", repeats=3).rows
    assert (row.build_time, row.solve_time, next(seconds, None)) == (2, -2, None)
    assert 0 < row.compile_time < row.time


def test_the_formats_hold_the_same_table(tmp_path):
    table = cs.compare(cs.HardSVM([[1, 1], [0, 0], [3, 3], [4, 5]], SET_A[1]), **TWO_ROWS)
    frame = table.to_dataframe()
    assert frame["reached"].tolist() == [False, True]
    assert (frame["objective"][1], frame["n_variables"][1]) == pytest.approx((0.5, 3))
    assert table.to_csv(tmp_path / "table.csv") == (tmp_path / "table.csv").read_text()
    read = pd.read_csv(tmp_path / "table.csv")
    assert list(read) == list(frame)
    assert read["gap"][1] == pytest.approx(table.rows[1].gap, rel=1e-12, abs=0)
    cells = str(table).splitlines()[2].split()
    assert table.to_markdown().splitlines()[3] == f"| {' | '.join(cells)} |"
    assert table.to_latex().splitlines()[4] == " & ".join(cells).replace("_", r"\_") + r" \\"


def test_text_in_a_table_stays_text():
    row = cs.ComparisonRow("a|b", "_c_", "failed", message=r"<i> \input{x} $5 & [l](u)")
    table = cs.Comparison((row,), False, None)
    assert r"| a\|b | \_c\_ |" in table.to_markdown()
    assert r"\<i> \\input{x} \$5 \& \[l\](u)" in table.to_markdown()
    assert r"\textbackslash{}input\{x\} \$5 \&" in table.to_latex()


def test_the_gap_against_time():
    table = cs.compare(cs.SoftSVM(*SET_A, C=1), forms=["slack", "hinge", "subgradient"], tol=1e-6)
    ax = cs.plot.comparison(table, show="time", ax=Figure().subplots())
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    slack, _, subgradient = table.rows
    assert lines["slack (clarabel)"][-1] == pytest.approx([slack.time, max(slack.gap, 1e-16)])
    assert "hinge (clarabel) = slack" in lines
    assert len(lines["subgradient"]) == len(subgradient.solution.raw.history.iteration)
    assert (np.diff(lines["subgradient"][:, 0]) > 0).all()


def test_a_row_with_other_bounds_breaks_the_agreement(monkeypatch):
    module = importlib.import_module("convexsvm.pipeline.restating")
    build = module.build_solution

    def corrupt(problem, form, attempt, run):
        solution = build(problem, form, attempt, run)
        wrong = replace(solution.certificate, primal=0.5, dual=0.5)
        return (
            replace(solution, certificate=wrong) if attempt.engine.program == "dual" else solution
        )

    monkeypatch.setattr(module, "build_solution", corrupt)
    assert not cs.compare(cs.SoftSVM(*SET_A, C=1)).agree
