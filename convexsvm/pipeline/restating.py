"""From a user's problem to the form that the engines solve, and from their answer back.

As a rule that form is the problem's own. Where another with the same optimum is better, the
problem is *restated*:

    if it has                                      the engines get
    many empty columns                             the other columns
    a kernel that is semidefinite only at Σα = 0   a shifted kernel (kernels/semidefinite.py)
    a polynomial kernel on which α will not do     its explicit features, the monomials
    rows of weight 0 with wild values              stand-ins for them

A small problem first goes through small.py, and comes to the driver only if that falls short.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import Margins, measure
from convexsvm.engines import selection
from convexsvm.engines.base import Attempt, BinaryAttempt, Candidate, Run
from convexsvm.engines.newton import hinge_engine
from convexsvm.engines.polish import from_rows, polish
from convexsvm.kernels.functions import Precomputed, UserKernel
from convexsvm.kernels.semidefinite import KernelDefects, Origin
from convexsvm.numerics.arrays import EPS, Floats, column_magnitudes, take_rows
from convexsvm.pipeline import small
from convexsvm.pipeline.build import build_solution
from convexsvm.pipeline.driver import drive, is_over
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.rescues import RescuedTask
from convexsvm.pipeline.solution import Solution
from convexsvm.pipeline.stages import plan, polish_and_judge, refine
from convexsvm.pipeline.warm_start import WarmStart, on_same_rows, starting_point, with_known_sums
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points
from convexsvm.problem.svm import Problem
from convexsvm.rescue.lattice import best_rounding
from convexsvm.rescue.no_solution import naming

# Tuning: these decide only where the effort goes, and the certificate judges each result.
_ILL_CONDITIONED = 1e6  # The mean of cᵢ·k(xᵢ, xᵢ) from which the kernel's first try is cut short.
_STEPS_PER_ROW = 5  # SMO needs no more on a problem that suits it.
_HOPELESS = 1e4  # Roundings of α that move a margin by so many tolerances rule α out.
_BYTES_PER_ENTRY = 32  # A monomial's two parts, and an engine's copies.
_HARMLESS = 100  # A factor by which weightless rows may exceed the others' sizes.


def solve_binary(
    problem: Problem, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Solution, BinaryAttempt]:
    """The solution of a problem in memory, and the engine's attempt that it was made from."""
    form = problem._form
    columns = form.filled_columns
    if columns is None or not options.takes_warm_start:  # Only our own engines need it.
        form, best = _solved(problem, form, options, warm_start, run)
        return build_solution(problem, form, best, run), best

    # An empty column has the weight 0, and adds nothing to either bound.
    start = starting_point(form, warm_start, hinge_engine.ENGINE)
    if start is not None:
        w = start.classifier.coefficients[columns]
        start = replace(start, classifier=replace(start.classifier, coefficients=w))
    narrow, best = _solved(problem, form.take(np.arange(form.n), columns), options, start, run)
    solution = build_solution(problem, narrow, best, run)._widened(columns, form.d)
    own = replace(best.candidate, classifier=best.candidate.classifier.widened(columns, form.d))
    return solution, replace(best, candidate=own, verdict=solution._verdict)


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


def _by_engines(
    form: Form, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Form, BinaryAttempt]:
    """The best attempt of the engines, and the way of posing the problem that it is about."""
    _gram = form.gram()  # While this lives, every step gets the same one.
    form = with_known_sums(form, warm_start, run.tol)
    if form.defects.conditional:
        return form, _on_shifted_kernel(form, options, warm_start, run)
    if options.by_default and _count_monomials(form, run):
        return _as_alpha_or_monomials(form, options, warm_start, run)
    return form, best_attempt(form, options, warm_start, run)


def _on_shifted_kernel(
    form: Form, options: Options, warm_start: WarmStart, run: Run
) -> BinaryAttempt:
    """Solve for a kernel that is semidefinite only where Σα = 0.

    The engines get the matrix of kernels/semidefinite.py, and the certificate the user's own.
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
    original = posed if original is None or original is form else with_stand_ins(original)
    task = RescuedTask(posed, engines, start, options, run, original)
    best = drive(task)
    with np.errstate(all="ignore"):
        verdict = _on_own_rows(form, posed, task.usable(best.verdict), run.tol)
    return replace(best, verdict=verdict)


def refine_and_round(
    form: Form, candidate: Candidate, run: Run, *, may_refine: bool = True
) -> tuple[Verdict, int]:
    """As `refine`, and then `best_rounding`, for a point that has no engine to resume."""
    posed = with_stand_ins(form)
    if may_refine and not run.stopped_by:
        verdict, steps = refine(posed, candidate, run)
        if not verdict.certificate.proves(run.tol) and not run.out_of_time():
            verdict = best_rounding(posed, verdict, run.tol)
    else:
        verdict, steps = polish_and_judge(posed, candidate, run), 0
    return _on_own_rows(form, posed, verdict, run.tol), steps


def _count_monomials(form: Form, run: Run) -> int:
    """How many explicit features the kernel has, or 0 if this solve cannot use them.

    It needs coef0 ≥ 0 and no constraints. kernels/monomials.py limits their number.
    """
    count = form.n_monomials if form.certifiable and not form.constraints else 0
    return count if _BYTES_PER_ENTRY * form.n * count <= run.memory else 0


def _as_alpha_or_monomials(
    form: Form, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Form, BinaryAttempt]:
    """The best attempt for a polynomial kernel, and the form that it is about.

    A model held as α is small, and other software reads it, so it is preferred. But where the
    kernel's values are large, rounding α moves the margins by more than any tolerance, and the
    kernel engines crawl. So the kernel's first engine is tried, then all the engines on the
    monomials, then all on the kernel, until an answer is certified or a limit is reached.
    """
    posed, best = form, _first_try(form, options, warm_start, run)
    for on_monomials in (True, False):
        if best and is_over(best, run):
            break
        other = form.in_monomials() if on_monomials else form
        if other is not None:
            attempt = best_attempt(other, options, warm_start, run, form)
            if best is None or attempt.verdict.beats(best.verdict):
                posed, best = other, attempt
    assert best is not None
    if posed is not form and best.certificate.proves(run.tol):
        as_alpha = _as_alpha(form, posed, best, run, may_refine=options.refine is not False)
        if as_alpha is not None:
            return form, as_alpha
    return posed, best


def _first_try(
    form: Form, options: Options, warm_start: WarmStart, run: Run
) -> BinaryAttempt | None:
    """One engine's attempt on the kernel. It is brief, or left out, if it is likely to fail."""
    count = _count_monomials(form, run)
    weights = 1.0 if form.hard else form.costs / form.margin_unit
    ill_conditioned = np.mean(weights * form.diagonal) > _ILL_CONDITIONED
    # With so many rows a hard margin is likely to be infeasible, and SMO is slow to show that.
    ill_conditioned |= form.hard and form.n > 2 * count
    # With another loss, a Newton step on the kernel is the dearer one if the rows are more.
    worth_trying = form.is_l2_hinge or not ill_conditioned or count > form.n
    first = selection.plan(form, None, None, run)[0]
    if not worth_trying or first.program is not None:
        return None
    brief = replace(run)
    if ill_conditioned:  # The second term is about what the solve on monomials costs.
        steps = _STEPS_PER_ROW * form.n + count * min(count, form.n)
        brief.max_iter = run.iterations + min(steps, run.iterations_left)
    alone = replace(options, solver=first.name)
    attempt = best_attempt(form, alone, warm_start, brief)
    run.iterations = brief.iterations
    return attempt


def _as_alpha(
    form: Form, explicit: Form, attempt: BinaryAttempt, run: Run, *, may_refine: bool
) -> BinaryAttempt | None:
    """An attempt on the monomials as a kernel model, if that is certified too."""
    classifier, multipliers = attempt.verdict.classifier, attempt.verdict.multipliers
    a, lengths = multipliers[: form.n], np.sqrt(form.diagonal)
    resolution = EPS * lengths[form.costs > 0].max() * (lengths @ np.abs(a))
    if resolution > _HOPELESS * run.tol * form.margin_unit:
        return None
    model = Classifier(form.y * a, classifier.intercept(explicit), classifier.extra)
    candidate = Candidate(model, multipliers, attempt.candidate.status)
    with suppress(ArithmeticError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        verdict, steps = refine_and_round(form, candidate, run.aside(), may_refine=may_refine)
        if verdict.certificate.proves(run.tol):
            steps += attempt.refinement_steps
            return replace(attempt, candidate=candidate, verdict=verdict, refinement_steps=steps)
    return None


def with_stand_ins(form: Form) -> Form:
    """The form with its weightless rows replaced, or itself if they are harmless.

    A row of weight 0 has no part in the objective. But engines and error bounds take their scales
    from all the rows, so a huge value in it can spoil both. With a copy of a row that counts in its
    place, the objective is the same function, and the same certificate holds.

    A stored kernel matrix is always kept. The solves that share it read only the rows that count.
    So are the rows of a kernel problem with constraints, whose anchors have no weight either.
    """
    counts = form.costs > 0
    if counts.all() or form.points.stored_gram or form.n_anchors:
        return form
    rows = np.flatnonzero(counts)
    if isinstance(form.kernel, Precomputed):
        sizes = np.abs(form.diagonal).max(keepdims=True)
        usual = np.abs(form.diagonal[rows]).max(keepdims=True)
    else:
        sizes = form.column_magnitudes
        usual = column_magnitudes(take_rows(form.X, rows))
    if (sizes <= _HARMLESS * np.where(usual > 0, usual, usual.max())).all():
        return form
    sources = np.where(counts, np.arange(form.n), rows[0])
    return replace(form, points=form.points.take(sources))


def _on_own_rows(form: Form, stand_in: Form, verdict: Verdict, tol: float) -> Verdict:
    """A verdict on `stand_in`, with the margins that the form's weightless rows have."""
    if stand_in is form:
        return verdict
    counts = form.costs > 0
    beta = verdict.classifier.coefficients
    if not form.linear and beta[~counts].any():  # These belong to the row that was copied.
        merged = np.where(counts, beta, 0.0)
        merged[np.argmax(counts)] += beta[~counts].sum()
        classifier = replace(verdict.classifier, coefficients=merged)
        verdict = polish(stand_in, classifier, verdict.multipliers, tol)
    judged, own = verdict.margins, measure(form, verdict.classifier)
    margins = Margins(
        np.where(counts, judged.values, own.values),
        np.where(counts, judged.error, own.error),
        np.where(counts, judged.resolution, own.resolution),
    )
    return replace(verdict, margins=margins)
