"""Many problems on the same points, held as flat arrays."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics.arrays import Floats, Indices, is_dense, used_columns
from convexsvm.numerics.compensated import add_product
from convexsvm.numerics.jit import compiled
from convexsvm.pipeline import small
from convexsvm.problem.family import with_nu
from convexsvm.problem.form import Form
from convexsvm.problem.penalties import UserPenalty
from convexsvm.problem.svm import Penalised, Problem, SoftSVM, on_rows, relabelled, restated
from convexsvm.problem.terms import Terms

THE_REST = -1
"""In `Batch.sides`, all the classes but the other side's."""

_WIDE = 1000  # Tuning: features.


@dataclass(frozen=True, eq=False)
class Batch:
    """Problems that share the rows, the kernel and the loss of one `whole` problem.

    Each *member* takes some of the rows, and gives them signs and weights of its own. A pair of
    classes selects rows, one class against the rest changes the signs, and a fold gives its
    held-out rows no weight. A member becomes a `Problem` only when that is asked for.

    Attributes:
        whole: The problem on all the rows. If there are `sides`, its own labels mean nothing.
        starts: Member k has the entries from starts[k] up to starts[k + 1] of the next three.
        rows: Row numbers, ascending in each member. A regression lists each row twice.
        y: Their signs.
        weights: Their weights, or None if the one member is `whole` itself.
        Cs: What the weights are multiplied by, to give the costs. If there are several, each
            problem comes once for each in turn, and starts from the last.
        lams: The same as values of λ, if that is how the user gave them.
        labels: The classes.
        row_classes: For each row of the data, the position of its class in `labels`.
        sides: Shape (members, 2): the positions in `labels` of the negative and the positive class.
        nu: If given, each member is a ν-SVM.
        constrain: If given, it poses a member again with the user's constraints, given its rows.
    """

    whole: Problem
    starts: Indices
    rows: Indices
    y: Floats
    weights: Floats | None = None
    Cs: tuple[float, ...] = (1.0,)
    labels: NDArray[Any] | None = None
    row_classes: Indices | None = None
    sides: Indices | None = None
    nu: float | None = None
    constrain: Callable[[Problem, Indices], Problem] | None = None
    lams: tuple[float, ...] | None = None
    _constrained: dict[int, Problem] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, problem: Problem) -> Batch:
        """One problem as a batch."""
        form = problem._form
        terms = form.training
        starts = np.array([0, terms.stop])
        return cls(problem, starts, form.sources[terms], form.y[terms], Cs=_own_C(problem))

    @classmethod
    def of_classes(
        cls, whole: Problem, labels: NDArray[Any], classes: Indices, weights: Floats, sides: Indices
    ) -> Batch:
        """A member for each of `sides`. `classes` has each row's position in `labels`."""
        soft = isinstance(whole, SoftSVM)  # A hard margin has no weights, so it drops those of 0.
        starts, rows, y = _select(classes if soft else np.where(weights > 0, classes, -1), sides)
        return cls(whole, starts, rows, y, weights[rows], _own_C(whole), labels, classes, sides)

    def reweighted(self, factors: Floats) -> Batch:
        """All the members once for each row of `factors`, which multiplies the data's weights."""
        weights, whole = self.weights, self.whole
        if weights is None:
            own = whole.sample_weight if isinstance(whole, Penalised) else np.ones(whole.n_samples)
            weights = own[self.rows]
        count, size = len(factors), len(self.rows)
        starts = np.append(size * np.arange(count)[:, None] + self.starts[:-1], count * size)
        rows, y = np.tile(self.rows, count), np.tile(self.y, count)
        weights = (weights * factors[:, self.rows]).ravel()
        if self.form.hard:  # It has no weights, so it drops the rows that have none.
            kept = weights.nonzero()[0]
            starts, rows, y, weights = kept.searchsorted(starts), rows[kept], y[kept], weights[kept]
        return replace(
            self,
            starts=starts,
            rows=rows,
            y=y,
            weights=weights,
            sides=None if self.sides is None else np.tile(self.sides, (count, 1)),
        )

    def at(self, Cs: Sequence[float]) -> Batch:
        """Each member at each of these values of C, in place of its one."""
        if len(Cs) == 1:
            return replace(self, Cs=tuple(Cs))
        assert self.weights is not None
        lengths = self.lengths.repeat(len(Cs))
        starts = np.append(0, lengths.cumsum())
        moves = starts[:-1] - self.starts[:-1].repeat(len(Cs))  # Of each copy, from its original.
        entries = np.arange(starts[-1]) - moves.repeat(lengths)
        return replace(
            self,
            starts=starts,
            rows=self.rows[entries],
            y=self.y[entries],
            weights=self.weights[entries],
            Cs=tuple(Cs),
            sides=None if self.sides is None else self.sides.repeat(len(Cs), axis=0),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def form(self) -> Form:
        """That of the whole problem."""
        return self.whole._form

    @cached_property
    def lengths(self) -> Indices:
        """How many entries each member has."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def size(self) -> int:
        """How many numbers its answers have: one for each entry, and each linear member's w."""
        return len(self.rows) + len(self) * self.narrow.form.d * self.form.linear

    def part(self, k: int) -> slice:
        """Member k's entries."""
        return slice(self.starts[k], self.starts[k + 1])

    def rows_of(self, k: int) -> Indices:
        """The rows that member k has, once each."""
        return self.rows[self.part(k)][: self.whole.n_samples]

    @cached_property
    def terms(self) -> Terms:
        """The members as compiled code reads them."""
        form, weights = self.form, self.weights
        if weights is None:
            costs = form.costs[form.training]
        elif self.nu is not None:
            costs = weights / _totals(weights, self.starts).repeat(self.lengths)
        elif len(self.Cs) == 1:
            costs = weights * self.Cs[0]
        else:
            costs = weights * np.resize(self.Cs, len(self)).repeat(self.lengths)
        terms = small.terms_of(form, self.starts, self.rows, self.y, costs, self.nu)
        return terms._replace(series=len(self.Cs)) if len(self.Cs) > 1 else terms

    def classes(self, k: int) -> tuple[Any, Any] | None:
        """Member k's negative class, or None for the rest, and its positive class."""
        if self.labels is None or self.sides is None:
            return None
        first, second = self.labels[self.sides[k]].tolist()
        return None if self.sides[k, 0] == THE_REST else first, second

    @cached_property
    def present(self) -> Indices:
        """The positions in `labels` of the classes that are on some side, in ascending order."""
        assert self.sides is not None
        return np.bincount(self.sides.ravel() + 1)[1:].nonzero()[0]

    @cached_property
    def by_pairs(self) -> bool:
        """Whether the members are the pairs of three classes or more."""
        return self.sides is not None and self.sides[0, 0] != THE_REST and len(self.present) > 2

    @cached_property
    def is_wide(self) -> bool:
        """Whether the members are pairs whose thousands of dense w would not fit in memory."""
        form = self.form
        wide = form.linear and form.d > _WIDE and not is_dense(form.X)
        usual = not (self.constrain or isinstance(form.penalty, UserPenalty))
        return wide and usual and self.by_pairs and self.lengths[0] < form.n_samples

    @cached_property
    def columns(self) -> Indices | None:
        """The columns that the members share, if so many are empty that they are left out."""
        shared = not (self.is_wide or self.constrain or self.form.hard)
        return self.form.filled_columns if shared else None

    @property
    def narrow(self) -> Batch:
        """The batch on those columns."""
        return self if self.columns is None else self._on_columns

    @cached_property
    def _on_columns(self) -> Batch:
        whole = copy.copy(self.whole)
        whole._form = self.form.take(np.arange(self.form.n), self.columns)
        whole._feature_names, whole._given = None, replace(whole._given, X=None)
        return replace(self, whole=whole)

    def as_solved(self, k: int) -> tuple[Problem, Indices | None]:
        """Member k without its empty columns, and the columns that it has, unless that is all."""
        if not self.is_wide:
            return self.narrow.problem(k), self.columns
        columns = used_columns(self.form.X[self.rows_of(k)])
        return self.problem(k, columns), columns

    def problem(self, k: int, columns: Indices | None = None) -> Problem:
        """Member k, on all the columns or on these."""
        if self.weights is None:
            return self.whole
        if k in self._constrained:
            return self._constrained[k]
        rows, part = self.rows_of(k), self.part(k)
        problem = self.whole
        if len(rows) < problem.n_samples or columns is not None:
            problem = on_rows(problem, rows, columns)
        if isinstance(problem, Penalised):
            C, weights = self.Cs[k % len(self.Cs)], self.weights[part][: len(rows)]
            changed = None if np.array_equal(weights, problem.sample_weight) else weights
            if self.lams:
                problem = restated(problem, lam=self.lams[k % len(self.Cs)], weights=changed)
            # Restating checks the range of the costs, which only the whole problem must be in.
            elif _own_C(problem) != (C,) or changed is not None:
                problem = restated(problem, C=C if problem.lam else None, weights=changed)
        if self.labels is not None and self.sides is not None:
            of_the_rest = self.sides[k, 0] == THE_REST
            names = np.array([False, True]) if of_the_rest else self.labels[self.sides[k]]
            problem = relabelled(problem, self.y[part] > 0, names)
        with self.naming(k):
            problem = self.constrain(problem, rows) if self.constrain else problem
            problem = with_nu(problem, self.nu) if self.nu else problem
        if self.constrain:  # It is kept, because the user's function may give others later.
            self._constrained[k] = problem
        return problem

    @contextmanager
    def naming(self, k: int) -> Iterator[None]:
        """Make an error that is about one member say which."""
        try:
            yield
        except NotSeparableError as error:
            if self.sides is None:
                raise
            witness = np.zeros(self.whole.n_samples)
            witness[self.rows_of(k)] = error.witness
            named = NotSeparableError(witness, error.margin_bound, self._name(k))
            named._evidence = error._evidence
            raise named from None
        except InputError as error:
            if len(self) > 1 and str(error).startswith("nu "):  # Its range is each member's own.
                raise InputError(f"{self._name(k)}: {error}") from None
            raise

    def _name(self, k: int) -> str:
        first, second = self.classes(k) or (None, None)
        if first is None:
            return f"Class {second!r} and the rest"
        return f"The classes {first!r} and {second!r}"


def _own_C(problem: Problem) -> tuple[float]:
    """A problem's `Cs`. Where C is infinite or has no meaning, 1 keeps the costs finite."""
    return (problem.C if isinstance(problem, Penalised) and problem.lam else 1.0,)


def sides_of(present: Sequence[int] | Indices, against_rest: bool) -> Indices:
    """The `sides` of every pair of these classes, or of each against the rest."""
    present = [int(label) for label in present]
    if against_rest and len(present) > 2:
        return np.array([(THE_REST, label) for label in present])
    return np.array(list(itertools.combinations(present, 2)))


@compiled
def _select(classes: Indices, sides: Indices) -> tuple[Indices, Indices, Floats]:
    """`starts`, `rows` and `y`, where each row has a class. A row of class −1 is in no member.

    Two classes alone take every row, so that a class with no weight leaves the rows as numbered.
    """
    n, everything = len(classes), len(sides) == 1 or sides[0, 0] == THE_REST
    # Each class's rows are a linked list that ends in n. For `everything`, all are one list.
    following, firsts = np.empty(n, np.intp), np.empty(n + 1, np.intp)
    for label in range(n + 1):
        firsts[label] = n
    for row in range(n - 1, -1, -1):
        label = n if classes[row] < 0 else 0 if everything else classes[row]
        following[row], firsts[label] = firsts[label], row
    # Among the m(m − 1)/2 pairs of m classes, each row is in m − 1.
    capacity = n * len(sides) if everything else n * int(math.sqrt(2 * len(sides)))
    starts = np.empty(len(sides) + 1, np.intp)
    rows, y = np.empty(capacity, np.intp), np.empty(capacity)
    starts[0] = count = 0
    for k in range(len(sides)):
        left, right = (firsts[0], n) if everything else (firsts[sides[k, 0]], firsts[sides[k, 1]])
        while min(left, right) < n:  # Merge the two lists.
            rows[count] = row = min(left, right)
            y[count] = 1.0 if classes[row] == sides[k, 1] else -1.0
            count += 1
            left, right = following[row], max(left, right)
        starts[k + 1] = count
    return starts, rows[:count], y[:count]


@compiled
def _totals(weights: Floats, starts: Indices) -> Floats:
    """Each member's total weight, rounded once."""
    totals = np.empty(len(starts) - 1)
    for k in range(len(totals)):
        high = low = 0.0
        for j in range(starts[k], starts[k + 1]):
            high, low = add_product(high, low, weights[j], 1.0)
        totals[k] = high + low
    return totals
