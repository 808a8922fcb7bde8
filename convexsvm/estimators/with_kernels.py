"""The counterparts of LIBSVM's classes: `SVC`, `NuSVC`, `SVR`, `NuSVR` and `OneClassSVM`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin

from convexsvm.errors import InputError
from convexsvm.estimators import inputs, on_blocks, posing
from convexsvm.estimators.base import BaseSVM
from convexsvm.estimators.inputs import Training
from convexsvm.kernels.functions import Linear, Precomputed
from convexsvm.multiclass import voting
from convexsvm.numerics.arrays import Floats, Indices, Matrix, read_only
from convexsvm.pipeline.batch import THE_REST, Batch, sides_of
from convexsvm.pipeline.batch_solutions import Solutions
from convexsvm.pipeline.solution import zero_on_the_boundary
from convexsvm.problem import checks
from convexsvm.problem.family import OneClass
from convexsvm.problem.points import shifted
from convexsvm.problem.svm import SoftSVM

_SURELY_BELOW = 1 - 1e-6  # A ν this far below its rounded limit needs no exact test.


@dataclass(kw_only=True, eq=False, repr=False)
class KernelSVM(BaseSVM):
    """What the counterparts of LIBSVM's classes share: a kernel, and support vectors."""

    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200

    class_weight_: Floats = field(init=False)
    gamma_: float | None = field(init=False)
    shape_fit_: tuple[int, ...] = field(init=False)

    def _limits(self, data: Any) -> tuple[int | None, float]:
        if self.shrinking not in (False, True):
            raise InputError(f"shrinking must be True or False, not {self.shrinking!r}.")
        max_iter, usual = super()._limits(data)
        cache = checks.number("cache_size", self.cache_size)
        stores_no_kernel = data is None or type(data.kernel) is Linear
        return max_iter, max(cache, usual) if stores_no_kernel else cache

    def _adopt(self, solved: Solutions, data: Training) -> None:
        super()._adopt(solved, data)
        if data.factors is not None:
            self.class_weight_ = data.factors[solved.batch.present]
        self.gamma_, self.shape_fit_, self._objects = data.gamma, data.X.shape, data.objects
        if data.objects:
            self.shape_fit_ = getattr(data.objects.rows, "shape", data.X.shape[:1])
            del self.n_features_in_

    @property
    def coef_(self) -> Matrix:
        """Each problem's w as a row, for the linear kernel."""
        if self._scorer.landmarks is not None:
            raise AttributeError("coef_ is only available with the linear kernel.")
        return self._like_the_rows(self._scorer.coefficients)

    @property
    def intercept_(self) -> Floats:
        """Each problem's b."""
        return read_only(self._machine.intercepts)

    @property
    def support_(self) -> Any:
        """The support vectors' row numbers. A classifier's go class by class."""
        return self._machine.per_row("support").astype(np.int32)

    @property
    def n_support_(self) -> Any:
        """How many support vectors there are, in each class if there are classes."""
        return self._machine.per_row("class_sizes").astype(np.int32)

    @property
    def support_vectors_(self) -> Matrix:
        """The rows that `support_` names. It is empty for a precomputed kernel."""
        scorer = self._machine.functions
        if isinstance(scorer.kernel, Precomputed):
            return np.empty((0, 0))
        if scorer.landmarks is not None:  # The rows that constraints score come after these.
            rows = scorer.landmarks[: len(self._machine.per_row("support"))]
        elif self._solved is not None:
            rows = self._solved.batch.form.X[self._machine.per_row("support")]
        else:
            return self._machine.per_row("support_vectors")
        return self._like_the_rows(shifted(rows, scorer.centre))

    @property
    def dual_coef_(self) -> Matrix:
        """Signed α, in scikit-learn's layout. One-against-rest has a row for each class."""
        return self._like_the_rows(self._machine.per_row("dual_coefficients"))


@dataclass(kw_only=True, eq=False, repr=False)
class KernelClassifier(ClassifierMixin, KernelSVM):  # type: ignore[misc]
    """What the counterparts of SVC and NuSVC share: the choice among several classes."""

    probability: bool = False
    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    multi_class: str = "ovo"
    n_jobs: int | None = None

    score = on_blocks.accuracy

    def _limits(self, data: Any) -> tuple[int | None, float]:
        inputs.check_seed(self.random_state)
        self._wants_pairs()
        return super()._limits(data)

    def _wants_pairs(self) -> bool:
        """Whether `decision_function` has a column for each pair. It may be set after the fit."""
        shape = inputs.choice("decision_function_shape", self.decision_function_shape, "ovr", "ovo")
        if checks.flag("break_ties", self.break_ties) and shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        if inputs.choice("multi_class", self.multi_class, "ovo", "ovr") == "ovr" and shape == "ovo":
            raise InputError("multi_class='ovr' has no pairs for decision_function_shape='ovo'.")
        return shape == "ovo"

    def _decisions(self, scores: Floats) -> Any:
        if scores.shape[1] == 1 or self._wants_pairs():
            return super()._decisions(scores)
        return self._machine.by_class(len(self.classes_), scores)

    def _predictions(self, scores: Floats) -> Any:
        self._wants_pairs()
        machine, n_classes = self._machine, len(self.classes_)
        if scores.shape[1] == 1:  # Unlike LinearSVC, SVC gives a score of 0 to the second class.
            return self.classes_[(scores[:, 0] >= 0).astype(np.intp)]
        if machine.votes_plainly and not self.break_ties:
            return self.classes_[voting.votes(scores > 0, n_classes).argmax(axis=1)]
        return self.classes_[machine.by_class(n_classes, scores).argmax(axis=1)]


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVC(KernelClassifier):
    """scikit-learn's `SVC`, with the exact optimum of each binary problem and its proof.

    A column of dates or durations is read as a count of its unit, such as microseconds since 1970,
    so scale it. Prediction converts to the unit of the fit.

    Args:
        C: As in SVC. `inf` is the hard margin.
        kernel: "rbf", "linear", "poly", "laplacian", "precomputed", a kernel object or a function.
            A function receives rows that are strings or other objects as they are. `kernel__gamma`
            reaches into an object, as `penalty__l1_ratio` does.
        degree: Of the "poly" kernel.
        gamma: A number, "scale" or "auto". "scale" counts each row by its `sample_weight`.
        coef0: Of the "poly" kernel.
        shrinking: Accepted for SVC's sake. It cannot change an exact answer.
        probability: Calibrate the scores by five-fold cross-validation, for `predict_proba`.
            `loss="logistic"` gives probabilities without that.
        tol: The relative duality gap at which a solution is "optimal".
        cache_size: Megabytes for kernel values, in each problem that is being solved.
        class_weight: A dict, or "balanced", which counts each row by its `sample_weight`.
        verbose: Show progress on standard error.
        max_iter: The most iterations for each binary problem, or -1 for no limit.
        decision_function_shape: "ovr" for a column per class, or "ovo" for one per pair.
        break_ties: Break a tied vote by the summed scores.
        random_state: If given, it shuffles the folds of `probability`. Nothing else is random.
        loss: As in `SoftSVM`.
        penalty: As in `SoftSVM`. All but "l2" need the linear kernel.
        fit_intercept: False fixes b at 0.
        multi_class: "ovo" for one class against one, or "ovr" for one against the rest.
        constraints: A function that returns CVXPY constraints on `v.w`, `v.b`, `v.f(rows)`,
            `v.scores` and `v.xi`, as in `SoftSVM`. Each binary problem obeys them. The rows that
            they score can carry weight beyond `dual_coef_`, which then no longer gives the scores.
        form: As in `solve`.
        solver: As in `solve`.
        time_limit: Seconds for the whole fit.
        warm_start: Start from the last fit, if it had the same rows, or if rows were appended.
        n_jobs: How many joblib workers solve the binary problems. The default uses the threads
            that BLAS is allowed.

    Attributes:
        status_: "optimal" if every binary problem is, and otherwise the first other status.
        solutions_: The `Solution` of each binary problem, in the order of `intercept_`. A pair's
            covers its two classes' rows, in their order. Its positive class is the later one, so
            with three classes or more its α, w and b are the negatives of SVC's.
        classes_: Those that have weight.
        gamma_: The number that `gamma` stood for, or None if the kernel took none from it.
    """

    C: float = 1.0
    loss: Any = "hinge"
    penalty: Any = "l2"
    fit_intercept: bool = True

    def _pose(self, data: Training) -> Batch:
        return posing.binary_problems(self, data, C=self.C, loss=self.loss, penalty=self.penalty)

    def _fit(self, *given: Any) -> list[str | None]:
        return on_blocks.fit(self, *given) if checks.is_lazy(given[0]) else super()._fit(*given)


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexNuSVC(KernelClassifier):
    """scikit-learn's `NuSVC`, with the exact optimum of each binary problem and its proof.

    Args:
        nu: In each binary problem, at most this share of the weight is inside the margin or beyond
            it, and at least this share is on support vectors.
        class_weight: A dict, or "balanced". It multiplies `sample_weight`, whereas NuSVC ignores
            it.
        constraints: As in `ConvexSVC`, but with no constant term, so that they survive the division
            by ρ.

    The other parameters and attributes are those of `ConvexSVC`. Each of `solutions_` solves a
    `NuSVM`, and this model has its w and b divided by its `rho`.
    """

    _svm_type = "nu_svc"

    nu: float = 0.5

    def _pose(self, data: Training) -> Batch:
        return posing.binary_problems(self, data, nu=self._checked_nu(data))

    def _scales(self, solved: Solutions) -> Floats:
        rho = solved.rho  # A solve that a limit has stopped may have no margin yet.
        return 1 / np.where(rho > 0, rho, 1.0)

    def _read(self, X: Any, *given: Any) -> Training:
        if inputs.is_function(self.kernel) and not inputs.holds_numbers(X):
            # Reading objects computes their kernel matrix, so ν is checked on the labels first.
            self._checked_nu(super()._read(np.zeros((inputs.count_objects(X), 1)), *given))
        return super()._read(X, *given)

    def _checked_nu(self, data: Training) -> float:
        """ν, once it is seen to suit the most uneven binary problem, which allows the least."""
        nu, weights = checks.share("nu", self.nu), data.costs
        totals = np.bincount(data.y, weights)
        sides = sides_of(inputs.present_classes(data.y, weights), self.multi_class == "ovr")
        positive = totals[sides[:, 1]]
        negative = totals.sum() - positive if sides[0, 0] == THE_REST else totals[sides[:, 0]]
        shares = np.minimum(positive, negative) / (positive + negative)
        if nu >= _SURELY_BELOW * 2 * shares.min():
            # Posing would test a user's kernel, so the problem that is refused has no features.
            blank = SoftSVM(np.zeros(len(weights)), data.y == sides[0, 1], C=1)
            assert data.classes is not None
            batch = Batch.of_classes(blank, data.classes, data.y, weights, sides)
            replace(batch, nu=nu).problem(int(shares.argmin()))
        return nu


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVR(RegressorMixin, KernelSVM):  # type: ignore[misc]
    """scikit-learn's `SVR`, with the exact optimum and its proof.

    Args:
        C: As in SVR.
        epsilon: The half-width of the tube in which a row has no loss.

    The other parameters, `status_` and `gamma_` are those of `ConvexSVC`. `solutions_` holds the
    solution of one `RegressionSVM`.
    """

    _svm_type = "epsilon_svr"

    epsilon: float = 0.1
    C: float = 1.0

    def _pose(self, data: Training) -> Batch:
        epsilon = checks.number("epsilon", self.epsilon, positive=False)
        return posing.regression(self, data, epsilon=epsilon)


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexNuSVR(RegressorMixin, KernelSVM):  # type: ignore[misc]
    """scikit-learn's `NuSVR`, with the exact optimum and its proof.

    Args:
        nu: At most this share of the rows lies outside the tube, whose half-width the fit finds.
            That is `solutions_[0].epsilon`.

    The rest is as in `ConvexSVR`.
    """

    _svm_type = "nu_svr"

    nu: float = 0.5
    C: float = 1.0

    def _pose(self, data: Training) -> Batch:
        return posing.regression(self, data, nu=checks.number("nu", self.nu))


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexOneClassSVM(OutlierMixin, KernelSVM):  # type: ignore[misc]
    """scikit-learn's `OneClassSVM`, with the exact optimum and its proof.

    Args:
        nu: At most this share of the training rows are outliers, and at least this share are
            support vectors.

    The other parameters, `status_` and `gamma_` are those of `ConvexSVC`. `solutions_` holds the
    solution of one `OneClass`, whose scores are those of this model divided by ν times the rows'
    total weight. A row on the very boundary scores 0, and is an inlier.
    """

    _svm_type = "one_class"

    nu: float = 0.5

    def _pose(self, data: Training) -> Batch:
        scale = checks.share("nu", self.nu) * checks.total_weight(data.weights)
        problem = OneClass(
            data.X,
            nu=self.nu,
            kernel=data.kernel,
            sample_weight=posing.unless_ones(data.weights),
            **posing.constraints_of(self, data, scale),
        )
        return Batch.of(posing.named(self, data, problem))

    def _scales(self, solved: Solutions) -> Floats:
        problem: Any = solved.batch.problem(0)
        return np.array([problem.nu * checks.total_weight(problem.sample_weight)])

    @property
    def offset_(self) -> Any:
        """Shape (1,): ρ, which is `score_samples` less `decision_function`."""
        return -self.intercept_

    def score_samples(self, X: Any) -> Any:
        """w·φ(x), which is lower for a more unusual row."""
        return self.decision_function(X) + self.offset_

    def _decisions(self, scores: Floats) -> Any:
        return zero_on_the_boundary(scores[:, 0], self._machine.intercepts[0])

    def _predictions(self, scores: Floats) -> Indices:
        return np.where(self._decisions(scores) >= 0, 1, -1)
