"""Two rewritings of a CVXPY expression that keep its value.

CVXPY keeps every operation as it was written, so a general formula prints as `1.0 * x + 0.0` when
λ is 1 and there is no intercept. `simplified` keeps such cases out of the formulas.

For a solver that takes bounds, such as HiGHS, CVXPY bounds each max(0, ·) by interval arithmetic. A
matrix times a free variable then gives 0·∞. That causes a warning, and can cause bounds that make
w = 0 "optimal". `unbounded` prevents it.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from convexsvm.numerics.arrays import Floats


def simplified(node: Any) -> Any:
    """An equal expression, objective or constraint, in the same variables."""
    arguments = [simplified(argument) for argument in node.args]
    if any(new is not old for new, old in zip(arguments, node.args, strict=True)):
        node = node.copy(arguments)
    shorter = _shortened(node)
    # A trivial operand must stay if it broadcasts the other to a larger shape.
    return shorter if shorter is not None and shorter.shape == node.shape else node


def _shortened(node: Any) -> Any:
    """The node without its outermost operation, or None if that operation is needed."""
    if isinstance(node, AddExpression):
        terms = [term for term in node.args if not _is_all(term, 0)]
        if 0 < len(terms) < len(node.args):
            return sum(terms[1:], terms[0])
    elif isinstance(node, cp.multiply):
        left, right = node.args
        if _is_all(left, 0) or _is_all(right, 0):
            return cp.Constant(np.zeros(node.shape))
        product = _times_sign(left, right)
        return _times_sign(right, left) if product is None else product
    elif isinstance(node, DivExpression):
        return _times_sign(node.args[1], node.args[0])
    elif isinstance(node, MulExpression) and all(side.ndim == 1 for side in node.args):
        return _times_sign(node.args[0], cp.sum(node.args[1]))
    elif isinstance(node, NegExpression) and isinstance(node.args[0], NegExpression):
        return node.args[0].args[0]
    return None


def _times_sign(factor: Any, expression: Any) -> Any:
    """±expression if every entry of the factor is that ±1, and otherwise None."""
    if _is_all(factor, 1):
        return expression
    return simplified(-expression) if _is_all(factor, -1) else None


def _is_all(node: Any, number: float) -> bool:
    """Whether the node is a dense constant with this number in every entry."""
    if node.variables() or node.parameters():
        return False
    return isinstance(node.value, np.ndarray | float) and bool(np.all(node.value == number))


class _Data(cp.Constant):  # type: ignore[misc]
    """A constant that tells interval arithmetic nothing."""

    def get_bounds(self) -> tuple[Floats, Floats]:
        return np.broadcast_to(-np.inf, self.shape), np.broadcast_to(np.inf, self.shape)


def unbounded(node: Any) -> Any:
    """An equal objective, constraint or expression, whose matrix products have no bounds."""
    if not node.args:
        return node
    is_product = type(node) is MulExpression
    return node.copy(
        [
            _Data(each.value) if is_product and isinstance(each, cp.Constant) else unbounded(each)
            for each in node.args
        ]
    )
