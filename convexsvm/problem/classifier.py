"""The functions f(x) = w·φ(x) + b that solvers produce, on a form's centred rows."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from convexsvm.kernels.monomials import Expansion
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Matrix
from convexsvm.numerics.products import product
from convexsvm.problem.form import Form


@dataclass(frozen=True, eq=False)
class Classifier:
    """w and b, where b applies to the centred rows.

    For the linear kernel `coefficients` is w itself, since rebuilding w from α loses digits. For
    other kernels it holds one β per term, and w = Σβⱼφ(xⱼ). `extra` holds the free variables
    other than b, of which most problems have none.
    """

    coefficients: Floats
    offset: float
    extra: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def zero(cls, form: Form) -> Classifier:
        coefficients = np.zeros(form.d if form.linear else form.n)
        return cls(coefficients, 0.0, np.zeros(form.n_free - 1))

    @classmethod
    def from_theta(cls, theta: Floats, n_free: int = 1) -> Classifier:
        """The classifier whose `theta` this is."""
        return cls(theta[:-n_free].copy(), float(theta[-1]), theta[-n_free:-1].copy())

    @classmethod
    def from_alpha(cls, form: Form, alpha: Floats, offset: float) -> Classifier:
        if form.linear:
            alpha = compensated.combine_rows(np.zeros(form.d), *form.points.weighted_rows(alpha))
        return cls(alpha, offset, np.zeros(form.n_free - 1))

    @property
    def free(self) -> Floats:
        """The free variables u, with b last."""
        return np.append(self.extra, self.offset)

    @property
    def theta(self) -> Floats:
        """The coefficients, and then the free variables."""
        return np.concatenate([self.coefficients, self.extra, [self.offset]])

    def with_free(self, free: Floats) -> Classifier:
        """The same w with other free variables."""
        return Classifier(self.coefficients, float(free[-1]), free[:-1])

    def level(self, form: Form) -> float:
        """r, or 0 if the problem has none."""
        return float(self.extra[0]) if form.has_level else 0.0

    def margins_from(self, form: Form, scores: Floats) -> Floats:
        """Each term's margin, given f on its row."""
        if form.plain_margins:
            return form.y * scores
        return self.level(form) - form.goals_from(scores)

    def margins(self, form: Form) -> Floats:
        """Each term's margin, in plain float64."""
        return self.margins_from(form, self.scores(form, form.X))

    def scaled(self, factor: float) -> Classifier:
        return Classifier(self.coefficients * factor, self.offset * factor, self.extra * factor)

    def intercept(self, form: Form) -> float:
        """b for the user's own rows."""
        if not form.linear:
            return self.offset
        moved = form.points.moved
        return compensated.dot(-form.centre[moved], self.coefficients[moved], self.offset)

    def expansion(self, form: Form) -> Expansion | None:
        """The classifier as a polynomial, if the form's features are a kernel's monomials."""
        monomials = form.points.monomials
        if monomials is None:
            return None
        return Expansion(monomials, form.centre, self.coefficients, self.offset)

    def scores(self, form: Form, X: Matrix) -> Floats:
        """f on rows from which the form's centre has been taken."""
        if form.linear:
            return product(X, self.coefficients) + self.offset
        merged = form.merge_copies(self.coefficients)
        support = np.flatnonzero(merged)
        gram = form.kernel.gram(X, form.points.landmarks[support])
        return gram.apply(np.arange(X.shape[0]), merged[support]) + self.offset
