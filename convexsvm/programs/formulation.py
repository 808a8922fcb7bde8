"""The table of forms, and the building of one as a `cvxpy.Problem`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import cvxpy as cp

from convexsvm.common.display import Destination, written
from convexsvm.problem.losses import Hinge
from convexsvm.programs import hard, readings, soft, variants
from convexsvm.programs.mps import mps_text
from convexsvm.programs.rewriting import simplified, unbounded
from convexsvm.programs.workspace import Program, Workspace


@dataclass(frozen=True, eq=False)
class Formulation:
    """A form of a problem, in the user's own units.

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
        as it does for each hinge.
        """
        return written(mps_text(self.form, self.program, self.constraints), path)


_HARD = {
    "max_margin": hard.max_margin,
    "min_norm": hard.min_norm,
    "alpha": hard.alpha,
    "dual": hard.dual,
    "hulls": hard.hulls,
}
_HARD_WITHOUT_INTERCEPT = _HARD | {"hulls": variants.hulls_without_intercept}
_SOFT = {"slack": soft.slack, "hinge": soft.hinge, "alpha": soft.alpha, "dual": soft.dual}
_GENERAL = _SOFT | {"slack": variants.general_slack, "dual": variants.general_dual}
_READINGS = {  # The other forms are read as primal ones.
    "max_margin": readings.from_max_margin,
    "dual": readings.from_dual,
    "hulls": readings.from_hulls,
}


def write(space: Workspace) -> Formulation:
    """Build the workspace's form, with the user's constraints after its own."""
    posed = space.posed
    if posed.hard:
        table = _HARD if posed.intercept else _HARD_WITHOUT_INTERCEPT
    else:
        table = _SOFT if type(posed.loss) is Hinge else _GENERAL
    program = table[space.form](space)
    if space.form != "dual":
        program = variants.with_prices(space, program)
    objective, constraints = program
    if not posed.intercept:
        constraints.pop("balance", None)  # Σαᵢ = 0 comes from minimising over b.
    if space.coordinates.conditioned:
        objective = objective.copy([objective.expr / space.coordinates.objective_unit])
    else:
        objective, constraints = for_display(Program(objective, constraints))
    if posed.constraints is not None:
        own = posed.constraints.on(space.constrained_values(), space.variables.get("b", 0.0))
        constraints |= {f"user_{k}": constraint for k, constraint in enumerate(own)}
    return assemble(space.form, Program(objective, constraints), space.variables)


def with_affine_rows(space: Workspace, formulation: Formulation) -> Formulation:
    """The program with the user's constraints as the certificate has them: Gw + Hu ≤ h.

    A solver then returns the multipliers of those rows, and the auxiliary variables among u.
    """
    posed = space.posed
    if posed.constraints is None or not posed.certifiable:
        return formulation
    rows = posed.constraints.affine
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
    return assemble(space.form, program, space.variables)


def read(space: Workspace, formulation: Formulation) -> readings.Reading:
    """The classifier and multipliers of a form that `write` has built and a solver has solved."""
    return _READINGS.get(space.form, readings.from_primal)(space, formulation.constraints)


def for_display(program: Program) -> Program:
    """The same program without factors of 1 or terms of 0, since the user may print it."""
    constraints = {name: simplified(each) for name, each in program.constraints.items()}
    return Program(simplified(program.objective), constraints)


def assemble(form: str, program: Program, variables: Mapping[str, Any]) -> Formulation:
    """Join an objective and its constraints into a `cvxpy.Problem`, and keep their names."""
    constraints = {name: unbounded(each) for name, each in program.constraints.items()}
    problem = cp.Problem(unbounded(program.objective), list(constraints.values()))
    return Formulation(form, problem, MappingProxyType(variables), MappingProxyType(constraints))
