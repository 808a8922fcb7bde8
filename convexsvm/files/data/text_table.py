"""A table in text: its delimiter, its title and header, and the rows below them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from convexsvm.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import (
    TIME,
    find_decimal,
    is_number,
    is_quantity,
    key,
    marker_test,
    may_group,
    name_key,
    number,
    quantity,
    tidy,
    unit_of,
)
from convexsvm.files.data.columns import Role, Text
from convexsvm.files.data.layout import feature_places
from convexsvm.files.data.request import FileFaultError, Request, on_lines, quoted
from convexsvm.files.data.table import Rows, Table, check_width
from convexsvm.numerics.arrays import Indices

_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*+"')
_TOTAL = re.compile(r"\W*(grand total|totals?|sum)\b\W*?(?=[,;|\t ]|$)", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
_ISO_DATE = re.compile(r"\d{4}-(0\d|1[0-2])-\d\d([T ][-+:.\dZ]+)?$")
# Before 3.1, pandas rounds correctly only on request. Since then the request is deprecated.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_FOR_OLD_PANDAS = {"float_precision": "round_trip", "low_memory": False} if _IS_OLD_PANDAS else {}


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


def from_text(
    lines: Callable[[], Iterable[str]], utf8: str | bytes | None, n_blank: int, request: Request
) -> Table:
    """The table in these lines, of which the last `n_blank` are empty.

    `utf8` is any path or content that holds just those lines.
    """
    head = first_lines(lines())
    delimiter = request.delimiter
    if head and (declaration := re.match(r'(?i)"?sep=(.)', head[0])):  # Excel's.
        head[0], delimiter = "", delimiter or declaration[1]
    delimiter = delimiter or _find_delimiter(head, request)
    if delimiter == " " or (delimiter == "\t" and _has_runs_of_tabs(head, request)):
        head = _closed_up(head, delimiter)
        lines, utf8 = _closed_up(lines(), delimiter).copy, None
    heading = find_heading(head, delimiter, request)

    def parse(roles: dict[int, Role], as_text: set[int]) -> Rows:
        """pandas gets the text as it is. Only if that proves untidy is it taken line by line."""
        rows = _records(_without_remarks(head[heading.start :]), delimiter)
        places = [at for at in roles if at not in as_text or roles[at] == "label"]
        cells = (row.cells[at] for row in rows for at in places if at < len(row.cells))
        decimal = find_decimal(cells, delimiter, request)
        # With a mark that no cell has, pandas leaves each fraction as text, to be settled later.
        is_unsure = decimal == delimiter or (decimal is None and may_group(delimiter, request))
        # If training declared its types, it may have had NA for a category.
        markers = [""] if request.like and request.like.delimiter is None else request.markers
        read = partial(
            read_columns, as_text, markers, delimiter, "\x7f" if is_unsure else decimal or "."
        )
        is_spaced = any(f"{delimiter} " in line or '"' in line for line in head)
        # pandas would count a quoted line break in the heading as no line.
        if not any(line.count('"') % 2 for line in head[: heading.start]):
            with suppress(pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeError):
                whole = utf8 or "\n".join(lines()).rstrip("\n").encode()
                columns, n = read(is_spaced, whole, heading.start, n_blank if utf8 else 0)
                if n and _is_tidy(columns, heading):
                    return Rows(columns, np.arange(n) + heading.start + 1, decimal)
        tidied, starts = body_rows(list(lines()), heading, delimiter, request)
        return Rows(read(True, "\n".join(tidied).encode())[0], starts, decimal)

    return Table(heading.names, heading.width, parse, label=heading.label, delimiter=delimiter)


def first_lines(lines: Iterable[str]) -> list[str]:
    """Enough lines to judge a table by: 200 rows, or at least 12 if they are very long."""
    head = []
    n_rows = size = 0
    for line in lines:
        head.append(line)
        n_rows += bool(line.strip(",;\t| ")) and not is_remark(line)
        size += len(line)
        if n_rows >= (200 if size < 300_000 else 12):
            break
    return head


def is_remark(line: str) -> bool:
    """Whether the line is a comment, or Markdown's fence or rule, whatever it holds."""
    return line.startswith(("# ", "##", "```", "|---", "|:--", "| ---", "| :--")) or line == "#"


def _without_remarks(lines: Iterable[str]) -> Iterator[str]:
    return ("" if is_remark(line) else line for line in lines)


def csv_line(cells: Iterable[str]) -> str:
    """The cells as one line of CSV. A line break within a cell becomes a space."""
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return " ".join(line.getvalue().splitlines())


def _records(lines: Iterable[str], delimiter: str, start: int = 0) -> Iterator[Record]:
    """The rows that have any cells. The first of the lines is number `start`, from 0."""
    reader, offset = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), start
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


# The delimiter


def _find_delimiter(head: list[str], request: Request) -> str:
    """The mark that splits the rows, or an error if two could.

    `csv.Sniffer` only counts marks, and so would silently split `3,99 -1` at its comma.
    """
    lines = [line.strip(" ") for line in _without_remarks(head) if line.strip()]
    rows = _QUOTED.sub("q", "\n".join(lines)).replace(" ,", ",").replace(",\t", ",").split("\n")
    trained = request.remembered("delimiter") or ""
    if _is_one_column([line.strip('"') for line in lines], request):
        # Any mark that its cells lack will do. Training's brings its decimal mark along.
        unused = (trained if request.remembered("decimal") else "") + ",\t|"
        return next((mark for mark in unused if mark not in "".join(rows)), ";")
    lower = [row[:5000] for row in rows[len(rows) // 2 :][:10]]  # These are below any title.
    known = dict.fromkeys(f"\t;|,{trained.strip()}")
    marks = [mark for mark in known if 2 * sum(mark in row for row in lower) >= len(lower)]
    if "\t" in marks:  # Nobody types one within a cell.
        return "\t"
    words = [word for word in re.split(r"[\s;|]+", "\n".join(lower)) if "," in word]
    only_in_numbers = not any(word[-1] == "," or unit_of(word) in (None, TIME) for word in words)
    if others := [mark for mark in marks if mark != ","]:
        choices = _best_marks(others if only_in_numbers else marks, rows, lower)
    else:
        choices = _comma_or_space(rows, lower) if only_in_numbers else [","]
    if len(choices) == 1 or trained in choices:
        return trained if trained in choices else choices[0]
    options = (request.option("delimiter", mark.strip() or "space") for mark in choices)
    raise InputError(f"Its rows could be split in more than one way. Use {' or '.join(options)}.")


def _comma_or_space(rows: list[str], lower: list[str]) -> list[str]:
    """The marks that could split rows whose commas could all be within numbers."""
    splits_names = any(re.search(r"[^\W\d]\w*,\S", row) for row in rows[:10])
    if splits_names or not all(" " in row for row in lower):
        return [","]
    could_be_label = all(row.count(",") == row.split(" ")[-1].count(",") == 1 for row in lower)
    return [",", " "] if could_be_label else [" "]  # As in `Room 1,0`.


def _best_marks(marks: list[str], rows: list[str], lower: list[str]) -> list[str]:
    """The mark that splits the most rows evenly and also buries the fewest numbers, or else all."""
    even = {mark: _n_even(rows, mark) for mark in [*marks, " "]}
    buried = {mark: _n_burying(lower, mark) for mark in [*marks, " "]}
    most, fewest = max(map(even.__getitem__, marks)), min(map(buried.__getitem__, marks))
    best = [mark for mark in marks if (even[mark], buried[mark]) == (most, fewest)]
    if best != [","] and not re.search(r",\S", "\n".join(lower)):  # As in `Smith, J;a`.
        best = [mark for mark in best if mark != ","]
    # Spaces are too common within cells ever to win, but they raise a doubt in `a|b 1.5 yes`.
    could_be_spaces = "," not in marks and _n_even(lower, " ") == len(lower)
    is_better = (buried[" "], -even[" "]) < (fewest, -most)
    return (best or marks) + [" "] * (could_be_spaces and is_better)


def _n_even(rows: list[str], mark: str) -> int:
    """The most rows that the mark splits into one number of cells."""
    return max(Counter(row.count(mark) for row in rows if mark in row).values(), default=0)


def _n_burying(rows: list[str], mark: str) -> int:
    """How many of the cells between these marks are text with a number in it, as `5;yes` is."""
    cells = (tidy(cell) for row in rows for cell in row.split(mark))
    texts = itertools.filterfalse(is_quantity, cells)
    return sum(any(map(is_quantity, re.split("[ ,;|]", text))) for text in texts)


def _is_one_column(cells: list[str], request: Request) -> bool:
    """Whether each line is a cell such as 2,5 or 1 Mar 2024, where one feature alone would do."""
    like = request.like
    places = feature_places(like) if like else []
    could_be = (len(places) or like.n_features) == 1 if like else request.task == "one_class"
    if not cells or not could_be:
        return False
    n_above = next((n for n, cell in enumerate(cells) if "," in cell or is_quantity(cell)), 1)
    named = n_above > 0
    unit = unit_of(cells[-1]) or ""
    if like and places:
        top, name = list(map(name_key, cells[:10])), name_key(like.columns[places[0]])
        named = like.header and name in top[: 1 if is_number(name) else 10]
        n_above = top.index(name) + 1 if named else n_above
        unit = dict(like.units).get(places[0], "")
        if categories := dict(like.categories).get(places[0]):
            return named or set(map(key, cells)) <= set(map(key, categories))
    cells = list(itertools.filterfalse(marker_test(request), cells[n_above:]))
    if any(unit_of(cell) != unit for cell in cells):
        return False
    if unit or (named and places):
        return named or not (like and like.delimiter == "," and "," in cells[-1])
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
        f"{quoted(cells[0])} could be one number or two cells. Use {request.option('decimal', ',')}"
        f" for the first, and {request.option('delimiter', ',')} for the second."
    )


def _closed_up(lines: Iterable[str], delimiter: str) -> list[str]:
    """The lines with each run of spaces or tabs, which only aligns the columns, reduced to one."""
    if delimiter == " ":
        return [" ".join(line.split()) for line in lines]
    return ["\t".join(filter(str.strip, line.split("\t"))) for line in lines]


def _has_runs_of_tabs(head: list[str], request: Request) -> bool:
    """Two tabs usually hold an empty cell. They do not if the rows agree only without those."""
    rows = [line.split("\t") for line in _without_remarks(head) if "\t" in line.strip()]
    filled = {sum(bool(cell.strip()) for cell in row) for row in rows}
    has_runs = len(filled) == 1 < len(set(map(len, rows))) and any("\t\t" in s for s in head)
    if has_runs:
        request.note("Took each run of tabs as one, since the rows then agree in width.")
    return has_runs


# The heading


def find_heading(lines: list[str], delimiter: str, request: Request) -> Heading:
    """From a table's first lines, find where it starts, how wide it is, and its header."""
    rows = [row for row in _records(_without_remarks(lines), delimiter) if row.extent]
    if not rows:
        raise InputError("It has no rows.")
    lengths = Counter(len(row.cells) for row in rows)
    usual = max(lengths, key=lambda length: (lengths[length], length))
    width = max(row.extent for row in rows if len(row.cells) == usual)
    check_width(width)
    skipped = _known_preamble(rows, width, request)
    top = next(at for at in range(skipped, len(rows)) if rows[at].extent == width)
    if (delimiter == " " or width <= 2) and request.header is not False:
        top += _is_title_over_header([row.cells for row in rows[top:]], width, request)
        if request.header is None:
            _question_title(rows[top:], lines, request)
    body = [row.cells[:width] for row in rows[top + 1 :] if len(row.cells) >= width]
    if _is_header(rows[top], rows[top].cells[:width], body, request):
        heading = Heading(rows[top].stop, width, rows[top].cells[:width])
    elif top > skipped and (short := _short_header(rows[top - 1 :], lines, delimiter, request)):
        heading, top = short, top - 1
    else:  # Above a table with no header, what could be a damaged row is a row.
        top = next(
            at
            for at in range(skipped, top + 1)
            if at == top or not _is_title(rows[at], body, width, delimiter)
        )
        heading = Heading(rows[top].start, width, None)
        above = lines[: heading.start][-1:] if request.header is not False else []
        for row in _records([line[2:] for line in above if line.startswith("# ")], delimiter):
            if row.extent == width and not any(map(is_number, row.cells)):  # NumPy's header.
                heading = heading._replace(names=row.cells[:width])
    if top:
        titles = on_lines([row.start + 1 for row in rows[:top]])
        request.note(f"Skipped {titles} above the table: {quoted(lines[rows[0].start])}.")
    return heading


def _known_preamble(rows: list[Record], width: int, request: Request) -> int:
    """How many rows are above training's header, or else in the lines that training skipped."""
    like = request.like
    if like is None or request.skip:
        return 0
    names = {name_key(like.columns[place]) for place in feature_places(like)}
    could_be_cells = not like.header or all(map(is_number, names))
    for place, row in enumerate(() if could_be_cells else rows[: like.skip + 10]):
        if row.extent == width and names <= set(map(name_key, row.cells)):
            return place
    n_above = sum(row.start < like.skip for row in rows[:-1])
    may_be_rows = any(width in (row.extent, len(row.cells)) for row in rows[:n_above])
    return 0 if may_be_rows else n_above


def _is_title_over_header(rows: list[list[str]], width: int, request: Request) -> bool:
    """Whether the second row is a header, so that the first is a title of the same width."""
    if len(rows) < 4 or len(rows[1]) != width or any(map(is_quantity, [rows[0][0], *rows[1]])):
        return False
    full = [list(map(key, row)) for row in rows[1:] if len(row) == width]
    columns, is_marker = list(zip(*full, strict=True)), marker_test(request)
    has_numbers = any(all(map(is_number, rest)) for _, *rest in columns)
    return has_numbers and not any(is_marker(name) or name in rest for name, *rest in columns)


def _question_title(rows: list[Record], lines: list[str], request: Request) -> None:
    """Refuse a first row such as `Survey, 2024`, which alone has an empty line below it."""
    first, *others = rows
    is_apart = [not lines[row.stop].strip() for row in rows[:-1]]
    is_mixed = not is_quantity(first.cells[0]) and any(map(is_number, first.cells))
    if len(others) > 1 and is_apart[0] and not any(is_apart[1:]) and is_mixed:
        raise InputError(
            f"Line {first.start + 1} could be a title or a row: {quoted(lines[first.start])}. Use "
            f"{request.option('skip', first.stop)}, or {request.option('header', False)}."
        )


def _is_title(row: Record, body: list[list[str]], width: int, delimiter: str) -> bool:
    if len(row.cells) == width and any(row.cells[0] == cells[0] != "" for cells in body):
        return False  # A category, and then empty cells.
    filled = [cell for cell in row.cells if cell.strip()]
    numbers = sum(map(is_number, filled))
    if delimiter == " ":
        return not is_number(filled[0]) and 2 * numbers < len(filled)
    return not numbers and (len(filled) == 1 or len(row.cells) < width - 1)


def _short_header(
    records: list[Record], lines: list[str], delimiter: str, request: Request
) -> Heading | None:
    """The heading, if the first record names all the columns but the rows' names or the labels."""
    header, *rows = records
    start, width, names = rows[0].start, rows[0].extent, header.cells[: header.extent]
    last = width - 1
    if request.header is False or not len(names) == last > 1 or any(map(is_quantity, names)):
        return None
    if len(header.cells) > last:  # Its last name is empty.
        return Heading(start, width, [*names, ""]) if all(map(str.strip, names)) else None
    ends = {0: [row.cells[0] for row in rows], last: [row.cells[:width][-1] for row in rows]}
    numbers = [int(cell) if cell.isdecimal() and len(cell) < 20 else -1 for cell in ends[0]]
    rise = len(rows) >= 10 and all(0 <= a < b for a, b in itertools.pairwise(numbers))
    are_quoted = all(lines[row.start].startswith('"') for row in records)
    if (
        rise
        or numbers == [*range(1, len(rows) + 1)]
        or (are_quoted and len(set(ends[0])) == len(rows))
    ):
        return Heading(start, width, ["", *names])  # As R writes the names of rows.
    worded = [place for place, cells in ends.items() if not any(map(is_number, cells))]
    if delimiter == " " and len(worded) != 1:  # It is as likely to be a title.
        return None
    given = {"1": [0], "-1": [last], str(width): [last]}.get(str(request.label), [])
    trained = {None: [], 0: [0]}.get(request.remembered("label"), [last])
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

    like, width, is_marker = request.like, len(cells), marker_test(request)
    if like is not None and like.header:
        known = set(map(name_key, like.columns))
        matches = [cell for cell in cells if name_key(tidy(cell)) in known]
        words = [cell for cell in matches if not is_number(cell)]
        if len(set(matches)) == width or 2 * len(words) > width:
            return bool(words) or in_doubt()
    if body and (_is_numbering(cells, body, request) or _are_years(cells, body[0])):
        return in_doubt()
    # A cell over quantities is a value like them, or a word. One over text recurs in it, or is a
    # stranger. Such a cell is lone if the text below it is so regular that it should have recurred.
    values, words, recurring, strangers, lone = (list[str]() for _ in range(5))
    for place in sorted({*range(min(width, 100)), *range(max(width - 100, 0), width)}):
        if is_marker(cell := tidy(cells[place])):
            continue
        below = itertools.filterfalse(is_marker, (tidy(row[place]) for row in body))
        first_few = list(itertools.islice(below, 15))
        units = [unit for unit in map(unit_of, first_few) if unit is not None]
        if 2 * len(units) > len(first_few) or (not first_few and is_quantity(cell)):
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


def _are_years(cells: list[str], below: list[str]) -> bool:
    """Whether the row's numbers are three or more years in a run, over numbers that are not."""
    numbers = [cell for cell in cells if is_number(cell)]
    if len(numbers) < 3 or not all(map(_YEAR.fullmatch, numbers)):
        return False
    steps = set(np.diff(list(map(int, numbers))))
    return steps in ({1}, {-1}) and not all(map(_YEAR.fullmatch, filter(is_number, below)))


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
    recurs = any(key(row[at]).removesuffix(".0") == key(cells[at]) for row in body for at in others)
    is_word_over_number = not only_numbers and is_number(body[0][others[0]])
    enough = 2 if only_numbers and len(names) == 3 else 4
    return not recurs and (is_word_over_number or len(body) >= enough)


# The rows


def read_columns(
    as_text: set[int],
    markers: Sequence[str],
    delimiter: str,
    decimal: str,
    is_spaced: bool,
    utf8: str | bytes,
    skip: int = 0,
    n_blank: int = 0,
) -> tuple[dict[int, Any], int]:
    """The columns, as numbers, dates or `Text`, and their length.

    The first `skip` lines and the last `n_blank` are left out. Only from a path does pandas read on
    several threads, and only if it need skip no spaces.
    """

    def read(**options: Any) -> pd.DataFrame:
        return pd.read_csv(
            utf8 if isinstance(utf8, str) else io.BytesIO(utf8),
            skiprows=skip,
            compression=None,
            sep=delimiter,
            decimal=decimal,
            header=None,
            skipinitialspace=is_spaced,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=markers,
            **options | _FOR_OLD_PANDAS,
        )

    head = read(nrows=100, low_memory=False)
    numeric = {at for at, kind in head.dtypes.items() if kind.kind in "iuf"} - as_text
    numeric -= {at for at in head.columns[head.iloc[0].isna()] if head[at].isna().all()}
    firsts = {at: next(iter(head[at].dropna()), None) for at in set(head) - numeric}
    worded = {at for at, cell in firsts.items() if isinstance(cell, str)}
    dated = {at for at in worded - as_text if _ISO_DATE.match(str(firsts[at]))}
    # Categories are quicker, but unless one is a word, pandas respells them: 07 as 7, TRUE as True.
    types = dict.fromkeys(firsts, np.dtype(object)) | dict.fromkeys(worded - dated, "category")
    try:
        frame = read(dtype=types | dict.fromkeys(numeric, np.dtype(float)))
    except ValueError:  # There is text among numbers, so the whole column must decide its type.
        frame = read(dtype=types, low_memory=False)
    frame = frame.iloc[: len(frame) - n_blank]
    columns = dict(frame.items())
    for at in dated:
        with suppress(ValueError):  # It is then read cell by cell, which will name the line.
            form = guess_datetime_format(str(firsts[at]))
            asks_the_clock = columns[at].isin(["now", "today"]).any()
            if form and not asks_the_clock:
                columns[at] = pd.to_datetime(columns[at], format=form, utc=True)
    for at, cells in columns.items():
        if cells.dtype == "category":
            columns[at] = Text(cells.array.categories.tolist(), cells.array.codes)
        elif cells.dtype.kind == "O":
            codes, distinct = pd.factorize(cells)
            columns[at] = Text(distinct.tolist(), codes)
    return columns, len(frame)


def _is_tidy(columns: dict[int, Any], heading: Heading) -> bool:
    """Whether each line was a row, and no remark, header or total. pandas pads a short row."""
    width = heading.width
    if len(columns) != width:
        return False
    for place, column in columns.items():
        if not isinstance(column, Text):
            if place == width - 1 and column.hasnans:
                return False
            continue
        cells = list(map(str, column.values))
        has_open_quote = any(cell.lstrip().startswith('"') for cell in cells)
        if has_open_quote or re.search("[\0\r\n\x1a]", "".join(cells)):
            return False
        if heading.names and place == width - 1 and heading.names[place] in cells:
            return False
        if place == 0 and any(cell.startswith(("#", "```")) for cell in cells):
            return False
        if column.codes[-1] >= 0 and _TOTAL.match(cells[column.codes[-1]]):
            return False
        if place == width - 1 and (column.codes.min() < 0 or not all(map(str.strip, cells))):
            return False
    return True


def body_rows(
    lines: list[str], heading: Heading, delimiter: str, request: Request
) -> tuple[list[str], Indices]:
    """The rows below the heading, each of the table's width, and the lines that they start on."""
    width, stop = heading.width, heading.start
    # In a single column, "" is how pandas writes a missing value, and so is not an empty row.
    filler = f"{delimiter} \t\u00a0" + '"' * (width > 1)
    header = lines[stop - 1] if heading.names and not all(map(is_number, heading.names)) else None
    rows, starts, empty = list[str](), list[int](), list[int]()
    for start, row in enumerate(lines):
        if start < stop:
            continue
        if not row.strip(filler):
            empty += [start + 1] * (row.count(delimiter) == width - 1 and bool(rows))
            continue
        if row == header and width > 1:  # As where files were joined end to end.
            request.note("Skipped the header where it recurs, on ", f"line {start + 1}", ".")
            continue
        n_cells = row.count(delimiter) + 1
        if is_remark(row) or (row[0] == "#" and n_cells < width):
            request.note("Skipped the comments on ", f"line {start + 1}", ".")
            continue
        if n_cells != width or '"' in row:
            record = next(_records(_from(lines, start), delimiter, start))
            stop, n_cells = record.stop, len(record.cells)
            if n_cells < width or (n_cells > width and record.extent > width):
                found = counted(n_cells if n_cells < width else record.extent, "cell")
                raise InputError(
                    f"Line {start + 1} has {found}, but the table has {width}: {quoted(row)}. "
                    "Correct it, and quote any cell that holds the delimiter. If the table was "
                    f"misjudged, use {request.option('delimiter')} or {request.option('skip')}."
                )
            if stop > start + 1:
                request.note("A quoted cell runs on past the end of ", f"line {start + 1}", ".")
            row = "\n".join(lines[start:stop]).rsplit(delimiter, n_cells - width)[0]
        rows.append(row)
        starts.append(start + 1)
    if not rows:
        raise InputError("It has a header, but no rows.")
    if request.like and (within := [line for line in empty if line < starts[-1]]):
        request.note(f"There is no prediction for what is empty: {on_lines(within)}.")
    total = _TOTAL.match(rows[-1])
    if total and len(rows) > 1 and width > 1 and not any(total[1] in row for row in rows[:-1]):
        if _ends_with_totals([record.cells for record in _records(rows, delimiter)]):
            request.note(f"Left out line {starts[-1]}, a row of totals.")
            del rows[-1], starts[-1]
        else:
            request.note(f"Kept line {starts[-1]} as a row, since it holds no column's total.")
    return rows, np.array(starts)


def _ends_with_totals(rows: list[list[str]]) -> bool:
    """Whether a last cell is roughly the sum of its column, or is the only empty one there."""
    for (*cells, last), decimal in itertools.product(zip(*rows, strict=False), ".,"):
        if total := quantity(last, decimal, "dmy"):
            amounts = ((quantity(cell, decimal, "dmy"), n) for cell, n in Counter(cells).items())
            terms = [amount.value * n for amount, n in amounts if amount]
            if abs(sum(terms) - total.value) < 0.01 * sum(map(abs, terms)):
                return True
        elif not last.strip() and all(map(str.strip, cells)):
            return True
    return False


def _from(lines: list[str], start: int) -> Iterator[str]:
    """Only an open quote makes the reader ask for a line after the last."""
    yield from map(lines.__getitem__, range(start, len(lines)))
    raise InputError(f"Line {start + 1} has a quote that is never closed.")
