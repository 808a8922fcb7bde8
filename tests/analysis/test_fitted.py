"""`leave_one_out`, `path` and `influence` on fitted estimators, and on regression."""

import pickle

import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline

import convexsvm as cs

X, Y = make_blobs(36, 2, centers=3, cluster_std=1.0, center_box=(-2, 2), random_state=3)
NAMES = np.array(["a", "b", "c"])[Y]
Z = np.sin(X[:, 0]) + 0.2 * np.random.default_rng(0).normal(size=36)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SVR", {"C": 3, "epsilon": 0.25, "gamma": 0.5}),
        ("SVR", {"C": 3, "kernel": "linear"}),
        ("NuSVR", {"C": 3, "nu": 0.4, "gamma": 0.5}),
    ],
)
def test_leaving_out_a_regressions_rows_equals_brute_force(name, options):
    model = getattr(cs, f"Convex{name}")(**options).fit(X, Z)
    expected = cross_val_predict(getattr(svm, name)(tol=1e-10, **options), X, Z, cv=LeaveOneOut())
    for given in model, model.solutions_[0].problem:
        result = cs.leave_one_out(given)
        assert result.certified
        np.testing.assert_allclose(result.predictions, expected, atol=1e-4)
        assert result.error == pytest.approx(np.sqrt(np.mean((expected - Z) ** 2)), abs=1e-5)
        assert (len(result.refitted) < len(Z)) == (name == "SVR")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (cs.ConvexSVC(C=3, gamma=0.5), svm.SVC(C=3, gamma=0.5, tol=1e-9)),
        (cs.ConvexSVC(C=np.inf, gamma=2), svm.SVC(C=1e9, gamma=2, tol=1e-9)),
        (cs.ConvexLinearSVC(), svm.LinearSVC(tol=1e-9)),
    ],
    ids=["pairs", "hard", "against the rest"],
)
def test_leaving_out_rows_of_several_classes_equals_brute_force(ours, theirs):
    result = cs.leave_one_out(ours.fit(X, NAMES))
    expected = cross_val_predict(theirs, X, NAMES, cv=LeaveOneOut())
    np.testing.assert_array_equal(result.predictions, expected)
    assert result.error == pytest.approx(np.mean(expected != NAMES))
    assert (result.predictions == NAMES)[result.margins > 0].all()


@pytest.mark.parametrize("tube", [{"epsilon": 0.2}, {"nu": 0.4}], ids=str)
@pytest.mark.parametrize("kernel", [cs.Linear(), cs.RBF(0.5)], ids=str)
def test_a_regressions_path_matches_separate_programs(tube, kernel):
    path = cs.path(cs.RegressionSVM(X, Z, kernel=kernel, **tube), lams=[0.01, 0.1, 0.001])
    assert (path.status, path.lams.tolist()) == ("complete", [0.01, 0.1, 0.001])
    for lam, objective in zip(path.lams, path.objectives, strict=True):
        problem = cs.RegressionSVM(X, Z, kernel=kernel, lam=lam, **tube)
        assert objective == pytest.approx(cs.solve(problem, solver="clarabel").objective, rel=1e-8)


def test_a_regressions_default_grid_follows_the_units_of_its_values():
    low, high = (
        cs.path(cs.ConvexSVR(kernel="linear", epsilon=0.1 * unit).fit(X, unit * Z))
        for unit in (1, 1e4)
    )
    np.testing.assert_allclose(high.Cs, 1e4 * low.Cs)
    assert np.ptp(X @ low.w[0]) < 0.25 * Z.std()
    unpenalised = cs.solve(cs.RegressionSVM(X, Z, penalty=None))
    assert np.maximum(-low[-1].margins, 0).mean() == pytest.approx(unpenalised.objective, 1e-3)
    with pytest.raises(cs.InputError, match="only the hinge"):
        cs.path(low.problem, exact=True)


def test_an_estimators_path_is_that_of_its_problem():
    model = cs.ConvexSVC(kernel="linear").fit([[0], [1], [2], [3]], [0, 1, 0, 1])
    np.testing.assert_allclose(cs.path(model, Cs=[0.1, 1]).w, [[0.2], [2 / 3]])


@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (cs.ConvexSVC(gamma=0.5), svm.SVC(gamma=0.5, decision_function_shape="ovo"), NAMES),
        (cs.ConvexLinearSVC(), svm.LinearSVC(), NAMES),
        (cs.ConvexSVR(gamma=0.5), svm.SVR(gamma=0.5), Z),
    ],
    ids=["pairs", "against the rest", "regression"],
)
def test_an_estimators_influential_rows_are_numbered_as_in_its_fit(ours, theirs, y):
    row = X[:1] + 0.1
    found = cs.influence(ours.fit(X, y), row[0], top=2)

    def score(rows):
        theirs.set_params(tol=1e-10).fit(X[rows], y[rows])
        if found.classes is None:
            return theirs.predict(row)[0]
        if found.classes[0] is None:
            return theirs.decision_function(row)[0, "abc".index(found.classes[1])]
        return -theirs.decision_function(row)[0, ["ab", "ac", "bc"].index("".join(found.classes))]

    everything = np.arange(len(X))
    assert found.score == pytest.approx(score(everything), abs=1e-5)
    assert found.labels == tuple(y[found.rows].tolist())
    assert found.classes is None or ours.predict(row)[0] in found.classes
    without = [score(everything != each) for each in found.rows]
    assert found.score + found.changes == pytest.approx(without, abs=1e-5)


@pytest.mark.parametrize("tool", [cs.leave_one_out, cs.path, lambda m: cs.influence(m, X[0])])
def test_a_model_without_its_problem_is_refused_with_the_reason(tool):
    fitted = cs.ConvexSVC().fit(X, Y == 0)
    for model, message in [
        (cs.ConvexSVC(), "a fitted convexsvm estimator"),
        (make_pipeline(fitted), r"pipeline\[-1\]"),
        (pickle.loads(pickle.dumps(fitted)), "fit it again"),
        (cs.ConvexNuSVC(nu=0.3).fit(X, Y == 0), "SoftSVM"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            tool(model)


@pytest.mark.parametrize("kind", [cs.SoftSVM, cs.RegressionSVM])
def test_a_path_takes_no_steps_once_no_row_feels_its_cost(kind, as_if_large):
    problem = kind(X, Z if kind is cs.RegressionSVM else Y == 0, C=1, kernel=cs.RBF(20))
    path = cs.path(problem, Cs=[0.1, 100, 1000])
    assert (path.status, path[2].raw.iterations) == ("complete", 0)
    for solution in path:
        alone = cs.solve(solution.problem, solver="clarabel")
        assert solution.objective == pytest.approx(alone.objective, rel=1e-8)
