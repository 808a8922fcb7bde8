"""LIBSVM files, `label index:value index:value ...`, and other sparse rows that have no names.

A file of kernel values has rows `label 0:s 1:K(x, x₁) 2:K(x, x₂) ...`. In training, the *serial
number* s says that the row is xₛ, so the rows can be any of them, in any order.
"""

import io
import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from convexsvm.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.assembly import assemble
from convexsvm.files.data.cells import DAYS, is_number, marked_missing, marker_test, number, unit_of
from convexsvm.files.data.columns import Column, settle_types
from convexsvm.files.data.layout import LARGEST_INDEX, Dataset
from convexsvm.files.data.request import DEFAULT_MAX_MB, FileFaultError, Request, on_lines, quoted
from convexsvm.numerics.arrays import Indices, Matrix
from convexsvm.problem.checks import LARGEST_VALUE

_FREE_INDEX = 5_000_000  # A fit takes about 40 bytes for each feature, used or not.
_PAIR = re.compile(r"(?:-?\d+(?:\.\d+)?|qid):[^\s:;]*")
_SPACE_AFTER_COLON = re.compile(r":\s+(?=[^\s:]++(?!:))")
_LABEL = re.compile(r"[^,;|]+|\d+(,\d+)+")
_NOT_PLAIN = str.maketrans("", "", "0123456789+-.eE: \t")


def looks_like_libsvm(lines: Iterable[str], request: Request) -> bool:
    """Whether the first lines read as LIBSVM rows rather than as a table."""
    if request.remembered("delimiter") == ":":
        return False
    # Faulty pairs such as 1.0:2 count too, so that they get an error and not a category.
    starts = (_SPACE_AFTER_COLON.sub(":", line[:2000].partition("#")[0]) for line in lines)
    contents = filter(None, map(str.split, starts))
    votes = 0
    for tokens in itertools.islice((each for each in contents if not _is_bare(each)), 50):
        pairs = sum(bool(_PAIR.fullmatch(token)) for token in tokens)
        # A table's row can begin "2024-03-01 06:00" or "06:00 5".
        is_time = unit_of(tokens[0]) == DAYS or (":" in tokens[0] and ":" not in tokens[-1])
        votes += (
            1 if 2 * pairs >= len(tokens) and _LABEL.fullmatch(tokens[0]) and not is_time else -1
        )
        if abs(votes) > 10:
            break
    return votes > 0 or (votes == 0 and request.remembered("index_base") is not None)


def _is_bare(tokens: list[str]) -> bool:
    """Whether this could be a row with no features, which says nothing about the format."""
    return len(tokens) == 1 and number(tokens[0], ".") is not None and "," not in tokens[0]


def read_libsvm(text: Iterable[str], request: Request) -> Dataset:
    """Read the lines of a LIBSVM file. Only if scikit-learn fails are they taken one by one."""
    lines, labels, rows = [], [], []
    skipped = request.remembered("skip") or 0
    for line, content in enumerate(text, 1):
        parts = content.partition("#")[0].split(None, 1)
        is_title = line <= skipped and len(parts) > 1 and not _PAIR.match(parts[1])
        if parts and not is_title and not parts[0].startswith("```"):
            lines.append(line)
            labels.append("" if ":" in parts[0] else parts.pop(0))
            rows.append(" ".join(parts))
    if not lines:
        raise InputError("It has no rows.")
    largest = largest_index(sum(map(len, rows)), request)
    X = None if any(row.translate(_NOT_PLAIN) for row in rows) else _parse(rows)
    if X is None or X.shape[1] > largest + 1 or (np.abs(X.data) > LARGEST_VALUE).any():
        mended = partial(_mended, largest=largest, is_marker=marker_test(request), request=request)
        X = _parse(list(map(mended, rows, lines)))
    if request.merge is None:
        request.merge = True
    return read_sparse_rows(X, np.array(labels, object), np.array(lines), request)


def largest_index(size: int, request: Request) -> int:
    """A model holds a number for each feature, so the limit keeps it in proportion to the file."""
    if request.like is not None:  # Indices that training lacked are left out, and take no room.
        return LARGEST_INDEX
    free = _FREE_INDEX * max(1, request.max_mb / DEFAULT_MAX_MB)
    return int(min(max(free, size), LARGEST_INDEX))


def _parse(rows: list[str]) -> Matrix:
    """The rows with each index as its own column, or None if scikit-learn cannot read them."""
    from sklearn.datasets import load_svmlight_file

    content = ("0 " + "\n0 ".join(rows)).encode()
    try:
        return load_svmlight_file(io.BytesIO(content), zero_based=True)[0]
    except (ValueError, OverflowError):
        return None


def _mended(
    row: str, line: int, largest: int, is_marker: Callable[[str], bool], request: Request
) -> str:
    """The row in plain digits and in order, or an error that names its fault."""
    values: dict[int, float] = {}
    for token in _SPACE_AFTER_COLON.sub(":", row).split():
        index, colon, cell = token.partition(":")
        if index == "qid":
            request.note("The qid fields were not used.")
        if index == "qid" or (index == "0" and request.precomputed and request.like):
            continue
        if not (colon and index.isdecimal()):
            raise InputError(f"Line {line} has {quoted(token)} where index:value belongs.")
        if len(index) > 20 or int(index) > largest:
            raise InputError(f"Line {line} has {_past_limit(index, largest, request)}")
        if int(index) in values:
            raise InputError(f"Line {line} has the index {index} twice. Keep one.")
        value = np.nan if is_marker(cell) else None if "," in cell else number(cell, ".")
        if value is None or abs(value) > LARGEST_VALUE:
            hint = " Write it with a decimal point." if "," in cell and is_number(cell) else ""
            raise InputError(
                f"Line {line} has {quoted(token)}, whose value is not a number within "
                f"±{LARGEST_VALUE:g}.{hint}"
            )
        values[int(index)] = value
    return " ".join(f"{index}:{value!r}" for index, value in sorted(values.items()))


def _past_limit(index: str, largest: int, request: Request) -> str:
    fault = f"the index {quoted(index)}, past the limit of {largest:,}."
    if len(index) > 20 or int(index) > LARGEST_INDEX:
        return f"{fault} Renumber the features without gaps."
    enough = request.option("max_mb", int(index) * DEFAULT_MAX_MB // _FREE_INDEX + 1)
    return f"{fault} Renumber the features without gaps, or allow more memory with {enough}."


def read_sparse_rows(
    X: Matrix, cells: Any, lines: Indices, request: Request, base: int | None = None
) -> Dataset:
    """Column j of X holds the values at index j. `cells` are the labels."""
    request.refuse("sparse rows", "label", "sample_weight", "groups")
    request.refuse("sparse rows", "delimiter", "decimal", "dates", "header")
    for name in ("ignore", "categorical"):
        if getattr(request, name) != ("label",):
            request.refuse("the features of sparse rows", name)
    X.data[marked_missing(X.data, request)] = np.nan
    serial_numbers = _serial_numbers(X, lines, request)
    if request.precomputed:
        base, X = 1, _kernel_values(X, request)
    else:
        base = _index_base(X, lines, request.index_base if base is None else base, request)
        X = _from(base, X, lines, request)
    columns = [Column(base, X, lines, request), *_labels(cells, lines, request)]
    data = assemble(dict(enumerate(columns)), request, index_base=base)
    if serial_numbers is None:
        return replace(data, X=data.X.toarray()) if request.precomputed else data
    used = serial_numbers[np.isin(lines, data.lines)]  # A row that is left out loses its column.
    means = data.layout.means and tuple(data.layout.means[each - 1] for each in used)
    layout = replace(
        data.layout, n_features=len(used), serial_numbers=tuple(used.tolist()), means=means
    )
    return replace(data, X=data.X[:, used - 1].toarray(), layout=layout, _filled=None)


def _labels(cells: Any, lines: Indices, request: Request) -> list[Column]:
    """The label column, if there is one."""
    labels = Column("label", cells, lines, request, "label", as_text=request.task != "regression")
    labels.categories = request.remembered("classes") or ()
    if request.categorical:
        labels.as_text, labels.declared = True, "categories"
    for line, cell in zip(lines, cells, strict=True) if not request.ignore else ():
        if isinstance(cell, str) and "," in cell:
            raise InputError(
                f"Line {line} has several labels, {quoted(cell)}. Give each row one, with a "
                "decimal point if it is a fraction."
            )
    settle_types([] if request.ignore else [labels], request, None, ".")
    if not (request.ignore or labels.gaps.all()):
        return [labels]
    if request.like is None and request.task != "one_class":
        raise InputError("Training needs a label at the start of each row.")
    return []


def _from(base: int, X: Matrix, lines: Indices, request: Request) -> Matrix:
    """The columns from index `base` on, and as many of them as training had."""
    like = request.like
    if like is None and X.nnz == 0:
        raise InputError("No row has a feature.")
    width = X.shape[1] - base if like is None else like.n_features
    known = (X.indices >= base) & (X.indices < base + width)
    if not known.all():
        request.note(
            f"Left out {counted(int((~known).sum()), 'value')} outside the training file's "
            f"indices, {base} to {base + width - 1}, on {on_lines(lines[_rows_of(X, ~known)])}."
        )
    starts = np.append(0, np.cumsum(known))[X.indptr]
    kind = np.int32 if starts[-1] <= LARGEST_INDEX else np.int64
    parts = X.data[known], (X.indices[known] - base).astype(kind), starts.astype(kind)
    return csr_array(parts, shape=(len(lines), width))


def _rows_of(X: Matrix, entries: Any) -> Indices:
    return np.unique(np.searchsorted(X.indptr, np.flatnonzero(entries), "right") - 1)


def _index_base(X: Matrix, lines: Indices, given: int | None, request: Request) -> int:
    like = request.like
    if like is not None and like.categories:
        raise InputError("It is a LIBSVM file, but training had text columns. Give it a table.")
    if like is not None and like.index_base is not None:
        if given not in (None, like.index_base):
            raise InputError(f"The index base was fixed at training, as {like.index_base}.")
        return like.index_base
    zeros = lines[_rows_of(X, X.indices == 0)]
    from_zero = request.option("index_base", 0)
    if len(zeros) and given is None and like is None:
        request.note(f"Indices count from 0, since line {zeros[0]} has that index.")
        return 0
    if len(zeros) and given != 0:
        raise InputError(
            f"Line {zeros[0]} has the index 0. If indices count from 0, use {from_zero}."
        )
    if given is None and like is not None:
        request.note(
            f"Index 1 was taken as the first feature. If it is the second, use {from_zero}."
        )
    return 1 if given is None else int(given)


def _serial_numbers(X: Matrix, lines: Indices, request: Request) -> Indices | None:
    """Those of a training file. Kernel values that would be taken for features are refused."""
    if request.like is not None or not (request.precomputed or (X.indices == 0).any()):
        return None
    numbers = X[:, [0]].toarray().ravel()
    valid = np.zeros(len(numbers), bool)
    valid[np.unique(numbers, return_index=True)[1]] = True
    valid &= (numbers == np.round(numbers)) & (numbers >= 1) & (numbers < X.shape[1])
    if request.precomputed:
        if not valid.all():
            raise InputError(
                f"Line {lines[~valid][0]} needs its own serial number at index 0, from 1 to "
                f"{X.shape[1] - 1}, as each training row of a precomputed kernel does."
            )
        return np.asarray(numbers.astype(np.intp))
    if request.index_base is None and valid.all() and _is_kernel(X, numbers.astype(np.intp)):
        raise FileFaultError(
            "It holds a precomputed kernel, with each row's serial number at index 0. Use "
            f"{request.option('precomputed', True)}. If these are features after all, use "
            f"{request.option('index_base', 0)}.",
            precomputed=True,
        )
    return None


def _is_kernel(X: Matrix, numbers: Indices) -> bool:
    """Whether the rows are numbered and square, or else their own columns are symmetric."""
    if np.array_equal(numbers, np.arange(1, X.shape[1])):
        return True
    K = X[:, numbers]
    return len(numbers) > 1 and K.nnz > 0 and bool(abs(K - K.T).max() <= 1e-4 * abs(K).max())


def _kernel_values(X: Matrix, request: Request) -> Matrix:
    """The values without index 0. For a test file, only those against the rows that trained."""
    request.refuse("a precomputed kernel", "index_base")
    like = request.like
    used = np.array(like.serial_numbers) if like else np.arange(1, X.shape[1])
    if used.max() >= X.shape[1]:
        raise InputError(
            f"The model needs each row's kernel values at the indices up to {used.max()}, but "
            f"the largest here is {X.shape[1] - 1}."
        )
    request.check_size(8 * X.shape[0] * (len(used) if like else X.shape[0]))
    return csr_array(X[:, used])
