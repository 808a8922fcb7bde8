"""SMO against a plain SMO and the KKT conditions in NumPy.

Its loops are called directly where the exact finish would hide their faults.
"""

import numpy as np
import pytest
from helpers import blobs, moons
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs
from convexsvm.engines.base import Run
from convexsvm.engines.smo.block_pivots import Iterative
from convexsvm.engines.smo.dual import KernelDual
from convexsvm.engines.smo.steps import decompose, pair_steps
from convexsvm.engines.standard_form import Standardised


def bounds(y, C):
    return np.minimum(C * y, 0.0), np.maximum(C * y, 0.0)


def state_at_zero(y, C, intercept):
    problem = cs.SoftSVM(np.zeros((len(y), 1)), y, C=C, intercept=intercept)
    form = Standardised(problem._form).form
    return KernelDual.at(form, np.arange(len(y)), *bounds(y, C), 0 * y, np.zeros(1)).at_zero()


def run_steps(K, y, C, max_steps, start=None, group=None):
    """α, the gradient, the number of steps and the violation left."""
    alpha = np.zeros(len(y)) if start is None else start.copy()
    gradient = y - K @ alpha
    group = np.zeros(len(y), np.intp) if group is None else group
    diagonal = K.diagonal().copy()
    result = pair_steps(K, diagonal, gradient, alpha, *bounds(y, C), group, 1e-12, max_steps)
    return alpha, gradient, *result


def solved_by_smo(K, y, C, intercept):
    problem = cs.SoftSVM(K, y, C=C, kernel="precomputed", intercept=intercept)
    return cs.solve(problem, solver="smo", refine=False)


def violation(K, y, C, alpha, intercept):
    gradient, (lower, upper) = y - K @ alpha, bounds(y, C)
    assert ((lower <= alpha) & (alpha <= upper)).all()
    assert not intercept or abs(alpha.sum()) < 1e-10
    top, bottom = gradient[alpha < upper].max(), gradient[alpha > lower].min()
    return top - bottom if intercept else max(top, -bottom)


def plain_pair_step(K, y, C, alpha):
    gradient, (lower, upper) = y - K @ alpha, bounds(y, C)
    i = max(np.flatnonzero(alpha < upper), key=lambda t: gradient[t])
    lead, curvature = gradient[i] - gradient, K[i, i] + K.diagonal() - 2 * K[i]
    j = max(np.flatnonzero((alpha > lower) & (lead > 0)), key=lambda t: lead[t] ** 2 / curvature[t])
    change = min(lead[j] / curvature[j], upper[i] - alpha[i], alpha[j] - lower[j])
    return alpha + change * (np.eye(len(y))[i] - np.eye(len(y))[j])


@pytest.mark.parametrize(
    ("intercept", "C", "a"),
    [
        (True, 10, [1 / 2, 1 / 2]),
        (True, 0.2, [0.2, 0.2]),
        (False, 10, [5 / 7, 3 / 7]),
        (False, 0.5, [1 / 2, 3 / 8]),  # With a₀ = ½ held, 4a₁ − a₀ = 1.
    ],
)
def test_two_rows(intercept, C, a):
    K, y = np.array([[2.0, 1], [1, 4]]), np.array([-1.0, 1])
    assert y * solved_by_smo(K, y, C, intercept).alpha == pytest.approx(a, abs=1e-12)


def test_a_pair_with_no_curvature_goes_to_its_bounds():
    solution = solved_by_smo(np.array([[25.0, 25], [25, 25]]), [-1, 1], 1, True)
    assert (solution.alpha.tolist(), solution.raw.iterations) == ([-1, 1], 1)


@pytest.mark.parametrize("seed", range(8))
def test_a_step_is_the_textbook_one(seed):
    X, y = blobs(20, 3, seed=seed)
    K = rbf_kernel(X, gamma=0.5) + X @ X.T / 4
    start = y * np.random.default_rng(seed).uniform(-0.5, 1.5, 20).clip(0, 1)
    alpha, gradient, steps, _ = run_steps(K, y, 1, 1, start)
    assert steps == 1
    assert alpha == pytest.approx(plain_pair_step(K, y, 1, start), abs=1e-14)
    assert gradient == pytest.approx(y - K @ alpha, abs=1e-13)


@pytest.mark.parametrize("intercept", [True, False])
def test_smo_ends_at_the_optimum(intercept):
    X, y = blobs(80, 3)
    K = rbf_kernel(X, gamma=0.5)
    assert violation(K, y, 3, solved_by_smo(K, y, 3, intercept).alpha, intercept) < 2e-12


def test_a_violation_is_found_among_gradients_that_agree_to_many_digits():
    g, alpha = 1000 + np.array([1e-6, 0, 0]), np.zeros(3)
    box, group = (np.full(3, -1.0), np.ones(3)), np.zeros(3, np.intp)
    pair_steps(np.eye(3), np.ones(3), g, alpha, *box, group, 1e-11, 100)
    assert alpha == pytest.approx(np.array([2, -1, -1]) / 3e6, abs=1e-10)


def test_steps_in_two_groups_keep_both_sums_and_end_at_the_optimum():
    X, y = blobs(80, 3)
    K, start = rbf_kernel(X, gamma=0.5), 0.5 * y
    alpha, gradient, _, _ = run_steps(K, y, 3, 100_000, start, (y > 0).astype(np.intp))
    lower, upper = bounds(y, 3)
    for own in (y < 0, y > 0):
        assert alpha[own].sum() == pytest.approx(start[own].sum(), rel=1e-12)
        assert gradient[own & (alpha < upper)].max() < gradient[own & (alpha > lower)].min() + 2e-12


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("data", "gamma"), [(moons(1600), 1), (blobs(700, 170), 0.005)], ids=["shrinking", "wide"]
)
def test_decomposition_solves_for_every_row(data, gamma, intercept):
    X, y = data
    K, state = rbf_kernel(X, gamma=gamma), state_at_zero(y, 2, intercept)
    gram = cs.RBF(gamma).gram(X, X)
    assert decompose(state, gram, Run(max_iter=10**6), 1e-6, np.arange(0), lambda *_: False)
    assert violation(K, y, 2, state.alpha, intercept) <= 1e-6
    assert state.gradient == pytest.approx(y - K @ state.alpha, abs=1e-9)


@pytest.mark.parametrize(("gamma", "dtype"), [(0.03, np.float32), (2e-5, np.float64)])
def test_conjugate_gradients_follow_rows_that_leave_and_return(gamma, dtype):
    X, y = blobs(450, 30)
    K, dual = rbf_kernel(X, gamma=gamma), state_at_zero(y, 1, True)
    system = Iterative(dual, cs.RBF(gamma).gram(X, X), Run())
    system.solve(np.arange(400), y[:400] * 1.0, np.zeros(1), 1e-9)  # It finds if float32 will do.
    for free in (np.arange(400), np.arange(15, 420), np.arange(5, 415)):
        change, b = system.solve(free, y[free] * 1.0, np.array([0.5]), 1e-9)
        assert K[np.ix_(free, free)] @ change + b == pytest.approx(y[free], abs=1e-4)
        assert change.sum() == pytest.approx(-0.5, abs=1e-4)
    assert system.dtype is dtype
