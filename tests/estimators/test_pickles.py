"""A pickle ships the model and its certificates, and no other training rows."""

import copy
import pickle

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression

import convexsvm as cs

X, Y = make_blobs(600, 12, centers=3, cluster_std=2.0, center_box=(-4, 4), random_state=0)
Z = X[:, 0] / 10
PER_PROBLEM = 3000


def dot(A, B):
    return A @ B.T


def first_is_positive(v):
    return [v.w[0] >= 0]


def scores_are_positive(v):
    return [v.f(np.ones((1, 12))) >= 1]


def shared_letters(A, B):
    return np.array([[len(set(a) & set(b)) for b in B] for a in A], float)


class Subclass(cs.ConvexSVC):
    pass


CRAMMER_SINGER = {"multi_class": "crammer_singer"}
CASES = {
    "rbf": (cs.ConvexSVC(), svm.SVC(), Y),
    "two classes": (Subclass(), svm.SVC(), Y > 0),
    "linear": (cs.ConvexSVC(kernel="linear"), svm.SVC(kernel="linear"), Y),
    "poly": (cs.ConvexSVC(kernel="poly", degree=2), svm.SVC(kernel="poly", degree=2), Y),
    "probability": (cs.ConvexSVC(probability=True), svm.SVC(), Y),
    "callable": (cs.ConvexSVC(kernel=dot), svm.SVC(kernel="linear"), Y),
    "constraints": (cs.ConvexLinearSVC(constraints=first_is_positive), svm.LinearSVC(), Y),
    "anchors": (cs.ConvexSVC(constraints=scores_are_positive), svm.SVC(), Y > 0),
    "search": (cs.ConvexSVCCV(Cs=[1.0], gammas=["scale"], cv=2), svm.SVC(), Y),
    "nu": (cs.ConvexNuSVC(nu=0.2), svm.NuSVC(nu=0.2), Y),
    "svr": (cs.ConvexSVR(), svm.SVR(), Z),
    "nu svr": (cs.ConvexNuSVR(nu=0.2, C=0.01), svm.NuSVR(nu=0.2, C=0.01), Z),
    "one class": (cs.ConvexOneClassSVM(nu=0.1), svm.OneClassSVM(nu=0.1), None),
    "linear svc": (cs.ConvexLinearSVC(C=1e-4), svm.LinearSVC(C=1e-4), Y),
    "linear svr": (cs.ConvexLinearSVR(C=1e-4), svm.LinearSVR(C=1e-4), Z),
    "crammer singer": (cs.ConvexLinearSVC(C=1e-5, **CRAMMER_SINGER), svm.LinearSVC(), Y),
    "softmax": (cs.SoftmaxClassifier(), LogisticRegression(), Y),
}


def solutions(model):
    return list(model.solutions_) if hasattr(model, "solutions_") else [model.solution_]


def assert_same_model(ours, theirs, rows):
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(theirs, method):
            assert np.array_equal(getattr(ours, method)(rows), getattr(theirs, method)(rows))
    for name in ("coef_", "intercept_", "n_iter_", "status_", "support_", "dual_coef_", "C_"):
        assert np.array_equal(getattr(ours, name, None), getattr(theirs, name, None))
    assert [s.certificate for s in solutions(ours)] == [s.certificate for s in solutions(theirs)]


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_has_the_model_and_no_other_rows(name, tmp_path):
    model, namesake, y = CASES[name]
    model = clone(model).fit(X, y)
    model.predict(X)  # Whatever that caches must stay out too.
    content = pickle.dumps(model)
    theirs = len(pickle.dumps(clone(namesake).fit(X, y)))
    assert len(content) < 2 * theirs + PER_PROBLEM * len(solutions(model))
    held = {index for index, row in enumerate(X) if row[3].tobytes() in content}
    assert held <= set(getattr(model, "support_", ()))
    assert bool(held) != hasattr(model, "coef_")

    joblib.dump(pickle.loads(content), tmp_path / "again")
    for shipped in (pickle.loads(content), joblib.load(tmp_path / "again", mmap_mode="r")):
        assert type(shipped) is type(model)
        assert shipped.get_params() == model.get_params()
        assert_same_model(shipped, model, X)
        with pytest.raises(cs.NoTrainingDataError):
            _ = solutions(shipped)[0].problem

    objective = solutions(model)[0].objective
    for kept in (model, copy.copy(model), copy.deepcopy(model)):
        assert_same_model(kept, model, X)
        assert cs.solve(solutions(kept)[0].problem).objective == pytest.approx(objective)


@pytest.mark.parametrize("name", ["rbf", "linear svc", "crammer singer", "softmax"])
def test_an_unpickled_estimator_can_be_saved_and_fitted_again(name, tmp_path):
    model, _, y = CASES[name]
    model = pickle.loads(pickle.dumps(model)).fit(X, y)
    shipped = pickle.loads(pickle.dumps(model))
    cs.save(shipped, tmp_path / "model")
    assert_same_model(cs.load(tmp_path / "model"), model, X)
    if "warm_start" in shipped.get_params():
        shipped.set_params(warm_start=True)
    assert np.array_equal(shipped.fit(X, y).predict(X), model.predict(X))


def test_a_deep_copy_is_independent():
    model = cs.ConvexSVC(class_weight={0: 2.0}).fit(X, Y)
    before = model.decision_function(X)
    twin = copy.deepcopy(model)
    twin.class_weight[0] = 5.0
    twin.classes_[0] = 7
    twin.fit(X[::2], Y[::2])
    assert (model.class_weight, model.classes_[0]) == ({0: 2.0}, 0)
    assert np.array_equal(model.decision_function(X), before)


@pytest.mark.parametrize(("kernel", "classes"), [("rbf", 2), ("linear", 2), ("linear", 6)])
def test_wide_sparse_rows_give_a_small_pickle(kernel, classes):
    rows = sparse.random_array((90, 50_000), density=1e-3, format="csr", rng=0)
    y = np.arange(90) % classes
    model = cs.ConvexSVC(kernel=kernel).fit(rows, y)
    content = pickle.dumps(model)
    theirs = len(pickle.dumps(svm.SVC(kernel=kernel).fit(rows, y)))
    assert len(content) < 2 * theirs + PER_PROBLEM * len(model.solutions_)
    shipped = pickle.loads(content)
    assert np.array_equal(shipped.decision_function(rows), model.decision_function(rows))


@pytest.mark.parametrize("container", [list, tuple, np.array])
def test_of_objects_only_the_support_vectors_are_kept(container):
    words = container([f"{'ab'[k % 2]}{'cdefghij'[: 1 + k % 5]}{k:03}" for k in range(60)])
    model = cs.ConvexSVC(kernel=shared_letters).fit(words, np.arange(60) % 2)
    shipped = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    assert np.array_equal(shipped.decision_function(words), model.decision_function(words))
    content = pickle.dumps(shipped)
    encoding = "utf-32-le" if container is np.array else "ascii"
    held = {index for index, word in enumerate(words) if word.encode(encoding) in content}
    assert held == set(model.support_) != set(range(60))


@pytest.mark.parametrize("name", ["rbf", "linear svc"])
def test_each_file_has_the_whole_of_the_latest_fit_whatever_was_pickled_before(name, tmp_path):
    model = clone(CASES[name][0])
    for rows in (slice(None), slice(None, None, 2)):
        model.fit(X[rows], Y[rows])
        size = len(pickle.dumps(model))
        cs.save(model, tmp_path / "model")
        loaded = cs.load(tmp_path / "model")
        assert_same_model(loaded, model, X)
        assert np.array_equal(loaded.solutions_[1].alpha, model.solutions_[1].alpha)
        assert len(pickle.dumps(model)) == size
