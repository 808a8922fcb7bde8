"""The section that takes the slack program to the hinge form."""

import numpy as np

from convexsvm.teaching.explanation.document import (
    Block,
    Formulas,
    Heading,
    Paragraph,
    from_columns,
    listed,
)
from convexsvm.teaching.explanation.findings import Findings
from convexsvm.teaching.explanation.numerals import added, number, shortened, tidy, times
from convexsvm.teaching.explanation.section_points import rows_to_show
from convexsvm.teaching.explanation.section_program import losses, numeric_penalty, scores
from convexsvm.teaching.explanation.statement import Statement


def hinge_section(s: Statement, found: Findings) -> list[Block]:
    """Remove the slacks, in symbols and in the data's numbers. Only a ramp has any."""
    if not s.ramp:
        return []
    shortfall = added(s.target if s.corner else "", "−mᵢ")
    text = (
        f"Fix the model. Then $ξᵢ$ is in only two constraints, $ξᵢ ≥ {shortfall}$ and $ξᵢ ≥ 0$, "
        "and a larger $ξᵢ$ never lowers the objective. So the best $ξᵢ$ is the larger of the two "
        f"floors, $max(0, {shortfall})$, which is the hinge. Put that in, and the slacks are gone "
        "with their constraints" + (", though your own stay:" if s.form.constraints else ":")
    )

    def hinge(row: int) -> str:
        score = scores(s, [row])[0]
        less_margin = score[1:] if score[0] == "−" else f"−{score[1:]}"
        floor = added(number(s.corner) if s.corner else "", less_margin)
        return f"+ {times(s.costs[row], f'max(0, {floor})')}"

    terms = [numeric_penalty(s), *shortened(np.flatnonzero(s.costs).tolist(), hinge, s.max_terms)]

    return [
        Heading("From slack to hinge"),
        Paragraph(text),
        Formulas([("minimise", added(s.penalty, losses(s, f"max(0, {shortfall})")))]),
        Paragraph("With this data's numbers:"),
        Formulas(listed("minimise", terms if terms[0] else [terms[1][2:], *terms[2:]])),
        Paragraph("The two forms therefore have one optimum. At the model found below:"),
        _floors(s, found, shortfall),
    ]


def _floors(s: Statement, found: Findings, shortfall: str) -> Block:
    """For some rows of each role, which of the two floors the slack rests on."""
    rows = rows_to_show(s, found, min(s.max_rows, s.max_terms))

    def tight(row: int) -> str:
        if found.on_margin[row]:
            return "both"
        return f"$ξᵢ ≥ {shortfall}$" if found.margins[row] < s.corner else "$ξᵢ ≥ 0$"

    columns = {"row": list(map(str, rows))}
    for name, values in [
        ("$mᵢ$", found.margins),
        (f"${shortfall}$", s.corner - found.margins),
        ("least $ξᵢ$", found.slack),
    ]:
        columns[name] = [f"${number(tidy(value, s.corner or 1))}$" for value in values[rows]]
    return from_columns(columns | {"tight": list(map(tight, rows))}, last="l")
