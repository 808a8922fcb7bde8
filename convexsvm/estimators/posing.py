"""From an estimator's parameters to the package's problems."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexsvm.batch.batch import Batch, sides_of
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import settings
from convexsvm.estimators.settings import Classes
from convexsvm.numerics.arrays import Floats, Indices, Matrix, is_dense, with_constant
from convexsvm.problem.inputs import rows_to_score
from convexsvm.problem.kernels.functions import Kernel, Precomputed
from convexsvm.problem.objective.losses import Hinge, as_loss
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, form_of, with_feature_names


def on_all_rows(
    X: Matrix,
    labels: Indices,
    weights: Floats,
    kernel: Kernel,
    *,
    C: Any = 1.0,
    loss: Any = "hinge",
    penalty: Any = "l2",
    intercept: bool = True,
) -> HardSVM | SoftSVM:
    """A problem from which each binary problem takes its rows. Its own labels mean nothing."""
    shared = {"kernel": kernel, "penalty": penalty, "intercept": intercept}
    some_class = labels == settings.present_classes(labels, weights)[0]
    if penalty is None:
        if C != 1 and not settings.is_infinite(C):
            raise InputError("penalty=None takes no C. Leave it out.")
        return SoftSVM(X, some_class, loss=loss, sample_weight=weights, **shared)
    if settings.is_infinite(C):
        if as_loss(loss) != Hinge():
            raise InputError(f"C=inf is the hard margin, which has no loss such as {loss!r}.")
        return HardSVM(X, some_class, **shared)
    C = checks.number("C", C)
    return SoftSVM(X, some_class, C=C, loss=loss, sample_weight=weights, **shared)


def named(problem: Any, estimator: Any) -> Any:
    """The problem with the estimator's column names, unless its columns are kernel values."""
    if isinstance(problem.kernel, Precomputed):
        return problem
    return with_feature_names(problem, settings.feature_names(estimator))


@dataclass(frozen=True)
class ModelConstraints:
    """An estimator's `constraints`, as a problem takes them.

    The user's function is about the estimator's model, which is `scale` times the problem's.
    """

    function: Callable[[Any], Any]
    read: Callable[[Any], Matrix]
    """From the argument of `v.f` to rows like the estimator's."""
    scale: float = 1.0
    constant: float | None = None
    """As in `with_constant`."""

    @classmethod
    def of(
        cls, estimator: Any, X: Matrix, *, scale: float = 1.0, constant: float | None = None
    ) -> ModelConstraints | None:
        """Those of an estimator that is being fitted to X, or None if it has none."""
        function = estimator.constraints
        if function is None:
            return None
        if not callable(function):
            raise InputError("constraints must be a function, such as lambda v: [v.w >= 0].")
        read = partial(rows_to_score, expected=settings.feature_names(estimator), width=X.shape[1])
        return cls(function, read, scale, constant)

    def __call__(self, variables: Any) -> Any:
        return self.function(_ModelVariables(variables, self))


@dataclass(frozen=True)
class _ModelVariables:
    """What the user's function receives: the estimator's model, in the problem's variables."""

    _variables: Any
    _units: ModelConstraints

    def _scaled(self, expression: Any) -> Any:
        return expression if self._units.scale == 1 else self._units.scale * expression

    @property
    def w(self) -> Any:
        """A row of `coef_`."""
        w = self._variables.w
        return self._scaled(w if self._units.constant is None else w[:-1])

    @property
    def b(self) -> Any:
        """An entry of `intercept_`."""
        constant, variables = self._units.constant, self._variables
        return self._scaled(variables.b if constant is None else constant * variables.w[-1])

    def f(self, rows: Any) -> Any:
        """The scores of these rows."""
        rows = with_constant(self._units.read(rows), self._units.constant)
        return self._scaled(self._variables.f(rows))


def of_classes(whole: Problem, data: Classes, weights: Floats, *, against_rest: bool) -> Batch:
    """The binary problems between the classes that have weight."""
    sides = sides_of(settings.present_classes(data.labels, weights), against_rest)
    return Batch.of_classes(whole, data.classes, data.labels, weights, sides)


def constrained(batch: Batch, X: Matrix, constraints: ModelConstraints | None) -> Batch:
    """The batch whose every member obeys the estimator's constraints, if it has any."""
    if constraints is None:
        return batch
    matrix = None  # A problem's own kernel matrix is symmetrised, and in float64.
    if isinstance(batch.whole.kernel, Precomputed):
        matrix = X.copy() if is_dense(X) else X.toarray()
        if batch.by_pairs:
            raise InputError(
                "A pair of classes has only its own part of a kernel matrix. With constraints, "
                'use multi_class="ovr".'
            )
    if batch.by_pairs:  # SVC negates a pair's function.
        constraints = replace(constraints, scale=-1.0)
    return replace(batch, constrain=partial(_obeying, constraints, matrix, batch.nu is not None))


def _obeying(
    constraints: ModelConstraints, matrix: Floats | None, by_nu: bool, plain: Problem, rows: Indices
) -> Problem:
    """A member with constraints. `plain` is the one without, and has these rows."""
    X = plain.X if matrix is None else matrix[np.ix_(rows, rows)]
    given: dict[str, Any] = {"kernel": plain.kernel, "constraints": constraints}
    given |= {"penalty": plain.penalty, "intercept": plain.intercept}
    problem: Problem
    if isinstance(plain, SoftSVM):
        given |= {"C": plain.C if plain.lam else None, "loss": plain.loss}
        problem = SoftSVM(X, plain.y, sample_weight=plain.sample_weight, **given)
    else:
        problem = HardSVM(X, plain.y, **given)
    limits = form_of(problem).constraints
    if by_nu and limits and (limits.affine is None or limits.affine.h.any()):
        raise InputError(
            "ConvexNuSVC divides its model by the margin ρ, which keeps only piecewise-linear "
            "constraints with no constant term, such as v.w >= 0. For others, use ConvexSVC."
        )
    return with_feature_names(problem, plain.feature_names)
