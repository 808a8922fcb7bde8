"""The result of `path`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, overload

import numpy as np

from convexsvm.common.display import counted
from convexsvm.common.tables import html_table, text_table
from convexsvm.errors import ConvergenceWarning
from convexsvm.numerics.arrays import Floats, Indices, read_only
from convexsvm.problem.svm import Penalised, form_of, restated
from convexsvm.solution.result import Solution
from convexsvm.solution.status import is_success

PathStatus = Literal["complete", "inaccurate", "time_limit"]
_MOST_LINES = 30
_MOST_ROWS_NAMED = 4


@dataclass(frozen=True)
class Breakpoint:
    """A strength at which w, as a function of C, changes its slope.

    That happens exactly where the set of rows on the margin changes. A row is on the margin if its
    margin is 1 for every optimal b. Rows are numbered as in the input, in ascending order.

    Attributes:
        lam: λ.
        C: C, which is 1/(2λS).
        entering: The rows that are on the margin just above this C, and not just below it.
        leaving: The rows that are on the margin just below this C, and not just above it.
    """

    lam: float
    C: float
    entering: tuple[int, ...]
    leaving: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """Solutions of one problem at many strengths. Indexing and iteration give the solutions.

    The points are those of the grid, in its order. An exact path with no grid has its breakpoints
    for points, and computes the solution at each when it is asked for.

    Attributes:
        problem: The problem as it was given. Its own strength plays no part.
        status: "complete", or what cut the path short or left a point without its proof:
            "time_limit" or "inaccurate".
        lams: λ at each point.
        Cs: C at each point.
        solutions: The `Solution` at each point.
        objectives: P at each point.
        b: The intercept at each point.
        n_support: The number of support vectors at each point.
        breakpoints: Those of an exact path, by rising C. None for any other path.
        notes: Plain statements of what is missing from the path, if anything is.
    """

    problem: Penalised
    status: PathStatus
    lams: Floats
    Cs: Floats
    solutions: Sequence[Solution]
    objectives: Floats
    b: Floats
    n_support: Indices
    breakpoints: tuple[Breakpoint, ...] | None
    notes: tuple[str, ...]
    _solve: Callable[[Penalised], Solution]
    _known_w: Sequence[Floats | None] = ()

    @cached_property
    def w(self) -> Floats:
        """Shape (len(path), d). Only the linear kernel has it."""
        if not form_of(self.problem).linear:
            raise AttributeError("Only the linear kernel has an explicit w. Use solutions instead.")
        known = self._known_w or [None] * len(self)
        rows = [self[i].w if w is None else w for i, w in enumerate(known)]
        return read_only(np.array(rows).reshape(len(self), self.problem.n_features))

    def at(self, *, lam: float | None = None, C: float | None = None) -> Solution:
        """The solution at any strength, with its own certificate. Give either lam or C.

        Warns:
            ConvergenceWarning: The certificate does not prove the path's `tol`.
        """
        return warn_unless_reached(self._solve(restated(self.problem, lam=lam, C=C)))

    def __len__(self) -> int:
        return len(self.Cs)

    def __iter__(self) -> Iterator[Solution]:
        return iter(self.solutions)

    @overload
    def __getitem__(self, index: int) -> Solution: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Solution]: ...
    def __getitem__(self, index: int | slice) -> Solution | Sequence[Solution]:
        return self.solutions[index]

    def _caption(self) -> str:
        counts = [counted(len(self), "point")] if isinstance(self.solutions, tuple) else []
        if self.breakpoints is not None:
            counts.append(counted(len(self.breakpoints), "breakpoint"))
        size = " and ".join(counts)
        return f"{'Path' if self.breakpoints is None else 'Exact path'} of {size}: {self.status}"

    def _table(self) -> list[list[str]]:
        """The header, and then the lines. A long path shows its two ends."""
        solved = isinstance(self.solutions, tuple)
        last = ["gap", "status"] if solved else ["entering", "leaving"]
        header = ["", "lam", "C", "objective", "b", "SVs", *last]
        if len(self) <= _MOST_LINES:
            return [header, *map(self._line, range(len(self)))]
        head = [self._line(i) for i in range(_MOST_LINES // 3)]
        tail = [self._line(i) for i in range(len(self) - len(head), len(self))]
        return [header, *head, ["…"] * len(header), *tail]

    def _line(self, i: int) -> list[str]:
        cells = [str(i), f"{self.lams[i]:.6g}", f"{self.Cs[i]:.6g}", f"{self.objectives[i]:.10g}"]
        cells += [f"{self.b[i]:.6g}", str(self.n_support[i])]
        if self.breakpoints is None or isinstance(self.solutions, tuple):
            solution = self.solutions[i]
            return [*cells, f"{solution.certificate.relative_gap:.0e}", solution.status]
        return [*cells, _named(self.breakpoints[i].entering), _named(self.breakpoints[i].leaving)]

    def __repr__(self) -> str:
        table = self._table()
        lines = text_table("r" * len(table[0]), table)
        return "\n".join([self._caption(), *(lines if len(self) else []), *self.notes])

    def _repr_html_(self) -> str:
        header, *lines = self._table()
        return html_table(header, lines, " ".join([f"{self._caption()}.", *self.notes]))


def _named(rows: tuple[int, ...]) -> str:
    if len(rows) > _MOST_ROWS_NAMED:
        return f"{len(rows):,} rows"
    return ",".join(map(str, rows)) or "-"


def warn_unless_reached(solution: Solution) -> Solution:
    """Return the solution, with a warning if its status is not a success."""
    if not is_success(solution.status):
        warnings.warn(
            f"The solution at C = {strength(solution):.6g} has the status {solution.status!r}, "
            f"with a relative gap of {solution.certificate.relative_gap:.2g}. This may be the "
            "limit of float64. Scale X, lower C, or raise tol.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return solution


def strength(solution: Solution) -> float:
    """The C of a solution on a path."""
    assert isinstance(solution.problem, Penalised)
    return solution.problem.C
