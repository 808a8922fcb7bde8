"""Excel and OpenDocument workbooks. A sheet is read as the CSV that it would be saved as."""

import pickle
import re
import subprocess
import sys
from dataclasses import replace
from typing import Any

from convexsvm.common.extras import require
from convexsvm.errors import InputError
from convexsvm.files.data.cells import spelled
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.dialect import csv_line
from convexsvm.files.data.request import Request, listed, quoted
from convexsvm.files.data.source import check_size, largest_size, without_skipped
from convexsvm.files.data.table import read_text_table
from convexsvm.files.formats import sheet_process
from convexsvm.files.formats.libraries import parsing

_LIKE_THOUSANDS = re.compile(r"-?\d{1,3}\.\d{3}")
# The memory that reading a sheet may take: this many bytes, and this many times the size allowed.
_BASE_MEMORY = 500_000_000
_MEMORY_PER_BYTE = 4


def read_workbook(content: bytes, request: Request) -> Dataset:
    """Read one sheet as a table."""
    return read_text_table(sheet_lines(content, request), replace(request, delimiter=","))


def sheet_lines(content: bytes, request: Request) -> list[str]:
    """As CSV lines, the sheet that the user names, now or in training, or else the largest."""
    require("formats", "python_calamine", "Reading a workbook")
    name = request.sheet or request.remembered("sheet")
    with parsing("a workbook"):
        sheet = _read_apart(content, name, request)
    if request.sheet is not None and request.sheet != sheet["name"]:
        raise InputError(
            f"It has no sheet {quoted(request.sheet)}. Give {request.option('sheet')} one of: "
            f"{listed([quoted(each) for each in sheet['names']], 20)}."
        )
    if sheet["others"]:
        request.notes.append(
            f"Read the largest sheet, {quoted(sheet['name'])}. {request.option('sheet')} picks "
            f"another: {listed([quoted(each) for each in sheet['others']])}."
        )
    check_size(8 * sum(map(len, sheet["rows"])), request, len(content))
    lines = [csv_line([_cell(value, request) for value in row]) for row in sheet["rows"]] or [""]
    return without_skipped(lines, request)


def _read_apart(content: bytes, name: str | None, request: Request) -> Any:
    """What `sheet_process.read_sheet` gives, from a process with limited memory."""
    memory = _BASE_MEMORY + _MEMORY_PER_BYTE * largest_size(request, len(content))
    done = subprocess.run(
        [sys.executable, "-I", sheet_process.__file__],
        input=pickle.dumps((sys.path, content, name, memory)),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        raise ValueError(
            f"it is damaged, or needs over {memory / 1e6:,.0f} MB. Delete any stray cells far "
            "from the table, or save it as CSV"
        )
    sheet = pickle.loads(done.stdout)
    if "fault" in sheet:
        raise ValueError(sheet["fault"])
    return sheet


def _cell(value: object, request: Request) -> str:
    """Text cells can have either decimal mark, so a true number must leave no doubt of its own."""
    text = spelled(value)
    if not isinstance(value, float):
        return text
    if _LIKE_THOUSANDS.fullmatch(text):
        text += "0"
    return text.replace(".", request.decimal or ".")
