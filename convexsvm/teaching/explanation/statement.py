"""A problem's symbols and numbers in one convention, for an explanation to be written from."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.numerics.arrays import to_dense
from convexsvm.problem.convention import Convention, Scale
from convexsvm.problem.form import Form
from convexsvm.problem.inputs import shifted
from convexsvm.problem.objective.affine import AffineRows
from convexsvm.problem.objective.losses import Hinge, Perceptron, TMargin
from convexsvm.problem.objective.penalties import L2, NoPenalty, UserPenalty
from convexsvm.problem.svm import (
    Problem,
    SoftSVM,
    form_of,
    margin_form_of,
    refuse_conditional_kernel,
)
from convexsvm.teaching.exact.data import ExactData, as_fraction
from convexsvm.teaching.explanation.numerals import number

Numbers = NDArray[Any]
"""Floats, or Fractions."""


@dataclass(frozen=True, eq=False)
class Statement:
    """The objective is `factor` times the form's, and so is every multiplier."""

    problem: Problem
    convention: Convention
    max_rows: int
    max_terms: int
    exact: ExactData | None = None

    def __post_init__(self) -> None:
        form = margin_form_of(self.problem, "explain", anchors=False)
        refuse_conditional_kernel(form, "explain")

    @property
    def form(self) -> Form:
        return form_of(self.problem)

    @cached_property
    def scale(self) -> Scale:
        return Scale(self.convention, self.exact.scale if self.exact else self.form.scale)

    @property
    def textbook(self) -> bool:
        return self.scale.textbook

    @property
    def factor(self) -> Any:
        return self.scale.from_textbook(Fraction(1) if self.exact else 1.0)

    @property
    def ramp(self) -> bool:
        """Whether the program has slack variables with a fixed price."""
        return not self.form.hard and type(self.form.loss) in (Hinge, TMargin, Perceptron)

    @property
    def curved(self) -> bool:
        """Whether the loss is one of the rest, which are written with their conjugates."""
        return not (self.form.hard or self.ramp)

    @property
    def plain(self) -> bool:
        """Whether the penalty is ‖w‖²."""
        return type(self.problem.penalty) is L2

    @property
    def unpenalised(self) -> bool:
        return isinstance(self.problem.penalty, NoPenalty)

    @property
    def own_penalty(self) -> bool:
        return isinstance(self.problem.penalty, UserPenalty)

    @property
    def own_set(self) -> bool:
        """Whether the user's constraints are other than affine in w and b alone."""
        limits = self.form.constraints
        return limits is not None and (limits.affine is None or self.form.n_free > 1)

    @cached_property
    def affine(self) -> AffineRows:
        rows = self.form.constraints and self.form.constraints.affine
        return rows.densified() if rows and not self.own_set else AffineRows.none(self.form.d)

    @property
    def signs(self) -> Numbers:
        return self.exact.y if self.exact else self.form.y

    @cached_property
    def weights(self) -> Numbers | None:
        """None if all are 1."""
        if not isinstance(self.problem, SoftSVM):
            return None
        weights = self.exact.weights if self.exact else self.problem.sample_weight
        return weights if (weights != 1).any() else None

    @cached_property
    def costs(self) -> Numbers:
        """The objective's coefficient of each row's slack, or of its loss if that is curved."""
        if self.exact and self.exact.costs is not None:
            return np.asarray(self.factor * self.exact.costs)
        costs = self.form.multiplier_range[1] if self.ramp else self.form.costs
        return np.asarray(self.factor * costs)

    @property
    def corner(self) -> Any:
        return 1 if self.exact else self.form.corner

    def as_shown(self, given: Any) -> Any:
        return as_fraction(given) if self.exact else float(given)

    def row(self, i: int) -> Numbers:
        if self.exact:
            return np.asarray(self.exact.X[i])
        return to_dense(shifted(self.form.X[[i]], self.form.centre)).ravel()

    def column(self, j: int) -> Numbers:
        if self.exact:
            return self.exact.X[:, j]
        return np.asarray(to_dense(self.form.X[:, [j]]).ravel() + self.form.centre[j])

    def kernel_rows(self, rows: list[int]) -> Numbers:
        if self.exact:
            return self.exact.K[rows] * Fraction(1, self.exact.K_denominator)
        if self.form.linear:  # The form's own rows may be centred.
            X = self.problem.X
            return to_dense(X[rows] @ X.T)
        return self.form.gram().block(np.array(rows), np.arange(self.form.n))

    @property
    def mu(self) -> str:
        """The letter of the margins' multipliers."""
        return self.scale.multiplier

    @property
    def lam(self) -> str:
        """What stands before the penalty."""
        return "" if self.textbook or self.form.hard else "λ"

    @property
    def phi(self) -> str:
        return "xᵢ" if self.form.linear else "φ(xᵢ)"

    @property
    def margin(self) -> str:
        return f"yᵢ(w·{self.phi}{' + b' if self.form.intercept else ''})"

    @property
    def target(self) -> str:
        """The margin that is asked for."""
        return "t" if type(self.form.loss) is TMargin else number(self.corner)

    @property
    def penalty(self) -> str:
        if self.plain:
            return "½‖w‖²" if self.textbook else f"{self.lam}‖w‖²"
        return "" if self.unpenalised else f"{self.lam}Ω(w)"

    @property
    def cost(self) -> str:
        """The symbol for `costs`."""
        weighted = self.weights is not None
        cost = "sᵢ/S" if weighted else "1/n"
        if self.textbook and not self.unpenalised:
            cost = "Csᵢ" if weighted else "C"
        if self.target == "t":
            return f"({cost})/t" if "/" in cost else f"{cost}/t"
        return cost

    @property
    def v(self) -> str:
        """What multiplies −w in the Lagrangian."""
        return f"Σᵢ {self.mu}ᵢyᵢ{self.phi}" + (" − Gᵀν" if self.affine else "")

    @property
    def balance(self) -> str:
        """What multiplies −b."""
        return f"Σᵢ {self.mu}ᵢyᵢ" + (" − g·ν" if self.affine.g.any() else "")
