import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, name_of, quietly
from scipy import sparse, special
from sklearn.datasets import load_digits, load_iris, load_wine, make_classification
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import convexsvm as cs

X, Y = load_iris(return_X_y=True)
ONE_HOT = np.eye(3)[Y]
SOFT = np.random.default_rng(0).dirichlet(np.ones(3), 150) / 2 + ONE_HOT / 2


@pytest.mark.parametrize("method", [{}, {"form": "log_sum_exp"}], ids=name_of)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "data", [(X, Y), load_wine(return_X_y=True)], ids=["iris", "unscaled wine"]
)
def test_it_matches_multinomial_logistic_regression(data, intercept, method):
    rows, y = data
    weights = np.arange(len(y)) % 3
    peer = LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12, fit_intercept=intercept)
    peer.fit(rows, y, sample_weight=weights)
    solution = cs.solve(
        cs.Softmax(rows, y, C=2, sample_weight=weights, intercept=intercept), **method
    )
    assert solution.status == "optimal"
    np.testing.assert_allclose(solution.W, peer.coef_, atol=1e-7)
    assert solution.predict_proba(rows) == pytest.approx(peer.predict_proba(rows), abs=1e-8)


def objective(W, b, q, *, temperature=1, entropy_weight=0, divergence="kl", power=None):
    z = X @ W.T + b
    F = special.softmax(z / temperature if power is None else power * np.log(np.abs(z)), axis=1)
    losses = (
        special.rel_entr(q, F).sum(axis=1)
        if divergence == "kl"
        else np.linalg.norm(q - F, int(divergence[1]), axis=1)
    )
    return (losses - entropy_weight * special.entr(F).sum(axis=1)).mean() + 0.01 * (W**2).sum()


def test_soft_labels_at_a_temperature():
    problem = cs.Softmax(sparse.csr_array(X), SOFT, lam=0.01, temperature=0.5)
    solution, program = cs.solve(problem), cs.formulate(problem).program
    assert solution.objective == pytest.approx(
        objective(solution.W, solution.b, SOFT, temperature=0.5), rel=1e-12
    )
    assert program.is_dcp()
    assert solution.objective == pytest.approx(program.solve(cp.CLARABEL), rel=1e-6)


def test_smoothing_is_a_soft_label():
    smoothed = cs.solve(cs.Softmax(X, Y, lam=0.01, smoothing=0.05))
    given = cs.solve(cs.Softmax(X, np.where(ONE_HOT, 0.9, 0.05), lam=0.01))
    np.testing.assert_allclose(smoothed.W, given.W, atol=1e-10)


def test_two_classes_are_the_logistic_loss():
    rows, y = blobs(80, 3)
    softmax = cs.solve(cs.Softmax(rows, y, lam=0.01, temperature=3))
    logistic = cs.solve(cs.SoftSVM(rows, y, lam=0.01 * 3**2 / 2, loss="logistic"))
    assert softmax.objective == pytest.approx(logistic.objective, rel=1e-12)
    assert (softmax.W[1] - softmax.W[0]) / 3 == pytest.approx(logistic.w)


@pytest.mark.parametrize("steps", [1, 2, 4])
@pytest.mark.parametrize("solver", ["newton", "clarabel"])
def test_the_bounds_hold_for_an_early_stop(solver, steps):
    problem = cs.Softmax(X, Y, lam=0.01)
    stopped = quietly(problem, solver=solver, max_iter=steps)
    assert stopped.status == "iteration_limit"
    assert stopped.certificate.dual <= cs.solve(problem).objective <= stopped.certificate.primal


def test_ten_classes_with_little_memory_and_a_warm_start():
    rows, y = load_digits(return_X_y=True)
    problem = cs.Softmax(rows[:400], y[:400], C=1)
    first = cs.solve(problem)
    assert cs.solve(problem, memory_mb=0.01).objective == pytest.approx(first.objective, rel=1e-9)
    assert cs.solve(problem, warm_start=first).raw.iterations <= 2


def test_labels_keep_their_names_and_extreme_scores_do_not_overflow():
    names = np.array(["setosa", "versicolor", "virginica"])
    for labels in (names[Y], pd.DataFrame(ONE_HOT, columns=names)):
        solution = cs.solve(cs.Softmax(X + 1e9, labels, lam=1e-6, temperature=1e-3))
        assert (solution.predict(X + 1e9) == names[Y]).mean() > 0.97
        assert solution.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_labels_that_the_intercept_alone_fits():
    solution = quietly(cs.Softmax(X, np.tile([0.2, 0.3, 0.5], (150, 1)), lam=0.01))
    # The optimum is 0, and no b in floats attains it, so the relative gap is 1.
    assert (solution.status, solution.certificate.dual) == ("inaccurate", 0)
    assert 0 < solution.objective < 1e-26
    assert solution.predict_proba(X[:1])[0] == pytest.approx([0.2, 0.3, 0.5])


VARIANTS = [
    {"entropy_weight": 0.5},
    {"divergence": "l1"},
    {"divergence": "l2"},
    {"power": 2},
    {"power": 1},
]


@pytest.mark.parametrize("q", [ONE_HOT, SOFT], ids=["hard", "soft"])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_variant_ends_at_a_local_minimum(variant, q):
    problem = cs.Softmax(X, q, lam=0.01, **variant)
    solution, generator = cs.solve(problem), np.random.default_rng(0)
    assert (solution.status, solution.certificate.dual) == ("local", -np.inf)
    assert solution.objective == pytest.approx(objective(solution.W, solution.b, q, **variant))
    for _ in range(30):
        W, b = 1e-3 * generator.normal(size=(3, 4)), 1e-3 * generator.normal(size=3)
        assert (
            objective(solution.W + W, solution.b + b - b.mean(), q, **variant) > solution.objective
        )
    with pytest.raises(ValueError, match="lbfgs"):
        cs.solve(problem, solver="clarabel")


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_variant_is_not_convex(variant):
    W, direction = np.zeros((3, 4)), np.array([1.0, 0, 0])
    q = np.tile([1.0, 0, 0], (150, 1))
    values = np.array(
        [objective(W, 1 + t * direction, q, **variant) for t in np.linspace(-9.01, 9, 200)]
    )
    assert np.diff(values, 2).min() < -1e-5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"smoothing": -0.1}, "between 0 and 1/2"),
        ({"smoothing": 0.6}, "between 0 and 1/2"),
        ({"y": ONE_HOT * 0.9}, "Row 0 of y is not a distribution: it sums to 0.9"),
        ({"y": 2 * ONE_HOT - 1 / 3}, "negative"),
        ({"y": np.zeros(150)}, "only one"),
        ({"sample_weight": Y > 0}, "Class 0 has no weight"),
        ({"temperature": 0}, "temperature must be positive"),
        ({"power": 2, "temperature": 2}, "no temperature"),
        ({"C": 1}, "both"),
        ({"temperature": 1e200}, "between 1e-50"),
        ({"y": [1, "1", "a"] * 50}, "mixes text"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        cs.Softmax(**({"X": X, "y": Y, "lam": 0.01} | changes))


def wide_rows(classes=20):
    X = sparse.random_array((60, 30_000), density=0.005, format="csr", rng=0)
    return X[np.arange(80) % 60], np.arange(80) % classes  # The kernel matrix is singular.


@pytest.mark.parametrize(
    "settings",
    [
        {"C": 1},
        {"C": 1e6, "intercept": False},
        {"C": 0.01, "temperature": 2, "smoothing": 0.01, "sample_weight": np.arange(80) % 7},
    ],
)
def test_a_small_budget_finds_the_same_optimum_in_the_span_of_the_rows(settings):
    X, y = wide_rows(4)
    problem = cs.Softmax(X, y, **settings)
    values, vectors = np.linalg.eigh((X[:60] @ X[:60].T).toarray())
    basis = X[:60].T @ (vectors / np.sqrt(values))  # In these features the problem is tall.
    usual, small = cs.solve(cs.Softmax(X @ basis, y, **settings)), cs.solve(problem, memory_mb=1)
    assert usual.status == small.status == "optimal"
    np.testing.assert_allclose(small.W, usual.W @ basis.T, atol=1e-6 * np.abs(small.W).max())
    again = cs.solve(problem, memory_mb=1, warm_start=small)
    assert again.status == "optimal"
    assert again.raw.iterations < small.raw.iterations


@pytest.mark.parametrize("C", [1e-3, 1, 1e4])
def test_wide_rows_whose_copies_have_other_labels(C):
    X = np.random.default_rng(5).normal(size=(14, 90))[np.arange(30) % 14]
    solution = cs.solve(cs.Softmax(X, np.arange(30) % 3, C=C))
    assert solution.status == "optimal"


def test_a_small_budget_holds_no_working_copies_of_a_wide_model(monkeypatch):
    monkeypatch.setattr("convexsvm.multiclass.problem._GROUP_ENTRIES", 30_000)
    problem = cs.Softmax(*wide_rows(), C=1)
    cs.solve(problem, memory_mb=5)  # To compile.
    tracemalloc.start()
    solution = cs.solve(problem, memory_mb=5, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.status == "optimal"
    assert peak < solution.W.nbytes + 4e6


def peers_weights(X, y):
    with threadpool_limits(1):  # On a busy machine its threads make it far slower.
        return LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y).coef_


def test_blocks_from_a_sample_of_the_rows_reach_the_optimum():
    X, y = make_classification(4000, 110, n_informative=30, n_classes=3, random_state=0)
    solution = cs.solve(cs.Softmax(X, y, C=1))
    assert solution.status == "optimal"
    np.testing.assert_allclose(solution.W, peers_weights(X, y), atol=1e-7)
    assert np.array_equal(cs.solve(solution.problem, threads=1).W, solution.W)


def test_a_variant_keeps_fewer_gradients_under_a_small_budget():
    problem = cs.Softmax(*wide_rows(4), C=1, entropy_weight=0.1)
    usual = quietly(problem)
    tracemalloc.start()
    small = cs.solve(problem, memory_mb=35)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert small.objective == pytest.approx(usual.objective, rel=1e-9)
    assert peak < 35e6


def test_a_loaded_model_scores_dense_rows_bit_for_bit(tmp_path):
    rows, y = load_digits(return_X_y=True)
    solution = cs.solve(cs.Softmax(rows[:300], y[:300], C=1))
    cs.save(solution, tmp_path / "model")
    loaded = cs.load(tmp_path / "model")
    for some in (rows[:1], rows[:7], rows):
        assert np.array_equal(loaded.decision_function(some), solution.decision_function(some))
