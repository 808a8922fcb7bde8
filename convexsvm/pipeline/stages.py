"""The driver's steps for a problem with one score: its engines, refinement and certificate.

An iterative engine ends near the optimum, and by then it has nearly always found which rows lie on
the margin. *Refinement* takes those rows and solves their optimality (KKT) equations directly,
which gives the optimum to rounding. For the hinge that is the active-set method, started at the
candidate. For other losses and penalties it is a few Newton steps. *Polishing* then makes the last
small changes (engines/polish.py), and has the certificate judge the result.

A candidate that comes with no multipliers, or with none exactly on their bounds, is first given
some (engines/recovery.py). `refine` does all of this, and `polish_and_judge` all but the
refinement.

`BinaryTask` hands these steps to the loop in driver.py. rescues.py adds what few solves need.
"""

from __future__ import annotations

from dataclasses import replace

from convexsvm.certificate.judge import Verdict
from convexsvm.engines import active_set_engine, selection
from convexsvm.engines.base import Attempt, Candidate, Engine, Run
from convexsvm.engines.newton import general
from convexsvm.engines.polish import polish, unpolished
from convexsvm.engines.recovery import recover
from convexsvm.engines.standard_form import in_standard_form
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import is_dense
from convexsvm.pipeline.build import build_solution
from convexsvm.pipeline.driver import Task
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.pipeline.warm_start import WarmStart
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, checked_problem


def plan(form: Form, options: Options, warm_start: WarmStart, run: Run) -> list[Engine]:
    """The engines to try, in order."""
    engines = selection.plan(form, options.form, options.solver, run)
    if options.refine and not engines[0].refinable:
        raise InputError("The subgradient method is never refined. Leave out refine=True.")
    if warm_start is not None:  # CVXPY's solvers cannot use it, so they go later.
        engines.sort(key=lambda engine: engine.program is not None)
    return engines


class BinaryTask(Task[Candidate, Verdict]):
    """The engines, the refinement and the certificate of a `Form`."""

    form: Form

    def __init__(
        self, form: Form, engines: list[Engine], start: Candidate | None, options: Options, run: Run
    ) -> None:
        self.form, self.engines, self.start, self.run = form, engines, start, run
        self._may_refine = options.refine is not False

    def start_at(self, verdict: Verdict) -> Candidate:
        return Candidate.at(verdict)

    def certify(self, engine: Engine, candidate: Candidate) -> tuple[Verdict, int]:
        if self.refines(engine, candidate):
            return refine(self.form, candidate, self.run)
        return polish_and_judge(self.form, candidate, self.run), 0

    def zero(self, status: str) -> tuple[Candidate, Verdict]:
        return _zero(self.form, status)

    def refines(self, engine: Engine, candidate: Candidate) -> bool:
        """Whether this answer may be changed by more than polishing."""
        # A solver that found no point leaves nothing to refine: that would be replacing it.
        wanted = self._may_refine and engine.refinable and candidate.found
        return wanted and self.form.certifiable and not self.run.stopped_by


def polish_and_judge(form: Form, candidate: Candidate, run: Run) -> Verdict:
    """Judge a candidate with no refinement. One that lacks multipliers is given some."""
    if candidate.multipliers is None or not candidate.complementary:
        return recover(form, candidate, run)
    model, careful = candidate.classifier, run.seconds_left > 0
    return polish(form, model, candidate.multipliers, run.tol, careful=careful, low=candidate.low)


def refine(form: Form, candidate: Candidate, run: Run) -> tuple[Verdict, int]:
    """Refine a candidate and judge it. Also returns how many steps the refinement took."""
    run = run.aside()
    # Refinement in float64 could only spoil a point that has more digits.
    if candidate.low is not None or (candidate.settled and not form.linear):
        return polish_and_judge(form, candidate, run), 0
    method = _refine_on_free_rows if form.is_l2_hinge else _refine_by_newton
    return method(form, candidate, run), run.iterations


def _refine_on_free_rows(form: Form, candidate: Candidate, run: Run) -> Verdict:
    """The verdict for the hinge: that of the `refined` point, or else of the `given` one.

    The refined point wins if it proves the tolerance, or has the smaller proven gap.
    """
    given = polish_and_judge(form, candidate, run) if _is_judged_first(form, candidate) else None
    if given and candidate.settled and given.certificate.proves(run.tol):
        return given
    start = Candidate.at(given) if given else candidate
    solved = in_standard_form(active_set_engine.refine, form, start, run)
    if solved is None:  # Its matrices would be too large.
        return given or polish_and_judge(form, candidate, run)
    refined = polish_and_judge(form, solved, run)
    if refined.certificate.proves(run.tol):
        return refined
    given = given or polish_and_judge(form, candidate, run)
    return refined if refined.beats(given) else given


def _refine_by_newton(form: Form, candidate: Candidate, run: Run) -> Verdict:
    """The verdict for any other loss or penalty, after the Newton steps that it still needs."""
    if candidate.settled and form.smooth and candidate.multipliers is not None:
        # One more Newton step costs far less than judging in higher precision.
        quick = polish(form, candidate.classifier, candidate.multipliers, run.tol, careful=False)
        if quick.certificate.proves(run.tol):
            return quick
        candidate = Candidate.at(quick)
    if not candidate.settled:
        candidate = selection.constant_without_loss(form) or general.solve(form, candidate, run)
    return polish_and_judge(form, candidate, run)


def _is_judged_first(form: Form, candidate: Candidate) -> bool:
    """Whether to judge a point before it is refined, which takes a pass over the data."""
    if not form.linear or candidate.multipliers is None or not candidate.complementary:
        return True  # Refinement needs its margins, or its multipliers.
    # On wide sparse rows w = Σαx is kept where it can be, since α is the smaller thing to save.
    wide = not is_dense(form.X) and form.d > form.n
    return candidate.settled and (
        wide or not active_set_engine.is_cheap(form, candidate.multipliers)
    )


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
