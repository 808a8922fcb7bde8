"""NumPy's and MATLAB's files of named arrays. The chosen arrays stand side by side as a table."""

import io
import math
import zipfile
from typing import Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from convexsvm.errors import InputError
from convexsvm.files.data.assembly import read_table
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.frames import from_columns, in_child_process
from convexsvm.files.data.libsvm import largest_index, read_sparse_rows
from convexsvm.files.data.request import (
    FileFaultError,
    Request,
    all_quoted,
    listed,
    printable,
    quoted,
)
from convexsvm.files.data.source import check_size, largest_size, parsing
from convexsvm.files.data.table import check_width
from convexsvm.files.sparse_indices import check_compressed

Arrays = dict[str, Any]
"""Vectors and matrices by name. None stands for one that holds objects."""

_OBJECTS = "objects, which are not read; save numbers or plain text"


def numpy_arrays(content: bytes) -> Arrays:
    """The arrays of an npz or npy file. Nothing is unpickled."""
    with parsing("a NumPy file"):
        if not content.startswith(npy.MAGIC_PREFIX):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                # Each member is read to its stated end and no further, which tests its checksum.
                members = {member.filename: member for member in archive.infolist()}
                return {
                    name.removesuffix(".npy"): _from_npy(
                        archive.open(member).read(member.file_size)
                    )
                    for name, member in members.items()
                }
        array = _from_npy(content)
        if array is None:
            raise ValueError("Object arrays are not read. Save numbers or plain text")
        return {name: array[name] for name in array.dtype.names or ()} or {"array": array}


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


def matlab_arrays(content: bytes, request: Request) -> Arrays:
    """The arrays of a MAT file of version 5 to 7."""
    if content.startswith(b"MATLAB 7.3"):
        raise InputError("It is a MAT file of version 7.3. Save it again with save(..., '-v7').")
    with parsing("a MAT file"):
        most = largest_size(request, len(content))
        size, arrays = in_child_process("read_matlab", content, most, request)
        check_size(size, request, len(content))
        for each in filter(sparse.issparse, arrays.values()):  # They are held by columns.
            check_compressed(each.data, each.indices, each.indptr, each.shape[::-1])
    return {
        name: a.toarray() if sparse.issparse(a) and 1 in a.shape else a
        for name, a in arrays.items()
    }


def read_arrays(found: Arrays, request: Request) -> Dataset:
    """Choose among a file's arrays, and read them as a table or as sparse rows."""
    arrays = {name: _as_rows(array, request) for name, array in found.items()}
    names = _chosen(arrays, request)
    if request.label in names:
        names.sort(key=lambda name: name == request.label)
        request.label = None
    if len(found) > 1:
        request.note(f"Read the arrays {all_quoted(names)}.")
    first, *others = (arrays[name] for name in names)
    if others and others[-1].ndim == 2 and _ends_in_labels([first, *others], request):
        others[-1] = _label_matrix(others[-1], quoted(names[-1]), request)
    if others and first.ndim == 2 and first.shape[0] != others[0].shape[0] == first.shape[1]:
        request.note(f"Took each column of {quoted(names[0])} as a row.")
        first = first.T
    chosen = [first, *others]
    if len({array.shape[0] for array in chosen}) > 1:
        sizes = [
            f"{quoted(name)} has {a.shape[0]:,}" for name, a in zip(names, chosen, strict=True)
        ]
        raise InputError(f"The arrays must have the same number of rows, but {listed(sizes)}.")
    if any(map(sparse.issparse, chosen)):
        return _read_sparse(first, others, request)
    check_width(sum(math.prod(array.shape[1:]) for array in chosen))
    columns = [column for array in chosen for column in (array.T if array.ndim == 2 else [array])]
    if all(array.ndim == 1 for array in chosen):
        return read_table(
            from_columns(columns, names if len(found) > 1 else None, request), request
        )
    label = len(columns) - 1 if others and others[-1].ndim == 1 else None
    return read_table(from_columns(columns, None, request, label=label), request)


def _ends_in_labels(arrays: list[Any], request: Request) -> bool:
    """Whether the last array is there for its labels. A test file need have none."""
    if request.like is None:
        return request.label is None and request.task != "one_class"
    return sum(math.prod(array.shape[1:]) for array in arrays) >= len(request.like.columns)


def _label_matrix(matrix: Any, name: str, request: Request) -> Any:
    """Classes from one-hot labels, whose other columns would otherwise give the answer away."""
    if request.task == "classification" and _is_one_hot(matrix):
        request.note(f"Took {name} as one-hot labels, for classes counted from 0.")
        return matrix.argmax(axis=1)
    request.note(f"Only the last column of {name} is the label. The rest are features.")
    return matrix


def _as_rows(array: Any, request: Request) -> Any:
    """A vector, or a matrix in which each image or other sample is a row."""
    if array is None or sparse.issparse(array):
        return array
    check_size(8 * array.size, request)
    if array.size in (0, max(array.shape, default=1)):
        return array.ravel()
    return array.reshape(len(array), -1)


def _read_sparse(matrix: Any, others: list[Any], request: Request) -> Dataset:
    if len(others) > 1 or any(array.ndim > 1 for array in others) or matrix.dtype.kind == "c":
        raise InputError("A sparse matrix must be real, come first, and have only labels with it.")
    n, width = matrix.shape
    if width > largest_index(matrix.nnz, request):
        raise InputError(f"Its matrix has {width:,} columns. Leave out those that are empty.")
    base = 0 if request.remembered("index_base") == 0 else 1
    X = sparse.hstack([sparse.csr_array((n, base)), matrix], format="csr", dtype=float)
    labels = others[0] if others else np.full(n, np.nan)
    request.merge = bool(request.merge)
    return read_sparse_rows(X, labels, np.arange(1, n + 1), request, base)


def _chosen(arrays: Arrays, request: Request) -> list[str]:
    """The names that the user gives, now or in training, or else the only ones that fit."""
    remembered = request.remembered("arrays") or ()
    names = list(request.arrays or (remembered if set(remembered) <= set(arrays) else ()))
    for name in names:
        if arrays.get(name) is None:
            raise InputError(f"It has no array {quoted(name)} to read. {_contents(arrays)}")
    return names or _evident(arrays, request)


def _is_one_hot(array: Any) -> bool:
    """Whether this is a dense matrix of zeros with a single 1 in each row."""
    if not isinstance(array, np.ndarray) or array.ndim != 2 or array.dtype.kind not in "biuf":
        return False
    return bool(np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all())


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
    matrices = sum(len(shape) == 2 for shape in shapes.values())
    # With no labels beside it, the matrix is the whole table, unless they may be in another array.
    alone = all(shapes.get(name) == (1,) for name in arrays if name != main)
    may_lack_labels = alone or request.like is not None or request.task == "one_class"
    if matrices == 1 and (len(fitting) == 1 or (not fitting and may_lack_labels)):
        return [main, *fitting]
    likely = fitting or [name for name, shape in shapes.items() if shape == shapes[main][1:]]
    likely = likely or [name for name in shapes if name != main and _is_one_hot(arrays[name])]
    raise FileFaultError(
        f"Name the rows' array and then the labels' with {request.option('arrays')}. "
        f"{_contents(arrays)}",
        **({"arrays": (main, likely[0])} if likely and len(shapes) == len(arrays) else {}),
    )


def _contents(arrays: Arrays) -> str:
    described = [
        f"{printable(name)} ({_OBJECTS if array is None else ' × '.join(map(str, array.shape))})"
        for name, array in arrays.items()
    ]
    return f"It holds: {listed(described, 20) or 'nothing'}."
