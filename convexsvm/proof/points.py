"""A result's model and multipliers, moved from the solver's rows and scale to a proof file's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.gap import scaled_to_feasibility
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.primal_point import feasible_primal
from convexsvm.errors import InputError, evidence_of
from convexsvm.multiclass.exact import exact_point
from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.numerics.exact_sums import Rationals, rationals
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, form_of
from convexsvm.proof import checker, statement
from convexsvm.proof.statement import Evidence
from convexsvm.refine.weightless import with_stand_ins
from convexsvm.solution.result import Solution, verdict_of


def evidence_of_solution(solution: Solution | CrammerSingerSolution) -> Evidence:
    """The model, exactly feasible, and the multipliers, which may be so only to rounding."""
    claim = Evidence(
        claim="optimal" if solution.status == "optimal" else "bounds",
        lower=solution.certificate.dual,
        upper=solution.certificate.primal,
    )
    if isinstance(solution, CrammerSingerSolution):
        return _of_several_classes(claim, solution)
    problem = solution.problem
    form, verdict = statement.provable_form(problem), verdict_of(solution)
    assert verdict.dual is not None
    multipliers = rationals(verdict.multipliers)
    multipliers[list(verdict.dual.exact)] = list(verdict.dual.exact.values())
    multipliers *= Fraction(form.penalty.factor) * statement.exact_lambda(problem)
    evidence = replace(
        claim,
        tolerance=solution._details.tol or 0.0,
        multipliers=on_forms(problem, dict(enumerate(multipliers))),
        distances=dict(enumerate(np.abs(verdict.margins.values[form.training]).tolist())),
    )
    return _with_model(evidence, problem, verdict)


def _of_several_classes(claim: Evidence, solution: CrammerSingerSolution) -> Evidence:
    point = exact_point(solution)
    alpha = point.alpha.T.ravel()  # A rival's multiplier is −2λα, and the label has none.
    return replace(
        claim,
        tolerance=solution._tol,
        multipliers={k: -2 * point.lam * a for k, a in enumerate(alpha) if a < 0},
        coefficients=dict(enumerate(point.W.ravel())),
        free=dict(enumerate(point.b)),
    )


def evidence_of_error(error: Exception) -> tuple[Problem, Evidence]:
    """The problem that has no feasible model, and the multipliers that show it at any scale."""
    found = evidence_of(error)
    if found is None:
        raise InputError(f"This {type(error).__name__} holds no exact witness to make a proof of.")
    n = statement.provable_form(found.problem).n
    uses_constraints = any(value for k, value in found.multipliers.items() if k >= n)
    claim = "infeasible" if uses_constraints else "inseparable"
    return found.problem, Evidence(claim, multipliers=on_forms(found.problem, found.multipliers))


def on_forms(problem: Problem, multipliers: Mapping[int, Fraction]) -> dict[int, Fraction]:
    """The multipliers of the form's terms and constraints, by their positions in a file.

    A two-sided loss has two forms a row, as an equality has. The sign of the net multiplier says
    which of them takes it.
    """
    form = form_of(problem)
    n, stride = form.n_samples, form.n_samples + form.n_anchors
    two_sided = checker.LOSSES[statement.kind_of(problem).loss][2]
    T = Fraction(statement.temperature(form))
    placed: dict[int, Fraction] = {}
    for i in range(n):
        a = multipliers.get(i, 0) - (multipliers.get(n + i, 0) if form.regression else 0)
        if a:
            placed |= {stride + i: -a * T} if two_sided and a < 0 else {i: a * T}
    first = stride * (2 if two_sided else 1)
    for position, (k, sign) in enumerate(statement.inequalities(form), first):
        nu = sign * multipliers.get(form.n + k, Fraction(0))
        if nu > 0:
            placed[position] = nu
    return placed


def _with_model(evidence: Evidence, problem: Problem, verdict: Verdict) -> Evidence:
    form = form_of(problem)
    monomials: tuple[tuple[int, ...], ...] = ()
    if model := verdict.expansion:
        w, free = rationals(model.coefficients), rationals(verdict.classifier.free)
        free[-1] = Fraction(model.offset) - w @ rationals(model.centre)
        w, monomials = w * rationals(model.monomials.scales), tuple(model.monomials.by_exponents())
    else:
        w, free = np.split(_within_constraints(form, verdict), [-form.n_free])
        if form.linear:
            shifted = np.flatnonzero(form.centre)
            free[-1] -= rationals(form.centre[shifted]) @ w[shifted]
        else:  # The two terms of a row of a regression share one coefficient.
            of_terms, w = w, np.full(form.n_samples + form.n_anchors, Fraction(0))
            np.add.at(w, form.sources, of_terms)
    if form.hard and not len(form.affine):
        least = rounding.enclosure(verdict.margins.values, verdict.margins.error)[0].min()
        if 0 < least < 1:  # The model is scaled up until no margin can be less than 1.
            w, free = w / Fraction(least), free / Fraction(least)
    if form.regression and form.has_level:  # No ε below 0 is better than 0.
        free[0] = max(free[0], Fraction(0))
    places, signs = statement.free_places(problem)
    by_place = dict(zip(places.tolist(), free * rationals(signs), strict=True))
    return replace(evidence, coefficients=dict(enumerate(w)), free=by_place, monomials=monomials)


def _within_constraints(form: Form, verdict: Verdict) -> Rationals:
    """The coefficients and the free variables of the feasible model that the certificate found."""
    if not len(form.affine):
        return rationals(verdict.classifier.theta)
    form = with_stand_ins(form)  # The certificate found its feasible model there.
    classifier, margins = scaled_to_feasibility(form, verdict.classifier, verdict.margins)
    primal = feasible_primal(form, classifier, margins)
    theta = rationals(classifier.theta)
    return theta if primal is None or primal.change is None else theta + primal.change
