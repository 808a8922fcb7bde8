"""The sections on the problem, its program and its Lagrangian."""

from typing import Any

import numpy as np

from convexsvm.model import kernels, losses
from convexsvm.model.penalties import L1
from convexsvm.teaching.document import Block, Formulas, Heading, Paragraph, Quoted, Table
from convexsvm.teaching.numerals import added, combination, counted, indexed, number, times
from convexsvm.teaching.statement import Numbers, Statement

_LOSSES = {
    losses.Hinge: "max(0, 1 − m)",
    losses.TMargin: "max(0, 1 − m/t)",
    losses.Perceptron: "max(0, −m)",
    losses.Squared: "(1 − m)²",
    losses.SquaredHinge: "max(0, 1 − m)²",
    losses.Exponential: "exp(−m/T)",
    losses.Logistic: "log(1 + exp(−m))",
}


def listed(words: str, formulas: list[str]) -> list[tuple[str, str]]:
    """Lines of formulas, with the words before the first."""
    return [("" if at else words, formula) for at, formula in enumerate(formulas)]


def problem_section(s: Statement) -> list[Block]:
    instance, n = s.instance, s.instance.n
    shape = counted(n, "row")
    if not isinstance(instance.kernel, kernels.Precomputed):
        shape += f" and {counted(instance.d, 'feature')}"
    facts: list[tuple[str, str]] = [
        (f"$y = {name}$, {counted(int((instance.y == sign).sum()), 'row')}", Quoted(label))
        for sign, name, label in zip((-1, 1), ("−1", "+1"), s.problem.classes, strict=True)
    ]
    facts += [] if instance.linear else [("kernel", _kernel(s))]
    facts += [] if instance.hard else [("loss", _loss(instance.loss))]
    facts += [] if s.plain else [("penalty", _penalty(s))]
    facts += [] if instance.hard else [("constants", _constants(s))]
    text = (
        f"A {'hard' if instance.hard else 'soft'} margin on {shape}, numbered from 0. The margin "
        f"of row $i$ is $mᵢ = {s.margin}$, which is positive if the row is classified correctly."
    )
    return [Heading("The problem"), Paragraph(text), Table("ll", (), facts)]


def _kernel(s: Statement) -> str:
    kernel, value = s.instance.kernel, "Kᵢⱼ = φ(xᵢ)·φ(xⱼ)"
    if type(kernel) is kernels.Polynomial:
        gamma, coef0 = map(s.as_shown, kernel._as_given)
        base = added(times(gamma, "xᵢ·xⱼ"), number(coef0) if coef0 else "")
        return f"${value} = ({base})^{kernel.degree}$"
    if isinstance(kernel, kernels.RBF | kernels.Laplacian):
        norm = "‖xᵢ − xⱼ‖²" if isinstance(kernel, kernels.RBF) else "‖xᵢ − xⱼ‖₁"
        return f"${value} = exp({times(-kernel.gamma, norm)})$"
    return f"${value}$, from your {'matrix' if type(kernel) is kernels.Precomputed else 'function'}"


def _loss(loss: losses.Loss) -> str:
    if type(loss) not in _LOSSES:
        return Quoted(loss)
    formula = f"$ℓ(m) = {_LOSSES[type(loss)]}$"
    if isinstance(loss, losses.TMargin):
        return f"{formula}, with $t = {number(loss.t)}$"
    if isinstance(loss, losses.Exponential):
        return f"{formula}, with $T = {number(loss.temperature)}$"
    return formula


def _penalty(s: Statement) -> str:
    if s.unpenalised or s.own_penalty:
        return "none" if s.unpenalised else "$Ω(w)$, your function"
    if type(s.problem.penalty) is L1:
        return "$Ω(w) = ‖w‖₁$"
    return f"$Ω(w) = ρ‖w‖₁ + ½(1 − ρ)‖w‖²$, with $ρ = {number(s.problem.penalty.l1)}$"


def _constants(s: Statement) -> str:
    name, total = ("n", s.instance.n) if s.weights is None else ("S", s.weights.sum())
    size = f"${name} = {'Σᵢ sᵢ = ' * (name == 'S')}{number(total)}$"
    if s.unpenalised:
        return size
    two = int(s.problem.penalty.factor)
    lam, C = number(s.scale / two), number(1 / (s.scale * total))
    return f"{size}, $λ = {lam}$, $C = 1/({'2' * (two == 2)}λ{name}) = {C}$".replace("= ≈", "≈ ")


def _losses(s: Statement) -> str:
    if s.instance.hard:
        return ""
    each = "ξᵢ" if s.ramp else "ℓ(zᵢ)"
    cost = f"({s.cost})" if "/" in s.cost else s.cost
    if s.cost == "Csᵢ":
        return f"C Σᵢ sᵢ{each}"
    return f"Σᵢ {cost} {each}" if "ᵢ" in cost else f"{cost} Σᵢ {each}"


def _demand(s: Statement, target: str, index: str) -> str:
    """What a margin is held to."""
    if s.curved:
        return f"= z{index}"
    return f"≥ {added(target * (target != '0'), f'−ξ{index}' * s.ramp)}"


def _own_rows(s: Statement) -> str:
    return "Gw + gb" if s.affine.g.any() else "Gw"


def program_section(s: Statement, rows: list[int]) -> list[Block]:
    constraints = [f"{s.margin} {_demand(s, s.target, 'ᵢ')}" + ",  ξᵢ ≥ 0" * s.ramp]
    constraints += [f"{_own_rows(s)} ≤ h"] * bool(s.affine) + ["(w, b) ∈ F"] * s.own_set
    general = [("minimise", added(s.penalty, _losses(s))), *listed("subject to", constraints)]
    lead = "With this data's numbers:"
    if not s.instance.linear:
        lead = (
            f"By the representer theorem $w = Σⱼ αⱼφ(xⱼ)$, so $w·φ(xᵢ) = Σⱼ Kᵢⱼαⱼ$ and "
            f"$‖w‖² = αᵀKα$. {lead}"
        )
    if len(rows) < s.instance.n:
        lead = f"{lead[:-1]}, for {len(rows)} of the {s.instance.n:,} rows:"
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
    if s.instance.hard and s.plain:
        sentences += ["The least $‖w‖$ gives the widest margin, $1/‖w‖$ on each side."]
    if s.affine:
        equalities = ", with equality where you asked for it" * bool(s.affine.equality.any())
        sentences += [f"Your own constraints are ${_own_rows(s)} ≤ h$, row by row{equalities}."]
    sentences += ["$F$ is the convex set that your own constraints allow."] * s.own_set
    if s.textbook and s.scale == 1 and (s.instance.hard or s.unpenalised):
        sentences += ["For this problem the two conventions have the same objective."]
    elif s.textbook:
        sentences += [
            f"This is the textbook convention: multiply its objective and multipliers by "
            f"${number(s.scale)}$ to get those that the solution reports."
        ]
    return " ".join(sentences)


def _objective(s: Statement) -> str:
    penalty, square = s.problem.penalty, "‖w‖²" if s.instance.linear else "αᵀKα"
    terms = [
        (s.factor * s.own_penalty, "Ω(w)"),
        (s.factor * penalty.l1, "‖w‖₁"),
        (s.factor / 2 if s.plain else s.factor * penalty.l2 / 2, square),
    ]

    def each(row: int) -> str:
        return indexed("ξ", row) if s.ramp else f"ℓ({indexed('z', row)})"

    total = ""
    if not s.instance.hard and s.weights is None:
        total = combination(np.ones(s.instance.n), each, s.max_terms)
        total = total if s.costs[0] == 1 else times(s.costs[0], f"({total})")
    elif not s.instance.hard:
        total = combination(s.costs, each, s.max_terms)
    return added(*(times(size, symbol) for size, symbol in terms if size), total)


def _affine_sum(s: Statement, of_w: Numbers, of_b: Any) -> str:
    terms = combination(of_w, "w" if s.instance.linear else "α", s.max_terms)
    return added(terms, times(of_b, "b") if of_b else "")


def _constraints(s: Statement, rows: list[int]) -> list[str]:
    lines = []
    coefficients = map(s.row, rows) if s.instance.linear else s.kernel_rows(rows)
    for i, values in zip(rows, coefficients, strict=True):
        score = _affine_sum(s, values, int(s.instance.intercept))
        demand = _demand(s, number(s.corner), indexed("", i))
        lines.append(f"{'+' if s.signs[i] > 0 else '−'}({score}) {demand}")
    lines += ["…"] * (len(rows) < s.instance.n) + ["ξᵢ ≥ 0"] * s.ramp
    lines += [own_constraint(s, k) for k in range(min(len(s.affine), s.max_rows))]
    return lines + ["…"] * (len(s.affine) > s.max_rows) + ["(w, b) ∈ F"] * s.own_set


def own_constraint(s: Statement, k: int) -> str:
    rows = s.affine
    relation = "=" if rows.equality[k] else "≤"
    return f"{_affine_sum(s, rows.G[k], rows.g[k])} {relation} {number(rows.h[k])}"


def lagrangian_section(s: Statement) -> list[Block]:
    mu = f"{s.mu}ᵢ"
    prices = [f"${mu}$, of either sign," if s.curved else f"${mu} ≥ 0$"]
    prices[0] += " for the margin of row $i$"
    prices += ["$βᵢ ≥ 0$ for $ξᵢ ≥ 0$"] * s.ramp
    if s.affine:
        free = ", or of either sign for an equality" * bool(s.affine.equality.any())
        prices += [f"$νₖ ≥ 0$ for your constraint $k${free}"]
    text = f"Each constraint moves into the objective, times a multiplier: {'; '.join(prices)}."
    text += " The set $F$ stays as a constraint." * s.own_set
    if s.textbook:
        text += " Many books write $αᵢ$ for $aᵢ$. Here, as in LIBSVM, $αᵢ = yᵢaᵢ$ has a sign."
    room = added(s.margin, "−zᵢ" if s.curved else f"−{s.target}" * bool(s.corner), "ξᵢ" * s.ramp)
    lagrangian = added(
        s.penalty,
        _losses(s),
        f"−Σᵢ {mu}[{room}]",
        "−Σᵢ βᵢξᵢ" * s.ramp,
        f"ν·({_own_rows(s)} − h)" * bool(s.affine),
    )
    return [Heading("The Lagrangian"), Paragraph(text), Formulas([("", f"L = {lagrangian}")])]
