"""What all the SVM estimators share: the steps of a fit, and the fitted model.

An estimator is a dataclass whose fields are its parameters. Its `_fit` poses problems, solves them
with `_solve`, and hands the solutions to `adopt`.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from convexsvm.common import checks
from convexsvm.common.parallel import stays_in_process, threads_for
from convexsvm.errors import InputError
from convexsvm.estimators import settings
from convexsvm.estimators.layout import Machine, gather
from convexsvm.estimators.pickling import PickledWithoutRows
from convexsvm.estimators.row_blocks import in_row_blocks
from convexsvm.estimators.solutions import Solved, solve_all
from convexsvm.estimators.subproblems import Posed
from convexsvm.numerics.arrays import Floats, Indices, Matrix, read_only
from convexsvm.pipeline.options import Options
from convexsvm.problem.svm import Problem, instance_of
from convexsvm.solution.on_demand import OnDemand
from convexsvm.solution.result import Solution
from convexsvm.solution.shortcoming import summary


class Fitted:
    """All that a fit may set. Each estimator sets those that make sense for it."""

    _machine: Machine
    _solved: Solved | None
    """None in a model that was loaded from a file or a pickle, or fitted on Dask."""
    _objects: Any
    """The training rows as they were given, if they are not numbers. Otherwise None."""
    solutions_: Sequence[Any]
    """Each is a `Solution`, or else there is one `CrammerSingerSolution`."""
    classes_: NDArray[Any]
    class_weight_: Floats
    gamma_: float | None
    shape_fit_: tuple[int, ...]
    n_iter_: Any
    status_: str
    fit_status_: int
    n_features_in_: int
    feature_names_in_: NDArray[Any]
    """Set only if X had column names."""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSVM(Fitted, PickledWithoutRows, BaseEstimator):  # type: ignore[misc]
    """An estimator whose fit solves and certifies one problem or several."""

    tol: float = 1e-9
    verbose: bool | int = False
    max_iter: int = -1
    constraints: Callable[[Any], Any] | None = None
    form: str | None = None
    solver: Any = None
    time_limit: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve and certify every problem. A weight of 2 counts a row twice.

        Raises:
            NotSeparableError: A classifier's `C` is infinite, and two classes cannot be separated.
            InfeasibleConstraintsError: The constraints cannot be met.

        Warns:
            ConvergenceWarning: Some problem is not certified.
        """
        settings.warn(self._fit_or_restore(X, y, sample_weight))
        return self

    def _fit_or_restore(self, *data: Any) -> str | None:
        """Fit, or leave the estimator as it was. Returns the warning to give, if any."""
        with settings.all_or_nothing(self), threads_for(self._n_jobs):
            return summary(self._fit(*data), "binary problems")

    @property
    def _n_jobs(self) -> int | None:
        """An estimator that solves only one problem has no such parameter."""
        return vars(self).get("n_jobs")

    def _solving(self, max_iter: int | None, memory_mb: float = Options.memory_mb) -> Options:
        return Options(
            form=self.form,
            solver=self.solver,
            tol=self.tol,
            time_limit=self.time_limit,
            max_iter=max_iter,
            memory_mb=memory_mb,
        )

    def _solve(self, posed: Posed, options: Options, previous: Solved | None = None) -> Solved:
        against_rest = len(posed) > 1 and not posed.by_pairs
        here = stays_in_process(self._n_jobs)
        options = options.started()
        with posed.sharing(options, whole_matrix=against_rest and here) as shared:
            shared.prepare(in_process=here)
            return solve_all(
                shared, options, previous, self._n_jobs, settings.verbosity(self.verbose)
            )

    def _fit_one(self, problem: Problem, options: Options, **units: Any) -> list[str | None]:
        """Fit a model that is one problem's. `units` are the keywords of `gather`."""
        solved = self._solve(Posed(problem), options)
        adopt(self, solved, gather(solved, **units))
        return solved.shortcomings

    def _iterations(self, counts: NDArray[np.int32]) -> Any:
        """`n_iter_`, from each problem's count."""
        return int(counts.max())

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> NDArray[Any]:
        """What `then` makes of the scores. It gets a block of rows, with a column per function."""
        scorer = machine_of(self).scorer
        rows = settings.new_rows(self, X)
        return in_row_blocks(lambda block: then(scorer.scores(block)), rows, scorer)

    def _without_rows(self) -> Self:
        """A copy that is small enough to send to every block."""
        light = copy.copy(self)
        light._solved = None
        light.solutions_ = ()
        light._machine = replace(
            machine_of(self), support=None, dual_coefficients=None, lazy=None, combinations=None
        )
        return light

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
            f"{name}__{field.name}": getattr(value, field.name)
            for name, value in parameters.items()
            if deep and settings.has_parts(value)
            for field in fields(value)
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
        return tags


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
    solved = model._solved
    if solved is None:
        instance_of(model.solutions_[0].problem)  # Refuses a loaded model, and rows on Dask.
    assert solved is not None
    posed = solved.posed
    parts = (
        Part(solution, posed.rows(index), posed.classes(index))
        for index, solution in enumerate(model.solutions_)
    )
    return posed.whole, len(posed), parts


def machine_of(model: BaseSVM) -> Machine:
    """The functions that a fitted model predicts with. An unfitted model raises NotFittedError."""
    check_is_fitted(model)
    return model._machine


def stored_solutions(model: BaseSVM) -> Sequence[Solution]:
    """Each problem's solution as it is stored, without the cost of posing its problem."""
    if model._solved is None:
        return model.solutions_
    return OnDemand(lambda result: result.solution, model._solved.results)


def adopt(model: BaseSVM, solved: Solved, machine: Machine) -> None:
    """Set the model's fitted attributes from problems that were solved in memory."""
    set_machine(model, machine, [each.solution for each in solved.started.values()])
    if len(solved.started) < len(solved.posed):
        counts = solved.gathered(lambda solution: solution.raw.iterations)
        model.n_iter_ = model._iterations(counts.astype(np.int32))
        model.status_ = "time_limit" if model.status_ == "optimal" else model.status_
        model.fit_status_ = 1
    model._solved = solved
    model.solutions_ = OnDemand(solved.solution, range(len(solved.results)))


def set_machine(model: BaseSVM, machine: Machine, solutions: Sequence[Solution]) -> None:
    """Make the model predict with `machine`, and record the solutions' iterations and status."""
    model._machine = machine
    model._solved = None
    most = np.iinfo(np.int32).max
    counts = np.array([min(each.raw.iterations, most) for each in solutions], np.int32)
    model.n_iter_ = model._iterations(counts)
    others = (solution.status for solution in solutions if solution.status != "optimal")
    model.status_ = next(others, "optimal")
    model.fit_status_ = 0 if model.status_ == "optimal" else 1


def copy_fit(source: BaseSVM, target: BaseSVM) -> None:
    """Give `target` the fitted attributes of `source`, which the two then share."""
    for name in inspect.get_annotations(Fitted):
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))
