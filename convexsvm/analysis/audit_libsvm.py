"""The problems of `SVC`, `NuSVC`, `SVR`, `NuSVR` and `OneClassSVM`, and LIBSVM's answers."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from convexsvm.analysis.audit_parts import (
    Fitted,
    LibsvmPart,
    coefficients,
    not_its_data,
    objective,
    same_values,
)
from convexsvm.certificate.free_variables import completed
from convexsvm.common import checks
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Indices, to_dense
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.kernels.functions import RBF, Polynomial
from convexsvm.problem.svm import KernelLike, Problem, SoftSVM, form_of

MODELS = (SVC, NuSVC, SVR, NuSVR, OneClassSVM)


def parts(fitted: Fitted) -> list[LibsvmPart]:
    """The model's problems, in the order of its `intercept_`."""
    model, n = fitted.model, len(fitted.predictions)
    if model.shape_fit_[0] != n:
        raise not_its_data(f"it saw {model.shape_fit_[0]:,} rows, not {n:,}")
    support = _support_rows(fitted)
    # With no support vectors of its own, it reads the columns that `support_` names, right or not.
    columns = support if model.support_vectors_.shape[0] else model.support_
    dual = to_dense(model.dual_coef_)
    if len(model.intercept_) == 1:
        alpha, used = (np.bincount(rows, dual[0], n) for rows in (support, columns))
        return [_part(fitted, 0, np.ones(n, bool), alpha, used)]
    assert fitted.y is not None
    classes = model.classes_.tolist()
    of_vectors = np.repeat(np.arange(len(classes)), model.n_support_)
    found = []
    for index, (first, second) in enumerate(itertools.combinations(range(len(classes)), 2)):
        # A pair's score favours its first class, and a vector's coefficients skip its own class.
        signed = -np.select([of_vectors == first, of_vectors == second], dual[[second - 1, first]])
        alpha, used = (np.bincount(rows, signed, n) for rows in (support, columns))
        part = _part(fitted, index, np.isin(fitted.y, model.classes_[[first, second]]), alpha, used)
        found.append(replace(part, name=f"{classes[first]!r} against {classes[second]!r}"))
    return found


def _support_rows(fitted: Fitted) -> Indices:
    """LIBSVM drops rows of weight 0 before it numbers them, so `support_` may be shifted."""
    model = fitted.model
    kept = np.flatnonzero(fitted.weights)
    support = model.support_.astype(np.intp)
    readings = [kept[support], support] if support.max(initial=0) < len(kept) else [support]
    if model.support_vectors_.shape[0]:
        X = checks.matrix(fitted.X)
        readings = [rows for rows in readings if same_values(X[rows], model.support_vectors_, EPS)]
    if not readings:
        raise not_its_data("its support vectors are not the rows of X that it says they are")
    if is_classifier(model):
        assert fitted.y is not None
        labels = np.repeat(model.classes_, model.n_support_)
        readings = [rows for rows in readings if np.array_equal(fitted.y[rows], labels)]
    if not readings:
        raise not_its_data("its support vectors have other labels")
    return np.asarray(readings[0])


def _part(fitted: Fitted, index: int, members: Any, alpha: Floats, used: Floats) -> LibsvmPart:
    """`alpha` is the model's coefficient on each row of X, and `used` is what it predicts with."""
    model = fitted.model
    rows = np.flatnonzero(members | (used != 0))
    problem = _problem(fitted, rows, members)
    form = form_of(problem)
    scale, unit = _scales(model, form, alpha[rows], fitted.weights[members].sum())
    multipliers = form.y * _by_term(form, scale * alpha[rows])
    if (multipliers > form.costs * (1 + 1e-9)).any():
        raise not_its_data("a multiplier exceeds C times its row's weight, or the limit of its nu")
    sign = -1.0 if len(model.intercept_) > 1 else 1.0

    def function(weights: Floats, factor: float) -> Classifier:
        """The model's function with these weights on the rows, times the factor."""
        if form.linear:
            W, b = coefficients(model, slice(index, index + 1))
            w, offset = sign * W[0], sign * compensated.dot(form.centre, W[0], b[0])
        else:
            w, offset = _by_term(form, weights[rows]), sign * model.intercept_[index]
        # NuSVC's margin is 1, and NuSVR does not report its ε, so it is given the best one.
        level = -factor if isinstance(model, NuSVC) else None
        return completed(form, factor * w, factor * offset, level)

    value = objective(problem, function(used, abs(scale)))
    misreads = not np.array_equal(alpha, used)
    found = function(alpha, scale)
    return LibsvmPart(problem, value, None, rows, found, multipliers, unit, misreads)


def _scales(model: Any, form: Form, alpha: Floats, total: float) -> tuple[float, float]:
    """The problem's scores over the model's, and the `unit` of a part. `total` is its weight."""
    if isinstance(model, OneClassSVM):
        return 1 / (model.nu * total), model.nu * total
    if isinstance(model, NuSVC):
        # The multipliers sum to ν before they are divided by ρ, which a loose fit leaves below 0.
        return model.nu / float(form.y @ alpha), total
    return 1.0, 1.0


def _by_term(form: Form, by_row: Floats) -> Floats:
    """In regression, a row's coefficient goes to the one of its two terms that has its sign."""
    values = by_row[form.sources]
    return np.where(form.y * values > 0, values, 0.0) if form.regression else values


def _problem(fitted: Fitted, rows: Indices, members: Any) -> Problem:
    """The model's problem on these rows. Those that are not `members` have no weight."""
    model = fitted.model
    X = _rows_of(fitted.X, rows, columns_too=model.kernel == "precomputed")
    weights = (fitted.weights * members)[rows]
    kernel = _kernel(model)
    if isinstance(model, OneClassSVM):
        return OneClass(X, nu=model.nu, kernel=kernel, sample_weight=weights)
    assert fitted.y is not None
    y = np.where(members, fitted.y, fitted.y[members][0])[rows]
    if isinstance(model, NuSVC):  # It ignores its class_weight.
        return NuSVM(X, y, nu=model.nu, kernel=kernel, sample_weight=weights)
    if isinstance(model, SVC):
        weights = weights * model.class_weight_[model.classes_.searchsorted(y)]
        return SoftSVM(X, y, C=model.C, kernel=kernel, sample_weight=weights)
    tube: Any = {"nu": model.nu} if isinstance(model, NuSVR) else {"epsilon": model.epsilon}
    return RegressionSVM(X, y, C=model.C, kernel=kernel, sample_weight=weights, **tube)


def _rows_of(X: Any, rows: Indices, *, columns_too: bool) -> Any:
    if len(rows) == np.shape(X)[0]:
        return X
    if columns_too:
        return np.asarray(X)[np.ix_(rows, rows)]
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return (X.tocsr() if sparse.issparse(X) else np.asarray(X))[rows]


def _kernel(model: Any) -> KernelLike:
    if model.kernel == "rbf":
        return RBF(model._gamma)
    if model.kernel == "poly":
        return Polynomial(model.degree, model._gamma, model.coef0)
    kernel: KernelLike = model.kernel
    return kernel
