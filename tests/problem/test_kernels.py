from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, breast_cancer, kernel_bounds, moons, quietly
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

import convexsvm as cs

KERNELS = {
    "rbf": (cs.RBF(0.3), partial(pairwise.rbf_kernel, gamma=0.3)),
    "poly": (cs.Polynomial(3, 0.5, 1.5), partial(pairwise.polynomial_kernel, gamma=0.5, coef0=1.5)),
    "laplacian": (cs.Laplacian(0.3), partial(pairwise.laplacian_kernel, gamma=0.3)),
    "callable": (pairwise.cosine_similarity, pairwise.cosine_similarity),
}


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", KERNELS)
def test_optimal_by_an_independent_kernel(name, intercept, layout):
    kernel, reference = KERNELS[name]
    X, y = blobs(120, 4)
    X[np.abs(X) < 0.4] = 0
    problem = cs.SoftSVM(layout(X), y, C=2, kernel=kernel, intercept=intercept)
    solution = cs.solve(problem)
    primal, dual = kernel_bounds(problem, solution, reference(X, X))
    assert primal == pytest.approx(dual, rel=1e-9)
    new = blobs(7, 4, seed=1)[0]
    expected = reference(new, X) @ solution.alpha + solution.b
    for rows in (new, sparse.coo_array(new)):
        assert solution.decision_function(rows) == pytest.approx(expected, abs=1e-10)


def test_a_precomputed_kernel_predicts_from_its_values():
    X, y = moons(60)
    direct = cs.solve(cs.SoftSVM(X, y, C=3, kernel=cs.RBF(1)))
    given = cs.solve(cs.SoftSVM(pairwise.rbf_kernel(X, gamma=1), y, C=3, kernel="precomputed"))
    values = pairwise.rbf_kernel(X[:5] + 0.1, X, gamma=1)
    assert given.decision_function(values) == pytest.approx(direct.decision_function(X[:5] + 0.1))
    assert not hasattr(given, "w")


@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (1, 1e9), (8, 0), (1e4, 0)])
def test_rbf_values_keep_their_digits(spread, offset):
    X = np.random.default_rng(0).normal(size=(300, 3)) * spread
    X = np.vstack([X, X + 0.25]) + offset
    expected = np.exp(-cdist(X, X, "sqeuclidean"))
    np.testing.assert_allclose(cs.RBF(1)(X, X), expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize(
    ("K", "message"),
    [
        ([[1, 3], [3, 1]], "not positive semidefinite: an eigenvalue is -2"),
        ([[1, 1 + 1e-9], [1 + 1e-9, 1]], "not positive semidefinite"),
        ([[2, 1], [0, 2]], "not symmetric: row 0, column 1"),
        ([[1, 0, 0], [0, 1, 0]], "square"),
    ],
)
def test_an_invalid_matrix_is_refused(K, message):
    with pytest.raises(ValueError, match=message):
        cs.SoftSVM(K, [0, 1], C=1, kernel="precomputed")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda A, B: np.tanh(A @ B.T - 1), "not positive semidefinite"),
        (cs.Polynomial(2, 1, -1), "not positive semidefinite"),
        (lambda A, B: 1.0, "returned shape"),
        (lambda A, B: np.full((len(A), len(B)), np.nan), "NaN"),
        (cs.Polynomial(900, 10), "overflows"),
        ("rbf", r"RBF\(gamma\)"),
    ],
)
def test_an_invalid_kernel_is_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        cs.SoftSVM(*moons(20), C=1, kernel=kernel)


@pytest.mark.parametrize("layout", [np.asarray, pd.DataFrame])
def test_a_float32_matrix_is_certified_only_as_far_as_it_is_semidefinite(layout):
    X, y = moons(200)
    K = pairwise.rbf_kernel(X, gamma=1).astype(np.float32)
    problem = cs.SoftSVM(layout(K), y, C=1, kernel="precomputed")
    with pytest.warns(cs.ConvergenceWarning, match="float32"):
        cs.solve(problem)
    exact = cs.solve(cs.SoftSVM(X, y, C=1, kernel=cs.RBF(1))).objective
    assert cs.solve(problem, tol=1e-5).objective == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("C", [1, 100])
def test_rounding_that_makes_a_matrix_indefinite_forges_no_bound(C):
    X, y = breast_cancer(scaled=False)
    solution = quietly(cs.SoftSVM((X @ X.T).astype(np.float32), y, C=C, kernel="precomputed"))
    assert solution.status == "inaccurate"
    assert solution.certificate.dual <= 1  # The objective of w = 0.


def test_an_engine_that_only_creeps_is_not_resumed_for_ever():
    problem = cs.SoftSVM([1e5] * 3, [1, -1, 1], C=1, kernel=cs.Polynomial(2, 1, 0))
    assert quietly(problem).certificate.dual <= 2 / 3 + 1e-12


@pytest.mark.parametrize("width", [100, 2100])
@pytest.mark.parametrize("layouts", ["dd", "ds", "sd", "ss"])
def test_rbf_values_of_rows_that_are_mostly_zero(layouts, width):
    rng = np.random.default_rng(0)
    X = rng.random((220_000 // width, width)) * (rng.random((220_000 // width, width)) < 0.06)
    A, B = (X if layout == "d" else sparse.csr_array(X) for layout in layouts)
    rows, columns = np.arange(0, len(X), 7), np.arange(len(X))
    expected = np.exp(-0.01 * cdist(X[rows], X, "sqeuclidean"))
    assert np.abs(cs.RBF(0.01).gram(A, B).block(rows, columns) - expected).max() < 1e-14
