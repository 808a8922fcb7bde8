"""`Softmax` and `CrammerSinger` as the user states them, and as their engines see them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate, without_bounds
from convexsvm.engines.base import ProgramReport
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix, read_only, row_maxima, slices
from convexsvm.numerics.products import times_columns, weighted_sums
from convexsvm.problem import checks
from convexsvm.problem.checks import as_distributions, smoothed
from convexsvm.problem.points import centre_exactly

_MOST_TARGETS = 2e8  # Rows times classes. With more, y is probably not a set of labels.

# What each solver holds at once: copies of Θ, and arrays with a number for each row and class.
# Softmax in the span of the rows holds 1 and up to 18.
_COPIES = {"newton": (12, 14), "coordinate": (1, 9)}
ALWAYS_ALLOWED = 5e6  # Bytes of workspace that no budget covers.

# Tuning: the entries that are worked on at once.
_GROUP_ENTRIES = 2**18  # Of Θ.
CACHED_ENTRIES = 2**15  # Of an array that has many temporaries, which then stay in cache.


def log_probabilities(scores: Floats, temperature: float, power: float | None) -> Floats:
    """log F for each row of scores, by softmax or, if there is a power, by the power map."""
    if power is None:
        logits = scores / temperature
    else:
        logits = power * np.log(np.maximum(np.abs(scores), 1e-300))
    rows = np.arange(len(logits))
    top = logits.argmax(axis=1)
    logits = logits - logits[rows, top, None]
    others = np.exp(logits)
    others[rows, top] = 0.0  # So that a probability near 1 keeps its distance from 1.
    return np.asarray(logits - np.log1p(others.sum(axis=1, keepdims=True)))


@dataclass(frozen=True, eq=False)
class MulticlassForm:
    """minimise Σπᵢ·loss(Wxᵢ + b, qᵢ) + λ‖W‖². Θ is Wᵀ, with b as a last row.

    Attributes:
        X: The rows, less `centre`.
        targets: Shape (n, J): each row's label qᵢ, as a distribution over the classes.
        shares: Each row's share of the total weight, πᵢ = sᵢ/S.
    """

    X: Matrix
    centre: Floats
    targets: Floats
    shares: Floats
    lam: float
    intercept: bool

    @property
    def convex(self) -> bool:
        """Whether the problem is convex, and so has a certificate."""
        return True

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of Θ: (d + 1, J)."""
        return self.X.shape[1] + 1, self.targets.shape[1]

    @property
    def costs(self) -> Floats:
        """Each row's cost cᵢ = Csᵢ, which is πᵢ/2λ."""
        return self.shares / (2 * self.lam)

    def residuals_of(self, alpha: Floats) -> Floats:
        """αᵢ/cᵢ for each row, or 0 where the cost is."""
        return np.asarray(alpha / np.where(self.shares > 0, self.costs, np.inf)[:, None])

    def scores(self, theta: Floats) -> Floats:
        """Shape (n, J): Wxᵢ + b for each row."""
        return np.asarray(times_columns(self.X, theta[:-1]) + theta[-1])

    def row_sum(self, values: Floats) -> Floats:
        """Σ shares[i]·(xᵢ, 1)·values[i]ᵀ, where the last row is 0 if there is no intercept."""
        values = self.shares[:, None] * values
        last_row = values.sum(axis=0) if self.intercept else np.zeros(values.shape[1])
        return np.vstack([weighted_sums(self.X, values), last_row])

    def penalty(self, theta: Floats) -> float:
        """λ‖W‖²."""
        return self.lam * float(np.vdot(theta[:-1], theta[:-1]))

    def gradient(self, theta: Floats, residuals: Floats) -> Floats:
        """The objective's gradient in Θ, given minus the losses' gradients in the scores."""
        gradient = -self.row_sum(residuals)
        gradient[:-1] += 2 * self.lam * theta[:-1]
        return gradient

    def gap_at(self, theta: Floats, residuals: Floats) -> float:
        """λ‖W − V‖², where V is the W that these residuals imply. It ignores rounding."""
        return self.penalty(self.gradient(theta, residuals)) / (2 * self.lam) ** 2

    def mean_loss(self, scores: Floats) -> float:
        """Σπᵢ·lossᵢ at these scores, in plain floats."""
        raise NotImplementedError

    def objective(self, theta: Floats) -> float:
        """The mean loss plus the penalty, in plain floats."""
        return self.mean_loss(self.scores(theta)) + self.penalty(theta)

    def memory(self, solver: str) -> float:
        """The bytes that a native solver needs, before any preconditioner."""
        (size, classes), (thetas, arrays) = self.shape, _COPIES[solver]
        return 8.0 * classes * (thetas * size + arrays * len(self.shares))

    def fits(self, solver: str, budget: float) -> bool:
        """Whether a native solver can keep to so many bytes."""
        return self.memory(solver) <= max(budget, ALWAYS_ALLOWED)

    def class_groups(self) -> list[slice]:
        """Ranges of classes, each of which has a few megabytes of weights at most."""
        size, classes = self.shape
        return list(slices(classes, max(_GROUP_ENTRIES // size, 1)))

    def row_groups(self) -> list[slice]:
        """Ranges of rows, whose scores are few enough to stay in the processor's cache."""
        n, classes = self.targets.shape
        return list(slices(n, 1 + CACHED_ENTRIES // classes))

    @property
    def weighted_rows(self) -> Indices | slice:
        """An index for the rows whose weight is not 0. If that is all of them, it copies none."""
        return slice(None) if self.shares.all() else np.flatnonzero(self.shares)

    def weighted_only(self) -> Self:
        """The same problem without the rows of weight 0, which have no term whatever they hold."""
        if self.shares.all():
            return self
        rows = self.weighted_rows
        return replace(self, X=self.X[rows], targets=self.targets[rows], shares=self.shares[rows])


@dataclass(frozen=True, eq=False)
class CrammerSingerForm(MulticlassForm):
    """The loss is the largest violation. Each qᵢ is 1 at the label and 0 elsewhere."""

    def violations(self, scores: Floats) -> Floats:
        """Shape (n, J): vᵢⱼ = [j ≠ yᵢ] + fⱼ(xᵢ) − f_yᵢ(xᵢ), which is 0 at the label."""
        return np.asarray((scores - self.at_labels(scores)) + (1 - self.targets))

    def mean_loss(self, scores: Floats) -> float:
        return float(self.shares @ row_maxima(self.violations(scores)))

    def resolution(self, theta: Floats) -> Floats:
        """Shape (n,): how far the rounding of Θ's entries can move each row's violations."""
        of_groups = (row_maxima(np.abs(theta[:, group])) for group in self.class_groups())
        largest = reduce(np.maximum, of_groups)
        return np.asarray(EPS * (abs(self.X) @ largest[:-1] + largest[-1] + 1))

    def at_labels(self, values: Floats) -> Floats:
        """Shape (n, 1): each row's entry in the column of its label."""
        return values[np.arange(len(values)), self.labels, None]

    @cached_property
    def labels(self) -> Indices:
        """The column of each row's label."""
        return np.asarray(self.targets.argmax(axis=1))


@dataclass(frozen=True, eq=False)
class SoftmaxForm(MulticlassForm):
    """The loss is a divergence between qᵢ and the probabilities F(xᵢ)."""

    temperature: float
    entropy_weight: float
    divergence: str
    power: float | None

    @property
    def convex(self) -> bool:
        """Whether this is the convex problem, and none of the variants."""
        return self.entropy_weight == 0 and self.divergence == "kl" and self.power is None

    @property
    def uniform(self) -> bool:
        """Whether every label that has weight is uniform, so that Θ = 0 has no loss at all."""
        return not ((self.targets != self.targets[:, :1]).any(axis=1) & (self.shares > 0)).any()

    def log_probabilities(self, scores: Floats) -> Floats:
        """log F for each row of scores."""
        return log_probabilities(scores, self.temperature, self.power)

    def residuals(self, log_probabilities: Floats) -> Floats:
        """q − F, with no cancellation where both are near 1."""
        residuals = self.targets - np.exp(log_probabilities)
        near_one = np.nonzero(log_probabilities > -0.5)
        residuals[near_one] = (self.targets[near_one] - 1) - np.expm1(log_probabilities[near_one])
        return np.asarray(residuals)

    def divergences(self, log_probabilities: Floats) -> Floats:
        """KL(qᵢ‖F(xᵢ)) for each row."""
        logs = np.log(np.where(self.targets > 0, self.targets, 1.0))
        return np.asarray(np.einsum("ij,ij->i", self.targets, logs - log_probabilities))

    def mean_loss(self, scores: Floats) -> float:
        return float(self.shares @ self.divergences(self.log_probabilities(scores)))


@dataclass(frozen=True, eq=False)
class Point:
    """A point on a form's centred rows. It is both an engine's start and its answer.

    Attributes:
        theta: Θ.
        residuals: q − p, or None if there is no dual point.
        status: The engine's own opinion. It can never make a solution "optimal".
        program: CVXPY's report, if the engine ran a program.
        certificate: It proves nothing until the point has been judged.
    """

    theta: Floats
    residuals: Floats | None = None
    status: str = "stopped"
    program: ProgramReport | None = None
    certificate: Certificate = field(default_factory=lambda: without_bounds(math.inf))


class MulticlassProblem:
    """What `Softmax` and `CrammerSinger` share: the rows, their weights and the strength."""

    _classes: NDArray[Any]
    _feature_names: tuple[Any, ...] | None
    _form: MulticlassForm

    def _common_fields(
        self,
        rows: Matrix,
        targets: Floats,
        sample_weight: Any,
        lam: float | None,
        C: float | None,
        intercept: bool,
        *,
        may_centre: bool = True,
    ) -> tuple[Matrix, Floats, Floats, Floats, float, bool]:
        """Check the remaining arguments, and return the fields of a `MulticlassForm`."""
        n, d = rows.shape
        intercept = checks.flag("intercept", intercept)
        weights = (
            np.ones(n) if sample_weight is None else checks.nonnegative_weights(sample_weight, n)
        )
        weightless = self._classes[weights @ targets == 0].tolist()
        if weightless:
            raise InputError(f"Class {weightless[0]!r} has no weight in any row.")
        self._weights = weights
        self._given_C = C is not None
        lam, self._C = checks.strengths(lam, C, weights, 2.0)
        centre: Floats = np.zeros(d)
        if intercept and may_centre:
            rows, centre = centre_exactly(rows)
        return rows, centre, targets, weights / checks.total_weight(weights), lam, intercept

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of the rows of W."""
        return read_only(self._classes)

    @property
    def feature_names(self) -> tuple[Any, ...] | None:
        """The column names, if X was a DataFrame."""
        return self._feature_names

    @property
    def n_samples(self) -> int:
        """n, the number of rows."""
        return len(self._form.shares)

    @property
    def n_features(self) -> int:
        """d, the number of columns."""
        return self._form.shape[0] - 1

    @property
    def lam(self) -> float:
        """λ."""
        return self._form.lam

    @property
    def C(self) -> float:
        """C, which is 1/(2λS)."""
        return self._C

    def __repr__(self) -> str:
        shape = f"{self.n_samples} × {self.n_features}"
        return f"{type(self).__name__}({shape}, {len(self._classes)} classes, lam={self.lam:.6g})"


class CrammerSinger(MulticlassProblem):
    """minimise (1/S)·Σ sᵢ·maxⱼ([j ≠ yᵢ] + fⱼ(xᵢ) − f_yᵢ(xᵢ)) + λ‖W‖², where f(x) = Wx + b.

    It is the SVM for several classes in one problem: each row's own class should score at least 1
    more than every other. It has no kernels, constraints or other penalties. With two classes,
    W₁ − W₀ is the w of a `SoftSVM` at twice the C. `LinearSVC` penalises its intercept, so its
    model is the same only if neither has one.

    `solve` chooses solver="coordinate" for large sparse data, and otherwise "newton". The last
    digits come slowly on text with a hundred classes, so give that a looser `tol` or a
    `time_limit`. If the classes overlap and C‖x‖² exceeds about 10¹³, the status may be
    "inaccurate".

    Args:
        X: Shape (n, d): an array, a sparse matrix or a DataFrame.
        y: Shape (n,): labels of two or more classes.
        lam: λ, in place of C.
        C: The C of `LinearSVC(multi_class="crammer_singer")`, which is 1/(2λS). It is 1 unless
            it or λ is given.
        intercept: False fixes b at 0. Otherwise b is free, and has no penalty.
        sample_weight: Shape (n,): the weights sᵢ ≥ 0, whose sum is S.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        C: float | None = None,
        intercept: bool = True,
        sample_weight: Any = None,
    ) -> None:
        rows, self._feature_names = checks.training_rows(X), checks.column_names(X)
        self._classes, targets = _one_hot(y, rows.shape[0])
        C = 1.0 if lam is None and C is None else C
        fields = self._common_fields(rows, targets, sample_weight, lam, C, intercept)
        self._form = CrammerSingerForm(*fields)


class Softmax(MulticlassProblem):
    """minimise (1/S)·Σ sᵢ·KL(qᵢ‖F(xᵢ)) + λ‖W‖², where F(x) = softmax((Wx + b)/T).

    With two classes, the model is that of the logistic loss at the strength λT²/2. The last three
    arguments give variants that are not convex. Those have no certificate and no CVXPY program, and
    L-BFGS starts on them from the convex solution or from `warm_start`.

    Args:
        X: Shape (n, d): an array, a sparse matrix or a DataFrame.
        y: Shape (n,): labels of two or more classes. Or shape (n, J): a distribution qᵢ in each
            row, whose classes are a DataFrame's columns or else 0 to J − 1.
        lam: λ. Give either this or C.
        C: The C of scikit-learn's multinomial `LogisticRegression`, which is 1/(2λS).
        temperature: T.
        smoothing: ε, the probability that each wrong class is given. It is at most 1/(J − 1).
        intercept: False fixes b at 0.
        sample_weight: Shape (n,): the weights sᵢ ≥ 0.
        entropy_weight: μ, to subtract μ·entropy(F(xᵢ)) from each row's loss.
        divergence: "l1" or "l2" for ‖q − F‖ in that norm, in place of "kl".
        power: p, for |zⱼ|ᵖ/Σₖ|zₖ|ᵖ in place of softmax. That map ignores the scale of (W, b), so
            the mean of b is fixed at 1 to give the penalty a meaning.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        C: float | None = None,
        temperature: float = 1.0,
        smoothing: float = 0.0,
        intercept: bool = True,
        sample_weight: Any = None,
        entropy_weight: float = 0.0,
        divergence: str = "kl",
        power: float | None = None,
    ) -> None:
        rows, self._feature_names = checks.training_rows(X), checks.column_names(X)
        self._classes, targets = _targets(y, rows.shape[0])
        targets = smoothed(targets, smoothing)
        fields = self._common_fields(
            rows, targets, sample_weight, lam, C, intercept, may_centre=power is None
        )
        temperature = checks.scale("temperature", temperature)
        entropy_weight = checks.number("entropy_weight", entropy_weight, positive=False)
        if entropy_weight < 0:
            raise InputError(f"entropy_weight must not be negative, but it is {entropy_weight}.")
        if divergence not in ("kl", "l1", "l2"):
            raise InputError(f'divergence must be "kl", "l1" or "l2", not {divergence!r}.')
        power = None if power is None else checks.number("power", power)
        if power is not None and (temperature != 1 or not intercept):
            raise InputError("The power map has no temperature, and needs an intercept.")
        self._form = SoftmaxForm(*fields, temperature, entropy_weight, divergence, power)

    @property
    def targets(self) -> Floats:
        """Shape (n, J): the labels as distributions, after smoothing.

        Where a row's floats do not sum to 1 exactly, the label is the row divided by their sum.
        """
        return read_only(self._form.targets)

    @property
    def convex(self) -> bool:
        """Whether this is the convex problem, which has a certificate."""
        return self._form.convex


def _targets(y: Any, n: int) -> tuple[NDArray[Any], Floats]:
    """The classes, and y as a distribution over them for each row."""
    y = y.toarray() if hasattr(y, "toarray") else y
    shape = checks.array(y, "y").shape
    if len(shape) == 2 and shape[1] > 1:
        if shape[0] != n:
            raise InputError(f"The lengths differ: X has {n} rows, but y has {shape[0]}.")
        return np.array(checks.column_names(y) or range(shape[1])), as_distributions(y, "y")
    return _one_hot(y, n)


def _one_hot(y: Any, n: int) -> tuple[NDArray[Any], Floats]:
    """The classes of these labels, and for each row a 1 in the column of its own."""
    classes = checks.classes_of(y, n)
    if len(classes) < 2:
        label = classes.tolist()[0]
        raise InputError(f"y must have at least two classes, but it has only one: {label!r}.")
    if n * len(classes) > _MOST_TARGETS:
        raise InputError(f"y has {len(classes)} classes in {n} rows. Is it a continuous quantity?")
    one_hot = checks.class_positions(y, classes, n)[:, None] == np.arange(len(classes))
    return classes, one_hot.astype(np.float64)
