"""Checking that a user's kernel makes a convex problem.

A matrix is accepted in the first of these ways that applies.

1. It is positive semidefinite, but for the rounding of float64.
2. It is in float32, and is semidefinite but for that rounding. The certificate's bounds widen.
3. It is *conditionally* semidefinite: αᵀKα ≥ 0 wherever Σαᵢ = 0. Minus the distances between points
   is such a matrix. With an intercept and no constraints the dual asks Σαᵢ = 0, so that is
   enough (see `Origin`). `OneClass` refuses it, and so does whatever needs K itself: `prove`,
   `formulate`, `explain`, `trace`, `check`, exact paths and derivatives.
4. It is precomputed, was written with 4 to 13 digits, and falls short by no more than those
   explain. Its diagonal is raised, and so are the entries between copies of a row. The problem is
   then about the raised matrix, and a hard margin that rests on the change is "inaccurate".

A Cholesky factor shows that a matrix is semidefinite. With over 4,000 rows that would cost too
much. A sample of 2,000 is then factorised, alone and with each other row in turn, and Lanczos steps
search the whole matrix for a negative eigenvalue. That can miss one, so semidefiniteness is then
*assumed*. A function has to compute its matrix about four times for these tests.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from convexsvm.display import sample
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Kernel, Polynomial, Precomputed, UserKernel
from convexsvm.kernels.gram import submatrix
from convexsvm.numerics import cholesky, compensated
from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix, first_copies, slices
from convexsvm.numerics.jit import compiled
from convexsvm.problem.checks import LARGEST_VALUE

LARGEST_FACTORISED = 4000
"""The most rows of a matrix that is factorised whole, which takes cubic time."""

# Tuning: each Lanczos step computes a function's matrix again, so the steps are few and wide.
_LANCZOS_STEPS = 5
_LANCZOS_VECTORS = 32
_TILE = 512  # Rows and columns.
_STRIP = 32  # So many rows stay in the cache while they are read by columns.

_ROWS_TRIED = 128  # Tuning: any `Origin` is right, and a central one loses the fewest digits.
_ROUNDING = 1e-12  # Tuning: a Σβ this small, beside its terms, is not worth a new support vector.

_FEWEST_DIGITS = 4  # Correctness: shorter numbers are taken to be meant exactly.
_SINGLE_EPS = float(np.finfo(np.float32).eps)

Peak = tuple[float, int, int]
"""A greatest value, with its row and column."""
Part = slice | Indices
Entries = Callable[[Part, Part], Floats]
"""Gives a matrix's entries in some rows and columns. Given two slices, it may give a view."""


class KernelDefects(NamedTuple):
    """How a user's kernel falls short of a symmetric matrix that is known to be semidefinite.

    Attributes:
        sampled: Whether only a sample was factorised, so that semidefiniteness is assumed.
        indefiniteness: A float32 matrix is semidefinite only once its diagonal grows by this
            fraction.
        asymmetry: The most by which a function's k(a, b) and k(b, a) differ, over ‖φ(a)‖·‖φ(b)‖,
            or over `largest` if the matrix is conditional.
        conditional: Whether it is semidefinite only where Σα = 0.
        largest: The size of a conditional matrix's largest entry, which its diagonal does not tell.
        raised: What was added to the diagonal, to make up for the rounding of written digits.
    """

    sampled: bool = False
    indefiniteness: float = 0.0
    asymmetry: float = 0.0
    conditional: bool = False
    largest: float = 0.0
    raised: float = 0.0


def check_kernel(
    kernel: Kernel, X: Matrix, *, single_precision: bool, balanced: bool
) -> KernelDefects:
    """Refuse an invalid kernel. A precomputed matrix is made symmetric, and raised, in place.

    Args:
        balanced: Whether the problem's dual asks Σα = 0, and no constraints add to α.
    """
    if kernel.translation_invariant:  # It is semidefinite, and at most 1.
        return KernelDefects()
    n = int(X.shape[0])
    if isinstance(kernel, Precomputed) and X.shape != (n, n):
        raise InputError(f"A precomputed kernel matrix must be square, not of shape {X.shape}.")
    if isinstance(kernel, UserKernel):
        single_precision = kernel.evaluate(X[:2], X[:2]).dtype == np.float32
    diagonal = _checked_diagonal(kernel, X)
    if kernel.known_semidefinite:
        return KernelDefects()

    entries = _entries_of(kernel, X)
    survey = _survey(entries, diagonal, _SINGLE_EPS if single_precision else EPS)
    if isinstance(kernel, Precomputed) and survey.difference:
        _symmetrise(X, np.ones(n))
        survey = survey._replace(difference=0.0, asymmetry=0.0)
    tested = np.arange(n)
    if n > LARGEST_FACTORISED:
        tested = np.random.default_rng(0).choice(n, LARGEST_FACTORISED // 2, replace=False)
        tested = np.union1d(tested, [np.argmin(diagonal), *survey.worst_pair])
    matrix = _Symmetric(entries, diagonal, tested)

    defects = KernelDefects(len(tested) < n, asymmetry=survey.asymmetry)
    if matrix.is_semidefinite(EPS):
        return defects
    if single_precision and matrix.is_semidefinite(_SINGLE_EPS / 16):
        lowest = _lowest_eigenvalue(matrix.tested_block(matrix.units(_SINGLE_EPS / 16)))
        return defects._replace(indefiniteness=max(-lowest, EPS) * n / len(tested))
    conditional = defects._replace(
        asymmetry=survey.difference / survey.largest, conditional=True, largest=survey.largest
    )
    is_conditional = matrix.moved().is_semidefinite(EPS)
    if is_conditional and balanced:
        return conditional

    lowest = min(_lowest_eigenvalue(matrix.tested_block()), matrix.lowest_by_lanczos())
    if isinstance(kernel, Precomputed):
        mended = _raise_diagonal(X, matrix.tested, survey.largest, balanced=balanced)
        if mended is not None:
            return mended
    raise _not_convex(lowest, sampled=defects.sampled, conditional=is_conditional)


def _checked_diagonal(kernel: Kernel, X: Matrix) -> Floats:
    with np.errstate(over="ignore"):
        diagonal = kernel.diagonal(X)
    if not np.abs(diagonal).max() <= LARGEST_VALUE**2:
        row = int(np.argmax(np.abs(diagonal)))
        is_power = isinstance(kernel, Polynomial)
        remedy = "Lower the degree, gamma or coef0, or scale" if is_power else "Scale"
        raise InputError(f"The kernel overflows in row {row}. {remedy} X down.")
    return diagonal


def _not_convex(lowest: float, *, sampled: bool, conditional: bool) -> InputError:
    remedy = (
        "It is semidefinite where Σα = 0, which would do for two classes or regression with an "
        "intercept and no constraints."
        if conditional
        else "If rounding is the cause, compute the matrix in float64 or add "
        f"{-2 * lowest:.1g} to its diagonal."
    )
    return InputError(
        f"The kernel matrix is not positive semidefinite: an eigenvalue is {lowest:.3g}"
        f"{' or less' if sampled else ''}, so the problem is not convex. {remedy}"
    )


def _entries_of(kernel: Kernel, X: Matrix) -> Entries:
    """A function's matrix is computed once if it is small, and otherwise whenever it is read."""
    if isinstance(kernel, Precomputed):
        return _stored(X)
    gram, every = kernel.gram(X, X), np.arange(X.shape[0])
    if len(every) <= LARGEST_FACTORISED:
        return _stored(gram.block(every, every))
    return lambda rows, columns: gram.block(every[rows], every[columns])


def _stored(K: Floats) -> Entries:
    every = np.arange(len(K))

    def entries(rows: Part, columns: Part) -> Floats:
        if isinstance(rows, slice) and isinstance(columns, slice):
            return K[rows, columns]
        return submatrix(K, every[rows], every[columns])

    return entries


@compiled
def _symmetrise(K: Floats, units: Floats) -> None:
    """Replace Kᵢⱼ and Kⱼᵢ by their mean, times unitsᵢ·unitsⱼ."""
    for first in range(0, len(K), _STRIP):
        for i in range(first, len(K)):
            for j in range(np.uint64(first), np.uint64(min(first + _STRIP, i + 1))):
                K[i, j] = K[j, i] = (K[i, j] + K[j, i]) / 2 * units[i] * units[j]


def _upper_tiles(n: int) -> Iterator[tuple[slice, slice]]:
    parts = list(slices(n, _TILE))
    return ((rows, columns) for k, rows in enumerate(parts) for columns in parts[k:])


class _Survey(NamedTuple):
    """What one pass over all the entries finds.

    Attributes:
        largest: The largest |Kᵢⱼ|.
        difference: The largest |Kᵢⱼ − Kⱼᵢ|.
        asymmetry: The same, over √|KᵢᵢKⱼⱼ|.
        worst_pair: The i and j with the largest |Kᵢⱼ| over that. Semidefiniteness allows 1.
    """

    largest: float
    difference: float
    asymmetry: float
    worst_pair: tuple[int, int]


@compiled
def _survey_tile(
    upper: Floats, lower: Floats, row_units: Floats, column_units: Floats, on_diagonal: bool
) -> tuple[float, float, Peak, Peak]:
    """A `_Survey` of a tile and its mirror image, with the places of its two peaks."""
    largest = asymmetry = 0.0
    most_skew = most_alike = (0.0, 0, 0)
    for first in range(0, len(lower), _STRIP):
        end = min(first + _STRIP, len(lower))
        for i in range(end if on_diagonal else len(upper)):
            for j in range(first, end):
                size, difference = abs(upper[i, j]), abs(upper[i, j] - lower[j, i])
                unit = row_units[i] * column_units[j]
                largest, asymmetry = max(largest, size), max(asymmetry, difference * unit)
                if difference > most_skew[0]:
                    most_skew = (difference, i, j)
                if size * unit > most_alike[0]:
                    most_alike = (size * unit, i, j)
    return largest, asymmetry, most_skew, most_alike


def _survey(entries: Entries, diagonal: Floats, eps: float) -> _Survey:
    """Read every entry, and refuse a matrix that is not symmetric but for rounding."""
    units = 1 / np.maximum(np.sqrt(np.abs(diagonal)), 1e-50)
    largest = asymmetry = 0.0
    most_skew = most_alike = (0.0, 0, 0)
    for rows, columns in _upper_tiles(len(diagonal)):
        mirrored = entries(rows, columns), entries(columns, rows)
        size, skew, *peaks = _survey_tile(*mirrored, units[rows], units[columns], rows == columns)
        largest, asymmetry = max(largest, size), max(asymmetry, skew)
        placed = [(value, rows.start + i, columns.start + j) for value, i, j in peaks]
        most_skew, most_alike = max(most_skew, placed[0]), max(most_alike, placed[1])
    difference, i, j = most_skew
    if difference > min(1e4 * eps, 1e-4) * largest:
        pair = entries(np.array([i, j]), np.array([i, j]))
        raise InputError(
            f"The kernel matrix is not symmetric: row {i}, column {j} holds {pair[0, 1]:.17g}, "
            f"but row {j}, column {i} holds {pair[1, 0]:.17g}."
        )
    return _Survey(largest + difference, difference, asymmetry, most_alike[1:])


@dataclass
class _Symmetric:
    """A matrix that is symmetric but for rounding, and the rows of it that are factorised."""

    entries: Entries
    diagonal: Floats
    tested: Indices

    def tested_block(self, units: Floats | None = None) -> Floats:
        """The tested rows and columns, each times its unit, in a new and symmetric array."""
        block = self.entries(self.tested, self.tested)
        _symmetrise(block, np.ones(len(block)) if units is None else units[self.tested])
        return block

    def units(self, eps: float) -> Floats:
        """The factors that make the diagonal 1, but in rows that are as small as rounding."""
        sizes = np.abs(self.diagonal)
        return np.asarray(1 / np.sqrt(np.maximum(sizes, eps * sizes.max())))

    def scaled(self, units: Floats) -> _Symmetric:
        """The matrix with each row and each column times its unit."""

        def entries(rows: Part, columns: Part) -> Floats:
            return np.asarray(self.entries(rows, columns) * units[rows, None] * units[columns])

        return _Symmetric(entries, self.diagonal * units**2, self.tested)

    def moved(self) -> _Symmetric:
        """The matrix that is semidefinite if, and only if, this one is so where Σα = 0."""
        shifts = Origin.among(self.entries, self.tested, len(self.diagonal)).shifts

        def entries(rows: Part, columns: Part) -> Floats:
            return np.asarray(self.entries(rows, columns) - (shifts[rows, None] + shifts[columns]))

        return _Symmetric(entries, self.diagonal - 2 * shifts, self.tested)

    def is_semidefinite(self, eps: float) -> bool:
        """Whether it passes the tests, once each entry is allowed a few dozen roundings.

        A row that fails joins `tested`, so that the error can give an eigenvalue that shows it.
        """
        if not self.diagonal.any():
            return not self.tested_block().any()
        units = self.units(eps)
        unit, block = self.scaled(units), self.tested_block(units)
        ridge = 64 * eps * (len(block) + 16)
        R = cholesky.factor_with(block, block.diagonal() + ridge)
        if R is None:
            return False
        others = np.delete(np.arange(len(self.diagonal)), self.tested)
        for part in slices(len(others), _TILE):  # Each row's pivot, if it came next.
            rows = others[part]
            columns = unit.entries(rows, self.tested).T
            columns = linalg.solve_triangular(R.T, columns, lower=True, check_finite=False)
            pivots = unit.diagonal[rows] + ridge - np.einsum("ij,ij->j", columns, columns)
            if pivots.min() < 0:
                self.tested = np.union1d(self.tested, rows[[pivots.argmin()]])
                return False
        return unit.lowest_by_lanczos() >= -64 * eps * (len(self.diagonal) + 16)

    def lowest_by_lanczos(self) -> float:
        """A number that the lowest eigenvalue does not exceed. Infinite if all rows are tested.

        It is the least vᵀKv over the unit vectors in the span of V, KV, K²V, …, for a random V.
        """
        n = len(self.diagonal)
        if len(self.tested) == n:
            return math.inf
        basis = images = np.zeros((n, 0))
        vectors = np.random.default_rng(0).normal(size=(n, _LANCZOS_VECTORS))
        for _ in range(_LANCZOS_STEPS):
            new = np.linalg.qr(np.hstack([basis, vectors]))[0][:, basis.shape[1] :]
            vectors = self._times(new)
            basis, images = np.hstack([basis, new]), np.hstack([images, vectors])
        return _lowest_eigenvalue(basis.T @ images)

    def _times(self, vectors: Floats) -> Floats:
        products = np.zeros(vectors.shape)
        for rows, columns in _upper_tiles(len(vectors)):
            tile = self.entries(rows, columns)
            products[rows] += tile @ vectors[columns]
            if rows != columns:
                products[columns] += tile.T @ vectors[rows]
        return products


def _lowest_eigenvalue(K: Floats) -> float:
    return float(linalg.eigvalsh(K, subset_by_index=[0, 0])[0])


def _raise_diagonal(
    K: Floats, tested: Indices, largest: float, *, balanced: bool
) -> KernelDefects | None:
    """Make up for the rounding of K's digits, in place, or return None if it is not the cause."""
    unit = _last_digit(K[sample(tested, 64)], largest)
    if not unit:
        return None
    originals = first_copies(K)
    distinct = np.unique(originals[tested])
    block = K[np.ix_(distinct, distinct)]
    # Independent errors of up to half a unit move an eigenvalue by about 0.6·√n units.
    explained = unit * min(4 * math.sqrt(len(block)), (len(block) - 1) / 2)
    deficit = -_lowest_eigenvalue(block)
    conditional = balanced and deficit > explained
    if conditional:
        block -= block.mean(axis=0)
        deficit = -_lowest_eigenvalue(block - block.mean(axis=1, keepdims=True))
    if deficit > explained:
        return None
    sampled = len(tested) < len(K)
    if sampled:  # The other rows are rounded too.
        deficit = 1.5 * max(deficit, 0.6 * unit * math.sqrt(len(tested)))
        deficit *= math.sqrt(len(K) / len(tested))
    raised = unit * max(math.ceil(1.1 * deficit / unit), 1)
    for part in slices(len(K), _TILE):  # Copies of a row stay copies.
        K[part] += raised * (originals[part, None] == originals)
    matrix = _Symmetric(_stored(K), K.diagonal(), tested)
    if not (matrix.moved() if conditional else matrix).is_semidefinite(EPS):
        return None
    return KernelDefects(sampled, conditional=conditional, largest=largest + raised, raised=raised)


def as_given(K: Floats, defects: KernelDefects) -> Floats:
    """A precomputed matrix without what `check_kernel` added, for a new problem to test afresh."""
    if not defects.raised:
        return K
    originals = first_copies(K)
    return np.asarray(K - defects.raised * (originals[:, None] == originals))


def _last_digit(values: Floats, largest: float) -> float:
    """What the last digit of the largest entry is worth, or 0 if the values were not cut short."""
    values = np.abs(values[np.abs(values) > 1e-200])
    leading = values / 10.0 ** np.floor(np.log10(values))
    for digits in range(1, 14):
        whole = leading * 10.0 ** (digits - 1)
        if (np.abs(whole - np.rint(whole)) <= 8 * EPS * whole).all():
            # A largest entry of 1 stands among others like 0.999999.
            place = math.ceil(math.log10(largest)) - digits
            return 10.0**place if digits >= _FEWEST_DIGITS else 0.0
    is_single = largest < 1e38 and (values.astype(np.float32) == values).all()
    return _SINGLE_EPS * largest if is_single else 0.0


class Origin(NamedTuple):
    """The way from a conditionally semidefinite matrix to a semidefinite one.

    Such a matrix fixes the distances between its points, dᵢⱼ² = Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ, but no origin.
    With the origin at a height h above the point r, their inner products are

        Kᵢⱼ − Kᵢᵣ − Kᵣⱼ + Kᵣᵣ + h²,   which is   Kᵢⱼ − sᵢ − sⱼ   for the *shifts* s.

    That matrix is semidefinite. Where Σβ = 0 it gives w the same length as K does, and every score
    less by β·s, which the intercept makes up. So the two matrices pose one problem.
    """

    row: int
    squared_height: float
    shifts: Floats

    @classmethod
    def among(cls, entries: Callable[[Indices, Indices], Floats], rows: Indices, n: int) -> Origin:
        """An origin above the middle of these rows, for a matrix with n rows in all."""
        rows = sample(rows, _ROWS_TRIED)
        K = entries(rows, rows)
        distances = (K.diagonal()[:, None] + K.diagonal() - 2 * K).mean(axis=1)
        middle = np.argmin(distances)
        squared_height = abs(float(distances[middle])) or 1.0
        to_middle = entries(rows[[middle]], np.arange(n))[0]
        shifts = to_middle - (K[middle, middle] + squared_height) / 2
        return cls(int(rows[middle]), squared_height, shifts)

    def restore(self, beta: Floats, offset: float) -> tuple[Floats, float]:
        """A model of the shifted matrix, as one of K with the same scores and Σβ = 0."""
        excess, sizes = math.fsum(beta), np.abs(beta)
        beta = beta.copy()
        if abs(excess) <= _ROUNDING * sizes.sum():
            beta[np.argmax(sizes)] -= excess
        else:  # The point r has the same inner product with all, so it acts as an intercept.
            beta[self.row] -= excess
            offset += excess * self.squared_height
        return beta, compensated.dot(-self.shifts, beta, offset)
