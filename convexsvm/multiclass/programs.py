"""The CVXPY programs: three for Crammer–Singer, which have one optimal value, and one for softmax.

Row i has the cost cᵢ, and λ is the penalty's strength, as for two classes. The row's label is a
distribution qᵢ over the classes, which for Crammer–Singer is 1 at yᵢ and 0 elsewhere. Its scores
are f(xᵢ) = Wxᵢ + b. Adding a constant to every bⱼ changes nothing, so the constraint Σbⱼ = 0 only
picks one of the optima.
"""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexsvm.engines import cvxpy_backend
from convexsvm.engines.base import Run
from convexsvm.errors import InputError
from convexsvm.multiclass.certificate import within_rows
from convexsvm.multiclass.newton import centred
from convexsvm.multiclass.problem import MulticlassForm, Point, SoftmaxForm
from convexsvm.numerics.arrays import Floats, Matrix, stored_entries
from convexsvm.problem.points import shifted
from convexsvm.programs.catalogue import BYTES_PER_ENTRY, ENTRIES_PER_ROW, Convention, Scale
from convexsvm.programs.formulation import Formulation, assemble, for_display
from convexsvm.programs.workspace import Program


def slack(space: _Workspace) -> Program:
    """minimise λ‖W‖² + Σcᵢξᵢ subject to f_yᵢ(xᵢ) − fⱼ(xᵢ) ≥ [j ≠ yᵢ] − ξᵢ for every class j.

    For j = yᵢ that says ξᵢ ≥ 0.
    """
    W, b, xi = space.declare("W", "b", "xi")
    return Program(
        cp.Minimize(space.lam * cp.sum_squares(W) + space.costs @ xi),
        {
            "margin": space.margins(W, b) >= (1 - space.q) - space.for_each_class(xi),
            "centred": cp.sum(b) == 0,
        },
    )


def hinge(space: _Workspace) -> Program:
    """minimise Σcᵢ maxⱼ([j ≠ yᵢ] + fⱼ(xᵢ) − f_yᵢ(xᵢ)) + λ‖W‖²."""
    W, b = space.declare("W", "b")
    losses = cp.max((1 - space.q) - space.margins(W, b), axis=1)
    return Program(
        cp.Minimize(space.costs @ losses + space.lam * cp.sum_squares(W)),
        {"centred": cp.sum(b) == 0},
    )


def dual(space: _Workspace) -> Program:
    """maximise Σᵢqᵢ·αᵢ − ‖Σᵢαᵢxᵢᵀ‖²/(4λ) subject to αᵢ ≤ cᵢqᵢ, Σⱼαᵢⱼ = 0 and Σᵢαᵢ = 0."""
    alpha = space.multipliers()
    at_labels = cp.sum(cp.multiply(space.q, alpha))
    return Program(
        cp.Maximize(at_labels - cp.sum_squares(space.X.T @ alpha) / (4 * space.lam)),
        {
            "upper": alpha <= space.costs[:, None] * space.q,
            "rows": cp.sum(alpha, axis=1) == 0,
            "balance": cp.sum(alpha, axis=0) == 0,
        },
    )


def log_sum_exp(space: _Workspace) -> Program:
    """minimise Σcᵢ KL(qᵢ‖softmax(zᵢ)) + λ‖W‖², where zᵢ = f(xᵢ)/T.

    KL(q‖softmax(z)) = log Σexp(zⱼ) − q·z − entropy(q).
    """
    W, b = space.declare("W", "b")
    z = space.scores(W, b) / space.T
    kl = cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(space.q, z), axis=1) - space.entropies
    return Program(
        cp.Minimize(space.costs @ kl + space.lam * cp.sum_squares(W)),
        {"centred": cp.sum(b) == 0},
    )


class _Workspace:
    """The symbols in which the programs are written. With no intercept, b is the number 0."""

    def __init__(self, posed: MulticlassForm, X: Matrix, convention: Convention) -> None:
        self._scale = Scale(convention, 2 * posed.lam)
        self._intercept = posed.intercept
        self.variables: dict[str, Any] = {}
        self.X = X.copy()
        self.T = posed.temperature if isinstance(posed, SoftmaxForm) else 1.0
        self.lam = self._scale.from_mean(posed.lam)
        self.costs = self._scale.from_mean(posed.shares)
        self.q = q = posed.targets
        self.entropies = -(q * np.log(np.where(q > 0, q, 1.0))).sum(axis=1)

    def declare(self, *names: str) -> list[Any]:
        """The program's variables."""
        n, classes = self.q.shape
        shapes = {"W": (classes, self.X.shape[1]), "b": (classes,), "xi": (n,)}
        for name in names:
            if name != "b" or self._intercept:
                self.variables[name] = cp.Variable(shapes[name], name=name)
        return [self.variables.get(name, 0.0) for name in names]

    def multipliers(self) -> Any:
        """The dual's variable: `alpha`, or in the mean convention `mu`, with α = μ/(2λ)."""
        name = "alpha" if self._scale.textbook else "mu"
        self.variables[name] = variable = cp.Variable(self.q.shape, name=name)
        self.variables["alpha"] = self._scale.to_textbook(variable)
        return variable

    def scores(self, W: Any, b: Any) -> Any:
        """XWᵀ + 1bᵀ, whose row i is Wxᵢ + b."""
        if not isinstance(b, cp.Variable):
            return self.X @ W.T
        ones = np.ones((len(self.q), 1))
        return self.X @ W.T + ones @ cp.reshape(b, (1, b.size), order="C")

    def margins(self, W: Any, b: Any) -> Any:
        """The matrix of f_yᵢ(xᵢ) − fⱼ(xᵢ)."""
        scores = self.scores(W, b)
        return self.for_each_class(cp.sum(cp.multiply(self.q, scores), axis=1)) - scores

    def for_each_class(self, values: Any) -> Any:
        """The matrix that has this vector in every column."""
        n, classes = self.q.shape
        return cp.reshape(values, (n, 1), order="C") @ np.ones((1, classes))


_PROGRAMS = {"slack": slack, "hinge": hinge, "dual": dual, "log_sum_exp": log_sum_exp}


def forms_for(posed: MulticlassForm) -> tuple[str, ...]:
    """The names of a convex problem's forms. The first is the default."""
    return ("log_sum_exp",) if isinstance(posed, SoftmaxForm) else ("slack", "hinge", "dual")


def write(
    posed: MulticlassForm, form: object, memory: float, convention: Convention | None = None
) -> Formulation:
    """Build a program for the user in a convention, or with none for a solver, on centred rows."""
    name = _checked_form(posed, form, memory)
    if convention is None:  # The objective is on the mean scale, and α on the textbook's.
        space = _Workspace(posed, posed.X, "textbook")
        objective, constraints = _PROGRAMS[name](space)
        program = Program(objective * (2 * posed.lam), constraints)
    else:
        space = _Workspace(posed, shifted(posed.X, posed.centre), convention)
        program = for_display(_PROGRAMS[name](space))
    if not posed.intercept:  # Σᵢαᵢ = 0 comes from minimising over b.
        del program.constraints["balance" if name == "dual" else "centred"]
    return assemble(name, program, space.variables)


def solve(name: str, solver: str, posed: MulticlassForm, start: Point | None, run: Run) -> Point:
    """The engine that runs a program on one of CVXPY's solvers. Θ is 0 if that finds none."""
    began = time.perf_counter()
    formulation = write(posed, name, run.memory)
    if refusal := cvxpy_backend.limit_refusal(solver, run):
        raise InputError(
            f'The solver {solver!r} cannot take this problem: {refusal}. solver="newton" can.'
        )
    report = cvxpy_backend.run_program(formulation, solver, run, began)
    theta, residuals = np.zeros(posed.shape), None
    if not report.solved:
        return Point(theta, None, report.status, report)
    values = {key: variable.value for key, variable in formulation.variables.items()}

    def multipliers(constraint: str) -> Floats:
        return np.asarray(formulation.constraints[constraint].dual_value / (2 * posed.lam))

    if name == "dual":
        theta[:-1] = posed.X.T @ values["alpha"]
        theta[-1] = multipliers("balance") if posed.intercept else 0.0
        theta, residuals = centred(theta), posed.residuals_of(values["alpha"])
    else:
        theta[:-1], theta[-1] = values["W"].T, values.get("b", 0.0)
    if name == "slack":
        residuals = posed.targets - posed.residuals_of(multipliers("margin"))
    elif name == "hinge" and not run.stopped_by:
        # The scores alone do not determine p. `slack` is the same program, and has it.
        residuals = solve("slack", solver, posed, None, run.aside()).residuals
    if residuals is not None:
        residuals = within_rows(posed.targets, np.nan_to_num(residuals))
    return Point(np.nan_to_num(theta), residuals, report.status, replace(report, variables=values))


def _checked_form(posed: MulticlassForm, form: object, memory: float) -> str:
    """The form's name. Raises `InputError` unless the problem has it, and it fits in the memory."""
    if not posed.convex:
        raise InputError(
            'This variant is not convex, so it has no CVXPY form. solver="lbfgs" can take it.'
        )
    forms = forms_for(posed)
    name = forms[0] if form is None else str(form)
    if name not in forms:
        kind = "softmax" if isinstance(posed, SoftmaxForm) else "Crammer–Singer"
        listed = ", ".join(map(repr, forms))
        raise InputError(f"Unknown form {form!r}. A {kind} problem can use: {listed}.")
    _, classes = posed.shape
    entries = stored_entries(posed.X) + ENTRIES_PER_ROW * len(posed.shares)
    needed = 2 * BYTES_PER_ENTRY * classes * entries  # The scores appear twice.
    if needed > memory:
        raise InputError(
            f"The {name!r} form needs about {needed / 1e6:,.3g} MB of memory, and memory_mb is "
            f'{memory / 1e6:,g}. solver="newton" can take the problem, with no form.'
        )
    return name
