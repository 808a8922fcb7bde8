"""`ConvexGridSearchCV` and `ConvexSVCCV`, which both set up the search of trials.py."""

from __future__ import annotations

import copy
import numbers
import time
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import _check_method_params, check_is_fitted

from convexsvm.errors import InputError
from convexsvm.estimators import calibration, inputs, on_blocks
from convexsvm.estimators.base import warn
from convexsvm.estimators.folds import Outcome, adopt_blank, with_parameters
from convexsvm.estimators.inputs import Training
from convexsvm.estimators.scoring import Scoring, Unscored, wants_probabilities
from convexsvm.estimators.trials import (
    Trials,
    are_certified,
    fit_with,
    ranks_of,
    shortcomings_of,
    splits_of,
)
from convexsvm.estimators.with_kernels import ConvexSVC, KernelClassifier
from convexsvm.kernels.functions import Linear
from convexsvm.numerics.arrays import Floats
from convexsvm.pipeline.notes import summary
from convexsvm.problem import checks


class ConvexGridSearchCV(GridSearchCV):  # type: ignore[misc]
    """scikit-learn's `GridSearchCV`, with the work that its fits have in common done once.

    It has the same arguments, attributes and scores. The estimator is one of this package's, alone
    or at the end of a `Pipeline`. The steps before it are fitted once for each split and setting.
    The values of C, nu and epsilon share their kernel values, and each C and epsilon starts from
    the last. Any other estimator is searched too, with only the first of these gains.

    - The matrix is stored if that saves time and it fits in half of `cache_size`, whose default
      here means 2,000 MB. `time_limit` is for each fit.
    - Only the preprocessing is shared for `penalty=None`, a `max_iter` below 1,000, Crammer–Singer,
      `SoftmaxClassifier`, a score of calibrated probabilities, or a scorer that is a plain
      function. With constraints, the whole pipeline is fitted each time.
    - With `LeaveOneOut` and no preprocessing only the support vectors need a solve, unless `nu`,
      gamma="scale" or balanced weights make every row matter.

    With the default `n_jobs`, the SVMs use the threads that BLAS is allowed, and all else is done
    in turn. A `verbose` above 0 shows a bar on standard error.

    Attributes:
        cv_results_: As in `GridSearchCV`. Fits that are made together share their time equally.
            "certified" tells whether every solve behind a candidate's scores was.
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, and then fit the best to all the rows.

        Args:
            params: For the estimator, the scorer and the splitter, as in `GridSearchCV.fit`.

        Warns:
            ConvergenceWarning: Some problem is not certified.
        """
        if getattr(self, "_skl_callbacks", None):  # They expect to see each fit on its own.
            return super().fit(X, y, **params)  # type: ignore[no-any-return]
        self._validate_params()
        checks.refuse_lazy(X, "X")
        scorer, metric = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params))
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = splits_of(splitter, X, y, **routed.splitter.split)
        candidates = list(ParameterGrid(self.param_grid))
        if not candidates:
            raise InputError("No fits were performed, since param_grid has no candidates.")

        scoring = Scoring(self.scoring, scorer, X, y, routed.scorer.score, self.error_score)
        how = self.return_train_score, self.n_jobs, self.pre_dispatch
        trials = Trials(clone(self.estimator), splits, routed.estimator.fit, scoring, *how)
        outcomes = trials.run_showing(candidates, self.verbose > 0)

        fitted = copy.copy(self)  # So that a failure leaves the search as it was.
        fitted.scorer_ = getattr(scorer, "_scorers", scorer)
        fitted._choose(candidates, outcomes, metric)
        if self.refit:
            fitted._refit(X, y, routed.estimator.fit)
        self.__dict__ = fitted.__dict__
        warn(summary(shortcomings_of(outcomes), "problems of the search"))
        return self

    def _choose(
        self, candidates: list[dict[str, Any]], outcomes: list[list[Outcome]], metric: str
    ) -> None:
        """Set `cv_results_`, and the attributes of the best candidate."""
        records = [each._asdict() | {"shortcomings": None} for row in outcomes for each in row]
        _warn_or_raise_about_fit_failures(records, self.error_score)
        if callable(self.scoring):
            _insert_error_scores(records, self.error_score)
        self.n_splits_ = len(outcomes[0])
        self.multimetric_ = isinstance(records[0]["test_scores"], dict)
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(records[0]["test_scores"])
            metric = self.refit
        results = self._format_results(candidates, self.n_splits_, records)
        self.cv_results_ = results | {"certified": np.array(list(map(are_certified, outcomes)))}
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_)
            self.best_params_ = candidates[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, X: Any, y: Any, params: dict[str, Any]) -> None:
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        began = time.perf_counter()
        fit_with(best, X, y, params)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - began
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


@dataclass(kw_only=True, eq=False, repr=False)
class ConvexSVCCV(KernelClassifier):
    """A `ConvexSVC` whose C and gamma are chosen by cross-validation.

    Unlike in `GridSearchCV`, "scale" is computed once from all the rows, a scorer receives an array
    and must take any `sample_weight`, and `LeaveOneOut` scores all the held-out predictions
    together, so that "roc_auc" works.

    Args:
        Cs: The values of C, or how many to spread from 0.01 to 1000. For the linear kernel that
            range is divided by the number of features times their variance.
        gammas: The values of gamma, or how many to spread from a tenth of "scale" to ten times it.
            The default is five, if the kernel is "rbf", "poly" or "laplacian".
        cv: Anything that `GridSearchCV` takes. The default is five stratified folds.
        scoring: One scorer, or its name. The default is accuracy. One that needs probabilities,
            such as "neg_log_loss", implies `probability=True`.
        cache_size: Megabytes for kernel values. The whole matrix is stored if it fits in half.
        time_limit: Seconds for each fit, of one C on one split.
        n_jobs: As in `ConvexGridSearchCV`.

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
    # These are no parameters here.
    gamma: ClassVar[None] = None  # type: ignore[assignment, misc]
    shrinking: ClassVar[None] = None  # type: ignore[assignment, misc]
    warm_start: ClassVar[None] = None  # type: ignore[assignment, misc]

    __metadata_request__fit: ClassVar = {"groups": False}  # It is the splitter that asks.

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        constraint_data: Any = None,
    ) -> Self:
        """Score every C and gamma, then fit the best to all the rows.

        Args:
            sample_weight: It weighs the rows in the scores too.
            groups: For a splitter that needs them.
            constraint_data: As for `ConvexSVC`. Each split's fit gets its own rows' part.

        Warns:
            ConvergenceWarning: Some problem is not certified.
        """
        warn(self._fit_or_restore(groups, X, y, sample_weight, constraint_data))
        return self

    def _fit(self, groups: Any, *given: Any) -> list[str | None]:
        if self.penalty is None:
            raise InputError("penalty=None has no C to choose. Use ConvexSVC.")
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise InputError(f"scoring must be one scorer or its name, not {self.scoring!r}.")
        model = self._model()
        data = model._read(*given)
        model._options(data)  # A bad parameter is no fault of any one split.
        candidates = self._candidates(data)
        if data.objects and not self.constraints:
            model.kernel = "precomputed"
        rows = given[0] if self.constraints else data.X  # Constraints read them as they were given.
        try:
            scores, outcomes = self._search(model, rows, data, groups, candidates)
        except TypeError as error:
            if "sample_weight" not in str(error):
                raise
            raise InputError("The rows have weights. The scorer must take sample_weight.") from None
        self._choose(candidates, scores, [are_certified(each) for each in outcomes])

        best = self._model(**self.best_params_)
        shortcomings = best._fit(*given)
        _share_fit(best, self)
        return shortcomings_of(outcomes) + shortcomings

    def _model(self, **parameters: Any) -> ConvexSVC:
        """The `ConvexSVC` that is being tuned."""
        names = {each.name for each in fields(ConvexSVC) if each.init} - {"verbose"}
        shared = {name: value for name, value in vars(self).items() if name in names}
        scorer = get_scorer(self.scoring) if isinstance(self.scoring, str) else self.scoring
        if wants_probabilities(scorer):
            shared["probability"] = True
        return ConvexSVC(**shared | parameters)

    def _candidates(self, data: Training) -> list[dict[str, float]]:
        """Set `Cs_` and `gammas_`, and return their combinations."""
        value = partial(inputs.gamma_value, X=data.X, weights=data.weights)
        if isinstance(self.Cs, numbers.Integral):
            unit = value("scale") if self.kernel in ("linear", Linear()) else 1.0
            self.Cs_ = unit * _spread("Cs", self.Cs, 0.01, 1000)
        else:
            self.Cs_ = np.unique([checks.number("Each of Cs", C) for C in _listed("Cs", self.Cs)])
        if not inputs.has_gamma(self.kernel):
            if self.gammas is not None:
                raise InputError(f"gammas has no meaning for the kernel {self.kernel!r}.")
            self.gammas_: Any = None
            return [{"C": C} for C in self.Cs_.tolist()]
        gammas = 5 if self.gammas is None else self.gammas
        if isinstance(gammas, numbers.Integral):
            self.gammas_ = value("scale") * _spread("gammas", gammas, 0.1, 10)
        else:
            self.gammas_ = np.unique([value(each) for each in _listed("gammas", gammas)])
        return [{"C": C, "gamma": g} for C in self.Cs_.tolist() for g in self.gammas_.tolist()]

    def _search(
        self, model: Any, X: Any, data: Training, groups: Any, candidates: list[dict[str, float]]
    ) -> tuple[Floats, list[list[Outcome]]]:
        """Each candidate's scores, of which leave-one-out gives only one, and its outcomes."""
        assert data.classes is not None
        y, weighted = data.classes[data.y], {"sample_weight": data.weights}
        splits = splits_of(check_cv(self.cv, y, classifier=True), X, y, groups=groups)
        scorer = check_scoring(model, self.scoring)
        scoring = Scoring(self.scoring, scorer, X, y, weighted if np.ptp(data.weights) else {})
        leaves_one_out = splits[0].train is None
        if leaves_one_out and 1 in np.bincount(data.y, data.weights > 0):
            raise InputError("Leave-one-out cannot leave out the only row of a class.")
        if leaves_one_out and wants_probabilities(scorer) and calibration.is_wanted(model):
            raise InputError('With leave-one-out, probabilities need loss="logistic".')
        if not (leaves_one_out or all(data.weights[split.test].any() for split in splits)):
            raise InputError("The test rows of some split all have a weight of 0.")

        params = weighted if (data.weights != 1).any() else {}
        if data.constraint_data is not None:
            params = params | {"constraint_data": data.constraint_data}
        of_a_split = Unscored(**vars(scoring)) if leaves_one_out else scoring
        trials = Trials(model, splits, params, of_a_split, n_jobs=self.n_jobs)
        outcomes = trials.run_showing(candidates, inputs.verbosity(self.verbose))
        scores: Any = np.array([[each.test_scores for each in row] for row in outcomes])
        if leaves_one_out:
            model, rows = with_parameters(model, candidates[0]), np.arange(len(y))
            adopt_blank(model, model._pose(data), data)
            scores = [[scoring.of_model(model._with_scores(each, X), X, rows)] for each in scores]
        return np.asarray(scores, float), outcomes

    def _choose(
        self, candidates: list[dict[str, float]], scores: Floats, certified: list[bool]
    ) -> None:
        """Set `cv_results_`, and the attributes of the best candidate."""
        means = scores.mean(axis=1)
        ranks = ranks_of(means)
        self.cv_results_ = {
            **{f"param_{name}": np.array([c[name] for c in candidates]) for name in candidates[0]},
            "params": candidates,
            **{f"split{k}_test_score": column for k, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
            "certified": np.array(certified),
        }
        self.best_index_ = int(ranks.argmin())
        self.best_params_ = candidates[self.best_index_]
        self.best_score_, self.C_ = float(means[self.best_index_]), self.best_params_["C"]

    @property
    def best_estimator_(self) -> ConvexSVC:
        """The fitted model as a plain `ConvexSVC`."""
        check_is_fitted(self)
        model = self._model(**self.best_params_)
        _share_fit(self, model)
        return model

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score by `scoring`, as in `GridSearchCV`."""
        if self.scoring is None:
            return on_blocks.accuracy(self, X, y, sample_weight)
        checks.refuse_lazy(X, "X")
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(get_scorer(self.scoring)(self.best_estimator_, X, y, **weighted))

    def _gives_probabilities(self) -> bool:
        return self._model()._gives_probabilities()

    def get_metadata_routing(self) -> Any:
        """The estimator's own requests, and those of its splitter."""
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(splitter=self.cv, method_mapping=to_split)


def _share_fit(source: KernelClassifier, target: KernelClassifier) -> None:
    """Give `target` the fitted attributes of a `ConvexSVC` that `source` has, and no others."""
    for name in ["_machine", *(each.name for each in fields(ConvexSVC) if not each.init)]:
        target.__dict__.pop(name, None)
        if name in vars(source):
            setattr(target, name, vars(source)[name])


def _spread(name: str, count: object, low: float, high: float) -> Floats:
    count = checks.count(name, count)
    return np.geomspace(low, high, count) if count > 1 else np.ones(1)


def _listed(name: str, values: Any) -> Any:
    if isinstance(values, numbers.Real):  # It would be too easily mistaken for a count.
        raise InputError(f"{name} must be a count or a list. For one value, write [{values}].")
    if not (listed := np.ravel(np.array(values, dtype=object)).tolist()):
        raise InputError(f"{name} is empty.")
    return listed
