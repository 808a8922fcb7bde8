"""The fits of the everyday part: an estimator's name, its arguments and its data."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import suites
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import StandardScaler

_WITHOUT_FILE = {
    "iris": lambda: datasets.load_iris(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "moons": lambda: datasets.make_moons(1000, noise=0.25, random_state=0),
    "blobs": lambda: datasets.make_blobs(2000, 20, centers=100, cluster_std=5, random_state=0),
    "friedman": lambda: datasets.make_friedman1(10_000, noise=1, random_state=0),
    "rare class": lambda: datasets.make_classification(3000, weights=[0.95], random_state=0),
}
_CSV = ["banknote", "ionosphere", "magic04", "sonar"]


@cache
def _read(name: str, path: Path | None) -> tuple[Any, Any]:
    if path is None:
        return _WITHOUT_FILE[name]()
    if name in _CSV:
        table = pd.read_csv(path, header=None)
        return table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
    return suites.read(path)


@dataclass(frozen=True)
class Data:
    """A data set, cut to its first `classes` and then to a seeded sample of `rows`."""

    name: str
    rows: int | None = None
    classes: int | None = None
    standardised: bool = False
    container: str = "array"

    def __str__(self) -> str:
        words = [
            self.name,
            self.rows and f"{self.rows} rows",
            self.classes and f"{self.classes} classes",
            self.standardised and "standardised",
            self.container != "array" and self.container,
        ]
        return ", ".join(filter(None, words))

    @property
    def file(self) -> str | None:
        if self.name in _WITHOUT_FILE:
            return None
        return f"{self.name}.csv" if self.name in _CSV else f"{self.name}.svm.xz"

    def load(self, folder: Path | None) -> tuple[Any, Any]:
        X, y = _read(self.name, folder / self.file if self.file else None)
        kept = np.flatnonzero(np.isin(y, np.unique(y)[: self.classes]))
        kept = np.sort(np.random.default_rng(0).permutation(kept)[: self.rows])
        X, y = X[kept], y[kept]
        if self.container == "sparse":
            # scikit-learn's solvers take only 32-bit indices.
            X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
            return X, y
        X = np.ascontiguousarray(X.toarray() if sparse.issparse(X) else X)
        if self.standardised:
            X = StandardScaler().fit_transform(X)
        if self.container == "DataFrame":
            return pd.DataFrame(X).add_prefix("x"), pd.Series(y)
        return X, y


@dataclass(frozen=True)
class Fit:
    """`estimator` names a class of `sklearn.svm`, and with "Convex" in front one of ours."""

    estimator: str
    data: Data
    arguments: dict[str, Any] = field(default_factory=dict)
    weighted: bool = False

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.arguments.items())
        return f"Convex{self.estimator}({settings}) on {self.data}" + ", weighted" * self.weighted


def _frame(data: Data) -> Data:
    return replace(data, container="DataFrame")


IRIS, DIGITS, MOONS = Data("iris"), Data("digits"), Data("moons")
WINE = Data("wine", standardised=True)
CANCER = Data("breast cancer", standardised=True)
DIABETES = Data("diabetes", standardised=True)
FRIEDMAN = Data("friedman", 2000)
RARE = Data("rare class")
GERMAN = Data("german.numer", standardised=True)
A9A = Data("a9a", 3000, container="sparse")
REUTERS = Data("reuters", 1000, container="sparse")

# What people try first. The report gives these a table of their own.
FIRST_TRIED = [
    Fit("SVC", IRIS),
    Fit("SVC", Data("wine")),
    Fit("SVC", WINE),
    Fit("SVC", Data("breast cancer")),
    Fit("SVC", CANCER),
    Fit("SVC", DIGITS),
    Fit("SVC", Data("letter", 360, classes=15)),
    Fit("SVC", Data("letter", 5000), {"kernel": "linear"}),
]
FITS = [
    *FIRST_TRIED,
    Fit("SVC", _frame(IRIS), {"kernel": "linear"}),
    Fit("SVC", IRIS, {"probability": True, "random_state": 0}),
    Fit("SVC", Data("iris", 100), {"kernel": "poly"}),
    Fit("SVC", _frame(CANCER), {"C": 100}),
    Fit("SVC", CANCER, {"kernel": "linear"}),
    Fit("SVC", CANCER, {"probability": True, "random_state": 0}),
    Fit("SVC", CANCER, {"kernel": "precomputed"}),
    Fit("SVC", DIGITS, {"C": 10, "gamma": 0.001}),
    Fit("SVC", DIGITS, {"kernel": "poly"}),
    Fit("SVC", DIGITS, {"kernel": "linear"}),
    Fit("SVC", MOONS),
    Fit("SVC", Data("blobs")),
    Fit("SVC", RARE, {"class_weight": "balanced"}),
    Fit("SVC", _frame(Data("sonar")), {"C": 10}),
    Fit("SVC", Data("ionosphere"), {"kernel": "poly", "degree": 2, "coef0": 1}),
    Fit("SVC", Data("banknote"), {"C": 0.1}),
    Fit("SVC", Data("heart_scale", container="sparse"), {"gamma": "auto"}),
    Fit("SVC", GERMAN, weighted=True),
    Fit("SVC", Data("svmguide1")),
    Fit("SVC", A9A),
    Fit("SVC", REUTERS, {"kernel": "linear"}),
    Fit("SVC", Data("usps", 2000)),
    Fit("SVC", Data("covtype15k", 3000, standardised=True), {"C": 10}),
    Fit("SVC", Data("magic04", 10_000, standardised=True)),
    Fit("NuSVC", IRIS),
    Fit("NuSVC", _frame(WINE), {"kernel": "linear", "nu": 0.2}),
    Fit("NuSVC", CANCER, {"nu": 0.2}, weighted=True),
    Fit("NuSVC", DIGITS, {"nu": 0.1}),
    Fit("NuSVC", Data("ionosphere"), {"kernel": "poly"}),
    Fit("NuSVC", Data("phishing", 2000, container="sparse"), {"nu": 0.3}),
    Fit("LinearSVC", IRIS),
    Fit("LinearSVC", _frame(WINE)),
    Fit("LinearSVC", CANCER),
    Fit("LinearSVC", CANCER, {"loss": "hinge"}),
    Fit("LinearSVC", CANCER, {"penalty": "l1", "C": 0.1}),
    Fit("LinearSVC", WINE, {"multi_class": "crammer_singer"}),
    Fit("LinearSVC", Data("digits", standardised=True)),
    Fit("LinearSVC", Data("blobs", standardised=True)),
    Fit("LinearSVC", RARE, {"class_weight": "balanced"}),
    Fit("LinearSVC", GERMAN, {"C": 100}, weighted=True),
    Fit("LinearSVC", Data("letter", 5000)),
    Fit("LinearSVC", Data("a9a", 10_000, container="sparse")),
    Fit("LinearSVC", Data("reuters", container="sparse")),
    Fit("LinearSVC", Data("sector", classes=10, container="sparse")),
    Fit("SVR", DIABETES),
    Fit("SVR", _frame(DIABETES), {"kernel": "linear", "C": 10}),
    Fit("SVR", DIABETES, {"kernel": "poly"}, weighted=True),
    Fit("SVR", Data("friedman", 100), {"C": 100}),
    Fit("SVR", FRIEDMAN, {"C": 10, "epsilon": 0.5}),
    Fit("SVR", Data("friedman", 5000)),
    Fit("NuSVR", DIABETES, {"C": 100}),
    Fit("NuSVR", _frame(DIABETES), {"kernel": "linear"}),
    Fit("NuSVR", FRIEDMAN, {"nu": 0.2}),
    Fit("LinearSVR", DIABETES),
    Fit("LinearSVR", _frame(DIABETES), {"loss": "squared_epsilon_insensitive"}),
    Fit("LinearSVR", FRIEDMAN, {"C": 10, "epsilon": 0.5}, weighted=True),
    Fit("LinearSVR", Data("friedman")),
    Fit("LinearSVR", REUTERS),
    Fit("OneClassSVM", IRIS),
    Fit("OneClassSVM", _frame(CANCER), {"nu": 0.05}),
    Fit("OneClassSVM", MOONS, {"nu": 0.1}),
    Fit("OneClassSVM", DIGITS, {"kernel": "linear"}),
    Fit("OneClassSVM", A9A, {"nu": 0.1}),
    Fit("OneClassSVM", Data("magic04", 5000, standardised=True), {"nu": 0.1}),
]
# The models whose `predict` is timed.
PREDICTORS = [
    Fit("SVC", IRIS),
    Fit("SVC", _frame(CANCER)),
    Fit("SVC", DIGITS),
    Fit("SVC", DIGITS, {"kernel": "linear"}),
    Fit("NuSVC", WINE),
    Fit("LinearSVC", CANCER),
    Fit("LinearSVC", _frame(WINE)),
    Fit("LinearSVC", REUTERS),
    Fit("SVR", DIABETES),
    Fit("NuSVR", DIABETES),
    Fit("LinearSVR", DIABETES),
    Fit("OneClassSVM", CANCER),
]

# Grid searches of a scaler and an estimator.
SEARCHES = [
    ("SVC", Data("breast cancer")),
    ("SVC", Data("german.numer")),
    ("SVC", DIGITS),
    ("SVC", Data("svmguide1")),
    ("SVC", Data("magic04", 10_000)),
    ("SVR", Data("friedman", 500)),
    ("SVR", Data("friedman", 2000)),
    ("SVR", Data("friedman", 4000)),
]
