"""A table in text: its delimiter, and the rows below its heading."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import (
    TIME,
    find_decimal,
    is_value,
    key,
    marker_test,
    name_key,
    number,
    unit_of,
)
from convexsvm.files.data.heading import Heading, find_heading, is_remark, records, without_remarks
from convexsvm.files.data.layout import feature_places
from convexsvm.files.data.request import Request, quoted
from convexsvm.files.data.source import lines_in, start_of_line
from convexsvm.files.data.table import Roles, Rows, Table
from convexsvm.numerics.arrays import Indices

_DELIMITERS = ",;\t| "
_NO_DIGITS = str.maketrans("", "", "0123456789.")  # They would only slow the sniffer.
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*+"')
_TOTAL = re.compile(r"\W*(grand total|totals?|sum)\b\W*?(?=[,;|\t ])", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-(0\d|1[0-2])-\d\d([T ][-+:.\dZ]+)?$")
_REMARK = re.compile(rb"(?:^|[\r\n])[#`]")
# Before 3.1, pandas rounds correctly only on request. Since then the request is deprecated.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_FOR_OLD_PANDAS = {"float_precision": "round_trip", "low_memory": False} if _IS_OLD_PANDAS else {}


def from_text(text: bytes, path: str | None, request: Request) -> Table:
    """The table in a CSV, TSV or whitespace-separated file. Any `path` holds just this text."""
    if declaration := re.match(rb'(?i)"?sep=([^\r\n])[^\r\n]*', text):  # Excel's.
        text, path = text[declaration.end() :], None
    delimiter = request.delimiter or (declaration and declaration[1].decode(errors="ignore"))
    delimiter = delimiter or _find_delimiter(first_lines(lines_in(text)), request)
    if delimiter == " " or (delimiter == "\t" and b"\t\t" in text):
        text = "\n".join(_closed_up(list(lines_in(text)), delimiter, request)).encode()
        path = None
    heading = find_heading(first_lines(lines_in(text)), delimiter, request)
    parse = partial(_rows, text, path, heading, delimiter, request)
    return Table(heading.names, heading.width, parse, label=heading.label, delimiter=delimiter)


def first_lines(lines: Iterable[str]) -> list[str]:
    """Enough lines to judge a table by: 200 rows, or at least 12 if they are very long."""
    head = []
    n_rows = size = 0
    for line in lines:
        head.append(line)
        n_rows += bool(line.strip(_DELIMITERS)) and not is_remark(line)
        size += len(line)
        if n_rows >= (200 if size < 300_000 else 12):
            break
    return head


def _find_delimiter(head: list[str], request: Request) -> str:
    """The delimiter that `csv.Sniffer` finds, from as high a row as it can."""
    rows = [line for line in head if line.strip() and not is_remark(line)]
    is_one_column = _is_one_column(rows, request)
    # Quotes, what they hold, and spaces that only pad the cells would spoil its counts.
    text = re.sub("[\"']", "", _QUOTED.sub("q", "\n".join(rows)))
    rows = [" ".join(filter(None, row.split(" "))) for row in text.split("\n")]
    trained = request.remembered("delimiter") or ""
    if is_one_column:  # Training's mark brings its decimal mark with it.
        unused = (trained if request.remembered("decimal") else "") + ",;\t|"
        return next((mark for mark in unused if mark not in text), ";")
    for top in [*range(10), len(rows) // 2, -1]:  # It cannot see past a title or a ragged row.
        marks = _possible_delimiters("\n".join(rows[top:]), request) + trained.strip(",")
        sample = "\n".join(f"x{row.translate(_NO_DIGITS)}" for row in rows[top:][:10])
        with suppress(csv.Error):
            # If two marks would do, it takes the one that it is told to prefer.
            first, second = (_sniff(sample, marks, f"{trained}\t{s}") for s in (";|, ", " ,|;"))
            if first == second:
                return first
            either = (
                request.option("delimiter", mark.strip() or "space") for mark in (first, second)
            )
            raise InputError(
                f"Its rows could be split at {first!r} or at {second!r}. Use {' or '.join(either)}."
            )
    return ","


def _possible_delimiters(text: str, request: Request) -> str:
    """The marks that stand between cells, and not only within numbers or prose."""
    marks = "".join(mark for mark in "\t;|" if mark in text)
    text = re.sub(r"(?<=[^\W\d]), (?=[^\W\d])", " ", text) if marks else text
    words = (word[0] for word in re.finditer(r"[^\s;|]+", text))
    if any("," in word and unit_of(word) in (None, TIME) for word in words):
        return f"{marks},"
    return marks or (" " if request.decimal == "," or re.search(r"\d [-+]?\d", text) else ", ")


def _sniff(sample: str, marks: str, preferred: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(preferred)
    return sniffer.sniff(sample, marks).delimiter


def _is_one_column(rows: list[str], request: Request) -> bool:
    """Whether each row is a cell such as 2,5 or 1 Mar 2024, where one feature alone would do."""
    like, cells = request.like, [row.strip('" ') for row in rows]
    places = feature_places(like) if like else []
    could_be = (len(places) or like.n_features) == 1 if like else request.task == "one_class"
    if not rows or not could_be:
        return False
    if like and places:
        named = like.header and name_key(cells[0]) == name_key(like.columns[places[0]])
        unit = dict(like.units).get(places[0], "")
        if categories := dict(like.categories).get(places[0]):
            return named or set(map(key, cells)) <= set(map(key, categories))
    else:
        named = "," not in cells[0] and not is_value(cells[0])
        unit = (unit_of(cells[-1]) or "") if is_value(cells[-1]) else ""
    is_marker = marker_test(request)
    cells = [cell for cell in cells[named:] if not is_marker(cell)]
    if any(unit_of(cell) != unit for cell in cells):
        return False
    if (named and places) or '"' in rows[-1]:
        return True
    if unit:
        return not (like and like.delimiter == "," and "," in rows[-1])
    if any(" " in cell for cell in cells):  # 5 100 is more likely two cells.
        return False
    had_one = like and len(like.columns) == 1
    if had_one or request.decimal == "," or not all("," in cell for cell in cells):
        return True
    known = {*like.classes, *(like.class_values or ())} if like else set()
    ends = {cell.partition(",")[2] for cell in cells}
    are_labels = like is None or all({end, number(end, ".")} & known for end in ends)
    if not cells or request.decimal == "." or (are_labels and not named):
        return False
    raise InputError(
        f"{quoted(cells[0])} could be one number, or two cells. Use "
        f"{request.option('decimal', ',')} for the first, and {request.option('delimiter', ',')} "
        "for the second."
    )


def _closed_up(lines: list[str], delimiter: str, request: Request) -> Iterable[str]:
    """Where runs of spaces or tabs only align the columns, the lines with each reduced to one."""
    if delimiter == " ":
        return (" ".join(line.split()) for line in lines)
    # Two tabs usually hold an empty cell. They do not if the rows agree only without those.
    rows = [line.split("\t") for line in lines if "\t" in line.strip() and not is_remark(line)]
    filled = {sum(bool(cell.strip()) for cell in row) for row in rows}
    if len(filled) != 1 or len(set(map(len, rows))) == 1:
        return lines
    request.note("Took each run of tabs as one, since the rows then agree in width.")
    return ("\t".join(filter(str.strip, line.split("\t"))) for line in lines)


def _rows(
    text: bytes, path: str | None, heading: Heading, delimiter: str, request: Request, roles: Roles
) -> Rows:
    """The cells below the heading. pandas gets the file as it is, unless that proves untidy."""
    below: Iterable[str] = itertools.islice(lines_in(text), heading.start, None)
    if not _may_have_decimal_commas(text, delimiter, request):
        below = first_lines(below)
    rows = records(without_remarks(below), delimiter, heading.start)
    places = set(roles.used) - roles.categorical
    cells = (
        (row.start + 1, cell) for row in rows for at, cell in enumerate(row.cells) if at in places
    )
    decimal = find_decimal(cells, delimiter, request)
    # If training declared its types, it may have had NA for a category.
    markers = [""] if request.like and request.like.delimiter is None else request.markers
    read = partial(read_columns, roles.as_text(request), markers, delimiter, decimal or ".")
    frame = _if_tidy(read, text, path, heading, delimiter)
    if frame is None:
        tidied, lines = body_rows(list(lines_in(text)), heading, delimiter, request)
        frame = read("\n".join(tidied).encode())
    else:
        lines = np.arange(len(frame)) + heading.start + 1
    return Rows(dict(frame.items()), lines, decimal)


def _may_have_decimal_commas(text: bytes, delimiter: str, request: Request) -> bool:
    """Whether a cell holds a comma, or could have a point that separates thousands."""
    if request.remembered("decimal") == ",":
        return True
    if delimiter == ",":
        return b'"' in text and re.search(rb'"[^",\n]*+,\d', text[: 2**22]) is not None
    return b"," in text or (delimiter != " " and b"." in text)


def read_columns(
    as_text: set[int],
    markers: Sequence[str],
    delimiter: str,
    decimal: str,
    text: bytes,
    skip: int = 0,
    path: str | None = None,
) -> pd.DataFrame:
    """The rows below `skip` lines. What pandas does not read as numbers or dates stays text.

    Only from a `path` does pandas read on several threads. It is a file that holds the text.
    """
    # Skipping spaces slows pandas, and in a file with no quotes they can be removed later.
    is_spaced = f"{delimiter} ".encode() in text[: 2**16] or b'"' in text

    def read(**options: Any) -> pd.DataFrame:
        file = io.BytesIO(text)
        file.seek(start_of_line(text, skip))
        return pd.read_csv(
            path or file,
            skiprows=skip if path else 0,
            compression=None,
            sep=delimiter,
            decimal="\x7f" if decimal == delimiter == "," else decimal,  # So 1.234 stays text.
            header=None,
            skipinitialspace=is_spaced,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=markers,
            **options | _FOR_OLD_PANDAS,
        )

    head = read(nrows=100, low_memory=False)
    numeric = {place for place, kind in head.dtypes.items() if kind.kind in "iuf"} - as_text
    numeric -= {place for place in head.columns[head.iloc[0].isna()] if head[place].isna().all()}
    firsts = {place: next(iter(head[place].dropna()), None) for place in set(head) - numeric}
    worded = {place for place, cell in firsts.items() if isinstance(cell, str)}
    dated = {
        place: form
        for place in worded - as_text
        if _ISO_DATE.match(cell := str(firsts[place])) and (form := guess_datetime_format(cell))
    }
    # Categories are quicker, but unless one is a word, pandas respells them: 07 as 7, TRUE as True.
    types = dict.fromkeys(firsts, np.dtype(object)) | dict.fromkeys(worded - set(dated), "category")
    try:
        frame = read(dtype=types | dict.fromkeys(numeric, np.dtype(float)))
    except ValueError:  # There is text among numbers, so the whole column must decide its type.
        frame = read(dtype=types, low_memory=False)
    for place, form in dated.items():
        with suppress(ValueError):  # It is then read cell by cell, which will name the line.
            frame[place] = pd.to_datetime(frame[place], format=form, utc=True)
    return frame


def _if_tidy(
    read: Any, text: bytes, path: str | None, heading: Heading, delimiter: str
) -> pd.DataFrame | None:
    """The rows, if each line below the heading is one whole row: no remark, padding or total."""
    if text.endswith((b"\n\n", b"\n\r\n")):
        text, path = text.rstrip(b"\r\n"), None
    start, width = start_of_line(text, heading.start), heading.width
    last = text[-(2**16) :].rstrip().splitlines()[-1:]
    has_marks = b"#" in text or b"`" in text
    if has_marks and _REMARK.search(text, max(start - 1, 0)):
        return None
    if any(_TOTAL.match(line.decode(errors="ignore")) for line in last):
        return None
    try:
        frame = read(text, heading.start, path)
    except (pd.errors.ParserError, pd.errors.EmptyDataError):
        return None

    def count(mark: str) -> int:
        return int(np.count_nonzero(np.frombuffer(text, np.uint8, offset=start) == ord(mark)))

    if frame.shape[1] != width:
        return None
    no_first, no_last = (_are_blank(frame[place]) for place in (0, width - 1))
    if (no_first & no_last).any():
        return None
    # pandas fills out a short row with empty cells.
    if b'"' in text:
        is_tidy = not no_last.any() and len(frame) == count("\n") + (not text.endswith(b"\n"))
    else:
        is_tidy = not no_last.any() or count(delimiter) == len(frame) * (width - 1)
    return frame if is_tidy else None


def _are_blank(cells: pd.Series) -> pd.Series:
    distinct = (
        cells.cat.categories
        if cells.dtype == "category"
        else cells.unique()
        if cells.dtype.kind == "O"
        else ()
    )
    spaces = [cell for cell in distinct if not str(cell).strip()]
    return cells.isna() | cells.isin(spaces) if spaces else cells.isna()


def body_rows(
    lines: list[str], heading: Heading, delimiter: str, request: Request
) -> tuple[list[str], Indices]:
    """The rows below the heading, each of the table's width, and the lines that they start on."""
    width = heading.width
    # In a single column, "" is how pandas writes a missing value, and so is not an empty row.
    filler = f"{delimiter} \t\u00a0" + '"' * (width > 1)
    rows, starts = [], []
    stop = heading.start
    for start, row in enumerate(lines):
        if start < stop or not row.strip(filler):
            continue
        n_cells = row.count(delimiter) + 1
        if is_remark(row) or (row[0] == "#" and n_cells < width):
            request.note("Skipped the comments on ", f"line {start + 1}", ".")
            continue
        if n_cells != width or '"' in row:
            record = next(records(_from(lines, start), delimiter, start))
            stop, n_cells = record.stop, len(record.cells)
            if n_cells < width or (n_cells > width and record.extent > width):
                found = counted(n_cells if n_cells < width else record.extent, "cell")
                raise InputError(
                    f"Line {start + 1} has {found}, but "
                    f"the table has {width}: {quoted(row)}. Correct that line, and quote any cell "
                    "that holds the delimiter. If the table was misjudged, use "
                    f"{request.option('delimiter')} or {request.option('skip')}."
                )
            if stop > start + 1:
                request.note("A quoted cell runs on past the end of ", f"line {start + 1}", ".")
            row = "\n".join(lines[start:stop]).rsplit(delimiter, n_cells - width)[0]
        rows.append(row)
        starts.append(start + 1)
    if not rows:
        raise InputError("It has a header, but no rows.")
    total = _TOTAL.match(rows[-1])
    if total and len(rows) > 1 and not any(total[1] in row for row in rows[:-1]):
        request.note(f"Left out line {starts[-1]}, a row of totals.")
        del rows[-1], starts[-1]
    return rows, np.array(starts)


def _from(lines: list[str], start: int) -> Iterator[str]:
    """Only an open quote makes the reader ask for a line after the last."""
    yield from map(lines.__getitem__, range(start, len(lines)))
    raise InputError(f"Line {start + 1} has a quote that is never closed.")
