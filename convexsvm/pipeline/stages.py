"""The five stages for a problem with one score, in memory.

They are problem → engine → refine → certify → solution. driver.py repeats the middle three, which
`BinaryTask` supplies. restating.py calls the driver, and rescues.py adds what few solves need.
"""

from __future__ import annotations

from dataclasses import replace

from convexsvm.certificate.judge import Verdict
from convexsvm.engines import selection
from convexsvm.engines.base import Attempt, Candidate, Engine, Run
from convexsvm.engines.polish import unpolished
from convexsvm.engines.refinement import certify, constant_without_loss, refine
from convexsvm.errors import InputError
from convexsvm.pipeline.build import build_solution
from convexsvm.pipeline.driver import Task
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.pipeline.warm_start import WarmStart
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, checked_problem


def plan(form: Form, options: Options, warm_start: WarmStart, run: Run) -> list[Engine]:
    """The engines in order."""
    engines = selection.plan(form, options.form, options.solver, run)
    if options.refine and not engines[0].refinable:
        raise InputError("The subgradient method is never refined. Leave out refine=True.")
    if warm_start is not None:  # CVXPY's solvers cannot use it, so they go later.
        engines.sort(key=lambda engine: engine.form is not None)
    engines.sort(key=lambda engine: engine.name != options.first_engine)
    return engines


class BinaryTask(Task[Candidate, Verdict]):
    """The engines, the refinement and the certificate of a `Form`."""

    form: Form

    def __init__(
        self, form: Form, engines: list[Engine], start: Candidate | None, options: Options, run: Run
    ) -> None:
        self.form, self.engines, self.start, self.run = form, engines, start, run
        self._may_refine = options.refine is not False
        first = engines[0]
        if first.refinable and first.form is None:
            # A point that needs no more than polishing is judged before any engine runs.
            point = constant_without_loss(form) or start
            if point is not None and point.settled:
                self.engines = [Engine(first.name, lambda *_: point, refinable=False), *engines]

    def start_at(self, verdict: Verdict) -> Candidate:
        return Candidate.at(verdict)

    def certify(self, engine: Engine, candidate: Candidate) -> tuple[Verdict, int]:
        if self.refines(engine, candidate):
            return refine(self.form, candidate, self.run)
        return certify(self.form, candidate, self.run), 0

    def zero(self, status: str) -> tuple[Candidate, Verdict]:
        return _zero(self.form, status)

    def refines(self, engine: Engine, candidate: Candidate) -> bool:
        """Whether this answer may be changed by more than polishing."""
        # A solver that found no point leaves nothing to refine: that would be replacing it.
        wanted = self._may_refine and engine.refinable and candidate.found
        return wanted and self.form.certifiable and not self.run.stopped_by


def unstarted_solution(problem: Problem, options: Options) -> Solution:
    """w = 0 with its bounds, for a problem of a series whose time ran out before its turn."""
    form = checked_problem(problem)._form
    run = replace(options.new_run(), stopped_by="time_limit")
    engine = selection.plan(form, options.form, options.solver, run)[0]
    candidate, verdict = _zero(form, "not started")
    return build_solution(problem, form, Attempt(engine, candidate, 0, 0.0, verdict, 0), run)


def _zero(form: Form, status: str) -> tuple[Candidate, Verdict]:
    nothing = Candidate.nothing(form, status)
    assert nothing.multipliers is not None
    return nothing, unpolished(form, nothing.classifier, nothing.multipliers)
