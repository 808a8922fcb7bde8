"""`convexsvm compare`."""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from convexsvm.analysis.compare import compare
from convexsvm.cli import bundled
from convexsvm.errors import InputError
from convexsvm.model.kernels import RBF, Kernel, Laplacian, Linear, Polynomial
from convexsvm.model.problems import HardSVM, Problem, SoftSVM


def run(options: Namespace) -> bool:
    """Print the comparison, and tell whether the methods agree."""
    X, y = _two_classes(*bundled.load(options.data), options.classes)
    if options.scale != "none":
        scaler = StandardScaler() if options.scale == "standard" else MinMaxScaler((-1, 1))
        X = scaler.fit_transform(X)
    kernel = _kernel(options, X.shape[1])
    problem: Problem
    if options.hard:
        problem, margin = HardSVM(X, y, kernel=kernel), "hard margin"
    else:
        C = 1.0 if options.C is None and options.lam is None else options.C
        problem = soft = SoftSVM(X, y, lam=options.lam, C=C, kernel=kernel)
        margin = f"lam = {soft.lam:.6g} (C = {soft.C:.6g})"
    comparison = compare(problem, solver=options.solver, time_limit=options.time_limit)
    classes = " against ".join(problem.classes)
    print(f"{options.data}: {X.shape[0]} rows, {X.shape[1]} features, {classes}")
    print(f"{options.kernel} kernel, {margin}, scaling: {options.scale}\n\n{comparison}")
    return comparison.agree


def _two_classes(X: Any, y: Any, choice: str | None) -> tuple[Any, Any]:
    present = np.unique(y).tolist()
    chosen = present if choice is None else [name.strip() for name in choice.split(",")]
    if len(chosen) != 2 or len(set(chosen) & set(present)) != 2:
        raise InputError(f"Pick two classes with --classes A,B, from: {', '.join(present)}.")
    rows = np.isin(y, chosen)
    return X[rows], y[rows]


def _kernel(options: Namespace, n_features: int) -> Kernel:
    takes = {"linear": [], "poly": ["gamma", "degree", "coef0"]}.get(options.kernel, ["gamma"])
    given = {name: getattr(options, name) for name in ("gamma", "degree", "coef0")}
    given = {name: value for name, value in given.items() if value is not None}
    for name in given:
        if name not in takes:
            raise InputError(f"--{name} has no meaning for the {options.kernel} kernel.")
    if options.kernel == "linear":
        return Linear()
    kinds: dict[str, Any] = {"rbf": RBF, "poly": Polynomial, "laplacian": Laplacian}
    kernel: Kernel = kinds[options.kernel](**{"gamma": 1 / n_features, **given})
    return kernel
