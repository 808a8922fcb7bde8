"""From CVXPY constraints that are affine or piecewise linear, to the rows of a matrix.

A bound on an absolute value or a maximum is one row for each piece: |e| ≤ t is e ≤ t and −e ≤ t.
Anything else is *lifted* by CVXPY, with auxiliary variables: ‖w‖₁ ≤ t is −s ≤ w ≤ s and Σsⱼ ≤ t.
Those variables have no penalty, so the rest of the package treats them as it treats b.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.reductions.eliminate_pwl.eliminate_pwl import EliminatePwl
from scipy import sparse

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix, stack_columns, stack_rows
from convexsvm.problem.constraints import AffineRows, substitute
from convexsvm.problem.points import centre_exactly

# Tuning: every engine holds the auxiliary variables' coefficients as a dense matrix.
_MOST_AUXILIARY = 1000
_MOST_FREE_ENTRIES = 25_000_000

# Correctness: weights on scores that cancel to within so many roundings do not involve b.
_CANCELLED = 4

_SIGNS = {
    cp.constraints.Inequality: 1.0,
    cp.constraints.Equality: 1.0,
    cp.constraints.Zero: 1.0,
    cp.constraints.NonNeg: -1.0,
}


class NotAffineError(Exception):
    """The constraints have no matrix. The message says why, as a clause."""


class _Piece(NamedTuple):
    """expression ≤ 0, or = 0, for an affine expression. `entries` is as in `Constraints`."""

    expression: Any
    equality: bool
    origin: int
    entries: Indices


def lift(
    constraints: list[Any], w: Any, b: Any, scores: list[tuple[Any, Matrix]], n_rows: int
) -> tuple[AffineRows, Indices, Indices]:
    """The rows, with their `origins` and `entries` as `Constraints` describes them.

    Args:
        w: The variable for the weights, or None with a kernel.
        b: The one for the intercept, or None if there is none.
        scores: Each variable that stands for scores, with its rows.
        n_rows: How many training rows there are.
    """
    pieces = list(_pieces(constraints))
    known = {variable.id for variable in (w, b, *dict(scores)) if variable is not None}
    variables = {each.id: each for piece in pieces for each in piece.expression.variables()}
    auxiliary = [variable for key, variable in variables.items() if key not in known]
    for variable in auxiliary:
        if any(value is not None and value is not False for value in variable.attributes.values()):
            raise NotAffineError(
                f"the variable {variable.name()} has an attribute such as nonneg=True, which "
                "should be written as a constraint"
            )
    count = sum(variable.size for variable in auxiliary)
    most = min(_MOST_AUXILIARY, _MOST_FREE_ENTRIES // n_rows)
    if count > most:
        raise NotAffineError(f"the constraints need {count:,} auxiliary variables, over {most:,}")

    zeros = {key: cp.Variable(each.shape) for key, each in variables.items()}
    coefficients_of, h = _linearise(pieces, zeros)
    on_scores = [coefficients_of(variable) for variable, _ in scores]
    on_anchors = stack_columns([sparse.csr_array((len(h), 0)), *on_scores])
    totals = on_anchors.sum(axis=1)
    totals *= np.abs(totals) > _CANCELLED * EPS * abs(on_anchors).sum(axis=1)
    G = on_anchors if w is None else coefficients_of(w)
    if w is not None and scores:
        G = G + _combined(on_anchors, totals, stack_rows([rows for _, rows in scores]))
    g = np.zeros(len(h)) if b is None else coefficients_of(b).sum(axis=1) + totals
    H = np.column_stack([*(coefficients_of(variable).toarray() for variable in auxiliary), g])
    G = sparse.csr_array(G)
    G.sum_duplicates()
    G.eliminate_zeros()
    if not all(np.isfinite(part).all() for part in (G.data, H, h)):
        raise InputError(
            "The constraints hold NaN or infinity. Leave out unbounded entries, and any mean over "
            "a group that has no rows in this fit."
        )

    sizes = [piece.expression.size for piece in pieces]
    equality = np.repeat([piece.equality for piece in pieces], sizes).astype(bool)
    origins = np.repeat([piece.origin for piece in pieces], sizes).astype(np.intp)
    entries = np.concatenate([np.zeros(0, np.intp), *(piece.entries for piece in pieces)])
    return AffineRows(G, H, h, equality), origins, entries


def _combined(A: Matrix, totals: Floats, rows: Matrix) -> Matrix:
    """A @ rows, where `totals` has the sums of A's rows.

    The rows are centred first. Otherwise a difference of two groups' means would keep the rounding
    of a column that lies far from 0, such as a date.
    """
    centred, centre = centre_exactly(rows.copy())
    of_centre = sparse.csr_array(totals[:, None]) @ sparse.csr_array(centre[None, :])
    return A @ sparse.csr_array(centred) + of_centre


def _pieces(constraints: list[Any]) -> Iterator[_Piece]:
    """The affine pieces of every constraint, with those that define auxiliary variables."""
    first_entry = 0
    for origin, constraint in enumerate(constraints):
        if type(constraint) not in _SIGNS or not constraint.expr.is_pwl():
            raise NotAffineError(f"constraint {origin} is neither affine nor piecewise linear")
        equality = isinstance(constraint, cp.constraints.Equality | cp.constraints.Zero)
        expressions = [_SIGNS[type(constraint)] * _narrowed(constraint.expr)]
        if isinstance(constraint, cp.constraints.Inequality):
            expressions = _unfolded(*map(_narrowed, constraint.args))
        for expression in expressions:
            lifted, definitions = EliminatePwl().canonicalize_tree(expression)
            if not (lifted.is_affine() and all(each.expr.is_affine() for each in definitions)):
                raise NotAffineError(f"CVXPY cannot write constraint {origin} as affine ones")
            own = np.arange(lifted.size) % constraint.size
            yield _Piece(lifted, equality, origin, first_entry + own)
            for each in definitions:
                is_equality = isinstance(each, cp.constraints.Equality | cp.constraints.Zero)
                nowhere = np.full(each.size, -1)
                yield _Piece(_SIGNS[type(each)] * each.expr, is_equality, origin, nowhere)
        first_entry += constraint.size


def _spread(maximum: Any) -> list[Any]:
    """The arguments of an entry-by-entry maximum, each in its shape."""
    zeros = np.zeros(maximum.shape)
    return [part if part.shape == maximum.shape else part + zeros for part in maximum.args]


def _narrowed(node: Any) -> Any:
    """The expression, with each maximum taken only in the entries that are used.

    Every entry of one needs an auxiliary variable, and a limit on `v.xi` often uses few of them.
    """
    if not node.args or node.is_affine():
        return node
    arguments = [_narrowed(each) for each in node.args]
    if isinstance(node, index | special_index) and isinstance(arguments[0], cp.maximum):
        return cp.maximum(*(node.copy([part]) for part in _spread(arguments[0])))
    if type(node) is MulExpression and all(each.ndim == 1 for each in arguments):
        weights, values = arguments if arguments[0].is_constant() else arguments[::-1]
        used = np.flatnonzero(weights.value)
        if isinstance(values, cp.maximum) and len(used):
            return weights.value[used] @ _narrowed(values[used])
    return node.copy(arguments)


def _unfolded(left: Any, right: Any) -> list[Any]:
    """Expressions that are all at most 0 exactly when left ≤ right."""
    is_scalar = left.size == right.size == 1
    if isinstance(left, cp.abs) and left.args[0].is_affine():
        return [left.args[0] - right, -left.args[0] - right]
    if isinstance(left, cp.maximum) and not left.is_constant():
        pieces = [each for part in _spread(left) for each in _unfolded(part, right)]
        return [each for each in pieces if not (each.is_constant() and np.all(each.value <= 0))]
    if isinstance(left, cp.norm_inf) and is_scalar:
        return _unfolded(cp.abs(left.args[0]), right)
    if isinstance(left, cp.max) and is_scalar:
        return _unfolded(left.args[0], right)
    if isinstance(right, cp.min) and is_scalar:
        return _unfolded(left, right.args[0])
    return [left - right]


def _linearise(pieces: list[_Piece], zeros: dict[int, Any]) -> tuple[Any, Any]:
    """A function that gives a variable's sparse coefficients in all the rows, and h.

    They are each piece's gradient and minus its value at 0. `zeros` holds a stand-in for each
    variable, by id, so that no variable of the user's own is given a value.
    """
    for variable in zeros.values():
        variable.value = np.zeros(variable.shape)
    vectors = [cp.vec(substitute(piece.expression, zeros), order="F") for piece in pieces]
    with np.errstate(all="ignore"):
        gradients = [{each.id: value for each, value in v.grad.items()} for v in vectors]
        h = 0.0 - np.concatenate([np.zeros(0), *(vector.value for vector in vectors)])

    def coefficients_of(variable: Any) -> Matrix:
        key = zeros[variable.id].id if variable.id in zeros else None
        blocks = [sparse.csr_array((0, variable.size))]
        for vector, gradient in zip(vectors, gradients, strict=True):
            value = gradient.get(key)
            if value is None:
                blocks.append(sparse.csr_array((vector.size, variable.size)))
            else:
                blocks.append(sparse.csr_array([[value]] if np.isscalar(value) else value.T))
        return sparse.vstack(blocks, format="csr")

    return coefficients_of, h
