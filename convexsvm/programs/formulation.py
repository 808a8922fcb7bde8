"""Building a program as a `cvxpy.Problem`, and reading a classifier off it once it is solved."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from convexsvm.certificate.primal_point import best_shifts
from convexsvm.display import Destination, written
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Hinge, SquaredHinge, SquaredShortfall, is_ramp
from convexsvm.programs import soft_and_hard
from convexsvm.programs.solver_data import mps_text
from convexsvm.programs.workspace import Program, Workspace

Reading = tuple[Classifier, Floats | None]
"""A classifier, and the rows' multipliers a where the program has them."""

# Correctness: a margin or squared distance below this counts as 0. Dividing by it could overflow.
_NO_SEPARATION = 1e-100


@dataclass(frozen=True, eq=False)
class Formulation:
    """A problem as a CVXPY program, in the user's own units.

    - On the mean scale a dual's variable is `mu`, and `variables["a"]` is the expression μ/(2λ).
    - In regression `xi` and `a` have 2n entries: for the rows above the tube, and then below it.
    - With ν, a regression has the variable `epsilon` and the constraint `tube`, and a `NuSVM` has
      the variable `rho`. Both their duals have the constraint `total`, on Σa.
    - In a `OneClass`, b is −ρ and `balance` is Σa = 1.
    - Without an intercept, `b` and `balance` disappear, and `total` replaces `positive` and
      `negative`.

    Attributes:
        form: Its name.
        program: The `cvxpy.Problem`.
        variables: Its variables, by name.
        constraints: Its constraints, by name. The user's own are "user_0", "user_1" and so on.
    """

    form: str
    program: Any
    variables: Mapping[str, Any]
    constraints: Mapping[str, Any]

    def to_mps(self, path: Destination = None) -> str:
        """The program in the MPS format, which is also written to `path` if that is given.

        It must be linear or quadratic. Columns and rows carry the names of their variables and
        constraints, such as `w_0` and `margin_3`. CVXPY has added those named `t_k` and `row_k`,
        as it does for each hinge. Numbers have 15 digits. An entry below 10⁻¹² is dropped if it is
        negligible in its column, and otherwise the program is refused.
        """
        return written(mps_text(self.form, self.program, self.constraints), path)


def write(space: Workspace) -> Formulation:
    """Build the workspace's program, with the user's constraints after its own."""
    form = space.form
    program = _writer(form, space.name)(space)
    if space.name != "dual":
        program = with_prices(space, program)
    objective, constraints = program
    if not form.intercept:
        constraints.pop("balance", None)  # Σαᵢ = 0 comes from minimising over b.
    if space.coordinates.conditioned:
        objective = objective.copy([objective.expr / space.coordinates.objective_unit])
    else:
        objective, constraints = for_display(Program(objective, constraints))
    if form.constraints is not None:
        own = form.constraints.on(space.constrained_values(), space.variables.get("b", 0.0))
        constraints |= {f"user_{k}": constraint for k, constraint in enumerate(own)}
    return assemble(space.name, Program(objective, constraints), space.variables)


def _writer(form: Form, name: str) -> Callable[[Workspace], Program]:
    """The function that writes the program of this name."""
    if form.hard:
        return {
            "max_margin": soft_and_hard.max_margin,
            "min_norm": soft_and_hard.min_norm,
            "alpha": soft_and_hard.hard_alpha,
            "dual": soft_and_hard.hard_dual,
            "hulls": soft_and_hard.hulls if form.intercept else hulls_without_intercept,
        }[name]
    is_hinge = type(form.loss) is Hinge
    return {
        "hinge": soft_and_hard.hinge,
        "slack": soft_and_hard.slack if is_hinge else general_slack,
        "alpha": soft_and_hard.soft_alpha,
        "dual": soft_and_hard.soft_dual if is_hinge else general_dual,
    }[name]


def with_affine_rows(space: Workspace, formulation: Formulation) -> Formulation:
    """The program with the user's constraints as the certificate has them: Gw + Hu ≤ h.

    A solver then returns the multipliers of those rows, and the auxiliary variables among u.
    """
    form = space.form
    if form.constraints is None or not form.certifiable:
        return formulation
    rows = form.constraints.affine
    assert rows is not None
    constraints = {k: each for k, each in formulation.constraints.items() if "user_" not in k}
    sides = cp.multiply(rows.g, space.variables.get("b", 0.0))
    if rows.G.shape[1] and len(rows):
        sides += rows.G @ space.constrained_values()
    if rows.H.shape[1] > 1:
        space.variables["auxiliary"] = cp.Variable(rows.H.shape[1] - 1)
        sides += rows.H[:, :-1] @ space.variables["auxiliary"]
    if rows.equality.any():
        constraints["equalities"] = sides[rows.equality] == rows.h[rows.equality]
    if not rows.equality.all():
        constraints["inequalities"] = sides[~rows.equality] <= rows.h[~rows.equality]
    program = Program(formulation.program.objective, constraints)
    return assemble(space.name, program, space.variables)


def for_display(program: Program) -> Program:
    """The same program without factors of 1 or terms of 0, since the user may print it."""
    constraints = {name: simplified(each) for name, each in program.constraints.items()}
    return Program(simplified(program.objective), constraints)


def assemble(name: str, program: Program, variables: Mapping[str, Any]) -> Formulation:
    """Join an objective and its constraints into a `cvxpy.Problem`, and keep their names."""
    constraints = {key: unbounded(each) for key, each in program.constraints.items()}
    problem = cp.Problem(unbounded(program.objective), list(constraints.values()))
    return Formulation(name, problem, MappingProxyType(variables), MappingProxyType(constraints))


# The programs of soft_and_hard.py for any loss and any problem. The goals t, the level r and the
# prices q are those of problem/form.py.


def with_prices(space: Workspace, primal: Program) -> Program:
    """The primal program with q_r·r + q_b·b in its objective, and ε ≥ 0 if ε is a variable."""
    form = space.form
    objective, constraints = primal
    if form.has_level:
        objective += cp.Minimize(space.prices[0] * space.level)
    if form.q[-1]:
        objective += cp.Minimize(space.prices[-1] * space.variables["b"])
    if form.least_u[0] == 0:
        constraints = constraints | {"tube": space.level / space.coordinates.margin_unit >= 0}
    return Program(objective, constraints)


def general_slack(space: Workspace) -> Program:
    """minimise λΩ(w) + Σcᵢℓ(k − ξᵢ) subject to mᵢ ≥ k − ξᵢ and ξᵢ ≥ 0.

    Here k is the loss's corner: the margin from which it is 0.
    """
    loss = space.form.loss
    k = space.form.corner
    w, b, xi = space.declare("w", "b", "xi")
    if is_ramp(loss):  # ℓ(k − ξ) is linear for ξ ≥ 0.
        losses = (loss.steepness * space.costs) @ xi
    elif type(loss) in (SquaredHinge, SquaredShortfall):
        losses = space.costs @ cp.square(xi)
    else:
        losses = space.costs @ space.loss(k - xi)
    return Program(
        cp.Minimize(space.lam * space.penalty(w) + losses),
        {"margin": space.margins(w, b) >= k - xi, "slack": xi >= 0},
    )


def general_dual(space: Workspace) -> Program:
    """maximise t·a − Σcᵢℓ*(−aᵢ/cᵢ) − αᵀKα/(4λ) with α = y∘a, subject to Σαᵢ = q_b and Σaᵢ = q_r.

    ℓ* is the loss's convex conjugate, and the box keeps each −aᵢ/cᵢ where ℓ* is finite. Only a
    problem with a level has the second constraint.
    """
    form = space.form
    loss = form.loss
    c = space.scale.from_textbook(form.costs[form.training])
    a = space.multipliers()
    alpha = space.signed(a)
    if is_ramp(loss):  # ℓ* is linear, so the costs cancel.
        gain = loss.corner * cp.sum(a)
    elif c.all():
        gain = -c @ loss.conjugate_expression(-a / c)
    else:  # A row of weight 0 has no term.
        (rows,) = c.nonzero()
        gain = -c[rows] @ loss.conjugate_expression(-a[rows] / c[rows])
    if form.regression:
        gain += space.goals @ a
    constraints = {"balance": cp.sum(alpha) == space.prices[-1], **space.box(a)}
    if form.has_level:  # ε ≥ 0 makes it an inequality, but can bind only with a squared loss.
        total = cp.sum(a)
        price = space.prices[0]
        constraints["total"] = total <= price if form.smooth else total == price
    return Program(cp.Maximize(gain - space.squared_norm(alpha) / (4 * space.lam)), constraints)


def hulls_without_intercept(space: Workspace) -> Program:
    """minimise ‖Σuᵢyᵢφ(xᵢ)‖² subject to u ≥ 0 and Σuᵢ = 1.

    This finds the point of the hull of the yᵢφ(xᵢ) that is nearest the origin, at the distance r.
    """
    (u,) = space.declare("u")
    return Program(
        cp.Minimize(space.squared_norm(cp.multiply(space.y, u))),
        {"lower": u >= 0, "total": cp.sum(u) == 1},
    )


# The way back, once a solver has given the variables and constraints their values


def read(space: Workspace, formulation: Formulation) -> Reading:
    """The classifier and multipliers of a program that `write` built and a solver has solved."""
    readers = {"max_margin": from_max_margin, "dual": from_dual, "hulls": from_hulls}
    return readers.get(space.name, from_primal)(space, formulation.constraints)


def from_primal(space: Workspace, constraints: Mapping[str, Any]) -> Reading:
    """Read a program in (w, b) or (α, b). The margin constraints' multipliers are a."""
    form = space.form
    level = [space.level.value] if form.has_level else []
    auxiliary = space.variables["auxiliary"].value if "auxiliary" in space.variables else []
    classifier = replace(_classifier(space), extra=np.append(level, auxiliary))
    if "margin" not in constraints:
        return classifier, None
    a = _multipliers(space, constraints["margin"]) / space.coordinates.margin_unit
    return classifier, _with_the_rest(space, constraints, a)


def from_dual(space: Workspace, constraints: Mapping[str, Any]) -> Reading:
    """Read a dual: w is Σαᵢφ(xᵢ), and b and the level are the multipliers of its two sums."""
    a = space.variables["a"]
    b = float(_multipliers(space, constraints["balance"])) if "balance" in constraints else 0.0
    classifier = space.coordinates.classifier_from_alpha(space.signed(a).value, b)
    if "total" in constraints:
        classifier = replace(classifier, extra=_multipliers(space, constraints["total"]).ravel())
    return classifier, _with_the_rest(space, constraints, a.value)


def from_max_margin(space: Workspace, constraints: Mapping[str, Any]) -> Reading:
    """Read `max_margin`: dividing (w, b) by r makes the least margin 1."""
    r = space.variables["r"].value
    if not r > _NO_SEPARATION:
        return Classifier.zero(space.form), None
    a = _multipliers(space, constraints["margin"]) / r**2
    return _classifier(space).scaled(1 / float(r)), a


def from_hulls(space: Workspace, constraints: Mapping[str, Any]) -> Reading:
    """Read `hulls`: a is a multiple of u, and b puts the boundary midway between the classes."""
    form = space.form
    u = space.variables["u"]
    squared_distance = space.squared_norm(cp.multiply(space.y, u)).value
    if not squared_distance > _NO_SEPARATION * space.coordinates.length**2:
        return Classifier.zero(form), np.array(u.value)
    distance_in_margins = 2 if form.intercept else 1
    a = u.value * distance_in_margins / squared_distance
    normal = space.coordinates.classifier_from_alpha(space.y * a, 0.0)
    low, high = best_shifts(form, space.y * normal.scores(form, form.X))
    return Classifier(normal.coefficients, normal.offset + (low + high) / 2), a


def variable_values(space: Workspace, classifier: Classifier) -> dict[str, Any]:
    """The solver's variables by name, with b for the user's own rows."""
    values: dict[str, Any] = {
        name: np.array(variable.value) for name, variable in space.variables.items()
    }
    values.pop("auxiliary", None)
    if "b" in values:
        w = values.get("w", classifier.coefficients)
        values["b"] = space.coordinates.users_intercept(w, float(values["b"]))
    if "xi" in values:
        values["xi"] *= space.coordinates.margin_unit
    return {name: float(value) if np.ndim(value) == 0 else value for name, value in values.items()}


def user_multipliers(space: Workspace, constraints: Mapping[str, Any]) -> tuple[Floats, ...]:
    """The multipliers of each of the user's constraints, on the scale of the user's objective."""
    values = []
    for name, constraint in constraints.items():
        if name.startswith("user_"):
            value = constraint.dual_value
            if isinstance(value, list):  # A cone has one array for each of its arguments.
                value = np.concatenate([np.ravel(part) for part in value])
            unit = space.coordinates.objective_unit * space.form.scale
            values.append(np.asarray(unit * value, float))
    return tuple(values)


def _with_the_rest(space: Workspace, constraints: Mapping[str, Any], a: Floats) -> Floats:
    """The terms' multipliers, then 0 for each anchor, and then ν for the problem's affine rows."""
    form = space.form
    equality = form.affine.equality
    nu = np.zeros(len(equality))
    own = np.arange(len(nu)) < len(nu) - (form.has_level and form.smooth)
    for name, rows in ("equalities", equality), ("inequalities", own & ~equality):
        if name in constraints:
            nu[rows] = _multipliers(space, constraints[name])
    if not own.all():  # The last row is ε ≥ 0, and stationarity in ε gives its multiplier.
        nu[-1] = max(form.q[0] - a.sum(), 0.0)
    return np.concatenate([a, np.zeros(form.n_anchors), nu])


def _classifier(space: Workspace) -> Classifier:
    variables = space.variables
    b = float(variables["b"].value) if "b" in variables else 0.0
    if "w" in variables:
        return space.coordinates.classifier_from_weights(variables["w"].value, b)
    return space.coordinates.classifier_from_alpha(variables["alpha"].value, b)


def _multipliers(space: Workspace, constraint: Any) -> Floats:
    """A constraint's multipliers, in the textbook convention."""
    return np.asarray(constraint.dual_value * space.coordinates.objective_unit)


# Two rewritings of an expression that keep its value


def simplified(node: Any) -> Any:
    """An equal expression, objective or constraint, in the same variables.

    CVXPY keeps every operation as it was written, so a general formula would print as
    `1.0 * x + 0.0` when λ is 1 and there is no intercept.
    """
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
    """An equal objective, constraint or expression, whose matrix products have no bounds.

    For a solver that takes bounds, such as HiGHS, CVXPY bounds each max(0, ·) by interval
    arithmetic. A matrix times an unbounded variable then gives 0·∞. That causes a warning, and can
    cause bounds that make w = 0 "optimal".
    """
    if not node.args:
        return node
    is_product = type(node) is MulExpression
    return node.copy(
        [
            _Data(each.value) if is_product and isinstance(each, cp.Constant) else unbounded(each)
            for each in node.args
        ]
    )
