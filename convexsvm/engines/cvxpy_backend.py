"""The engine that hands a form of the problem to one of CVXPY's general solvers.

It takes any of the programs in programs/, and is the only engine for a problem that has no
certificate, such as one with a cone constraint or a user's own penalty. It uses no starting point.

Steps
    1. Write the program, with centred rows and variables of a size near 1.
    2. CVXPY rewrites it as the matrices of the solver's standard form.
    3. The solver runs, with what is left of the limits on iterations and time.
    4. CVXPY maps its answer back to the program's variables and multipliers.
    5. Read a classifier and the multipliers a from those. A program with no constraints has no a,
       and refinement recovers it from the margins. With no certificate that is not possible, so
       the `slack` form is solved for a as well.

    `cvxpy.Problem.solve` takes steps 2 to 4 in one call. We take them singly, so that a solver's
    failure becomes a status, CVXPY gives no warning of its own, and Ctrl-C gets through.

Stopping rule
    The solver's own, on its residuals and its gap, at the tolerances in `_options`. Its status
    never earns "optimal": the certificate judges the answer, as for any other engine. Only a
    problem with no certificate relies on that status, for "uncertified". "optimal_inaccurate" will
    not do for that, so Clarabel then runs again, at its default tolerances.
"""

from __future__ import annotations

import functools
import math
import os
import threading
import time
from dataclasses import replace
from typing import Any

import numpy as np

from convexsvm.engines.base import Candidate, Engine, ProgramReport, Run
from convexsvm.errors import InputError
from convexsvm.numerics.threads import (
    in_background,
    interrupt,
    interrupted,
    stop_if_interrupted,
    thread_count,
)
from convexsvm.problem.form import Form
from convexsvm.programs import catalogue
from convexsvm.programs.solver_data import SolverData

_FIRST_PROCESS = os.getpid()
# Each solver puts back the handler that it found. If two overlap, Python's can be lost for good.
_SIGNAL_HANDLER = threading.Lock()

# What each solver calls its limits on iterations and on seconds.
_LIMIT_NAMES = {
    "CLARABEL": ("max_iter", "time_limit"),
    "OSQP": ("max_iter", "time_limit"),
    "SCS": ("max_iters", "time_limit_secs"),
    "HIGHS": (None, "time_limit"),
    "ECOS": ("max_iters", None),
    "CVXOPT": ("max_iters", None),
    "PIQP": ("max_iter", None),
    "PROXQP": ("max_iter", None),
}

# Tuning: what the solvers are asked for. The certificate checks whatever comes of these.
_TOLERANCE_RATIO = 100  # Ours over Clarabel's, since our gap is first order in the margins' errors.
_TIGHTEST_TOLERANCE = 1e-12  # For Clarabel.
_LOOSEST_TOLERANCE = 1e-6
_PLAIN_TOL = 1e-6  # Ours, at which Clarabel's are its own defaults.
_RELATIVE_OVER_ABSOLUTE = 1e3  # Of Clarabel's two tolerances on the gap. An objective can be tiny.
_FIXED_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"accept_unknown": True},  # Its last point is worth having even if it gave up.
    "OSQP": {
        "eps_abs": 1e-7,
        "eps_rel": 1e-7,
        "polishing": True,
        "max_iter": 20_000,
        "eps_prim_inf": 1e-9,  # At its default, it can call separable data infeasible.
        "eps_dual_inf": 1e-9,
        "adaptive_rho_interval": 50,  # In iterations, so that no clock decides it.
    },
    "SCS": {"eps_abs": 1e-7, "eps_rel": 1e-7, "max_iters": 20_000},
    "HIGHS": {"qp_iteration_limit": 100_000},  # Its active-set method can cycle.
}

# Correctness:
_MOST_ITERATIONS = 2**31 - 1  # The solvers hold their limit in 32 bits.
_LEAST_SECONDS = 1e-3  # A solver may refuse a limit of 0, or take it to mean none.
_LARGEST_VALUE = 1e100  # Beyond this a solver's answer has diverged, and could overflow.


@functools.cache
def installed_solvers() -> tuple[str, ...]:
    """The names of the solvers that CVXPY can find, in lower case."""
    import cvxpy as cp

    return tuple(name.lower() for name in cp.installed_solvers())


def limit_refusal(solver: str, run: Run) -> str | None:
    """Why the solver cannot keep to the run's limits, or None if it can."""
    iterations, seconds = _LIMIT_NAMES.get(solver.upper(), (None, None))
    if run.max_iter is not None and iterations is None:
        return "max_iter cannot be passed to it"
    if math.isfinite(run.deadline) and seconds is None:
        return "time_limit cannot be passed to it"
    return None


def engine(form: str, solver: str) -> Engine:
    """The engine that runs this form on this solver."""

    def refusal(posed: Form, run: Run) -> str | None:
        return limit_refusal(solver, run) or catalogue.size_refusal(posed, form, run.memory)

    return Engine(solver, functools.partial(_solve, form, solver), refusal, form)


def _options(solver: str, run: Run) -> dict[str, Any]:
    """The solver's tolerances and limits, under its own names for them."""
    options = dict(_FIXED_OPTIONS.get(solver, {}))
    if solver == "CLARABEL":
        tolerance = min(max(run.tol / _TOLERANCE_RATIO, _TIGHTEST_TOLERANCE), _LOOSEST_TOLERANCE)
        options["tol_gap_abs"] = tolerance / _RELATIVE_OVER_ABSOLUTE
        options["tol_gap_rel"] = tolerance
        options["tol_feas"] = tolerance
    iterations, seconds = _LIMIT_NAMES.get(solver, (None, None))
    if iterations and run.max_iter is not None:
        options[iterations] = min(max(run.iterations_left, 1), _MOST_ITERATIONS)
    if seconds and math.isfinite(run.deadline):
        options[seconds] = max(run.seconds_left, _LEAST_SECONDS)
    return options


def _size(program: Any) -> dict[str, Any]:
    """A `cvxpy.Problem`'s numbers of scalar variables and constraints."""
    return {
        "n_variables": sum(variable.size for variable in program.variables()),
        "n_constraints": sum(constraint.size for constraint in program.constraints),
    }


def run_program(formulation: Any, solver: str, run: Run, began: float) -> ProgramReport:
    """Take steps 2 to 4. `began` is when step 1 did, by `time.perf_counter`."""
    import cvxpy as cp

    built = time.perf_counter()
    program = formulation.program
    name = solver.upper()
    # CVXPY's default back end warns of some expressions that a user may write, such as broadcasts.
    backend = cp.SCIPY_CANON_BACKEND if "user_0" in formulation.constraints else None
    try:
        with np.errstate(invalid="ignore"):  # CVXPY multiplies infinite bounds by 0 for HiGHS.
            data, chain, inverse = program.get_problem_data(
                name, canon_backend=backend, solver_opts=_options(name, run)
            )
    except cp.SolverError:
        raise InputError(
            f"The solver {solver!r} cannot take the {formulation.form!r} form of this problem. "
            'solver="clarabel" can.'
        ) from None
    matrices = SolverData.of(data)
    compiled = time.perf_counter()

    def report(status: str) -> ProgramReport:
        return ProgramReport(
            build_time=built - began,
            compile_time=compiled - built,
            solve_time=time.perf_counter() - compiled,
            data=matrices,
            status=status,
            **_size(program),
        )

    try:
        answer = _call_solver(chain, program, data, matrices, _options(name, run))
    except (cp.SolverError, ValueError, ArithmeticError) as error:
        return report(f"solver_error: {error}")
    solution = chain.invert(answer, inverse)
    outcome = report(str(solution.status))
    run.iterations += int(solution.attr.get("num_iters") or 0)
    if solution.status != cp.OPTIMAL:
        run.exhausted()  # This records the limit that stopped the solver, if one did.
    solved = solution.status in cp.settings.SOLUTION_PRESENT
    if solved:
        with np.errstate(all="ignore"):
            program.unpack(solution)
    return replace(outcome, solved=solved)


def _solve(form: str, solver: str, posed: Form, start: Candidate | None, run: Run) -> Candidate:
    """Take steps 1 to 5."""
    # These load CVXPY, which a native solve does without.
    from convexsvm.programs.formulation import (
        read,
        user_multipliers,
        variable_values,
        with_affine_rows,
        write,
    )
    from convexsvm.programs.workspace import Workspace

    began = time.perf_counter()
    space = Workspace(posed, form, conditioned=True)
    written = write(space)
    formulation = with_affine_rows(space, written)
    report = replace(run_program(formulation, solver, run, began), **_size(written.program))
    fell_short = report.status == "optimal_inaccurate" and not posed.certifiable
    if fell_short and solver == "clarabel" and run.tol < _PLAIN_TOL and not run.stopped_by:
        plain = replace(run, tol=_PLAIN_TOL)
        second = _solve(form, solver, posed, start, plain)
        run.iterations, run.stopped_by = plain.iterations, plain.stopped_by
        if second.status == "optimal":
            return second
    nothing = replace(Candidate.nothing(posed, report.status), program=report)
    if not report.solved:
        return nothing
    with np.errstate(all="ignore"):
        classifier, a = read(space, formulation)
        own = user_multipliers(space, formulation.constraints)
        variables = variable_values(space, classifier)
    if not (np.abs(classifier.theta) < _LARGEST_VALUE).all():
        return replace(nothing, program=replace(report, variables=variables))

    if a is None and not posed.certifiable and "slack" in catalogue.forms_for(posed):
        # The margins alone do not determine α. The slack form is the same program, and has it.
        a = _solve("slack", solver, posed, None, run.aside()).multipliers
    if a is not None:
        a = np.clip(np.nan_to_num(a), -_LARGEST_VALUE, _LARGEST_VALUE)
    return replace(
        nothing,
        classifier=classifier,
        multipliers=a,
        found=True,
        complementary=False,
        program=replace(report, variables=variables, constraint_multipliers=own),
    )


def _call_solver(
    chain: Any,
    program: Any,
    data: dict[str, Any],
    matrices: SolverData | None,
    options: dict[str, Any],
) -> Any:
    """What `chain.solve_via_data` returns. `matrices` are those in CVXPY's `data`.

    Clarabel and HiGHS stop at Ctrl-C only if a callback tells them to, and CVXPY has no way to pass
    one. So they are called directly. OSQP and SCS take the signal away from Python while they run,
    and report it in their status.
    """
    name = chain.solver.name()
    # CVXPY has the errors for unusable numbers, and knows how to declare whole ones.
    if matrices is not None and matrices.usable and not program.is_mixed_integer():
        if name == "CLARABEL":
            return in_background(lambda: _clarabel(chain.solver, matrices, data["dims"], options))
        if name == "HIGHS":
            return in_background(lambda: _highs(matrices, options))

    def through_cvxpy() -> Any:  # Some of its interfaces add to the dictionary.
        return chain.solve_via_data(program, dict(data), solver_opts=options)

    if name not in ("OSQP", "SCS"):
        return in_background(through_cvxpy)
    with _SIGNAL_HANDLER:
        stop_if_interrupted()
        answer = through_cvxpy()
        if "interrupt" in (answer["info"]["status"] if name == "SCS" else answer.info.status):
            interrupt()
    return answer


def _clarabel(interface: Any, matrices: SolverData, cones: Any, options: dict[str, Any]) -> Any:
    import clarabel
    from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones
    from scipy import sparse

    settings = interface.parse_solver_opts(False, options)
    # A forked child inherits Clarabel's pool without its threads, and would wait for them for ever.
    settings.max_threads = thread_count() if os.getpid() == _FIRST_PROCESS else 1
    P, A = sparse.triu(matrices.P, format="csc"), sparse.csc_array(matrices.A)
    cones = dims_to_solver_cones(cones)
    solver = clarabel.DefaultSolver(P, matrices.c, A, matrices.b, cones, settings)
    solver.set_termination_callback(lambda _progress: interrupted())
    return solver.solve()


def _highs(matrices: SolverData, options: dict[str, Any]) -> dict[str, Any]:
    import highspy

    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    highs.silent()
    for option, value in options.items():
        highs.setOptionValue(option, value)
    matrices.pass_to(highs)

    def answer(_kind: Any, _message: str, _progress: Any, reply: Any, _own_data: Any) -> None:
        reply.user_interrupt = interrupted()

    highs.setCallback(answer, None)
    for name, kind in highspy.cb.HighsCallbackType.__members__.items():
        if name.endswith("Interrupt"):  # Each of its methods has one.
            highs.startCallback(kind)
    highs.run()
    status = highs.getModelStatus().name
    return {
        "solution": highs.getSolution(),
        "info": highs.getInfo(),
        "model_status": status,
        "run_time": highs.getRunTime(),
        "dual_ray": highs.getDualRay() if status == "kInfeasible" else None,
    }
