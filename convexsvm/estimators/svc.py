"""`ConvexSVC` and `ConvexNuSVC`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from convexsvm.batch.batch import THE_REST, Batch, sides_of
from convexsvm.batch.solutions import Solutions
from convexsvm.common import checks
from convexsvm.estimators import on_blocks, posing, settings
from convexsvm.estimators.base import BaseSVM
from convexsvm.estimators.objects import holds_numbers, require_sequence
from convexsvm.estimators.posing import Training
from convexsvm.numerics.arrays import Floats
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
        if settings.is_function(self.kernel) and not holds_numbers(X):
            # Reading objects computes their kernel matrix, so ν is checked on the labels first.
            require_sequence(X)
            self._checked_nu(super()._read(np.zeros((len(X), 1)), *given))
        return super()._read(X, *given)

    def _checked_nu(self, data: Training) -> float:
        """ν, once it is seen to suit the most uneven binary problem, which allows the least."""
        nu, weights = checks.share("nu", self.nu), data.costs
        totals = np.bincount(data.y, weights)
        sides = sides_of(settings.present_classes(data.y, weights), self.multi_class == "ovr")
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
