"""The active-set method with no refinement after it, and its KKT systems against dense solves."""

import numpy as np
import pytest
from helpers import SET_A, SET_B, blobs, quietly
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs
from convexsvm.certificate.dual_point import DualSet
from convexsvm.engines.active_set import pivot
from convexsvm.engines.active_set_engine import LinearFace, LinearKKT
from convexsvm.engines.base import Run
from convexsvm.engines.smo.free_rows import KernelFace, KernelKKT
from convexsvm.engines.standard_form import Standardised


def linear_face(X, y, intercept=True):
    form = Standardised(cs.SoftSVM(X, y, C=1, intercept=intercept)._form).form
    return LinearFace(form, form.zero())


def sparse_face(X, y, intercept=True):
    return linear_face(sparse.csr_array(X), y, intercept)


def kernel_face(X, y, intercept=True):
    """With the labels moved into the rows, its signed multipliers are the other faces' a."""
    A, ones = y[:, None] * X, np.ones(len(y))
    return KernelFace(A @ A.T, y[:, None] * intercept, 0 * ones, ones, ones, np.zeros(1))


every_face = pytest.mark.parametrize("make_face", [linear_face, sparse_face, kernel_face])


every_layout = pytest.mark.parametrize("layout", ["dense", "sparse", "kernel"])


def pivoted(X, y, layout, C, intercept=True, **options):
    """The engine's own solution, and its multipliers."""
    given = {"dense": X, "sparse": sparse.csr_array(X), "kernel": X @ X.T}[layout]
    kernel = "precomputed" if layout == "kernel" else "linear"
    problem = cs.SoftSVM(given, y, C=C, kernel=kernel, intercept=intercept)
    solution = quietly(problem, solver="active_set", refine=False, **options)
    assert solution.raw.solver == "active_set"
    return solution, np.abs(solution.alpha)


def arrays(X, y):
    return np.array(X, float).reshape(len(y), -1), np.array(y, float)


def box_of(y, C, intercept=True):
    return DualSet(np.zeros(len(y)), np.full(len(y), float(C)), y[:, None] * intercept, np.zeros(1))


def dense_kkt(K, right_side, imbalance, intercept):
    """Δα and Δb with KΔα + Δb = right_side and ΣΔα = −imbalance."""
    if not intercept:
        return np.linalg.solve(K, right_side), 0.0
    ones = np.ones((len(K), 1))
    matrix = np.block([[K, ones], [ones.T, np.zeros((1, 1))]])
    solution = np.linalg.solve(matrix, np.append(right_side, -imbalance))
    return solution[:-1], solution[-1]


@every_layout
@pytest.mark.parametrize(
    ("data", "C", "intercept", "a", "margins"),
    [
        (SET_A, 1, True, [0, 1 / 2, 1 / 2, 0], [2, 1, 1, 2]),
        (SET_B, 1, True, [5 / 9, 1, 1, 5 / 9], [1, -1 / 3, -1 / 3, 1]),
        (([1, -2, 0.5], [1, -1, -1]), 1.5, False, [1.5, 0, 1.5], [3 / 4, 3 / 2, -3 / 8]),
    ],
)
def test_pivoting_reaches_a_known_optimum(layout, data, C, intercept, a, margins):
    solution, found = pivoted(*arrays(*data), layout, C, intercept)
    assert solution.raw.status == "converged"
    assert found == pytest.approx(a, abs=1e-13)
    assert solution.margins == pytest.approx(margins, abs=1e-13)
    held = np.isin(a, [0, C])
    assert found[held].tolist() == np.array(a)[held].tolist()


@every_face
@pytest.mark.parametrize(
    ("data", "a"), [(SET_A, [0, 1 / 2, 1 / 2, 0]), (SET_B, [5 / 9, 1, 1, 5 / 9])]
)
def test_the_start_need_not_be_balanced(make_face, data, a):
    X, y = arrays(*data)
    outcome = pivot(make_face(X, y), box_of(y, 1), np.array([0.3, 0, 0, 0]), Run(), 50)
    assert outcome.converged
    assert outcome.multipliers == pytest.approx(a, abs=1e-13)


@every_layout
@pytest.mark.parametrize("intercept", [True, False])
def test_pivoting_closes_the_gap_on_noisy_data(layout, intercept):
    X, y = arrays(*blobs(60, 4))
    solution, a = pivoted(X, y, layout, 2, intercept)
    w = (y * a) @ X
    b = np.mean((y - X @ w)[(a > 0) & (a < 2)]) if intercept else 0.0
    assert solution.raw.status == "converged"
    assert ((a >= 0) & (a <= 2)).all()
    assert not intercept or abs(y @ a) < 1e-12
    primal = w @ w / 2 + 2 * np.maximum(1 - y * (X @ w + b), 0).sum()
    assert a.sum() - w @ w / 2 == pytest.approx(primal, rel=1e-12)


@every_face
def test_copies_make_the_system_singular_and_share_their_multiplier(make_face):
    X, y = arrays([1, 1, 3, 3], [-1, -1, 1, 1])
    outcome = pivot(make_face(X, y), box_of(y, 1), np.full(4, 0.1), Run(), 50)
    assert outcome.converged
    assert outcome.multipliers.reshape(2, 2).sum(axis=1) == pytest.approx([0.5, 0.5])


def test_inseparable_rows_give_a_ray():
    X, y = arrays([0, 1, 4], [1, -1, 1])  # Through `solve`, a rescue would find it in any case.
    outcome = pivot(linear_face(X, y), box_of(y, np.inf), np.zeros(3), Run(), 50)
    assert not outcome.converged
    assert outcome.ray / outcome.ray[1] == pytest.approx([3 / 4, 1, 1 / 4])


@every_layout
def test_a_limit_is_not_called_convergence(layout):
    solution, _ = pivoted(*arrays(*blobs(60, 4)), layout, 1, max_iter=2)
    assert (solution.status, solution.raw.status) == ("iteration_limit", "stopped")
    assert solution.raw.iterations == 2


@every_face
@pytest.mark.parametrize("intercept", [True, False])
def test_a_step_on_a_face_is_the_dense_kkt_solution(make_face, intercept):
    X, y = arrays(*blobs(12, 8))
    X[:, 0] *= 30
    a, rows = np.random.default_rng(0).uniform(size=12), np.array([1, 2, 5, 7, 11])
    K, face = X @ X.T, make_face(X, y, intercept)
    change, b = dense_kkt(K[np.ix_(rows, rows)], (y - K @ (y * a))[rows], y @ a, intercept)

    step, reach = face.direction(a, rows, *face.shortfalls(a, rows), np.array([y @ a * intercept]))
    assert reach == 1
    assert step == pytest.approx(y[rows] * change, rel=1e-9)
    a[rows] += step
    face.advance(1.0)
    assert face.shortfalls(a, None)[0] == pytest.approx(1 - y * (K @ (y * a) + b), abs=1e-8)


def free_columns(name, n):
    ones, signs = np.ones(n), np.resize([1.0, 1.0, -1.0, -1.0], n)
    columns = {"none": [0 * ones], "b": [ones], "two": [signs, ones], "dependent": [ones, 2 * ones]}
    return np.column_stack(columns[name])


every_kind_of_free_variable = pytest.mark.parametrize("name", ["none", "b", "two", "dependent"])


@every_kind_of_free_variable
def test_the_linear_system_takes_any_right_side(name):
    generator = np.random.default_rng(0)
    X, E = generator.normal(size=(5, 7)), free_columns(name, 5)
    shortfalls, residual = generator.normal(size=5), generator.normal(size=7)
    imbalance = generator.normal(size=5) @ E
    step, w, u = LinearKKT(X, E).solve_kkt(shortfalls, residual, imbalance)
    assert X @ w + E @ u == pytest.approx(shortfalls, abs=1e-12)
    assert w - step @ X == pytest.approx(residual, abs=1e-12)
    assert step @ E == pytest.approx(-imbalance, abs=1e-12)


@every_kind_of_free_variable
def test_the_kernel_system_follows_rows_that_join_and_leave(name):
    X, _ = blobs(12, 3)
    K, F = rbf_kernel(X, gamma=1), free_columns(name, 12)
    kkt = KernelKKT(K, F)
    for rows in map(np.array, ([2, 4, 6, 8], [0, 2, 4, 6, 8], [0, 2, 6, 8], [0, 1, 6, 8])):
        imbalance = X[rows, 1] @ F[rows]
        step, u = kkt.solve_kkt(rows, X[rows, 0], imbalance)
        assert K[np.ix_(rows, rows)] @ step + F[rows] @ u == pytest.approx(X[rows, 0], abs=1e-11)
        assert step @ F[rows] == pytest.approx(-imbalance, abs=1e-11)


def test_a_row_whose_violation_is_rounding_is_not_freed_for_ever():
    class Misleading:
        """Row 1 seems to violate its condition, yet a step pushes it into its bound."""

        def shortfalls(self, multipliers, rows):
            values = np.array([0.0, 1.0])[slice(None) if rows is None else rows]
            return values, np.full(len(values), 1e-16)

        def direction(self, multipliers, rows, *_):
            return np.array([0.0, -1e-20])[rows], 1.0

        def advance(self, length):
            pass

    box = box_of(np.ones(2), 1, intercept=False)
    outcome = pivot(Misleading(), box, np.array([0.5, 0.0]), Run(), 50)
    assert outcome.converged
    assert outcome.multipliers.tolist() == [0.5, 0.0]
