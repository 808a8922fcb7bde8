"""The top of a table in text: its rows as cells, any title, and whether it has a header."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import (
    is_number,
    is_value,
    key,
    marker_test,
    name_key,
    tidy,
    unit_of,
)
from convexsvm.files.data.layout import feature_places
from convexsvm.files.data.request import FileFaultError, Request, on_lines, quoted
from convexsvm.files.data.table import check_width


class Record(NamedTuple):
    """A row's cells, which are on lines[start:stop]."""

    start: int
    stop: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return next((n for n in range(len(self.cells), 0, -1) if tidy(self.cells[n - 1])), 0)


class Heading(NamedTuple):
    """The rows start at lines[start]. `label` is the label's place, if the header shows it."""

    start: int
    width: int
    names: list[str] | None
    label: int | None = None


def records(lines: Iterable[str], delimiter: str, start: int = 0) -> Iterator[Record]:
    """The rows that have any cells. The first of the lines is number `start`, from 0."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    offset = start
    try:
        for cells in reader:
            if cells:
                yield Record(start, offset + reader.line_num, cells)
            start = offset + reader.line_num
    except csv.Error:
        raise InputError(
            f"Line {start + 1} has a cell of more than {csv.field_size_limit():,} characters, or a "
            "quote that is never closed."
        ) from None


def csv_line(cells: list[str]) -> str:
    """The cells as one line of CSV. A line break within a cell becomes a space."""
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return " ".join(line.getvalue().splitlines())


def is_remark(line: str) -> bool:
    """Whether the line is a comment or a code fence, whatever it holds."""
    return line.startswith(("# ", "##", "```")) or line == "#"


def without_remarks(lines: Iterable[str]) -> Iterator[str]:
    """The lines with each remark made empty, which keeps the numbering."""
    return ("" if is_remark(line) else line for line in lines)


def find_heading(lines: list[str], delimiter: str, request: Request) -> Heading:
    """From a table's first lines, find where it starts, how wide it is, and its header."""
    rows = [row for row in records(without_remarks(lines), delimiter) if row.extent]
    if not rows:
        raise InputError("It has no rows.")
    lengths = Counter(len(row.cells) for row in rows)
    usual = max(lengths, key=lambda length: (lengths[length], length))
    width = max(row.extent for row in rows if len(row.cells) == usual)
    check_width(width)
    skipped = _known_preamble(rows, width, request)
    top = skipped + _top(rows[skipped:], width, delimiter, request)
    first = rows[top]
    body = [row.cells[:width] for row in rows[top + 1 :] if len(row.cells) >= width]
    heading = None
    if _is_header(first, first.cells[:width], body, request):
        heading = Heading(first.stop, width, first.cells[:width])
    elif top > skipped:
        heading = _short_header(rows[top - 1], rows[top:], lines, delimiter, request)
        top -= heading is not None
    if heading is None:  # Above a table with no header, what could be a damaged row is a row.
        are_titles = [_is_title(row, width, delimiter) for row in rows[skipped:top]]
        top = skipped + [*are_titles, False].index(False)
        start = rows[top].start
        names = _names_in_remark(lines[start - 1], delimiter, width) if start else None
        heading = Heading(start, width, None if request.header is False else names)
    if top:
        titles = on_lines([row.start + 1 for row in rows[:top]])
        request.note(f"Skipped {titles} above the table: {quoted(lines[rows[0].start])}.")
    return heading


def _top(rows: list[Record], width: int, delimiter: str, request: Request) -> int:
    """Which row is the header, or else the first whole row."""
    top = next(place for place, row in enumerate(rows) if row.extent == width)
    for place, row in enumerate(rows[:top] if top and any(map(is_value, rows[top].cells)) else ()):
        words = [cell for cell in row.cells if cell.strip() and not is_value(cell)]
        if len(row.cells) >= width and len(words) == row.extent == width - 1 > 1:
            return place  # Its last name is empty.
    may_be_title = (delimiter == " " or width == 2) and not is_value(rows[top].cells[0])
    if may_be_title and request.header is not False:
        return top + _is_second_heading(rows[top + 1 :], width, request)
    return top


def _names_in_remark(line: str, delimiter: str, width: int) -> list[str] | None:
    """The names in a comment just above the rows, as NumPy writes a header."""
    for row in records([line[2:]] if line.startswith("# ") else [], delimiter):
        if row.extent == width and not any(map(is_number, row.cells)):
            return row.cells[:width]
    return None


def _known_preamble(rows: list[Record], width: int, request: Request) -> int:
    """How many rows to pass over, where training skipped lines and this file has them too."""
    like = request.like
    if like is None or request.skip or not like.skip:
        return 0
    above = [row for row in rows[:-1] if row.start < like.skip]
    below = rows[len(above) :]
    names = {name_key(like.columns[place]) for place in feature_places(like)}
    has_the_header = like.header and any(set(map(name_key, row.cells)) >= names for row in below)
    may_be_rows = any(width in (row.extent, len(row.cells)) for row in above)
    is_whole = any(row.extent == width for row in below)
    return len(above) if is_whole and (has_the_header or not may_be_rows) else 0


def _is_second_heading(rows: list[Record], width: int, request: Request) -> bool:
    """Whether these begin with a header, so that the row above was a title of the same width."""
    full = [row.cells[:width] for row in rows if row.extent == width]
    if len(full) < 3 or rows[0].extent != width or any(map(is_value, full[0])):
        return False
    is_marker = marker_test(request)
    columns = [[key(cell) for cell in column] for column in zip(*full, strict=True)]
    has_numbers = any(all(map(is_number, column[1:])) for column in columns)
    return has_numbers and not any(is_marker(name) or name in rest for name, *rest in columns)


def _is_title(row: Record, width: int, delimiter: str) -> bool:
    filled = [cell for cell in row.cells if cell.strip()]
    numbers = sum(map(is_number, filled))
    if delimiter == " ":
        return not is_number(filled[0]) and 2 * numbers < len(filled)
    return not numbers and (len(filled) == 1 or len(row.cells) < width - 1)


def _short_header(
    header: Record, rows: list[Record], lines: list[str], delimiter: str, request: Request
) -> Heading | None:
    """The heading, if this header names all the columns but the rows' names or their labels."""
    start, width, names = rows[0].start, rows[0].extent, header.cells
    if request.header is False or not len(names) == width - 1 > 1 or any(map(is_number, names)):
        return None
    last = width - 1
    ends = {0: [row.cells[0] for row in rows], last: [row.cells[:width][-1] for row in rows]}
    numbers = [int(cell) if cell.isdecimal() and len(cell) < 20 else -1 for cell in ends[0]]
    rise = len(rows) >= 10 and all(0 <= a < b for a, b in itertools.pairwise(numbers))
    in_quotes = all(lines[row.start].startswith('"') for row in [header, *rows])
    if (
        rise
        or numbers == list(range(1, len(rows) + 1))
        or (in_quotes and len(set(ends[0])) == len(rows))
    ):
        return Heading(start, width, ["", *names])  # As R writes the names of rows.
    worded = [place for place, cells in ends.items() if not any(map(is_number, cells))]
    if delimiter == " " and len(worded) != 1:  # It is as likely to be a title.
        return None
    given = {"1": [0], "-1": [last], str(width): [last]}.get(str(request.label), [])
    trained = (
        [] if request.remembered("label") is None else [last if request.remembered("label") else 0]
    )
    few = [place for place, cells in ends.items() if len(set(cells)) <= min(10, len(cells) / 2)]
    for label, *others in filter(None, (given, trained, worded, few)):
        if not others:
            request.note(f"The header lacks one name, so column {label + 1} is called 'label'.")
            return Heading(start, width, [*names[:label], "label", *names[label:]], label)
    raise InputError(
        f"Line {header.start + 1} names {last} of the {width} columns. If the other is the label, "
        f"use {request.option('label', 1)} or {request.option('label', width)}. If the line is a "
        f"title, use {request.option('skip', header.stop)}."
    )


def _is_header(first: Record, cells: list[str], body: list[list[str]], request: Request) -> bool:
    """Whether the first row's cells are unlike those below them, as names are."""
    if request.header is not None:
        return request.header

    def in_doubt() -> bool:
        remedy = request.option("header", False)
        request.note(f"Took line {first.start + 1} as the header. If it is a row, use {remedy}.")
        return True

    like, width = request.like, len(cells)
    if like is not None and like.header:
        known = set(map(name_key, like.columns))
        matches = [cell for cell in cells if name_key(tidy(cell)) in known]
        words = [cell for cell in matches if not is_number(cell)]
        if len(set(matches)) == width or 2 * len(words) > width:
            return bool(words) or in_doubt()
    if body and _is_numbering(cells, body, request):
        return in_doubt()
    # A cell over quantities is a value like them, or a word. One over text recurs in it, or is a
    # stranger. Such a cell is lone if the text below it is so regular that it should have recurred.
    is_marker = marker_test(request)
    values, words, recurring, strangers, lone = (list[str]() for _ in range(5))
    for place in sorted({*range(min(width, 100)), *range(max(width - 100, 0), width)}):
        cell = tidy(cells[place])
        if is_marker(cell):
            continue
        below = filter(lambda each: not is_marker(each), (tidy(row[place]) for row in body))
        first_few = list(itertools.islice(below, 30))
        units = [unit for unit in map(unit_of, first_few) if unit is not None]
        if 2 * len(units) > len(first_few) or (not first_few and is_value(cell)):
            (values if not units or unit_of(cell) in ("", *units) else words).append(cell)
        elif counts := Counter(map(key, [*first_few, *below])):
            (recurring if key(cell) in counts else strangers).append(cell)
            all_recur = place == width - 1 and len(counts) > 1 and min(counts.values()) > 1
            if all_recur or len(body) >= 4 * max(len(counts), 2):
                lone.append(cell)
    if words and not values:
        return not recurring or in_doubt()
    if like is not None or not body:
        # A few rows say little, but training has shown whether a row holds numbers.
        has_numbers = like is None or len(like.categories) < len(feature_places(like) or [0])
        return has_numbers and not values and not any(is_marker(tidy(s)) for s in cells[1:])
    if not values:
        return len(strangers) > len(recurring) and in_doubt()
    if recurring or not (words or lone):
        return False
    if len(words) > len(values):
        return in_doubt()
    raise FileFaultError(
        f"Line {first.start + 1} could be a header or a row: it has "
        f"{counted(len(values), 'number')}, but {quoted([*words, *lone][0])} is unlike the cells "
        f"below it. Use {request.option('header', True)}, or {request.option('header', False)}.",
        header=bool(words),
    )


def _is_numbering(cells: list[str], body: list[list[str]], request: Request) -> bool:
    """Whether these are 0, 1, 2, ..., as pandas writes the columns that have no names."""
    has_index = cells[0] == ""
    names = [cell for cell in cells[has_index:] if is_number(cell)] if "0" in cells else []
    if len(names) < 2 or names != [str(n) for n in range(len(names))]:
        return False
    only_numbers = len(names) == len(cells) - has_index
    if only_numbers and (has_index or len(names) > 3):
        return True
    if request.like is not None:
        return False
    # A short run may well be a row, unless only fractions are below it, or its label is unique.
    if only_numbers and request.task != "classification":
        return all(any(re.search("[.,]", c) for c in column) for column in zip(*body, strict=True))
    others = [at for at, cell in enumerate(cells) if cell and not is_number(cell)] or [-1]
    is_unique = all(
        key(row[at]).removesuffix(".0") != key(cells[at]) for row in body for at in others
    )
    is_word_over_number = not only_numbers and is_number(body[0][others[0]])
    return is_unique and (
        is_word_over_number or len(body) >= (2 if only_numbers and len(names) == 3 else 4)
    )
