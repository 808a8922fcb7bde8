"""The survey's problems. A seed decides the estimator, its arguments, the columns and the target.

problem = draw(17)
X, y, weights = problem.data()
problem.ours().fit(X, y, sample_weight=weights)
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.random import Generator
from sklearn import svm

import convexsvm as cs

CLASSIFIERS = ["SVC", "NuSVC", "LinearSVC"]
ESTIMATORS = [*CLASSIFIERS, "SVR", "NuSVR", "LinearSVR", "OneClassSVM"]
UNSCALED = ["unscaled", "time stamps"]
COLUMNS = ["normal", "binary", "one-hot", "ordinal", "repeated", "one or two", "wide", *UNSCALED]
TARGETS = ["clean", "noisy", "rare", "integer", "constant"]
_SHARE_AT_DEFAULTS = 0.3
_SHARE_WEIGHTED = 0.1


@dataclass(frozen=True)
class Drawn:
    """A problem of the survey. Its data are made only when they are asked for."""

    seed: int
    estimator: str
    arguments: dict[str, Any]
    columns: str
    target: str
    n: int
    d: int
    weighted: bool

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        words = [f"{self.n} × {self.d} {self.columns}", self.target, "weighted" * self.weighted]
        return f"{self.estimator}({arguments}) on {', '.join(filter(None, words))}"

    @property
    def is_plain(self) -> bool:
        """Whether it has the default arguments and scaled columns."""
        return not (self.arguments or self.weighted or self.columns in UNSCALED)

    def ours(self) -> Any:
        return getattr(cs, f"Convex{self.estimator}")(**self.arguments)

    def namesake(self) -> Any:
        return getattr(svm, self.estimator)(**self.arguments)

    def data(self) -> tuple[Any, Any, Any]:
        """X, y and the rows' weights. The last two may be None."""
        random = np.random.default_rng([self.seed, 1])
        X = np.ascontiguousarray(_columns(random, self.columns, self.n, self.d), dtype=float)
        make = _labels if self.estimator in CLASSIFIERS else _values
        y = make(random, self.target, _signal(random, X)) if self.target else None
        return X, y, random.lognormal(0, 2, self.n) if self.weighted else None


def draw(seed: int) -> Drawn:
    """The problem with this seed."""
    random = np.random.default_rng([seed, 0])
    estimator = ESTIMATORS[seed % len(ESTIMATORS)]
    columns = _pick(random, COLUMNS)
    target = _pick(random, TARGETS[:-1] if estimator in CLASSIFIERS else TARGETS)
    n = _log_uniform(random, 300, 1000 if columns == "wide" else 10_000)
    least, most = {"one or two": (1, 2), "wide": (n, 5 * n), "one-hot": (8, 60)}.get(
        columns, (3, 50)
    )
    d = _log_uniform(random, least, most)
    at_defaults = random.random() < _SHARE_AT_DEFAULTS
    arguments = {} if at_defaults else _arguments(random, estimator)
    weighted = not at_defaults and random.random() < _SHARE_WEIGHTED
    target = "" if estimator == "OneClassSVM" else target
    return Drawn(seed, estimator, arguments, columns, target, n, d, weighted)


def problems(first_seed: int, how_many: int, texts: Sequence[str] = ("",)) -> Iterator[Drawn]:
    """The first problems from a seed on whose descriptions contain any of the texts."""
    drawn = map(draw, islice(count(first_seed), 200 * how_many))
    return islice((each for each in drawn if any(text in str(each) for text in texts)), how_many)


def _pick(random: Generator, choices: Sequence[Any]) -> Any:
    return choices[random.integers(len(choices))]


def _log_uniform(random: Generator, least: int, most: int) -> int:
    return round(least * (most / least) ** random.random())


def _arguments(random: Generator, estimator: str) -> dict[str, Any]:
    """A point of the grid that a search would try."""
    grid: dict[str, list[Any]] = {}
    if estimator not in ("NuSVC", "OneClassSVM"):
        grid["C"] = [0.01, 0.1, 1, 10, 100, 1000]
    if estimator in ("NuSVC", "NuSVR", "OneClassSVM"):
        grid["nu"] = [0.01, 0.05, 0.1, 0.25, 0.5, 0.75]
    if estimator in ("SVR", "LinearSVR"):
        grid["epsilon"] = [0, 0.01, 0.1, 0.5]
    if estimator in CLASSIFIERS:
        grid["class_weight"] = [None, None, None, "balanced"]
    if estimator == "LinearSVR":
        grid["loss"] = ["epsilon_insensitive", "squared_epsilon_insensitive"]
    elif estimator == "LinearSVC":
        name, value = _pick(
            random, [("loss", "hinge"), ("loss", "squared_hinge"), ("penalty", "l1")]
        )
        grid[name] = [value]
    else:
        grid["kernel"] = [_pick(random, ["rbf"] * 6 + ["linear"] * 3 + ["poly"])]
        if grid["kernel"] == ["rbf"]:
            grid["gamma"] = ["scale", "scale", 0.001, 0.01, 0.1, 1, 10]
    point = {name: _pick(random, values) for name, values in grid.items()}
    return {name: value for name, value in point.items() if value is not None}


def _columns(random: Generator, kind: str, n: int, d: int) -> Any:
    if kind == "binary":
        return random.random((n, d)) < random.uniform(0.05, 0.5, d)
    if kind == "ordinal":
        return random.integers(1, 6, (n, d))
    if kind == "one-hot":
        factors = np.array_split(np.arange(d), d // _pick(random, [2, 3, 4]))
        X = np.zeros((n, d))
        for levels in factors:
            shares = random.dirichlet(np.full(len(levels), 5))
            X[np.arange(n), random.choice(levels, n, p=shares)] = 1
        return X
    X = random.normal(size=(n, d))
    if kind == "repeated":  # Each row about five times, and some columns twice.
        return X[random.integers(n // 5, size=n)][:, random.integers(d, size=d)]
    if kind == "unscaled":  # Such as ages beside incomes.
        X[:, ::3] = np.exp(X[:, ::3])
        return (X + random.uniform(0, 5, d)) * 10 ** random.uniform(-2, 4, d)
    if kind == "time stamps":  # Seconds since 1970, over one year.
        X[:, 0] = 1.7e9 + np.sort(random.integers(365 * 86_400, size=n))
    return X


def _standardised(values: Any) -> Any:
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)


def _signal(random: Generator, X: Any) -> Any:
    """A function of the rows with variance 1: linear in half the problems, and otherwise bent."""
    first, second = _standardised(_standardised(X) @ random.normal(size=(X.shape[1], 2))).T
    return _standardised(first + random.integers(2) * np.sin(2 * second))


def _labels(random: Generator, kind: str, signal: Any) -> Any:
    strength, noise = {"clean": (1, 1e-9), "rare": (_pick(random, [0, 0.3, 1]), 1)}.get(
        kind, (1, _pick(random, [0.3, 1, 3]))
    )
    scores = strength * signal + noise * random.normal(size=len(signal))
    shares = {
        "rare": [_pick(random, [0.9, 0.95, 0.98])],
        "integer": np.linspace(0, 1, random.integers(4, 7))[1:-1],
    }.get(kind, [0.5])
    return np.digitize(scores, np.quantile(scores, shares))


def _values(random: Generator, kind: str, signal: Any) -> Any:
    if kind == "constant":
        return np.full(len(signal), _pick(random, [0.0, 1.0, 3.7]))
    if kind in ("rare", "integer"):
        return _labels(random, kind, signal).astype(float)
    noise = _pick(random, [0.1, 0.3, 1]) if kind == "noisy" else 0
    return signal + noise * random.normal(size=len(signal))
