"""The symbols in which the programs are written, and the units in which a solver gets them.

A solver's tolerances suit numbers near 1. So in a program that the package solves, the rows are
centred, each variable is a *unit* times a variable whose size is near 1, and the objective is
divided by a unit of its own. Regression's targets are centred too, and its margins have a unit, as
have those of a ν problem. A program for the user has the user's rows, and every unit is 1.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Matrix, column_magnitudes, is_dense, power_of_two
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.points import shifted
from convexsvm.programs.catalogue import WITH_ANY_PENALTY, Convention, Scale


class Program(NamedTuple):
    """A `cp.Minimize` or `cp.Maximize`, and the constraints by name."""

    objective: Any
    constraints: dict[str, Any]


class Workspace:
    """The data and variables of one program.

    Attributes:
        form: The problem.
        name: The program's name.
        coordinates: The rows and units that the program uses. They are the user's own unless it is
            `conditioned`.
        scale: The convention. The package solves its own programs in the textbook one.
        variables: Those that the program has declared, by name.
        y: The labels, as −1 and +1. Regression has two terms for each row, one of each sign.
        lam: λ, which multiplies Ω(w) in the programs that have a w, and αᵀKα in the others.
    """

    def __init__(
        self, form: Form, name: str, convention: Convention = "textbook", *, conditioned: bool
    ) -> None:
        self.form = form
        self.name = name
        self.coordinates = Coordinates(form, name, conditioned=conditioned)
        self.scale = Scale(convention, form.scale)
        self.variables: dict[str, Any] = {}
        self.y = form.y[form.training]
        # The two differ only for ElasticNet(0), whose Ω is ½αᵀKα.
        factor = form.penalty.factor if name in WITH_ANY_PENALTY else 2
        self.lam = self.scale.from_textbook(1 / factor)

    @property
    def costs(self) -> Floats:
        """cᵢ: what the objective multiplies each row's loss by, in the coordinates' unit."""
        costs = self.scale.from_textbook(self.form.costs[self.form.training])
        return np.asarray(costs * self.coordinates.loss_unit)

    @property
    def prices(self) -> Floats:
        """q: what the objective multiplies each entry of u by. The last is b's."""
        return np.asarray(self.scale.from_textbook(self.form.q))

    @property
    def goals(self) -> Floats:
        """yᵢzᵢ − ε: what regression takes from each margin. For other problems it is 0."""
        return self.form.goals_from(self.coordinates.target_centre)[self.form.training]

    @cached_property
    def level(self) -> Any:
        """r, which is part of every margin: ε for ν-regression, −ρ for the ν-SVM, and else 0."""
        if not self.form.has_level:
            return 0.0
        return self._variable("epsilon") if self.form.regression else -self._variable("rho")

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
        if name == "b" and not self.form.intercept:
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
        of_terms = rows[self.form.sources[self.form.training]]
        signs = self.y / unit
        margins = (sparse.diags_array(signs) @ of_terms) @ coefficients + cp.multiply(signs, b)
        return margins + self.level / unit - self.goals / unit

    def signed(self, a: Any) -> Any:
        """α = y∘a. In regression, a row's α is the difference of its two terms' multipliers."""
        n = self.form.n_samples
        return a[:n] - a[n:] if self.form.regression else cp.multiply(self.y, a)

    def constrained_values(self) -> Any:
        """What the user's constraints act on: w, or with a kernel, w·φ(x) at each anchor."""
        if self.form.linear:
            return self.variables["w"]
        anchors = slice(self.form.n_samples, None)
        if not self.form.n_anchors:
            return np.zeros(0)
        if "w" in self.variables:
            return self.coordinates.X[anchors] @ self.variables["w"]
        return self.coordinates.K[anchors] @ self.variables["alpha"]

    def loss(self, margins: Any) -> Any:
        """ℓ(mᵢ), for every row."""
        return self.form.loss.expression(margins)

    def penalty(self, w: Any) -> Any:
        """Ω(w)."""
        penalty = self.form.penalty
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
        if not self.form.linear:
            return self.quadratic_form(alpha)
        length = self.coordinates.length
        return cp.sum_squares(self.coordinates.X.T @ alpha / length) * length**2

    def box(self, a: Any) -> dict[str, Any]:
        """The finite bounds on the multipliers, which are 0 ≤ aᵢ ≤ cᵢ for the hinge."""
        lower, upper = map(self.scale.from_textbook, self.form.multiplier_range)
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


# Tuning: the certificate checks whatever comes of this.
_WIDEST_UNIT_RATIO = 2**10  # Between the units of two weights, for a hard margin.


class Coordinates:
    """The rows and units in which one program is written, and the map back to the problem's."""

    def __init__(self, form: Form, name: str, *, conditioned: bool) -> None:
        self._form = form
        self._name = name
        self.conditioned = conditioned
        self._terms = np.unique(form.sources, return_index=True)[1]
        """One of the problem's terms for each of the user's rows, and then for each anchor."""
        self._shift: Floats = np.zeros(form.d)
        """The program's rows are the problem's plus this."""
        self.target_centre = 0.0
        """The program's targets, and so its scores, are the problem's minus this."""
        constrained = form.constraints and form.constraints.involve_intercept
        b_can_move = form.intercept and not (constrained or form.q[-1])
        if form.linear and not conditioned:
            self._shift = form.centre
        elif form.linear and b_can_move and is_dense(form.X):
            self._shift = -form.X.mean(axis=0)
        if conditioned and b_can_move:
            self.target_centre = form.typical_offset

    @cached_property
    def X(self) -> Matrix:
        """The rows φ(xᵢ), with any anchors last. For a kernel they are a factor of K = XXᵀ."""
        if self._form.linear:
            return shifted(self._form.X[self._terms], self._shift)
        roots, vectors = self._spectrum
        return vectors * roots

    @cached_property
    def K(self) -> Floats:
        """The kernel matrix of those rows."""
        if not self._form.linear:
            return self._form.full_gram(self._terms)
        K = self.X @ self.X.T
        return np.asarray(K if is_dense(K) else K.toarray())

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        """The square roots of K's eigenvalues that exceed rounding, and their eigenvectors."""
        values, vectors = np.linalg.eigh(self.K)
        keep = values > EPS * max(values[-1], 0.0)
        if not keep.any():
            return np.ones(1), np.zeros((len(self._terms), 1))
        return np.sqrt(values[keep]), vectors[:, keep]

    @cached_property
    def length(self) -> float:
        """The unit of φ(x): its size, as a power of two."""
        if not self.conditioned:
            return 1.0
        squares = column_magnitudes(self.X) ** 2 if self._form.linear else self.K.diagonal()
        return float(power_of_two(np.sqrt(squares.max())))

    @cached_property
    def margin_unit(self) -> float:
        """The unit of a margin and of a slack, as a power of two."""
        if not self.conditioned or self._form.plain_margins:
            return 1.0
        return float(power_of_two(np.array(self._form.margin_unit)))

    @property
    def loss_unit(self) -> float:
        """What ℓ is multiplied by, when its argument is in that unit."""
        return 1.0 if self.margin_unit == 1 else float(self._form.loss(-self.margin_unit))

    def variable_unit(self, variable: str) -> float | Floats:
        """The size to expect of a variable, or of each of its entries."""
        if not self.conditioned:
            return 1.0
        if self._name == "max_margin":  # ‖w‖ = 1, so b and r are lengths.
            return 1.0 if variable == "w" else self.length
        match variable:
            case "w":
                return self.margin_unit * self._weight_units()
            case "alpha" if not self._form.hard:
                return self.margin_unit / self.length**2
            case "alpha" | "a":
                return self._multiplier_unit()
            case "xi" | "u":  # ξ is in the margins' unit already, and u sums to 1.
                return 1.0
            case _:
                return self.margin_unit

    @property
    def objective_unit(self) -> float:
        """The number by which the objective, in the textbook convention, is divided."""
        if not self.conditioned:
            return 1.0
        if not self._form.hard:  # Each row's loss then has a coefficient near 1.
            return self.loss_unit / self._form.n_samples / self._form.scale
        match self._name:
            case "max_margin":
                return self.length
            case "hulls":
                return self.length**2
            case _:  # At the optimum Ω(w) is a multiple of Σaᵢ.
                return self._multiplier_unit() / self._form.scale

    def _weight_units(self) -> float | Floats:
        """The sizes of the weights at which each feature adds about 1 to a margin."""
        form = self._form
        if not form.linear:
            return 1 / self.length
        sizes = power_of_two(column_magnitudes(self.X))
        # The penalty keeps the weight of a small feature small, so it is not scaled up.
        if form.hard:
            floor = self.length / _WIDEST_UNIT_RATIO
        else:
            floor = min(self.margin_unit * np.sqrt(form.lam / self.loss_unit), self.length)
        return 1 / np.maximum(sizes, floor)

    def _multiplier_unit(self) -> float:
        """The size of a multiplier: that of Ω(w) for a hard margin, or a cost times a slope."""
        if self._form.hard:
            return self.length ** (-2 if self._form.penalty.l2 else -1)
        return float(self._form.costs.max()) * self.loss_unit / self.margin_unit

    def classifier_from_weights(self, w: Floats, b: float) -> Classifier:
        """The problem's classifier for the program's scores Xw + b."""
        if self._form.linear:
            return Classifier(np.array(w), compensated.dot(self._shift, w, b) + self.target_centre)
        roots, vectors = self._spectrum
        return self.classifier_from_alpha(vectors @ (w / roots), b)

    def classifier_from_alpha(self, alpha: Floats, b: float) -> Classifier:
        """The problem's classifier for the program's scores Kα + b."""
        if self._form.linear:
            return self.classifier_from_weights(alpha @ self.X, b)
        coefficients = np.zeros(self._form.n)
        coefficients[self._terms] = alpha
        return Classifier(coefficients, b + self.target_centre)

    def users_intercept(self, w: Floats, b: float) -> float:
        """The intercept for the user's own rows and targets, given the program's w and b."""
        if self._form.linear:
            b = compensated.dot(self._shift - self._form.centre, w, b)
        return b + self.target_centre
