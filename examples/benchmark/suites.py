"""The benchmark's problems: public data sets from a folder, or small generated stand-ins."""

import lzma
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file, make_classification
from sklearn.preprocessing import StandardScaler

LINEAR = [
    "a9a",
    "w8a",
    "ijcnn1",
    "cod-rna",
    "phishing",
    "magic04",
    "covtype15k",
    "usps",
    "mnist10k",
]
AGAINST_SLOW_PEERS = ["a9a", "ijcnn1", "phishing", "magic04", "generated"]
SMOOTH = ["squared_hinge", "logistic"]
TEXT = ["reuters", "sector"]
RBF = {
    "phishing": (10, 0.05),
    "magic04": (10, 0.1),
    "usps": (10, 0.03),
    "mnist10k": (10, 0.02),
    "letter": (10, 2),
    "ijcnn1": (32, 2),
    "cod-rna": (1, 0.125),
    "a9a": (1, 0.05),
}

# The other kinds of problem use the RBF kernel with γ = 1/d on standardised columns.
REGRESSIONS = ["regression", "nu_regression"]
KINDS = [*REGRESSIONS, "one_class", "nu"]
FIRST_COLUMN_PREDICTED = ["magic04", "covtype15k", "letter", "cod-rna"]
LOW_NU = {"magic04": 0.35, "letter": 0.2, "usps": 0.1, "phishing": 0.15, "cod-rna": 0.2}
MOST_ROWS = 20_000
EPSILON = 0.1


@dataclass(frozen=True)
class Case:
    suite: str
    data: str
    C: float
    gamma: float | None = None
    intercept: bool = True
    nu: float | None = None

    @property
    def loss(self) -> str:
        if self.suite == "squared_text":
            return "squared_hinge"
        return self.suite if self.suite in SMOOTH else "hinge"

    @property
    def file(self) -> str:
        return "magic04.csv" if self.data == "magic04" else f"{self.data}.svm.xz"

    @property
    def peers(self) -> list[str]:
        if self.suite in KINDS:
            return ["scikit-learn"] + ["intelex"] * (self.suite != "one_class")
        if self.suite == "rbf":
            return ["SVC", "intelex"]
        first = "LogisticRegression" if self.suite == "logistic" else "LinearSVC"
        peers = [first, "liblinear-multicore"] + ["snapml"] * (self.loss == "hinge")
        if self.suite == "linear" and self.C == 1 and self.data in AGAINST_SLOW_PEERS:
            peers += ["ReHLine"] + ["SVC", "CVXPY"] * self.intercept
        return peers


def cases(quick: bool) -> list[Case]:
    names = (
        {"linear": ["generated"], "text": ["generated-text"]}
        if quick
        else {"linear": LINEAR, "text": TEXT}
    )
    linear = [
        Case(suite, name, C, intercept=intercept)
        for intercept in (True, False)
        for suite in names
        for name in names[suite]
        for C in (1, 100)
    ]
    linear += [Case(loss, name, C) for loss in SMOOTH for name in names["linear"] for C in (1, 100)]
    linear += [Case("squared_text", name, C) for name in names["text"] for C in (1, 100)]
    kernels = {"generated": (10, 0.05)} if quick else RBF
    rbf = [Case("rbf", name, C, gamma) for name, (C, gamma) in kernels.items()]
    kinds = [
        Case(suite, name, 1, nu=nu)
        for suite, nu in zip(REGRESSIONS, (None, 0.5), strict=True)
        for name in (["generated"] if quick else FIRST_COLUMN_PREDICTED)
    ]
    for name, low in ({"generated": 0.3} if quick else LOW_NU).items():
        kinds += [Case("one_class", name, 1, nu=nu) for nu in (0.1, 0.5)]
        kinds += [Case("nu", name, 1, nu=nu) for nu in (low, 0.5)]
    return linear + rbf + kinds


def generated(n: int, d: int) -> tuple[Any, Any]:
    """Four Gaussian clusters that overlap, with 1% of the labels drawn at random."""
    X, y = make_classification(n, d, n_informative=d // 2, n_redundant=0, random_state=0)
    X /= X.std(axis=0)
    return np.ascontiguousarray(X), 2.0 * y - 1


def _generated_text() -> tuple[Any, Any]:
    generator = np.random.default_rng(0)
    X = sparse.random_array((2000, 10_000), density=0.005, format="csr", rng=generator)
    scores = X @ generator.normal(size=X.shape[1]) + generator.normal(size=X.shape[0])
    return sparse.csr_matrix(X / 4), np.sign(scores)


def read(path: Path, n_features: int | None = None) -> tuple[Any, Any]:
    with lzma.open(path) as file:
        return load_svmlight_file(file, n_features=n_features, zero_based=False)


def load(case: Case, folder: Path | None) -> tuple[Any, Any]:
    """The one matrix that every solver gets, and labels of ±1, or values."""
    X, y = _two_classes(case, folder)
    if case.suite not in KINDS:
        return X, y
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:MOST_ROWS])
    X = StandardScaler().fit_transform(X[rows].toarray() if sparse.issparse(X) else X[rows])
    if case.suite in REGRESSIONS:
        return np.ascontiguousarray(X[:, 1:]), X[:, 0].copy()
    return X, np.ones(len(rows)) if case.suite == "one_class" else y[rows]


def _two_classes(case: Case, folder: Path | None) -> tuple[Any, Any]:
    if folder is None:
        return generated(3000, 20) if case.data == "generated" else _generated_text()
    if case.data == "magic04":
        table = pd.read_csv(folder / case.file, header=None)
        X = np.ascontiguousarray(table.iloc[:, :-1], dtype=float)
        return (X - X.mean(axis=0)) / X.std(axis=0), np.where(table.iloc[:, -1] == "h", 1.0, -1.0)
    X, labels = read(folder / case.file)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # As SVC requires.
    if case.data == "mnist10k":
        X = X / 255
    positive = labels == labels.max() if len(np.unique(labels)) == 2 else labels % 2 == 0
    dense = case.gamma is not None or X.nnz > 0.15 * X.shape[0] * X.shape[1]
    return X.toarray() if dense else X, np.where(positive, 1.0, -1.0)
