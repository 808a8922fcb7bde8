"""`ConvexGridSearchCV` against `GridSearchCV`, over scikit-learn's estimators and over ours."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import model_selection as selection
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler, TargetEncoder

import convexsvm as cs
from convexsvm.estimators import trials
from convexsvm.pipeline import small

X, Y = make_blobs(72, 3, centers=3, cluster_std=1.2, center_box=(-2, 2), random_state=3)
Z = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.2 * np.random.default_rng(0).normal(size=72)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, 72)
GROUPS = np.arange(72) % 4
CS = [20, 0.7, 3]
# Unlike accuracy, this changes with every digit of the model.
SIGNED = make_scorer(
    lambda y, f, sample_weight=None: np.average(
        np.cos(np.arange(len(y))) * (f if f.ndim == 1 else f[np.arange(len(y)), y]),
        weights=sample_weight,
    ),
    response_method="decision_function",
)


@pytest.fixture
def all_shared(monkeypatch):
    """No fit but the last may be made on its own."""
    monkeypatch.delattr(trials.Trials, "_fit_and_score")


def assert_alike(ours, theirs, atol=1e-7):
    assert ours.cv_results_.keys() == theirs.cv_results_.keys() | {"certified"}
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for name, expected in theirs.cv_results_.items():
        if re.match("(split.*|mean|std)_(test|train)", name):
            np.testing.assert_allclose(ours.cv_results_[name], expected, atol=atol, err_msg=name)
    public = {name for name in vars(theirs) if not name.startswith("_")}
    assert {name for name in vars(ours) if not name.startswith("_")} == public
    assert getattr(ours, "best_params_", None) == getattr(theirs, "best_params_", None)


def both(estimator, grid, *data, options=(), atol=1e-7, **params):
    ours, theirs = (
        kind(estimator, grid, **{"cv": 2} | dict(options)).fit(*data, **params)
        for kind in (cs.ConvexGridSearchCV, selection.GridSearchCV)
    )
    assert_alike(ours, theirs, atol)
    return ours, theirs


@pytest.mark.parametrize("scaled", [False, True], ids=["alone", "scaled"])
@pytest.mark.parametrize(
    ("name", "grid", "y", "scoring"),
    [
        ("SVC", {"C": CS, "gamma": [0.3, "scale"]}, Y, SIGNED),
        ("SVC", {"C": CS, "kernel": ["linear"], "class_weight": [None, "balanced"]}, Y % 2, SIGNED),
        ("NuSVC", {"nu": [0.6, 0.45], "gamma": [0.3]}, Y, SIGNED),
        ("SVR", {"C": CS, "epsilon": [0.1, 0.3], "gamma": [0.3]}, Z, None),
        ("NuSVR", {"C": CS[1:], "nu": [0.31, 0.62], "gamma": [0.3]}, Z, None),
        ("LinearSVC", {"C": CS, "class_weight": [{0: 2}]}, Y, SIGNED),
        ("LinearSVR", {"C": CS[1:], "loss": ["squared_epsilon_insensitive"]}, Z, None),
        ("OneClassSVM", {"nu": [0.21, 0.52], "gamma": [0.3]}, Y, SIGNED),
    ],
)
def test_every_estimator_scores_as_its_namesake(name, grid, y, scoring, scaled, all_shared):
    models = getattr(cs, f"Convex{name}")(), getattr(svm, name)(tol=1e-10, max_iter=10**7)
    if scaled:
        models = [Pipeline([("scale", StandardScaler()), ("m", model)]) for model in models]
        grid = {f"m__{key}": values for key, values in grid.items()}
    options = {"cv": 2, "scoring": scoring, "return_train_score": True}
    ours = cs.ConvexGridSearchCV(models[0], grid, **options).fit(X, y)
    theirs = selection.GridSearchCV(models[1], grid, **options).fit(X, y)
    assert_alike(ours, theirs, atol=1e-4)
    assert ours.cv_results_["certified"].all()
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "y", "names"),
    [
        (cs.ConvexSVC(gamma=1), np.array(list("abc"))[Y], ["accuracy", "balanced_accuracy"]),
        (cs.ConvexSVC(gamma=1), Y == 1, ["f1", "roc_auc", "accuracy"]),
        (cs.ConvexSVC(loss="logistic"), Y, ["neg_log_loss"]),
        (cs.ConvexSVR(), Z, ["r2", "neg_mean_squared_error", "neg_root_mean_squared_error"]),
        (cs.ConvexSVR(), Z, ["neg_mean_absolute_error"]),
    ],
)
def test_several_metrics_with_weights(model, y, names, all_shared):
    options = {"scoring": names, "refit": names[0]}
    ours, _ = both(model, {"C": CS}, X, y, options=options, sample_weight=WEIGHTS)
    assert list(ours.scorer_) == names


@pytest.mark.parametrize(
    "cv",
    [
        selection.GroupKFold(3),
        selection.TimeSeriesSplit(3),
        selection.ShuffleSplit(2, train_size=0.3, test_size=0.2, random_state=0),
        [(np.arange(90) % 50, np.arange(50, 72)), (np.flatnonzero(Y < 2), np.arange(40))],
    ],
    ids=["groups", "time", "few", "repeats and a missing class"],
)
def test_any_splitter(cv, all_shared):
    groups = {"groups": GROUPS} if isinstance(cv, selection.GroupKFold) else {}
    both(cs.ConvexSVC(gamma=0.3), {"C": CS}, sparse.csr_array(X), Y, options={"cv": cv}, **groups)


@pytest.mark.parametrize("gamma", [0.3, "scale"])
def test_leaving_one_out(gamma, all_shared):
    options = {"cv": selection.LeaveOneOut(), "scoring": "neg_mean_squared_error"}
    both(cs.ConvexSVR(gamma=gamma, epsilon=0.4), {"C": CS[:2]}, X[:16], Z[:16], options=options)


def test_kernels_as_matrices_and_objects_and_hard_margins(all_shared):
    options = {"scoring": SIGNED}
    both(cs.ConvexSVC(kernel="precomputed"), {"C": CS}, rbf_kernel(X), Y, options=options)
    grid = {"kernel__gamma": [1, 2], "C": [1, np.inf]}
    both(cs.ConvexSVC(kernel=cs.RBF(1)), grid, X, Y, options=options)


class Counted(StandardScaler):
    fits = []  # noqa: RUF012

    def fit(self, X, y=None, sample_weight=None):
        self.fits.append(len(X))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("scoring", [None, lambda model, X, y: model[-1].n_support_.sum()])
def test_the_preprocessing_is_fitted_once_for_each_split_and_setting(scoring):
    pipeline = Pipeline([("scale", Counted()), ("svc", cs.ConvexSVC())])
    grid = {"scale__with_std": [True, False], "svc__C": CS, "svc__gamma": [0.1, 1]}
    Counted.fits.clear()
    ours = cs.ConvexGridSearchCV(pipeline, grid, cv=2, scoring=scoring).fit(X, Y)
    assert Counted.fits == [36] * 4 + [72]
    assert_alike(ours, selection.GridSearchCV(pipeline, grid, cv=2, scoring=scoring).fit(X, Y))


def test_features_that_are_selected_from_noise_score_as_chance():
    generator = np.random.default_rng(0)
    noise, y = generator.normal(size=(60, 2000)), np.arange(60) % 2
    pipeline = make_pipeline(SelectKBest(k=10), cs.ConvexSVC())
    ours, _ = both(pipeline, {"convexsvc__C": CS}, noise, y, options={"cv": 5})
    leaky = cs.ConvexSVCCV(Cs=CS, gammas=1).fit(SelectKBest(k=10).fit_transform(noise, y), y)
    assert ours.best_score_ < 0.65 < 0.8 < leaky.best_score_


def test_steps_as_parameters_and_estimators_that_are_not_ours():
    pipeline = Pipeline([("first", PCA(2)), ("last", cs.ConvexSVC())])
    grid = [
        {"first": ["passthrough", MinMaxScaler()], "last__C": CS[:2]},
        {"last": [LogisticRegression(), cs.ConvexLinearSVC()], "last__C": CS[:2]},
        {"last": [cs.ConvexLinearSVC(multi_class="crammer_singer"), cs.SoftmaxClassifier()]},
    ]
    ours, _ = both(pipeline, grid, X, Y, options={"scoring": SIGNED}, atol=1e-6)
    assert ours.cv_results_["certified"].tolist() == [True] * 4 + [False] * 2 + [True] * 4
    assert not hasattr(grid[0]["first"][1], "scale_")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_table_whose_encoder_gives_other_values_in_the_fit(all_shared):
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.array(list("pqrs"))[(Y + GROUPS // 3) % 4]})
    encoder = TargetEncoder(shuffle=False, cv=2)
    encode = make_column_transformer((encoder, ["kind"]), remainder="passthrough")
    pipeline = make_pipeline(encode, cs.ConvexSVR()).set_output(transform="pandas")
    options = {"return_train_score": True}
    ours, _ = both(pipeline, {"convexsvr__C": CS}, frame, pd.Series(Z), options=options)
    assert ours.feature_names_in_.tolist() == ["x", "kind"]
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(ours)).predict(frame), ours.predict(frame)
    )


def test_texts(all_shared):
    texts = [f"w{a:.0f} v{b:.0f} u{c:.0f}" for a, b, c in X + 9]
    pipeline = make_pipeline(TfidfVectorizer(), cs.ConvexLinearSVC())
    both(pipeline, {"convexlinearsvc__C": CS}, texts, Y.tolist(), options={"scoring": SIGNED})


def test_weights_for_a_step_by_its_name(all_shared):
    pipeline = make_pipeline(StandardScaler(), cs.ConvexSVR())
    both(pipeline, {"convexsvr__C": CS}, X, Z, convexsvr__sample_weight=WEIGHTS)


@pytest.mark.parametrize("several", [False, True])
def test_metadata_routing(several, all_shared):
    with sklearn.config_context(enable_metadata_routing=True):
        scale = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scale, cs.ConvexSVC().set_fit_request(sample_weight="fitted"))
        scorers = {
            name: make_scorer(accuracy_score).set_score_request(sample_weight=request)
            for name, request in [("weighted", "scored"), ("plain", False)]
        }
        options = {"cv": selection.GroupKFold(2), "scoring": scorers["weighted"]}
        options |= {"scoring": scorers, "refit": False} if several else {}
        metadata = {"groups": GROUPS, "fitted": WEIGHTS**4, "scored": WEIGHTS[::-1]}
        both(pipeline, {"convexsvc__C": CS}, X, Y, options=options, **metadata)


def test_probabilities_and_constraints_are_those_of_each_splits_own_fit():
    both(cs.ConvexSVC(probability=True), {"C": CS}, X, Y, options={"scoring": "neg_log_loss"})
    model = cs.ConvexSVR(kernel="linear", constraints=lambda v: [v.w <= 0.1])
    both(make_pipeline(StandardScaler(), model), {"convexsvr__C": CS[:2]}, X, Z)


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize("grid", [{"nu": [0.5, 0.9]}, {"nu": [0.5, "half"]}, {"tol": [-1, 1e-9]}])
def test_a_candidate_that_cannot_be_fitted_gets_the_error_score(grid):
    with pytest.warns(FitFailedWarning, match="2 fits failed out of a total of 4"):
        both(cs.ConvexNuSVC(), grid, X, Y == 0)
    with pytest.raises(cs.InputError, match=r"nu|tol"):
        cs.ConvexGridSearchCV(cs.ConvexNuSVC(), grid, error_score="raise").fit(X, Y == 0)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"c": [1]}, {}, "Invalid parameter 'c'"),
        ({"C": 1}, {}, "needs to be a list"),
        ([], {}, "No fits"),
        ({"C": [-1]}, {}, "All the 5 fits failed"),
        ({"C": [1]}, {"scoring": ["accuracy", "f1_macro"]}, "refit must be set"),
    ],
)
def test_bad_arguments_are_named(grid, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cs.ConvexGridSearchCV(cs.ConvexSVC(), grid, **options).fit(X, Y)


def test_uncertified_scores_are_marked_with_one_warning():
    search = cs.ConvexGridSearchCV(cs.ConvexSVC(), {"max_iter": [2, -1]}, refit=False)
    with pytest.warns(cs.ConvergenceWarning, match="not certified") as caught:
        search.fit(X, Y)
    assert (search.cv_results_["certified"].tolist(), len(caught)) == ([False, True], 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (cs.ConvexLinearSVC(), {"C": CS}),
        (cs.ConvexSVC(max_iter=3), {"C": CS}),
        (cs.ConvexSVC(), {"warm_start": [False, "yes"]}),
    ],
)
def test_a_fit_that_fails_or_stops_early_does_so_as_it_would_alone(model, grid):
    splits = [(np.flatnonzero(Y == 1), np.arange(72)), (np.arange(50), np.arange(50, 72))]
    options = {"cv": splits, "scoring": SIGNED, "error_score": -1, "refit": False}
    ours = cs.ConvexGridSearchCV(model, grid, **options).fit(X, Y)
    assert (ours.cv_results_["split0_test_score"] == -1).all()
    assert_alike(ours, selection.GridSearchCV(model, grid, **options).fit(X, Y))


def test_the_bar_counts_every_fit(capsys):
    cs.ConvexGridSearchCV(cs.ConvexSVC(), {"C": CS, "gamma": [1, "scale"]}, verbose=1).fit(X, Y)
    assert "30/30" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_change_no_score(backend):
    import joblib

    pipeline = make_pipeline(StandardScaler(), cs.ConvexSVR())
    grid = {"convexsvr__C": CS, "convexsvr__gamma": [0.1, 1]}
    with joblib.parallel_config(backend=backend):
        shared = cs.ConvexGridSearchCV(pipeline, grid, n_jobs=2).fit(X, Z)
    assert_alike(shared, selection.GridSearchCV(pipeline, grid).fit(X, Z))


def test_each_split_gets_its_own_rows_of_the_constraints_data():
    def equal_means(v):
        sizes.append(len(v.data))
        return [(v.data / v.data.sum() - ~v.data / (~v.data).sum()) @ v.scores == 0]

    sizes, sex, y = [], X[:, 0] > np.median(X[:, 0]), Y == 0
    model = cs.ConvexSVC(kernel="linear", constraints=equal_means)
    pipeline = make_pipeline(StandardScaler(), model)
    both(pipeline, {"convexsvc__C": [1]}, X, y, convexsvc__constraint_data=sex)
    assert set(sizes) == {36, 72}
    ours = cs.ConvexSVCCV(Cs=[1], cv=2, kernel="linear", constraints=equal_means, scoring=SIGNED)
    ours.fit(X, y, constraint_data=sex)
    params = {"constraint_data": sex}
    apart = selection.cross_val_score(model, X, y, cv=2, scoring=SIGNED, params=params)
    assert ours.best_score_ == pytest.approx(apart.mean())
    for tool in cs.leave_one_out, lambda fitted: cs.influence(fitted, X[0]):
        with pytest.raises(cs.InputError, match="name the training rows"):
            tool(ours)


@pytest.mark.parametrize(
    ("model", "grid", "y"),
    [
        (cs.ConvexSVC(), {"C": [2]}, Y == 0),
        (cs.ConvexSVC(gamma=0.3), {"C": CS}, Y),
        (cs.ConvexSVR(gamma=3), {"C": CS, "epsilon": [0.1, 0.3]}, Z),
        (cs.ConvexNuSVC(), {"nu": [0.3, 0.5]}, Y == 0),
    ],
)
@pytest.mark.parametrize("width", [40, 3], ids=["stored kernel", "computed kernel"])
def test_large_problems_start_from_each_other_and_score_alike(model, grid, y, width, monkeypatch):
    rows, scoring = np.pad(X, [(0, 0), (0, width - 3)]), None if y is Z else SIGNED
    theirs = selection.GridSearchCV(model, grid, cv=6, scoring=scoring).fit(rows, y)
    monkeypatch.setattr(small, "takes", lambda *_: False)
    ours = cs.ConvexGridSearchCV(model, grid, cv=6, scoring=scoring).fit(rows, y)
    assert_alike(ours, theirs)
    assert ours.cv_results_["certified"].all()


def several(model, rows, y):
    return {"right": model.score(rows, y), "signed": SIGNED(model, rows, y)}


def test_a_function_may_give_several_metrics():
    both(cs.ConvexSVC(), {"C": CS}, X, Y, options={"scoring": several, "refit": "signed"})


def test_the_grid_may_rename_the_last_step():
    pipeline = make_pipeline(StandardScaler(), cs.ConvexSVC())
    both(pipeline, {"steps": [[("a", cs.ConvexSVC())], [("b", cs.ConvexLinearSVC())]]}, X, Y)


def test_r2_of_a_constant_test_set_follows_scikit_learns_rule():
    z, cv = np.where(np.arange(72) < 12, 1.0, Z), [(np.arange(12, 72), np.arange(12))]
    both(cs.ConvexSVR(), {"C": CS}, X, z, options={"cv": cv})
