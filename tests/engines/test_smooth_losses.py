"""Large problems with a smooth loss, held against their optimality conditions."""

import numpy as np
import pytest
from helpers import blobs
from scipy import sparse
from scipy.special import expit
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs
from convexsvm.engines.newton import general
from convexsvm.kernels.gram import LowRank, UpperTriangle

DESCENT = {  # −ℓ′(m)
    "logistic": lambda m: expit(-m),
    "squared_hinge": lambda m: 2 * np.maximum(1 - m, 0),
    "squared": lambda m: 2 * (1 - m),
}


@pytest.mark.slow
@pytest.mark.parametrize("memory_mb", [2000, 4])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", DESCENT)
def test_a_kernel_model_is_stationary(loss, intercept, memory_mb):
    X, y = blobs(1700, 3)
    X[:50] = X[50:100]  # Copies, with either label and unequal weights.
    weights = np.arange(1700) % 4
    settings = {"kernel": cs.RBF(0.5), "sample_weight": weights, "intercept": intercept}
    solution = cs.solve(cs.SoftSVM(X, y, C=2, loss=loss, **settings), memory_mb=memory_mb)
    assert solution.status == "optimal"
    assert solution.raw.solver == ("smo" if loss == "squared_hinge" else "newton")
    margins = y * (rbf_kernel(X, gamma=0.5) @ solution.alpha + solution.b)
    assert solution.alpha == pytest.approx(y * 2 * weights * DESCENT[loss](margins), abs=1e-4)
    assert not intercept or abs(solution.alpha.sum()) < 1e-9


def text(n=600, d=3000):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, d), density=0.01, format="csr", rng=rng)
    return X, np.sign(X @ rng.normal(size=d) + rng.normal(size=n))


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("l1", [1.0, 0.6, 0.0])
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_a_wide_linear_model_is_stationary(loss, l1, dense):
    X, y = text(100, 500) if dense else text()
    penalty = {1.0: "l1", 0.0: "l2"}.get(l1) or cs.ElasticNet(l1)
    solution = cs.solve(cs.SoftSVM(X.toarray() if dense else X, y, C=5, loss=loss, penalty=penalty))
    assert solution.status == "optimal"
    w = solution.w
    alpha = y * 5 * DESCENT[loss](y * (X @ w + solution.b))
    pull = alpha @ X - (1 - l1) * w
    assert pull[w != 0] == pytest.approx(l1 * np.sign(w[w != 0]), abs=1e-5)
    assert np.abs(pull[w == 0]).max(initial=0) <= l1 + 1e-5
    assert abs(alpha.sum()) < 1e-5


@pytest.mark.parametrize("memory", [0, 1e6, 1e9])
def test_products_from_the_upper_triangle(memory):
    X, vector = blobs(700, 2)
    triangle = UpperTriangle(cs.RBF(0.5).gram(X, X), np.arange(700), memory)
    for _ in range(2):  # The second time, from what was kept.
        assert triangle.times(1.0 * vector) == pytest.approx(rbf_kernel(X, gamma=0.5) @ vector)


def test_the_stand_in_is_exact_for_a_kernel_of_low_rank():
    X, vector = blobs(60, 2)
    K, roots = (X @ X.T + 1) ** 2, np.arange(60) % 3
    stand_in = LowRank(cs.Polynomial(2).gram(X, X), np.arange(60), K.diagonal(), 20)
    assert stand_in.complete
    assert len(stand_in.columns) == 6
    expected = np.linalg.solve(np.eye(60) + roots * K * roots[:, None], vector)
    assert stand_in.times(1.0 * vector) == pytest.approx(K @ vector)
    assert stand_in.solver(1.0 * roots)(1.0 * vector) == pytest.approx(expected)


@pytest.mark.parametrize("loss", DESCENT)
def test_a_tall_linear_model_is_stationary(loss):
    X, y = blobs(6000, 20)  # Enough features for the Hessian to be summed in float32.
    solution = cs.solve(cs.SoftSVM(X, y, C=1, loss=loss))
    alpha = y * DESCENT[loss](y * (X @ solution.w + solution.b))
    assert solution.status == "optimal"
    assert np.append(alpha @ X, alpha.sum()) == pytest.approx(np.append(solution.w, 0), abs=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize(("n", "d"), [(40_000, 30), (3500, 210)], ids=["sampled", "swept"])
def test_the_hinges_engine_alone_solves_a_tall_squared_hinge(n, d, regression, layout, monkeypatch):
    monkeypatch.delattr(general, "minimise")
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n, d)) * (generator.random((n, d)) < 0.1)
    z, weights = X[:, :20].sum(axis=1) + generator.normal(size=n), generator.integers(4, size=n)
    if regression:
        kind = {"loss": "squared_epsilon_insensitive", "epsilon": 0.5}
        solution = cs.solve(cs.RegressionSVM(layout(X), z, C=3, sample_weight=weights, **kind))
        errors = z - X @ solution.w - solution.b
        alpha = 6 * weights * (errors - np.clip(errors, -0.5, 0.5))
    else:
        y, kind = np.sign(z), {"loss": "squared_hinge"}
        solution = cs.solve(cs.SoftSVM(layout(X), y, C=3, sample_weight=weights, **kind))
        alpha = 6 * weights * y * np.maximum(1 - y * (X @ solution.w + solution.b), 0)
    assert solution.status == "optimal"
    assert solution.w == pytest.approx(alpha @ X, abs=1e-7)
    assert alpha.sum() == pytest.approx(0, abs=1e-7)
