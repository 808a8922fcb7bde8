"""`ConvexSVC` and `ConvexNuSVC`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from convexsvm.api import solve_quietly
from convexsvm.batch.batch import THE_REST, Batch, sides_of
from convexsvm.batch.solutions import Solutions
from convexsvm.batch.solving import is_too_late
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import calibration, on_blocks, posing, settings
from convexsvm.estimators.classifier import (
    BaseSVC,
    asks_for_probabilities,
    has_logistic_loss,
)
from convexsvm.estimators.layout import Machine, gather, gather_lazily
from convexsvm.estimators.settings import Classes
from convexsvm.estimators.with_kernel import require_sequence
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline.options import Options
from convexsvm.problem.kernels.functions import Kernel, Linear
from convexsvm.problem.lazy.block_rows import refuse_unsuitable
from convexsvm.problem.lazy.block_table import BlockTable
from convexsvm.problem.objective.loss_properties import trainable_loss
from convexsvm.problem.objective.losses import Logistic
from convexsvm.problem.objective.penalties import as_penalty
from convexsvm.problem.svm import SoftSVM
from convexsvm.solution.shortcoming import shortcoming

_SURELY_BELOW = 1 - 1e-6  # A ν this far below its rounded limit needs no exact test.


@dataclass(kw_only=True, eq=False, repr=False)
class OneKernelSVC(BaseSVC):
    """The fit of a classifier that is given its kernel. A subclass says what to `_pose`."""

    gamma: float | str = "scale"
    shrinking: bool = True
    probability: bool = False
    random_state: Any = None

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        calibrated = self._is_calibrated()
        data = settings.training_data(self, self._training_rows(X), y, sample_weight)
        gamma, kernel = self._gamma_and_kernel(data.X, data.weights)
        options = self._options(kernel).started()
        previous = self._previous(options)
        factors = settings.class_weights(self.class_weight, data.classes, data.labels, data.weights)
        weights = data.weights * factors[data.labels]
        solved = self._solve(self._pose(data, weights, kernel), options, previous)
        self._adopt_classes(solved, self._gather(solved), factors)
        self._describe(data.X, gamma)
        more = self._calibrate(data, weights.nonzero()[0], options) if calibrated else []
        return solved.shortcomings + more

    def _gather(self, solved: Solutions) -> Machine:
        return gather(solved)

    def _previous(self, options: Options) -> Solutions | None:
        """The solutions to start from."""
        return None

    def _is_calibrated(self) -> bool:
        settings.check_seed(self.random_state)
        if self.probability not in (False, True, "deprecated"):
            raise InputError(f"probability must be True or False, not {self.probability!r}.")
        return asks_for_probabilities(self) and not has_logistic_loss(self)

    def _calibrate(self, data: Classes, rows: Indices, options: Options) -> list[str | None]:
        """Fit the sigmoids to these rows' scores, from models in which they had no weight."""
        X, classes, labels, weights = data
        X = checks.matrix(X, copy=False)
        scores = np.zeros((len(rows), len(self.classes_) if len(self.classes_) > 2 else 1))
        in_no_fold = np.flatnonzero(np.bincount(labels[rows])[labels[rows]] == 1)
        if len(in_no_fold):
            scores[in_no_fold] = self._by_class(self._machine.scorer.scores(X[rows[in_no_fold]]))
        shortcomings: list[str | None] = []
        for test in calibration.held_out_rows(labels[rows], self.random_state):
            if is_too_late(options):
                shortcomings.append("a fold of probability=True was left out. Raise time_limit.")
                continue
            kept = weights.copy()
            kept[rows[test]] = 0.0
            factors = settings.class_weights(self.class_weight, classes, labels, kept)
            kernel = self._gamma_and_kernel(X, kept)[1]
            fold = self._pose(data, kept * factors[labels], kernel)
            solved = self._solve(fold, options)
            scorer = self._gather(solved).scorer
            scores[test] = self._by_class(scorer.of_checked(X[rows[test]]))
            shortcomings += solved.shortcomings
        sigmoids = calibration.sigmoids(scores, labels[rows], weights[rows])
        self._machine = replace(self._machine, sigmoids=sigmoids)
        return shortcomings


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVC(OneKernelSVC):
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
        constraints: A function that returns CVXPY constraints on `v.w`, `v.b` and `v.f(rows)`,
            which stand for each row of `coef_`, its intercept and its scores.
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
    loss: Any = "hinge"
    penalty: Any = "l2"
    fit_intercept: bool = True
    warm_start: bool = False

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        fit = self._fit_on_blocks if checks.is_lazy(X) else super()._fit
        return fit(X, y, sample_weight)

    def _pose(self, data: Classes, weights: Floats, kernel: Kernel) -> Batch:
        return self._pose_margins(self.C, data, weights, kernel)

    def _previous(self, options: Options) -> Solutions | None:
        if checks.flag("warm_start", self.warm_start) and not options.takes_warm_start:
            raise InputError(
                "Only the native engines can use warm_start. Leave out form and solver."
            )
        return getattr(self, "_solved", None) if self.warm_start else None

    def _fit_on_blocks(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        self._check_kernel_parameters()
        if self._is_calibrated():
            raise InputError('On Dask there is no probability=True. Use loss="logistic".')
        options = self._options(Linear()).started()
        problems, present = self._pose_on_blocks(X, y, sample_weight)
        warm = checks.flag("warm_start", self.warm_start)
        previous = list(getattr(self, "solutions_", [])) if warm else []
        widths = [np.size(getattr(solution, "w", ())) for solution in previous]
        if widths != [self.n_features_in_] * len(problems):
            previous = [None] * len(problems)
        options = replace(options, progress=settings.verbosity(self.verbose))
        pairs = zip(problems, previous, strict=True)
        solutions = [solve_quietly(problem, options, start) for problem, start in pairs]
        logistic = problems[0].loss == Logistic()
        machine = gather_lazily(solutions, present, self.multi_class == "ovr", logistic)
        self._adopt_each(solutions, machine)
        self.gamma_ = self._objects = None
        return [shortcoming(solution, options.tol) for solution in solutions]

    def _pose_on_blocks(self, X: Any, y: Any, sample_weight: Any) -> tuple[list[SoftSVM], Indices]:
        """Sets the attributes that describe the data. Also returns the classes that have weight."""
        gamma = 1.0 if settings.has_gamma(self.kernel) else None
        loss = trainable_loss(self.loss)
        kernel = settings.kernel_object(self.kernel, gamma, self.degree, self.coef0)
        refuse_unsuitable(kernel, loss, as_penalty(self.penalty, 1), self.constraints)
        if self.n_jobs is not None:
            raise InputError("On Dask rows, its scheduler has the workers. Leave out n_jobs.")
        if settings.is_infinite(self.C):
            raise InputError("On Dask there is no hard margin. Use a large, finite C.")
        C = checks.number("C", self.C)
        intercept = checks.flag("fit_intercept", self.fit_intercept)

        table = BlockTable.read(X, y, sample_weight)
        classes = table.survey.classes
        totals = table.survey.totals
        # Listed once each, many classes would be taken for the names of rows.
        check_classification_targets(classes.repeat(3))
        labels = np.arange(len(classes))
        width = len(table.survey.lowest)
        factors = settings.class_weights(self.class_weight, classes, labels, totals)
        present = settings.present_classes(labels, totals * factors)
        validate_data(
            self, X._meta if table.feature_names else np.empty((0, width)), skip_check_array=True
        )
        self.classes_ = classes[present]
        self.class_weight_ = factors[present]
        self.shape_fit_ = sum(table.survey.lengths), width
        pairs = sides_of(present, self.multi_class == "ovr").tolist()
        sides = [(None if first == THE_REST else first, second) for first, second in pairs]
        return [
            on_blocks.binary_problem(table, each, factors, loss, intercept, C) for each in sides
        ], present


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexNuSVC(OneKernelSVC):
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

    nu: float = 0.5

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        if settings.is_function(self.kernel) and not settings.holds_numbers(X):
            # Reading objects computes their kernel matrix, so ν is checked on the labels first.
            require_sequence(X)
            data = settings.training_data(self, np.zeros((len(X), 1)), y, sample_weight)
            _, classes, labels, weights = data
            factors = settings.class_weights(self.class_weight, classes, labels, weights)
            nu = checks.share("nu", self.nu)
            _refuse_if_too_large(nu, data, weights * factors[labels], self.multi_class == "ovr")
        return super()._fit(X, y, sample_weight)

    def _pose(self, data: Classes, weights: Floats, kernel: Kernel) -> Batch:
        nu = checks.share("nu", self.nu)
        against_rest = self.multi_class == "ovr"
        _refuse_if_too_large(nu, data, weights, against_rest)
        whole = posing.named(posing.on_all_rows(data.X, data.labels, weights, kernel), self)
        batch = replace(posing.of_classes(whole, data, weights, against_rest=against_rest), nu=nu)
        return posing.constrained(batch, data.X, self._constraints(data.X))

    def _gather(self, solved: Solutions) -> Machine:
        rho = solved.rho  # A solve that a limit has stopped may have no margin yet.
        return gather(solved, scales=1 / np.where(rho > 0, rho, 1.0))


def _refuse_if_too_large(nu: float, data: Classes, weights: Floats, against_rest: bool) -> None:
    """Check ν against the most uneven binary problem, which allows the least."""
    totals = np.bincount(data.labels, weights)
    sides = sides_of(settings.present_classes(data.labels, weights), against_rest)
    positive = totals[sides[:, 1]]
    negative = totals.sum() - positive if sides[0, 0] == THE_REST else totals[sides[:, 0]]
    shares = np.minimum(positive, negative) / (positive + negative)
    if nu < _SURELY_BELOW * 2 * shares.min():
        return
    # Posing would test a user's kernel, so the problem that is refused has no features.
    blank = posing.on_all_rows(np.zeros((len(weights), 1)), data.labels, weights, Linear())
    batch = posing.of_classes(blank, data, weights, against_rest=against_rest)
    replace(batch, nu=nu).problem(int(shares.argmin()))
