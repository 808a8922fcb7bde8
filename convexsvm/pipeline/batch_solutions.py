"""The solutions of a batch: flat arrays for all, and a `Solution` for any member on request."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices, Matrix, scattered, sparse_rows
from convexsvm.pipeline import small
from convexsvm.pipeline.batch import Batch
from convexsvm.pipeline.build import build_solution
from convexsvm.pipeline.notes import shortcoming
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import OnDemand, Solution, absent
from convexsvm.pipeline.stages import unstarted_solution
from convexsvm.problem.form import Form
from convexsvm.problem.points import shifted
from convexsvm.problem.svm import Problem
from convexsvm.problem.terms import Iterates

_NOT_STARTED = "the time ran out before its turn, so that its w is 0. Raise time_limit."


@dataclass(frozen=True, eq=False)
class Detached:
    """A member's solution from the driver, without the copy of the rows that its problem has.

    Attributes:
        shortcoming: Why it is not certified, if it is not.
        columns: Those that its w covers, if not all.
        offset: A linear model's score at the centre of the whole problem, or else its b.
        weights: Its coefficient on each of its rows, and then on each of its `anchors`.
        anchors: The rows that its constraints score, as the user gave them, if they have a weight.
    """

    solution: Solution
    shortcoming: str | None
    columns: Indices | None
    offset: float
    weights: Floats
    anchors: Matrix | None

    @classmethod
    def of(
        cls, batch: Batch, solution: Solution, columns: Indices | None, options: Options
    ) -> Detached:
        form, verdict = solution.problem._form, solution._verdict
        offset, weights, anchors = solution.b, solution.alpha, None
        if form.linear:
            shift = batch.form.centre[slice(None) if columns is None else columns]
            w, offset = verdict.classifier.coefficients, verdict.classifier.offset
            offset = compensated.dot(shift - form.centre, w, offset)
        elif not verdict.expansion:  # Otherwise it scores by its monomials.
            weights, anchors = _kernel_weights(form, verdict.classifier.coefficients)
        if verdict.dual is not None:  # Thousands may be kept, and a proof needs none of these.
            nothing = np.zeros(0)
            dual = replace(verdict.dual, envelope=nothing, v=nothing, v_error=nothing)
            solution = solution._with(verdict=replace(verdict, dual=dual))
        reason = shortcoming(solution, options)
        return cls(_final(solution, absent()), reason, columns, offset, weights, anchors)


def _final(solution: Solution, problem: Problem) -> Solution:
    """The solution with this problem, and with no note left to add on demand."""
    details = replace(solution._details, notes_are_final=True)
    return replace(solution, problem=problem, _details=details)


def _kernel_weights(form: Form, coefficients: Floats) -> tuple[Floats, Matrix | None]:
    """`weights` and `anchors` of a `Detached`."""
    weights = form.by_row(coefficients)
    n = form.n_samples
    used = np.flatnonzero(weights[n:])
    if len(used) == 0:
        return weights[:n], None
    anchors = form.points.landmarks[form.anchors][used]
    if isinstance(form.kernel, Precomputed):  # Its anchors are training rows.
        return weights[:n] + np.bincount(anchors, weights[n + used], n), None
    return np.append(weights[:n], weights[n + used]), shifted(anchors, form.centre)


@dataclass(frozen=True, eq=False)
class Solutions:
    """The solution of each member of a batch.

    A member is certified in `found`, or else the driver has solved it, or else the time ran out
    before its turn. It then has w = 0 and b = 0, whose bounds are computed on request.

    Attributes:
        found: The points that pipeline/small.py has reached.
        driven: What the driver has solved, by member, in ascending order.
        seconds: The time of pipeline/small.py, for each member.
    """

    batch: Batch
    options: Options
    found: Iterates
    driven: dict[int, Detached]
    seconds: float

    @classmethod
    def of(cls, batch: Batch, solution: Solution, options: Options) -> Solutions:
        """A solution, as that of the batch of its one problem."""
        problem, columns = batch.as_solved(0)
        if columns is not None:
            solution = solution._narrowed(problem, columns)
        found = small.zeros(batch.form, batch.terms, with_w=False)
        return cls(batch, options, found, {0: Detached.of(batch, solution, columns, options)}, 0)

    def __len__(self) -> int:
        return len(self.batch)

    def first(self, batch: Batch) -> Solutions:
        """The solutions of a batch that is this one's first members."""
        size, count, found = len(batch.rows), len(batch), self.found
        of_terms = {
            name: getattr(found, name)[:size].copy()
            for name in ("a", "products", "errors", "sizes")
        }
        found = found._replace(
            w=found.w[:count].copy(), figures=found.figures[:count].copy(), **of_terms
        )
        batch._constrained.update({k: p for k, p in self.batch._constrained.items() if k < count})
        driven = {k: each for k, each in self.driven.items() if k < count}
        return replace(self, batch=batch, found=found, driven=driven)

    @property
    def each(self) -> Sequence[Solution]:
        """The members' `Solution`s, each put together when it is asked for."""
        return OnDemand(self._solution, range(len(self)))

    @property
    def as_stored(self) -> Sequence[Solution]:
        """The same, but perhaps without their problems, and a wide batch's on their own columns."""
        return OnDemand(self._stored, range(len(self)))

    def _solution(self, k: int) -> Solution:
        batch = self.batch
        if k in self.driven:
            solution, columns = self.driven[k].solution, self.driven[k].columns
        elif not self._certified[k]:
            solution = unstarted_solution(batch.problem(k), self.options)
            return _final(solution, solution.problem)
        elif batch.columns is None:
            solution = self.certified(k)
            return _final(solution, solution.problem)
        else:
            solution, columns = self.certified(k), batch.columns
        solution = _final(solution, batch.problem(k))
        return solution if columns is None else solution._widened(columns, batch.form.d)

    def certified(self, k: int) -> Solution:
        """The solution of a member that is certified in `found`, on the batch's `columns`."""
        problem = self.batch.narrow.problem(k)
        form, run = problem._form, Run(self.options.tol)
        attempt = small.attempt_of(form, self.batch.terms, self.found, k, self.seconds)
        return replace(build_solution(problem, form, attempt, run), time=self.seconds)

    def _stored(self, k: int) -> Solution:
        on_own_columns = k in self.driven and self.batch.columns is None
        return self.driven[k].solution if on_own_columns else self._solution(k)

    @cached_property
    def _certified(self) -> Floats:
        return self.found.figures["certified"]

    @cached_property
    def _unstarted(self) -> list[int]:
        done = self._certified.tolist()
        return [k for k, certified in enumerate(done) if not (certified or k in self.driven)]

    @property
    def shortcomings(self) -> list[str | None]:
        """For each member, why it is not certified, or None."""
        reasons: list[str | None] = [None] * len(self)
        for k, each in self.driven.items():
            reasons[k] = each.shortcoming
        for k in self._unstarted:
            reasons[k] = _NOT_STARTED
        return reasons

    @property
    def status(self) -> str:
        """The first status that is not "optimal", if there is one."""
        statuses = (each.solution.status for each in self.driven.values())
        others = (status for status in statuses if status != "optimal")
        return next(others, "time_limit" if self._unstarted else "optimal")

    def _by_member(self, name: str) -> Floats:
        """One of the `FIGURES`, or 0 where the member is not certified there."""
        return np.where(self._certified, self.found.figures[name], 0)

    @cached_property
    def _growths(self) -> Floats:
        return self._by_member("growth")

    @property
    def iterations(self) -> Indices:
        """Each member's."""
        counts = self._by_member("steps")
        for k, each in self.driven.items():
            counts[k] = min(each.solution.raw.iterations, np.iinfo(np.int32).max)
        return counts

    @property
    def rho(self) -> Floats:
        """Each ν-SVM's margin ρ."""
        rho = -self._by_member("level")
        for k, each in self.driven.items():
            rho[k] = each.solution.rho
        return rho

    @cached_property
    def offsets(self) -> Floats:
        """Each model's score at the centre of the rows. With a kernel that is b."""
        offsets = self._by_member("offset")
        for k, each in self.driven.items():
            offsets[k] = each.offset
        return offsets

    @property
    def intercepts(self) -> Floats:
        """Each model's b."""
        intercepts, form = self.offsets.copy(), self.batch.narrow.form
        if form.linear and form.centre.any():
            for k in self._certified.nonzero()[0].tolist():
                w = self._growths[k] * self.found.w[k]
                intercepts[k] = compensated.dot(-form.centre, w, intercepts[k])
        for k, each in self.driven.items():
            intercepts[k] = each.solution.b
        return intercepts

    @cached_property
    def coefficients(self) -> Floats:
        """For each of the batch's `rows`, a kernel model's coefficient, or a linear model's α."""
        batch = self.batch
        factors = self._certified if batch.form.linear else self._growths
        if len(self.driven) == len(self):
            coefficients = np.zeros(len(batch.y))
        else:
            coefficients = batch.y * self.found.a * factors.repeat(batch.lengths)
        if batch.form.regression:  # Each row's two terms, as one.
            first, second = coefficients.reshape(len(self), 2, -1).swapaxes(0, 1)
            coefficients = np.hstack([first + second, np.zeros_like(second)]).ravel()
        for k, each in self.driven.items():
            n = len(batch.rows_of(k))
            coefficients[batch.starts[k] : batch.starts[k] + n] = each.weights[:n]
        return coefficients

    @cached_property
    def w(self) -> Matrix:
        """Each linear model's w, as a row. It is sparse if the batch is wide."""
        columns = self.batch.columns
        w = self.narrow_w
        return w if columns is None else scattered(w, columns, self.batch.form.d)

    @cached_property
    def narrow_w(self) -> Matrix:
        """The same, for the batch without its empty columns."""
        count, d = len(self), self.batch.narrow.form.d
        found = {k: each.solution._verdict.classifier for k, each in self.driven.items()}
        if self.batch.is_wide:
            values, columns = [np.zeros(0)] * count, [np.zeros(0, np.intp)] * count
            for k in self._certified.nonzero()[0].tolist():
                columns[k] = np.flatnonzero(self.found.w[k] != 0)
                values[k] = self._growths[k] * self.found.w[k, columns[k]]
            for k, each in self.driven.items():
                assert each.columns is not None
                values[k], columns[k] = found[k].coefficients, each.columns
            return sparse_rows(values, columns, d)
        w = self._growths[:, None] * self.found.w if self.found.w.size else np.zeros((count, d))
        for k, classifier in found.items():
            w[k] = classifier.coefficients
        return w

    def measured_scores(self, entries: Indices, members: slice | Indices) -> Floats:
        """f(x) at some `entries` of each of these members, of which the driver solved none."""
        products = self._growths[members] * self.found.products[entries]
        return np.asarray(products + self.offsets[members])


def solved_by(model: object, what: str) -> Solutions | None:
    """A fitted estimator's solutions, for a tool (`what`). None if this is no estimator."""
    if not hasattr(model, "get_params"):
        return None
    solved: Solutions | None = getattr(model, "_solved", None)
    if solved is not None:
        return solved
    if hasattr(model, "steps") or hasattr(model, "param_grid"):
        part = "pipeline[-1]" if hasattr(model, "steps") else "search.best_estimator_"
        raise InputError(f"{what} takes the SVM itself, which is {part}.")
    if hasattr(model, "solutions_"):
        raise InputError(
            f"{what} needs SVMs with one score each, and their training rows in memory. A model "
            "that was loaded, unpickled or fitted on Dask has none, so fit it again."
        )
    raise InputError(f"{what} takes a fitted convexsvm estimator, and {model!r:.80} is not one.")
