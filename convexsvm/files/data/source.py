"""From a path or a stream to bytes, and from those to text, within the limits on size."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import chardet

from convexsvm.errors import InputError
from convexsvm.files.data.request import Request, printable

Source = str | os.PathLike[str] | IO[Any]

_CHUNK = 2**22  # Bytes read at a time from a stream, and the most that chardet is shown.
# A compressed file is refused once it has expanded beyond both of these.
_FREE_EXPANSION = 50_000_000  # Bytes.
_LARGEST_RATIO = 250  # Times its compressed size.

_COMPRESSED: dict[bytes | tuple[bytes, ...], Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
# Those that chardet may name. A table has too few words to tell one 8-bit code page from another.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_LINE_END = re.compile(rb"\r\n|\r|\n")


def name_of(source: Source) -> str:
    """What messages call the source."""
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    if not hasattr(source, "read"):
        raise InputError(
            f"path must be a file's name or an open file, not {type(source).__name__}."
        )
    return str(getattr(source, "name", "the data"))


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


def content_of(source: Source, request: Request) -> bytes | str:
    """All that the source holds: bytes, or text if it is open as text."""
    if source == "-" and sys.stdin is None:
        raise InputError("It is closed.")
    try:
        if source == "-":
            content = _read_all(getattr(sys.stdin, "buffer", sys.stdin), request)
        elif isinstance(source, str | os.PathLike):
            with open(os.path.expanduser(source), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                check_size(size, request)
                content = _read_all(file, request, at_a_time=max(size, _CHUNK))
        else:
            content = _read_all(source, request)
    except (OSError, UnicodeError) as error:
        raise InputError(f"{getattr(error, 'strerror', None) or error}.") from None
    return content


def unpacked(content: Any, request: Request) -> Any:
    """The content after any decompression."""
    for signature, opener in _COMPRESSED.items():
        if isinstance(content, bytes) and content.startswith(signature):
            with parsing("compressed data, so it is damaged or cut short"):
                return _read_all(opener(io.BytesIO(content)), request, len(content))
    return content


def path_of(source: object) -> str | None:
    """The full name of an ordinary file, which can be read a second time."""
    if not isinstance(source, str | os.PathLike) or source == "-":
        return None
    path = os.path.realpath(os.path.expanduser(source))
    return path if os.path.isfile(path) else None


def _read_all(
    file: IO[Any], request: Request, packed_size: int | None = None, at_a_time: int = _CHUNK
) -> bytes | str:
    """Read to the end, in chunks so that too large a file is refused before it fills memory."""
    chunks = []
    size = 0
    while chunk := file.read(at_a_time):
        chunks.append(chunk)
        size += len(chunk)
        check_size(size, request, packed_size)
    return chunk.join(chunks)  # type: ignore[no-any-return]  # It is empty, and of the same type.


def text_of(content: bytes | str, request: Request) -> bytes:
    """The content in UTF-8, as pandas reads it. The lines that the user skips are empty."""
    if isinstance(content, str):
        request.refuse("a file that is open as text", "encoding")
        text = content.lstrip("\ufeff").encode(errors="replace")
    else:
        text = _in_utf8(content, request.encoding or _find_encoding(content, request), request)
    if b"\r\r\n" in text[: 2**16]:  # Python's csv module can write these on Windows.
        text = text.replace(b"\r\r\n", b"\n")
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise InputError(
            f"Line {line} holds a NUL character, so this is not plain text. Save it as CSV, or "
            f"name its encoding with {request.option('encoding')}."
        )
    text = text.removesuffix(b"\x1a")
    if request.skip:
        *skipped, rest = _LINE_END.split(text, min(request.skip, len(text) + 1))
        text = b"\n" * request.skip + rest if len(skipped) == request.skip else b""
    return text


def start_of_line(text: bytes, n_above: int) -> int:
    """Where the line starts that has this many lines above it."""
    ends = (end.end() for line, end in enumerate(_LINE_END.finditer(text), 1) if line == n_above)
    return next(ends, len(text)) if n_above else 0


def lines_in(text: bytes) -> Iterator[str]:
    """The lines, without their ends."""
    return (line.removesuffix("\n") for line in io.TextIOWrapper(io.BytesIO(text), "utf-8"))


def _find_encoding(content: bytes, request: Request) -> str:
    """The encoding that chardet names. For ASCII or none, it is UTF-8."""
    found = chardet.detect(
        content, max_bytes=_CHUNK, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    # A table cannot show which 8-bit code page it is in, but training was told.
    trained = request.remembered("encoding")
    if trained and found in (None, "cp1252") and "utf" not in trained.lower():
        request.note(f"Read it as {printable(trained)}, like the training file.")
        return str(trained)
    if found == "cp1252":
        line = content.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        request.note(
            f"Line {line} is not UTF-8, so the file was read as Windows-1252. If that is wrong, "
            f"name the encoding with {request.option('encoding')}."
        )
    return "utf-8" if found in (None, "ascii") else str(found)


def _in_utf8(content: bytes, encoding: str, request: Request) -> bytes:
    if encoding == "utf-8" and content.isascii():  # It needs no copy.
        return content
    try:
        return content.decode(encoding).lstrip("\ufeff").encode(errors="replace")
    except (LookupError, TypeError):
        raise InputError(f"Python knows no text encoding {encoding!r}.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"Line {line} is not {encoding} text: name the encoding with "
            f"{request.option('encoding')}. Windows often uses cp1252."
        ) from None
