"""Weights, precomputed kernels and folds, and the command that is advised for a faulty file."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC, SVR
from test_cli import run, scores, write  # noqa: F401

import convexsvm as cs

# ruff: noqa: F811

KERNEL = "".join(
    f"{1 if x > 2 else -1} 0:{row} 1:0 2:{x} 3:{3 * x} 4:{4 * x}\n"
    for row, x in enumerate([0, 1, 3, 4], 1)
)


def test_a_precomputed_kernel(run):
    # It is x = (0, 1, 3, 4) under the linear kernel, where f(x) = x − 2 and P = λ.
    write("k.svm", KERNEL)
    write("new.svm", "0 0:? 1:0 2:0.5 3:1.5 4:2\n0 0:? 1:0 2:5 3:15 4:20\n")
    advised = run("fit k.svm -o m --json", 2).err.splitlines()[-1]
    assert advised == "convexsvm fit k.svm -o m --json --kernel precomputed"
    assert run(advised.removeprefix("convexsvm")).json["objective"] == pytest.approx(0.125)
    x = np.array([0.0, 1, 3, 4])
    cs.save(cs.ConvexSVC(kernel="precomputed").fit(np.outer(x, x), x > 2), "python")
    for model in "m", "python":
        assert scores(run(f"predict {model} new.svm --scores").out) == pytest.approx([-1.5, 3])
    run("fit k.svm --kernel precomputed --cv 2 --test k.svm")
    run("fit k.svm --kernel precomputed --cv 2 --regression")
    run("path k.svm --kernel precomputed --Cs 1")


@pytest.mark.parametrize(
    ("flags", "C"),
    [
        ("--ignore w --class-weight B=3 --C 0.1", 0.1),
        ("--ignore w --class-weight a=2 --class-weight b=6 --C 0.05", 0.05),
        ("--ignore w --class-weight balanced --C 0.15", 0.15),
        ("--sample-weight w --C 0.1", 0.1),
        (f"--sample-weight w --class-weight balanced --lam {1 / 1.2}", 0.1),
    ],
)
def test_weights(run, flags, C):
    # Each class's costs add up to 0.3, and every α is at its bound. So w = 0.3, and the mean loss
    # is (2 − w)/2, to which λw² adds 0.09/1.2.
    write("w.csv", "x,y,w\n0,a,1\n0,a,1\n0,a,1\n1,b,3\n")
    facts = run(f"fit w.csv {flags} --json").json
    assert (facts["margin"], facts["objective"]) == pytest.approx((1 / 0.3, 0.925))
    assert (facts["C"], facts["lam"]) == pytest.approx((C, 1 / 1.2))
    assert "0.925" in run(f"explain w.csv {flags}").out


def test_class_weights_go_by_any_spelling_of_a_number(run):
    write("f.csv", "x,y\n0,-0.5\n0,-0.5\n0,-0.5\n1,1.5\n")
    facts = run("fit f.csv --class-weight -.5=1,+1.50=3 --C 0.1 --json").json
    assert facts["margin"] == pytest.approx(1 / 0.3)


@pytest.mark.parametrize("regression", [False, True])
def test_each_fold_fits_its_own_scaling(run, regression):
    X = np.random.default_rng(1).normal(size=(30, 2))
    y = X[:, 0] if regression else np.sign(X[:, 0])
    X[0, 0] *= 1000  # With this row in view, the scaling flattens the feature that matters.
    pd.DataFrame(X, columns=["a", "b"]).assign(y=y).to_csv("t.csv", index=False)
    flags = "--cv 3 --scale minmax --kernel rbf --gamma 1 --C 1" + " --regression" * regression
    found = run(f"fit t.csv {flags} --json").json["cv"]
    model = (SVR if regression else SVC)(gamma=1, tol=1e-9)
    how = {"cv": 3}
    if regression:
        how = {"cv": KFold(3, shuffle=True, random_state=0), "scoring": "neg_mean_squared_error"}
    inside = cross_val_score(make_pipeline(MinMaxScaler((-1, 1)), model), X, y, **how).mean()
    leaky = cross_val_score(model, MinMaxScaler((-1, 1)).fit_transform(X), y, **how).mean()
    assert abs(inside - leaky) > 0.02
    assert (-(found["rmse"] ** 2) if regression else found["accuracy"]) == pytest.approx(
        inside, 1e-5
    )


@pytest.mark.filterwarnings("always:The least populated class")
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_folds_cope_with_a_class_of_one_row(run, scale):
    write("t.csv", "x,y\n" + "".join(f"{i},a\n{20 + i},b\n" for i in range(6)) + "50,c\n")
    result = run(f"fit t.csv --cv 3 --C 10 --scale {scale} --json")
    # Only the lone row is missed, in the fold of five rows that holds it out.
    assert result.json["cv"]["accuracy"] == pytest.approx((4 / 5 + 1 + 1) / 3)
    assert "warning" in result.err


def rows(head, row):
    return head + "".join(f"{row(i)}\n" for i in range(24))


@pytest.mark.parametrize(
    ("text", "given", "added"),
    [
        (rows("", lambda i: f"{i % 2},{i % 5},{i / 7}"), "", "--label 1"),
        (rows("a,z\n", lambda i: f"{i % 2},{i / 7}"), "", "--regression"),
        (rows("", lambda i: f"{i % 5},{i / 7}"), "", "--regression"),
        (rows("a;z\n", lambda i: f"{i % 5};{i + 1}.125"), "", "--decimal . --regression"),
        (rows("rare,1,2\n", lambda i: f"{'pq'[i % 2]},{i % 5},{i % 3}"), "", "--no-header"),
        (rows("a,y,name\n", lambda i: f"{i % 5},{i % 2},p{i}"), "", "--ignore name"),
        (
            rows("a,y\n", lambda i: f"{'5more' if i % 4 == 0 else i % 4},{i % 2}"),
            "",
            "--categorical a",
        ),
        (
            rows(
                'a,"b,c",d e,f,y\n',
                lambda i: f"{['--', 'NA', i / 7][min(i, 2)]},p{i},q{i},1,{i % 2}",
            ),
            "--ignore f --kernel=rbf",
            "--na-values usual,-- --missing mean --ignore b,c --ignore 'd e'",
        ),
    ],
    ids=range(8),
)
def test_the_advised_command_works(run, text, given, added):
    write("my data.csv", text)
    command = f"fit 'my data.csv' {given}".strip()
    assert run(command, 2).err.splitlines()[-1] == f"convexsvm {command} {added}"
    run(f"{command} {added}")


def test_the_advised_command_keeps_a_column_with_one_bad_cell_and_settles_dates(run):
    write("t.csv", rows("a,d,y\n", lambda i: f"{i / 7 or 'inf'},0{i % 9 + 1}/03/2024,{i % 2}"))
    advised = run("fit t.csv --json", 2).err.splitlines()[-1]
    assert advised.endswith("--json --dates dmy --na-values usual,inf --missing mean")
    facts = run(advised.removeprefix("convexsvm")).json
    assert (facts["n_samples"], facts["n_features"]) == (24, 2)


def test_predict_drops_rows_as_training_did_and_then_numbers_the_rest(run):
    write("t.csv", "x,y\n0,no\n1,no\n,no\n3,yes\n4,yes\n")
    write("new.csv", "x,y\n0,no\nNA,no\n4,\n")
    run("fit t.csv --missing drop -o m")
    assert run("predict m new.csv").out == "line,prediction\n2,no\n4,yes\n"
    assert run("predict m a.csv").out == "no\nno\nyes\nyes\n"


def test_a_terminal_gets_no_control_characters_but_a_file_gets_the_label(run, monkeypatch):
    write("t.csv", "x,y\n0,\x1b[2Jno\n4,yes\n")
    assert "\x1b" not in run("fit t.csv -o m").out
    assert run("predict m t.csv").out == "\x1b[2Jno\nyes\n"
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert run("predict m t.csv").out == "\\x1b[2Jno\nyes\n"


def test_no_command_is_advised_that_its_other_flags_would_contradict(run):
    write("z.csv", rows("a,z\n", lambda i: f"{i % 2},{i / 7}"))
    write("three.csv", rows("a,y\n", lambda i: f"{i or ''},{i % 3}"))
    for command in "path z.csv", "fit z.csv --hard", "path three.csv":
        assert "This command" not in run(command, 2).err


def test_predict_remembers_how_training_was_read_and_is_advised_to_keep_its_rows(run):
    write("t.csv", "by:me\nx:y\n0:no\n1:no\n3:yes\n4:yes\n")
    write("gap.csv", "x,y\n0,?\nNA,?\n")
    run("fit t.csv --delimiter : --skip 1 -o m")
    assert run("predict m t.csv").out == run("predict m a.csv").out == "no\nno\nyes\nyes\n"
    assert run("predict m gap.csv", 2).err.endswith("predict m gap.csv --missing mean\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--class-weight maybe=2", "no class 'maybe'"),
        ("--class-weight yes", "CLASS=WEIGHT"),
        ("--class-weight yes=-1", "positive"),
        ("--class-weight yes=1,YES=2", "twice"),
        ("--class-weight balanced --hard", "no losses to weigh"),
        ("--class-weight balanced --one-class", "does not go with"),
        ("--sample-weight y --label y --ignore 1", "needs a label and a feature"),
        ("--kernel precomputed --scale standard", "Leave out --scale"),
        ("--kernel precomputed --gamma 1", "no meaning"),
        ("--cv 3", "largest has 2"),
    ],
)
def test_bad_flags_are_refused(run, flags, message):
    assert message in run(f"fit a.csv {flags}", 2).err
