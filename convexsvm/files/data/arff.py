"""Weka's ARFF: `@attribute` lines that declare the columns, and then `@data` and the rows."""

import itertools
import re
import shlex
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from convexsvm.errors import InputError
from convexsvm.files.data.cells import DAYS, marked_missing, number
from convexsvm.files.data.columns import Declared, Role, Text
from convexsvm.files.data.request import Request, quoted
from convexsvm.files.data.table import Rows, Table
from convexsvm.files.data.text_table import csv_line, read_columns
from convexsvm.numerics.arrays import Indices
from convexsvm.problem.checks import LARGEST_VALUE

_RELATION = re.compile(r"@relation(\s|$)", re.IGNORECASE)
_PLAIN_ROW = re.compile(r"""[^'"%{\s]+""")
# The codes of Java's date formats, and those of strptime.
_DATE_CODES = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "dd": "%d"}
_DATE_CODES |= {"M": "%m", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "mm": "%M", "ss": "%S"}
_DATE_CODES |= {"SSS": "%f", "a": "%p", "Z": "%z", "z": "%Z", "EEE": "%a", "EEEE": "%A"}
_DECLARED: dict[str, Declared] = {"nominal": "categories", "string": "text"}


class _Attribute(NamedTuple):
    """A column. `values` are a nominal one's, or else hold the format of a date, if it has one."""

    name: str
    type: str
    values: list[str]


def looks_like_arff(lines: Iterable[str]) -> bool:
    """Whether a relation is declared near the top. Published files have stray text above it."""
    contents = (line.strip() for line in lines if not line.startswith("%"))
    return any(map(_RELATION.match, itertools.islice(filter(None, contents), 20)))


def from_arff(text: list[str], request: Request) -> Table:
    """The table of an ARFF file. It is sparse if any row is."""
    request.refuse("an ARFF file", "header")
    attributes, start = _declarations(text, request)
    rows = {n: row for n, row in enumerate(text[start:], start + 1) if row.lstrip()[:1] not in "%"}
    if not rows:
        raise InputError("It has a header, but no rows.")
    is_sparse = any(row.lstrip().startswith("{") for row in rows.values())
    parse = partial(_sparse_rows if is_sparse else _dense_rows, rows, attributes, request)
    declared = {place: _DECLARED.get(each.type) for place, each in enumerate(attributes)}
    return Table([each.name for each in attributes], len(attributes), parse, declared)


def _words(text: str, line: int) -> list[str]:
    """Split as Weka does: at commas and spaces, but not within quotes, and up to any comment."""
    if not {"'", '"'} & set(text):
        return re.findall(r"[^\s,{}]+", text.partition("%")[0])
    words = shlex.shlex(text, posix=True)
    words.whitespace += ",{}"
    words.whitespace_split = True
    words.commenters = "%"
    words.escapedquotes = words.quotes
    try:
        return list(words)
    except ValueError:
        raise InputError(f"Line {line} has a quote that is never closed.") from None


def _declarations(lines: list[str], request: Request) -> tuple[list[_Attribute], int]:
    """The columns, and the number of lines above the rows."""
    attributes = list[_Attribute]()
    categories = {names for _, names in request.remembered("categories") or ()}
    has_dates = request.like is None or DAYS in dict(request.like.units).values()
    for line, text in enumerate(lines, 1):
        keyword = text.lstrip().lower()
        if keyword.startswith("@data") and attributes:
            return attributes, line
        if not keyword.startswith("@attribute"):
            continue
        words = _words(text, line)
        is_nominal = "{" in text.partition("%")[0] or text.rstrip().endswith("}")
        if len(words) < 3 or (not is_nominal and words[2].lower() == "relational"):
            raise InputError(
                f"Line {line} must declare a name, and a type that is numeric, nominal, string or "
                f"date: {quoted(text)}."
            )
        kind, values = ("nominal", words[2:]) if is_nominal else (words[2].lower(), words[3:])
        if kind == "nominal" and values in (["0", "1"], ["1", "0"]):
            kind = "binary"
        elif kind == "nominal" and len(values) == 1 and tuple(values) not in categories:
            kind = "present"  # As in a table of baskets, where ? means that the item is absent.
        elif kind not in ("nominal", "string", "date") or (kind == "date" and not has_dates):
            kind = "numeric"
        attributes.append(_Attribute(words[1], kind, values))
    raise InputError("It begins as an ARFF file, but has no @attribute lines and then @data.")


def _dense_row(text: str, line: int, width: int) -> list[str]:
    cells = _words(text, line)
    if len(cells) != width:
        raise InputError(
            f"Line {line} has {len(cells)} values, but there are {width} attributes: "
            f"{quoted(text)}. Write ? for a missing value, and quote any that holds a space."
        )
    return cells


def _dense_rows(
    rows: dict[int, str],
    attributes: list[_Attribute],
    request: Request,
    roles: dict[int, Role],
    as_text: set[int],
) -> Rows:
    """The columns, which pandas reads once each row is CSV."""
    width, lines = len(attributes), np.array(list(rows))
    as_csv = (
        row
        if _PLAIN_ROW.fullmatch(row) and row.count(",") + 1 == width
        else csv_line(_dense_row(row, line, width))
        for line, row in rows.items()
    )
    spelled = {place for place, each in enumerate(attributes) if each.type != "numeric"}
    columns = read_columns(spelled, ["", "?"], ",", ".", False, "\n".join(as_csv).encode())[0]
    return Rows(
        {at: _typed(columns[at], attributes[at], lines) for at in roles}, lines, request.decimal
    )


def _typed(cells: Any, attribute: _Attribute, lines: Indices) -> pd.Series:
    """The column as its attribute declares it."""
    if isinstance(cells, Text):
        cells = pd.Series(cells.per_row(cells.values, None), dtype=object)
    cells = cells.mask(cells.isin(["?", ""]))
    if attribute.type == "present":
        return cells.notna().astype(float)
    if attribute.type != "date":
        return cells
    java = " ".join(attribute.values)
    form = re.sub(
        r"'(.*?)'|(\w)\2*", lambda code: code[1] or _DATE_CODES.get(code[0], code[0]), java
    )
    try:
        dates = pd.to_datetime(
            cells.astype(object), format=form or "ISO8601", errors="coerce", utc=True
        )
    except (ValueError, re.error):
        raise InputError(f"The date format {quoted(java)} is not understood.") from None
    for row in np.flatnonzero(dates.isna() & cells.notna()):
        raise InputError(
            f"Line {lines[row]} has {quoted(cells[row])}, which is not a date in the format of "
            f"{quoted(attribute.name)}."
        )
    return dates


def _entries(text: str, line: int, width: int) -> Iterable[tuple[int, str]]:
    """A row's indices and values. A sparse row, `{index value, ...}`, omits zeros."""
    if not text.lstrip().startswith("{"):
        return enumerate(_dense_row(text, line, width))
    words = _words(text, line)
    places = [int(word) if word.isdecimal() and len(word) < 10 else -1 for word in words[::2]]
    if (
        len(words) % 2
        or len(set(places)) < len(places)
        or not all(0 <= at < width for at in places)
    ):
        raise InputError(
            f"Line {line} must hold pairs of an index and a value, with different indices from 0 "
            f"to {width - 1}."
        )
    return zip(places, words[1::2], strict=True)


def _sparse_rows(
    rows: dict[int, str],
    attributes: list[_Attribute],
    request: Request,
    roles: dict[int, Role],
    as_text: set[int],
) -> Rows:
    """Each run of plainly numeric features as a sparse matrix, and any other column in full."""
    n, width, lines = len(rows), len(attributes), np.array(list(rows))
    entries = [
        (row, at, word)
        for row, line in enumerate(rows)
        for at, word in _entries(rows[line], line, width)
    ]
    table = pd.DataFrame(entries, columns=["row", "place", "word"])
    table = table.astype({"row": int, "place": int})
    codes, words = pd.factorize(table["word"])
    values = np.array([number(word, ".") for word in words], float)
    is_odd = ~(np.abs(values) <= LARGEST_VALUE) | marked_missing(values, request)
    X = sparse.csc_array((values[codes], (table["row"], table["place"])), (n, width))
    # An omitted nominal value is the first that the attribute declares.
    omitted = [
        each.values[0] if each.type in ("nominal", "binary", "present") else "0"
        for each in attributes
    ]
    plain = {at for at, each in enumerate(attributes) if each.type in ("numeric", "binary")}
    plain &= {at for at in roles if roles[at] == "feature" and omitted[at] == "0"}
    plain -= as_text | set(table["place"][is_odd[codes]])
    request.check_size(8 * n * (len(roles) - len(plain)))
    columns: dict[int, Any] = {}
    members = table.groupby("place").indices
    for is_plain, group in itertools.groupby(roles, plain.__contains__):
        run = list(group)
        if is_plain:
            columns[run[0]] = X[:, run].tocsr()
        for place in () if is_plain else run:
            own = table.iloc[members.get(place, [])]
            cells = np.full(n, omitted[place], object)
            cells[own["row"]] = own["word"]
            columns[place] = _typed(pd.Series(cells, dtype=object), attributes[place], lines)
    return Rows(columns, lines, request.decimal)
