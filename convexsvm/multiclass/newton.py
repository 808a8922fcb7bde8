"""Newton's method on Θ, for a loss of the scores that has a gradient (Newton-CG).

Problem
    minimise Σπᵢ·ℓᵢ(Θᵀzᵢ) + λ‖W‖². ℓᵢ is softmax's loss, or Crammer–Singer's after smoothing.

Symbols
    Θ is Wᵀ with b as a last row, so it has a column for each class. zᵢ = (xᵢ, 1), and πᵢ is row i's
    share of the total weight. Its *residuals* are rᵢ = −∇ℓᵢ. For both losses the Hessian of ℓᵢ is
    Jᵢ = diag(hᵢ) − hᵢhᵢᵀ/Σⱼhᵢⱼ, for some *curvatures* hᵢ ≥ 0.

Steps
    1. Compute the gradient, G = 2λ·(Wᵀ, 0) − Σπᵢzᵢrᵢᵀ.
    2. Solve HΔ = −G by conjugate gradients (`Hessian`), more accurately as G shrinks.
    3. Move along Δ by a line search, and go to 1.

Stopping rule
    That of `take_steps`, which runs the loop: the decrement is below the tolerance, or is only
    rounding. That last step is taken in full, and the residuals that it predicts are the dual
    point. They meet G = 0 far better than residuals computed from the rounded scores would.

Source
    Lin, Weng and Keerthi, "Trust region Newton method for large-scale logistic regression", JMLR 9
    (2008), which treats two classes.

Differs
    A line search takes the place of the trust region. Adding one vector to every class changes no
    loss, so Θ and Δ are kept summing to 0 over the classes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from convexsvm.engines.base import Run
from convexsvm.engines.newton.steps import take_steps
from convexsvm.multiclass.problem import MulticlassForm
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import Floats, Indices, is_dense, stored_entries, to_dense
from convexsvm.numerics.iterative import conjugate_gradients, find_length
from convexsvm.numerics.jit import fused
from convexsvm.numerics.products import Moments, times_columns, weighted_sums
from convexsvm.numerics.threads import parallel_map

Preconditioner = Callable[[Floats], Floats]

# Tuning: the certificate judges wherever the steps end.
_WIDEST_BLOCK = 1000  # With more features, `by_class` is only H's diagonal.
_ROWS_PER_FEATURE = 4  # In the sample that a block is made from,
_LEAST_ROWS = 1000  # or this many if that is more.
_LEAST_SPARE = 0.05  # Of the memory budget, for a preconditioner.
_WORTH_THREADS = 100  # Features.
_INTERCEPT_RIDGE = 1e-9  # Over the total curvature. It keeps a block from being singular.
_ALWAYS_BY_FEATURES = 200  # Unknowns. Such a factor is cheap, and rounds less than Woodbury's.


class SmoothLoss(Protocol):
    """The rows' losses, as functions of their scores."""

    def mean(self, scores: Floats) -> float:
        """The size of Σπᵢℓᵢ, against which a decrease is measured."""

    def derivatives(self, scores: Floats) -> tuple[Floats, Jacobians]:
        """The residuals rᵢ, and the Hessians Jᵢ."""

    def direction(
        self, jacobians: Jacobians, gradient: Floats, accuracy: float, run: Run
    ) -> Floats:
        """Δ, by whichever way of solving suits these curvatures."""


def minimise(
    form: MulticlassForm, loss: SmoothLoss, theta: Floats, run: Run, tol: float
) -> tuple[Floats, Floats, bool]:
    """Minimise from this Θ. Returns the last Θ, its residuals and whether the steps converged."""
    line = _Line(form, loss, centred(theta), run)
    if not take_steps(line, run, tol):
        return line.theta, line.residuals, False
    return line.theta + line.step, line.residuals - line.jacobians.times(line.rates), True


class _Line:
    """The objective at Θ and along Δ, as `take_steps` sees it. `rates` are the scores' slopes."""

    def __init__(self, form: MulticlassForm, loss: SmoothLoss, theta: Floats, run: Run) -> None:
        self._form = form
        self._loss = loss
        self._run = run
        self.theta = theta
        self._set_scores(form.scores(theta) if theta.any() else np.zeros_like(form.targets))

    def _set_scores(self, scores: Floats) -> None:
        self._scores = scores
        self.residuals, self.jacobians = self._loss.derivatives(scores)

    def objective(self) -> float:
        return self._loss.mean(self._scores) + self._form.penalty(self.theta)

    def choose_direction(self, accuracy: float) -> float:
        form = self._form
        self.step = self.rates = np.zeros(0)  # The last ones would only take up memory.
        if self._run.exhausted():  # `take_steps` then stops, and needs no direction.
            return 0.0
        gradient = form.gradient(self.theta, self.residuals)
        self.step = self._loss.direction(self.jacobians, gradient, accuracy, self._run)
        self.rates = form.scores(self.step)
        self._slope = float(np.vdot(gradient, self.step))
        return self._slope

    def is_short(self) -> bool:
        return True  # The tolerances are such that the last step is always worth taking.

    def descend(self, accuracy: float) -> None:
        scores_before = self._scores
        residuals_before = self.residuals
        weighted = self._form.shares[:, None] * self.rates
        of_penalty = 2 * self._form.penalty(self.step)

        def derivatives(length: float) -> tuple[float, float]:
            self._set_scores(scores_before + length * self.rates)
            rise = float(np.vdot(weighted, residuals_before - self.residuals))
            curvature = float(np.vdot(weighted, self.jacobians.times(self.rates)))
            return self._slope + length * of_penalty + rise, of_penalty + curvature

        self.theta = self.theta + find_length(derivatives, self._slope, accuracy) * self.step


def centred(theta: Floats) -> Floats:
    """Θ less its mean over the classes."""
    return np.asarray(theta - theta.sum(axis=1, keepdims=True) / theta.shape[1])


def _sample(weights: Floats, size: int) -> tuple[Indices, Floats]:
    """At most `size` rows, drawn evenly in proportion to their weights, and reweighted to match."""
    few = np.count_nonzero(weights) <= size
    chances = np.sign(weights) if few else np.minimum(weights * (size / weights.sum()), 1.0)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chances)), prepend=0.0))
    return rows, weights[rows] / chances[rows]


class Jacobians:
    """Jᵢ = diag(hᵢ) − hᵢhᵢᵀ/Σⱼhᵢⱼ for each row, of which only those that are not 0 are held.

    Attributes:
        rows: The rows with curvature in two or more classes.
        h: Their curvatures.
        top: The class of each one's largest.
    """

    def __init__(self, rows: Indices, h: Floats) -> None:
        self.rows = rows
        self.h = h
        self.top = h.argmax(axis=1)
        self.fractions = h / h.sum(axis=1, keepdims=True)

    def diagonals(self) -> Floats:
        """The diagonal of each held Jᵢ."""
        return np.asarray(self.h * np.maximum(1 - self.fractions, 1e-16))

    def tied(self) -> Floats:
        """Shape (J, J): in how many rows both of two classes have curvature."""
        curved = np.sign(self.h)
        return np.asarray(curved.T @ curved)

    def times(self, changes: Floats) -> Floats:
        """Jᵢ·changes[i] for every row: how far the residuals fall when the scores change."""
        moved = np.zeros_like(changes)
        moved[self.rows] = self.held_times(changes[self.rows])
        return moved

    def held_times(self, changes: Floats) -> Floats:
        """`times`, for the held rows alone."""
        moved = np.empty(self.h.shape)
        _jacobian_products(self.h, self.fractions, self.top, np.ascontiguousarray(changes), moved)
        return moved


@fused
def _jacobian_products(
    h: Floats, fractions: Floats, top: Indices, changes: Floats, moved: Floats
) -> None:
    for i in range(len(h)):
        still = changes[i, top[i]]  # J ignores a common shift, and this one avoids cancellation.
        total = 0.0
        for j in range(h.shape[1]):
            moved[i, j] = h[i, j] * (changes[i, j] - still)
            total += moved[i, j]
        for j in range(h.shape[1]):
            moved[i, j] -= fractions[i, j] * total


@fused
def _add_pair(H: Floats, j: int, k: int, upper: Floats) -> None:
    """Add (eⱼ − eₖ)(eⱼ − eₖ)ᵀ ⊗ M to H's upper triangle, given that of M."""
    for row in range(H.shape[1]):
        for column in range(row, H.shape[1]):
            H[j, row, j, column] += upper[row, column]
            H[k, row, k, column] += upper[row, column]
            H[j, row, k, column] = H[j, column, k, row] = -upper[row, column]


class Hessian:
    """H at one point, where HΔ = 2λ·(ΔWᵀ, 0) + Σπᵢzᵢ(JᵢΔᵀzᵢ)ᵀ.

    A product takes two passes over the rows with Jᵢ ≠ 0. There are two kinds of preconditioner.
    `by_class` is H's diagonal block for each class, which takes up the scales and correlations of
    the features. `factorised` is all of H, so that one or two conjugate gradients do.

    A *tie* is a class with curvature in a row, other than that row's class of largest curvature.
    H is the penalty's diagonal plus a matrix whose rank is at most the number of ties. Near its
    optimum Crammer–Singer has few, and then the Woodbury identity needs a factor of only that size.

    Attributes:
        work: The multiplications that products with H have taken so far.
    """

    def __init__(self, form: MulticlassForm, jacobians: Jacobians, run: Run) -> None:
        rows = jacobians.rows
        self._X = form.X if len(rows) == len(form.shares) else form.X[rows]
        self._shares = form.shares[rows, None]
        self._jacobians = jacobians
        self._run = run
        spare = max(run.memory - form.memory("newton"), _LEAST_SPARE * run.memory)
        self._spare = replace(run, memory=spare)
        self._ridge = 2 * form.lam
        self._size, self._classes = form.shape
        self._movable = self._size if form.intercept else self._size - 1
        self._damping = np.zeros((self._classes, self._classes))
        self.work = 0.0

    def damp(self, curvature: float) -> None:
        """Give H this curvature in the directions where it has none, and change it in no other.

        Those shift b equally over a group of classes that no tie joins to the rest.
        """
        if self._movable == self._size:
            groups = connected_components(csr_array(self._jacobians.tied()), directed=False)[1]
            self._damping = curvature * (groups[:, None] == groups)

    def solve(self, right_side: Floats, precondition: Preconditioner, accuracy: float) -> Floats:
        """H⁻¹·right_side, to a relative accuracy."""
        return conjugate_gradients(
            self._times,
            lambda R: centred(precondition(centred(R))),
            right_side,
            accuracy,
            self._run.out_of_time,
        )

    def _times(self, V: Floats) -> Floats:
        self.work += 2 * self._classes * (stored_entries(self._X) + len(self._shares) + self._size)
        moved = self._shares * self._jacobians.held_times(times_columns(self._X, V[:-1]) + V[-1])
        image = self._ridge * V
        image[:-1] += weighted_sums(self._X, moved)
        image[-1] = moved.sum(axis=0) + self._damping @ V[-1]
        image[self._movable :] = 0.0
        return image

    def _diagonal(self, of_intercept: float) -> Floats:
        """The curvature that each class's (w, b) has apart from the rows'."""
        return np.append(np.full(self._size - 1, self._ridge), of_intercept)

    def _rows_per_block(self) -> int:
        """Sparse rows are all used. They cost little, and a sample would miss rare features."""
        n = len(self._shares)
        return min(n, max(_ROWS_PER_FEATURE * self._size, _LEAST_ROWS)) if is_dense(self._X) else n

    def blocks_work(self) -> float:
        """About the multiplications that `by_class` takes, or 0 if it is only the diagonal."""
        length = stored_entries(self._X) / len(self._shares)
        each = self._rows_per_block() * length**2 / 2 + self._size**3 / 3
        return self._classes * each if self._holds_blocks() else 0.0

    def _holds_blocks(self, working_copies: int = 3) -> bool:
        matrices = self._classes + working_copies
        return self._size <= _WIDEST_BLOCK and 8.0 * matrices * self._size**2 <= self._spare.memory

    def by_class(self) -> Preconditioner:
        """A function that solves with H's block for each class, or its diagonal if that is dear."""
        size, movable = self._size, self._movable
        weights = self._shares * self._jacobians.diagonals()
        extra = self._diagonal(_INTERCEPT_RIDGE * weights.sum() + self._damping.max() + 1e-300)
        if not self._holds_blocks():
            scales = np.vstack([(weights.T @ self._X**2).T, weights.sum(axis=0)]) + extra[:, None]
            scales[movable:] = math.inf
            return lambda R: R / scales

        def factor_of(column: Floats) -> Floats:
            moments = Moments(self._X, np.ones(size - 1, bool))
            moments.add(*_sample(column, self._rows_per_block()))
            return cholesky.factorise(moments.upper[:movable, :movable], extra[:movable])[0]

        if (weights == weights[:, :1]).all():  # As at Θ = 0.
            factors = [factor_of(weights[:, 0])] * self._classes
        else:
            serial = size < _WORTH_THREADS or not self._holds_blocks(3 * self._classes)
            factors = parallel_map(factor_of, weights.T, serial=serial)

        def precondition(R: Floats) -> Floats:
            solved = np.zeros_like(R)
            for j, column in enumerate(R.T):
                solved[:movable, j] = cholesky.solve(factors[j], column[:movable])
            return solved

        return precondition

    def factor_work(self) -> float:
        """The multiplications that `factorised` takes, or infinity if it does not fit in memory."""
        order = min(self._unknowns(), self._ties())
        return order**3 / 6 if self._spare.holds_newton_matrices(order) else math.inf

    def factorised(self) -> Preconditioner:
        """A function that solves with H, by the smaller of two factors. Call `damp` first."""
        if self._unknowns() <= max(self._ties(), _ALWAYS_BY_FEATURES):
            return self._by_features()
        return self._by_ties()

    def _unknowns(self) -> int:
        return self._movable * self._classes

    def _ties(self) -> int:
        return int(np.count_nonzero(self._jacobians.h)) - len(self._shares)

    def _by_features(self) -> Preconditioner:
        """Factorise H. Each Jᵢ is the sum of (hⱼhₖ/Σh)·(eⱼ − eₖ)(eⱼ − eₖ)ᵀ over pairs j < k."""
        classes, movable = self._classes, self._movable
        first = np.ascontiguousarray((self._shares * self._jacobians.h).T)
        second = np.ascontiguousarray(self._jacobians.fractions.T)
        H = np.zeros((classes, movable, classes, movable))
        moments = Moments(self._X, np.ones(self._size - 1, bool))
        for j, k in np.argwhere(np.triu(self._jacobians.tied(), 1)).tolist():
            weights = first[j] * second[k]
            rows = weights.nonzero()[0]
            moments.upper.fill(0.0)
            moments.add(rows, weights[rows])
            _add_pair(H, j, k, moments.upper)
        if movable == self._size:
            H[:, -1, :, -1] += self._damping
        extra = np.tile(self._diagonal(0.0)[:movable], classes)
        factor = cholesky.factorise(H.reshape(len(extra), -1), extra)[0]

        def precondition(R: Floats) -> Floats:
            solved = np.zeros_like(R)
            solved[:movable] = cholesky.solve(factor, R[:movable].T.ravel()).reshape(classes, -1).T
            return solved

        return precondition

    def _by_ties(self) -> Preconditioner:
        """Factorise in the ties, by the Woodbury identity.

        Let B have the row zᵢ ⊗ (eⱼ − e_top) for each tie. Then H = D + BᵀN⁻¹B, where D is diagonal
        and row i's block of N is (diag(1/hⱼ) + 11ᵀ/h_top)/πᵢ. So

            H⁻¹ = D⁻¹ − D⁻¹Bᵀ(N + BD⁻¹Bᵀ)⁻¹BD⁻¹.

        b has next to no curvature in D, which that formula would lose digits to. So here b is
        penalised like a feature of a typical size, which costs a few more conjugate gradients.
        """
        X, h, top = self._X, self._jacobians.h, self._jacobians.top
        rows, classes = np.nonzero((h > 0) & (np.arange(self._classes) != top[:, None]))
        ties = np.arange(len(rows))
        differences = np.zeros((len(rows), self._classes))
        differences[ties, classes] = 1.0
        differences[ties, top[rows]] = -1.0
        gram = to_dense(X @ X.T) / self._ridge
        inverse = 1 / self._diagonal(1 / (gram.diagonal().max(initial=0.0) or 1 / self._ridge))
        inverse[self._movable :] = 0.0
        system = (gram + inverse[-1])[rows][:, rows] * (differences @ differences.T)
        weights = self._shares * h
        system += (rows[:, None] == rows) / weights[rows, top[rows]]
        factor = cholesky.factorise(system, 1 / weights[rows, classes])[0]

        def precondition(R: Floats) -> Floats:
            R = inverse[:, None] * R
            scores = X @ R[:-1] + R[-1]
            solved = cholesky.solve(factor, scores[rows, classes] - scores[rows, top[rows]])
            spread = np.zeros_like(h)
            spread[rows, classes] = solved
            spread[np.arange(len(h)), top] = -spread.sum(axis=1)
            return np.asarray(R - inverse[:, None] * np.vstack([X.T @ spread, spread.sum(axis=0)]))

        return precondition
