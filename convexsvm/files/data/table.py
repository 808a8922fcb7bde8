"""The table that every format becomes, and which of its columns are features and label."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import name_key, tidy
from convexsvm.files.data.layout import Layout, feature_places
from convexsvm.files.data.request import ColumnName, Request, all_quoted, listed, quoted
from convexsvm.numerics.arrays import Indices

_MOST_COLUMNS = 1_000_000
Declared = Literal["categories", "text"]


class Rows(NamedTuple):
    """A table's cells.

    Attributes:
        columns: By place, an array or a Series of numbers, dates or text, with pandas's missing
            values. A sparse matrix stands for a run of features, at the place of the first.
        lines: The line on which each row starts.
        decimal: The decimal mark of the numbers that are still text, if anything shows it.
    """

    columns: dict[int, Any]
    lines: Indices
    decimal: str | None


@dataclass
class Roles:
    """Places of columns, from 0. `trained` gives each one's place in the training file."""

    features: list[int]
    label: int | None
    categorical: set[int]
    trained: dict[int, int]
    weight: int | None = None
    group: int | None = None

    @property
    def used(self) -> list[int]:
        places = *self.features, self.label, self.weight, self.group
        return [place for place in places if place is not None]

    def as_text(self, request: Request) -> set[int]:
        """The columns whose spelling matters, whatever they look like."""
        others = self.group, None if request.task == "regression" else self.label
        return self.categorical | {place for place in others if place is not None}


class Table:
    """What a file says of its columns, and the way to its rows.

    Attributes:
        names: The header's, made distinct. A column that has none goes by its number, from 1.
        parse: Gives the cells of the columns that have a role.
        declared: The columns that the file declares to hold categories or text.
        label: The label's place, if the file shows it.
        delimiter: None unless the file is a table in text, which declares nothing.
    """

    def __init__(
        self,
        header: list[str] | None,
        width: int,
        parse: Callable[[Roles], Rows],
        *,
        declared: dict[int, Declared | None] | None = None,
        label: int | None = None,
        delimiter: str | None = None,
    ) -> None:
        check_width(width)
        self.parse, self.label, self.delimiter = parse, label, delimiter
        self.declared = declared or {}
        self.header = header is not None
        given = [" ".join(tidy(name).split()) for name in header or [""] * width]
        self.unnamed = {place for place, name in enumerate(given) if not name}
        self.places: dict[str, int] = {}
        self.renamed: list[str] = []
        copies = Counter[str]()
        for place, name in enumerate(given):
            name = stem = name or (f"column {place + 1}" if self.header else str(place + 1))
            while name in self.places:  # Counting copies gives the same name wherever they stand.
                copies[stem] += 1
                name = f"{stem} ({copies[stem] + 1})"
            if name != stem:
                self.renamed.append(name)
            self.places[name] = place
        self.names = list(self.places)
        keys = list(map(name_key, self.names)) if self.header else []
        counts = Counter(keys)
        self._similar = {each: place for place, each in enumerate(keys) if counts[each] == 1}

    def name(self, place: int) -> ColumnName:
        """What the user would call the column in an option."""
        return self.names[place] if self.header else place + 1

    def named(self, name: str) -> int | None:
        return self.places.get(name, self._similar.get(name_key(name)))

    def find(self, option: str, request: Request) -> int | None:
        """The place of the column that an option gives, if it gives one."""
        name = getattr(request, option)
        return None if name is None else self._place(name, option, request)

    def find_all(self, option: str, request: Request) -> set[int]:
        names = getattr(request, option)
        if request.flags:  # On the command line, commas separate names unless they are in one.
            names = [
                part.strip()
                for name in map(str, names)
                for part in ([name] if self.named(name) is not None else name.split(","))
            ]
        return {self._place(name, option, request) for name in names}

    def _place(self, name: object, option: str, request: Request) -> int:
        width = len(self.names)
        if isinstance(name, str):
            is_whole = name.removeprefix("-").isdecimal() and len(name) < 10
            place = self.places.get(name) if is_whole else self.named(name)
            if place is not None:
                return place
            name = int(name) if is_whole else name
        if isinstance(name, numbers.Integral) and 0 < abs(int(name)) <= width:
            return int(name) - 1 if int(name) > 0 else width + int(name)
        others = f", or one of: {all_quoted(self.names)}" if self.header else ": it has no header"
        raise InputError(
            f"It has no column {name!r} for {request.option(option)}. Give a number from 1 to "
            f"{width}{others}."
        )


def check_width(width: int) -> None:
    """Refuse a table of too many columns."""
    if width > _MOST_COLUMNS:
        raise InputError(f"It has {width:,} columns, past the limit of {_MOST_COLUMNS:,}.")


def title(name: ColumnName) -> str:
    """What messages call a column."""
    return f"column {quoted(name) if isinstance(name, str) else name}"


def training_roles(table: Table, request: Request) -> Roles:
    """Decide which columns of a training table are features, and which is the label."""
    weight, group = table.find("sample_weight", request), table.find("groups", request)
    ignored = table.find_all("ignore", request) | {weight, group}
    used = [place for place in range(len(table.names)) if place not in ignored]
    label = table.find("label", request)
    if label is None and table.label in used:
        label = table.label
    labelled = request.task != "one_class" or label is not None or bool(request.classes)
    if len(used) < 1 + labelled:
        options = f"{request.option('delimiter')} or {request.option('format', 'libsvm')}"
        is_unsplit = len(table.names) == 1 and table.delimiter is not None
        raise InputError(
            f"Training needs {'a label and ' * labelled}a feature, but it has "
            f"{counted(len(used), 'column')} to use."
            + f" If the cells were not split, use {options}."
            * is_unsplit
        )
    if labelled:
        label = used[-1] if label is None else label
        if label in ignored:
            role = {weight: "the weights", group: "the groups"}.get(label, "ignored")
            raise InputError(f"The label, {title(table.name(label))}, cannot be {role} as well.")
        used.remove(label)
    for name in table.renamed:
        request.note("The header repeats a name, so the later columns go by ", quoted(name), ".")
    categorical = table.find_all("categorical", request) - ignored
    return Roles(used, label, categorical, {}, weight, group)


def matching_roles(table: Table, layout: Layout, request: Request) -> Roles:
    """The places of the training file's features, in its order, and of the label if it is there."""
    match = _by_name if table.header and layout.header else _by_place
    ignored = table.find_all("ignore", request)
    features, label = match(table, layout, table.find("label", request), ignored, request)
    trained = dict(zip(features, feature_places(layout), strict=False))
    encoded = dict(layout.categories)
    categorical = {here for here, there in trained.items() if there in encoded}
    if label is not None and layout.label is not None:
        trained[label] = layout.label
    return Roles(features, label, categorical, trained)


def _by_name(
    table: Table, layout: Layout, label: int | None, ignored: set[int], request: Request
) -> tuple[list[int], int | None]:
    exact = {table.places.get(name) for name in layout.columns}
    found = [
        place if name in table.places or place not in exact else None
        for name, place in zip(layout.columns, map(table.named, layout.columns), strict=True)
    ]
    features = []
    taken = {label, *ignored}
    for there in feature_places(layout):
        here = found[there]
        if here is None or here in taken:
            by_order = f"use {request.option('skip', 1)} to pass over the header"
            raise InputError(
                f"The model needs a column {quoted(layout.columns[there])}, which is not among the "
                f"features here: {all_quoted(table.names)}."
                + f" To match columns by their order, {by_order}."
                * (table.delimiter is not None)
            )
        features.append(here)
        taken.add(here)
    if label is None and layout.label is not None and found[layout.label] not in taken:
        label = found[layout.label]
    if extra := set(range(len(table.names))) - {label, *found, *ignored} - table.unnamed:
        hint = f" If one is the label, name it with {request.option('label')}." * (label is None)
        titles = listed([title(table.name(place)) for place in sorted(extra)])
        request.note(f"Left out {titles}, which the model does not use.{hint}")
    return features, label


def _by_place(
    table: Table, layout: Layout, label: int | None, ignored: set[int], request: Request
) -> tuple[list[int], int | None]:
    """Match a file that has all the training columns, or lacks the label or the ignored ones."""
    # Where training had no label column, one is imagined after the others.
    width = (len(layout.columns) or layout.n_features) + (layout.label is None)
    unlabelled = bool(layout.columns) and layout.label is None
    label_there = width - 1 if layout.label is None else layout.label
    unused = {label_there, *layout.ignored}
    here = [place for place in range(len(table.names)) if place != label and place not in ignored]
    fitting = {
        frozenset(omitted)
        for omitted in (set[int](), {label_there}, set(layout.ignored), unused)
        if width - len(omitted) == len(here)
        and (label_there in omitted or (label is None and not unlabelled))
    }
    if len(fitting) > 1 and ignored:
        fitting = {omitted for omitted in fitting if label_there in omitted}
    if not fitting:
        needed = width - len(unused)
        with_label = f", or {needed + 1} with the label."
        if unlabelled:
            with_label = f". Name a label column with {request.option('label')}."
        raise InputError(
            f"It has {counted(len(here), 'column')} to match by their order, but the model needs "
            f"{needed}{with_label} Leave out others with {request.option('ignore')}."
        )
    if len(fitting) > 1:
        raise InputError(
            "It has one column fewer than the training file, and no names to tell whether that is "
            f"the label or the ignored one. Name the label with {request.option('label')}, or the "
            f"column to leave out with {request.option('ignore')}."
        )
    omitted = fitting.pop()
    there = [place for place in range(width) if place not in omitted]
    places = dict(zip(there, here, strict=True))
    if layout.header or table.header:
        request.note("Columns were matched by their order, since one side has no names.")
    return [places[at] for at in there if at not in unused], places.get(label_there, label)
