"""What is done for a problem with one score when its engines cannot finish.

The rescues, in order:

1. Once resuming an engine gains nothing, look for a better rounding of its model.
2. Once every engine has stalled, solve again with hundreds of bits.

Two things are also watched for as the engines run. On a sign that there is no solution, its proof
is sought, and an error is raised. And in case a limit stops a hard margin before any hyperplane
separates the classes, the one with the fewest errors is kept. The methods are in rescue/.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from convexsvm.certificate.judge import Verdict
from convexsvm.engines.base import BinaryAttempt, Candidate, Engine, Run
from convexsvm.pipeline.driver import Rescue, is_over, run_engine
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.stages import BinaryTask
from convexsvm.problem.form import Form
from convexsvm.rescue import interior_point
from convexsvm.rescue.lattice import best_rounding
from convexsvm.rescue.no_solution import NoSolutionCheck
from convexsvm.rescue.stopped import errors_of, with_hyperplane

_MOST_RUNS_IF_SMALL = 2  # Tuning: higher precision is then quicker than more of the same.


class RescuedTask(BinaryTask):
    """A `BinaryTask` with the rescues. Any proof that there is no solution is about `original`."""

    def __init__(
        self,
        form: Form,
        engines: list[Engine],
        start: Candidate | None,
        options: Options,
        run: Run,
        original: Form,
    ) -> None:
        super().__init__(form, engines, start, options, run)
        by_default = options.form is None and options.solver is None  # A named one is not replaced.
        self._may_use_more_bits = by_default and interior_point.ENGINE.refusal(form, run) is None
        if self._may_use_more_bits and interior_point.is_quick(form):
            self.most_runs = _MOST_RUNS_IF_SMALL
        self._fewest_errors: Verdict | None = None
        self._no_solution = NoSolutionCheck(original, run)
        self._no_solution.before_any_engine()

    def rescues(self) -> list[Rescue]:
        return [Rescue(self._round_better), Rescue(self._use_more_bits, last_resort=True)]

    def _round_better(self, attempt: BinaryAttempt) -> BinaryAttempt:
        if not self.refines(attempt.engine, attempt.candidate):
            return attempt
        return replace(attempt, verdict=best_rounding(self.form, attempt.verdict, self.run.tol))

    def _use_more_bits(self, best: BinaryAttempt) -> BinaryAttempt:
        form, run = self.form, self.run
        if not (self._may_use_more_bits and interior_point.can_improve(form, best.verdict, run)):
            return best
        attempt = run_engine(self, interior_point.ENGINE, best)
        return attempt if is_over(attempt, run) else self._round_better(attempt)

    def certify(self, engine: Engine, candidate: Candidate) -> tuple[Verdict, int]:
        self._no_solution.after_engine(candidate)
        verdict, steps = super().certify(engine, candidate)
        self._no_solution.after_certificate(candidate, verdict)
        if self.form.hard and self.form.certifiable and math.isinf(verdict.proven_gap):
            errors = partial(errors_of, self.form)
            self._fewest_errors = min(verdict, self._fewest_errors or verdict, key=errors)
        return verdict, steps

    def usable(self, best: Verdict) -> Verdict:
        """The driver's verdict, with the best hyperplane if a limit left none that separates."""
        if self._fewest_errors and self.run.stopped_by and math.isinf(best.proven_gap):
            return with_hyperplane(self.form, best, self._fewest_errors)
        return best
