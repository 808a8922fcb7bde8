"""`read_data`: one way in for every kind of data file, which reports all its faults at once."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import pandas as pd

from convexsvm.errors import InputError
from convexsvm.files.data import arff, arrays, frames, libsvm, text_table
from convexsvm.files.data.assembly import read_table
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.layout import Layout, Task
from convexsvm.files.data.request import (
    USUAL,
    ColumnName,
    FileFaultError,
    Remedy,
    Request,
    joined,
    printable,
)
from convexsvm.files.data.source import (
    Source,
    check_size,
    content_of,
    lines_in,
    name_of,
    parsing,
    path_of,
    text_of,
    unpacked,
)

_MOST_ROUNDS = 10
_MOST_FINDINGS = 20
_SIGNATURES: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1\x15": "a Parquet file",
    b"\x93NUMPY": "a NumPy file",
    (b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file"): "a MAT file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x89HDF": "an HDF5 file",
    b"%PDF-": "a PDF",
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# For each format, the options about how a file was saved that mean something.
_SAVING_OPTIONS = {
    "a text file": {"format", "encoding", "delimiter", "header", "skip", "index_base"},
    "a workbook": {"sheet", "header", "skip"},
    "a NumPy file": {"arrays"},
    "a MAT file": {"arrays"},
    "a Parquet file": set(),
    "a DataFrame": set(),
}


def read_data(
    path: Source | pd.DataFrame,
    *,
    task: Task | None = None,
    label: ColumnName | None = None,
    ignore: ColumnName | Sequence[ColumnName] = (),
    sample_weight: ColumnName | None = None,
    groups: ColumnName | None = None,
    missing: Literal["error", "drop", "mean"] | None = "error",
    like: Dataset | Layout | None = None,
    classes: Sequence[str | float] = (),
    categorical: ColumnName | Sequence[ColumnName] = (),
    na_values: str | Sequence[str] | None = None,
    merge: bool | None = None,
    format: Literal["table", "libsvm"] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["dmy", "mdy", "ymd"] | None = None,
    header: bool | None = None,
    skip: int = 0,
    index_base: Literal[0, 1] | None = None,
    sheet: str | None = None,
    arrays: str | Sequence[str] = (),
    precomputed: bool = False,
    max_mb: float = 2000,
) -> Dataset:
    """Read a table in text, a workbook, or a LIBSVM, ARFF, Parquet, NumPy or MATLAB file.

    The options from `format` to `arrays` are found from the file. Where it is ambiguous, the
    error names the one to give. A column is given by its name, or by its number from 1.

    Args:
        path: A file's name, "-" for standard input, an open file, or a DataFrame.
        task: "classification", whose labels are classes; "regression", whose labels are numbers;
            or "one_class", which needs none. The default is that of `like`, or else the first.
        label: The label column. The default is the last one that is not ignored. For "one_class"
            it is none, unless `classes` is given.
        ignore: Columns to leave out.
        sample_weight: The column that holds the training rows' weights.
        groups: The column that says which rows belong together, for cross-validation.
        missing: Whether a missing value is an error, drops its row, or becomes the training mean.
            None treats it as `like` did.
        like: The training data or their layout. This file then gets the same features, and need
            have no labels.
        classes: Keep only the rows of these classes.
        categorical: Columns whose cells are categories, or classes, whatever they look like.
        na_values: The cells that count as missing besides an empty one, in place of NA, N/A, #N/A,
            <NA>, NaN, null and ?. The word "usual" stands for those.
        merge: Whether to merge labels and categories that differ only in case or spacing. The
            default is to do so in a table in text and in a workbook.
        format: "table" or "libsvm".
        encoding: Any that Python knows.
        delimiter: One character, "tab", or "space" for any run of white space.
        decimal: The decimal mark. The other mark may then separate thousands.
        dates: The order of day, month and year in a date such as 01/02/03.
        header: Whether the table's first row holds the columns' names.
        skip: The number of lines to pass over at the top.
        index_base: The index of a LIBSVM file's first feature.
        sheet: The name of a workbook's sheet. The default is the largest that is visible.
        arrays: The arrays of a NumPy or MATLAB file to set side by side, with the labels last.
        precomputed: Whether the file holds kernel values. X has a column for each training row.
        max_mb: The most to read, in megabytes after decompression. Raising it also raises
            the limit on a LIBSVM index, in proportion.

    Returns:
        The rows and labels, with notes on all that was skipped, merged, encoded or filled in.

    Raises:
        InputError: The file cannot be read, is malformed or ambiguous, or is past a limit. It
            lists the faults of all the columns.
    """
    options = dict(locals())
    options["like"] = like.layout if isinstance(like, Dataset) else like
    if not isinstance(options["like"], Layout | None):
        raise InputError(f"like must be a Dataset or a Layout, not {type(like).__name__}.")
    return read(options.pop("path"), Request(**options))


def read(
    source: Source | pd.DataFrame, request: Request, most_classes: int | None = None
) -> Dataset:
    """Read a file of any format. Any error starts with the file's name."""
    is_frame = isinstance(source, pd.DataFrame)
    name = "the DataFrame" if is_frame else name_of(source)
    try:
        stored = source if is_frame else content_of(source, request)
        content = unpacked(stored, request)
        path = path_of(source) if content is stored else None
        return _with_every_fault(partial(_read_any, content, path), request, most_classes)
    except InputError as error:
        error.args = (f"{printable(name)}: {error}",)
        raise error.with_traceback(None) from None


def read_lines(source: Source, request: Request) -> list[str]:
    """Every line of a text file, or of a workbook's sheet as CSV."""
    content = unpacked(content_of(source, request), request)
    if isinstance(content, bytes) and _format_of(content, request) == "a workbook":
        return frames.as_lines(frames.sheet_rows(content, request))
    return list(lines_in(text_of(content, request)))


def _read_any(content: Any, path: str | None, request: Request) -> Dataset:
    """`path` names a file that holds just this content, if one does."""
    match _format_of(content, request):
        case "a DataFrame":
            return read_table(frames.from_frame(content, request), request)
        case "a Parquet file":
            return read_table(frames.from_parquet(content, request), request)
        case "a workbook":
            return read_table(frames.from_workbook(content, request), request)
        case "a NumPy file":
            return arrays.read_arrays(arrays.numpy_arrays(content), request)
        case "a MAT file":
            return arrays.read_arrays(arrays.matlab_arrays(content, request), request)
    text = text_of(content, request)
    is_open = request.format is None and request.delimiter is None
    if is_open and arff.looks_like_arff(lines_in(text)):
        return read_table(arff.from_arff(list(lines_in(text)), request), request)
    if request.format == "libsvm" or (
        is_open and libsvm.looks_like_libsvm(lines_in(text), request)
    ):
        return libsvm.read_libsvm(lines_in(text), request)
    return read_table(
        text_table.from_text(text, path if text is content else None, request), request
    )


def _format_of(content: bytes | str | pd.DataFrame, request: Request) -> str:
    """The format, by the first bytes. Options that have no meaning for it are refused."""
    kind = "a DataFrame" if isinstance(content, pd.DataFrame) else "a text file"
    if isinstance(content, bytes):
        kind = next(
            (each for start, each in _SIGNATURES.items() if content.startswith(start)), kind
        )
        if content.startswith(b"PK\x03\x04"):
            kind = _format_of_zip(content, request)
    if kind not in _SAVING_OPTIONS:
        raise InputError(f"It is {kind}, not a data file. Unpack the data, or save them as CSV.")
    request.refuse(kind, *sorted(set().union(*_SAVING_OPTIONS.values()) - _SAVING_OPTIONS[kind]))
    return kind


def _format_of_zip(content: bytes, request: Request) -> str:
    with parsing("a workbook or an npz file"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
    check_size(sum(member.file_size for member in members), request, len(content))
    if any(member.filename in _WORKBOOK_PARTS for member in members):
        return "a workbook"
    # NumPy writes no other method, and Python unpacks the others with no limit on their size.
    methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
    is_npz = all(m.compress_type in methods and m.filename.endswith(".npy") for m in members)
    return "a NumPy file" if is_npz else "a zip archive or a saved model"


def _with_every_fault(
    read: Callable[[Request], Dataset], request: Request, most_classes: int | None
) -> Dataset:
    """Read. After a fault, read again with its remedy, to find the faults that it hid."""
    findings = list[str]()
    options: Remedy = {}
    for _ in range(_MOST_ROUNDS):
        try:
            data = read(replace(request, **options))
        except FileFaultError as fault:
            findings += [finding for finding in fault.args if finding not in findings]
            given = {name: getattr(request, name) for name in fault.remedy if name not in options}
            if given.get("na_values", ()) is None:
                given["na_values"] = (USUAL,)
            before, options = options, joined(options | given, fault.remedy)
            if options == before:
                break
        except InputError:
            if not findings:
                raise
            break  # The remedy may be the cause, so this says nothing about the file.
        else:
            if not findings:
                return data
            k = len(data.layout.classes)  # A remedy must not lead to a second error.
            is_usable = request.like or (k != 1 and k <= (most_classes or k))
            raise _report(findings, options if is_usable else {}, request)
    raise _report(findings, {}, request)


def _report(findings: list[str], options: Remedy, request: Request) -> FileFaultError:
    lines = findings
    if len(findings) > 1:
        lines = [f"It has {len(findings):,} faults."]
        lines += [f"- {finding}" for finding in findings[:_MOST_FINDINGS]]
        if len(findings) > _MOST_FINDINGS:
            lines.append(f"- And {len(findings) - _MOST_FINDINGS:,} more.")
    if options and not request.flags:  # The command line shows a whole command instead.
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        lines = [*lines, f"It can be read with {arguments}."]
    return FileFaultError(*lines, **options)
