"""What is done for a problem with one score when its engines cannot finish.

The rescues, in order:

1. Once resuming an engine gains nothing, look for a better rounding of its model.
2. Once every engine has stalled, solve again with hundreds of bits.

Two things are also watched for as the engines run. On a sign that there is no solution, its proof
is sought, and an error is raised. And a limit may stop a hard margin before any hyperplane
separates the classes. The certificate cannot choose among those, since each has an infinite
objective, so the one with the fewest errors is kept. The methods are in rescue/.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.certificate.judge import Verdict, rejudged
from convexsvm.certificate.margins import measure
from convexsvm.engines.base import BinaryAttempt, Candidate, Engine, Run
from convexsvm.engines.selection import constant_without_loss
from convexsvm.pipeline.driver import better, is_numerical, is_over, run_engine
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.stages import BinaryTask
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.rescue import interior_point
from convexsvm.rescue.lattice import best_rounding
from convexsvm.rescue.no_solution import NoSolutionCheck

_ROWS_PER_CLASS = 32  # Tuning: the time has run out, so a class's mean comes from a sample.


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
        first = engines[0]
        if first.refinable and first.program is None:
            # A point that needs no more than polishing is judged before any engine runs.
            point = constant_without_loss(form) or start
            if point is not None and point.settled:
                self.engines = [Engine(first.name, lambda *_: point, refinable=False), *engines]
        self._may_use_more_bits = options.by_default and not interior_point.ENGINE.refusal(
            form, run
        )
        self._fewest_errors: Verdict | None = None
        self._no_solution = NoSolutionCheck(original, run)
        self._no_solution.before_any_engine()

    def rescued(
        self, stalled: BinaryAttempt, best: BinaryAttempt, engines_left: int
    ) -> BinaryAttempt:
        best = better(_tried(self._round_better, stalled), best)
        if engines_left == 0 and not is_over(best, self.run):
            best = better(_tried(self._use_more_bits, best), best)
        return best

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
            errors = partial(_error_count, self.form)
            self._fewest_errors = min(verdict, self._fewest_errors or verdict, key=errors)
        return verdict, steps

    def usable(self, best: Verdict) -> Verdict:
        """The driver's verdict, with the best hyperplane if a limit left none that separates."""
        if not (self._fewest_errors and self.run.stopped_by and math.isinf(best.proven_gap)):
            return best
        classifier = self._fewest_errors.classifier
        if not classifier.coefficients.any():
            classifier = _between_means(self.form)
        return rejudged(self.form, best, classifier, measure(self.form, classifier))


def _tried(
    rescue: Callable[[BinaryAttempt], BinaryAttempt], attempt: BinaryAttempt
) -> BinaryAttempt:
    """The attempt after a rescue, or as it was if the arithmetic of that breaks down."""
    try:
        with np.errstate(all="ignore"):
            return rescue(attempt)
    except (ArithmeticError, ValueError) as error:
        if not is_numerical(error):
            raise
        return attempt


def _error_count(form: Form, verdict: Verdict) -> int:
    """How many rows the classifier fails to put on their own side. With w = 0 it is all."""
    if not verdict.classifier.coefficients.any():
        return len(verdict.margins.values)
    return int(np.count_nonzero(~(verdict.margins.values[form.training] > 0)))


def _between_means(form: Form) -> Classifier:
    """The hyperplane halfway between the two classes' means."""
    alpha = np.zeros(form.n)
    for sign in (1.0, -1.0):
        rows = np.flatnonzero(form.y[form.training] == sign)
        sample = rows[:: 1 + len(rows) // _ROWS_PER_CLASS]
        alpha[sample] = sign / max(len(sample), 1)
    rows = np.flatnonzero(alpha)
    scores = Classifier.from_alpha(form, alpha, 0.0).scores(form, form.X[rows])
    middle = float(np.abs(alpha[rows]) @ scores) / 2 if form.intercept else 0.0
    return Classifier.from_alpha(form, alpha, -middle)
