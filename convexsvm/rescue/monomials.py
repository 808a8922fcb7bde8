"""Seeking a polynomial kernel's model as a weight for each monomial, where α will not do.

A model held as α is small, and other software reads it, so it is preferred. But where the kernel's
values are large, rounding α moves the margins by more than any tolerance, and the kernel engines
crawl. The same problem is then solved as a linear one on the kernel's explicit features.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexsvm.engines import selection
from convexsvm.engines.base import BinaryAttempt, Candidate, Run
from convexsvm.kernels.functions import Polynomial
from convexsvm.kernels.monomials import count_monomials
from convexsvm.numerics.arrays import EPS
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.rescue.lattice import refine_and_round

# Tuning: these decide only where the effort goes, and the certificate judges each result.
_ILL_CONDITIONED = 1e6  # The mean of cᵢ·k(xᵢ, xᵢ) from which the kernel's first try is cut short.
_STEPS_PER_ROW = 5  # SMO needs no more on a problem that suits it.
_HOPELESS = 1e4  # Roundings of α that move a margin by so many tolerances rule α out.
_BYTES_PER_ENTRY = 32  # A feature's two parts, and an engine's copies.

Solve = Callable[[Form, str | None, Run], BinaryAttempt]
"""Solves by the engine with this name, or else by all in turn."""


def affordable(form: Form, run: Run) -> int:
    """How many explicit features the kernel has, or 0 if this solve cannot use them."""
    kernel = form.kernel
    if not isinstance(kernel, Polynomial) or form.constraints or not form.certifiable:
        return 0
    count = count_monomials(form.X.shape, kernel.degree, kernel.coef0)
    return count if _BYTES_PER_ENTRY * form.n * count <= run.memory else 0


def either_way(
    solve: Solve, form: Form, run: Run, first_engine: str | None, *, may_refine: bool
) -> tuple[Form, BinaryAttempt]:
    """The best attempt, and the form that it is about.

    The kernel's first engine is tried, then all the engines on the monomials, then all on the
    kernel, until an answer is certified or a limit is reached.
    """
    posed, best = form, _first_try(solve, form, run, first_engine)
    for on_monomials in (True, False):
        if best and (best.certificate.proves(run.tol) or run.exhausted()):
            break
        other = form.in_monomials() if on_monomials else form
        if other is not None:
            attempt = solve(other, None, run)
            if best is None or attempt.verdict.beats(best.verdict):
                posed, best = other, attempt
    assert best is not None
    if posed is not form and best.certificate.proves(run.tol):
        as_alpha = _as_alpha(form, posed, best, run, may_refine=may_refine)
        if as_alpha is not None:
            return form, as_alpha
    return posed, best


def _first_try(solve: Solve, form: Form, run: Run, name: str | None) -> BinaryAttempt | None:
    """One engine's attempt on the kernel. It is brief, or left out, if it is likely to fail."""
    count = affordable(form, run)
    weights = 1.0 if form.hard else form.costs / form.margin_unit
    ill_conditioned = np.mean(weights * form.diagonal) > _ILL_CONDITIONED
    # With so many rows a hard margin is likely to be infeasible, and SMO is slow to show that.
    ill_conditioned |= form.hard and form.n > 2 * count
    # With another loss, a Newton step on the kernel is the dearer one if the rows are more.
    worth_trying = form.is_l2_hinge or not ill_conditioned or count > form.n
    first = selection.plan(form, None, None, run)[0]
    if not worth_trying or first.form is not None:
        return None
    brief = replace(run)
    if ill_conditioned:  # The second term is about what the solve on monomials costs.
        steps = _STEPS_PER_ROW * form.n + count * min(count, form.n)
        brief.max_iter = run.iterations + min(steps, run.iterations_left)
    attempt = solve(form, name or first.name, brief)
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
