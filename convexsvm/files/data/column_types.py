"""Whether each column is numbers or text: as training had it, as the file declares, or by guess."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from convexsvm.common.checks import LARGEST_VALUE
from convexsvm.errors import InputError
from convexsvm.files.data import cells
from convexsvm.files.data.cells import DAYS, TIME, Quantity, is_currency, unit_of
from convexsvm.files.data.columns import Column, Text
from convexsvm.files.data.labels import remove_placeholder
from convexsvm.files.data.request import FileFaultError, Request, in_each, on_lines, quoted
from convexsvm.files.data.table import Roles, Table

_MOST_MARKERS = 3  # More kinds of stray cell than this are not spellings of "no value".
_SAMPLE_ROWS = 2000
_VERSION = re.compile(r"\d+(\.(0|[1-9]\d?)){2}")  # Dates have 01 for 1, or end in 2024.


def typed_columns(
    table: Table, roles: Roles, request: Request
) -> tuple[dict[int, Column], dict[str, Any]]:
    """The columns that have a role, by place, and the layout's fields for how they were written."""
    like = request.like
    rows = table.parse(roles)
    decimal = rows.decimal or "."
    as_text, features = roles.as_text(request), set(roles.features)
    categories, units = (dict(like.categories), dict(like.units)) if like else ({}, {})
    columns, numeric = dict[int, Column](), list[int]()

    def take_in(place: int) -> None:
        column = Column(table.name(place), rows.columns[place], rows.lines, decimal, request)
        column.is_feature = place in features
        is_open = column.is_feature and like is None  # Any other has the type that its role needs.
        column.can_go = is_open and len(features) > 1
        column.declared = table.declared.get(place) if is_open or place in as_text else None
        column.categories = categories.get(roles.trained.get(place, -1), ())
        if place == roles.label:
            convert_labels(column, vouched=place in roles.categorical)
        elif not column.is_sparse:
            _convert(column, place in as_text or bool(column.declared), column.categories)
        if place in roles.categorical:
            column.declared = "categories"
        if is_open and place in table.unnamed and _is_padding(column, table.header and place == 0):
            features.remove(place)
            return
        columns[place] = column
        if place in as_text or column.is_sparse:
            return
        if not (is_open and column.is_text) or _seems_numeric(column):
            numeric.append(place)

    in_each([place for place in roles.used if place in rows.columns], take_in)
    roles.features = [place for place in roles.features if place in features]
    if not features:
        raise InputError("It has no column to use as a feature.")
    texts = [columns[place].cells.values for place in numeric if columns[place].is_text]
    order = cells.find_date_order((cell for text in texts for cell in text), request)
    in_each(numeric, lambda place: make_numbers(columns[place], order or "dmy"))
    for_test = numeric if like else ()
    in_each(for_test, lambda at: _check_unit(columns[at], units.get(roles.trained.get(at, -1), "")))
    return columns, {"decimal": rows.decimal, "dates": order}


def convert_labels(labels: Column, vouched: bool) -> None:
    """Convert the label column. `vouched` is whether the user says that it holds classes."""
    request, like = labels.request, labels.request.like
    if request.task == "regression" and vouched:
        raise InputError(
            f"Regression needs numbers in the label column, {labels.name!r}. Take it out of "
            f"{request.option('categorical')}."
        )
    _convert(labels, request.task != "regression", like.classes if like else ())
    labels.declared = "categories" if vouched else labels.declared
    if like and labels.is_text:
        remove_placeholder(labels, like)


def _convert(column: Column, as_text: bool, known: Sequence[str]) -> None:
    """Convert the cells to floats or `Text`. `known` are training's categories or classes."""
    values, request = column.cells, column.request
    if as_text or values.dtype.kind not in "biufmM":
        column.cells = _text(column, known)
    elif values.dtype.kind in "mM":
        column.unit = DAYS if values.dtype.kind == "M" else TIME
        if column.unit == DAYS:
            values = pd.to_datetime(values, utc=True) - cells.ORIGIN
        column.cells = np.asarray(values / pd.Timedelta(days=1))
        request.note(f"Read dates and times as {column.unit}: ", column.title, ".")
    else:
        if isinstance(values, pd.Series):  # A type of pandas's own can hold NA.
            is_own = not isinstance(values.dtype, np.dtype)
            values = values.to_numpy(float, na_value=np.nan) if is_own else values.to_numpy()
        column.cells = np.asarray(values, float)
        if request.na_values:
            marked = cells.marked_missing(values, request)
            column.cells = np.where(marked, np.nan, column.cells)


def _text(column: Column, known: Sequence[str]) -> Text:
    request, decimal = column.request, column.decimal
    try:
        codes, distinct = map(np.asarray, pd.factorize(column.cells))
        if distinct.dtype.kind in "cV":
            raise TypeError
    except (TypeError, NotImplementedError):
        finding = f"The {column.title} holds lists, records or complex numbers."
        raise column.useless(finding, " Give each number a column of its own.") from None
    values: list[Any] = list(distinct) if distinct.dtype.kind in "mM" else distinct.tolist()
    words = [cells.tidy(cells.spelled(value, decimal)) for value in values]
    spellings, spelled = {cells.number(each, decimal): each for each in known}, set(known)
    for place, value in enumerate(values if known else ()):
        if type(value) in (int, float) and words[place] not in spelled:
            words[place] = spellings.get(value, words[place])  # A number takes training's spelling.
    if distinct.dtype.kind in "fiu":
        words = np.where(cells.marked_missing(distinct, request), "", words).tolist()
    is_marker = cells.marker_test(request, decimal)
    markers = set(filter(is_marker, words))
    # A file that declares types has missing values of its own, so its NA may be North America.
    real = markers if column.declared and request.like is None else markers.intersection(known)
    real = (
        set(filter(cells.marker_test(Request()), real)) - {""}
        if request.has_usual_markers
        else set()
    )
    for word in real if column.declared == "text" and request.like is None else ():
        advice = f". To count it as missing, use {request.option('na_values', word)}."
        request.note(f"Took {quoted(word)} as a value in ", column.title, advice)
    markers -= real
    return Text(words, codes).respelled([None if word in markers else word for word in words])


def _is_padding(column: Column, may_name_rows: bool) -> bool:
    """Whether a feature that has no name is empty, or only names the rows."""
    if column.gaps.all():
        column.request.note("Left out what has no name and is empty: ", column.title, ".")
    elif may_name_rows and column.declared != "categories" and column.names_the_rows:
        column.request.note("Left out column 1, which has no name and holds row identifiers.")
    else:
        return False
    return True


def _seems_numeric(column: Column) -> bool:
    """Whether this text is mostly quantities, by rows or by distinct cells."""
    if column.declared == "categories":
        return False
    sample, option = column.cells[:: 1 + len(column.lines) // _SAMPLE_ROWS], column.request.option
    # Two values such as 3G and 4G are names.
    test = cells.is_value if len(sample.values) <= 2 else lambda cell: unit_of(cell) is not None
    numeric, counts = np.fromiter(map(test, sample.values), bool), sample.counts
    if 2 * counts[numeric].sum() < counts.sum() and 3 * numeric.sum() < 2 * len(numeric):
        return False
    if sample.values and not column.request.dates and all(map(_VERSION.fullmatch, sample.values)):
        raise FileFaultError(
            f"The {column.title} could hold dates or version numbers, such as "
            f"{quoted(sample.values[0])}. Give the order of dates with {option('dates')}, or use "
            f"{option('categorical', column.name)}.",
            **({} if numeric.all() else {"categorical": (column.name,)}),
        )
    if (
        not column.declared
        or column.request.decimal
        or set(map(unit_of, sample.values)) <= {DAYS, TIME}
    ):
        return True
    are_codes = len(numeric) <= 10 and all(map(str.isalnum, sample.values))
    if are_codes or numeric.mean() < 0.9:
        return False
    decimal = "." if all(cells.quantity(c, ".", "dmy") for c in sample.values if "," in c) else ","
    raise FileFaultError(
        f"The {column.title} holds numbers that are stored as text, such as "
        f"{quoted(sample.values[np.argmax(numeric)])}. Use {option('decimal', decimal)} to read "
        f"them as numbers, or {option('categorical', column.name)} if they are categories.",
        decimal=decimal,
    )


def make_numbers(column: Column, order: str) -> None:
    """Read any text as quantities of one unit, and check their size. `order` is that of dates."""
    if column.is_text:
        _parse(column, order)
    values = column.cells
    if max(np.fmax.reduce(values), -np.fmin.reduce(values)) > LARGEST_VALUE:
        huge = np.abs(values) > LARGEST_VALUE
        markers = tuple(map(repr, pd.unique(values[huge]).tolist()))
        raise FileFaultError(
            f"Line {column.lines[huge][0]} has {markers[0]} in {column.title}. Numbers must be "
            f"finite, and within ±{LARGEST_VALUE:g}. Correct it, or use "
            f"{column.request.option_for_marker(markers[0])} to count it as missing.",
            **({"na_values": markers} if len(markers) <= _MOST_MARKERS else {}),
        )


def _parse(column: Column, order: str) -> None:
    text, note = column.cells, column.request.note
    found = [cells.quantity(cell, column.decimal, order) for cell in text.values]
    units = Counter(each.unit for each in found if each and each != (0, ""))
    # A bare 1.5 could stand for 1.5% or for 150%, but among dollars it can only be $1.50.
    has_money = any(map(is_currency, units))
    column.unit = next((unit for unit, _ in units.most_common() if unit or not has_money), "")
    if text.values and not any(found):  # They may be dates in another order.
        column.unit = unit_of(text.values[0]) or ""
    fitting = {column.unit, ""} if has_money else {column.unit}
    stray = [each is None or (each.unit not in fitting and each != (0, "")) for each in found]
    if any(stray):
        raise _stray_cells(column, stray, found)
    values = [each.value for each in found if each]
    if column.unit in (DAYS, TIME) and (doubt := cells.doubt_in_dates(text.values, values)):
        cell, lines = column.first([each == doubt[0] for each in text.values])
        raise FileFaultError(
            f"Line {lines[0]} has {quoted(cell)} in {column.title}, which {doubt[1]}."
        )
    column.cells = text.per_row(values, np.nan)
    pairs = zip(text.values, values, strict=True)
    cell, value = next(
        (pair for pair in pairs if not cells.is_plain(pair[0], column.decimal)), ("", 0)
    )
    if column.unit == DAYS:
        example = f"{column.title} ({quoted(cell)} is {np.datetime64(int(value // 1), 'D')})"
        note(f"Read dates and times as {DAYS}: ", example, ".")
    elif cell:
        note(
            "Read ",
            f"{quoted(cell)} in {column.title} as {value:.15g}{' days' * (column.unit == TIME)}",
            ".",
        )


def _stray_cells(column: Column, stray: list[bool], found: list[Quantity | None]) -> FileFaultError:
    """The fault of a column in which not all the cells are quantities of one unit."""
    request, values = column.request, column.cells.values
    cell, lines = column.first(stray)
    strays = [each for each, is_stray in zip(values, stray, strict=True) if is_stray]
    others = f" (see also {on_lines(lines[1:])})" if len(lines) > 1 else ""
    finding = f"Line {lines[0]} has {quoted(cell)} in {column.title}, which "
    finding += f"must hold {_kind(column.unit)}{others}. "
    if found[values.index(cell)] is None and unit_of(cell) is not None:
        option = request.option("dates" if unit_of(cell) == DAYS else "decimal")
        return FileFaultError(f"{finding}A file must keep to one convention: see {option}.")
    if all(stray) and not column.is_feature and request.like is None:
        return FileFaultError(f"{finding}Name another column, or if these are classes, classify.")
    if lines.tolist() == column.lines[:1].tolist() and unit_of(f"1 {cell}"):
        finding += "If that line is a row of units, delete it. "
        return FileFaultError(f"{finding}For no value, see {request.option('na_values')}.")
    finding += f"Correct it, or use {request.option_for_marker(cell)} to count it as missing."
    are_many = len(strays) > _MOST_MARKERS
    if column.is_feature and request.like is None:
        advice = f" If it holds categories, use {request.option('categorical', column.name)}."
        recur = 2 * len(values) <= len(column.lines)
        if (are_many and recur) or (column.has_few_values and re.search(r"\w", "".join(strays))):
            return FileFaultError(finding + advice, categorical=(column.name,))
        are_whole = all(each.value.is_integer() for each in found if each)
        if are_many and are_whole and not column.unit and re.match(r"[^\W\d].*\d", cell):
            finding = (
                f"The {column.title} holds identifiers, such as {quoted(cell)} on line {lines[0]}."
            )
            return column.useless(finding, advice)
        finding += advice
    # <5 and "none" say something, so they are not to be thrown away. #DIV/0! is Excel's.
    says_something = any(re.match(r"(?!#).*\d|(none|nil|zero)$", each) for each in strays)
    return FileFaultError(
        finding, **({} if are_many or says_something else {"na_values": (*strays,)})
    )


def _check_unit(column: Column, trained: str) -> None:
    """Refuse a test file's column whose numbers would not mean what training's did."""
    units = {column.unit, trained}
    is_same = len(units) == 1 or ("" in units and is_currency(max(units)))
    if not is_same and np.nansum(np.abs(column.cells)) > 0:
        raise FileFaultError(
            f"The {column.title} holds {_kind(column.unit)}, but in training it held "
            f"{_kind(trained)}. Write it as the training file does."
        )


def _kind(unit: str) -> str:
    return {"": "plain numbers", DAYS: "dates", TIME: "times"}.get(
        unit, f"numbers in {quoted(unit)}"
    )
