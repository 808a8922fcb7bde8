"""The counterparts of `LinearSVC` and `LinearSVR`, and `SoftmaxClassifier`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from functools import partialmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from convexsvm.errors import InputError
from convexsvm.estimators import inputs, posing
from convexsvm.estimators.base import BaseSVM
from convexsvm.estimators.inputs import Training
from convexsvm.estimators.machine import Machine
from convexsvm.kernels.functions import Linear
from convexsvm.multiclass.problem import CrammerSinger, Softmax
from convexsvm.multiclass.solution import SoftmaxSolution
from convexsvm.numerics.arrays import Floats, Matrix, is_dense, read_only, to_dense
from convexsvm.pipeline.batch import Batch
from convexsvm.problem import checks
from convexsvm.problem.classifier import Scorer

USUAL_PASSES = 1000  # LIBLINEAR's max_iter.


@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVM(BaseSVM):
    """What the counterparts of LIBLINEAR's classes share. They keep w, and no support vectors."""

    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    random_state: Any = None
    max_iter: int = USUAL_PASSES

    def _limits(self, data: Any) -> tuple[int | None, float]:
        if self.dual not in ("auto", False, True):
            raise InputError(f'dual must be "auto", True or False, not {self.dual!r}.')
        inputs.check_seed(self.random_state)
        max_iter, memory_mb = super()._limits(data)
        # LIBLINEAR counts passes over the rows, and some engines count each row's step. So a value
        # that is meant to be ample counts passes, and one that is to stop early counts steps.
        if max_iter and max_iter >= USUAL_PASSES:
            max_iter *= len(data.weights)
        return max_iter, memory_mb

    @property
    def coef_(self) -> Matrix:
        """Each problem's w as a row. A regression's has shape (d,)."""
        w = self._scorer.coefficients
        w = self._like_the_rows(w[0] if isinstance(self, RegressorMixin) else w)
        return w.view(_Assignable) if is_dense(w) else w

    @coef_.setter
    def coef_(self, values: Any) -> None:
        w = to_dense(checks.matrix(values if np.ndim(values) == 2 else [values], "coef_"))
        if not hasattr(self, "_machine"):
            return self._assign(w, 0.0)
        rows, columns = self._scorer.coefficients.shape
        if columns and w.shape != (rows, columns):
            raise InputError(f"coef_ must keep its {rows} × {columns} entries, not {w.shape}.")
        return self._assign(w, self._machine.intercepts)

    @property
    def intercept_(self) -> Any:
        """Each problem's b. As in scikit-learn, it is 0.0 if none is fitted."""
        b = self._machine.intercepts
        return read_only(b).view(_Assignable) if self.fit_intercept or b.any() else 0.0

    @intercept_.setter
    def intercept_(self, values: Any) -> None:
        has_w = hasattr(self, "_machine")  # An unfitted estimator takes w and b in either order.
        self._assign(self._scorer.coefficients if has_w else np.zeros((np.size(values), 0)), values)

    def _assign(self, w: Floats, b: Any) -> None:
        """Take the user's own w and b. No certificate is about that model, so all are withdrawn."""
        b = checks.finite(b, "intercept_")
        if b.size not in (1, len(w)):
            raise InputError(f"intercept_ needs one entry for each row of coef_, not {b.size}.")
        b = np.resize(b, len(w))
        machine = Machine(Scorer(Linear(), np.zeros(w.shape[1]), None, None, w, b), b)
        if old := vars(self).get("_machine"):
            machine = replace(machine, logistic=old.logistic, sparse_rows=old.sparse_rows)
        self._set_fit(machine, (), ["uncertified"], [0])
        self.n_features_in_ = w.shape[1]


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

    You can assign `coef_` and `intercept_`, but not single entries of them. `status_` then becomes
    "uncertified", and `solutions_` empty.
    """

    penalty: Any = "l2"
    loss: Any = "squared_hinge"
    _: KW_ONLY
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
        self._machine = replace(self._machine, sparse_rows=True)
        return self

    def densify(self) -> Self:
        """Make `coef_` an array again."""
        self._machine = replace(self._machine, sparse_rows=False)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexLinearSVR(RegressorMixin, LinearSVM):  # type: ignore[misc]
    """scikit-learn's `LinearSVR`, with the exact optimum and its proof.

    Args:
        epsilon: The half-width of the tube in which a row has no loss.
        loss: "epsilon_insensitive" or "squared_epsilon_insensitive".

    The rest is as in `ConvexLinearSVC`. `solutions_` holds the solution of one `RegressionSVM`.
    """

    _svm_type = "epsilon_svr"

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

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

    @property
    def coef_(self) -> Floats:
        """W, with a row for each class, even where there are only two."""
        return self.solution_.W

    @property
    def intercept_(self) -> Floats:
        """b, with an entry for each class."""
        return self.solution_.b

    @property
    def _scorer(self) -> Scorer:
        return self._machine.functions  # One for each class, even where there are only two.

    def _decisions(self, scores: Floats) -> Floats:
        return scores if scores.shape[1] > 2 else scores[:, 1] - scores[:, 0]

    def predict_proba(self, X: Any) -> Floats:
        """Shape (n, classes)."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return self._scores(X, lambda scores: self.solution_._log_probabilities(scores))


class _Assignable(np.ndarray[Any, Any]):
    """A read-only array for which `a *= 2` means `a = a * 2`.

    So `model.coef_ *= 2` assigns a new array, which withdraws the certificate. Writing to an entry
    would change the model behind the certificate's back, and still raises.
    """

    def _in_place(self, operation: np.ufunc, other: Any) -> Any:
        result = self if self.flags.writeable else np.empty(self.shape)
        operation(self, other, out=result)
        return result

    __iadd__ = partialmethod(_in_place, np.add)
    __isub__ = partialmethod(_in_place, np.subtract)
    __imul__ = partialmethod(_in_place, np.multiply)
    __itruediv__ = partialmethod(_in_place, np.divide)

    # What is computed from it, printed or pickled is a plain array.
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)
