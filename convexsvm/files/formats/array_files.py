"""NumPy's and MATLAB's files of named arrays. The chosen arrays stand side by side as a table."""

import io
import math
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from convexsvm.errors import InputError
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.heading import check_width
from convexsvm.files.data.libsvm import largest_index
from convexsvm.files.data.request import Request, listed, quoted
from convexsvm.files.data.source import check_size
from convexsvm.files.data.sparse_rows import read_sparse_rows
from convexsvm.files.formats.array_choice import Arrays, chosen_arrays, is_one_hot
from convexsvm.files.formats.libraries import parsing
from convexsvm.files.formats.mat_variables import mat_variables
from convexsvm.files.formats.typed_columns import cells_of, read_columns
from convexsvm.files.sparse_indices import check_compressed


def read_numpy(content: bytes, request: Request) -> Dataset:
    """Read an npz or npy file. Nothing is unpickled."""
    with parsing("a NumPy file"):
        if content.startswith(npy.MAGIC_PREFIX):
            array = _from_npy(content)
            if array is None:
                raise ValueError("Object arrays are not read. Save numbers or plain text")
            arrays = {name: array[name] for name in array.dtype.names or ()} or {"array": array}
        else:
            arrays = _from_npz(content)
    return _read(arrays, request)


def _from_npz(content: bytes) -> Arrays:
    """Each member is read to its stated end and no further, which tests its checksum."""
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in dict.fromkeys(archive.namelist()):
            with archive.open(name) as member:
                data = member.read(archive.getinfo(name).file_size)
            arrays[name.removesuffix(".npy")] = _from_npy(data)
    return arrays


def _from_npy(content: bytes) -> Any:
    """The array, or None if it is a pickle. NumPy would first set aside all that it claims."""
    stream = io.BytesIO(content)
    is_short = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        return None
    claimed = math.prod(shape) * max(dtype.itemsize, 1)
    if not 0 <= claimed <= len(content) - stream.tell():
        raise ValueError(f"an array has {len(content):,} bytes, and claims {claimed:,}")
    return npy.read_array(io.BytesIO(content), allow_pickle=False)


def read_matlab(content: bytes, request: Request) -> Dataset:
    """Read a MAT file of version 5 to 7."""
    if content.startswith(b"MATLAB 7.3"):
        raise InputError("It is a MAT file of version 7.3. Save it again with save(..., '-v7').")
    with parsing("a MAT file"):
        files = mat_variables(content, request)
        arrays = {name: file and _from_matlab(file, name) for name, file in files.items()}
    return _read(arrays, request)


def _from_matlab(file: bytes, name: str) -> Any:
    """A cell array of single values becomes an array of text. Any other becomes None."""
    from scipy.io import loadmat

    value = loadmat(io.BytesIO(file), squeeze_me=False, spmatrix=False, variable_names=[name])[name]
    if sparse.issparse(value):  # It is held by columns.
        check_compressed(value.data, value.indices, value.indptr, value.shape[::-1])
        return value.toarray() if 1 in value.shape else value
    if value.dtype != object:
        return value
    if not all(isinstance(cell, np.ndarray) and cell.size <= 1 for cell in value.flat):
        return None
    cells = [cell.item() if cell.size else None for cell in value.flat]
    return np.array(cells, object).reshape(value.shape)


def _read(found: Arrays, request: Request) -> Dataset:
    arrays = {name: _as_rows(array, request) for name, array in found.items()}
    names = chosen_arrays(arrays, request)
    if request.label in names:
        names.sort(key=lambda name: name == request.label)
        request = replace(request, label=None)
    if len(found) > 1:
        request.notes.append(f"Read the arrays {listed([quoted(name) for name in names])}.")
    first, *others = (arrays[name] for name in names)
    if others and others[-1].ndim == 2 and _ends_in_labels([first, *others], request):
        others[-1] = _label_matrix(others[-1], quoted(names[-1]), request)
    if all(array.ndim == 1 for array in (first, *others)):
        _check_lengths([first, *others], names)
        return read_columns([first, *others], names if len(found) > 1 else None, request)
    if others and first.ndim == 2 and first.shape[0] != others[0].shape[0] == first.shape[1]:
        request.notes.append(f"Took each column of {quoted(names[0])} as a row.")
        first = first.T
    _check_lengths([first, *others], names)
    if any(map(sparse.issparse, (first, *others))):
        return _read_sparse(first, others, request)
    blocks = [array.reshape(len(array), -1) for array in (first, *others)]
    check_width(sum(block.shape[1] for block in blocks))
    columns = [column for block in blocks for column in block.T]
    return read_columns(columns, None, request, labelled=bool(others) and others[-1].ndim == 1)


def _ends_in_labels(arrays: list[Any], request: Request) -> bool:
    """Whether the last array is there for its labels. A test file need have none."""
    if request.like is None:
        return request.label is None and request.task != "one_class"
    return sum(math.prod(array.shape[1:]) for array in arrays) >= len(request.like.columns)


def _label_matrix(matrix: Any, name: str, request: Request) -> Any:
    """Classes from one-hot labels, whose other columns would otherwise give the answer away."""
    if request.task == "classification" and is_one_hot(matrix):
        request.notes.append(f"Took {name} as one-hot labels, for classes counted from 0.")
        return matrix.argmax(axis=1)
    request.notes.append(f"Only the last column of {name} is the label. The rest are features.")
    return matrix


def _as_rows(array: Any, request: Request) -> Any:
    """A vector, or a matrix in which each image or other sample is a row."""
    if array is None or sparse.issparse(array):
        return array
    check_size(8 * array.size, request)
    if array.size in (0, max(array.shape, default=1)):
        return array.ravel()
    return array.reshape(len(array), -1)


def _check_lengths(arrays: list[Any], names: list[str]) -> None:
    if len({array.shape[0] for array in arrays}) > 1:
        sizes = [
            f"{quoted(name)} has {a.shape[0]:,}" for name, a in zip(names, arrays, strict=True)
        ]
        raise InputError(f"The arrays must have the same number of rows, but {listed(sizes)}.")


def _read_sparse(matrix: Any, others: list[Any], request: Request) -> Dataset:
    if len(others) > 1 or any(array.ndim > 1 for array in others) or matrix.dtype.kind == "c":
        raise InputError("A sparse matrix must be real, come first, and have only labels with it.")
    n, width = matrix.shape
    if width > largest_index(matrix.nnz, request):
        raise InputError(f"Its matrix has {width:,} columns. Leave out those that are empty.")
    base = 0 if request.like is not None and request.like.index_base == 0 else 1
    X = sparse.hstack([sparse.csr_array((n, base)), matrix], format="csr", dtype=float)
    cells = list(cells_of(others[0])) if others else [""] * n
    return read_sparse_rows(X, cells, np.arange(1, n + 1), replace(request, index_base=base))
