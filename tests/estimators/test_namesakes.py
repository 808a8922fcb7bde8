"""Regression, ν and one-class estimators against scikit-learn's own, run to convergence."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import cross_val_predict

import convexsvm as cs

X, Y = make_blobs(60, centers=2 * np.eye(3) + 1, random_state=0)
Z = np.sin(X[:, 0]) + X[:, 1] + np.random.default_rng(0).normal(0, 0.3, 60)
NEW = np.random.default_rng(1).normal(1, size=(20, 3))
WEIGHTS = np.random.default_rng(2).uniform(0.5, 2, 60)
WITH_KERNELS = {
    "SVR": ("SVR", {"C": 2, "epsilon": 0.2}, Z),
    "NuSVR": ("NuSVR", {"C": 2, "nu": 0.33}, Z),
    "one class": ("OneClassSVM", {"nu": 0.33}, None),
    "two classes": ("NuSVC", {"nu": 0.51}, Y == 1),
    "three classes": ("NuSVC", {"nu": 0.51}, np.array(list("cab"))[Y]),
}
ALL = WITH_KERNELS | {
    "LinearSVR": ("LinearSVR", {"intercept_scaling": 2}, Z),
    "Crammer–Singer": ("LinearSVC", {"multi_class": "crammer_singer"}, Y),
    "Crammer–Singer of two": ("LinearSVC", {"multi_class": "crammer_singer"}, Y == 1),
}
METHODS = ("predict", "decision_function", "score_samples")


def each_of(cases):
    return pytest.mark.parametrize(("name", "options", "y"), cases.values(), ids=list(cases))


def ours(name, **options):
    return getattr(cs, f"Convex{name}")(**options)


def results(model, rows, attributes):
    """The attributes and the methods' values that the model has."""
    found = {name: getattr(model, name) for name in attributes if hasattr(model, name)}
    return found | {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}


def assert_same(found, expected, atol):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert isinstance(found[name], type(value)), name
        a, b = (v.toarray() if sparse.issparse(v) else np.asarray(v) for v in (found[name], value))
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, 0, atol, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(a, b, err_msg=name, strict=True)


def fitted_attributes(model):
    """Not `n_iter_`, which is each solver's own, or the parameters of LIBSVM's calibration."""
    names = {name for name in dir(model) if name.endswith("_") and not name.startswith("_")}
    return names - {"n_iter_", "probA_", "probB_"}


@pytest.mark.parametrize("name", ["NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"])
def test_the_defaults_are_the_namesakes(name):
    own, theirs = ours(name).get_params(), getattr(svm, name)().get_params()
    assert {key for key in theirs if own[key] != theirs[key]} <= {"tol", "probability"}
    assert "constraints" in own


@each_of(WITH_KERNELS)
@pytest.mark.parametrize(
    ("kernel", "read", "weights"),
    [
        ({}, np.asarray, None),
        ({"kernel": "linear"}, sparse.csr_matrix, WEIGHTS),
        ({"kernel": "poly", "degree": 2, "gamma": 0.1, "coef0": 1}, np.asarray, None),
        ({"kernel": "precomputed"}, lambda rows: rbf_kernel(rows, X), WEIGHTS),
        ({"kernel": laplacian_kernel}, np.asarray, WEIGHTS),
    ],
    ids=["rbf", "linear", "poly", "precomputed", "function"],
)
def test_every_attribute_is_the_namesakes(name, options, y, kernel, read, weights):
    model = ours(name, **options, **kernel).fit(read(X), y, weights)
    theirs = getattr(svm, name)(tol=1e-10, **options, **kernel).fit(read(X), y, weights)
    names = fitted_attributes(theirs)
    if callable(kernel.get("kernel")):  # scikit-learn leaves them out.
        names.remove("support_vectors_")
        np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    assert (model.status_, np.shape(model.n_iter_)) == ("optimal", np.shape(theirs.n_iter_))
    # LIBSVM rounds its kernel to float32.
    assert_same(results(model, read(NEW), names), results(theirs, read(NEW), names), atol=2e-4)


@pytest.mark.parametrize(
    ("name", "options", "y"),
    [
        ("LinearSVR", {"C": 0.3}, Z),
        ("LinearSVR", {"epsilon": 0.2, "intercept_scaling": 3}, Z),
        ("LinearSVR", {"loss": "squared_epsilon_insensitive", "fit_intercept": False}, Z),
        ("LinearSVC", {"multi_class": "crammer_singer", "class_weight": {0: 3}}, Y),
        ("LinearSVC", {"multi_class": "crammer_singer", "intercept_scaling": 2}, Y == 1),
    ],
)
@pytest.mark.parametrize(("read", "weights"), [(np.asarray, None), (sparse.csr_matrix, WEIGHTS)])
def test_every_attribute_is_liblinears(name, options, y, read, weights):
    model = ours(name, **options).fit(read(X), y, weights)
    theirs = getattr(svm, name)(tol=1e-10, max_iter=10**6, random_state=0, **options)
    names = fitted_attributes(theirs.fit(read(X), y, weights))
    assert model.status_ == "optimal"
    assert_same(results(model, read(NEW), names), results(theirs, read(NEW), names), atol=1e-6)


def test_known_answers_on_scikit_learns_scale():
    one_class = cs.ConvexOneClassSVM(kernel="linear").fit([[1], [2], [3]])
    assert (one_class.coef_.item(), one_class.offset_.item()) == pytest.approx((2, 4))
    regression = cs.ConvexSVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 1, 3])
    assert (regression.coef_.item(), regression.intercept_.item()) == pytest.approx((1, 0.5))


def test_an_infinite_scaling_frees_a_regressions_intercept():
    model = cs.ConvexLinearSVR(epsilon=0.1, intercept_scaling=np.inf).fit(X, Z + 1000)
    expected = svm.SVR(kernel="linear", tol=1e-10).fit(X, Z).predict(NEW) + 1000
    np.testing.assert_allclose(model.predict(NEW), expected, rtol=0, atol=1e-4)


def test_a_training_row_on_the_boundary_is_an_inlier():
    model = cs.ConvexOneClassSVM(nu=0.2)
    labels = model.fit_predict(X)
    on_boundary = model.support_[model.dual_coef_[0] < 1 - 1e-9]
    assert len(on_boundary) > 3
    assert (labels[on_boundary] == 1).all()
    clear = np.setdiff1d(np.arange(60), on_boundary)
    np.testing.assert_array_equal(labels[clear], svm.OneClassSVM(nu=0.2).fit_predict(X)[clear])
    assert 0 < np.mean(labels == -1) <= 0.2


def test_nu_counts_a_weight_as_copies_and_class_weights_as_weights():
    counts = np.arange(60) % 3
    factors = {0: 2, 1: 1, 2: 1}
    weighted = cs.ConvexNuSVC(gamma=0.3, class_weight=factors).fit(X, Y, counts)
    copies = np.repeat(np.arange(60), counts * np.where(Y == 0, 2, 1))
    expected = svm.NuSVC(gamma=0.3, tol=1e-10).fit(X[copies], Y[copies]).decision_function(NEW)
    np.testing.assert_allclose(weighted.decision_function(NEW), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "rows", "y", "message"),
    [
        (cs.ConvexNuSVC(kernel="linear", nu=0.1), X, np.arange(60) % 2, "w = 0.*above 0.[5-9]"),
        (cs.ConvexNuSVC(kernel="linear", nu=0.1), X, np.arange(60) % 3, "classes 0 and 1.*w = 0"),
        (cs.ConvexNuSVC(nu=0.9), X, Y == 0, "at most 0.666"),
        (cs.ConvexOneClassSVM(kernel="linear"), X - X.mean(axis=0) + 0.1, None, "w = 0.*above"),
        (cs.ConvexOneClassSVM(nu=0), X, None, "nu must"),
        (cs.ConvexNuSVR(nu=2), X, Z, "nu must"),
        (cs.ConvexSVR(epsilon=-1), X, Z, "epsilon must"),
        (cs.ConvexSVR(kernel="sigmoid"), X, Z, "not convex"),
        (cs.ConvexLinearSVR(loss="hinge"), X, Z, "Unknown loss"),
        (cs.ConvexLinearSVC("l1", multi_class="crammer_singer"), X, Y, "its own loss and penalty"),
    ],
)
def test_a_problem_with_no_useful_answer_is_refused(model, rows, y, message):
    with pytest.raises(cs.InputError, match=message):
        model.fit(rows, y)
    assert not hasattr(model, "status_")


@each_of(ALL)
def test_a_stopped_fit_says_so_and_still_predicts(name, options, y):
    with pytest.warns(cs.ConvergenceWarning):
        model = ours(name, time_limit=1e-9, **options).fit(X, y)
    assert (model.status_, model.fit_status_) == ("time_limit", 1)
    assert model.predict(NEW).shape == (20,)


@each_of(
    ALL
    | {
        f"{key}, linear": (n, o | {"kernel": "linear"}, y)
        for key, (n, o, y) in WITH_KERNELS.items()
    }
)
def test_a_file_and_a_pickle_give_the_same_model(name, options, y, tmp_path):
    train, test = (pd.DataFrame(rows, columns=list("abc")) for rows in (X, NEW))
    model = ours(name, **options).fit(train, y)
    cs.save(model, tmp_path / "first")
    cs.save(cs.load(tmp_path / "first"), tmp_path / "second")
    names = ["coef_", "intercept_", "offset_", "classes_", "n_iter_", "status_"]
    names += [] if name.startswith("Linear") else ["support_", "n_support_", "dual_coef_"]
    for copy in (cs.load(tmp_path / "second"), pickle.loads(pickle.dumps(model))):
        assert_same(results(copy, test, names), results(model, test, names), atol=0)
        assert copy.get_params() == model.get_params()
        first, expected = copy.solutions_[0], model.solutions_[0]
        for field in ("certificate", "rho", "epsilon"):
            assert getattr(first, field, None) == getattr(expected, field, None)
        rows = np.c_[NEW, np.ones(20)] if name.startswith("Linear") else test
        np.testing.assert_array_equal(first.predict(rows), expected.predict(rows))


def test_cross_validation_cuts_a_kernel_matrix_both_ways():
    by_matrix = cross_val_predict(cs.ConvexSVR(kernel="precomputed"), rbf_kernel(X), Z, cv=2)
    expected = cross_val_predict(svm.SVR(gamma="auto", tol=1e-10), X, Z, cv=2)
    np.testing.assert_allclose(by_matrix, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC", "OneClassSVM"])
def test_scikit_learn_draws_the_same_boundary(name):
    from matplotlib.figure import Figure

    drawn = [
        DecisionBoundaryDisplay.from_estimator(
            model.fit(X[:, :2], Y == 0), X[:, :2], grid_resolution=8, ax=Figure().subplots()
        ).response
        for model in (ours(name), getattr(svm, name)(tol=1e-10))
    ]
    np.testing.assert_allclose(*drawn, atol=1e-4)
