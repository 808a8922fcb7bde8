"""Finding out that ν is so small that the optimum is w = 0, which classifies nothing.

By the dual, w = 0 is optimal when multipliers 0 ≤ aᵢ ≤ sᵢ/S with the total ν have Σaᵢyᵢφ(xᵢ) = 0,
and for two classes Σaᵢyᵢ = 0. The largest such total is the dual of a linear program: the least
mean hinge loss with no penalty. So that loss is the value which ν must exceed. Of the user's
constraints, only those whose boundary passes through w = 0 and b = 0 bear on this.
"""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.general_newton import engine as general_newton
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.family.nu import largest_nu
from convexsvm.problem.form import Form
from convexsvm.problem.objective.constraints import Constraints
from convexsvm.problem.objective.penalties import NoPenalty
from convexsvm.problem.points import Points
from convexsvm.rescue.interior_point import engine as interior_point
from convexsvm.rescue.separability import explicit_features

_ACCURACY = 1e-9  # Correctness: of the least loss. A ν this near to it counts as equal.


def refuse_if_too_small(instance: Form, run: Run) -> None:
    """Raise if a ν-SVM or a one-class SVM has w = 0."""
    if instance.exact_costs is None or not _allows_zero(instance) or run.cut_short:
        return
    weights = instance.exact_costs.weights
    nu = float(instance.q.sum() / instance.costs.sum())
    cone = _constraints_through_zero(instance)
    least = _least_mean_loss(instance, weights / weights.sum(), cone, run)
    if nu > least * (1 + _ACCURACY):
        return
    most = float(largest_nu(instance.y, weights)) if instance.has_level else 1.0
    cause = "the classes overlap" if instance.has_level else "the rows surround the origin"
    if cone is not None:
        cause = f"in the directions that the constraints allow, {cause}"
    if least >= most * (1 - _ACCURACY):
        raise InputError(
            f"No nu works: {cause} so evenly that the optimum is always w = 0. "
            + (
                "Use other features or another kernel."
                if instance.has_level
                else "Use an RBF kernel, or leave the features uncentred."
            )
        )
    # The upper end has all its digits: it is allowed, and rounded up it would be refused.
    raise InputError(
        f"nu = {nu:.6g} is too small: {cause} so much that the optimum is w = 0. It must be above "
        f"{least:.6g} and at most {most if most < 1 else 1}."
    )


def _allows_zero(instance: Form) -> bool:
    """Whether w = 0 and b = 0 are known to meet the constraints."""
    affine = instance.affine
    return instance.certifiable and bool((affine.h >= 0).all() and not affine.h @ affine.equality)


def _constraints_through_zero(instance: Form) -> Constraints | None:
    """Those that bind at w = 0, if the linear program can take them.

    Leaving any out only lowers the least loss, so a ν that is refused is still too small.
    """
    given = instance.constraints
    if given is None or given.affine is None or not instance.linear:
        return None
    if given.involve_intercept and not instance.has_level:
        return None
    cone = copy.copy(given)
    cone.affine = given.affine.take(np.flatnonzero(given.affine.h == 0))
    return cone if len(cone.affine) else None


def _least_mean_loss(instance: Form, shares: Floats, cone: Constraints | None, run: Run) -> float:
    """The least mean hinge loss, or 0 if it is not found."""
    if instance.kernel.separates_distinct_points:  # Only copies with both labels have any loss.
        by_sign = [instance.merge_copies(shares * (instance.y == sign)) for sign in (1, -1)]
        return 2 * float(np.minimum(*by_sign).sum())
    # One-class measures from the origin, so its features must not be centred.
    rows, features = explicit_features(replace(instance, intercept=instance.has_level), None)
    if features is None or len(rows) < instance.n:
        return 0.0
    points = Points(features, np.zeros(features.shape[1]))
    program = Form(
        points, instance.y, shares, 1.0, instance.has_level, penalty=NoPenalty(), constraints=cone
    )
    for engine in (general_newton.ENGINE, interior_point.ENGINE):
        if engine.refusal(program, run) is None:
            found = engine.solve(program, None, run.aside())
            loss = float(shares @ program.loss.value(found.classifier.margins(program)))
            assert found.multipliers is not None
            if loss <= _ACCURACY * shares[shares > 0].min():  # The rows can be separated.
                break
            if abs(loss - found.multipliers[: instance.n].sum()) <= _ACCURACY * loss:
                return loss
    return 0.0
