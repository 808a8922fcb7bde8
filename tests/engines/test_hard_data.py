"""Models that are hard to round, rows of weight 0, and solves that stop early."""

import numpy as np
import pytest

import convexsvm as cs
from convexsvm.kernels.sources import sharing_kernel
from convexsvm.pipeline.restating import with_stand_ins
from convexsvm.problem.svm import restated


def noisy(n, d):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, d))
    return X, np.where(X[:, 0] + random.normal(size=n) > 0, 1, -1)


def assert_proven(solution, folder):
    assert solution.status == "optimal"
    cs.prove(solution, folder / "proof")
    assert cs.verify(folder / "proof", solution.problem).holds


def test_a_hard_margin_on_thousands_of_nearly_collinear_rows(tmp_path):
    # Some columns are sums of others but for a ten-thousandth, and the classes differ in those.
    random = np.random.default_rng(0)
    colours = random.uniform(0, 140, (2300, 3))
    errors = 1e-4 * random.normal(size=(2300, 3))
    derived = colours @ np.array([[1 / 3, 2, -1], [1 / 3, -1, 2], [1 / 3, -1, -1]]) + errors
    X = np.column_stack([colours, derived, random.uniform(0, 250, (2300, 8))])
    scores = errors.sum(axis=1) * 1e4 + X[:, -1] / 100 - 2
    clear = np.abs(scores) > 0.1
    assert_proven(cs.solve(cs.HardSVM(X[clear], scores[clear] > 0)), tmp_path)


def test_a_kernel_model_whose_coefficients_cancel(tmp_path):
    solution = cs.solve(cs.SoftSVM(*noisy(15, 1), C=1e10, kernel=cs.RBF(0.3)))
    assert np.abs(solution.alpha).max() == 1e10
    assert_proven(solution, tmp_path)


@pytest.mark.parametrize(
    ("settings", "solver"),
    [({"loss": loss, "penalty": None}, None) for loss in ("hinge", "squared", "logistic")]
    + [({"loss": "exponential", "C": 2, "penalty": each}, None) for each in ("l1", "l2")]
    + [({"C": 2}, name) for name in ("newton", "smo", "coordinate", "active_set", "clarabel")]
    + [({"C": 2, "kernel": each}, None) for each in (cs.RBF(0.5), cs.Polynomial(2))]
    + [({"C": 2, "constraints": lambda v: [v.w[0] + v.w[1] == 0.3]}, None)],
)
def test_a_weightless_wild_row_is_as_good_as_deleted(settings, solver):
    X, y = noisy(30, 3)
    deleted = cs.solve(cs.SoftSVM(X[1:], y[1:], **settings), solver=solver)
    X[0, 0] = 1e15
    weights = np.arange(30) > 0
    kept = cs.solve(cs.SoftSVM(X, y, sample_weight=1.0 * weights, **settings), solver=solver)
    assert kept.status == "optimal"
    assert kept.objective == pytest.approx(deleted.objective, rel=2e-9)
    assert kept.margins[1:] == pytest.approx(deleted.margins, abs=1e-7)
    assert kept.margins[0] == pytest.approx(y[0] * kept.decision_function(X[:1])[0])


def test_a_weightless_wild_row_among_too_many_for_higher_precision():
    X, y = noisy(4000, 5)
    deleted = cs.solve(cs.SoftSVM(X[1:], y[1:], C=1, penalty="l1"))
    X[0, 1] = 1e30
    weights = 1.0 * (np.arange(4000) > 0)
    kept = cs.solve(cs.SoftSVM(X, y, C=1, penalty="l1", sample_weight=weights), max_iter=500)
    assert kept.objective == pytest.approx(deleted.objective, rel=2e-9)


def test_a_fold_keeps_the_shared_kernel_matrix():
    X, y = noisy(30, 3)
    X[0, 0] = 1e15
    deleted = cs.solve(cs.SoftSVM(X[1:], y[1:], C=2, kernel=cs.RBF(0.5)))
    with sharing_kernel(cs.SoftSVM(X, y, C=2, kernel=cs.RBF(0.5)), 100) as shared:
        fold = restated(shared, C=2, weights=1.0 * (np.arange(30) > 0))
        assert with_stand_ins(fold._form).points.stored_gram
        assert cs.solve(fold).objective == pytest.approx(deleted.objective, rel=2e-9)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_iter": 3}, {"time_limit": 1e-9}])
@pytest.mark.parametrize(
    ("settings", "solver"),
    [({}, name) for name in ("newton", "smo", "coordinate", "active_set", "osqp", "scs")]
    + [({"kernel": cs.RBF(0.1)}, None), ({"penalty": "l1"}, None)],
)
def test_a_stopped_hard_margin_has_a_hyperplane(settings, solver, limit):
    X = noisy(200, 4)[0]
    y = np.sign(X.sum(axis=1))
    with pytest.warns(cs.ConvergenceWarning):
        solution = cs.solve(cs.HardSVM(X, y, **settings), solver=solver, **limit)
    assert np.ptp(solution.decision_function(X)) > 0
    assert np.mean(solution.margins > 0) > 0.5
