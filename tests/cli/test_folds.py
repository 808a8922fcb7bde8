"""`fit --cv` scores as scikit-learn does when each fold sees only its own training rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils.class_weight import compute_sample_weight
from test_cli import run  # noqa: F401

# ruff: noqa: F811

N = 30
SHUFFLED = KFold(3, shuffle=True, random_state=0)
GAMMAS = np.geomspace(0.1, 10, 5)


def table():
    """Row 0 moves a mean and a variance far, and is alone in its category."""
    generator = np.random.default_rng(2)
    X = pd.DataFrame(generator.normal(size=(N, 2)), columns=["a", "b"])
    z = (X.a + 0.5 * generator.normal(size=N)).to_numpy()
    X.loc[0, "a"] = 300
    X.loc[1::4, "a"] = np.nan
    X["c"] = ["rare", *generator.choice(["u", "v"], N - 1)]
    return X, z


def prepared(X, train, scale):
    encode = make_column_transformer(
        (SimpleImputer(), ["a", "b"]), (OneHotEncoder(handle_unknown="ignore"), ["c"])
    )
    steps = make_pipeline(encode, StandardScaler(with_mean=scale, with_std=scale))
    return steps.fit(X.iloc[train]).transform(X)


def gamma_scale(rows):
    return 1 / (rows.shape[1] * rows.var())


def squared_error(model, rows, z, train, test):
    return np.mean((model.fit(rows[train], z[train]).predict(rows[test]) - z[test]) ** 2)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_a_classifiers_means_categories_gamma_and_weights(run, scale):
    X, z = table()
    y = z > 0.3
    X.assign(y=y).to_csv("t.csv", index=False)
    flags = f"--missing mean --scale {scale} --kernel rbf --C 2 --class-weight balanced"
    facts = run(f"fit t.csv --cv 3 {flags} --json").json
    scores, balanced = np.zeros(len(GAMMAS)), compute_sample_weight("balanced", y)
    for train, test in StratifiedKFold(3).split(X, y):
        rows = prepared(X, train, scale == "standard")
        for place, gamma in enumerate(GAMMAS * gamma_scale(rows[train])):
            model = SVC(C=2, gamma=gamma, class_weight="balanced", tol=1e-9)
            model.fit(rows[train], y[train])
            scores[place] += model.score(rows[test], y[test], balanced[test]) / 3
    unit = gamma_scale(prepared(X, np.arange(N), scale == "standard"))
    assert facts["cv"]["score"] == pytest.approx(scores.max())
    assert facts["gamma"] == pytest.approx(unit * GAMMAS[scores.round(9).argmax()])


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_a_regressions_means_categories_gamma_and_lam(run, scale):
    X, z = table()
    X.assign(z=z).to_csv("t.csv", index=False)
    flags = f"--regression --missing mean --scale {scale} --kernel rbf --lam 0.01"
    facts = run(f"fit t.csv --cv 3 {flags} --json").json
    errors = np.zeros(len(GAMMAS))
    for train, test in SHUFFLED.split(X):
        rows = prepared(X, train, scale == "standard")
        for place, gamma in enumerate(GAMMAS * gamma_scale(rows[train])):
            model = SVR(C=1 / (2 * 0.01 * len(train)), gamma=gamma, tol=1e-9)
            errors[place] += squared_error(model, rows, z, train, test) / 3
    assert facts["cv"]["rmse"] == pytest.approx(np.sqrt(errors.min()), 1e-5)
    assert facts["C"] == pytest.approx(1 / (2 * 0.01 * N))


def test_sparse_rows_means_and_the_unit_of_C(run):
    X, z = table()
    rows = X.assign(c=X.c == "rare").to_numpy(float)
    dump_svmlight_file(np.nan_to_num(rows, nan=777), z, "t.svm", zero_based=False)
    with open("t.svm", "r+") as file:
        text = file.read().replace(":777", ":nan")
        file.seek(0)
        file.write(text)
    facts = run("fit t.svm --regression --cv 3 --missing mean --kernel rbf --gamma 1 --json").json
    errors = np.zeros(9)
    for train, test in SHUFFLED.split(X):
        filled = SimpleImputer().fit(rows[train]).transform(rows)[:, : 3 if 0 in train else 2]
        for place, C in enumerate(z[train].std() * np.geomspace(0.01, 100, 9)):
            errors[place] += squared_error(SVR(C=C, gamma=1, tol=1e-9), filled, z, train, test) / 3
    assert facts["cv"]["rmse"] == pytest.approx(np.sqrt(errors.min()), 1e-5)
