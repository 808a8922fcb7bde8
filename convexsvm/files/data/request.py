"""The options of one reading, its limits on size, and what it tells the user: notes and faults."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

from convexsvm.errors import InputError
from convexsvm.files.data.layout import DATE_ORDERS, TASKS, Layout, Task
from convexsvm.problem import checks

_T = TypeVar("_T")
ColumnName = str | int
Remedy = dict[str, Any]
"""Options of `read_data`. A tuple adds to what the option already lists."""

DEFAULT_MAX_MB = 2000
USUAL = "usual"
USUAL_MARKERS = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "?")
_CHOICES: dict[str, tuple[object, ...]] = {
    "task": TASKS,
    "missing": ("error", "drop", "mean"),
    "format": ("table", "libsvm"),
    "decimal": (".", ","),
    "dates": DATE_ORDERS,
    "header": (True, False),
    "index_base": (0, 1),
    "merge": (True, False),
    "precomputed": (True, False),
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
# A compressed file is refused once it has expanded beyond both of these.
_FREE_EXPANSION = 50_000_000  # Bytes.
_LARGEST_RATIO = 250  # Times its compressed size.


@dataclass
class Request:
    """The arguments of `read_data`. With `flags`, messages spell them for the command line."""

    task: Task | None = None
    label: ColumnName | None = None
    ignore: Any = ()
    sample_weight: ColumnName | None = None
    groups: ColumnName | None = None
    missing: str | None = None
    like: Layout | None = None
    classes: Any = ()
    categorical: Any = ()
    na_values: Any = None
    merge: bool | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    header: bool | None = None
    skip: int = 0
    index_base: int | None = None
    sheet: str | None = None
    arrays: Any = ()
    precomputed: bool = False
    max_mb: float = DEFAULT_MAX_MB
    flags: bool = False
    _notes: dict[tuple[str, str], list[str]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                allowed = ", ".join(map(repr, choices))
                raise InputError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        checks.count(self.option("skip"), self.skip, least=0)
        checks.number(self.option("max_mb"), self.max_mb)
        self.ignore = _several(self.ignore)
        self.categorical = _several(self.categorical)
        self.classes = tuple(map(str, _several(self.classes)))
        self.arrays = tuple(dict.fromkeys(map(str, _several(self.arrays))))
        if self.na_values is not None:
            given = map(str, _several(self.na_values))
            markers = (USUAL_MARKERS if each == USUAL else (each,) for each in given)
            self.na_values = tuple(dict.fromkeys(chain.from_iterable(markers)))
        if self.delimiter is not None:
            mark = self.delimiter = _DELIMITER_NAMES.get(str(self.delimiter), str(self.delimiter))
            if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
                raise InputError(
                    f"{self.option('delimiter')} must be one punctuation mark, 'tab' or 'space', "
                    f"not {mark!r}."
                )
        if self.like is not None:
            self._follow(self.like)
        self.task = self.task or "classification"
        if self.task == "regression":
            self.refuse("regression", "classes")

    def _follow(self, layout: Layout) -> None:
        self.refuse("a test file", "sample_weight", "groups", "categorical")
        precomputed = layout.serial_numbers is not None
        fixed = {"task": layout.task, "merge": layout.merge, "precomputed": precomputed}
        for name, value in fixed.items():
            if getattr(self, name) not in (getattr(Request, name), value):
                option = self.option(name, getattr(self, name))
                raise InputError(f"Leave out {option}: training has fixed it.")
            setattr(self, name, value)
        self.na_values = layout.na_values if self.na_values is None else self.na_values

    def remembered(self, name: str) -> Any:
        """How the training file was read. It settles only what this file leaves in doubt."""
        return getattr(self.like, name, None)

    @property
    def policy(self) -> str:
        """What becomes of a missing value: as the user says, or else as in training."""
        if self.missing is None and self.remembered("fill_missing"):
            return "mean"
        return self.missing or ("drop" if self.remembered("drop_missing") else "error")

    @property
    def markers(self) -> tuple[str, ...]:
        """The cells that stand for no value."""
        return ("", *(USUAL_MARKERS if self.na_values is None else self.na_values))

    @property
    def has_usual_markers(self) -> bool:
        return set(self.markers) >= set(USUAL_MARKERS)

    def note(self, start: str, item: str = "", end: str = "") -> None:
        """Tell the user `start + item + end`. Notes that differ only in their items become one."""
        self._notes.setdefault((start, end), []).append(item)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            start + listed(list(dict.fromkeys(items)), 10) + end
            for (start, end), items in self._notes.items()
        )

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
        markers = self.markers[1:]
        if self.has_usual_markers:
            markers = (USUAL, *(each for each in markers if each not in USUAL_MARKERS))
        markers += (cell[:60],)
        return self.option("na_values", ",".join(markers) if self.flags else markers)

    def refuse(self, kind: str, *names: str) -> None:
        """Refuse any of these options, for which this kind of file has no use."""
        for name in names:
            if getattr(self, name) != getattr(Request, name):
                raise InputError(f"Leave out {self.option(name)}: it has no meaning for {kind}.")

    def largest_size(self, packed_size: float = math.inf) -> float:
        """The most bytes that a file of this size may expand to."""
        return min(max(_FREE_EXPANSION, _LARGEST_RATIO * packed_size), 1e6 * self.max_mb)

    def check_size(self, size: int, packed_size: float = math.inf) -> None:
        """Refuse content of this many bytes, if that is past a limit."""
        if size > max(_FREE_EXPANSION, _LARGEST_RATIO * packed_size):
            raise InputError(
                f"It expands to more than {_LARGEST_RATIO} times its size. If that is meant, "
                "decompress it first, or save it as CSV."
            )
        if size > 1e6 * self.max_mb:
            raise InputError(
                f"It holds more than {self.max_mb:g} MB. If there is memory for about ten times "
                f"its size, raise {self.option('max_mb')}."
            )


def _several(values: Any) -> tuple[Any, ...]:
    if values is None:
        return ()
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return (values,) if is_one else tuple(values)


class FileFaultError(InputError):
    """Findings in a file. `remedy` gets past them and discards no usable data, or else is empty."""

    def __init__(self, *findings: str, **remedy: Any) -> None:
        super().__init__(*findings)
        self.remedy: Remedy = remedy

    def __str__(self) -> str:
        return "\n".join(self.args)


def joined(first: Remedy, second: Remedy) -> Remedy:
    """Both remedies as one."""
    return first | {
        name: tuple(dict.fromkeys(first.get(name, ()) + value)) if type(value) is tuple else value
        for name, value in second.items()
    }


def in_each(columns: Iterable[_T], step: Callable[[_T], object]) -> None:
    """Take the step in every column, and only then raise the faults that it met, as one."""
    findings = list[str]()
    remedy: Remedy = {}
    for column in columns:
        try:
            step(column)
        except FileFaultError as fault:
            findings += fault.args
            remedy = joined(remedy, fault.remedy)
    if findings:
        raise FileFaultError(*findings, **remedy)


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn a library's failure into an `InputError`. Damaged bytes can raise nearly any type."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = printable(str(error)[:200]).rstrip(".") or type(error).__name__
        raise InputError(f"It cannot be read as {kind}: {reason}.") from None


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


def all_quoted(texts: Iterable[str]) -> str:
    """List up to 20 of a user's texts, each in quotes."""
    return listed([quoted(text) for text in texts], 20)


def on_lines(lines: Sequence[Any] | Any) -> str:
    """Name some lines by number, as in "line 3" or "lines 3, 7"."""
    return f"{'line' if len(lines) == 1 else 'lines'} {listed(lines)}"
