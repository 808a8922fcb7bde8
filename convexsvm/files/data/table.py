"""The table that every format becomes, and the role of each of its columns."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from convexsvm.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.assembly import assemble
from convexsvm.files.data.cells import is_currency, name_key, tidy
from convexsvm.files.data.columns import Column, Declared, Role, described, settle_types
from convexsvm.files.data.layout import Dataset, Layout, feature_places
from convexsvm.files.data.request import FileFaultError, Request, all_quoted, in_each, quoted
from convexsvm.numerics.arrays import Indices

_MOST_COLUMNS = 1_000_000


class Rows(NamedTuple):
    """A table's cells, as `Column` takes them, by place. A sparse matrix is at its first place."""

    columns: dict[int, Any]
    lines: Indices
    decimal: str | None = None


@dataclass
class Table:
    """What a file says of its columns, and the way to its rows.

    Attributes:
        header: The columns' names as they were written, if they were.
        parse: Gives the rows, from each used column's role and the places of those that are text.
        declared: The columns that the file declares to hold categories or text.
        label: The label's place, if the file shows it.
        delimiter: None unless the file is a table in text, which declares nothing.
    """

    header: list[str] | None
    width: int
    parse: Callable[[dict[int, Role], set[int]], Rows]
    declared: dict[int, Declared | None] = field(default_factory=dict)
    label: int | None = None
    delimiter: str | None = None

    def __post_init__(self) -> None:
        """Make the names distinct. A column that has none goes by its number, from 1."""
        check_width(self.width)
        self.written = [" ".join(tidy(name).split()) for name in self.header or [""] * self.width]
        self.places: dict[str, int] = {}
        copies = Counter[str]()
        for place, name in enumerate(self.written):
            name = stem = name or (f"column {place + 1}" if self.header else str(place + 1))
            while name in self.places:  # Counting copies gives the same name wherever they stand.
                copies[stem] += 1
                name = f"{stem} ({copies[stem] + 1})"
            self.places[name] = place
        self.names = list(self.places)
        keys = list(map(name_key, self.names)) if self.header else []
        counts = Counter(keys)
        self._similar = {each: place for place, each in enumerate(keys) if counts[each] == 1}

    def named(self, name: str) -> int | None:
        """The place of the column of this name, or else of the only one with a similar name."""
        return self.places.get(name, self._similar.get(name_key(name)))

    def find(self, option: str, request: Request) -> list[int]:
        """The places of the columns that an option gives."""
        given, places = getattr(request, option), []
        for name in given if isinstance(given, tuple) else [given] * (given is not None):
            # On the command line, commas separate names unless they are in one.
            is_list = request.flags and isinstance(given, tuple) and self.named(str(name)) is None
            for part in map(str.strip, str(name).split(",")) if is_list else [name]:
                places.append(self._place(part, option, request))
        return places

    def _place(self, name: object, option: str, request: Request) -> int:
        if isinstance(name, str):
            is_whole = name.removeprefix("-").isdecimal() and len(name) < 10
            place = self.places.get(name) if is_whole else self.named(name)
            if place is not None:
                return place
            name = int(name) if is_whole else name
        if isinstance(name, numbers.Integral) and 0 < abs(int(name)) <= self.width:
            return int(name) - 1 if int(name) > 0 else self.width + int(name)
        others = f", or one of: {all_quoted(self.names)}" if self.header else ": it has no header"
        raise InputError(
            f"It has no column {name!r} for {request.option(option)}. Give a number from 1 to "
            f"{self.width}{others}."
        )


def check_width(width: int) -> None:
    """Refuse a table of too many columns."""
    if width > _MOST_COLUMNS:
        raise InputError(f"It has {width:,} columns, past the limit of {_MOST_COLUMNS:,}.")


def read_table(table: Table, request: Request) -> Dataset:
    """Give each column its role and its type, and assemble them."""
    request.refuse("a table", "index_base")
    if request.like is not None:
        return _read_like(table, request.like, request)
    if request.merge is None:
        request.merge = table.delimiter is not None
    roles = _training_roles(table, request)
    categorical = set(table.find("categorical", request))
    table.declared |= dict.fromkeys(categorical, "categories")
    columns, decimal = _columns(table, roles, categorical, request)
    features = [place for place in columns if roles[place] == "feature"]
    for place in features:
        columns[place].can_go = len(features) > 1
    conventions = settle_types(list(columns.values()), request, table.delimiter, decimal)
    for place in features:
        may_name_rows = bool(table.header) and place == 0
        if not table.written[place] and _is_padding(columns[place], may_name_rows):
            del columns[place], roles[place]
    if "feature" not in roles.values():
        raise InputError("It has no column to use as a feature.")
    data = assemble(
        columns,
        request,
        is_label_sure=request.label is not None or table.label is not None,
        columns=tuple(table.names),
        header=bool(table.header),
        label=next((place for place in roles if roles[place] == "label"), None),
        ignored=tuple(at for at in range(table.width) if roles.get(at) not in ("feature", "label")),
        units=tuple((place, each.unit) for place, each in columns.items() if each.unit),
        delimiter=table.delimiter,
        **conventions,
    )
    if not request.precomputed:
        return data
    n, d = data.X.shape
    if n != d:
        raise InputError(
            f"With {request.option('precomputed', True)}, a table needs a column of kernel values "
            f"for each row that is used, but it has {d:,} for {counted(n, 'row')}."
        )
    return replace(data, layout=replace(data.layout, serial_numbers=tuple(range(1, n + 1))))


def _columns(
    table: Table, roles: dict[int, Role], categorical: set[int], request: Request
) -> tuple[dict[int, Column], str | None]:
    """The columns that have a role, by place, and the decimal mark if parsing has found it."""
    spelled = ("groups",) if request.task == "regression" else ("groups", "label")
    as_text = {place for place in roles if place in categorical or roles[place] in spelled}
    rows, columns = table.parse(roles, as_text), {}
    for place in filter(rows.columns.__contains__, roles):
        name = table.names[place] if table.header else place + 1
        column = Column(name, rows.columns[place], rows.lines, request, roles[place])
        column.as_text = place in as_text
        column.declared = table.declared.get(place) if column.as_text or column.is_open else None
        columns[place] = column
    return columns, rows.decimal


def _is_padding(column: Column, may_name_rows: bool) -> bool:
    """Whether a feature that has no name is empty, or only names the rows."""
    if column.gaps.all():
        column.request.note("Left out what has no name and is empty: ", column.title, ".")
    elif may_name_rows and column.declared != "categories" and column.names_the_rows:
        column.request.note("Left out column 1, which has no name and holds row identifiers.")
    else:
        return False
    return True


def _training_roles(table: Table, request: Request) -> dict[int, Role]:
    """The role of each column that is used. The features come first, in their order."""
    others: tuple[Role, ...] = ("sample_weight", "groups")
    roles = {place: role for role in others for place in table.find(role, request)}
    ignored = {*table.find("ignore", request), *roles}
    used = [place for place in range(table.width) if place not in ignored]
    named = table.find("label", request) or [place for place in used if place == table.label]
    labelled = request.task != "one_class" or bool(named or request.classes)
    if len(used) < 1 + labelled:
        options = f"{request.option('delimiter')} or {request.option('format', 'libsvm')}"
        advice = f" If the cells were not split, use {options}."
        advice *= table.width == 1 and table.delimiter is not None
        raise InputError(
            f"Training needs {'a label and ' * labelled}a feature, but it has "
            f"{counted(len(used), 'column')} to use.{advice}"
        )
    for label in (named or used[-1:]) if labelled else ():
        if label in ignored:
            role = f"the {roles[label]}" if label in roles else "ignored"
            raise InputError(f"The label, {quoted(table.names[label])}, cannot be {role} as well.")
        roles[label] = "label"
    for name, written in zip(table.names, table.written, strict=True):
        if written and name != written:
            request.note("The header repeats a name, so later columns go by ", quoted(name), ".")
    features: dict[int, Role] = {place: "feature" for place in used if place not in roles}
    return features | roles


def _read_like(table: Table, like: Layout, request: Request) -> Dataset:
    """Read a test file. Each column must have the type and the unit that it had in training."""
    match = _by_name if table.header and like.header else _by_place
    named = next(iter(table.find("label", request)), None)
    features, label = match(table, like, named, set(table.find("ignore", request)), request)
    trained: dict[Any, Any] = dict(zip(features, feature_places(like), strict=False))
    roles: dict[int, Role] = dict.fromkeys(features, "feature")
    if label is not None:
        roles[label], trained[label] = "label", like.label
    categories, units = dict(like.categories), dict(like.units)
    categorical = {here for here, there in trained.items() if there in categories}
    columns, decimal = _columns(table, roles, categorical, request)
    for place, column in columns.items():
        column.categories = (
            like.classes if place == label else categories.get(trained.get(place, -1), ())
        )
    settle_types(list(columns.values()), request, table.delimiter, decimal)
    in_each(columns, lambda at: _check_unit(columns[at], units.get(trained.get(at, -1), "")))
    return assemble(columns, request)


def _check_unit(column: Column, trained: str) -> None:
    """Refuse a test file's column whose numbers would not mean what training's did."""
    units = {column.unit, trained}
    is_same = len(units) == 1 or ("" in units and is_currency(max(units)))
    if not (is_same or column.is_sparse) and np.nansum(np.abs(column.cells)) > 0:
        raise FileFaultError(
            f"The {column.title} holds {described(column.unit)}, but in training it held "
            f"{described(trained)}. Write it as the training file does."
        )


def _by_name(
    table: Table, like: Layout, label: int | None, ignored: set[int], request: Request
) -> tuple[list[int], int | None]:
    """The places of training's features, in its order, and of the label if it is there."""
    exact = {table.places.get(name) for name in like.columns}
    found = [
        place if name in table.places or place not in exact else None
        for name, place in zip(like.columns, map(table.named, like.columns), strict=True)
    ]
    features, taken = [], {label, *ignored}
    for there in feature_places(like):
        here = found[there]
        if here is None or here in taken:
            advice = f" To match columns by their order, use {request.option('skip', 1)}."
            raise InputError(
                f"The model needs a column {quoted(like.columns[there])}, which is not among the "
                f"features here: {all_quoted(table.names)}.{advice * bool(table.delimiter)}"
            )
        features.append(here)
        taken.add(here)
    if label is None and like.label is not None and found[like.label] not in taken:
        label = found[like.label]
    hint = f" If one is the label, name it with {request.option('label')}." * (label is None)
    for place in sorted(set(range(table.width)) - {label, *found, *ignored}):
        if table.written[place]:
            title = f"column {quoted(table.names[place])}"
            request.note("Left out ", title, f", which the model does not use.{hint}")
    return features, label


def _by_place(
    table: Table, like: Layout, label: int | None, ignored: set[int], request: Request
) -> tuple[list[int], int | None]:
    """The same by order. The file may lack training's label, its ignored columns, or both."""
    # Where training had no label column, one is imagined after the others.
    width = (len(like.columns) or like.n_features) + (like.label is None)
    unlabelled = bool(like.columns) and like.label is None
    label_there = width - 1 if like.label is None else like.label
    unused = {label_there, *like.ignored}
    here = [place for place in range(table.width) if place != label and place not in ignored]
    choices = [{label_there}, unused]
    if label is None and not unlabelled:
        choices += [set(), set(like.ignored)]
    fitting = [omitted for omitted in choices if width - len(omitted) == len(here)]
    if not fitting:
        needed = width - len(unused)
        labels = f". Name a label column with {request.option('label')}"
        raise InputError(
            f"It has {counted(len(here), 'column')} to match by their order, but the model needs "
            f"{needed}{labels if unlabelled else f', or {needed + 1} with the label'}. Leave out "
            f"others with {request.option('ignore')}."
        )
    if fitting[0] != fitting[-1] and not ignored:
        raise InputError(
            "It has one column fewer than the training file, and no names to tell whether that is "
            f"the label or the ignored one. Name the label with {request.option('label')}, or the "
            f"column to leave out with {request.option('ignore')}."
        )
    there = [place for place in range(width) if place not in fitting[0]]
    places = dict(zip(there, here, strict=True))
    if like.header or table.header:
        request.note("Columns were matched by their order, since one side has no names.")
    return [places[at] for at in there if at not in unused], places.get(label_there, label)
