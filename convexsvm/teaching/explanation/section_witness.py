"""The explanation of data that no hyperplane separates."""

import numpy as np

from convexsvm.common.display import counted
from convexsvm.errors import NotSeparableError
from convexsvm.numerics import compensated
from convexsvm.teaching.explanation.document import (
    Block,
    Formulas,
    Heading,
    Paragraph,
    from_columns,
)
from convexsvm.teaching.explanation.numerals import residual, tidy, vector
from convexsvm.teaching.explanation.section_optimum import cells, representatives, row_columns
from convexsvm.teaching.explanation.statement import Statement


def witness_sections(error: NotSeparableError, max_rows: int, s: Statement | None) -> list[Block]:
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
        Heading("The witness"),
        Paragraph(lead),
        from_columns(columns | {"weight $u$": cells(u[rows])}),
        Paragraph(meaning),
        Heading("Why it is a proof"),
        Paragraph("Multiply the constraint of each row by its weight, and add them up:"),
        Formulas([("", combined), ("that is", f"0 ≥ {1 + intercept}")]),
        Paragraph(
            "That is false for every model. This is Farkas' lemma: linear constraints have no "
            "solution exactly when such a combination of them exists. In the dual, multipliers "
            "proportional to $u$ can grow for ever, and the lower bound grows with them."
        ),
        Paragraph(
            f"{rounding if error.margin_bound > 0 else ''}A soft margin always has a solution. A "
            "richer kernel may separate the classes, unless one point has both labels."
        ),
    ]
