"""`ConvexSVCCV`."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import ClassifierMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils.validation import check_is_fitted

from convexsvm.common import checks
from convexsvm.common.progress import counting
from convexsvm.errors import InputError
from convexsvm.estimators import on_blocks, posing, settings
from convexsvm.estimators.base import BaseSVM, copy_fit
from convexsvm.estimators.folds import Outcome, Split, Trials, scored
from convexsvm.estimators.svc import ConvexSVC
from convexsvm.numerics.arrays import Floats, Matrix
from convexsvm.problem.kernels.functions import Linear


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVCCV(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """A `ConvexSVC` whose C and gamma are chosen by cross-validation.

    Args:
        Cs: The values of C, or how many to spread from 0.01 to 1000. For the linear kernel that
            range is divided by the number of features times their variance.
        gammas: The values of gamma, or how many to spread from a tenth of "scale" to ten times it.
            The default is five, if the kernel is "rbf", "poly" or "laplacian".
        cv: Anything that `GridSearchCV` takes. The default is five stratified folds.
        scoring: One scorer, or its name. The default is accuracy.
        cache_size: Megabytes for kernel values. The whole matrix is stored if it fits in half.
        time_limit: Seconds for each fit, of one C on one split.
        n_jobs: How many joblib workers take the splits. The default uses the threads that BLAS is
            allowed.

    The other parameters are those of `ConvexSVC`, and so are the attributes of the model, which is
    fitted to all the rows.

    Attributes:
        status_: "optimal" if every binary problem of the final model is.
        solutions_: The `Solution` of each of those.
        C_: The chosen C. A tie goes to the smallest, and then to the smallest gamma.
        gamma_: The chosen gamma, or None.
        Cs_: The values of C that were tried, in ascending order.
        gammas_: Likewise for gamma, or None.
        best_score_: The chosen pair's mean score.
        best_params_: That pair, as parameters of `ConvexSVC`.
        best_index_: Its place in `cv_results_`.
        cv_results_: The scores, as in `GridSearchCV`. "certified" tells whether every solve behind
            a score was.
    """

    Cs: Any = 10
    gammas: Any = None
    cv: Any = None
    scoring: Any = None
    cache_size: float = 2000
    loss: Any = "hinge"
    penalty: Any = "l2"
    fit_intercept: bool = True
    kernel: Any = "rbf"
    degree: int = 3
    coef0: float = 0.0
    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    multi_class: str = "ovo"
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:  # type: ignore[override]
        """Score every C and gamma, then fit the best to all the rows.

        Args:
            sample_weight: It weighs the rows in the scores too.
            groups: For a splitter that needs them.

        Warns:
            ConvergenceWarning: Some problem is not certified.
        """
        settings.warn(self._fit_or_restore(X, y, sample_weight, groups))
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> list[str | None]:
        if self.penalty is None:
            raise InputError("penalty=None has no C to choose. Use ConvexSVC.")
        data = self._read(X, y, sample_weight)
        X, labels, weights, classes = data[:4]
        assert classes is not None
        scorer = None if self.scoring in (None, "accuracy") else self._scoring()
        Cs = self._C_grid(X, weights)
        gammas = self._gamma_grid(X, weights)
        splits = self._splits(X, classes[labels], groups, np.bincount(labels, weights > 0))
        parameters = self._shared(None)

        def at(gamma: float | None) -> posing.Training:
            if gamma is None:
                return data
            kernel = settings.kernel_object(self.kernel, gamma, self.degree, self.coef0)
            return data._replace(gamma=gamma, kernel=kernel)

        def trials(gamma: float | None, C: float) -> Trials:
            own = at(gamma)
            batch = posing.binary_problems(self, own, C=C, loss=self.loss, penalty=self.penalty)
            model = parameters | {"gamma": gamma or "scale"}
            return Trials(
                batch,
                replace(self._options(own), deadline=np.inf),
                Cs,
                settings.Classes(X, classes, labels, weights),
                model,
                scorer,
            )

        total = len(gammas) * len(Cs if splits is None else splits)
        with counting(settings.verbosity(self.verbose), "cross-validation", total) as count:
            outcomes = [trials(gamma, Cs[0]).run(splits, self.n_jobs, count) for gamma in gammas]
        shortcomings = self._rank(Cs, gammas, outcomes)

        best = trials(self.best_params_.get("gamma"), self.C_)
        solved = self._solve(best.batch, best.options)
        self._adopt(solved, at(self.best_params_.get("gamma")))
        return shortcomings + solved.shortcomings

    @property
    def best_estimator_(self) -> ConvexSVC:
        """The fitted model as a plain `ConvexSVC`."""
        check_is_fitted(self)
        model = ConvexSVC(C=self.C_, **self._shared(self.gamma_))
        copy_fit(self, model)
        return model

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score by `scoring`, as in `GridSearchCV`."""
        if self.scoring is None:
            return on_blocks.accuracy(self, X, y, sample_weight)
        checks.refuse_lazy(X, "X")
        return scored(self._scoring(), self.best_estimator_, X, y, sample_weight)

    def _shared(self, gamma: float | None) -> dict[str, Any]:
        names = ConvexSVC().get_params()
        shared = {
            name: value for name, value in self.get_params(deep=False).items() if name in names
        }
        return shared | {"gamma": gamma or "scale", "verbose": False}

    def _scoring(self) -> Callable[..., float]:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise InputError(f"scoring must be one scorer or its name, not {self.scoring!r}.")
        scorer: Callable[..., float] = check_scoring(self, self.scoring or "accuracy")
        return scorer

    def _C_grid(self, X: Matrix, weights: Floats) -> Floats:
        if not isinstance(self.Cs, numbers.Integral):
            return np.unique([checks.number("Each of Cs", C) for C in _listed("Cs", self.Cs)])
        linear = self.kernel in ("linear", Linear())
        return _spread("Cs", self.Cs, 0.01, 1000) * (
            settings.gamma_value("scale", X, weights) if linear else 1
        )

    def _gamma_grid(self, X: Matrix, weights: Floats) -> list[float | None]:
        if not settings.has_gamma(self.kernel):
            if self.gammas is not None:
                raise InputError(f"gammas has no meaning for the kernel {self.kernel!r}.")
            return [None]
        if self.gammas is None or isinstance(self.gammas, numbers.Integral):
            factors = _spread("gammas", 5 if self.gammas is None else self.gammas, 0.1, 10)
            return list((factors * settings.gamma_value("scale", X, weights)).tolist())
        values = {settings.gamma_value(each, X, weights) for each in _listed("gammas", self.gammas)}
        return [*sorted(values)]

    def _splits(self, X: Matrix, y: Any, groups: Any, class_sizes: Floats) -> list[Split] | None:
        """None for leave-one-out."""
        splitter = check_cv(self.cv, y, classifier=True)
        if type(splitter) is LeaveOneOut:
            if 1 in class_sizes:
                raise InputError("Leave-one-out cannot leave out the only row of a class.")
            return None
        rows = np.arange(len(y))
        splits = [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
        if not splits or not all(len(test) for _, test in splits):
            raise InputError("cv must give at least one split, each with some rows to test.")
        return splits

    def _rank(
        self, Cs: Floats, gammas: list[float | None], outcomes: list[list[list[Outcome]]]
    ) -> list[str | None]:
        """Record the scores and the best pair. Returns every solve's shortcoming."""
        cells = [
            [split[place] for split in splits] for place in range(len(Cs)) for splits in outcomes
        ]
        scores = np.array([[score for score, _ in cell] for cell in cells])
        shortcomings = [[each for _, some in cell for each in some] for cell in cells]
        params = [
            {"C": C} | ({"gamma": gamma} if gamma else {}) for C in Cs.tolist() for gamma in gammas
        ]
        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise InputError("Every score is NaN. Does each split's test set have every class?")
        # Means that differ only by the order of their sums are ties.
        merits = [-np.inf if np.isnan(mean) else float(f"{mean:.12e}") for mean in means]
        ranks = rankdata(np.negative(merits), method="min").astype(np.int32)
        self.cv_results_ = (
            {f"param_{name}": np.array([each[name] for each in params]) for name in params[0]}
            | {"params": params}
            | {f"split{k}_test_score": column for k, column in enumerate(scores.T)}
            | {
                "mean_test_score": means,
                "std_test_score": scores.std(axis=1),
                "rank_test_score": ranks,
            }
            | {"certified": np.array([not any(some) for some in shortcomings])}
        )
        self.Cs_ = Cs
        self.gammas_ = np.array(gammas) if gammas[0] else None
        self.best_index_ = int(ranks.argmin())
        self.best_params_ = params[self.best_index_]
        self.best_score_ = float(means[self.best_index_])
        self.C_ = self.best_params_["C"]
        return [each for some in shortcomings for each in some]


def _spread(name: str, count: object, low: float, high: float) -> Floats:
    count = checks.count(name, count)
    return np.geomspace(low, high, count) if count > 1 else np.ones(1)


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, numbers.Real):  # It would be too easily mistaken for a count.
        raise InputError(f"{name} must be a count or a list. For one value, write [{values}].")
    listed = np.ravel(np.array(values, dtype=object)).tolist()
    if not listed:
        raise InputError(f"{name} is empty.")
    return list(listed)
