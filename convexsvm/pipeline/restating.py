"""From a user's problem to the form that the engines solve, and from their answer back.

As a rule that form is the problem's own. Where another with the same optimum is better, the
problem is *restated*:

    if it has                                      the engines get
    many empty columns                             the other columns
    a kernel that is semidefinite only at Σα = 0   a shifted kernel (kernels/conditional.py)
    a polynomial kernel on which α will not do     its explicit features (rescue/monomials.py)
    rows of weight 0 with wild values              stand-ins for them (engines/weightless.py)

A small problem first goes through small.py, and comes to the driver only if that falls short.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexsvm.engines.base import Attempt, BinaryAttempt, Run
from convexsvm.engines.newton import engine as newton
from convexsvm.engines.polish import from_rows, polish
from convexsvm.engines.weightless import on_own_rows, with_stand_ins
from convexsvm.kernels.conditional import Origin
from convexsvm.kernels.functions import UserKernel
from convexsvm.kernels.semidefinite import KernelDefects
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline import small
from convexsvm.pipeline.build import build_solution
from convexsvm.pipeline.driver import drive
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.rescues import RescuedTask
from convexsvm.pipeline.solution import Solution
from convexsvm.pipeline.stages import plan
from convexsvm.pipeline.warm_start import WarmStart, on_same_rows, starting_point, with_known_sums
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points
from convexsvm.problem.svm import Problem
from convexsvm.rescue import monomials
from convexsvm.rescue.no_solution import naming


def solve_binary(
    problem: Problem, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Solution, BinaryAttempt]:
    """The solution of a problem in memory, and the engine's attempt that it was made from."""
    form = problem._form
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


def best_attempt(
    form: Form, options: Options, warm_start: WarmStart, run: Run, original: Form | None = None
) -> BinaryAttempt:
    """The driver's result for a `Form`.

    `original` is the kernel problem, if `form` is its explicit form. A witness needs that one.
    """
    posed = with_stand_ins(form)
    engines = plan(form, options, warm_start, run)
    start = starting_point(form, warm_start, engines[0])
    if start is not None and posed is not form:
        start = replace(start, margins=None)
    task = RescuedTask(posed, engines, start, options, run, original or form)
    best = drive(task)
    with np.errstate(all="ignore"):
        verdict = on_own_rows(form, posed, task.usable(best.verdict), run.tol)
    return replace(best, verdict=verdict)
