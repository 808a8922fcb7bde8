"""Coordinate descent at the ends of the range of C, and the linear algebra that it rests on."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

import convexsvm as cs
from convexsvm.numerics.arrays import squared_row_norms, with_constant
from convexsvm.numerics.cholesky import woodbury_solver
from convexsvm.numerics.iterative import Bordered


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


def test_empty_sparse_rows_have_no_length_and_get_their_constant():
    X = sparse.csr_array([[0.0, 0.0], [3.0, 4.0], [0.0, 0.0], [0.0, 2.0], [0.0, 0.0]])
    assert squared_row_norms(X).tolist() == [0, 25, 0, 4, 0]
    assert squared_row_norms(X[[0, 2]]).tolist() == [0, 0]
    expected = np.column_stack([X.toarray(), np.full(5, 7.0)])
    assert np.array_equal(with_constant(X, 7.0).toarray(), expected)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_a_bordered_system_with_woodburys_preconditioner(layout):
    rng = np.random.default_rng(0)
    U, F, g, diagonal = rng.normal(size=(30, 8)), rng.normal(size=(30, 2)), *rng.random((2, 30))
    A = U @ U.T + np.diag(diagonal)
    expected = np.linalg.solve(np.block([[A, F], [F.T, np.zeros((2, 2))]]), np.append(g, [0, 0]))
    exact = Bordered(woodbury_solver(diagonal, layout(U)), F)
    assert np.append(*exact.solve(g)) == pytest.approx(expected)
    rough = Bordered(woodbury_solver(diagonal, layout(U[:, :3].copy())), F)
    found = rough.refine(A.dot, g, lambda step, x, residual: np.abs(residual).max() < 1e-12)
    assert np.append(*found) == pytest.approx(expected)
