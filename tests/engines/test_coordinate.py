"""Coordinate descent at the ends of the range of C, and against LIBLINEAR."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

import convexsvm as cs


def documents():
    """Rows with some common words, of which ten come twice with opposite labels."""
    rng = np.random.default_rng(0)
    X = rng.random((150, 600)) * (rng.random((150, 600)) < 1 / (2 + np.arange(600) / 8))
    y = np.where(X @ rng.normal(size=600) > 1, 1, -1)
    return sparse.csr_array(np.vstack([X, X[:10]])), np.append(y, -y[:10])


@pytest.mark.parametrize("C", [1e-6, 1e-3, 1, 1e5])
def test_it_needs_no_other_engine(C):
    X, y = documents()
    weights = 1 + np.arange(160) % 2
    problem = cs.SoftSVM(X, y, C=C, sample_weight=weights)
    solution = cs.solve(problem, solver="coordinate", refine=False)
    w, b = cp.Variable(600), cp.Variable()
    loss = weights @ cp.pos(1 - cp.multiply(y, X @ w + b)) / weights.sum()
    optimum = cp.Problem(cp.Minimize(loss + problem.lam * cp.sum_squares(w))).solve("CLARABEL")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("tube", [{"epsilon": 0.0}, {"epsilon": 0.2}, {"nu": 0.5}], ids=str)
def test_it_solves_a_regression_alone(tube):
    X, y = documents()
    z = y + np.sin(np.arange(160))
    solution = cs.solve(cs.RegressionSVM(X, z, C=1, **tube), solver="coordinate", refine=False)
    w, b = cp.Variable(600), cp.Variable()
    width = tube.get("epsilon", cp.Variable(nonneg=True))
    losses = cp.sum(cp.pos(cp.abs(X @ w + b - z) - width)) + 160 * tube.get("nu", 0) * width
    program = cp.Problem(cp.Minimize(losses + cp.sum_squares(w) / 2))
    assert solution.status == "optimal"
    assert 160 * solution.objective == pytest.approx(program.solve("CLARABEL"), rel=1e-7)


@pytest.mark.parametrize(
    ("estimator", "classes", "arguments"),
    [
        ("LinearSVC", 2, {}),
        ("LinearSVC", 3, {"intercept_scaling": 3}),
        ("LinearSVC", 2, {"C": 1e-3, "fit_intercept": False}),
        ("LinearSVC", 2, {"loss": "hinge", "fit_intercept": False}),
        ("LinearSVR", 5, {"loss": "squared_epsilon_insensitive", "epsilon": 0.5}),
    ],
    ids=str,
)
def test_sweeps_alone_agree_with_liblinear_on_wide_rows(estimator, classes, arguments):
    rng = np.random.default_rng(0)
    X = rng.random((600, 2000)) * (rng.random((600, 2000)) < 0.01) / 3
    X[:3] = 0.0
    X, y, weights = sparse.csr_matrix(X), rng.integers(classes, size=600), rng.integers(3, size=600)
    ours = getattr(cs, f"Convex{estimator}")(**arguments).fit(X, y, weights)
    peer = getattr(svm, estimator)(**arguments, tol=1e-10, max_iter=10**5, random_state=0)
    peer.fit(X, y, weights)
    assert ours.status_ == "optimal"
    assert ours.coef_ == pytest.approx(peer.coef_, abs=1e-5)
    assert ours.intercept_ == pytest.approx(peer.intercept_, abs=1e-5)
