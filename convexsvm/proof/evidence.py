"""A result's model and multipliers, as evidence that the checker will accept.

The checker repairs nothing. The solver's points are on its own rows and scale, and are feasible
only to rounding, for costs that were themselves rounded. So they are

1. moved to the positions and the scale of a proof file, in fractions, and
2. corrected, until they are exactly feasible for the problem as the checker reads it.

Below, `stated` is always that problem. No mistake here can prove anything false, since the checker
trusts none of it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from convexsvm import errors
from convexsvm.certificate import rounding
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.primal_point import feasible_primal, scaled_to_feasibility
from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.numerics.exact import Rationals, feasible_change, fits, rationals
from convexsvm.pipeline.restating import with_stand_ins
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem
from convexsvm.proof import checker, statement
from convexsvm.proof.checker import ZERO, AffineForm, Evidence, Vector, combination, dot

Result = Solution | CrammerSingerSolution | errors.Evidence
"""What a proof can be of: a solution, or the witness that an error holds."""

_CAPPED = ("ramp", "softplus")  # In a term of these shapes, the multipliers total at most the cost.
# Tuning: multipliers with this much room below their caps, relatively, may grow together.
_ROOMY = Fraction(1, 2**20)
_AT_A_BOUND = 1e-30  # How readily a multiplier leaves 0, beside the largest multiplier.


def exact_evidence(stated: checker.Problem, result: Result) -> Evidence:
    """The result's claim, model and multipliers, with no rounding left in their feasibility."""
    if isinstance(result, errors.Evidence):  # A witness is exact already, at any scale.
        multipliers = _by_position(stated, result.problem._form, result.multipliers)
        uses_constraints = any(position >= stated.first_constraint for position in multipliers)
        claim = "infeasible" if uses_constraints else "inseparable"
        return Evidence(claim, multipliers=multipliers)

    evidence = Evidence(
        claim="optimal" if result.status == "optimal" else "bounds",
        claimed_lower=result.certificate.dual,
        claimed_upper=result.certificate.primal,
    )
    distances: dict[int, float] = {}
    if isinstance(result, CrammerSingerSolution):
        evidence = _with_crammer_singer(evidence, result)
    else:
        verdict, form = result._verdict, result.problem._form
        evidence = replace(
            _onto_equalities(stated, _with_model(evidence, result.problem, verdict)),
            writers_tolerance=result._details.tol or 0.0,
            multipliers=_by_position(stated, form, _unscaled_multipliers(result.problem, verdict)),
        )
        distances = dict(enumerate(np.abs(verdict.margins.values[form.training]).tolist()))
    zero_does_as_well = _is_scalable(stated) and evidence.claimed_lower <= 0
    proposed = {} if zero_does_as_well else evidence.multipliers
    return replace(evidence, multipliers=feasible_multipliers(stated, proposed, distances))


# Step 1: from the solver's positions and scale to the file's.


def _with_crammer_singer(evidence: Evidence, solution: CrammerSingerSolution) -> Evidence:
    centre = solution.centre
    W, centred = rationals(solution.W.ravel()).reshape(solution.W.shape), np.flatnonzero(centre)
    b = rationals(solution.offset) - W[:, centred] @ rationals(centre[centred])
    alpha = solution.alpha.T.ravel()  # A rival's multiplier is −2λα, and the label has none.
    scale = -2 * statement.exact_lambda(solution.problem)
    return replace(
        evidence,
        writers_tolerance=solution._tol,
        coefficients=dict(enumerate(W.ravel())),
        free=dict(enumerate(b)),
        multipliers={k: scale * Fraction(alpha[k]) for k in np.flatnonzero(alpha < 0).tolist()},
    )


def _unscaled_multipliers(problem: Problem, verdict: Verdict) -> Vector:
    """The multipliers of the form's terms and constraints, on the scale of the user's objective."""
    assert verdict.dual is not None
    multipliers = rationals(verdict.multipliers)
    multipliers[list(verdict.dual.exact)] = list(verdict.dual.exact.values())
    scale = Fraction(problem._form.penalty.factor) * statement.exact_lambda(problem)
    return dict(enumerate(scale * multipliers))


def _by_position(stated: checker.Problem, form: Form, multipliers: Vector) -> Vector:
    """The multipliers of the form's terms and constraints, by their positions in the file.

    In a file, a two-sided loss has two affine forms for each row, as an equality has. The sign of
    the net multiplier says which of them takes it.
    """
    T = Fraction(statement.temperature(form))
    placed = {}
    for i in range(form.n_samples):
        net = multipliers.get(i, ZERO)
        if form.regression:
            net -= multipliers.get(form.n_samples + i, ZERO)
        if net < 0 and checker.LOSSES[stated.loss].two_sided:
            placed[stated.n + i] = -net * T
        elif net:
            placed[i] = net * T
    for position, (k, sign) in enumerate(statement.inequalities(form), stated.first_constraint):
        nu = sign * multipliers.get(form.n + k, ZERO)
        if nu > 0:
            placed[position] = nu
    return placed


def _with_model(evidence: Evidence, problem: Problem, verdict: Verdict) -> Evidence:
    """The evidence with the model whose objective the certificate bounded, on the user's rows."""
    form = problem._form
    monomials = []
    if polynomial := verdict.expansion:
        w, free = rationals(polynomial.coefficients), rationals(verdict.classifier.u)
        free[-1] = Fraction(polynomial.offset) - w @ rationals(polynomial.centre)
        w = w * rationals(polynomial.monomials.scales)
        for exponents in polynomial.monomials.by_exponents():
            monomials.append({j: exponent for j, exponent in enumerate(exponents) if exponent})
    else:
        w, free = np.split(_within_constraints(form, verdict), [-form.n_unpenalised])
        if form.linear:  # The solver's rows are centred, and the file's are not.
            centred = np.flatnonzero(form.centre)
            free[-1] -= rationals(form.centre[centred]) @ w[centred]
        else:  # The two terms of a row of a regression share one coefficient.
            of_terms, w = w, np.full(form.n_samples + form.n_anchors, ZERO)
            np.add.at(w, form.sources, of_terms)
    if form.hard and not len(form.affine):
        least = rounding.enclosure(verdict.margins.values, verdict.margins.error)[0].min()
        if 0 < least < 1:  # The model is scaled up until no margin can be less than 1.
            w, free = w / Fraction(least), free / Fraction(least)
    if form.regression and form.has_level:  # No ε below 0 is better than 0.
        free[0] = max(free[0], ZERO)
    places, signs = statement.free_places(problem)
    by_place = dict(zip(places.tolist(), free * rationals(signs), strict=True))
    return replace(evidence, coefficients=_nonzero(w), free=by_place, monomials=monomials)


def _within_constraints(form: Form, verdict: Verdict) -> Rationals:
    """The coefficients and u of the feasible model that the certificate found."""
    if not len(form.affine):
        return rationals(verdict.classifier.theta)
    form = with_stand_ins(form)  # The certificate found its feasible model there.
    classifier, margins = scaled_to_feasibility(form, verdict.classifier, verdict.margins)
    primal = feasible_primal(form, classifier, margins)
    theta = rationals(classifier.theta)
    return theta if primal is None or primal.change is None else theta + primal.change


def _nonzero(values: Rationals) -> Vector:
    return {position: value for position, value in enumerate(values) if value}


# Step 2, for the model. Only a kernel model with equalities is not yet exactly feasible.


def kernel_equalities(stated: checker.Problem) -> list[AffineForm]:
    """One affine form for each pair of opposite constraints on a kernel model."""
    if stated.data.is_linear:
        return []

    def numbers(row: AffineForm, sign: int) -> tuple[object, ...]:
        scores = tuple((i, sign * x) for i, x in row.scores.items())
        free = tuple((k, sign * x) for k, x in row.free.items())
        return sign * row.constant, scores, free

    rows = {numbers(row, 1): row for row in stated.constraints}
    pairs = [(own, numbers(row, -1)) for own, row in rows.items()]
    return [rows[own] for own, opposite in pairs if opposite in rows and own < opposite]


def _onto_equalities(stated: checker.Problem, evidence: Evidence) -> Evidence:
    """The evidence with its kernel model moved onto the equalities.

    The certificate only shows that such a model exists nearby, and a file must hold it. Equality k
    is ψₖ·w + Hₖ·u = hₖ, where ψₖ is a sum of the anchors' φ. The least change that meets them all
    is Σγₖ(ψₖ, Hₖ), and γ solves a linear system in the kernel's values. It is exact if they are.
    """
    rows = kernel_equalities(stated)
    if not rows:
        return evidence
    beta = checker.beta_of(stated, evidence)
    kernel = checker.kernel_of(stated, checker.rows_in_use(stated, beta))
    anchors = {i for row in rows for i in row.scores}

    def left_sides(beta: Vector, free: Vector) -> Vector:
        """ψₖ·w + Hₖ·u for each k."""
        numerators, denominator = checker.as_integers(beta)
        scores = {}
        for i in anchors:
            score = sum(x * kernel.entry(i, j) for j, x in numerators.items())
            scores[i] = Fraction(score, kernel.denominator * denominator)
        sums = (dot(row.scores, scores) + dot(row.free, free) for row in rows)
        return dict(enumerate(map(Fraction, sums)))

    misses = {k: x + rows[k].constant for k, x in left_sides(beta, evidence.free).items()}
    columns = [left_sides(row.scores, row.free) for row in rows]
    gamma = _solve_exactly([_Unknown(column) for column in columns], misses)
    if gamma is None:
        return evidence
    steps = list(zip(gamma, rows, strict=True))
    return replace(
        evidence,
        coefficients=combination([(1, beta), *((size, row.scores) for size, row in steps)]),
        free=combination([(1, evidence.free), *((size, row.free) for size, row in steps)]),
    )


# Step 2, for the multipliers.


def feasible_multipliers(
    stated: checker.Problem, proposed: Vector, distances: Mapping[int, float]
) -> Vector:
    """Exactly feasible multipliers near the proposed ones. If none are found, they are all 0.

    They must be *balanced*, which is the checker's q + r = 0, and within their caps. Where they can
    be scaled, they are balanced first and then scaled down. Otherwise they are capped first.

    Args:
        distances: How far the model is from each affine form's corner. Of the multipliers at 0,
            those of the nearest are raised first.
    """
    a = {k: value for k, value in proposed.items() if value > 0 and k in stated.forms}
    if not _is_scalable(stated):
        caps = _caps(stated)
        capped = {k: min(value, caps.get(k, value)) for k, value in a.items()}
        return _balanced(stated, capped, distances)
    if stated.kind != "nu-regression":
        return _scaled_down(stated, _balanced(stated, a, distances))
    # The equation of ε is met last: the multiplier of ε ≥ 0 takes whatever the rows leave of ν.
    last = max(stated.forms)
    a.pop(last, None)
    a = _scaled_down(stated, _balanced(stated, a, distances))
    return a | {last: stated.parameter - _total(a, range(stated.first_constraint))}


def _is_scalable(stated: checker.Problem) -> bool:
    """Whether smaller multipliers are feasible too. Then so is 0, and the optimum is at least 0."""
    return stated.kind not in ("nu-classification", "one-class")


def _caps(stated: checker.Problem) -> Vector:
    return {k: term.cost for term in stated.terms if term.shape in _CAPPED for k in term.forms}


def _total(a: Vector, positions: Iterable[int]) -> Fraction:
    return sum((a[k] for k in positions if k in a), ZERO)


def _balanced(stated: checker.Problem, a: Vector, distances: Mapping[int, float]) -> Vector:
    """Multipliers near `a` that meet the equation of each unpenalised variable.

    Multipliers that enter the equations alike form a group, and change by one factor. So each
    changes by a few of its own roundings, however wild its row. Scalable multipliers only shrink.
    """
    may_grow = not _is_scalable(stated)
    caps = _caps(stated) if may_grow else {}

    def in_equations(free: Vector) -> Vector:
        met_later = checker.LEVEL if stated.kind == "nu-regression" else None
        return {j: x for j, x in free.items() if x and j != met_later}

    groups = defaultdict(list)
    for k in stated.forms if may_grow else a:
        room = caps[k] - a.get(k, ZERO) if k in caps else math.inf
        grows = may_grow and room > 0
        # No factor moves a multiplier from 0, and one that is near its cap would hold others back.
        alone = k not in a or (grows and room < _ROOMY * a[k])
        column = tuple(in_equations(stated.forms[k].free).items())
        groups[column, grows, k if alone else None].append(k)

    totals = [_total(a, group) for group in groups.values()]
    columns: list[Vector] = [dict(column) for column, _, _ in groups]
    q = in_equations(checker.free_costs(stated))
    imbalance: Vector = combination([(1, q), *zip(totals, columns, strict=True)])
    if not imbalance:
        return a

    unknowns = []  # The change in each group's total.
    largest = float(max(totals, default=0)) or 1.0
    for ((column, grows, _), group), total in zip(groups.items(), totals, strict=True):
        most = _most_growth(a, caps, group, total) if grows else ZERO
        freedom = float(total) or _AT_A_BOUND * largest / (1 + distances.get(group[0], 0.0))
        unknowns.append(_Unknown(dict(column), -total, most, freedom))
    changes = _solve_exactly(unknowns, imbalance)
    if changes is None:
        return {}

    balanced = dict(a)
    for group, total, change in zip(groups.values(), totals, changes, strict=True):
        if not total:  # The group is one multiplier, at 0.
            balanced[group[0]] = change
        elif change:
            factor = 1 + change / total
            balanced |= {k: factor * a[k] for k in group}
    return {k: value for k, value in balanced.items() if value}


def _most_growth(a: Vector, caps: Vector, group: list[int], total: Fraction) -> Fraction | float:
    """How far a group's total can rise before one of its multipliers meets its cap."""
    if not total:
        return caps.get(group[0], math.inf)
    return min(((caps[k] - a[k]) * total / a[k] for k in group if k in caps), default=math.inf)


def _scaled_down(stated: checker.Problem, a: Vector) -> Vector:
    """Balanced multipliers, times the largest factor up to 1 that makes them feasible.

    With no ℓ₂ penalty, that needs every |vⱼ| ≤ l1. A v of exactly 0 stays so.
    """
    limits = [(term.cost, _total(a, term.forms)) for term in stated.terms if term.shape in _CAPPED]
    if stated.kind == "nu-regression":
        limits.append((stated.parameter, _total(a, range(stated.first_constraint))))
    if not stated.l2:
        v = checker.explicit_v(stated, checker.weighted_sum(stated, a))
        limits += [(stated.l1, abs(x)) for x in v.values()]
    factor = min((cap / value for cap, value in limits if value > cap), default=None)
    return a if factor is None else combination([(factor, a)])


class _Unknown(NamedTuple):
    """An unknown of a linear system: its column, its bounds, and how readily it should leave 0."""

    column: Vector
    lower: Fraction | float = -math.inf
    upper: Fraction | float = math.inf
    freedom: float = 1.0


def _solve_exactly(unknowns: Sequence[_Unknown], miss: Vector) -> list[Fraction] | None:
    """Values δ for the unknowns, within their bounds, such that miss + Σ δₖ·columnₖ = 0."""
    columns = [unknown.column for unknown in unknowns]
    rows = sorted(set(miss).union(*columns))
    if not fits(len(rows), len(columns)):
        return None
    numerators, denominator = checker.as_integer_rows(columns)
    A = np.array([[column.get(j, 0) for column in numerators] for j in rows], object)
    right = np.array([Fraction(-denominator * miss.get(j, 0)) for j in rows], object)
    change = feasible_change(
        A,
        right,
        np.array([unknown.lower for unknown in unknowns], object),
        np.array([unknown.upper for unknown in unknowns], object),
        np.maximum([unknown.freedom for unknown in unknowns], np.finfo(float).tiny),
    )
    return None if change is None else list(change)
