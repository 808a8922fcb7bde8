"""What scikit-learn's classes accept: assigned models, constant kernels, dates and warm starts."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import minimize
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.ensemble import BaggingClassifier

import convexsvm as cs

X, Y = make_blobs(90, 3, centers=3, center_box=(1, 5), random_state=0)
Z = np.sin(X[:, 0]) + X[:, 1]
NEW = np.random.default_rng(1).normal(3, 1.5, size=(20, 3))
LINEAR = {
    "two": (cs.ConvexLinearSVC(), Y == 0),
    "three": (cs.ConvexLinearSVC(intercept_scaling=np.inf), Y),
    "joint": (cs.ConvexLinearSVC(multi_class="crammer_singer"), Y == 0),
    "regression": (cs.ConvexLinearSVR(intercept_scaling=2), Z),
}


def scores(model, rows=NEW):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.mark.parametrize("name", LINEAR)
def test_an_assigned_model_predicts_and_has_no_certificate(name, tmp_path):
    model, y = clone(LINEAR[name][0]), LINEAR[name][1]
    w, b = model.fit(X, y).coef_ * [1, 0, 2], model.intercept_
    given = w.copy()
    model.coef_ = given
    given[:] = 0
    np.testing.assert_allclose(scores(model), np.squeeze(NEW @ w.T + b), atol=1e-12)
    model.intercept_ = b + 1
    cs.save(model, tmp_path / "model")
    for each in (model, cs.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (each.status_, len(each.solutions_)) == ("uncertified", 0)
        np.testing.assert_array_equal(each.coef_, w)
        np.testing.assert_allclose(scores(each), np.squeeze(NEW @ w.T + b + 1), atol=1e-12)
    np.testing.assert_array_equal(cs.as_sklearn(model).coef_, w)
    with pytest.raises(cs.InputError, match="was assigned"):
        cs.prove(model, tmp_path / "proof")
    assert model.set_params(warm_start=True).fit(X, y).status_ == "optimal"


@pytest.mark.parametrize("order", [1, -1])
def test_an_unfitted_estimator_can_be_given_a_model(order):
    ours, theirs = cs.ConvexLinearSVC(), svm.LinearSVC()
    parts = [("coef_", np.eye(3)), ("intercept_", np.arange(3) / 2), ("classes_", np.arange(3))]
    for name, value in parts[::order]:
        setattr(ours, name, value)
        setattr(theirs, name, value)
    np.testing.assert_array_equal(ours.predict(NEW), theirs.predict(NEW))


@pytest.mark.parametrize("name", LINEAR)
def test_a_model_can_be_changed_in_place(name):
    model = clone(LINEAR[name][0]).fit(X, LINEAR[name][1])
    w, b = model.coef_, model.intercept_
    own = w.copy()
    alias = own
    own *= 3
    assert alias is own
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] *= 2
    assert model.status_ == "optimal"
    assert {type(2 * w), type(pickle.loads(pickle.dumps(w)))} == {np.ndarray}
    model.intercept_ -= 1
    model.coef_ *= 2
    assert model.status_ == "uncertified"
    np.testing.assert_allclose(scores(model), np.squeeze(2 * NEW @ w.T + b - 1), atol=1e-12)


def test_a_sparse_coef_can_be_assigned():
    model = cs.ConvexLinearSVC().fit(X, Y).sparsify()
    expected = 2 * scores(model) - model.intercept_
    model.coef_ = 2 * model.coef_
    assert sparse.issparse(model.coef_)
    np.testing.assert_allclose(scores(model), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("coef_", np.ones((3, 2)), "3 × 3 entries"),
        ("coef_", np.full((3, 3), np.nan), "NaN"),
        ("intercept_", [1, 2], "one entry for each row"),
    ],
)
def test_a_bad_assignment_changes_nothing(name, value, message):
    model = cs.ConvexLinearSVC().fit(X, Y)
    with pytest.raises(cs.InputError, match=message):
        setattr(model, name, value)
    assert model.status_ == "optimal"


@pytest.mark.parametrize("model", [cs.ConvexSVC(kernel="linear"), cs.SoftmaxClassifier()])
def test_other_estimators_do_not_ignore_an_assignment(model):
    with pytest.raises(AttributeError):
        model.fit(X, Y).intercept_ = np.zeros(3)


@pytest.mark.parametrize(
    "settings",
    [{"kernel": "poly", "degree": 0}, {"gamma": 0}, {"kernel": "poly", "gamma": 0.0, "coef0": 2}],
)
@pytest.mark.parametrize(("name", "y"), [("SVC", Y == 0), ("SVR", Z), ("OneClassSVM", None)])
def test_a_constant_kernel_gives_a_constant_model(name, y, settings, tmp_path):
    y = None if y is None else y[:89]  # An odd count has one median.
    model = getattr(cs, f"Convex{name}")(**settings).fit(X[:89], y)
    assert model.status_ == "optimal"
    expected = scores(getattr(svm, name)(**settings).fit(X[:89], y))
    cs.save(model, tmp_path / "model")
    for each in (model, cs.load(tmp_path / "model"), cs.as_sklearn(model)):
        np.testing.assert_allclose(scores(each), expected, atol=1e-3 if y is None else 0.01)
    cs.prove(model, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof")


DAYS = pd.date_range("2020", periods=90, unit="us")
TIMES = {
    "dates": pd.DataFrame({"t": DAYS}),
    "with a zone": pd.DataFrame({"t": DAYS.tz_localize("Asia/Tokyo")}),
    "durations": pd.DataFrame({"t": DAYS - DAYS[0]}),
    "array": DAYS.to_numpy("datetime64[D]")[:, None],
}


@pytest.mark.parametrize("form", TIMES)
def test_times_are_numbers_as_in_scikit_learn(form):
    rows, y = TIMES[form], np.sin(np.arange(90) / 10)
    expected = svm.SVR(tol=1e-6).fit(rows, y).predict(rows)
    np.testing.assert_allclose(cs.ConvexSVR().fit(rows, y).predict(rows), expected, atol=1e-3)


def test_dates_keep_the_unit_of_the_fit_and_may_stand_beside_numbers(tmp_path):
    table = pd.DataFrame({"x": X[:, 0], "t": DAYS})
    numbers = np.column_stack([X[:, 0], 1e6 * (1577836800 + 86400 * np.arange(90))])
    y = np.arange(90) > 30
    expected = cs.ConvexSVC().fit(numbers, y).decision_function(numbers)
    model = cs.ConvexSVC().fit(table, y)
    cs.save(model, tmp_path / "model")
    in_seconds = table.astype({"t": "datetime64[s]"})
    for each in (model, cs.load(tmp_path / "model")):
        np.testing.assert_allclose(each.decision_function(in_seconds), expected, atol=1e-9)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(table.assign(t=table["t"].shift()))
    with pytest.raises(cs.InputError, match="Column 1 holds times"):
        model.fit(table.assign(t=1.0), y).predict(table)


@pytest.mark.parametrize("label", ["a", "b"])
def test_a_linear_classifier_fits_when_one_of_two_classes_has_no_weight(label):
    y = np.where(Y == 0, "a", "b")
    model = cs.ConvexLinearSVC().fit(X, y, 1.0 * (y == label))
    assert (model.status_, list(model.classes_)) == ("optimal", ["a", "b"])
    rows = np.column_stack([X, np.ones(90)])[y == label] * (1 if label == "b" else -1)
    w = minimize(lambda w: w @ w / 2 + np.square(np.maximum(1 - rows @ w, 0)).sum(), np.zeros(4)).x
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), w, atol=1e-4)
    assert model.solutions_[0].status == "optimal"


def test_bagging_may_miss_a_rare_class():
    y = np.arange(90) < 2
    bagging = BaggingClassifier(cs.ConvexLinearSVC(), 20, random_state=0).fit(X + 9 * y[:, None], y)
    assert not all(y[rows].any() for rows in bagging.estimators_samples_)
    np.testing.assert_array_equal(bagging.decision_function(X + 9 * y[:, None]) > 0, y)


WARM = [
    (cs.ConvexNuSVC(), Y, {"nu": 0.55}),
    (cs.ConvexSVC(probability=True), Y, {"C": 1.2}),
    (cs.ConvexSVR(), Z, {"C": 1.2, "epsilon": 0.15}),
    (cs.ConvexNuSVR(), Z, {"nu": 0.4, "C": 2}),
    (cs.ConvexOneClassSVM(), None, {"nu": 0.4}),
    (cs.ConvexLinearSVC(), Y, {"C": 1.2}),
    (cs.ConvexLinearSVC(multi_class="crammer_singer"), Y, {"C": 1.2}),
    (cs.ConvexLinearSVR(), Z, {"epsilon": 0.1}),
]


@pytest.mark.parametrize(("model", "y", "change"), WARM, ids=lambda each: type(each).__name__)
def test_a_warm_start_saves_steps_and_changes_no_answer(model, y, change):
    model = clone(model).set_params(warm_start=True)
    cold = np.sum(model.fit(X, y).n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) < cold
    model.set_params(**change)
    for rows, columns in [(90, 3), (70, 3), (90, 3), (90, 2)]:
        data = X[:rows, :columns], None if y is None else y[:rows]
        expected = scores(clone(model).fit(*data), NEW[:, :columns])
        assert model.fit(*data).status_ == "optimal"
        np.testing.assert_allclose(scores(model, NEW[:, :columns]), expected, atol=1e-4)
