"""A problem and its solution, worked through as a lesson would."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from convexsvm.analysis.small_witness import on_few_rows
from convexsvm.api import solve
from convexsvm.common import checks
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.convention import Convention, checked_convention
from convexsvm.problem.svm import Problem
from convexsvm.solution.result import Solution
from convexsvm.teaching.exact.rational import RationalSolution, data_of
from convexsvm.teaching.explanation import findings
from convexsvm.teaching.explanation import section_optimum as explain_optimum
from convexsvm.teaching.explanation import section_points as explain_points
from convexsvm.teaching.explanation import section_program as explain_program
from convexsvm.teaching.explanation.document import Block, as_html, as_text
from convexsvm.teaching.explanation.latex import as_latex
from convexsvm.teaching.explanation.section_derivation import derivation_section
from convexsvm.teaching.explanation.section_dual import dual_section
from convexsvm.teaching.explanation.section_hinge import hinge_section
from convexsvm.teaching.explanation.section_problem import problem_section
from convexsvm.teaching.explanation.section_witness import bare_witness_document, witness_document
from convexsvm.teaching.explanation.statement import Statement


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
    options = convention, rows, terms
    if isinstance(solution, NotSeparableError):
        return bare_witness_document(solution, rows)
    if isinstance(solution, Problem):
        statement = Statement(solution, *options)
        try:
            solution = solve(solution)
        except NotSeparableError as error:
            short = on_few_rows(statement.form, error)
            return witness_document(statement, short)
    if isinstance(solution, Solution):
        statement = Statement(solution.problem, *options)
        return _document(statement, findings.from_floats(statement, solution))
    if isinstance(solution, RationalSolution):
        statement = Statement(solution.problem, *options, data_of(solution))
        return _document(statement, findings.from_fractions(statement, solution))
    raise InputError(
        "explain takes a HardSVM, a SoftSVM, their solution or a NotSeparableError, not "
        f"{type(solution).__name__}. An estimator keeps its solutions in solutions_."
    )


def _document(statement: Statement, found: findings.Findings) -> list[Block]:
    rows = explain_points.rows_to_show(statement, found, statement.max_rows)
    return [
        *problem_section(statement),
        *explain_program.program_section(statement, rows),
        *hinge_section(statement, found),
        *explain_program.lagrangian_section(statement),
        *dual_section(statement),
        *derivation_section(statement, found),
        *explain_optimum.solution_section(statement, found),
        *explain_optimum.conditions_section(statement, found),
        *explain_points.points_section(statement, found, rows),
        *explain_points.prices_section(statement, found),
    ]


def rendered(blocks: Sequence[Block]) -> Explanation:
    """A document in all three formats."""
    return Explanation(as_text(blocks), as_latex(blocks), as_html(blocks))
