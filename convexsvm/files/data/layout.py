"""What `read_data` returns: the rows, and the layout by which later files are read the same way."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError

LARGEST_INDEX = 2**31 - 2
Task = Literal["classification", "regression", "one_class"]
TASKS = get_args(Task)
DATE_ORDERS = ("dmy", "mdy", "ymd")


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
        units: For each column of dates or amounts, its place and its unit, such as "%".
        index_base: The LIBSVM index of the first feature, or None for a table.
        means: Each feature's mean in training, to fill missing values with.
        fill_missing: Whether training asked for missing values to be filled.
        drop_missing: Whether it asked for their rows to be left out.
        na_values: The cells that count as missing, or None for the usual ones.
        merge: Whether text that differs only in case or spacing is the same.
        serial_numbers: For a precomputed kernel, the LIBSVM index of each column of X.
        encoding: As training was given it, like `skip`, `sheet` and `arrays`.
        delimiter: The training table's.
        decimal: Its decimal mark, if that was given or any cell shows it.
        dates: The order of its dates, such as "dmy", if that was given or any depends on it.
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
    units: tuple[tuple[int, str], ...] = ()
    index_base: int | None = None
    means: tuple[float, ...] | None = None
    fill_missing: bool = False
    drop_missing: bool = field(default=False, compare=False)
    na_values: tuple[str, ...] | None = None
    merge: bool = True
    serial_numbers: tuple[int, ...] | None = None
    # How the file was saved does not bear on its features, so equal layouts can differ in these.
    encoding: str | None = field(default=None, compare=False)
    delimiter: str | None = field(default=None, compare=False)
    decimal: str | None = field(default=None, compare=False)
    dates: str | None = field(default=None, compare=False)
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
        labels = f"classes={len(self.classes)}" if self.classes else f"task={self.task!r}"
        return f"Layout(features={self.n_features}, {labels})"


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The rows of a data file. It unpacks as `X, y`.

    Attributes:
        X: Shape (n, d), in float64. A SciPy CSR array for a sparse file, and for a table that is
            nearly all one-hot columns.
        y: Shape (n,). Numbers if every label is one, and text otherwise. For regression it is
            float64. None if the file has no labels.
        lines: Shape (n,). The line on which each row starts in the file, from 1. In a format
            that has no lines, the row's number.
        notes: Plain statements of all that was skipped, merged, encoded or filled in.
        layout: How cells became features and labels.
        sample_weight: Shape (n,), or None if no column was named for it.
        groups: Shape (n,). Each row's group, numbered from 0, or None if no column was named.
    """

    X: Any
    y: NDArray[Any] | None
    lines: NDArray[Any]
    notes: tuple[str, ...]
    layout: Layout
    sample_weight: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    _filled: tuple[NDArray[Any], ...] | None = None
    """The rows and the columns of the values that were filled in, if any were."""
    _is_whole: bool = True
    """Whether every row of the file is here."""

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """One for each column of X. None for a LIBSVM file."""
        return self.layout.feature_names

    @property
    def label_name(self) -> str | None:
        """The label column's name. None for a LIBSVM file, or if there is no such column."""
        return self.layout.label_name

    def __iter__(self) -> Iterator[Any]:
        return iter((self.X, self.y))

    def __repr__(self) -> str:
        summary = repr(self.layout).replace("Layout(", f"Dataset(rows={self.X.shape[0]}, ")
        return "\n".join([summary, *self.notes])


def feature_places(layout: Layout) -> list[int]:
    """The places of the columns that become features: all but the label and the ignored."""
    others = {layout.label, *layout.ignored}
    return [place for place in range(len(layout.columns)) if place not in others]


def class_labels(layout: Layout) -> NDArray[Any]:
    """Each class's label, as `Dataset.y` holds it."""
    return label_array(layout.class_values or layout.classes)


def label_array(entries: Sequence[Any]) -> NDArray[Any]:
    """Labels as `Dataset.y` holds them: text, whole numbers or floats."""
    if isinstance(entries[0], str):
        # Fixed-width text would give every row the room of the longest label.
        return np.array(entries, dtype=object if max(map(len, entries)) > 64 else str)
    values = np.array(entries)
    return values.astype(np.int64) if (values == np.round(values)).all() else values


def layout_to_json(layout: Layout) -> dict[str, Any]:
    """The layout's fields as JSON values, with lists for its tuples."""
    return dict(json.loads(json.dumps(vars(layout))))


def layout_from_json(value: Any) -> Layout:
    """Rebuild a stored layout, and refuse a damaged one. An absent field takes its default."""
    import msgspec

    try:
        layout = msgspec.convert(value, Layout)
    except msgspec.ValidationError as error:
        raise InputError(f"The layout is malformed: {error}.") from None
    faults = [name for name, agrees in _agreement(layout).items() if not agrees]
    for name in [*value.keys() - vars(layout).keys(), *faults]:
        raise InputError(f"The layout's field {name!r} does not fit its other fields.")
    return layout


def _agreement(layout: Layout) -> dict[str, bool]:
    width, n_features = len(layout.columns), layout.n_features
    places = set(range(width))
    order: tuple[Any, ...] = layout.classes if layout.class_values is None else layout.class_values
    encoded = {place for place, names in layout.categories if len(set(names)) == len(names) > 0}
    serial_numbers, means = layout.serial_numbers, layout.means
    return {
        "classes": len(order) == len(set(layout.classes))
        and bool(order) == (layout.task == "classification")
        and all(first < second for first, second in itertools.pairwise(order)),
        "class_values": all(abs(value) < 1e300 for value in layout.class_values or ()),
        "columns": len(set(layout.columns)) == width,
        "label": layout.label in places
        or (layout.label is None and (width == 0 or layout.task == "one_class")),
        "ignored": set(layout.ignored) <= places - {layout.label},
        "categories": len(encoded & set(feature_places(layout))) == len(layout.categories),
        "units": set(dict(layout.units)) <= places - encoded,
        "n_features": 0 < n_features <= LARGEST_INDEX + 1
        and (width == 0 or len(layout.feature_names or ()) == n_features),
        "serial_numbers": serial_numbers is None
        or (
            len(serial_numbers) == n_features
            and all(0 < n <= LARGEST_INDEX for n in serial_numbers)
        ),
        "index_base": layout.index_base in ((None,) if width else (None, 0, 1)),
        "means": not layout.fill_missing
        if means is None
        else len(means) == n_features and all(abs(mean) < 1e300 for mean in means),
        "delimiter": layout.delimiter is None or len(layout.delimiter) == 1,
        "decimal": layout.decimal in (None, ".", ","),
        "dates": layout.dates in (None, *DATE_ORDERS),
        "skip": layout.skip >= 0,
    }
