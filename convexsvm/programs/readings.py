"""The way back from a solved program to a classifier and its multipliers.

Each `from_…` function takes the workspace and the constraints by name, once a solver has given
them values.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexsvm.certificate.free_variables import best_shifts
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.programs.workspace import Workspace

Reading = tuple[Classifier, Floats | None]
"""A classifier, and the rows' multipliers a where the form has them."""

# Correctness: a margin or squared distance below this counts as 0. Dividing by it could overflow.
_NO_SEPARATION = 1e-100


def from_primal(space: Workspace, constraints: Mapping[str, Any]) -> Reading:
    """Read a form in (w, b) or (α, b). The margin constraints' multipliers are a."""
    posed = space.posed
    level = [space.level.value] if posed.has_level else []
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
        return Classifier.zero(space.posed), None
    a = _multipliers(space, constraints["margin"]) / r**2
    return _classifier(space).scaled(1 / float(r)), a


def from_hulls(space: Workspace, constraints: Mapping[str, Any]) -> Reading:
    """Read `hulls`: a is a multiple of u, and b puts the boundary midway between the classes."""
    posed = space.posed
    u = space.variables["u"]
    squared_distance = space.squared_norm(cp.multiply(space.y, u)).value
    if not squared_distance > _NO_SEPARATION * space.coordinates.length**2:
        return Classifier.zero(posed), np.array(u.value)
    distance_in_margins = 2 if posed.intercept else 1
    a = u.value * distance_in_margins / squared_distance
    normal = space.coordinates.classifier_from_alpha(space.y * a, 0.0)
    low, high = best_shifts(posed, space.y * normal.scores(posed, posed.X))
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
            unit = space.coordinates.objective_unit * space.posed.scale
            values.append(np.asarray(unit * value, float))
    return tuple(values)


def _with_the_rest(space: Workspace, constraints: Mapping[str, Any], a: Floats) -> Floats:
    """The terms' multipliers, then 0 for each anchor, and then ν for the problem's affine rows."""
    posed = space.posed
    equality = posed.affine.equality
    nu = np.zeros(len(equality))
    own = np.arange(len(nu)) < len(nu) - (posed.has_level and posed.smooth)
    for name, rows in ("equalities", equality), ("inequalities", own & ~equality):
        if name in constraints:
            nu[rows] = _multipliers(space, constraints[name])
    if not own.all():  # The last row is ε ≥ 0, and stationarity in ε gives its multiplier.
        nu[-1] = max(posed.q[0] - a.sum(), 0.0)
    return np.concatenate([a, np.zeros(posed.n_anchors), nu])


def _classifier(space: Workspace) -> Classifier:
    variables = space.variables
    b = float(variables["b"].value) if "b" in variables else 0.0
    if "w" in variables:
        return space.coordinates.classifier_from_weights(variables["w"].value, b)
    return space.coordinates.classifier_from_alpha(variables["alpha"].value, b)


def _multipliers(space: Workspace, constraint: Any) -> Floats:
    """A constraint's multipliers, in the textbook convention."""
    return np.asarray(constraint.dual_value * space.coordinates.objective_unit)
