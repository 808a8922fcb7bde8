import io
import json
import pickle
import zipfile
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from libsvm import svmutil
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold

import convexsvm as cs

X, Y = load_iris(return_X_y=True)
NEW = X[::3] + np.random.default_rng(0).normal(scale=0.3, size=(50, 4))
NAMES = np.array(["setosa", "versicolor", "virginica"])[Y]
FRAME = pd.DataFrame(X, columns=["a", "$b", 3, "d"])
WIDE = sparse.random_array((150, 3000), density=0.01, format="csr", rng=np.random.default_rng(0))
FORMAT_1 = ROOT / "tests" / "format-1"
FORMAT_2 = ROOT / "tests" / "format-2"
MIXED = np.where(Y[:, None] == 0, X / 10 - 1, 30 * X)[:, :2]  # Only the last pair needs monomials.


def soft(rows=X, **options):
    return cs.solve(cs.SoftSVM(rows, Y == 1, C=1, **options))


MODELS = {
    "linear": lambda: (soft(X + 1e6), NEW + 1e6),
    "rbf, far from 0": lambda: (soft(X + 1e6, kernel=cs.RBF(0.5)), NEW + 1e6),
    "sparse": lambda: (soft(sparse.csr_array(X), kernel=cs.Polynomial(2)), sparse.csr_array(NEW)),
    "monomials": lambda: (soft(100 * X[:, :2], kernel=cs.Polynomial(4)), 100 * NEW[:, :2]),
    "monomial pairs": lambda: (cs.ConvexSVC(kernel=cs.Polynomial(3)).fit(MIXED, Y), MIXED),
    "precomputed": lambda: (soft(rbf_kernel(X), kernel="precomputed"), rbf_kernel(NEW, X)),
    "frame": lambda: (soft(FRAME, kernel=cs.Laplacian(1)), FRAME.iloc[:, ::-1]),
    "constrained": lambda: (soft(constraints=lambda v: [v.w >= 0]), NEW),
    "no support vector": lambda: (soft(loss="perceptron", kernel=cs.RBF(1)), NEW),
    "hard": lambda: (cs.solve(cs.HardSVM(X, pd.Series(np.where(Y, "b", "a")))), NEW),
    "softmax": lambda: (cs.solve(cs.Softmax(X, NAMES, C=1, temperature=2)), NEW),
    "pairs": lambda: (cs.ConvexSVC(class_weight={0: 2, 1: 1, 2: 1}).fit(X, Y), NEW),
    "linear pairs": lambda: (cs.ConvexSVC(kernel="linear").fit(X, NAMES), NEW),
    "wide pairs": lambda: (cs.ConvexSVC(kernel="linear").fit(WIDE, Y), WIDE),
    "hard pairs": lambda: (cs.ConvexSVC(C=np.inf, kernel=cs.RBF(2)).fit(X, Y), NEW),
    "rest": lambda: (cs.ConvexSVC(multi_class="ovr", loss=cs.Logistic()).fit(X, Y), NEW),
    "cv": lambda: (
        cs.ConvexSVCCV(Cs=2, gammas=1, cv=KFold(3, shuffle=True, random_state=0)).fit(X, Y),
        NEW,
    ),
    "softmax estimator": lambda: (cs.SoftmaxClassifier().fit(X, NAMES), NEW),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.svm"


def solutions_of(model):
    return getattr(model, "solutions_", None) or [getattr(model, "solution_", model)]


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_predicts_bit_for_bit_and_keeps_its_certificate(name, file):
    model, rows = MODELS[name]()
    cs.save(model, file)
    cs.save(cs.load(file), file)
    loaded = pickle.loads(pickle.dumps(cs.load(file)))
    assert isinstance(loaded, type(model))
    for method in ("decision_function", "predict", "predict_proba"):
        if hasattr(model, method):
            before, after = getattr(model, method)(rows), getattr(loaded, method)(rows)
            np.testing.assert_array_equal(after, before, strict=True)
    for before, after in zip(solutions_of(model), solutions_of(loaded), strict=True):
        assert (after.status, after.certificate) == (before.status, before.certificate)
        assert (repr(after), after._repr_html_()) == (repr(before), before._repr_html_())
        np.testing.assert_array_equal(after.classes, before.classes)
        np.testing.assert_array_equal(getattr(after, "alpha", 0), getattr(before, "alpha", 0))
        for field in ("coefficients", "centre", "offset", "monomials"):
            np.testing.assert_equal(getattr(after, field, 0), getattr(before, field, 0))
        np.testing.assert_allclose(
            after.decision_function(rows), before.decision_function(rows), atol=1e-11
        )


def test_a_loaded_estimator_keeps_its_parameters_and_attributes(file):
    frame = FRAME.set_axis(list("abcd"), axis=1)
    model = cs.ConvexSVCCV(Cs=[1, 5], gammas=2, cv=3, class_weight={1: 2}).fit(frame, Y)
    cs.save(model, file)
    loaded = cs.load(file)
    assert loaded.get_params() == model.get_params()
    names = [name for name in dir(model) if name.endswith("_") and name[0] != "_"]
    for name in set(names) - {"solutions_", "coef_", "best_estimator_"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name), err_msg=name)


def test_a_parameter_that_a_file_cannot_hold_is_named_at_the_next_fit(file):
    cs.save(MODELS["cv"]()[0], file)
    with pytest.raises(ValueError, match=r"NotSaved.*KFold"):
        cs.load(file).fit(X, Y)


@pytest.mark.parametrize(
    "use",
    [
        lambda s: s.problem,
        lambda s: s.margins,
        lambda s: s.slack,
        lambda s: s.multipliers,
        cs.cross_check,
        lambda s: cs.solve(cs.SoftSVM(X, Y == 1, C=2), warm_start=s),
    ],
)
def test_what_needs_the_training_data_says_so(use, file):
    cs.save(soft(), file)
    with pytest.raises(cs.NoTrainingDataError, match="training data"):
        use(cs.load(file))


def test_a_kernel_model_holds_only_its_support_vectors(file):
    solution = cs.solve(cs.SoftSVM(X, Y == 0, C=10, kernel=cs.RBF(0.1)))
    cs.save(solution, file)
    with np.load(file) as archive:
        tallest = max(len(archive[name]) for name in archive if name != "model.json")
    assert tallest == len(solution.support) < 10


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: soft(kernel=rbf_kernel), "callable kernel"),
        (lambda: cs.ConvexSVC(kernel=rbf_kernel).fit(X, Y), "callable kernel"),
        (
            lambda: cs.solve(cs.SoftSVM([0, 1], [Fraction(1, 3), Fraction(1)], C=1)),
            "numbers or text",
        ),
        (cs.ConvexSVC, "not fitted"),
        (lambda: cs.SoftSVM(X, Y == 1, C=1), "not SoftSVM"),
    ],
)
def test_a_refusal_leaves_the_old_file(model, message, file):
    file.write_text("old")
    with pytest.raises(ValueError, match=message):
        cs.save(model(), file)
    assert [path.read_text() for path in file.parent.iterdir()] == ["old"]


def test_an_interrupted_save_leaves_the_old_file(file, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    file.write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cs.save(soft(), file)
    assert [path.read_text() for path in file.parent.iterdir()] == ["old"]


def rewritten(file, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    change(header, members)
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, content)


def npy_header(shape, descr="<f8"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=4, written_by="9.0"), "format 4.*9.0.*Upgrade"),
        (lambda header, _: header.update(format="other"), "not a convexsvm model"),
        (lambda header, _: header["model"].pop("classes"), "lacks 'classes'"),
        (lambda _, members: members.update({"0.npy": npy_header((10**15,))}), "claims 8,000,"),
        (
            lambda _, members: members.update({"0.npy": npy_header((1,), "|O") + bytes(8)}),
            "damaged",
        ),
        (lambda _, members: members.update({"0.npy": npy_header((1,)) + bytes(8)}), "do not match"),
        (
            lambda header, _: header["model"]["solutions"]["each"][0].update(n_samples=10**15),
            "claims",
        ),
    ],
)
def test_a_file_with_a_bad_header_is_refused(change, message, file):
    cs.save(soft(), file)
    rewritten(file, change)
    with pytest.raises(cs.InputError, match=message):
        cs.load(file)


def test_foreign_files_are_refused(file):
    arrays = io.BytesIO()
    np.savez(arrays, w=np.ones(3))
    for content, message in [
        (b"", "empty"),
        (pickle.dumps([1]), "pickle"),
        (b"svm_type c_svc\n", "LIBSVM"),
        (b"a,b\n1,2\n", "not a convexsvm model"),
        (arrays.getvalue(), "no model.json"),
    ]:
        file.write_bytes(content)
        with pytest.raises(cs.InputError, match=message):
            cs.load(file)
    cs.save(soft(), file)
    rewritten(file, lambda header, members: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(cs.InputError, match="compressed"):
        cs.load(file)


def test_damage_is_noticed_or_harmless(file):
    solution = soft(kernel=cs.RBF(0.5))
    cs.save(solution, file)
    content = file.read_bytes()
    for length in range(1, len(content), 97):
        file.write_bytes(content[:length])
        with pytest.raises(cs.InputError, match="truncated"):
            cs.load(file)
    for place in range(0, len(content), 13):
        file.write_bytes(content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :])
        try:
            loaded = cs.load(file)
        except cs.InputError:
            continue
        assert loaded.certificate == solution.certificate
        assert (loaded.decision_function(NEW) == solution.decision_function(NEW)).all()


@pytest.mark.parametrize(
    ("name", "rows", "scores", "labels"),
    [
        # x = (0, 1, 2, 3) with alternating labels: w = 2/3 and b = −1.
        ("linear", [0, 3], [-1, 1], ["no", "yes"]),
        # x = (0, 1) at γ = log 2: f(x) = 2·2^−(x − 1)² − 2·2^−x².
        ("rbf", [0, 2], [-1, 7 / 8], [-1, 1]),
        # One row for each class, at x = 0, 2 and 4, stored sparse, with a hard margin.
        ("pairs", [[0], [4]], [[1, 1, 3], [-3, -1, -1]], ["a", "c"]),
        # x = (0, 1, 3, 4), each row twice, where C = 1 beats C = 0.001: w = 1 and b = −2.
        ("cv", [[0], [5]], [-2, 3], [0, 1]),
        # x = (−1, 1) at C = log 3: the classes' scores differ by x·log 3.
        ("softmax", [[-1], [2]], [-np.log(3), np.log(9)], [0, 1]),
    ],
)
def test_format_1_opens(name, rows, scores, labels):
    model = cs.load(FORMAT_1 / f"{name}.svm")
    np.testing.assert_allclose(model.decision_function(rows), scores, atol=1e-8)
    assert model.predict(rows).tolist() == labels
    assert all(each.certificate.proves(1e-9) for each in solutions_of(model))


def test_a_kernel_model_from_format_1_says_that_it_lacks_coefficients(file):
    cs.save(cs.load(FORMAT_1 / "rbf.svm"), file)
    with pytest.raises(cs.NoTrainingDataError, match="format-1"):
        _ = cs.load(file).coefficients


@pytest.mark.parametrize(
    ("name", "rows", "scores"),
    [
        # x = 10⁹ + (0, 2), hard: f = x − 10⁹ − 1.
        ("linear", [1e9, 1e9 + 5], [-1, 4]),
        # As in format 1.
        ("rbf", [0, 2], [-1, 7 / 8]),
        # x = 10⁶ + (0, 1), hard, with the kernel (xx′)²: f is linear in x², from −1 to 1.
        ("monomials", [1e6, 1e6 + 2], [-1, 8000008 / 2000001 - 1]),
        # The same, with a third class at 10⁶ + 2. A positive score favours a pair's first class.
        ("pairs", [[1e6]], [[1, 1, 4000002 / 2000003 + 1]]),
    ],
)
def test_format_2_opens(name, rows, scores):
    model = cs.load(FORMAT_2 / f"{name}.svm")
    np.testing.assert_allclose(model.decision_function(rows), scores, atol=1e-8)
    for each in solutions_of(model):
        assert each.certificate.proves(1e-9)
        assert not each.certificate.probabilistic
        assert (each.monomials is not None) == (name in ("monomials", "pairs"))
    if name == "rbf":
        np.testing.assert_allclose(model.coefficients, [-2, 2])


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("functions", [1], "out of range"),
        ("functions", [0, 0], "do not match"),
        ("factors", {"$array": "0.npy"}, "damaged"),
    ],
)
def test_bad_monomials_are_refused(field, value, message, file):
    file.write_bytes((FORMAT_2 / "monomials.svm").read_bytes())
    rewritten(file, lambda head, _: head["model"]["scorer"]["expansions"].update({field: value}))
    with pytest.raises(cs.InputError, match=message):
        cs.load(file)


def test_format_1_opens_with_a_layout(file):
    """Trained on sizes (0, 1, 3, 4), scaled to [−1, 1], with a hard margin: f = size − 2."""
    file.write_text("colour,size\nred,5\nblue,0.5\n")
    model = cs.load(FORMAT_1 / "table.svm")
    np.testing.assert_allclose(model.decision_function(file), [3, -1.5], atol=1e-8)
    assert model.predict(file).tolist() == ["tall", "short"]


@pytest.mark.parametrize(
    "name",
    [
        "linear",
        "rbf, far from 0",
        "sparse",
        "precomputed",
        "hard",
        "pairs",
        "linear pairs",
        "wide pairs",
        "cv",
    ],
)
def test_libsvm_predicts_the_same(name, file):
    model, rows = MODELS[name]()
    labels = cs.export_libsvm(model, file)
    dense = rows.toarray() if sparse.issparse(rows) else rows
    inputs = [{j + 1: value for j, value in enumerate(row) if value} for row in dense.tolist()]
    if name == "precomputed":
        inputs = [{0: 0} | row for row in inputs]
    theirs, _, scores = svmutil.svm_predict([], inputs, svmutil.svm_load_model(str(file)), "-q")
    assert [labels[int(label)] for label in theirs] == model.predict(rows).tolist()
    if hasattr(model, "set_params"):
        model.set_params(decision_function_shape="ovo")
    np.testing.assert_allclose(np.squeeze(scores), model.decision_function(rows), atol=1e-8)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("frame", "only the linear"),
        ("rest", "vote"),
        ("softmax", "takes a"),
        ("monomials", "monomials"),
        ("monomial pairs", "monomials"),
    ],
)
def test_what_libsvm_cannot_express_is_refused(name, message, file):
    with pytest.raises(cs.InputError, match=message):
        cs.export_libsvm(MODELS[name]()[0], file)
    assert not file.exists()


def test_a_damaged_header_of_a_large_array_is_refused(file):
    rows = np.random.default_rng(0).normal(size=(200, 20))
    cs.save(cs.solve(cs.SoftSVM(rows, rows[:, 0] > 0, C=1, kernel=cs.RBF(1))), file)
    file.write_bytes(file.read_bytes().replace(b"(200, 20), }", b"(200, 20), |"))
    with pytest.raises(cs.InputError, match="damaged"):
        cs.load(file)


@pytest.mark.parametrize("kind", [cs.ConvexSVC, cs.SoftmaxClassifier])
def test_an_estimators_solutions_match_columns_by_name(kind, file):
    frame = FRAME.set_axis(list("abcd"), axis=1)
    model = kind().fit(frame, Y)
    cs.save(model, file)
    for solution in (solutions_of(model)[-1], solutions_of(cs.load(file))[-1]):
        np.testing.assert_array_equal(solution.predict(frame.iloc[:, ::-1]), solution.predict(X))
