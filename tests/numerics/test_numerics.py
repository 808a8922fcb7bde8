from decimal import Decimal, localcontext

import numpy as np
import pytest
from helpers import fractions
from scipy import sparse

from convexsvm.numerics import cholesky, compensated, exponential
from convexsvm.numerics.arrays import first_copies
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.points import centre_exactly

GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_compensated_products_survive_cancellation(layout):
    X, ones = np.array([[1e16, 1, -1e16], [0.1, 0, 1e-30], [-1e16, 3, 1e16]]), np.ones(3)
    assert compensated.row_products(layout(X), np.array([0, 2]), ones).tolist() == [1, 3]
    assert compensated.combine_rows(np.zeros(3), (layout(X), ones)).tolist() == [0.1, 4, 1e-30]


def test_the_precise_exponential():
    x = np.array([0, 1e-9, 0.3, 0.35, 7, 123.456])
    high, low = compensated.exponentiate(np.stack([x, 0 * x])[:, None, :].copy(), -1.0)[:, 0]
    with localcontext(prec=50):
        errors = [
            (Decimal(h) + Decimal(r)) / (-Decimal(v)).exp() - 1
            for h, r, v in zip(high, low, x, strict=True)
        ]
    assert max(map(abs, errors)) < 1e-24


@pytest.mark.parametrize(
    ("dtype", "reach", "accuracy"), [(np.float64, 690, 5e-16), (np.float32, 39, 4e-6)]
)
def test_the_vector_exponential(dtype, reach, accuracy):
    x = -np.linspace(0, reach, 20_001, dtype=dtype)[None, :]
    out = np.empty_like(x)
    exponential.exponentiate(x, np.zeros(1, dtype), np.zeros(x.size, dtype), out)
    np.testing.assert_allclose(out, np.exp(x.astype(float)), rtol=accuracy)


@pytest.mark.parametrize("size", [30, 1100])
def test_an_updated_factor_solves_the_updated_system(size):
    points = GENERATOR.normal(size=(size + 1, 2 * size))
    matrix, right_side = points @ points.T, GENERATOR.normal(size=size)
    U, ridge = cholesky.factorise(matrix[:size, :size])
    U = np.pad(U, (0, 1))
    cholesky.append(U, size, matrix[size].copy(), matrix[size, size], ridge)
    cholesky.delete(U, size + 1, 7, np.empty(size + 1))
    kept = np.delete(np.arange(size + 1), 7)
    product = matrix[np.ix_(kept, kept)] @ cholesky.solve(U, right_side)
    assert product == pytest.approx(right_side, abs=1e-10)


@pytest.mark.parametrize("size", [30, 1100])
def test_a_singular_matrix_is_factorised_from_its_upper_triangle(size):
    points = np.random.default_rng(0).normal(size=(size, size // 2))
    matrix, extra = points @ points.T, np.arange(size) % 3 // 2
    R, ridge = cholesky.factorise(np.triu(matrix), extra)
    assert 0 < ridge < 1e-11
    assert np.abs(np.triu(R).T @ np.triu(R) - matrix - np.diag(extra)).max() < 1e-11 * size


def test_a_large_factor_does_not_depend_on_the_number_of_threads():
    points = np.random.default_rng(0).normal(size=(1100, 1109))
    matrix, factors = points @ points.T, []
    for count in (1, 2, 3):
        with using_threads(count):
            factors.append(np.triu(cholesky.factorise(matrix)[0]))
    assert all(np.array_equal(factors[0], other) for other in factors[1:])


def test_centring_rounds_nothing():
    X = GENERATOR.normal(size=(200, 3)) + np.array([1.7e9, 1.7e9, 0])
    X[5, 1] = 0.1  # No shift of this column is exact.
    moved, centre = centre_exactly(X.copy())
    assert (centre != 0).tolist() == [True, False, False]
    assert (fractions(moved) + fractions(centre) == fractions(X)).all()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_copy_is_traced_to_the_first_wherever_it_stands(layout):
    for n in range(44, 52):
        X = np.random.default_rng(n).normal(size=(n, n))
        order = np.append(np.arange(n), [0, 20, 40])
        np.testing.assert_array_equal(first_copies(layout(X[order])), order)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_copies_are_found_among_rows_that_a_huge_column_makes_alike(layout):
    """Every sum over one of these rows is the same float. Compiled code relies on the count."""
    X = np.column_stack([np.full(50, 1e30), np.arange(50.0)])
    copies = X.copy()
    copies[0, 1] = -0.0
    found = first_copies(layout(np.vstack([X, copies])))
    np.testing.assert_array_equal(found, np.tile(np.arange(50), 2))
