"""From an estimator's input and parameters to the package's problems."""

from __future__ import annotations

import copy
import math
import traceback
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, OutlierMixin
from sklearn.utils import check_array

from convexsvm.batch.batch import Batch, sides_of
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import inputs as settings
from convexsvm.estimators.inputs import Objects, holds_numbers
from convexsvm.kernels.functions import Kernel, Linear, Precomputed
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    first_copies,
    is_dense,
    stack_rows,
    with_constant,
)
from convexsvm.problem.constraints import Variables, checked_data, rows_of
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.losses import Hinge, as_loss
from convexsvm.problem.points import rows_to_score
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, with_feature_names

_PIPELINES = ("sklearn.pipeline", "imblearn.pipeline")
_FEWEST_SHARED = 10  # Correctness: a grid of round numbers may share fewer rows by chance.


def pipeline_inputs() -> list[Any]:
    """The X of each Pipeline that this thread is fitting."""
    return [
        frame.f_locals.get("X")
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__") in _PIPELINES
        and frame.f_code.co_name in ("fit", "fit_predict")
    ]


def refuse_raw_rows(scored: list[Any], inputs: list[Any], X: Matrix) -> None:
    """Raise if the arguments of `v.f` are rows of these inputs, which the steps changed into X."""
    if not (scored and inputs):
        return
    rows = stack_rows([checks.matrix(each, copy=False) for each in scored])
    for given in inputs:
        raw = _complete_rows(given, checks.column_names(scored[0]))
        if raw is not None and raw.shape[1] == X.shape[1] and _are_raw(rows, raw, X):
            raise InputError(
                "v.f was given rows of the Pipeline's input, but the model sees them only after "
                "the earlier steps, in other units. Write v.scores for the scores of the training "
                "rows, and pass anything else about them, such as groups, as constraint_data."
            )


def _complete_rows(given: Any, names: tuple[Any, ...] | None) -> Matrix | None:
    """An input's rows that lack no value, in these columns. None if they are not numbers."""
    try:
        columns = given[list(names)] if names and hasattr(given, "iloc") else given
        raw = check_array(columns, accept_sparse="csr", dtype=float, ensure_all_finite=False)
        return checks.matrix(raw[np.isfinite(raw @ np.ones(raw.shape[1]))], copy=False)
    except (ValueError, TypeError, KeyError):
        return None


def _are_raw(rows: Matrix, raw: Matrix, X: Matrix) -> bool:
    """Whether `rows` has all the raw rows that X lacks, or is mostly made of such rows."""
    parts = [rows, raw, checks.matrix(X, copy=False)]
    labels = first_copies(stack_rows(parts))
    ends = np.cumsum([part.shape[0] for part in parts[:-1]])
    in_rows, in_raw, in_X = (
        np.bincount(own, minlength=len(labels)) for own in np.split(labels, ends)
    )
    if 2 * in_X[in_raw > 0].sum() >= X.shape[0]:  # The steps only choose rows, or mend a few.
        return False
    changed = in_raw * (in_X == 0)
    shared = changed[in_rows >= changed].sum()
    # Data of round numbers repeat their rows. A grid that meets them by chance lacks the copies.
    has_copies = shared >= 0.9 * changed[in_rows > 0].sum()
    is_most = shared == changed.sum() or 2 * shared >= rows.shape[0]
    return bool(shared >= _FEWEST_SHARED and has_copies and is_most)


_LINEAR = Linear()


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
    classes: NDArray[Any] | None
    factors: Floats | None
    gamma: float | None
    kernel: Kernel
    intercept: bool
    constant: float | None
    objects: Objects | None
    constraint_data: Any

    @property
    def costs(self) -> Floats:
        """Each row's weight times its class's."""
        return self.weights if self.factors is None else self.weights * self.factors[self.y]

    @property
    def rows(self) -> Matrix:
        """X as the problems have it. A new array is marked, so that they do not copy it again."""
        if self.constant is None or not is_dense(self.X):
            return with_constant(self.X, self.constant)
        rows = np.empty((len(self.X), self.X.shape[1] + 1))
        rows[:, :-1], rows[:, -1] = self.X, self.constant
        return rows.view(checks.Private)

    def reweighted(self, estimator: Any, weights: Floats) -> Training:
        """The same rows with other weights, such as a fold's, and all that depends on those."""
        factors, gamma, kernel = _weighted(estimator, self.X, self.y, self.classes, weights)
        kernel = self.kernel if self.objects else kernel
        return self._replace(weights=weights, factors=factors, gamma=gamma, kernel=kernel)


def read(estimator: Any, X: Any, y: Any, sample_weight: Any, constraint_data: Any) -> Training:
    """Check a fit's input. The estimator records its features."""
    parameters, objects, classes = vars(estimator), None, None
    if settings.is_function(parameters.get("kernel")) and not holds_numbers(X):
        objects = Objects(copy.copy(X), settings.frozen(estimator.kernel))
        X = objects.kernel_values(X)
    X, y = settings.validated(estimator, X, y, not isinstance(estimator, OutlierMixin))
    if isinstance(estimator, ClassifierMixin):
        classes, y = settings.classes_and_labels(y)
    who = "A fit needs" if classes is None else "Two classes need"
    weights = settings.row_weights(sample_weight, X.shape[0], who)
    data = checked_data(constraint_data, len(weights), estimator.constraints)

    factors, gamma, kernel = _weighted(estimator, X, y, classes, weights)
    kernel = Precomputed() if objects else kernel
    intercept, constant = checks.flag("fit_intercept", parameters.get("fit_intercept", True)), None
    if intercept and not settings.is_infinite(parameters.get("intercept_scaling", math.inf)):
        intercept, constant = False, checks.scale("intercept_scaling", estimator.intercept_scaling)
    return Training(
        X, y, weights, classes, factors, gamma, kernel, intercept, constant, objects, data
    )


def _weighted(
    estimator: Any, X: Matrix, y: Any, classes: NDArray[Any] | None, weights: Floats
) -> tuple[Floats | None, float | None, Kernel]:
    """What depends on the rows' weights: the classes' factors, gamma and the kernel."""
    factors = None
    if classes is not None:
        factors = settings.class_weights(estimator.class_weight, classes, y, weights)
    if "kernel" not in vars(estimator):
        return factors, None, _LINEAR
    return factors, *settings.gamma_and_kernel(vars(estimator), X, weights)


def unless_ones(weights: Floats) -> Floats | None:
    """The weights as a problem's `sample_weight`. None saves it from checking them again."""
    return weights if np.count_nonzero(weights != 1) else None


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
        sample_weight=unless_ones(data.weights),
        **constraints_of(estimator, data),
        **tube,
    )
    return one_problem(estimator, data, problem)


def joint_problem(estimator: Any, data: Training, kind: Any, **terms: Any) -> Any:
    """One problem of this kind for all the classes that have weight, with the estimator's C."""
    assert data.classes is not None
    present = settings.present_classes(data.y, data.costs)
    X, y, weights = data.rows, data.y, data.costs
    if len(present) < len(data.classes):
        kept = np.isin(y, present)
        X, y, weights = X[kept], y[kept], weights[kept]
    C = checks.number("C", estimator.C)
    problem = kind(
        X, data.classes[y], C=C, intercept=data.intercept, sample_weight=weights, **terms
    )
    return _named(estimator, data, problem)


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
    present = np.bincount(data.y, weights).nonzero()[0]
    # Each member takes its rows from one problem, whose own labels mean nothing.
    labels = np.zeros(len(weights), bool)
    labels[weights.argmax()] = True
    if len(present) == 1 and "kernel" not in vars(estimator) and np.count_nonzero(weights) > 1:
        present = np.array([0, present[0] or 1])  # LinearSVC takes this, as bagging needs.
    elif len(present) < 2:
        settings.present_classes(data.y, weights)  # It says why not.
    whole = _margin(X, labels, weights, C, loss, penalty, data)
    sides = sides_of(present, estimator.multi_class == "ovr")
    batch = Batch.of_classes(_named(estimator, data, whole), data.classes, data.y, weights, sides)
    batch = replace(batch, nu=nu) if nu else batch
    if estimator.constraints is None:
        return batch
    sign = -1.0 if batch.by_pairs else 1.0  # SVC negates a pair's function.
    return _constrained(batch, X, **constraints_of(estimator, data, sign))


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
    return SoftSVM(X, y, C=C, loss=loss, sample_weight=unless_ones(weights), **shared)


def _named(estimator: Any, data: Training, problem: Problem) -> Problem:
    """The problem with the estimator's column names, if its columns are those."""
    names = settings.feature_names(estimator)
    if names is None or data.constant is not None or isinstance(data.kernel, Precomputed):
        return problem
    return with_feature_names(problem, names)


def constraints_of(estimator: Any, data: Training, scale: float = 1.0) -> dict[str, Any]:
    """The keywords that give a problem the estimator's constraints, if it has any.

    The user's function is about the estimator's model, which is `scale` times the problem's.
    """
    if estimator.constraints is None:
        return {}
    if not callable(estimator.constraints):
        raise InputError("constraints must be a function, such as lambda v: [v.w >= 0].")
    names = settings.feature_names(estimator)
    function = partial(_in_units, estimator.constraints, data, names, scale, pipeline_inputs())
    return {"constraints": function, "constraint_data": data.constraint_data}


def _in_units(
    function: Any,
    data: Training,
    names: tuple[Any, ...] | None,
    scale: float,
    inputs: list[Any],
    v: Variables,
) -> Any:
    """Call the user's function with the estimator's model in place of the problem's."""
    scored = []

    def read(given: Any) -> Matrix:
        if isinstance(data.kernel, Precomputed) and v._rows.X.shape != data.X.shape:
            raise InputError(
                "A pair of classes has only its own part of a kernel matrix. Use v.scores in place "
                'of v.f, or multi_class="ovr".'
            )
        given = data.objects.kernel_values(given) if data.objects else given
        scored.append(given)
        return with_constant(rows_to_score(given, names, data.X.shape[1]), data.constant)

    constraints = function(replace(v, _read=read, _scale=scale, _constant=data.constant))
    refuse_raw_rows(scored, inputs, data.X)
    return constraints


def _constrained(batch: Batch, X: Matrix, constraints: Any, constraint_data: Any) -> Batch:
    """The batch whose every member obeys the constraints."""
    matrix = None  # A problem's own kernel matrix is symmetrised, and in float64.
    if isinstance(batch.whole.kernel, Precomputed):
        matrix = X.copy() if is_dense(X) else X.toarray()
    by_nu = batch.nu is not None
    return replace(batch, constrain=partial(_obeying, constraints, constraint_data, matrix, by_nu))


def _obeying(
    constraints: Any, data: Any, matrix: Floats | None, by_nu: bool, plain: Problem, rows: Indices
) -> Problem:
    """A member with constraints. `plain` is the one without, and has these rows."""
    X = plain.X if matrix is None else matrix[np.ix_(rows, rows)]
    given: dict[str, Any] = {"kernel": plain.kernel, "constraints": constraints}
    given |= {"constraint_data": rows_of(data, rows)}
    given |= {"penalty": plain.penalty, "intercept": plain.intercept}
    problem: Problem
    if isinstance(plain, SoftSVM):
        given |= {"C": plain.C if plain.lam else None, "loss": plain.loss}
        problem = SoftSVM(X, plain.y, sample_weight=plain.sample_weight, **given)
    else:
        problem = HardSVM(X, plain.y, **given)
    limits = problem._form.constraints
    if by_nu and limits and (limits.affine is None or limits.affine.h.any()):
        raise InputError(
            "ConvexNuSVC divides its model by the margin ρ, which keeps only piecewise-linear "
            "constraints with no constant term, such as v.w >= 0. For others, use ConvexSVC."
        )
    return with_feature_names(problem, plain.feature_names)
