"""`compare` and `cross_check` on the whole family, and the tools that take only a margin."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from family_cases import KINDS, make_case
from helpers import SET_A, SET_B, SOFT_FORMS, moons

import convexsvm as cs


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS[3:])))
def test_the_subgradient_method_confirms_every_kind(seed, kind, kernel):
    case = make_case(kind, kernel, seed=seed)
    check = cs.cross_check(cs.solve(case.problem), tol=1e-2, max_iter=1500)
    bounds = check.subgradient.certificate
    assert (check.verdict, len(check.contradicted)) == ("agree", 0)
    assert bounds.dual - 1e-9 <= case.optimum <= bounds.primal + 1e-9
    assert bounds.relative_gap < 0.1
    assert len(check.confirmed) > 0


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_cross_check_of_regression_in_any_unit(unit):
    z = unit * (100 + np.array([0, 1, 3]))
    solution = cs.solve(cs.RegressionSVM([0, 1, 2], z, epsilon=unit / 2, C=0.8 * unit))
    assert cs.cross_check(solution, tol=1e-2, max_iter=1000).verdict == "agree"
    moved = replace(solution, b=solution.b + unit)
    assert cs.cross_check(moved, tol=1e-2, max_iter=1000).verdict == "disagree"


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[3:])
def test_compare_on_every_kind(kind):
    case = make_case(kind, "rbf", seed=1)
    comparison = cs.compare(case.problem)
    *exact, subgradient = comparison.rows
    assert [row.form for row in exact] == [*SOFT_FORMS, "native"]
    assert [row.objective for row in exact] == pytest.approx([case.optimum] * 5, rel=1e-8)
    assert exact[0].slack_error < 1e-4
    assert (comparison.agree, subgradient.status) == (True, "agree")


def test_compare_with_constraints_on_a_kernels_scores():
    case = make_case("nu regression", "rbf", "norm1")
    comparison = cs.compare(case.problem)
    assert [row.form for row in comparison.rows] == ["slack", "hinge", "alpha", "native"]
    assert [row.objective for row in comparison.rows] == pytest.approx([case.optimum] * 4, rel=1e-8)
    assert comparison.agree


@pytest.mark.parametrize("kind", ["regression", "nu", "one class"])
def test_tools_for_a_margin_refuse_the_other_kinds(kind):
    problem = make_case(kind, solve=False).problem
    solution = cs.solve(problem)
    for tool, given in [
        (cs.error_bound, solution),
        *[(cs.leave_one_out, problem), (cs.path, problem)] * (kind != "regression"),
        (cs.explain, problem),
        (cs.explain, solution),
        (cs.rational, problem),
        (cs.rational, solution),
        (lambda given: cs.check(given, objective=1), problem),
    ]:
        with pytest.raises(cs.InputError, match=rf"SoftSVM.*{type(problem).__name__}"):
            tool(given)


@pytest.mark.parametrize(
    "limit", [lambda v: [cp.abs(v.w) <= 0.5], lambda v: [cp.norm1(v.w) <= 0.5]], ids=["abs", "norm"]
)
def test_explain_and_check_with_piecewise_linear_constraints(limit):
    # With w = ½, b = −¾ is optimal. The hinges sum to 3, and λ is 1/8.
    problem = cs.SoftSVM(*SET_B, C=1, constraints=limit)
    assert "0.78125" in cs.explain(problem).text
    assert cs.check(problem, w=0.5, b=-0.75, objective=25 / 32, alpha=[1, 1, 1, 1])
    assert "breaks the problem's own constraints" in cs.check(problem, w=0.6).wrong["w"]
    assert "Stationarity" in cs.check(problem, w=0.4).wrong["w"]
    with pytest.raises(cs.InputError, match="only for affine constraints"):
        cs.check(problem, constraint_multipliers=[0.375])


def test_explain_and_check_refuse_constraints_on_a_kernels_scores():
    problem = cs.HardSVM(*SET_A, kernel=cs.RBF(1), constraints=lambda v: [v.f([[2.0]]) >= 0.5])
    for tool in cs.explain, lambda given: cs.check(given, b=0):
        with pytest.raises(cs.InputError, match="only with the linear kernel"):
            tool(problem)


@pytest.mark.parametrize("kind", [cs.HardSVM, lambda *data, **k: cs.SoftSVM(*data, C=1, **k)])
def test_leave_one_out_with_constraints_on_a_kernels_scores(kind):
    X, y = moons(8)
    options = {"kernel": cs.RBF(1), "constraints": lambda v: [v.f([[0.5, 0.2]]) >= 0.5]}
    refits = [cs.solve(kind(np.delete(X, i, 0), np.delete(y, i), **options)) for i in range(8)]
    margins = [y[i] * refit.decision_function(X[[i]])[0] for i, refit in enumerate(refits)]
    assert cs.leave_one_out(kind(X, y, **options)).margins == pytest.approx(margins, abs=1e-7)
