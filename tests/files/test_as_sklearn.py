"""Models as scikit-learn's own classes: here, without the package, in ONNX and through skops."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import convexsvm as cs

X, CLASS = make_blobs(80, 3, centers=4, center_box=(1, 5), random_state=0)
FOUR, TWO = np.array(list("dacb"))[CLASS], np.where(CLASS < 2, 7, -3)
Z = np.sin(X[:, 0]) + X[:, 1]
NEW = np.random.default_rng(1).normal(3, 1.5, size=(60, 3))
METHODS = ("predict", "decision_function", "score_samples", "predict_proba")


def low_at_first(v):
    return [v.f(NEW[:3]) <= -0.25]


def scaled(model):
    return make_pipeline(StandardScaler(), model)


# The model, its y, and the class that it becomes.
IN_ONNX = {
    "two": (cs.ConvexSVC(), TWO, "SVC"),
    "pairs": (cs.ConvexSVC(C=3), FOUR, "SVC"),
    "calibrated two": (cs.ConvexSVC(probability=True), TWO, "SVC"),
    "calibrated pairs": (cs.ConvexSVC(probability=True), FOUR, "SVC"),
    "linear two": (cs.ConvexSVC(kernel="linear", penalty="l1"), TWO, "SVC"),
    "linear pairs": (cs.ConvexSVC(kernel="linear"), FOUR, "SVC"),
    "polynomial": (cs.ConvexSVC(kernel=cs.Polynomial(2, 0.1, 1)), FOUR, "SVC"),
    "constrained pairs": (cs.ConvexSVC(constraints=low_at_first), FOUR, "SVC"),
    "nu": (cs.ConvexNuSVC(nu=0.6), FOUR, "NuSVC"),
    "regression": (cs.ConvexSVR(constraints=low_at_first), Z, "SVR"),
    "nu regression": (cs.ConvexNuSVR(kernel="linear"), Z, "NuSVR"),
    "one class": (cs.ConvexOneClassSVM(nu=0.2), None, "OneClassSVM"),
    "liblinear": (cs.ConvexLinearSVC(intercept_scaling=np.inf), FOUR, "LinearSVC"),
    "joint": (cs.ConvexLinearSVC(multi_class="crammer_singer"), TWO, "LinearSVC"),
    "liblinear regression": (cs.ConvexLinearSVR(intercept_scaling=3), Z, "LinearSVR"),
    "logistic": (cs.ConvexSVC(kernel="linear", loss="logistic"), TWO, "LogisticRegression"),
    "softmax": (cs.SoftmaxClassifier(), FOUR, "LogisticRegression"),
    "pipeline": (scaled(cs.ConvexSVC()), FOUR, "Pipeline"),
    "our search": (cs.ConvexSVCCV(Cs=2, gammas=2, cv=2), TWO, "SVC"),
}
STORABLE = IN_ONNX | {
    "ties broken": (cs.ConvexSVC(break_ties=True, gamma=5), FOUR, "SVC"),
    "shape of pairs": (cs.ConvexSVC(decision_function_shape="ovo"), FOUR, "SVC"),
    "rest": (cs.ConvexSVC(multi_class="ovr", probability=True), FOUR, "OneVsRestClassifier"),
    "logistic rest": (cs.ConvexLinearSVC(loss="logistic"), FOUR, "OneVsRestClassifier"),
    "logistic kernel": (cs.ConvexSVC(loss="logistic"), TWO, "SVC"),
    "softmax of two": (cs.SoftmaxClassifier(), TWO, "LogisticRegression"),
    "wide tube": (cs.ConvexSVR(epsilon=100), Z, "SVR"),
    "bagging": (BaggingRegressor(cs.ConvexSVR(), 2, random_state=0), Z, "BaggingRegressor"),
}
MODELS = STORABLE | {
    "laplacian": (cs.ConvexSVC(kernel="laplacian"), FOUR, "SVC"),
    "function": (cs.ConvexSVR(kernel=rbf_kernel), Z, "SVR"),
    "calibrator": (CalibratedClassifierCV(cs.ConvexSVC(), cv=2), TWO, "CalibratedClassifierCV"),
    "search": (GridSearchCV(cs.ConvexSVR(), {"C": [1, 2]}, cv=2), Z, "GridSearchCV"),
}


@pytest.fixture(scope="module")
def fitted():
    return {name: model.fit(X, y) for name, (model, y, _) in MODELS.items()}


def answers(model, rows=NEW):
    return {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}


def assert_same(given, expected):
    assert given.keys() == expected.keys()
    for name, values in expected.items():
        if values.dtype.kind != "f":
            np.testing.assert_array_equal(given[name], values)
        else:  # LIBSVM couples by an iteration, which stops at a residual of 0.005 / classes.
            atol = 0.01 if name == "predict_proba" else 1e-9
            np.testing.assert_allclose(given[name], values, rtol=0, atol=atol)


@pytest.mark.parametrize("name", MODELS)
def test_it_predicts_the_same(name, fitted):
    theirs = cs.as_sklearn(fitted[name])
    assert type(theirs).__name__ == MODELS[name][2]
    assert_same(answers(theirs), answers(fitted[name]))


@pytest.mark.slow
def test_it_predicts_where_the_package_cannot_be_imported(fitted, tmp_path):
    models = {name: cs.as_sklearn(model) for name, model in fitted.items()}
    (tmp_path / "models").write_bytes(pickle.dumps((models, NEW, METHODS)))
    script = """
import pickle, sys
sys.modules["convexsvm"] = sys.modules["numba"] = None
models, rows, methods = pickle.load(open("models", "rb"))
given = {k: {f: getattr(m, f)(rows) for f in methods if hasattr(m, f)} for k, m in models.items()}
pickle.dump(given, open("answers", "wb"))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=100)
    given = pickle.loads((tmp_path / "answers").read_bytes())
    for name, model in fitted.items():
        assert_same(given[name], answers(model))


@pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_` was deprecated")  # skl2onnx reads them.
@pytest.mark.parametrize("name", IN_ONNX)
def test_onnxruntime_predicts_the_same(name, fitted):
    import onnxruntime
    import skl2onnx

    model, rows = fitted[name], NEW.astype(np.float32)
    graph = skl2onnx.to_onnx(cs.as_sklearn(model), rows[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    predicted, *more = session.run(None, {"X": rows})
    if MODELS[name][1] is Z:
        np.testing.assert_allclose(predicted.ravel(), model.predict(rows), atol=1e-4)
    else:
        np.testing.assert_array_equal(np.ravel(predicted), model.predict(rows))
    if hasattr(model, "predict_proba"):
        given = pd.DataFrame(more[0])[model.classes_]
        np.testing.assert_allclose(given, model.predict_proba(rows), atol=0.01)


@pytest.mark.parametrize("name", STORABLE)
def test_skops_trusts_it(name, fitted):
    from skops import io

    assert_same(answers(io.loads(io.dumps(cs.as_sklearn(fitted[name])))), answers(fitted[name]))


def shared_letters(A, B):
    return np.array([[len(set(a) & set(b)) for b in B] for a in A], float)


@pytest.mark.parametrize("y", [TWO, FOUR, Z], ids=["two", "four", "values"])
@pytest.mark.parametrize("form", ["sparse", "sparse linear", "frame", "matrix", "words"])
def test_every_form_of_rows(form, y):
    kernel, read = {
        "sparse": ("rbf", lambda rows: sparse.csr_matrix(rows * (rows > 3))),
        "sparse linear": ("linear", lambda rows: sparse.csr_matrix(rows * (rows > 3))),
        "frame": ("rbf", lambda rows: pd.DataFrame(rows, columns=list("uvw"))),
        "matrix": ("precomputed", lambda rows: rbf_kernel(rows, X)),
        "words": (
            shared_letters,
            lambda rows: ["".join(map(chr, r)) for r in (rows + 70).astype(int)],
        ),
    }[form]
    model = (cs.ConvexSVR if y is Z else cs.ConvexSVC)(kernel=kernel, C=0.7).fit(read(X), y)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_same(answers(cs.as_sklearn(each), read(NEW)), answers(model, read(NEW)))


def test_a_temperature_goes_into_the_weights():
    model = cs.SoftmaxClassifier(temperature=0.3, smoothing=0.05).fit(X, FOUR)
    given = cs.as_sklearn(model).predict_proba(NEW)
    np.testing.assert_allclose(given, model.predict_proba(NEW), atol=1e-12)


def test_rows_on_a_one_class_boundary_stay_inliers():
    model = cs.ConvexOneClassSVM(nu=0.01).fit(X)  # 0.01 × 80 rows leaves room for no outlier.
    assert (cs.as_sklearn(model).predict(X) == 1).all()


def test_the_copy_shares_no_state_and_may_hold_a_lambda():
    model = make_pipeline(FunctionTransformer(lambda x: x**2), *scaled(cs.ConvexLinearSVR()))
    expected = model.fit(X, Z).predict(NEW)
    theirs = cs.as_sklearn(model)
    np.testing.assert_allclose(theirs.predict(NEW), expected)
    theirs[1].mean_[:] = theirs[2].coef_[:] = 0
    np.testing.assert_array_equal(model.predict(NEW), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cs.ConvexSVC(loss="logistic").fit(X, FOUR), "can only vote"),
        (lambda: make_pipeline(cs.SinusoidFeatures(), cs.ConvexSVR()).fit(X, Z), "like Sinusoid"),
        (lambda: cs.ConvexSVR(kernel=cs.feature_kernel(np.sin)).fit(X, Z), "like the kernel"),
        (lambda: cs.load(ROOT / "tests" / "format-2" / "pairs.svm"), "monomials"),
        (lambda: cs.load(ROOT / "tests" / "format-2" / "calibrated.svm"), "Fit it again"),
        (lambda: cs.load(ROOT / "tests" / "format-1" / "table.svm"), "Convert its estimator"),
        (lambda: cs.solve(cs.SoftSVM(X, TWO, C=1)), "not Solution"),
    ],
)
def test_what_scikit_learn_cannot_express_is_refused(make, message):
    with pytest.raises(cs.InputError, match=message):
        cs.as_sklearn(make())


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        cs.as_sklearn(scaled(cs.ConvexSVC()))
