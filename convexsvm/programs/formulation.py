"""Building a named form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import cvxpy as cp

from convexsvm.programs import hard, soft
from convexsvm.programs.workspace import Workspace, Written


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


def write(space: Workspace, form: str) -> tuple[Formulation, Written]:
    written = getattr(hard if space.instance.hard else soft, form)(space)
    own = {f"user_{k}": constraint for k, constraint in enumerate(space.user_constraints)}
    constraints = written.constraints | own
    program = cp.Problem(written.objective, list(constraints.values()))
    variables = MappingProxyType(space.variables)
    return Formulation(form, program, variables, MappingProxyType(constraints)), written
