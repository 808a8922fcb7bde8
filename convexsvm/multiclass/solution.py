"""The results of solving a `Softmax` and a `CrammerSinger`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.judge import WIDEST_BAND, Support
from convexsvm.common.checks import refuse_lazy
from convexsvm.common.display import html_facts
from convexsvm.multiclass.problem import (
    CrammerSinger,
    CrammerSingerForm,
    MulticlassForm,
    MulticlassProblem,
    Softmax,
    log_probabilities,
)
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, read_only
from convexsvm.pipeline.driver import Status
from convexsvm.pipeline.solution import HasDeferredFields, RawResult
from convexsvm.problem.classifier import Scorer
from convexsvm.problem.points import shifted

# A margin counts as 1 if this many roundings of each entry of Θ could make it so.
_ROUNDINGS = 16


@dataclass(frozen=True, eq=False)
class MulticlassModel:
    """All that prediction needs: the scores Wx + b, and the class of each."""

    scorer: Scorer
    classes: NDArray[Any]


@dataclass(frozen=True, eq=False)
class SoftmaxModel(MulticlassModel):
    """The scores, and the map from them to probabilities."""

    temperature: float
    power: float | None

    def log_probabilities(self, X: Any) -> Floats:
        """Shape (n, J): log F(x)."""
        refuse_lazy(X, "X")
        return self.from_scores(self.scorer.scores(X))

    def from_scores(self, scores: Floats) -> Floats:
        """log F(x), given Wx + b."""
        return log_probabilities(scores, self.temperature, self.power)


@dataclass(frozen=True, eq=False, repr=False)
class MulticlassSolution(HasDeferredFields):
    """What the two results share."""

    problem: MulticlassProblem
    status: Status
    objective: float
    b: Floats
    certificate: Certificate
    raw: RawResult
    time: float
    _model: MulticlassModel
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    """Plain statements of what is unusual about this solution."""

    @property
    def W(self) -> Floats:
        """Shape (J, d), with a row for each of `problem.classes`."""
        return read_only(self._model.scorer.coefficients)

    @property
    def centre(self) -> Floats:
        """Shape (d,). It is 0 but in the features that lie far from 0.

        The certified model, whose objective the certificate bounds, is W(x − centre) + offset.
        """
        return read_only(self._model.scorer.centre)

    @property
    def offset(self) -> Floats:
        """Shape (J,): the certified model's scores at `centre`, from which `b` is rounded."""
        return read_only(self._model.scorer.offsets)

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of the columns."""
        return self._model.classes

    def decision_function(self, X: Any) -> Floats:
        """Shape (n, J): Wx + b. Softmax's temperature has not yet divided it."""
        return self._model.scorer.scores(X)

    def _repr_html_(self) -> str:
        facts = [
            ("status", self.status),
            ("objective", f"{self.objective:.12g}"),
            ("relative gap", f"{self.certificate.relative_gap:.1e}"),
            ("classes", ", ".join(map(str, self.classes[:12])) + ", …" * (len(self.classes) > 12)),
            ("solver", self.raw.solver),
        ]
        return html_facts(type(self).__name__, facts + [("note", note) for note in self.notes])

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(status={self.status!r}, objective={self.objective:.12g}, "
            f"relative_gap={self.certificate.relative_gap:.1e}, solver={self.raw.solver!r})"
        ) + "".join(f"\n{note}" for note in self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class CrammerSingerSolution(MulticlassSolution):
    """A Crammer–Singer model.

    Attributes:
        problem: What was solved.
        status: As for `Solution`.
        objective: The mean loss plus λ‖W‖².
        b: Shape (J,). It sums to 0.
        certificate: The bounds on the optimum.
        raw: The solver's answer as it came.
        time: Seconds for the whole solve.
        alpha: Shape (n, J): the multipliers, with W = alphaᵀX at the optimum. Each row sums to 0.
            Its entry for the label is between 0 and Csᵢ, and no other is positive.
        support: The rows by role. A row's margin is its own class's score less the best other.
    """

    problem: CrammerSinger
    alpha: Floats
    support: Support
    _tol: float = 0.0  # The relative gap that the solve was asked to prove. A loaded model has 0.

    def predict(self, X: Any) -> NDArray[Any]:
        """The label with the highest score, or the first of those that tie."""
        refuse_lazy(X, "X")
        return np.asarray(self.classes[self.decision_function(X).argmax(axis=1)])


@dataclass(frozen=True, eq=False, repr=False)
class SoftmaxSolution(MulticlassSolution):
    """A softmax model.

    Attributes:
        problem: What was solved.
        status: As for `Solution`. A variant that is not convex is at best "local".
        objective: The mean divergence plus λ‖W‖².
        b: Shape (J,). It sums to 0, or has a mean of 1 for the power map.
        certificate: For a variant that is not convex, its lower bound is −∞.
        raw: The solver's answer as it came.
        time: Seconds for the whole solve.
    """

    problem: Softmax
    _model: SoftmaxModel

    def predict_proba(self, X: Any) -> Floats:
        """Shape (n, J): F(x)."""
        return np.exp(self._model.log_probabilities(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label."""
        return np.asarray(self.classes[self._model.log_probabilities(X).argmax(axis=1)])


def plain_model_notes(
    form: MulticlassForm, theta: Floats, b: Floats, objective: float, tol: float
) -> tuple[str, ...]:
    """A note if X @ W.T + b, as a user would write it, is worse than certified by over tol."""
    if not (objective and form.centre.any()):  # With no centre, b is the certified offset.
        return ()
    form = form.weighted_only()
    moved = np.flatnonzero(form.centre)
    error_in_b = compensated.combine_rows(
        b, (theta[moved], form.centre[moved]), (theta[-1:], -np.ones(1))
    )
    scores = form.scores(theta)
    in_floats = shifted(form.X, form.centre) @ theta[:-1] + b
    with np.errstate(all="ignore"):
        worst = max(form.mean_loss(in_floats), form.mean_loss(scores + error_in_b))
        rise = (worst - form.mean_loss(scores)) / objective
    if not rise > tol:
        return ()
    return (
        f"Rounding in X @ W.T + b raises the objective by {rise:.0e}, relatively. The certified "
        "model is (X - centre) @ W.T + offset, in exact arithmetic.",
    )


@np.errstate(all="ignore")  # A row of weight 0 may overflow.
def find_support(form: CrammerSingerForm, theta: Floats, residuals: Floats) -> Support:
    """Sort the rows by role. A margin counts as 1 within the accuracy that the solution shows."""
    weighted = form.shares > 0
    v = form.violations(form.scores(theta))
    excess = -np.where(form.targets > 0, -np.inf, v).max(axis=1)  # The margin less 1.
    a = form.at_labels(residuals)[:, 0]
    # As for two classes, a row breaks complementary slackness by the lesser of two errors.
    unmet = np.where(excess > 0, a, 1 - a) / (a.max() or 1.0)
    accuracy = float(np.minimum(np.abs(excess), unmet)[weighted].max())
    tolerance = min(2 * accuracy, WIDEST_BAND) + _ROUNDINGS * form.resolution(theta)
    return Support(
        indices=read_only(np.flatnonzero(weighted & (a > 0))),
        on_margin=read_only(np.flatnonzero(weighted & (np.abs(excess) <= tolerance))),
        violators=read_only(np.flatnonzero(weighted & (excess < -tolerance))),
        dense=False,
    )
