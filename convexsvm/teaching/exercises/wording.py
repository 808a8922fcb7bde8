"""The wording of a question sheet and of its key."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.teaching.exact.data import as_fraction
from convexsvm.teaching.exact.rational import rational
from convexsvm.teaching.exercises.generation import ASKED, Exercise, numbers_of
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
from convexsvm.teaching.explanation.numerals import added, number, vector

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
    "with three significant digits."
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
        working = blocks_of(solved, "textbook", rows=_ALL, terms=_ALL)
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
    given = numbers_of(exercise.problem)
    points = {
        "row $i$": [str(row) for row in range(len(given["y"]))],
        "$xᵢ$": [f"${_written(row)}$" for row in given["X"]],
        "$yᵢ$": ["$+1$" if sign > 0 else "$−1$" for sign in given["y"]],
    }
    task = _task(exercise.kind, given["C"], given["coef0"])
    return [Heading(f"Exercise {exercise.number}"), *task, from_columns(points)]


def _task(kind: str, C: Fraction | None, coef0: Fraction | None) -> list[Block]:
    point = "xᵢ" if coef0 is None else "φ(xᵢ)"
    inner = added("x·x′", number(coef0) if coef0 else "")
    kernel = "" if coef0 is None else f"Use the kernel $φ(x)·φ(x′) = ({inner})²$. "
    if kind == "inseparable":
        lead = (
            f"{kernel}Prove that no hyperplane separates these classes. Find weights $uᵢ ≥ 0$ that "
            f"sum to 1 within each class, and give both the same weighted mean of the ${point}$."
        )
        return [Paragraph(lead)]
    objective, constraints = "½‖w‖²", f"yᵢ(w·{point} + b) ≥ 1"
    lead = "Find the boundary with the widest margin, and the multipliers of this program."
    if kind == "soft":
        lead = f"Solve this soft-margin program for $C = {number(C)}$, and find its multipliers."
        objective, constraints = f"{objective} + C Σᵢ ξᵢ", f"{constraints} − ξᵢ,  ξᵢ ≥ 0"
    elif kind == "kernel":
        lead = f"{kernel}Write down the kernel matrix, solve this program's dual, and find $b$."
    return [Paragraph(lead), Formulas([("minimise", objective), ("subject to", constraints)])]
