"""Adding and removing training rows, without solving from the beginning."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from convexsvm.api import solve
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Precomputed
from convexsvm.kernels.semidefinite import as_given
from convexsvm.numerics.arrays import Indices, Matrix, is_dense, stack_rows, to_dense
from convexsvm.pipeline.solution import Solution, refuse_without_rows
from convexsvm.pipeline.warm_start import Earlier
from convexsvm.problem import checks
from convexsvm.problem.family import OneClass
from convexsvm.problem.form import Form
from convexsvm.problem.points import rows_to_score
from convexsvm.problem.svm import Problem, with_feature_names

# A problem's arguments that do not depend on its rows. Each is also an attribute of it.
_SETTINGS = ("C", "nu", "epsilon", "kernel", "loss", "penalty", "intercept")


def update(
    solution: Solution,
    *,
    add: tuple[Any, ...] | None = None,
    remove: Any = None,
    tol: float | None = None,
    time_limit: float | None = None,
    memory_mb: float = 2000,
) -> Solution:
    """Solve a solution's problem on other rows, starting from that solution, which is unchanged.

    The new problem has the rows that stay, in their order, and then the added ones. It has the same
    C or ν, and the same constraints.

    Args:
        solution: That of any problem with one score, with its rows in memory.
        add: `(X, y)`, or `(X, y, sample_weight)`. For a `OneClass`, y is None. With a precomputed
            kernel, X holds the new rows' values against all the old rows, and then the new ones.
        remove: Row numbers of the old problem.
        tol: As in `solve`. The default is that of the old solution.
        time_limit: As in `solve`.
        memory_mb: As in `solve`.
    """
    old = checked_form(solution)
    kept = _kept_rows(remove, old.n_samples)
    problem = _changed_problem(solution.problem, kept, add)
    start: Any = Earlier(solution, kept) if old.certifiable else None
    tol = (solution._details.tol or 1e-9) if tol is None else tol
    return solve(problem, warm_start=start, tol=tol, time_limit=time_limit, memory_mb=memory_mb)


def checked_form(solution: object) -> Form:
    """The form of a user's solution, which must have one score and its rows in memory."""
    if not isinstance(solution, Solution):
        raise InputError(
            f"Expected the Solution of an SVM with one score, not {type(solution).__name__}. An "
            "estimator has its own in solutions_."
        )
    form = solution.problem._form
    if solution._details.verdict is None:
        refuse_without_rows()
    return form


def _kept_rows(remove: Any, n_rows: int) -> Indices:
    rows = checks.array([] if remove is None else remove, "remove").ravel()
    if len(rows) and rows.dtype.kind not in "iu":
        raise InputError("remove takes row numbers. Of a mask, give np.flatnonzero(mask).")
    outside = rows[(rows < 0) | (rows >= n_rows)]
    if len(outside):
        raise InputError(f"remove has {outside[0]}, but the rows are numbered 0 to {n_rows - 1}.")
    return np.delete(np.arange(n_rows), rows.astype(np.intp))


def _changed_problem(problem: Any, kept: Indices, add: tuple[Any, ...] | None) -> Problem:
    """The problem on some of its rows, followed by the added ones."""
    form, kind = problem._form, type(problem)
    if add is not None and not (isinstance(add, tuple) and len(add) in (2, 3)):
        raise InputError("add must be a tuple: (X, y), or (X, y, sample_weight).")
    if form.constraints and form.constraints.name_the_rows:
        raise InputError(
            "The constraints name the training rows, so other rows need a problem of their own."
        )
    added_X, added_y, added_weights = (*(add or ()), None, None, None)[:3]
    X = _rows(problem, kept, added_X)
    count = X.shape[0] - len(kept)

    parameters = inspect.signature(kind).parameters
    settings = {name: getattr(problem, name) for name in _SETTINGS if name in parameters}
    if settings.get("C") == np.inf:  # There is no penalty.
        del settings["C"]
    weights = np.ones(count)
    if added_weights is not None:
        if form.hard:
            raise InputError("A hard margin has no sample_weight. Give add=(X, y).")
        weights = checks.nonnegative_weights(added_weights, count)
    if not form.hard:
        settings["sample_weight"] = np.append(problem.sample_weight[kept], weights)
    if not isinstance(problem, OneClass):
        settings["z" if form.regression else "y"] = _targets(problem, kept, added_y, count)
    elif added_y is not None:
        raise InputError("A OneClass has no labels. Give add=(X, None).")
    changed: Problem = kind(X, constraints=form.constraints, **settings)
    return with_feature_names(changed, problem.feature_names)


def _rows(problem: Problem, kept: Indices, added: Any) -> Matrix:
    X = problem.X
    if isinstance(problem.kernel, Precomputed):
        if problem._form.n_anchors:
            raise InputError("With a precomputed kernel, constraints need all the training rows.")
        X = as_given(X, problem._form.defects)
        return X[np.ix_(kept, kept)] if added is None else _bordered(X, kept, added)
    new = [] if added is None else [rows_to_score(added, problem.feature_names, problem.n_features)]
    if is_dense(X):  # Nobody else holds the result, so the new problem need not copy it.
        return np.vstack([X[kept], *map(to_dense, new)]).view(checks.Private)
    return stack_rows([X[kept], *new])


def _bordered(K: Matrix, kept: Indices, added: Any) -> Matrix:
    """The kernel matrix of the kept rows and the added ones."""
    added, n = to_dense(checks.matrix(added)), len(K)
    if added.shape[1] != n + len(added):
        raise InputError(
            f"Each added row needs {n + len(added)} kernel values, against the {n} old rows and "
            f"then the new ones, but it has {added.shape[1]}."
        )
    return np.block([[K[np.ix_(kept, kept)], added[:, kept].T], [added[:, kept], added[:, n:]]])


def _targets(problem: Any, kept: Indices, added: Any, count: int) -> Any:
    """The labels or values of the kept rows, and then of the added ones."""
    regression = problem._form.regression
    old = (problem.z if regression else problem.y)[kept]
    if added is None and count == 0:
        return old
    if regression:
        return np.append(old, checks.vector(added, "z", count, "added row"))
    return np.append(old, problem.classes[checks.class_positions(added, problem.classes, count)])
