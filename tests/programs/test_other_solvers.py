"""Each handed-out program on every solver that is installed, and as an MPS file."""

from dataclasses import replace

import cvxpy as cp
import highspy
import numpy as np
import pytest
from family_cases import KINDS, make_case
from helpers import HARD_FORMS, SET_A, SET_B, SOFT_FORMS, quietly

import convexsvm as cs

SOLVERS = [name for name in cp.installed_solvers() if name != "SCIPY"]  # That takes only LPs.
B = cs.SoftSVM(*SET_B, C=1)
BOUNDED_B = cs.SoftSVM(*SET_B, C=1, constraints=lambda v: [cp.abs(2 * (np.ones(1) @ v.w)) <= 1])
WIDE_A = cs.HardSVM(2 * SET_A[0], SET_A[1])
THREE = cs.CrammerSinger(np.eye(3), [0, 1, 2], C=1, intercept=False)
# Each program's value is derived by hand.
PROGRAMS = [
    *((B, form, 13 / 18) for form in SOFT_FORMS),
    *zip([WIDE_A] * 5, HARD_FORMS, [2, 0.25, 0.25, 0.25, 16], strict=True),
    *((THREE, form, 1 / 3) for form in ("slack", "hinge", "dual")),
    (cs.SoftSVM([[2, 1], [-2, -1]], [1, -1], lam=0.1, penalty="l1"), "hinge", 0.05),
    (cs.SoftSVM([-1, 1], [-1, 1], C=1, loss="squared_hinge"), "hinge", 0.2),
    (BOUNDED_B, "hinge", 25 / 32),
]
each_program = pytest.mark.parametrize(
    ("problem", "form", "value"), PROGRAMS, ids=[f"{type(p).__name__}-{f}" for p, f, _ in PROGRAMS]
)


def assert_every_solver_finds(problem, form, value):
    for solver in SOLVERS:
        if form == "max_margin" and solver not in ("CLARABEL", "SCS"):  # It is no QP.
            continue
        found = cs.formulate(problem, form).program.solve(solver)
        assert found == pytest.approx(value, rel=1e-3), (form, solver)  # At its default tolerance.
        own = quietly(problem, form=form, solver=solver, refine=False)
        assert own.certificate.relative_gap < 1e-4, (form, solver)


@each_program
def test_every_solver_gets_it_right_with_no_refinement(problem, form, value):
    assert_every_solver_finds(problem, form, value)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["soft", *KINDS[3:]])
def test_and_so_for_the_rest_of_the_family(kind):
    case = make_case(kind, n=20)
    for form in SOFT_FORMS:
        assert_every_solver_finds(case.problem, form, case.optimum)


def solved_from(path):
    highs = highspy.Highs()
    highs.silent()
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    values = dict(zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True))
    return highs.getInfo().objective_function_value, values


@each_program
def test_an_mps_file_read_back_has_the_same_optimum(problem, form, value, tmp_path):
    cs.formulate(problem, form).to_mps(tmp_path / "program.mps")
    assert solved_from(tmp_path / "program.mps")[0] == pytest.approx(value, rel=1e-6)


def test_a_cone_program_has_no_mps_file(tmp_path):
    with pytest.raises(cs.InputError, match="only linear and quadratic"):
        cs.formulate(cs.HardSVM(np.eye(2), [0, 1]), "max_margin").to_mps(tmp_path / "program.mps")
    assert not list(tmp_path.iterdir())


def test_an_mps_file_names_the_variables_and_keeps_a_constant(tmp_path):
    path = tmp_path / "program.mps"
    cs.formulate(B, "hinge").to_mps(path)
    values = solved_from(path)[1]
    assert (values["w_0"], values["b"]) == pytest.approx((2 / 3, -1), abs=1e-5)
    cs.formulate(THREE, "slack").to_mps(path)
    values = solved_from(path)[1]
    assert (values["W_1_1"], values["W_1_2"]) == pytest.approx((2 / 3, -1 / 3), abs=1e-5)
    shifted = cs.SoftSVM(*SET_B, lam=1 / 8, penalty=lambda w: cp.sum_squares(w) + 8)
    cs.formulate(shifted, "slack").to_mps(path)
    assert solved_from(path)[0] == pytest.approx(13 / 18 + 1, rel=1e-6)


def test_an_mps_files_rows_carry_their_constraints_names(tmp_path):
    """With w ≤ ½ on Set B, every a is 1, and stationarity w = 2 − ν gives ν = 3/2."""
    slack = cs.formulate(B, "slack", convention="textbook")
    w, b = slack.variables["w"], slack.variables["b"]
    rows = {**slack.constraints, "my cap": w[0] <= 0.5, "pin": b == -0.75, "far": cp.abs(b) <= 7}
    program = cp.Problem(slack.program.objective, list(rows.values()))
    replace(slack, program=program, constraints=rows).to_mps(tmp_path / "program.mps")
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / "program.mps"))
    highs.run()
    names = highs.getLp().row_names_
    sides = dict(zip(names, highs.getLp().row_upper_, strict=True))
    prices = dict(zip(names, np.abs(highs.getSolution().row_dual), strict=True))
    assert (sides["my_cap"], sides["pin"], sides["far"], sides["slack_3"]) == (0.5, -0.75, 7, 0)
    assert [prices[f"margin_{i}"] for i in range(4)] == pytest.approx([1] * 4, abs=1e-5)
    assert prices["my_cap"] == pytest.approx(1.5, abs=1e-5)
    own = cs.SoftSVM(*SET_B, C=1, constraints=lambda v: [v.w <= 0.5])
    assert " user_0_0" in cs.formulate(own, "hinge").to_mps()


@pytest.mark.parametrize("x", [1 / 3, 1e-11, 1e18])
def test_an_mps_file_keeps_small_and_large_entries(x):
    text = cs.formulate(cs.HardSVM([0, x], [-1, 1]), "min_norm").to_mps()
    (line,) = (line for line in text.splitlines() if line.split()[:2] == ["w_0", "margin_1"])
    assert float(line.split()[2]) == pytest.approx(-x, rel=1e-14, abs=0)


def test_an_mps_file_refuses_entries_that_it_would_drop():
    with pytest.raises(cs.InputError, match="Scale X"):
        cs.formulate(cs.HardSVM([0, 1e-13], [-1, 1]), "min_norm").to_mps()
