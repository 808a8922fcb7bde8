"""Calling the libraries that parse binary formats, which may fail."""

from collections.abc import Iterator
from contextlib import contextmanager

from convexsvm.errors import InputError
from convexsvm.files.data.request import printable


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
