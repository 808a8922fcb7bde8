import pickle

import numpy as np
import pytest
from helpers import awkward, blobs, moons, quietly
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

import convexsvm as cs


def witness_of(problem):
    with pytest.raises(cs.NotSeparableError) as caught:
        cs.solve(problem)
    return caught.value


def assert_witness(features, y, u, *, intercept=True, accuracy=1e-13):
    assert (u >= 0).all()
    sums = [u[y > 0].sum(), u[y < 0].sum()] if intercept else [u.sum()]
    assert sums == pytest.approx([1] * len(sums), rel=1e-13)
    assert (np.abs((u * y) @ features) <= accuracy * (u @ abs(features))).all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_witness_cancels_in_every_column_whatever_its_scale(seed, intercept):
    X, y = awkward(seed)
    y[:3] *= -1
    assert_witness(
        X, y, witness_of(cs.HardSVM(X, y, intercept=intercept)).witness, intercept=intercept
    )


def test_many_rows():
    X, y = blobs(20_000, 20, noise=0.05)
    assert_witness(X, y, witness_of(cs.HardSVM(X, y)).witness)


def test_wide_sparse_rows():
    X = sparse.random_array((700, 4000), density=0.005, rng=0).tocsr()
    X = sparse.vstack([X, (X[[0]] + X[[2]]) / 2]).tocsr()
    y = np.append(np.tile([1, -1], 350), -1)
    assert witness_of(cs.HardSVM(X, y)).witness[[0, 2, 700]] == pytest.approx([0.5, 0.5, 1])


def test_a_polynomial_kernel():
    X, y = moons(80)
    u = witness_of(cs.HardSVM(X, y, kernel=cs.Polynomial(2))).witness
    assert_witness(PolynomialFeatures(2).fit_transform(X), y, u)


def test_a_precomputed_kernel():
    X, y = moons(80)
    error = witness_of(cs.HardSVM(X @ X.T, y, kernel="precomputed"))
    assert np.linalg.norm((error.witness * y) @ X) / 2 <= error.margin_bound < 1e-6


@pytest.mark.parametrize(
    "kernel",
    [cs.RBF(1.0), cs.Laplacian(1.0), cs.Linear(), rbf_kernel],
    ids=lambda kernel: type(kernel).__name__,
)
def test_conflicting_duplicates(kernel):
    error = witness_of(cs.HardSVM([[0, 1], [5, 2], [0, 1]], [1, 1, -1], kernel=kernel))
    assert (error.witness.tolist(), error.margin_bound) == ([1, 0, 1], 0)
    assert pickle.loads(pickle.dumps(error)).witness.tolist() == [1, 0, 1]


@pytest.mark.parametrize("gap", [1e-4, 1e-8, 1e-12, 2**-52])
def test_a_narrow_gap_is_never_taken_for_none(gap):
    solution = quietly(cs.HardSVM([0, 1, 1 + gap, 2], [-1, -1, 1, 1]))
    assert solution.status != "optimal" or solution.w[0] == pytest.approx(2 / ((1 + gap) - 1))


def test_a_margin_in_a_tiny_feature_beside_a_huge_one():
    X = [[1e6, 1e-4], [-1e6, 1e-4], [1e6, -1e-4], [-1e6, -1e-4]]
    assert cs.solve(cs.HardSVM(X, [1, 1, -1, -1])).w == pytest.approx([0, 1e4], abs=1e-8)


@pytest.mark.parametrize("gamma", [1e-2, 1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize("n", [6, 12])
def test_a_spectrum_that_fades_into_rounding_is_no_witness(n, gamma):
    K = rbf_kernel(np.arange(float(n))[:, None], gamma=gamma)
    solution = quietly(cs.HardSVM(K, np.arange(n) % 2, kernel="precomputed"))
    assert solution.certificate.dual > 0


@pytest.mark.parametrize("offset", [1e5, 1.7e9])
def test_monomials_far_from_the_origin_are_no_witness(offset):
    solution = quietly(cs.HardSVM(offset + np.arange(3.0), [1, -1, 1], kernel=cs.Polynomial(2)))
    assert solution.certificate.dual <= solution.certificate.primal
