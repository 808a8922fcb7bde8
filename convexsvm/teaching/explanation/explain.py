"""A problem worked through as a lesson would: to its solution, or to a witness that it has none."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convexsvm.api import solve
from convexsvm.common import checks
from convexsvm.common.display import counted
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics import compensated
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.svm import Problem
from convexsvm.programs.catalogue import Convention, checked_convention
from convexsvm.rescue.infeasibility import on_few_rows
from convexsvm.teaching.explanation import section_optimum as optimum
from convexsvm.teaching.explanation import section_program as program
from convexsvm.teaching.explanation.document import (
    Block,
    Formulas,
    Heading,
    Paragraph,
    as_html,
    as_latex,
    as_text,
    from_columns,
    residual,
    tidy,
    vector,
)
from convexsvm.teaching.explanation.section_derivation import derivation_section
from convexsvm.teaching.explanation.section_optimum import cells, representatives, row_columns
from convexsvm.teaching.explanation.statement import Findings, Statement
from convexsvm.teaching.rational import RationalSolution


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


@dataclass(frozen=True, repr=False)
class Explanation:
    """One explanation in three formats. It prints as text, and shows as HTML in a notebook.

    Attributes:
        text: Plain text, with Unicode mathematics.
        latex: A whole LaTeX document, for pdflatex.
        html: A fragment of HTML that needs no scripts or style sheets.
    """

    text: str
    latex: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def explain(
    solution: Solution | RationalSolution | Problem | NotSeparableError,
    *,
    convention: Convention = "mean",
    max_rows: int | None = 20,
    max_terms: int | None = 10,
) -> Explanation:
    """Work from the program, by way of its hinge form and its dual, to the answer and its check.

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
        return witness_sections(solution, rows, None)
    if isinstance(solution, Problem):
        s = Statement(solution, convention, rows, terms)
        try:
            solution = solve(solution)
        except NotSeparableError as error:
            witness = witness_sections(on_few_rows(s.form, error), rows, s)
            return [*program.problem_section(s), *program.program_section(s), *witness]
    if not isinstance(solution, Solution | RationalSolution):
        raise InputError(
            "explain takes a HardSVM, a SoftSVM, their solution or a NotSeparableError, not "
            f"{type(solution).__name__}. An estimator keeps its solutions in solutions_."
        )
    exact = solution._data if isinstance(solution, RationalSolution) else None
    s = Statement(solution.problem, convention, rows, terms, exact)
    found = Findings(s, solution)
    return [
        *program.problem_section(s),
        *program.program_section(s),
        *(program.hinge_section(s) + optimum.floors_table(s, found) if s.ramp else ()),
        *program.lagrangian_section(s),
        *program.dual_section(s),
        *derivation_section(s, found),
        *optimum.solution_section(s, found),
        *optimum.conditions_section(s, found),
        *optimum.points_section(s, found),
        *optimum.prices_section(s, found),
    ]


def rendered(blocks: Sequence[Block]) -> Explanation:
    """A document in all three formats."""
    return Explanation(as_text(blocks), as_latex(blocks), as_html(blocks))
