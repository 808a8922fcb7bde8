import joblib
import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn import model_selection as selection
from sklearn.datasets import make_blobs
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import convexsvm as cs

X, Y = make_blobs(90, 2, centers=3, cluster_std=1.0, center_box=(-2, 2), random_state=3)
GROUPS = np.arange(90) % 4
# Where b is an interval, SVC may take an end of it and not the middle. These values avoid that.
CS, GAMMAS = [0.5, 2, 20], [0.1, 1.5]


def mean_signed_score(model, rows, y):
    """Unlike accuracy, this changes with every digit of the model."""
    scores = model.decision_function(rows)
    return np.mean(scores * (2 * y - 1) if scores.ndim == 1 else scores[np.arange(len(y)), y])


@pytest.mark.parametrize("y", [Y % 2, Y], ids=["two", "three"])
@pytest.mark.parametrize(
    ("cv", "scoring", "options"),
    [
        (None, None, {}),
        (selection.GroupKFold(3), mean_signed_score, {"class_weight": "balanced"}),
        (
            selection.ShuffleSplit(2, train_size=0.5, random_state=0),
            "f1_macro",
            {"kernel": "poly", "coef0": 1, "degree": 2},
        ),
        ([(np.arange(120) % 50, np.arange(50, 90))], mean_signed_score, {"cache_size": 0.01}),
    ],
    ids=["default", "groups", "shuffled", "repeats"],
)
def test_the_scores_and_the_choice_are_those_of_a_grid_search(y, cv, scoring, options):
    groups = GROUPS if isinstance(cv, selection.GroupKFold) else None
    ours = cs.ConvexSVCCV(Cs=CS[::-1], gammas=GAMMAS, cv=cv, scoring=scoring, **options)
    theirs = selection.GridSearchCV(
        SVC(tol=1e-10, **options), {"C": CS, "gamma": GAMMAS}, cv=cv, scoring=scoring
    )
    ours.fit(X, y, groups=groups), theirs.fit(X, y, groups=groups)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for name in ("split0_test_score", "mean_test_score", "std_test_score"):
        np.testing.assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=1e-4)
    assert ours.best_params_ == theirs.best_params_ == {"C": ours.C_, "gamma": ours.gamma_}
    assert ours.cv_results_["certified"].all()
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (sparse.csr_array(X), {"kernel": "linear", "multi_class": "ovr"}),
        (rbf_kernel(X), {"kernel": "precomputed"}),
        (X, {"kernel": cs.RBF(0.5), "loss": "logistic"}),
        (X, {"kernel": "linear", "solver": "clarabel"}),
    ],
)
def test_other_kinds_of_model_score_as_they_do_fitted_apart(rows, options):
    ours = cs.ConvexSVCCV(Cs=CS[:2], cv=2, scoring=mean_signed_score, **options).fit(rows, Y)
    apart = [
        selection.cross_val_score(
            cs.ConvexSVC(C=C, **options), rows, Y, cv=2, scoring=mean_signed_score
        ).mean()
        for C in CS[:2]
    ]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], apart, atol=1e-7)


@pytest.mark.slow
def test_large_pairs_and_a_split_that_lacks_a_class():
    rows, y = make_blobs(900, 3, centers=3, cluster_std=4, shuffle=False, random_state=0)
    cv = [(np.arange(600), np.arange(300, 900)), (np.arange(0, 900, 2), np.arange(1, 900, 2))]
    theirs = selection.GridSearchCV(SVC(gamma=0.1, tol=1e-8), {"C": CS}, cv=cv).fit(rows, y)
    for backend in ("threading", "loky"):
        with joblib.parallel_config(backend=backend):
            ours = cs.ConvexSVCCV(Cs=CS, gammas=[0.1], cv=cv, n_jobs=2).fit(rows, y)
        np.testing.assert_array_equal(
            ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"]
        )


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_the_default_grids_follow_the_scale_of_the_data(kernel):
    small, large = (
        cs.ConvexSVCCV(kernel=kernel, Cs=3, cv=2).fit(X * factor, Y % 2) for factor in (1, 1024)
    )
    np.testing.assert_array_equal(
        small.cv_results_["mean_test_score"], large.cv_results_["mean_test_score"]
    )
    np.testing.assert_allclose(
        small.decision_function(X), large.decision_function(1024 * X), atol=1e-8
    )


@pytest.mark.parametrize("y", [Y[:30] % 2, Y[:30]], ids=["two", "three"])
@pytest.mark.parametrize(
    "options", [{}, {"class_weight": "balanced"}, {"multi_class": "ovr"}], ids=str
)
def test_leave_one_out_as_a_splitter_equals_brute_force(y, options):
    shared = {"cv": selection.LeaveOneOut(), "scoring": mean_signed_score}
    ours = cs.ConvexSVCCV(Cs=[0.01, 5], gammas=[0.5], **shared, **options).fit(X[:30], y)
    brute = selection.GridSearchCV(
        cs.ConvexSVC(gamma=0.5, **options), {"C": [0.01, 5]}, **shared
    ).fit(X[:30], y)
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], brute.cv_results_["mean_test_score"], atol=1e-9
    )


@pytest.mark.parametrize(
    ("pose", "svc"),
    [
        (lambda X, y: cs.SoftSVM(X, y, C=5), SVC(C=5, kernel="linear")),
        (lambda X, y: cs.SoftSVM(X, y, C=5, kernel=cs.RBF(0.3)), SVC(C=5, gamma=0.3)),
        (lambda X, y: cs.HardSVM(X, y, kernel=cs.RBF(2)), SVC(C=1e9, gamma=2)),
    ],
)
def test_leave_one_out_refits_only_support_vectors_and_equals_brute_force(pose, svc):
    rows, y = X[:40], np.where(Y[:40] == 1, 1, -1)
    result = cs.leave_one_out(pose(rows, y))
    scores = selection.cross_val_predict(
        svc.set_params(tol=1e-10), rows, y, cv=selection.LeaveOneOut(), method="decision_function"
    )
    np.testing.assert_allclose(result.margins, y * scores, atol=1e-4)
    np.testing.assert_array_equal(result.predictions, np.sign(scores))
    assert (result.error, result.certified) == (np.mean(y * scores <= 0), True)
    assert result.refitted.tolist() == sorted(svc.fit(rows, y).support_)
    assert len(result.refitted) < 35


def test_a_row_that_holds_an_end_of_the_interval_of_b_is_refitted():
    # At C = 0.1, w = 0.2 and rows 1 and 2 allow b in [−1, 0.6]. Rows 0 and 3 cut that to
    # [−0.4, 0.2]. Without row 0 it is [−0.4, 0.6], and without row 3 it is [−1, 0.2].
    result = cs.leave_one_out(cs.SoftSVM([-6, 0, 2, 7], [-1, -1, 1, 1], C=0.1))
    assert result.solution.support.indices.tolist() == [1, 2]
    assert result.margins[[0, 3]] == pytest.approx([1.2 - 0.1, 1.4 - 0.4])


def test_leave_one_out_needs_two_rows_of_each_class():
    with pytest.raises(cs.InputError, match="'b' has one row"):
        cs.leave_one_out(cs.SoftSVM([0, 1, 2], list("aab"), C=1))


def test_uncertified_scores_are_marked():
    with pytest.warns(cs.ConvergenceWarning, match="not certified"):
        model = cs.ConvexSVCCV(Cs=2, gammas=1, cv=2, max_iter=2).fit(X, Y)
    assert not model.cv_results_["certified"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "empty"),
        ({"Cs": [1, np.inf]}, "finite"),
        ({"Cs": 2.0}, r"write \[2.0\]"),
        ({"scoring": make_scorer(lambda y, predicted: 1)}, "sample_weight"),
        ({"Cs": 0}, "at least 1"),
        ({"gammas": [0]}, "positive"),
        ({"kernel": "linear", "gammas": [1]}, "no meaning"),
        ({"kernel": "linear", "penalty": None}, "no C"),
        ({"scoring": ["accuracy", "f1"]}, "one scorer"),
        ({"scoring": mean_signed_score}, "sample_weight"),
        ({"cv": []}, "at least one split"),
        (
            {"cv": [(np.flatnonzero(Y == 0), np.arange(5))]},
            r"(?s)1 class.*training rows of a split",
        ),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.ConvexSVCCV(**options).fit(X, Y, sample_weight=1 + GROUPS)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_leave_one_out_scores_all_predictions_together(class_weight):
    rows, y, options = X[:30], Y[:30] == 0, {"class_weight": class_weight}
    splitter = selection.LeaveOneOut()
    model = cs.ConvexSVCCV(Cs=[3], gammas=[1], cv=splitter, scoring="roc_auc", **options).fit(
        rows, y
    )
    reference = SVC(C=3, gamma=1, tol=1e-9, **options)
    scores = selection.cross_val_predict(
        reference, rows, y, cv=splitter, method="decision_function"
    )
    assert model.best_score_ == roc_auc_score(y, scores)
    expected = roc_auc_score(Y == 0, reference.fit(rows, y).decision_function(X))
    half_pairs = 2 * np.sum(Y == 0) * np.sum(Y != 0)  # The area is a whole number of these.
    assert round(half_pairs * model.score(X, Y == 0)) == round(half_pairs * expected)
    assert model.best_estimator_.score(X, Y == 0) == reference.score(X, Y == 0)


def test_a_scorer_that_selects_rows_never_sees_training_scores():
    def of_a_copy(model, rows, y):
        return model.score(rows.copy(), y)

    search = cs.ConvexSVCCV(Cs=[1], gammas=[100], scoring=of_a_copy)
    assert search.fit(X, Y).best_score_ == pytest.approx(
        selection.cross_val_score(SVC(gamma=100), X, Y).mean()
    )
    with pytest.raises(cs.InputError, match="the very X"):
        search.set_params(cv=selection.LeaveOneOut()).fit(X[:12], Y[:12] == 0)


def test_a_score_of_probabilities_is_that_of_a_grid_search():
    ours = cs.ConvexSVCCV(Cs=CS, gammas=[0.5], cv=2, scoring="neg_log_loss").fit(X, Y)
    model = cs.ConvexSVC(gamma=0.5, probability=True)
    theirs = selection.GridSearchCV(model, {"C": CS}, cv=2, scoring="neg_log_loss").fit(X, Y)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y))
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert not hasattr(cs.ConvexSVCCV(), "predict_proba")


def test_groups_reach_the_splitter_through_metadata_routing():
    splitter = selection.GroupKFold(2)
    searches = (
        cs.ConvexSVCCV(Cs=CS, gammas=[0.5], cv=splitter),
        selection.GridSearchCV(SVC(gamma=0.5, tol=1e-9), {"C": CS}, cv=splitter),
    )
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            selection.cross_validate(
                search, X, Y, cv=splitter, params={"groups": GROUPS}, return_estimator=True
            )["estimator"]
            for search in searches
        )
    assert [each.best_score_ for each in ours] == [each.best_score_ for each in theirs]


@pytest.mark.parametrize("y", [Y[:18] % 2, Y[:18]], ids=["two", "three"])
def test_leave_one_out_with_fits_that_are_made_apart_equals_brute_force(y):
    shared = {"cv": selection.LeaveOneOut(), "scoring": mean_signed_score}
    ours = cs.ConvexSVCCV(Cs=[5], gammas=[0.5], max_iter=999, **shared).fit(X[:18], y)
    brute = selection.cross_val_score(SVC(C=5, gamma=0.5, tol=1e-10), X[:18], y, **shared)
    assert ours.best_score_ == pytest.approx(brute.mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "y", "weights", "message"),
    [
        ({"cv": selection.LeaveOneOut()}, np.arange(90) == 0, None, "only row of a class"),
        ({"cv": selection.LeaveOneOut(), "scoring": "neg_log_loss"}, Y, None, 'loss="logistic"'),
        ({"cv": selection.KFold(3)}, Y, np.arange(90) >= 30, "weight of 0"),
    ],
)
def test_splits_that_cannot_be_scored_are_refused(options, y, weights, message):
    with pytest.raises(cs.InputError, match=message):
        cs.ConvexSVCCV(**options).fit(X, y, sample_weight=weights)
