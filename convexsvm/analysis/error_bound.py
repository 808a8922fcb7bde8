"""The bound that a surrogate loss puts on the error."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexsvm.common import checks
from convexsvm.common.tables import html_facts
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.objective.loss_properties import describe_loss, measurable_loss
from convexsvm.problem.objective.losses import weighted
from convexsvm.problem.svm import SoftSVM, margin_form_of
from convexsvm.solution.result import Solution


@dataclass(frozen=True)
class ErrorBound:
    """error ≤ bound = mean_loss / constant. The means are weighted.

    Attributes:
        error: The share of rows with a margin of 0 or less.
        mean_loss: The mean of the loss.
        constant: The loss's best constant. It is 0 if the loss bounds nothing.
        bound: Infinite if the loss bounds nothing.
        incorrect: The number of rows with m ≤ 0. Rows of weight 0 are not counted.
        marginal: Those with 0 < m < 1, or below the loss's own corner if it has one.
        confident: The rest.
    """

    error: float
    mean_loss: float
    constant: float
    bound: float
    incorrect: int
    marginal: int
    confident: int

    def _facts(self) -> list[tuple[str, str]]:
        bound = f"{self.bound:.6g} = mean loss {self.mean_loss:.6g} / constant {self.constant:.6g}"
        rows = (
            f"{self.incorrect:,} incorrect, {self.marginal:,} marginal, "
            f"{self.confident:,} confident"
        )
        return [
            ("error", f"{self.error:.6g}"),
            ("bound", bound if self.constant else "none: this loss does not bound the error"),
            ("rows", rows),
        ]

    def __str__(self) -> str:
        return "\n  ".join(["Error bound", *map(": ".join, self._facts())])

    def _repr_html_(self) -> str:
        return html_facts("Error bound", self._facts())


def error_bound(
    solution: Solution, X: Any = None, y: Any = None, *, sample_weight: Any = None, loss: Any = None
) -> ErrorBound:
    """Measure a model's error, and the bound that a loss gives.

    Args:
        solution: The model.
        X: Rows to measure on, with their labels `y`. The default is the training data.
        sample_weight: The default is 1, or the training weights on the training data.
        loss: A name, a `Loss` or a function of margins. The default is the problem's loss.
    """
    if not isinstance(solution, Solution):
        raise InputError(f"Expected the Solution of an SVM, not {type(solution).__name__}.")
    if (X is None) != (y is None):
        raise InputError("Give both X and y, or neither.")
    problem = solution.problem
    form = margin_form_of(problem, "error_bound")
    loss = form.loss if loss is None else measurable_loss(loss)
    margins = solution.margins if X is None else _margins(solution, X, y)
    if sample_weight is not None:
        weights = checks.nonnegative_weights(sample_weight, len(margins))
    elif X is None and isinstance(problem, SoftSVM):
        weights = problem.sample_weight
    else:
        weights = np.ones(len(margins))
    if not weights.any():
        raise InputError("There is nothing to measure: no row has any weight.")

    shares = weights / weights.sum()
    constant = describe_loss(loss).constant
    mean_loss = float(weighted(loss.value(margins), shares).sum())
    # A row on the margin is confident, though rounding may leave it just short.
    counted = margins[weights > 0]
    corner = (loss.corner or 1.0) * (1 - 1e-9)
    return ErrorBound(
        error=float(weights[margins <= 0].sum() / weights.sum()),
        mean_loss=mean_loss,
        constant=constant,
        bound=mean_loss / constant if constant else math.inf,
        incorrect=int((counted <= 0).sum()),
        marginal=int(((counted > 0) & (counted < corner)).sum()),
        confident=int((counted >= corner).sum()),
    )


def _margins(solution: Solution, X: Any, y: Any) -> Floats:
    scores = solution.decision_function(X)
    return (2.0 * checks.class_positions(y, solution.problem.classes, len(scores)) - 1) * scores
