"""Fitting and scoring every candidate of a search on every split.

1. The candidates are grouped by their parameters for the preprocessing, which is all of a
   `Pipeline` but its last step. That is fitted once for each group and split.
2. Candidates that then differ only in an SVM's C, ν and ε are solved together, in folds.py.
3. Every other fit is made on its own, as `GridSearchCV` makes it. So is one that step 2 refuses.
"""

from __future__ import annotations

import copy
import itertools
import numbers
import time
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from traceback import format_exc
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import _check_method_params, _num_samples

from convexsvm.errors import InputError
from convexsvm.estimators import inputs
from convexsvm.estimators.base import BaseSVM
from convexsvm.estimators.folds import (
    ALONG,
    REFUSALS,
    Cell,
    Folds,
    Outcome,
    Rows,
    Split,
    can_share,
    with_parameters,
)
from convexsvm.estimators.scoring import Score, Scoring
from convexsvm.numerics.arrays import Floats, Indices, slices
from convexsvm.numerics.parallel import (
    SILENT,
    Counter,
    counting,
    run_tasks,
    stays_in_process,
    threads_for,
    worker_count,
)
from convexsvm.numerics.threads import thread_count

Candidates = dict[int, dict[str, Any]]
"""Parameters, by the candidate's number in the search."""

# Tuning:
_SPLITS_AT_ONCE = 6  # The preprocessed rows of so many are in memory together.
_LEAST_TRAINED = 0.45  # If a split trains on a smaller share, the other rows are too dear to carry.
_KERNEL_BYTES = 2e9  # For the matrices of all the threads.


def splits_of(splitter: Any, X: Any, y: Any, **params: Any) -> list[Split]:
    """A scikit-learn splitter's splits."""
    rows = np.arange(_num_samples(X))
    if type(splitter) is LeaveOneOut and len(rows) > 1:
        return [Split(None, row) for row in rows[:, None]]
    splits = [Split(rows[train], rows[test]) for train, test in splitter.split(X, y, **params)]
    if not splits or not all(len(split.test) for split in splits):
        raise InputError("cv must give at least one split, each with some rows to test.")
    return splits


class _Fold(NamedTuple):
    """A split's training rows as they reach the last step, and the fitted steps before it."""

    steps: list[tuple[str, Any]]
    X: Any
    y: Any
    params: dict[str, Any]
    seconds: float
    rows: Rows | None
    """The same with the rows to score, if an SVM can take them as rows of weight 0."""


class _Recorder(BaseEstimator):  # type: ignore[misc]
    """Takes the place of a pipeline's last step, to keep what the pipeline would give to it."""

    def __init__(self, last: Any) -> None:
        self.last = last

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        self.given_ = X, y, params
        return self

    def predict(self, X: Any) -> Any:
        """The rows themselves, so that the pipeline's `predict` gives them as transformed."""
        return X

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.last)


@dataclass(frozen=True, eq=False)
class Trials:
    """An unfitted estimator, and the splits on which to try it. The rows are those of `scoring`.

    Attributes:
        params: The keywords of the estimator's `fit`, for all the rows.
        scores_training: Whether to score the training rows too.
        counter: Counts the fits, of one candidate on one split.
    """

    estimator: Any
    splits: list[Split]
    params: dict[str, Any]
    scoring: Scoring
    scores_training: bool = False
    n_jobs: int | None = None
    pre_dispatch: Any = "2*n_jobs"
    counter: Counter = SILENT

    def run(self, candidates: list[dict[str, Any]]) -> list[list[Outcome]]:
        """The outcomes by candidate, and then by split."""
        prefix = f"{self.estimator.steps[-1][0]}__" if type(self.estimator) is Pipeline else ""
        outcomes: dict[Cell, Outcome] = {}
        of_last_step = {name for each in candidates for name in each if name.startswith(prefix)}
        for preprocessing, group in _grouped(dict(enumerate(candidates)), of_last_step):
            outcomes |= self._with_preprocessing(preprocessing, group, prefix)
        splits = range(len(self.splits))
        return [[outcomes[each, split] for split in splits] for each in range(len(candidates))]

    def run_showing(self, candidates: list[dict[str, Any]], bar: bool) -> list[list[Outcome]]:
        """The same, with a progress bar of its own if that is asked for."""
        total = len(candidates) * len(self.splits)
        with counting(bar, "cross-validation", total, " fits") as counter:
            outcomes = replace(self, counter=counter).run(candidates)
            counter.catch_up(total)
        return outcomes

    @cached_property
    def _n(self) -> int:
        return int(_num_samples(self.scoring.X))

    def _with_preprocessing(
        self, preprocessing: dict[str, Any], candidates: Candidates, prefix: str
    ) -> dict[Cell, Outcome]:
        """The outcomes of candidates that share these parameters, and have more for a last step.

        The names of those start with `prefix`, which is empty if the estimator is no pipeline.
        """
        estimator = last = self.estimator
        if prefix:
            estimator = _configured(estimator, preprocessing)
            name, last = estimator.steps[-1]
            if f"{name}__" != prefix or not hasattr(last, "fit"):  # The grid has replaced it.
                return self._apart(estimator, candidates, {})
        models = list(self._sharing(last, candidates, prefix))
        fewest = min(self._n if train is None else len(train) for train, _ in self.splits)
        if prefix or (models and fewest < _LEAST_TRAINED * self._n):
            return self._split_by_split(estimator, candidates, models)
        outcomes = {}
        if self.params.keys() <= {"sample_weight"}:  # Every split is a weighting of the same rows.
            X, y, weights = self.scoring.X, self.scoring.y, self.params.get("sample_weight")
            outcomes = self._together(models, [Rows(X, y, weights, dict(enumerate(self.splits)))])
        return self._apart(estimator, candidates, outcomes)

    def _split_by_split(
        self, estimator: Any, candidates: Candidates, models: list[tuple[BaseSVM, Candidates]]
    ) -> dict[Cell, Outcome]:
        """The outcomes where each split has rows of its own, which step 1 prepares."""
        outcomes, prepare = {}, delayed(partial(self._fold, estimator, bool(models)))
        for part in slices(len(self.splits), max(_SPLITS_AT_ONCE, worker_count(self.n_jobs))):
            numbers = range(part.start, part.stop)
            prepared = Parallel(self.n_jobs, prefer="threads")(map(prepare, numbers))
            folds = dict(zip(numbers, prepared, strict=True))
            found = self._together(models, [fold.rows for fold in prepared if fold and fold.rows])
            found = self._apart(estimator, candidates, found, folds)
            for (candidate, number), each in found.items():
                seconds = folds[number].seconds / len(candidates) if folds[number] else 0.0
                outcomes[candidate, number] = each._replace(fit_time=each.fit_time + seconds)
        return outcomes

    def _sharing(
        self, last: Any, candidates: Candidates, prefix: str
    ) -> Iterator[tuple[BaseSVM, Candidates]]:
        """The SVMs that step 2 can take, each with its candidates' values of C, ν and ε."""
        if not isinstance(last, BaseSVM):
            return
        along = {name: vars(last)[name] for name in ALONG if name in vars(last)}
        own = {each.name for each in fields(last) if each.init}
        unprefixed = {
            number: along | {name.removeprefix(prefix): value for name, value in each.items()}
            for number, each in candidates.items()
        }
        for rest, group in _grouped(unprefixed, along):
            model = (with_parameters if rest.keys() <= own else _configured)(last, rest)
            if can_share(model) and not self.scoring.needs_model(model):
                yield model, group

    def _fold(self, estimator: Any, for_svm: bool, number: int) -> _Fold | None:
        """Step 1: fit any preprocessing to a split's training rows. None if that fails."""
        began, split = time.perf_counter(), self.splits[number]
        train = split.training(self._n)
        X, y = _safe_split(estimator, self.scoring.X, self.scoring.y, train)
        params = _check_method_params(self.scoring.X, self.params, train)
        steps, given, rows = [], (X, y, params), None
        transform = _Recorder(None).predict  # With no steps, the rows stay as they are.
        try:
            if type(estimator) is Pipeline:
                pipeline, (name, last) = copy.copy(estimator), estimator.steps[-1]
                pipeline.steps = [*clone(estimator.steps[:-1], safe=False), (name, _Recorder(last))]
                fit_with(pipeline, X, y, params)
                steps, given, transform = pipeline.steps[:-1], pipeline[-1].given_, pipeline.predict
            if for_svm and given[2].keys() <= {"sample_weight"}:
                test = _safe_split(estimator, self.scoring.X, self.scoring.y, split.test, train)
                scored = transform(X) if self.scores_training else None
                rows = _stacked(number, given, (transform(test[0]), test[1]), scored)
        except Exception:  # Each candidate's own fit will report it.
            return None
        return _Fold(steps, *given, time.perf_counter() - began, rows)

    def _together(
        self, models: list[tuple[BaseSVM, Candidates]], rows: list[Rows]
    ) -> dict[Cell, Outcome]:
        """Step 2. Each worker takes whole `Folds`, and then all share each that is left."""
        if not (models and rows):
            return {}
        shared = self.splits, self.scoring, self.scores_training, self.counter
        # A grid usually ends with its largest gamma, which takes longest, and so should go first.
        work = [Folds(model, some, each, *shared) for model, some in models[::-1] for each in rows]
        kernels = [vars(model).get("kernel", "linear") for model, _ in models]
        # A user's function is called from several threads only if the user asks for workers.
        n_jobs = self.n_jobs or (1 if any(map(inputs.is_function, kernels)) else None)
        with threads_for(n_jobs):
            in_process, threads = stays_in_process(n_jobs), thread_count()
            stored = 8 * _num_samples(rows[0].X) ** 2 * any(each != "linear" for each in kernels)
            only_one_fits = in_process and stored * threads > _KERNEL_BYTES > 2 * stored
            # So many go to the workers. A last one on its own would leave the others idle.
            count = len(work) - (in_process and len(work) % threads == 1)
            count = 0 if count < 2 * threads or only_one_fits else count
            n_fits = 0 if in_process else len(work[0].candidates) * len(rows[0].splits)
            done = partial(self.counter.add, n_fits)  # Other processes cannot count.
            results = run_tasks(Folds.run, work[:count], n_jobs=n_jobs, each_done=done)
            results += [replace(each, n_jobs=n_jobs).run() for each in work[count:]]
        return {cell: outcome for some in results for cell, outcome in some.items()}

    def _apart(
        self,
        estimator: Any,
        candidates: Candidates,
        outcomes: dict[Cell, Outcome],
        folds: dict[int, _Fold | None] | None = None,
    ) -> dict[Cell, Outcome]:
        """Step 3. Returns the outcomes, with all that they lack for these candidates and folds."""
        folds = folds or dict.fromkeys(range(len(self.splits)))
        cells = [cell for cell in itertools.product(candidates, folds) if cell not in outcomes]
        if cells:
            fit = delayed(self._fit_and_score)
            tasks = (fit(estimator, candidates[each], k, folds[k]) for each, k in cells)
            workers = Parallel(self.n_jobs, pre_dispatch=self.pre_dispatch, return_as="generator")
            for cell, outcome in zip(cells, workers(tasks), strict=True):
                outcomes[cell] = outcome
                self.counter()
        return outcomes

    def _fit_and_score(
        self, estimator: Any, candidate: dict[str, Any], number: int, fold: _Fold | None
    ) -> Outcome:
        model, began = _configured(estimator, candidate), time.perf_counter()
        X, y, error_score = self.scoring.X, self.scoring.y, self.scoring.error_score
        train, test = self.splits[number].training(self._n), self.splits[number].test
        last = model.steps[-1][1] if isinstance(model, Pipeline) else model
        try:
            # Constraints are checked against the input of the pipeline that fits them.
            if fold and fold.steps and getattr(last, "constraints", None) is None:
                model.steps[:-1] = fold.steps
                warning = _fit_quietly(last, fold.X, fold.y, fold.params)
            else:
                X_train, y_train = _safe_split(model, X, y, train)
                params = _check_method_params(X, self.params, train)
                warning = _fit_quietly(model, X_train, y_train, params)
        except Exception as error:
            if error_score == "raise":
                error.add_note(f"That is on the training rows of a split, with {candidate}.")
                raise
            names = getattr(self.scoring.scorer, "_scorers", None)
            score = error_score if names is None else dict.fromkeys(names, error_score)
            seconds = time.perf_counter() - began
            return Outcome(score, score, seconds, 0.0, format_exc(), certified=False)

        def scored(rows: Indices) -> Score:
            return self.scoring.of_model(model, _safe_split(model, X, None, rows, train)[0], rows)

        fitted = time.perf_counter()
        test_score = scored(test)
        times = fitted - began, time.perf_counter() - fitted
        train_score = scored(train) if self.scores_training else None
        certified = getattr(last, "status_", None) == "optimal"
        return Outcome(test_score, train_score, *times, None, [warning], certified)


def are_certified(outcomes: Iterable[Outcome]) -> bool:
    """Whether every solve behind these outcomes is."""
    return all(each.certified and not any(each.shortcomings) for each in outcomes)


def shortcomings_of(outcomes: Iterable[Iterable[Outcome]]) -> list[str | None]:
    """For each solve of a search, why it is not certified, or None."""
    return [one for row in outcomes for each in row for one in each.shortcomings]


def ranks_of(means: Floats) -> NDArray[np.int32]:
    """1 for the highest. Means that differ only by the order of their sums tie, and NaN is last."""
    if np.isnan(means).all():
        raise InputError("Every score is NaN. Does each split's test set have every class?")
    losses = np.array([np.inf if np.isnan(mean) else -float(f"{mean:.12e}") for mean in means])
    return (1 + np.sort(losses).searchsorted(losses)).astype(np.int32)


def _configured(estimator: Any, parameters: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(parameters, safe=False))


def fit_with(model: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
    """Call `fit`, which may take no y."""
    model.fit(*((X,) if y is None else (X, y)), **params)


def _fit_quietly(model: Any, X: Any, y: Any, params: dict[str, Any]) -> str | None:
    """Fit. An SVM returns its warning, so that a search can give one for all its fits."""
    if type(model).fit is BaseSVM.fit and params.keys() <= {"sample_weight"}:
        return BaseSVM._fit_or_restore(model, X, y, params.get("sample_weight"))
    fit_with(model, X, y, params)
    return None


def _grouped(
    candidates: Candidates, varying: Container[str]
) -> Iterable[tuple[dict[str, Any], Candidates]]:
    """Each setting of the other parameters, with its candidates' values of the `varying` ones."""
    groups: dict[tuple[Any, ...], tuple[dict[str, Any], Candidates]] = {}
    for number, candidate in candidates.items():
        own = {name: value for name, value in candidate.items() if name in varying}
        rest = {name: value for name, value in candidate.items() if name not in varying}
        key = tuple(  # Objects are equal only if they are the same.
            (name, type(value), value if isinstance(value, str | numbers.Number) else id(value))
            for name, value in rest.items()
        )
        groups.setdefault(key, (rest, {}))[1][number] = own
    return groups.values()


def _stacked(
    number: int, training: tuple[Any, Any, dict[str, Any]], test: tuple[Any, Any], scored: Any
) -> Rows | None:
    """A split's training rows, and after them those to score. None if they cannot be joined.

    `scored` is the training rows as they are scored, or None. A step such as `TargetEncoder` gives
    other values for those than it does in the fit.
    """
    X, y, params = training
    n, n_test = _num_samples(X), _num_samples(test[0])
    if not hasattr(X, "shape") or n < _LEAST_TRAINED * n_test:
        return None
    parts, own_rows = [(X, y), test], None
    if scored is not None and not _are_equal(X, scored):
        parts.append((scored, y))
        own_rows = n + n_test + np.arange(n)
    blocks, labels = zip(*parts, strict=True)
    try:
        is_sparse = sparse.issparse(X)
        rows = sparse.vstack(blocks, format="csr") if is_sparse else np.concatenate(blocks)
        weights = inputs.row_weights(params.get("sample_weight"), n)
    except REFUSALS:
        return None
    weights = np.append(weights, np.zeros(rows.shape[0] - n))
    split = Split(np.arange(n), n + np.arange(n_test))
    return Rows(
        rows, y if y is None else np.concatenate(labels), weights, {number: split}, own_rows
    )


def _are_equal(A: Any, B: Any) -> bool:
    return not (A != B).nnz if sparse.issparse(A) else np.array_equal(A, B)
