"""A table's rows: which lines they are on, and their cells by column."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.reading import dialect
from convexsvm.reading.cells import USUAL_NA_VALUES, Text
from convexsvm.reading.dialect import Record
from convexsvm.reading.heading import Heading
from convexsvm.reading.request import Request, counted, on_lines, quoted

_TOTAL = re.compile(r"\W*(grand total|totals?|sum)\b\W*?(?=[,;|\t ])", re.IGNORECASE)
# Before 3.1, pandas rounds correctly only on request. Since then the request is deprecated.
_ROUNDING = (
    {"float_precision": "round_trip"}
    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    else {}
)


@dataclass(frozen=True)
class Body:
    """The text of each row, which has at least `width` cells, and the line that it starts on."""

    rows: list[str]
    lines: Indices
    delimiter: str
    width: int

    def records(self) -> Iterator[Record]:
        for line, record in zip(
            self.lines, dialect.records(self.rows, self.delimiter), strict=True
        ):
            yield Record(line - 1, line, record.cells)

    def has(self, mark: str) -> bool:
        return any(mark in row for row in self.rows)


def find_body(lines: list[str], heading: Heading, delimiter: str, request: Request) -> Body:
    width, filler = heading.width, f'{delimiter} \t"\u00a0'
    rows, numbers, remarks, long_rows = [], [], [], []
    remaining = enumerate(lines[heading.start :], heading.start)
    for start, row in remaining:
        count = row.count(delimiter) + 1
        if count != width or row[:1] in filler or row[0] in "#`" or '"' in row:
            if dialect.is_remark(row) or (row.startswith("#") and count < width):
                remarks.append(start + 1)
                continue
            if not row.strip(filler):
                continue
            record = _record(row, start, remaining, delimiter)
            if len(record.cells) != width:
                _check_width(record, row, width, request)
            if record.stop > start + 1:
                long_rows.append(start + 1)
                row = "\n".join(lines[start : record.stop])
        rows.append(row)
        numbers.append(start + 1)
    if len(rows) > 1 and _is_total(rows):
        rows.pop()
        request.notes.append(f"Left out line {numbers.pop()}, a row of totals.")
    if not rows:
        raise InputError("It has a header, but no rows.")
    if remarks:
        request.notes.append(f"Skipped the comments on {on_lines(remarks)}.")
    if long_rows:
        request.notes.append(f"A quoted cell runs on past the end of {on_lines(long_rows)}.")
    return Body(rows, np.array(numbers), delimiter, width)


def _record(row: str, start: int, remaining: Iterator[tuple[int, str]], delimiter: str) -> Record:
    """The row that begins with this line. An open quote takes further lines with it."""
    if '"' not in row:
        return Record(start, start + 1, row.split(delimiter))

    def lines() -> Iterator[str]:
        yield row
        for _, line in remaining:  # `yield from` would close the caller's iterator.
            yield line
        raise InputError(f"Line {start + 1} has a quote that is never closed.")

    return next(dialect.records(lines(), delimiter, start))


def _check_width(record: Record, row: str, width: int, request: Request) -> None:
    found = len(record.cells) if len(record.cells) < width else record.extent
    if len(record.cells) < width or found > width:
        raise InputError(
            f"Line {record.start + 1} has {counted(found, 'cell')}, but the table has {width}: "
            f"{quoted(row)}. Correct that line, and quote any cell that holds the delimiter. If "
            f"the table was misjudged, use {request.option('delimiter')} or "
            f"{request.option('skip')}."
        )


def _is_total(rows: list[str]) -> bool:
    word = _TOTAL.match(rows[-1])
    return word is not None and not any(word[1] in row for row in rows[:-1])


def parse_columns(
    body: Body, places: list[int], as_text: set[int], decimal: str, request: Request
) -> dict[int, Floats | Text]:
    """Each column as numbers with NaN in its gaps, if pandas can read it so, or else as text."""
    markers = USUAL_NA_VALUES if request.na_values is None else request.na_values
    # pandas takes its width from the first row, and other rows may end in more empty cells.
    first = body.delimiter.join(["0"] * body.width)
    frame = pd.read_csv(
        io.BytesIO("\n".join([first, *body.rows]).encode(errors="replace")),
        sep=body.delimiter,
        header=0,
        names=range(body.width),
        usecols=set(places),
        index_col=False,
        dtype=dict.fromkeys(as_text, object),
        decimal="." if decimal == body.delimiter else decimal,
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=["", *markers],
        low_memory=False,
        **_ROUNDING,
    )
    return {place: _column(cells.to_numpy(), request) for place, cells in frame.items()}


def _column(cells: Any, request: Request) -> Floats | Text:
    return np.asarray(cells, float) if cells.dtype.kind in "fiu" else Text.of(cells, request)
