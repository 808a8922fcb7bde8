"""From a sparse matrix and a label for each row to a `Dataset`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data import precomputed
from convexsvm.files.data.cells import Text, marked_missing
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.labels import Labels, chosen_rows, read_labels
from convexsvm.files.data.layout import LARGEST_INDEX, Layout
from convexsvm.files.data.missing import column_means, fill_gaps, kept_rows
from convexsvm.files.data.request import Request, on_lines, quoted
from convexsvm.numerics.arrays import Indices, Matrix


def read_sparse_rows(X: Matrix, cells: Sequence[str], lines: Indices, request: Request) -> Dataset:
    """Column j of X holds what a LIBSVM file has at index j. `cells` are the labels."""
    request.refuse("sparse rows", "label", "sample_weight", "groups")
    request.refuse("sparse rows", "delimiter", "decimal", "header")
    for name in ("ignore", "categorical"):
        if getattr(request, name) != ("label",):
            request.refuse("the features of sparse rows", name)
    like = request.like
    X.data[marked_missing(X.data, request)] = np.nan
    serial_numbers = precomputed.serial_numbers(X, lines, request)
    base = 1 if request.precomputed else _index_base(X, lines, request)
    X = (
        precomputed.kernel_values(X, request)
        if request.precomputed
        else _from(base, X, lines, request)
    )
    labels = _labels(cells, lines, request)
    gaps = np.zeros(len(lines), bool)
    gaps[_rows_of(X, np.isnan(X.data))] = True

    def places(row: int) -> list[str]:
        entries = slice(*X.indptr[row : row + 2])
        return [f"index {j + base}" for j in X.indices[entries][np.isnan(X.data[entries])]]

    keep = kept_rows(lines, chosen_rows(labels, len(lines), request), gaps, places, labels, request)
    X = X if keep.all() else X[keep]
    y, of_labels = read_labels(labels, keep, request)
    layout = like or Layout(n_features=X.shape[1], index_base=base, **of_labels, **request.stored())
    if serial_numbers is not None:
        used = serial_numbers[keep]
        X = X[:, used - 1]
        layout = replace(layout, n_features=len(used), serial_numbers=tuple(used.tolist()))
    if like is None and layout.fill_missing:
        layout = replace(layout, means=tuple(column_means(X).tolist()))
    filled = fill_gaps(X, layout.means, lines[keep & gaps], request)
    X = X.toarray() if request.precomputed else X
    return Dataset(X, y, lines[keep], tuple(request.notes), layout, _filled=filled)


def _labels(cells: Sequence[str], lines: Indices, request: Request) -> Labels | None:
    text = Text.of(cells, ".", request)
    if request.ignore or not text.values:
        if request.like is None and request.task != "one_class":
            raise InputError("Training needs a label at the start of each row.")
        return None
    for code, cell in enumerate(text.values):
        if "," in cell:
            raise InputError(
                f"Line {lines[np.argmax(text.codes == code)]} has several labels, {quoted(cell)}. "
                "Give each row one, with a decimal point if it is a fraction."
            )
    return Labels.of(text, lines, "label", ".", request, declared=bool(request.categorical))


def _from(base: int, X: Matrix, lines: Indices, request: Request) -> Matrix:
    """The columns from index `base` on, and as many of them as training had."""
    like = request.like
    if like is None and X.nnz == 0:
        raise InputError("No row has a feature.")
    width = X.shape[1] - base if like is None else like.n_features
    known = (X.indices >= base) & (X.indices < base + width)
    if not known.all():
        request.notes.append(
            f"Left out {counted(int((~known).sum()), 'value')} outside the training file's "
            f"indices, {base} to {base + width - 1}, on {on_lines(lines[_rows_of(X, ~known)])}."
        )
    starts = np.append(0, np.cumsum(known))[X.indptr]
    kind = np.int32 if starts[-1] <= LARGEST_INDEX else np.int64
    parts = X.data[known], (X.indices[known] - base).astype(kind), starts.astype(kind)
    return csr_array(parts, shape=(len(lines), width))


def _rows_of(X: Matrix, entries: Any) -> Indices:
    return np.unique(np.searchsorted(X.indptr, np.flatnonzero(entries), "right") - 1)


def _index_base(X: Matrix, lines: Indices, request: Request) -> int:
    like = request.like
    given = request.index_base
    if like is not None and like.categories:
        raise InputError("It is a LIBSVM file, but training had text columns. Give it a table.")
    if like is not None and like.index_base is not None:
        if given not in (None, like.index_base):
            raise InputError(f"The index base was fixed at training, as {like.index_base}.")
        return like.index_base
    zeros = lines[_rows_of(X, X.indices == 0)]
    if given is None and like is None:
        if len(zeros):
            request.notes.append(f"Indices count from 0, since line {zeros[0]} has that index.")
        return 0 if len(zeros) else 1
    if given != 0 and len(zeros):
        raise InputError(
            f"Line {zeros[0]} has the index 0. If indices count from 0, use "
            f"{request.option('index_base', 0)}."
        )
    if given is None:
        request.notes.append(
            f"Index 1 was taken as the first feature. If it is the second, use "
            f"{request.option('index_base', 0)}."
        )
    return 1 if given is None else int(given)
