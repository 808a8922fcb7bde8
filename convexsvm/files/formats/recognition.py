"""Telling a file's format from its first bytes, and handing it to that format's reader."""

import io
import zipfile
from collections.abc import Callable

from convexsvm.errors import InputError
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.libsvm import looks_like_libsvm, read_libsvm
from convexsvm.files.data.request import Request
from convexsvm.files.data.source import Source, check_size, content_of, lines_of
from convexsvm.files.data.table import read_text_table
from convexsvm.files.formats.arff import looks_like_arff, read_arff
from convexsvm.files.formats.array_files import read_matlab, read_numpy
from convexsvm.files.formats.libraries import parsing
from convexsvm.files.formats.parquet import read_parquet
from convexsvm.files.formats.workbook import read_workbook, sheet_lines

_Reader = Callable[[bytes, Request], Dataset]

_READERS: dict[bytes | tuple[bytes, ...], _Reader] = {
    b"\xd0\xcf\x11\xe0": read_workbook,
    b"PAR1\x15": read_parquet,
    b"\x93NUMPY": read_numpy,
    (b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file"): read_matlab,
}
_UNREADABLE = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x89HDF": "an HDF5 file",
    b"%PDF-": "a PDF",
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def read_any(content: bytes | str, request: Request) -> Dataset:
    """Read a file's content, in whichever format it is."""
    reader = _binary_reader(content, request) if isinstance(content, bytes) else None
    for name, owners in {"sheet": [read_workbook], "arrays": [read_numpy, read_matlab]}.items():
        if reader not in owners:
            request.refuse("this kind of file", name)
    if reader is not None:
        assert isinstance(content, bytes)
        request.refuse("a binary file", "format", "encoding", "delimiter", "index_base")
        return reader(content, request)
    lines = lines_of(content, request)
    if request.format is None and request.delimiter is None:
        if looks_like_arff(lines):
            return read_arff(lines, request)
        if request.remembered("delimiter") != ":" and looks_like_libsvm(lines, request):
            return read_libsvm(lines, request)
    return (read_libsvm if request.format == "libsvm" else read_text_table)(lines, request)


def read_lines(source: Source, request: Request) -> list[str]:
    """Every line of a text file, or of a workbook's sheet as CSV."""
    content = content_of(source, request)
    if isinstance(content, bytes) and _binary_reader(content, request) is read_workbook:
        request.refuse("a workbook", "encoding")
        return sheet_lines(content, request)
    return lines_of(content, request)


def _binary_reader(content: bytes, request: Request) -> _Reader | None:
    """The reader for these bytes, or None if they may be text."""
    for start, kind in _UNREADABLE.items():
        if content.startswith(start):
            raise InputError(f"It is {kind}, not a table in text. Save or unpack it as CSV.")
    if not content.startswith(b"PK\x03\x04"):
        return next((each for start, each in _READERS.items() if content.startswith(start)), None)
    with parsing("a workbook or an npz file"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {member.filename: member.file_size for member in archive.infolist()}
        methods = {member.compress_type for member in archive.infolist()}
    check_size(sum(members.values()), request, len(content))
    if _WORKBOOK_PARTS & set(members):
        return read_workbook
    # NumPy writes no other method, and Python unpacks the others with no limit on their size.
    as_numpy_writes = methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
    if as_numpy_writes and all(name.endswith(".npy") for name in members):
        return read_numpy
    raise InputError("It is a zip archive or a saved model, not a data file. Unpack the data.")
