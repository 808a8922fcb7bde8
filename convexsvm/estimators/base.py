"""`BaseSVM`, the one base class of the estimators.

An estimator is a dataclass whose fields are its parameters, and whose `_pose` states its problems.
Every fit takes the same four steps:

    data = self._read(X, y, ...)                          check the input
    batch = self._pose(data)                              one problem, or one for each pair or class
    solved = self._solve(batch, self._options(data))      solve and certify
    self._adopt(solved, data)                             set the fitted attributes

As in scikit-learn, an estimator with a `kernel` parameter stands for one of LIBSVM's. The others
are linear, and keep no support vectors.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from convexsvm.api import solve_quietly
from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.batch.solving import is_small, sharing, solve_batch
from convexsvm.blocks.partitions import lazily
from convexsvm.common import checks
from convexsvm.common.parallel import counting, stays_in_process, threads_for
from convexsvm.errors import InputError
from convexsvm.estimators import calibration, inputs, posing
from convexsvm.estimators import machine as prediction
from convexsvm.estimators.inputs import Objects
from convexsvm.estimators.machine import Assignable, Machine, assigned, gather, gather_jointly
from convexsvm.estimators.posing import Training
from convexsvm.kernels.functions import Linear, Precomputed
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.numerics.arrays import Floats, Indices, Matrix, read_only
from convexsvm.pipeline.notes import shortcoming, summary
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.points import shifted
from convexsvm.problem.svm import Problem, checked_problem

# The attributes that lead to the training rows. A fit replaces them, and nothing changes them.
_FIT = ("_machine", "_solved", "solutions_")


class PickledWithoutRows:
    """A base for estimators, which must come before scikit-learn's `BaseEstimator`."""

    def __getstate__(self) -> dict[str, Any]:
        from convexsvm.files.models.saved_estimators import fit_record

        state = dict(vars(self))
        if not state.get("solutions_"):
            return state
        # LinearSVC's pickle does not grow with the rows, so its counterparts leave out α too.
        record = fit_record(self, with_alpha="kernel" in state)
        for name in _FIT:
            state.pop(name, None)
        if state.get("_objects"):
            state["_objects"] = state["_objects"].only(record["scorer"]["landmarks"])
        return state | {"_fit_record": _without_zeros(record)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from convexsvm.files.models.saved_estimators import restore_fit

        vars(self).update(state)
        if "_fit_record" in state:
            restore_fit(self, vars(self).pop("_fit_record"))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        for name in vars(self).keys() - _FIT:
            vars(twin)[name] = copy.deepcopy(vars(self)[name], memo)
        return twin


def _without_zeros(record: dict[str, Any]) -> dict[str, Any]:
    """The record, with no room taken by the zeros of a wide sparse model's centre and w."""
    packed = dict(record)
    for name, value in record.items():
        if isinstance(value, dict):
            packed[name] = _without_zeros(value)
        elif name in ("centre", "coefficients") and isinstance(value, np.ndarray):
            packed[name] = _MostlyZero(value) if 2 * np.count_nonzero(value) < value.size else value
    return packed


@dataclass(frozen=True, eq=False)
class _MostlyZero:
    """Is pickled as an array's non-zero entries, and unpickled as the array."""

    array: Floats

    def __reduce__(self) -> tuple[Any, ...]:
        places = np.flatnonzero(self.array)
        return _array_with, (self.array.flat[places], places, self.array.shape)


def _array_with(values: Floats, places: Indices, shape: tuple[int, ...]) -> Floats:
    array = np.zeros(shape)
    array.flat[places] = values
    return array


USUAL_PASSES = 1000  # LIBLINEAR's max_iter.


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSVM(PickledWithoutRows, BaseEstimator):  # type: ignore[misc]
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

    # A fit sets those of these that make sense for the estimator.
    _machine: Machine = field(init=False)
    _solved: Solutions | None = field(init=False)
    """None in a model that was loaded from a file or a pickle, or fitted on Dask or jointly."""
    _objects: Objects | None = field(init=False, default=None)
    solutions_: Sequence[Any] = field(init=False)
    """Each is a `Solution`, or else there is one for all the classes."""
    classes_: NDArray[Any] = field(init=False)
    class_weight_: Floats = field(init=False)
    gamma_: float | None = field(init=False)
    shape_fit_: tuple[int, ...] = field(init=False)
    n_iter_: Any = field(init=False)
    status_: str = field(init=False)
    fit_status_: int = field(init=False)
    n_features_in_: int = field(init=False)
    feature_names_in_: NDArray[Any] = field(init=False)
    _time_units: dict[int, str] = field(init=False)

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
        inputs.warn(self._fit_or_restore(X, y, sample_weight, constraint_data))
        return self

    def _fit_or_restore(self, *given: Any) -> str | None:
        """Fit, or leave the estimator as it was. Returns the warning to give, if any."""
        with inputs.all_or_nothing(self), threads_for(vars(self).get("n_jobs")):
            return summary(self._fit(*given), "binary problems")

    def _fit(self, *given: Any) -> list[str | None]:
        """Returns each problem's shortcoming."""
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

    def _fit_jointly(self, problem: Any, data: Training, options: Options) -> list[str | None]:
        """Solve one problem that has a function for every class."""
        start = None
        if vars(self)["warm_start"] and getattr(self, "solutions_", ()) and self._machine.joint:
            start, shape = self.solutions_[0], (len(problem.classes), problem.n_features)
            is_usable = hasattr(start, "alpha") or not isinstance(problem, CrammerSinger)
            start = start if is_usable and start.W.shape == shape else None
        options = replace(options, progress=inputs.verbosity(self.verbose))
        solution = solve_quietly(problem, options, start)
        self._adopt_jointly(solution, data.constant)
        return [shortcoming(solution, options.tol)]

    def _read(
        self, X: Any, y: Any = None, sample_weight: Any = None, constraint_data: Any = None
    ) -> Training:
        return posing.read(self, X, y, sample_weight, constraint_data)

    def _pose(self, data: Training) -> Any:
        """The estimator's problems as a `Batch`, or else one problem for all the classes."""
        raise NotImplementedError

    def _scales(self, solved: Solutions) -> Floats | None:
        """What puts each problem's function on scikit-learn's scale. None stands for 1."""
        return None

    def _options(self, data: Training | None) -> Options:
        """How to solve. `data` is None for rows on Dask."""
        parameters, memory = self.__dict__, Options.memory_mb
        inputs.check_inert(parameters)
        if "break_ties" in parameters:
            prediction.check_shape(self)
        cap = inputs.iteration_cap(self.max_iter)
        if "kernel" in parameters:
            cache = checks.number("cache_size", parameters["cache_size"])
            stores_no_kernel = data is None or isinstance(data.kernel, Linear)
            memory = max(cache, memory) if stores_no_kernel else cache
        elif data and "dual" in parameters and cap and cap >= USUAL_PASSES:
            # LIBLINEAR counts passes over the rows, and some engines count each row's step. So a
            # value that is meant to be ample counts passes, and one to stop early counts steps.
            cap *= len(data.weights)
        return Options(
            form=self.form,
            solver=self.solver,
            tol=self.tol,
            time_limit=self.time_limit,
            max_iter=cap,
            memory_mb=memory,
        ).started()

    def _previous(self, options: Options) -> Solutions | None:
        """The solutions to start from."""
        if not checks.flag("warm_start", vars(self).get("warm_start", False)):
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
        if len(batch) == 1:  # Its bar counts digits.
            return solve_batch(
                batch, replace(options, progress=True) if verbose else options, previous
            )
        shares = _shares_kernel(batch, options) and stays_in_process(n_jobs)
        if not (shares or verbose):
            return solve_batch(batch, options, previous, n_jobs)
        with (
            counting(verbose, "problems", len(batch)) as counter,
            sharing(batch, options) if shares else nullcontext(batch) as shared,
        ):
            return solve_batch(shared, options, previous, n_jobs, counter)

    def _adopt(self, solved: Solutions, data: Training) -> None:
        """Set the fitted attributes from a batch that was solved in memory."""
        has_kernel = "kernel" in vars(self)
        machine = gather(solved, self._scales(solved), data.constant, with_support=has_kernel)
        self._set_machine(machine, solved.status, solved.iterations)
        self._solved, self.solutions_ = solved, solved.each
        if data.classes is not None:
            self.classes_ = data.classes[solved.batch.present]
        if not has_kernel:
            return
        if data.factors is not None:
            self.class_weight_ = data.factors[solved.batch.present]
        self.gamma_, self.shape_fit_, self._objects = data.gamma, data.X.shape, data.objects
        if data.objects:
            self.shape_fit_ = getattr(data.objects.rows, "shape", data.X.shape[:1])
            self.__dict__.pop("n_features_in_", None)

    def _adopt_jointly(self, solution: Any, constant: float | None) -> None:
        self._adopt_each([solution], gather_jointly(solution, constant))
        self.classes_ = solution.classes.copy()

    def _adopt_each(self, solutions: Sequence[Any], machine: Machine) -> None:
        """The same from solutions that are not a batch's: loaded, on Dask, or joint."""
        others = (solution.status for solution in solutions if solution.status != "optimal")
        counts = [min(each.raw.iterations, np.iinfo(np.int32).max) for each in solutions]
        status = next(others, "optimal" if solutions else "uncertified")
        self._set_machine(machine, status, np.array(counts or [0]))
        self._solved = None
        self.solutions_ = solutions

    def _set_machine(self, machine: Machine, status: str, iterations: Indices) -> None:
        self._machine = machine
        for_each = isinstance(self, ClassifierMixin) and "kernel" in vars(self)  # As in SVC.
        self.n_iter_ = iterations.astype(np.int32) if for_each else int(iterations.max())
        self.status_ = status
        self.fit_status_ = 0 if status == "optimal" else 1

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

    @available_if(calibration.gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Shape (n, classes). It needs `probability=True` or the logistic loss."""
        return np.exp(self.predict_log_proba(X))

    @available_if(calibration.gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        machine = machine_of(self)
        if not machine.logistic and machine.sigmoids is None:
            raise InputError(
                "This model was not fitted with probability=True or the logistic loss. Fit it "
                "again."
            )
        if checks.is_lazy(X):
            return lazily(self._without_rows().predict_log_proba, X)
        return self._scores(X, lambda scores: prediction.log_probabilities(self, scores))

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> NDArray[Any]:
        """What `then` makes of the scores. It gets a block of rows, with a column per function."""
        return prediction.from_scores(self, machine_of(self).scorer, X, then, self._objects)

    def _predictions(self, scores: Floats) -> NDArray[Any]:
        if isinstance(self, RegressorMixin):
            return scores[:, 0]
        return np.asarray(self.classes_[prediction.winners(self, scores)])

    def _decisions(self, scores: Floats) -> Floats:
        return prediction.decisions(self, scores)

    def _without_rows(self) -> Self:
        """A copy that is small enough to send to every block."""
        light = copy.copy(self)
        light._solved = None
        light.solutions_ = ()
        light._machine = replace(
            machine_of(self), support=None, dual_coefficients=None, lazy=None, combinations=None
        )
        return light

    @property
    def coef_(self) -> Matrix:
        """Each problem's w as a row, for the linear kernel. `ConvexLinearSVR`'s has shape (d,)."""
        if machine_of(self).scorer.landmarks is not None:
            raise AttributeError("coef_ is only available with the linear kernel.")
        w = self._machine.scorer.coefficients
        is_flat = isinstance(self, RegressorMixin) and "kernel" not in vars(self)
        return self._assignable(self._like_the_rows(w[0] if is_flat else w))

    @coef_.setter
    def coef_(self, values: Any) -> None:
        self._assign(w=values if np.ndim(values) == 2 else [values])

    @property
    def intercept_(self) -> Any:
        """Each problem's b. As in `LinearSVC` and `LinearSVR`, those give 0.0 if none is fitted."""
        intercepts, parameters = machine_of(self).intercepts, vars(self)
        is_fitted = "kernel" in parameters or parameters["fit_intercept"] or intercepts.any()
        return self._assignable(read_only(intercepts)) if is_fitted else 0.0

    @intercept_.setter
    def intercept_(self, values: Any) -> None:
        self._assign(b=values)

    def _assignable(self, values: Any) -> Any:
        is_own_array = "kernel" not in vars(self) and isinstance(values, np.ndarray)
        return values.view(Assignable) if is_own_array else values

    def _assign(self, **parts: Any) -> None:
        """Take the user's own w or b. No certificate is about that model, so all are withdrawn."""
        if "kernel" in vars(self):
            raise AttributeError("Only ConvexLinearSVC and ConvexLinearSVR can be given a model.")
        self._adopt_each((), assigned(vars(self).get("_machine"), **parts))
        self.n_features_in_ = len(self._machine.scorer.centre)

    @property
    def support_(self) -> Any:
        """The support vectors' row numbers. A classifier's go class by class."""
        return self._whole_numbers("support")

    @property
    def n_support_(self) -> Any:
        """How many support vectors there are, in each class if there are classes."""
        return self._whole_numbers("class_sizes")

    @property
    def support_vectors_(self) -> Matrix:
        """The rows that `support_` names. It is empty for a precomputed kernel."""
        scorer = machine_of(self).functions
        if isinstance(scorer.kernel, Precomputed):
            return np.empty((0, 0))
        if scorer.landmarks is not None:  # The rows that constraints score come after these.
            rows = scorer.landmarks[: len(self._per_row("support"))]
        elif self._solved is not None:
            rows = self._solved.batch.form.X[self._per_row("support")]
        else:
            return self._per_row("support_vectors")
        return self._like_the_rows(shifted(rows, scorer.centre))

    @property
    def dual_coef_(self) -> Matrix:
        """Signed α, in scikit-learn's layout. One-against-rest has a row for each class."""
        return self._like_the_rows(self._per_row("dual_coefficients"))

    def _per_row(self, name: str) -> Any:
        if "kernel" not in vars(self):
            raise AttributeError("It keeps no support vectors. Its solutions_ have them.")
        return machine_of(self).per_row(name)

    def _whole_numbers(self, name: str) -> Any:
        values = self._per_row(name)
        return values if checks.is_lazy(values) else values.astype(np.int32)

    def _like_the_rows(self, values: Matrix) -> Matrix:
        """scikit-learn gives sparse attributes after sparse rows, and after `sparsify`."""
        if checks.is_lazy(values):
            return values
        if not machine_of(self).sparse_rows:
            return read_only(values)
        arrays = get_config().get("sparse_interface") == "sparray"
        return (sparse.csr_array if arrays else sparse.csr_matrix)(values, copy=True)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. With `deep`, also those of a kernel, loss or penalty object."""
        parameters: dict[str, Any] = super().get_params(deep)
        return parameters | {
            f"{name}__{part.name}": getattr(value, part.name)
            for name, value in parameters.items()
            if deep and inputs.has_parts(value)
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
        return hasattr(self, "_machine")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = vars(self).get("kernel") in ("precomputed", Precomputed())
        return tags


def _shares_kernel(batch: Batch, options: Options) -> bool:
    """Whether the whole kernel matrix pays: if all members have all rows, or for large folds."""
    if batch.form.linear or not batch.by_pairs:
        return not batch.form.linear
    return len(batch) > math.comb(len(batch.present), 2) and not is_small(batch, options)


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


def parts_of(model: BaseSVM) -> tuple[Problem, int, Iterator[Part]]:
    """A problem with all of a fitted estimator's rows and its kernel, and the parts of its fit.

    The number of parts comes before them, since each is put together only when it is reached.
    """
    check_is_fitted(model)
    if not model.solutions_:
        raise InputError("This model's coef_ or intercept_ was assigned, so it solves no problem.")
    if model._solved is None:
        (solution, *_) = model.solutions_[:1]
        if not machine_of(model).joint:
            checked_problem(solution.problem)  # Refuses a loaded model, and rows on Dask.
        return (
            solution.problem,
            1,
            iter([Part(solution, np.arange(solution.problem.n_samples), None)]),
        )
    batch = model._solved.batch
    parts = (
        Part(solution, batch.rows_of(k), batch.classes(k))
        for k, solution in enumerate(model.solutions_)
    )
    return batch.whole, len(batch), parts


def machine_of(model: BaseSVM) -> Machine:
    """The functions that a fitted model predicts with. An unfitted model raises NotFittedError."""
    if not hasattr(model, "_machine"):  # scikit-learn's check takes as long as scoring a row.
        check_is_fitted(model)
    return model._machine


def stored_solutions(model: BaseSVM) -> Sequence[Solution]:
    """Each problem's solution as it is stored, perhaps without its problem."""
    return model.solutions_ if model._solved is None else model._solved.as_stored


def copy_fit(source: BaseSVM, target: BaseSVM) -> None:
    """Give `target` the fitted attributes of `source`, which the two then share."""
    fitted = {each.name for each in fields(BaseSVM) if not each.init}
    target.__dict__.update({name: vars(source)[name] for name in fitted & vars(source).keys()})
