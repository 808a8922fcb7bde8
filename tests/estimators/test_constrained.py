"""`constraints=` speaks of the estimator's own model, and survives scikit-learn's machinery."""

import pickle
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import convexsvm as cs

X, Y = make_blobs(48, centers=2 * np.eye(3) + 1, random_state=0)
SIGNS = np.where(Y == 0, 1, -1)
Z = X @ [1, -1, 0.5] + np.random.default_rng(0).normal(0, 0.3, 48)
POINTS = np.array([[3.0, 1, 1], [1, 3, 1], [1, 1, 3]])
LINEAR = [
    (cs.ConvexSVC(kernel="linear"), SIGNS),
    (cs.ConvexSVC(kernel="linear"), Y),
    (cs.ConvexNuSVC(kernel="linear", nu=0.6), SIGNS),
    (cs.ConvexLinearSVC(), Y),
    (cs.ConvexSVR(kernel="linear"), Z),
    (cs.ConvexNuSVR(kernel="linear"), Z),
    (cs.ConvexLinearSVR(), Z),
    (cs.ConvexOneClassSVM(kernel="linear"), None),
    (cs.ConvexSVCCV(kernel="linear", Cs=[0.1, 1], cv=2), SIGNS),
]
WITH_KERNEL = [
    (cs.ConvexSVC(), SIGNS),
    (cs.ConvexSVC(decision_function_shape="ovo"), Y),
    (cs.ConvexSVC(multi_class="ovr"), Y),
    (cs.ConvexNuSVC(decision_function_shape="ovo"), Y),
    (cs.ConvexSVR(), Z),
    (cs.ConvexNuSVR(kernel="poly", coef0=1, degree=2), Z),
    (cs.ConvexOneClassSVM(), None),
    (cs.ConvexSVCCV(Cs=[0.1, 1], gammas=[0.3], cv=2), SIGNS),
]


def ordered(v):
    return [v.w[0] <= v.w[1] - v.w[2]]


def rising(v, rows=POINTS):
    return [cp.diff(v.f(rows)) >= 0]


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def copies(model, path):
    cs.save(model, path / "model")
    return cs.load(path / "model"), pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(("model", "y"), LINEAR, ids=lambda value: type(value).__name__)
def test_each_row_of_coef_obeys(model, y, tmp_path):
    def excess(fitted):
        return (np.atleast_2d(fitted.coef_) @ [1, -1, 1]).max()

    assert excess(clone(model).fit(X, y)) > 0.01
    model = clone(clone(model).set_params(constraints=ordered)).fit(X, y)
    assert (model.status_, excess(model)) == ("optimal", pytest.approx(0, abs=1e-9))
    for copy in copies(model, tmp_path):
        np.testing.assert_array_equal(scores(copy, X), scores(model, X))


@pytest.mark.parametrize(("model", "y"), WITH_KERNEL, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_each_column_of_scores_obeys(model, y, layout, tmp_path):
    assert np.diff(scores(clone(model).fit(layout(X), y), POINTS), axis=0).min() < -0.01
    model = clone(model).set_params(constraints=rising).fit(layout(X), y)
    assert model.status_ == "optimal"
    assert np.diff(scores(model, POINTS), axis=0).min() == pytest.approx(0, abs=1e-8)
    for copy in copies(model, tmp_path):
        np.testing.assert_array_equal(scores(copy, X), scores(model, X))
        assert copy.support_vectors_.shape == (copy.dual_coef_.shape[1], 3)
        np.testing.assert_array_equal(
            copy.solutions_[-1].coefficients, model.solutions_[-1].coefficients
        )
        np.testing.assert_allclose(
            copy.solutions_[-1].decision_function(X), model.solutions_[-1].decision_function(X)
        )


def least(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)


def test_a_penalised_intercept_is_constrained_as_the_intercept():
    def limits(v):
        return [v.b >= 1, cp.norm1(v.w) <= 1.5, v.f(POINTS[:1]) <= 0.5]

    model = cs.ConvexLinearSVC(intercept_scaling=3, constraints=limits).fit(X, SIGNS)
    w, b = cp.Variable(3), cp.Variable()
    losses = cp.sum_squares(cp.pos(1 - cp.multiply(SIGNS, X @ w + b)))
    penalty = (cp.sum_squares(w) + cp.square(b / 3)) / 2
    least(penalty + losses, [b >= 1, cp.norm1(w) <= 1.5, POINTS[0] @ w + b <= 0.5])
    assert model.status_ == "optimal"
    np.testing.assert_allclose(
        np.append(model.coef_, model.intercept_), [*w.value, b.value], 0, 1e-6
    )


def test_a_one_class_limit_is_on_scikit_learns_scale():
    model = cs.ConvexOneClassSVM(kernel="linear", constraints=lambda v: [v.w[0] <= 5]).fit(X)
    w, rho = cp.Variable(3), cp.Variable()
    least(cp.sum_squares(w) / 2 - 24 * rho + cp.sum(cp.pos(rho - X @ w)), [w[0] <= 5])
    np.testing.assert_allclose(model.coef_[0], w.value, atol=1e-5)
    assert model.coef_[0, 0] == pytest.approx(5)


@pytest.mark.parametrize(("kind", "y"), [(cs.ConvexSVR, Z), (cs.ConvexSVC, SIGNS)])
def test_scored_rows_may_be_a_frame_or_rows_of_a_kernel_matrix(kind, y):
    frame, K, rows = pd.DataFrame(X, columns=list("abc")), rbf_kernel(X), np.argsort(-y)[::20]
    by_frame = kind(gamma="auto", constraints=partial(rising, rows=frame.iloc[rows])).fit(frame, y)
    by_matrix = kind(kernel="precomputed", constraints=partial(rising, rows=K[rows])).fit(K, y)
    np.testing.assert_allclose(scores(by_frame, frame), scores(by_matrix, K), atol=1e-6)
    assert np.ptp(scores(by_matrix, K[rows])) < 1e-6


@pytest.mark.parametrize(
    ("model", "y"),
    [(cs.ConvexSVC(constraints=rising), SIGNS), (cs.ConvexSVR(constraints=rising), Z)],
)
def test_a_search_over_a_pipeline_keeps_the_constraints(model, y):
    pipeline = make_pipeline(MinMaxScaler((0, 4)), model)
    grid = {f"{pipeline.steps[-1][0]}__C": [0.1, 10]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    best = pickle.loads(pickle.dumps(search)).best_estimator_[-1]
    assert np.diff(scores(best, POINTS)).min() == pytest.approx(0, abs=1e-8)


def test_a_fitted_model_keeps_the_constraints_as_they_were():
    limit = np.array([0.1])
    model = cs.ConvexLinearSVC(constraints=partial(at_most, limit=limit)).fit(X, Y)
    limit[:] = 100
    assert cs.solve(model.solutions_[0].problem).w[:3].max() == pytest.approx(0.1)


def at_most(v, limit):
    return [v.w <= limit]


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (cs.ConvexSVR(constraints=ordered), cs.InputError, "only the linear kernel"),
        (cs.ConvexNuSVC(constraints=lambda v: [v.b <= 0.1]), cs.InputError, "no constant term"),
        (
            cs.ConvexNuSVC(constraints=lambda v: [cp.norm2(v.f(POINTS)) <= 1]),
            cs.InputError,
            "no constant term",
        ),
        (cs.ConvexSVC(constraints=[]), cs.InputError, "must be a function"),
        (cs.ConvexSVC(constraints=partial(rising, rows=X[:, :2])), cs.InputError, "features"),
        (
            cs.ConvexLinearSVC(multi_class="crammer_singer", constraints=ordered),
            cs.InputError,
            "takes no constraints",
        ),
        (
            cs.ConvexLinearSVR(constraints=lambda v: [v.b >= 1, v.b <= 0]),
            cs.InfeasibleConstraintsError,
            "constraints",
        ),
    ],
)
def test_constraints_that_cannot_apply_are_refused(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, Y)
