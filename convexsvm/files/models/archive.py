"""The container of a saved model: an uncompressed zip of one JSON file and NumPy arrays.

Like every file that the package writes, it goes through `replacing`, and is whole or untouched.
"""

from __future__ import annotations

import json
import math
import os
import secrets
import shutil
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from convexsvm import __version__
from convexsvm.errors import InputError
from convexsvm.files.stored_arrays import read_npy

PathLike = str | os.PathLike[str]

VERSION = 3
_FORMAT = "convexsvm"
_HEADER = "model.json"
# NumPy parses an array's header as Python text, before the zip's checksum has been seen.
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    EOFError,
    OSError,
    RuntimeError,
    OverflowError,
    SyntaxError,
    tokenize.TokenError,
)
Arrays = dict[str, NDArray[Any]]


def as_path(path: object) -> Path:
    """Check that the argument names a file, and return it as a `Path`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name, not {type(path).__name__}.")
    return Path(path)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if the block ends without an error."""
    given = as_path(path)
    if given.exists() and not given.is_file():  # A pipe or a device must not be replaced.
        with given.open("wb") as file:
            yield file
        return
    target = given.resolve()  # A link stays a link.
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(6)}.tmp")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given)) from None
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class UnreadableError(InputError):
    """The file is no model that this release can open, for a reason that the message gives."""


def write(path: PathLike, model: Any, arrays: Arrays) -> None:
    """Write the model's JSON and its arrays to one zip file, which appears only when whole."""
    header = {"format": _FORMAT, "version": VERSION, "written_by": __version__, "model": model}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member(_HEADER), json.dumps(header, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(_member(name), "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o644 << 16
    return member


def read(path: PathLike) -> tuple[Any, Arrays]:
    """No more memory is taken for arrays than the file's own size, whatever it claims."""
    with as_path(path).open("rb") as file:
        _refuse_foreign(file)
        try:
            with zipfile.ZipFile(file) as archive:
                return _contents(archive, os.fstat(file.fileno()).st_size)
        except _SIGNS_OF_DAMAGE as error:
            raise UnreadableError(f"is truncated or damaged ({error})") from None


def _refuse_foreign(file: IO[bytes]) -> None:
    start = file.read(8)
    if start and b"PK\x03\x04".startswith(start[:4]):
        return
    if not start:
        raise UnreadableError("is empty")
    kind = {b"\x80": "a pickle", b"svm_type": "a LIBSVM model"}
    known = [name for magic, name in kind.items() if start.startswith(magic)]
    raise UnreadableError(
        "is not a convexsvm model" + "".join(f". It looks like {k}" for k in known)
    )


def _contents(archive: zipfile.ZipFile, file_size: int) -> tuple[Any, Arrays]:
    members = {member.filename: member for member in archive.infolist()}
    if _HEADER not in members:
        raise UnreadableError(f"is not a convexsvm model: this zip file has no {_HEADER}")
    _refuse_larger_than([members[_HEADER]], file_size)
    header = json.loads(archive.read(members[_HEADER]))
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise UnreadableError("is not a convexsvm model")
    if header["version"] > VERSION:
        raise UnreadableError(
            f"has format {header['version']}, from convexsvm {header.get('written_by')}. This is "
            f"convexsvm {__version__}, which reads formats up to {VERSION}. Upgrade it"
        )
    _refuse_larger_than(list(members.values()), file_size)
    names = [name for name in members if name.endswith(".npy")]
    return header["model"], {name: _array(archive, members[name], file_size) for name in names}


def _refuse_larger_than(members: list[zipfile.ZipInfo], file_size: int) -> None:
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise UnreadableError("is compressed inside, which a convexsvm model never is")
    claimed = sum(max(member.file_size, member.compress_size) for member in members)
    if claimed > file_size:
        raise UnreadableError(f"is damaged: it has {file_size:,} bytes, and claims {claimed:,}")


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, file_size: int) -> NDArray[Any]:
    with archive.open(member) as stream:
        array = read_npy(stream, member.file_size)
    if array is None:
        raise UnreadableError(f"is damaged: {member.filename} holds a pickle")
    if math.prod(length for length in array.shape if length) > file_size:  # Such as 10¹² by 0.
        raise UnreadableError(f"is damaged: {member.filename} claims the shape {array.shape}")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")
