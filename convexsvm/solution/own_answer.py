"""Whether a solver's own answer was near the optimum, or refinement did the real work."""

from __future__ import annotations

from typing import NamedTuple

from convexsvm.certificate import gap
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.margins import measure
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

NEAR = 1e-4
"""A solver has *reached* the optimum if its own answer has no larger error."""


def loss_at_zero(instance: Form) -> float:
    """The largest loss of the model f = 0. It sets the scale beside an optimum of 0."""
    return float(instance.loss(Classifier.zero(instance).margins(instance)).max())


class OwnAnswer(NamedTuple):
    """The model that a solver returned, before anything was done to it.

    Attributes:
        objective: The model's, whether or not it is feasible.
        infeasibility: The most by which it breaks a hard margin or, relatively, a constraint.
        at_zero: As `loss_at_zero` gives it.
    """

    objective: float
    infeasibility: float = 0.0
    at_zero: float = 1.0

    @classmethod
    def of(cls, instance: Form, classifier: Classifier) -> OwnAnswer:
        """The facts about this classifier."""
        margins = measure(instance, classifier)
        return cls(
            gap.objective(instance, classifier, margins),
            gap.uncertified(instance, classifier, margins).primal_infeasibility,
            loss_at_zero(instance),
        )

    def error(self, bounds: Certificate) -> float:
        """Its objective's relative distance from the farther bound, or else its infeasibility."""
        distance = max(self.objective - bounds.dual, bounds.primal - self.objective)
        size = abs(bounds.dual) or self.at_zero or 1.0
        return max(distance / size, self.infeasibility)

    def notes(self, solver: str, bounds: Certificate) -> tuple[str, ...]:
        """A note, if refinement took this answer to the bounds from far away."""
        error = self.error(bounds)
        if error <= NEAR:
            return ()
        fact = f"{solver}'s own answer had a relative error of {error:.1e}"
        return (f"{fact}, so refinement did the real work.",)
