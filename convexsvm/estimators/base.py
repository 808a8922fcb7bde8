"""What all the SVM estimators share: the steps of a fit, and the fitted model.

An estimator is a dataclass whose fields are its parameters. Its `_fit` poses a batch of problems,
solves it with `_solve`, and hands the solutions to `_adopt`.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from convexsvm.batch.batch import Batch
from convexsvm.batch.solutions import Solutions
from convexsvm.batch.solving import sharing, solve_batch
from convexsvm.common import checks
from convexsvm.common.parallel import stays_in_process, threads_for
from convexsvm.common.progress import counting
from convexsvm.errors import InputError
from convexsvm.estimators import settings
from convexsvm.estimators.layout import Machine, gather
from convexsvm.estimators.pickling import PickledWithoutRows
from convexsvm.estimators.row_blocks import from_scores
from convexsvm.numerics.arrays import Floats, Indices, Matrix, read_only
from convexsvm.pipeline.options import Options
from convexsvm.problem.svm import Problem, form_of
from convexsvm.solution.result import Solution
from convexsvm.solution.shortcoming import summary


class Fitted:
    """All that a fit may set. Each estimator sets those that make sense for it."""

    _machine: Machine
    _solved: Solutions | None
    """None in a model that was loaded from a file or a pickle, or fitted on Dask or jointly."""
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

    def _solve(
        self, batch: Batch, options: Options, previous: Solutions | None = None
    ) -> Solutions:
        verbose, n_jobs = settings.verbosity(self.verbose), self._n_jobs
        if len(batch) == 1:  # Its bar counts digits.
            return solve_batch(
                batch, replace(options, progress=True) if verbose else options, previous
            )
        options = options.started()
        # Each class against the rest has all the rows, and so the same kernel matrix.
        shares = not batch.by_pairs and stays_in_process(n_jobs)
        with (
            sharing(batch, options) if shares else nullcontext(batch) as shared,
            counting(verbose, "problems", len(batch)) as counter,
        ):
            return solve_batch(shared, options, previous, n_jobs, counter)

    def _fit_one(self, problem: Problem, options: Options, **units: Any) -> list[str | None]:
        """Fit a model that is one problem's. `units` are the keywords of `gather`."""
        solved = self._solve(Batch.of(problem), options)
        self._adopt(solved, gather(solved, **units))
        return solved.shortcomings

    def _adopt(self, solved: Solutions, machine: Machine) -> None:
        """Set the fitted attributes from a batch that was solved in memory."""
        self._set_machine(machine, solved.status, solved.iterations)
        self._solved = solved
        self.solutions_ = solved.each

    def _adopt_each(self, solutions: Sequence[Any], machine: Machine) -> None:
        """The same from solutions that are not a batch's: loaded, on Dask, or Crammer–Singer's."""
        others = (solution.status for solution in solutions if solution.status != "optimal")
        counts = [min(each.raw.iterations, np.iinfo(np.int32).max) for each in solutions]
        self._set_machine(machine, next(others, "optimal"), np.array(counts))
        self._solved = None
        self.solutions_ = solutions

    def _set_machine(self, machine: Machine, status: str, iterations: Indices) -> None:
        self._machine = machine
        self.n_iter_ = self._iterations(iterations.astype(np.int32))
        self.status_ = status
        self.fit_status_ = 0 if status == "optimal" else 1

    def _iterations(self, counts: NDArray[np.int32]) -> Any:
        """`n_iter_`, from each problem's count."""
        return int(counts.max())

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> NDArray[Any]:
        """What `then` makes of the scores. It gets a block of rows, with a column per function."""
        scorer = machine_of(self).scorer
        return from_scores(self, scorer, X, then)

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
    if model._solved is None:
        (solution, *_) = model.solutions_[:1]
        if not machine_of(model).joint:
            form_of(solution.problem)  # Refuses a loaded model, and rows on Dask.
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
    for name in inspect.get_annotations(Fitted):
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))
