"""Holding one solution against another.

`hold_together` tests any two, and `compare` applies it to every pair of its rows. `cross_check`
applies it to a run of the subgradient method, and goes on to the objective and each row's role.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.certificate import gap
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import kernel_square, measure
from convexsvm.certificate.primal_point import best_lifts, best_shifts
from convexsvm.display import html_facts
from convexsvm.engines.subgradient import Subgradient
from convexsvm.errors import InputError
from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.numerics.arrays import EPS, Floats, Indices, Mask, is_dense, squared_row_norms
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.notes import loss_at_zero
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import weighted
from convexsvm.problem.svm import checked_problem


@dataclass(frozen=True, eq=False)
class CrossCheck:
    """What an independent run of the subgradient method says of a solution.

    Attributes:
        verdict: "disagree" if any check fails. Otherwise "agree", or "inconclusive" if the
            subgradient run is too far from the optimum to tell.
        reasons: A sentence for each check that failed, or for why it is inconclusive.
        objective_difference: The subgradient run's objective over the solution's, less 1.
        distance: ‖w − w′‖ between the two.
        distance_bound: The most that strong convexity allows, if the solution is what it claims.
        confirmed: Rows whose role the subgradient run decides, and finds as the solution has it.
        contradicted: Rows whose role it decides, and finds otherwise.
        undecided: Rows too near the margin for it to decide.
        subgradient: That run's own solution, with its history under `raw.history`.
    """

    verdict: Literal["agree", "disagree", "inconclusive"]
    reasons: tuple[str, ...]
    objective_difference: float
    distance: float
    distance_bound: float
    confirmed: Indices = field(repr=False)
    contradicted: Indices = field(repr=False)
    undecided: Indices = field(repr=False)
    subgradient: Solution = field(repr=False)

    def _facts(self) -> list[tuple[str, str]]:
        rows = (
            f"{len(self.confirmed)} confirmed, {len(self.contradicted)} contradicted, "
            f"{len(self.undecided)} too near the margin to decide"
        )
        return [
            ("objective", f"the subgradient run differs by {self.objective_difference:+.1e}"),
            ("distance in w", f"{self.distance:.1e}, where {self.distance_bound:.1e} is allowed"),
            ("rows", rows),
        ]

    def __str__(self) -> str:
        lines = [*map(": ".join, self._facts()), *self.reasons]
        return "\n  ".join([f"Cross-check: {self.verdict}", *lines])

    def _repr_html_(self) -> str:
        reasons = [("reason", reason) for reason in self.reasons]
        return html_facts(f"Cross-check: {self.verdict}", self._facts() + reasons)


def cross_check(
    solution: Solution,
    *,
    solver: Subgradient | None = None,
    tol: float = 1e-4,
    max_iter: int | None = None,
    time_limit: float | None = None,
) -> CrossCheck:
    """Solve the problem again by the subgradient method, and compare objective, w and support.

    Args:
        solution: What to check. The run takes nothing from it but its problem.
        solver: The method's settings. The default is full-batch.
        tol: How near the two objectives must be, relatively, for "agree".
        max_iter: The most subgradient steps.
        time_limit: The most seconds.
    """
    if not isinstance(solution, Solution):
        raise InputError(f"Expected a Solution, not {type(solution).__name__}.")
    if not isinstance(solver, Subgradient | None):
        raise InputError(f"solver must be a Subgradient, not {solver!r}.")
    options = Options(tol=tol, max_iter=max_iter, time_limit=time_limit)
    checked_problem(solution.problem)  # Refuses rows on Dask.
    with using_threads():
        other = solve_quietly(solution.problem, subgradient_options(solver, options))
        return hold_against(solution, other, tol)


def subgradient_options(solver: Subgradient | None, options: Options) -> Options:
    """Those for the subgradient method, with a tolerance well below that of the check."""
    return replace(options, solver=solver or Subgradient(), tol=min(options.tol / 100, 1e-9))


class Pair(NamedTuple):
    """Two solutions of one problem, supposing that the bounds of both are true.

    Attributes:
        distance: ‖w₁ − w₂‖.
        radius: How far the second w can be from the optimum's, by strong convexity.
        allowed: The most that the distance can be.
        contradictions: A sentence for each reason why they cannot both be true.
    """

    distance: float
    radius: float
    allowed: float
    contradictions: list[str]


def hold_together(first: Any, second: Any, rounding: float | None = None) -> Pair:
    """Test that the bounds overlap, and that the two w are as near as the bounds demand."""
    one, two = first.certificate, second.certificate
    upper = min(one.primal, two.primal)
    if rounding is None:
        rounding = one.rounding_error + two.rounding_error + 1e-11 * abs(upper)
    lower = max(one.dual, two.dual) - rounding
    if isinstance(first, CrammerSingerSolution):
        curvature, apart, error = first.problem.lam, float(np.linalg.norm(first.W - second.W)), 0.0
    else:
        form = first.problem._form
        curvature = form.scale * form.penalty.l2 / 2
        apart, error = _distance(first, second)
    radii = [math.inf, math.inf]
    if curvature and math.isfinite(lower):  # P − P* is at least the curvature times ‖w − w*‖².
        radii = [math.sqrt(max(each.primal - lower, 0.0) / curvature) for each in (one, two)]
    reasons = []
    if lower > upper:
        reasons.append(f"One lower bound is {lower:.10g}, but the other objective is {upper:.10g}.")
    if first.status == second.status == "uncertified":
        if not math.isclose(first.objective, second.objective, rel_tol=1e-6):
            reasons.append("The objectives differ.")
    elif apart > sum(radii) + error:
        reasons.append(f"The two w are {apart:.3g} apart, but only {sum(radii):.3g} is allowed.")
    return Pair(apart, radii[1], sum(radii) + error, reasons)


def _distance(first: Solution, second: Solution) -> tuple[float, float]:
    """‖w₁ − w₂‖ for two solutions of one problem, and the rounding error of that."""
    if second._verdict.expansion:  # Any α can be written in monomials, but not the reverse.
        first, second = second, first
    form = first._judged_form
    other = second._verdict.classifier
    if first._verdict.expansion and not second._verdict.expansion:
        other = Classifier.from_alpha(form, other.coefficients, 0.0)
    difference = first._verdict.classifier.coefficients - other.coefficients
    if form.linear:
        return float(np.linalg.norm(difference)), 0.0
    square, error = kernel_square(form, difference)
    return math.sqrt(square), math.sqrt(error)


def hold_against(solution: Solution, other: Solution, tol: float) -> CrossCheck:
    """Compare a solution's objective, w and support with `other`, the subgradient method's."""
    form = solution._judged_form
    certificate = solution.certificate
    classifier = _as_published(form, solution)
    margins = measure(form, classifier)
    actual = gap.objective(form, classifier, margins)
    weights = (
        np.abs(solution.alpha)
        if form.hard
        else np.abs(weighted(form.loss.subgradient(margins.values - margins.error), form.costs))
    )
    rounding = 2 * form.scale * float(weights @ margins.error) + 1e-12 * abs(actual)
    rounding += certificate.rounding_error + other.certificate.rounding_error
    theirs = other.certificate.primal
    # Beside an optimum of 0, the loss of the model w = 0 sets the scale.
    size = abs(actual) if certificate.dual else max(abs(actual), loss_at_zero(form))
    difference = (theirs - actual) / size if size else (math.inf if theirs else 0.0)

    reasons = []
    if abs(actual - solution.objective) > rounding:
        reasons.append(
            f"The model's objective is {actual:.10g}, not the {solution.objective:.10g} reported."
        )
    if form.hard and (margins.values + margins.error).min() < 1 - tol:
        reasons.append(f"The model has a margin of {margins.values.min():.6g}, which is below 1.")
    claimed = certificate.gap if solution.status == "optimal" else min(certificate.gap, tol * size)
    if theirs < actual - claimed - rounding:
        reasons.append(f"The subgradient run found a better model, with objective {theirs:.10g}.")
    pair = hold_together(solution, other, rounding)
    reasons += pair.contradictions
    beyond, inside = _decided_rows(form, other._verdict, pair.radius)
    wrong = _contradictions(form, solution, beyond, inside)
    if wrong.any():
        reasons.append(
            f"Rows have the wrong role, starting with {np.flatnonzero(wrong)[:5].tolist()}."
        )

    verdict: Literal["agree", "disagree", "inconclusive"] = "disagree" if reasons else "agree"
    if not reasons and not difference <= tol:
        verdict = "inconclusive"
        reasons.append(
            f"After {other.raw.iterations} steps the subgradient run is not within {tol:g}."
        )
    decided = beyond | inside
    return CrossCheck(
        verdict,
        tuple(reasons),
        difference,
        pair.distance,
        pair.allowed,
        confirmed=np.flatnonzero(decided & ~wrong),
        contradicted=np.flatnonzero(wrong),
        undecided=np.flatnonzero(~decided),
        subgradient=other,
    )


def _as_published(form: Form, solution: Solution) -> Classifier:
    """The solution's classifier, with the b that the solution shows."""
    held = solution._verdict.classifier
    return replace(held, offset=held.offset + (solution.b - held.intercept(form)))


def _decided_rows(form: Form, near: Verdict, w_radius: float) -> tuple[Mask, Mask]:
    """Rows that lie beyond the margin at every optimum, and rows that lie inside it."""
    least, most = _optimal_margins(form, near, w_radius)
    weightless = form.costs == 0
    beyond = weightless | (least > form.corner)
    inside = ~weightless & (most < form.corner)
    by_row = (-1, form.n_samples)  # A row of a regression has two terms.
    return beyond.reshape(by_row).all(axis=0), inside.reshape(by_row).any(axis=0)


def _optimal_margins(form: Form, near: Verdict, w_radius: float) -> tuple[Floats, Floats]:
    """Bounds on each margin at any optimum, given a model within `w_radius` of it."""
    margins = near.margins.values
    unknown = np.full(form.n, -np.inf), np.full(form.n, np.inf)
    if math.isinf(w_radius) or form.loss.corner is None:
        return unknown
    if form.linear and form.intercept and is_dense(form.X):
        squares = squared_row_norms(form.X - form.X.mean(axis=0))
    elif form.defects.conditional:  # Only distances have a meaning, and b makes up the rest.
        middle = np.argmax(form.costs, keepdims=True)
        products = form.gram().block(middle, np.arange(form.n))[0]
        squares = np.abs(form.diagonal + form.diagonal[middle] - 2 * products)
    else:
        squares = np.abs(form.diagonal)
    sizes = form.margin_unit + np.abs(margins) + np.abs(form.goals)
    reach = w_radius * np.sqrt(squares) + 1e4 * EPS * sizes
    positive = form.y > 0
    # The best b falls as the scores rise, so the extreme scores bracket it. So for a level.
    if form.has_level:
        low = [best_lifts(form, margins + reach, sign)[0] for sign in (1, -1)]
        high = [best_lifts(form, margins - reach, sign)[1] for sign in (1, -1)]
        least_level = near.classifier.level(form) + sum(low) / 2
        if form.smooth and least_level < 0:  # Those lifts ignore ε ≥ 0.
            return unknown
    else:
        lowest = best_shifts(form, margins + form.y * reach)[0]
        highest = best_shifts(form, margins - form.y * reach)[1]
        low, high = [lowest, -highest], [highest, -lowest]
    return margins - reach + np.where(positive, *low), margins + reach + np.where(positive, *high)


def _contradictions(form: Form, solution: Solution, beyond: Mask, inside: Mask) -> Mask:
    def mask(rows: Indices) -> Mask:
        return np.isin(np.arange(form.n_samples), rows)

    support = solution.support
    supports = mask(support.indices)
    violates = mask(support.violators)
    has_multiplier = solution.alpha != 0
    if not solution.certificate.proves(1e-8):  # Its roles are only as good as its gap.
        return np.asarray(supports != has_multiplier)
    wrong_beyond = supports | has_multiplier | violates | mask(support.on_margin)
    wrong_inside = ~(supports & has_multiplier & violates)
    return np.asarray(
        (beyond & wrong_beyond) | (inside & wrong_inside) | (supports != has_multiplier)
    )
