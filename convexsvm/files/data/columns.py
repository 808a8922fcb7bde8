"""A column's type: numbers or text, as training had it, as the file declares, or else by guess.

`settle_types` takes the steps in order. Cells that arrive as numbers or dates stay so. All others
become `Text`, in which each distinct cell is looked at only once.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from convexsvm.files.data import cells
from convexsvm.files.data.cells import DAYS, TIME, Quantity, is_currency, quantity, unit_of
from convexsvm.files.data.layout import Layout
from convexsvm.files.data.request import (
    ColumnName,
    FileFaultError,
    Request,
    in_each,
    on_lines,
    quoted,
)
from convexsvm.numerics.arrays import Indices, Mask
from convexsvm.problem.checks import LARGEST_VALUE

Role = Literal["feature", "label", "sample_weight", "groups"]
Declared = Literal["categories", "text"]

_MOST_MARKERS = 3  # More kinds of stray cell than this are not spellings of "no value".
_COMMON_MARKERS = (-99, -999, -9999, -99999, 999, 9999, 99999)
_VERSION = re.compile(r"\d+(\.(0|[1-9]\d?)){2}")  # Dates have 01 for 1, or end in 2024.


@dataclass(frozen=True)
class Text:
    """A column as its distinct cells, and each row's place among them: −1 if it is missing."""

    values: list[Any]
    codes: Indices

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))

    def per_row(self, entries: Any, gap: Any) -> Any:
        """Spread one entry for each distinct cell over the rows."""
        return np.array([*entries, gap])[self.codes]

    def respelled(self, values: Sequence[str | None]) -> Text:
        """With each distinct cell replaced. None makes it missing."""
        codes, distinct = pd.factorize(np.array(values, object))
        return Text(distinct.tolist(), np.append(codes, -1)[self.codes])

    def __getitem__(self, rows: Any) -> Text:
        some = Text(self.values, self.codes[rows])
        pairs = zip(self.values, some.counts.tolist(), strict=True)
        return some.respelled([value if count else None for value, count in pairs])


@dataclass(eq=False)
class Column:
    """A column on its way from the file's cells to numbers or categories.

    Attributes:
        name: What the user would call it. For sparse features, the index of the first.
        cells: Floats with NaN in the gaps, `Text`, or a sparse matrix of several features. Before
            `settle_types`, it can be any array or Series.
        lines: The line on which each row starts.
        as_text: Whether its role, the user or training makes it text, whatever it looks like.
        declared: What the file or the user says that it holds, if that is not numbers.
        can_go: Whether it is a training feature, and not the only one.
        decimal: The file's decimal mark.
        unit: That of its numbers.
        categories: Those of its text, in the order of their features. For labels, the classes.
    """

    name: ColumnName
    cells: Any
    lines: Indices
    request: Request
    role: Role = "feature"
    as_text: bool = False
    declared: Declared | None = None
    can_go: bool = False
    decimal: str = "."
    unit: str = ""
    categories: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"column {quoted(self.name) if isinstance(self.name, str) else self.name}"

    @property
    def is_text(self) -> bool:
        return isinstance(self.cells, Text)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.cells, sparse.csr_array)

    @property
    def is_open(self) -> bool:
        """Whether its type is for the file to show. Any other has the type that its role needs."""
        return self.role == "feature" and self.request.like is None and not self.as_text

    @property
    def gaps(self) -> Mask:
        if self.is_sparse:
            return np.asarray(np.isnan(self.cells.sum(axis=1)))
        return np.asarray(self.cells.codes < 0 if self.is_text else np.isnan(self.cells))

    @property
    def n_values(self) -> int:
        if self.is_sparse:
            return len(self.lines)
        return len(self.cells.values if self.is_text else pd.unique(self.cells))

    @property
    def has_few_values(self) -> bool:
        """Whether the cells recur as classes do."""
        n = len(self.lines)
        return self.n_values <= (min(30, n / 2) if self.is_text else min(10, n / 3))

    @property
    def names_the_rows(self) -> bool:
        """Whether each row has a word or a whole number of its own."""
        is_whole = self.is_text or bool((self.cells == np.round(self.cells)).all())
        return is_whole and self.n_values == len(self.lines)

    def class_key(self, cell: str, merge: bool) -> float | str:
        """What two spellings of one class have in common. With `merge`, a number's is its value."""
        value = cells.number(cell, self.decimal) if merge else None
        is_exact = value is not None and abs(value) < 2**53
        return value + 0.0 if value is not None and is_exact else cells.key(cell, merge)

    def first(self, chosen: Sequence[bool]) -> tuple[str, Indices]:
        """Of the chosen distinct cells, the one that comes first, and the lines of them all."""
        rows = np.flatnonzero(self.cells.per_row(chosen, False))
        return self.cells.values[self.cells.codes[rows[0]]], self.lines[rows]

    def useless(self, finding: str, advice: str = "") -> FileFaultError:
        """The fault of a column that a model cannot use as it is."""
        if not self.can_go:
            return FileFaultError(finding + advice)
        ignore = self.request.option("ignore", self.name)
        return FileFaultError(f"{finding} Leave it out with {ignore}.{advice}", ignore=(self.name,))


def settle_types(
    columns: list[Column], request: Request, delimiter: str | None, decimal: str | None
) -> dict[str, Any]:
    """Make each column floats or tidy `Text`. Returns the decimal mark and the order of dates."""
    columns = [column for column in columns if not column.is_sparse]
    in_each(columns, _convert)
    texts = [column for column in columns if column.is_text]
    written = [c for c in texts if not c.declared and (c.role == "label" or not c.as_text)]
    strings = (cell for each in written for cell in each.cells.values if isinstance(cell, str))
    decimal = decimal or cells.find_decimal(strings, delimiter, request)
    for column in written if decimal is None else ():
        _question_decimal(column, delimiter)
    if decimal == "," and request.decimal is None:
        request.note("Read the comma as the decimal mark.")
    for column in texts:
        column.decimal = decimal or "."
        _tidy(column)
        if column.role == "label" and request.like is not None:
            _remove_placeholder(column, request.like)
    in_each([column for column in texts if column.is_open], _guess)
    numeric = [column for column in texts if not column.as_text]
    order = cells.find_date_order((cell for c in numeric for cell in c.cells.values), request)
    in_each([c for c in columns if not c.as_text], partial(_make_numbers, order=order or "dmy"))
    return {"decimal": decimal, "dates": order}


def _convert(column: Column) -> None:
    """Convert an array or a Series to numbers, or to `Text` of whatever it holds."""
    values = column.cells
    if column.is_text:
        return
    kind = "O" if column.as_text or (column.is_open and column.declared) else values.dtype.kind
    if kind in "mM":
        column.unit = DAYS if kind == "M" else TIME
        since = pd.to_datetime(values, utc=True) - cells.ORIGIN if kind == "M" else values
        column.cells = np.asarray(since / pd.Timedelta(days=1))
        column.request.note(f"Read dates and times as {column.unit}: ", column.title, ".")
    elif kind in "biuf":
        can_hold_na = not isinstance(values.dtype, np.dtype)  # As pandas's own types do.
        column.cells = (
            values.to_numpy(float, na_value=np.nan) if can_hold_na else np.asarray(values)
        )
    else:
        try:
            codes, distinct = map(np.asarray, pd.factorize(values))
            if distinct.dtype.kind in "cV":
                raise TypeError
        except (TypeError, NotImplementedError):
            finding = f"The {column.title} holds lists, records or complex numbers."
            raise column.useless(finding, " Give each number a column of its own.") from None
        are_dates = distinct.dtype.kind in "mM"  # Which `tolist` may turn into integers.
        column.cells = Text(list(distinct) if are_dates else distinct.tolist(), codes)


def _question_decimal(column: Column, delimiter: str | None) -> None:
    """Refuse a cell such as 1,234, where nothing has shown the decimal mark."""
    option, may_group = column.request.option, cells.may_group(delimiter, column.request)
    for cell in column.cells.values:
        if not (isinstance(cell, str) and ("," in cell or "." in cell)):
            continue
        point, comma = quantity(cell, ".", "dmy"), quantity(cell, ",", "dmy")
        is_money = point is not None and is_currency(point.unit)
        if point and comma and point != comma and ("," in cell or may_group or is_money):
            likelier = "," if "," in cell and delimiter != "," else "."
            if is_money:  # It seldom has three decimals.
                likelier = "." if "," in cell or point.unit in "$£¥" else ","
            line = column.first([each == cell for each in column.cells.values])[1][0]
            raise FileFaultError(
                f"Line {line} has {quoted(cell)}, which is {point.value:.15g} with "
                f"{option('decimal', '.')} and {comma.value:.15g} with {option('decimal', ',')}. "
                "No other cell settles it, so give one of the two.",
                decimal=likelier,
            )


def _tidy(column: Column) -> None:
    """Spell each cell as text with nothing around it, and make gaps of the markers."""
    request, decimal, known = column.request, column.decimal, set(column.categories)
    spellings = {cells.number(each, decimal): each for each in column.categories}
    words = []
    for value in column.cells.values:
        word = cells.tidy(cells.spelled(value, decimal))
        is_respelled = type(value) in (int, float) and word not in known  # As 7 may be "07".
        words.append(spellings.get(value, word) if is_respelled else word)
    markers = set(filter(cells.marker_test(request, decimal), words))
    # A file that declares types has missing values of its own, so its NA may be North America.
    real = markers if column.declared and request.like is None else markers & known
    for word in sorted(real - {""}) if request.has_usual_markers else ():
        if cells.marker_test(Request())(word):
            markers = markers - {word}
            if column.declared == "text" and request.like is None:
                advice = f". To count it as missing, use {request.option('na_values', word)}."
                request.note(f"Took {quoted(word)} as a value in ", column.title, advice)
    column.cells = column.cells.respelled([None if word in markers else word for word in words])


def _remove_placeholder(labels: Column, like: Layout) -> None:
    """Make a gap of the only word among numbers, or of an unseen class that all the rows have."""
    values, stand_ins = labels.cells.values, []
    if like.task == "regression" or like.class_values is not None:
        stand_ins = [cell for cell in values if unit_of(cell) is None]
    if like.classes and len(values) == 1 and len(labels.lines) > 1:
        merge = like.merge or like.class_values is not None
        known = like.class_values or [labels.class_key(name, merge) for name in like.classes]
        stand_ins = [] if labels.class_key(values[0], merge) in known else values
    if len(stand_ins) == 1:
        labels.request.note(f"Took {quoted(stand_ins[0])} to stand for an unknown label.")
        labels.cells = labels.cells.respelled([None if c in stand_ins else c for c in values])


def _guess(column: Column) -> None:
    """Leave a feature as text unless it is mostly quantities, by rows or by distinct cells."""
    sample, request = column.cells[:: 1 + len(column.lines) // 2000], column.request
    numeric, counts = np.fromiter(map(cells.is_quantity, sample.values), bool), sample.counts
    are_few = 2 * counts[numeric].sum() < counts.sum() and 3 * numeric.sum() < 2 * len(numeric)
    column.as_text = bool(are_few) or column.declared == "categories"
    if column.as_text or not sample.values:
        return
    example = sample.values[numeric.argmax()]
    as_categories = request.option("categorical", column.name)
    if not request.dates and all(map(_VERSION.fullmatch, sample.values)):
        raise FileFaultError(
            f"The {column.title} could hold dates or version numbers, such as {quoted(example)}. "
            f"Give the order of dates with {request.option('dates')}, or use {as_categories}.",
            **({} if numeric.all() else {"categorical": (column.name,)}),
        )
    if column.declared and not request.decimal and set(map(unit_of, sample.values)) - {DAYS, TIME}:
        are_codes = len(numeric) <= 10 and all(map(str.isalnum, sample.values))
        column.as_text = are_codes or bool(numeric.mean() < 0.9)
        if not column.as_text:
            decimal = cells.find_decimal(sample.values, None, request) or "."
            raise FileFaultError(
                f"The {column.title} holds numbers that are stored as text, such as "
                f"{quoted(example)}. Use {request.option('decimal', decimal)} to read them as "
                f"numbers, or {as_categories} if they are categories.",
                decimal=decimal,
            )


def _make_numbers(column: Column, order: str) -> None:
    """Make the cells floats, with NaN for each marker, and check their size."""
    request = column.request
    values = _quantities(column, order) if column.is_text else column.cells
    if request.na_values and column.unit not in (DAYS, TIME):
        values = np.where(cells.marked_missing(values, request), np.nan, values)
    values = column.cells = np.asarray(values, float)
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    if max(most, -least) > LARGEST_VALUE:
        huge = np.abs(values) > LARGEST_VALUE
        markers = tuple(map(repr, pd.unique(values[huge]).tolist()))
        raise FileFaultError(
            f"Line {column.lines[huge][0]} has {markers[0]} in {column.title}. Numbers must be "
            f"finite, and within ±{LARGEST_VALUE:g}. Correct it, or use "
            f"{request.option_for_marker(markers[0])} to count it as missing.",
            **({"na_values": markers} if len(markers) <= _MOST_MARKERS else {}),
        )
    for extreme in (least, most) if request.like is None else ():
        _note_any_marker(column, extreme)


def _note_any_marker(column: Column, extreme: float) -> None:
    """Point out a whole number that lies far beyond the others, as markers such as −200 do."""
    request, values, is_common = column.request, column.cells, extreme in _COMMON_MARKERS
    if not (is_common or (extreme <= -9 and extreme.is_integer())):
        return
    others = values[np.abs(values - extreme) > 0]
    recurs = np.count_nonzero(values == extreme) > 1
    if (is_common or recurs) and len(others) > 1 and (others / extreme < 0.4).all():
        marker = f"{extreme:.15g}"
        options = f"{request.option_for_marker(marker)} with {request.option('missing', 'mean')}"
        start = f"{marker} lies far beyond the other values in "
        request.note(start, column.title, f". If it marks a missing value, use {options}.")


def _quantities(column: Column, order: str) -> Any:
    """The values of text, which must be quantities of one unit. `order` is that of dates."""
    text, note = column.cells, column.request.note
    found = [quantity(cell, column.decimal, order) for cell in text.values]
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
        finding = f"Line {lines[0]} has {quoted(cell)} in {column.title}, which {doubt[1]}."
        raise FileFaultError(finding)
    for cell, value in zip(text.values, values, strict=True):
        if not cells.is_plain(cell, column.decimal):
            unit = f" {column.unit}" * (column.unit in (DAYS, TIME))
            note("Read ", f"{quoted(cell)} in {column.title} as {value:.15g}{unit}", ".")
            break
    return text.per_row(values, np.nan)


def _stray_cells(column: Column, stray: list[bool], found: list[Quantity | None]) -> FileFaultError:
    """The fault of a column in which not all the cells are quantities of one unit."""
    request, values = column.request, column.cells.values
    cell, lines = column.first(stray)
    others = f" (see also {on_lines(lines[1:])})" if len(lines) > 1 else ""
    finding = f"Line {lines[0]} has {quoted(cell)} in {column.title}, which "
    finding += f"must hold {described(column.unit)}{others}. "
    if found[values.index(cell)] is None and unit_of(cell) is not None:
        option = request.option("dates" if unit_of(cell) == DAYS else "decimal")
        return FileFaultError(f"{finding}A file must keep to one convention: see {option}.")
    if all(stray) and column.role == "label" and request.like is None:
        return FileFaultError(f"{finding}Name another column, or if these are classes, classify.")
    if lines.tolist() == column.lines[:1].tolist() and unit_of(f"1 {cell}"):
        finding += "If that line is a row of units, delete it. "
        return FileFaultError(f"{finding}For no value, see {request.option('na_values')}.")
    finding += f"Correct it, or use {request.option_for_marker(cell)} to count it as missing."
    strays = tuple(each for each, is_stray in zip(values, stray, strict=True) if is_stray)
    are_many = len(strays) > _MOST_MARKERS
    if column.is_open:
        advice = f" If it holds categories, use {request.option('categorical', column.name)}."
        recur = 2 * len(values) <= len(column.lines)
        if (are_many and recur) or (column.has_few_values and re.search(r"\w", "".join(strays))):
            return FileFaultError(finding + advice, categorical=(column.name,))
        are_whole = not column.unit and all(each.value.is_integer() for each in found if each)
        if are_many and are_whole and re.match(r"[^\W\d].*\d", cell):
            example = f"such as {quoted(cell)} on line {lines[0]}"
            return column.useless(f"The {column.title} holds identifiers, {example}.", advice)
        finding += advice
    # <5 and "none" say something, so they are not to be thrown away. #DIV/0! is Excel's.
    says_something = any(re.match(r"(?!#).*\d|(none|nil|zero)$", each) for each in strays)
    return FileFaultError(finding, **({} if are_many or says_something else {"na_values": strays}))


def described(unit: str) -> str:
    """What messages call the quantities of this unit."""
    names = {"": "plain numbers", DAYS: "dates", TIME: "times"}
    return names.get(unit, f"numbers in {quoted(unit)}")
