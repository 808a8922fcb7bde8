"""The five stages for a problem with one score, in memory.

They are problem → engine → refine → certify → solution. driver.py repeats the middle three, which
`BinaryTask` supplies. A small problem first goes through their compiled versions, in small.py.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.engines import selection
from convexsvm.engines.base import Attempt, BinaryAttempt, Candidate, Engine, Run
from convexsvm.engines.newton import engine as newton
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline import small
from convexsvm.pipeline.driver import Task, drive
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.warm_start import WarmStart, on_same_rows, starting_point, with_known_sums
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.kernels.conditional import Origin
from convexsvm.problem.kernels.functions import UserKernel
from convexsvm.problem.kernels.semidefinite import KernelDefects
from convexsvm.problem.points import Points
from convexsvm.problem.svm import Problem, form_of
from convexsvm.refine.polish import from_rows, polish, unpolished
from convexsvm.refine.refinement import certify, constant_without_loss, refine
from convexsvm.refine.weightless import on_own_rows, with_stand_ins
from convexsvm.rescue import interior_point, monomials
from convexsvm.rescue.lattice import best_rounding
from convexsvm.rescue.no_solution import NoSolutionCheck, naming
from convexsvm.rescue.stopped import errors_of, with_hyperplane
from convexsvm.solution.build import build_solution
from convexsvm.solution.result import Solution

_MOST_RUNS_IF_SMALL = 2  # Tuning: higher precision is then quicker than more of the same.


def solve_binary(
    problem: Problem, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Solution, BinaryAttempt]:
    """The solution of a problem in memory, and the engine's attempt that it was made from."""
    form = form_of(problem)
    columns = form.points.filled_columns
    if columns is None or form.constraints or not (form.certifiable and options.takes_warm_start):
        form, best = _solved(problem, form, options, warm_start, run)
    else:  # An empty column has the weight 0, and adds nothing to either bound.
        start = starting_point(form, warm_start, newton.ENGINE)
        if start is not None:
            w = start.classifier.coefficients[columns]
            start = replace(start, classifier=replace(start.classifier, coefficients=w))
        narrow = form.take(np.arange(form.n), columns)
        best = _widened(_solved(problem, narrow, options, start, run)[1], columns, form.d)
    return build_solution(problem, form, best, run), best


def _solved(
    problem: Problem, form: Form, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Form, BinaryAttempt]:
    """The best attempt, and the way of posing the problem that it is about."""
    best = small.solve_alone(form, warm_start, run) if small.takes(form, options) else None
    if not isinstance(best, Attempt):
        with naming(problem):
            form, best = _by_engines(form, options, best or warm_start, run)
    if options.from_rows:
        best = replace(best, verdict=from_rows(form, best.verdict, run.tol))
    return form, best


def _widened(attempt: BinaryAttempt, columns: Indices, d: int) -> BinaryAttempt:
    """An attempt on some columns, as one on all d."""

    def spread(values: Floats) -> Floats:
        wide = np.zeros(d)
        wide[columns] = values
        return wide

    def model(narrow: Classifier) -> Classifier:
        return replace(narrow, coefficients=spread(narrow.coefficients))

    verdict, dual = attempt.verdict, attempt.verdict.dual
    dual = dual and replace(dual, v=spread(dual.v), v_error=spread(dual.v_error))
    return replace(
        attempt,
        candidate=replace(attempt.candidate, classifier=model(attempt.candidate.classifier)),
        verdict=replace(verdict, classifier=model(verdict.classifier), dual=dual),
    )


def unstarted_solution(problem: Problem, options: Options) -> Solution:
    """w = 0 with its bounds, for a problem of a series whose time ran out before its turn."""
    form = form_of(problem)
    run = replace(options.new_run(), stopped_by="time_limit")
    engine = selection.plan(form, options.form, options.solver, run)[0]
    candidate, verdict = _zero(form, "not started")
    return build_solution(problem, form, Attempt(engine, candidate, 0, 0.0, verdict, 0), run)


class BinaryTask(Task[Candidate, Verdict]):
    """The engines, refinement, certificate and rescues of a `Form`."""

    form: Form

    def __init__(
        self, form: Form, options: Options, warm_start: WarmStart, run: Run, original: Form
    ) -> None:
        self.run = run
        self.engines = _plan(form, options, warm_start, run)
        if self.engines[-1] is interior_point.ENGINE and interior_point.is_quick(form):
            self.most_runs = _MOST_RUNS_IF_SMALL
        self.form = with_stand_ins(form)
        self.fewest_errors: Verdict | None = None
        self._may_refine = options.refine is not False
        self.start = starting_point(form, warm_start, self.engines[0])
        if self.start is not None and self.form is not form:
            self.start = replace(self.start, margins=None)
        if self.engines[0].refinable and self.engines[0].form is None:
            self._try_first(constant_without_loss(self.form) or self.start)
        self._no_solution = NoSolutionCheck(original, run)
        self._no_solution.before_any_engine()

    def _try_first(self, point: Candidate | None) -> None:
        """Have a point judged before any engine runs, if it needs no more than polishing."""
        if point is not None and point.settled:
            self.engines.insert(0, Engine(self.engines[0].name, lambda *_: point, refinable=False))

    def start_at(self, verdict: Verdict) -> Candidate:
        return Candidate.at(verdict)

    def certify(self, engine: Engine, candidate: Candidate) -> tuple[Verdict, int]:
        form = self.form
        self._no_solution.after_engine(candidate)
        if self._refines(engine, candidate):
            verdict, steps = refine(form, candidate, self.run)
        else:
            verdict, steps = certify(form, candidate, self.run), 0
        self._no_solution.after_certificate(candidate, verdict)
        if form.hard and form.certifiable and math.isinf(verdict.proven_gap):
            errors = partial(errors_of, form)
            self.fewest_errors = min(verdict, self.fewest_errors or verdict, key=errors)
        return verdict, steps

    def zero(self, status: str) -> tuple[Candidate, Verdict]:
        return _zero(self.form, status)

    def rescue(self, attempt: BinaryAttempt) -> Verdict:
        if not self._refines(attempt.engine, attempt.candidate):
            return attempt.verdict
        return best_rounding(self.form, attempt.verdict, self.run.tol)

    def worth_trying(self, engine: Engine, best: Verdict) -> bool:
        more_bits = engine is interior_point.ENGINE
        return not more_bits or interior_point.can_improve(self.form, best, self.run)

    def _refines(self, engine: Engine, candidate: Candidate) -> bool:
        # A solver that found no point leaves nothing to refine: that would be replacing it.
        wanted = self._may_refine and engine.refinable and candidate.found
        return wanted and self.form.certifiable and not self.run.stopped_by


def best_attempt(
    form: Form, options: Options, warm_start: WarmStart, run: Run, original: Form | None = None
) -> BinaryAttempt:
    """The driver's result for a `Form`.

    `original` is the kernel problem, if `form` is its explicit form. A witness needs that one.
    """
    task = BinaryTask(form, options, warm_start, run, original or form)
    best = drive(task)
    verdict = best.verdict
    with np.errstate(all="ignore"):
        if task.fewest_errors and run.stopped_by and math.isinf(verdict.proven_gap):
            verdict = with_hyperplane(task.form, verdict, task.fewest_errors)
        return replace(best, verdict=on_own_rows(form, task.form, verdict, run.tol))


def _plan(form: Form, options: Options, warm_start: WarmStart, run: Run) -> list[Engine]:
    """The engines in order. If the user has named none, the interior-point method is the last."""
    engines = selection.plan(form, options.form, options.solver, run)
    if options.refine and not engines[0].refinable:
        raise InputError("The subgradient method is never refined. Leave out refine=True.")
    if warm_start is not None:  # CVXPY's solvers cannot use it, so they go later.
        engines.sort(key=lambda engine: engine.form is not None)
    engines.sort(key=lambda engine: engine.name != options.first_engine)
    by_default = options.form is None and options.solver is None
    if by_default and interior_point.ENGINE.refusal(form, run) is None:
        engines.append(interior_point.ENGINE)
    return engines


def _zero(form: Form, status: str) -> tuple[Candidate, Verdict]:
    nothing = Candidate.nothing(form, status)
    assert nothing.multipliers is not None
    return nothing, unpolished(form, nothing.classifier, nothing.multipliers)


def _by_engines(
    form: Form, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Form, BinaryAttempt]:
    """The best attempt of the engines, and the way of posing the problem that it is about."""
    _gram = form.gram()  # While this lives, every step gets the same one.
    form = with_known_sums(form, warm_start, run.tol)
    if form.defects.conditional:
        return form, _on_shifted_kernel(form, options, warm_start, run)

    def solve(posed: Form, solver: object, limits: Run) -> BinaryAttempt:
        settings = options if solver is None else replace(options, solver=solver)
        return best_attempt(posed, settings, warm_start, limits, form)

    if options.form is None and options.solver is None and monomials.affordable(form, run):
        return monomials.either_way(
            solve, form, run, options.first_engine, may_refine=options.refine is not False
        )
    return form, solve(form, None, run)


def _on_shifted_kernel(
    form: Form, options: Options, warm_start: WarmStart, run: Run
) -> BinaryAttempt:
    """Solve for a kernel that is semidefinite only where Σα = 0.

    The engines get the matrix of kernels/conditional.py, and the certificate the user's own.
    """
    if isinstance(warm_start, Solution):
        warm_start = on_same_rows(form, warm_start)  # The shifted kernel's rows have no width.
    gram = form.gram()
    origin = Origin.among(gram.block, np.flatnonzero(form.costs), form.n)

    def entries(A: Floats, B: Floats) -> Floats:
        rows, columns = A[:, 0].astype(np.intp), B[:, 0].astype(np.intp)
        return np.asarray(
            gram.block(rows, columns) - (origin.shifts[rows, None] + origin.shifts[columns])
        )

    def restored(model: Classifier) -> Classifier:
        return Classifier(*origin.restore(model.coefficients, model.offset), model.extra)

    row_numbers = Points(form.originals[:, None].astype(float), np.zeros(1), UserKernel(entries))
    shifted = replace(form, points=row_numbers, defects=KernelDefects())
    attempt = best_attempt(shifted, options, warm_start, run)
    candidate = replace(attempt.candidate, classifier=restored(attempt.candidate.classifier))
    model, multipliers = restored(attempt.verdict.classifier), attempt.verdict.multipliers
    verdict = polish(form, model, multipliers, run.tol, careful=run.seconds_left > 0)
    return replace(attempt, candidate=candidate, verdict=verdict)
