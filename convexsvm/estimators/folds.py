"""One SVM on several splits of its rows, along its values of C, ν and ε.

The estimator poses its problems on all the rows, and a split gives no weight to those that it
holds out. So no model is built for a split: its held-out scores are read from the solutions, as in
pipeline/held_out.py. Where only the weights and C differ, the splits and the values of C are one
batch. Each batch starts from the last, and with many features all read one kernel matrix.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import _num_samples

from convexsvm.errors import ConvexSVMError
from convexsvm.estimators import inputs
from convexsvm.estimators.base import BaseSVM, repays_storing
from convexsvm.estimators.inputs import Training
from convexsvm.estimators.linear import USUAL_PASSES, SoftmaxClassifier
from convexsvm.estimators.scoring import Score, Scoring
from convexsvm.numerics.arrays import Floats, Indices, slices
from convexsvm.numerics.parallel import Counter, worker_count
from convexsvm.pipeline import small
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.batch_solutions import Solutions
from convexsvm.pipeline.batch_solving import sharing, solve_batch, takes_start
from convexsvm.pipeline.held_out import copies_at_once, left_out_scores, scores_of
from convexsvm.pipeline.options import Options
from convexsvm.problem.svm import Problem, on_points

ALONG = ("C", "nu", "epsilon")
"""The parameters that change no kernel value, and between whose values a warm start helps."""

_NUMBERS = (float, int, np.floating, np.integer)

REFUSALS = (ConvexSVMError, ValueError, TypeError)
"""A fit that meets one of these here is made again on its own, to fail as it does alone."""


class Split(NamedTuple):
    """Row numbers. `train` is None where it has all the rows but `test`, to save the memory."""

    train: Indices | None
    test: Indices

    def training(self, n: int) -> Indices:
        """The training rows, of n in all."""
        return np.delete(np.arange(n), self.test) if self.train is None else self.train


class Outcome(NamedTuple):
    """What came of one candidate on one split. The first five are named as in scikit-learn.

    Attributes:
        shortcomings: For each solve, why it is not certified, or None.
        certified: False if the fit failed or has warned by itself, or is not one of an SVM.
    """

    test_scores: Score
    train_scores: Score
    fit_time: float
    score_time: float
    fit_error: str | None = None
    shortcomings: Any = ()
    certified: bool = True


Cell = tuple[int, int]
"""The numbers of a candidate and of a split."""


class Rows(NamedTuple):
    """What an SVM is given.

    Attributes:
        splits: By their numbers in the search, and in the numbering of X.
        scored: The rows of X that stand for a split's training rows when those are scored, if they
            are not the same.
    """

    X: Any
    y: Any
    sample_weight: Any
    splits: dict[int, Split]
    scored: Indices | None = None


def can_share(model: Any) -> bool:
    """Whether this is one of our SVMs, and fits a row of weight 0 as if it were not there."""
    is_ours = isinstance(model, BaseSVM) and type(model).__module__.startswith("convexsvm.")
    if not is_ours or "cv" in vars(model):
        return False
    is_joint = "kernel" not in vars(model) and vars(model).get("multi_class", "ovr") != "ovr"
    is_joint = is_joint or isinstance(model, SoftmaxClassifier)
    # With no penalty there are many optima, and where a fit is stopped early depends on its route.
    # Each split must get the model that its own fit would.
    stops_early = isinstance(model.max_iter, _NUMBERS) and 0 <= model.max_iter < USUAL_PASSES
    is_unique = vars(model).get("penalty", "l2") is not None and not stops_early
    return model.constraints is None and not is_joint and is_unique


def with_parameters(model: Any, parameters: dict[str, Any]) -> Any:
    """A copy of an unfitted SVM with these of its own parameters, sooner than by `clone`."""
    twin = copy.copy(model)
    vars(twin).update(parameters)
    return twin


def adopt_blank(model: BaseSVM, batch: Batch, data: Training) -> None:
    """Give the model the layout of a fit, with w = 0, so that it can turn scores into labels."""
    found = small.zeros(batch.form, batch.terms, with_w=False)
    model._adopt(Solutions(batch, Options(), found, {}, 0.0), data)


@dataclass(eq=False)
class Folds:
    """The fits of the candidates that differ only in parameters of `ALONG`.

    Attributes:
        model: Unfitted, with the parameters that the candidates share.
        candidates: By their numbers in the search, each one's values of those parameters.
        splits: Those of the search, in its own numbering of the rows, which `scoring` has too.
    """

    model: Any
    candidates: dict[int, dict[str, Any]]
    rows: Rows
    splits: list[Split]
    scoring: Scoring
    scores_training: bool
    counter: Counter
    n_jobs: int | None = 1

    _outcomes: dict[Cell, Outcome] = field(default_factory=dict, init=False)
    _previous: Solutions | None = field(default=None, init=False)
    """The last batch's, from which the next starts."""
    _shared: Problem | None = field(default=None, init=False)
    """The problem whose kernel matrix is stored, until `_stored_kernel` is closed."""
    _began: float = field(default=0.0, init=False)

    def run(self) -> dict[Cell, Outcome]:
        """The outcomes of all but the fits that were refused."""
        with ExitStack() as self._stored_kernel, suppress(*REFUSALS):
            model, self._began = copy.copy(self.model), time.perf_counter()
            data = model._read(self.rows.X, self.rows.y, self.rows.sample_weight)
            if self._splits_are_alike(data):
                self._on_splits(model, data, list(self.rows.splits))
            else:
                for number in self.rows.splits:
                    self._on_one_split(model, data, number)
        self._previous = self._shared = None  # They are large, and the search keeps this object.
        return self._outcomes

    def _on_one_split(self, model: Any, data: Training, number: int) -> None:
        """The split has its own gamma, class weights or classes."""
        with suppress(*REFUSALS):
            own = data.reweighted(model, data.weights * self._counts(number, data))
            if own.classes is not None:  # A linear fit takes one class only beside others.
                inputs.present_classes(own.y, own.costs)
            self._on_splits(model, own, [number])

    @cached_property
    def _proportional(self) -> set[int]:
        """The candidates whose C only multiplies their costs."""
        Cs = ((number, values.get("C")) for number, values in self.candidates.items())
        return {number for number, C in Cs if isinstance(C, _NUMBERS) and 0 < C < math.inf}

    @cached_property
    def _series(self) -> list[list[int]]:
        """The candidates in groups that differ only in C, from the fewest support vectors on."""
        orders = {
            number: (-values.get("epsilon", 0), values.get("nu", 0), values.get("C", 0))
            for number, values in self.candidates.items()
        }
        joining = self._proportional if self.model.time_limit is None else ()  # It is per fit.
        series: dict[Any, list[int]] = {}
        for number in sorted(orders, key=orders.__getitem__):
            key = orders[number][:2] if number in joining else number
            series.setdefault(key, []).append(number)
        return list(series.values())

    def _counts(self, number: int, data: Training) -> Floats:
        """How often each row is among a split's training rows."""
        n = len(data.weights)
        return np.bincount(self.rows.splits[number].training(n), minlength=n).astype(float)

    def _splits_are_alike(self, data: Training) -> bool:
        """Whether the splits' problems differ from those of all the rows only in their weights."""
        parameters = vars(self.model)
        if len(self.rows.splits) == 1 or len(self._proportional) < len(self.candidates):
            return False
        if parameters.get("class_weight") == "balanced":
            return False
        if data.gamma is not None and parameters["gamma"] == "scale":
            return False
        labels = np.zeros(len(data.weights), int) if data.classes is None else data.y
        present = np.count_nonzero(np.bincount(labels, costs := data.costs))
        trained = (split.training(len(labels)) for split in self.rows.splits.values())
        return all(
            np.count_nonzero(np.bincount(labels[rows], costs[rows])) == present for rows in trained
        )

    def _on_splits(self, model: Any, data: Training, numbers: list[int]) -> None:
        """Solve every series on these splits. If there is only one, `data` has its weights."""
        for candidates in self._series:
            with suppress(*REFUSALS):
                own = with_parameters(model, self.candidates[candidates[0]])
                self._along(own, data, numbers, candidates)

    def _along(self, model: Any, data: Training, numbers: list[int], candidates: list[int]) -> None:
        """Solve and score a series of candidates on the splits of these numbers.

        Unless that is a single fit, the candidates all have a C.
        """
        options = self._options(model, data)
        batch = self._on_stored_kernel(model._pose(data), options)
        if len(numbers) == len(candidates) == 1:
            solved = self._solve(batch, options, len(batch))
            model._adopt(solved, data)
            self._record(model, solved, numbers, candidates)
            return
        adopt_blank(model, batch, data)
        Cs = [float(self.candidates[each]["C"]) for each in candidates]
        unweighted = np.ones((1, len(data.weights)))
        leaves_one = all(self.rows.splits[each].train is None for each in numbers)
        if leaves_one and len(numbers) > 1 and not self.scores_training:
            whole = batch.reweighted(unweighted)
            for candidate, C in zip(candidates, Cs, strict=True):
                self._leaving_one_out(model, whole.at([C]), options, candidate)
            return
        # One batch has some splits at a stretch of the Cs. It has a split for each worker.
        longest = copies_at_once(batch, options)
        workers = worker_count(self.n_jobs) if options.time_limit is None else 1
        for part in slices(len(numbers), max(longest // len(Cs), workers)):
            counts = [self._counts(each, data) for each in numbers[part] if len(numbers) > 1]
            folds = batch.reweighted(np.array(counts) if counts else unweighted)
            for stretch in slices(len(Cs), longest):
                solved = self._solve(folds.at(Cs[stretch]), options, len(batch))
                self._record(model, solved, numbers[part], candidates[stretch])

    def _options(self, model: Any, data: Training) -> Options:
        """The estimator's. Its default cache is for one fit, and a search gets that of `solve`."""
        options: Options = model._options(data)
        model._previous(options)  # It checks warm_start.
        is_default = vars(model).get("cache_size") == getattr(type(model), "cache_size", 0)
        memory = max(options.memory_mb, Options.memory_mb) if is_default else options.memory_mb
        return replace(options, deadline=math.inf, memory_mb=memory)

    def _on_stored_kernel(self, batch: Batch, options: Options) -> Batch:
        """The batch on the kernel matrix of the last, or else on a new one that replaces it."""
        form, shared = batch.form, self._shared
        is_alone = len(self.candidates) == len(self.rows.splits) == 1
        if is_alone or not repays_storing(batch, options):
            return batch
        if shared and shared.kernel == form.kernel and (shared._form.centre == form.centre).all():
            return replace(batch, whole=on_points(batch.whole, shared._form.points))
        self._stored_kernel.close()
        batch = self._stored_kernel.enter_context(sharing(batch, options))
        self._shared = batch.whole
        return batch

    def _solve(self, batch: Batch, options: Options, n_problems: int) -> Solutions:
        # A large ν-SVM takes twice as long from another ν's solution as it does from nothing.
        is_warm = batch.nu is None and takes_start(batch.whole, options)
        start = self._previous if is_warm else None
        counter = self.counter.in_parts(n_problems)
        self._previous = solve_batch(batch, options, start, self.n_jobs, counter)
        return self._previous

    def _lap(self, n_fits: int) -> float:
        """The seconds since the last call, for each of so many fits."""
        before, self._began = self._began, time.perf_counter()
        return (self._began - before) / n_fits

    def _record(
        self, model: Any, solved: Solutions, numbers: list[int], candidates: list[int]
    ) -> None:
        """Score a batch, whose members go by split, then by binary problem and then by C."""
        n_Cs, n_fits = len(candidates), len(numbers) * len(candidates)
        members = list(slices(len(solved), len(solved) // len(numbers)))

        def scored(rows_of: Callable[[int], tuple[Indices, Indices]]) -> list[list[Score]]:
            """By split and then by C. `rows_of` numbers a split's rows here, and in the search."""
            parts = []
            for number, part in zip(numbers, members, strict=True):
                rows, originals = rows_of(number)
                scores = scores_of(solved, rows, part).reshape(len(rows), -1, n_Cs)
                parts.append((scores.transpose(2, 0, 1), originals))
            return self.scoring.of_scores(model, parts)

        fit_time = self._lap(n_fits)
        tests = scored(lambda number: (self.rows.splits[number].test, self.splits[number].test))
        score_time, trains = self._lap(n_fits), [[None] * n_Cs] * len(numbers)
        if self.scores_training:
            trains = scored(self._training_rows)
            self._lap(1)  # As in scikit-learn, this time counts for nothing.
        shortcomings = solved.shortcomings
        for number, part, test, train in zip(numbers, members, tests, trains, strict=True):
            for c, candidate in enumerate(candidates):
                own = shortcomings[part][c::n_Cs]
                outcome = Outcome(test[c], train[c], fit_time, score_time, None, own)
                self._outcomes[candidate, number] = outcome

    def _training_rows(self, number: int) -> tuple[Indices, Indices]:
        n, apart = _num_samples(self.scoring.X), self.rows.scored
        rows = self.rows.splits[number].training(n) if apart is None else apart
        return rows, self.splits[number].training(n)

    def _leaving_one_out(self, model: Any, batch: Batch, options: Options, candidate: int) -> None:
        """Only the rows that the model depends on need a solve."""
        solved = self._solve(batch, options, len(batch))
        scores, shortcomings = left_out_scores(solved, options, self.n_jobs)
        shortcomings += solved.shortcomings
        fit_time = self._lap(len(scores))
        parts = [(scores[None, test], test) for _, test in self.rows.splits.values()]
        tests = self.scoring.of_scores(model, parts)
        times = fit_time, self._lap(len(scores))
        for number, (score,) in zip(self.rows.splits, tests, strict=True):
            self._outcomes[candidate, number] = Outcome(score, None, *times, None, shortcomings)
            shortcomings = []
        self.counter.add(len(scores) - 1)
