"""`ConvexSVC` on Dask: each binary problem reads every block, and weighs only its own classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from convexsvm.api import solve_quietly
from convexsvm.blocks import partitions
from convexsvm.blocks.rows import BlockRows, BlockTable, refuse_unsuitable
from convexsvm.errors import InputError
from convexsvm.estimators import calibration, inputs
from convexsvm.estimators.machine import Machine
from convexsvm.numerics.arrays import Indices
from convexsvm.pipeline.batch import THE_REST, sides_of
from convexsvm.pipeline.notes import shortcoming
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks
from convexsvm.problem.classifier import Scorer
from convexsvm.problem.losses import Logistic, trainable_loss
from convexsvm.problem.penalties import as_penalty
from convexsvm.problem.svm import SoftSVM


def fit(model: Any, X: Any, y: Any, sample_weight: Any, constraint_data: Any) -> list[str | None]:
    """Fit a `ConvexSVC`, and return each problem's shortcoming."""
    if constraint_data is not None:
        raise InputError("On Dask there are no constraints, and so no constraint_data.")
    if calibration.is_wanted(model):
        raise InputError('On Dask there is no probability=True. Use loss="logistic".')
    options = replace(model._options(None), progress=inputs.verbosity(model.verbose))
    problems, present = _pose(model, X, y, sample_weight)
    warm = checks.flag("warm_start", model.warm_start)
    previous = list(getattr(model, "solutions_", [])) if warm else []
    widths = [np.size(getattr(solution, "w", ())) for solution in previous]
    if widths != [model.n_features_in_] * len(problems):  # The last fit had another shape.
        previous = [None] * len(problems)
    pairs = zip(problems, previous, strict=True)
    solutions = [solve_quietly(problem, options, start) for problem, start in pairs]
    machine = _gather(solutions, present, model.multi_class == "ovr")
    statuses = [solution.status for solution in solutions]
    model._set_fit(machine, solutions, statuses, [each.raw.iterations for each in solutions])
    model.gamma_ = model._objects = None
    return [shortcoming(solution, options) for solution in solutions]


def _pose(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[list[SoftSVM], Indices]:
    """Sets the attributes that describe the data. Also returns the classes that have weight."""
    loss = trainable_loss(model.loss)
    kernel = inputs.gamma_and_kernel(vars(model), np.ones((1, 1)), np.ones(1))[1]
    refuse_unsuitable(kernel, loss, as_penalty(model.penalty, 1), model.constraints)
    if model.n_jobs is not None:
        raise InputError("On Dask rows, its scheduler has the workers. Leave out n_jobs.")
    if inputs.is_infinite(model.C):
        raise InputError("On Dask there is no hard margin. Use a large, finite C.")
    C = checks.number("C", model.C)
    intercept = checks.flag("fit_intercept", model.fit_intercept)

    table = BlockTable.read(X, y, sample_weight)
    classes = table.survey.classes
    totals = table.survey.totals
    # Listed once each, many classes would be taken for the names of rows.
    check_classification_targets(classes.repeat(3))
    labels = np.arange(len(classes))
    width = len(table.survey.lowest)
    factors = inputs.class_weights(model.class_weight, classes, labels, totals)
    present = inputs.present_classes(labels, totals * factors)
    validate_data(
        model, X._meta if table.feature_names else np.empty((0, width)), skip_check_array=True
    )
    model.classes_ = classes[present]
    model.class_weight_ = factors[present]
    model.shape_fit_ = sum(table.survey.lengths), width

    def between(first: int, second: int) -> SoftSVM:
        signs = np.where(labels == second, 1.0, -1.0)
        weights, names = factors, np.array([False, True])
        if first != THE_REST:
            weights, names = factors * np.isin(labels, [first, second]), classes[[first, second]]
        return SoftSVM(BlockRows(table, signs, weights, loss, intercept, None, C), names)

    return [between(*sides) for sides in sides_of(present, model.multi_class == "ovr")], present


def _gather(solutions: list[Solution], present: Indices, against_rest: bool) -> Machine:
    """Combine binary solutions on Dask into a `Machine` whose per-row attributes are lazy."""
    by_pairs = len(present) > 2 and not against_rest
    first = solutions[0]._scorer
    sign = -1.0 if by_pairs else 1.0  # scikit-learn's pairs score the earlier class as positive.
    offsets = sign * np.concatenate([solution._scorer.offsets for solution in solutions])
    weights = sign * np.array([solution.w for solution in solutions])
    scorer = Scorer(first.kernel, first.centre, None, None, weights, offsets)
    intercepts = sign * np.array([solution.b for solution in solutions])
    lazy = LazyLayout(solutions, present, by_pairs)
    logistic = getattr(solutions[0].problem, "loss", None) == Logistic()
    return Machine(scorer, intercepts, by_pairs, logistic=logistic, lazy=lazy)


@dataclass(frozen=True, eq=False)
class LazyLayout:
    """The attributes of a `Machine` that have an entry for each support vector, as lazy arrays."""

    solutions: Sequence[Solution]
    present: Indices
    by_pairs: bool

    @property
    def _rows(self) -> BlockRows:
        rows = self.solutions[0].problem._blocks
        assert rows is not None
        return rows

    @cached_property
    def _alpha(self) -> Any:
        return np.stack([solution.alpha for solution in self.solutions])

    @cached_property
    def _masks(self) -> list[Any]:
        """Each class's support vectors."""
        chosen = (self._alpha != 0).any(axis=0)
        positions = self._rows.class_positions()
        return [chosen & (positions == label) for label in self.present]

    @property
    def support(self) -> Any:
        return np.concatenate([np.flatnonzero(mask) for mask in self._masks])

    @property
    def class_sizes(self) -> Any:
        return np.stack([mask.sum() for mask in self._masks])

    @property
    def support_vectors(self) -> Any:
        X = self._rows.X()
        return np.concatenate([X[mask] for mask in self._masks])

    @property
    def dual_coefficients(self) -> Any:
        firsts, seconds = np.triu_indices(len(self.present), 1)
        parts = []
        for rank, mask in enumerate(self._masks):
            own = np.flatnonzero((firsts == rank) | (seconds == rank))
            parts.append(
                (-self._alpha[own] if self.by_pairs else self._alpha).T[mask].rechunk({1: -1})
            )
        return np.concatenate(parts).T


def accuracy(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """A classifier's `score` method. Rows on Dask are scored on their workers."""
    if not checks.is_lazy(X):
        return float(ClassifierMixin.score(self, X, y, sample_weight))
    model = self._without_rows()

    def tally(rows: Any, labels: Any, weights: Any) -> Any:
        if rows.shape[0] == 0:
            return np.zeros(2)
        partitions.refuse_other_order(rows, labels, weights)
        weights = np.ones(rows.shape[0]) if weights is None else np.ravel(weights)
        return weights.sum() * np.array(
            [model.score(rows, labels, weights) if weights.any() else 0.0, 1.0]
        )

    parts = partitions.tasks(tally, partitions.aligned(X, y, sample_weight))
    right, total = partitions.total(parts, partial(np.sum, axis=0))
    if not total > 0:
        raise InputError("There is nothing to score: no row has a positive weight.")
    return float(right / total)
