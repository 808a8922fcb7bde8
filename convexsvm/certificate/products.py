"""Each term's w·φ for the members of a batch, measured from the data, with bounds on the errors.

They also fill in what terms.py's `FIGURES` say of w, and read no sum that an engine has made.
"""

import math
from typing import Any

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.compensated import add_product
from convexsvm.numerics.jit import borrowing, compiled, vectorised
from convexsvm.problem.kernels.rows import KernelSource
from convexsvm.problem.terms import Iterates, Terms


@compiled
@borrowing
def measure_with_kernel(
    source: KernelSource,
    terms: Terms,
    found: Iterates,
    k: int,
    places: Indices,
    slots: Indices,
    rows: Floats,
    sums: Floats,
) -> None:
    """Measure member k's w = Σαⱼφⱼ, in compensated sums of the kernel's values.

    Its i-th term has the column places[i] of `rows`, and if its α is not 0, the row
    slots[places[i]]. `sums` is workspace: three rows as long as those.
    """
    first, width = terms.starts[k], len(slots) + -len(slots) % 8
    high, low, sizes = sums[0], sums[1], sums[2]
    for column in range(width):
        high[column] = low[column] = sizes[column] = 0.0
    spread = longest = 0.0
    for i in range(len(places)):
        alpha, length = (
            terms.y[first + i] * found.a[first + i],
            source.lengths[terms.points[first + i]],
        )
        longest = max(longest, length if terms.costs[first + i] else 0.0)
        if alpha:
            spread += abs(alpha) * length
            row = rows[slots[places[i]]]
            for column in range(width):
                high[column], low[column] = add_product(
                    high[column], low[column], alpha, row[column]
                )
                sizes[column] += abs(alpha * row[column])
    square = square_low = square_error = 0.0
    for i in range(len(places)):
        j = first + i
        product, size = high[places[i]] + low[places[i]], sizes[places[i]]
        error = source.relative_error * size + rounding.compensated_error(
            product, size, len(places)
        )
        error += source.absolute_error * source.lengths[terms.points[j]] * spread
        found.products[j], found.errors[j], found.sizes[j] = product, error, size
        if found.a[j]:
            square, square_low = add_product(square, square_low, terms.y[j] * found.a[j], product)
            square_error += found.a[j] * (error + rounding.gamma(2) * abs(product))
    figures = found.figures[k]
    figures["square"], figures["square_error"] = square + square_low, square_error
    figures["distance"], figures["spread"], figures["longest"] = 0.0, spread, longest


@vectorised
def measure_linear(
    values: Floats,
    columns: Any,
    starts: Any,
    lengths: Floats,
    terms: Terms,
    found: Iterates,
    members: Indices,
    from_multipliers: bool,
) -> None:
    """Measure each member's explicit w, on rows that are given as `flat_rows` and have `lengths`.

    With `from_multipliers`, w is first made Σαⱼxⱼ.
    """
    d = found.w.shape[1]
    v = np.empty(d)
    for k in members:
        w = found.w[k]
        for column in range(d):
            v[column] = 0.0
        of_terms = longest = 0.0
        count = 0
        for j in range(terms.starts[k], terms.starts[k + 1]):
            point, alpha = terms.points[j], terms.y[j] * found.a[j]
            longest = max(longest, lengths[point] if terms.costs[j] else 0.0)
            if alpha:
                of_terms += abs(alpha) * lengths[point]
                count += 1
                start = np.uint64(starts[point])
                for i in range(np.uint64(starts[point + 1]) - start):
                    feature = i if columns is None else np.uint64(columns[start + i])
                    v[feature] += alpha * values[start + i]
        square = miss = 0.0
        for column in range(d):
            w[column] = v[column] if from_multipliers else w[column]
            square += w[column] * w[column]
            miss += (w[column] - v[column]) * (w[column] - v[column])
        for j in range(terms.starts[k], terms.starts[k + 1]):
            start = np.uint64(starts[terms.points[j]])
            entries = np.uint64(starts[terms.points[j] + 1]) - start
            product = size = 0.0
            for i in range(entries):
                feature = i if columns is None else np.uint64(columns[start + i])
                term = values[start + i] * w[feature]
                product += term
                size += abs(term)
            found.products[j], found.sizes[j] = product, size
            found.errors[j] = rounding.gamma(entries + 1.0) * size + rounding.UNDERFLOW
        figures = found.figures[k]
        figures["square"] = square
        figures["square_error"] = rounding.gamma(d + 1.0) * square + rounding.UNDERFLOW
        miss = math.sqrt(miss + rounding.UNDERFLOW)
        figures["distance"] = rounding.widened(miss + rounding.gamma(count + 1.0) * of_terms)
        figures["spread"], figures["longest"] = math.sqrt(square), longest
