"""Running a general solver on CVXPY's matrices, so that Ctrl-C stops it.

Clarabel and HiGHS stop only if a callback tells them to, and CVXPY has no way to pass one. So they
are called here, and their answers are put in the shape that CVXPY expects. OSQP and SCS take the
signal away from Python while they run, and report it in their status.
"""

from __future__ import annotations

import os
import threading
from typing import Any

from convexsvm.numerics.interrupts import in_background, interrupt, interrupted, stop_if_interrupted
from convexsvm.numerics.threads import thread_count
from convexsvm.programs.solver_data import SolverData

_FIRST_PROCESS = os.getpid()
# Each solver puts back the handler that it found. If two overlap, Python's can be lost for good.
_SIGNAL_HANDLER = threading.Lock()


def solve(
    chain: Any,
    program: Any,
    data: dict[str, Any],
    matrices: SolverData | None,
    options: dict[str, Any],
) -> Any:
    """What `chain.solve_via_data` returns. `matrices` are those in CVXPY's `data`."""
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
