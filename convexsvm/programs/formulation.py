"""Building a named form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import cvxpy as cp

from convexsvm.errors import InputError
from convexsvm.model import checks
from convexsvm.model.problems import Problem, instance_of
from convexsvm.numerics.threads import using_threads
from convexsvm.programs import catalogue, hard, soft
from convexsvm.programs.workspace import Workspace, Written
from convexsvm.softmax.problem import Softmax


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


def formulate(
    problem: Problem | Softmax, form: str | None = None, *, memory_mb: float = 2000
) -> Formulation:
    """Write a problem as a disciplined convex program.

    Args:
        form: "max_margin", "min_norm", "alpha", "dual" or "hulls" for a hard margin, and "slack",
            "hinge", "alpha" or "dual" for a soft one. The default is "min_norm" or "slack" for the
            linear kernel, and "dual" for others. A `Softmax` has one form, "log_sum_exp".
        memory_mb: A program that would need more than this is refused before it is built.
    """
    if isinstance(problem, Softmax):
        from convexsvm.softmax import program

        memory = 1e6 * checks.number("memory_mb", memory_mb)
        return program.write(problem._instance, form, memory, centred=False)
    instance = instance_of(problem)
    form = (
        catalogue.default_form(instance) if form is None else catalogue.check_form(instance, form)
    )
    refusal = catalogue.size_refusal(instance, form, 1e6 * checks.number("memory_mb", memory_mb))
    if refusal:
        raise InputError(f"Too large to build: {refusal}. Raise that, or use solve(problem).")
    with using_threads():
        return write(Workspace(instance, conditioned=False), form)[0]
