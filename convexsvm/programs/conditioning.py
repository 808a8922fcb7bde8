"""The change of variables that makes a program easy for a general solver.

A solver's tolerances suit numbers near 1. So in a program that the package solves, the rows are
centred, each variable is a *unit* times a variable whose size is near 1, and the objective is
divided by a unit of its own. Regression's targets are centred too, and its margins have a unit, as
have those of a ν problem. A program for the user has the user's rows, and every unit is 1.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Matrix, column_magnitudes, is_dense, power_of_two
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.inputs import shifted

# Tuning: the certificate checks whatever comes of this.
_WIDEST_UNIT_RATIO = 2**10  # Between the units of two weights, for a hard margin.


class Coordinates:
    """The rows and units in which one form is written, and the map back to the problem's."""

    def __init__(self, posed: Form, form: str, *, conditioned: bool) -> None:
        self._posed = posed
        self._form = form
        self.conditioned = conditioned
        self._terms = np.unique(posed.sources, return_index=True)[1]
        """One of the problem's terms for each of the user's rows, and then for each anchor."""
        self._shift: Floats = np.zeros(posed.d)
        """The program's rows are the problem's plus this."""
        self.target_centre = 0.0
        """The program's targets, and so its scores, are the problem's minus this."""
        constrained = posed.constraints and posed.constraints.involve_intercept
        b_is_free = posed.intercept and not (constrained or posed.q[-1])
        if posed.linear and not conditioned:
            self._shift = posed.centre
        elif posed.linear and b_is_free and is_dense(posed.X):
            self._shift = -posed.X.mean(axis=0)
        if conditioned and b_is_free:
            self.target_centre = posed.typical_offset

    @cached_property
    def X(self) -> Matrix:
        """The rows φ(xᵢ), with any anchors last. For a kernel they are a factor of K = XXᵀ."""
        if self._posed.linear:
            return shifted(self._posed.X[self._terms], self._shift)
        roots, vectors = self._spectrum
        return vectors * roots

    @cached_property
    def K(self) -> Floats:
        """The kernel matrix of those rows."""
        if not self._posed.linear:
            return self._posed.full_gram(self._terms)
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
        squares = column_magnitudes(self.X) ** 2 if self._posed.linear else self.K.diagonal()
        return float(power_of_two(np.sqrt(squares.max())))

    @cached_property
    def margin_unit(self) -> float:
        """The unit of a margin and of a slack, as a power of two."""
        if not self.conditioned or self._posed.plain_margins:
            return 1.0
        return float(power_of_two(np.array(self._posed.margin_unit)))

    @property
    def loss_unit(self) -> float:
        """What ℓ is multiplied by, when its argument is in that unit."""
        return 1.0 if self.margin_unit == 1 else float(self._posed.loss(-self.margin_unit))

    def variable_unit(self, name: str) -> float | Floats:
        """The size to expect of a variable, or of each of its entries."""
        if not self.conditioned:
            return 1.0
        if self._form == "max_margin":  # ‖w‖ = 1, so b and r are lengths.
            return 1.0 if name == "w" else self.length
        match name:
            case "w":
                return self.margin_unit * self._weight_units()
            case "alpha" if not self._posed.hard:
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
        if not self._posed.hard:  # Each row's loss then has a coefficient near 1.
            return self.loss_unit / self._posed.n_samples / self._posed.scale
        match self._form:
            case "max_margin":
                return self.length
            case "hulls":
                return self.length**2
            case _:  # At the optimum Ω(w) is a multiple of Σaᵢ.
                return self._multiplier_unit() / self._posed.scale

    def _weight_units(self) -> float | Floats:
        """The sizes of the weights at which each feature adds about 1 to a margin."""
        posed = self._posed
        if not posed.linear:
            return 1 / self.length
        sizes = power_of_two(column_magnitudes(self.X))
        # The penalty keeps the weight of a small feature small, so it is not scaled up.
        if posed.hard:
            floor = self.length / _WIDEST_UNIT_RATIO
        else:
            floor = min(self.margin_unit * np.sqrt(posed.lam / self.loss_unit), self.length)
        return 1 / np.maximum(sizes, floor)

    def _multiplier_unit(self) -> float:
        """The size of a multiplier: that of Ω(w) for a hard margin, or a cost times a slope."""
        if self._posed.hard:
            return self.length ** (-2 if self._posed.penalty.l2 else -1)
        return float(self._posed.costs.max()) * self.loss_unit / self.margin_unit

    def classifier_from_weights(self, w: Floats, b: float) -> Classifier:
        """The problem's classifier for the program's scores Xw + b."""
        if self._posed.linear:
            return Classifier(np.array(w), compensated.dot(self._shift, w, b) + self.target_centre)
        roots, vectors = self._spectrum
        return self.classifier_from_alpha(vectors @ (w / roots), b)

    def classifier_from_alpha(self, alpha: Floats, b: float) -> Classifier:
        """The problem's classifier for the program's scores Kα + b."""
        if self._posed.linear:
            return self.classifier_from_weights(alpha @ self.X, b)
        coefficients = np.zeros(self._posed.n)
        coefficients[self._terms] = alpha
        return Classifier(coefficients, b + self.target_centre)

    def users_intercept(self, w: Floats, b: float) -> float:
        """The intercept for the user's own rows and targets, given the program's w and b."""
        if self._posed.linear:
            b = compensated.dot(self._shift - self._posed.centre, w, b)
        return b + self.target_centre
