"""probability=True, against scikit-learn's calibration and SciPy's minimisers."""

import itertools
import pickle
import re

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from sklearn import datasets
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import scale
from sklearn.svm import SVC, NuSVC

import convexsvm as cs

X, Y = datasets.make_blobs(90, 3, centers=3, center_box=(-2, 2), random_state=0)
NEW = np.random.default_rng(1).normal(size=(50, 3))
SETTINGS = {"gamma": 0.3, "tol": 1e-6}


def folds_of(y):
    """The rows are dealt to five folds in turn, class by class."""
    folds = np.empty(len(y), int)
    folds[np.argsort(y, kind="stable")] = np.arange(len(y)) % 5
    return folds


def calibrated(model, y, *weights, rows=X):
    theirs = CalibratedClassifierCV(model, cv=PredefinedSplit(folds_of(y)), ensemble=False)
    return theirs.fit(rows, y, *weights).predict_proba(NEW)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (cs.ConvexSVC(C=2, gamma=0.3), SVC(C=2, **SETTINGS)),
        (cs.ConvexSVC(kernel="linear", C=0.1), SVC(kernel="linear", C=0.1, tol=1e-5)),
        (cs.ConvexSVC(gamma=0.3, class_weight={0: 3}), SVC(class_weight={0: 3}, **SETTINGS)),
        (cs.ConvexSVC(gamma=0.3, solver="smo"), SVC(**SETTINGS)),
        (cs.ConvexNuSVC(gamma=0.3), NuSVC(**SETTINGS)),
    ],
)
def test_two_classes_are_calibrated_as_scikit_learn_does_it(ours, theirs):
    y, weights = 1 * (Y == 0), np.random.default_rng(0).uniform(0.5, 2, len(Y))
    plain = clone(ours).fit(X, y, weights)
    ours.set_params(probability=True).fit(X, y, weights)
    np.testing.assert_allclose(ours.predict_proba(NEW), calibrated(theirs, y, weights), atol=1e-4)
    np.testing.assert_allclose(ours.decision_function(NEW), plain.decision_function(NEW), atol=1e-9)
    assert len(ours.solutions_) == len(ours.n_iter_) == 1


def test_each_fold_of_a_hard_margin_lacks_its_rows():
    given = cs.ConvexSVC(C=np.inf, gamma=1, probability=True).fit(X, Y == 0).predict_proba(NEW)
    np.testing.assert_allclose(given, calibrated(SVC(C=1e6, gamma=1, tol=1e-6), Y == 0), atol=1e-3)


def test_each_class_against_the_rest_has_its_own_sigmoid():
    model = cs.ConvexSVC(gamma=0.3, multi_class="ovr")
    given = clone(model).set_params(probability=True).fit(X, Y).predict_proba(NEW)
    np.testing.assert_allclose(given, calibrated(model, Y), atol=1e-6)


def balanced(v):
    return [cp.sum(v.scores) == 0]


@pytest.mark.parametrize("kind", [cs.ConvexSVC, cs.ConvexNuSVC])
def test_each_fold_obeys_the_constraints_on_its_own_rows(kind):
    model = kind(gamma=0.3, constraints=balanced)
    given = clone(model).set_params(probability=True).fit(X, Y == 0).predict_proba(NEW)
    np.testing.assert_allclose(given, calibrated(model, Y == 0), atol=1e-6)


def test_each_pair_has_a_sigmoid_and_they_are_coupled():
    wins, folds = np.zeros((len(NEW), 3, 3)), folds_of(Y)
    for first, second in itertools.combinations(range(3), 2):
        own = np.isin(Y, [first, second])
        pair, rows, y = SVC(**SETTINGS), X[own], Y[own] == first
        held_out = cross_val_predict(
            pair, rows, y, cv=PredefinedSplit(folds[own]), method="decision_function"
        )
        targets = np.where(y, 30.5, 0.5) / 31  # 30 rows a class, and half a row of doubt.

        def entropy(line, scores=held_out, targets=targets):
            odds = np.polyval(line, scores)
            return -targets @ log_expit(odds) - (1 - targets) @ log_expit(-odds)

        line = minimize(entropy, [0, 0], tol=1e-10).x
        wins[:, first, second] = expit(np.polyval(line, pair.fit(rows, y).decision_function(NEW)))
        wins[:, second, first] = 1 - wins[:, first, second]

    given = cs.ConvexSVC(gamma=0.3, probability=True).fit(X, Y).predict_proba(NEW)
    for r, p in zip(wins[:10], given, strict=False):
        expected = minimize(
            lambda q, r=r: np.square(r.T * q[:, None] - r * q).sum(),
            np.full(3, 1 / 3),
            constraints={"type": "eq", "fun": lambda q: q.sum() - 1},
            tol=1e-14,
        )
        np.testing.assert_allclose(p, expected.x, atol=1e-4)


def test_a_row_between_two_irises_is_given_to_both():
    rows, y = datasets.load_iris(return_X_y=True)
    given = cs.ConvexSVC(probability=True).fit(rows, y).predict_proba(rows[[138]])
    np.testing.assert_allclose(given, [[0.01, 0.47, 0.52]], atol=0.05)  # SVC's.


@pytest.mark.filterwarnings("ignore:The `probability` parameter was deprecated")
@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_digits])
def test_the_held_out_log_loss_is_no_worse_than_that_of_svc(load):
    rows, y = load(return_X_y=True)
    rows, y = scale(rows[:600]), y[:600]
    ours, theirs = (
        log_loss(
            y[1::2],
            kind(probability=True, random_state=0).fit(rows[::2], y[::2]).predict_proba(rows[1::2]),
        )
        for kind in (cs.ConvexSVC, SVC)
    )
    assert ours <= theirs


def test_the_folds_are_in_the_fits_own_batch(capsys):
    cs.ConvexSVC(probability=True, verbose=True).fit(X, Y)
    assert set(re.findall(r"\d+/(\d+) ", capsys.readouterr().err)) == {"18"}  # 3 pairs, 6 times.


@pytest.mark.parametrize("nu", [0.45, 0.5])
def test_a_nu_that_is_too_large_for_a_fold_still_fits(nu):
    rows, y = X[:24] + 3.0 * (np.arange(24) < 6)[:, None], np.arange(24) < 6
    model = cs.ConvexNuSVC(nu=nu, probability=True).fit(rows, y)
    assert model.status_ == "optimal"
    expected = cs.ConvexNuSVC(nu=nu).fit(rows, y).decision_function(NEW)
    np.testing.assert_array_equal(model.decision_function(NEW), expected)
    C = 1 / (24 * model.solutions_[0].rho)  # It gives the same model.
    expected = calibrated(SVC(C=C, gamma=model.gamma_, tol=1e-6), y, rows=rows)
    np.testing.assert_allclose(model.predict_proba(NEW), expected, atol=1e-4)
    with pytest.raises(cs.InputError, match=r"at most 0\.5,"):
        model.set_params(nu=0.51).fit(rows, y)


def test_a_nu_that_is_too_small_for_a_fold_still_fits():
    y = np.arange(90) % 2
    nu = next(nu for nu in np.arange(0.6, 1, 0.005) if fits(nu, X, y))
    assert not all(fits(nu, X[folds_of(y) != k], y[folds_of(y) != k]) for k in range(5))
    assert cs.ConvexNuSVC(kernel="linear", nu=nu, probability=True).fit(X, y).status_ == "optimal"


def fits(nu, rows, y):
    try:
        return cs.ConvexNuSVC(kernel="linear", nu=nu).fit(rows, y)
    except cs.InputError:
        return None


def test_rows_with_no_weight_change_nothing():
    kept = (np.arange(90) % 7 > 0) & (Y != 1)
    model = cs.ConvexSVC(probability=True)
    expected = model.fit(X[kept], Y[kept]).predict_proba(NEW)
    np.testing.assert_allclose(model.fit(X, Y, 1.0 * kept).predict_proba(NEW), expected, atol=1e-8)


def test_weights_that_are_shares_do_not_flatten_the_probabilities():
    expected = cs.ConvexSVC(probability=True).fit(X, Y).predict_proba(NEW)
    model = cs.ConvexSVC(C=90, probability=True).fit(X, Y, np.full(90, 1 / 90))
    np.testing.assert_allclose(model.predict_proba(NEW), expected, atol=1e-7)


def test_a_seed_shuffles_the_folds():
    first, again, other = (
        cs.ConvexSVC(probability=True, random_state=seed).fit(X, Y).predict_proba(NEW)
        for seed in (0, 0, np.random.RandomState(1))
    )
    np.testing.assert_array_equal(first, again)
    assert 0 < np.abs(first - other).max() < 0.2


def test_probabilities_with_a_matrix_a_shape_of_pairs_and_a_file(tmp_path):
    expected = cs.ConvexSVC(gamma=0.3, probability=True).fit(X, Y).predict_proba(NEW)
    model = cs.ConvexSVC(kernel="precomputed", probability=True, decision_function_shape="ovo")
    model.fit(rbf_kernel(X, gamma=0.3), Y)
    values = rbf_kernel(NEW, X, gamma=0.3)
    np.testing.assert_allclose(model.predict_proba(values), expected, atol=1e-7)
    cs.save(model, tmp_path / "model")
    for copy in (cs.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(values), model.predict_proba(values))


@pytest.mark.parametrize("y", [[0, 1], [0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 1, 1, 2]])
def test_tiny_classes_have_probabilities(y):
    rows = 3.0 * np.array(y)[:, None] + np.linspace(0, 0.5, len(y))[:, None]
    model = cs.ConvexSVC(kernel="linear", C=100, probability=True).fit(rows, y)
    probabilities = model.predict_proba(rows)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities[0, 0] > 0.5 > probabilities[-1, 0]


def test_probabilities_cannot_be_switched_on_after_the_fit():
    with pytest.raises(cs.InputError, match="Fit it again"):
        cs.ConvexSVC().fit(X, Y).set_params(probability=True).predict_proba(X)
