"""Marking a table of a class's answers."""

from __future__ import annotations

import csv
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from convexsvm.errors import InputError
from convexsvm.files.data.cells import inert, name_key, tidy
from convexsvm.files.data.cells import number as read_number
from convexsvm.files.data.reader import Source, name_of, read_lines
from convexsvm.files.data.request import Request, printable, quoted
from convexsvm.files.data.text_table import is_remark
from convexsvm.files.models.archive import PathLike, as_path, replacing
from convexsvm.problem import checks
from convexsvm.teaching.examiner import UNREADABLE, Examiner, checked_tolerance
from convexsvm.teaching.handouts import OR_OVERWRITE, refuse_to_replace
from convexsvm.teaching.optima import Tolerance
from convexsvm.teaching.sheets import ASKED, LARGEST_MB, Exercises, Questions, questions_of
from convexsvm.teaching.typed import is_blank

_MOST_LINES = 200  # That one row can take.
_RESULTS = ["exercise", "mark", "out_of", "feedback", "review"]
_ANSWERS = {name for names in ASKED.values() for name in names}
_SYMBOLS = {"α": "alpha", "ξ": "slack", "xi": "slack"}
_DATE = re.compile(
    r"\d+[-./]\d+([-./])\d+(?:[ T][\d:]+)?|\d+[-. ]+[^\W\d]{3,}\.?|[^\W\d]{3}[- ]\d+"
)


class _Row(NamedTuple):
    """A row's line number, a cell for each column, and why it cannot be marked, if it cannot."""

    line: int
    cells: list[str]
    fault: str


def mark(
    exercises: Exercises | PathLike,
    answers: Source,
    output: PathLike | None = None,
    *,
    tol: float | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Mark a class's answers to `exercises`. Every exercise is out of the same total.

    Each answer is worth one mark. Where kinds are mixed, the total is the least that all can share.
    A dash or N/A is no answer, and a list in brackets needs no quotes.

    A row is to be reviewed if nothing is answered, if an answer cannot be read or was not asked
    for, if a wrong one looks like a date or an accountant's negative, or if another row has the
    same exercise, when both are marked. A row with no such exercise, an unclosed quote or too many
    cells gets no mark.

    Args:
        exercises: What `exercises` returned, or the folder that it was saved in.
        answers: A CSV file or a workbook of up to 5 MB, by name or open. It has a column
            "exercise", and one for each answer that is asked for, in any order and case. Other
            columns are copied.
        output: Where to write the result as CSV, with no cell that a spreadsheet would run. It is
            UTF-8 with a byte-order mark, without which Excel garbles the feedback's symbols.
        tol: As in `check`.
        encoding: That of the file, if it is not a Unicode one or Windows-1252.
        overwrite: Replace `output` even if it differs, as it does once you have corrected it.

    Returns:
        A row for each of the file's. After the copied columns come "exercise", "mark", "out_of",
        "feedback" for the student, and "review", which says why you should look at the row.

    Raises:
        InputError: A file cannot be read, a column is missing, or `output` is the answers' file
            or may not be replaced.
    """
    tolerance = checked_tolerance(tol)
    overwrite = checks.flag("overwrite", overwrite)
    questions = questions_of(exercises)
    name = name_of(answers)
    if output is not None and _is_same_file(output, name):
        raise InputError(f"The output {name!r} holds the answers. Choose another name.")
    try:
        header, rows = _table(read_lines(answers, Request(max_mb=LARGEST_MB, encoding=encoding)))
        marks = _marks(questions, header, rows, tolerance)
    except InputError as error:
        message = str(error).partition(" If there is memory")[0]  # This limit cannot be raised.
        raise InputError(f"{printable(name)}: {message}") from None
    if output is not None:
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


def _table(lines: list[str]) -> tuple[list[str], list[_Row]]:
    """The header, which is the first row to name an exercise and an answer, and the rows below."""
    for start, line in enumerate(lines):
        for delimiter in ",;\t|" if "exercise" in line.casefold() else "":
            header = list(map(tidy, next(_reader([line], delimiter))))
            roles = list(map(_role, header))
            if "exercise" in roles and set(roles) & _ANSWERS:
                return header, list(_rows(lines, start + 1, delimiter, roles))
    raise InputError(
        'No row names the columns. It needs one called "exercise", and one for each answer, such '
        'as "w" and "b".'
    )


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    cut = (f"{line[: csv.field_size_limit() - 1]}\n" for line in lines)
    return csv.reader(cut, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _rows(lines: list[str], at: int, delimiter: str, roles: list[str]) -> Iterator[_Row]:
    """The rows from this line on. A fault in one of them touches no other."""
    while at < len(lines):
        cells, fault, length = next(_reader([lines[at]], delimiter)), "", 1
        if cells and cells[-1].endswith("\n"):  # A quote is open, so the cell may go on below.
            reader = _reader(lines[at : at + _MOST_LINES], delimiter, strict=True)
            try:
                cells, length = next(reader), reader.line_num
            except csv.Error:
                fault = "a quote is never closed"
        cells = [tidy(cell) for cell in _rejoined(cells, delimiter, roles)]
        if any(cells[len(roles) :]):
            fault = f"it has too many cells; an answer with {delimiter!r} needs brackets or quotes"
        if any(cells) and not is_remark(lines[at]):
            yield _Row(at + 1, cells[: len(roles)], fault)
        at += length


def _rejoined(cells: list[str], delimiter: str, roles: list[str]) -> list[str]:
    """A cell for each column and any more, with an unquoted answer such as [1, 2] put together."""
    whole: list[str] = []
    for role in roles:
        # An answer runs on to the first cell by whose end its brackets are closed.
        opened = (sum(map(cell.count, "[({")) - sum(map(cell.count, "])}")) for cell in cells)
        closed = (at for at, depth in enumerate(itertools.accumulate(opened), 1) if depth <= 0)
        length = next(closed, 1) if role in _ANSWERS else 1
        whole.append(delimiter.join(cells[:length]))
        cells = cells[length:]
    return whole + cells


def _marks(
    questions: Questions, header: list[str], rows: list[_Row], tolerance: Tolerance
) -> pd.DataFrame:
    roles = list(map(_role, header))
    for role, count in Counter(filter(None, roles)).items():
        if count > 1:
            raise InputError(f"It has {count} columns for {role}. Keep one.")
    if not rows:
        raise InputError("It has a header, but no rows.")
    numbers = [_number(row.cells[roles.index("exercise")]) for row in rows]
    uses = Counter(numbers if len(questions) > 1 else ())
    copied = [
        place
        for place, role in enumerate(roles)
        if not role and (header[place] or any(row.cells[place] for row in rows))
    ]
    total = math.lcm(*(len(ASKED[kind]) for kind, _ in questions.values()))
    examiners = {
        number: Examiner(problem, "textbook", tolerance)
        for number, (_, problem) in questions.items()
    }

    table: list[list[Any]] = []
    for row, number in zip(rows, numbers, strict=True):
        given = {role: row.cells[place] for place, role in enumerate(roles) if role}
        exercise = given.pop("exercise")
        result: list[Any] = [number if number in questions else None, None, None, ""]
        if row.fault:
            doubts = [f"not marked, since {row.fault}"]
        elif number is None or number not in questions:
            doubts = [f"there is no exercise {quoted(exercise)}, so it is not marked"]
        else:
            asked = ASKED[questions[number][0]]
            right, feedback, doubts = _marked(examiners[number], asked, given)
            result = [number, right * total // len(asked), total, feedback]
            doubts += [f"exercise {number} is answered {uses[number]} times"] * (uses[number] > 1)
        review = f"Line {row.line}: {'; '.join(doubts)}." if doubts else ""
        table.append([*(row.cells[place] for place in copied), *result, review])
    titles = [header[place] + " (copied)" * (header[place] in _RESULTS) for place in copied]
    marks = pd.DataFrame(table, columns=[*titles, *_RESULTS])
    return marks.astype(dict.fromkeys(_RESULTS[:3], "Int64"))


def _number(cell: str) -> int | None:
    """The exercise that a cell names, as in "7", "7.0", "[7]" or "Exercise 7"."""
    digits = re.sub(r"^(?:[^\W\d]|[#. \[])*|\]$", "", cell)
    value = read_number(digits, ".") or read_number(digits, ",")
    return int(value) if value is not None and value.is_integer() else None


def _marked(
    examiner: Examiner, asked: tuple[str, ...], given: dict[str, str]
) -> tuple[int, str, list[str]]:
    """How many of a row's answers are right, its feedback, and any reasons to review it."""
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
        elif name in faults and re.fullmatch(r"\(\d+[.,]?\d*\)", cell):
            doubts.append(f"{name} is {quoted(cell)}: a spreadsheet may mean that as negative")
        elif faults.get(name, "").startswith(UNREADABLE):
            doubts.append(f"{name} cannot be read")
    feedback = " ".join(f"{name}: {verdict}" for name, verdict in verdicts.items())
    return len(answers) - len(faults), feedback, doubts
