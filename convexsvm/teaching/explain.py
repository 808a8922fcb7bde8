"""`explain`: a problem worked through as a lesson would, to its solution or to a witness.

This file writes the sections that need only the problem: its program, the hinge form, the
Lagrangian and the dual. Those on a solution are in `explain_solution.py`.

A phrase multiplied by a condition is that phrase if it holds, and otherwise empty.
"""

from __future__ import annotations

import sys

import numpy as np

from convexsvm.api import solve
from convexsvm.display import counted
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.kernels import functions as kernels
from convexsvm.numerics import compensated
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks, losses
from convexsvm.problem.penalties import L1
from convexsvm.problem.svm import Problem
from convexsvm.programs.catalogue import Convention, checked_convention
from convexsvm.rescue.infeasibility import on_few_rows
from convexsvm.teaching.document import (
    Block,
    Explanation,
    Lines,
    Quoted,
    added,
    equal,
    formulas,
    from_columns,
    heading,
    indexed,
    listed,
    number,
    paragraph,
    rendered,
    residual,
    shortened,
    table,
    tidy,
    times,
    vector,
)
from convexsvm.teaching.explain_solution import (
    cells,
    conditions_section,
    derivation_section,
    floors_table,
    points_section,
    prices_section,
    representatives,
    row_columns,
    solution_section,
)
from convexsvm.teaching.rational import RationalSolution
from convexsvm.teaching.statement import LOSSES, Findings, Notation, Row, Statement, both_ways


def explain(
    solution: Solution | RationalSolution | Problem | NotSeparableError,
    *,
    convention: Convention = "mean",
    max_rows: int | None = 20,
    max_terms: int | None = 10,
) -> Explanation:
    """Work from the program, by way of its hinge form and its dual, to the answer and its check.

    The answer is derived from its active set only at an optimum, for the hinge or a hard margin,
    with the ℓ₂ penalty and no constraints. A polynomial of up to 300 monomials is multiplied out.
    Names are cut to 40 characters, and long numbers to six digits.

    Args:
        solution: A solution of any status. That of `rational` is explained in fractions. A
            `HardSVM` or a `SoftSVM` is solved first, and if its classes are not separable, the
            witness is explained. So is the witness of a `NotSeparableError`.
        convention: "mean" is this package's λ‖w‖² + mean loss, or ‖w‖² for a hard margin.
            "textbook" is ½‖w‖² + CΣξ, or ½‖w‖². The model is the same, but the objective and the
            multipliers are on different scales.
        max_rows: The most rows of a table or a list of constraints. None shows all.
        max_terms: The most terms of a sum, or entries of a vector. None shows all.

    Raises:
        InputError: An argument is invalid. A problem may also raise what `solve` does.
    """
    convention = checked_convention(convention)
    rows = sys.maxsize if max_rows is None else checks.count("max_rows", max_rows, least=2)
    terms = sys.maxsize if max_terms is None else checks.count("max_terms", max_terms, least=2)
    with using_threads():
        return rendered(blocks_of(solution, convention, rows, terms))


def blocks_of(solution: object, convention: Convention, rows: int, terms: int) -> list[Block]:
    """The document that `explain` renders."""
    if isinstance(solution, NotSeparableError):
        return _witness_sections(solution, rows, None)
    if isinstance(solution, Problem):
        s = Statement(solution, convention, rows, terms)
        try:
            solution = solve(solution)
        except NotSeparableError as error:
            witness = _witness_sections(on_few_rows(s.form, error), rows, s)
            return [*_problem_section(s), *_program_section(s), *witness]
    if not isinstance(solution, Solution | RationalSolution):
        raise InputError(
            "explain takes a HardSVM, a SoftSVM, their solution or a NotSeparableError, not "
            f"{type(solution).__name__}. An estimator keeps its solutions in solutions_."
        )
    exact = solution._data if isinstance(solution, RationalSolution) else None
    s = Statement(solution.problem, convention, rows, terms, exact)
    found = Findings(s, solution)
    return [
        *_problem_section(s),
        *_program_section(s),
        *(_hinge_section(s) + floors_table(s, found) if s.has_slack else ()),
        *_lagrangian_section(s),
        *_dual_section(s),
        *derivation_section(s, found),
        *solution_section(s, found),
        *conditions_section(s, found),
        *points_section(s, found),
        *prices_section(s, found),
    ]


def _problem_section(s: Statement) -> list[Block]:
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
    facts += [] if s.ridge else [("penalty", _penalty(s))]
    facts += [] if form.hard else [("constants", _constants(s))]
    blocks = [
        heading("The problem"),
        paragraph(text),
        table("rlr", ("$y$", "label", "rows"), classes),
    ]
    return [*blocks, table("ll", (), facts)] if facts else blocks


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


def _objective(s: Statement, parts: Notation) -> str:
    if s.form.hard:
        return parts.penalty
    terms = parts.losses(lambda row: f"ξ{row.i}" if s.has_slack else f"ℓ(z{row.i})", factored=True)
    return added(parts.penalty, *terms)


def _program_section(s: Statement) -> list[Block]:
    """State the primal program."""

    def program(parts: Notation) -> Lines:
        def demand(row: Row) -> str:
            return (
                f"= z{row.i}"
                if s.curved
                else f"≥ {added(parts.target, f'−ξ{row.i}' * s.has_slack)}"
            )

        constraints = parts.rows(lambda row: f"{row.margin} {demand(row)}", s.max_rows)
        constraints += ["ξᵢ ≥ 0"] * s.has_slack
        constraints += parts.constraints(lambda own: f"{own.left} {own.relation} {own.right}")
        constraints += ["(w, b) ∈ F"] * s.own_set
        return [("minimise", _objective(s, parts)), *listed("subject to", constraints)]

    text = "Each row gives one constraint."
    if s.has_slack:
        text += f" Its slack $ξᵢ$ is how far its margin may fall short of ${s.target}$."
    elif s.curved:
        text += " It names the margin $zᵢ$, so that the row has a multiplier."
    elif s.ridge:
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
    both = both_ways(s, program, "" if s.form.linear else by_kernel)
    return [heading("The program"), paragraph(text), *both]


def _hinge_section(s: Statement) -> list[Block]:
    """Remove the slacks."""

    def program(parts: Notation) -> Lines:
        hinges = parts.losses(lambda row: f"max(0, {added(parts.target, row.negated)})")
        return listed("minimise", parts.lines([parts.penalty, *hinges]))

    text = (
        f"Fix the model. Then $ξᵢ$ is in only two constraints, $ξᵢ ≥ {s.shortfall}$ and $ξᵢ ≥ 0$, "
        "and a larger $ξᵢ$ never lowers the objective. So the best $ξᵢ$ is the larger of the two "
        f"floors, $max(0, {s.shortfall})$, which is the hinge. Put that in, and the slacks are "
        f"gone with their constraints{', though your own stay' if s.form.constraints else ''}:"
    )
    return [heading("From slack to hinge"), paragraph(text), *both_ways(s, program)]


def _lagrangian_section(s: Statement) -> list[Block]:
    """State the Lagrangian."""

    def lagrangian(parts: Notation) -> Lines:
        def of_row(row: Row) -> str:
            demand = f"−z{row.i}" if s.curved else f"−{parts.target}" if s.corner else ""
            margin = (
                f"−{parts.sum}{s.mu}{row.i}[{added(row.margin, demand, f'ξ{row.i}' * s.has_slack)}]"
            )
            return added(margin, f"−{parts.sum}β{row.i}ξ{row.i}" * s.has_slack)

        yours = parts.constraints(lambda own: f"{own.nu}[{added(own.left, own.negated_right)}]")
        return listed("$L =$", parts.lines([_objective(s, parts), *parts.rows(of_row), *yours]))

    text = "Each constraint moves into the objective, times a multiplier: "
    text += f"${s.mu}ᵢ$, of either sign," if s.curved else f"${s.mu}ᵢ ≥ 0$"
    text += " for the margin of row $i$" + "; $βᵢ ≥ 0$ for $ξᵢ ≥ 0$" * s.has_slack
    if s.affine:
        text += "; $νₖ ≥ 0$ for your constraint $k$"
        text += ", or of either sign for an equality" * bool(s.affine.equality.any())
    text += ". The set $F$ stays as a constraint." if s.own_set else "."
    if s.scale.textbook:
        text += " Many books write $αᵢ$ for $aᵢ$. Here, as in LIBSVM, $αᵢ = yᵢaᵢ$ has a sign."
    return [heading("The Lagrangian"), paragraph(text), *both_ways(s, lagrangian)]


def _dual_section(s: Statement) -> list[Block]:
    """Derive the dual, and state it."""

    def dual(parts: Notation) -> Lines:
        gain = f"−Σᵢ cᵢℓ*(−{s.mu}ᵢ/cᵢ)" if s.curved else parts.gain
        term, limit = _least_in_w(s, parts)
        constraints = [*_boxes(s, parts), "" if s.affine.equality.all() else "νₖ ≥ 0", limit]
        constraints += [f"{parts.balance} = 0"] * (s.form.intercept and not s.own_set)
        return [
            ("maximise", added(gain, term, parts.price)),
            *listed("subject to", constraints),
            *listed("where", parts.meanings()),
        ]

    text = (
        "For fixed multipliers, the least value of $L$ is a lower bound on the optimum. That is "
        "weak duality, and the dual looks for the best such bound."
    )
    if s.own_set:
        text += " Over your set $F$, the least value in $w$ and $b$ has no general formula."
    else:
        text += f" In $w$, it is least where ${s.stationarity}$."
        if not (s.ridge or s.unpenalised):
            text += " Here $∂Ω(w)$ is the set of subgradients, or slopes, of $Ω$ at $w$."
        text += " The conjugate $Ω*(v)$ is the supremum of $v·w − Ω(w)$." * s.own_penalty
        text += f" In $b$, it is bounded below only if ${s.balance} = 0$." * s.form.intercept
    if s.has_slack:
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
    return [heading("The dual"), paragraph(text), *both_ways(s, dual)]


def _boxes(s: Statement, parts: Notation) -> list[str]:
    """The bounds on the rows' multipliers. With weights, each row has its own."""
    if s.curved:
        weightless = np.flatnonzero(s.costs == 0).tolist()
        zeros = shortened(weightless, lambda i: f"{indexed(s.mu, i)} = 0", s.max_terms)
        return [s.multiplier_range(), *zeros]
    if s.weights is None:
        return parts.rows(lambda row: s.multiplier_range(row.cost))[:1]
    return parts.rows(lambda row: s.multiplier_range(row.cost, row.i))


def _least_in_w(s: Statement, parts: Notation) -> tuple[str, str]:
    """What minimising L over w adds to the dual's objective, and to its constraints."""
    penalty, lam = s.form.penalty, parts.strength(1)
    if s.own_set:
        inner = added(s.penalty, "−v·w", f"−b {s.balance}" * s.form.intercept)
        return f"min[{inner} : (w, b) ∈ F]", ""
    if s.own_penalty:
        return "−Ω*(v)" if lam == "1" else f"−{lam} Ω*(v/{lam})", ""
    if s.ridge:
        return parts.less("‖v‖²", 4), ""
    if not penalty.l2:
        return "", "v = 0" if s.unpenalised else f"|vⱼ| ≤ {lam}"
    return parts.less(f"Σⱼ max(0, |vⱼ| − {parts.strength(penalty.l1)})²", 2 * penalty.l2), ""


def _witness_sections(error: NotSeparableError, max_rows: int, s: Statement | None) -> list[Block]:
    """Show the witness and why it is a proof. Without a statement, the data are unknown."""
    u, used = error.witness, np.flatnonzero(error.witness)
    intercept = bool(u.sum() > 1.5)  # It then sums to 1 in each of the two classes.
    phi = s.phi if s else "φ(xᵢ)"
    rows = used[representatives(s.form.y[used] if s else 0 * used, u[used], max_rows)].tolist()
    columns = row_columns(s, rows) if s else {"row": list(map(str, rows))}
    lead = (
        f"No model has $yᵢ(w·{phi}{' + b' * intercept}) ≥ 1$ for every row: the classes are not "
        "separable. The witness is a weight $uᵢ ≥ 0$ for each row, with a sum of 1"
        f"{' within each class' * intercept}. It uses {counted(len(used), 'row')}, and gives any "
        "others a weight of 0."
    )
    lead += f" The table has {len(rows)} of the heaviest." * (len(rows) < len(used))
    lead += "" if s else " Explain the problem itself to see its numbers."
    meaning = f"These weights give $Σᵢ uᵢyᵢ{phi} = 0$. That is, " + (
        "the weighted mean of one class equals that of the other. This point lies in both classes' "
        "convex hulls, so a separating hyperplane would have it on both sides."
        if intercept
        else f"the origin lies in the convex hull of the $yᵢ{phi}$, so they cannot all be on the "
        "positive side of a hyperplane through it."
    )
    if s and s.form.linear and intercept:
        side, X = np.where(s.form.y > 0, u, 0.0), s.form.X
        point = compensated.combine_rows(s.form.centre, (X, side))
        entries = list(map(tidy, point, np.minimum(side @ abs(X), 1.0)))
        meaning += f" Here that point is $x = {vector(entries, s.max_terms)}$."
    combined = f"w·Σᵢ uᵢyᵢ{phi}{' + b Σᵢ uᵢyᵢ' * intercept} ≥ Σᵢ uᵢ"
    rounding = (
        "In floating point the sum is 0 only to rounding, so what is proven is that no geometric "
        f"margin exceeds about ${residual(error.margin_bound)}$. "
    )
    return [
        heading("The witness"),
        paragraph(lead),
        from_columns(columns | {"weight $u$": cells(u[rows])}),
        paragraph(meaning),
        heading("Why it is a proof"),
        paragraph("Multiply the constraint of each row by its weight, and add them up:"),
        formulas([("", combined), ("that is", f"0 ≥ {1 + intercept}")]),
        paragraph(
            "That is false for every model. This is Farkas' lemma: linear constraints have no "
            "solution exactly when such a combination of them exists. In the dual, multipliers "
            "proportional to $u$ can grow for ever, and the lower bound grows with them."
        ),
        paragraph(
            f"{rounding if error.margin_bound > 0 else ''}A soft margin always has a solution. A "
            "richer kernel may separate the classes, unless one point has both labels."
        ),
    ]
