"""Block pivoting: a second-order finish for a dual with many free rows.

The problem and the symbols are those of steps.py.

Steps
    1. Solve the equations that put the free rows on the margin, with no regard for their bounds.
    2. Hold *all* the rows that have left their box, each on its bound.
    3. Free the held rows that violate by more than the free rows do. Go to 1.

    Step 1 is solved by conjugate gradients. They are preconditioned by the first of these that
    suits the data, fits the memory and proves good enough:

    - Factors of small diagonal blocks, if K is nearly diagonal.
    - A factor of low rank plus a diagonal, which suits continuous features in many dimensions.
    - Factors of a few large blocks. Each is a box in the space of the features, so that rows which
      are alike are together. On categorical data that is nearly as good as the whole.
    - A factor of the whole, in float32 like the blocks, and as a last resort in float64.

Stopping rule
    No row changes its role, and the free rows are on the margin. From a start that is too far
    away, or if the free rows' matrix is nearly singular, the changes do not die down. The point is
    then left as it was.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from convexsvm.engines.base import Run
from convexsvm.engines.smo.dual import KernelDual
from convexsvm.kernels.gram import Gram, LowRank, UpperTriangle
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import Floats, Indices, Mask, slices, take_rows, to_dense
from convexsvm.numerics.iterative import Bordered
from convexsvm.numerics.threads import parallel_map

# Tuning: when to give up.
_PATIENCE = 4  # Rounds in which the fewest changes so far are not reduced.
_MOST_ROUNDS = 40
_STUCK = 100  # A residual that stops falling at so many tolerances has no solution to approach.
_BALANCED = 1e-12  # The error in the equalities, beside their terms.

# Tuning: conjugate gradients, in one round.
_REDUCTION = 0.01  # Of the residual.
_MOST_PRODUCTS = 60

# Tuning: the rows of a block.
_LARGEST_BLOCK = 9000  # If it is the only one. Conjugate gradients then take two or three steps.
_QUICK_BLOCK = 4500  # With more rows, several blocks are tried first.
_BLOCK = 3500  # If there are several.
_PANEL = 384  # Those that join a factor together. A small block is one panel.
_GROWTH = 1.15  # A factor with more rows than this for each of its members is made anew.
_RIDGE = 8  # Roundings of the diagonal, so that a block can be factorised.

# Tuning: the choice of a preconditioner.
_SAMPLED = 200  # Rows, to test K, and to choose the feature on which to split.
_DOMINANCE = 3  # See `is_nearly_diagonal`.
_NO_BLOCKS = 0  # In place of their size, it stands for the factor of low rank.
_RANK_PER_ROW = 0.08
_LEAST_REST = 0.3  # The diagonal that is added to that factor, beside its mean.

# Tuning: memory.
_FACTOR_BYTES = 2.1 * _GROWTH**2  # For each entry of its block.
_FOR_BOTH = 0.9  # The share for the factors and for K,
_FOR_FACTORS = 0.35  # and for the factors, unless they are of the whole.


def block_pivots(
    dual: KernelDual, free: Mask, system: Iterative, tolerance: float, run: Run
) -> bool:
    """Take the header's steps, with these rows free at first. Move `dual` only if they succeed."""
    equalities = dual.equalities
    F, imbalance, u = equalities.F[dual.rows], equalities.imbalance, dual.survey().u
    alpha, excess = dual.alpha.copy(), dual.gradient - np.dot(F, u)
    fewest, last_progress, accuracy, residual = math.inf, 0, math.inf, math.inf
    for done in range(_MOST_ROUNDS):
        rows = np.flatnonzero(free)
        if len(rows) == 0 or run.exhausted():
            break
        run.iterations += 1
        accuracy = min(_REDUCTION * float(np.abs(excess[rows]).max()), accuracy / 2)
        change = np.zeros(len(dual))  # Step 1.
        change[rows], of_u = system.solve(
            rows, excess[rows], imbalance, max(accuracy, tolerance / 4)
        )
        alpha, u = alpha + change, u + of_u
        excess -= system.times(change) + np.dot(F, of_u)
        imbalance = imbalance + change @ F
        before, residual = residual, float(np.abs(excess[rows]).max())
        if system.at_its_best and residual > _STUCK * max(accuracy, tolerance):
            break  # The free rows' matrix is singular, and more rounds would only be slow.

        inside = np.clip(alpha, dual.lower, dual.upper)  # Steps 2 and 3.
        leaving = inside != alpha
        needs = np.where(alpha == dual.lower, excess, -excess)
        entering = ~free & (needs > max(residual, tolerance / 2))
        changes = int(np.count_nonzero(leaving | entering))
        if changes == 0 and (residual <= tolerance / 2 or residual > before / 2):
            balanced = np.abs(imbalance).max() <= _BALANCED * np.abs(alpha).sum()
            if not (balanced and residual <= _STUCK * tolerance):
                break
            dual.alpha, dual.gradient = alpha, excess + np.dot(F, u)
            equalities.u, equalities.imbalance = u, 0 * imbalance
            return True
        if changes < fewest or changes == 0:
            fewest, last_progress = changes or fewest, done
        if done - last_progress >= _PATIENCE:
            break
        excess -= system.times(inside - alpha)
        alpha, imbalance = inside, imbalance + (inside - alpha) @ F
        free = (free & ~leaving) | entering
        residual = math.inf if changes else residual
    return False


def largest_block(run: Run) -> int:
    """The most rows for which a factor of the whole is made."""
    return min(math.isqrt(int(_FOR_BOTH * run.memory / _FACTOR_BYTES)), _LARGEST_BLOCK)


def is_nearly_diagonal(dual: KernelDual, gram: Gram) -> bool:
    """Whether, by a sample, the rest of a row of K adds up to little beside its diagonal entry."""
    rows = np.random.default_rng(0).permutation(dual.rows)[:_SAMPLED]
    sizes = np.abs(gram.block(rows, rows))
    rest = (sizes.sum() - sizes.trace()) * len(dual) / len(rows)
    return bool(rest < _DOMINANCE * sizes.trace())


class Iterative:
    """The kernel matrix of a dual's variables, with their ridge, and step 1 for any of them.

    It tries its preconditioners from the cheapest on, and moves to the next when conjugate
    gradients are slow. All but the last work in float32, and round K's entries to that too.

    Attributes:
        dtype: The present one's.
    """

    def __init__(self, dual: KernelDual, gram: Gram, run: Run) -> None:
        self._dual, self._gram, self._run = dual, gram, run
        several = int(min(max(_FOR_FACTORS * run.memory / _FACTOR_BYTES / len(dual), 16), _BLOCK))
        fits = len(dual) <= largest_block(run)
        sizes = []
        if is_nearly_diagonal(dual, gram):
            sizes.append(min(_PANEL, several))
        if not fits and len(np.unique(_most_varied(dual, np.arange(len(dual))))) > 2:
            sizes.append(_NO_BLOCKS)  # The features are not all categorical.
        if not fits or len(dual) > _QUICK_BLOCK:
            sizes.append(several)
        if fits:
            sizes.append(len(dual))
        self._plans: list[tuple[int, Any]] = [(size, np.float32) for size in sizes]
        if 2 * _FACTOR_BYTES * len(dual) ** 2 <= _FOR_BOTH * run.memory:
            self._plans.append((len(dual), np.float64))
        self._arrange()

    def _arrange(self) -> None:
        """Make the next preconditioner, and give the rest of the memory to K."""
        dual, gram, run = self._dual, self._gram, self._run
        self._most, self.dtype = self._plans.pop(0)
        self._K = UpperTriangle(gram, dual.rows, 0.0)  # The last one's memory is needed.
        self._blocks: Sequence[_Block | _Nystrom] = []
        if self._most == _NO_BLOCKS:
            rank = int(min(_FOR_FACTORS * run.memory / 16 / len(dual), _RANK_PER_ROW * len(dual)))
            self._blocks, used = [_Nystrom(dual, gram, rank)], 8.0 * rank * len(dual)
        else:
            boxes = list(_boxes(dual, np.arange(len(dual)), self._most))
            self._blocks = [_Block(dual, gram, members, run, self.dtype) for members in boxes]
            entries = sum(len(box) ** 2 for box in boxes)
            used = _FACTOR_BYTES * entries * np.dtype(self.dtype).itemsize / 4
        self._K = UpperTriangle(gram, dual.rows, _FOR_BOTH * run.memory - used, self.dtype)

    @property
    def _factors_the_whole(self) -> bool:
        return self._most == len(self._dual)

    @property
    def at_its_best(self) -> bool:
        """Whether the preconditioner is a factor of the whole, with no better one to follow."""
        return self._factors_the_whole and not self._plans

    def raise_precision(self) -> None:
        """Go on from a factor of the whole in float32 to one in float64, if that fits."""
        if self._plans and self._factors_the_whole:
            self._arrange()

    def times(self, change: Floats) -> Floats:
        """K @ change."""
        return np.asarray(self._K.times(change) + self._dual.ridge * change)

    def solve(
        self, free: Indices, excess: Floats, imbalance: Floats, accuracy: float
    ) -> tuple[Floats, Floats]:
        """Δα on the free rows, and Δu, with KΔα + FΔu = excess and FᵀΔα = −imbalance."""
        dual = self._dual
        is_free = np.bincount(free, minlength=len(dual)) > 0
        most, reached = _MOST_PRODUCTS, False
        if self._plans:  # Give up sooner, and soonest on a factor of the whole.
            most //= 2 if self._most < len(dual) else 5
        serial = not self._gram.thread_safe
        parallel_map(lambda block: block.follow(is_free), self._blocks, serial=serial)

        def precondition(residual: Floats) -> Floats:
            size = float(np.abs(residual).max()) or 1.0  # float32 has little range.
            x = np.zeros(len(dual))
            parallel_map(lambda block: block.solve(residual / size, x), self._blocks)
            return size * x

        def done(step: int, x: Floats, left: Floats) -> bool:
            nonlocal reached
            reached = bool(np.abs(left).max() <= accuracy)
            return reached or step >= most or self._run.out_of_time()

        F = dual.equalities.F[dual.rows] * is_free[:, None]
        system, right_side = Bordered(precondition, F), np.bincount(free, excess, len(dual))
        first, u = system.solve(right_side, -imbalance)
        right_side -= self.times(first) * is_free + np.dot(F, u)
        more, more_u = system.refine(lambda x: self.times(x) * is_free, right_side, done)
        if self._plans and not reached and not self._run.out_of_time():
            self._arrange()
            if self._factors_the_whole:  # A poor step would send many rows out of their boxes.
                return self.solve(free, excess, imbalance, accuracy)
        return (first + more)[free], u + more_u


class _Nystrom:
    """The inverse of LLᵀ + a diagonal on the free rows, for a factor L of low rank."""

    def __init__(self, dual: KernelDual, gram: Gram, rank: int) -> None:
        diagonal = dual.form.points.diagonal.take(dual.rows, mode="clip")
        factor = LowRank(gram, dual.rows, diagonal, rank)
        least = _LEAST_REST * factor.rest.mean() + np.finfo(np.float32).eps * diagonal.max()
        self._L, self._rest = factor.columns.T.copy(), np.maximum(factor.rest, least) + dual.ridge
        self._is_free = np.zeros(0, bool)

    def follow(self, is_free: Mask) -> None:
        if not np.array_equal(is_free, self._is_free):
            self._is_free = is_free
            self._solver = cholesky.woodbury_solver(self._rest, self._L, is_free * 1.0)

    def solve(self, residual: Floats, out: Floats) -> None:
        out[:] = self._solver(residual) * self._is_free


class _Block:
    """A factor for the free rows among some `members`, which follows their changes.

    It is the factor L of a matrix LSLᵀ that only ever grows, a *panel* of rows at a time. S is
    diagonal. A member that is freed adds its row of K, with S = 1. One that is held adds the
    equation Δα = 0, with S = −1. So each change costs one solve, and only a triangle is stored.
    """

    def __init__(
        self, dual: KernelDual, gram: Gram, members: Indices, run: Run, dtype: Any
    ) -> None:
        self._dual, self._gram, self._members, self._run = dual, gram, members, run
        self._dtype = dtype
        self._clear()

    def _clear(self) -> None:
        self._panels: list[tuple[slice, Floats, Floats]] = []  # Rows, left part, inverse corner.
        self._variables, self._signs = np.zeros(0, np.intp), np.zeros(0, self._dtype)
        self._live = np.zeros(0, np.intp)  # The matrix's rows that stand for free members.

    def follow(self, is_free: Mask) -> None:
        """Bring the factor up to date."""
        free = self._members[is_free[self._members]]
        changes = len(np.setxor1d(free, self._variables[self._live]))
        if len(self._signs) + changes > _GROWTH * len(self._members):
            self._clear()
        staying = is_free[self._variables[self._live]]
        leaving, self._live = self._live[~staying], self._live[staying]
        for panel in slices(len(leaving), _PANEL):
            count = panel.stop - panel.start
            above = np.zeros((len(self._signs), count), self._dtype)
            above[leaving[panel], np.arange(count)] = 1.0
            self._append(self._variables[leaving[panel]], above, np.zeros((count, count)), -1.0)
        joining, dual = np.setdiff1d(free, self._variables[self._live]), self._dual
        for panel in slices(len(joining), _PANEL):
            if self._run.out_of_time():
                return
            new, size = dual.take(joining[panel]), len(self._signs)
            above = np.empty((size, len(new)), self._dtype)
            self._gram.write_block(dual.rows[self._variables], new.rows, above)
            above[self._signs < 0] = 0.0
            self._append(joining[panel], above, new.block(self._gram), 1.0)
            self._live = np.append(self._live, size + np.arange(len(new)))

    def _append(self, variables: Indices, above: Floats, corner: Floats, sign: float) -> None:
        """Add some columns of the matrix, and their mirror image."""
        parallel_map(self._forward, np.array_split(above, 2, axis=1))
        left = above.T * self._signs
        ridge = _RIDGE * np.finfo(self._dtype).eps * corner.diagonal()
        R = cholesky.factorise(sign * (corner - left @ above), ridge)[0]
        inverse = lapack.dtrtri(np.triu(R))[0].T.astype(self._dtype)
        self._panels.append((slice(len(above), len(above) + len(R)), left, inverse))
        self._variables = np.append(self._variables, variables)
        self._signs = np.append(self._signs, np.full(len(R), sign, self._dtype))

    def _forward(self, x: Floats) -> None:
        """Replace x by L⁻¹x."""
        for rows, left, inverse in self._panels:
            x[rows] = inverse @ (x[rows] - left @ x[: rows.start])

    def solve(self, residual: Floats, out: Floats) -> None:
        """Write the free members' entries of K⁻¹·residual, where K is their own part."""
        x, free = np.zeros(len(self._signs), self._dtype), self._variables[self._live]
        x[self._live] = residual[free]
        self._forward(x)
        x *= self._signs
        for rows, left, inverse in reversed(self._panels):
            x[rows] = x[rows] @ inverse
            x[: rows.start] -= x[rows] @ left
        out[free] = x[self._live]


def _most_varied(dual: KernelDual, members: Indices) -> Floats:
    """Some variables' values of the feature that varies most among them."""
    X = dual.form.X
    points = np.minimum(dual.rows[members], dual.form.n_terms - 1)  # A constraint may go anywhere.
    sample = to_dense(take_rows(X, points[:: 1 + len(points) // _SAMPLED]))
    return np.asarray(to_dense(X[:, [int(sample.var(axis=0).argmax())]])[points, 0])


def _boxes(dual: KernelDual, members: Indices, most: int) -> Iterator[Indices]:
    """Split the members on the feature that varies most, until no part has more than `most`."""
    if len(members) <= most:
        yield members
        return
    values = _most_varied(dual, members)
    cut = int(np.count_nonzero(values <= values.mean()))
    if not len(members) / 8 < cut < 7 * len(members) / 8:
        cut = len(members) // 2
    for part in np.split(members[np.argsort(values, kind="stable")], [cut]):
        yield from _boxes(dual, part, most)
