"""The section that derives the answer from the active set."""

import itertools
import math
from collections import Counter

import numpy as np

from convexsvm.common.display import counted
from convexsvm.kernels.functions import Polynomial
from convexsvm.numerics.arrays import Indices
from convexsvm.teaching.explanation.document import (
    Block,
    Formulas,
    Heading,
    Paragraph,
    Table,
    added,
    bracketed,
    combination,
    equal,
    indexed,
    listed,
    number,
    raised,
    shortened,
    tidy,
    times,
    vector,
)
from convexsvm.teaching.explanation.statement import Findings, Numbers, Statement

_MOST_MONOMIALS = 300


def derivation_section(s: Statement, found: Findings) -> list[Block]:
    """The active set, its equations, α, and then the model.

    The equations are linear only for a hinge or a hard margin with the ℓ₂ penalty. They hold only
    at the optimum, and the user's own constraints would add others.
    """
    if not (found.optimal and s.plain and s.corner) or s.curved or s.form.constraints:
        return []
    mu = found.multipliers
    at_ceiling = (mu != 0) & (s.ramp and (found.violators | (s.costs - mu <= 1e-12 * mu)))
    free, held = np.flatnonzero((mu != 0) & ~at_ceiling), np.flatnonzero(at_ceiling)
    return [
        Heading("Deriving the answer"),
        *_active_set(s, free, held),
        *_equations(s, found.alpha, free, held),
        *_model(s, found, free),
    ]


def _active_set(s: Statement, free: Indices, held: Indices) -> list[Block]:
    def members(rows: Indices) -> str:
        names = ", ".join(shortened(rows.tolist(), str, s.max_terms)).replace("…", "$…$")
        return names + f" ({len(rows):,} in all)" * (len(rows) > s.max_terms) or "none"

    mu = f"{s.mu}ᵢ"
    zero = np.setdiff1d(np.flatnonzero(s.form.costs), np.union1d(free, held))
    sets = [("$O$", f"${mu} = 0$", f"$mᵢ ≥ {s.target}$", members(zero))]
    sets += [("$F$", f"$0 < {mu}{f' < {s.cost}' * s.ramp}$", f"$mᵢ = {s.target}$", members(free))]
    sets += [("$B$", f"${mu} = {s.cost}$", f"$mᵢ ≤ {s.target}$", members(held))] * s.ramp
    text = (
        "The KKT conditions sort the rows into sets. Finding those is the hard part, which an "
        "active-set method does by correcting one guess after another. Here they are:"
    )
    return [Paragraph(text), Table("llll", ("set", "multiplier", "margin", "rows"), sets)]


def _values(s: Statement, alpha: Numbers, rows: Indices) -> list[str]:
    def value(row: int) -> str:
        return equal(indexed("α", row), number(alpha[row]))

    return shortened(rows.tolist(), value, s.max_terms)


def _equations(s: Statement, alpha: Numbers, free: Indices, held: Indices) -> list[Block]:
    """Those of the free rows, with the known α moved to the right side, and their solution."""
    form = s.form
    definition = "yᵢaᵢ" if s.scale.textbook else "yᵢμᵢ/2" if form.hard else "yᵢμᵢ/(2λ)"
    text = f"Write $αᵢ = {definition}$, so that $w = Σⱼ αⱼ{s.phi.replace('ᵢ', 'ⱼ')}$."
    if len(held):
        values = ", ".join(f"${value}$" for value in _values(s, alpha, held))
        text += f" The rows of $B$ are on their ceiling: {values}."
    if len(free) == 0:
        return [Paragraph(f"{text} No row is in $F$, so all of $α$ is known.")]
    product = "(xᵢ·xⱼ)" if form.linear else "Kᵢⱼ"
    score = added(f"Σⱼ {product}αⱼ", "b" * form.intercept)
    text += f" Each row of $F$ is on the margin, so ${score} = {'t' * (s.target == 't')}yᵢ$."
    text += " Stationarity in $b$ adds $Σⱼ αⱼ = 0$." * form.intercept
    count = counted(len(free) + form.intercept, "linear equation")
    solution = Formulas(listed("", _values(s, alpha, free)))
    if len(free) > s.max_rows:
        return [Paragraph(f"{text} That makes {count} in as many unknowns, solved by:"), solution]

    K, unknowns = s.kernel_rows(free.tolist()), [indexed("α", j) for j in free]
    left, right = K[:, free], s.corner * s.signs[free] - K[:, held] @ alpha[held]
    if form.intercept:
        left = np.pad(left, (0, 1), constant_values=1)
        left[-1, -1], right, unknowns = 0, np.append(right, -alpha[held].sum()), [*unknowns, "b"]
    names = [*(f"row {i}" for i in free), "balance"]
    lines = [
        (
            name,
            equal(combination(row, unknowns.__getitem__, s.max_terms) or "0", number(tidy(side))),
        )
        for name, row, side in zip(names, left, right, strict=False)
    ]
    return [
        Paragraph(f"{text} With what is known on the right, that makes {count}:"),
        Formulas(lines),
        Paragraph("They are solved by these values, which lie within their bounds:"),
        solution,
    ]


def _model(s: Statement, found: Findings, free: Indices) -> list[Block]:
    form, alpha = s.form, found.alpha
    lines, text = [], "That gives the score $f(u)$ at any point $u$."
    if form.linear:

        def term(row: int) -> str:
            if form.d > 1:
                return times(alpha[row], vector(s.row(row), s.max_terms))
            return f"{number(alpha[row])} × {bracketed(s.row(row)[0])}"

        terms = added(*shortened(np.flatnonzero(alpha).tolist(), term, s.max_terms))
        lines = [equal("w", terms, vector(found.coefficients, s.max_terms))]
        text = "Then $w$ is a sum of rows."
    if form.intercept and len(free):
        row, b = int(free[0]), found.b
        target = s.corner * s.signs[row]
        product = f"w·{indexed('x', row)}" if form.linear else f"w·φ({indexed('x', row)})"
        numbers = f"{number(target)} − {bracketed(tidy(target - b))}"
        symbols = f"{'t' * (s.target == 't')}{indexed('y', row)} − {product}"
        lines.append(equal("b", symbols, numbers, number(tidy(b))))
        text += " Any row of $F$ gives $b$."
    elif form.intercept:
        low, high = (number(tidy(end)) for end in found.b_interval)
        lines.append(f"{low} ≤ b ≤ {high}")
        text += " No equation gives $b$, so the margins of $O$ and $B$ only bound it."
    if not form.linear:
        text += " Here $k(xⱼ, u) = φ(xⱼ)·φ(u)$."
        lines += _score(s, found)
    check = "The sets were right if the other rows' margins suit them, which is checked below."
    return [Paragraph(text), Formulas(listed("", lines)), Paragraph(check)]


def _score(s: Statement, found: Findings) -> list[str]:
    """f(u) by the kernel and, for a polynomial one, in the features of u."""
    kernel, alpha, b = s.form.kernel, found.alpha, number(tidy(found.b))
    by_kernel = added(combination(alpha, lambda j: f"k({indexed('x', j)}, u)", s.max_terms), b)
    if type(kernel) is not Polynomial:
        return [f"f(u) = {by_kernel}"]
    gamma, coef0 = s.polynomial()

    def power(row: int) -> str:
        base = added(combination(gamma * s.row(row), "u", s.max_terms), number(coef0))
        return raised(f"({base})", kernel.degree)

    lines = [by_kernel, added(combination(alpha, power, s.max_terms), b)]
    return [f"f(u) = {line}" for line in [*lines, _expanded(s, found, kernel.degree)] if line]


def _expanded(s: Statement, found: Findings, degree: int) -> str:
    """Σαⱼ(γ·xⱼ·u + c)ᵖ + b as a sum of monomials in u, or nothing if those are too many.

    By the multinomial theorem, the monomial with the exponents e, whose total is k, has the
    coefficient p!/((p − k)!·Πeᵢ!)·γᵏ·c^(p − k)·Σⱼαⱼxⱼ^e.
    """
    d, alpha, (gamma, coef0) = s.form.d, found.alpha, s.polynomial()
    if math.comb(d + degree, degree) > _MOST_MONOMIALS:
        return ""
    support = np.flatnonzero(alpha)
    X = np.array([s.row(j) for j in support.tolist()]).reshape(len(support), d)
    names, coefficients = [], []
    for total in range(degree, -1, -1):
        for factors in itertools.combinations_with_replacement(range(d), total):
            powers = Counter(factors)
            repeats = math.prod(map(math.factorial, [degree - total, *powers.values()]))
            weight = math.factorial(degree) // repeats * gamma**total * coef0 ** (degree - total)
            terms = weight * alpha[support] * X[:, list(factors)].prod(axis=1)
            value, size = terms.sum(), np.abs(terms).sum()
            if found.monomials:  # Then the sum over α would cancel.
                value, size = found.monomials.get(tuple(powers[i] for i in range(d)), 0.0), 0.0
            coefficients.append(tidy(value + (0 if total else found.b), size))
            names.append(" ".join(raised(indexed("u", i), power) for i, power in powers.items()))
    return combination(np.array(coefficients), names.__getitem__, s.max_terms) or "0"
