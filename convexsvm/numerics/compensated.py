"""Sums, products and kernel values carried in two floats, for about 32 digits.

A value is a pair (high, low) whose exact sum is the number meant. Two facts make this possible.
The rounding error of a sum of two floats is itself a float, which `_two_sum` finds, and so is that
of a product, which one fused multiply-add finds. A dot product that adds up these errors beside
its terms is as accurate as if it had been computed in twice the precision and then rounded.

Source: Ogita, Rump and Oishi, "Accurate sum and dot product" (2005).
"""

import math
from typing import Any

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices, Matrix, flat_rows, stored_entries
from convexsvm.numerics.jit import compiled, instruction
from convexsvm.numerics.threads import parallel_map

Pair = tuple[float, float]

INNER_PRODUCT, SQUARED_DISTANCE, MANHATTAN_DISTANCE = range(3)
_WORTH_SPLITTING = 100_000  # Tuning: entries.
_LOG_2 = (0.6931471805599453, 2.3190468138462996e-17)


@instruction
def _fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda _target, builder, _signature, arguments: builder.fma(*arguments)


@compiled
def _two_sum(a: float, b: float) -> Pair:
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@compiled
def _add_product(high: float, low: float, a: float, b: float) -> Pair:
    product = a * b
    total, error = _two_sum(high, product)
    return total, low + (error + _fma(a, b, -product))


@compiled
def _add(a: Pair, b: Pair) -> Pair:
    total, error = _two_sum(a[0], b[0])
    return _two_sum(total, error + (a[1] + b[1]))


@compiled
def _multiply(a: Pair, b: Pair) -> Pair:
    product = a[0] * b[0]
    return _two_sum(product, _fma(a[0], b[0], -product) + (a[0] * b[1] + a[1] * b[0]))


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
            high, low = _add_product(high, low, values[k], factor)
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
                high[j], low[j] = _add_product(high[j], low[j], value, weight)
                sizes[j] += abs(value * weight)


def _products(X: Matrix, rows: Indices, vector: Floats, offset: float) -> Floats:
    out = np.full((2, len(rows)), offset)
    _row_products(*flat_rows(X), rows, vector, out)
    return out


def row_products(X: Matrix, rows: Indices, vector: Floats, offset: float = 0.0) -> Floats:
    """X[rows] @ vector + offset, rounded once."""
    return np.asarray(_products(X, rows, vector, offset)[0])


def products_and_sizes(X: Matrix, vector: Floats, offset: float) -> tuple[Floats, Floats]:
    """X @ vector + offset, rounded once, and |X| @ |vector| + |offset|."""
    rows = np.arange(X.shape[0])
    if stored_entries(X) > _WORTH_SPLITTING:
        pieces = np.array_split(rows, 4)
        out = np.hstack(parallel_map(lambda piece: _products(X, piece, vector, offset), pieces))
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


def two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """a + b for arrays, as the rounded sums and their exact errors."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@compiled
def _dot(a: Floats, b: Floats, offset: float) -> float:
    high, low = offset, 0.0
    for k in range(len(a)):
        high, low = _add_product(high, low, a[k], b[k])
    return high + low


def dot(a: Floats, b: Floats, offset: float = 0.0) -> float:
    """a @ b + offset, rounded once."""
    return _dot(np.ascontiguousarray(a, float), np.ascontiguousarray(b, float), float(offset))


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
                    high[j], low[j] = _add_product(high[j], low[j], value, others[j])
                continue
            for j in range(len(others)):
                # The true difference is `difference + error`.
                difference, error = _two_sum(value, -others[j])
                squared = measure == SQUARED_DISTANCE
                factor = difference if squared else math.copysign(1.0, difference)
                rest = low[j] + (2.0 if squared else 1.0) * factor * error
                high[j], low[j] = _add_product(high[j], rest, factor, difference)
        for j in range(len(high)):
            high[j], low[j] = _two_sum(high[j], low[j])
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


@compiled
def exponentiate(pairs: Floats, factor: float) -> Floats:
    """Replace each x by exp(factor·x), or by 0 if that is below exp(−700).

    exp(x) = 2ᵏ·exp(r) with |r| ≤ ½ log 2, and Taylor's series gives exp(r). 18! is the largest
    factorial that is exact, so the series is summed times 18!, one order at a time for a row.
    """
    rest, scales = np.empty((2, pairs.shape[2])), np.empty(pairs.shape[2])
    for i in range(pairs.shape[1]):
        high, low = pairs[0, i], pairs[1, i]
        for j in range(len(high)):
            x = _multiply((high[j], low[j]), (factor, 0.0))
            x, kept = (x, 1.0) if x[0] >= -700.0 else ((0.0, 0.0), 0.0)
            twos = np.rint(x[0] / _LOG_2[0])
            rest[0, j], rest[1, j] = _add(x, _multiply(_LOG_2, (-twos, 0.0)))
            scales[j] = math.ldexp(kept, int(twos))
            high[j], low[j] = 1.0, 0.0
        coefficient = 1.0
        for order in range(18, 0, -1):
            coefficient *= order
            for j in range(len(high)):
                product = _multiply((high[j], low[j]), (rest[0, j], rest[1, j]))
                high[j], low[j] = _add(product, (coefficient, 0.0))
        inverse = 1.0 / coefficient
        for j in range(len(high)):
            series = _multiply(
                (high[j], low[j]), (inverse, -_fma(inverse, coefficient, -1.0) * inverse)
            )
            high[j], low[j] = series[0] * scales[j], series[1] * scales[j]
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
