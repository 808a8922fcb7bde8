"""Sums, products and kernel values carried in two floats, for about 32 digits.

A value is a pair (high, low) whose exact sum is the number meant. Two facts make this possible.
The rounding error of a sum of two floats is itself a float, which `two_sum` finds, and so is that
of a product, which one fused multiply-add finds. A dot product that adds up these errors beside
its terms is as accurate as if it had been computed in twice the precision and then rounded.

Source: Ogita, Rump and Oishi, "Accurate sum and dot product" (2005).
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices, Matrix, flat_rows, stored_entries
from convexsvm.numerics.exponential import _ROUNDER_64, _low_bits_as_exponent
from convexsvm.numerics.jit import compiled, for_both, instruction
from convexsvm.numerics.threads import parallel_map

Pair = tuple[float, float]
Compressed = tuple[Floats, Any, Any]
"""A sparse matrix's values, their indices, and where each row or column starts among them."""

INNER_PRODUCT, SQUARED_DISTANCE, MANHATTAN_DISTANCE = range(3)
_WORTH_SPLITTING = 100_000  # Tuning: entries.
_MOST_CANCELLATION = 8.0  # Correctness: `rounding.precise_entry_error` allows for this factor.
_LOG_2 = (0.6931471805599453, 2.3190468138462996e-17)
_FACTORIAL = math.factorial(18)
_INVERSE_FACTORIAL = (1 / _FACTORIAL, float(Fraction(1, _FACTORIAL) - Fraction(1 / _FACTORIAL)))
_SERIES = tuple(float(_FACTORIAL // math.factorial(order)) for order in range(18, -1, -1))
_SMALL_TERMS, _LARGE_TERMS = _SERIES[:9], _SERIES[9:]


@instruction
def _fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda _target, builder, _signature, arguments: builder.fma(*arguments)


@for_both
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b, for floats or arrays, as the rounded sum and its exact error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def running_totals(values: Floats) -> Floats:
    """`np.cumsum`, with each total rounded about once. Plain sums of equal values drift one way."""
    totals = np.cumsum(values)
    totals[1:] += np.cumsum(two_sum(totals[:-1], values[1:])[1])
    return totals


@compiled
def add_product(high: float, low: float, a: float, b: float) -> Pair:
    """The pair (high, low) plus a·b."""
    product = a * b
    total, error = two_sum(high, product)
    return total, low + (error + _fma(a, b, -product))


@compiled
def _add(a: Pair, b: Pair) -> Pair:
    total, error = two_sum(a[0], b[0])
    return two_sum(total, error + (a[1] + b[1]))


@compiled
def _multiply(a: Pair, b: Pair) -> Pair:
    product = a[0] * b[0]
    return two_sum(product, _fma(a[0], b[0], -product) + (a[0] * b[1] + a[1] * b[0]))


@compiled
def _row_products(
    values: Floats, columns: Any, starts: Any, rows: Indices, vector: Floats, out: Floats
) -> None:
    """Add each row's product to out[0], and the sizes of its terms to out[1]."""
    for position in range(len(rows)):
        start = np.uint64(starts[rows[position]])
        high, low = out[0, position], 0.0
        size = abs(high)
        for k in range(start, np.uint64(starts[rows[position] + 1])):
            factor = vector[k - start] if columns is None else vector[columns[k]]
            high, low = add_product(high, low, values[k], factor)
            size += abs(values[k] * factor)
        out[0, position] = high + low
        out[1, position] = size


@compiled
def _accumulate_rows(
    values: Floats, columns: Any, starts: Any, weights: Floats, sums: Floats
) -> None:
    """Add weights @ X to the pairs in sums[:2], and the sizes of its terms to sums[2]."""
    high, low, sizes = sums[0], sums[1], sums[2]
    for row in range(len(weights)):
        weight = weights[row]
        if weight != 0.0:
            start = np.uint64(starts[row])
            for k in range(np.uint64(starts[row + 1]) - start):
                j = k if columns is None else np.uint64(columns[start + k])
                value = values[start + k]
                high[j], low[j] = add_product(high[j], low[j], value, weight)
                sizes[j] += abs(value * weight)


def _products(X: Matrix, rows: Indices, vector: Floats, offset: Floats | float) -> Floats:
    out = np.full((2, len(rows)), offset)
    _row_products(*flat_rows(X), rows, vector, out)
    return out


def row_products(X: Matrix, rows: Indices, vector: Floats, offset: float = 0.0) -> Floats:
    """X[rows] @ vector + offset, rounded once."""
    return np.asarray(_products(X, rows, vector, offset)[0])


def products_and_sizes(X: Matrix, vector: Floats, offset: Floats | float) -> tuple[Floats, Floats]:
    """X @ vector + offset, rounded once, and |X| @ |vector| + |offset|."""
    rows = np.arange(X.shape[0])
    if stored_entries(X) > _WORTH_SPLITTING:
        pieces = np.array_split(rows, 4)
        offsets = np.broadcast_to(offset, len(rows))
        parts = parallel_map(lambda piece: _products(X, piece, vector, offsets[piece]), pieces)
        out = np.hstack(parts)
    else:
        out = _products(X, rows, vector, offset)
    return out[0], out[1]


def combination_and_sizes(start: Floats, *terms: tuple[Matrix, Floats]) -> tuple[Floats, Floats]:
    """start + Σ weights @ X over the terms (X, weights), rounded once, and the same for sizes."""
    sums = np.array([start, np.zeros(len(start)), np.abs(start)])
    for X, weights in terms:
        if len(weights):
            _accumulate_rows(*flat_rows(X), weights, sums)
    return sums[0] + sums[1], sums[2]


def combine_rows(start: Floats, *terms: tuple[Matrix, Floats]) -> Floats:
    """start + Σ weights @ X over the terms (X, weights), rounded once."""
    return combination_and_sizes(start, *terms)[0]


@compiled
def _dot(a: Floats, b: Floats, offset: float) -> float:
    high, low = offset, 0.0
    for k in range(len(a)):
        high, low = add_product(high, low, a[k], b[k])
    return high + low


def dot(a: Floats, b: Floats, offset: float = 0.0) -> float:
    """a @ b + offset, rounded once."""
    return _dot(np.ascontiguousarray(a, float), np.ascontiguousarray(b, float), float(offset))


@compiled
def add_pair_products(pairs: Floats, weights: Floats, sums: Floats) -> None:
    """Add (pairs[0] + pairs[1]) @ weights to the pairs in `sums`, whose shape is (2, rows)."""
    for i in range(pairs.shape[1]):
        high, low, of_lows = sums[0, i], 0.0, sums[1, i]
        for j in range(len(weights)):
            high, low = add_product(high, low, pairs[0, i, j], weights[j])
            of_lows = _fma(pairs[1, i, j], weights[j], of_lows)
        sums[0, i], sums[1, i] = two_sum(high, low + of_lows)


@compiled
def _row_totals(values: Floats, starts: Any, squared: bool) -> Floats:
    out = np.empty((2, len(starts) - 1))
    for row in range(len(starts) - 1):
        high = low = 0.0
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            size = abs(values[k])
            high, low = add_product(high, low, size, size if squared else 1.0)
        out[0, row], out[1, row] = two_sum(high, low)
    return out


def squared_row_norms(X: Matrix) -> Floats:
    """Each row's squared length, rounded once."""
    values, _, starts = flat_rows(X)
    return np.asarray(_row_totals(values, starts, True)[0])


@compiled
def _add_distance(high: float, low: float, a: float, b: float, squared: bool) -> Pair:
    """Add (a − b)², or else |a − b|."""
    difference, error = two_sum(a, -b)  # The true difference is their sum.
    factor = difference if squared else math.copysign(1.0, difference)
    return add_product(high, low + (2.0 if squared else 1.0) * factor * error, factor, difference)


@compiled
def pairwise(A: Floats, B_transposed: Floats, measure: int) -> Floats:
    """The measure between each row of A and each row of B, with shape (2, len(A), len(B)).

    The innermost loops run over the rows of B, whose sums are independent, so they vectorise.
    """
    out = np.zeros((2, len(A), B_transposed.shape[1]))
    for i in range(len(A)):
        high, low = out[0, i], out[1, i]
        for k in range(A.shape[1]):
            value, others = A[i, k], B_transposed[k]
            if measure == INNER_PRODUCT:
                for j in range(len(others)):
                    high[j], low[j] = add_product(high[j], low[j], value, others[j])
            elif measure == SQUARED_DISTANCE:
                for j in range(len(others)):
                    high[j], low[j] = _add_distance(high[j], low[j], value, others[j], True)
            else:
                for j in range(len(others)):
                    high[j], low[j] = _add_distance(high[j], low[j], value, others[j], False)
        for j in range(len(high)):
            high[j], low[j] = two_sum(high[j], low[j])
    return out


@compiled
def add_row_products(
    values: Floats, columns: Any, starts: Any, B: Floats, sums: Floats, sizes: Floats
) -> None:
    """Add A @ B to `sums` and |A| @ |B| to `sizes`, for A given as `flat_rows`.

    Each sum is rounded once, since its old value is the last term of its dot product.
    """
    longest = 0
    for i in range(len(sums)):
        longest = max(longest, starts[i + 1] - starts[i])
    row, factors = np.empty(longest + 1), np.empty((longest + 1, B.shape[1]))
    for i in range(len(sums)):
        first, count, size = starts[i], starts[i + 1] - starts[i], sizes[i]
        for k in range(count):
            row[k] = value = values[first + k]
            factor, of_B = factors[k], B[k if columns is None else columns[first + k]]
            for j in range(len(size)):
                factor[j] = of_B[j]
                size[j] += abs(value * of_B[j])
        row[count] = 1.0
        for j in range(len(size)):
            factors[count, j] = sums[i, j]
        pairs = pairwise(row[: count + 1].reshape(1, -1), factors[: count + 1], INNER_PRODUCT)
        for j in range(len(size)):
            sums[i, j] = pairs[0, 0, j]


def sparse_pairwise(A: Matrix, B: Matrix, measure: int) -> Floats:
    """`pairwise` for the rows of two CSR arrays, of which only the stored entries are read.

    A distance is the two rows' own distances from 0, less twice their *overlap*: a sum over the
    columns that both use. Where that cancels, it is summed from the differences after all.
    """
    if A.shape[1] > A.nnz + B.nnz:  # The time and memory must not grow with the empty columns.
        used = np.union1d(A.indices, B.indices)
        A, B = (
            type(X)((X.data, used.searchsorted(X.indices), X.indptr), (X.shape[0], len(used) + 1))
            for X in (A, B)
        )
    out = np.zeros((2, A.shape[0], B.shape[0]))
    _add_overlaps(flat_rows(A), flat_rows(B.T.tocsr()), measure == MANHATTAN_DISTANCE, out)
    if measure != INNER_PRODUCT:
        _overlaps_to_distances(flat_rows(A), flat_rows(B), measure == SQUARED_DISTANCE, out)
    return out


@compiled
def _add_overlaps(rows: Compressed, columns: Compressed, manhattan: bool, out: Floats) -> None:
    """Add Σab for each pair, or for `manhattan`, Σ min(|a|, |b|) where the signs agree."""
    values, places, starts = rows
    others, owners, column_starts = columns
    for i in range(out.shape[1]):
        high, low = out[0, i], out[1, i]
        for k in range(starts[i], starts[i + 1]):
            value, first, stop = values[k], column_starts[places[k]], column_starts[places[k] + 1]
            for entry in range(np.uint64(first), np.uint64(stop)):
                a, b, j = value, others[entry], owners[entry]
                if manhattan:
                    a, b = min(abs(a), abs(b)), 1.0 if (a > 0) == (b > 0) else 0.0
                high[j], low[j] = add_product(high[j], low[j], a, b)
        for j in range(len(high)):
            high[j], low[j] = two_sum(high[j], low[j])


@compiled
def _overlaps_to_distances(A: Compressed, B: Compressed, squared: bool, out: Floats) -> None:
    of_A, of_B = _row_totals(A[0], A[2], squared), _row_totals(B[0], B[2], squared)
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            own = _add((of_A[0, i], of_A[1, i]), (of_B[0, j], of_B[1, j]))
            distance = _add(own, (-2 * out[0, i, j], -2 * out[1, i, j]))
            if not own[0] <= _MOST_CANCELLATION * distance[0]:
                distance = _distance_of_rows(A, i, B, j, squared)
            out[0, i, j], out[1, i, j] = distance


@compiled
def _distance_of_rows(A: Compressed, i: int, B: Compressed, j: int, squared: bool) -> Pair:
    """The distance from A[i] to B[j], by walking along both rows at once."""
    (left, left_columns, left_starts), (right, right_columns, right_starts) = A, B
    p, p_stop, q, q_stop = left_starts[i], left_starts[i + 1], right_starts[j], right_starts[j + 1]
    high = low = 0.0
    while p < p_stop or q < q_stop:
        takes_left = q == q_stop or (p < p_stop and left_columns[p] <= right_columns[q])
        takes_right = p == p_stop or (q < q_stop and right_columns[q] <= left_columns[p])
        a, b = left[p] if takes_left else 0.0, right[q] if takes_right else 0.0
        high, low = _add_distance(high, low, a, b, squared)
        p, q = p + takes_left, q + takes_right
    return two_sum(high, low)


@compiled
def exponentiate(pairs: Floats, factor: float) -> Floats:
    """Replace each x by exp(factor·x), or by 0 if that is below exp(−700).

    exp(x) = 2ᵏ·exp(r) with |r| ≤ ½ log 2, and Taylor's series gives exp(r). 18! is the largest
    factorial that is exact, so the series is summed times 18!, by Horner's rule. The terms from r¹⁰
    on are under 2⁻³⁶ of the sum, so only the later steps keep their rounding errors.
    """
    highs, lows = pairs[0].ravel(), pairs[1].ravel()
    for j in range(len(highs)):
        x = _multiply((highs[j], lows[j]), (factor, 0.0))
        kept = x[0] >= -700.0
        x = (x[0] if kept else 0.0, x[1] if kept else 0.0)
        rounded = x[0] * (1 / _LOG_2[0]) + _ROUNDER_64
        r, r_low = _add(x, _multiply(_LOG_2, (_ROUNDER_64 - rounded, 0.0)))
        high = low = 0.0
        for coefficient in _SMALL_TERMS:
            high = _fma(high, r, coefficient)
        for coefficient in _LARGE_TERMS:
            product = high * r
            total = coefficient + product  # The first is the larger, so the next line is exact.
            of_sum = product - (total - coefficient)
            high, low = total, _fma(low, r, _fma(high, r, -product) + of_sum)
        high, low = _multiply((high, _fma(high, r_low, low)), _INVERSE_FACTORIAL)
        scale = _low_bits_as_exponent(rounded) if kept else 0.0
        highs[j], lows[j] = high * scale, low * scale
    return pairs


@compiled
def raise_to_power(pairs: Floats, factor: float, constant: float, degree: int) -> Floats:
    """Replace each x by (factor·x + constant) ** degree."""
    high, low = pairs[0].ravel(), pairs[1].ravel()
    for k in range(len(high)):
        base = _add(_multiply((high[k], low[k]), (factor, 0.0)), (constant, 0.0))
        power = base
        for _ in range(degree - 1):
            power = _multiply(power, base)
        high[k], low[k] = power
    return pairs
