"""A scikit-learn model as an audit sees it: the problems that it was to solve, and its answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate import gap
from convexsvm.certificate.margins import measure
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices, Matrix, column_magnitudes, to_dense
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.svm import Problem, form_of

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


def objective(problem: Problem, classifier: Classifier) -> float:
    """The problem's objective at this classifier."""
    form = form_of(problem)
    return gap.objective(form, classifier, measure(form, classifier))


def linear_objective(problem: Any, W: Floats, b: Floats) -> float:
    """The problem's objective at the functions Wx + b, of which only Crammer–Singer has several."""
    if not isinstance(problem, CrammerSinger):
        offset = compensated.dot(form_of(problem).centre, W[0], b[0])
        return objective(problem, Classifier(W[0], offset))
    if len(W) == 1:  # Of two classes' functions, which sum to 0, LinearSVC keeps the difference.
        W, b = np.vstack([-W, W]) / 2, np.append(-b, b) / 2
    form: Any = problem._form
    return float(form.objective(np.vstack([W.T, b + W @ form.centre])))


def coefficients(model: Any, functions: slice) -> tuple[Floats, Floats]:
    """Some rows of a linear model's `coef_`, and their intercepts."""
    W = np.atleast_2d(to_dense(model.coef_).astype(float))
    return W[functions], (np.zeros(len(W)) + model.intercept_)[functions]


def same_values(X: Matrix, other: Any, eps: float) -> bool:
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
