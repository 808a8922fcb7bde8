"""Linear pairs of classes on sparse rows, saved as their support vectors.

A row takes part in a pair with every other class, so all the w together can be a hundred times
larger than the rows. A w is left out of the file only if its sum comes out the same, bit for bit.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from convexsvm.estimators.layout import Combinations, Machine
from convexsvm.files.models.fields import Record, require
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense, sparse_rows
from convexsvm.numerics.threads import parallel_map, using_threads
from convexsvm.problem.scorer import Scorer


def split(machine: Machine) -> tuple[Scorer, Record | None]:
    """The machine's functions with 0 for some w, and the record of the sums that give those."""
    scorer = machine.functions
    if machine.combinations is None:
        return scorer, None
    weights, rows = machine.combinations
    w = scorer.coefficients

    def is_exact(index: int) -> bool:
        return np.array_equal(_sum(weights, rows, index), _dense_row(w, index))

    with using_threads():
        exact = np.array(parallel_map(is_exact, range(w.shape[0])))
    weights, rest = _only(weights, exact), _only(w, ~exact)
    used = np.unique(weights.indices)
    weights, rows = weights[:, used], rows[used]
    if weights.nnz + rows.nnz + rest.nnz >= w.nnz:
        return scorer, None
    return replace(scorer, coefficients=rest), {"weights": weights, "rows": rows}


def joined(machine: Machine, record: Record, n_classes: int) -> Machine:
    """Undo `split`. Compiled loops trust the shapes, so they are checked."""
    weights, rows, rest = record["weights"], record["rows"], machine.functions.coefficients
    for matrix in (weights, rows, rest):
        require(not is_dense(matrix) and matrix.dtype == np.float64, "its arrays do not match")
    count, width = rest.shape
    require(weights.shape[0] == count, "its classes differ")
    require(rows.shape == (weights.shape[1], width), "its support vectors differ")
    require(np.bincount(weights.indices).max(initial=0) < n_classes, "a row is in too many pairs")

    def entries(index: int) -> tuple[Floats, Indices]:
        w = _sum(weights, rows, index) + _dense_row(rest, index)
        require(np.isfinite(w).all(), "it holds a NaN")
        columns = np.flatnonzero(w != 0)
        return w[columns], columns

    with using_threads(), np.errstate(all="ignore"):
        values, columns = zip(*parallel_map(entries, range(count)), strict=True)
    functions = replace(machine.functions, coefficients=sparse_rows([*values], [*columns], width))
    return replace(machine, functions=functions, combinations=Combinations(weights, rows))


def _sum(weights: Matrix, rows: Matrix, index: int) -> Floats:
    """weights[index] @ rows, in the engines' own arithmetic, which is the same on any machine."""
    return compensated.combine_rows(np.zeros(rows.shape[1]), (rows, _dense_row(weights, index)))


def _dense_row(matrix: Matrix, index: int) -> Floats:
    stored = slice(*matrix.indptr[index : index + 2])
    return np.bincount(matrix.indices[stored], matrix.data[stored], matrix.shape[1]).astype(float)


def _only(matrix: Matrix, kept: Mask) -> Matrix:
    """The matrix with its other rows emptied."""
    return (sparse.diags_array(kept.astype(float), format="csr") @ matrix).sorted_indices()
