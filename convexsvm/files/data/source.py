"""From a path or a stream to bytes, and from those to lines of text."""

import bz2
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

from convexsvm.errors import InputError
from convexsvm.files.data.request import Request, printable

Source = str | os.PathLike[str] | IO[Any]

# Tuning:
_CHUNK = 2**22  # Bytes read at a time.

# Correctness: a compressed file is refused once it has expanded beyond both of these.
_FREE_EXPANSION = 50_000_000  # Bytes.
_LARGEST_RATIO = 250  # Times its compressed size.

_COMPRESSED: dict[bytes | tuple[bytes, ...], Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
# Those that chardet may name. A table has too few words to tell one 8-bit code page from another.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def name_of(source: Source) -> str:
    """What messages call the source."""
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    if not hasattr(source, "read"):
        raise InputError(
            f"path must be a file's name or an open file, not {type(source).__name__}."
        )
    return str(getattr(source, "name", "the data"))


def content_of(source: Source, request: Request) -> bytes | str:
    """All that the source holds: bytes after any decompression, or text if it is open as text."""
    content = _content(source, request)
    return content if isinstance(content, str) else _unpacked(content, request)


def lines_of(content: bytes | str, request: Request) -> list[str]:
    """Every line of a text file."""
    if isinstance(content, str):
        request.refuse("a file that is open as text", "encoding")
        text = content
    else:
        text = _decoded(content, request)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"Line {line} holds a NUL character, so this is not plain text. Save it as CSV, or "
            f"name its encoding with {request.option('encoding')}."
        )
    return without_skipped(text.rstrip("\n").split("\n"), request)


def without_skipped(lines: list[str], request: Request) -> list[str]:
    """Make the lines that the user skips empty, which keeps the numbering."""
    lines[: request.skip] = [""] * min(request.skip, len(lines))
    return lines


def _content(source: Source, request: Request) -> Any:
    try:
        if not isinstance(source, str | os.PathLike):
            return _read_all(source, request)
        if source == "-":
            if sys.stdin is None:
                raise InputError("It is closed.")
            return _read_all(getattr(sys.stdin, "buffer", sys.stdin), request)
        with open(os.path.expanduser(source), "rb") as file:
            check_size(os.fstat(file.fileno()).st_size, request)
            return _read_all(file, request)
    except (OSError, UnicodeError) as error:
        raise InputError(f"{getattr(error, 'strerror', None) or error}.") from None


def largest_size(request: Request, packed_size: int) -> int:
    """The most bytes that `check_size` allows."""
    return int(min(max(_FREE_EXPANSION, _LARGEST_RATIO * packed_size), 1e6 * request.max_mb))


def check_size(size: int, request: Request, packed_size: int | None = None) -> None:
    """Refuse content of this many bytes, if that is too many or too many for its packed size."""
    if packed_size and size > max(_FREE_EXPANSION, _LARGEST_RATIO * packed_size):
        raise InputError(
            f"It expands to more than {_LARGEST_RATIO} times its size. If that is meant, "
            "decompress it first, or save it as CSV."
        )
    if size > 1e6 * request.max_mb:
        raise InputError(
            f"It holds more than {request.max_mb:g} MB. If there is memory for about ten times its "
            f"size, raise {request.option('max_mb')}."
        )


def _read_all(file: IO[Any], request: Request, packed_size: int | None = None) -> Any:
    """Read to the end, in chunks so that too large a file is refused before it fills memory."""
    chunks = []
    size = 0
    while chunk := file.read(_CHUNK):
        chunks.append(chunk)
        size += len(chunk)
        check_size(size, request, packed_size)
    return chunk.join(chunks)  # The last chunk is empty, and is bytes or text like the rest.


def _unpacked(content: bytes, request: Request) -> bytes:
    """The bytes after any decompression."""
    for signature, opener in _COMPRESSED.items():
        if content.startswith(signature):
            try:
                with opener(io.BytesIO(content)) as file:
                    content = _read_all(file, request, len(content))
            except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
                raise InputError(
                    f"The compressed data are damaged or cut short: {error}."
                ) from None
            break
    return content


def _decoded(content: bytes, request: Request) -> str:
    """The bytes as text, in the user's encoding, or else in the one that chardet names."""
    import chardet

    encoding = request.encoding
    if not encoding:
        found = chardet.detect(
            content,
            max_bytes=max(len(content), 1),
            include_encodings=_ENCODINGS,
            compat_names=False,
        )
        encoding = found["encoding"] or "utf-8"  # If it names none, the error will give a line.
        # A table cannot show which 8-bit code page it is in, but training was told.
        remembered = request.remembered("encoding")
        if remembered and found["encoding"] in (None, "cp1252") and "utf" not in remembered.lower():
            encoding = remembered
            request.notes.append(f"Read it as {printable(encoding)}, like the training file.")
    assumed_windows = encoding == "cp1252" and not request.encoding
    remedy = f"name the encoding with {request.option('encoding')}"
    try:
        text = content.decode(encoding)
    except (LookupError, TypeError):
        raise InputError(f"Python knows no text encoding {encoding!r}.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        name = "UTF-8 or Windows-1252" if assumed_windows else encoding
        raise InputError(f"Line {line} is not {name} text: {remedy}.") from None
    if assumed_windows and not text.isascii():
        line = content.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        request.notes.append(
            f"Line {line} is not UTF-8, so the file was read as Windows-1252. If that is "
            f"wrong, {remedy}."
        )
    return text
