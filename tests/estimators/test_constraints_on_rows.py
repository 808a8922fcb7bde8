"""Constraints that name the rows of the fit itself: v.scores, v.y, v.xi and v.data."""

from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import ShuffleSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, QuantileTransformer, StandardScaler

import convexsvm as cs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
GROUP = X[:, 1] > 0
Z = X[:, 0] + X[:, 1] + RNG.normal(0, 0.5, 60)
SIGNS = np.sign(Z)
THIRDS = np.digitize(Z, [-0.7, 0.7])
RAW = X * [30, 0.02] + [100, -5]


def contrast(group):
    group = np.asarray(group)
    return np.where(group, 1 / group.sum(), -1 / (~group).sum())


def fair(v):
    return [cp.abs(contrast(v.data) @ v.scores) <= 0.01]


def level(v):
    return [contrast(v.data) @ v.scores == 0]


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def reference(y, limits, kernel="linear", epsilon=None):
    """The training scores at C = 1, from a program in w, b and ξ that CVXPY solves directly."""
    values, vectors = np.linalg.eigh(X @ X.T if kernel == "linear" else rbf_kernel(X, gamma=0.5))
    features = vectors[:, values > 1e-12] * np.sqrt(values[values > 1e-12])
    w, xi = cp.Variable(features.shape[1]), cp.Variable(len(y), nonneg=True)
    f = features @ w + cp.Variable()
    fits = cp.multiply(y, f) >= 1 - xi if epsilon is None else cp.abs(y - f) <= epsilon + xi
    objective = cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(xi))
    cp.Problem(objective, [fits, *limits(f, xi)]).solve(
        "CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11
    )
    return f.value


LIMITS = {
    "fair": (fair, lambda f, xi: [cp.abs(contrast(GROUP) @ f) <= 0.01]),
    "each positive": (lambda v: [v.xi[v.y > 0] <= 0.9], lambda f, xi: [xi[Z > 0] <= 0.9]),
    "largest": (lambda v: [cp.max(v.xi[v.y > 0]) <= 0.9], lambda f, xi: [xi[Z > 0] <= 0.9]),
    "sum": (lambda v: [cp.sum(v.xi[v.y < 0]) <= 2], lambda f, xi: [cp.sum(xi[Z < 0]) <= 2]),
    "weighted": (lambda v: [1.0 * (v.y < 0) @ v.xi <= 2], lambda f, xi: [cp.sum(xi[Z < 0]) <= 2]),
}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", LIMITS)
def test_a_classifier_is_the_optimum_of_the_slack_program(name, kernel):
    own, theirs = LIMITS[name]
    model = cs.ConvexSVC(kernel=kernel, gamma=0.5, constraints=own)
    model.fit(X, np.where(Z > 0, "yes", "no"), constraint_data=GROUP)
    assert model.status_ == "optimal"
    np.testing.assert_allclose(scores(model, X), reference(SIGNS, theirs, kernel), atol=1e-5)
    assert np.abs(scores(model, X) - reference(SIGNS, lambda *_: [], kernel)).max() > 0.01


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_regression_has_its_values_and_its_slack_outside_the_tube(kernel):
    def limits(v):
        return [v.xi[v.y > 1] <= 0.45, cp.sum(v.scores) <= v.y.sum()]

    model = cs.ConvexSVR(kernel=kernel, gamma=0.5, epsilon=0.3, constraints=limits).fit(X, Z)
    expected = reference(Z, lambda f, xi: [xi[Z > 1] <= 0.45, cp.sum(f) <= Z.sum()], kernel, 0.3)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)


def test_a_one_class_models_slack_is_on_its_own_scale():
    free = cs.ConvexOneClassSVM().fit(X)
    assert free.decision_function(X).min() < -1
    model = cs.ConvexOneClassSVM(constraints=lambda v: [v.xi <= 1]).fit(X)
    assert model.decision_function(X).min() == pytest.approx(-1)


def test_a_limit_on_each_rows_slack_is_certified_on_many_rows():
    rows = np.random.default_rng(1).normal(size=(3000, 2))
    y = rows[:, 0] + np.sin(9 * rows[:, 1]) > 0
    problem = cs.SoftSVM(rows, y, C=1, constraints=lambda v: [v.xi[v.y > 0] <= 1.5])
    solution = cs.solve(problem)
    assert solution.status == "optimal"
    assert solution.slack[y].max() == pytest.approx(1.5)
    assert solution.constraint_multipliers[0].shape == (y.sum(),)


PROBLEMS = {
    "hard": lambda **given: cs.HardSVM(X, X[:, 0] > 0, **given),
    "soft": lambda **given: cs.SoftSVM(X, SIGNS, C=1, **given),
    "regression": lambda **given: cs.RegressionSVM(X, Z, **given),
    "nu": lambda **given: cs.NuSVM(X, SIGNS, nu=0.8, **given),
    "one class": lambda **given: cs.OneClass(X, **given),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_problem_takes_constraint_data(name):
    group = np.arange(60) % 3 == 0
    problem = PROBLEMS[name](kernel=cs.RBF(2), constraints=level, constraint_data=group)
    solution = cs.solve(problem)
    assert solution.status == "optimal"
    assert contrast(group) @ solution.decision_function(X) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (cs.ConvexSVC(constraints=fair), SIGNS),
        (cs.ConvexLinearSVC(constraints=fair, intercept_scaling=3), SIGNS),
        (cs.ConvexSVR(constraints=fair), Z),
        (cs.ConvexNuSVR(constraints=fair), Z),
        (cs.ConvexLinearSVR(constraints=fair), Z),
    ],
)
def test_the_limit_holds_after_a_scaler_and_in_every_fold(model, y):
    pipeline = make_pipeline(StandardScaler(), model)
    given = {f"{pipeline.steps[-1][0]}__constraint_data": GROUP}
    assert contrast(GROUP) @ scores(pipeline.fit(RAW, y, **given), RAW) == pytest.approx(0.01)
    folds = cross_validate(
        pipeline, RAW, y, cv=3, params=given, return_estimator=True, return_indices=True
    )
    for fitted, train in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        assert contrast(GROUP[train]) @ scores(fitted, RAW[train]) == pytest.approx(0.01)


def test_constraint_data_can_be_routed_and_can_be_a_table():
    def by_sex(v):
        return [cp.abs(contrast(v.data["sex"] == "f") @ v.scores) <= 0.01]

    table = pd.DataFrame({"sex": np.where(GROUP, "f", "m"), "age": 3}, index=np.arange(60)[::-1])
    with sklearn.config_context(enable_metadata_routing=True):
        model = cs.ConvexSVC(constraints=by_sex).set_fit_request(constraint_data=True)
        pipeline = make_pipeline(StandardScaler(), model).fit(RAW, SIGNS, constraint_data=table)
    assert contrast(GROUP) @ scores(pipeline, RAW) == pytest.approx(0.01)


@pytest.mark.parametrize("form", ["dense", "sparse", "matrix", "nu"])
def test_each_pair_has_its_own_rows(form, tmp_path):
    rows = {"sparse": sparse.csr_array(X), "matrix": rbf_kernel(X)}.get(form, X)
    model = cs.ConvexSVC(kernel="precomputed" if form == "matrix" else "rbf", constraints=fair)
    model = cs.ConvexNuSVC(constraints=level) if form == "nu" else model
    group = np.arange(60) % 2 == 0
    model.set_params(decision_function_shape="ovo").fit(rows, THIRDS, constraint_data=list(group))
    for column, pair in zip(scores(model, rows).T, [(0, 1), (0, 2), (1, 2)], strict=True):
        own = np.isin(THIRDS, pair)
        assert contrast(group[own]) @ column[own] == pytest.approx(0, abs=0.01 + 1e-9)
    if form != "nu":  # With the RBF kernel, no proof can meet an equality.
        cs.prove(model, tmp_path / "proof")
        assert cs.verify(tmp_path / "proof")


def test_in_a_pair_y_is_the_sign_that_the_score_should_have():
    def first_class_is_right(v):
        return [v.xi[v.y > 0] <= 0.5]

    model = cs.ConvexSVC(constraints=first_class_is_right, decision_function_shape="ovo")
    by_pair = model.fit(X, THIRDS).decision_function(X)
    assert by_pair[THIRDS == 0, 0].min() == pytest.approx(0.5)
    assert by_pair[THIRDS == 1, 2].min() == pytest.approx(0.5)


def test_a_row_with_no_weight_is_in_no_constraint():
    kept = np.arange(60) % 4 > 0
    model = cs.ConvexSVC(gamma=0.5, constraints=fair)
    expected = model.fit(X[kept], SIGNS[kept], constraint_data=GROUP[kept]).decision_function(X)
    model.fit(X, SIGNS, 1.0 * kept, GROUP)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-8)


def outer(v):
    return [cp.abs(contrast(GROUP) @ v.f(RAW)) <= 0.01]


def by_group(v):
    return [cp.mean(v.f(RAW[GROUP])) == cp.mean(v.f(RAW[~GROUP]))]


@pytest.mark.parametrize(
    "step", [StandardScaler(with_std=False), QuantileTransformer(n_quantiles=20), PCA()]
)
@pytest.mark.parametrize("limits", [outer, by_group, lambda v: [v.f(RAW[GROUP]) >= 0]])
@pytest.mark.parametrize("y", [SIGNS, THIRDS], ids=["two", "three"])
def test_a_pipelines_own_input_is_refused(step, limits, y):
    pipeline = make_pipeline(step, cs.ConvexSVC(constraints=limits))
    folds = {"cv": ShuffleSplit(1, random_state=0), "error_score": "raise"}
    search = cs.ConvexGridSearchCV(pipeline, {}, refit=False, **folds)
    for fit in (pipeline.fit, search.fit, partial(cross_validate, pipeline, **folds)):
        with pytest.raises(cs.InputError, match=r"other units.*v\.scores"):
            fit(RAW, y)


def test_the_input_is_known_in_a_table_and_through_an_inner_pipeline():
    table = pd.DataFrame(RAW, columns=["a", "b"]).assign(name="text")
    model = cs.ConvexLinearSVR(constraints=lambda v: [v.f(table[["a", "b"]]) <= 1])
    first = make_column_transformer((StandardScaler(), ["a", "b"]))
    with pytest.raises(cs.InputError, match="other units"):
        make_pipeline(first, make_pipeline(PCA(), model)).fit(table, Z)


def test_the_input_is_known_though_it_has_gaps():
    pipeline = make_pipeline(SimpleImputer(), PCA(), cs.ConvexSVC(constraints=outer))
    with pytest.raises(cs.InputError, match="other units"):
        pipeline.fit(np.vstack([[np.nan, 0], RAW[1:]]), SIGNS)


def test_a_fold_inside_a_pipeline_may_score_all_the_unchanged_rows():
    model = cs.ConvexSVR(constraints=lambda v: [v.f(X) <= 0.5])
    search = cs.ConvexGridSearchCV(model, {}, cv=2, error_score="raise")
    assert make_pipeline(SimpleImputer(), search).fit(X, Z).predict(X).max() == pytest.approx(0.5)


DOSES = RNG.integers(0, 21, (60, 1)) / 4


@pytest.mark.parametrize(
    ("steps", "rows", "scored"),
    [
        ([], X, X),
        ([], X, 2 * X),
        ([], X, X * [-1, 1] + 1),
        (["passthrough"], X, X),
        ([SimpleImputer()], np.vstack([X[1:], [np.nan, 0]]), X),
        ([StandardScaler()], RAW, X),
        ([StandardScaler()], RAW, StandardScaler().fit_transform(RAW)),
        ([StandardScaler()], DOSES, np.arange(21) / 4),
        ([MaxAbsScaler()], sparse.csr_array(RAW), sparse.csr_array(X)),
    ],
)
def test_any_other_rows_are_taken(steps, rows, scored):
    model = make_pipeline(*steps, cs.ConvexSVR(constraints=lambda v: [v.f(scored) <= 0.5]))
    found = cross_validate(model, rows, Z, cv=2, return_estimator=True, error_score="raise")
    for each in found["estimator"]:
        assert each[-1].predict(scored.reshape(scored.shape[0], -1)).max() <= 0.5 + 1e-8


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (cs.ConvexSVC(constraints=fair), None, "v.data needs constraint_data"),
        (cs.ConvexSVC(constraints=fair), GROUP[1:], r"each of the 60 rows.*\(59,\)"),
        (cs.ConvexSVC(constraints=fair), {"sex": GROUP}, "an array or a DataFrame"),
        (cs.ConvexSVC(), GROUP, "there are none"),
        (cs.ConvexSVC(constraints=lambda v: [v.xi >= 1]), None, "not convex"),
        (cs.ConvexNuSVR(constraints=lambda v: [v.xi <= 1]), None, "no v.xi"),
        (cs.ConvexNuSVC(constraints=lambda v: [v.xi <= 2]), None, "no constant term"),
    ],
)
def test_what_cannot_be_meant_is_refused(model, data, message):
    with pytest.raises(cs.InputError, match=message):
        model.fit(X, SIGNS, constraint_data=data)


def test_constraints_on_the_rows_are_not_carried_to_other_rows():
    solution = cs.solve(PROBLEMS["soft"](constraints=fair, constraint_data=GROUP))
    with pytest.raises(cs.InputError, match="name the training rows"):
        cs.update(solution, remove=[0])


def test_a_pipeline_of_text_may_score_rows_of_its_features():
    texts = [f"{'ab'[k % 2] * 2} {'cdef'[k % 4] * 2}" for k in range(20)]
    model = cs.ConvexLinearSVR(constraints=lambda v: [v.f(np.eye(6)) <= 0.25])
    make_pipeline(CountVectorizer(), model).fit(texts, np.arange(20) % 2)
    assert model.predict(np.eye(6)).max() == pytest.approx(0.25)


def test_a_hard_margin_obeys_its_constraints():
    # The rows need w ≥ 1, and the least w allowed is 2.
    model = cs.ConvexSVC(C=np.inf, kernel="linear", constraints=lambda v: [v.w >= 2])
    assert model.fit([[-1], [1]], [0, 1]).coef_[0, 0] == pytest.approx(2)


def test_a_pair_cannot_score_rows_of_the_whole_kernel_matrix():
    K = rbf_kernel(X)
    model = cs.ConvexSVC(kernel="precomputed", constraints=lambda v: [v.f(K[:2]) <= 1])
    with pytest.raises(cs.InputError, match="its own part of a kernel matrix"):
        model.fit(K, THIRDS)
