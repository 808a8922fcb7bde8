"""The sections on the problem, its program, the hinge form, the Lagrangian and the dual."""

import numpy as np

from convexsvm.common.display import counted
from convexsvm.kernels import functions as kernels
from convexsvm.problem import losses
from convexsvm.problem.penalties import L1
from convexsvm.teaching.explanation.document import (
    Block,
    Heading,
    Paragraph,
    Quoted,
    Table,
    added,
    equal,
    indexed,
    listed,
    number,
    shortened,
    times,
)
from convexsvm.teaching.explanation.statement import LOSSES, Notation, Row, Statement, both_ways

Lines = list[tuple[str, str]]


def problem_section(s: Statement) -> list[Block]:
    """Describe the data and the problem that is posed on them."""
    form = s.form
    shape = counted(form.n, "row")
    if not isinstance(form.kernel, kernels.Precomputed):
        shape += f" and {counted(form.d, 'feature')}"
    text = (
        f"A {'hard' if form.hard else 'soft'} margin on {shape}, numbered from 0. The margin "
        f"of row $i$ is $mᵢ = {s.margin}$, which is positive if the row is classified correctly."
    )
    classes = [
        (f"${name}$", Quoted(label), f"{(form.y == sign).sum():,}")
        for sign, name, label in zip((-1, 1), ("−1", "+1"), s.problem.classes, strict=True)
    ]
    facts = [] if form.linear else [("kernel", _kernel(s))]
    facts += [] if form.hard else [("loss", _loss(form.loss))]
    facts += [] if s.plain else [("penalty", _penalty(s))]
    facts += [] if form.hard else [("constants", _constants(s))]
    tables = [Table("rlr", ("$y$", "label", "rows"), classes), Table("ll", (), facts)]
    return [Heading("The problem"), Paragraph(text), *(table for table in tables if table.rows)]


def _kernel(s: Statement) -> str:
    kernel, value = s.form.kernel, "Kᵢⱼ = φ(xᵢ)·φ(xⱼ)"
    if type(kernel) is kernels.Polynomial:
        gamma, coef0 = s.polynomial()
        return f"${value} = ({added(times(gamma, 'xᵢ·xⱼ'), number(coef0))})^{kernel.degree}$"
    if isinstance(kernel, kernels.RBF | kernels.Laplacian):
        norm = "‖xᵢ − xⱼ‖²" if isinstance(kernel, kernels.RBF) else "‖xᵢ − xⱼ‖₁"
        return f"${value} = exp({times(-kernel.gamma, norm)})$"
    return f"${value}$, from your {'matrix' if type(kernel) is kernels.Precomputed else 'function'}"


def _loss(loss: losses.Loss) -> str:
    if type(loss) not in LOSSES:
        return Quoted(loss)
    formula = f"$ℓ(m) = {LOSSES[type(loss)][0]}$"
    if isinstance(loss, losses.Exponential):
        return f"{formula}, with $T = {number(loss.temperature)}$"
    return f"{formula}, with $t = {number(loss.t)}$" if type(loss) is losses.TMargin else formula


def _penalty(s: Statement) -> str:
    if s.unpenalised or s.own_penalty:
        return "none" if s.unpenalised else "$Ω(w)$, your function"
    if type(s.form.penalty) is L1:
        return "$Ω(w) = ‖w‖₁$"
    return f"$Ω(w) = ρ‖w‖₁ + ½(1 − ρ)‖w‖²$, with $ρ = {number(s.form.penalty.l1)}$"


def _constants(s: Statement) -> str:
    name, total = ("n", s.form.n) if s.weights is None else ("S", s.weights.sum())
    constants = [equal("n" if s.weights is None else "S = Σᵢ sᵢ", number(total))]
    if not s.unpenalised:
        factor = int(s.form.penalty.factor)
        constants.append(equal("λ", number(s.scale.ratio / factor)))
        formula = f"C = 1/({'2' * (factor == 2)}λ{name})"
        constants.append(equal(formula, number(1 / (s.scale.ratio * total))))
    return ", ".join(f"${each}$" for each in constants)


def _objective(s: Statement, n: Notation) -> str:
    if s.form.hard:
        return n.penalty
    terms = n.losses(lambda row: f"ξ{row.i}" if s.ramp else f"ℓ(z{row.i})", factored=True)
    return added(n.penalty, *terms)


def program_section(s: Statement) -> list[Block]:
    """State the primal program."""

    def program(n: Notation) -> Lines:
        def demand(row: Row) -> str:
            return f"= z{row.i}" if s.curved else f"≥ {added(n.target, f'−ξ{row.i}' * s.ramp)}"

        constraints = n.rows(lambda row: f"{row.margin} {demand(row)}", s.max_rows)
        constraints += ["ξᵢ ≥ 0"] * s.ramp
        constraints += n.limits(lambda own: f"{own.left} {own.relation} {own.right}")
        constraints += ["(w, b) ∈ F"] * s.own_set
        return [("minimise", _objective(s, n)), *listed("subject to", constraints)]

    text = "Each row gives one constraint."
    if s.ramp:
        text += f" Its slack $ξᵢ$ is how far its margin may fall short of ${s.target}$."
    elif s.curved:
        text += " It names the margin $zᵢ$, so that the row has a multiplier."
    elif s.plain:
        text += " The least $‖w‖$ gives the widest margin, $1/‖w‖$ on each side."
    if s.affine:
        equalities = ", with equality where you asked for it" * bool(s.affine.equality.any())
        text += f" Your own constraints are those with $G$ and $h$, row by row{equalities}."
    text += " $F$ is the convex set that your own constraints allow." * s.own_set
    if s.scale.textbook and s.scale.ratio != 1:
        text += (
            " This is the textbook convention: multiply its objective and multipliers by "
            f"${number(s.scale.ratio)}$ to get those that the solution reports."
        )
    by_kernel = (
        "By the representer theorem $w = Σⱼ αⱼφ(xⱼ)$, so $w·φ(xᵢ) = Σⱼ Kᵢⱼαⱼ$ and $‖w‖² = αᵀKα$."
    )
    formulas = both_ways(s, program, "" if s.form.linear else by_kernel)
    return [Heading("The program"), Paragraph(text), *formulas]


def hinge_section(s: Statement) -> list[Block]:
    """Remove the slacks."""

    def program(n: Notation) -> Lines:
        hinges = n.losses(lambda row: f"max(0, {added(n.target, row.negated)})")
        return listed("minimise", n.lines([n.penalty, *hinges]))

    text = (
        f"Fix the model. Then $ξᵢ$ is in only two constraints, $ξᵢ ≥ {s.shortfall}$ and $ξᵢ ≥ 0$, "
        "and a larger $ξᵢ$ never lowers the objective. So the best $ξᵢ$ is the larger of the two "
        f"floors, $max(0, {s.shortfall})$, which is the hinge. Put that in, and the slacks are "
        f"gone with their constraints{', though your own stay' if s.form.constraints else ''}:"
    )
    return [Heading("From slack to hinge"), Paragraph(text), *both_ways(s, program)]


def lagrangian_section(s: Statement) -> list[Block]:
    """State the Lagrangian."""

    def lagrangian(n: Notation) -> Lines:
        def of_row(row: Row) -> str:
            demand = f"−z{row.i}" if s.curved else f"−{n.target}" if s.corner else ""
            margin = f"−{n.sum}{s.mu}{row.i}[{added(row.margin, demand, f'ξ{row.i}' * s.ramp)}]"
            return added(margin, f"−{n.sum}β{row.i}ξ{row.i}" * s.ramp)

        limits = n.limits(lambda own: f"{own.nu}[{added(own.left, own.negated_right)}]")
        return listed("$L =$", n.lines([_objective(s, n), *n.rows(of_row), *limits]))

    text = "Each constraint moves into the objective, times a multiplier: "
    text += f"${s.mu}ᵢ$, of either sign," if s.curved else f"${s.mu}ᵢ ≥ 0$"
    text += " for the margin of row $i$" + "; $βᵢ ≥ 0$ for $ξᵢ ≥ 0$" * s.ramp
    if s.affine:
        text += "; $νₖ ≥ 0$ for your constraint $k$"
        text += ", or of either sign for an equality" * bool(s.affine.equality.any())
    text += ". The set $F$ stays as a constraint." if s.own_set else "."
    if s.scale.textbook:
        text += " Many books write $αᵢ$ for $aᵢ$. Here, as in LIBSVM, $αᵢ = yᵢaᵢ$ has a sign."
    return [Heading("The Lagrangian"), Paragraph(text), *both_ways(s, lagrangian)]


def stationarity(s: Statement) -> str:
    """The condition under which w minimises the Lagrangian."""
    if s.plain:
        return f"{'' if s.scale.textbook else '2'}{s.lam}w = {s.v}"
    return f"{s.v} = 0" if s.unpenalised else f"{s.v} ∈ {s.lam}∂Ω(w)"


def multiplier_range(s: Statement, cost: str = "cᵢ", i: str = "ᵢ") -> str:
    """The bounds on a row's multiplier, given how to write its cost. It may have none."""
    mu = s.mu + i
    if not s.curved:
        return f"0 ≤ {mu} ≤ {cost}" if s.ramp else f"{mu} ≥ 0"
    upper, lower = (
        "" if np.isinf(slope) else times(-slope, cost) if slope else "0"
        for slope in losses.slope_range(s.form.loss)
    )
    if lower and upper:
        return f"{lower} ≤ {mu} ≤ {upper}"
    return f"{mu} ≥ {lower}" if lower else f"{mu} ≤ {upper}" if upper else ""


def dual_section(s: Statement) -> list[Block]:
    """Derive the dual, and state it."""

    def dual(n: Notation) -> Lines:
        gain = f"−Σᵢ cᵢℓ*(−{s.mu}ᵢ/cᵢ)" if s.curved else n.gain
        term, limit = _least_in_w(s, n)
        constraints = [*_boxes(s, n), "" if s.affine.equality.all() else "νₖ ≥ 0", limit]
        constraints += [f"{n.balance} = 0"] * (s.form.intercept and not s.own_set)
        return [
            ("maximise", added(gain, term, n.price)),
            *listed("subject to", constraints),
            *listed("where", n.meanings()),
        ]

    text = (
        "For fixed multipliers, the least value of $L$ is a lower bound on the optimum. That is "
        "weak duality, and the dual looks for the best such bound."
    )
    if s.own_set:
        text += " Over your set $F$, the least value in $w$ and $b$ has no general formula."
    else:
        text += f" In $w$, it is least where ${stationarity(s)}$."
        if not (s.plain or s.unpenalised):
            text += " Here $∂Ω(w)$ is the set of subgradients, or slopes, of $Ω$ at $w$."
        text += " The conjugate $Ω*(v)$ is the supremum of $v·w − Ω(w)$." * s.own_penalty
        text += f" In $b$, it is bounded below only if ${s.balance} = 0$." * s.form.intercept
    if s.ramp:
        text += (
            f" In $ξᵢ$, it is bounded below only if $βᵢ = {s.cost} − {s.mu}ᵢ$, so $βᵢ ≥ 0$ puts a "
            f"ceiling on ${s.mu}ᵢ$."
        )
    elif s.curved:
        text += " In $zᵢ$, it brings in the conjugate $ℓ*(u)$, the supremum of $uz − ℓ(z)$."
    if 0 < s.affine.equality.sum() < len(s.affine):
        text += " The condition $νₖ ≥ 0$ is for your inequalities only."
    text += (
        " The best bound equals the optimum, which is strong duality, under Slater's condition: "
        "that some feasible point meets every inequality strictly, except those that are affine."
    )
    text += "" if s.own_set else " Here all are affine."
    return [Heading("The dual"), Paragraph(text), *both_ways(s, dual)]


def _boxes(s: Statement, n: Notation) -> list[str]:
    """The bounds on the rows' multipliers. With weights, each row has its own."""
    if s.curved:
        weightless = np.flatnonzero(s.costs == 0).tolist()
        zeros = shortened(weightless, lambda i: f"{indexed(s.mu, i)} = 0", s.max_terms)
        return [multiplier_range(s), *zeros]
    if s.weights is None:
        return n.rows(lambda row: multiplier_range(s, row.cost))[:1]
    return n.rows(lambda row: multiplier_range(s, row.cost, row.i))


def _least_in_w(s: Statement, n: Notation) -> tuple[str, str]:
    """What minimising L over w adds to the dual's objective, and to its constraints."""
    penalty, lam = s.form.penalty, n.strength(1)
    if s.own_set:
        inner = added(s.penalty, "−v·w", f"−b {s.balance}" * s.form.intercept)
        return f"min[{inner} : (w, b) ∈ F]", ""
    if s.own_penalty:
        return "−Ω*(v)" if lam == "1" else f"−{lam} Ω*(v/{lam})", ""
    if s.plain:
        return n.less("‖v‖²", 4), ""
    if not penalty.l2:
        return "", "v = 0" if s.unpenalised else f"|vⱼ| ≤ {lam}"
    return n.less(f"Σⱼ max(0, |vⱼ| − {n.strength(penalty.l1)})²", 2 * penalty.l2), ""
