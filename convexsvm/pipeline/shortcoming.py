"""The words of the warning for a solve that is not certified."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from convexsvm.certificate.gap import Certificate, proven_gap
from convexsvm.pipeline.solution import RawResult
from convexsvm.pipeline.status import Status, is_success
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.penalties import L2
from convexsvm.problem.svm import HardSVM, Problem

_NEARLY_ZERO = 1e-20  # An objective that is what is left of an exact fit.
_FAR = 1e5  # Values this many spreads from 0 leave their residuals five digits fewer.


class AnySolution(Protocol):
    """What the results of an SVM and of a softmax problem have in common."""

    @property
    def problem(self) -> object: ...
    @property
    def status(self) -> Status: ...
    @property
    def certificate(self) -> Certificate: ...
    @property
    def raw(self) -> RawResult: ...


def shortcoming(solution: AnySolution, tol: float) -> str | None:
    """Why a solution is not certified and what might help, or None if the solve succeeded."""
    if is_success(solution.status):
        return None
    ending = f"{solution.raw.solver} ended with the status {solution.status!r}"
    return f"{ending}: {_facts(solution, tol)}. {_remedy(solution)}"


def summary(shortcomings: list[str | None], what: str) -> str | None:
    """One warning for a series of solves, or None if all of them succeeded."""
    reasons = [reason for reason in shortcomings if reason]
    if len(shortcomings) == 1 or not reasons:
        return reasons[0] if reasons else None
    count = f"{len(reasons)} of {len(shortcomings)} {what}"
    return f"{count} are not certified. In the first, {reasons[0]}"


def _facts(solution: AnySolution, tol: float) -> str:
    certificate = solution.certificate
    if math.isfinite(certificate.relative_gap):
        gap = certificate.relative_gap
        if gap > tol:
            error = certificate.rounding_error / (abs(certificate.primal) or 1.0)
            return f"the relative gap is {gap:.2g} ± {error:.1g}, above {tol:g}"
        return (
            f"the relative gap is {gap:.2g}, but rounding leaves the bounds "
            f"{proven_gap(certificate):.2g} apart, which is above {tol:g}"
        )
    opinion = f"the solver says {solution.raw.status!r}"
    if math.isfinite(certificate.primal):
        return opinion
    facts = f"no feasible point is proven ({opinion})"
    problem = solution.problem
    if isinstance(problem, HardSVM) and problem.penalty == L2() and certificate.dual > 0:
        facts += f", and no margin exceeds {certificate.dual**-0.5:.2g}"
    return facts


def _remedy(solution: AnySolution) -> str:
    problem = solution.problem
    if solution.status == "time_limit":
        return "Raise time_limit."
    if solution.status == "iteration_limit":
        return "Raise max_iter."
    if isinstance(problem, Problem) and problem._header.defects.indefiniteness:
        return "The kernel matrix is semidefinite only to float32. Use float64, or raise tol."
    if isinstance(problem, HardSVM) and problem._header.defects.raised:
        return "The kernel matrix's rounding may hide the margin. Give it more digits."
    constrained = isinstance(problem, Problem) and problem._header.constraints
    if constrained and math.isinf(solution.certificate.primal) and solution.raw.form is None:
        return "The constraints may conflict, or leave less room than rounding needs. Loosen them."
    if isinstance(problem, NuSVM | OneClass) and math.isfinite(solution.certificate.primal):
        return "The margin may be 0, or too small for float64 to resolve. Scale X, or raise nu."
    if solution.certificate.dual == 0 and solution.certificate.primal < _NEARLY_ZERO:
        return "The optimum may be 0, and only a model with no loss at all is relatively near that."
    if isinstance(problem, RegressionSVM) and (level := _far_level(problem)):
        return (
            f"The values to predict lie near {level:.6g} and vary so little that float64 rounds "
            "their residuals. Subtract their median, and add it back to the predictions."
        )
    if math.isinf(solution.certificate.dual):
        return "Scale X, or try another solver."
    if solution.raw.form is not None:
        return "Try solve(problem), with refinement and with no form or solver."
    if isinstance(problem, HardSVM) and not problem.kernel.known_semidefinite:
        return "The kernel matrix's rounding may hide the margin. Standardise X, or use a soft one."
    if isinstance(problem, HardSVM):
        return "The margin may be too small for float64 to resolve. Scale X, or use a soft margin."
    return "This may be the limit of float64. Scale X, lower C, or raise tol."


def _far_level(problem: RegressionSVM) -> float | None:
    """The median of z, if it is large beside their spread and the intercept could absorb it."""
    form = problem._header
    median = float(np.median(problem.z[problem.sample_weight > 0]))
    return median if form.intercept and abs(median) > _FAR * form.margin_unit else None
