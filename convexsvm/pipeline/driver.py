"""The driver, which is the loop over engines, and the status that a solve ends with.

For any feasible model, the objective P is at least the optimum. For any feasible multipliers, the
dual objective D is at most that. So a pair with P − D ≤ tol·|P| is proven optimal to `tol`,
wherever it came from. Engines therefore only propose such pairs, and the certificate decides:

1. Run an engine, from the best point so far.
2. Refine its answer, and certify it. If that proves the tolerance, the status is "optimal".
3. If the gap has halved, or D has risen while the gap is large, *resume* the same engine from that
   answer, and go to 2. Only some engines can be resumed.
4. Otherwise try the remedies for a stall (rescues.py), and then go to 1 with the next engine.

A limit on time or iterations ends this early, with the best bounds so far. What the steps mean for
each kind of problem is its `Task`: see stages.py, here and in multiclass/ and blocks/. A small
problem comes here only if small.py leaves it uncertified.
"""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from typing import Any, Generic, Literal

import numpy as np

from convexsvm.certificate.gap import Certificate, is_tighter, proven_gap
from convexsvm.engines.base import FAR, Answer, Attempt, Engine, Judged, Run

# Tuning: these limit the effort, and never decide a status.
_MOST_RUNS = 20  # Of one engine.
_LEAST_GAIN = 1e-9  # A relative rise in the lower bound that still counts as progress.


Status = Literal["optimal", "inaccurate", "time_limit", "iteration_limit", "uncertified", "local"]


class Task(ABC, Generic[Answer, Judged]):
    """What a kind of problem supplies to the driver.

    Attributes:
        form: The problem, as its engines take it.
        engines: Those to try, in order.
        start: Where the first begins, or None to leave that to it.
        run: The limits of the solve.
    """

    form: Any
    engines: list[Engine]
    start: Any
    run: Run

    @abstractmethod
    def certify(self, engine: Engine, candidate: Answer) -> tuple[Judged, int]:
        """Refine an engine's answer and judge it. Also returns the steps of the refinement."""

    @abstractmethod
    def zero(self, status: str) -> tuple[Answer, Judged]:
        """w = 0, as an answer with this status and as judged, so that there are always bounds."""

    def start_at(self, verdict: Judged) -> Any:
        """A point that has been judged, as the engines take it."""
        return verdict

    def rescued(
        self, stalled: Attempt[Answer, Judged], best: Attempt[Answer, Judged], engines_left: int
    ) -> Attempt[Answer, Judged]:
        """The best attempt after any remedies for an engine that has stalled at `stalled`."""
        return best


def drive(task: Task[Answer, Judged]) -> Attempt[Answer, Judged]:
    """Run engines until an answer is certified, a limit is reached or no engine is left."""
    best = None
    for turn, engine in enumerate(task.engines, start=1):
        own = run_engine(task, engine, best)
        best = better(own, best)
        if not is_over(best, task.run):
            best = task.rescued(own, best, len(task.engines) - turn)
        if is_over(best, task.run):
            break
    assert best is not None
    return best


def run_engine(
    task: Task[Answer, Judged], engine: Engine, best: Attempt[Answer, Judged] | None
) -> Attempt[Answer, Judged]:
    """Steps 1 to 3: an engine's own best attempt, given the best of those before it."""
    run = task.run
    start = task.start_at(best.verdict) if best else task.start
    last = own = None
    for _ in range(_MOST_RUNS if engine.resumable else 1):
        earlier = [each.certificate for each in (best, last) if each]
        last = _attempt(task, engine, start, last)
        progress = all(_makes_progress(last.certificate, bounds) for bounds in earlier)
        own, best = better(last, own), better(last, best)
        run.report(best.certificate.relative_gap)
        if not run.exhausted() or progress:  # A run that a limit cut short shows no stall.
            run.stalled = not progress and best.certificate.relative_gap < FAR
        if is_over(best, run) or not progress or last.broke_down:
            break
        start = task.start_at(last.verdict)
    assert own is not None
    return own


def award_status(
    certificate: Certificate,
    run: Run,
    opinion: str,
    *,
    certifiable: bool = True,
    convex: bool = True,
) -> Status:
    """The status of a finished solve. Only the certificate can make it "optimal".

    Args:
        opinion: The engine's own status, of which "optimal" and "user_limit" are CVXPY's. It
            matters only where the certificate falls short.
        certifiable: False for a convex problem whose dual the package does not know.
        convex: False for a problem that has only local solutions.
    """
    if certificate.proves(run.tol):
        return "optimal"
    if not convex and opinion == "converged":
        return "local"
    if run.stopped_by is not None and not run.stalled:
        return run.stopped_by
    if not certifiable and opinion == "optimal" and math.isfinite(certificate.primal):
        return "uncertified"
    return "iteration_limit" if opinion == "user_limit" else "inaccurate"


def is_success(status: str) -> bool:
    """Whether a solve ended as well as its kind of problem allows."""
    return status in ("optimal", "uncertified", "local")


def is_over(best: Attempt[Answer, Judged], run: Run) -> bool:
    """Whether the tolerance is proven, or a limit has been reached."""
    return best.certificate.proves(run.tol) or run.exhausted()


def _attempt(
    task: Task[Answer, Judged],
    engine: Engine,
    start: Any,
    last: Attempt[Answer, Judged] | None,
) -> Attempt[Answer, Judged]:
    """Run an engine once more after `last`, and have its answer judged."""
    run = task.run
    iterations, seconds = (last.iterations, last.seconds) if last else (0, 0.0)
    before, began = run.iterations, time.perf_counter()
    broke_down = False
    try:
        with np.errstate(all="ignore"):  # The certificate catches what an overflow spoils.
            candidate = engine.solve(task.form, start, run)
            seconds += time.perf_counter() - began
            verdict, steps = task.certify(engine, candidate)
    except (ArithmeticError, ValueError) as error:
        if not is_numerical(error):
            raise
        candidate, verdict = task.zero(f"numerical_error: {error}")
        steps, broke_down = 0, True
    iterations += run.iterations - before
    return Attempt(engine, candidate, iterations, seconds, verdict, steps, broke_down)


def better(
    attempt: Attempt[Answer, Judged], best: Attempt[Answer, Judged] | None
) -> Attempt[Answer, Judged]:
    """Whichever has the tighter bounds."""
    return attempt if best is None or is_tighter(attempt.certificate, best.certificate) else best


def _makes_progress(bounds: Certificate, earlier: Certificate) -> bool:
    """Whether the gap has halved or, while it is still far from 0, the lower bound has risen."""
    rises = bounds.dual - earlier.dual > bounds.rounding_error + _LEAST_GAIN * abs(bounds.dual)
    gap = proven_gap(earlier)
    return proven_gap(bounds) < gap / 2 or (rises and not gap < FAR)


def is_numerical(error: Exception) -> bool:
    """Whether an error is a breakdown of arithmetic. Libraries refuse a NaN with a ValueError."""
    refuses_nan = type(error) is ValueError and "NaN" in str(error)
    return refuses_nan or isinstance(error, ArithmeticError | np.linalg.LinAlgError)
