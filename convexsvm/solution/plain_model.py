"""Whether X @ w + b, as a user would write it, is as good as the model that was certified."""

from __future__ import annotations

import numpy as np

from convexsvm.certificate.judge import Judgement
from convexsvm.certificate.row_gap import total_loss
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.products import product
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.inputs.centring import shifted


def plain_model_notes(
    instance: Form, verdict: Judgement, objective: float, tol: float
) -> tuple[str, ...]:
    """A note if rounding b, or the products, would raise a linear model's objective by over tol."""
    if not objective:
        return ()
    w, margins = verdict.classifier.coefficients, verdict.margins.values

    # This first-order bound spares an ordinary solve the pass over the data.
    reach = verdict.margins.resolution + 2 * EPS * float(np.abs(instance.centre) @ np.abs(w))
    slopes = np.abs(verdict.multipliers[: instance.n])
    if instance.loss.corner is not None and not instance.hard:
        slopes = np.where(np.abs(margins - instance.corner) <= reach, instance.costs, slopes)
    if instance.scale * float(slopes @ reach) <= tol * abs(objective):
        return ()
    moved = plain_margins(instance, verdict.classifier, margins)
    if instance.hard:  # The model must grow until it is feasible again.
        return notes_on_rise(2 * (1 - float(moved.min())), tol)
    rise = float(added_losses(instance, margins, moved).max())
    return notes_on_rise(instance.scale * rise / abs(objective), tol)


def plain_margins(instance: Form, classifier: Classifier, margins: Floats) -> Floats:
    """The margins of X @ w + b in two rows: computed in floats, and exactly from the rounded b."""
    w, b = classifier.coefficients, classifier.intercept(instance)
    centre = np.append(instance.centre, -1.0)
    error_in_b = compensated.dot(centre, np.append(w, classifier.offset), b)
    scores = product(shifted(instance.X, instance.centre), w) + b
    return np.array([classifier.margins_from(instance, scores), margins + instance.y * error_in_b])


def added_losses(instance: Form, margins: Floats, moved: Floats) -> Floats:
    """How much Σcᵢℓ(mᵢ) rises when the margins move to each row of `moved`."""
    with np.errstate(all="ignore"):
        losses = np.array([total_loss(instance, each) for each in moved])
        return np.asarray(losses - total_loss(instance, margins))


def notes_on_rise(rise: float, tol: float) -> tuple[str, ...]:
    """The note for a relative rise in the objective, if that is over tol."""
    if not rise > tol:
        return ()
    return (
        f"Rounding in X @ w + b raises the objective by {rise:.0e}, relatively. The certified "
        "model is (X - centre) @ w + offset, in exact arithmetic.",
    )
