"""Splitting a MAT file into variables that are safe to give to SciPy.

SciPy's compiled reader trusts each type code and count, and a wrong one crashes the process.
A file is a header and then elements. An element is a type code, a length and that many bytes.
A variable is an element whose own elements are its flags, dimensions, name and data.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from convexsvm.files.data.request import Request
from convexsvm.files.data.source import check_size, largest_size

_HEADER_BYTES = 128
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}
# Type codes of elements:
_MATRIX, _COMPRESSED = 14, 15
_NUMBERS_AND_TEXT = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
# Classes of variables:
_CELL, _CHAR, _SPARSE, _OPAQUE = 1, 4, 5, 17
_NUMERIC = range(6, 16)
_COMPLEX_FLAG = 0x800


class _Element(NamedTuple):
    type: int
    data: memoryview


class _Variable(NamedTuple):
    name: str
    size: int | None
    """How many values it stands for. None for a structure or an object, which are not read."""


def mat_variables(content: bytes, request: Request) -> dict[str, bytes | None]:
    """By name, each variable as a MAT file of its own, or None if it is of a kind not read."""
    header = content[:_HEADER_BYTES]
    order = _BYTE_ORDERS.get(header[126:])
    if order is None:
        raise ValueError("its header is damaged")
    files: dict[str, bytes | None] = {}
    n_bytes = n_values = 0
    for element in _elements(memoryview(content)[_HEADER_BYTES:], order):
        if element.type == _COMPRESSED:
            element = _unpacked(element.data, order, request, len(content))
        name, size = _checked(element, _elements(element.data, order, flat=True), order)
        n_bytes += len(element.data)
        n_values += size or 0
        check_size(max(n_bytes, 8 * n_values), request, len(content))
        if name and not name.startswith("__"):
            tag = struct.pack(f"{order}II", _MATRIX, len(element.data))
            files[name] = None if size is None else b"".join([header, tag, element.data])
    return files


def _elements(data: memoryview, order: str, flat: bool = False) -> Iterator[_Element]:
    """With `flat`, a variable is followed by its own elements, which is how SciPy meets them."""
    position = 0
    while position < len(data):
        code, length = struct.unpack_from(f"{order}II", data, position)
        if flat and code == _MATRIX:
            position += 8
            yield _Element(code, data[position : position + length])
            continue
        if code >> 16:  # Up to four bytes can share eight with their type code and length.
            code, length, start, end = code & 0xFFFF, code >> 16, position + 4, position + 8
        else:
            start = position + 8
            end = start + length + (0 if code == _COMPRESSED else -length % 8)
        if start + length > min(end, len(data)):
            raise ValueError("it is cut short, or a length is wrong")
        yield _Element(code, data[start : start + length])
        position = end


def _unpacked(data: memoryview, order: str, request: Request, file_size: int) -> _Element:
    """The one element in a compressed stream. zlib tests the checksum at the stream's end."""
    stream = zlib.decompressobj()
    unpacked = stream.decompress(data, largest_size(request, file_size) + 1)
    check_size(len(unpacked), request, file_size)
    code, length = struct.unpack_from(f"{order}II", unpacked)
    if not stream.eof and len(unpacked) != 8 + length:  # Some writers leave out the end.
        raise ValueError("its compressed data are damaged or cut short")
    return _Element(code, memoryview(unpacked)[8:])


def _next(parts: Iterator[_Element]) -> _Element:
    part = next(parts, None)
    if part is None:
        raise ValueError("a variable lacks some of its data or cells")
    return part


def _checked(
    variable: _Element, parts: Iterator[_Element], order: str, in_cell: bool = False
) -> _Variable:
    """Take from `parts` those that SciPy will read for this variable, and check each."""
    if variable.type != _MATRIX:
        raise ValueError("it has something else where a variable belongs")
    if not variable.data:
        return _Variable("", 0)
    flags, dimensions, name = (_data(parts) for _ in range(3))
    bits, _ = struct.unpack(f"{order}II", flags)
    kind = bits & 0xFF
    if kind == _OPAQUE:  # It has no dimensions, so its name comes sooner.
        return _Variable(str(dimensions, "latin1"), None)
    shape = struct.unpack(f"{order}{len(dimensions) // 4}i", dimensions)
    if not 2 <= len(shape) <= 32 or min(shape) < 0:
        raise ValueError("a variable's dimensions are damaged")
    n_sides = 2 if bits & _COMPLEX_FLAG else 1  # The real and the imaginary.
    size: int | None = math.prod(length for length in shape if length)
    n_arrays = 0
    if kind == _CHAR:
        n_arrays = 1
    elif kind in _NUMERIC:
        n_arrays = n_sides
    elif kind == _SPARSE and not in_cell:
        n_arrays = 2 + n_sides  # The rows' indices and the columns' starts come first.
        size = max(shape)
    elif kind == _CELL and not in_cell:
        size = _size_of_cells(parts, math.prod(shape), order)
    else:
        size = None
    for _ in range(n_arrays):
        _data(parts)
    return _Variable(str(name, "latin1"), size)


def _size_of_cells(parts: Iterator[_Element], count: int, order: str) -> int | None:
    """How many values the cells stand for. None if one holds anything but numbers or text."""
    total = count
    for _ in range(count):
        size = _checked(_next(parts), parts, order, in_cell=True).size
        if size is None:
            return None
        total += size
    return total


def _data(parts: Iterator[_Element]) -> memoryview:
    part = _next(parts)
    if part.type not in _NUMBERS_AND_TEXT:
        raise ValueError("a variable's data are of an unknown type")
    return part.data
