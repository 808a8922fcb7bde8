"""`ConvexGridSearchCV`."""

from __future__ import annotations

import time
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.utils import indexable
from sklearn.utils.validation import _check_method_params

from convexsvm.common import checks
from convexsvm.common.parallel import counting
from convexsvm.errors import InputError
from convexsvm.estimators import settings
from convexsvm.estimators.search.folds import Outcome
from convexsvm.estimators.search.scoring import Scoring
from convexsvm.estimators.search.trials import Trials, are_certified, fit_with, splits_of
from convexsvm.pipeline.notes import summary


class ConvexGridSearchCV(GridSearchCV):  # type: ignore[misc]
    """scikit-learn's `GridSearchCV`, with the work that its fits have in common done once.

    It has the same arguments, attributes and scores. The estimator is one of this package's, alone
    or at the end of a `Pipeline`. The steps before it are fitted once for each split and setting.
    Its kernel matrix is computed once for all the values of C, nu and epsilon, and each of those
    starts from the last. Any other estimator is searched too, with only the first of these gains.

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
        total = len(candidates) * len(splits)
        with counting(self.verbose > 0, "cross-validation", total, " fits") as counter:
            estimator, keywords = clone(self.estimator), routed.estimator.fit
            outcomes = Trials(estimator, splits, keywords, scoring, *how, counter).run(candidates)
            counter.catch_up(total)

        with settings.all_or_nothing(self):
            self.scorer_ = getattr(scorer, "_scorers", scorer)
            self._choose(candidates, outcomes, metric)
            if self.refit:
                self._refit(X, y, routed.estimator.fit)
        shortcomings = [one for row in outcomes for each in row for one in each.shortcomings]
        settings.warn(summary(shortcomings, "problems of the search"))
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
