"""Parquet files."""

import io
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from convexsvm.common.extras import require
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.request import Request, listed, quoted
from convexsvm.files.data.source import check_size
from convexsvm.files.formats.libraries import parsing
from convexsvm.files.formats.typed_columns import read_columns


def read_parquet(content: bytes, request: Request) -> Dataset:
    """Read every column but those that pandas stored as its index."""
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
    if index := [quoted(str(name)) for name in frame.index.names if name is not None]:
        request.notes.append(f"Left out the index that pandas stored, {listed(index)}.")
    columns = [_as_array(column) for _, column in frame.items()]
    return read_columns(columns, list(map(str, frame.columns)), request)


def _as_array(column: Any) -> NDArray[Any]:
    """Rows that share a text share one object, where pandas would make a copy for each."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind == "O":
        column = column.cat.rename_categories(column.cat.categories.astype(object))
    array: NDArray[Any] = column.to_numpy()
    return array


def _unpacked_size(about: Any) -> int:
    """The bytes that the columns will take, by the largest of the counts in the metadata."""
    widths = [max(8, column.length or 0) for column in about.schema]
    size = 0
    for group in map(about.row_group, range(about.num_row_groups)):
        counts = [max(group.num_rows, group.column(k).num_values, 0) for k in range(len(widths))]
        of_values = sum(count * width for count, width in zip(counts, widths, strict=True))
        size += max(group.total_byte_size, of_values)
    return int(max(size, about.num_rows * sum(widths)))
