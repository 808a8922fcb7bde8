"""What an explanation is written from: a problem and its solution, in one convention.

The numbers are floats, or Fractions for a `RationalSolution`. Every program is shown twice, in
symbols and in numbers, so a section writes its formulas from the parts that a notation supplies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.judge import Support
from convexsvm.certificate.margins import kernel_square
from convexsvm.kernels.functions import parameters_as_given
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, to_dense
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import losses
from convexsvm.problem.constraints import AffineRows
from convexsvm.problem.form import Form
from convexsvm.problem.penalties import L2, NoPenalty, UserPenalty
from convexsvm.problem.svm import Problem, SoftSVM, margin_form_of, refuse_conditional_kernel
from convexsvm.programs.catalogue import Convention, Scale
from convexsvm.teaching.document import (
    Block,
    Lines,
    added,
    combination,
    formulas,
    indexed,
    number,
    paragraph,
    shortened,
    times,
    vector,
    without_noise,
)
from convexsvm.teaching.exact import ExactData, as_fraction
from convexsvm.teaching.rational import RationalSolution

Numbers = NDArray[Any]

LOSSES: dict[type, tuple[str, str]] = {
    losses.Hinge: ("max(0, 1 − m)", ""),
    losses.TMargin: ("max(0, 1 − m/t)", ""),
    losses.Perceptron: ("max(0, −m)", ""),
    losses.Squared: ("(1 − m)²", "u + u²/4"),
    losses.SquaredHinge: ("max(0, 1 − m)²", "u + u²/4"),
    losses.Exponential: ("exp(−m/T)", "Tu − Tu log(−Tu)"),
    losses.Logistic: ("log(1 + exp(−m))", "(1 + u) log(1 + u) − u log(−u)"),
}
"""Each loss's formula, and its conjugate's if it is curved."""


class Statement:
    """A problem's kind, its numbers, and the symbols that stand for them.

    Attributes:
        exact: The data as fractions, for a `RationalSolution`.
        has_slack: Whether the program has slack variables with a fixed price.
        curved: Whether the loss is any other, and so is written with its conjugate.
        ridge: Whether the penalty is ‖w‖².
        own_set: Whether the user's constraints are other than affine in w and b alone.
        affine: Those constraints, if they are affine.
        factor: This convention's objective divided by the textbook one.
        weights: The rows' weights, or None if all are 1.
        costs: The objective's coefficient of each row's slack, or of its loss if that is curved.
        corner: The margin that is asked for. Its symbol is `target`.
        mu, lam, phi, cost: How a row's multiplier, λ, its features and its cost are written.
        v: What multiplies −w in the Lagrangian.
        balance: What multiplies −b.
    """

    def __init__(
        self,
        problem: Problem,
        convention: Convention,
        max_rows: int,
        max_terms: int,
        exact: ExactData | None = None,
    ) -> None:
        self.form = form = margin_form_of(problem, "explain", anchors=False)
        refuse_conditional_kernel(form, "explain")
        self.problem, self.exact = problem, exact
        self.max_rows, self.max_terms = max_rows, max_terms

        hinges = (losses.Hinge, losses.TMargin, losses.Perceptron)
        self.has_slack = not form.hard and type(form.loss) in hinges
        self.curved = not (form.hard or self.has_slack)
        self.ridge = type(form.penalty) is L2
        self.unpenalised = isinstance(form.penalty, NoPenalty)
        self.own_penalty = isinstance(form.penalty, UserPenalty)
        rows = form.constraints and form.constraints.affine
        self.own_set = form.constraints is not None and (rows is None or form.n_unpenalised > 1)
        self.affine = rows.densified() if rows and not self.own_set else AffineRows.none(form.d)

        self.scale = Scale(convention, exact.scale if exact else form.scale)
        self.factor: Any = self.scale.from_textbook(Fraction(1) if exact else 1.0)
        self.X: Any = exact.X if exact else problem.X
        self.signs: Numbers = exact.y if exact else form.y
        self.weights: Numbers | None = None
        if isinstance(problem, SoftSVM) and (problem.sample_weight != 1).any():
            self.weights = exact.weights if exact else problem.sample_weight
        costs = form.multiplier_range[1] if self.has_slack else form.costs
        self.costs: Numbers = self.factor * (exact.costs if exact and self.has_slack else costs)
        self.corner: Any = 1 if exact else form.corner

        self.mu = self.scale.multiplier
        self.lam = "" if self.scale.textbook or form.hard else "λ"
        self.penalty = "" if self.unpenalised else f"{self.lam}Ω(w)"
        if self.ridge:
            self.penalty = "½‖w‖²" if self.scale.textbook else f"{self.lam}‖w‖²"
        self.phi = "xᵢ" if form.linear else "φ(xᵢ)"
        self.margin = f"yᵢ(w·{self.phi}{' + b' * form.intercept})"
        self.target = "t" if type(form.loss) is losses.TMargin else number(self.corner)
        self.shortfall = added(self.target, "−mᵢ")
        self.cost = self._cost()
        self.v = f"Σᵢ {self.mu}ᵢyᵢ{self.phi}" + (" − Gᵀν" if self.affine else "")
        self.balance = f"Σᵢ {self.mu}ᵢyᵢ" + (" − g·ν" if self.affine.g.any() else "")

    def _cost(self) -> str:
        summed = self.scale.textbook and not self.unpenalised
        plain, weighted = ("C", "Csᵢ") if summed else ("1/n", "sᵢ/S")
        cost = plain if self.weights is None else weighted
        if self.target == "t":
            return f"{cost}/t" if summed else f"({cost})/t"
        return cost

    @property
    def stationarity(self) -> str:
        """The condition under which w minimises the Lagrangian."""
        if self.ridge:
            return f"{'' if self.scale.textbook else '2'}{self.lam}w = {self.v}"
        return f"{self.v} = 0" if self.unpenalised else f"{self.v} ∈ {self.lam}∂Ω(w)"

    def multiplier_range(self, cost: str = "cᵢ", i: str = "ᵢ") -> str:
        """The bounds on a row's multiplier, given how to write its cost. It may have none."""
        mu = self.mu + i
        if not self.curved:
            return f"0 ≤ {mu} ≤ {cost}" if self.has_slack else f"{mu} ≥ 0"
        upper, lower = (
            "" if np.isinf(slope) else times(-slope, cost) if slope else "0"
            for slope in losses.slope_range(self.form.loss)
        )
        if lower and upper:
            return f"{lower} ≤ {mu} ≤ {upper}"
        return f"{mu} ≥ {lower}" if lower else f"{mu} ≤ {upper}" if upper else ""

    def polynomial(self) -> tuple[Any, ...]:
        """A polynomial kernel's γ and constant."""
        kernel: Any = self.form.kernel
        return tuple(map(as_fraction if self.exact else float, parameters_as_given(kernel)))

    def row(self, i: int) -> Numbers:
        return to_dense(self.X[[i]]).ravel()

    def kernel_rows(self, rows: list[int]) -> Numbers:
        if self.exact:
            return np.asarray(self.exact.K[rows] * Fraction(1, self.exact.K_denominator))
        if self.form.linear:  # The form's own rows may be centred.
            return to_dense(self.X[rows] @ self.X.T)
        return self.form.gram().block(np.array(rows), np.arange(self.form.n))


class Findings:
    """The numbers that an explanation quotes from a solution.

    Attributes:
        coefficients: w, or for a kernel the model's α.
        nu: The multipliers of the user's affine constraints, unless the solver gave none.
        stationarity: The residual in w, or None where the penalty or constraints allow none.
        monomials: By its exponents, each monomial's coefficient in f, if it was solved in those.
    """

    def __init__(self, s: Statement, solution: Solution | RationalSolution) -> None:
        self.b, self.b_interval, self.notes = solution.b, solution.b_interval, solution.notes
        self.margins, self.slack = np.array(solution.margins), np.array(solution.slack)
        self.alpha = np.array(solution.alpha)
        self.multipliers = s.factor * s.signs * self.alpha
        self.objective = s.scale.from_mean(solution.objective)
        self.coefficients = np.array(solution.w) if s.form.linear else self.alpha
        self.nu: Floats | None = np.zeros(0)
        self.stationarity: Any = 0  # An exact w is defined as that sum.
        self.monomials: dict[tuple[int, ...], float] = {}
        if isinstance(solution, RationalSolution):
            self.status = "exact"
            self.gap, self.lower_bound = solution.gap, self.objective
            self.geometric_margin = _inverse_root(self.alpha @ (s.signs * self.margins))
            support = solution._support
        else:
            self._read_floats(s, solution)
            support = solution.support
        self.roles = roles(s.form, self.margins, support, s.corner)
        self.on_margin = np.isin(np.arange(s.form.n), support.on_margin)
        self.violators = np.isin(np.arange(s.form.n), support.violators)
        self.optimal = self.status in ("optimal", "exact")

    def _read_floats(self, s: Statement, solution: Solution) -> None:
        form = s.form
        self.status, self.geometric_margin = solution.status, solution.geometric_margin
        self.gap = s.scale.from_mean(solution.certificate.gap)
        self.lower_bound = s.scale.from_mean(solution.certificate.dual)
        if form.linear:
            self.coefficients = without_noise(solution.w, form.column_magnitudes)
        elif scales := solution.monomials:
            values = solution.coefficients * list(scales.values())
            self.monomials = dict(zip(scales, values, strict=True))
        else:
            self.coefficients = solution.coefficients
        given = [np.ravel(part, order="F") for part in solution.constraint_multipliers if s.affine]
        nu = np.concatenate([np.zeros(0), *given]) / form.scale
        if s.affine and form.certifiable:  # A bound on |·| or on a maximum is several rows.
            nu = solution._verdict.multipliers[form.n :]
        self.nu = s.factor * nu if len(nu) == len(s.affine) else None
        measurable = self.nu is not None and not (s.own_penalty or s.own_set)
        self.stationarity = s.factor * _stationarity(s, solution, nu) if measurable else None


def roles(form: Form, margins: Numbers, support: Support, corner: Any) -> NDArray[np.str_]:
    """Each row's role in words: the first that fits. `corner` is the margin that is asked for."""
    rows = np.arange(len(margins))
    on_margin, violators = np.isin(rows, support.on_margin), np.isin(rows, support.violators)
    has_margin = form.loss.corner is not None and corner != 0
    noise = 0.0
    if margins.dtype != object:  # Rounding's, and the solver's own where the margins are not tiny.
        noise = 1e-12 * abs(corner) + 1e-9 * min(abs(corner), np.abs(margins).max())
    at_zero = np.abs(margins) <= noise if corner else on_margin
    tests = {
        "weight 0": form.costs[rows] == 0,
        "on the margin": on_margin & has_margin,
        "on the boundary": at_zero,
        "misclassified": margins < 0,
        "inside the margin": violators & has_margin,
    }
    others = "beyond the margin" if has_margin else "correct"
    return np.select(list(tests.values()), list(tests), others)


def _stationarity(s: Statement, solution: Solution, nu: Floats) -> float:
    """The distance from v = Σαᵢφ(xᵢ) − Gᵀν to the nearest slope of the penalty at w.

    The certificate's own is missing where nothing is certified, and may be of a scaled model.
    """
    form, w = s.form, solution.coefficients
    if solution.monomials:
        return solution.certificate.stationarity
    if not form.linear:
        apart = form.merge_copies(w - solution.alpha)
        return math.sqrt(kernel_square(form, apart)[0]) if apart.any() else 0.0
    v = compensated.combine_rows(np.zeros(len(w)), (form.X, solution.alpha), (s.affine.G, -nu))
    l1, l2 = form.penalty.l1, form.penalty.l2
    nearest = np.where(w == 0, np.clip(v, -l1, l1), l1 * np.sign(w) + l2 * w)
    return float(np.linalg.norm(v - nearest))


def _inverse_root(square: Fraction) -> float:
    """1/√square, though the square may be far outside the range of floats."""
    if square == 0:
        return math.inf
    return float(Context().divide(square.denominator, square.numerator).sqrt(Context()))


class Row(NamedTuple):
    """A row's subscript, its margin, minus its margin, and its cost."""

    i: str
    margin: str
    negated: str
    cost: str


class Constraint(NamedTuple):
    """One of the user's constraints, with its multiplier."""

    nu: str
    left: str
    relation: str
    right: str
    negated_right: str


class Notation:
    """The parts of a formula, in symbols. One row, called i, stands for all.

    Attributes:
        target: The margin that is asked for.
        penalty: The objective's term in w.
        lam: "λ", where the strength is written as that symbol.
        sum: What stands before a sum over the rows.
        gain: The dual's linear term in the rows' multipliers.
        price: Its term in the multipliers of the user's constraints.
        balance: What multiplies −b in the Lagrangian.
    """

    def __init__(self, s: Statement) -> None:
        self.s = s
        self.target, self.penalty, self.lam, self.sum = s.target, s.penalty, s.lam, "Σᵢ "
        self.gain = {"0": "", "1": f"Σᵢ {s.mu}ᵢ", "t": f"t Σᵢ {s.mu}ᵢ"}.get(s.target, "")
        self.price, self.balance = "−h·ν" if s.affine else "", s.balance

    def rows(self, write: Callable[[Row], str], most: int | None = None) -> list[str]:
        """What `write` makes of each row."""
        return [write(Row("ᵢ", self.s.margin, "−mᵢ", self.s.cost))]

    def constraints(self, write: Callable[[Constraint], str]) -> list[str]:
        """What `write` makes of each of the user's constraints."""
        left = "Gw + gb" if self.s.affine.g.any() else "Gw"
        return [write(Constraint("ν·", left, "≤", "h", "−h"))] if self.s.affine else []

    def losses(self, write: Callable[[Row], str], *, factored: bool = False) -> list[str]:
        """The terms of Σ cost × loss, or one term if a common cost may be factored out."""
        (loss,), cost = self.rows(write), self.s.cost
        if cost == "Csᵢ":
            return [f"C Σᵢ sᵢ{loss}"]
        cost = f"({cost})" if "/" in cost else cost
        return [f"Σᵢ {cost} {loss}" if "ᵢ" in cost else f"{cost} Σᵢ {loss}"]

    def lines(self, terms: list[str]) -> list[str]:
        """A long sum, on as many lines as suit it."""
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


class InNumbers(Notation):
    """The same parts in numbers. Dots stand for what exceeds the statement's limits."""

    def __init__(self, s: Statement) -> None:
        self.s = s
        penalty = s.form.penalty
        square = "‖w‖²" if s.form.linear else "αᵀKα"
        sizes = {"Ω(w)": s.own_penalty, "‖w‖₁": penalty.l1, square: 1 if s.ridge else penalty.l2}
        self.penalty = " + ".join(
            times(s.factor * size / (2 if symbol == square else 1), symbol)
            for symbol, size in sizes.items()
            if size
        )
        self.target, self.lam, self.sum = number(s.corner), "", ""
        self.gain = combination(np.full(s.form.n, s.corner), s.mu, s.max_terms)
        self.price = combination(-s.affine.h, "ν", s.max_terms)
        self.balance = self._in_multipliers(s.signs, -s.affine.g)

    def _in_multipliers(self, of_rows: Numbers, of_constraints: Numbers) -> str:
        most = self.s.max_terms
        return added(combination(of_rows, self.s.mu, most), combination(of_constraints, "ν", most))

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

    def constraint(self, k: int) -> Constraint:
        own = self.s.affine
        of_b = times(own.g[k], "b") if own.g[k] else ""
        left = added(combination(own.G[k], "w", self.s.max_terms), of_b)
        relation = "=" if own.equality[k] else "≤"
        return Constraint(indexed("ν", k), left, relation, number(own.h[k]), number(-own.h[k]))

    def rows(self, write: Callable[[Row], str], most: int | None = None) -> list[str]:
        most = most or self.s.max_terms
        return shortened(range(self.s.form.n), lambda i: write(self.row(i)), most)

    def constraints(self, write: Callable[[Constraint], str]) -> list[str]:
        count, most = len(self.s.affine), self.s.max_rows
        return shortened(range(count), lambda k: write(self.constraint(k)), most)

    def losses(self, write: Callable[[Row], str], *, factored: bool = False) -> list[str]:
        if factored and self.s.weights is None and self.s.costs[0] != 1:
            return [times(self.s.costs[0], f"({added(*self.rows(write))})")]
        costs, most = self.s.costs, self.s.max_terms
        counted = np.flatnonzero(costs).tolist()
        return shortened(counted, lambda i: times(costs[i], write(self.row(i))), most)

    def lines(self, terms: list[str]) -> list[str]:
        first, *others = filter(None, terms)
        return [first, *(f"+ {term}".replace("+ −", "− ") for term in others if term != "0")]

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
        of_rows = self.s.signs * to_dense(self.s.X[:, [j]]).ravel()
        return f"{indexed('v', j)} = {self._in_multipliers(of_rows, -self.s.affine.G[:, j])}"


def both_ways(s: Statement, write: Callable[[Notation], Lines], between: str = "") -> list[Block]:
    """Formulas in symbols, and then with the data's numbers."""
    lead = paragraph(f"{between} With this data's numbers:".strip())
    return [formulas(write(Notation(s))), lead, formulas(write(InNumbers(s)))]
