"""The results of solving a `Softmax` and a `CrammerSinger`, and how they are put together."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.judge import WIDEST_BAND, Support
from convexsvm.display import html_facts
from convexsvm.engines.base import Attempt, Run
from convexsvm.kernels.functions import Linear
from convexsvm.multiclass.problem import (
    CrammerSinger,
    CrammerSingerForm,
    MulticlassForm,
    MulticlassProblem,
    Point,
    Softmax,
    SoftmaxForm,
    log_probabilities,
)
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, read_only
from convexsvm.pipeline.driver import Status, award_status
from convexsvm.pipeline.notes import notes_on_rise
from convexsvm.pipeline.solution import HasDeferredFields, RawResult, deferred
from convexsvm.problem.checks import refuse_lazy
from convexsvm.problem.classifier import Scorer
from convexsvm.problem.points import shifted

# A margin counts as 1 if this many roundings of each entry of Θ could make it so.
_ROUNDINGS = 16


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
    classes: NDArray[Any]
    """The labels, in the order of the columns."""
    _scorer: Scorer
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    """Plain statements of what is unusual about this solution."""

    @property
    def W(self) -> Floats:
        """Shape (J, d), with a row for each of `problem.classes`."""
        return read_only(self._scorer.coefficients)

    @property
    def centre(self) -> Floats:
        """Shape (d,). It is 0 but in the features that lie far from 0.

        The certified model, whose objective the certificate bounds, is W(x − centre) + offset.
        """
        return read_only(self._scorer.centre)

    @property
    def offset(self) -> Floats:
        """Shape (J,): the certified model's scores at `centre`, from which `b` is rounded."""
        return read_only(self._scorer.offsets)

    def decision_function(self, X: Any) -> Floats:
        """Shape (n, J): Wx + b. Softmax's temperature has not yet divided it."""
        return self._scorer.scores(X)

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

    If its objective is below about 10⁻¹⁰, as when it fits soft labels almost exactly, floats cannot
    prove a relative gap, and the status is "inaccurate". So it is if all rows have one label that
    is not uniform.

    Attributes:
        problem: What was solved.
        status: As for `Solution`. A variant that is not convex is at best "local", which means a
            gradient under 10⁻⁵ on whitened features. That is 10⁻³ where a kink is smoothed over
            10⁻⁶: for a norm with soft labels, or p < 2. With p ≤ 1 it may be "inaccurate".
        objective: The mean divergence plus λ‖W‖².
        b: Shape (J,). It sums to 0, or has a mean of 1 for the power map.
        certificate: For a variant that is not convex, its lower bound is −∞.
        raw: The solver's answer as it came.
        time: Seconds for the whole solve.
    """

    problem: Softmax
    _temperature: float
    _power: float | None

    def predict_proba(self, X: Any) -> Floats:
        """Shape (n, J): F(x)."""
        refuse_lazy(X, "X")
        return np.exp(self._log_probabilities(self.decision_function(X)))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label."""
        refuse_lazy(X, "X")
        logs = self._log_probabilities(self.decision_function(X))
        return np.asarray(self.classes[logs.argmax(axis=1)])

    def _log_probabilities(self, scores: Floats) -> Floats:
        return log_probabilities(scores, self._temperature, self._power)


def build_solution(
    problem: MulticlassProblem, best: Attempt[Point, Point], notes: tuple[str, ...], run: Run
) -> MulticlassSolution:
    """The result for the user's own rows. `notes` are given only if it is optimal."""
    form, answer, engine = problem._form, best.candidate, best.engine
    theta, certificate = best.verdict.theta, best.certificate
    status = award_status(certificate, run, answer.status, convex=form.convex)
    variables = dict(answer.program.variables) if answer.program else {}
    variables |= {"W": answer.theta[:-1].T, "b": _intercepts(form, answer.theta)}
    variables = {name: read_only(values) for name, values in variables.items()}
    raw = RawResult(
        engine.name, engine.program, answer.status, best.iterations, best.seconds, variables
    )
    b = _intercepts(form, theta)
    rise = _rise_in_floats(form, theta, b) / (certificate.primal or math.inf)
    notes = notes_on_rise(rise, run.tol, "W.T") + notes if status == "optimal" else ()
    W = np.asfortranarray(theta[:-1].T)  # It can be large, and in this order it needs no copy.
    scorer = Scorer(Linear(), form.centre, problem.feature_names, None, W, theta[-1])
    shared: dict[str, Any] = {"problem": problem, "status": status, "notes": notes, "raw": raw}
    shared |= {"objective": certificate.primal, "b": b, "certificate": certificate}
    shared |= {"time": run.seconds_used, "classes": problem.classes, "_scorer": scorer}
    if isinstance(form, SoftmaxForm):
        return SoftmaxSolution(_temperature=form.temperature, _power=form.power, **shared)
    assert isinstance(form, CrammerSingerForm)
    residuals = best.verdict.residuals
    residuals = np.zeros(form.targets.shape) if residuals is None else residuals
    alpha = read_only((problem.C * problem._weights)[:, None] * residuals + 0.0)
    support = deferred(partial(_support, form, theta, residuals))
    return CrammerSingerSolution(alpha=alpha, support=support, _tol=run.tol, **shared)


def _intercepts(form: MulticlassForm, theta: Floats) -> Floats:
    """b for the user's own rows."""
    moved = np.flatnonzero(form.centre)
    return read_only(compensated.combine_rows(theta[-1], (theta[moved], -form.centre[moved])))


@np.errstate(all="ignore")
def _rise_in_floats(form: MulticlassForm, theta: Floats, b: Floats) -> float:
    """How much worse than the certified model X @ W.T + b is, as a user would write it."""
    if not form.centre.any():  # b is then the certified offset.
        return 0.0
    form = form.weighted_only()
    moved = np.flatnonzero(form.centre)
    error_in_b = compensated.combine_rows(
        b, (theta[moved], form.centre[moved]), (theta[-1:], -np.ones(1))
    )
    scores = form.scores(theta)
    in_floats = shifted(form.X, form.centre) @ theta[:-1] + b
    worst = max(form.mean_loss(in_floats), form.mean_loss(scores + error_in_b))
    return worst - form.mean_loss(scores)


@np.errstate(all="ignore")  # A row of weight 0 may overflow.
def _support(form: CrammerSingerForm, theta: Floats, residuals: Floats) -> Support:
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
