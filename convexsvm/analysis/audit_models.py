"""A scikit-learn model as `audit` sees it: the problems that it was to solve, and its answers.

`read` finds the rows that reached the model, and makes a `Part` of each of its problems. LIBSVM's
models hold multipliers and support vectors. Those of LIBLINEAR and SGD hold only coefficients.
"""

from __future__ import annotations

import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.class_weight import compute_class_weight

from convexsvm.analysis.certify import by_term
from convexsvm.certificate import gap
from convexsvm.certificate.margins import measure
from convexsvm.certificate.primal_point import completed
from convexsvm.errors import InputError
from convexsvm.kernels.functions import RBF, Polynomial
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix, column_magnitudes, to_dense
from convexsvm.problem import checks
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Loss
from convexsvm.problem.penalties import ElasticNet
from convexsvm.problem.svm import KernelLike, Problem, SoftSVM

_LIBSVM = (SVC, NuSVC, SVR, NuSVR, OneClassSVM)
_MODELS = (*_LIBSVM, LinearSVC, LinearSVR, SGDClassifier)

_SAME_VALUE = 1e-5  # Relative to its column. Two ways to transform a row can differ by rounding.
_ROUNDINGS = 100  # Of the largest entry, for a column that holds nothing but rounding.


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model, with the data that reach it."""

    model: Any
    X: Any
    y: NDArray[Any] | None
    sample_weight: Floats | None
    predictions: NDArray[Any]

    @property
    def weights(self) -> Floats:
        """`sample_weight`, or else ones."""
        return np.ones(len(self.predictions)) if self.sample_weight is None else self.sample_weight


@dataclass(frozen=True, eq=False)
class Part:
    """One of a model's problems. A model of several classes has one for each pair, or each class.

    Attributes:
        problem: A `Problem`, or a `CrammerSinger`.
        objective: Its objective at the function that the model predicts with.
        name: Which classes it separates, if the model has other parts.
    """

    problem: Any
    objective: float
    name: str | None


@dataclass(frozen=True, eq=False)
class LinearPart(Part):
    """A problem of LIBLINEAR's or of SGD's.

    Attributes:
        functions: The rows of `coef_` that answer it.
        pose: From X and `intercept=` to the same problem on other features.
    """

    functions: slice
    pose: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class LibsvmPart(Part):
    """A problem of LIBSVM's.

    Attributes:
        rows: Those of X that it has.
        found: The function that LIBSVM found.
        multipliers: LIBSVM's own, one for each term, on the problem's scale.
        unit: A margin as LIBSVM's `tol` measures it, over the problem's.
        misreads_columns: Whether the model predicts with the wrong columns of its kernel matrix.
    """

    rows: Indices
    found: Classifier
    multipliers: Floats
    unit: float
    misreads_columns: bool


def read(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Fitted, Sequence[Part]]:
    """The model with the data that reach it, and its problems."""
    steps: list[Any] = []
    while isinstance(model, Pipeline) and model.steps:
        *before, model = (step for _, step in model.steps)
        steps += [step for step in before if step is not None and not isinstance(step, str)]
    _check_model(model)
    try:
        rows = _transformed(steps, X)
        predictions = model.predict(rows)
    except InputError:
        raise
    except NotFittedError as error:
        raise InputError(f"A step of the pipeline is not fitted. {error}") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"The model cannot take this X. {error}") from error
    n = len(predictions)
    targets = None if isinstance(model, OneClassSVM) else _targets(model, y, n)
    weights = None if sample_weight is None else checks.row_weights(sample_weight, n)
    fitted = Fitted(model, rows, targets, weights, predictions)
    for label in getattr(model, "classes_", np.zeros(0)).tolist():
        if not fitted.weights[targets == label].any():
            raise InputError(f"Class {label!r} has no weight. Fit the model without its rows.")
    _check_reproducible(steps, X, y)
    return fitted, _libsvm_parts(fitted) if isinstance(model, _LIBSVM) else _linear_parts(fitted)


def _check_model(model: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, _MODELS):
        hint = " Pass its best_estimator_." if hasattr(model, "best_estimator_") else ""
        given = f"the class {model.__name__}" if isinstance(model, type) else name
        raise InputError(
            f"audit takes a fitted {', '.join(kind.__name__ for kind in _MODELS)}, or a Pipeline "
            f"that ends in one, not {given}.{hint}"
        )
    if not hasattr(model, "n_iter_"):
        raise InputError(f"This {name} is not fitted. Call its fit(X, y) first.")
    if getattr(model, "kernel", None) == "sigmoid":
        raise InputError(
            "The sigmoid kernel is not positive semidefinite, so its problem is not convex and "
            'has no optimum that can be proven. Use kernel="rbf".'
        )
    if getattr(model, "learning_rate", None) in ("pa1", "pa2"):
        raise InputError(
            'Passive-aggressive steps minimise no one objective. Use learning_rate="optimal".'
        )


def _targets(model: Any, y: Any, n_rows: int) -> NDArray[Any]:
    if y is None:
        raise InputError(f"Give the y that this {type(model).__name__} was fitted on.")
    values = np.asarray(y)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"y has shape {values.shape}, but X has {n_rows:,} rows.")
    values = values.ravel()
    if is_classifier(model) and set(values.tolist()) != set(model.classes_.tolist()):
        found = f"{list(dict.fromkeys(values.tolist()))!r:.200}"
        raise not_its_data(f"its classes are {model.classes_.tolist()}, not {found}")
    return values if is_classifier(model) else checks.vector(values, "y", n_rows, "row")


def _objective(problem: Problem, classifier: Classifier) -> float:
    """The problem's objective at this classifier."""
    form = problem._form
    return gap.objective(form, classifier, measure(form, classifier))


def linear_objective(problem: Any, W: Floats, b: Floats) -> float:
    """The problem's objective at the functions Wx + b, of which only Crammer–Singer has several."""
    if not isinstance(problem, CrammerSinger):
        offset = compensated.dot(problem._form.centre, W[0], b[0])
        return _objective(problem, Classifier(W[0], offset))
    if len(W) == 1:  # Of two classes' functions, which sum to 0, LinearSVC keeps the difference.
        W, b = np.vstack([-W, W]) / 2, np.append(-b, b) / 2
    form: Any = problem._form
    return float(form.objective(np.vstack([W.T, b + W @ form.centre])))


def coefficients(model: Any, functions: slice) -> tuple[Floats, Floats]:
    """Some rows of a linear model's `coef_`, and their intercepts."""
    W = np.atleast_2d(to_dense(model.coef_).astype(float))
    return W[functions], (np.zeros(len(W)) + model.intercept_)[functions]


def _same_values(X: Matrix, other: Any, eps: float) -> bool:
    """Whether two matrices agree but for rounding, in a precision whose spacing at 1 is `eps`."""
    if X.shape != other.shape:
        return False
    sizes = column_magnitudes(checks.matrix(X))
    allowed = _SAME_VALUE * sizes + _ROUNDINGS * eps * sizes.max()
    return bool((column_magnitudes(checks.matrix(X - other)) <= allowed).all())


def not_its_data(reason: str) -> InputError:
    """The error for a model that was fitted on other data, with the evidence as `reason`."""
    return InputError(
        f"The model was not fitted on these data: {reason}. Give the X, y and sample_weight that "
        "it was fitted on, in the same order, and leave its settings as they were."
    )


# Pipelines.


def _transformed(steps: list[Any], X: Any) -> Any:
    """X after each of the steps."""
    for step in steps:
        if not hasattr(step, "transform"):
            raise _not_reproduced(step)
        X = step.transform(X)
    return X


def _check_reproducible(steps: list[Any], X: Any, y: Any) -> None:
    """Refuse a step whose `transform` does not give the rows that it gave in training.

    Those rows are gone, so copies of the steps are fitted again, and compared with themselves.
    """
    twins = [clone(step, safe=False) for step in steps]
    rows = [X]
    with warnings.catch_warnings():  # The user has seen them once.
        warnings.simplefilter("ignore")
        for twin in twins:
            if hasattr(twin, "fit_transform"):
                rows.append(twin.fit_transform(rows[-1], y))
            else:
                rows.append(twin.fit(rows[-1], y).transform(rows[-1]))
        # Only the last step's output is sure to be numbers, so each is judged by its effect there.
        for index in reversed(range(len(twins))):
            again = _transformed(twins[index:], rows[index])
            single = np.float32 in list(getattr(again, "dtypes", [getattr(again, "dtype", None)]))
            eps = float(np.finfo(np.float32 if single else np.float64).eps)
            if not _same_values(checks.matrix(rows[-1]), checks.matrix(again), eps):
                raise _not_reproduced(steps[index])


def _not_reproduced(step: Any) -> InputError:
    return InputError(
        f"The pipeline's {type(step).__name__} does not transform the training rows as it did "
        "while it was fitted, so the rows that the model saw cannot be recovered. Keep the output "
        "of the steps' fit_transform, fit the model to that, and audit the model alone."
    )


# LIBSVM.


def _libsvm_parts(fitted: Fitted) -> list[LibsvmPart]:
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
        return [_libsvm_part(fitted, 0, np.ones(n, bool), alpha, used)]
    assert fitted.y is not None
    classes = model.classes_.tolist()
    of_vectors = np.repeat(np.arange(len(classes)), model.n_support_)
    found = []
    for index, (first, second) in enumerate(itertools.combinations(range(len(classes)), 2)):
        # A pair's score favours its first class, and a vector's coefficients skip its own class.
        signed = -np.select([of_vectors == first, of_vectors == second], dual[[second - 1, first]])
        alpha, used = (np.bincount(rows, signed, n) for rows in (support, columns))
        part = _libsvm_part(
            fitted, index, np.isin(fitted.y, model.classes_[[first, second]]), alpha, used
        )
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
        readings = [rows for rows in readings if _same_values(X[rows], model.support_vectors_, EPS)]
    if not readings:
        raise not_its_data("its support vectors are not the rows of X that it says they are")
    if is_classifier(model):
        assert fitted.y is not None
        labels = np.repeat(model.classes_, model.n_support_)
        readings = [rows for rows in readings if np.array_equal(fitted.y[rows], labels)]
    if not readings:
        raise not_its_data("its support vectors have other labels")
    return np.asarray(readings[0])


def _libsvm_part(
    fitted: Fitted, index: int, members: Any, alpha: Floats, used: Floats
) -> LibsvmPart:
    """`alpha` is the model's coefficient on each row of X, and `used` is what it predicts with."""
    model = fitted.model
    rows = np.flatnonzero(members | (used != 0))
    problem = _libsvm_problem(fitted, rows, members)
    form = problem._form
    scale, unit = _scales(model, form, alpha[rows], fitted.weights[members].sum())
    multipliers = form.y * by_term(form, scale * alpha[rows])
    if (multipliers > form.costs * (1 + 1e-9)).any():
        raise not_its_data("a multiplier exceeds C times its row's weight, or the limit of its nu")
    sign = -1.0 if len(model.intercept_) > 1 else 1.0

    def function(weights: Floats, factor: float) -> Classifier:
        """The model's function with these weights on the rows, times the factor."""
        if form.linear:
            W, b = coefficients(model, slice(index, index + 1))
            w, offset = sign * W[0], sign * compensated.dot(form.centre, W[0], b[0])
        else:
            w, offset = by_term(form, weights[rows]), sign * model.intercept_[index]
        # NuSVC's margin is 1, and NuSVR does not report its ε, so it is given the best one.
        level = -factor if isinstance(model, NuSVC) else None
        return completed(form, factor * w, factor * offset, level)

    value = _objective(problem, function(used, abs(scale)))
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


def _libsvm_problem(fitted: Fitted, rows: Indices, members: Any) -> Problem:
    """The model's problem on these rows. Those that are not `members` have no weight."""
    model = fitted.model
    X = fitted.X
    if len(rows) < len(members):
        X = _safe_indexing(*indexable(X), rows)  # A user's kernel gets the type that it knows.
        X = np.asarray(X)[:, rows] if model.kernel == "precomputed" else X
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


def _kernel(model: Any) -> KernelLike:
    if model.kernel == "rbf":
        return RBF(model._gamma)
    if model.kernel == "poly":
        return Polynomial(model.degree, model._gamma, model.coef0)
    kernel: KernelLike = model.kernel
    return kernel


# LIBLINEAR and SGD.


def _linear_parts(fitted: Fitted) -> list[LinearPart]:
    """The model's problems, in the order of its `coef_`."""
    model, y, weights = fitted.model, fitted.y, fitted.weights
    assert y is not None
    if isinstance(model, LinearSVR):
        terms = {"C": model.C, "epsilon": model.epsilon, "loss": model.loss}
        return [_linear_part(fitted, partial(RegressionSVM, z=y, sample_weight=weights, **terms))]
    weighted = weights * _class_weights(fitted)[model.classes_.searchsorted(y)]
    if getattr(model, "multi_class", None) == "crammer_singer":
        return [
            _linear_part(fitted, partial(CrammerSinger, y=y, C=model.C, sample_weight=weighted))
        ]
    # SGD counts its steps. After `partial_fit` it reports one epoch, and the count says less.
    if isinstance(model, SGDClassifier) and model.n_iter_ > 1:
        seen = round((model.t_ - 1) / model.n_iter_)
        if seen != len(y):
            raise not_its_data(f"it saw {seen:,} rows, not {len(y):,}")
    pose = partial(SoftSVM, **_settings(model, len(y)))
    if len(model.classes_) == 2:
        return [_linear_part(fitted, partial(pose, y=y, sample_weight=weighted))]
    found = []
    for index, label in enumerate(model.classes_.tolist()):
        # The rest are not given their classes' weights.
        own = partial(pose, y=y == label, sample_weight=np.where(y == label, weighted, weights))
        found.append(
            _linear_part(fitted, own, slice(index, index + 1), f"{label!r} against the rest")
        )
    return found


def _linear_part(
    fitted: Fitted, pose: Any, functions: slice = slice(None), name: str | None = None
) -> LinearPart:
    problem = pose(fitted.X, intercept=bool(fitted.model.fit_intercept))
    value = linear_objective(problem, *coefficients(fitted.model, functions))
    return LinearPart(problem, value, name, functions, pose)


def _class_weights(fitted: Fitted) -> Floats:
    model = fitted.model
    # Only LinearSVC counts sample weights towards "balanced", and only since scikit-learn 1.7.
    able = "sample_weight" in inspect.signature(compute_class_weight).parameters
    counted = able and isinstance(model, LinearSVC)
    extra = {"sample_weight": fitted.sample_weight} if counted else {}
    return np.asarray(
        compute_class_weight(model.class_weight, classes=model.classes_, y=fitted.y, **extra)
    )


def _settings(model: Any, n_rows: int) -> dict[str, Any]:
    """The model's problem, as arguments to `SoftSVM`."""
    if isinstance(model, LinearSVC):
        return {"C": model.C, "loss": model.loss, "penalty": model.penalty}
    renamed: dict[str, Loss | str] = {
        "log_loss": "logistic",
        "squared_error": "squared",
        "modified_huber": Huberised(0.0, 0.5, -4.0, 0.0),
        "huber": Huberised(0.0, 1.0, -model.epsilon, model.epsilon),
        "epsilon_insensitive": EpsilonInsensitive(model.epsilon),
        "squared_epsilon_insensitive": Huberised(model.epsilon, 0.5),
    }
    loss = renamed.get(model.loss, model.loss)
    if model.penalty is None or model.alpha == 0:
        return {"loss": loss, "penalty": None}
    penalty = ElasticNet(model.l1_ratio) if model.penalty == "elasticnet" else model.penalty
    # SGD averages over the rows, whatever their weights. Its squared error is halved.
    C = (0.5 if model.loss == "squared_error" else 1) / (model.alpha * n_rows)
    return {"C": C, "loss": loss, "penalty": penalty}


# The losses that only SGDClassifier has. With labels of ±1, a regression loss of y − f is the same
# function of 1 − m, where m is the margin.


@dataclass(frozen=True)
class Huberised(Loss):
    """t²/(2·width), where t is how far m − 1 lies outside [−ε, ε].

    Where its slope would leave the range from `least_slope` to `greatest_slope`, it goes straight.
    """

    epsilon: float
    width: float
    least_slope: float = -math.inf
    greatest_slope: float = math.inf

    @property
    def corner(self) -> float | None:
        return 1 - self.epsilon if self.greatest_slope == 0 else None

    def _outside(self, margins: Floats) -> Floats:
        return np.asarray(margins - 1 - np.clip(margins - 1, -self.epsilon, self.epsilon))

    def value(self, margins: Floats) -> Floats:
        slopes = self.subgradient(margins)
        return np.asarray(slopes * (self._outside(margins) - self.width * slopes / 2))

    def subgradient(self, margins: Floats) -> Floats:
        return np.clip(self._outside(margins) / self.width, self.least_slope, self.greatest_slope)

    def conjugate(self, slopes: Floats) -> Floats:
        return np.asarray(slopes + self.epsilon * np.abs(slopes) + self.width * slopes**2 / 2)

    def curvature(self, margins: Floats) -> Floats:
        slopes = self.subgradient(margins)
        bends = (self.least_slope < slopes) & (slopes < self.greatest_slope)
        return np.where(bends & (np.abs(margins - 1) >= self.epsilon), 1 / self.width, 0.0)


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """max(0, |1 − m| − ε)."""

    epsilon: float

    def value(self, margins: Floats) -> Floats:
        return np.asarray(np.maximum(np.abs(margins - 1) - self.epsilon, 0.0))

    def subgradient(self, margins: Floats) -> Floats:
        return np.where(np.abs(margins - 1) > self.epsilon, np.sign(margins - 1), 0.0)

    def conjugate(self, slopes: Floats) -> Floats:
        return np.asarray(slopes + self.epsilon * np.abs(slopes))
