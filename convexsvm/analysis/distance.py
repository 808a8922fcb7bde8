"""How far apart two models of one problem are, and how far their gaps allow."""

import math

import numpy as np

from convexsvm.certificate.gap_terms import kernel_square
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.solution.result import Solution, judged_instance, verdict_of


def distance(first: Solution, second: Solution) -> tuple[float, float]:
    """‖w₁ − w₂‖ for two solutions of one problem, and the rounding error of that."""
    if verdict_of(second).expansion:  # Any α can be written in monomials, but not the reverse.
        first, second = second, first
    instance = judged_instance(first)
    other = verdict_of(second).classifier
    if verdict_of(first).expansion and not verdict_of(second).expansion:
        other = Classifier.from_alpha(instance, other.coefficients, 0.0)
    difference = verdict_of(first).classifier.coefficients - other.coefficients
    if instance.linear:
        return float(np.linalg.norm(difference)), 0.0
    square, error = kernel_square(instance, difference)
    return math.sqrt(square), math.sqrt(error)


def radius(instance: Form, objective: float, lower_bound: float) -> float:
    """Bound ‖w − w*‖ for a feasible model with this objective, by strong convexity."""
    if math.isinf(objective) or math.isinf(lower_bound) or not instance.penalty.l2:
        return math.inf
    excess = max(objective - lower_bound, 0.0) + 1e-14 * abs(objective)
    return math.sqrt(2 * excess / (instance.scale * instance.penalty.l2))
