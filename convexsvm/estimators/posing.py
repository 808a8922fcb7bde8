"""From an estimator's checked input to its problems, as a `Batch`, with the user's constraints."""

from __future__ import annotations

import traceback
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array

from convexsvm.errors import InputError
from convexsvm.estimators import inputs
from convexsvm.estimators.inputs import Training
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    first_copies,
    is_dense,
    stack_rows,
    with_constant,
)
from convexsvm.pipeline.batch import Batch, sides_of
from convexsvm.problem import checks
from convexsvm.problem.constraints import Variables, rows_of
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.losses import Hinge, as_loss
from convexsvm.problem.points import rows_to_score
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, with_feature_names

_PIPELINES = ("sklearn.pipeline", "imblearn.pipeline")
_FEWEST_SHARED = 10  # Correctness: a grid of round numbers may share fewer rows by chance.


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
    # Each member takes its rows from one problem. Its own labels mean nothing, but must be two.
    labels = np.zeros(len(weights), bool)
    labels[weights.argmax()] = True
    if len(present) == 1 and "kernel" not in vars(estimator) and np.count_nonzero(weights) > 1:
        present = np.array([0, present[0] or 1])  # LinearSVC takes this, as bagging needs.
    elif len(present) < 2:
        inputs.present_classes(data.y, weights)  # It says why not.
    whole = _margin(X, labels, weights, C, loss, penalty, data)
    sides = sides_of(present, estimator.multi_class == "ovr")
    batch = Batch.of_classes(named(estimator, data, whole), data.classes, data.y, weights, sides)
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
        if C != 1 and not inputs.is_infinite(C):
            raise InputError("penalty=None takes no C. Leave it out.")
        return SoftSVM(X, y, loss=loss, sample_weight=weights, **shared)
    if inputs.is_infinite(C):
        if as_loss(loss) != Hinge():
            raise InputError(f"C=inf is the hard margin, which has no loss such as {loss!r}.")
        return HardSVM(X, y, **shared)
    C = checks.number("C", C)
    return SoftSVM(X, y, C=C, loss=loss, sample_weight=unless_ones(weights), **shared)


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
    return Batch.of(named(estimator, data, problem))


def joint_problem(estimator: Any, data: Training, kind: Any, **terms: Any) -> Any:
    """One problem of this kind for all the classes that have weight, with the estimator's C."""
    assert data.classes is not None
    present = inputs.present_classes(data.y, data.costs)
    X, y, weights = data.rows, data.y, data.costs
    if len(present) < len(data.classes):
        kept = np.isin(y, present)
        X, y, weights = X[kept], y[kept], weights[kept]
    C = checks.number("C", estimator.C)
    problem = kind(
        X, data.classes[y], C=C, intercept=data.intercept, sample_weight=weights, **terms
    )
    return named(estimator, data, problem)


def unless_ones(weights: Floats) -> Floats | None:
    """The weights as a problem's `sample_weight`. None saves it from checking them again."""
    return weights if np.count_nonzero(weights != 1) else None


def named(estimator: Any, data: Training, problem: Problem) -> Problem:
    """The problem with the estimator's column names, if its columns are those."""
    names = inputs.feature_names(estimator)
    if names is None or data.constant is not None or isinstance(data.kernel, Precomputed):
        return problem
    return with_feature_names(problem, names)


# Constraints


def constraints_of(estimator: Any, data: Training, scale: float = 1.0) -> dict[str, Any]:
    """The keywords that give a problem the estimator's constraints, if it has any.

    The user's function is about the estimator's model, which is `scale` times the problem's.
    """
    if estimator.constraints is None:
        return {}
    if not callable(estimator.constraints):
        raise InputError("constraints must be a function, such as lambda v: [v.w >= 0].")
    names = inputs.feature_names(estimator)
    function = partial(_in_units, estimator.constraints, data, names, scale)
    return {"constraints": function, "constraint_data": data.constraint_data}


def _in_units(
    function: Any, data: Training, names: tuple[Any, ...] | None, scale: float, v: Variables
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
    if scored:
        _refuse_pipeline_input(scored, data.X)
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


def _refuse_pipeline_input(scored: list[Any], X: Matrix) -> None:
    """Raise if the arguments of `v.f` are a Pipeline's input, which its steps have changed into X.

    The fit would be "optimal" under a constraint that nobody meant. The numbers alone cannot show
    it: behind a step that subtracts δ, a wrong `v.f(raw)` is the very same as a sound `v.f(X + δ)`.
    And scikit-learn tells a step nothing of its Pipeline. So the input is read from the call stack.
    """
    rows = stack_rows([checks.matrix(each, copy=False) for each in scored])
    for frame, _ in traceback.walk_stack(None):
        in_fit = frame.f_code.co_name in ("fit", "fit_predict")
        if not (in_fit and frame.f_globals.get("__name__") in _PIPELINES):
            continue
        raw = _complete_rows(frame.f_locals.get("X"), checks.column_names(scored[0]))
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
    # Equal rows get one label, and each of the three parts counts its rows of each label.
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
