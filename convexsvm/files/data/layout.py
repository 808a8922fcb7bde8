"""What training fixes about a data file, so that later files are read the same way."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError

LARGEST_INDEX = 2**31 - 2
Task = Literal["classification", "regression", "one_class"]
TASKS = get_args(Task)


@dataclass(frozen=True, repr=False, kw_only=True)
class Layout:
    """How a file's cells become features and labels. `read_data` makes it, and takes it as `like`.

    Attributes:
        n_features: The number of columns of X.
        task: "classification", "regression" or "one_class".
        classes: The labels as they were spelled, in sort order. Only classification has any.
        class_values: The number that each class stands for, or None if the labels are text.
        columns: Each column's name, or its number if there is no header. Empty for a LIBSVM file.
        header: Whether those names came from a header.
        label: The label's place in `columns`, from 0, or None if there is no such column.
        ignored: The places of the columns that are left out.
        categories: For each text column, its place and its categories in the order of X.
        index_base: The LIBSVM index of the first feature, or None for a table.
        means: Each feature's mean in training, to fill missing values with.
        fill_missing: Whether training asked for missing values to be filled.
        na_values: The cells that count as missing, or None for the usual ones.
        merge: Whether text that differs only in case or spacing is the same.
        serial_numbers: For a precomputed kernel, the LIBSVM index of each column of X.
        encoding: As training was given it, like `skip`, `sheet` and `arrays`.
        delimiter: The training table's.
        decimal: Its decimal mark, if that was given or is a comma.
    """

    n_features: int
    task: Task = "classification"
    classes: tuple[str, ...] = ()
    class_values: tuple[float, ...] | None = None
    columns: tuple[str, ...] = ()
    header: bool = False
    label: int | None = None
    ignored: tuple[int, ...] = ()
    categories: tuple[tuple[int, tuple[str, ...]], ...] = ()
    index_base: int | None = None
    means: tuple[float, ...] | None = None
    fill_missing: bool = False
    na_values: tuple[str, ...] | None = None
    merge: bool = True
    serial_numbers: tuple[int, ...] | None = None
    # How the file was saved does not bear on its features, so equal layouts can differ in these.
    encoding: str | None = field(default=None, compare=False)
    delimiter: str | None = field(default=None, compare=False)
    decimal: str | None = field(default=None, compare=False)
    skip: int = field(default=0, compare=False)
    sheet: str | None = field(default=None, compare=False)
    arrays: tuple[str, ...] = field(default=(), compare=False)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """One for each column of X, with "column=category" for text. None for a LIBSVM file."""
        categories = dict(self.categories)
        names = list[str]()
        for place in feature_places(self):
            name = self._name(place)
            names += [f"{name}={each}" for each in categories.get(place, ())] or [name]
        return tuple(names) or None

    @property
    def label_name(self) -> str | None:
        """The label column's name. None for a LIBSVM file, or if there is no such column."""
        return None if self.label is None else self._name(self.label)

    def _name(self, place: int) -> str:
        return self.columns[place] if self.header else f"column {self.columns[place]}"

    def __repr__(self) -> str:
        return f"Layout({describe(self)})"


def describe(layout: Layout) -> str:
    """The number of features, and the number of classes or else the task."""
    labels = f"classes={len(layout.classes)}" if layout.classes else f"task={layout.task!r}"
    return f"features={layout.n_features}, {labels}"


def feature_places(layout: Layout) -> list[int]:
    """The places of the columns that become features: all but the label and the ignored."""
    others = {layout.label, *layout.ignored}
    return [place for place in range(len(layout.columns)) if place not in others]


def class_labels(layout: Layout) -> NDArray[Any]:
    """Each class's label, as `Dataset.y` holds it."""
    return label_array(layout.class_values or layout.classes)


def layout_to_json(layout: Layout) -> dict[str, Any]:
    """The layout's fields as JSON values, with lists for its tuples."""
    return {each.name: _nested(list, getattr(layout, each.name)) for each in fields(layout)}


def layout_from_json(value: object) -> Layout:
    """Rebuild a layout from `layout_to_json`'s result, and refuse a damaged one."""
    if not isinstance(value, dict) or set(value) != set(_FIELDS):
        raise InputError(f"A layout must have exactly the fields {', '.join(_FIELDS)}.")
    for name, is_valid in _FIELDS.items():
        if not is_valid(value[name]):
            raise InputError(f"The layout's field {name!r} is malformed.")
    layout = Layout(**{name: _nested(tuple, entry) for name, entry in value.items()})
    for name, agrees in _agreement(layout).items():
        if not agrees:
            raise InputError(f"The layout's field {name!r} does not fit its other fields.")
    return layout


def label_array(entries: Sequence[Any]) -> NDArray[Any]:
    """Labels as `Dataset.y` holds them: text, whole numbers or floats."""
    if isinstance(entries[0], str):
        # Fixed-width text would give every row the room of the longest label.
        return np.array(entries, dtype=object if max(map(len, entries)) > 64 else str)
    values = np.array(entries)
    return values.astype(np.int64) if (values == np.round(values)).all() else values


def _nested(kind: Callable[[Any], Any], value: object) -> Any:
    if isinstance(value, list | tuple):
        return kind(_nested(kind, each) for each in value)
    return value


_Test = Callable[[Any], bool]


def _whole(least: int, most: int = LARGEST_INDEX + 1) -> _Test:
    return lambda value: type(value) is int and least <= value <= most


def _list_of(test: _Test) -> _Test:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _optional(test: _Test) -> _Test:
    return lambda value: value is None or test(value)


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _are_names(value: Any) -> bool:
    return _list_of(_is_text)(value) and len(set(value)) == len(value)


def _is_encoding(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2
    return is_pair and _whole(0)(value[0]) and _are_names(value[1]) and len(value[1]) > 0


_FIELDS: dict[str, _Test] = {
    "n_features": _whole(1),
    "task": lambda value: value in TASKS,
    "classes": _are_names,
    "class_values": _optional(_list_of(_is_number)),
    "columns": _are_names,
    "header": _is_flag,
    "label": _optional(_whole(0)),
    "ignored": _list_of(_whole(0)),
    "categories": _list_of(_is_encoding),
    "index_base": _optional(_whole(0, 1)),
    "means": _optional(_list_of(_is_number)),
    "fill_missing": _is_flag,
    "na_values": _optional(_are_names),
    "merge": _is_flag,
    "serial_numbers": _optional(_list_of(_whole(1))),
    "encoding": _optional(_is_text),
    "delimiter": _optional(lambda value: _is_text(value) and len(value) == 1),
    "decimal": lambda value: value in (None, ".", ","),
    "skip": _whole(0),
    "sheet": _optional(_is_text),
    "arrays": _are_names,
}


def _agreement(layout: Layout) -> dict[str, bool]:
    width = len(layout.columns)
    values = layout.class_values
    encoded = [place for place, _ in layout.categories]
    order: tuple[Any, ...] = layout.classes if values is None else values
    needs_no_label = width == 0 or layout.task == "one_class"
    return {
        "classes": len(order) == len(layout.classes)
        and bool(order) == (layout.task == "classification")
        and all(first < second for first, second in itertools.pairwise(order)),
        "label": needs_no_label if layout.label is None else layout.label < width,
        "ignored": all(place < width and place != layout.label for place in layout.ignored),
        "categories": len(set(encoded) & set(feature_places(layout))) == len(encoded),
        "n_features": width == 0 or len(layout.feature_names or ()) == layout.n_features,
        "serial_numbers": layout.serial_numbers is None
        or len(layout.serial_numbers) == layout.n_features,
        "index_base": width == 0 or layout.index_base is None,
        "means": len(layout.means) == layout.n_features
        if layout.means is not None
        else not layout.fill_missing,
    }
