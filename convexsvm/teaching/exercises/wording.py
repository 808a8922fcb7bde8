"""The wording of a question sheet and of its key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexsvm.problem.kernels.functions import Polynomial
from convexsvm.problem.svm import SoftSVM
from convexsvm.teaching.exact.data import as_fraction
from convexsvm.teaching.exact.rational import rational
from convexsvm.teaching.exercises.generation import ASKED, Exercise
from convexsvm.teaching.explanation.document import (
    Block,
    Formulas,
    Heading,
    PageBreak,
    Paragraph,
    Table,
    from_columns,
)
from convexsvm.teaching.explanation.explain import blocks_of
from convexsvm.teaching.explanation.numerals import number, vector

_ALL = 100  # More rows or terms than any exercise has.
_MEANINGS = {
    "w": "the weights $w$",
    "b": "the intercept $b$",
    "alpha": "the multiplier $aᵢ ≥ 0$ of each row's margin constraint, in the table's order",
    "slack": "each row's slack $ξᵢ$, in the table's order",
    "witness": "each row's weight $uᵢ$, in the table's order",
}
_HOW_TO_ANSWER = (
    "Hand in the exercise's number with your answers. Write each answer in square brackets, as in "
    "[2/3] or [1/2, 0, -1], so that no spreadsheet takes it for a date. Use fractions, or decimals "
    "with at least three significant digits."
)


def question_sheet(exercises: Sequence[Exercise]) -> list[Block]:
    """A page for each exercise, which can be handed out alone."""
    blocks: list[Block] = []
    for exercise in exercises:
        wanted = [(name, _MEANINGS[name]) for name in ASKED[exercise.kind]]
        blocks += [PageBreak(), *_question(exercise)]
        blocks += [Table("ll", ("answer", "meaning"), wanted), Paragraph(_HOW_TO_ANSWER)]
    return blocks[1:]


def worked_key(exercises: Sequence[Exercise], seed: int | None) -> list[Block]:
    """A table of all the answers, and then each exercise with its working."""
    rows = [(str(each.number), each.kind, "; ".join(_answers(each))) for each in exercises]
    blocks: list[Block] = [Heading("Answers"), Table("rll", ("exercise", "kind", "answers"), rows)]
    if seed is not None:
        blocks.insert(1, Paragraph(f"The seed is {seed}. Whoever knows it can print this key."))
    for exercise in exercises:
        answers = Paragraph(f"The answers: {'; '.join(_answers(exercise))}.")
        problem = exercise.problem
        solved = problem if exercise.kind == "inseparable" else rational(problem)
        working = blocks_of(solved, textbook=True, rows=_ALL, terms=_ALL)
        blocks += [PageBreak(), *_question(exercise), answers, *working]
    return blocks


def _answers(exercise: Exercise) -> list[str]:
    symbols = {"alpha": "a", "slack": "ξ", "witness": "u"}
    return [
        f"${symbols.get(name, name)} = {_written(answer)}$"
        for name, answer in exercise.answers.items()
    ]


def _written(values: Any) -> str:
    fractions = list(map(as_fraction, np.atleast_1d(np.array(values, object))))
    return vector(fractions, len(fractions))


def _question(exercise: Exercise) -> list[Block]:
    problem = exercise.problem
    points = {
        "row $i$": [str(row) for row in range(problem.n_samples)],
        "$xᵢ$": [f"${_written(row)}$" for row in problem.X],
        "$yᵢ$": ["$+1$" if sign > 0 else "$−1$" for sign in problem.signs],
    }
    return [Heading(f"Exercise {exercise.number}"), *_task(exercise), from_columns(points)]


def _task(exercise: Exercise) -> list[Block]:
    problem = exercise.problem
    if exercise.kind == "inseparable":
        return [
            Paragraph(
                "Prove that no line separates these two classes. Find weights $uᵢ ≥ 0$ that sum to "
                "1 within each class, and that give both classes the same weighted mean."
            )
        ]
    lead = "Find the separating line of the widest margin, and the multipliers of this program."
    program = [("minimise", "½‖w‖²"), ("subject to", "yᵢ(w·xᵢ + b) ≥ 1")]
    if isinstance(problem, SoftSVM):
        C = number(as_fraction(problem.C))
        lead = f"Solve this soft-margin program for $C = {C}$, and find its multipliers."
        program = [
            ("minimise", "½w² + C Σᵢ ξᵢ"),
            ("subject to", "yᵢ(wxᵢ + b) ≥ 1 − ξᵢ,  ξᵢ ≥ 0"),
        ]
    elif isinstance(problem.kernel, Polynomial):
        inner = "x·x′" + (f" + {number(problem.kernel.coef0)}" if problem.kernel.coef0 else "")
        lead = (
            f"No line separates these classes. Use the kernel $φ(x)·φ(x′) = ({inner})²$. Write "
            "down the kernel matrix, solve the dual of this program, and then find $b$."
        )
        program[1] = ("subject to", "yᵢ(w·φ(xᵢ) + b) ≥ 1")
    return [Paragraph(lead), Formulas(program)]
