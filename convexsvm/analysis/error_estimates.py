"""How often a model errs: the bound that a surrogate loss gives, and exact leave-one-out.

A loss with ℓ(m) ≥ constant·[m ≤ 0] bounds the error by its mean over that constant. Leave-one-out
estimates the error on new rows, and refits only for the rows that the model depends on.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.api import solve_quietly
from convexsvm.display import html_facts
from convexsvm.errors import ConvergenceWarning, InputError
from convexsvm.numerics.arrays import Floats, Indices, read_only
from convexsvm.numerics.parallel import counting, threads_for
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.batch_solutions import Solutions, solved_by
from convexsvm.pipeline.batch_solving import sharing
from convexsvm.pipeline.held_out import influential_rows, left_out_scores
from convexsvm.pipeline.notes import summary
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.losses import describe_loss, measurable_loss, weighted
from convexsvm.problem.svm import HardSVM, Penalised, SoftSVM, margin_form_of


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


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """How each row fares under the model that is fitted to all the others, at the same C.

    Attributes:
        error: The share of rows that are misclassified, or a regression's root mean squared error.
            Each row counts by its weight in the problem.
        certified: Whether every one of the models is optimal.
        margins: Shape (n,). yᵢf(xᵢ), where f never saw row i, or in a regression ε − |zᵢ − f(xᵢ)|.
            With several classes, the least over the row's binary problems.
        predictions: Shape (n,). The label or the value that is predicted.
        refitted: The rows that needed a solve. Leaving out any other does not change the model.
        solution: The solution on all the rows, or None if there are several binary problems.
    """

    error: float
    certified: bool
    margins: Floats = field(repr=False)
    predictions: NDArray[Any] = field(repr=False)
    refitted: Indices = field(repr=False)
    solution: Solution | None = field(repr=False)


def leave_one_out(
    problem: Any,
    *,
    tol: float = 1e-9,
    progress: bool = False,
    n_jobs: int | None = None,
    memory_mb: float = 2000,
) -> LeaveOneOut:
    """Leave out each row in turn, with all of its weight.

    Args:
        problem: A `SoftSVM` or a `HardSVM` with two rows or more in each class, a `RegressionSVM`,
            or an estimator that was fitted by those. Its gamma and class weights stay as fitted.
        tol: The relative duality gap that each solve must prove.
        progress: Show a bar on standard error.
        n_jobs: How many joblib workers solve. The default uses the threads that BLAS is allowed.
        memory_mb: The most memory to use for kernel matrices and factors.

    Warns:
        ConvergenceWarning: Some model is not certified.
    """
    options, progress = Options(tol=tol, memory_mb=memory_mb), checks.flag("progress", progress)
    fitted = solved_by(problem, "leave_one_out")
    _check(fitted.batch.problem(0) if fitted else problem)
    batch = fitted.batch if fitted else Batch.of(problem)
    _refuse_single_rows(batch)
    with threads_for(n_jobs), sharing(batch, options) as shared:
        if fitted:
            solved, solutions = replace(fitted, batch=shared), list(fitted.each)
        else:
            solutions = [solve_quietly(shared.whole, options)]
            solved = Solutions.of(shared, solutions[0], options)
        refitted = [batch.rows_of(k)[influential_rows(each)] for k, each in enumerate(solutions)]
        with counting(progress, "rows", sum(map(len, refitted))) as counter:
            scores, shortcomings = left_out_scores(solved, options, n_jobs, counter)
    message = summary(solved.shortcomings + shortcomings, "models")
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    whole = batch.whole
    weights = whole.sample_weight if isinstance(whole, Penalised) else None
    if isinstance(whole, RegressionSVM):
        predictions = scores[:, 0]
        margins = solutions[0].epsilon - np.abs(whole.z - predictions)
        error = np.sqrt(np.average((whole.z - predictions) ** 2, weights=weights))
    else:
        margins = np.full(whole.n_samples, np.inf)
        members = np.arange(len(batch)).repeat(batch.lengths)
        np.minimum.at(margins, batch.rows, batch.y * scores[batch.rows, members])
        if fitted and batch.labels is not None:
            predictions = problem._with_scores(scores, scores).predict(scores)
            truth = batch.labels[batch.row_classes]
        else:
            predictions, truth = whole.classes[(scores[:, 0] > 0).astype(np.intp)], whole.y
        counted = np.isfinite(margins)  # A hard margin drops the rows of weight 0.
        error = np.average(predictions != truth, weights=counted if weights is None else weights)
    return LeaveOneOut(
        error=float(error),
        certified=solved.status == "optimal" and not message,
        margins=read_only(margins),
        predictions=predictions,
        refitted=read_only(np.unique(np.concatenate(refitted))),
        solution=solutions[0] if len(solutions) == 1 else None,
    )


def _check(problem: object) -> None:
    if not isinstance(problem, HardSVM | Penalised):
        raise InputError(
            "leave_one_out takes a HardSVM, a SoftSVM or a RegressionSVM, or an estimator of "
            f"those, not {type(problem).__name__}."
        )
    constraints = problem._form.constraints
    if constraints and constraints.name_the_rows:
        raise InputError(
            "The constraints name the training rows, so each row's absence needs a problem of its "
            "own. Use scikit-learn's cross_val_predict with cv=LeaveOneOut()."
        )


def _refuse_single_rows(batch: Batch) -> None:
    """Each problem must keep a row of each class, or in a regression one row."""
    weighted = batch.terms.costs > 0
    for k in range(len(batch)):
        for side, sign in enumerate((-1, 1)):
            if np.count_nonzero(weighted[batch.part(k)][batch.y[batch.part(k)] == sign]) >= 2:
                continue
            if batch.form.regression:
                raise InputError("There is one row, so it cannot be left out.")
            label = (batch.classes(k) or batch.whole.classes.tolist())[side]
            raise InputError(f"Class {label!r} has one row, so that row cannot be left out.")
