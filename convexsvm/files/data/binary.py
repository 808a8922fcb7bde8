"""The formats that are not text: DataFrames, Parquet, workbooks, and NumPy's and MATLAB's arrays.

Each is checked against the limits on size before it is unpacked. The checksums of npz files,
compressed MAT files and Parquet pages are tested.
"""

import io
import math
import operator
import os
import pickle
import subprocess
import sys
import zipfile
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import format as npy
from scipy import sparse

from convexsvm.errors import InputError, require
from convexsvm.files.data import child_process
from convexsvm.files.data.cells import spelled
from convexsvm.files.data.columns import Declared
from convexsvm.files.data.layout import Dataset
from convexsvm.files.data.libsvm import largest_index, read_sparse_rows
from convexsvm.files.data.request import (
    FileFaultError,
    Request,
    all_quoted,
    listed,
    parsing,
    printable,
    quoted,
)
from convexsvm.files.data.table import Rows, Table, check_width, read_table
from convexsvm.files.data.text_table import body_rows, csv_line, find_heading, first_lines
from convexsvm.files.stored_arrays import check_compressed, read_npy
from convexsvm.numerics.arrays import Indices

Arrays = dict[str, Any]
"""Vectors and matrices by name. None stands for one that holds objects."""

_SIGNATURES: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\x03\x04": "a workbook or an npz file",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1\x15": "a Parquet file",
    npy.MAGIC_PREFIX: "a NumPy file",
    (b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file"): "a MAT file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x89HDF": "an HDF5 file",
    b"%PDF-": "a PDF",
}
# What a column declares, by pandas's name for the type of its values.
_DECLARED: dict[str, Declared] = {
    "categorical": "categories",
    "boolean": "categories",
    "string": "text",
    "bytes": "text",
}
_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal")


def format_of(start: bytes) -> str | None:
    """What a file that starts with these bytes is, or None if it may be text."""
    return next((kind for each, kind in _SIGNATURES.items() if start.startswith(each)), None)


def read_binary(content: bytes, request: Request) -> Dataset:
    """Read a file that is not text."""
    kind = _kind(content, request)
    if kind == "a workbook":
        request.refuse(kind, "arrays")
        return read_table(_from_workbook(content, request), request)
    request.refuse(kind, "sheet", "header", "skip")
    if kind == "a Parquet file":
        request.refuse(kind, "arrays")
        return read_table(_from_parquet(content, request), request)
    if kind not in ("a NumPy file", "a MAT file"):
        raise InputError(f"It is {kind}, not a data file. Unpack the data, or save them as CSV.")
    with parsing(kind):
        arrays = _numpy_arrays(content) if kind == "a NumPy file" else _mat_arrays(content, request)
    return _read_arrays(arrays, request)


def _kind(content: bytes, request: Request) -> str:
    """The format, which for a zip archive depends on its members."""
    if not content.startswith(b"PK"):
        return str(format_of(content))
    with parsing(str(format_of(content))), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
    request.check_size(sum(member.file_size for member in members), len(content))
    if any(m.filename in ("xl/workbook.xml", "xl/workbook.bin", "content.xml") for m in members):
        return "a workbook"
    # NumPy writes no other method, and Python unpacks the others with no limit on their size.
    methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
    is_npz = all(m.compress_type in methods and m.filename.endswith(".npy") for m in members)
    return "a NumPy file" if is_npz else "a zip archive or a saved model"


def _from_columns(
    columns: list[Any], names: list[str] | None, lines: Indices | None = None
) -> Table:
    """The table of these arrays or Series, each of which declares the type that it has."""
    if not columns or len(columns[0]) == 0:
        raise InputError("It has no rows.")
    kinds = [pd.api.types.infer_dtype(column) for column in columns]

    def typed(place: int) -> Any:
        cells, kind = columns[place], kinds[place]
        if cells.dtype == object and kind in _NUMBERS:
            return pd.Series(cells).to_numpy(float, na_value=np.nan)
        return pd.to_timedelta(cells) if kind == "timedelta" else cells

    def parse(roles: dict[int, Any], as_text: set[int]) -> Rows:
        cells = {place: columns[place] if place in as_text else typed(place) for place in roles}
        return Rows(cells, np.arange(1, len(columns[0]) + 1) if lines is None else lines)

    return Table(names, len(columns), parse, dict(enumerate(map(_DECLARED.get, kinds))))


def from_frame(frame: pd.DataFrame, request: Request) -> Table:
    """The table of a DataFrame's columns. Its index is not one of them."""
    if index := [str(name) for name in frame.index.names if name is not None]:
        request.note(f"Left out the index, {all_quoted(index)}.")
    names = None if isinstance(frame.columns, pd.RangeIndex) else list(map(str, frame.columns))
    return _from_columns([column for _, column in frame.items()], names)


def _from_parquet(content: bytes, request: Request) -> Table:
    parquet = require("formats", "pyarrow.parquet", "Reading a Parquet file")
    with parsing("Parquet"):
        about = parquet.read_metadata(io.BytesIO(content))
        request.check_size(_unpacked_size(about), len(content))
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
    table = from_frame(frame.set_axis(list(map(str, frame.columns)), axis=1), request)
    for place, (name, kind) in enumerate(frame.dtypes.items()):
        if str(name) in categories or kind == "category":
            table.declared[place] = "categories" if str(name) in categories else "text"
    return table


def _unpacked_size(about: Any) -> int:
    """The bytes that the columns will take, by the largest of the counts in the metadata."""
    widths = [max(8, column.length or 0) for column in about.schema]
    size = 0
    for group in map(about.row_group, range(about.num_row_groups)):
        counts = [max(group.num_rows, group.column(k).num_values, 0) for k in range(len(widths))]
        size += max(group.total_byte_size, sum(map(operator.mul, counts, widths)))
    return int(max(size, about.num_rows * sum(widths)))


def _from_workbook(content: bytes, request: Request) -> Table:
    """The table in one sheet. Its title, header and padding are found as a text file's are."""
    if request.merge is None:  # People type a sheet's words, and it declares no categories.
        request.merge = True
    rows = sheet_rows(content, request)
    text = as_lines(rows)
    heading = find_heading(first_lines(text), ",", request)
    lines = body_rows(text, heading, ",", request)[1]
    cells = np.array([rows[line - 1][: heading.width] for line in lines], object)
    cells[cells == ""] = None
    return _from_columns(list(cells.T), heading.names, lines)


def sheet_rows(content: bytes, request: Request) -> list[list[Any]]:
    """The cells of the sheet that the user names, now or in training, or else of the largest."""
    if (kind := _kind(content, request)) != "a workbook":
        raise InputError(f"It is {kind}. Save it as CSV or as a workbook.")
    require("formats", "python_calamine", "Reading a workbook")
    with parsing(kind):
        wanted = request.sheet or request.remembered("sheet")
        names, (name, *others), rows = _in_child_process("read_sheet", content, wanted, request)
    option = request.option("sheet")
    if request.sheet not in (None, name):
        raise InputError(
            f"It has no sheet {request.sheet!r}. Give {option} one of: {all_quoted(names)}."
        )
    if others:
        request.note(
            f"Read the largest sheet, {quoted(name)}. {option} picks another: {all_quoted(others)}."
        )
    request.check_size(8 * sum(map(len, rows)), len(content))
    return [row if line >= request.skip else [] for line, row in enumerate(rows)]


def as_lines(rows: list[list[Any]]) -> list[str]:
    """A sheet's rows as lines of CSV."""
    return [csv_line(map(spelled, row)) for row in rows]


def _in_child_process(reader: str, content: bytes, argument: object, request: Request) -> Any:
    """The result of the function of this name in `child_process`. A failure is a ValueError."""
    memory = int(5e8 + 4 * request.largest_size(len(content)))
    done = subprocess.run(
        [sys.executable, "-I", child_process.__file__],
        input=pickle.dumps((sys.path, reader, content, argument, memory)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Each thread would set memory aside.
        capture_output=True,
        check=False,
    )
    if done.returncode:
        advice = "Delete any stray cells far from the table. " * (reader == "read_sheet")
        raise ValueError(
            f"it is damaged, or needs over {memory / 1e6:,.0f} MB. {advice}Save it as CSV"
        )
    fault, result = pickle.loads(done.stdout)
    if fault:
        raise ValueError(fault)
    return result


def _numpy_arrays(content: bytes) -> Arrays:
    if content.startswith(npy.MAGIC_PREFIX):
        if (array := read_npy(io.BytesIO(content), len(content))) is None:
            raise ValueError("Object arrays are not read. Save numbers or plain text")
        return {name: array[name] for name in array.dtype.names or ()} or {"array": array}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        return {name: read_npy(archive.open(m), m.file_size) for name, m in members.items()}


def _mat_arrays(content: bytes, request: Request) -> Arrays:
    if content.startswith(b"MATLAB 7.3"):
        raise InputError("It is a MAT file of version 7.3. Save it again with save(..., '-v7').")
    most = request.largest_size(len(content))
    size, arrays = _in_child_process("read_matlab", content, most, request)
    request.check_size(size, len(content))
    for each in filter(sparse.issparse, arrays.values()):  # They are held by columns.
        check_compressed(each.data, each.indices, each.indptr, each.shape[::-1])
    return dict(arrays)


def _read_arrays(found: Arrays, request: Request) -> Dataset:
    """Set the chosen arrays side by side, as a table or as sparse rows."""
    arrays = {name: _as_rows(array, request) for name, array in found.items()}
    names = _chosen(arrays, request)
    first, *others = (arrays[name] for name in names)
    if others and first.ndim == 2 and first.shape[0] != others[0].shape[0] == first.shape[1]:
        request.note(f"Took each column of {quoted(names[0])} as a row.")
        first = first.T
    sizes = {name: array.shape[0] for name, array in zip(names, [first, *others], strict=True)}
    if len(set(sizes.values())) > 1:
        each = listed([f"{quoted(name)} has {size:,}" for name, size in sizes.items()])
        raise InputError(f"The arrays must have the same number of rows, but {each}.")
    width = sum(math.prod(array.shape[1:]) for array in [first, *others])
    has_labels = request.label is None and request.task != "one_class"
    has_labels = width >= len(request.like.columns) if request.like else has_labels
    if has_labels and others and others[-1].ndim == 2:
        if request.task == "classification" and _is_one_hot(others[-1]):
            request.note(f"Took {quoted(names[-1])} as one-hot labels, for classes counted from 0.")
            others[-1] = others[-1].argmax(axis=1)
        else:
            request.note(f"Only the last column of {quoted(names[-1])} is the label.")
    if any(map(sparse.issparse, [first, *others])):
        return _read_sparse(first, others, request)
    check_width(width)
    columns = [each for array in [first, *others] for each in np.atleast_2d(array.T)]
    are_vectors = len(columns) == len(names)
    table = _from_columns(columns, names if are_vectors and len(found) > 1 else None)
    if others and others[-1].ndim == 1 and not are_vectors:
        table.label = len(columns) - 1
    return read_table(table, request)


def _chosen(arrays: Arrays, request: Request) -> list[str]:
    """The arrays that the user names, now or in training, or else the evident ones. Labels last."""
    remembered = request.remembered("arrays") or ()
    names = list(request.arrays or (remembered if set(remembered) <= set(arrays) else ()))
    for name in names:
        if arrays.get(name) is None:
            raise InputError(f"It has no array {quoted(name)} to read. {_contents(arrays)}")
    names = names or _evident(arrays, request)
    if request.label in names:
        names.sort(key=lambda name: name == request.label)
        request.label = None
    if len(arrays) > 1:
        request.note(f"Read the arrays {all_quoted(names)}.")
    return names


def _as_rows(array: Any, request: Request) -> Any:
    """A vector, or a matrix in which each image or other sample is a row."""
    if array is None or (sparse.issparse(array) and 1 not in array.shape):
        return array
    array = array.toarray() if sparse.issparse(array) else array
    request.check_size(8 * array.size)
    is_vector = array.size in (0, max(array.shape, default=1))
    return array.ravel() if is_vector else array.reshape(len(array), -1)


def _read_sparse(matrix: Any, others: list[Any], request: Request) -> Dataset:
    if len(others) > 1 or any(array.ndim > 1 for array in others) or matrix.dtype.kind == "c":
        raise InputError("A sparse matrix must be real, come first, and have only labels with it.")
    n, width = matrix.shape
    if width > largest_index(matrix.nnz, request):
        raise InputError(f"Its matrix has {width:,} columns. Leave out those that are empty.")
    base = 0 if request.remembered("index_base") == 0 else 1
    X = sparse.hstack([sparse.csr_array((n, base)), matrix], format="csr", dtype=float)
    labels = others[0] if others else np.full(n, np.nan)
    return read_sparse_rows(X, labels, np.arange(1, n + 1), request, base)


def _is_one_hot(array: Any) -> bool:
    """Whether this is a dense matrix of zeros with a single 1 in each row."""
    is_dense = isinstance(array, np.ndarray) and array.ndim == 2 and array.dtype.kind in "biuf"
    return bool(is_dense and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all())


def _evident(arrays: Arrays, request: Request) -> list[str]:
    """Vectors of one length, or the only matrix with the only vector that is as long as it."""
    shapes = {name: array.shape for name, array in arrays.items() if array is not None}
    if not shapes:
        raise InputError(f"It has no array to read. {_contents(arrays)}")
    main = max(shapes, key=lambda name: math.prod(shapes[name]))
    fitting = [name for name, shape in shapes.items() if shape == shapes[main][:1]]
    if len(shapes[main]) == 1 and len(shapes) == len(arrays):
        return fitting
    fitting = [name for name in fitting if name != main]
    fitting = [name for name in fitting if name == request.label] or fitting
    # With no labels beside it, the matrix is the whole table, unless they may be in another array.
    is_alone = all(shapes.get(name) == (1,) for name in arrays if name != main)
    may_lack_labels = is_alone or request.like is not None or request.task == "one_class"
    n_matrices = sum(len(shape) == 2 for shape in shapes.values())
    if n_matrices == 1 and (len(fitting) == 1 or (not fitting and may_lack_labels)):
        return [main, *fitting]
    likely = fitting or [name for name, shape in shapes.items() if shape == shapes[main][1:]]
    likely = likely or [name for name in shapes if name != main and _is_one_hot(arrays[name])]
    raise FileFaultError(
        f"Name the rows' array and then the labels' with {request.option('arrays')}. "
        f"{_contents(arrays)}",
        **({"arrays": (main, likely[0])} if likely and len(shapes) == len(arrays) else {}),
    )


def _contents(arrays: Arrays) -> str:
    objects = "objects, which are not read; save numbers or plain text"
    described = [
        f"{printable(name)} ({objects if array is None else ' × '.join(map(str, array.shape))})"
        for name, array in arrays.items()
    ]
    return f"It holds: {listed(described, 20) or 'nothing'}."
