"""Every kind of problem crossed with every solver, against a program written out in CVXPY."""

import functools
import itertools
import re

import cvxpy as cp
import numpy as np
import pytest
from family_cases import KERNELS, KINDS, LIMITS, make_case
from helpers import quietly

import convexsvm as cs

SOLVERS = (None, "newton", "smo", "coordinate", "active_set", "clarabel", "osqp", "subgradient")
case_of = functools.cache(make_case)


def takes(solver, kind, kernel, limit):
    """What the manual says that each solver takes."""
    linear = kernel in ("linear", "sparse")
    hinge = kind != "logistic" and "squared" not in kind
    hinge_or_square = hinge or kind == "squared regression"
    return {
        "newton": linear or not hinge,
        "smo": hinge_or_square,
        "coordinate": linear and hinge_or_square,
        "active_set": hinge,
        "osqp": kind != "logistic",
        "subgradient": limit == "none",
    }.get(solver, True)


def check(case, solver):
    """The solver reaches the optimum, or finds that there is none."""
    if case.optimum == np.inf:
        with pytest.raises((cs.InfeasibleConstraintsError, cs.NotSeparableError)):
            cs.solve(case.problem, solver=solver)
    elif abs(case.optimum) < 1e-10:  # Only a ν problem with w = 0 has this.
        with pytest.raises(cs.InputError, match="w = 0"):
            cs.solve(case.problem, solver=solver)
    elif solver == "subgradient":  # It is too slow to certify, but its bounds must hold.
        bounds = quietly(case.problem, solver=solver, max_iter=300).certificate
        slack = 1e-6 * abs(case.optimum)
        assert -np.inf < bounds.dual <= case.optimum + slack
        assert bounds.primal >= case.optimum - slack
    else:
        solution = cs.solve(case.problem, solver=solver)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(case.optimum, rel=1e-6)
        if case.limits:
            scores = cp.Constant(solution.decision_function(case.rows[:12]))
            assert max(np.max(each.violation()) for each in case.limits(scores)) < 1e-9


def some_quick(cases, step):
    """The cases, of which all but every `step`-th are slow."""
    slow = pytest.mark.slow
    return [pytest.param(*case, marks=slow if k % step else ()) for k, case in enumerate(cases)]


@pytest.mark.parametrize(
    ("kind", "kernel", "limit", "solver"),
    some_quick(itertools.product(KINDS, KERNELS, ("none", "fair"), SOLVERS), 3),
)
def test_a_solver_finds_the_optimum_or_names_one_that_can(kind, kernel, limit, solver):
    case = case_of(kind, kernel, limit, seed=3)
    if not takes(solver, kind, kernel, limit):
        with pytest.raises(cs.InputError, match="cannot take") as refusal:
            cs.solve(case.problem, solver=solver)
        solver = re.search(r'solver="(\w+)" can', str(refusal.value))[1]
    check(case, solver)


@pytest.mark.parametrize(("kind", "kernel"), list(itertools.product(KINDS, KERNELS)))
def test_the_engines_for_large_problems_find_it_too(kind, kernel, as_if_large):
    check(case_of(kind, kernel, "none", seed=3), None)


@pytest.mark.parametrize(
    ("kind", "kernel", "limit"), some_quick(itertools.product(KINDS, KERNELS, LIMITS), 7)
)
def test_every_kind_of_constraint(kind, kernel, limit):
    check(case_of(kind, kernel, limit, seed=0), None)
