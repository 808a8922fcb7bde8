"""A user's own constraints on the model: on w and b, and on its scores at any rows.

The user's function is given `Variables`, and what it returns is kept as `Constraints`. If those are
affine or piecewise linear, lifting.py also writes them as `AffineRows`, the matrix that the native
engines and the certificate read.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    first_copies,
    is_dense,
    read_only,
    stack_columns,
    stack_rows,
    to_dense,
)
from convexsvm.problem import checks


@dataclass(frozen=True, eq=False)
class AffineRows:
    """Gw + Hu ≤ h, with equality in the rows so marked. u is as in form.py, with b last.

    Attributes:
        G: Sparse, unless it has no rows. With a kernel it acts on w·φ(x) at the anchors.
    """

    G: Matrix
    H: Floats
    h: Floats
    equality: Mask

    @classmethod
    def none(cls, width: int, n_unpenalised: int = 1) -> AffineRows:
        """No constraints, on so many weights and entries of u."""
        return cls(
            np.zeros((0, width)), np.zeros((0, n_unpenalised)), np.zeros(0), np.zeros(0, bool)
        )

    def __len__(self) -> int:
        return len(self.h)

    @property
    def g(self) -> Floats:
        """The coefficients of b."""
        return self.H[:, -1]

    @cached_property
    def augmented(self) -> Matrix:
        """[G H h]."""
        return stack_columns([self.G, self.H, self.h[:, None]])

    @cached_property
    def bounds(self) -> Indices:
        """The rows that bound one weight each."""
        if len(self) == 0:
            return np.zeros(0, np.intp)
        return np.flatnonzero((np.diff(self.G.indptr) == 1) & ~self.H.any(axis=1))

    def clip(self, w: Floats) -> Floats:
        """w, moved inside its bounds."""
        rows = self.bounds
        if len(rows) == 0:
            return w
        places = self.G.indptr[rows]
        columns, factors = self.G.indices[places], self.G.data[places]
        limits = self.h[rows] / factors + 0.0  # The sum turns −0.0 into 0.0.
        w = w.copy()
        for side, move_inside in ((factors > 0, np.minimum), (factors < 0, np.maximum)):
            side |= self.equality[rows]
            move_inside.at(w, columns[side], limits[side])
        return w

    def take(self, rows: Indices) -> AffineRows:
        """Only these rows."""
        return AffineRows(self.G[rows], self.H[rows], self.h[rows], self.equality[rows])

    def with_columns_merged(self, originals: Indices) -> AffineRows:
        """The same rows, given that each column of G acts on the same value as its original.

        f(x) − f(x) ≥ 0 can never hold by more than the error of f(x), but 0 ≥ 0 holds exactly. A
        row in which a sum of coefficients would round is left as it is.
        """
        if (originals == np.arange(len(originals))).all():
            return self
        G = self.G.copy()
        for start, stop in pairwise(G.indptr):
            shares: dict[int, list[float]] = {}
            for column, value in zip(G.indices[start:stop], G.data[start:stop], strict=True):
                shares.setdefault(originals[column], []).append(value)
            totals = [math.fsum(values) for values in shares.values()]
            if not any(math.fsum([*values, -math.fsum(values)]) for values in shares.values()):
                G.data[start:stop] = totals + [0.0] * (stop - start - len(totals))
                G.indices[start : start + len(totals)] = list(shares)
        G.eliminate_zeros()
        G.has_sorted_indices = G.has_canonical_format = False
        G.sum_duplicates()
        return replace(self, G=G)

    def densified(self) -> AffineRows:
        """The same rows with a dense G, for showing a small problem."""
        return replace(self, G=to_dense(self.G))

    def with_longer_u(self, count: int, *, nonnegative: bool) -> AffineRows:
        """The rows with more entries of u before the others, and then maybe −u₀ ≤ 0."""
        H = np.column_stack([np.zeros((len(self), count)), self.H])
        if not nonnegative:
            return replace(self, H=H)
        from scipy import sparse

        G = stack_rows([self.G, sparse.csr_array((1, self.G.shape[1]))])
        assert not is_dense(G)
        H = np.vstack([H, -np.eye(1, H.shape[1])])
        return AffineRows(G, H, np.append(self.h, 0.0), np.append(self.equality, False))


class TrainingRows(NamedTuple):
    """A problem's rows, as its constraints can name them.

    Attributes:
        kept: The numbers of those that have weight. The others, such as a fold's test rows, are in
            no constraint.
        y: Each row's sign, or its value in a regression.
        data: `constraint_data`, as `checked_data` gives it.
        shortfalls: Takes some rows' scores and y, and gives the affine expressions whose largest,
            if it is positive, is the slack.
    """

    X: Matrix
    kept: Indices
    y: Floats
    data: Any
    shortfalls: Callable[[Any, Floats], list[Any]]


def checked_data(data: Any, n_rows: int, constraints: object) -> Any:
    """A copy of `constraint_data` whose rows can be taken, or None if there is none."""
    if data is None:
        return None
    if constraints is None:
        raise InputError("constraint_data is for constraints, and there are none.")
    checks.refuse_lazy(data, "constraint_data")
    if hasattr(data, "tocsr"):
        data = data.tocsr()
    elif not hasattr(data, "iloc"):
        data = checks.array(data, "constraint_data")
    if data.shape[:1] != (n_rows,):
        raise InputError(
            f"constraint_data must be an array or a DataFrame with an entry for each of the "
            f"{n_rows} rows, but its shape is {data.shape}."
        )
    return data.copy()


def rows_of(data: Any, rows: Indices) -> Any:
    """A copy of these rows of `constraint_data`."""
    return None if data is None else getattr(data, "iloc", data)[rows]


@dataclass(frozen=True, eq=False)
class Variables:
    """What a `constraints=` function receives: the model, as CVXPY expressions.

    `scores`, `y`, `xi` and `data` have an entry for each training row of positive weight.
    """

    _constraints: Constraints
    _rows: TrainingRows
    _read: Callable[[Any], Matrix]
    """From the argument of `f` to rows like the problem's."""
    _scale: float = 1.0
    """An estimator's model is its problem's times this."""
    _constant: float | None = None
    """The value of the last feature, if its weight stands for an estimator's intercept."""

    def _scaled(self, expression: Any) -> Any:
        return expression if self._scale == 1 else self._scale * expression

    @property
    def w(self) -> Any:
        """The weights. Only the linear kernel has them."""
        w = self._constraints._w
        return self._scaled(w if self._constant is None else w[:-1])

    @property
    def b(self) -> Any:
        """The intercept."""
        own, constant = self._constraints, self._constant
        return self._scaled(own._b if constant is None else constant * own._w[-1])

    def f(self, rows: Any) -> Any:
        """The scores of any rows."""
        matrix = self._read(rows)
        if matrix.shape[0] == 0:
            raise InputError("v.f needs at least one row.")
        return self._scaled(self._constraints.new_scores(matrix))

    @cached_property
    def _training_scores(self) -> Any:
        self._constraints.name_the_rows = True
        return self._constraints.new_scores(self._rows.X[self._rows.kept])

    @property
    def scores(self) -> Any:
        """The training rows' scores."""
        return self._scaled(self._training_scores)

    @property
    def y(self) -> Floats:
        """Their labels as −1 and +1, the sign that each score should have, or their values."""
        self._constraints.name_the_rows = True
        return read_only(np.sign(self._scale) * self._rows.y[self._rows.kept])

    @property
    def xi(self) -> Any:
        """Their slack, such as max(0, 1 − y·score). It is convex, so it takes upper bounds."""
        import cvxpy as cp

        shortfalls = self._rows.shortfalls(self._training_scores, self._rows.y[self._rows.kept])
        return cp.maximum(*(abs(self._scale) * each for each in shortfalls), 0)

    @property
    def data(self) -> Any:
        """Their part of `constraint_data`."""
        if self._rows.data is None:
            raise InputError(
                "v.data needs constraint_data. Give it to the problem, or to fit. In a Pipeline "
                "that is fit(X, y, <step>__constraint_data=...)."
            )
        self._constraints.name_the_rows = True
        return rows_of(self._rows.data, self._rows.kept)


class Constraints:
    """The constraints as they stood when the problem was made.

    The function is called once and its constants are copied, so later changes to what it refers to
    cannot make the program and the certificate describe different problems.

    With a kernel, the rows of `v.f` and `v.scores` are called *anchors*. The values of w·φ(x) at
    them take the place of w, in `affine` and in the arguments of the methods.

    Attributes:
        anchors: Those rows, in the order of the calls. None for the linear kernel.
        involve_intercept: Whether any constraint depends on b.
        name_the_rows: Whether they are about the training rows, and so suit no others.
        shapes: The shape of each.
        affine: The same constraints as a matrix, or None if they cannot be written so.
        obstacle: Why not.
        origins: For each row of `affine`, the position of its constraint in the user's list.
        entries: For each row, its place among the entries of all the constraints. It is −1 for a
            row that only defines an auxiliary variable.
    """

    def __init__(
        self,
        function: Callable[[Variables], Any],
        training: TrainingRows,
        read_rows: Callable[[Any], Matrix],
        *,
        linear: bool,
        intercept: bool,
    ) -> None:
        """`read_rows` checks the argument of `v.f`."""
        import cvxpy as cp

        from convexsvm.problem.lifting import NotAffineError, lift

        shape = training.X.shape
        self.name_the_rows = False
        self._w = cp.Variable(shape[1], name="w")
        self._b = cp.Variable(name="b")
        self._scores: list[tuple[Any, Matrix]] = []  # A variable for each call of v.f.
        self._constraints = _checked(function, Variables(self, training, read_rows))
        used = {variable.id for each in self._constraints for variable in each.variables()}
        if self._b.id in used and not intercept:
            raise InputError("The constraints use v.b, but intercept=False fixes b at 0.")
        if self._w.id in used and not linear:
            raise InputError(
                "The constraints use v.w, which only the linear kernel has. Constrain the scores "
                "with v.scores or v.f(rows)."
            )
        self._scores = [(scores, rows) for scores, rows in self._scores if scores.id in used]
        scored = [np.zeros((0, shape[1])), *(rows for _, rows in self._scores)]
        self.anchors: Matrix | None = None if linear else stack_rows(scored)
        self.shapes = [constraint.shape for constraint in self._constraints]
        self.affine: AffineRows | None = None
        self.obstacle: str | None = None
        self.origins: Indices
        self.entries: Indices
        try:
            self.affine, self.origins, self.entries = lift(
                self._constraints,
                self._w if linear else None,
                self._b if intercept else None,
                self._scores,
                n_rows=shape[0],
            )
            if self.anchors is not None and self.anchors.shape[0]:
                self.affine = self.affine.with_columns_merged(first_copies(self.anchors))
            self.involve_intercept = bool(self.affine.g.any())
        except NotAffineError as error:
            self.obstacle = str(error)
            self.involve_intercept = intercept and (self._b.id in used or bool(self._scores))

    def new_scores(self, rows: Matrix) -> Any:
        """A variable that stands for the scores of these rows."""
        import cvxpy as cp

        self._scores.append((cp.Variable(rows.shape[0], name="f"), rows))
        return self._scores[-1][0]

    def on(self, w: Any, b: Any) -> list[Any]:
        """The constraints, rewritten for a program's own w and b."""
        import cvxpy as cp

        replacements = {self._w.id: w, self._b.id: b}
        start = 0
        for scores, rows in self._scores:
            own = cp.Constant(rows) @ w if self.anchors is None else w[start : start + scores.size]
            replacements[scores.id] = own + b
            start += scores.size
        return [substitute(constraint, replacements) for constraint in self._constraints]

    def violation(self, w: Floats, b: float) -> float:
        """The largest violation, relative to the sides' sizes, of those that w and b decide."""
        import cvxpy as cp

        worst = 0.0
        for constraint in self.on(cp.Constant(w) if len(w) else None, cp.Constant(b)):
            if not constraint.variables():
                with np.errstate(all="ignore"):
                    size = max(np.abs(side.value).max() for side in constraint.args)
                    excess = np.nan_to_num(np.max(constraint.violation()))
                    worst = max(worst, float(excess / (1 + size)))
        return worst

    def multipliers(self, nu: Floats) -> list[Floats]:
        """An array for each constraint, in its shape, from the multipliers of the affine rows."""
        sizes = [int(np.prod(shape)) for shape in self.shapes]
        counted = np.flatnonzero(self.entries >= 0)
        totals = np.bincount(self.entries[counted], nu[counted], sum(sizes))
        parts = np.split(totals, np.cumsum(sizes, dtype=int))[:-1]
        return [p.reshape(shape, order="F") for p, shape in zip(parts, self.shapes, strict=True)]


def _checked(function: Callable[[Variables], Any], variables: Variables) -> list[Any]:
    """The constraints that the user's function returns, checked and copied."""
    import cvxpy as cp

    if not callable(function):
        raise InputError("constraints must be a function, such as lambda v: [v.w >= 0].")
    given = function(variables)
    given = list(given) if isinstance(given, list | tuple) else [given]
    for position, constraint in enumerate(given):
        if not isinstance(constraint, cp.constraints.constraint.Constraint):
            raise InputError(f"Constraint {position} is not a CVXPY constraint: {constraint!r}.")
        if not constraint.is_dcp() or isinstance(constraint, cp.FiniteSet):
            raise InputError(f"Constraint {position} is not convex by the DCP rules.")
        for variable in constraint.variables():
            if variable.attributes["integer"] or variable.attributes["boolean"]:
                raise InputError("The constraints use integer variables, which are not convex.")
    return [substitute(constraint, {}) for constraint in given]


def substitute(node: Any, replacements: dict[int, Any]) -> Any:
    """Copy a CVXPY expression or constraint, replacing variables by id and freezing constants."""
    import cvxpy as cp

    if isinstance(node, cp.Variable):
        return replacements.get(node.id, node)
    if isinstance(node, cp.Constant | cp.Parameter):
        if node.value is None:
            raise InputError(
                f"The constraints use the parameter {node.name()}, which has no value."
            )
        return cp.Constant(node.value.copy() if hasattr(node.value, "copy") else node.value)
    return node.copy([substitute(argument, replacements) for argument in node.args])
