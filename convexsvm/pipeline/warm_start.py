"""Carrying one solution over to another problem, as a starting point."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexsvm.certificate.dual_point import DualSet
from convexsvm.certificate.margins import carried_sums, measure
from convexsvm.engines.base import Candidate, Engine
from convexsvm.errors import InputError
from convexsvm.kernels.monomials import Expansion
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form


class Earlier(NamedTuple):
    """The solution of a problem on other rows, as a warm start.

    Attributes:
        solution: That solution.
        kept: Its rows with which the new problem begins. Any further rows are new.
    """

    solution: Solution
    kept: Indices


WarmStart = Solution | Earlier | Candidate | None


def with_known_sums(form: Form, warm_start: object, tol: float) -> Form:
    """The form for one solve, with what an `Earlier` solution has measured of its kernel.

    That saves nothing where K is stored, or where new costs move the multipliers at their bounds.
    """
    if not isinstance(warm_start, Earlier) or form.points.stored_gram:
        return form
    solution, kept = warm_start
    old = solution.problem._form
    before, now = _terms(old, kept), _terms(form, np.arange(len(kept)))
    if 2 * np.count_nonzero(old.costs[before] != form.costs[now]) > len(now):
        return form
    sums = carried_sums(old, solution._verdict, before, form, now, tol)
    if sums is None:
        return form
    return replace(form, points=form.points.knowing(sums))


def starting_point(form: Form, previous: object, engine: Engine) -> Candidate | None:
    """Where the engine begins, given the `warm_start` of a solve. A `Candidate` is kept."""
    monomials = form.points.monomials
    if isinstance(previous, Candidate) and monomials:  # It is for the kernel's own form.
        known = previous.multipliers
        return None if known is None else _from_multipliers(form, known)
    if previous is None or isinstance(previous, Candidate):
        return previous
    if not isinstance(previous, Solution | Earlier):
        raise InputError(f"warm_start must be a Solution, not {type(previous).__name__}.")
    if engine.program is not None or not engine.refinable:
        raise InputError(
            f"The solver {engine.name!r} cannot use warm_start. The native engines can."
        )
    earlier = previous if isinstance(previous, Earlier) else on_same_rows(form, previous)
    return _carried_over(form, *earlier)


def on_same_rows(form: Form, previous: Solution) -> Earlier:
    """A solution as a warm start, or an error if its problem has another shape."""
    old, monomials = previous.problem._form, form.points.monomials
    width = monomials.width if monomials else form.d
    if (old.n_samples, old.d) != (form.n_samples, width):
        raise InputError(
            f"warm_start solved a problem of {old.n_samples} × {old.d}, but this one is "
            f"{form.n_samples} × {width}."
        )
    if old.regression != form.regression:
        raise InputError("A regression problem and one of another kind cannot share a warm_start.")
    return Earlier(previous, np.arange(old.n_samples))


def _carried_over(form: Form, solution: Solution, kept: Indices) -> Candidate:
    """The old model, with its multipliers on the kept rows. A new row's multiplier is 0."""
    old, verdict = solution.problem._form, solution._verdict
    before, now = _terms(old, kept), _terms(form, np.arange(len(kept)))
    multipliers = np.zeros(form.n + len(form.affine))
    multipliers[now] = verdict.multipliers[before]
    if not old.hard and not form.hard:
        multipliers[now] = _at_new_costs(old, multipliers[now], before, form, now)
    if form.constraints is old.constraints:
        multipliers[form.n :] = verdict.multipliers[old.n :]
    multipliers = DualSet.of(form).repair(multipliers)
    if _has_same_features(old, verdict.expansion, form):
        w = verdict.classifier.coefficients
        shift = form.centre - (verdict.expansion or old).centre
        offset = compensated.dot(shift, w, verdict.classifier.offset)
        extra = np.zeros(form.n_unpenalised - 1)
        extra[:1] = verdict.classifier.level(old) * form.has_level
        return Candidate(Classifier(w, offset if form.intercept else 0.0, extra), multipliers)
    return _from_multipliers(form, multipliers)


def _terms(form: Form, rows: Indices) -> Indices:
    """The terms of some training rows."""
    return np.append(rows, rows + form.n_samples) if form.regression else rows


def _has_same_features(old: Form, expansion: Expansion | None, new: Form) -> bool:
    """Whether an old solution's w applies to the new form's features."""
    monomials = new.points.monomials
    if monomials is None:
        return old.linear and new.linear
    return expansion is not None and np.array_equal(expansion.monomials.scales, monomials.scales)


def _from_multipliers(form: Form, multipliers: Floats) -> Candidate:
    alpha = form.y * multipliers[: form.n]
    model = Classifier.from_alpha(form, alpha, 0.0)
    margins = measure(form, model) if form.points.known_sums else None
    return Candidate(model, multipliers, margins=margins)


def _at_new_costs(old: Form, a: Floats, before: Indices, new: Form, now: Indices) -> Floats:
    """The multipliers a of the terms `before` of one problem, at the costs of the terms `now`.

    They grow in proportion to the costs, and a row at its upper bound stays there. Small problems
    start best by another rule, `carry_over` in problem/terms.py.
    """
    growth = float(new.costs[now].sum() / (old.costs[before].sum() or 1.0))
    violators = (a == old.multiplier_range[1][before]) & (a > 0)
    return np.where(violators, new.multiplier_range[1][now], a * growth)
