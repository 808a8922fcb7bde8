"""`ConvexLinearSVC` and `ConvexLinearSVR`.

LIBLINEAR has no free intercept. It adds a constant feature, whose weight is penalised like any
other, and the same is done here.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from convexsvm.api import solve_quietly
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import posing, settings
from convexsvm.estimators.base import BaseSVM, machine_of
from convexsvm.estimators.layout import gather, gather_jointly
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.numerics.arrays import Floats, Matrix, read_only, with_constant
from convexsvm.pipeline.options import Options
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.kernels.functions import Linear
from convexsvm.solution.shortcoming import shortcoming

_USUAL_PASSES = 1000  # scikit-learn's max_iter.


@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVM(BaseSVM):
    """What the counterparts of LIBLINEAR's estimators share."""

    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    random_state: Any = None
    max_iter: int = _USUAL_PASSES

    def _intercept(self) -> tuple[bool, float | None]:
        """Whether the problem has a free b, and the constant feature that otherwise gives one."""
        if not checks.flag("fit_intercept", self.fit_intercept):
            return False, None
        if settings.is_infinite(self.intercept_scaling):
            return True, None
        return False, checks.scale("intercept_scaling", self.intercept_scaling)

    def _options(self, n_rows: int) -> Options:
        settings.check_seed(self.random_state)
        if self.dual not in ("auto", False, True):
            raise InputError(f'dual must be "auto", True or False, not {self.dual!r}.')
        cap = settings.iteration_cap(self.max_iter)
        # LIBLINEAR counts passes over the rows, and some engines count each row's step. So a value
        # that is meant to be ample counts passes, and one that is meant to stop early counts steps.
        return self._solving(cap * n_rows if cap and cap >= _USUAL_PASSES else cap)

    def _named(self, problem: Any, constant: float | None) -> Any:
        return posing.named(problem, self) if constant is None else problem

    @property
    def intercept_(self) -> Any:
        """Each problem's b. As in scikit-learn, it is the number 0.0 if none was fitted."""
        intercepts = machine_of(self).intercepts
        return read_only(intercepts) if self.fit_intercept or intercepts.any() else 0.0


@dataclass(eq=False, repr=False)
class ConvexLinearSVC(ClassifierMixin, LinearSVM):  # type: ignore[misc]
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
    multi_class: str = "ovr"
    class_weight: Any = None
    n_jobs: int | None = None

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        joint = settings.choice("multi_class", self.multi_class, "ovr", "crammer_singer") != "ovr"
        data = settings.training_data(self, X, y, sample_weight)
        factors = settings.class_weights(self.class_weight, data.classes, data.labels, data.weights)
        weights = data.weights * factors[data.labels]
        self.classes_ = data.classes[settings.present_classes(data.labels, weights)]
        if joint:
            return self._fit_jointly(data.X, data.classes[data.labels], weights)
        intercept, constant = self._intercept()
        terms = {"C": self.C, "loss": self.loss, "penalty": self.penalty, "intercept": intercept}
        rows = with_constant(data.X, constant)
        whole = posing.on_all_rows(rows, data.labels, weights, Linear(), **terms)
        batch = posing.of_classes(self._named(whole, constant), data, weights, against_rest=True)
        if len(batch) > 1 and self.class_weight is not None:  # It is not for the rest.
            of_the_rest = (data.weights * (weights > 0))[batch.rows]
            batch = replace(batch, weights=np.where(batch.y > 0, weights[batch.rows], of_the_rest))
        constraints = posing.ModelConstraints.of(self, data.X, constant=constant)
        solved = self._solve(
            posing.constrained(batch, rows, constraints), self._options(len(weights))
        )
        self._adopt(solved, replace(gather(solved, constant=constant), sparse_rows=False))
        return solved.shortcomings

    def _fit_jointly(self, X: Matrix, y: NDArray[Any], weights: Floats) -> list[str | None]:
        if self.constraints is not None:
            raise InputError('Crammer–Singer takes no constraints. Use multi_class="ovr".')
        # LinearSVC's default loss is the squared hinge, so that cannot be refused.
        if self.penalty != "l2" or self.loss not in ("hinge", "squared_hinge"):
            raise InputError("Crammer–Singer has its own loss and penalty. Leave them out.")
        intercept, constant = self._intercept()
        kept = np.ones(len(y), bool) if weights.all() else np.isin(y, self.classes_)
        problem: Any = CrammerSinger(
            with_constant(X if kept.all() else X[kept], constant),
            y[kept],
            C=checks.number("C", self.C),
            intercept=intercept,
            sample_weight=weights[kept],
        )
        options = replace(self._options(len(y)), progress=settings.verbosity(self.verbose))
        solution: Any = solve_quietly(problem, options)
        self._adopt_each([solution], gather_jointly(solution, constant))
        return [shortcoming(solution, options.tol)]

    @property
    def coef_(self) -> Matrix:
        """Shape (1, d) for two classes, and otherwise a row for each class."""
        return self._like_the_rows(machine_of(self).scorer.coefficients)

    def sparsify(self) -> Self:
        """Make `coef_` a sparse matrix."""
        self._machine = replace(machine_of(self), sparse_rows=True)
        return self

    def densify(self) -> Self:
        """Make `coef_` an array again."""
        self._machine = replace(machine_of(self), sparse_rows=False)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Shape (n,) for two classes, and otherwise a column for each class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The predicted labels. As in LinearSVC, a score of exactly 0 goes to the first class."""
        return self._scores(X, self._labels)

    def _labels(self, scores: Floats) -> NDArray[Any]:
        binary = scores.shape[1] == 1
        positions = (scores[:, 0] > 0).astype(np.intp) if binary else scores.argmax(axis=1)
        return np.asarray(self.classes_[positions])


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexLinearSVR(RegressorMixin, LinearSVM):  # type: ignore[misc]
    """scikit-learn's `LinearSVR`, with the exact optimum and its proof.

    Args:
        epsilon: The half-width of the tube in which a row has no loss.
        loss: "epsilon_insensitive" or "squared_epsilon_insensitive".

    The rest is as in `ConvexLinearSVC`. `solutions_` holds the solution of one `RegressionSVM`.
    """

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        X, z, weights = settings.regression_data(self, X, y, sample_weight)
        intercept, constant = self._intercept()
        problem = RegressionSVM(
            with_constant(X, constant),
            z,
            C=checks.number("C", self.C),
            epsilon=checks.number("epsilon", self.epsilon, positive=False),
            loss=self.loss,
            intercept=intercept,
            sample_weight=weights,
            constraints=posing.ModelConstraints.of(self, X, constant=constant),
        )
        options = self._options(len(z))
        return self._fit_one(self._named(problem, constant), options, constant=constant)

    @property
    def coef_(self) -> Floats:
        """Shape (d,)."""
        return read_only(machine_of(self).scorer.coefficients[0])

    def predict(self, X: Any) -> Floats:
        """The predicted values."""
        return self._scores(X)[:, 0]
