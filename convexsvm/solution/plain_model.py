"""Whether X @ w + b, as a user would write it, is as good as the model that was certified."""

from __future__ import annotations

import numpy as np

from convexsvm.certificate.judge import Judgement
from convexsvm.certificate.row_gap import total_loss
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.products import product
from convexsvm.problem.form import Form
from convexsvm.problem.inputs.centring import shifted


def plain_model_notes(
    instance: Form, verdict: Judgement, objective: float, tol: float
) -> tuple[str, ...]:
    """A note if rounding b, or the products, would raise a linear model's objective by over tol."""
    if not objective:
        return ()
    w, offset = verdict.classifier.coefficients, verdict.classifier.offset
    margins = verdict.margins.values

    def relative_rise(moved: Floats) -> float:
        if instance.hard:  # The model must grow until it is feasible again.
            return 2 * (1 - float(moved.min()))
        rise = total_loss(instance, moved) - total_loss(instance, margins)
        return instance.scale * rise / abs(objective)

    # This first-order bound spares an ordinary solve the pass over the data.
    reach = verdict.margins.resolution + 2 * EPS * float(np.abs(instance.centre) @ np.abs(w))
    slopes = np.abs(verdict.multipliers[: instance.n])
    if instance.loss.corner is not None and not instance.hard:
        slopes = np.where(np.abs(margins - instance.corner) <= reach, instance.costs, slopes)
    if instance.scale * float(slopes @ reach) <= tol * abs(objective):
        return ()

    b = verdict.classifier.intercept(instance)
    error_in_b = compensated.dot(np.append(instance.centre, -1.0), np.append(w, offset), b)
    scores = product(shifted(instance.X, instance.centre), w) + b
    in_floats = verdict.classifier.margins_from(instance, scores)
    with np.errstate(all="ignore"):
        rise = max(relative_rise(in_floats), relative_rise(margins + instance.y * error_in_b))
    if not rise > tol:
        return ()
    return (
        f"Rounding in X @ w + b raises the objective by {rise:.0e}, relatively. The certified "
        "model is (X - centre) @ w + offset, in exact arithmetic.",
    )
