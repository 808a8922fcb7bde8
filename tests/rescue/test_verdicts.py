"""Problems at the edge of having a solution, where a verdict could be false."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from family_cases import make_case
from helpers import moons, quietly
from sklearn import svm

import convexsvm as cs
from convexsvm.engines import cvxpy_backend


@pytest.mark.parametrize("precomputed", [False, True])
@pytest.mark.parametrize(("level", "spread"), [(1e9, 0), (1e9, 1), (1e9, 1e7), (0, 1e9)])
def test_a_margin_that_rounding_hides_is_not_denied(level, spread, precomputed):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    y = np.sign(X[:, 0])
    X[:, 0] += y / 2
    X[:, 2] = level + spread * X[:, 2]
    X, kernel = (X @ X.T, "precomputed") if precomputed else (X, lambda A, B: A @ B.T)
    assert quietly(cs.HardSVM(X, y, kernel=kernel)).status == "inaccurate"


def test_an_error_says_not_separable_only_where_no_rounding_is_involved():
    X, y = moons(80)
    with pytest.raises(cs.NotSeparableError, match="are not separable"):
        cs.solve(cs.HardSVM(X, y))
    for kernel in (lambda A, B: A @ B.T, cs.feature_kernel(lambda A: 2 * A)):
        with pytest.raises(cs.NotSeparableError, match="rounding leaves visible"):
            cs.solve(cs.HardSVM(X, y, kernel=kernel))


@pytest.mark.parametrize("said", ["optimal", "optimal_inaccurate"])
def test_only_a_back_end_that_says_optimal_has_succeeded(said, monkeypatch):
    run_program = cvxpy_backend.run_program
    monkeypatch.setattr(
        cvxpy_backend, "run_program", lambda *given: replace(run_program(*given), status=said)
    )
    problem = cs.SoftSVM(*moons(30), C=1, constraints=lambda v: [cp.norm(v.w) <= 0.5])
    assert quietly(problem).status == ("uncertified" if said == "optimal" else "inaccurate")


@pytest.mark.parametrize(("positives", "n"), [(10, 100), (5, 100), (7, 30), (20, 50)])
def test_nu_at_its_limit(positives, n):
    X, y = np.random.default_rng(0).normal(size=(n, 3)), np.arange(n) < positives
    X[y] += 2
    nu = 2 * positives / n
    model = cs.ConvexNuSVC(nu=nu).fit(X, y)
    assert model.status_ == "optimal"
    assert model.n_support_[1] == positives  # The dual has no other point.
    inside = svm.NuSVC(nu=nu * (1 - 1e-7), tol=1e-9).fit(X, y)
    assert model.support_.tolist() == inside.support_.tolist()
    with pytest.raises(cs.InputError, match=f"at most {nu},"):
        cs.NuSVM(X, y, nu=nu * (1 + 1e-12))


def test_nu_of_1_with_balanced_weights():
    X, y = np.random.default_rng(0).normal(size=(37, 3)), np.arange(37) < 11
    assert cs.ConvexNuSVC(nu=1.0, class_weight="balanced").fit(X, y).status_ == "optimal"


def test_an_impossible_nu_is_refused_before_any_kernel_value():
    def kernel(A, B):
        raise AssertionError

    X, y = moons(100)[0], np.arange(100) < 10
    with pytest.raises(cs.InputError, match="too large"):
        cs.ConvexNuSVC(nu=0.5, kernel=kernel).fit(X, y)
    with pytest.raises(cs.InputError, match="too large"):
        cs.NuSVM(X, y, nu=0.5, kernel=kernel)
    with pytest.raises(cs.InputError, match="too large"):
        cs.ConvexNuSVC(nu=0.5, kernel=kernel).fit([f"text {row}" for row in range(100)], y)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(
    "constrain",
    [
        lambda v, x: [cp.diff(v.f(x)) >= 0],
        lambda v, x: [v.f(x[1:]) >= v.f(x[:-1]), v.f(x[:1]) == 0.25],
        lambda v, x: [cp.diff(v.f(x[x[:, 0] < 2])) == 0],
        lambda v, x: [v.f(x[x[:, 0] == 3]) == 1],
    ],
)
def test_constraints_on_repeated_rows(constrain, kernel):
    x = np.repeat(np.arange(10.0), 6)[:, None]
    z = np.sin(x[:, 0]) + x[:, 0] / 3 + np.random.default_rng(0).normal(0, 0.2, 60)

    def fitted(rows):
        model = cs.ConvexSVR(kernel=kernel, constraints=lambda v: constrain(v, rows))
        return model.fit(x, z)

    repeated, distinct = fitted(x), fitted(x[::6])
    assert repeated.status_ == "optimal"
    assert repeated.predict(x) == pytest.approx(distinct.predict(x), abs=1e-6)


def test_a_row_cannot_score_more_than_its_copy():
    X, y = moons(20)
    problem = cs.SoftSVM(
        X, y, C=1, kernel=cs.RBF(1), constraints=lambda v: [cp.diff(v.f(X[[0, 0]])) >= 1]
    )
    with pytest.raises(cs.InfeasibleConstraintsError):
        cs.solve(problem)


def test_large_coefficients_are_rounded_to_meet_a_kernels_constraint():
    case = make_case("hard", "polynomial", "fair", seed=1)
    solution = cs.solve(case.problem)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(case.optimum, rel=1e-6)
