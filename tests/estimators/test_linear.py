"""The counterparts of LIBLINEAR's estimators."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.svm import SVC, LinearSVC

import convexsvm as cs

X, Y = make_blobs(120, centers=np.vstack([2 * np.eye(3), [-1, -1, -1]]), random_state=0)
WEIGHTS = np.random.default_rng(0).integers(4, size=120) / 2
TIGHT = {"tol": 1e-8, "max_iter": 10**4, "random_state": 0}


@pytest.mark.parametrize("y", [Y % 2, Y], ids=["two", "four"])
@pytest.mark.parametrize(
    ("options", "layout", "weights"),
    [
        ({}, np.asarray, None),
        ({"loss": "hinge", "C": 0.2, "intercept_scaling": 3}, sparse.csr_matrix, WEIGHTS),
        ({"penalty": "l1", "C": 0.05, "class_weight": {0: 3, 1: 0.5}}, np.asarray, WEIGHTS),
        ({"fit_intercept": False, "class_weight": "balanced", "dual": True}, np.asarray, None),
    ],
)
def test_the_classifier_is_a_tightly_solved_linear_svc(options, layout, weights, y):
    ours = cs.ConvexLinearSVC(**options).fit(layout(X), y, weights)
    theirs = LinearSVC(**options, **TIGHT).fit(layout(X), y, weights)
    assert ours.status_ == "optimal"
    for name in ("coef_", "intercept_", "n_iter_"):
        assert isinstance(getattr(ours, name), type(getattr(theirs, name)))
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6, strict=True)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6, strict=True)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_an_infinite_scaling_frees_the_intercept():
    ours = cs.ConvexLinearSVC(loss="hinge", intercept_scaling=np.inf).fit(X + 100, Y == 0)
    theirs = SVC(kernel="linear", tol=1e-10).fit(X, Y == 0)
    np.testing.assert_allclose(
        ours.decision_function(X + 100), theirs.decision_function(X), atol=1e-5
    )


def test_a_score_of_zero_goes_to_the_first_class():
    for kind in (cs.ConvexLinearSVC, LinearSVC):
        model = kind(fit_intercept=False).fit([[-1], [1]], ["a", "b"])
        assert model.predict([[0]]).tolist() == ["a"]


def test_the_usual_limit_counts_passes_and_a_small_one_counts_steps():
    rows, y = make_classification(400, 1200, random_state=0)
    model = cs.ConvexLinearSVC(loss="hinge", solver="smo").fit(rows, y)
    assert model.status_ == "optimal"
    assert model.n_iter_ > model.max_iter
    with pytest.warns(cs.ConvergenceWarning, match="max_iter"):
        assert model.set_params(max_iter=2).fit(rows, y).n_iter_ == 2


def test_features_are_selected_by_the_coefficients():
    rows, y = make_classification(100, 12, random_state=0)
    for select in (SelectFromModel, RFE):
        ours, theirs = (
            select(kind("l1", C=0.05, **TIGHT)).fit(rows, y)
            for kind in (cs.ConvexLinearSVC, LinearSVC)
        )
        np.testing.assert_array_equal(ours.get_support(), theirs.get_support())


@pytest.mark.parametrize("scaling", [2, np.inf])
def test_a_saved_model_keeps_its_solutions_names_and_sparsity(scaling, tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = cs.ConvexLinearSVC(intercept_scaling=scaling).fit(frame, Y).sparsify()
    cs.save(model, tmp_path / "model")
    loaded = cs.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(frame), model.decision_function(frame))
    np.testing.assert_array_equal(loaded.coef_.toarray(), model.densify().coef_)
    np.testing.assert_array_equal(loaded.solutions_[2].w, model.solutions_[2].w)
    assert (loaded.n_iter_, loaded.get_params()) == (model.n_iter_, model.get_params())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dual": "yes"}, "dual must be"),
        ({"intercept_scaling": 0}, "intercept_scaling must be"),
        ({"multi_class": "ovo"}, "multi_class must be"),
        ({"C": np.inf}, "hard margin"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.ConvexLinearSVC(**options).fit(X, Y)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(60, 5), (700, 3000)], ids=["narrow", "wide"])
@pytest.mark.parametrize(
    "model",
    [
        cs.ConvexLinearSVC(),
        cs.ConvexLinearSVC(loss="hinge"),
        cs.ConvexLinearSVC(penalty="l1"),
        cs.ConvexLinearSVC(multi_class="crammer_singer"),
        cs.ConvexLinearSVR(),
        cs.ConvexSVC(),
    ],
    ids=repr,
)
def test_the_width_of_sparse_indices_changes_nothing(model, shape):
    narrow = sparse.random_array(shape, density=3 / shape[1], format="csr", rng=0)
    wide = narrow.copy()
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    y = np.arange(shape[0]) % 3
    expected = model.fit(narrow, y).predict(narrow)
    assert model.fit(wide, y).status_ == "optimal"
    np.testing.assert_allclose(model.predict(wide), expected, atol=1e-9)
