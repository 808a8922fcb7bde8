"""From the best attempt of a solve to the `Solution` that the user gets, in the user's units."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from convexsvm.certificate import gap
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.judge import Judgement
from convexsvm.certificate.penalty_gap import squared_norm
from convexsvm.certificate.support import find_support, nowhere_flat
from convexsvm.engines.base import BinaryAttempt, Run
from convexsvm.numerics.arrays import Floats, Indices, read_only
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.objective.penalties import UserPenalty
from convexsvm.problem.svm import Problem
from convexsvm.solution.own_answer import OwnAnswer
from convexsvm.solution.plain_model import plain_model_notes
from convexsvm.solution.result import Details, RawResult, Solution
from convexsvm.solution.status import Status, award_status
from convexsvm.solution.usefulness import on_kernel_defects, usefulness

_ON_MONOMIALS = (
    "The model is held as coefficients of monomials. Scores rebuilt from alpha would lose too many "
    "digits, so use decision_function."
)


def build_solution(problem: Problem, instance: Form, attempt: BinaryAttempt, run: Run) -> Solution:
    """The `Solution` of a problem in memory, from an attempt on its instance or explicit form."""
    verdict = replace(attempt.verdict, expansion=attempt.verdict.classifier.expansion(instance))
    status = award_status(
        verdict.certificate, run, attempt.candidate.status, certifiable=instance.certifiable
    )
    b = verdict.classifier.intercept(instance)
    norm = math.sqrt(max(squared_norm(instance, verdict.classifier, verdict.margins).value, 0.0))
    support = find_support(instance, verdict)
    notes = notes_on(instance, verdict.classifier, verdict.certificate, status)
    objective = gap.objective(instance, verdict.classifier, verdict.margins)
    if status == "optimal":
        constant, doubts = usefulness(instance, verdict, support, b)
        notes += doubts
        norm = 0.0 if constant else norm
    if verdict.expansion:
        notes += (_ON_MONOMIALS,)
    elif instance.linear and status == "optimal":
        notes += plain_model_notes(instance, verdict, objective, run.tol)
    if status == "optimal" and attempt.engine.form and attempt.refinement_steps:
        with np.errstate(all="ignore"):  # A solver's answer may be wild.
            own = OwnAnswer.of(instance, attempt.candidate.classifier)
        notes += own.notes(attempt.engine.name, verdict.certificate)
    if status == "uncertified":
        notes += (f"There is no certificate, because {_obstacle(instance)}.",)
    rho, epsilon = _rho_and_epsilon(instance, verdict.classifier, b)
    alpha = instance.by_row(instance.y * verdict.multipliers[: instance.n])[: instance.n_samples]
    margins = verdict.margins.values[instance.training]
    if instance.regression:
        margins = margins.reshape(2, -1).min(axis=0)
    elif instance.has_level:
        margins = margins - verdict.classifier.level(instance)
    details = Details(
        None if instance.regression else problem.classes,
        instance.n_samples,
        len(support),
        notes,
        run.tol,
        verdict,
        departures=_departures(instance, verdict, alpha),
        rho=rho,
        epsilon=epsilon,
        n_anchors=instance.n_anchors,
        **_in_libsvm(instance, rho),
    )
    return Solution(
        problem=problem,
        status=status,
        objective=objective,
        b=b,
        b_interval=(b - verdict.offset_range, b + verdict.offset_range),
        geometric_margin=(1.0 if rho is None else rho) / norm if norm else math.inf,
        alpha=read_only(alpha + 0.0),  # With no −0.0.
        margins=read_only(margins),
        constraint_multipliers=_constraint_multipliers(instance, attempt),
        support=support,
        certificate=verdict.certificate,
        raw=_raw_result(instance, attempt),
        refinement_steps=attempt.refinement_steps,
        time=run.seconds_used,
        _details=details,
    )


def _departures(instance: Form, verdict: Judgement, alpha: Floats) -> tuple[Indices, Floats]:
    """The rows in which a kernel model's coefficient is not α, and those coefficients."""
    if instance.linear:
        return np.zeros(0, np.intp), np.zeros(0)
    coefficients = instance.by_row(verdict.classifier.coefficients)
    rows = np.flatnonzero(coefficients != np.append(alpha, np.zeros(instance.n_anchors)))
    return rows, coefficients[rows]


def _rho_and_epsilon(
    instance: Form, classifier: Classifier, b: float
) -> tuple[float | None, float | None]:
    """The margin of a ν-SVM or a one-class SVM, and the half-width of a regression's tube."""
    level = classifier.level(instance)
    if instance.regression:
        return None, instance.epsilon + level
    if instance.offset_cost:
        return 0.0 - b, None
    return 0.0 - level if instance.has_level else None, None


def _in_libsvm(instance: Form, rho: float | None) -> dict[str, Any]:
    """The fields of `Details` that say how LIBSVM would report the model."""
    if instance.regression:
        return {"svm_type": "nu_svr" if instance.has_level else "epsilon_svr"}
    if rho is None:
        return {"svm_type": "c_svc"}
    if instance.offset_cost:
        assert instance.exact_costs is not None  # Their unit is 1/(νS).
        return {"svm_type": "one_class", "libsvm_factor": float(1 / instance.exact_costs.unit)}
    # A solve that a limit has stopped may have no margin yet.
    return {"svm_type": "nu_svc", "libsvm_factor": 1 / rho if rho > 0 else 1.0}


def _obstacle(instance: Form) -> str:
    """Why a problem's dual is not known, as a clause."""
    if instance.constraints is not None and instance.constraints.obstacle:
        return instance.constraints.obstacle
    if isinstance(instance.penalty, UserPenalty):
        return "the penalty is a function of your own, whose conjugate is not known"
    return "the loss does not define both `subgradient` and `conjugate`"


def notes_on(
    instance: Form, classifier: Classifier, certificate: Certificate, status: Status
) -> tuple[str, ...]:
    """Plain statements of what is unusual about a solution."""
    notes = list(on_kernel_defects(instance, classifier))
    if nowhere_flat(instance):
        notes.append("α is dense by nature: this loss is nowhere flat, so every row pulls on w.")
    if status == "optimal" and certificate.dual == 0:
        if classifier.coefficients.any():
            notes.append("The optimum is 0: this model has no loss, and others may have none too.")
        elif not instance.regression:
            notes.append(
                "The optimum is 0, and w = 0 attains it: this loss does not reward any margin."
            )
    return tuple(notes)


def _constraint_multipliers(instance: Form, attempt: BinaryAttempt) -> tuple[Floats, ...]:
    """The certificate's ν, in the constraints' shapes. With no certificate, CVXPY's own."""
    if instance.constraints is None or not instance.certifiable:
        program = attempt.candidate.program
        return tuple(map(read_only, program.constraint_multipliers)) if program else ()
    nu = instance.scale * attempt.verdict.multipliers[instance.n :]
    return tuple(map(read_only, instance.constraints.multipliers(nu)))


def _raw_result(instance: Form, attempt: BinaryAttempt) -> RawResult:
    candidate = attempt.candidate
    variables: dict[str, Any]
    if candidate.program is not None:
        variables = dict(candidate.program.variables)
    else:
        assert candidate.multipliers is not None
        variables = {
            "w" if instance.linear else "alpha": candidate.classifier.coefficients,
            "b": candidate.classifier.intercept(instance),
            "a": candidate.multipliers[: instance.n],
        }
    return RawResult(
        attempt.engine.name,
        attempt.engine.form,
        candidate.status,
        attempt.iterations,
        attempt.seconds,
        {name: read_only(v) if isinstance(v, np.ndarray) else v for name, v in variables.items()},
        candidate.history,
    )
