"""The driver, which every solve goes through: engine, refine, certify, and again if need be.

Engines propose, and the certificate decides. An engine whose answer is not certified is *resumed*
from that answer for as long as it makes progress. Only then are the *rescues* tried, in order, and
after them the next engine takes over, from the best point that any has reached.

Each kind of problem is a `Task`. They are in stages.py, here and in multiclass/ and blocks/.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from convexsvm.certificate.gap import Certificate, is_tighter, proven_gap
from convexsvm.engines.base import Answer, Attempt, Engine, Judged, Run
from convexsvm.engines.outer_loop import FAR

# Tuning: these limit the effort, and never decide a status.
_MOST_RUNS = 20
_LEAST_GAIN = 1e-9  # A relative rise in the lower bound that still counts as progress.


class Rescue(NamedTuple):
    """A remedy for an engine that has stalled.

    Attributes:
        improve: From that engine's best attempt to one that may be better.
        last_resort: Whether it waits until every engine has stalled. It then gets the best of all.
    """

    improve: Callable[[Attempt[Any, Any]], Attempt[Any, Any]]
    last_resort: bool = False


class Task(ABC, Generic[Answer, Judged]):
    """What a kind of problem supplies to the driver.

    Attributes:
        form: The problem, as its engines take it.
        engines: Those to try, in order.
        start: Where the first begins, or None to leave that to it.
        run: The limits of the solve.
        most_runs: How often one engine may run.
    """

    form: Any
    engines: list[Engine]
    start: Any
    run: Run
    most_runs = _MOST_RUNS

    @abstractmethod
    def certify(self, engine: Engine, candidate: Answer) -> tuple[Judged, int]:
        """Refine an engine's answer and judge it. Also returns the steps of the refinement."""

    @abstractmethod
    def zero(self, status: str) -> tuple[Answer, Judged]:
        """w = 0, as an answer with this status and as judged, so that there are always bounds."""

    def start_at(self, verdict: Judged) -> Any:
        """A point that has been judged, as the engines take it."""
        return verdict

    def rescues(self) -> Sequence[Rescue]:
        """Those to try, in order."""
        return ()


def drive(task: Task[Answer, Judged]) -> Attempt[Answer, Judged]:
    """Run engines until an answer is certified, a limit is reached or no engine is left."""
    best = None
    for turn, engine in enumerate(task.engines, start=1):
        own = run_engine(task, engine, best)
        best = _better(own, best)
        for rescue in task.rescues():
            is_due = turn == len(task.engines) or not rescue.last_resort
            if is_due and not is_over(best, task.run):
                best = _better(_rescued(rescue, best if rescue.last_resort else own), best)
        if is_over(best, task.run):
            break
    assert best is not None
    return best


def run_engine(
    task: Task[Answer, Judged], engine: Engine, best: Attempt[Answer, Judged] | None
) -> Attempt[Answer, Judged]:
    """An engine's own best attempt. It starts from `best`, and is resumed while it gains."""
    run = task.run
    start = task.start_at(best.verdict) if best else task.start
    last = own = None
    for _ in range(task.most_runs if engine.resumable else 1):
        last = _attempt(task, engine, start, last)
        progress = best is None or _makes_progress(last.certificate, best.certificate)
        own, best = _better(last, own), _better(last, best)
        run.report(best.certificate.relative_gap)
        cut_short = run.exhausted()
        if progress or not cut_short:
            run.stalled = not progress and best.certificate.relative_gap < FAR
        if is_over(best, run) or not progress or last.broke_down:
            break
        start = task.start_at(last.verdict)
    assert own is not None
    return own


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
        if not _is_numerical(error):
            raise
        candidate, verdict = task.zero(f"numerical_error: {error}")
        steps, broke_down = 0, True
    iterations += run.iterations - before
    return Attempt(engine, candidate, iterations, seconds, verdict, steps, broke_down)


def _rescued(rescue: Rescue, attempt: Attempt[Answer, Judged]) -> Attempt[Answer, Judged]:
    """The attempt after a rescue, or as it was if the arithmetic of that breaks down."""
    try:
        with np.errstate(all="ignore"):
            return rescue.improve(attempt)
    except (ArithmeticError, ValueError) as error:
        if not _is_numerical(error):
            raise
        return attempt


def _better(
    attempt: Attempt[Answer, Judged], best: Attempt[Answer, Judged] | None
) -> Attempt[Answer, Judged]:
    return attempt if best is None or is_tighter(attempt.certificate, best.certificate) else best


def _makes_progress(bounds: Certificate, best: Certificate) -> bool:
    """outer_loop.py's rule: the gap must halve, or while it is far off, the lower bound rise."""
    rises = bounds.dual - best.dual > bounds.rounding_error + _LEAST_GAIN * abs(bounds.dual)
    return proven_gap(bounds) < proven_gap(best) / 2 or (rises and not proven_gap(best) < FAR)


def _is_numerical(error: Exception) -> bool:
    """Whether an error is a breakdown of arithmetic. Libraries refuse a NaN with a ValueError."""
    refuses_nan = type(error) is ValueError and "NaN" in str(error)
    return refuses_nan or isinstance(error, ArithmeticError | np.linalg.LinAlgError)
