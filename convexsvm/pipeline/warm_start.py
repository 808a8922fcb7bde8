"""Carrying one solution over to another problem, as a starting point."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexsvm.certificate.dual_set import DualSet
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.known_sums import carried_sums
from convexsvm.certificate.margins import measure
from convexsvm.engines.base import Candidate, Engine
from convexsvm.errors import InputError
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.kernels.monomials import Expansion
from convexsvm.problem.svm import instance_of
from convexsvm.solution.result import Solution, verdict_of

# Tuning: the free rows that make up for removed ones.
_ROOM_TO_BALANCE = 3  # Together they have this many times the room that they need,
_ROWS_PER_EQUALITY = 8  # and these are added to them.


class Earlier(NamedTuple):
    """The solution of a problem on other rows, as a warm start.

    Attributes:
        solution: That solution.
        kept: Its rows with which the new problem begins. Any further rows are new.
    """

    solution: Solution
    kept: Indices


WarmStart = Solution | Earlier | Candidate | None


def with_known_sums(instance: Form, warm_start: object, tol: float) -> Form:
    """The instance for one solve, with what an `Earlier` solution has measured of its kernel.

    That saves nothing where K is stored, or where new costs move the multipliers at their bounds.
    """
    if not isinstance(warm_start, Earlier) or instance.points.stored_gram:
        return instance
    solution, kept = warm_start
    old = instance_of(solution.problem)
    before, now = _terms(old, kept), _terms(instance, np.arange(len(kept)))
    if 2 * np.count_nonzero(old.costs[before] != instance.costs[now]) > len(now):
        return instance
    sums = carried_sums(old, verdict_of(solution), before, instance, now, tol)
    if sums is None:
        return instance
    return replace(instance, points=instance.points.knowing(sums))


def starting_point(instance: Form, previous: object, engine: Engine) -> Candidate | None:
    """Where the engine begins, given the `warm_start` of a solve. A `Candidate` is kept."""
    monomials = instance.points.monomials
    if isinstance(previous, Candidate) and monomials:  # It is for the kernel's own instance.
        known = previous.multipliers
        return None if known is None else _from_multipliers(instance, known)
    if previous is None or isinstance(previous, Candidate):
        return previous
    if not isinstance(previous, Solution | Earlier):
        raise InputError(f"warm_start must be a Solution, not {type(previous).__name__}.")
    if engine.form is not None or not engine.refinable:
        raise InputError(
            f"The solver {engine.name!r} cannot use warm_start. The native engines can."
        )
    earlier = previous if isinstance(previous, Earlier) else on_same_rows(instance, previous)
    return _carried_over(instance, *earlier)


def on_same_rows(instance: Form, previous: Solution) -> Earlier:
    """A solution as a warm start, or an error if its problem has another shape."""
    old, monomials = instance_of(previous.problem), instance.points.monomials
    width = monomials.width if monomials else instance.d
    if (old.n_samples, old.d) != (instance.n_samples, width):
        raise InputError(
            f"warm_start solved a problem of {old.n_samples} × {old.d}, but this one is "
            f"{instance.n_samples} × {width}."
        )
    if old.regression != instance.regression:
        raise InputError("A regression problem and one of another kind cannot share a warm_start.")
    return Earlier(previous, np.arange(old.n_samples))


def _carried_over(instance: Form, solution: Solution, kept: Indices) -> Candidate:
    """The old model, with its multipliers on the kept rows. A new row's multiplier is 0."""
    old, verdict = instance_of(solution.problem), verdict_of(solution)
    before, now = _terms(old, kept), _terms(instance, np.arange(len(kept)))
    multipliers = np.zeros(instance.n + len(instance.affine))
    multipliers[now] = verdict.multipliers[before]
    if not old.hard and not instance.hard:
        multipliers[now] = _at_new_costs(old, verdict, before, instance, now)
    if instance.constraints is old.constraints:
        multipliers[instance.n :] = verdict.multipliers[old.n :]
    multipliers = _balanced(instance, multipliers)
    if _has_same_features(old, verdict.expansion, instance):
        w = verdict.classifier.coefficients
        shift = instance.centre - (verdict.expansion or old).centre
        offset = compensated.dot(shift, w, verdict.classifier.offset)
        extra = np.zeros(instance.n_free - 1)
        extra[:1] = verdict.classifier.level(old) * instance.has_level
        return Candidate(Classifier(w, offset if instance.intercept else 0.0, extra), multipliers)
    return _from_multipliers(instance, multipliers)


def _balanced(instance: Form, z: Floats) -> Floats:
    """Feasible multipliers near z. With known sums few should move, since each costs a column."""
    box = DualSet.of(instance)
    if instance.points.known_sums:
        room = np.minimum(z - box.lower, box.upper - z)
        free = np.flatnonzero(room > 0)
        free = free[np.argsort(-room[free])]
        needed = _ROOM_TO_BALANCE * np.abs(box.imbalance(z)[0]).sum()
        count = np.cumsum(room[free]).searchsorted(needed) + _ROWS_PER_EQUALITY * len(box.totals)
        held = np.ones(len(z), bool)
        held[free[:count]] = False
        z = replace(
            box, lower=np.where(held, z, box.lower), upper=np.where(held, z, box.upper)
        ).repair(z)
    return box.repair(z)


def _terms(instance: Form, rows: Indices) -> Indices:
    """The terms of some training rows."""
    return np.append(rows, rows + instance.n_samples) if instance.regression else rows


def _has_same_features(old: Form, expansion: Expansion | None, new: Form) -> bool:
    """Whether an old solution's w applies to the new instance's features."""
    monomials = new.points.monomials
    if monomials is None:
        return old.linear and new.linear
    return expansion is not None and np.array_equal(expansion.monomials.scales, monomials.scales)


def _from_multipliers(instance: Form, multipliers: Floats) -> Candidate:
    alpha = instance.y * multipliers[: instance.n]
    model = Classifier.from_alpha(instance, alpha, 0.0)
    margins = measure(instance, model, for_proof=False) if instance.points.known_sums else None
    return Candidate(model, multipliers, margins=margins)


def _at_new_costs(old: Form, verdict: Verdict, before: Indices, new: Form, now: Indices) -> Floats:
    """The multipliers of the terms `before` of one problem, at the costs of the terms `now`.

    They grow in proportion to the costs, and a row at its upper bound stays there. That is wrong
    once a kernel all but separates the classes, where the multipliers stop growing with C.
    """
    a = verdict.multipliers[before]
    growth = float(new.costs[now].sum() / (old.costs[before].sum() or 1.0))
    if growth > 1 and new.is_l2_hinge and new.plain_margins and not new.linear:
        # The dual rises along the ray through α only as far as Σa/‖w‖².
        gain = new.corner * float(a.sum())
        square = float(a @ verdict.margins.values[before])
        if gain < growth * square:
            return a * max(gain / square, 1.0)
    violators = (a == old.multiplier_range[1][before]) & (a > 0)
    return np.where(violators, new.multiplier_range[1][now], a * growth)
