"""`ConvexSVC` and `ConvexNuSVC`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from convexsvm.api import solve_quietly
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import calibration, on_blocks, posing, settings
from convexsvm.estimators.base import set_machine
from convexsvm.estimators.classifier import (
    BaseSVC,
    SVCWithC,
    adopt_classes,
    asks_for_probabilities,
    has_logistic_loss,
)
from convexsvm.estimators.layout import Machine, gather, gather_lazily
from convexsvm.estimators.solutions import Solved, is_too_late
from convexsvm.estimators.subproblems import Subproblems, sides_of
from convexsvm.estimators.with_kernel import OneKernelSVM
from convexsvm.numerics.arrays import Floats, Indices, Matrix
from convexsvm.pipeline.options import Options
from convexsvm.problem.family.nu import refuse_if_too_large
from convexsvm.problem.kernels.functions import Kernel, Linear
from convexsvm.problem.lazy.block_rows import refuse_unsuitable
from convexsvm.problem.lazy.block_table import BlockTable
from convexsvm.problem.objective.loss_properties import trainable_loss
from convexsvm.problem.objective.losses import Logistic
from convexsvm.problem.objective.penalties import as_penalty
from convexsvm.problem.svm import SoftSVM
from convexsvm.solution.shortcoming import shortcoming


@dataclass(kw_only=True, eq=False, repr=False)
class OneKernelSVC(BaseSVC, OneKernelSVM):
    """The fit of a classifier that is given its kernel. A subclass says what to `_pose`."""

    probability: bool = False
    random_state: Any = None

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        calibrated = self._is_calibrated()
        X = self._training_rows(X)
        X, classes, labels, weights = settings.training_data(self, X, y, sample_weight)
        gamma, kernel = self._gamma_and_kernel(X, weights)
        options = self._options(kernel)
        began = options.started()
        previous = self._previous(options)
        factors = settings.class_weights(self.class_weight, classes, labels, weights)
        posed = self._pose(X, classes, labels, weights * factors[labels], kernel)
        solved = self._solve(posed, began, previous)
        adopt_classes(self, solved, self._gather(solved), factors)
        self._describe(X, gamma)
        more = self._calibrate(X, posed, weights, began) if calibrated else []
        return solved.shortcomings + more

    def _gather(self, solved: Solved) -> Machine:
        return gather(solved)

    def _previous(self, options: Options) -> Solved | None:
        """The solutions to start from."""
        return None

    def _is_calibrated(self) -> bool:
        check_random_state(self.random_state)
        if self.probability not in (False, True, "deprecated"):
            raise InputError(f"probability must be True or False, not {self.probability!r}.")
        return asks_for_probabilities(self) and not has_logistic_loss(self)

    def _calibrate(
        self, X: Matrix, posed: Subproblems, weights: Floats, options: Options
    ) -> list[str | None]:
        """Fit the sigmoids to scores from models in which the scored rows had no weight."""
        rows = np.flatnonzero(posed.weights)
        labels = posed.labels
        scores = np.zeros((len(rows), posed.n_classes if len(posed) > 1 else 1))
        tests = list(calibration.held_out_rows(labels[rows], self.random_state))
        in_no_fold = np.setdiff1d(np.arange(len(rows)), np.concatenate([rows[:0], *tests]))
        if len(in_no_fold):
            scores[in_no_fold] = self._by_class(self._machine.scorer.scores(X[rows[in_no_fold]]))
        shortcomings: list[str | None] = []
        for test in tests:
            if is_too_late(options):
                shortcomings.append("a fold of probability=True was left out. Raise time_limit.")
                continue
            kept = weights.copy()
            kept[rows[test]] = 0.0
            factors = settings.class_weights(self.class_weight, posed.all_classes, labels, kept)
            kernel = self._gamma_and_kernel(X, kept)[1]
            fold = self._pose(X, posed.all_classes, labels, kept * factors[labels], kernel)
            solved = self._solve(fold, options)
            scorer = self._gather(solved).scorer
            scores[test] = self._by_class(scorer.scores(X[rows[test]]))
            shortcomings += solved.shortcomings
        sigmoids = calibration.sigmoids(scores, labels[rows], weights[rows])
        self._machine = replace(self._machine, sigmoids=sigmoids)
        return shortcomings


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVC(SVCWithC, OneKernelSVC):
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
    warm_start: bool = False

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str | None]:
        fit = self._fit_on_blocks if checks.is_lazy(X) else super()._fit
        return fit(X, y, sample_weight)

    def _pose(
        self, X: Matrix, classes: NDArray[Any], labels: Indices, weights: Floats, kernel: Kernel
    ) -> Subproblems:
        return self._pose_at(self.C, X, classes, labels, weights, kernel)

    def _previous(self, options: Options) -> Solved | None:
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
        set_machine(self, machine, solutions)
        self.solutions_ = solutions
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
        sides = sides_of(present, self.multi_class == "ovr")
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

    def _pose(
        self, X: Matrix, classes: NDArray[Any], labels: Indices, weights: Floats, kernel: Kernel
    ) -> Subproblems:
        nu = checks.share("nu", self.nu)
        # Posing tests a user's kernel, so ν is checked first, on rows with no features.
        blank = posing.on_all_rows(np.zeros((len(labels), 1)), labels, weights, Linear())
        posed = Subproblems(blank, classes, labels, weights, self.multi_class == "ovr")
        # The most uneven problem allows the least ν, so its limit is the one to report.
        index = posed.most_uneven()
        rows, (_, positive) = posed.rows(index), posed.sides[index]
        with posed.naming(index):
            refuse_if_too_large(nu, np.where(labels[rows] == positive, 1.0, -1.0), weights[rows])
        whole = posing.named(posing.on_all_rows(X, labels, weights, kernel), self)
        variant = posing.Variant.of(X, kernel, self._constraints(X), nu)
        return replace(posed, whole=whole, variant=variant)

    def _gather(self, solved: Solved) -> Machine:
        rho = solved.gathered(lambda solution: solution.rho)
        # A solve that a limit has stopped may have no margin yet.
        return gather(solved, scales=1 / np.where(rho > 0, rho, 1.0))
