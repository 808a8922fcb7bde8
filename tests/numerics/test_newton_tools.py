"""The line search and conjugate gradients, against closed forms and dense solves."""

import math

import numpy as np
import pytest
from scipy import sparse

from convexsvm.numerics.cholesky import woodbury_solver
from convexsvm.numerics.iterative import Bordered, conjugate_gradients, find_length

generator = np.random.default_rng(0)
B = generator.normal(size=(40, 12))
A = B.T @ B
G = generator.normal(size=12)


def search(derivatives, accuracy=1e-10):
    tried = []
    length = find_length(lambda t: tried.append(t) or derivatives(t), derivatives(0.0)[0], accuracy)
    assert tried[-1] == length  # Callers keep the state of the last trial.
    return length, len(tried)


@pytest.mark.parametrize(("stretch", "trials"), [(1.0, 1), (0.5, 2), (30.0, 2)])
def test_a_quadratic_is_minimised_by_one_newton_move(stretch, trials):
    p = stretch * np.linalg.solve(A, G)
    found = search(lambda t: (p @ (A @ (t * p) - G), p @ A @ p))
    assert found == (pytest.approx(1 / stretch), trials)


@pytest.mark.parametrize("root", [1e-4, 0.3, 700.0])
def test_bisection_takes_over_where_newton_would_diverge(root):
    def derivatives(t):
        x = 50 * (t / root - 1)
        return math.atan(x), 50 / root / (1 + x * x)

    assert search(derivatives)[0] == pytest.approx(root, rel=1e-9)


def test_a_kink_is_found_with_no_curvature():
    assert search(lambda t: (math.copysign(1.0, t - 2.5), 0.0))[0] == pytest.approx(2.5, rel=1e-9)


def test_a_line_with_no_minimum_gives_a_long_finite_step():
    assert 1e6 < search(lambda t: (-1.0, 0.0))[0] < 1e7


def solve(matrix, right_side, precondition=lambda r: r, stop=lambda: False):
    products = []
    x = conjugate_gradients(
        lambda v: products.append(1) or matrix @ v, precondition, right_side, 1e-12, stop
    )
    return x, len(products)


def test_conjugate_gradients_take_one_step_for_each_distinct_eigenvalue():
    matrix = np.eye(12) + B[:2].T @ B[:2]
    x, steps = solve(matrix, G)
    assert x == pytest.approx(np.linalg.solve(matrix, G), abs=1e-12)
    assert steps == 3


def test_a_diagonal_preconditioner_undoes_the_scales():
    scales = np.logspace(-6, 6, 12)
    matrix = A * scales * scales[:, None]
    x, steps = solve(matrix, scales * G, lambda r: r / matrix.diagonal())
    assert scales * x == pytest.approx(np.linalg.solve(A, G), abs=1e-11)
    assert steps <= 14


def test_a_stop_leaves_the_minimum_along_the_gradient():
    assert solve(A, G, stop=lambda: True)[0] == pytest.approx(G * (G @ G) / (G @ A @ G))


def test_a_direction_with_no_curvature_ends_the_solve():
    assert solve(np.zeros((12, 12)), G)[0].tolist() == [0.0] * 12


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
