import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, name_of, quietly
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.svm import LinearSVC

import convexsvm as cs

X, Y = load_iris(return_X_y=True)
FORMS = ["slack", "hinge", "dual"]
METHODS = [{}, {"solver": "coordinate"}, *({"form": form} for form in FORMS)]


def objective(problem, rows, y, W, b=0.0, weights=None):
    scores, own = rows @ W.T + b, y[:, None] == np.arange(len(W))
    losses = (scores - scores[own][:, None] + ~own).max(axis=1)
    return np.average(losses, weights=weights) + problem.lam * (W**2).sum()


@pytest.mark.parametrize("method", METHODS, ids=name_of)
@pytest.mark.parametrize(("strength", "a"), [({}, 2 / 3), ({"C": 0.5}, 0.5)], ids=["C=1", "C=0.5"])
def test_three_unit_vectors(strength, a, method):
    """By symmetry W has a on its diagonal and −a/2 elsewhere. The margin is 3a/2, and a ≤ C."""
    problem = cs.CrammerSinger(np.eye(3), [0, 1, 2], intercept=False, **strength)
    solution = cs.solve(problem, **method)
    expected = 1.5 * a * np.eye(3) - a / 2
    assert (solution.status, problem.C) == ("optimal", strength.get("C", 1))
    np.testing.assert_allclose(solution.W, expected, atol=1e-11)
    np.testing.assert_allclose(solution.alpha, expected, atol=1e-11)
    assert solution.objective == pytest.approx(1 - 1.5 * a + 0.75 * a**2 / problem.C, rel=1e-11)
    assert not solution.b.any()
    rows = solution.support.violators if strength else solution.support.on_margin
    assert rows.tolist() == solution.support.indices.tolist() == [0, 1, 2]


def test_it_matches_liblinear():
    peer = LinearSVC(
        multi_class="crammer_singer", fit_intercept=False, tol=1e-8, max_iter=10**6, random_state=0
    ).fit(X, Y)
    solution = cs.solve(cs.CrammerSinger(X, Y, intercept=False))
    np.testing.assert_allclose(solution.W, peer.coef_, atol=1e-6)
    assert solution.certificate.dual <= objective(solution.problem, X, Y, peer.coef_)
    np.testing.assert_array_equal(solution.predict(X), peer.predict(X))


def test_large_measurements_beside_indicators_are_certified():
    rng, y = np.random.default_rng(3), np.arange(1500) % 6
    sizes = rng.normal(size=(6, 4))[y] + rng.normal(size=(len(y), 4))
    kinds = np.eye(12)[(2 * y + rng.geometric(0.4, len(y))) % 12]
    rows = np.hstack([(sizes + 3) * [1000, 1000, 100, 10], kinds])
    assert cs.solve(cs.CrammerSinger(rows, y), max_iter=600).status == "optimal"


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_on_features_of_one_scale_the_first_sweeps_are_enough(layout, monkeypatch):
    monkeypatch.delattr("convexsvm.multiclass.crammer_singer.minimise")
    rows, y = load_wine(return_X_y=True)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    peer = LinearSVC(
        multi_class="crammer_singer", fit_intercept=False, tol=1e-9, max_iter=10**6, random_state=0
    ).fit(rows, y)
    solution = cs.solve(cs.CrammerSinger(layout(rows), y, intercept=False))
    assert solution.status == "optimal"
    np.testing.assert_allclose(solution.W, peer.coef_, atol=1e-7)


def test_two_classes_are_the_soft_margin_at_twice_the_cost():
    rows, y = blobs(80, 3)
    joint, binary = cs.solve(cs.CrammerSinger(rows, y, C=1)), cs.solve(cs.SoftSVM(rows, y, C=2))
    assert joint.objective == pytest.approx(binary.objective, rel=1e-10)
    np.testing.assert_allclose(joint.W, [-binary.w / 2, binary.w / 2], atol=1e-9)
    for role in ("indices", "on_margin", "violators"):
        np.testing.assert_array_equal(getattr(joint.support, role), getattr(binary.support, role))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_each_program_has_the_optimal_value(form, intercept):
    weights = np.arange(150) % 3
    problem = cs.CrammerSinger(X, Y, lam=0.01, intercept=intercept, sample_weight=weights)
    solution, program = cs.solve(problem), cs.formulate(problem, form).program
    assert program.is_dcp()
    assert program.solve(cp.CLARABEL) == pytest.approx(solution.objective, rel=1e-6)
    assert solution.objective == pytest.approx(
        objective(problem, X, Y, solution.W, solution.b, weights), rel=1e-12
    )
    unrefined = cs.solve(problem, form=form, refine=False, tol=1e-6)
    assert unrefined.status == "optimal"


@pytest.mark.parametrize("method", [{}, {"form": "slack"}, {"form": "dual"}], ids=name_of)
def test_weights_are_repeated_rows_and_sparse_rows_are_dense_ones(method):
    weights = np.arange(150) % 3
    repeated = cs.solve(cs.CrammerSinger(X.repeat(weights, axis=0), Y.repeat(weights)))
    weighted = cs.solve(cs.CrammerSinger(sparse.csr_array(X), Y, sample_weight=weights), **method)
    assert weighted.status == "optimal"
    np.testing.assert_allclose(weighted.W, repeated.W, atol=1e-8)
    assert weights[weighted.support.indices].all()
    assert not weighted.alpha[weights == 0].any()


def test_the_multipliers_and_roles_meet_the_kkt_conditions():
    solution = cs.solve(cs.CrammerSinger(X, Y, C=3))
    alpha, support, own = solution.alpha, solution.support, np.eye(3, dtype=bool)[Y]
    scores = solution.decision_function(X)
    margins = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
    np.testing.assert_allclose(alpha.T @ X, solution.W, atol=1e-9)
    np.testing.assert_allclose([*alpha.sum(axis=0), *alpha.sum(axis=1)], 0, atol=1e-9)
    assert (alpha <= 3 * own).all()
    np.testing.assert_array_equal(support.violators, np.flatnonzero(margins < 1 - 1e-6))
    np.testing.assert_array_equal(support.on_margin, np.flatnonzero(abs(margins - 1) < 1e-6))
    np.testing.assert_array_equal(support.indices, np.flatnonzero(alpha.any(axis=1)))
    assert (margins[support.indices] < 1 + 1e-6).all()
    assert alpha[own][support.violators] == pytest.approx(3)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("C", [1e-40, 1e-10, 1e10])
def test_extreme_costs_are_certified(C, intercept):
    assert cs.solve(cs.CrammerSinger(X, Y, C=C, intercept=intercept)).status == "optimal"


def test_a_huge_cost_gives_the_hard_margin():
    rows, y = load_wine(return_X_y=True)
    large, huge = (cs.solve(cs.CrammerSinger(rows, y, C=C)) for C in (1e4, 1e30))
    assert (huge.status, len(large.support.violators)) == ("optimal", 0)
    np.testing.assert_allclose(huge.W, large.W, atol=1e-8)


def test_rows_that_say_nothing():
    """Equal intercepts lose 1 on every row, and with classes of one size none do better."""
    solution = cs.solve(cs.CrammerSinger(np.zeros((6, 2)), [0, 1, 2] * 2))
    assert (solution.status, solution.W.any()) == ("optimal", False)
    assert solution.objective == pytest.approx(1, rel=1e-12)


@pytest.mark.parametrize("intercept", [True, False])
def test_large_sparse_data_go_to_coordinate_descent(intercept):
    generator = np.random.default_rng(0)
    rows = generator.random((510, 800)) * (generator.random((510, 800)) < 0.02)
    y = (rows @ generator.normal(size=(800, 3))).argmax(axis=1)
    options = {"intercept": intercept, "sample_weight": np.arange(510) % 3}
    problem = cs.CrammerSinger(sparse.csr_array(rows), y, **options)
    swept, newton = cs.solve(problem), cs.solve(problem, solver="newton")
    assert (swept.status, swept.raw.solver, newton.status) == ("optimal", "coordinate", "optimal")
    np.testing.assert_allclose(swept.W, newton.W, atol=1e-8)
    np.testing.assert_array_equal(swept.support.indices, newton.support.indices)
    np.testing.assert_array_equal(swept.support.violators, newton.support.violators)
    assert cs.solve(problem, warm_start=swept).raw.iterations <= 20


def test_rows_that_are_nearly_copies_take_few_sweeps():
    """Without momentum they take over 6,000."""
    rng = np.random.default_rng(0)
    rows = rng.random((40, 200)) * (rng.random((40, 200)) < 0.1)
    rows = np.vstack([rows, rows[:8] * rng.normal(1, 0.03, (8, 200))])
    problem = cs.CrammerSinger(sparse.csr_array(rows), np.arange(48) % 3, C=100, intercept=False)
    swept = cs.solve(problem, solver="coordinate", max_iter=3000)
    assert swept.objective == pytest.approx(cs.solve(problem, form="slack").objective, rel=1e-9)


def test_newton_takes_over_from_stalled_sweeps_unless_they_were_named():
    rows, y = load_wine(return_X_y=True)  # Its columns differ in scale by 10⁴.
    padded = sparse.hstack([sparse.csr_array(np.tile(rows, (3, 1))), sparse.csr_array((534, 500))])
    problem = cs.CrammerSinger(padded, np.tile(y, 3))
    solution, named = cs.solve(problem), quietly(problem, solver="coordinate")
    assert (solution.status, solution.raw.solver) == ("optimal", "newton")
    assert (named.status, named.raw.solver) == ("inaccurate", "coordinate")
    assert named.certificate.dual <= solution.objective <= named.certificate.primal


def test_ten_classes_with_little_memory_and_a_warm_start():
    rows, y = load_digits(return_X_y=True)
    problem = cs.CrammerSinger(rows[:150], y[:150])
    first = cs.solve(problem)
    small = cs.solve(problem, memory_mb=0.01)
    assert first.status == small.status == "optimal"
    np.testing.assert_allclose(small.W, first.W, atol=1e-7)
    assert cs.solve(problem, warm_start=first).raw.iterations <= 2
    fewer = cs.CrammerSinger(rows[:100], y[:100], C=1e-3, intercept=False)
    assert cs.solve(fewer, warm_start=first).status == "optimal"


@pytest.mark.parametrize("method", METHODS, ids=name_of)
@pytest.mark.parametrize(
    ("limit", "status"),
    [({"max_iter": 3}, "iteration_limit"), ({"time_limit": 1e-9}, "time_limit")],
)
def test_a_limit_warns_and_keeps_true_bounds(limit, status, method):
    problem = cs.CrammerSinger(X, Y)
    with pytest.warns(cs.ConvergenceWarning):
        stopped = cs.solve(problem, **limit, **method)
    assert stopped.status == status
    assert stopped.raw.iterations <= limit.get("max_iter", np.inf)
    assert stopped.certificate.dual <= cs.solve(problem).objective <= stopped.certificate.primal


def test_an_early_stop_keeps_the_progress_made():
    """W = 0 has the objective 1."""
    assert quietly(cs.CrammerSinger(X, Y), max_iter=2).objective < 0.9


def test_compare():
    comparison = cs.compare(cs.CrammerSinger(X, Y))
    assert [row.form for row in comparison.rows] == [*FORMS, "native"]
    assert comparison.agree
    assert all(row.status == "optimal" and row.distance < 1e-8 for row in comparison.rows)
    assert not cs.compare(cs.CrammerSinger(X, Y), forms=["dual", "native"], time_limit=1e-9).agree


def test_a_saved_solution_keeps_its_names_and_its_proof(tmp_path):
    table, names = pd.DataFrame(X + 1e6, columns=list("abcd")), np.array(["u", "v", "w"])[Y]
    solution = cs.solve(cs.CrammerSinger(table, names))
    cs.save(solution, tmp_path / "model.svm")
    loaded = cs.load(tmp_path / "model.svm")
    assert (loaded.status, loaded.certificate) == ("optimal", solution.certificate)
    for name in ("W", "b", "alpha", "classes"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(solution, name))
    np.testing.assert_array_equal(loaded.support.violators, solution.support.violators)
    assert (loaded.decision_function(table) == solution.decision_function(table)).all()
    assert (loaded.predict(table) == names).mean() > 0.97
    assert cs.solve(solution.problem, warm_start=loaded).raw.iterations <= 4
    with pytest.raises(ValueError, match="column"):
        loaded.predict(table.rename(columns={"a": "z"}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.ones(150, int)}, r"only one: 1\."),
        ({"y": ["a"] * 150}, r"only one: 'a'\."),
        ({"y": Y[1:]}, "150"),
        ({"y": np.eye(3)[Y]}, "shape"),
        ({"X": np.where(X > 7, np.nan, X)}, "NaN"),
        ({"sample_weight": Y > 0}, "Class 0 has no weight"),
        ({"sample_weight": Y - 1}, "negative"),
        ({"C": 1, "lam": 1}, "both"),
        ({"C": 0}, "C must be positive"),
        ({"intercept": "no"}, "intercept"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        cs.CrammerSinger(**({"X": X, "y": Y} | changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "alpha"}, "can use: 'slack', 'hinge', 'dual'"),
        ({"solver": "smo"}, 'solver="newton" can'),
        ({"form": "dual", "solver": "newton"}, "in a form"),
        ({"form": "dual", "memory_mb": 0.01}, "memory_mb is 0.01"),
        ({"warm_start": 3}, "must be a CrammerSingerSolution"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        cs.solve(cs.CrammerSinger(X, Y), **options)


def test_a_budget_is_kept_or_refused(monkeypatch):
    monkeypatch.setattr("convexsvm.multiclass.problem._GROUP_ENTRIES", 30_000)
    rows = sparse.random_array((80, 30_000), density=0.005, format="csr", rng=0)
    problem = cs.CrammerSinger(rows, np.arange(80) % 40)  # W takes 9.6 MB.
    cs.solve(problem, memory_mb=14)  # To compile.
    tracemalloc.start()
    solution = cs.solve(problem, memory_mb=14, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (solution.status, solution.raw.solver) == ("optimal", "coordinate")
    assert peak < 14e6
    with pytest.raises(cs.InputError, match="need 10 MB, but memory_mb is 9"):
        cs.solve(problem, memory_mb=9)
    with pytest.raises(cs.InputError, match="but memory_mb is 14"):
        cs.solve(problem, memory_mb=14, solver="newton")
