"""The problems that a user states: hard and soft margins, and what all problems share.

A problem checks its input, and keeps it as the `Form` of form.py. It never changes. The functions
at the end make the related problems that paths, folds and pairs of classes need.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from convexsvm.blocks.partitions import take
from convexsvm.blocks.rows import BlockRows, read_two_classes, refuse_unsuitable
from convexsvm.display import html_facts
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Kernel, Linear, Precomputed, as_kernel
from convexsvm.kernels.semidefinite import KernelDefects, check_kernel
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense, read_only, to_dense
from convexsvm.numerics.threads import using_threads
from convexsvm.problem import checks
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.constraints import Constraints, TrainingRows, Variables, checked_data
from convexsvm.problem.form import Form, Unpenalised
from convexsvm.problem.losses import Hinge, Loss, trainable_loss
from convexsvm.problem.penalties import L2, NoPenalty, Penalty, as_penalty, is_ridge
from convexsvm.problem.points import (
    Given,
    Points,
    as_written,
    centre_exactly,
    rows_to_score,
    shifted,
    with_anchors,
)

KernelLike = Kernel | Callable[[Any, Any], Any] | str
PenaltyLike = Penalty | Callable[[Any], Any] | str | None
ConstraintFunction = Callable[[Variables], Any]

_NOT_IN_MEMORY = (
    "This needs the problem's rows in memory, and they are on Dask. If they fit, or on a "
    "sample, pose it again with dask.compute(X, y)."
)


class Reading(NamedTuple):
    """A model in its problem's own terms. The fields are those of `Solution` and its `Details`."""

    margins: Floats
    svm_type: str = "c_svc"
    rho: float | None = None
    epsilon: float | None = None
    libsvm_factor: float = 1.0


class Problem:
    """What every problem with one score shares. It keeps a copy of its data and never changes."""

    _classes: NDArray[Any] | None = None
    _blocks: BlockRows | None = None
    """The rows, if they are on Dask."""

    @cached_property
    def _form(self) -> Form:
        """The problem as the engines see it. Posing assigns it, unless the rows are on Dask."""
        raise InputError(_NOT_IN_MEMORY)

    @property
    def _header(self) -> Form:
        """A form to read the settings from, wherever the rows are."""
        return self._blocks.header if self._blocks else self._form

    def _read_rows(self, X: Any) -> Matrix:
        rows = checks.training_rows(X)
        self._feature_names = checks.column_names(X)
        self._single_precision = np.float32 in list(
            X.dtypes if hasattr(X, "columns") else [getattr(X, "dtype", None)]
        )
        written = as_written(X)
        self._given = Given(None if written is None else written.reshape(rows.shape))
        return rows

    def _read(self, X: Any, y: Any) -> tuple[Matrix, Floats]:
        rows = self._read_rows(X)
        self._classes, signs = checks.labels(y, rows.shape[0])
        return rows, signs

    def _pose(
        self,
        X: Matrix,
        y: Floats,
        costs: Floats,
        lam: float,
        kernel: KernelLike,
        loss: Loss,
        penalty: Penalty,
        intercept: bool,
        constraints: ConstraintFunction | None,
        constraint_data: Any,
        centred: bool = True,
    ) -> None:
        """Make the form. If y is longer than X, the terms go through the rows again.

        Args:
            centred: False if moving the rows would change more than b.
        """
        kernel = as_kernel(kernel)
        intercept = checks.flag("intercept", intercept)
        linear = isinstance(kernel, Linear)
        if not linear and not is_ridge(penalty):
            raise InputError(
                'Only the linear kernel has a w for this penalty. Use penalty="l2", or map the '
                "features yourself and use the linear kernel."
            )
        if isinstance(kernel, Precomputed):
            X = to_dense(X)
            self._feature_names = None
        data = checked_data(constraint_data, X.shape[0], constraints)
        limits = constraints if isinstance(constraints, Constraints) else None  # Another problem's.
        if constraints is not None and limits is None:
            read = partial(rows_to_score, expected=self._feature_names, width=X.shape[1])
            kept, shortfalls = np.flatnonzero(costs[: X.shape[0]]), partial(self._shortfalls, loss)
            training = TrainingRows(X, kept, getattr(self, "z", y), data, shortfalls)
            limits = Constraints(constraints, training, read, linear=linear, intercept=intercept)
        X, rows = with_anchors(X, limits.anchors if limits else None, kernel, len(y))

        defects = KernelDefects()
        if not linear:
            balanced = centred and intercept and limits is None  # The dual then has Σα = 0.
            defects = check_kernel(
                kernel, X, single_precision=self._single_precision, balanced=balanced
            )

        # The rows are centred where that changes nothing, or nothing but b.
        b_can_move = centred and intercept and not (limits and limits.involve_intercept)
        centre: Floats = np.zeros(X.shape[1])
        if kernel.translation_invariant or (linear and b_can_move):
            X, centre = centre_exactly(X)
        points = Points(X, centre, kernel)
        if len(rows) > X.shape[0]:
            points = points.repeated(rows)

        if anchors := len(rows) - len(y):  # They are terms of no cost.
            y, costs = np.append(y, np.ones(anchors)), np.append(costs, np.zeros(anchors))
        self._form = Form(points, y, costs, lam, intercept, loss, penalty, limits, defects)

    def _shortfalls(self, loss: Loss, scores: Any, y: Floats) -> list[Any]:
        """As in `TrainingRows`."""
        import cvxpy as cp

        return [(1.0 if loss.corner is None else loss.corner) - cp.multiply(y, scores)]

    def _reading(self, model: Classifier, margins: Floats) -> Reading:
        """What a solution reports of a model, given the margins of the training rows' terms."""
        return Reading(margins)

    @property
    def X(self) -> Matrix:
        """The rows as given, in float64. On Dask, this and all else with a row each is lazy."""
        if self._blocks:
            return self._blocks.X()
        X = self._form.X
        X = X if X.shape[0] == self.n_samples else X[: self.n_samples]
        X = shifted(X, self._form.centre)
        return read_only(X) if is_dense(X) else X.copy()

    @property
    def y(self) -> Any:
        """The labels as given."""
        return take(self.classes, (self.signs > 0).astype(np.intp))

    @property
    def signs(self) -> Floats:
        """The labels as −1 and +1."""
        if self._classes is None:
            raise AttributeError("A regression problem has no labels. Its values are z.")
        if self._blocks:
            return cast(Floats, self._blocks.signs())
        return read_only(self._form.y[self._form.training])

    @property
    def classes(self) -> NDArray[Any]:
        """The two labels in sort order. The second is +1."""
        if self._classes is None:
            raise AttributeError("A regression problem has no classes. Its values are z.")
        return read_only(self._classes)

    @property
    def feature_names(self) -> tuple[Any, ...] | None:
        """The column names, if X was a DataFrame."""
        return self._feature_names

    @property
    def n_samples(self) -> int:
        """n, the number of rows."""
        return self._blocks.n if self._blocks else self._form.n_samples

    @property
    def n_features(self) -> int:
        """d, the number of columns."""
        return self._header.d

    @property
    def kernel(self) -> Kernel:
        """The kernel, as an object."""
        return self._header.kernel

    @property
    def intercept(self) -> bool:
        """Whether there is a b. Otherwise it is 0."""
        return self._header.intercept

    @property
    def penalty(self) -> Penalty:
        """Ω, as an object."""
        return self._header.penalty

    def _settings(self) -> list[str]:
        settings = [f"{self.n_samples} × {self.n_features}", f"kernel={self.kernel}"]
        if self.penalty != L2():
            settings.append(f"penalty={self.penalty}")
        if not self.intercept:
            settings.append("intercept=False")
        if self._header.constraints is not None:
            settings.append("with constraints")
        return settings

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._settings())})"

    def _repr_html_(self) -> str:
        shape, *settings = self._settings()
        facts = [("rows × features", shape)]
        if self._classes is not None:
            sizes = self._blocks.counts if self._blocks else np.bincount(self.signs > 0)
            for sign, label, size in zip((-1, 1), self._classes.tolist(), sizes, strict=True):
                facts += [(f"class {sign:+}", f"{label} ({size:,.0f} rows)")] if size else []
        facts += [setting.partition("=")[::2] for setting in settings]
        return html_facts(type(self).__name__, facts)


class HardSVM(Problem):
    """minimise Ω(w) subject to yᵢ(w·φ(xᵢ) + b) ≥ 1.

    Args:
        X: Shape (n, d): an array, a sparse matrix or a DataFrame. With `kernel="precomputed"`,
            the kernel matrix, of shape (n, n).
        y: Shape (n,): any two labels. The larger in sort order is +1.
        kernel: A kernel object, a function of two matrices, or "precomputed".
        penalty: Ω: "l2" for ‖w‖², "l1" for ‖w‖₁, "elastic_net" or an `ElasticNet`, or a function
            from a CVXPY variable w to a convex expression.
        intercept: False fixes b at 0.
        constraints: A function that returns CVXPY constraints on `v.w`, `v.b`, the scores
            `v.f(rows)`, and the training rows' `v.scores` and slack `v.xi`. It may read their
            labels `v.y`, as ±1, and `v.data`. Only the linear kernel has `v.w`.
        constraint_data: An array or a DataFrame with an entry for each row, for `v.data`.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        kernel: KernelLike = "linear",
        penalty: PenaltyLike = "l2",
        intercept: bool = True,
        constraints: ConstraintFunction | None = None,
        constraint_data: Any = None,
    ) -> None:
        with using_threads():
            X, signs = self._read(X, y)
            costs = np.full(len(signs), np.inf)
            omega = as_penalty(penalty, X.shape[1])
            if isinstance(omega, NoPenalty):
                raise InputError('A hard margin needs a penalty to minimise, such as "l2" or "l1".')
            self._pose(
                X,
                signs,
                costs,
                1.0,
                kernel,
                Hinge(),
                omega,
                intercept,
                constraints,
                constraint_data,
            )


class Penalised(Problem):
    """A problem that minimises a mean loss plus λΩ(w)."""

    _weights: Floats
    _C: float

    def _read_strength(
        self, penalty: PenaltyLike, lam: float | None, C: float | None, weights: Any, d: int
    ) -> tuple[Penalty, float]:
        """Ω and λ, once the weights have been read. `weights` is as the user gave them."""
        written = as_written(weights)
        self._given = Given(self._given.X, None if written is None else written.ravel(), lam, C)
        omega = as_penalty(penalty, d)
        lam, self._C = checks.strengths(_strength(omega, lam, C), C, self._weights, omega.factor)
        return omega, lam

    @property
    def lam(self) -> float:
        """λ, which is 0 with no penalty."""
        return 0.0 if isinstance(self.penalty, NoPenalty) else self._header.lam

    @property
    def C(self) -> float:
        """C, which is infinite with no penalty."""
        return self._C if self.lam else np.inf

    @property
    def sample_weight(self) -> Floats:
        """The weights sᵢ, which are 1 unless they were given."""
        return self._blocks.sample_weight() if self._blocks else read_only(self._weights)

    def _unpenalised(self) -> Unpenalised | None:
        """Those of the form, if it has any whose costs depend on C and on the weights."""
        return None

    def _strengths(self) -> list[str]:
        return [f"lam={self.lam:.6g}", f"C={self.C:.6g}"]


class SoftSVM(Penalised):
    """minimise (1/S)·Σ sᵢ·ℓ(yᵢ(w·φ(xᵢ) + b)) + λΩ(w), where S = Σsᵢ.

    Args:
        lam: λ. Give either this or C.
        C: LIBSVM's C, which is 1/(2λS) for the "l2" penalty and 1/(λS) for others.
        loss: ℓ: a `Loss`, or "hinge", "squared_hinge", "logistic", "exponential", "squared",
            "t_margin" or "perceptron".
        penalty: As for `HardSVM`, or None, which takes neither lam nor C.
        sample_weight: Shape (n,): the weights sᵢ ≥ 0. A weight of 2 counts a row twice.

    The other arguments are those of `HardSVM`. X, y and the weights may be on Dask.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        C: float | None = None,
        kernel: KernelLike = "linear",
        loss: Loss | str = "hinge",
        penalty: PenaltyLike = "l2",
        intercept: bool = True,
        sample_weight: Any = None,
        constraints: ConstraintFunction | None = None,
        constraint_data: Any = None,
    ) -> None:
        if isinstance(C, float) and np.inf == C:
            raise InputError("C must be finite. For a hard margin, use HardSVM.")
        if checks.is_lazy(X):
            ell = trainable_loss(loss)
            intercept = checks.flag("intercept", intercept)
            refuse_unsuitable(as_kernel(kernel), ell, as_penalty(penalty, 1), constraints)
            checked_data(constraint_data, 0, None)
            X, y = read_two_classes(X, y, sample_weight, ell, intercept, lam, C)
        if isinstance(X, BlockRows):  # They hold every setting, and y names their two classes.
            self._blocks = X
            self._C = float(X.header.costs[0])
            self._classes = y
            self._feature_names = X.table.feature_names
            return
        with using_threads():
            X, signs = self._read(X, y)
            self._weights = checks.weights(sample_weight, signs, self.classes)
            ell = trainable_loss(loss)
            omega, lam = self._read_strength(penalty, lam, C, sample_weight, X.shape[1])
            costs = self._C * self._weights
            self._pose(
                X, signs, costs, lam, kernel, ell, omega, intercept, constraints, constraint_data
            )

    @property
    def loss(self) -> Loss:
        """ℓ, as an object."""
        return self._header.loss

    def _settings(self) -> list[str]:
        return [*super()._settings(), f"loss={self.loss}", *self._strengths()]


def _strength(penalty: Penalty, lam: float | None, C: float | None) -> float | None:
    """λ as given. With no penalty any λ makes the same problem, so it is 1."""
    if not isinstance(penalty, NoPenalty):
        return lam
    if lam is not None or C is not None:
        raise InputError("penalty=None takes neither lam nor C.")
    return 1.0


AnyProblem = TypeVar("AnyProblem", bound=Problem)
AnyPenalised = TypeVar("AnyPenalised", bound=Penalised)


# What follows is the rest of the package's way into a problem. None of it is exported.


def checked_problem(problem: object) -> Problem:
    """Check that a user's argument is a problem with one score, whose rows are in memory."""
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a HardSVM, a SoftSVM or a problem like them, not {type(problem).__name__}."
        )
    if problem._blocks:
        raise InputError(_NOT_IN_MEMORY)
    return problem


def margin_form_of(problem: object, what: str, *, anchors: bool = True) -> Form:
    """The form of a hard or a soft margin, for a tool (`what`) that takes no other problem.

    Args:
        anchors: Whether the tool takes constraints on a kernel's scores.
    """
    if not isinstance(problem, HardSVM | SoftSVM):
        raise InputError(f"{what} takes a HardSVM or a SoftSVM, not {type(problem).__name__}.")
    form = problem._form
    if form.n_anchors and not anchors:
        raise InputError(f"{what} takes constraints on v.f only with the linear kernel.")
    return form


def refuse_conditional_kernel(form: Form, what: str) -> None:
    """For a tool (`what`) that needs the kernel matrix itself to be semidefinite."""
    if form.defects.conditional:
        raise InputError(
            f"{what} needs a positive semidefinite kernel, and this one is so only where Σα = 0. "
            "Use k(a, b) − k(a, r) − k(r, b) + k(r, r) for any row r, which has the same optimum."
        )


class _HasColumns(Protocol):
    _feature_names: tuple[Any, ...] | None


_Named = TypeVar("_Named", bound=_HasColumns)


def with_feature_names(problem: _Named, names: tuple[Any, ...] | None) -> _Named:
    """A problem of any kind, with these names for its columns."""
    if names == problem._feature_names:
        return problem
    other = copy.copy(problem)
    other._feature_names = names
    return other


def on_points(problem: AnyProblem, points: Points) -> AnyProblem:
    """The problem on a copy of its own `Points`."""
    other = copy.copy(problem)
    other._form = replace(problem._form, points=points)
    return other


def restated(
    problem: AnyPenalised,
    *,
    lam: float | None = None,
    C: float | None = None,
    weights: Floats | None = None,
) -> AnyPenalised:
    """The problem at another strength, or with other weights. The two share their rows."""
    other = copy.copy(problem)
    other._given = replace(problem._given, lam=lam, C=C)
    if weights is not None:
        other._weights = weights
        other._given = replace(other._given, sample_weight=None)
    lam = _strength(problem.penalty, lam, C)
    lam, other._C = checks.strengths(lam, C, other._weights, problem.penalty.factor)
    form = problem._form
    costs = np.tile(other._C * other._weights, form.terms_per_row)
    costs = np.append(costs, np.zeros(form.n_anchors))
    other._form = replace(form, costs=costs, lam=lam, unpenalised=other._unpenalised())
    return other


def relabelled(problem: AnyProblem, positive: Mask, classes: NDArray[Any]) -> AnyProblem:
    """A hard or a soft margin with other labels. The two share their rows."""
    assert problem._form.plain_margins  # A level's coefficients would be the old labels.
    other = copy.copy(problem)
    other._classes = classes
    y = np.append(np.where(positive, 1.0, -1.0), np.ones(problem._form.n_anchors))
    other._form = replace(problem._form, y=y)
    return other


def on_rows(problem: AnyProblem, rows: Indices, columns: Indices | None = None) -> AnyProblem:
    """The problem on some of its rows and columns, at the same C."""
    whole = problem._form
    other = copy.copy(problem)
    written = None
    if columns is not None:
        other._feature_names = None
    elif problem._given.X is not None:
        precomputed = isinstance(whole.kernel, Precomputed)
        written = problem._given.X[np.ix_(rows, rows) if precomputed else rows]
    other._given = Given(written)

    if whole.n_anchors and isinstance(whole.kernel, Precomputed):
        raise InputError("With a precomputed kernel, constraints need all the training rows.")
    terms = np.append(rows, np.arange(whole.n)[whole.anchors])
    costs = whole.costs[terms]
    lam = whole.lam
    if isinstance(other, SoftSVM):
        other._weights = other._weights[rows]
        if other.lam:
            lam = 1 / (whole.penalty.factor * other._C * checks.total_weight(other._weights))
            other._given = Given(written, C=problem._given.C or other._C)
        else:  # With no penalty, the costs only turn the sum into a mean.
            costs = other._weights / (whole.penalty.factor * checks.total_weight(other._weights))
    other._form = replace(whole.take(terms, columns), costs=costs, lam=lam)
    return other
