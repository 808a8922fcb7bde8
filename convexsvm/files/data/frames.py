"""Tables that declare their types: arrays, DataFrames, Parquet files and workbooks."""

import io
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from convexsvm.errors import InputError, require
from convexsvm.files.data import child_process
from convexsvm.files.data.cells import find_decimal, spelled
from convexsvm.files.data.heading import csv_line, find_heading
from convexsvm.files.data.request import Request, all_quoted, quoted
from convexsvm.files.data.source import check_size, largest_size, parsing
from convexsvm.files.data.table import Declared, Roles, Rows, Table
from convexsvm.files.data.text_table import body_rows, first_lines
from convexsvm.numerics.arrays import Indices

# What a column declares, by pandas's name for the type of its values.
_DECLARED: dict[str, Declared] = {
    "categorical": "categories",
    "boolean": "categories",
    "string": "text",
    "bytes": "text",
}
_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal")
# The memory that a child process may take: this many bytes, and this many times the size allowed.
_BASE_MEMORY = 500_000_000
_MEMORY_PER_BYTE = 4


def from_columns(
    columns: list[Any],
    names: list[str] | None,
    request: Request,
    *,
    lines: Indices | None = None,
    label: int | None = None,
    declared: dict[int, Declared | None] | None = None,
) -> Table:
    """The table of these arrays or Series. What they hold is `declared`, or else is their type."""
    if not columns or len(columns[0]) == 0:
        raise InputError("It has no rows.")
    row_lines = np.arange(1, len(columns[0]) + 1) if lines is None else lines
    kinds = [pd.api.types.infer_dtype(column) for column in columns]
    said = dict(enumerate(map(_DECLARED.get, kinds))) | (declared or {})

    def written_numbers(roles: Roles) -> Iterator[tuple[int, str]]:
        for place in sorted(set(roles.used) - roles.as_text(request)):
            is_read = not said[place] or request.like or place not in roles.features
            if is_read and columns[place].dtype.kind in "OU" and kinds[place] not in _NUMBERS:
                cells = zip(row_lines, columns[place], strict=True)
                yield from ((line, cell) for line, cell in cells if isinstance(cell, str))

    def parse(roles: Roles) -> Rows:
        cells = {place: columns[place] for place in roles.used}
        for place in cells.keys() - roles.as_text(request):
            if kinds[place] in _NUMBERS and cells[place].dtype == object:
                cells[place] = pd.Series(cells[place]).to_numpy(float, na_value=np.nan)
            elif kinds[place] == "timedelta":
                cells[place] = pd.to_timedelta(cells[place])
        return Rows(cells, row_lines, find_decimal(written_numbers(roles), None, request))

    return Table(names, len(columns), parse, declared=said, label=label)


def from_frame(
    frame: pd.DataFrame, request: Request, declared: dict[int, Declared | None] | None = None
) -> Table:
    """The table of a DataFrame's columns. Its index is not one of them."""
    if index := [str(name) for name in frame.index.names if name is not None]:
        request.note(f"Left out the index, {all_quoted(index)}.")
    names = None if isinstance(frame.columns, pd.RangeIndex) else list(map(str, frame.columns))
    return from_columns([column for _, column in frame.items()], names, request, declared=declared)


def from_parquet(content: bytes, request: Request) -> Table:
    """The table of a Parquet file."""
    parquet = require("formats", "pyarrow.parquet", "Reading a Parquet file")
    with parsing("Parquet"):
        about = parquet.read_metadata(io.BytesIO(content))
        check_size(_unpacked_size(about), request, len(content))
        # As a dictionary, a long text that many rows share is held once.
        paths = [column.path for column in about.schema]
        file = parquet.ParquetFile(
            io.BytesIO(content), read_dictionary=paths, page_checksum_verification=True
        )
        frame = file.read().to_pandas()
        schema = about.schema.to_arrow_schema()
        stored = (schema.pandas_metadata or {}).get("columns", ())
        categories = {each["name"] for each in stored if each["pandas_type"] == "categorical"}
        categories |= {each.name for each in schema if hasattr(each.type, "index_type")}
    declared: dict[int, Declared | None] = {
        place: "categories" if str(name) in categories else "text"
        for place, (name, kind) in enumerate(frame.dtypes.items())
        if str(name) in categories or kind == "category"
    }
    return from_frame(frame.set_axis(list(map(str, frame.columns)), axis=1), request, declared)


def _unpacked_size(about: Any) -> int:
    """The bytes that the columns will take, by the largest of the counts in the metadata."""
    widths = [max(8, column.length or 0) for column in about.schema]
    size = 0
    for group in map(about.row_group, range(about.num_row_groups)):
        counts = [max(group.num_rows, group.column(k).num_values, 0) for k in range(len(widths))]
        of_values = sum(count * width for count, width in zip(counts, widths, strict=True))
        size += max(group.total_byte_size, of_values)
    return int(max(size, about.num_rows * sum(widths)))


def from_workbook(content: bytes, request: Request) -> Table:
    """The table in one sheet. Its title, header and padding are found as a text file's are."""
    request.merge = request.merges  # People type a sheet's words, and it declares no categories.
    rows = sheet_rows(content, request)
    text = as_lines(rows)
    heading = find_heading(first_lines(text), ",", request)
    lines = body_rows(text, heading, ",", request)[1]
    cells = np.array([rows[line - 1][: heading.width] for line in lines], object)
    cells[cells == ""] = None
    return from_columns(list(cells.T), heading.names, request, lines=lines)


def sheet_rows(content: bytes, request: Request) -> list[list[Any]]:
    """The cells of the sheet that the user names, now or in training, or else of the largest."""
    require("formats", "python_calamine", "Reading a workbook")
    with parsing("a workbook"):
        name = request.sheet or request.remembered("sheet")
        sheet = in_child_process("read_sheet", content, name, request)
    if request.sheet is not None and request.sheet != sheet["name"]:
        raise InputError(
            f"It has no sheet {quoted(request.sheet)}. Give {request.option('sheet')} one of: "
            f"{all_quoted(sheet['names'])}."
        )
    if sheet["others"]:
        request.note(
            f"Read the largest sheet, {quoted(sheet['name'])}. {request.option('sheet')} picks "
            f"another: {all_quoted(sheet['others'])}."
        )
    check_size(8 * sum(map(len, sheet["rows"])), request, len(content))
    return [row if line >= request.skip else [] for line, row in enumerate(sheet["rows"])]


def as_lines(rows: list[list[Any]]) -> list[str]:
    """A sheet's rows as lines of CSV."""
    return [csv_line([spelled(cell) for cell in row]) for row in rows]


def in_child_process(reader: str, content: bytes, argument: object, request: Request) -> Any:
    """The result of the function of this name in `child_process`. A failure is a ValueError."""
    memory = _BASE_MEMORY + _MEMORY_PER_BYTE * largest_size(request, len(content))
    done = subprocess.run(
        [sys.executable, "-I", child_process.__file__],
        input=pickle.dumps((sys.path, reader, content, argument, memory)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Each thread would set memory aside.
        capture_output=True,
        check=False,
    )
    if done.returncode:
        advice = (
            "Delete any stray cells far from the table, or save"
            if reader == "read_sheet"
            else "Save"
        )
        raise ValueError(f"it is damaged, or needs over {memory / 1e6:,.0f} MB. {advice} it as CSV")
    fault, result = pickle.loads(done.stdout)
    if fault:
        raise ValueError(fault)
    return result
