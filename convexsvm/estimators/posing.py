"""From an estimator's input and parameters to the package's problems."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from convexsvm.batch.batch import Batch, sides_of
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import settings
from convexsvm.estimators.objects import Objects, holds_numbers
from convexsvm.numerics.arrays import Floats, Indices, Matrix, is_dense, with_constant
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.inputs import rows_to_score
from convexsvm.problem.kernels.functions import Kernel, Linear, Precomputed
from convexsvm.problem.objective.losses import Hinge, as_loss
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, form_of, with_feature_names


class Training(NamedTuple):
    """A fit's checked input, with what the estimator's parameters come to on it.

    Attributes:
        X: The rows, or their kernel matrix if they are `objects`.
        y: A regression's values, or each row's position in `classes`. None for one class.
        weights: `sample_weight`.
        factors: The weight of each of the `classes`.
        gamma: The number that `gamma` stands for, if the kernel takes one.
        intercept: Whether the problems have a free b.
        constant: LIBLINEAR has no free b. It adds a feature of this value, whose weight is
            penalised like any other, and so do its counterparts here.
    """

    X: Matrix
    y: Any
    weights: Floats
    classes: NDArray[Any] | None = None
    factors: Floats | None = None
    gamma: float | None = None
    kernel: Kernel = Linear()
    intercept: bool = True
    constant: float | None = None
    objects: Objects | None = None

    @property
    def costs(self) -> Floats:
        """Each row's weight times its class's."""
        return self.weights if self.factors is None else self.weights * self.factors[self.y]

    @property
    def rows(self) -> Matrix:
        """X as the problems have it."""
        return with_constant(self.X, self.constant)

    def reweighted(self, estimator: Any, weights: Floats) -> Training:
        """The same rows with other weights, such as a fold's, and all that depends on those."""
        return _with_parameters(estimator, self.X, self.y, weights, self.classes, self.objects)


def read(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Training:
    """Check a fit's input. The estimator records its features."""
    kernel, objects, classes = vars(estimator).get("kernel"), None, None
    if settings.is_function(kernel) and not holds_numbers(X):
        objects = Objects(copy.copy(X), settings.frozen(kernel))
        X = objects.kernel_values(X)
    if isinstance(estimator, ClassifierMixin):
        X, classes, y, weights = settings.training_data(estimator, X, y, sample_weight)
    else:
        has_y = isinstance(estimator, RegressorMixin)
        X, y = (
            settings.validated(estimator, X, y)
            if has_y
            else (settings.validated(estimator, X), None)
        )
        weights = settings.row_weights(sample_weight, X.shape[0])
    return _with_parameters(estimator, X, y, weights, classes, objects)


def _with_parameters(
    estimator: Any,
    X: Matrix,
    y: Any,
    weights: Floats,
    classes: NDArray[Any] | None,
    objects: Objects | None,
) -> Training:
    parameters, factors = vars(estimator), None
    if classes is not None:
        factors = settings.class_weights(estimator.class_weight, classes, y, weights)
    intercept = checks.flag("fit_intercept", parameters.get("fit_intercept", True))
    if "kernel" not in parameters:
        scaling = estimator.intercept_scaling
        is_penalised = intercept and not settings.is_infinite(scaling)
        constant = checks.scale("intercept_scaling", scaling) if is_penalised else None
        intercept = intercept and not is_penalised
        return Training(X, y, weights, classes, factors, intercept=intercept, constant=constant)
    gamma, kernel = settings.gamma_and_kernel(parameters, X, weights)
    kernel = Precomputed() if objects else kernel
    return Training(X, y, weights, classes, factors, gamma, kernel, intercept, None, objects)


def one_problem(estimator: Any, data: Training, problem: Problem) -> Batch:
    """The batch of an estimator that solves only this."""
    return Batch.of(_named(estimator, data, problem))


def regression(estimator: Any, data: Training, **tube: Any) -> Batch:
    """A `RegressionSVM` with the estimator's C, and these further keywords."""
    problem = RegressionSVM(
        data.rows,
        data.y,
        C=checks.number("C", estimator.C),
        kernel=data.kernel,
        intercept=data.intercept,
        sample_weight=data.weights,
        constraints=ModelConstraints.of(estimator, data),
        **tube,
    )
    return one_problem(estimator, data, problem)


def binary_problems(
    estimator: Any,
    data: Training,
    *,
    C: Any = 1.0,
    loss: Any = "hinge",
    penalty: Any = "l2",
    nu: float | None = None,
) -> Batch:
    """A problem for each pair of the classes that have weight, or for each against the rest."""
    assert data.classes is not None
    X, weights = data.rows, data.costs
    present = settings.present_classes(data.y, weights)
    # Each member takes its rows from one problem, whose own labels mean nothing.
    whole = _margin(X, data.y == present[0], weights, C, loss, penalty, data)
    sides = sides_of(present, estimator.multi_class == "ovr")
    batch = Batch.of_classes(_named(estimator, data, whole), data.classes, data.y, weights, sides)
    batch = replace(batch, nu=nu) if nu else batch
    constraints = ModelConstraints.of(estimator, data)
    return _constrained(batch, X, constraints) if constraints else batch


def _margin(
    X: Matrix, y: Any, weights: Floats, C: Any, loss: Any, penalty: Any, data: Training
) -> HardSVM | SoftSVM:
    shared = {"kernel": data.kernel, "penalty": penalty, "intercept": data.intercept}
    if penalty is None:
        if C != 1 and not settings.is_infinite(C):
            raise InputError("penalty=None takes no C. Leave it out.")
        return SoftSVM(X, y, loss=loss, sample_weight=weights, **shared)
    if settings.is_infinite(C):
        if as_loss(loss) != Hinge():
            raise InputError(f"C=inf is the hard margin, which has no loss such as {loss!r}.")
        return HardSVM(X, y, **shared)
    C = checks.number("C", C)
    return SoftSVM(X, y, C=C, loss=loss, sample_weight=weights, **shared)


def _named(estimator: Any, data: Training, problem: Problem) -> Problem:
    """The problem with the estimator's column names, if its columns are those."""
    names = settings.feature_names(estimator)
    if names is None or data.constant is not None or isinstance(data.kernel, Precomputed):
        return problem
    return with_feature_names(problem, names)


@dataclass(frozen=True)
class ModelConstraints:
    """An estimator's `constraints`, as a problem takes them.

    The user's function is about the estimator's model, which is `scale` times the problem's.
    """

    function: Callable[[Any], Any]
    read: Callable[[Any], Matrix]
    """From the argument of `v.f` to rows like the estimator's."""
    scale: float = 1.0
    constant: float | None = None
    """As in `with_constant`."""

    @classmethod
    def of(cls, estimator: Any, data: Training, scale: float = 1.0) -> ModelConstraints | None:
        """Those of an estimator that is being fitted, or None if it has none."""
        function = estimator.constraints
        if function is None:
            return None
        if not callable(function):
            raise InputError("constraints must be a function, such as lambda v: [v.w >= 0].")
        names, width = settings.feature_names(estimator), data.X.shape[1]
        read = partial(rows_to_score, expected=names, width=width)
        return cls(
            function, data.objects.kernel_values if data.objects else read, scale, data.constant
        )

    def __call__(self, variables: Any) -> Any:
        return self.function(_ModelVariables(variables, self))


@dataclass(frozen=True)
class _ModelVariables:
    """What the user's function receives: the estimator's model, in the problem's variables."""

    _variables: Any
    _units: ModelConstraints

    def _scaled(self, expression: Any) -> Any:
        return expression if self._units.scale == 1 else self._units.scale * expression

    @property
    def w(self) -> Any:
        """A row of `coef_`."""
        w = self._variables.w
        return self._scaled(w if self._units.constant is None else w[:-1])

    @property
    def b(self) -> Any:
        """An entry of `intercept_`."""
        constant, variables = self._units.constant, self._variables
        return self._scaled(variables.b if constant is None else constant * variables.w[-1])

    def f(self, rows: Any) -> Any:
        """The scores of these rows."""
        rows = with_constant(self._units.read(rows), self._units.constant)
        return self._scaled(self._variables.f(rows))


def _constrained(batch: Batch, X: Matrix, constraints: ModelConstraints) -> Batch:
    """The batch whose every member obeys the estimator's constraints."""
    matrix = None  # A problem's own kernel matrix is symmetrised, and in float64.
    if isinstance(batch.whole.kernel, Precomputed):
        matrix = X.copy() if is_dense(X) else X.toarray()
        if batch.by_pairs:
            raise InputError(
                "A pair of classes has only its own part of a kernel matrix. With constraints, "
                'use multi_class="ovr".'
            )
    if batch.by_pairs:  # SVC negates a pair's function.
        constraints = replace(constraints, scale=-1.0)
    return replace(batch, constrain=partial(_obeying, constraints, matrix, batch.nu is not None))


def _obeying(
    constraints: ModelConstraints, matrix: Floats | None, by_nu: bool, plain: Problem, rows: Indices
) -> Problem:
    """A member with constraints. `plain` is the one without, and has these rows."""
    X = plain.X if matrix is None else matrix[np.ix_(rows, rows)]
    given: dict[str, Any] = {"kernel": plain.kernel, "constraints": constraints}
    given |= {"penalty": plain.penalty, "intercept": plain.intercept}
    problem: Problem
    if isinstance(plain, SoftSVM):
        given |= {"C": plain.C if plain.lam else None, "loss": plain.loss}
        problem = SoftSVM(X, plain.y, sample_weight=plain.sample_weight, **given)
    else:
        problem = HardSVM(X, plain.y, **given)
    limits = form_of(problem).constraints
    if by_nu and limits and (limits.affine is None or limits.affine.h.any()):
        raise InputError(
            "ConvexNuSVC divides its model by the margin ρ, which keeps only piecewise-linear "
            "constraints with no constant term, such as v.w >= 0. For others, use ConvexSVC."
        )
    return with_feature_names(problem, plain.feature_names)
