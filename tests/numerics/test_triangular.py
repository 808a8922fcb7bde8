"""The compiled Cholesky factor, against NumPy's."""

import numpy as np
import pytest

from convexsvm.numerics import cholesky

ROOT = np.random.default_rng(0).normal(size=(9, 7))
A = ROOT.T @ ROOT


def factor():
    U = np.full((10, 10), np.nan)  # Only the leading corner's upper triangle may be read.
    U[np.triu_indices(7)] = A[np.triu_indices(7)]
    assert cholesky.factorise_in_place(U, 7)
    return U


def test_the_two_solves_invert_the_matrix():
    U, x = factor(), np.arange(7.0)
    cholesky.solve_lower(U, 7, x)
    cholesky.solve_upper(U, 7, x)
    np.testing.assert_allclose(x, np.linalg.solve(A, np.arange(7.0)))


@pytest.mark.parametrize("position", range(7))
def test_deleting_a_row_gives_the_smaller_matrix_its_factor(position):
    U, kept = factor(), np.delete(np.arange(7), position)
    cholesky.delete(U, 7, position, np.empty(7))
    np.testing.assert_allclose(np.triu(U[:6, :6]), np.linalg.cholesky(A[np.ix_(kept, kept)]).T)


def test_an_indefinite_matrix_has_no_factor():
    assert not cholesky.factorise_in_place(np.array([[1.0, 3.0], [3.0, 1.0]]), 2)
