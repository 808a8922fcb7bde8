"""`read_data`: from a path or a stream to bytes or lines, and on to the reader of their format."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, Any, Literal

import chardet
import pandas as pd

from convexsvm.errors import InputError
from convexsvm.files.data import arff, binary, libsvm, text_table
from convexsvm.files.data.layout import Dataset, Layout, Task
from convexsvm.files.data.request import (
    USUAL,
    ColumnName,
    FileFaultError,
    Remedy,
    Request,
    joined,
    parsing,
    printable,
)
from convexsvm.files.data.table import read_table

Source = str | os.PathLike[str] | IO[Any]
Content = str | bytes
"""The path of an ordinary file, or else all that a source holds."""

_CHUNK = 2**22  # Bytes read at a time from a stream, and the most that chardet is shown.
_COMPRESSED: dict[bytes | tuple[bytes, ...], Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
# Those that chardet may name. A table has too few words to tell one 8-bit code page from another.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_OF_TEXT = ("format", "encoding", "delimiter", "index_base")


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

    The format, any gz, bz2 or xz compression, and the options from `format` to `arrays` are found
    from the content. Where it is ambiguous, the error names the option to give.

    **Tables in text** may have a title, Excel's `sep=` line, empty rows, `#` comments, row numbers
    from pandas or R, and a last row of totals. A first row of 0, 1, 2, … is pandas's header. If the
    header is one name short, the first or the last column is called `label`.

    | cells | examples | read as |
    | --- | --- | --- |
    | numbers | `1,234.5`, `1.234,5`, `1 234,5`, `1'234.5`, and `(1)` or `1-` for −1 | Their value, correctly rounded |
    | amounts | `$1,500.00`, `1.400,00 €`, `3 kg`, and `2.5%` for 0.025 | Numbers. A column has one unit. |
    | dates, times | `2024-03-01T06:00Z`, `1 Mar 2024`, `13/03/24`, `6:00 PM` | Days since 1970-01-01, in UTC |
    | other text | `red`, the code `1A`, the season `2001-02` | A feature of 0 or 1 for each category |

    These are errors, unless another cell or an option settles them: `1,234`, `01/03/2024`, `1.3.24`
    (a version?), a year from `40` to `68`, and times of which only some have a zone. So are, unless
    `categorical` names them: numbers with a few cells of text, free text, text that differs in
    nearly every row, and classes that look continuous.

    **Formats with types**, and DataFrames, keep the types and missing values that they declare: the
    text `NA` is a value, and `1.1` is not `1.10`. Only text that is all dates is converted. In ARFF,
    sparse rows stay sparse, and an attribute `{0,1}` is one feature, as is one with a single value,
    where `?` is 0. A workbook's formula gives its stored value. Nothing is unpickled.

    **LIBSVM files** may have comments, unsorted indices, `qid` and text labels. Their label column
    is called `label`. An index may be up to 5,000,000, or the features' length in characters.

    **Test files**, read with `like`, may have any format. Columns are matched by name if both files
    have names, and otherwise by order. How training was saved settles only what the file leaves in
    doubt. Units must be training's, though a currency's sign may be left off or added. An unseen
    category is 0 in all its column's features, and LIBSVM indices beyond training's are dropped. A
    label is unknown if it is missing, the only word among numbers, or an unseen class that all the
    rows have. Then `y` is None, unless `missing="drop"` leaves those rows out.

    Args:
        path: A file's name, "-" for standard input, an open file, or a DataFrame.
        task: "classification", whose labels are classes; "regression", whose labels are numbers;
            or "one_class", which needs none. The default is that of `like`, or else the first.
        label: The label column, by name or by number from 1. The default is the last one that is
            not ignored. For "one_class" it is none, unless `classes` is given.
        ignore: Columns to leave out. A second column called "a" is "a (2)".
        sample_weight: The column that holds the training rows' weights.
        groups: The column that says which rows belong together, for cross-validation.
        missing: Whether a missing value is an error, drops its row, or becomes the training mean.
            None treats it as `like` did. With "mean", a row that has no label is left out.
        like: The training data or their layout. This file then gets the same features, and need
            have no labels.
        classes: Keep only the rows of these classes.
        categorical: Columns whose cells are categories, or classes, whatever they look like.
        na_values: The cells that count as missing besides an empty one, in place of NA, N/A, #N/A,
            `<NA>`, NaN, null and ?. "usual" stands for those. -999 covers -999.00 too.
        merge: Whether to merge labels and categories that differ only in case, spacing or a final
            full stop. The default is to do so in a table in text and in a workbook.
        format: "table" or "libsvm".
        encoding: Any that Python knows. UTF-8, UTF-16, UTF-32 and Windows-1252 are found.
        delimiter: One character, "tab", or "space" for any run of white space. Commas, semicolons,
            tabs, bars and spaces are found.
        decimal: The decimal mark. The other mark may then separate thousands.
        dates: The order of day, month and year in a date such as 01/02/03.
        header: Whether the table's first row holds the columns' names.
        skip: The number of lines to pass over at the top.
        index_base: The index of a LIBSVM file's first feature: by default 0 if it is used, else 1.
        sheet: The name of a workbook's sheet. The default is the largest that is visible.
        arrays: The arrays of a NumPy or MATLAB file to set side by side, with the labels last. An
            image becomes a row, and one-hot labels become the classes 0, 1, 2, ….
        precomputed: Whether the file holds kernel values. X has a column for each training row. A
            LIBSVM row is `label 0:s 1:K(x,x₁) 2:K(x,x₂) …`, where in training x is xₛ.
        max_mb: The most to read, in megabytes after decompression, which may expand a file 250
            times beyond the first 50 MB. The limit on a LIBSVM index rises in proportion.

    Returns:
        The rows and labels, with notes on all that was skipped, merged, encoded or filled in.

    Raises:
        InputError: The file cannot be read, is malformed or ambiguous, or is past a limit. It lists
            the faults of all the columns, and any arguments with which the file was seen to be read.
    """  # noqa: E501
    options = dict(locals())
    options["like"] = like.layout if isinstance(like, Dataset) else like
    if not isinstance(options["like"], Layout | None):
        raise InputError(f"like must be a Dataset or a Layout, not {type(like).__name__}.")
    return read(options.pop("path"), Request(**options))


def read(
    source: Source | pd.DataFrame, request: Request, most_classes: int | None = None
) -> Dataset:
    """Read a file of any format. Any error starts with the file's name."""
    name = name_of(source)
    try:
        content = source if isinstance(source, pd.DataFrame) else _content(source, request)
        return _with_every_fault(partial(_read_any, content), request, most_classes)
    except (InputError, OSError) as error:
        fault = (
            error if isinstance(error, InputError) else InputError(f"{error.strerror or error}.")
        )
        fault.args = (f"{printable(name)}: {fault}",)
        raise fault.with_traceback(None) from None


def read_lines(source: Source, request: Request) -> list[str]:
    """Every line of a text file, or of a workbook's sheet as CSV."""
    content = _content(source, request)
    if binary.format_of(_start(content)) is None:
        return list(_lines(content, _encoding(content, request), request))
    with _opened(content) as file:
        return binary.as_lines(binary.sheet_rows(file.read(), request))


def name_of(source: object) -> str:
    """What messages call the source."""
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    if isinstance(source, pd.DataFrame):
        return "the DataFrame"
    if not hasattr(source, "read"):
        raise InputError(
            f"path must be a file's name or an open file, not {type(source).__name__}."
        )
    return str(getattr(source, "name", "the data"))


def _read_any(content: Content | pd.DataFrame, request: Request) -> Dataset:
    if isinstance(content, pd.DataFrame):
        request.refuse("a DataFrame", *_OF_TEXT, "header", "skip", "sheet", "arrays")
        return read_table(binary.from_frame(content, request), request)
    if kind := binary.format_of(_start(content)):
        request.refuse(kind, *_OF_TEXT)
        with _opened(content) as file:
            return binary.read_binary(file.read(), request)
    request.refuse("a text file", "sheet", "arrays")
    encoding = _encoding(content, request)
    lines = partial(_lines, content, encoding, request)
    may_guess = request.format is None and request.delimiter is None
    if may_guess and arff.looks_like_arff(lines()):
        return read_table(arff.from_arff(list(lines()), request), request)
    if request.format == "libsvm" or (may_guess and libsvm.looks_like_libsvm(lines(), request)):
        return libsvm.read_libsvm(lines(), request)
    with _opened(content) as file:  # Count the empty lines at the end.
        file.seek(max(file.seek(0, os.SEEK_END) - 64, 0))
        tail = file.read()
    n_blank = max(tail[len(tail.rstrip(b"\r\n")) :].count(b"\n") - 1, 0)
    # The table's reader can take the content as it is, if it needs no decoding or skipping.
    utf8 = content if encoding in ("utf-8", "utf-8-sig") and not request.skip else None
    return read_table(text_table.from_text(lines, utf8, n_blank, request), request)


def _content(source: Source, request: Request) -> Content:
    """The source, unpacked and within the limit on size. An ordinary file is left on disk."""
    content: Content
    try:
        if not isinstance(source, str | os.PathLike):
            content = _read_all(source, request)
        elif source == "-":
            content = _read_all(getattr(sys.stdin, "buffer", sys.stdin or io.BytesIO()), request)
        elif os.path.isfile(path := os.path.expanduser(source)):
            content = os.path.realpath(path)
            request.check_size(os.path.getsize(path))
        else:  # A pipe can be read only once.
            with open(path, "rb") as file:
                content = _read_all(file, request)
        size = os.path.getsize(content) if isinstance(content, str) else len(content)
        for signature, opener in _COMPRESSED.items():
            if _start(content).startswith(signature):
                with (
                    parsing("compressed data, so it is damaged or cut short"),
                    _opened(content) as file,
                ):
                    return _read_all(opener(file), request, size)
    except (OSError, UnicodeError) as error:
        raise InputError(f"{getattr(error, 'strerror', None) or error}.") from None
    return content


def _read_all(file: IO[Any], request: Request, packed_size: float = float("inf")) -> bytes:
    """Read to the end, in chunks so that too large a file is refused before it fills memory."""
    content = io.BytesIO()
    while chunk := file.read(_CHUNK):
        if isinstance(chunk, str):
            request.refuse("a file that is open as text", "encoding")
            mark = codecs.BOM_UTF8 * (content.tell() == 0)  # So that no other encoding is found.
            chunk = mark + chunk.encode(errors="replace")
        content.write(chunk)
        request.check_size(content.tell(), packed_size)
    return content.getvalue()


def _opened(content: Content) -> IO[bytes]:
    return open(content, "rb") if isinstance(content, str) else io.BytesIO(content)


def _start(content: Content, size: int = 64) -> bytes:
    with _opened(content) as file:
        return file.read(size)


def _encoding(content: Content, request: Request) -> str:
    """The user's encoding, or the one that chardet names. For ASCII or none, it is UTF-8."""
    if request.encoding:
        return request.encoding
    found = chardet.detect(
        _start(content, _CHUNK), max_bytes=_CHUNK, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    # A table cannot show which 8-bit code page it is in, but training was told.
    trained = request.remembered("encoding")
    if trained and found in (None, "cp1252") and "utf" not in trained.lower():
        request.note(f"Read it as {printable(trained)}, like the training file.")
        return str(trained)
    if found == "cp1252":
        request.note(
            f"Line {_first_bad_line(content, 'utf-8')} is not UTF-8, so the file was read as "
            f"Windows-1252. If that is wrong, name the encoding with {request.option('encoding')}."
        )
    return "utf-8" if found in (None, "ascii") else str(found)


def _lines(content: Content, encoding: str, request: Request) -> Iterator[str]:
    """The lines, without their ends. Those that the user skips are empty."""
    advice = f"name the encoding with {request.option('encoding')}"
    try:
        with _opened(content) as file, io.TextIOWrapper(file, encoding) as text:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise InputError(
                        f"Line {number} holds a NUL character. Save it as CSV, or {advice}."
                    )
                yield line.lstrip("\ufeff").rstrip("\n\x1a") if number > request.skip else ""
    except (LookupError, TypeError):
        raise InputError(f"Python knows no text encoding {encoding!r}.") from None
    except UnicodeError:
        number = _first_bad_line(content, encoding)
        raise InputError(
            f"Line {number} is not {encoding} text: {advice}. Windows often uses cp1252."
        ) from None


def _first_bad_line(content: Content, encoding: str) -> int:
    return _start(content, -1).decode(encoding, "replace").partition("\ufffd")[0].count("\n") + 1


def _with_every_fault(
    read: Callable[[Request], Dataset], request: Request, most_classes: int | None
) -> Dataset:
    """Read. After a fault, read again with its remedy, to find the faults that it hid.

    A *remedy* is the options that would get past a fault. One that lists columns or markers adds to
    the user's own list, which is `given`.
    """
    findings = list[str]()
    options: Remedy = {}
    for _ in range(10):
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
    if (n := len(findings)) > 1:
        lines = [f"It has {n:,} faults.", *(f"- {finding}" for finding in findings[:20])]
        lines += [f"- And {n - 20:,} more."] * (n > 20)
    if options and not request.flags:  # The command line shows a whole command instead.
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        lines = [*lines, f"It can be read with {arguments}."]
    return FileFaultError(*lines, **options)
