"""Marking a table of a class's answers."""

from __future__ import annotations

import os
import re
from collections import Counter
from functools import cache
from typing import Any

import pandas as pd

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.files.data import dialect
from convexsvm.files.data.cells import inert, tidy
from convexsvm.files.data.cells import number as read_number
from convexsvm.files.data.dialect import Record
from convexsvm.files.data.heading import name_key
from convexsvm.files.data.request import Request, printable, quoted
from convexsvm.files.data.source import Source, name_of
from convexsvm.files.formats.recognition import read_lines
from convexsvm.files.models.atomic import PathLike, as_path, replacing
from convexsvm.teaching.exercises.examiner import UNREADABLE, Examiner, checked_tol
from convexsvm.teaching.exercises.generation import ASKED
from convexsvm.teaching.exercises.questions import is_blank
from convexsvm.teaching.exercises.sheet import Exercises, Questions, questions_of
from convexsvm.teaching.handouts import OR_OVERWRITE, refuse_to_replace

_LARGEST_MB = 5
_RESULTS = ["exercise", "mark", "out_of", "feedback", "review"]
_ANSWERS = {name for names in ASKED.values() for name in names}
_SYMBOLS = {"α": "alpha", "ξ": "slack", "xi": "slack"}
_DATE = re.compile(
    r"\d+[-./]\d+([-./])\d+(?:[ T][\d:]+)?|\d+[-. ]+[^\W\d]{3,}\.?|[^\W\d]{3}[- ]\d+"
)


def mark(
    exercises: Exercises | PathLike,
    answers: Source,
    output: PathLike | None = None,
    *,
    tol: float = 5e-3,
    encoding: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Mark a class's answers to `exercises`, with one mark for each answer that is right.

    Args:
        exercises: What `exercises` returned, or the folder that it was saved in.
        answers: A CSV file or a workbook of up to 5 MB, by name or open. It has a column
            "exercise", and one for each answer that is asked for. Other columns are copied.
        output: Where to write the result as CSV, with no cell that a spreadsheet would run.
        tol: As in `check`. The default accepts three significant digits.
        encoding: That of the file, if it is not a Unicode one or Windows-1252.
        overwrite: Replace `output` even if it differs, as it does once you have corrected it.

    Returns:
        A row for each of the file's. After the copied columns come "exercise", "mark", "out_of",
        "feedback" for the student, and "review", which says why you should look at the row.

    Raises:
        InputError: A file cannot be read, a column is missing, or `output` is the answers' file
            or may not be replaced.
    """
    checked_tol(tol)
    overwrite = checks.flag("overwrite", overwrite)
    questions = questions_of(exercises)
    name = name_of(answers)
    if output is not None and _is_same_file(output, name):
        raise InputError(f"The output {name!r} holds the answers. Choose another name.")
    try:
        header, rows = _table(read_lines(answers, Request(max_mb=_LARGEST_MB, encoding=encoding)))
        marks = _marks(questions, header, rows, tol)
    except InputError as error:
        message = str(error).partition(" If there is memory")[0]  # This limit cannot be raised.
        raise InputError(f"{printable(name)}: {message}") from None
    if output is not None:
        # Without the byte-order mark, Excel garbles the feedback's symbols.
        content = as_csv(marks).encode("utf-8-sig", "backslashreplace")
        if not overwrite:
            refuse_to_replace(as_path(output), content, OR_OVERWRITE)
        with replacing(output) as file:
            file.write(content)
    return marks


def as_csv(marks: pd.DataFrame) -> str:
    """The marks as CSV, in which a student's text stays text."""
    cells = marks.astype(object).map(lambda cell: inert(cell) if isinstance(cell, str) else cell)
    return str(cells.rename(columns=inert).to_csv(index=False, lineterminator="\n"))


def _is_same_file(output: PathLike, name: str) -> bool:
    name = os.path.expanduser(name)
    return as_path(output).exists() and os.path.exists(name) and os.path.samefile(output, name)


def _role(title: str) -> str:
    """The name of the answer that a column holds, "exercise", or else nothing."""
    key = name_key(tidy(title))
    key = _SYMBOLS.get(key, key)
    return key if key in _ANSWERS or key == "exercise" else ""


def _table(lines: list[str]) -> tuple[list[str], list[Record]]:
    """The header, which is the first row to name an exercise and an answer, and the rows below."""
    for start, line in enumerate(lines):
        for delimiter in ",;\t|" if "exercise" in line.casefold() else "":
            header = next(dialect.records([line], delimiter)).cells
            roles = set(map(_role, header))
            if "exercise" in roles and roles & _ANSWERS:
                below = (f"{each}\n" * (not dialect.is_remark(each)) for each in lines[start + 1 :])
                rows = [row for row in dialect.records(below, delimiter, start + 1) if row.extent]
                return list(map(tidy, header)), rows
    raise InputError(
        'No row names the columns. It needs one called "exercise", and one for each answer, such '
        'as "w" and "b".'
    )


def _marks(questions: Questions, header: list[str], rows: list[Record], tol: float) -> pd.DataFrame:
    roles = list(map(_role, header))
    for role, count in Counter(filter(None, roles)).items():
        if count > 1:
            raise InputError(f"It has {count} columns for {role}. Keep one.")
    if not rows:
        raise InputError("It has a header, but no rows.")
    cells = [[*map(tidy, row.cells), *[""] * len(header)] for row in rows]
    numbers = [_number(each[roles.index("exercise")]) for each in cells]
    uses = Counter(numbers)
    copied = [
        place
        for place, role in enumerate(roles)
        if not role and (header[place] or any(each[place] for each in cells))
    ]

    @cache
    def examiner(number: int) -> Examiner:
        return Examiner(questions[number][1], "textbook", tol)

    table: list[list[Any]] = []
    for row, own, number in zip(rows, cells, numbers, strict=True):
        given = {role: own[place] for place, role in enumerate(roles) if role}
        exercise = given.pop("exercise")
        _refuse_broken_row(row, len(header), given)
        if number is None or number not in questions:
            result: list[Any] = [None, None, None, ""]
            doubts = [f"there is no exercise {quoted(exercise)}, so it is not marked"]
        else:
            asked = ASKED[questions[number][0]]
            score, feedback, doubts = _marked(examiner(number), asked, given)
            result = [number, score, len(asked), feedback]
            doubts += [f"exercise {number} is answered {uses[number]} times"] * (uses[number] > 1)
        review = f"Line {row.start + 1}: {'; '.join(doubts)}." if doubts else ""
        table.append([*(own[place] for place in copied), *result, review])
    titles = [header[place] + " (copied)" * (header[place] in _RESULTS) for place in copied]
    marks = pd.DataFrame(table, columns=[*titles, *_RESULTS])
    return marks.astype(dict.fromkeys(_RESULTS[:3], "Int64"))


def _number(cell: str) -> int | None:
    """The exercise that a cell names, as in "7", "7.0", "[7]" or "Exercise 7"."""
    digits = re.sub(r"^(?:[^\W\d]|[#. \[])*|\]$", "", cell)
    value = read_number(digits, ".") or read_number(digits, ",")
    return int(value) if value is not None and value.is_integer() else None


def _refuse_broken_row(row: Record, width: int, given: dict[str, str]) -> None:
    """Such a row would put answers under the wrong names, or swallow the students after it."""
    opened = [sum(map(cell.count, "[(")) - sum(map(cell.count, "])")) for cell in given.values()]
    if row.extent > width or min(opened) < 0 < max(opened):
        raise InputError(
            f"Line {row.start + 1} has more cells than it should. Put quotes around any answer "
            "that holds the delimiter."
        )
    if any(re.search(r"\n(?:.*[,;\t|]){2}.*\n", f"{cell}\n") for cell in row.cells):
        raise InputError(f"Line {row.start + 1} seems to have a quote that is never closed.")


def _marked(
    examiner: Examiner, asked: tuple[str, ...], given: dict[str, str]
) -> tuple[int, str, list[str]]:
    """One row's mark, its feedback, and any reasons for the lecturer to look at it."""
    if missing := [name for name in asked if name not in given]:
        raise InputError(f"It has no column {missing[0]!r}, which the exercises ask for.")
    answers = {name: given[name] for name in asked if not is_blank(given[name])}
    faults = examiner.faults(answers)
    verdicts = dict.fromkeys(asked, "not answered.") | dict.fromkeys(answers, "right.")
    verdicts |= {name: f"wrong. {fault}" for name, fault in faults.items()}
    doubts = [] if answers else ["nothing is answered"]
    for name, cell in given.items():
        if name not in asked and not is_blank(cell):
            doubts.append(f"{name} is answered, but was not asked for")
        elif name in faults and _DATE.fullmatch(cell):
            doubts.append(f"{name} is {quoted(cell)}: a spreadsheet may have made a date of it")
        elif faults.get(name, "").startswith(UNREADABLE):
            doubts.append(f"{name} cannot be read")
    feedback = " ".join(f"{name}: {verdict}" for name, verdict in verdicts.items())
    return len(answers) - len(faults), feedback, doubts
