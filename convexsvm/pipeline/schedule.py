"""Which engine runs next, and from which point.

An engine whose answer is not certified is *resumed* from that answer for as long as it makes
progress. After that the next engine takes over, from the best point that any has reached.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.certificate.judge import Judgement
from convexsvm.engines import selection
from convexsvm.engines.base import Candidate, Engine, Run, Start
from convexsvm.engines.interior_point import engine as interior_point
from convexsvm.errors import InputError
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.warm_start import WarmStart, starting_point
from convexsvm.problem.form import Form
from convexsvm.refine.polish import unpolished
from convexsvm.refine.stopped import errors_of, with_hyperplane
from convexsvm.refine.weightless import with_stand_ins
from convexsvm.solution.build import Attempt

# Tuning: these limit the effort, and never decide a status.
_MOST_RUNS = 20  # Of one engine.
_MOST_RUNS_IF_SMALL = 2  # Higher precision is then quicker than more of the same.
_LEAST_GAIN = 1e-9  # A relative rise in the lower bound that still counts as progress.


class Schedule:
    """Iterating yields each engine to run, with its start. Call `record` after each run."""

    def __init__(self, instance: Form, options: Options, warm_start: WarmStart, run: Run) -> None:
        engines = selection.plan(instance, options.form, options.solver, run)
        if options.refine and not engines[0].refinable:
            raise InputError("The subgradient method is never refined. Leave out refine=True.")
        if warm_start is not None:  # CVXPY's solvers cannot use it, so they go later.
            last = interior_point.ENGINE
            engines.sort(key=lambda engine: (engine is last, engine.form is not None))
        engines.sort(key=lambda engine: engine.name != options.first_engine)
        self._instance = instance
        self._stand_in = with_stand_ins(instance)
        self._engines = engines
        self._start = starting_point(instance, warm_start, engines[0])
        self._run = run
        self._best: Attempt | None = None
        self._fewest_errors: Judgement | None = None
        self._resume = False

    @property
    def best(self) -> Attempt:
        """The attempt with the smallest proven gap so far.

        If a limit has stopped a hard margin with no gap, it has the hyperplane of fewest errors.
        """
        assert self._best is not None
        if (
            self._fewest_errors
            and self._run.stopped_by
            and math.isinf(self._best.verdict.proven_gap)
        ):
            with np.errstate(all="ignore"):
                verdict = with_hyperplane(self._instance, self._best.verdict, self._fewest_errors)
            self._best = replace(self._best, verdict=verdict)
            self._fewest_errors = None
        return self._best

    def __iter__(self) -> Iterator[tuple[Engine, Start | None]]:
        small = self._engines[-1] is interior_point.ENGINE and interior_point.is_quick(
            self._instance
        )
        for engine in self._engines:
            if engine is interior_point.ENGINE and not interior_point.can_improve(
                self._instance, self.best.verdict, self._run
            ):
                return
            self._engine = engine
            self._iterations_before = self._run.iterations
            self._seconds = 0.0
            for _ in range(_MOST_RUNS_IF_SMALL if small else _MOST_RUNS):
                yield replace(engine, solve=self._solve), self._start
                if not self._resume:
                    break

    def _solve(self, instance: Form, start: Start | None, run: Run) -> Candidate:
        """Run the current engine, out of sight of any weightless row that could upset it."""
        if start is not None and self._stand_in is not instance:
            start = replace(start, margins=None)
        return self._engine.solve(self._stand_in, start, run)

    @contextmanager
    def stopwatch(self) -> Iterator[None]:
        """Count the time inside this block as the current engine's own."""
        began = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - began

    @contextmanager
    def handing_over_on_failure(self) -> Iterator[None]:
        """If the arithmetic inside this block breaks down, go on to the next engine.

        w = 0 then stands in for the engine's answer, so that there are always bounds to report.
        """
        try:
            with np.errstate(all="ignore"):  # The certificate catches what an overflow spoils.
                yield
        except (ArithmeticError, ValueError) as error:
            if not _is_numerical(error):
                raise
            nothing = Candidate.nothing(self._instance, f"numerical_error: {error}")
            assert nothing.multipliers is not None
            verdict = unpolished(self._instance, nothing.classifier, nothing.multipliers)
            self.record(nothing, verdict, 0)
            self._resume = False

    def record(self, candidate: Candidate, verdict: Judgement, refinement_steps: int) -> None:
        """Take note of the current engine's result, and decide where the next run starts."""
        previous = self._best.verdict if self._best else None
        if verdict.beats(previous):
            iterations = self._run.iterations - self._iterations_before
            self._best = Attempt(
                self._engine, candidate, iterations, self._seconds, verdict, refinement_steps
            )
        if self._instance.hard and math.isinf(verdict.proven_gap) and self._instance.certifiable:
            errors = partial(errors_of, self._instance)
            self._fewest_errors = min(verdict, self._fewest_errors or verdict, key=errors)
        self._resume = self._engine.resumable and _makes_progress(verdict, previous)
        self._start = Start.at(verdict if self._resume else self.best.verdict)
        self._run.report(self.best.verdict.certificate.relative_gap)


def _is_numerical(error: Exception) -> bool:
    """Whether an error is a breakdown of arithmetic. Libraries refuse a NaN with a ValueError."""
    refuses_nan = type(error) is ValueError and "NaN" in str(error)
    return refuses_nan or isinstance(error, ArithmeticError | np.linalg.LinAlgError)


def _makes_progress(verdict: Judgement, best: Judgement | None) -> bool:
    """Whether a result halves the proven gap, or raises the lower bound by more than rounding."""
    if best is None:
        return True
    gain = verdict.certificate.dual - best.certificate.dual
    noise = verdict.certificate.rounding_error + _LEAST_GAIN * abs(verdict.certificate.dual)
    return verdict.proven_gap < best.proven_gap / 2 or gain > noise
