"""A solution's numbers in one convention, whether they are floats or fractions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import Context
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.certificate.gap_terms import kernel_square
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.solution.result import Solution, verdict_of
from convexsvm.teaching.exact.rational import RationalSolution, data_of
from convexsvm.teaching.explanation.statement import Numbers, Statement


@dataclass(frozen=True, eq=False)
class Findings:
    """The numbers that an explanation quotes from a solution."""

    status: str
    coefficients: Numbers
    """w, or for a kernel the model's α."""
    b: Any
    b_interval: tuple[Any, Any]
    objective: Any
    lower_bound: Any
    gap: Any
    geometric_margin: float
    margins: Numbers
    slack: Numbers
    multipliers: Numbers
    nu: Floats | None
    """Those of the user's affine constraints, unless the solver gave none."""
    stationarity: Any
    """The residual in w, or None where the penalty or the constraints do not allow one."""
    on_margin: Mask
    violators: Mask
    notes: tuple[str, ...] = ()
    monomials: dict[tuple[int, ...], float] | None = None
    """By its exponents, each monomial's coefficient in f, if the model was solved in those."""

    @property
    def optimal(self) -> bool:
        return self.status in ("optimal", "exact")


def from_floats(s: Statement, solution: Solution) -> Findings:
    """Take the findings from a floating-point solution, in the statement's convention."""
    rows = np.arange(s.form.n)
    given = [np.ravel(part, order="F") for part in solution.constraint_multipliers if s.affine]
    nu = np.concatenate([np.zeros(0), *given])
    if s.affine and s.form.certifiable:  # A bound on |·| or on a maximum is several rows.
        nu = s.scale.ratio * verdict_of(solution).multipliers[s.form.n :]
    known = len(nu) == len(s.affine)
    return Findings(
        status=solution.status,
        coefficients=solution.alpha if solution.monomials else solution.coefficients,
        b=solution.b,
        b_interval=solution.b_interval,
        objective=s.scale.from_mean(solution.objective),
        lower_bound=s.scale.from_mean(solution.certificate.dual),
        gap=s.scale.from_mean(solution.certificate.gap),
        geometric_margin=solution.geometric_margin,
        margins=solution.margins,
        slack=solution.slack,
        multipliers=s.factor * s.signs * solution.alpha,
        nu=s.scale.from_mean(nu) if known else None,
        stationarity=_stationarity(s, solution, nu / s.scale.ratio) if known else None,
        on_margin=np.isin(rows, solution.support.on_margin),
        violators=np.isin(rows, solution.support.violators),
        notes=solution.notes,
        monomials=_monomials(solution),
    )


def _monomials(solution: Solution) -> dict[tuple[int, ...], float] | None:
    if not (scales := solution.monomials):
        return None
    return dict(zip(scales, solution.coefficients * list(scales.values()), strict=True))


def _stationarity(s: Statement, solution: Solution, nu: Floats) -> float | None:
    """The certificate's own is missing where nothing is certified, and may be of a scaled model."""
    form = s.form
    w = solution.coefficients
    if s.own_penalty or s.own_set:
        return None
    if solution.monomials:
        return float(s.factor * solution.certificate.stationarity)
    if not form.linear:
        apart = form.merge_copies(w - solution.alpha)
        return float(s.factor * math.sqrt(kernel_square(form, apart)[0]) if apart.any() else 0)
    v = compensated.combine_rows(np.zeros(len(w)), (form.X, solution.alpha), (s.affine.G, -nu))
    l1, l2 = form.penalty.l1, form.penalty.l2
    nearest = np.where(w == 0, np.clip(v, -l1, l1), l1 * np.sign(w) + l2 * w)
    return float(s.factor * np.linalg.norm(v - nearest))


def from_fractions(s: Statement, exact: RationalSolution) -> Findings:
    """Take the findings from an exact solution, in the statement's convention."""
    margins = np.array(exact.margins)
    slack = np.array(exact.slack)
    data = data_of(exact)
    counted = data.weights > 0
    losses = 0 if data.costs is None else data.costs @ slack
    square = 2 * (exact.objective / s.scale.ratio - losses)
    return Findings(
        status="exact",
        coefficients=np.array(exact.w if s.form.linear else exact.alpha),
        b=exact.b,
        b_interval=exact.b_interval,
        objective=s.scale.from_mean(exact.objective),
        lower_bound=s.scale.from_mean(exact.objective - exact.gap),
        gap=s.scale.from_mean(exact.gap),
        geometric_margin=_inverse_root(square),
        margins=margins,
        slack=slack,
        multipliers=s.scale.from_mean(np.array(exact.multipliers)),
        nu=np.zeros(0),
        stationarity=Fraction(0),  # w is defined as that sum.
        on_margin=counted & (margins == 1),
        violators=counted & (margins < 1),
        notes=exact.notes,
    )


def _inverse_root(square: Fraction) -> float:
    """1/√square, though the square may be far outside the range of floats."""
    if square == 0:
        return math.inf
    return float(Context().divide(square.denominator, square.numerator).sqrt(Context()))
