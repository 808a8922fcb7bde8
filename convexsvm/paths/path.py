"""`path`: reading its options."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from convexsvm.analysis.fitted import solved_by
from convexsvm.common import checks
from convexsvm.common.parallel import worker_count
from convexsvm.errors import ConvergenceWarning, InputError
from convexsvm.numerics.threads import using_threads
from convexsvm.paths.build import exact_path, grid_path
from convexsvm.paths.exact import refuse_unless_piecewise_linear
from convexsvm.paths.result import Path
from convexsvm.pipeline.options import Options
from convexsvm.problem.kernels.sharing import sharing_kernel
from convexsvm.problem.objective.penalties import NoPenalty
from convexsvm.problem.svm import Penalised, restated


def path(
    problem: Any,
    *,
    lams: Any = None,
    Cs: Any = None,
    exact: bool = False,
    tol: float = 1e-9,
    time_limit: float | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
    memory_mb: float = 2000,
) -> Path:
    """Solve a problem at many strengths, each from the solution at the last.

    Args:
        problem: A `SoftSVM` or a `RegressionSVM` with a penalty, or an estimator that was fitted
            by one such problem. Its own lam or C plays no part.
        lams: The grid, as values of λ in any order. The path keeps that order.
        Cs: The grid, as values of C. The default has four points a decade, from where the model
            is nearly trivial to where its training loss stops falling.
        exact: Follow the piecewise-linear path of the hinge loss with the "l2" penalty, and find
            every breakpoint. With a grid it goes as far as the largest C, and with none to its end.
        tol: The relative duality gap at which a solution is "optimal".
        time_limit: Seconds for the whole path. Points that it leaves unsolved keep their bounds.
        progress: Show a bar on standard error.
        n_jobs: How many stretches of the grid joblib solves at once.
        memory_mb: The most memory to use for kernel matrices and factors.

    Warns:
        ConvergenceWarning: The path's status is not "complete".
    """
    problem = _problem_of(problem)
    options = Options(tol=tol, time_limit=time_limit, memory_mb=memory_mb).started()
    progress = checks.flag("progress", progress)
    strengths = _strengths(lams, Cs)
    worker_count(n_jobs)
    if checks.flag("exact", exact):
        refuse_unless_piecewise_linear(problem)
        if not strengths and n_jobs not in (None, 1):
            raise InputError(
                "n_jobs shares out a grid, and breakpoints can only be found one after another. "
                "Leave it out, or give lams or Cs."
            )
    with using_threads(), sharing_kernel(problem, memory_mb, options.deadline) as shared:
        problems = [restated(shared, **each) for each in strengths]
        build = exact_path if exact else grid_path
        result = replace(build(shared, problems, options, n_jobs, progress), problem=problem)
    if result.status != "complete":
        warnings.warn(" ".join(result.notes), ConvergenceWarning, stacklevel=2)
    return result


def _problem_of(problem: object) -> Penalised:
    if solved := solved_by(problem, "path"):
        if len(solved) > 1:
            raise InputError(
                f"A path is that of one problem, and this model has {len(solved)}. Choose one, as "
                "in path(model.solutions_[0].problem)."
            )
        problem = solved.batch.problem(0)
    if not isinstance(problem, Penalised):
        raise InputError(
            "A path varies the strength of a SoftSVM or a RegressionSVM, but this is a "
            f"{type(problem).__name__}. State the problem as SoftSVM(X, y, C=1)."
        )
    if isinstance(problem.penalty, NoPenalty):
        raise InputError('penalty=None has no strength to vary. Use a penalty, such as "l2".')
    return problem


def _strengths(lams: Any, Cs: Any) -> list[dict[str, Any]]:
    """The grid as arguments to `restated`. It is empty if there is none."""
    if lams is not None and Cs is not None:
        raise InputError("Give the grid as lams or as Cs, not both.")
    if lams is None and Cs is None:
        return []
    name, values = ("lam", lams) if Cs is None else ("C", Cs)
    values = checks.finite(values, f"{name}s")
    if values.ndim != 1 or len(values) == 0:
        raise InputError(
            f"{name}s must be a list of one number or more, but its shape is {values.shape}. "
            "Leave it out for the default grid."
        )
    if values.min() <= 0:
        raise InputError(f"{name}s must all be positive, but one is {values.min():g}.")
    return [{name: value} for value in values.tolist()]
