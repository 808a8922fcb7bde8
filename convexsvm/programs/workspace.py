"""The symbols in which the programs are written."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexsvm.numerics.arrays import Floats, Matrix
from convexsvm.problem.convention import Convention, Scale
from convexsvm.problem.form import Form
from convexsvm.programs.catalogue import FORMS_WITH_ANY_PENALTY
from convexsvm.programs.conditioning import Coordinates


class Program(NamedTuple):
    """What a form returns: a `cp.Minimize` or `cp.Maximize`, and the constraints by name."""

    objective: Any
    constraints: dict[str, Any]


class Workspace:
    """The data and variables of one program.

    Attributes:
        posed: The problem.
        form: The form's name.
        coordinates: The rows and units that the program uses. They are the user's own unless it is
            `conditioned`.
        scale: The convention. The package solves its own programs in the textbook one.
        variables: Those that the form has declared, by name.
        y: The labels, as −1 and +1. Regression has two terms for each row, one of each sign.
        lam: λ, which multiplies Ω(w) in the forms that have a w, and αᵀKα in the others.
    """

    def __init__(
        self, posed: Form, form: str, convention: Convention = "textbook", *, conditioned: bool
    ) -> None:
        self.posed = posed
        self.form = form
        self.coordinates = Coordinates(posed, form, conditioned=conditioned)
        self.scale = Scale(convention, posed.scale)
        self.variables: dict[str, Any] = {}
        self.y = posed.y[posed.training]
        # The two differ only for ElasticNet(0), whose Ω is ½αᵀKα.
        factor = posed.penalty.factor if form in FORMS_WITH_ANY_PENALTY else 2
        self.lam = self.scale.from_textbook(1 / factor)

    @property
    def costs(self) -> Floats:
        """cᵢ: what the objective multiplies each row's loss by."""
        return np.asarray(self.scale.from_textbook(self.posed.costs[self.posed.training]))

    @property
    def slack_costs(self) -> Floats:
        """The same, for a slack or a margin that is in the coordinates' unit."""
        return self.costs * self.coordinates.loss_unit

    @property
    def prices(self) -> Floats:
        """q: what the objective multiplies each free variable by. The last is b's."""
        return np.asarray(self.scale.from_textbook(self.posed.q))

    @property
    def goals(self) -> Floats:
        """yᵢzᵢ − ε: what regression takes from each margin. For other problems it is 0."""
        return self.posed.goals_from(self.coordinates.target_centre)[self.posed.training]

    @cached_property
    def level(self) -> Any:
        """r, which is part of every margin: ε for ν-regression, −ρ for the ν-SVM, and else 0."""
        if not self.posed.has_level:
            return 0.0
        return self._variable("epsilon") if self.posed.regression else -self._variable("rho")

    def declare(self, *names: str) -> list[Any]:
        """New variables with these names. With no intercept, b is the number 0."""
        return [self._variable(name) for name in names]

    def multipliers(self) -> Any:
        """A dual's variable, which equals the primal's multipliers in the same convention.

        It is called `a` in the textbook one. The mean one calls it `mu`, and has a = μ/(2λ).
        """
        if self.scale.textbook:
            return self._variable("a")
        mu = self._variable("mu")
        self.variables["a"] = self.scale.to_textbook(mu)
        return mu

    def _variable(self, name: str) -> Any:
        if name == "b" and not self.posed.intercept:
            return 0.0
        if name == "w":
            variable = cp.Variable(self.coordinates.X.shape[1], name=name)
        elif name == "alpha":
            variable = cp.Variable(len(self.coordinates.K), name=name)
        else:
            variable = cp.Variable(len(self.y) if name in ("xi", "a", "mu", "u") else (), name=name)
        unit = self.coordinates.variable_unit(name)
        self.variables[name] = cp.multiply(unit, variable) if np.any(unit != 1.0) else variable
        return self.variables[name]

    def margins(self, w: Any, b: Any) -> Any:
        """mᵢ = yᵢ(w·φ(xᵢ) + b), for every row."""
        return self._margins(self.coordinates.X, w, b)

    def kernel_margins(self, alpha: Any, b: Any) -> Any:
        """mᵢ = yᵢ((Kα)ᵢ + b), for every row."""
        return self._margins(self.coordinates.K, alpha, b)

    def _margins(self, rows: Matrix, coefficients: Any, b: Any) -> Any:
        """The margins that `Form` defines, in the coordinates' unit."""
        unit = self.coordinates.margin_unit
        of_terms = rows[self.posed.sources[self.posed.training]]
        signs = self.y / unit
        margins = (sparse.diags_array(signs) @ of_terms) @ coefficients + cp.multiply(signs, b)
        return margins + self.level / unit - self.goals / unit

    def signed(self, a: Any) -> Any:
        """α = y∘a. In regression, a row's α is the difference of its two terms' multipliers."""
        n = self.posed.n_samples
        return a[:n] - a[n:] if self.posed.regression else cp.multiply(self.y, a)

    def constrained_values(self) -> Any:
        """What the user's constraints act on: w, or with a kernel, w·φ(x) at each anchor."""
        if self.posed.linear:
            return self.variables["w"]
        anchors = slice(self.posed.n_samples, None)
        if not self.posed.n_anchors:
            return np.zeros(0)
        if "w" in self.variables:
            return self.coordinates.X[anchors] @ self.variables["w"]
        return self.coordinates.K[anchors] @ self.variables["alpha"]

    def loss(self, margins: Any) -> Any:
        """ℓ(mᵢ), for every row."""
        return self.posed.loss.expression(margins)

    def penalty(self, w: Any) -> Any:
        """Ω(w)."""
        penalty = self.posed.penalty
        if isinstance(w, cp.Variable) or not penalty.l2:
            return penalty.expression(w)
        # With the units inside the square, CVXPY would hand the solver a second copy of w.
        unit, scaled = self.coordinates.variable_unit("w"), w.variables()[0]
        squares = cp.sum(cp.multiply(penalty.l2 * unit**2 / 2, cp.square(scaled)))
        return penalty.factor * (squares + penalty.l1 * cp.norm1(w) if penalty.l1 else squares)

    def quadratic_form(self, alpha: Any) -> Any:
        """αᵀKα."""
        # CVXPY's own test of K fails on ordinary Gram matrices. The problem has checked it.
        return cp.quad_form(alpha, self.coordinates.K, assume_PSD=True)

    def squared_norm(self, alpha: Any) -> Any:
        """‖Σαᵢφ(xᵢ)‖², which equals αᵀKα. For the linear kernel it needs no n × n matrix."""
        if not self.posed.linear:
            return self.quadratic_form(alpha)
        length = self.coordinates.length
        return cp.sum_squares(self.coordinates.X.T @ alpha / length) * length**2

    def box(self, a: Any) -> dict[str, Any]:
        """The finite bounds on the multipliers, which are 0 ≤ aᵢ ≤ cᵢ for the hinge."""
        lower, upper = map(self.scale.from_textbook, self.posed.multiplier_range)
        constraints = {}
        if np.isfinite(lower).any():
            entries, bounds = _where_finite(a, lower)
            constraints["lower"] = entries >= bounds
        if np.isfinite(upper).any():
            entries, bounds = _where_finite(a, upper)
            constraints["upper"] = entries <= bounds
        return constraints


def _where_finite(a: Any, bounds: Floats) -> tuple[Any, Floats]:
    """The entries of a that have a finite bound, and those bounds."""
    finite = np.isfinite(bounds)
    return (a if finite.all() else a[finite]), bounds[finite]
