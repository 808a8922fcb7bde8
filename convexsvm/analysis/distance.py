"""How far apart two models of one problem are, and how far their gaps allow."""

import math

import numpy as np

from convexsvm.certificate.gap_terms import kernel_square
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.solution.result import Solution, judged_form, verdict_of


def distance(first: Solution, second: Solution) -> tuple[float, float]:
    """‖w₁ − w₂‖ for two solutions of one problem, and the rounding error of that."""
    if verdict_of(second).expansion:  # Any α can be written in monomials, but not the reverse.
        first, second = second, first
    form = judged_form(first)
    other = verdict_of(second).classifier
    if verdict_of(first).expansion and not verdict_of(second).expansion:
        other = Classifier.from_alpha(form, other.coefficients, 0.0)
    difference = verdict_of(first).classifier.coefficients - other.coefficients
    if form.linear:
        return float(np.linalg.norm(difference)), 0.0
    square, error = kernel_square(form, difference)
    return math.sqrt(square), math.sqrt(error)


def radius(form: Form, objective: float, lower_bound: float) -> float:
    """Bound ‖w − w*‖ for a feasible model with this objective, by strong convexity."""
    if math.isinf(objective) or math.isinf(lower_bound) or not form.penalty.l2:
        return math.inf
    excess = max(objective - lower_bound, 0.0) + 1e-14 * abs(objective)
    return math.sqrt(2 * excess / (form.scale * form.penalty.l2))
