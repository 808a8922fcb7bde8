"""`fit` and `predict` for regression, one-class and ν, against hand results and scikit-learn."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, NuSVC, NuSVR, OneClassSVM

import convexsvm as cs
from convexsvm.cli.main import main

X, Y = load_iris(return_X_y=True)
WIDTH = "iris --regression --label 4 --ignore class"
FILES = {
    "r.csv": "x,z\n0,0\n1,1\n2,3\n",
    "o.csv": "x\n1\n2\n3\n",
    "a.csv": "x,y\n0,no\n1,no\n3,yes\n4,yes\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command, and returns its JSON, or its error, or else its output."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)

    def command(line, status=0):
        actual = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert actual == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return command


def column(name, title):
    return [row[title] for row in csv.DictReader(Path(name).read_text().splitlines())]


def test_regression(run):
    """The flattest line within ½ of the three points is x + ½, and it misses each by ½."""
    line = "fit r.csv --regression --epsilon 0.5 --C 10 --test r.csv"
    assert run(line).count("RMSE 0.5, MAE 0.5, R² 0.8393") == 2
    facts = run(f"{line} -o m --support s --json")
    assert (facts["task"], facts["epsilon"], facts["b"]) == ("regression", 0.5, 0.5)
    assert facts["test"]["r2"] == pytest.approx(1 - 0.25 / np.var([0, 1, 3]))
    assert list(map(float, column("s", "label"))) == [0, 1, 3]
    assert column("s", "role") == ["on_margin"] * 3
    assert list(map(float, run("predict m o.csv").split())) == pytest.approx([1.5, 2.5, 3.5])
    assert run("predict m o.csv --json")["rmse"] is None
    assert "--scores" in run("predict m o.csv --scores", 2)
    with pytest.raises(cs.InputError, match="Export its estimator"):
        cs.export_libsvm(cs.load("m"), "other")


def test_one_class_with_no_label_column(run):
    """w = 4/3 and ρ = 8/3, and LIBSVM's scores are νn = 3/2 times the problem's."""
    facts = run("fit o.csv --one-class --kernel linear -o m --support s --json")
    assert (facts["label"], facts["training"]["n_outliers"]) == (None, 1)
    assert (facts["rho"], facts["objective"]) == pytest.approx((8 / 3, -8 / 9))
    assert column("s", "role") == ["violator", "on_margin", "inside"]
    assert run("predict m o.csv").split() == ["-1", "1", "1"]
    assert run("predict m o.csv --scores --json")["scores"] == pytest.approx([-2, 0, 2])


def test_one_class_learns_one_label_and_is_tested_on_all(run):
    line = "fit iris --one-class --classes setosa --nu 0.1 --test iris"
    assert "virginica (50 of 50)" in run(line)
    by_label = run(f"{line} --json")["test"]["by_label"]
    assert [each["n_outliers"] for each in by_label[1:]] == [50, 50]
    assert 0 < by_label[0]["n_outliers"] <= 0.1 * 50


@pytest.mark.parametrize(
    ("line", "reference", "rows", "y"),
    [
        (f"{WIDTH} --kernel rbf --C 3", SVR(C=3), X[:, :3], X[:, 3]),
        (f"{WIDTH} --kernel rbf --nu 0.31 --lam 0.01", NuSVR(nu=0.31, C=1 / 3), X[:, :3], X[:, 3]),
        ("iris --one-class --nu 0.21", OneClassSVM(nu=0.21), X, None),
        ("iris --nu 0.31 --kernel rbf", NuSVC(nu=0.31), X, Y),
    ],
)
def test_scaled_models_are_scikit_learns_and_are_proven(run, line, reference, rows, y):
    run(f"fit {line} --scale standard -o m --proof p")
    rows = StandardScaler().fit_transform(rows)
    reference.set_params(gamma="auto", tol=1e-9).fit(rows, y)
    if "--regression" in line:
        ours, theirs = run("predict m iris --json")["predictions"], reference.predict(rows)
    else:
        ours = run("predict m iris --json --scores")["scores"]
        theirs = reference.decision_function(rows)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert run("verify p --json")["status"] == "optimal"


def test_cv_chooses_the_regression_of_least_squared_error(run):
    facts = run(f"fit {WIDTH} --kernel rbf --gamma 0.5 --cv 2 --json")
    folds = KFold(2, shuffle=True, random_state=0)

    rows, z = X[:, :3], X[:, 3]

    def rmse(multiple):
        """C is that multiple of the standard deviation of each fold's own training values."""
        errors = []
        for train, test in folds.split(rows):
            model = SVR(C=multiple * z[train].std(), gamma=0.5, tol=1e-7).fit(rows[train], z[train])
            errors.append(np.mean((model.predict(rows[test]) - z[test]) ** 2))
        return np.sqrt(np.mean(errors))

    best = facts["C"] / z.std()
    assert facts["cv"]["rmse"] == pytest.approx(rmse(best), rel=1e-4)
    assert rmse(best) < min(rmse(best / 10**0.5), rmse(best * 10**0.5))


def test_a_linear_one_class_model_is_shifted_however_sparse_its_rows(run):
    rows = sparse.random_array((400, 2600), density=0.005, rng=np.random.default_rng(0))
    dump_svmlight_file(rows.toarray(), np.ones(400), "wide", zero_based=False)
    run("fit wide --one-class --kernel linear --scale minmax -o m")
    assert cs.load("m").shift.any()


@pytest.mark.parametrize(
    "model",
    [
        lambda: cs.solve(cs.RegressionSVM(X, Y)),
        lambda: cs.solve(cs.OneClass(X + 0.05, kernel=cs.RBF(1))),
        lambda: cs.ConvexOneClassSVM().fit(X),
        lambda: cs.ConvexLinearSVR().fit(X, Y),
        lambda: cs.ConvexNuSVC().fit(X, Y),
    ],
)
def test_models_from_python_predict(run, model):
    model = model()
    cs.save(model, "m")
    np.savetxt("new", X, delimiter=",")
    np.testing.assert_array_equal(np.array(run("predict m new").split(), float), model.predict(X))


def test_format_2_opens(run):
    """They are the models of the first two tests."""
    files = ROOT / "tests" / "format-2"
    values = run(f"predict '{files}/regression-table.svm' o.csv --json")["predictions"]
    assert values == pytest.approx([1.5, 2.5, 3.5])
    scores = run(f"predict '{files}/one-class-table.svm' o.csv --scores --json")["scores"]
    assert scores == pytest.approx([-2, 0, 2])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diabetes", "use fit --regression"),
        ("a.csv --regression", "Line 2 has 'no' in column 'y'"),
        ("a.csv --epsilon 0", "--epsilon needs --regression"),
        ("r.csv --regression --epsilon -1", "--epsilon must be"),
        ("r.csv --regression --loss hinge", "--loss does not go with --regression"),
        ("r.csv --regression --multi-class ovo", "--multi-class does not go"),
        ("r.csv --regression --hard", "--hard does not go"),
        ("r.csv --regression --penalty l1", "only the l2 penalty"),
        ("r.csv --regression --classes 1", "--classes"),
        ("r.csv --regression --cv 4", "there are 3"),
        ("r.csv --regression --test o.csv", "--test needs labels"),
        ("o.csv --one-class --C 0", "--C does not go with --one-class"),
        ("o.csv --one-class --cv 2", "no C to choose"),
        ("o.csv --one-class --nu 0", "--nu must be"),
        ("a.csv --nu 0.5 --lam 1", "--lam does not go with --nu"),
        ("iris --nu 0.001", "--nu 0.001 is too small"),
        ("iris --nu 0.9 --multi-class ovr", "at most 0.66"),
    ],
)
def test_refusals(run, line, message):
    assert message in run(f"fit {line}", 2)
