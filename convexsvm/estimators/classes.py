"""The counterparts of the classes in `sklearn.svm`, and `SoftmaxClassifier`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin

from convexsvm.batch.batch import THE_REST, Batch, sides_of
from convexsvm.batch.solutions import Solutions
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import inputs, machine, on_blocks, posing
from convexsvm.estimators.base import USUAL_PASSES, BaseSVM, machine_of
from convexsvm.estimators.inputs import holds_numbers, require_sequence
from convexsvm.estimators.posing import Training
from convexsvm.multiclass.problem import CrammerSinger, Softmax
from convexsvm.multiclass.solution import SoftmaxSolution
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline.solution import zero_on_the_boundary
from convexsvm.problem.family import OneClass
from convexsvm.problem.svm import SoftSVM

_SURELY_BELOW = 1 - 1e-6  # A ν this far below its rounded limit needs no exact test.


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVC(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `SVC`, with the exact optimum of each binary problem and its proof.

    Args:
        C: As in SVC. `inf` is the hard margin.
        kernel: "rbf", "linear", "poly", "laplacian", "precomputed", a kernel object or a function.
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
            `v.scores` and `v.xi`, as in `SoftSVM`. Each binary problem obeys them.
        form: As in `solve`.
        solver: As in `solve`.
        time_limit: Seconds for the whole fit.
        warm_start: Start from the last fit, if it had the same rows, or if rows were appended.
        n_jobs: How many joblib workers solve the binary problems. The default uses the threads
            that BLAS is allowed.

    Attributes:
        status_: "optimal" if every binary problem is, and otherwise the first other status.
        solutions_: The `Solution` of each binary problem, in the order of `intercept_`.
        gamma_: The number that `gamma` stood for, or None if the kernel took none from it.
    """

    C: float = 1.0
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200
    probability: bool = False
    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    multi_class: str = "ovo"
    n_jobs: int | None = None
    warm_start: bool = False
    loss: Any = "hinge"
    penalty: Any = "l2"
    fit_intercept: bool = True

    score = on_blocks.accuracy

    def _pose(self, data: Training) -> Batch:
        return posing.binary_problems(self, data, C=self.C, loss=self.loss, penalty=self.penalty)

    def _fit(self, *given: Any) -> list[str | None]:
        return on_blocks.fit(self, *given) if checks.is_lazy(given[0]) else super()._fit(*given)


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexNuSVC(ClassifierMixin, BaseSVM):  # type: ignore[misc]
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
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200
    probability: bool = False
    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    multi_class: str = "ovo"
    n_jobs: int | None = None
    warm_start: bool = False

    score = on_blocks.accuracy

    def _pose(self, data: Training) -> Batch:
        return posing.binary_problems(self, data, nu=self._checked_nu(data))

    def _scales(self, solved: Solutions) -> Floats:
        rho = solved.rho  # A solve that a limit has stopped may have no margin yet.
        return 1 / np.where(rho > 0, rho, 1.0)

    def _read(self, X: Any, *given: Any) -> Training:
        if inputs.is_function(self.kernel) and not holds_numbers(X):
            # Reading objects computes their kernel matrix, so ν is checked on the labels first.
            require_sequence(X)
            self._checked_nu(super()._read(np.zeros((len(X), 1)), *given))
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
class ConvexSVR(RegressorMixin, BaseSVM):  # type: ignore[misc]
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
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200
    warm_start: bool = False

    def _pose(self, data: Training) -> Batch:
        epsilon = checks.number("epsilon", self.epsilon, positive=False)
        return posing.regression(self, data, epsilon=epsilon)


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexNuSVR(RegressorMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `NuSVR`, with the exact optimum and its proof.

    Args:
        nu: At most this share of the rows lies outside the tube, whose half-width the fit finds.
            That is `solutions_[0].epsilon`.

    The rest is as in `ConvexSVR`.
    """

    _svm_type = "nu_svr"

    nu: float = 0.5
    C: float = 1.0
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200
    warm_start: bool = False

    def _pose(self, data: Training) -> Batch:
        return posing.regression(self, data, nu=checks.number("nu", self.nu))


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexOneClassSVM(OutlierMixin, BaseSVM):  # type: ignore[misc]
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
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200
    warm_start: bool = False

    def _pose(self, data: Training) -> Batch:
        scale = checks.share("nu", self.nu) * checks.total_weight(data.weights)
        problem = OneClass(
            data.X,
            nu=self.nu,
            kernel=data.kernel,
            sample_weight=posing.unless_ones(data.weights),
            **posing.constraints_of(self, data, scale),
        )
        return posing.one_problem(self, data, problem)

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


@dataclass(eq=False, repr=False)
class ConvexLinearSVC(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `LinearSVC`, with the exact optimum of each problem and its proof.

    Args:
        penalty: "l2", "l1" or an `ElasticNet`. Every penalty goes with every loss.
        loss: "squared_hinge", "hinge", or any other loss of `SoftSVM`.
        C: As in LinearSVC.
        multi_class: "ovr" for each class against the rest, or "crammer_singer" for one
            `CrammerSinger` problem. That has its own loss and penalty, and takes no constraints.
        intercept_scaling: The constant feature whose weight gives the intercept, and is penalised.
            `inf` leaves the intercept free.
        class_weight: A dict, or "balanced". As in LinearSVC, when one of several classes is set
            against the rest, only its own weight applies.
        dual: Accepted for LinearSVC's sake. It cannot change an exact answer.
        random_state: Likewise.
        max_iter: Below 1000, the most iterations for each problem. From 1000 it counts passes over
            the n rows, of n iterations each. -1 sets no limit.

    The other parameters, `status_` and `solutions_` are those of `ConvexSVC`. With a penalised
    intercept, a solution's problem has the constant feature as its last column.
    """

    penalty: Any = "l2"
    loss: Any = "squared_hinge"
    _: KW_ONLY
    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    random_state: Any = None
    max_iter: int = USUAL_PASSES
    warm_start: bool = False
    multi_class: str = "ovr"
    class_weight: Any = None
    n_jobs: int | None = None

    def _pose(self, data: Training) -> Any:
        if inputs.choice("multi_class", self.multi_class, "ovr", "crammer_singer") != "ovr":
            if self.constraints is not None:
                raise InputError('Crammer–Singer takes no constraints. Use multi_class="ovr".')
            # LinearSVC's default loss is the squared hinge, so that cannot be refused.
            if self.penalty != "l2" or self.loss not in ("hinge", "squared_hinge"):
                raise InputError("Crammer–Singer has its own loss and penalty. Leave them out.")
            return posing.joint_problem(self, data, CrammerSinger)
        batch = posing.binary_problems(self, data, C=self.C, loss=self.loss, penalty=self.penalty)
        if len(batch) == 1 or self.class_weight is None:
            return batch
        own, of_the_rest = data.costs[batch.rows], (data.weights * (data.costs > 0))[batch.rows]
        return replace(batch, weights=np.where(batch.y > 0, own, of_the_rest))

    def sparsify(self) -> Self:
        """Make `coef_` a sparse matrix."""
        self._machine = replace(machine_of(self), sparse_rows=True)
        return self

    def densify(self) -> Self:
        """Make `coef_` an array again."""
        self._machine = replace(machine_of(self), sparse_rows=False)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexLinearSVR(RegressorMixin, BaseSVM):  # type: ignore[misc]
    """scikit-learn's `LinearSVR`, with the exact optimum and its proof.

    Args:
        epsilon: The half-width of the tube in which a row has no loss.
        loss: "epsilon_insensitive" or "squared_epsilon_insensitive".

    The rest is as in `ConvexLinearSVC`. `solutions_` holds the solution of one `RegressionSVM`.
    """

    _svm_type = "epsilon_svr"

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"
    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    random_state: Any = None
    max_iter: int = USUAL_PASSES
    warm_start: bool = False

    def _pose(self, data: Training) -> Batch:
        epsilon = checks.number("epsilon", self.epsilon, positive=False)
        return posing.regression(self, data, epsilon=epsilon, loss=self.loss)


@dataclass(kw_only=True, eq=False, repr=False)
class SoftmaxClassifier(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """The convex `Softmax` problem as a scikit-learn classifier.

    Args:
        C: 1/(2λS), as in the multinomial `LogisticRegression`.
        temperature: T.
        smoothing: The probability that each wrong class is given.
        fit_intercept: False fixes b at 0.
        class_weight: A dict, or "balanced", which counts each row by its `sample_weight`.
        solver: As in `solve`.
        tol: The relative duality gap at which the solution is "optimal".
        max_iter: The most iterations, or -1 for no limit.
        time_limit: The most seconds.
        warm_start: Start from the last fit, if it had as many features and classes.
        verbose: Show progress on standard error.

    Attributes:
        status_: That of `solution_`.
    """

    C: float = 1.0
    temperature: float = 1.0
    smoothing: float = 0.0
    fit_intercept: bool = True
    class_weight: Any = None
    warm_start: bool = False
    constraints: ClassVar[None] = None  # type: ignore[misc]
    form: ClassVar[None] = None  # type: ignore[misc]

    def _pose(self, data: Training) -> Any:
        terms = {"temperature": self.temperature, "smoothing": self.smoothing}
        return posing.joint_problem(self, data, Softmax, **terms)

    @property
    def solution_(self) -> SoftmaxSolution:
        """The solution, with its certificate."""
        solution: SoftmaxSolution = self.solutions_[0]
        return solution

    @property  # type: ignore[misc]
    def coef_(self) -> Floats:
        """W, with a row for each class, even where there are only two."""
        return self.solution_.W

    @property  # type: ignore[misc]
    def intercept_(self) -> Floats:
        """b, with an entry for each class."""
        return self.solution_.b

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> NDArray[Any]:
        return machine.from_scores(self, machine_of(self).functions, X, then)

    def _decisions(self, scores: Floats) -> Floats:
        return scores if scores.shape[1] > 2 else scores[:, 1] - scores[:, 0]

    def predict_proba(self, X: Any) -> Floats:
        """Shape (n, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._scores(X, lambda scores: self.solution_._model.from_scores(scores))
