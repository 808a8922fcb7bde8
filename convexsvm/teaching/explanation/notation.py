"""Every program is shown twice: in symbols, and with the data's numbers.

A section writes its formulas once, from the parts that a notation supplies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convexsvm.teaching.explanation.document import Block, Formulas, Paragraph
from convexsvm.teaching.explanation.numerals import (
    added,
    combination,
    indexed,
    number,
    shortened,
    times,
    vector,
)
from convexsvm.teaching.explanation.statement import LOSSES, Numbers, Statement


class Row(NamedTuple):
    """A row's subscript, its margin, minus its margin, and its cost."""

    i: str
    margin: str
    negated: str
    cost: str


class Limit(NamedTuple):
    """One of the user's constraints, with its multiplier."""

    nu: str
    left: str
    relation: str
    right: str
    negated_right: str


class InSymbols:
    """One row, called i, stands for all. Sums and lists have a single term."""

    def __init__(self, s: Statement) -> None:
        self.s = s
        self.target, self.penalty, self.lam, self.sum = s.target, s.penalty, s.lam, "Σᵢ "
        self.gain = {"0": "", "1": f"Σᵢ {s.mu}ᵢ", "t": f"t Σᵢ {s.mu}ᵢ"}.get(s.target, "")
        self.price, self.balance = "−h·ν" if s.affine else "", s.balance

    def rows(self, write: Callable[[Row], str], most: int | None = None) -> list[str]:
        return [write(Row("ᵢ", self.s.margin, "−mᵢ", self.s.cost))]

    def limits(self, write: Callable[[Limit], str]) -> list[str]:
        left = "Gw + gb" if self.s.affine.g.any() else "Gw"
        return [write(Limit("ν·", left, "≤", "h", "−h"))] if self.s.affine else []

    def losses(self, write: Callable[[Row], str], *, factored: bool = False) -> list[str]:
        """The terms of Σ cost × loss, or one term if a common cost may be factored out."""
        (loss,), cost = self.rows(write), self.s.cost
        if cost == "Csᵢ":
            return [f"C Σᵢ sᵢ{loss}"]
        cost = f"({cost})" if "/" in cost else cost
        return [f"Σᵢ {cost} {loss}" if "ᵢ" in cost else f"{cost} Σᵢ {loss}"]

    def lines(self, terms: list[str]) -> list[str]:
        """A long sum."""
        return [added(*terms)]

    def strength(self, multiple: Any) -> str:
        """This multiple of λ."""
        return times(multiple, "λ").replace(" ", "") if self.lam else number(multiple * self._lam)

    def less(self, term: str, multiple: Any) -> str:
        """Minus the term, divided by this multiple of λ."""
        if self.lam:
            return f"−{term}/({self.strength(multiple)})"
        return times(-1 / (multiple * self._lam), term)

    @property
    def _lam(self) -> Any:
        return self.s.factor / int(self.s.form.penalty.factor)

    def meanings(self) -> list[str]:
        """What the dual's own symbols stand for."""
        conjugate = LOSSES.get(type(self.s.form.loss), ("", ""))[1]
        curved = [f"cᵢ = {self.s.cost}", conjugate and f"ℓ*(u) = {conjugate}"]
        return [f"v = {self.s.v}", *(curved if self.s.curved else ())]


class InNumbers(InSymbols):
    """Sums and lists are written out, with dots for what exceeds the statement's limits."""

    def __init__(self, s: Statement) -> None:
        self.s = s
        penalty = s.form.penalty
        square = "‖w‖²" if s.form.linear else "αᵀKα"
        sizes = {"Ω(w)": s.own_penalty, "‖w‖₁": penalty.l1, square: 1 if s.plain else penalty.l2}
        self.penalty = " + ".join(
            times(s.factor * size / (2 if symbol == square else 1), symbol)
            for symbol, size in sizes.items()
            if size
        )
        self.target, self.lam, self.sum = number(s.corner), "", ""
        self.gain = combination(np.full(s.form.n, s.corner), s.mu, s.max_terms)
        self.price = combination(-s.affine.h, "ν", s.max_terms)
        self.balance = self._in_multipliers(s.signs, -s.affine.g)

    def _in_multipliers(self, of_rows: Numbers, of_limits: Numbers) -> str:
        most = self.s.max_terms
        return added(combination(of_rows, self.s.mu, most), combination(of_limits, "ν", most))

    def row(self, i: int) -> Row:
        """A short row keeps its zeros, so that it can be recognised."""
        s = self.s
        symbol, values = ("w", s.row(i)) if s.form.linear else ("α", s.kernel_rows([i])[0])
        terms = [combination(values, symbol, s.max_terms)]
        if len(values) <= min(s.max_terms, 6):
            terms = [times(value, indexed(symbol, j)) for j, value in enumerate(values)]
        score = f"({added(*terms, 'b' * s.form.intercept)})"
        cost = number(s.costs[i])
        return Row(indexed("", i), times(s.signs[i], score), times(-s.signs[i], score), cost)

    def limit(self, k: int) -> Limit:
        own = self.s.affine
        of_b = times(own.g[k], "b") if own.g[k] else ""
        left = added(combination(own.G[k], "w", self.s.max_terms), of_b)
        relation = "=" if own.equality[k] else "≤"
        return Limit(indexed("ν", k), left, relation, number(own.h[k]), number(-own.h[k]))

    def rows(self, write: Callable[[Row], str], most: int | None = None) -> list[str]:
        most = most or self.s.max_terms
        return shortened(range(self.s.form.n), lambda i: write(self.row(i)), most)

    def limits(self, write: Callable[[Limit], str]) -> list[str]:
        return shortened(range(len(self.s.affine)), lambda k: write(self.limit(k)), self.s.max_rows)

    def losses(self, write: Callable[[Row], str], *, factored: bool = False) -> list[str]:
        if factored and self.s.weights is None and self.s.costs[0] != 1:
            return [times(self.s.costs[0], f"({added(*self.rows(write))})")]
        costs, most = self.s.costs, self.s.max_terms
        counted = np.flatnonzero(costs).tolist()
        return shortened(counted, lambda i: times(costs[i], write(self.row(i))), most)

    def lines(self, terms: list[str]) -> list[str]:
        first, *others = filter(None, terms)
        return [first, *(added(" ", term).strip() for term in others)]

    def meanings(self) -> list[str]:
        """v in terms of the multipliers, of which a kernel gives only the norm, and the costs."""
        s, n = self.s, self.s.form.n
        costs = [f"cᵢ = {number(s.costs[0])}"] * s.curved
        if s.curved and s.weights is not None:
            costs = [f"c = {vector(s.costs, s.max_terms)}"]
        if s.form.linear:
            return shortened(range(s.form.d), self._entry_of_v, s.max_terms) + costs
        square = f"‖v‖² = Σᵢ Σⱼ {s.mu}ᵢ{s.mu}ⱼyᵢyⱼKᵢⱼ"
        if n <= min(s.max_terms, 20):
            i, j = np.triu_indices(n)
            products = (s.kernel_rows(list(range(n))) * np.outer(s.signs, s.signs))[i, j]
            pairs = [
                indexed(s.mu, first) + ("²" if first == second else indexed(s.mu, second))
                for first, second in zip(i, j, strict=True)
            ]
            terms = combination(np.where(i == j, 1, 2) * products, pairs.__getitem__, n * n)
            square += f" = {added(terms)}"
        return [square, *costs]

    def _entry_of_v(self, j: int) -> str:
        s = self.s
        return (
            f"{indexed('v', j)} = {self._in_multipliers(s.signs * s.column(j), -s.affine.G[:, j])}"
        )


Notation = InSymbols


def both_ways(
    s: Statement, write: Callable[[Notation], list[tuple[str, str]]], between: str = ""
) -> list[Block]:
    """Formulas in symbols, and then with the data's numbers."""
    lead = Paragraph(f"{between} With this data's numbers:".strip())
    return [Formulas(write(InSymbols(s))), lead, Formulas(write(InNumbers(s)))]
