"""Other ways to pose a kernel problem, which suit the engines better.

A kernel that is semidefinite only where Σα = 0 is shifted until it is so everywhere. A polynomial
kernel's model is sought either as α, or as a weight for each monomial.

A model held as α is small, and other software reads it, so it is preferred. But where the kernel's
values are large, rounding α moves the margins by more than any tolerance, and the kernel engines
crawl. The same problem is then solved as a linear one on the kernel's explicit features.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexsvm.engines import selection
from convexsvm.engines.base import Candidate, Run
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.pipeline.options import Options
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.kernels.conditional import Origin
from convexsvm.problem.kernels.functions import Polynomial, UserKernel
from convexsvm.problem.kernels.monomials import count_monomials
from convexsvm.problem.kernels.semidefinite import KernelDefects
from convexsvm.problem.points import Points
from convexsvm.refine.polish import polish
from convexsvm.refine.refinement import refine_and_certify
from convexsvm.solution.build import Attempt

# Tuning: these decide only where the effort goes, and the certificate judges each result.
_ILL_CONDITIONED = 1e6  # The mean of cᵢ·k(xᵢ, xᵢ) from which the kernel's first try is cut short.
_STEPS_PER_ROW = 5  # SMO needs no more on a problem that suits it.
_HOPELESS = 1e4  # Roundings of α that move a margin by so many tolerances rule α out.
_BYTES_PER_ENTRY = 32  # A feature's two parts, and an engine's copies.


def best_representation(
    solve: Callable[..., Attempt], instance: Form, options: Options, run: Run
) -> tuple[Form, Attempt]:
    """Call `solve` on each way to pose the problem, until one is certified.

    Returns the best attempt, and the instance that it is about.
    """
    if instance.defects.conditional:
        return instance, _on_shifted_kernel(solve, instance, options, run)
    best: tuple[Form, Attempt] | None = None
    for posed, settings, limits in _representations(instance, options, run):
        attempt = solve(posed, settings, run=limits)
        if best is None or attempt.verdict.beats(best[1].verdict):
            best = _preferring_alpha(instance, posed, attempt, options, run)
        if best[1].verdict.certificate.proves(run.tol):
            break
    assert best is not None
    return best


def _on_shifted_kernel(
    solve: Callable[..., Attempt], instance: Form, options: Options, run: Run
) -> Attempt:
    """Solve with the matrix of kernels/conditional.py, and judge the model with the user's own."""
    gram = instance.gram()
    origin = Origin.among(gram.block, np.flatnonzero(instance.costs), instance.n)

    def entries(A: Floats, B: Floats) -> Floats:
        rows, columns = A[:, 0].astype(np.intp), B[:, 0].astype(np.intp)
        return np.asarray(
            gram.block(rows, columns) - (origin.shifts[rows, None] + origin.shifts[columns])
        )

    def restored(model: Classifier) -> Classifier:
        return Classifier(*origin.restore(model.coefficients, model.offset), model.extra)

    row_numbers = Points(
        instance.originals[:, None].astype(float), np.zeros(1), UserKernel(entries)
    )
    shifted = replace(instance, points=row_numbers, defects=KernelDefects())
    attempt = solve(shifted, options, run=run, original=shifted)
    candidate = replace(attempt.candidate, classifier=restored(attempt.candidate.classifier))
    model, multipliers = restored(attempt.verdict.classifier), attempt.verdict.multipliers
    verdict = polish(instance, model, multipliers, run.tol, careful=run.seconds_left > 0)
    return replace(attempt, candidate=candidate, verdict=verdict)


def _representations(
    instance: Form, options: Options, run: Run
) -> Iterator[tuple[Form, Options, Run]]:
    """Yield each way to attempt the problem, until a limit is reached.

    Most problems have only one. With few monomials there are three: the kernel's first engine, all
    the engines on the monomials, and then all on the kernel.
    """
    count = _affordable_monomials(instance, options, run)
    if count:
        weights = 1.0 if instance.hard else instance.costs / instance.margin_unit
        ill_conditioned = np.mean(weights * instance.diagonal) > _ILL_CONDITIONED
        # With so many rows a hard margin is likely to be infeasible, and SMO is slow to show that.
        ill_conditioned |= instance.hard and instance.n > 2 * count
        brief = replace(run)
        if ill_conditioned:  # The second term is about what the solve on monomials costs.
            steps = _STEPS_PER_ROW * instance.n + count * min(count, instance.n)
            brief.max_iter = run.iterations + min(steps, run.iterations_left)
        # With another loss, a Newton step on the kernel is the dearer one if the rows are more.
        worth_trying = instance.is_l2_hinge or not ill_conditioned or count > instance.n
        first = selection.plan(instance, None, None, run)[0]
        if worth_trying and first.form is None:
            yield instance, replace(options, solver=options.first_engine or first.name), brief
            run.iterations = brief.iterations
            run.stopped_by = "time_limit" if brief.stopped_by == "time_limit" else None
            if run.exhausted():
                return
        explicit = instance.in_monomials()
        if explicit is not None:
            yield explicit, options, run
            if run.exhausted():
                return
    yield instance, options, run


def _affordable_monomials(instance: Form, options: Options, run: Run) -> int:
    """How many explicit features the kernel has, or 0 if this solve cannot use them."""
    kernel = instance.kernel
    named = options.form is not None or options.solver is not None
    if (
        named
        or not isinstance(kernel, Polynomial)
        or instance.constraints
        or not instance.certifiable
    ):
        return 0
    count = count_monomials(instance.X.shape, kernel.degree, kernel.coef0)
    return count if _BYTES_PER_ENTRY * instance.n * count <= run.memory else 0


def _preferring_alpha(
    instance: Form, posed: Form, attempt: Attempt, options: Options, run: Run
) -> tuple[Form, Attempt]:
    """An attempt and its instance. One on monomials becomes a kernel model, if that certifies."""
    verdict = attempt.verdict
    if posed is instance or not verdict.certificate.proves(run.tol):
        return posed, attempt
    lengths = np.sqrt(instance.diagonal)
    resolution = (
        EPS
        * lengths[instance.costs > 0].max()
        * (lengths @ np.abs(verdict.multipliers[: instance.n]))
    )
    if resolution > _HOPELESS * run.tol * instance.margin_unit:
        return posed, attempt
    alpha = instance.y * verdict.multipliers[: instance.n]
    model = Classifier(alpha, verdict.classifier.intercept(posed), verdict.classifier.extra)
    candidate = Candidate(model, verdict.multipliers, attempt.candidate.status)
    refine = options.refine is not False
    with suppress(ArithmeticError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        verdict, steps = refine_and_certify(instance, candidate, run.aside(), refine=refine)
        if verdict.certificate.proves(run.tol):
            steps += attempt.refinement_steps
            kernel_model = replace(attempt, candidate=candidate, verdict=verdict)
            return instance, replace(kernel_model, refinement_steps=steps)
    return posed, attempt
