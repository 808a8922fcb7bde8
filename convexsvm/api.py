"""The two ways in: `solve` a problem, or `formulate` it as a CVXPY program.

`solve` only checks its options and warns. The work is in pipeline/driver.py.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from convexsvm.engines.subgradient import Subgradient
from convexsvm.errors import ConvergenceWarning, InputError
from convexsvm.multiclass.problem import (
    CrammerSinger,
    MulticlassProblem,
    Softmax,
)
from convexsvm.multiclass.solution import CrammerSingerSolution, MulticlassSolution, SoftmaxSolution
from convexsvm.multiclass.stages import solve_multiclass
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.notes import shortcoming
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.restating import solve_binary
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks
from convexsvm.problem.svm import Problem, checked_problem, refuse_conditional_kernel
from convexsvm.programs import catalogue
from convexsvm.programs.catalogue import Convention, checked_convention

if TYPE_CHECKING:
    from convexsvm.programs.formulation import Formulation


class _Keywords(TypedDict, total=False):
    form: str | None
    solver: str | Subgradient | None
    tol: float
    time_limit: float | None
    max_iter: int | None
    refine: bool | None
    warm_start: Solution | MulticlassSolution | None
    progress: bool
    memory_mb: float
    threads: int | None


@overload
def solve(problem: Problem, **options: Unpack[_Keywords]) -> Solution: ...
@overload
def solve(problem: Softmax, **options: Unpack[_Keywords]) -> SoftmaxSolution: ...
@overload
def solve(problem: CrammerSinger, **options: Unpack[_Keywords]) -> CrammerSingerSolution: ...
def solve(
    problem: Problem | Softmax | CrammerSinger,
    *,
    form: str | None = None,
    solver: str | Subgradient | None = None,
    tol: float = 1e-9,
    time_limit: float | None = None,
    max_iter: int | None = None,
    refine: bool | None = None,
    warm_start: Solution | MulticlassSolution | None = None,
    progress: bool = False,
    memory_mb: float = 2000,
    threads: int | None = None,
) -> Solution | MulticlassSolution:
    """Solve a problem, and prove how near the result is to the optimum.

    Args:
        problem: A `HardSVM`, `SoftSVM`, `RegressionSVM`, `NuSVM`, `OneClass`, `CrammerSinger` or
            `Softmax`.
        form: Solve this very program, through CVXPY. See `formulate`. With no `solver` it runs on
            Clarabel, and for the hinge on OSQP if Clarabel fails.
        solver: "newton", "smo", "coordinate", "active_set", "lbfgs", "subgradient" or a
            `Subgradient`, or one of CVXPY's, such as "osqp". A named solver is never replaced. By
            default the problem's shape decides, and another engine takes over if one stalls.
            With no `form`, one of CVXPY's runs the default form of `formulate`.
        tol: A solution is "optimal" once its bounds `primal` and `dual` are this near, relatively.
        time_limit: Seconds after which the best point so far is returned, with its bounds. That
            may be w = 0, if there is no time to certify another.
        max_iter: Likewise, in the solver's own iterations. The compiled first try at a small
            problem has this many to itself, and `raw.iterations` counts only the last try.
        refine: Whether to solve the KKT system on the active set afterwards. The default is to do
            so, except for the subgradient method, which is never refined. Refinement is skipped if
            a limit stopped the solve, or the solver's answer is missing or already exact.
        warm_start: A solution for the same rows, from which a native engine starts.
        progress: Show a bar on standard error.
        memory_mb: The most memory to use for kernel matrices, factors and CVXPY programs. The
            problem's copy of X, a kernel's two scaled copies and a few megabytes are extra.
        threads: The most threads to use. The default is as many as BLAS is allowed.

    Raises:
        NotSeparableError: A hard margin was asked of inseparable classes.
        InfeasibleConstraintsError: The user's constraints cannot be met.
        NotAttainedError: With no penalty, the loss falls for ever as w grows.
        ValueError: An option is invalid, the form or solver cannot take the problem, or the ν of a
            `NuSVM` or a `OneClass` is so small that w = 0.

    Warns:
        ConvergenceWarning: The status is "inaccurate", "time_limit" or "iteration_limit".
    """
    options = Options(
        form=form,
        solver=solver,
        tol=tol,
        time_limit=time_limit,
        max_iter=max_iter,
        refine=refine,
        progress=progress,
        memory_mb=memory_mb,
        threads=threads,
    )
    solution = solve_quietly(problem, options, warm_start)
    message = shortcoming(solution, options)
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return solution


@overload
def solve_quietly(problem: Problem, options: Options, warm_start: Any = None) -> Solution: ...
@overload
def solve_quietly(
    problem: Softmax, options: Options, warm_start: Any = None
) -> SoftmaxSolution: ...
@overload
def solve_quietly(
    problem: CrammerSinger, options: Options, warm_start: Any = None
) -> CrammerSingerSolution: ...
def solve_quietly(
    problem: Problem | MulticlassProblem, options: Options, warm_start: Any = None
) -> Solution | MulticlassSolution:
    """`solve` with no warning. It is how the rest of the package solves a problem."""
    with options.running() as run:
        if isinstance(problem, MulticlassProblem):
            return solve_multiclass(problem, options, warm_start, run)[0]
        if isinstance(problem, Problem) and problem._blocks:
            from convexsvm.blocks.stages import solve_on_dask

            return solve_on_dask(problem, options, warm_start, run)
        return solve_binary(problem, options, warm_start, run)[0]


def formulate(
    problem: Problem | Softmax | CrammerSinger,
    form: str | None = None,
    *,
    convention: Convention = "mean",
    memory_mb: float = 2000,
) -> Formulation:
    """Write a problem as a disciplined convex program.

    Args:
        problem: Any that `solve` takes, with its rows in memory.
        form: "max_margin", "min_norm", "alpha", "dual" or "hulls" for a `HardSVM`. "slack",
            "hinge", "alpha" or "dual" for a `SoftSVM`, `RegressionSVM`, `NuSVM` or `OneClass`. The
            default is "min_norm" or "slack", or "dual" for a kernel with no constraints. A
            `CrammerSinger` has "slack", "hinge" and "dual", and a `Softmax` only "log_sum_exp".
        convention: The scale of the objective and of every multiplier. "mean" is λ‖w‖² + mean
            loss, as in a solution, and "textbook" is ½‖w‖² + CΣξ. For a hard margin they are ‖w‖²
            and ½‖w‖². "max_margin" and "hulls" measure lengths, and are the same in both.
        memory_mb: A program that would need more than this is refused before it is built.
    """
    # These load CVXPY, which a native solve does without.
    from convexsvm.multiclass import programs
    from convexsvm.programs.formulation import write
    from convexsvm.programs.workspace import Workspace

    convention = checked_convention(convention)
    memory = 1e6 * checks.number("memory_mb", memory_mb)
    if isinstance(problem, MulticlassProblem):
        return programs.write(problem._form, form, memory, convention)
    posed = checked_problem(problem)._form
    refuse_conditional_kernel(posed, "formulate")
    form = catalogue.default_form(posed) if form is None else catalogue.check_form(posed, form)
    refusal = catalogue.size_refusal(posed, form, memory)
    if refusal:
        raise InputError(f"Too large to build: {refusal}. Raise that, or use solve(problem).")
    with using_threads():
        return write(Workspace(posed, form, convention, conditioned=False))
