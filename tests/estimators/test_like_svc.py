"""Kernels on objects, scores of 0 and nested parameters."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import convexsvm as cs

X, Y = make_blobs(90, 3, centers=3, center_box=(-2, 2), random_state=0)
NEW = np.random.default_rng(1).normal(size=(50, 3))
WORDS = ["12", "121", "1122", "2211", "11", "34", "343", "4433", "44", "134", "56", "565", "661"]
KINDS = [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2]


def shared_letters(A, B):
    return [[sum(a.count(c) * b.count(c) for c in set(a)) for b in B] for a in A]


def in_a_column(A, B):
    return shared_letters(A["word"], B["word"])


@pytest.mark.parametrize(
    ("kernel", "container"),
    [
        (shared_letters, list),
        (shared_letters, np.array),
        (shared_letters, pd.Series),
        (shared_letters, lambda words: [tuple(map(int, word)) for word in words]),
        (in_a_column, lambda words: pd.DataFrame({"word": words, "size": 1})),
    ],
)
def test_a_kernel_function_gets_objects_as_they_are(kernel, container):
    train, test = container(WORDS), container(["1", "45", "6662"])
    ours = cs.ConvexSVC(kernel=kernel, decision_function_shape="ovo").fit(train, KINDS)
    theirs = SVC(kernel=kernel, decision_function_shape="ovo", tol=1e-10)
    theirs.fit(train, KINDS)
    K = np.array(kernel(test, train))
    expected = SVC(kernel="precomputed", decision_function_shape="ovo", tol=1e-10)
    expected.fit(kernel(train, train), KINDS)
    np.testing.assert_allclose(
        ours.decision_function(test), expected.decision_function(K), atol=1e-6
    )
    assert (ours.status_, ours.shape_fit_) == ("optimal", theirs.shape_fit_)
    assert not hasattr(ours, "n_features_in_")
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(ours)).predict(test), ours.predict(test)
    )


def test_objects_are_searched_and_calibrated_but_not_saved(tmp_path):
    search = cs.ConvexSVCCV(kernel=shared_letters, Cs=[0.01, 1], cv=3).fit(WORDS, KINDS)
    expected = cross_val_score(SVC(kernel=shared_letters, tol=1e-10), WORDS, KINDS, cv=3).mean()
    assert search.cv_results_["mean_test_score"][1] == pytest.approx(expected)
    assert search.best_estimator_.predict(["21", "43"]).tolist() == [0, 1]
    model = cs.ConvexSVC(kernel=shared_letters, probability=True).fit(WORDS, KINDS)
    assert model.predict_proba(["21", "43"]).argmax(axis=1).tolist() == [0, 1]
    with pytest.raises(cs.InputError, match="callable kernel"):
        cs.save(model, tmp_path / "model")
    with pytest.raises(cs.InputError, match="every pair"):
        cs.ConvexSVC(kernel=lambda A, B: [1.0]).fit(WORDS, KINDS)


@pytest.mark.parametrize(
    ("rows", "options"),
    [([-1, 1], {}), ([-1, 1, 3], {}), ([-1, 1, 3], {"break_ties": True})],
)
def test_a_score_of_zero_is_labelled_as_svc_labels_it(rows, options):
    rows, y, ties = np.c_[rows], list("abc")[: len(rows)], [[0], [1], [2]]
    ours, theirs = (kind(kernel="linear", **options).fit(rows, y) for kind in (cs.ConvexSVC, SVC))
    np.testing.assert_array_equal(ours.predict(ties), theirs.predict(ties))
    np.testing.assert_allclose(ours.decision_function(ties), theirs.decision_function(ties))


@pytest.mark.parametrize(
    ("fixed", "name", "kind", "values"),
    [
        ({"kernel": "linear", "C": 0.02}, "penalty__l1_ratio", cs.ElasticNet, [0.1, 0.9]),
        ({}, "kernel__gamma", cs.RBF, [0.1, 30]),
        ({}, "kernel__degree", cs.Polynomial, [1, 4]),
    ],
)
def test_the_settings_of_a_kernel_or_penalty_can_be_searched(fixed, name, kind, values):
    owner = name.partition("__")[0]
    pipeline = make_pipeline(StandardScaler(), cs.ConvexSVC(**fixed, **{owner: kind(1)}))
    grids = {f"convexsvc__{name}": values}, {f"convexsvc__{owner}": [*map(kind, values)]}
    nested, whole = (GridSearchCV(pipeline, grid, cv=2).fit(X, Y) for grid in grids)
    scores = nested.cv_results_["mean_test_score"]
    assert scores[0] != scores[1]
    np.testing.assert_array_equal(scores, whole.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    ("kernel", "name"), [(cs.RBF(1), "kernel__gamma"), (Matern(1), "kernel__length_scale")]
)
def test_setting_a_nested_parameter_changes_no_fitted_model(kernel, name):
    model = clone(cs.ConvexSVC(kernel=kernel)).fit(X, Y)
    before = model.decision_function(NEW)
    assert model.set_params(**{name: 5}).get_params()[name] == 5
    np.testing.assert_array_equal(model.decision_function(NEW), before)
    assert abs(model.fit(X, Y).decision_function(NEW) - before).max() > 0.01


def test_nested_parameters_are_checked():
    model = cs.ConvexSVC().set_params(penalty__l1_ratio=0.2, penalty=cs.ElasticNet())
    assert model.penalty == cs.ElasticNet(0.2)
    with pytest.raises(cs.InputError, match="between 0 and 1"):
        model.set_params(penalty__l1_ratio=2)
    with pytest.raises(cs.InputError, match="needs an object"):
        model.set_params(kernel__gamma=2)
