"""Ordinary but degenerate linear problems: wide, hashed, uneven, or with an optimum at w = 0."""

import re
import tracemalloc

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import convexsvm as cs
from convexsvm.engines import interior


def normal(n, d, seed=0):
    """Rows, and a noisy signal in their first two columns."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n, d))
    return X, X[:, 0] + X[:, 1] + generator.normal(size=n)


def least_l1_hinge(X, y, costs, l1=1.0, intercept=True):
    """The optimum of l1·‖w‖₁ + Σ c·hinge, by HiGHS."""
    (n, d), signed = X.shape, y[:, None] * X
    rows = -np.column_stack([signed, -signed, y * intercept, -y * intercept, np.eye(n)])
    prices = np.concatenate([np.full(2 * d, l1), [0, 0], costs])
    return optimize.linprog(prices, rows, -np.ones(n)).fun


def textbook_bounds(X, y, costs, solution, squared=False):
    """The primal at w and b, and the dual at α, on the scale ½‖w‖² + Σ c·loss."""
    w, a = solution.w, y * solution.alpha
    shortfalls = np.maximum(1 - y * (X @ w + solution.b), 0)
    assert a.min() >= 0
    assert squared or (a <= costs).all()
    assert abs(solution.alpha.sum()) <= 1e-12 * a.sum()
    dual = a.sum() - np.sum((solution.alpha @ X) ** 2) / 2 - squared * np.sum(a**2 / costs) / 4
    return w @ w / 2 + np.sum(costs * shortfalls ** (1 + squared)), dual


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(("n", "d", "C"), [(60, 2000, 1), (150, 400, 0.1), (300, 20, 100)])
def test_the_l1_hinge_reaches_the_linear_programs_optimum_in_few_steps(n, d, C, layout):
    X, signal = normal(n, d)
    y, weights = np.sign(signal), np.arange(n) % 3
    solution = cs.solve(cs.SoftSVM(layout(X), y, C=C, penalty="l1", sample_weight=weights))
    assert solution.status == "optimal"
    losses = np.maximum(1 - y * (X @ solution.w + solution.b), 0)
    objective = np.abs(solution.w).sum() + C * weights @ losses
    assert objective == pytest.approx(least_l1_hinge(X, y, C * weights), rel=1e-8)
    assert np.count_nonzero(solution.w) <= np.count_nonzero(weights)
    assert solution.raw.iterations < 100


@pytest.mark.slow
@pytest.mark.parametrize("C", [0.5, 10])
def test_rough_rounds_find_the_columns_of_the_l1_hinge(C, monkeypatch):
    trials, solve = [], interior.solve
    monkeypatch.setattr(interior, "solve", lambda *given: trials.append(1) or solve(*given))
    X = sparse.random_array((600, 3000), density=0.01, rng=0, format="csr")
    y = np.where(np.arange(600) % 2, 1.0, -1.0)
    solution = cs.solve(cs.SoftSVM(X, y, C=C, penalty="l1"))
    assert solution.status == "optimal"
    losses = np.maximum(1 - y * (X @ solution.w + solution.b), 0)
    least = least_l1_hinge(X.toarray(), y, np.full(600, C))
    assert np.abs(solution.w).sum() + C * losses.sum() == pytest.approx(least, rel=1e-8)
    assert len(trials) <= 2  # Doubling the columns from a blind start takes about five.


def test_the_l1_squared_hinge_on_wide_rows_at_a_large_C_meets_its_conditions():
    X, signal = normal(250, 700)
    y = np.sign(signal)
    solution = cs.solve(cs.SoftSVM(X, y, C=1000, penalty="l1", loss="squared_hinge"))
    assert solution.status == "optimal"
    pulls = 2000 * (y * np.maximum(1 - y * (X @ solution.w + solution.b), 0)) @ X
    used = solution.w != 0
    assert pulls[used] == pytest.approx(np.sign(solution.w[used]), abs=1e-6)
    assert np.abs(pulls[~used]).max() < 1


@pytest.mark.parametrize("d", [20_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_linear_svc_on_far_more_features_than_rows(d):
    X, signal = normal(200, d)
    y, model = np.sign(signal), cs.ConvexLinearSVC().fit(X, signal > 0)
    assert model.status_ == "optimal"
    alpha = np.linalg.solve(X @ X.T + 1 + np.eye(200) / 2, y)
    assert (y * alpha).min() > 0  # So every row has a loss, and this is ridge regression.
    assert model.coef_[0] == pytest.approx(alpha @ X, abs=1e-9)


def hashed(width):
    """The same rows, on their used columns alone and scattered among many."""
    generator = np.random.default_rng(0)
    X = sparse.random_array((300, 500), density=0.03, format="csr", rng=generator)
    columns = np.sort(generator.choice(width, 500, replace=False)).astype(X.indices.dtype)
    wide = sparse.csr_array((X.data, columns[X.indices], X.indptr), (300, width))
    return X, wide, columns, X @ generator.normal(size=500) > 0


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_empty_hashed_columns_change_nothing(loss):
    X, wide, columns, y = hashed(2**22)
    expected = LinearSVC(loss=loss, tol=1e-10, max_iter=10**6, random_state=0).fit(X, y)
    model = cs.ConvexLinearSVC(loss=loss).fit(wide, y)
    assert model.status_ == "optimal"
    assert model.coef_[0, columns] == pytest.approx(expected.coef_[0], abs=1e-6)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(model.coef_[0, columns])
    assert model.decision_function(wide) == pytest.approx(expected.decision_function(X), abs=1e-6)


HASHED_FITS = {
    "classes against the rest": lambda X, y: cs.ConvexLinearSVC().fit(X, y),
    "the hinge": lambda X, y: cs.ConvexLinearSVC(loss="hinge").fit(X, y),
    "a free intercept": lambda X, y: cs.ConvexSVC(kernel="linear").fit(X, y > 0),
    "logistic": lambda X, y: cs.ConvexSVC(kernel="linear", loss="logistic").fit(X, y > 0),
    "probabilities": lambda X, y: cs.ConvexSVC(kernel="linear", probability=True).fit(X, y > 0),
    "regression": lambda X, y: cs.ConvexLinearSVR().fit(X, y),
    "a search": lambda X, y: cs.ConvexSVCCV(kernel="linear", Cs=[0.1, 1, 10]).fit(X, y > 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("small", [True, False])
@pytest.mark.parametrize("name", HASHED_FITS)
def test_every_kind_of_fit_leaves_empty_columns_out(name, small, request, tmp_path):
    if not small:
        request.getfixturevalue("as_if_large")
    X, wide, columns, y = hashed(2**16)
    y = y * (1 + np.arange(300) % 2)
    expected, model = (HASHED_FITS[name](rows, y) for rows in (X, wide))
    scores = "predict" if name == "regression" else "decision_function"
    cs.save(model, tmp_path / "model")
    for each in (model, cs.load(tmp_path / "model")):
        assert each.status_ == "optimal"
        assert getattr(each, scores)(wide) == pytest.approx(getattr(expected, scores)(X), abs=1e-4)
    solution = model.solutions_[0]
    assert solution.w[columns] == pytest.approx(expected.solutions_[0].w[:500], abs=1e-4)
    cs.prove(solution, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof", solution.problem).holds


def test_rows_are_left_out_of_hashed_data_as_of_any_other():
    X, wide, _, y = hashed(2**16)
    expected, found = (cs.leave_one_out(cs.SoftSVM(rows[:60], y[:60], C=1)) for rows in (X, wide))
    assert found.margins == pytest.approx(expected.margins, abs=1e-6)


def test_a_hashed_solution_is_a_warm_start_and_has_a_proof(tmp_path):
    _, wide, _, y = hashed(2**16)
    first = cs.solve(cs.SoftSVM(wide, y, C=1))
    second = cs.solve(cs.SoftSVM(wide, y, C=2), warm_start=first)
    primal, dual = textbook_bounds(wide, 2.0 * y - 1, np.full(300, 2.0), second)
    assert primal == pytest.approx(dual, rel=1e-9)
    cs.prove(second, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof").holds


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("shape", [(3500, 10), (100, 300)], ids=["tall", "wide"])
def test_weights_that_span_twelve_powers_of_ten(shape, loss):
    X, signal = normal(*shape)
    y, weights = np.sign(signal), 10 ** np.random.default_rng(1).uniform(-6, 6, len(X))
    solution = cs.solve(cs.SoftSVM(X, y, C=1, loss=loss, sample_weight=weights))
    assert solution.status == "optimal"
    primal, dual = textbook_bounds(X, y, weights, solution, loss != "hinge")
    assert primal == pytest.approx(dual, rel=1e-7)  # A margin's rounding here costs 1e6 times it.


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_wide_rows_with_a_time_stamp(loss):
    X, signal = normal(120, 650)
    X[:, 0] *= 1e7
    y = np.sign(signal)
    solution = cs.solve(cs.SoftSVM(X, y, C=1, loss=loss))
    assert (solution.status, solution.raw.solver) == ("optimal", "newton")
    primal, dual = textbook_bounds(X, y, np.ones(120), solution, loss != "hinge")
    assert primal == pytest.approx(dual, rel=1e-9)


def test_newtons_last_round_does_not_chase_rounding_on_collinear_columns():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(300, 200))
    y = np.where(X[:, 0] + X[:, 1] + 0.3 * generator.normal(size=300) > 0, 1.0, -1.0)
    X[:, 2:] = 3e4 * X[:, :1] + 1e-5 * X[:, 2:]
    solution = cs.solve(cs.SoftSVM(X, y, C=100), solver="newton")
    primal, dual = textbook_bounds(X, y, np.full(300, 100.0), solution)
    assert primal == pytest.approx(dual, rel=1e-9)
    assert solution.raw.iterations < 1000


def test_the_logistic_loss_on_wide_rows_with_uneven_columns():
    X, signal = normal(100, 700)
    X *= np.geomspace(0.01, 1000, 700)
    solution = cs.solve(cs.SoftSVM(X, signal > 0, C=1, loss="logistic"))
    assert solution.status == "optimal"
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-14).fit(X, signal > 0)
    assert solution.w == pytest.approx(expected.coef_[0], rel=1e-4, abs=1e-10)


def test_the_nu_svm_with_a_time_stamp_is_the_soft_margin_at_its_own_C():
    X, signal = normal(3200, 5)
    X[:, 2] *= 1e9
    y = np.sign(signal)
    solution = cs.solve(cs.NuSVM(X, y, nu=0.7))
    assert solution.status == "optimal"
    soft = cs.solve(cs.SoftSVM(X, y, C=1 / (3200 * solution.rho)))
    assert solution.w / solution.rho == pytest.approx(soft.w, rel=1e-6)


@pytest.mark.parametrize("C", [1, 1000])
def test_a_wide_regression_with_no_tube_is_the_shortest_exact_fit(C):
    X, z = normal(260, 500)
    model = cs.ConvexLinearSVR(C=C).fit(X, z)
    assert model.status_ == "optimal"
    shortest = np.linalg.lstsq(np.column_stack([X, np.ones(260)]), z)[0]
    assert np.append(model.coef_, model.intercept_) == pytest.approx(shortest, abs=1e-11)


@pytest.mark.parametrize("n", [300, 4000])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("estimator", [cs.ConvexNuSVR(), cs.ConvexSVR(epsilon=0)], ids=str)
def test_a_constant_target_is_fitted_by_its_constant(estimator, kernel, n):
    X, _ = normal(n, 3)
    model = estimator.set_params(kernel=kernel).fit(X, np.full(n, 3.7))
    assert (model.status_, model.solutions_[0].objective) == ("optimal", 0)
    assert (model.predict(X[:9]) == 3.7).all()
    assert "constant" in " ".join(model.solutions_[0].notes)


@pytest.mark.parametrize("C", [0.1, 0.3, 1 / 3])
@pytest.mark.parametrize("n", [8500, 20_000])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_many_equal_costs_leave_b_in_the_middle_of_the_tube(kernel, n, C):
    model = cs.ConvexSVR(C=C, kernel=kernel).fit(normal(n, 2)[0], np.full(n, 3.7))
    assert model.status_ == "optimal"
    assert model.intercept_ == pytest.approx([3.7], abs=1e-15)


def test_a_tube_that_holds_every_row_needs_no_step_and_no_matrix():
    X, signal = normal(3500, 6)
    problem = cs.RegressionSVM(X, 1.0 * (signal > 2), epsilon=0.5)
    cs.solve(problem)
    tracemalloc.start()
    solution = cs.solve(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (solution.status, solution.objective, solution.b) == ("optimal", 0, 0.5)
    assert solution.raw.iterations == 0
    assert peak < 10e6


def test_rare_labels_with_no_signal_give_the_constant_model_and_its_note():
    X, _ = normal(4000, 5)
    y = np.random.default_rng(1).random(4000) < 0.1
    solution = cs.solve(cs.SoftSVM(X, y, C=1))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(2 * y.mean(), rel=1e-9)  # At w = 0 and b = −1.
    assert "constant" in " ".join(solution.notes)


def test_one_class_on_standardised_one_hot_rows_is_refused_for_every_nu():
    generator = np.random.default_rng(0)
    X = np.hstack([np.eye(m)[generator.integers(m, size=500)] for m in (3, 4, 5, 8)])
    X = np.hstack([X, generator.normal(size=(500, 2))])
    with pytest.raises(cs.InputError, match="No nu works: the rows surround the origin"):
        cs.ConvexOneClassSVM(kernel="linear").fit((X - X.mean(axis=0)) / X.std(axis=0))


@pytest.mark.parametrize("seed", range(3))
def test_nu_is_refused_just_below_the_least_loss_and_solved_just_above(seed):
    X, signal = normal(400, 6, seed)
    y = np.sign(signal)
    least = least_l1_hinge(X, y, np.full(400, 1 / 400), l1=0.0)
    with pytest.raises(cs.InputError, match="too small") as refusal:
        cs.solve(cs.NuSVM(X, y, nu=least * (1 - 1e-4)))
    stated = float(re.search(r"above ([\d.]+)", str(refusal.value))[1])
    assert stated == pytest.approx(least, rel=1e-5)
    assert cs.solve(cs.NuSVM(X, y, nu=least * (1 + 1e-3))).status == "optimal"
