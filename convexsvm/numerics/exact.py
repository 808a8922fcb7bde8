"""Arithmetic with no rounding: sums of rows of floats, ranks, and exactly feasible points.

Sums. A float is an integer of 53 bits times a power of two. Each integer is cut into three pieces
of 18 bits, so that the products of pieces, and their sums, fit in 64 bits. Those products are added
up in one bucket for each power of two, and only the buckets become Python's long integers.

Ranks and equations go to the FLINT library, which is imported on first use.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from convexsvm.numerics.arrays import Floats, Indices, Matrix, flat_rows, slices
from convexsvm.numerics.jit import compiled

Integers = NDArray[np.object_]
"""An array of Python integers, of any length."""
Rationals = NDArray[np.object_]
"""An array of `Fraction`s."""

_PIECE = 18
_MOST_ROWS = 2**25  # Correctness: with more at once, a bucket could overflow.


@compiled
def _pieces(value: float) -> tuple[tuple[int, int, int], int]:
    """The three pieces of a float's integer, lowest first, and the float's binary exponent."""
    fraction, exponent = math.frexp(value)
    whole = int(fraction * 2.0**53)
    mask = 2**_PIECE - 1
    return (whole & mask, (whole >> _PIECE) & mask, whole >> 2 * _PIECE), exponent


@compiled
def _fill_buckets(
    values: Floats, columns: Any, starts: Any, weights: Floats, lowest: int, buckets: Any
) -> None:
    for row in range(len(weights)):
        if weights[row] == 0.0:
            continue
        of_weight, weight_exponent = _pieces(weights[row])
        for k in range(starts[row], starts[row + 1]):
            if values[k] != 0.0:
                of_entry, entry_exponent = _pieces(values[k])
                target = buckets[k - starts[row] if columns is None else np.int64(columns[k])]
                place = weight_exponent + entry_exponent - lowest
                for p in range(3):
                    for q in range(3):
                        target[place + _PIECE * (p + q)] += of_weight[p] * of_entry[q]


def _exponents(values: Floats) -> tuple[int, int]:
    """The least and the greatest binary exponent among the values that are not 0."""
    sizes = np.abs(values)
    largest = sizes.max(initial=0.0)
    return math.frexp(sizes.min(initial=largest, where=sizes > 0))[1], math.frexp(largest)[1]


def exact_combination(X: Matrix, weights: Floats) -> Rationals:
    """weights @ X, exactly. Every number must be finite."""
    totals = np.zeros(X.shape[1], object)
    values, columns, starts = flat_rows(X)
    lowest, highest = map(sum, zip(_exponents(values), _exponents(weights), strict=True))
    for rows in slices(len(weights), _MOST_ROWS):
        buckets = np.zeros((X.shape[1], highest - lowest + 4 * _PIECE + 1), np.int64)
        part = np.ascontiguousarray(weights[rows])
        _fill_buckets(values, columns, starts[rows.start :], part, lowest, buckets)
        places, powers = buckets.nonzero()
        np.add.at(totals, places, buckets[places, powers].astype(object) << powers.astype(object))
    return np.asarray(totals * Fraction(2) ** (lowest - 2 * 53))


def rationals(values: Floats) -> Rationals:
    """Finite floats as the fractions that they are."""
    return np.array([Fraction(value) for value in values.tolist()], object)


def float_above(value: Fraction) -> float:
    """The least float that is at least this fraction."""
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def float_below(value: Fraction) -> float:
    """The greatest float that is at most this fraction."""
    return -float_above(-value)


def integer_rows(A: Floats) -> tuple[Integers, Rationals]:
    """Python integers, and a power of two for each row, whose products are the floats of A."""
    fractions, exponents = np.frexp(A)
    wholes = np.ldexp(fractions, 53).astype(np.int64)
    # Trailing zeros are dropped, so that small whole numbers stay small.
    trailing = np.frexp(wholes & -wholes)[1] - (wholes != 0)
    exponents = exponents + trailing - 53
    least = exponents.min(axis=1, initial=2000, where=wholes != 0, keepdims=True)
    least[least == 2000] = 0
    shifts = np.where(wholes != 0, exponents - least, 0)
    integers = (wholes >> trailing).astype(object) << shifts.astype(object)
    return integers, np.array([Fraction(2) ** power for power in least.ravel().tolist()], object)


# Linear algebra in integers


# Tuning: a prime that fits in a machine word. A larger one hides fewer independent columns.
_PRIME = 2**62 - 57


def independent_columns(matrix: Integers) -> list[int]:
    """The positions of the columns that are independent of those before them.

    The elimination is modulo a prime, so its numbers stay short. The columns returned are surely
    independent. They span the rest, and their number is the rank, unless the prime happens to
    divide a minor of the matrix.
    """
    from flint import nmod_mat

    echelon, rank = nmod_mat(_as_flint(matrix), _PRIME).rref()
    columns: list[int] = []
    for column in range(matrix.shape[1]):
        if len(columns) < rank and int(echelon[len(columns), column]) != 0:
            columns.append(column)
    return columns


def _as_flint(matrix: Integers) -> Any:
    from flint import fmpz_mat

    n_rows, n_columns = matrix.shape
    return fmpz_mat(n_rows, n_columns, list(map(int, matrix.flat)))


# Tuning: limits on the work. Past them a claim stays unproven.
_MOST_ENTRIES = 20_000_000
_WORK = 3e9  # In units of rank³ times the bits of an entry.
_MOST_PIVOTS = 300


def _preference(A: Floats, freedom: Floats) -> Indices:
    """The variables in the order in which they should join a basis."""
    scaled = A * (freedom / (freedom.max() or 1.0))
    sizes = np.abs(scaled).max(axis=1, keepdims=True)
    order = linalg.qr(scaled / np.where(sizes > 0, sizes, 1.0), mode="r", pivoting=True)[1]
    rest = order[len(A) :]
    return np.concatenate([order[: len(A)], rest[np.argsort(-freedom[rest], kind="stable")]])


def fits(n_equations: int, n_variables: int) -> bool:
    """Whether a system of this shape is small enough to try."""
    return n_equations * n_variables <= _MOST_ENTRIES


def feasible_change(
    A: Floats | Integers, r: Rationals, lower: Rationals, upper: Rationals, freedom: Floats
) -> Rationals | None:
    """A small change δ, in fractions, with A·δ = r and lower ≤ δ ≤ upper, or None if none is found.

    It repairs a point that is feasible only to rounding: r is what the point misses its equations
    by, and the bounds, which are Fractions or infinite floats, say how much room it has. `freedom`
    is the size of a change that each variable would hardly feel.

    1. Order the variables by a pivoted QR factorisation in floats, with each column scaled by how
       freely its variable can move. The first independent ones are the *basis*.
    2. Hold the others, and solve for the basis exactly.
    3. If a basic variable breaks a bound, hold it there. In its place take the variable that can
       best move it back, and repeat from 2. This is the dual simplex method with no objective.

    The first pass nearly always succeeds. The answer is checked against every equation, so nothing
    rests on the floats of step 1.
    """
    start = np.clip(np.full(len(lower), Fraction(0)), lower, upper)
    if (lower > upper).any():
        return None
    if A.size == 0:
        return None if r.any() else start
    if A.dtype == object:  # These integers may be too long for floats.
        rough = (A / np.abs(A).max(axis=1, keepdims=True, initial=1)).astype(float)
    else:
        rough = A
        A, units = integer_rows(rough)
        r = r / units
    order = _preference(rough, freedom)
    A = A[:, order]
    basis = independent_columns(A)
    kept = independent_columns(A[:, basis].T)
    bounds = lower[order], upper[order]
    found = _pivot(A[kept], r[kept], basis, start[order], bounds, freedom[order])
    if found is None or _column(r) != _as_flint(A) * _column(found):
        return None
    change = np.empty(len(order), object)
    change[order] = found
    return change


def _column(values: Any) -> Any:
    """Fractions as one of flint's column vectors."""
    import flint

    entries = [flint.fmpq(value.numerator, value.denominator) for value in values]
    return flint.fmpq_mat(len(entries), 1, entries)


def _pivot(
    A: Integers,
    r: Rationals,
    basis: list[int],
    change: Rationals,
    bounds: tuple[Rationals, Rationals],
    freedom: Floats,
) -> Rationals | None:
    """Steps 2 and 3 of `feasible_change`, on independent equations. `change` is the start."""
    if not basis:
        return change
    lower, upper = bounds
    whole = _as_flint(A)
    bits = max(abs(entry).bit_length() for entry in A[:, basis].ravel())
    for _ in range(int(min(_MOST_PIVOTS, _WORK / (len(basis) ** 3 * bits / 64 + 1e4) / 4))):
        square = _as_flint(A[:, basis])
        change[basis] = Fraction(0)
        missing, denominator = (_column(r) - whole * _column(change)).numer_denom()
        solved = square.solve(missing) / denominator
        change[basis] = [Fraction(int(entry.p), int(entry.q)) for entry in solved.entries()]
        broken = [j for j in basis if not lower[j] <= change[j] <= upper[j]]
        if not broken:
            return change

        leaving = min(broken)
        too_low = change[leaving] < lower[leaving]
        # The leaving variable falls by a multiple of effects[j] for each unit that j rises.
        unit = _as_flint(np.equal(basis, leaving)[:, None])
        inverse_row = square.transpose().solve(unit).numer_denom()[0].transpose()
        effects = [int(entry) for entry in (inverse_row * whole).entries()]
        able = [
            j
            for j, effect in enumerate(effects)
            if effect and j != leaving
            if (change[j] > lower[j] if (effect > 0) == too_low else change[j] < upper[j])
        ]
        if not able:
            return None
        strengths = [abs(effects[j]).bit_length() + np.log2(freedom[j]) for j in able]
        change[leaving] = lower[leaving] if too_low else upper[leaving]
        basis[basis.index(leaving)] = able[int(np.argmax(strengths))]
    return None
