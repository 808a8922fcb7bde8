import itertools
import pickle
import threading
import time

import joblib
import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import exceptions
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

import convexsvm as cs

X, Y = make_blobs(120, 3, centers=4, cluster_std=1.0, center_box=(-2, 2), random_state=0)
NEW = np.random.default_rng(1).normal(size=(300, 3))
ESTIMATORS = [
    cs.ConvexSVC(),
    cs.ConvexSVC(kernel="linear", loss="logistic"),
    cs.ConvexSVC(multi_class="ovr", class_weight="balanced"),
    pytest.param(cs.ConvexSVCCV(Cs=[1, 10], gammas=1, cv=2), marks=pytest.mark.slow),
    cs.SoftmaxClassifier(),
    cs.ConvexLinearSVC(),
    pytest.param(cs.ConvexLinearSVC(multi_class="crammer_singer"), marks=pytest.mark.slow),
    pytest.param(cs.ConvexNuSVC(), marks=pytest.mark.slow),
    cs.ConvexSVR(),
    pytest.param(cs.ConvexNuSVR(), marks=pytest.mark.slow),
    pytest.param(cs.ConvexLinearSVR(), marks=pytest.mark.slow),
    cs.ConvexOneClassSVM(),
]
EQUIVALENCE = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}
NU_FAILURES = dict.fromkeys(
    [*EQUIVALENCE, "check_class_weight_classifiers"], "Its weights leave no solution at nu=0.5."
)


def dense(values):
    return values.toarray() if sparse.issparse(values) else values


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_every_estimator_check_passes(estimator):
    expected = NU_FAILURES if isinstance(estimator, cs.ConvexNuSVC) else {}
    results = estimator_checks.check_estimator(
        estimator, expected_failed_checks=expected, on_skip=None
    )
    assert {one["check_name"] for one in results if one["status"] != "skipped"} > EQUIVALENCE
    failed = {one["check_name"]: one["exception"] for one in results if one["status"] == "xfail"}
    assert failed.keys() == expected.keys()
    assert all("nu = 0.5 is too large" in str(error) for error in failed.values())
    estimator_checks.check_dataframe_column_names_consistency("estimator", estimator)


def test_the_defaults_are_those_of_svc():
    ours, theirs = cs.ConvexSVC().get_params(), SVC().get_params()
    assert {name for name in theirs if ours[name] != theirs[name]} <= {"tol", "probability"}
    assert (
        cs.ConvexSVC(**theirs | {"kernel": "linear", "gamma": 0.0}).fit(X, Y).status_ == "optimal"
    )


@pytest.mark.parametrize("labels", [Y % 2, np.array(list("dbca"))[Y]], ids=["two", "four"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "linear", "C": 0.3, "decision_function_shape": "ovo"},
        {"kernel": "poly", "degree": 2, "coef0": 1, "gamma": "auto", "break_ties": True},
        {"gamma": 0.7, "class_weight": "balanced", "C": 4, "decision_function_shape": "ovo"},
    ],
    ids=str,
)
def test_the_model_and_its_layout_are_those_of_a_tightly_solved_svc(options, layout, labels):
    ours = cs.ConvexSVC(**options).fit(layout(X), labels)
    theirs = SVC(tol=1e-10, **options).fit(layout(X), labels)
    assert ours.status_ == "optimal"
    for name in (
        "classes_",
        "support_",
        "n_support_",
        "support_vectors_",
        "fit_status_",
        "shape_fit_",
    ):
        np.testing.assert_array_equal(dense(getattr(ours, name)), dense(getattr(theirs, name)))
    for name in ["dual_coef_", "intercept_", "class_weight_"] + ["coef_"] * hasattr(
        theirs, "coef_"
    ):
        mine, reference = getattr(ours, name), getattr(theirs, name)
        assert type(mine) is type(reference)
        # LIBSVM holds its kernel values in float32.
        np.testing.assert_allclose(dense(mine), dense(reference), atol=2e-4, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    np.testing.assert_allclose(
        ours.decision_function(NEW), theirs.decision_function(layout(NEW)), atol=1e-4
    )
    np.testing.assert_array_equal(ours.predict(NEW), theirs.predict(layout(NEW)))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("cache_size", [200, 6.5, 0.5])
def test_pairs_that_share_kernel_work_equal_pairs_solved_alone(layout, cache_size):
    rows, y = make_blobs(900, 4, centers=3, cluster_std=2.5, random_state=2)
    rows[:40], weights = rows[40:80], np.random.default_rng(0).integers(3, size=900)
    model = cs.ConvexSVC(gamma=0.2, cache_size=cache_size).fit(layout(rows), y, weights)
    for solution, pair in zip(model.solutions_, itertools.combinations(range(3), 2), strict=True):
        chosen = np.isin(y, pair)
        np.testing.assert_array_equal(dense(solution.problem.X), rows[chosen])
        K, signs = rbf_kernel(rows[chosen], gamma=0.2), np.where(y[chosen] == pair[1], 1, -1)
        alpha, scores = solution.alpha, K @ solution.alpha
        primal = alpha @ scores / 2 + weights[chosen] @ np.maximum(
            1 - signs * (scores + solution.b), 0
        )
        assert (signs * alpha).min() >= 0 >= (signs * alpha - weights[chosen]).max()
        assert alpha.sum() == pytest.approx(0, abs=1e-11)
        assert primal == pytest.approx(signs @ alpha - alpha @ scores / 2, rel=1e-9)
        assert solution.objective == pytest.approx(primal / weights[chosen].sum(), rel=1e-9)


def test_wide_sparse_pairs_equal_dense_ones():
    rows = sparse.random_array(
        (120, 2000), density=0.01, format="csr", rng=np.random.default_rng(0)
    )
    model = cs.ConvexSVC(kernel="linear", warm_start=True).fit(rows, Y)
    model.set_params(C=3).fit(rows, Y)
    reference = SVC(kernel="linear", C=3, tol=1e-10).fit(rows.toarray(), Y)
    np.testing.assert_allclose(model.coef_.toarray(), reference.coef_, atol=1e-6)
    np.testing.assert_allclose(model.solutions_[-1].w, -reference.coef_[-1], atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_one_against_the_rest(kernel):
    rows, y = make_blobs(120, centers=np.vstack([3 * np.eye(3), [-1, -1, -1]]), random_state=0)
    ours = cs.ConvexSVC(kernel=kernel, multi_class="ovr").fit(rows, y)
    theirs = OneVsRestClassifier(SVC(kernel=kernel, tol=1e-6)).fit(rows, y)
    np.testing.assert_allclose(
        ours.decision_function(NEW), theirs.decision_function(NEW), atol=1e-4
    )
    assert [solution.status for solution in ours.solutions_] == ["optimal"] * 4


def test_precomputed_and_callable_kernels():
    K, expected = (
        laplacian_kernel(X),
        SVC(kernel=laplacian_kernel, tol=1e-10).fit(X, Y).decision_function(NEW),
    )
    for model, train, test in [
        (cs.ConvexSVC(kernel="precomputed"), K, laplacian_kernel(NEW, X)),
        (cs.ConvexSVC(kernel=laplacian_kernel), X, NEW),
        (cs.ConvexSVC(kernel="laplacian", gamma="auto"), X, NEW),
    ]:
        np.testing.assert_allclose(model.fit(train, Y).decision_function(test), expected, atol=1e-5)
    scores = [cross_val_score(kind(kernel="precomputed"), K, Y) for kind in (cs.ConvexSVC, SVC)]
    np.testing.assert_array_equal(*scores)


def test_an_infinite_C_is_the_hard_margin():
    rows, y = np.array([[0.0], [1], [3], [4], [9]]), [0, 0, 1, 1, 0]
    model = cs.ConvexSVC(C=np.inf, kernel="linear").fit(rows, y, sample_weight=[1, 5, 1, 1, 0])
    assert (model.coef_[0, 0], model.intercept_[0]) == pytest.approx((1, -2))
    assert model.support_.tolist() == [1, 2]
    with pytest.raises(cs.NotSeparableError):
        model.fit(rows, y)


def test_an_inseparable_pair_is_named_and_its_witness_is_on_all_the_rows():
    with pytest.raises(cs.NotSeparableError, match="'b' and 'c'") as caught:
        cs.ConvexSVC(C=np.inf, kernel="linear").fit([[0], [-9], [1], [4]], list("cabc"))
    np.testing.assert_allclose(caught.value.witness, [0.75, 0, 1, 0.25])


@pytest.mark.parametrize(
    "model", [cs.ConvexSVC(class_weight="balanced"), cs.SoftmaxClassifier()], ids=repr
)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_weights_are_repeated_rows_even_if_a_class_has_none(model, layout):
    weights = np.random.default_rng(0).integers(4, size=len(Y)) * (Y != 1)
    rows = np.maximum(X, 0)
    weighted = clone(model).fit(layout(rows), Y, weights)
    repeated = clone(model).fit(rows.repeat(weights, axis=0), Y.repeat(weights))
    assert weighted.classes_.tolist() == [0, 2, 3]
    np.testing.assert_allclose(
        weighted.decision_function(NEW), repeated.decision_function(NEW), atol=1e-9
    )


def test_logistic_probabilities():
    options = {"solver": "newton-cholesky", "tol": 1e-12}
    ours = cs.ConvexSVC(kernel="linear", loss="logistic")
    for model, reference, y in [
        (ours, LogisticRegression(**options), Y % 2),
        (
            clone(ours).set_params(multi_class="ovr"),
            OneVsRestClassifier(LogisticRegression(**options)),
            Y,
        ),
        (cs.SoftmaxClassifier(), LogisticRegression(**options), Y),
    ]:
        expected = reference.fit(X, y).predict_proba(NEW)
        np.testing.assert_allclose(model.fit(X, y).predict_proba(NEW), expected, atol=1e-7)


def test_the_pairs_probabilities_are_coupled_by_least_squares():
    model = cs.ConvexSVC(kernel="linear", loss="logistic", decision_function_shape="ovo").fit(X, Y)
    first, second = np.triu_indices(4, 1)
    wins = 1 / (1 + np.exp(-model.decision_function(NEW[:1])[0]))
    fit = optimize.least_squares(
        lambda p: np.append((1 - wins) * p[first] - wins * p[second], p.sum() - 1),
        np.ones(4),
        gtol=1e-14,
    )
    np.testing.assert_allclose(model.predict_proba(NEW[:1])[0], fit.x / fit.x.sum(), atol=1e-7)
    np.testing.assert_array_equal(model.predict(NEW), model.predict_proba(NEW).argmax(axis=1))


def test_the_hinge_has_probabilities_only_by_calibration():
    assert not hasattr(cs.ConvexSVC(), "predict_proba")
    ours, theirs = (
        CalibratedClassifierCV(m, cv=2).fit(X, Y) for m in (cs.ConvexSVC(), SVC(tol=1e-10))
    )
    np.testing.assert_allclose(ours.predict_proba(NEW), theirs.predict_proba(NEW), atol=1e-4)


def test_pipelines_searches_pickles_and_memory_maps(tmp_path):
    rows, y = load_iris(return_X_y=True, as_frame=True)
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), m), {f"{type(m).__name__.lower()}__C": [0.1, 3]}, cv=3
        ).fit(rows, y)
        for m in (cs.ConvexSVC(), SVC(tol=1e-10))
    )
    assert (ours.cv_results_["mean_test_score"] == theirs.cv_results_["mean_test_score"]).all()
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(ours)).predict(rows), theirs.predict(rows)
    )
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = cs.ConvexSVC().fit(mapped.astype(float), Y).decision_function(NEW)
    np.testing.assert_allclose(
        cs.ConvexSVC().fit(mapped, Y).decision_function(NEW), expected, atol=1e-12
    )


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_give_the_same_bits(backend):
    rows, y = make_blobs(900, 4, centers=4, cluster_std=3, random_state=0)
    with joblib.parallel_config(backend=backend):
        model = cs.ConvexSVC(n_jobs=2).fit(rows, y)
    np.testing.assert_array_equal(model.dual_coef_, cs.ConvexSVC(n_jobs=1).fit(rows, y).dual_coef_)


@pytest.mark.parametrize("kind", [cs.ConvexSVC, cs.SoftmaxClassifier])
@pytest.mark.parametrize(
    ("limit", "status"),
    [({"max_iter": 1}, "iteration_limit"), ({"time_limit": 1e-9}, "time_limit")],
)
def test_a_limit_gives_one_warning_that_either_filter_catches(kind, limit, status):
    with pytest.warns(cs.ConvergenceWarning, match=status) as caught:
        model = kind(**limit).fit(X, Y)
    assert [
        (issubclass(w.category, exceptions.ConvergenceWarning), w.filename) for w in caught
    ] == [(True, __file__)]
    assert model.status_ == status
    assert len(model.predict(NEW)) == len(NEW)


@pytest.mark.parametrize("kind", [cs.ConvexSVC, cs.SoftmaxClassifier])
def test_a_warm_start_saves_steps_and_survives_other_data(kind):
    model = kind(warm_start=True).fit(X, Y)
    cold = np.sum(model.n_iter_)
    assert np.sum(model.fit(X, Y).n_iter_) < cold / 3
    for rows, y in [(X[:90], Y[:90]), (X[:, :2], Y % 3), (X[::-1, :2], Y % 3)]:
        expected = kind().fit(rows, y).decision_function(rows)
        np.testing.assert_allclose(model.fit(rows, y).decision_function(rows), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("model", "y", "shown"),
    [
        (cs.ConvexSVC(), Y, "6/6"),
        (cs.ConvexSVC(), Y % 2, "gap"),
        (cs.SoftmaxClassifier(), Y, "gap"),
        (cs.ConvexSVCCV(Cs=2, gammas=2, cv=2), Y % 2, "8/8"),
    ],
)
def test_progress_is_shown_on_request(model, y, shown, capsys):
    clone(model).fit(X, y)
    assert capsys.readouterr() == ("", "")
    clone(model).set_params(verbose=1).fit(X, y)
    assert shown in capsys.readouterr().err


def test_forms_solvers_and_penalties_reach_every_pair():
    model = cs.ConvexSVC(kernel="linear", form="slack", solver="osqp", fit_intercept=False).fit(
        X, Y
    )
    assert {(each.raw.form, each.raw.solver, each.b) for each in model.solutions_} == {
        ("slack", "osqp", 0)
    }
    model = cs.ConvexSVC(kernel="linear", penalty="l1").fit([[2, 1], [-2, -1]], [1, 0])
    np.testing.assert_allclose(model.coef_, [[0.5, 0]], atol=1e-9)
    model = cs.ConvexSVC(kernel="linear", penalty=None, loss="squared").fit(X, Y)
    rows = np.column_stack([X, np.ones(len(X))])[Y < 2]
    np.testing.assert_allclose(
        model.coef_[0], np.linalg.lstsq(rows, 1 - 2 * Y[Y < 2])[0][:3], atol=1e-9
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "sigmoid"}, "not convex"),
        ({"kernel": "RBF"}, "Unknown kernel"),
        ({"gamma": "large"}, "gamma must be"),
        ({"kernel": "linear", "gamma": -1}, "gamma must be"),
        ({"gamma": -1}, "gamma must be"),
        ({"kernel": cs.RBF(1), "gamma": 2}, "own settings"),
        ({"kernel": cs.Polynomial(2), "degree": 4}, "own settings"),
        ({"C": 0}, "C must be positive"),
        ({"C": np.inf, "loss": "logistic"}, "hard margin"),
        ({"kernel": "linear", "penalty": None, "C": 5}, "no C"),
        ({"penalty": "l1"}, "linear kernel"),
        ({"probability": "yes"}, "probability must be"),
        ({"constraints": []}, "must be a function"),
        ({"break_ties": True, "decision_function_shape": "ovo"}, "break_ties"),
        ({"multi_class": "ovr", "decision_function_shape": "ovo"}, "no pairs"),
        ({"multi_class": "all"}, "multi_class must be"),
        ({"class_weight": {0: -1}}, "negative"),
        ({"class_weight": [1, 2]}, "class_weight must be"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "only one class"),
        ({"max_iter": 0}, "max_iter"),
        ({"cache_size": 0}, "cache_size"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"tol": 2}, "tol"),
        ({"warm_start": True, "solver": "osqp"}, "warm_start"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.ConvexSVC(**options).fit(X, Y)


@pytest.mark.parametrize("kind", [cs.ConvexSVC, cs.SoftmaxClassifier])
def test_a_fit_that_fails_leaves_the_last_model_whole(kind):
    model = kind().fit(X, Y)
    expected = model.predict(NEW)
    with pytest.raises(cs.InputError):
        model.set_params(C=-1).fit(X[:, :2], Y)
    np.testing.assert_array_equal(model.predict(NEW), expected)


def test_a_kernel_function_is_never_called_by_two_threads_at_once():
    busy = threading.Lock()

    def kernel(A, B):
        assert busy.acquire(blocking=False)
        time.sleep(0.001)
        busy.release()
        return A @ B.T

    assert cs.ConvexSVC(kernel=kernel, n_jobs=2).fit(X, Y).status_ == "optimal"


def test_log_probabilities_do_not_underflow():
    model = cs.ConvexSVC(kernel="linear", loss="logistic", multi_class="ovr").fit(X, Y)
    scores = np.minimum(model.decision_function(1e5 * NEW[:1]), 0)
    assert model.predict_log_proba(1e5 * NEW[:1]).min() == pytest.approx(scores.min(), abs=2)


@pytest.mark.parametrize(("multi_class", "largest"), [("ovo", 0.5), ("ovr", 0.25)])
def test_a_nu_that_is_too_large_is_told_one_that_suits_every_class(multi_class, largest):
    # The first problem allows ν = 1 or ½. The classes of 2 and 6 rows, or 2 of 16, allow less.
    labels = np.repeat([0, 1, 2, 3], [4, 4, 2, 6])
    rows = np.arange(16.0)[:, None]
    with pytest.raises(cs.InputError, match=f"too large.*at most {largest},"):
        cs.ConvexNuSVC(nu=0.9, multi_class=multi_class).fit(rows, labels)
    model = cs.ConvexNuSVC(nu=largest, gamma=1, multi_class=multi_class).fit(rows, labels)
    assert model.status_ == "optimal"
