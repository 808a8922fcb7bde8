"""`BaseSVM`, the base class of the estimators.

An estimator is a dataclass whose fields are its parameters, and whose `_pose` states its problems.
Every fit takes the same four steps:

    data = self._read(X, y, ...)                      check the input (inputs.py)
    batch = self._pose(data)                          a problem for each pair or class (posing.py)
    solved = self._solve(batch, self._options(data))  solve and certify (pipeline/batch_solving.py)
    self._adopt(solved, data)                         gather the fitted model (machine.py)
"""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import exceptions, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if

from convexsvm import errors
from convexsvm.api import solve_quietly
from convexsvm.blocks.partitions import lazily
from convexsvm.errors import InputError
from convexsvm.estimators import calibration, inputs
from convexsvm.estimators.inputs import Objects, Training
from convexsvm.estimators.machine import Machine, gather, gather_jointly
from convexsvm.kernels.functions import Kernel, Precomputed, UserKernel
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.numerics.arrays import Floats, Indices, Matrix, read_only, slices
from convexsvm.numerics.parallel import counting, stays_in_process, threads_for
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.batch_solutions import Solutions
from convexsvm.pipeline.batch_solving import is_small, sharing, solve_batch
from convexsvm.pipeline.notes import shortcoming, summary
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks
from convexsvm.problem.classifier import Scorer
from convexsvm.problem.losses import Loss
from convexsvm.problem.penalties import Penalty
from convexsvm.problem.svm import Problem, checked_problem

# The attributes that lead to the training rows. A fit replaces them, and nothing changes them.
_WITH_ROWS = ("_machine", "_solved", "solutions_")

# Tuning: a block of new rows has about so many scores, but enough rows to repay reading the model.
_SCORES_AT_ONCE = 2**20
_FEWEST_ROWS = 16

# Tuning: with more features than these, a kernel value is quicker to store than to compute again.
_MANY_FEATURES_IF_SMALL = 100
_MANY_FEATURES = 30


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """A filter for either package's warning catches this one."""


def warn(message: str | None) -> None:
    """Warn the caller of `fit`, if there is anything to say."""
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


class Part(NamedTuple):
    """One of the problems that a fit solved.

    Attributes:
        solution: Its solution, which holds the problem.
        rows: The numbers of the training rows that it has.
        classes: Its negative class, or None for all the others, and its positive class. None if
            the problem is not between two classes.
    """

    solution: Solution
    rows: Indices
    classes: tuple[Any, Any] | None


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSVM(BaseEstimator):  # type: ignore[misc]
    """An estimator whose fit solves and certifies one problem or several."""

    _svm_type: ClassVar[str] = "c_svc"
    """LIBSVM's name for the kind of problem."""

    tol: float = 1e-9
    verbose: bool | int = False
    max_iter: int = -1
    constraints: Callable[[Any], Any] | None = None
    form: str | None = None
    solver: Any = None
    time_limit: float | None = None
    warm_start: bool = False

    # A fit sets those of these that make sense for the estimator.
    _solved: Solutions | None = field(init=False)
    """None in a model that was loaded from a file or a pickle, or fitted on Dask or jointly."""
    _objects: Objects | None = field(init=False, default=None)
    _time_units: dict[int, str] = field(init=False)
    solutions_: Sequence[Any] = field(init=False)
    """Each is a `Solution`, or else there is one for all the classes."""
    classes_: NDArray[Any] = field(init=False)
    n_iter_: Any = field(init=False)
    status_: str = field(init=False)
    fit_status_: int = field(init=False)
    n_features_in_: int = field(init=False)
    feature_names_in_: NDArray[Any] = field(init=False)

    @cached_property
    def _machine(self) -> Machine:
        """The functions that the model predicts with. A fit assigns them, and so hides this."""
        raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    # Fitting

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, constraint_data: Any = None
    ) -> Self:
        """Solve and certify every problem.

        Args:
            y: The labels or values. A one-class model does not use it.
            sample_weight: A weight of 2 counts a row twice.
            constraint_data: An entry for each row, which `constraints` reads as `v.data`.

        Raises:
            NotSeparableError: A classifier's `C` is infinite, and two classes cannot be separated.
            InfeasibleConstraintsError: The constraints cannot be met.

        Warns:
            ConvergenceWarning: Some problem is not certified.
        """
        warn(self._fit_or_restore(X, y, sample_weight, constraint_data))
        return self

    def _fit_or_restore(self, *given: Any) -> str | None:
        """Fit, or leave the estimator as it was. Returns the warning to give, if any."""
        before = dict(vars(self))
        try:
            with threads_for(before.get("n_jobs")):
                return summary(self._fit(*given), "binary problems")
        except BaseException:
            self.__dict__ = before
            raise

    def _fit(self, *given: Any) -> list[str | None]:
        """Returns each problem's shortcoming: why it is not certified, or None."""
        data = self._read(*given)
        options = self._options(data)
        batch = self._pose(data)
        previous = self._previous(options)
        if not isinstance(batch, Batch):
            return self._fit_jointly(batch, data, options)
        if calibration.is_wanted(self):
            return calibration.fit(self, batch, data, options, previous)
        solved = self._solve(batch, options, previous)
        self._adopt(solved, data)
        return solved.shortcomings

    _read = inputs.read

    def _options(self, data: Training | None) -> Options:
        """How to solve. `data` is None for rows on Dask."""
        max_iter, memory_mb = self._limits(data)
        return Options(
            form=self.form,
            solver=self.solver,
            tol=self.tol,
            time_limit=self.time_limit,
            max_iter=max_iter,
            memory_mb=memory_mb,
        ).started()

    def _limits(self, data: Any) -> tuple[int | None, float]:
        """The most iterations and megabytes for each problem. Any other setting is checked too."""
        is_free = self.max_iter is None or self.max_iter == -1
        return None if is_free else checks.count("max_iter", self.max_iter), Options.memory_mb

    def _pose(self, data: Training) -> Any:
        """The estimator's problems as a `Batch`, or else one problem for all the classes."""
        raise NotImplementedError

    def _previous(self, options: Options) -> Solutions | None:
        """The solutions to start from."""
        if not checks.flag("warm_start", self.warm_start):
            return None
        if not options.takes_warm_start:
            raise InputError(
                "Only the native engines can use warm_start. Leave out form and solver."
            )
        return getattr(self, "_solved", None)

    def _solve(
        self, batch: Batch, options: Options, previous: Solutions | None = None
    ) -> Solutions:
        verbose, n_jobs = inputs.verbosity(self.verbose), vars(self).get("n_jobs")
        if len(batch) == 1:  # Its bar counts digits, and not problems.
            options = replace(options, progress=True) if verbose else options
            return solve_batch(batch, options, previous)
        only_pairs = batch.by_pairs and len(batch) == math.comb(len(batch.present), 2)
        shares = not only_pairs and repays_storing(batch, options) and stays_in_process(n_jobs)
        with (
            counting(verbose, "problems", len(batch)) as counter,
            sharing(batch, options) if shares else nullcontext(batch) as shared,
        ):
            return solve_batch(shared, options, previous, n_jobs, counter)

    def _scales(self, solved: Solutions) -> Floats | None:
        """What puts each problem's function on scikit-learn's scale. None stands for 1."""
        return None

    def _adopt(self, solved: Solutions, data: Training) -> None:
        """Set the fitted attributes from a batch that was solved in memory."""
        machine = gather(solved, self._scales(solved), data.constant, "kernel" in vars(self))
        self._set_fit(machine, solved.each, [solved.status], solved.iterations)
        self._solved = solved
        if data.classes is not None:
            self.classes_ = data.classes[solved.batch.present]

    def _fit_jointly(self, problem: Any, data: Training, options: Options) -> list[str | None]:
        """Solve one problem that has a function for every class."""
        start = None
        if self.warm_start and self.__dict__.get("solutions_") and self._machine.joint:
            start, shape = self.solutions_[0], (len(problem.classes), problem.n_features)
            is_usable = hasattr(start, "alpha") or not isinstance(problem, CrammerSinger)
            start = start if is_usable and start.W.shape == shape else None
        options = replace(options, progress=inputs.verbosity(self.verbose))
        solution = solve_quietly(problem, options, start)
        self._adopt_jointly(solution, data.constant)
        return [shortcoming(solution, options)]

    def _adopt_jointly(self, solution: Any, constant: float | None) -> None:
        machine = gather_jointly(solution, constant)
        self._set_fit(machine, [solution], [solution.status], [solution.raw.iterations])
        self.classes_ = solution.classes.copy()

    def _set_fit(
        self, machine: Machine, solutions: Sequence[Any], statuses: list[str], iterations: Any
    ) -> None:
        self._machine, self._solved, self.solutions_ = machine, None, solutions
        others = [status for status in statuses if status != "optimal"]
        self.status_, self.fit_status_ = (others[0], 1) if others else ("optimal", 0)
        like_svc = isinstance(self, ClassifierMixin) and "kernel" in vars(self)
        self.n_iter_ = np.array(iterations, np.int32) if like_svc else int(max(iterations))

    def _parts(self) -> tuple[Problem, int, Iterator[Part]]:
        """A problem with all the training rows and their kernel, and the parts of the fit.

        The number of parts comes before them, since each is put together only when it is reached.
        """
        is_joint = self._machine.joint
        if not self.solutions_:
            raise InputError(
                "This model's coef_ or intercept_ was assigned, so it solves no problem."
            )
        if self._solved is None:
            solution = self.solutions_[0]
            # A loaded model and rows on Dask are refused here.
            whole = solution.problem if is_joint else checked_problem(solution.problem)
            return whole, 1, iter([Part(solution, np.arange(whole.n_samples), None)])
        batch, solutions = self._solved.batch, enumerate(self.solutions_)
        parts = (Part(each, batch.rows_of(k), batch.classes(k)) for k, each in solutions)
        return batch.whole, len(batch), parts

    # Predicting

    def predict(self, X: Any) -> Any:
        """The predicted labels or values. A one-class model gives −1 for an outlier, or else +1.

        A score of exactly 0 goes where scikit-learn sends it. A tied vote goes to the first class,
        unless `break_ties` is set.
        """
        if checks.is_lazy(X):
            return lazily(self._without_rows().predict, X)
        return self._scores(X, self._predictions)

    @available_if(lambda self: not isinstance(self, RegressorMixin))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Shape (n,) for one class or two. Otherwise a column for each class, or for each pair."""
        if checks.is_lazy(X):
            return lazily(self._without_rows().decision_function, X)
        return self._scores(X, self._decisions)

    @available_if(lambda self: self._gives_probabilities())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Shape (n, classes). It needs `probability=True` or the logistic loss."""
        return np.exp(self.predict_log_proba(X))

    @available_if(lambda self: self._gives_probabilities())  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        if checks.is_lazy(X):
            return lazily(self._without_rows().predict_log_proba, X)
        return self._scores(X, partial(self._machine.log_probabilities, len(self.classes_)))

    _gives_probabilities = calibration.gives_probabilities

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> Any:
        """What `then` makes of the scores of new rows, which have a column for each function.

        The rows go in blocks, so that memory does not grow with rows × pairs of classes.
        """
        scorer, objects = self._scorer, self._objects
        if objects:
            n_rows = inputs.count_objects(X)
            return _in_blocks(
                lambda part: then(scorer.scores(objects.kernel_values(part))), X, n_rows, scorer
            )
        with using_threads():
            rows = inputs.new_rows(self, X)
            return _in_blocks(
                lambda part: then(scorer.of_checked(part)), rows, rows.shape[0], scorer
            )

    def _with_scores(self, scores: Floats, X: Any) -> Self:
        """A copy of this fitted model that predicts for this very X, and from these scores.

        They have a column for each binary problem, and are those of the problems' own solutions.
        """
        machine, twin = self._machine, copy.copy(self)
        scores = -scores if machine.by_pairs else scores
        scores = scores if machine.scales is None else machine.scales * scores

        def known(rows: Any, then: Callable[[Floats], Any] = np.asarray) -> Any:
            if rows is not X:
                raise InputError(
                    "With leave-one-out, the scorer must predict on the very X that it is given, "
                    "since each row has a model of its own. Select from the predictions instead."
                )
            return then(scores.copy())

        twin.__dict__["_scores"] = known
        return twin

    @property
    def _scorer(self) -> Scorer:
        return self._machine.scorer

    def _decisions(self, scores: Floats) -> Any:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _predictions(self, scores: Floats) -> Any:
        if isinstance(self, RegressorMixin):
            return scores[:, 0]
        is_binary = scores.shape[1] == 1
        return self.classes_[(scores[:, 0] > 0).astype(np.intp) if is_binary else scores.argmax(1)]

    def _without_rows(self) -> Self:
        """A copy that is small enough to send to every block."""
        light = copy.copy(self)
        light._solved = None
        light.solutions_ = ()
        light._machine = replace(
            self._machine, support=None, dual_coefficients=None, lazy=None, combinations=None
        )
        return light

    def _like_the_rows(self, values: Matrix) -> Matrix:
        """scikit-learn gives sparse attributes after sparse rows, and after `sparsify`."""
        if checks.is_lazy(values):
            return values
        if not self._machine.sparse_rows:
            return read_only(values)
        arrays = get_config().get("sparse_interface") == "sparray"
        return (sparse.csr_array if arrays else sparse.csr_matrix)(values, copy=True)

    # Parameters, copies and pickles

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. With `deep`, also those of a kernel, loss or penalty object."""
        parameters: dict[str, Any] = super().get_params(deep)
        return parameters | {
            f"{name}__{part.name}": getattr(value, part.name)
            for name, value in parameters.items()
            if deep and isinstance(value, Kernel | Loss | Penalty) and is_dataclass(value)
            for part in fields(value)
        }

    def set_params(self, **params: Any) -> Self:
        """Set parameters, such as `C`, `kernel__gamma` or `penalty__l1_ratio`.

        A kernel, loss or penalty object is replaced by a changed copy, since problems keep it.
        """
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for key, value in params.items():
            name, nested, part = key.partition("__")
            if not nested:
                continue
            owner = vars(self).get(name)
            if hasattr(owner, "set_params"):
                super().set_params(**{key: value})
            elif key in self.get_params():
                setattr(self, name, replace(getattr(self, name), **{part: value}))
            else:
                raise InputError(
                    f"{key!r} is no parameter of {self!r}. Such a name needs an object with that "
                    "setting, such as kernel=RBF(1) or penalty=ElasticNet()."
                )
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_machine" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = vars(self).get("kernel") in ("precomputed", Precomputed())
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle ships a model, so it holds the fit as a file does, without the training rows."""
        from convexsvm.files.models.saved_estimators import record_to_pickle

        if not vars(self).get("solutions_"):
            return dict(vars(self))
        state = {name: value for name, value in vars(self).items() if name not in _WITH_ROWS}
        if self._objects:
            state["_objects"] = self._objects.only(self._machine.functions.landmarks)
        return state | {"_fit_record": record_to_pickle(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from convexsvm.files.models.saved_estimators import restore_pickled

        self.__dict__.update(state)
        if "_fit_record" in state:
            restore_pickled(self, self.__dict__.pop("_fit_record"))

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy loses nothing."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        for name in vars(self).keys() - _WITH_ROWS:
            twin.__dict__[name] = copy.deepcopy(vars(self)[name], memo)
        return twin


def repays_storing(batch: Batch, options: Options) -> bool:
    """Whether problems on the same rows should share the whole kernel matrix.

    Otherwise each computes only the rows of it that it uses.
    """
    form = batch.form
    many = _MANY_FEATURES_IF_SMALL if is_small(batch, options) else _MANY_FEATURES
    return not form.linear and (form.d > many or isinstance(form.kernel, UserKernel))


def _in_blocks(predict: Callable[[Any], Any], X: Any, n_rows: int, scorer: Scorer) -> Any:
    """predict(X), for a function that treats each row alone, by way of the scorer's scores."""
    kernel_values = len(scorer.centre) if isinstance(scorer.kernel, Precomputed) else 0
    step = max(_FEWEST_ROWS, _SCORES_AT_ONCE // (len(scorer.offsets) + kernel_values))
    if n_rows <= step:
        return predict(X)
    for rows in slices(n_rows, step):
        block = predict(_safe_indexing(X, rows))
        if rows.start == 0:
            result = np.empty((n_rows, *block.shape[1:]), block.dtype)
        result[rows] = block
    return result
