"""The sections on the program and its Lagrangian."""

import numpy as np

from convexsvm.teaching.explanation.document import Block, Formulas, Heading, Paragraph, listed
from convexsvm.teaching.explanation.numerals import (
    added,
    combination,
    indexed,
    number,
    shortened,
    times,
)
from convexsvm.teaching.explanation.statement import Statement


def losses(s: Statement, each: str = "") -> str:
    """The rows' part of the objective in symbols. `each` replaces a row's slack."""
    if s.form.hard:
        return ""
    each = each or ("ξᵢ" if s.ramp else "ℓ(zᵢ)")
    cost = f"({s.cost})" if "/" in s.cost else s.cost
    if s.cost == "Csᵢ":
        return f"C Σᵢ sᵢ{each}"
    return f"Σᵢ {cost} {each}" if "ᵢ" in cost else f"{cost} Σᵢ {each}"


def _demand(s: Statement, target: str, index: str) -> str:
    """What a margin is held to."""
    if s.curved:
        return f"= z{index}"
    return f"≥ {added('' if target == '0' else target, f'−ξ{index}' if s.ramp else '')}"


def _own_rows(s: Statement) -> str:
    return "Gw + gb" if s.affine.g.any() else "Gw"


def program_section(s: Statement, rows: list[int]) -> list[Block]:
    """State the primal program in symbols, and with the numbers of these rows."""
    constraints = [f"{s.margin} {_demand(s, s.target, 'ᵢ')}" + (",  ξᵢ ≥ 0" if s.ramp else "")]
    if s.affine:
        constraints.append(f"{_own_rows(s)} ≤ h")
    if s.own_set:
        constraints.append("(w, b) ∈ F")
    general = [("minimise", added(s.penalty, losses(s))), *listed("subject to", constraints)]
    lead = "With this data's numbers:"
    if not s.form.linear:
        lead = (
            f"By the representer theorem $w = Σⱼ αⱼφ(xⱼ)$, so $w·φ(xᵢ) = Σⱼ Kᵢⱼαⱼ$ and "
            f"$‖w‖² = αᵀKα$. {lead}"
        )
    if len(rows) < s.form.n:
        lead = f"{lead[:-1]}, for {len(rows)} of the {s.form.n:,} rows:"
    numeric = [("minimise", _objective(s)), *listed("subject to", _constraints(s, rows))]
    return [
        Heading("The program"),
        Paragraph(_introduction(s)),
        Formulas(general),
        Paragraph(lead),
        Formulas(numeric),
    ]


def _introduction(s: Statement) -> str:
    sentences = ["Each row gives one constraint."]
    if s.ramp:
        sentences += [f"Its slack $ξᵢ$ is how far its margin may fall short of ${s.target}$."]
    if s.curved:
        sentences += ["It names the margin $zᵢ$, so that the row has a multiplier."]
    if s.form.hard and s.plain:
        sentences += ["The least $‖w‖$ gives the widest margin, $1/‖w‖$ on each side."]
    if s.affine:
        equalities = ", with equality where you asked for it" if s.affine.equality.any() else ""
        sentences += [f"Your own constraints are ${_own_rows(s)} ≤ h$, row by row{equalities}."]
    if s.own_set:
        sentences.append("$F$ is the convex set that your own constraints allow.")
    if s.textbook and s.scale.ratio == 1 and (s.form.hard or s.unpenalised):
        sentences += ["For this problem the two conventions have the same objective."]
    elif s.textbook:
        sentences += [
            f"This is the textbook convention: multiply its objective and multipliers by "
            f"${number(s.scale.ratio)}$ to get those that the solution reports."
        ]
    return " ".join(sentences)


def numeric_penalty(s: Statement) -> str:
    """The penalty with its numbers, or nothing if there is none."""
    penalty = s.problem.penalty
    square = "‖w‖²" if s.form.linear else "αᵀKα"
    terms = [
        (s.factor * s.own_penalty, "Ω(w)"),
        (s.factor * penalty.l1, "‖w‖₁"),
        (s.factor / 2 if s.plain else s.factor * penalty.l2 / 2, square),
    ]
    return " + ".join(times(size, symbol) for size, symbol in terms if size)


def _objective(s: Statement) -> str:
    def each(row: int) -> str:
        return indexed("ξ", row) if s.ramp else f"ℓ({indexed('z', row)})"

    total = ""
    if not s.form.hard and s.weights is None:
        total = combination(np.ones(s.form.n), each, s.max_terms)
        total = total if s.costs[0] == 1 else times(s.costs[0], f"({total})")
    elif not s.form.hard:
        total = combination(s.costs, each, s.max_terms)
    return added(numeric_penalty(s), total)


def scores(s: Statement, rows: list[int]) -> list[str]:
    """yᵢf(xᵢ) with the numbers in it. A short row keeps its zeros, so that it can be recognised."""
    symbol = "w" if s.form.linear else "α"
    written = []
    coefficients = map(s.row, rows) if s.form.linear else s.kernel_rows(rows)
    for i, values in zip(rows, coefficients, strict=True):
        terms = [combination(values, symbol, s.max_terms)]
        if len(values) <= min(s.max_terms, 6):
            terms = [times(value, indexed(symbol, j)) for j, value in enumerate(values)]
        if s.form.intercept:
            terms.append("b")
        written.append(f"{'+' if s.signs[i] > 0 else '−'}({added(*terms)})")
    return written


def _constraints(s: Statement, rows: list[int]) -> list[str]:
    lines = [
        f"{score} {_demand(s, number(s.corner), indexed('', i))}"
        for i, score in zip(rows, scores(s, rows), strict=True)
    ]
    if len(rows) < s.form.n:
        lines.append("…")
    if s.ramp:
        lines.append("ξᵢ ≥ 0")
    lines += [own_constraint(s, k) for k in range(min(len(s.affine), s.max_rows))]
    if len(s.affine) > s.max_rows:
        lines.append("…")
    if s.own_set:
        lines.append("(w, b) ∈ F")
    return lines


def _own_sum(s: Statement, k: int) -> str:
    of_b = s.affine.g[k]
    return added(combination(s.affine.G[k], "w", s.max_terms), times(of_b, "b") if of_b else "")


def own_constraint(s: Statement, k: int) -> str:
    """Write the user's k-th constraint with its numbers."""
    return f"{_own_sum(s, k)} {'=' if s.affine.equality[k] else '≤'} {number(s.affine.h[k])}"


def _room(s: Statement, margin: str, target: str, index: str) -> str:
    """A row's constraint with everything on the left."""
    demand = f"−z{index}" if s.curved else (f"−{target}" if s.corner else "")
    return added(margin, demand, f"ξ{index}" if s.ramp else "")


def _lagrangian_terms(s: Statement) -> list[str]:
    """With the numbers, and one constraint to a line."""

    def of_row(i: int) -> str:
        room = _room(s, scores(s, [i])[0].lstrip("+"), number(s.corner), indexed("", i))
        return f"− {indexed(s.mu, i)}[{room}]" + (
            f" − {indexed('β', i)}{indexed('ξ', i)}" if s.ramp else ""
        )

    def of_own(k: int) -> str:
        limit = number(-s.affine.h[k]) if s.affine.h[k] else ""
        return f"+ {indexed('ν', k)}[{added(_own_sum(s, k), limit)}]"

    rows = shortened(range(s.form.n), of_row, s.max_terms)
    return [_objective(s), *rows, *shortened(range(len(s.affine)), of_own, s.max_terms)]


def lagrangian_section(s: Statement) -> list[Block]:
    """State the Lagrangian in symbols, and with the data's numbers."""
    mu = f"{s.mu}ᵢ"
    prices = [f"${mu}$, of either sign," if s.curved else f"${mu} ≥ 0$"]
    prices[0] += " for the margin of row $i$"
    if s.ramp:
        prices.append("$βᵢ ≥ 0$ for $ξᵢ ≥ 0$")
    if s.affine:
        free = ", or of either sign for an equality" if s.affine.equality.any() else ""
        prices += [f"$νₖ ≥ 0$ for your constraint $k${free}"]
    text = f"Each constraint moves into the objective, times a multiplier: {'; '.join(prices)}."
    if s.own_set:
        text += " The set $F$ stays as a constraint."
    if s.textbook:
        text += " Many books write $αᵢ$ for $aᵢ$. Here, as in LIBSVM, $αᵢ = yᵢaᵢ$ has a sign."
    lagrangian = added(
        s.penalty,
        losses(s),
        f"−Σᵢ {mu}[{_room(s, s.margin, s.target, 'ᵢ')}]",
        "−Σᵢ βᵢξᵢ" if s.ramp else "",
        f"ν·({_own_rows(s)} − h)" if s.affine else "",
    )
    return [
        Heading("The Lagrangian"),
        Paragraph(text),
        Formulas([("$L =$", lagrangian)]),
        Paragraph("With this data's numbers:"),
        Formulas(listed("$L =$", _lagrangian_terms(s))),
    ]
