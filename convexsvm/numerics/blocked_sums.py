"""Weighted sums along the rows of a tile, in an order that keeps their rounding errors small.

A sum's error bound is proportional to its *depth*: the most additions that one term passes through.
In an unknown order, k terms have the depth k. Dealt out among b partial sums, they have k/b + b.
The partial sums are independent of each other, so they fill the lanes of vector instructions.
"""

import numpy as np

from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.exponential import exp
from convexsvm.numerics.jit import compiled, vectorised

_LANES = 32
_RUN = 16  # So many terms go to each lane.
MOST_TERMS = _LANES * _RUN
"""The most columns that a tile may have."""
DEPTH = _LANES + _RUN
"""The greatest depth of one tile's sum."""


@vectorised
def _total(terms: Floats) -> float:
    total = 0.0
    for j in range(len(terms)):
        total += terms[j]
    return total


@compiled
def _shallow_total(terms: Floats, lanes: Floats) -> float:
    """The sum of exactly `MOST_TERMS` terms. Loops of a fixed length are unrolled."""
    for lane in range(_LANES):
        total = 0.0
        for k in range(_RUN):
            total += terms[k * _LANES + lane]
        lanes[lane] = total
    return _total(lanes)


@vectorised
def _products(values: Floats, weights: Floats, terms: Floats) -> tuple[float, float]:
    """Write each term. Returns their sum in any order, and the sum of their sizes."""
    total = size = 0.0
    for j in range(len(values)):
        terms[j] = term = values[j] * weights[j]
        total += term
        size += abs(term)
    return total, size


@compiled
def add_products(tile: Floats, weights: Floats, sums: Floats) -> None:
    """Add tile @ weights to sums[:, 0], and |tile| @ |weights| to sums[:, 1]."""
    assert len(weights) <= MOST_TERMS
    terms, lanes = np.zeros(MOST_TERMS), np.empty(_LANES)
    for i in range(len(tile)):
        total, size = _products(tile[i], weights, terms)
        sums[i, 0] += _shallow_total(terms, lanes) if len(weights) > DEPTH else total
        sums[i, 1] += size


@vectorised
def _exponential_products(
    values: Floats, row_term: float, column_terms: Floats, weights: Floats, terms: Floats | None
) -> tuple[float, float]:
    """`_products` for the entries exp(values + row_term + column_terms).

    To save time, it either writes the terms or sums them.
    """
    total = size = values.dtype.type(0)
    for j in range(len(values)):
        term = exp(values[j] + (row_term + column_terms[j])) * weights[j]
        size += abs(term)
        if terms is None:
            total += term
        else:
            terms[j] = term
    return total, size


@compiled
def add_exponentials(
    tile: Floats, row_terms: Floats, column_terms: Floats, weights: Floats, sums: Floats
) -> None:
    """`add_products` for the entries exp(tile[i, j] + row_terms[i] + column_terms[j])."""
    assert len(weights) <= MOST_TERMS
    terms, lanes = np.zeros(MOST_TERMS), np.empty(_LANES)
    any_order = len(weights) <= DEPTH or tile.itemsize == 4  # No certificate rests on float32.
    for i in range(len(tile)):
        if any_order:
            total, size = _exponential_products(tile[i], row_terms[i], column_terms, weights, None)
        else:
            size = _exponential_products(tile[i], row_terms[i], column_terms, weights, terms)[1]
            total = _shallow_total(terms, lanes)
        sums[i, 0] += total
        sums[i, 1] += size
