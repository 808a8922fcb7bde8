"""The hinge engine's Newton steps, compiled or not, against dense solves and LIBSVM."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.svm import SVC

import convexsvm as cs
from convexsvm.engines.newton import loops
from convexsvm.engines.newton.hinge import Hessian, Rows
from convexsvm.engines.newton.hinge_engine import _KeptHessian
from convexsvm.engines.standard_form import Design, Standardised

N, D = 600, 160
ALL = slice(None)


def hessian_of(X, intercept, kind=Hessian):
    problem = cs.SoftSVM(X, np.arange(X.shape[0]) % 2, C=1, intercept=intercept)
    form = Standardised(problem._form).form
    return kind(Rows(X, form.y, form.costs, form.goals, ALL), Design(form))


def dense_step(X, free, sigma, gradient, intercept):
    Z = np.column_stack([X, np.ones(N)])[free]
    H = np.diag([1.0] * D + [0.0]) + sigma * Z.T @ Z
    if intercept:
        return np.linalg.solve(H, -gradient)
    return np.append(np.linalg.solve(H[:D, :D], -gradient[:D]), 0.0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Hessian, _KeptHessian])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_steps_solve_the_newton_system_as_rows_join_and_leave(layout, intercept, kind):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(N, D)) * (generator.random((N, D)) < 0.1)
    X[:, 7] = 0.0
    hessian = hessian_of(layout(X), intercept, kind)
    free = np.zeros(N, bool)
    for toggled, sigma, members in [
        (slice(0, 300), 2.0, ALL),
        (slice(295, 305), 2.0, ALL),  # Five rows leave and five join.
        (slice(0, 0), 2.0, ALL),
        (slice(298, 302), 2.0, np.arange(400)[::-1]),  # Some change back, in a working set.
        (slice(10, 12), 6.0, ALL),  # σ has changed.
        (slice(250, 350), 6.0, ALL),  # Many rows have.
        (slice(500, 503), 6.0, ALL),
    ]:
        free[toggled] ^= True
        gradient = generator.normal(size=D + 1)
        step = hessian.newton_step(gradient, sigma, members, free[members])
        assert step == pytest.approx(dense_step(X, free, sigma, gradient, intercept), abs=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_a_working_set_leaves_out_meet_the_optimality_conditions(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(6000, 30)) * (generator.random((6000, 30)) < 0.75 ** np.arange(30))
    y = np.sign(X.sum(axis=1) + generator.normal(size=6000))
    solution = cs.solve(cs.SoftSVM(X, y, C=10), solver="newton", refine=False)
    a, margins = y * solution.alpha, y * (X @ solution.w + solution.b)
    assert solution.w == pytest.approx(solution.alpha @ X, abs=1e-8)
    assert solution.alpha.sum() == pytest.approx(0, abs=1e-8)
    assert margins[a < 10 - 1e-8].min() > 1 - 1e-8
    assert margins[a > 1e-8].max() < 1 + 1e-8


def test_with_no_free_row_the_step_follows_the_gradient():
    hessian = hessian_of(np.eye(2), True)
    step = hessian.newton_step(np.array([1.0, -2.0, 3.0]), 4.0, ALL, np.zeros(2, bool))
    assert step == pytest.approx([-1.0, 2.0, -3.0 / 4.0])  # H is singular in b, and σ stands in.


def small():
    X, y = make_classification(300, 12, random_state=0)
    X[:, 3] = 0.0
    return X, y


def test_the_compiled_steps_alone_reach_the_optimum(monkeypatch):
    monkeypatch.delattr(Hessian, "newton_step")
    X, y = small()
    solution = cs.solve(cs.SoftSVM(X, y, C=1), solver="newton", refine=False)
    assert solution.status == "optimal"
    peer = SVC(kernel="linear", tol=1e-9).fit(X, y)
    np.testing.assert_allclose(solution.w, peer.coef_[0], atol=1e-4)  # Its cache is in float32.


@pytest.mark.filterwarnings("ignore::convexsvm.ConvergenceWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("steps", [1, 4, 12])
def test_the_compiled_steps_are_the_interpreted_ones(monkeypatch, steps, intercept):
    problem = cs.SoftSVM(*small(), C=3, intercept=intercept, sample_weight=np.arange(300) % 3)
    compiled = cs.solve(problem, solver="newton", max_iter=steps).raw
    monkeypatch.setattr(loops, "_MOST_FEATURES", 0)
    interpreted = cs.solve(problem, solver="newton", max_iter=steps).raw
    assert compiled.iterations == interpreted.iterations == steps
    np.testing.assert_allclose(compiled.variables["w"], interpreted.variables["w"], atol=1e-8)
