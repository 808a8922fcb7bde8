"""A solve on a factor of the kernel matrix, where its numerical rank is low and SMO crawls.

Few features, a small γ or a smooth target leave K nearly singular, and with w near 0 most rows are
nearly on the margin. An interior-point method minds neither.

Steps
    1. While SMO runs, count its work. Once that is a fair share of what step 3 would take at some
       rank, test a sample of the rows for that rank.
    2. If the sample passes, factorise K ≈ LLᵀ by pivoted Cholesky (kernels/gram.py).
    3. Solve the linear problem in L by the interior-point method of engines/interior.py. Each
       of its steps takes n·rank² flops.
    4. Put each α on the bound, if any, whose distance has been falling faster than its slack.
    5. If more rows are free than the rank, many α give the same w. Choose one with few support
       vectors, by the same method on a linear program.

The last digits are left to finish.py, on the true kernel.

Source
    S. Fine and K. Scheinberg, "Efficient SVM training using low-rank kernel representations",
    JMLR 2 (2001), for steps 2 and 3.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.interior import CentralPath
from convexsvm.engines.smo.dual import KernelDual
from convexsvm.engines.standard_form import StandardForm
from convexsvm.kernels.gram import LowRank
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import Floats, Indices, groups, slices
from convexsvm.numerics.threads import parallel_map

# Tuning: step 1.
_SHARE_SPENT = 0.5
_FLOPS_PER_ENTRY = 15  # Of L, and for each of its columns, in the whole of step 3.
_OVERHEAD = 45  # The rest of that step costs as much as so many more columns.
_RANK_GROWTH = 1.4  # Between two tests.
_LEAST_RANK = 24
_WIDE = 30  # With more features the tests are dear and seldom pass, so they come later.

# Tuning: the certificate checks whatever comes of these.
_MOST_STEPS = 60
_FINAL_SLACK = 1e-14  # The typical error in a margin at which step 3 ends,
_FINAL_PRICE = 1e-9  # and the same for step 5, whose prices are about 1.
_NEAR_BOUND = 1e-3  # In widths of the box. An α that is further away is left there.
_PIECE = 2048  # Points whose terms of the Newton matrix one thread adds at once.
_PIECES_AT_ONCE = 4


class RankWatch:
    """Steps 1 and 2, for one problem.

    Attributes:
        rows: The distinct points that have a cost, in ascending order.
        factor: Of those points, once one is found.
    """

    def __init__(self, form: StandardForm, run: Run) -> None:
        self._form, self._memory = form, run.memory
        self._spent, self._next_rank = 0.0, float(_LEAST_RANK)
        self.factor: LowRank | None = None
        counted = form.costs[: form.n_terms] > 0
        self.rows = np.flatnonzero(np.bincount(form.points.originals[: form.n_terms], counted))
        # With constraints or a hard margin, there may be no optimum to approach.
        if form.n > form.n_terms or (form.ridge is None and form.costs.max() == math.inf):
            self._next_rank = math.inf

    def ended(self) -> RankWatch:
        """This watch, with its factor dropped. It looks for no other."""
        self.factor, self._next_rank = None, math.inf
        return self

    def takes_over(self, flops: float) -> bool:
        """Add to the work that has been spent, and tell whether SMO should stop."""
        points, rows = self._form.points, self.rows
        self._spent += flops / max(1, self._form.d / _WIDE)
        rank = math.sqrt(self._spent / _SHARE_SPENT / _FLOPS_PER_ENTRY / len(rows)) - _OVERHEAD
        if self.factor is None and rank >= self._next_rank:
            most = int(min(self._memory / 16 / len(rows), len(rows) / 2))
            self._next_rank = _RANK_GROWTH * rank if rank < most else math.inf
            rank = min(int(rank), most)
            # A sample rules out most kernels, at next to no cost.
            for some, allowed in (
                (rows[:: len(rows) // (2 * rank or 1)], rank),
                (rows, rank * 4 // 3),
            ):
                factor = LowRank(points.gram(), some, points.diagonal[some], min(allowed, most))
                if not factor.complete:
                    return False
            self.factor = factor
        return self.factor is not None


def solve_on_factor(dual: KernelDual, watch: RankWatch, run: Run) -> tuple[Floats, bool]:
    """Steps 3 to 5, which set the dual's α and roughly its gradient.

    Returns u, and whether w has `vanished`.
    """
    assert watch.factor is not None
    columns, F, p = watch.factor.columns, dual.equalities.F[dual.rows], dual.at_zero().gradient
    places = watch.rows.searchsorted(dual.form.points.originals[dual.rows])
    rank, ridge = len(columns), dual.ridge
    # A squared hinge has no bound on one side. No optimum is as far as the one that it gets here.
    far = 2 * np.sqrt((p * p) @ (1 / ridge) / ridge) if ridge.all() else np.inf
    box = np.maximum(dual.lower, -far), np.minimum(dual.upper, far)
    totals = np.append(np.zeros(rank), dual.equalities.q)
    program = _Program(columns, places, F, p, ridge, *box, totals, penalty=1.0)

    def vanished(alpha: Floats) -> bool:
        w, imbalance = np.split(program.combine(alpha) - totals, [rank])
        return dual.has_vanished(alpha, float(w @ w)) and bool(
            imbalance @ imbalance < w @ w + 1e-20
        )

    alpha, theta = program.solve(_FINAL_SLACK, run, vanished)
    dual.alpha, dual.gradient = alpha, p - ridge * alpha - (theta[:rank] @ columns)[places]
    if vanished(alpha):
        return theta[rank:], True
    free = np.flatnonzero(dual.free & (alpha != 0))
    if len(free) > len(totals) and not ridge.any():
        first, place = groups(places[free])
        signs = np.where(alpha[free] > 0, 1.0, -1.0)  # Each keeps its sign, and is drawn to 0.
        lower, upper = np.sort(
            [0 * signs, np.where(signs > 0, dual.upper[free], dual.lower[free])], 0
        )
        prices = np.random.default_rng(0).uniform(-0.5, 0.5, len(free)) - signs
        on_free = columns[:, places[free[first]]], place, F[free]
        program = _Program(*on_free, prices, ridge[free], lower, upper, totals, penalty=0.0)
        program.totals = program.combine(alpha[free])
        alpha[free] = program.solve(_FINAL_PRICE, run, lambda alpha: False)[0]
    return theta[rank:], False


@dataclass
class _Program:
    """maximise p·α − ½Σridge·α² − ½‖w‖²·penalty within bounds, with Zᵀα = totals + (w·penalty, 0).

    Z is [L F]. These are the `Boxes` and the `Equations` of a `CentralPath`, whose θ is (w, u).

    Attributes:
        columns: Lᵀ.
        place: Each variable's row of L. Variables that have the same point share one.
    """

    columns: Floats
    place: Indices
    F: Floats
    p: Floats
    ridge: Floats
    lower: Floats
    upper: Floats
    totals: Floats
    penalty: float

    def solve(
        self, final_slack: float, run: Run, suffices: Callable[[Floats], bool]
    ) -> tuple[Floats, Floats]:
        """Steps 3 and 4. Returns α and θ. An α that `suffices` is returned as it is."""
        widths = self.upper - self.lower
        slack = (float(np.abs(self.p).mean()) or 1.0) * widths.mean() / widths.max()
        path = CentralPath(self, self, len(self.totals), self.lower + widths / 2, slack)
        points = [path.point]
        for _ in range(_MOST_STEPS):
            if suffices(path.point.z):
                return path.point.z, path.point.theta
            if not path.point.complementarity > final_slack * widths.sum() or run.exhausted():
                break
            path.advance()
            run.iterations += 1
            points = [*points[-2:], path.point]
        earlier, last = points[0], points[-1]
        reached = last.distances / earlier.distances < last.slacks / earlier.slacks
        reached &= last.distances < _NEAR_BOUND * widths[path.owners]
        alpha = np.clip(last.z, self.lower, self.upper)
        alpha[path.owners[reached]] = path.bounds[reached]
        return alpha, last.theta

    @property
    def _curvatures(self) -> Floats:
        return self.penalty * (np.arange(len(self.totals)) < len(self.columns))

    def combine(self, alpha: Floats) -> Floats:
        """Zᵀα."""
        return np.append(self.columns @ np.bincount(self.place, alpha), alpha @ self.F)

    def derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        return self.p - self.ridge * z, self.ridge

    def values(self, theta: Floats, z: Floats) -> Floats:
        rank = len(self.columns)
        return np.asarray((theta[:rank] @ self.columns)[self.place] + np.dot(self.F, theta[rank:]))

    def prepare(self, H: Floats) -> None:
        self._weights = 1 / H
        rank, roots = len(self.columns), np.sqrt(np.bincount(self.place, self._weights))

        def square(piece: slice) -> Floats:
            scaled = self.columns[:, piece] * roots[piece]
            return np.asarray(scaled @ scaled.T)

        matrix, pieces = np.zeros((len(self.totals),) * 2), list(slices(len(roots), _PIECE))
        for some in slices(len(pieces), _PIECES_AT_ONCE):
            matrix[:rank, :rank] += sum(parallel_map(square, pieces[some]))
        for k, column in enumerate(self.F.T):
            matrix[:, rank + k] = self.combine(self._weights * column)
        self._factor = cholesky.factorise(matrix, self._curvatures)[0]

    def step(self, theta: Floats, z: Floats, r: Floats) -> tuple[Floats, Floats]:
        right_side = self.combine(z + self._weights * r) - self._curvatures * theta - self.totals
        change = cholesky.solve(self._factor, right_side)
        return change, self._weights * (r - self.values(change, z))
