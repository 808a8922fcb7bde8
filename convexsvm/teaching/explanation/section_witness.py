"""The explanation of data that no hyperplane separates."""

import numpy as np

from convexsvm.common.display import counted
from convexsvm.errors import NotSeparableError
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Mask
from convexsvm.teaching.explanation.document import (
    Block,
    Formulas,
    Heading,
    Paragraph,
    from_columns,
)
from convexsvm.teaching.explanation.numerals import number, residual, tidy, vector
from convexsvm.teaching.explanation.section_points import representatives, row_columns
from convexsvm.teaching.explanation.section_problem import problem_section
from convexsvm.teaching.explanation.section_program import program_section
from convexsvm.teaching.explanation.statement import Statement


def witness_document(s: Statement, error: NotSeparableError) -> list[Block]:
    """Explain a hard margin that has no solution, with the witness that proves it."""
    u = error.witness
    n = s.form.n
    rows = _heaviest(error, s.form.y > 0, s.max_rows)
    blocks = [*problem_section(s), *program_section(s, rows if n > s.max_rows else [*range(n)])]
    blocks += _witness(error, row_columns(s, rows), rows, s.form.intercept)
    blocks += _meaning(s.phi, s.form.intercept)
    if s.form.linear and s.form.intercept:
        side = np.where(s.form.y > 0, u, 0.0)
        X = s.form.X
        point = compensated.combine_rows(s.form.centre, (X, side))
        entries = list(map(tidy, point, np.minimum(side @ abs(X), 1.0)))
        blocks.append(Paragraph(f"Here that point is $x = {vector(entries, s.max_terms)}$."))
    return blocks + _proof(error, s.phi, s.form.intercept)


def bare_witness_document(error: NotSeparableError, max_rows: int) -> list[Block]:
    """What can be said with no data. The weights' total shows whether there was an intercept."""
    intercept = bool(error.witness.sum() > 1.5)
    rows = _heaviest(error, np.zeros(len(error.witness), bool), max_rows)
    lead = (
        f"A hard margin asks that $yᵢ(w·φ(xᵢ){' + b' if intercept else ''}) ≥ 1$ "
        "for every row, where "
        "$φ(x) = x$ for the linear kernel. Explain the problem itself to see its numbers."
    )
    return [
        Heading("The program"),
        Paragraph(lead),
        *_witness(error, {"row": list(map(str, rows))}, rows, intercept),
        *_meaning("φ(xᵢ)", intercept),
        *_proof(error, "φ(xᵢ)", intercept),
    ]


def _heaviest(error: NotSeparableError, classes: Mask, most: int) -> list[int]:
    used = np.flatnonzero(error.witness)
    chosen = representatives(classes[used].astype(np.intp), error.witness[used], most)
    return [int(used[at]) for at in chosen]


def _witness(
    error: NotSeparableError, columns: dict[str, list[str]], rows: list[int], intercept: bool
) -> list[Block]:
    used = int(np.count_nonzero(error.witness))
    columns = columns | {"weight $u$": [f"${number(error.witness[i])}$" for i in rows]}
    text = (
        "No model meets all these constraints: the classes are not separable. The witness is a "
        f"weight $uᵢ ≥ 0$ for each row, with a sum of 1"
        f"{' within each class' if intercept else ''}. It "
        f"uses {counted(used, 'row')}, and gives any others a weight of 0."
    )
    if len(rows) < used:
        text += f" The table has {len(rows)} of the heaviest."
    return [Heading("The witness"), Paragraph(text), from_columns(columns)]


def _meaning(phi: str, intercept: bool) -> list[Block]:
    meaning = (
        "the weighted mean of one class equals that of the other. This point lies in both classes' "
        "convex hulls, so a separating hyperplane would have it on both sides"
        if intercept
        else f"the origin lies in the convex hull of the $yᵢ{phi}$, so they cannot all be on the "
        "positive side of a hyperplane through it"
    )
    return [Paragraph(f"These weights give $Σᵢ uᵢyᵢ{phi} = 0$. That is, {meaning}.")]


def _proof(error: NotSeparableError, phi: str, intercept: bool) -> list[Block]:
    total = 1 + intercept
    combined = f"w·Σᵢ uᵢyᵢ{phi}{' + b Σᵢ uᵢyᵢ' if intercept else ''} ≥ Σᵢ uᵢ"
    rounding = (
        "In floating point the sum is 0 only to rounding, so what is proven is that no geometric "
        f"margin exceeds about ${residual(error.margin_bound)}$. "
    )
    remedy = (
        "A soft margin always has a solution. A richer kernel may separate the classes, unless one "
        "point has both labels."
    )
    return [
        Heading("Why it is a proof"),
        Paragraph("Multiply the constraint of each row by its weight, and add them up:"),
        Formulas([("", combined), ("that is", f"0 ≥ {total}")]),
        Paragraph(
            "That is false for every model. This is Farkas' lemma: linear constraints have no "
            "solution exactly when such a combination of them exists. In the dual, multipliers "
            "proportional to $u$ can grow for ever, and the lower bound grows with them."
        ),
        Paragraph(rounding + remedy if error.margin_bound > 0 else remedy),
    ]
