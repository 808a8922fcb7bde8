"""The options of one reading, and the wording of what it tells the user."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.files.data.layout import TASKS, Layout, Task

ColumnName = str | int

DEFAULT_MAX_MB = 2000
USUAL = "usual"
_USUAL_NA_VALUES = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "?")
_CHOICES: dict[str, tuple[object, ...]] = {
    "task": (None, *TASKS),
    "missing": ("error", "drop", "mean"),
    "format": (None, "table", "libsvm"),
    "decimal": (None, ".", ","),
    "header": (None, True, False),
    "index_base": (None, 0, 1),
    "merge": (None, True, False),
    "precomputed": (True, False),
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass
class Request:
    """The arguments of `read_data`. With `flags`, messages spell them for the command line."""

    task: Task | None = None
    label: ColumnName | None = None
    ignore: Any = ()
    sample_weight: ColumnName | None = None
    groups: ColumnName | None = None
    missing: str = "error"
    like: Layout | None = None
    classes: Any = ()
    categorical: Any = ()
    na_values: Any = None
    merge: bool | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int = 0
    index_base: int | None = None
    sheet: str | None = None
    arrays: Any = ()
    precomputed: bool = False
    max_mb: float = DEFAULT_MAX_MB
    flags: bool = False
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                allowed = ", ".join(repr(choice) for choice in choices if choice is not None)
                raise InputError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        checks.count(self.option("skip"), self.skip, least=0)
        checks.number(self.option("max_mb"), self.max_mb)
        self.ignore = _several(self.ignore)
        self.categorical = _several(self.categorical)
        self.classes = tuple(map(str, _several(self.classes)))
        self.arrays = tuple(dict.fromkeys(map(str, _several(self.arrays))))
        if self.na_values is not None:
            given = map(str, _several(self.na_values))
            groups = (_USUAL_NA_VALUES if each == USUAL else (each,) for each in given)
            self.na_values = tuple(dict.fromkeys(chain.from_iterable(groups)))
        if self.delimiter is not None:
            self._check_delimiter()
        if self.like is not None:
            self._follow(self.like)
        self.task = self.task or "classification"
        if self.task == "regression":
            self.refuse("regression", "classes")

    def _check_delimiter(self) -> None:
        mark = self.delimiter = _DELIMITER_NAMES.get(str(self.delimiter), str(self.delimiter))
        if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
            raise InputError(
                f"{self.option('delimiter')} must be one punctuation mark, 'tab' or 'space', "
                f"not {mark!r}."
            )

    def _follow(self, layout: Layout) -> None:
        if self.categorical or self.merge not in (None, layout.merge):
            name = self.option("categorical" if self.categorical else "merge")
            raise InputError(f"Leave out {name}: training has fixed it.")
        if self.task not in (None, layout.task):
            raise InputError(f"Leave out {self.option('task', self.task)}: training has fixed it.")
        if self.precomputed and layout.serial_numbers is None:
            raise InputError(
                f"Leave out {self.option('precomputed', True)}: training had features."
            )
        self.refuse("a test file", "sample_weight", "groups")
        self.precomputed = layout.serial_numbers is not None
        self.task = layout.task
        self.merge = layout.merge
        self.na_values = layout.na_values if self.na_values is None else self.na_values

    def stored(self) -> dict[str, Any]:
        """The fields of a new layout that the options decide."""
        return {
            "fill_missing": self.missing == "mean",
            "na_values": self.na_values,
            "merge": self.merges,
            "encoding": self.encoding,
            "skip": int(self.skip),
            "sheet": self.sheet,
            "arrays": self.arrays,
        }

    def remembered(self, name: str) -> Any:
        """How the training file was read. It settles only what this file leaves in doubt."""
        return getattr(self.like, name, None)

    @property
    def merges(self) -> bool:
        return self.merge is not False

    @property
    def missing_markers(self) -> tuple[str, ...]:
        return ("", *(_USUAL_NA_VALUES if self.na_values is None else self.na_values))

    def option(self, name: str, value: object = None) -> str:
        """An option as the caller would write it."""
        if not self.flags:
            return f"the {name} argument" if value is None else f"{name}={value!r}"
        if name == "task":  # Each task is a flag, which only one command has.
            return f"fit --{str(value).replace('_', '-')}"
        if name == "precomputed":
            return "--kernel precomputed"
        flag = name.replace("_", "-")
        if value is None or isinstance(value, bool):
            return f"--no-{flag}" if value is False else f"--{flag}"
        return f"--{flag} {shlex.quote(printable(str(value)))}"

    def option_for_marker(self, cell: str) -> str:
        """The `na_values` option that counts this cell as missing, and all that does already."""
        markers = self.missing_markers[1:]
        if set(markers) >= set(_USUAL_NA_VALUES):
            markers = (USUAL, *(each for each in markers if each not in _USUAL_NA_VALUES))
        markers += (cell[:60],)
        return self.option("na_values", ",".join(markers) if self.flags else markers)

    def refuse(self, kind: str, *names: str) -> None:
        """Refuse any of these options, for which this kind of file has no use."""
        for name in names:
            if getattr(self, name) != getattr(Request, name):
                raise InputError(f"Leave out {self.option(name)}: it has no meaning for {kind}.")


def _several(values: Any) -> tuple[Any, ...]:
    if values is None:
        return ()
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return (values,) if is_one else tuple(values)


def printable(text: str) -> str:
    """A user's text without the control characters that a terminal would obey."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)


def quoted(text: str) -> str:
    """Quote a user's text for a message, cut to 60 characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Sequence[Any], most: int = 5) -> str:
    """List the first few items, and count the rest."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def on_lines(lines: Sequence[Any] | Any) -> str:
    """Name some lines by number, as in "line 3" or "lines 3, 7"."""
    return f"{'line' if len(lines) == 1 else 'lines'} {listed(lines)}"
