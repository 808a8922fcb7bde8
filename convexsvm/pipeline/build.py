"""From the best attempt of a solve to the `Solution` that the user gets, in the user's units."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from convexsvm.certificate import gap
from convexsvm.certificate.judge import Verdict, find_support
from convexsvm.certificate.margins import squared_norm
from convexsvm.engines.base import BinaryAttempt, Run
from convexsvm.numerics.arrays import Floats, Indices, read_only
from convexsvm.pipeline.driver import award_status
from convexsvm.pipeline.notes import (
    ON_MONOMIALS,
    OwnAnswer,
    notes_on,
    obstacle,
    plain_model_notes,
    usefulness,
)
from convexsvm.pipeline.solution import Details, RawResult, Solution
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem


def build_solution(problem: Problem, form: Form, attempt: BinaryAttempt, run: Run) -> Solution:
    """The `Solution` of a problem in memory, from an attempt on its form or on its monomials."""
    verdict = replace(attempt.verdict, expansion=attempt.verdict.classifier.expansion(form))
    status = award_status(
        verdict.certificate, run, attempt.candidate.status, certifiable=form.certifiable
    )
    b = verdict.classifier.intercept(form)
    norm = math.sqrt(max(squared_norm(form, verdict.classifier, verdict.margins).value, 0.0))
    support = find_support(form, verdict)
    notes = notes_on(form, verdict.classifier, verdict.certificate, status)
    objective = gap.objective(form, verdict.classifier, verdict.margins)
    if status == "optimal":
        constant, doubts = usefulness(form, verdict, support, b)
        notes += doubts
        norm = 0.0 if constant else norm
    if verdict.expansion:
        notes += (ON_MONOMIALS,)
    elif form.linear and status == "optimal":
        notes += plain_model_notes(form, verdict, objective, run.tol)
    if status == "optimal" and attempt.engine.program and attempt.refinement_steps:
        with np.errstate(all="ignore"):  # A solver's answer may be wild.
            own = OwnAnswer.of(form, attempt.candidate.classifier)
        notes += own.notes(attempt.engine.name, verdict.certificate)
    if status == "uncertified":
        notes += (f"There is no certificate, because {obstacle(form)}.",)
    alpha = form.by_row(form.y * verdict.multipliers[: form.n])[: form.n_samples]
    reading = problem._reading(verdict.classifier, verdict.margins.values[form.training])
    details = Details(
        None if problem._classes is None else problem.classes,
        form.n_samples,
        len(support),
        notes,
        run.tol,
        verdict,
        departures=_departures(form, verdict, alpha),
        rho=reading.rho,
        epsilon=reading.epsilon,
        n_anchors=form.n_anchors,
        svm_type=reading.svm_type,
        libsvm_factor=reading.libsvm_factor,
    )
    return Solution(
        problem=problem,
        status=status,
        objective=objective,
        b=b,
        b_interval=(b - verdict.offset_range, b + verdict.offset_range),
        geometric_margin=(1.0 if reading.rho is None else reading.rho) / norm if norm else math.inf,
        alpha=read_only(alpha + 0.0),  # With no −0.0.
        margins=read_only(reading.margins),
        constraint_multipliers=_constraint_multipliers(form, attempt),
        support=support,
        certificate=verdict.certificate,
        raw=_raw_result(form, attempt),
        refinement_steps=attempt.refinement_steps,
        time=run.seconds_used,
        _details=details,
    )


def _departures(form: Form, verdict: Verdict, alpha: Floats) -> tuple[Indices, Floats]:
    """The rows in which a kernel model's coefficient is not α, and those coefficients."""
    if form.linear:
        return np.zeros(0, np.intp), np.zeros(0)
    coefficients = form.by_row(verdict.classifier.coefficients)
    rows = np.flatnonzero(coefficients != np.append(alpha, np.zeros(form.n_anchors)))
    return rows, coefficients[rows]


def _constraint_multipliers(form: Form, attempt: BinaryAttempt) -> tuple[Floats, ...]:
    """The certificate's ν, in the constraints' shapes. With no certificate, CVXPY's own."""
    if form.constraints is None or not form.certifiable:
        program = attempt.candidate.program
        return tuple(map(read_only, program.constraint_multipliers)) if program else ()
    nu = form.scale * attempt.verdict.multipliers[form.n :]
    return tuple(map(read_only, form.constraints.multipliers(nu)))


def _raw_result(form: Form, attempt: BinaryAttempt) -> RawResult:
    candidate = attempt.candidate
    variables: dict[str, Any]
    if candidate.program is not None:
        variables = dict(candidate.program.variables)
    else:
        assert candidate.multipliers is not None
        variables = {
            "w" if form.linear else "alpha": candidate.classifier.coefficients,
            "b": candidate.classifier.intercept(form),
            "a": candidate.multipliers[: form.n],
        }
    return RawResult(
        attempt.engine.name,
        attempt.engine.program,
        candidate.status,
        attempt.iterations,
        attempt.seconds,
        {name: read_only(v) if isinstance(v, np.ndarray) else v for name, v in variables.items()},
        candidate.history,
    )
