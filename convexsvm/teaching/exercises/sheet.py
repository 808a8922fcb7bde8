"""A class's exercises: setting them, wording the sheet and its key, and saving them."""

from __future__ import annotations

import itertools
import json
import secrets
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from convexsvm.common import checks
from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.models.archive import PathLike, as_path
from convexsvm.teaching.exact import as_fraction
from convexsvm.teaching.exercises.generation import (
    ASKED,
    SVM,
    Exercise,
    at_random,
    harmless_slips,
    numbers_of,
    on_own_points,
    posed,
)
from convexsvm.teaching.explanation.document import (
    Block,
    Formulas,
    Heading,
    PageBreak,
    Paragraph,
    Table,
    added,
    from_columns,
    number,
    shortened,
    vector,
)
from convexsvm.teaching.explanation.explain import Explanation, blocks_of, rendered
from convexsvm.teaching.handouts import OR_OVERWRITE, write_files
from convexsvm.teaching.rational import rational

_MOST_EXERCISES = 1000  # There are only a few thousand small problems of some kinds.
_RECORD = "exercises.json"
_LARGEST_RECORD = 5_000_000  # Bytes: several times what the most exercises take.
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

Questions = dict[int, tuple[str, SVM]]
"""The kind and the problem of each exercise, by its number."""


class Exercises(Sequence[Exercise]):
    """What `exercises` returns: a sequence of `Exercise`, with its sheet and key."""

    def __init__(self, each: Sequence[Exercise], seed: int | None = None) -> None:
        self._each = tuple(each)
        self._seed = seed  # A slice has none, since its key would give away all the others.

    def __len__(self) -> int:
        return len(self._each)

    @overload
    def __getitem__(self, index: int) -> Exercise: ...
    @overload
    def __getitem__(self, index: slice) -> Exercises: ...
    def __getitem__(self, index: int | slice) -> Exercise | Exercises:
        return Exercises(self._each[index]) if isinstance(index, slice) else self._each[index]

    def __repr__(self) -> str:
        kinds = dict.fromkeys(each.kind for each in self)
        return f"<{counted(len(self), 'exercise')}: {', '.join(kinds)}>"

    @cached_property
    def questions(self) -> Explanation:
        """The question sheet, with a page for each exercise, as `.text`, `.latex` and `.html`."""
        return rendered(_question_sheet(self))

    @cached_property
    def key(self) -> Explanation:
        """The seed, the answers, and each exercise worked through, in the same three formats."""
        return rendered(_worked_key(self, self._seed))

    def save(self, folder: PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write the sheet, the key, a blank table of answers, and the record that `mark` reads.

        Returns:
            The files.

        Raises:
            InputError: One of them exists and differs, and `overwrite` is not set. Nothing is then
                written.
        """
        asked = dict.fromkeys(name for each in self for name in ASKED[each.kind])
        blank = [["student", "exercise", *asked]]
        blank += [["", str(each.number), *[""] * len(asked)] for each in self]
        files = {}
        for name, document in ("questions", self.questions), ("key", self.key):
            files[f"{name}.tex"] = document.latex
            files[f"{name}.html"] = (
                f'<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
                f"<title>{name.title()}</title>\n{document.html}\n</html>\n"
            )
        files["answers.csv"] = "".join(",".join(row) + "\n" for row in blank)
        records = ",\n".join(json.dumps(_record_of(each)) for each in self)
        files[_RECORD] = f"[\n{records}\n]\n"
        overwrite = checks.flag("overwrite", overwrite)
        return write_files(folder, files, overwrite=overwrite, remedy=OR_OVERWRITE)


def exercises(
    count: int,
    seed: int | None = None,
    *,
    kind: str | Sequence[str] | None = None,
    points: SVM | Sequence[SVM] | None = None,
) -> Exercises:
    """Set pencil-and-paper problems, no two of which have the same points.

    Each has four or five points at whole or half numbers, and just one answer, in small fractions.
    Every typical slip changes that answer, and costs the same on all exercises of one kind.

    Args:
        count: How many, up to 1,000. A larger count keeps the earlier ones.
        seed: A whole number. Anyone who knows it can print the key. The default is a fresh one,
            which the key records.
        kind: "soft", which is the default, "hard", "kernel" or "inseparable", or a list of them to
            take in turn.
        points: In place of a kind, your own `HardSVM` or `SoftSVM`, or a list of them to take in
            turn. Each is set as it is, and after that as shifted and mirrored copies.

    Warns:
        UserWarning: On some of your own points, a typical slip changes no answer.
    """
    if checks.count("count", count) > _MOST_EXERCISES:
        raise InputError(f"count must be at most {_MOST_EXERCISES:,}, not {count:,}.")
    seed = secrets.randbits(63) if seed is None else checks.count("seed", seed, least=0)
    generator = np.random.default_rng(seed)
    taken: set[Any] = set()
    if points is None:
        kinds = _as_list("soft" if kind is None else kind)
        if not kinds or not all(isinstance(each, str) and each in ASKED for each in kinds):
            raise InputError(f"kind must be one or more of {', '.join(ASKED)}, not {kind!r}.")
        sources = [at_random(each, generator, taken) for each in kinds]
    elif kind is not None or not _as_list(points):
        raise InputError("Give either kind or points, which must hold at least one problem.")
    else:
        sources = [on_own_points(each, generator, taken) for each in _as_list(points)]
    turns = zip(range(1, count + 1), itertools.cycle(sources))
    sheet = Exercises([replace(next(source), number=at) for at, source in turns], seed)
    if points is not None:
        _warn_of_harmless_slips(sheet)
    return sheet


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _warn_of_harmless_slips(sheet: Exercises) -> None:
    numbers = defaultdict(list)
    for exercise in sheet:
        for words in harmless_slips(exercise):
            numbers[words].append(exercise.number)
    for words, each in numbers.items():
        some = ", ".join(shortened(each, str, 10))
        where = "every exercise" if len(each) == len(sheet) else f"exercise {some}"
        warnings.warn(f"On {where}, a student gets full marks even if {words}.", stacklevel=3)


def _record_of(exercise: Exercise) -> dict[str, Any]:
    """The problem without its answers. A seed would not do, since a later version may differ."""
    numbers = {
        name: None if value is None else np.array(value, object).astype(str).tolist()
        for name, value in numbers_of(exercise.problem).items()
    }
    return {"number": exercise.number, "kind": exercise.kind} | numbers


def _read_numbers(written: Any) -> Any:
    """A record's numbers, which may be text such as "5/6", as Fractions."""
    if isinstance(written, list):
        return list(map(_read_numbers, written))
    return None if written is None else Fraction(str(written))


def record_in(folder: PathLike) -> Path:
    """The file that holds the problems of saved exercises."""
    return as_path(folder) / _RECORD


def questions_of(sheet: Exercises | PathLike) -> Questions:
    """The problems of some exercises, or of the folder that they were saved in."""
    if isinstance(sheet, Exercises):
        return {each.number: (each.kind, each.problem) for each in sheet}
    file = record_in(sheet)
    if not file.is_file():
        raise InputError(f"There is no {str(file)!r}. Give the folder that holds the exercises.")
    questions = {}
    try:
        if file.stat().st_size > _LARGEST_RECORD:
            raise ValueError("it is too large")
        for each in json.loads(file.read_bytes()):
            if each["kind"] not in ASKED:
                raise ValueError("a kind is unknown")
            X, C, coef0 = (_read_numbers(each[name]) for name in ("X", "C", "coef0"))
            problem = posed(X, list(map(int, each["y"])), C, coef0)
            questions[checks.count("number", each["number"])] = each["kind"], problem
    except (ValueError, KeyError, TypeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{str(file)!r} is not a record of exercises: {error}") from None
    return questions


def _question_sheet(exercises: Sequence[Exercise]) -> list[Block]:
    """A page for each exercise, which can be handed out alone."""
    blocks: list[Block] = []
    for exercise in exercises:
        wanted = [(name, _MEANINGS[name]) for name in ASKED[exercise.kind]]
        blocks += [PageBreak(), *_question(exercise)]
        blocks += [Table("ll", ("answer", "meaning"), wanted), Paragraph(_HOW_TO_ANSWER)]
    return blocks[1:]


def _worked_key(exercises: Sequence[Exercise], seed: int | None) -> list[Block]:
    """A list of all the answers, and then each exercise with its working."""
    rows = [(f"{each.number}, {each.kind}", ",  ".join(_answers(each))) for each in exercises]
    blocks: list[Block] = [Heading("Answers"), Formulas(rows)]
    if seed is not None:
        blocks.insert(1, Paragraph(f"The seed is {seed}. Whoever knows it can print this key."))
    for exercise in exercises:
        answers = Paragraph(f"The answers: ${'$; $'.join(_answers(exercise))}$.")
        problem = exercise.problem
        solved = problem if exercise.kind == "inseparable" else rational(problem)
        working = blocks_of(solved, "textbook", rows=_ALL, terms=_ALL)
        blocks += [PageBreak(), *_question(exercise), answers, *working]
    return blocks


def _answers(exercise: Exercise) -> list[str]:
    symbols = {"alpha": "a", "slack": "ξ", "witness": "u"}
    return [
        f"{symbols.get(name, name)} = {_written(answer)}"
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
