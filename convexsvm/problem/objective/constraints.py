"""A user's own constraints on the model: on w and b, and on its scores at any rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices, Matrix, stack_rows
from convexsvm.numerics.duplicates import first_copies
from convexsvm.problem.objective.affine import AffineRows


@dataclass(frozen=True, eq=False)
class Variables:
    """What a `constraints=` function receives.

    Attributes:
        w: A CVXPY expression for the weights. Only the linear kernel has them.
        b: One for the intercept.
        f: Takes any rows, and gives an expression for the model's score at each.
    """

    w: Any
    b: Any
    f: Callable[[Any], Any]


class Constraints:
    """The constraints as they stood when the problem was made.

    The function is called once and its constants are copied, so later changes to what it refers to
    cannot make the program and the certificate describe different problems.

    With a kernel, the rows given to `v.f` are called *anchors*. The values of w·φ(x) at the anchors
    then take the place of w, in `affine` and in the arguments of the methods.

    Attributes:
        anchors: Those rows, in the order of the calls. None for the linear kernel.
        involve_intercept: Whether any constraint depends on b.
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
        shape: tuple[int, int],
        read_rows: Callable[[Any], Matrix],
        *,
        linear: bool,
        intercept: bool,
    ) -> None:
        """`shape` is that of the training data, and `read_rows` checks the argument of `v.f`."""
        import cvxpy as cp

        from convexsvm.problem.objective.lifting import NotAffineError, lift

        self._w = cp.Variable(shape[1], name="w")
        self._b = cp.Variable(name="b")
        self._scores: list[tuple[Any, Matrix]] = []  # A variable for each call of v.f.
        self._constraints = self._call(function, read_rows)
        used = {variable.id for each in self._constraints for variable in each.variables()}
        if self._b.id in used and not intercept:
            raise InputError("The constraints use v.b, but intercept=False fixes b at 0.")
        if self._w.id in used and not linear:
            raise InputError(
                "The constraints use v.w, which only the linear kernel has. Constrain the scores "
                "with v.f(rows)."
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

    def _call(
        self, function: Callable[[Variables], Any], read_rows: Callable[[Any], Matrix]
    ) -> list[Any]:
        """The constraints that the user's function returns, checked and copied."""
        import cvxpy as cp

        def f(rows: Any) -> Any:
            matrix = read_rows(rows)
            if matrix.shape[0] == 0:
                raise InputError("v.f needs at least one row.")
            self._scores.append((cp.Variable(matrix.shape[0], name="f"), matrix))
            return self._scores[-1][0]

        if not callable(function):
            raise InputError("constraints must be a function, such as lambda v: [v.w >= 0].")
        given = function(Variables(self._w, self._b, f))
        given = list(given) if isinstance(given, list | tuple) else [given]
        for position, constraint in enumerate(given):
            if not isinstance(constraint, cp.constraints.constraint.Constraint):
                raise InputError(
                    f"Constraint {position} is not a CVXPY constraint: {constraint!r}."
                )
            if not constraint.is_dcp() or isinstance(constraint, cp.FiniteSet):
                raise InputError(f"Constraint {position} is not convex by the DCP rules.")
            for variable in constraint.variables():
                if variable.attributes["integer"] or variable.attributes["boolean"]:
                    raise InputError("The constraints use integer variables, which are not convex.")
        return [substitute(constraint, {}) for constraint in given]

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
