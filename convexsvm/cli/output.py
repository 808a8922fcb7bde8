"""Writing results: text, JSON, CSV and pictures, to files that are safe to replace."""

import csv
import io
import json
import math
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from convexsvm.errors import InputError
from convexsvm.files.models.archive import replacing

_PICTURES = ("png", "svg", "pdf", "eps", "jpg", "jpeg")


def show(options: Namespace, *lines: str) -> None:
    """Print the lines, unless the result is to be JSON."""
    if not options.json:
        print(*lines, sep="\n", flush=True)


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    """Refuse, before any work is done, a file that cannot or must not be written."""
    if list(inputs).count("-") > 1:
        raise InputError("Standard input can be read only once. Give one of the two as a file.")
    taken = {_identity(name): "is also an input" for name in inputs if name is not None}
    for name in (name for name in outputs if name is not None):
        path = Path(os.path.realpath(name))
        if name in ("-", "") or path.is_dir() or name.endswith(os.sep):
            raise InputError(f"The output {name!r} must be the name of a file.")
        if os.path.exists(name) and not os.path.isfile(name):
            continue  # A pipe or a device is written to, not replaced.
        if _identity(name) in taken:
            raise InputError(f"The output {name!r} {taken[_identity(name)]}. Choose another name.")
        if not path.parent.is_dir():
            raise InputError(f"There is no folder {str(path.parent)!r} to write {name!r} in.")
        if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise InputError(f"There is no permission to write {name!r}.")
        taken[_identity(name)] = "is given twice"


def _identity(name: str) -> object:
    """What all the names and links of one file share."""
    path = os.path.expanduser(name)
    try:
        found = os.fstat(0) if name == "-" else os.stat(path)
    except OSError:
        return os.path.realpath(path)
    # A Windows network drive numbers every file 0.
    return (found.st_dev, found.st_ino) if found.st_ino else os.path.realpath(path)


@contextmanager
def text_file(name: str | None) -> Iterator[TextIO]:
    """A UTF-8 file that appears once it is complete, or standard output for None."""
    if name is None:
        yield sys.stdout
        return
    with replacing(name) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
        try:
            yield text
        finally:
            text.detach()


def write_csv(name: str | None, rows: Iterable[Iterable[object]]) -> None:
    """Write rows as CSV to a file, or to standard output for None."""
    with text_file(name) as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def as_json(facts: dict[str, Any]) -> str:
    """Write facts as strict JSON."""
    return json.dumps(_plain(facts), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_plot(name: str | None, flag: str = "--plot") -> None:
    """Refuse --plot if matplotlib is missing or the file's format is unknown."""
    if name is not None:
        import convexsvm.plot  # noqa: F401  Its error says how to install matplotlib.

        if _picture_format(name) not in _PICTURES:
            raise InputError(f"{flag} needs a name that ends in .{', .'.join(_PICTURES)}.")


def _picture_format(name: str) -> str:
    return Path(name).suffix[1:].lower()


@contextmanager
def picture(name: str) -> Iterator[Any]:
    """Yield Axes that need no display, and save what is drawn on them."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 5.2), layout="constrained")
    yield figure.add_subplot()
    with replacing(name) as file:
        figure.savefig(file, format=_picture_format(name), dpi=150)
