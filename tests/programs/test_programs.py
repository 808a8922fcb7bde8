"""The CVXPY programs as the user receives them, and what the solvers return."""

import re

import cvxpy as cp
import numpy as np
import pytest
from helpers import HARD_FORMS, SET_A, SET_B, SOFT_FORMS, blobs, moons, quietly
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs
from convexsvm.programs.formulation import simplified

B = cs.SoftSVM(*SET_B, C=1)
LOSSES = ["hinge", "t_margin", "squared_hinge", "exponential", "logistic", "squared", "perceptron"]


def forms_for(problem):
    """The forms that the refusal of an unknown one offers."""
    with pytest.raises(cs.InputError, match="This problem can use: '") as refusal:
        cs.formulate(problem, "unknown")
    return re.findall(r"'(\w+)'", str(refusal.value).partition("can use")[2])


@pytest.mark.parametrize("form", SOFT_FORMS)
def test_a_soft_program_has_the_optimum_as_its_value(form):
    program = cs.formulate(B, form=form).program
    assert program.is_dcp()
    assert program.solve(solver=cp.CLARABEL) == pytest.approx(13 / 18, rel=1e-6)


@pytest.mark.parametrize(
    ("form", "value"), list(zip(HARD_FORMS, [2, 0.25, 0.25, 0.25, 16], strict=True))
)
def test_a_hard_program_has_the_value_of_its_formula(form, value):
    program = cs.formulate(cs.HardSVM(2 * SET_A[0], SET_A[1]), form=form).program
    assert program.solve(solver=cp.CLARABEL) == pytest.approx(value, rel=1e-6)


def test_variables_and_constraints_are_named_and_in_the_users_units():
    formulation = cs.formulate(cs.SoftSVM(SET_B[0] + 100, SET_B[1], C=1), form="slack")
    formulation.program.solve(solver=cp.CLARABEL)
    assert set(formulation.program.var_dict) == set(formulation.variables) == {"w", "b", "xi"}
    assert formulation.variables["b"].value == pytest.approx(-1 - 200 / 3, rel=1e-6)
    duals = formulation.constraints["margin"].dual_value
    assert duals == pytest.approx(np.array([5 / 9, 1, 1, 5 / 9]) / 4, rel=1e-5)


@pytest.mark.parametrize(
    ("problem", "primal", "ratio", "optimum", "a"),
    [
        (B, "slack", 1 / 4, 26 / 9, [5 / 9, 1, 1, 5 / 9]),
        (cs.HardSVM(*SET_A), "min_norm", 2, 1 / 2, [0, 1 / 2, 1 / 2, 0]),
    ],
)
@pytest.mark.parametrize(("convention", "name"), [("textbook", "a"), ("mean", "mu")])
def test_on_one_scale_the_primals_multipliers_are_the_duals_variables(
    problem, primal, ratio, optimum, a, convention, name
):
    factor = 1 if convention == "textbook" else ratio
    first, second, third = (
        cs.formulate(problem, form, convention=convention) for form in (primal, "dual", "alpha")
    )
    for each in first, second, third:
        assert each.program.solve(cp.CLARABEL) == pytest.approx(factor * optimum, rel=1e-6)
    multipliers = pytest.approx(factor * np.array(a), abs=1e-6)
    assert first.constraints["margin"].dual_value == multipliers
    assert second.program.var_dict[name].value == multipliers
    assert second.variables["a"].value == pytest.approx(a, abs=1e-6)
    assert second.constraints["balance"].dual_value == pytest.approx(first.variables["b"].value)


@pytest.mark.parametrize(
    ("problem", "optimum"),
    [
        (cs.RegressionSVM([0, 1, 2], [0, 1, 3], epsilon=0.5, C=10), 1 / 2),  # w = 1, and no slack.
        (cs.NuSVM(*SET_A, nu=0.75), -1 / 2),
        (cs.OneClass([1, 2, 3], nu=0.5, kernel=cs.Linear()), -8 / 9),
        (cs.CrammerSinger(np.eye(3), [0, 1, 2], C=1, intercept=False), 1),  # ‖W‖² = 2
        (cs.SoftSVM([-1, 1], [-1, 1], C=1, loss="squared_hinge"), 0.4),  # w = 0.8
    ],
)
@pytest.mark.parametrize("form", ["slack", "hinge", "dual"])
def test_every_problem_has_a_textbook_program(problem, optimum, form):
    program = cs.formulate(problem, form, convention="textbook").program
    assert program.solve(cp.CLARABEL) == pytest.approx(optimum, rel=1e-6)
    with pytest.raises(cs.InputError, match="convention must be"):
        cs.formulate(problem, form, convention=None)


def constant(number):
    """A pattern for CVXPY's printing of a scalar, or of a vector whose entries are all equal."""
    number = rf"{number}\.0*(?!\d)"
    return rf"(?:(?<![\d.]){number}|Promote\({number}, \([\d, ]*\)\)|\[(?: *{number})+\])"


ONE, ZERO = f"-?(?:{constant(1)}|{constant(-1)})", f"-?{constant('-?0')}"
TRIVIAL = re.compile(rf"[*/] {ONE}|{ONE} [*@]|[+*] {ZERO}|{ZERO} [+*]")


def assert_prints_plainly(problem):
    softmax = isinstance(problem, cs.Softmax)
    for form in ["log_sum_exp"] if softmax else forms_for(problem):
        assert TRIVIAL.findall(str(cs.formulate(problem, form).program)) == [], form


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_printed_soft_program_has_no_factor_of_1_or_term_of_0(loss, intercept):
    penalties = ["l2", "l1", "elastic_net", cs.ElasticNet(0), cs.ElasticNet(1)]
    choices = [{"penalty": penalty, "lam": 1} for penalty in penalties]
    choices += [{"penalty": None}, {"C": 1}, {"lam": 0.5}, {"C": 1, "kernel": cs.RBF(1.0)}]
    choices += [{"C": 1, "sample_weight": [1, 0, 1, 1]}]
    for options in choices:
        assert_prints_plainly(cs.SoftSVM(*SET_B, loss=loss, intercept=intercept, **options))


@pytest.mark.parametrize("intercept", [True, False])
def test_nor_has_a_printed_hard_or_softmax_program(intercept):
    for options in {}, {"penalty": "l1"}, {"penalty": "elastic_net"}, {"kernel": cs.RBF(1.0)}:
        assert_prints_plainly(cs.HardSVM(*SET_A, intercept=intercept, **options))
    assert_prints_plainly(cs.Softmax(*SET_B, lam=1, intercept=intercept))


def test_simplifying_removes_what_is_trivial_and_keeps_the_value():
    x = cp.Variable(3, name="x", value=[2.0, -3.0, 5.0])
    ones = np.ones(3)
    cases = [
        (1.0 * x, "x"),
        (cp.sum(x) * 1.0, str(cp.sum(x))),
        (x / 1.0, "x"),
        (x / -ones, "-x"),
        (x - 0 * ones, "x"),
        (0.0 * cp.abs(x) + x, "x"),
        (-ones @ x, str(-cp.sum(x))),
    ]
    for expression, printed in cases:
        assert TRIVIAL.search(str(expression))
        assert str(simplified(expression)) == printed
        assert np.array_equal(simplified(expression).value, expression.value)
    for needed in cp.multiply([1, -1, 1], x), cp.Parameter(value=1.0) * x, np.ones((2, 3)) @ x:
        assert simplified(needed) is needed


@pytest.mark.parametrize("penalty", ["l2", cs.ElasticNet(0)], ids=str)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_forms_of_every_loss_have_the_value_that_a_native_engine_finds(loss, penalty):
    problem = cs.SoftSVM(*SET_B, C=1, loss=loss, penalty=penalty)
    optimum = cs.solve(problem, solver="newton").objective
    for form in forms_for(problem):
        value = cs.formulate(problem, form).program.solve(solver=cp.CLARABEL)
        assert value == pytest.approx(optimum, abs=1e-6), form


@pytest.mark.parametrize("solver", ["scs", "highs", "OSQP"])
@pytest.mark.parametrize("form", SOFT_FORMS)
def test_other_installed_solvers(form, solver):
    solution = cs.solve(B, form=form, solver=solver)
    assert (solution.raw.solver, solution.raw.form) == (solver.lower(), form)
    assert solution.objective == pytest.approx(13 / 18, rel=1e-12)


def test_raw_keeps_the_dense_alpha_that_the_extractor_sees_through():
    X, y = moons(150)
    solution = cs.solve(cs.SoftSVM(X, y, C=1, kernel=cs.RBF(1.0)), form="alpha")
    margins = y * (rbf_kernel(X, gamma=1.0) @ solution.alpha + solution.b)
    assert np.count_nonzero(solution.raw.variables["alpha"]) == 150
    assert solution.support.indices.tolist() == np.flatnonzero(margins < 1 + 1e-9).tolist()


@pytest.mark.parametrize("form", SOFT_FORMS)
@pytest.mark.parametrize("kernel", [cs.Linear(), cs.RBF(0.5)], ids=str)
def test_the_support_is_extracted_without_refinement(form, kernel):
    problem = cs.SoftSVM(*blobs(80, 3), C=1, kernel=kernel)
    exact, unrefined = cs.solve(problem), quietly(problem, form=form, refine=False)
    assert unrefined.refinement_steps == 0
    assert unrefined.certificate.relative_gap < 1e-6
    for role in ("indices", "on_margin", "violators"):
        assert getattr(unrefined.support, role).tolist() == getattr(exact.support, role).tolist()


def test_without_refinement_the_model_is_the_solvers_own():
    X, y = blobs(80, 3)
    solution = quietly(cs.SoftSVM(X + 50, y, C=1), form="slack", solver="scs", refine=False)
    assert solution.w == pytest.approx(solution.raw.variables["w"], rel=1e-8)
    assert solution.b == pytest.approx(solution.raw.variables["b"], rel=1e-8)


def test_a_named_solver_that_fails_is_not_replaced(monkeypatch):
    def fail(*args, **kwargs):
        raise cp.SolverError("no luck")

    monkeypatch.setattr(cp.reductions.solvers.solving_chain.SolvingChain, "solve_via_data", fail)
    with pytest.warns(cs.ConvergenceWarning):
        solution = cs.solve(B, form="slack", solver="osqp")
    assert (solution.status, solution.raw.solver) == ("inaccurate", "osqp")
    assert "no luck" in solution.raw.status


def test_a_program_too_large_is_refused_before_it_is_built():
    problem = cs.SoftSVM(*blobs(100_000, 2), C=1, kernel=cs.RBF(1.0))
    with pytest.raises(ValueError, match="MB of memory"):
        cs.formulate(problem, form="alpha")
    with pytest.raises(ValueError, match=r'MB of memory.*solver="smo" can'):
        cs.solve(problem, form="dual")
