"""Whether X @ W.T + b, as a user would write it, is as good as the model that was certified."""

from __future__ import annotations

import numpy as np

from convexsvm.multiclass.problem import CrammerSingerInstance, MulticlassInstance, SoftmaxInstance
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.inputs.centring import shifted


def plain_model_notes(
    instance: MulticlassInstance, theta: Floats, b: Floats, objective: float, tol: float
) -> tuple[str, ...]:
    """A note if rounding b, or the products, would raise the objective by over tol."""
    if not (objective and instance.centre.any()):  # With no centre, b is the certified offset.
        return ()
    instance = instance.weighted_only()
    moved = np.flatnonzero(instance.centre)
    error_in_b = compensated.combine_rows(
        b, (theta[moved], instance.centre[moved]), (theta[-1:], -np.ones(1))
    )
    scores = instance.scores(theta)
    in_floats = shifted(instance.X, instance.centre) @ theta[:-1] + b
    with np.errstate(all="ignore"):
        worst = max(_mean_loss(instance, in_floats), _mean_loss(instance, scores + error_in_b))
        rise = (worst - _mean_loss(instance, scores)) / objective
    if not rise > tol:
        return ()
    return (
        f"Rounding in X @ W.T + b raises the objective by {rise:.0e}, relatively. The certified "
        "model is (X - centre) @ W.T + offset, in exact arithmetic.",
    )


def _mean_loss(instance: MulticlassInstance, scores: Floats) -> float:
    """The mean loss at these scores, but for a constant."""
    if isinstance(instance, CrammerSingerInstance):
        return float(instance.shares @ instance.violations(scores).max(axis=1))
    assert isinstance(instance, SoftmaxInstance)
    logs = np.where(instance.targets > 0, instance.log_probabilities(scores), 0.0)
    return -float(instance.shares @ (instance.targets * logs).sum(axis=1))
