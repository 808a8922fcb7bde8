"""`fit --cv` with its flags, against `GridSearchCV`, and what the report says of each class."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn import model_selection as selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from test_cli import run, write  # noqa: F401

import convexsvm as cs

# ruff: noqa: F811

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(60, 2)) * [1, 50]
Z = X[:, 0] + X[:, 1] / 80 + 0.6 * GENERATOR.normal(size=60)
LABELS = np.where(Z > 0.3, "sick", "healthy")
PATIENTS = np.arange(60) % 7


def save(y, **more):
    pd.DataFrame(X, columns=["a", "b"]).assign(**more, y=y).to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    ("flags", "splitter", "scoring"),
    [
        ("--scoring roc_auc", selection.StratifiedKFold(3), "roc_auc"),
        ("--scoring f1 --groups patient", selection.StratifiedGroupKFold(3), "f1"),
        ("--time-series", selection.TimeSeriesSplit(3), "accuracy"),
        ("--regression --groups patient --scoring r2", selection.GroupKFold(3), "r2"),
        ("--regression --time-series", selection.TimeSeriesSplit(3), "neg_mean_squared_error"),
    ],
)
def test_the_whole_grid_is_that_of_a_grid_search(run, flags, splitter, scoring):
    regression, groups = "--regression" in flags, PATIENTS if "--groups" in flags else None
    save(Z if regression else LABELS, **{} if groups is None else {"patient": groups})
    flags += " --C 9,0.7 --gamma 0.1,1" + " --epsilon 0.5,0.1" * regression
    facts = run(f"fit t.csv --kernel rbf --scale standard --cv 3 {flags} --json").json
    model, name = (SVR(tol=1e-9), "svr") if regression else (SVC(tol=1e-9), "svc")
    grid = {"C": [0.7, 9], "gamma": [0.1, 1]} | ({"epsilon": [0.1, 0.5]} if regression else {})
    search = selection.GridSearchCV(
        make_pipeline(StandardScaler(), model),
        {f"{name}__{key}": values for key, values in grid.items()},
        cv=splitter,
        scoring=scoring,
    ).fit(X, Z if regression else LABELS == "sick", groups=groups)
    results, found = search.cv_results_, facts["cv"]["grid"]
    assert (facts["n_features"], facts["cv"]["scoring"]) == (2, scoring)
    assert [{f"{name}__{key}": each[key] for key in grid} for each in found] == results["params"]
    assert [each["score"] for each in found] == pytest.approx(results["mean_test_score"], abs=1e-5)
    assert [each["fold_scores"][2] for each in found] == pytest.approx(
        results["split2_test_score"], abs=1e-5
    )
    assert {f"{name}__{key}": facts[key] for key in grid} == search.best_params_
    assert all(each["certified"] for each in found)


def test_balanced_weights_tune_the_weighted_accuracy_and_find_the_rare_class(run):
    generator = np.random.default_rng(0)
    for name in ("train.csv", "test.csv"):
        y = np.arange(1000) % 20 == 0
        rows = generator.normal(size=(1000, 2)) + 1.6 * y[:, None]
        pd.DataFrame(rows, columns=["a", "b"]).assign(y=y).to_csv(name, index=False)
    flags = "--kernel rbf --cv 3 --C 0.1,1,10 --class-weight balanced --test test.csv"
    facts = run(f"fit train.csv {flags} --json").json
    assert facts["cv"]["scoring"] == "weighted_accuracy"
    # The best rule finds Φ(1.6·√2/2) = 87% of each class.
    assert [each["recall"] > 0.7 for each in facts["test"]["by_class"]] == [True, True]


def test_each_classes_recall_and_precision_in_training_and_held_out(run):
    save(LABELS)
    command = "fit t.csv --scale standard --cv 3 --C 2 --class-weight sick=3 --test t.csv"
    facts = run(f"{command} --json").json
    svc = SVC(kernel="linear", C=2, class_weight={"sick": 3}, tol=1e-9)
    model = make_pipeline(StandardScaler(), svc)
    fitted = model.fit(X, LABELS).predict(X)
    held_out = selection.cross_val_predict(model, X, LABELS, cv=3)
    line = "sick"
    for found, predicted in (facts, fitted), (facts["cv"], held_out), (facts["test"], fitted):
        precision, recall, _, sizes = metrics.precision_recall_fscore_support(LABELS, predicted)
        table = pd.DataFrame(found["by_class"])
        assert table.label.tolist() == ["healthy", "sick"]
        np.testing.assert_allclose(table.iloc[:, 1:].T, [sizes, recall, precision])
        line += f" {recall[1]:.1%} {precision[1]:.1%}"
    assert line.split() in [each.split() for each in run(command).out.splitlines()]


@pytest.mark.parametrize("flags", ["--probability", "--cv 2 --scoring neg_log_loss"])
def test_the_saved_model_has_probabilities(run, flags):
    save(LABELS)
    assert run(f"fit t.csv --C 0.01 {flags} -o m --json").json["probability"]
    expected = cs.ConvexSVC(kernel="linear", C=0.01, probability=True).fit(X, LABELS)
    np.testing.assert_allclose(cs.load("m").estimator.predict_proba(X), expected.predict_proba(X))


def test_a_C_that_is_too_small_for_the_units_of_the_target_is_named(run):
    write("t.csv", "x,pay\n" + "".join(f"{x / 2},{20_000 + 10_000 * x}\n" for x in range(1, 11)))
    command = "fit t.csv --regression --kernel rbf --scale standard"
    assert "C = 1 is too small for the target's units" in (out := run(command).out)
    assert "Try --C 30000," in out
    facts = run(f"{command} --C 30000 --json").json
    assert (facts["training"]["r2"] > 0.95, facts["solution_notes"]) == (True, [])
    save(GENERATOR.normal(size=60))  # With nothing to learn, no C would help.
    assert "too small" not in run("fit t.csv --regression --scale standard").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--C 1,5", "--C has several values"),
        ("--cv 2 --C 1,-1", "--C must be"),
        ("--cv 2 --C 1,nan", "--C must be"),
        ("--cv 2 --C 1,inf", "use --hard"),
        ("--cv 2 --gamma 1,2", "no meaning for the linear kernel"),
        ("--scoring f1", "--scoring needs --cv"),
        ("--time-series", "--time-series needs --cv"),
        ("--groups patient", "--groups needs --cv"),
        ("--cv 2 --scoring f2", "balanced_accuracy"),
        ("--cv 2 --label a --ignore y --regression --scoring f1", "--scoring f1 cannot score"),
        ("--cv 8 --groups patient", "that many groups, but there are 7"),
        ("--cv 60 --time-series", "rows after the first"),
        ("--cv 59 --time-series", "would train only on"),
        ("--regression --probability", "--probability does not go with --regression"),
    ],
)
def test_flags_that_cannot_be_met_are_named(run, flags, message):
    save(LABELS, patient=PATIENTS)
    assert message in run(f"fit t.csv {flags}", 2).err
