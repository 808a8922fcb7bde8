"""Saving and exporting regression, one-class and ν models, and kernel models with constraints."""

import ctypes
import json
import zipfile

import numpy as np
import pytest
from family_cases import make_case
from helpers import ROOT
from libsvm import svm, svmutil
from scipy import sparse

import convexsvm as cs

KINDS = ["regression", "nu regression", "nu", "one class"]
SVM_TYPES = {"nu": "nu_svc", "one class": "one_class", "regression": "epsilon_svr"}
SVM_TYPES |= {"nu regression": "nu_svr", "soft": "c_svc"}
CASES = [
    *((kind, kernel, "none") for kind in KINDS for kernel in ("linear", "rbf")),
    ("squared nu regression", "sparse", "none"),
    ("one class", "precomputed", "none"),
    ("soft", "rbf", "floor"),
    ("regression", "polynomial", "fair"),
    ("regression", "precomputed", "floor"),
    ("nu", "rbf", "equal"),
    ("one class", "rbf", "monotone"),
]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) + 2
Z = X[:, 0] - X[:, 1] ** 2 / 4 + 0.3 * RNG.normal(size=60)
HALVES = (np.median(Z) < Z).astype(int)
THIRDS = np.digitize(Z, np.quantile(Z, [1 / 3, 2 / 3]))
NEW = RNG.normal(size=(25, 3)) + 2


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model"


def solved(kind, kernel, limit):
    case = make_case(kind, kernel, limit, seed=1, solve=False)
    return cs.solve(case.problem), case.rows


def in_libsvm(model, rows, precomputed=False):
    """LIBSVM's own predictions and scores, from its model or from a file's."""
    model = svmutil.svm_load_model(str(model)) if hasattr(model, "exists") else model
    rows = rows.toarray() if sparse.issparse(rows) else rows
    # The library is called directly, since svm_predict overruns its buffer on a multi-class nu_svc.
    n_classes = model.get_nr_class()
    buffer = (ctypes.c_double * (n_classes * (n_classes - 1) // 2))()
    predictions, scores = [], []
    for row in rows.tolist():
        entries = ({0: 0} if precomputed else {}) | dict(enumerate(row, 1))
        nodes = svm.gen_svm_nodearray(entries, isKernel=precomputed)[0]
        predictions.append(svm.libsvm.svm_predict_values(model, nodes, buffer))
        scores.append(list(buffer))
    return np.array(predictions), np.squeeze(scores)


@pytest.mark.parametrize(("kind", "kernel", "limit"), CASES)
def test_a_loaded_solution_is_the_same_model(kind, kernel, limit, file):
    solution, rows = solved(kind, kernel, limit)
    cs.save(solution, file)
    cs.save(cs.load(file), file)
    loaded = cs.load(file)
    for method in ("decision_function", "predict"):
        before, after = getattr(solution, method)(rows), getattr(loaded, method)(rows)
        np.testing.assert_array_equal(after, before, strict=True)
    assert (loaded.status, loaded.certificate) == ("optimal", solution.certificate)
    assert loaded._repr_html_() == solution._repr_html_()
    fields = "alpha coefficients offset b rho epsilon classes constraint_multipliers"
    for field in fields.split():
        np.testing.assert_equal(getattr(loaded, field, None), getattr(solution, field, None))
    np.testing.assert_array_equal(loaded.support.violators, solution.support.violators)


@pytest.mark.parametrize(
    ("name", "rows", "scores", "fields"),
    [
        # x = (0, 1, 2), z = (0, 1, 3) and ε = ½: the flattest line in the tube is x + ½.
        ("regression", [0, 4], [0.5, 4.5], {"epsilon": 0.5}),
        # x = (0, 1), z = (0, 4), C = 1 and ν = ½: w minimises w²/2 + ε, where ε = (4 − w)/2.
        ("nu-regression", [0, 1], [1.75, 2.25], {"epsilon": 1.75}),
        # x = (1, 2, 3) and ν = ½: w = ⅔·1 + ⅓·2, and the row at 2 is on the boundary.
        ("one-class", [0, 5], [-8 / 3, 4], {"rho": 8 / 3, "classes": [-1, 1]}),
        # x = (0, 1, 3, 4) and ν = ¾: w = ¼(3 − 1) + ⅛(4 − 0), with the outer rows on the margins.
        ("nu", [0, 3], [-2, 1], {"rho": 2}),
        # x = (−1, 1), hard, with the kernel xx′ and f(3) ≥ 9: w − b = 1 and 3w + b = 9.
        ("anchors", [0, 3], [1.5, 9], {"coefficients": [-5 / 8, 0, 5 / 8]}),
        # X = I₃ with a class each and no intercept: W = I − ⅓.
        ("crammer-singer", np.eye(3), np.eye(3) - 1 / 3, {"b": [0, 0, 0]}),
    ],
)
def test_format_2_opens(name, rows, scores, fields):
    model = cs.load(ROOT / "tests" / "format-2" / f"{name}.svm")
    np.testing.assert_allclose(model.decision_function(rows), scores, atol=1e-9)
    assert model.certificate.proves(1e-9)
    for field, value in fields.items():
        np.testing.assert_allclose(getattr(model, field), value, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"svm_type": "other"}, "kind of problem"),
        ({"rho": None}, "rho does not fit"),
        ({"libsvm_factor": -1}, "libsvm_factor"),
        ({"n_anchors": 10**15}, "claims"),
        ({"svm_type": "nu_svr", "rho": None, "epsilon": 1.0}, "classes differ"),
    ],
)
def test_fields_that_contradict_each_other_are_refused(change, message, file):
    with zipfile.ZipFile(ROOT / "tests" / "format-2" / "nu.svm") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    header["model"]["solutions"]["each"][0] |= change
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    with pytest.raises(cs.InputError, match=message):
        cs.load(file)


@pytest.mark.parametrize(("kind", "kernel", "limit"), CASES)
def test_libsvm_scores_a_loaded_solution_on_its_own_scale(kind, kernel, limit, file):
    solution, rows = solved(kind, kernel, limit)
    scale = 1 / solution.rho if kind == "nu" else 1
    if kind == "one class":
        scale = solution.problem.nu * solution.problem.sample_weight.sum()
    cs.save(solution, file)
    cs.export_libsvm(cs.load(file), file)
    assert file.read_text().startswith(f"svm_type {SVM_TYPES[kind.removeprefix('squared ')]}\n")
    predictions, scores = in_libsvm(file, rows, kernel == "precomputed")
    np.testing.assert_allclose(scores, scale * solution.decision_function(rows), atol=1e-10)
    clear = np.abs(scores) > 1e-9
    np.testing.assert_allclose(predictions[clear], solution.predict(rows)[clear], atol=1e-10)


TRAINED = {
    "-s 0 -c 2": (HALVES, lambda k: cs.solve(cs.SoftSVM(X, HALVES, C=2, kernel=k))),
    "-s 1 -n 0.6": (HALVES, lambda k: cs.solve(cs.NuSVM(X, HALVES, nu=0.6, kernel=k))),
    "-s 2 -n 0.31": (Z, lambda k: cs.solve(cs.OneClass(X, nu=0.31, kernel=k))),
    "-s 3 -c 2 -p 0.2": (Z, lambda k: cs.solve(cs.RegressionSVM(X, Z, C=2, epsilon=0.2, kernel=k))),
    "-s 4 -c 2 -n 0.41": (Z, lambda k: cs.solve(cs.RegressionSVM(X, Z, C=2, nu=0.41, kernel=k))),
}


@pytest.mark.parametrize(("flags", "kernel"), [("-t 0", "linear"), ("-t 2 -g 0.5", cs.RBF(0.5))])
@pytest.mark.parametrize("name", TRAINED)
def test_an_exported_model_is_the_one_that_libsvm_trains(name, flags, kernel, file):
    y, train = TRAINED[name]
    order = np.argsort(y if len(set(y)) > 2 else -y, kind="stable")  # LIBSVM's order of classes.
    theirs = svmutil.svm_train(y[order].tolist(), X[order].tolist(), f"{name} {flags} -e 1e-9 -q")
    cs.export_libsvm(train(kernel), file)
    assert svmutil.svm_load_model(str(file)).get_svm_type() == theirs.get_svm_type()
    for ours, expected in zip(in_libsvm(file, NEW), in_libsvm(theirs, NEW), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)  # LIBSVM's kernel is in float32.


def low_at_first(v):
    return [v.f(NEW[:3]) <= -0.25]


ESTIMATORS = {
    "nu pairs": lambda: cs.ConvexNuSVC(nu=0.6).fit(X, THIRDS),
    "linear nu pairs": lambda: cs.ConvexNuSVC(nu=0.7, kernel="linear").fit(X, THIRDS),
    "constrained pairs": lambda: cs.ConvexSVC(constraints=low_at_first).fit(X, THIRDS),
    "constrained": lambda: cs.ConvexSVC(constraints=low_at_first).fit(X, HALVES),
    "one class": lambda: cs.ConvexOneClassSVM(nu=0.2).fit(X),
    "regression": lambda: cs.ConvexSVR(kernel="poly", degree=2).fit(X, Z),
    "nu regression": lambda: cs.ConvexNuSVR(constraints=low_at_first).fit(X, Z),
    "linear regression": lambda: cs.ConvexLinearSVR(intercept_scaling=3).fit(X, Z),
    "linear": lambda: cs.ConvexLinearSVC().fit(X, HALVES),
    "joint": lambda: cs.ConvexLinearSVC(multi_class="crammer_singer").fit(X, HALVES),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_libsvm_predicts_as_a_loaded_estimator_does(name, file):
    model = ESTIMATORS[name]()
    cs.save(model, file)
    labels = cs.export_libsvm(cs.load(file), file)
    assert list(labels) == list(getattr(model, "classes_", []))
    assert file.read_text().startswith("svm_type nu_") == ("nu" in name.split())
    if "pairs" in name:
        model.set_params(decision_function_shape="ovo")
    predictions, scores = in_libsvm(file, NEW)
    np.testing.assert_allclose(predictions, model.predict(NEW), atol=1e-9)
    np.testing.assert_allclose(
        scores, getattr(model, "decision_function", model.predict)(NEW), atol=1e-9
    )


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("nu", [0.001, 0.1, 0.5])
def test_libsvm_counts_rows_on_a_one_class_boundary_as_inliers(nu, kernel, file):
    rows = np.random.default_rng(1).normal(size=(500, 4)) + 3
    model = cs.ConvexOneClassSVM(nu=nu, kernel=kernel).fit(rows)
    cs.export_libsvm(model, file)
    predictions, _ = in_libsvm(file, rows)
    assert (predictions < 0).sum() <= nu * len(rows)  # ν bounds the share of outliers.
    np.testing.assert_array_equal(predictions, model.predict(rows))

    solution = cs.solve(cs.OneClass(rows, nu=nu, kernel=model.solutions_[0].problem.kernel))
    cs.save(solution, file)
    loaded = cs.load(file)
    cs.export_libsvm(loaded, file)
    for given in (solution.predict(rows), loaded.predict(rows), in_libsvm(file, rows)[0]):
        np.testing.assert_array_equal(given, predictions)
    assert not solution.decision_function(rows[solution.support.on_margin]).any()


@pytest.mark.parametrize("y", [HALVES, THIRDS], ids=["two", "three"])
def test_libsvm_gives_the_same_probabilities(y, file):
    model = cs.ConvexSVC(probability=True).fit(X, y)
    cs.export_libsvm(model, file)
    theirs = svmutil.svm_load_model(str(file))
    given = np.array(svmutil.svm_predict([], NEW.tolist(), theirs, "-b 1 -q")[2])
    # LIBSVM couples by an iteration, which stops at a residual of 0.005 / classes.
    np.testing.assert_allclose(
        given[:, np.argsort(theirs.get_labels())], model.predict_proba(NEW), atol=0.01
    )


def test_probabilities_from_format_2_are_as_they_were(file):
    rows = [[4.9, 3.0, 1.4, 0.2], [6.1, 2.8, 4.0, 1.3], [6.0, 3.0, 4.8, 1.8]]
    expected = [  # As the release that wrote the file gave them.
        [0.9470108263542818, 0.048233070785439335, 0.004756102860278858],
        [0.037049044918820134, 0.8622164323129803, 0.10073452276819957],
        [0.031964271583588034, 0.7948980905083206, 0.17313763790809136],
    ]
    model = cs.load(ROOT / "tests" / "format-2" / "calibrated.svm")
    cs.save(model, file)
    for each in (model, cs.load(file)):
        np.testing.assert_allclose(each.predict_proba(rows), expected, rtol=1e-12)


def test_libsvm_has_no_score_for_each_class(file):
    with pytest.raises(cs.InputError, match="a score for each class"):
        cs.export_libsvm(cs.ConvexLinearSVC().fit(X, THIRDS), file)
