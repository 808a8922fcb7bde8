"""A problem and its solution, worked through as a lesson would."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from convexsvm.api import solve
from convexsvm.common import checks
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.convention import Convention, checked_convention
from convexsvm.problem.svm import Problem
from convexsvm.rescue.infeasibility import on_few_rows
from convexsvm.solution.result import Solution
from convexsvm.teaching.exact.rational import RationalSolution, data_of
from convexsvm.teaching.explanation import section_optimum as optimum
from convexsvm.teaching.explanation import section_program as program
from convexsvm.teaching.explanation.document import Block, as_html, as_latex, as_text
from convexsvm.teaching.explanation.section_derivation import derivation_section
from convexsvm.teaching.explanation.section_witness import witness_sections
from convexsvm.teaching.explanation.statement import Findings, Statement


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
    exact = data_of(solution) if isinstance(solution, RationalSolution) else None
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
