"""The commands. Sets A and B have the answers that test_known_answers.py derives."""

import csv
import io
import json
import os
import shlex
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import SET_A, blobs
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import convexsvm as cs
from convexsvm.cli.main import main

COMMANDS = ["fit", "predict", "verify", "compare", "path", "explain", "explore"]


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def scores(text):
    return [float(row["score"]) for row in table(text)]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("a.csv", "x,y\n0,no\n1,no\n3,yes\n4,yes\n")
    write("b.csv", "x,y\n0,-1\n1,+1\n\n2,-1\n3,+1\n")

    def command(line, status=0):
        actual = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert actual == status, err
        return SimpleNamespace(out=out, err=err, json="--json" in line and out and json.loads(out))

    return command


@pytest.mark.parametrize(
    ("data", "facts"),
    [
        ("iris", (150, 4, ["setosa", "versicolor", "virginica"])),
        ("wine --scale standard", (178, 13, ["class_0", "class_1", "class_2"])),
        ("breast-cancer --scale standard", (569, 30, ["benign", "malignant"])),
        ("digits --classes 3,8", (357, 64, ["3", "8"])),
        ("diabetes --regression --ignore sex", (442, 9, None)),
    ],
)
def test_the_bundled_data(run, data, facts):
    found = run(f"fit {data} --json").json
    assert (found["n_samples"], found["n_features"], found.get("classes")) == facts


def test_fit_says_what_it_read_and_found(run):
    result = run("fit b.csv --test b.csv")
    for fact in "4 rows, 1 feature, label: y", "-1 (2) against +1 (2)", "optimal", "0.722222222222":
        assert fact in result.out
    assert "50.000% (2 of 4)" in result.out
    assert result.err == ""


@pytest.mark.parametrize(
    "flags", ["", "--lam 0.125", "--form slack --solver osqp", "--solver smo --classes -1,1"]
)
def test_fit_as_json(run, flags):
    facts = run(f"fit b.csv --json {flags}").json
    assert (facts["status"], facts["n_samples"], facts["n_features"]) == ("optimal", 4, 1)
    assert [facts[name] for name in ("objective", "margin", "b", "C", "n_support")] == (
        pytest.approx([13 / 18, 1.5, -1, 1, 4])
    )
    assert facts["relative_gap"] <= 1e-9


def test_the_loss_and_the_penalty_reach_the_problem(run):
    write("s.csv", "-1,a\n1,b\n")
    assert run("fit s.csv --loss squared_hinge --json").json["margin"] == pytest.approx(1 / 0.8)
    # |w| = 1 costs lam, and w = 0 would cost 1.
    assert run("fit s.csv --penalty l1 --lam 0.1 --json").json["objective"] == pytest.approx(0.1)
    facts = run("fit s.csv --penalty elastic_net --l1-ratio 0.2 --lam 0.1 --json").json
    assert facts["objective"] == pytest.approx(0.1 * (0.2 + 0.8 / 2))
    assert run("fit a.csv --hard --json").json["objective"] == pytest.approx(1)


def test_the_support_file(run):
    run("fit b.csv --support s.csv")
    rows = pd.read_csv("s.csv", dtype={"label": str})
    assert (list(rows.line), list(rows.label)) == ([2, 3, 5, 6], ["-1", "+1"] * 2)
    assert list(rows.alpha) == pytest.approx([-5 / 9, 1, -1, 5 / 9])
    assert list(rows.margin) == pytest.approx([1, -1 / 3, -1 / 3, 1])
    assert list(rows.slack) == pytest.approx([0, 4 / 3, 4 / 3, 0])
    assert list(rows.role) == ["on_margin", "violator", "violator", "on_margin"]


def test_several_classes(run):
    write("t.csv", "0,9\n2,10\n4,11\n")
    facts = run("fit t.csv --hard --support s.csv -o m --json").json
    assert [one["margin"] for one in facts["problems"]] == pytest.approx([1, 2, 1])
    rows = pd.read_csv("s.csv")[["line", "negative", "positive"]].to_numpy().tolist()
    assert rows == [[1, 9, 10], [2, 9, 10], [1, 9, 11], [3, 9, 11], [2, 10, 11], [3, 10, 11]]
    assert run("predict m t.csv").out == "9\n10\n11\n"
    assert run("predict m t.csv --scores").out.startswith("line,prediction,score 9,score 10,")
    assert "one against the rest" in run("fit t.csv --multi-class ovr --support s.csv").out
    rows = pd.read_csv("s.csv")
    assert (list(rows.line), rows.negative.isna().all()) == ([1, 2, 3] * 3, True)
    assert list(rows.positive) == [9] * 3 + [10] * 3 + [11] * 3


def test_cross_validation_scores_as_scikit_learn_does(run):
    facts = run("fit iris --kernel rbf --gamma 0.5 --cv 3 --json").json
    reference = SVC(C=facts["C"], gamma=0.5, tol=1e-9)
    expected = cross_val_score(reference, *load_iris(return_X_y=True), cv=3).mean()
    assert (facts["gamma"], facts["cv"]["accuracy"]) == pytest.approx((0.5, expected))
    assert run("fit iris --C 7 --cv 3 --json").json["C"] == 7


def test_predict_writes_labels_as_they_were_spelled(run):
    write("train.csv", "x,y\n0,-0.50\n1,-0.50\n3,+0.5\n4,+0.5\n")
    write("new.csv", "other;X;y\nq;2,5;0,5\nr;1,5;0,5\n")
    run("fit train.csv -o m")
    result = run("predict m new.csv")
    assert (result.out, "accuracy 50.000%" in result.err) == ("+0.5\n-0.50\n", True)
    assert "accuracy" in run("predict m new.csv --scores -o p.csv").out
    assert scores(Path("p.csv").read_text()) == pytest.approx([0.5, -0.5])
    facts = run("predict m new.csv --ignore y --json").json
    assert (facts["predictions"], facts["accuracy"]) == (["+0.5", "-0.50"], None)


def test_the_index_base_is_stored(run, monkeypatch):
    write("train", "-1 0:1 1:7\n+1 0:3 1:7\n")
    run("fit train -o m")
    monkeypatch.setattr(sys, "stdin", io.StringIO("-1 1:7"))
    assert scores(run("predict m - --scores").out) == pytest.approx([-2])


def test_missing_values_in_prediction(run):
    write("gaps.csv", "x,y\n4,yes\nNA,no\n0,no\n")
    run("fit a.csv -o m")
    assert "--missing drop" in run("predict m gaps.csv", 2).err
    assert run("predict m gaps.csv --missing drop").out == "line,prediction\n2,yes\n4,no\n"
    run("fit a.csv --missing mean -o m")
    assert scores(run("predict m gaps.csv --scores").out) == pytest.approx([2, 0, -2])


SCALERS = {"standard": StandardScaler(), "minmax": MinMaxScaler((-1, 1)), "maxabs": MaxAbsScaler()}


@pytest.mark.parametrize(
    ("method", "kernel", "width"),
    [
        *((name, "poly", 3) for name in SCALERS),
        ("standard", "rbf", 30_000),
        ("minmax", "linear", 30_000),
    ],
)
def test_scaling_is_stored_and_wide_rows_stay_sparse(run, method, kernel, width):
    X, y = blobs(60, 3)
    X = X * [1, 10, 100] + 5
    wide = sparse.hstack([sparse.csr_matrix((60, width - 3)), X], format="csr")
    dump_svmlight_file(wide[:40], y[:40], "train", zero_based=False)
    dump_svmlight_file(wide[40:], y[40:], "test", zero_based=False)
    gamma = "--gamma 0.3" * (kernel != "linear")
    run(f"fit train --scale {method} --kernel {kernel} {gamma} -o m")
    reference = make_pipeline(SCALERS[method], SVC(kernel=kernel, gamma=0.3, coef0=1, tol=1e-10))
    expected = reference.fit(X[:40], y[:40]).decision_function(X[40:])
    assert scores(run("predict m test --scores").out) == pytest.approx(expected, abs=1e-4)
    assert cs.load("m").shift.any() == (width == 3 and method != "maxabs")


def test_a_saved_model_predicts_from_python(run):
    run("fit a.csv --scale minmax --hard -o m")
    write("new.csv", "x,y\n2.5,YES\n1,yes\n")
    model = cs.load("m")
    assert model.predict("new.csv").tolist() == ["yes", "no"]
    assert model.decision_function(model.read("new.csv")) == pytest.approx([0.5, -1])
    assert model.score("new.csv") == 0.5
    with pytest.raises(cs.InputError, match="not read like"):
        model.predict(cs.read_data("new.csv"))
    with pytest.raises(cs.InputError, match="both shift and factor"):
        cs.FileModel(model.estimator, model.layout, np.zeros(1), None)


@pytest.mark.parametrize(
    "train",
    [
        lambda X, y: cs.solve(cs.SoftSVM(X, y, C=1)),
        lambda X, y: cs.solve(cs.Softmax(X, y, C=1)),
        lambda X, y: cs.ConvexSVC().fit(X, y),
        lambda X, y: cs.SoftmaxClassifier().fit(X, y),
    ],
    ids=["solution", "softmax", "SVC", "classifier"],
)
@pytest.mark.parametrize("named", [False, True])
def test_predict_takes_a_model_from_python(run, train, named):
    X, y = SET_A
    cs.save(train(pd.DataFrame(X, columns=["x"]) if named else X, y), "m")
    for text in "x\n0.5\n3.5\n", "0.5,-1\n3.5,1\n", "-1 1:0.5\n1 1:3.5\n":
        write("new", text)
        assert run("predict m new").out == "-1\n1\n"


def test_a_users_text_stays_text(run):
    write("t.csv", "$x$,y\n0,=1+1\n1,=1+1\n3,@\x1b[2J\n4,@\x1b[2J\n")
    assert "\x1b" not in run("fit t.csv -o m --support s.csv").out
    assert table(Path("s.csv").read_text())[0]["label"] == "'=1+1"
    assert run("predict m t.csv").out.startswith("'=1+1\n")
    assert run("predict m t.csv --json").json["predictions"][0] == "=1+1"
    write("t.csv", "$\\nonsense$,y\n0,a\n1,b\n")  # Typesetting that would raise an error.
    run("path t.csv --Cs 1,2 --plot p.svg")
    assert "$\\nonsense$" in Path("p.svg").read_text(encoding="utf-8")


def test_redirected_labels_are_utf_8_in_any_locale(run, monkeypatch):
    write("t.csv", "x,y\n0,café\n3,茶\n")
    run("fit t.csv -o m")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", newline=""))
    run("predict m t.csv")
    assert sys.stdout.buffer.getvalue().decode() == "café\n茶\n"


@pytest.mark.slow
def test_compare(run):
    result = run("compare breast-cancer --scale standard --lam 0.01")
    assert (result.out.count("0.07894610725"), result.err) == (5, "")
    facts = run("compare b.csv --json --plot c.PNG").json
    assert facts["agree"]
    assert [row["objective"] for row in facts["rows"]] == pytest.approx([13 / 18] * 6, rel=1e-4)
    assert Path("c.PNG").read_bytes().startswith(b"\x89PNG")


def test_compare_for_a_study(run):
    study = "compare b.csv --forms slack,hinge --solvers osqp,highs --skip-methods slack/osqp"
    rows = run(f"{study} --repeats 2 --json -o t.csv --plot-time t.svg").json["rows"]
    assert [row["same_program_as"] for row in rows] == [None, None, "slack"]
    assert Path("t.csv").read_text().splitlines()[1].startswith("slack,highs,optimal,6,8,")
    assert "<svg" in Path("t.svg").read_text()
    run("compare b.csv --forms dual --mps dual.mps -o t.tex")
    assert "QUADOBJ" in Path("dual.mps").read_text()
    assert Path("t.tex").read_text().startswith(r"\begin{tabular}")


@pytest.mark.parametrize(
    ("flags", "optimum"), [("--nu 0.75", -0.5), ("--regression --epsilon 0.5 --C 10", 1 / 320)]
)
def test_compare_on_other_kinds(run, flags, optimum):
    Path("signs.csv").write_text("x,s,y\n0,1,-1\n1,1,-1\n3,1,1\n4,1,1\n9,0,-1\n")
    command = f"compare signs.csv {flags} --sample-weight s --forms dual,native --json"
    rows = run(command).json["rows"]
    assert [row["objective"] for row in rows] == pytest.approx([optimum] * 2)


def test_path(run):
    assert run("path b.csv --exact --json").json["breakpoints"][0]["C"] == pytest.approx(1 / 3)
    (point,) = run("path b.csv --lams 0.125 --json").json["points"]
    assert (point["C"], point["objective"]) == pytest.approx((1, 13 / 18))


def test_explain(run):
    assert "Lagrangian" in run("explain a.csv").out
    assert run("explain a.csv --latex").out.startswith("\\documentclass")
    run("explain a.csv --html --convention textbook -o e.html")
    assert "<table" in Path("e.html").read_text(encoding="utf-8")
    assert "witness" in run("explain b.csv --hard --json", 3).json["text"]


def test_explain_in_fractions(run):
    assert "13/18" not in run("explain b.csv").out
    assert "13/18" in run("explain b.csv --exact").out
    assert run("explain b.csv --exact --time-limit 1e-9 --json").json["status"] == "optimal"
    assert "witness" in run("explain b.csv --exact --hard", 3).out
    assert "kernel" in run("explain b.csv --exact --kernel rbf", 2).err


def test_explore_passes_the_rows_on(run, monkeypatch):
    calls = []
    monkeypatch.setattr("convexsvm.explore", lambda *given, **place: calls.append(given))
    run("explore")
    run("explore a.csv --scale minmax")
    (), (X, y, names) = calls
    assert (X.ravel().tolist(), y[0], names) == ([-1, -0.5, 0.5, 1], "no", ("x",))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compare mnist", 2, "breast-cancer"),
        ("compare iris", 2, "--classes"),
        ("compare a.csv --mps a.mps", 2, "--forms slack"),
        ("compare a.csv -o table.txt", 2, ".tex"),
        ("compare a.csv --repeats 0", 2, "--repeats must"),
        ("compare breast-cancer --gamma 1", 2, "no meaning"),
        ("compare breast-cancer --lam -1", 2, "--lam must be positive"),
        ("compare iris --classes versicolor,virginica --hard", 3, "not separable"),
        ("compare a.csv --plot p.txt", 2, ".png"),
        ("fit b.csv --hard -o m", 3, "not separable"),
        ("fit b.csv --time-limit 1e-9", 4, "--time-limit"),
        ("path b.csv --time-limit 1e-9", 4, "--time-limit"),
        ("fit a.csv --C 0", 2, "--C must be positive"),
        ("fit a.csv --classes no", 2, "two classes"),
        ("fit a.csv --cv 3", 2, "that many rows"),
        ("fit a.csv --hard --cv 2", 2, "--hard"),
        ("fit a.csv --solver abacus", 2, "abacus"),
        ("fit a.csv --kernel rbf --penalty l1", 2, "--penalty l2"),
        ("fit a.csv --label z", 2, "--label"),
        ("fit . -o m", 2, "directory"),
        ("fit a.csv -o nowhere/m", 2, "no folder"),
        ("fit a.csv -o m --support ./m", 2, "twice"),
        ("fit - --test -", 2, "only once"),
        ("predict a.csv b.csv", 2, "a.csv"),
        ("predict m a.csv", 2, "m"),
        ("explore --label y", 2, "DATA"),
    ],
)
def test_a_failure_is_explained(run, line, status, message):
    assert message in run(line, status).err
    assert sorted(os.listdir()) == ["a.csv", "b.csv"]


def test_an_input_is_never_replaced(run):
    run("fit a.csv -o m")
    os.link("a.csv", "link.png")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    for line in (
        "fit a.csv -o ./a.csv",
        "fit b.csv --test a.csv --support a.csv",
        "predict m a.csv -o m",
        "path a.csv --plot link.png",
    ):
        assert "also an input" in run(line, 2).err
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_an_interrupted_output_leaves_the_old_file(run, monkeypatch):
    def rows(*arguments):
        yield ["partial"]
        raise KeyboardInterrupt

    write("s.csv", "old")
    monkeypatch.setattr("convexsvm.cli.fit.support_rows", rows)
    assert run("fit a.csv --support s.csv", 130).err == ""
    assert (Path("s.csv").read_text(), len(os.listdir())) == ("old", 3)


def test_progress_shows_only_on_a_terminal(run, monkeypatch):
    assert run("fit a.csv").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = run("fit a.csv --json")
    assert ("%|" in result.err, result.json["status"]) == (True, "optimal")
    result = run("compare a.csv --json")
    assert ("solving each form" in result.err, result.json["agree"]) == (True, True)


@pytest.mark.slow
def test_a_closed_pipe_is_quiet(run):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "convexsvm", "fit", "a.csv"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_proof_of_a_fit_verifies(run, monkeypatch):
    assert run("fit b.csv --proof p --json").json["proof"] == {"file": "p", "notes": []}
    found = run("verify p --json").json
    assert (found["status"], found["holds"], found["assumptions"]) == ("optimal", True, [])
    assert found["lower"] <= Fraction(13, 18) <= found["upper"] < found["lower"] + 1e-9
    assert cs.verify("p", cs.SoftSVM([0, 1, 2, 3], [-1, 1, -1, 1], C=1))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(Path("p").read_bytes())))
    assert "proven optimal" in run("verify -").out
    write("checker.py", run("verify --source").out)
    assert subprocess.run([sys.executable, "-I", "-S", "checker.py", "p"]).returncode == 0


def test_a_proof_of_scaled_rows_says_so_and_names_every_pair(run):
    write("c.csv", "x,y\n0,0.5\n1,0.5\n3,1.5\n4,1.5\n7,2.5\n8,2.5\n")
    out = run("fit c.csv --scale minmax --cv 2 --proof p").out
    assert "after --scale minmax" in out
    assert "not the choice that --cv made" in out
    assert "# shift: [4.0]\n# factor: [0.25]\n" in Path("p").read_text()
    assert "\nrow 0:-0.75\n" in Path("p").read_text()
    pairs = [each["classes"] for each in run("verify p --json").json["problems"]]
    assert pairs == [["0.5", "1.5"], ["0.5", "2.5"], ["1.5", "2.5"]]


@pytest.mark.parametrize(
    ("line", "classes"),
    [
        ("b.csv", ["-1", "1"]),
        ("iris", ["versicolor", "virginica"]),
        ("iris --multi-class ovr", ["the rest", "versicolor"]),
    ],
)
def test_inseparable_classes_have_a_proof(run, line, classes):
    assert run(f"fit {line} --hard --proof p --json", 3).json["proof"]["file"] == "p"
    found = run("verify p --json", 3).json
    assert (found["status"], found["holds"], found["lower"]) == ("inseparable", True, None)
    assert found["problems"][0]["classes"] == classes


def test_a_fit_that_is_cut_short_proves_only_bounds(run):
    run("fit breast-cancer --time-limit 1e-9 --proof p", 4)
    assert run("verify p --json", 4).json["status"] == "bounds"
    assert run("verify p --json --tol 1e9").json["status"] == "optimal"
    assert "raise --max-work" in run("verify p --max-work 10", 2).err


def test_what_cannot_be_proven_or_verified_is_refused(run, monkeypatch):
    assert "is also an input" in run("fit a.csv --proof a.csv", 2).err
    assert "is given twice" in run("fit a.csv --proof p -o p", 2).err
    assert "first line" in run("verify a.csv", 2).err
    for line in "verify", "verify a.csv --source", "verify absent":
        assert run(line, 2).out == ""
    monkeypatch.setattr("convexsvm.proof.checker.MOST_BYTES", 2000)
    refused = run("fit iris --proof p -o model", 2)
    assert "limit of 2,000 bytes" in refused.err
    assert (refused.out, sorted(os.listdir())) == ("", ["a.csv", "b.csv"])


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example_and_loads_nothing_heavy(command):
    code = (
        "import sys, atexit; atexit.register(lambda: print('numpy' in sys.modules)); "
        f"from convexsvm.cli.main import main; main(['{command}', '--help'])"
    )
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert f"examples:\n  convexsvm {command} " in out
    assert out.endswith("False\n")


def test_a_model_that_has_learned_nothing_is_reported_with_a_remedy(run):
    write("flat.csv", "x,y\n" + "".join(f"{x / 7},{x == 2}\n" for x in range(6)))
    assert "none, since the model is constant" in run("fit flat.csv").out
    report = run("fit wine --kernel rbf").out
    assert "note on 3 of the binary problems: Nearly every row" in report
    assert "(--scale standard)" in report
    assert "note" not in run("fit wine --kernel rbf --scale standard").out


def test_a_kernel_that_overflows_names_a_flag_that_exists(run):
    error = run("fit wine --kernel poly --degree 400", 2).err
    assert "Lower the degree, gamma or coef0, or use --scale standard." in error


def test_files_are_told_apart_on_a_drive_that_does_not_number_them(run, monkeypatch):
    write("model", "old")
    stat = os.stat

    def unnumbered(*arguments, **options):
        mode, _, *rest = stat(*arguments, **options)
        return os.stat_result((mode, 0, *rest))

    monkeypatch.setattr(os, "stat", unnumbered)
    run("fit a.csv -o model")
    assert "also an input" in run("fit a.csv -o ./a.csv", 2).err
