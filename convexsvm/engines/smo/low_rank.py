"""A solve on a factor of the kernel matrix, where its numerical rank is low and SMO crawls.

Few features, a small γ or a smooth target leave K nearly singular, and with w near 0 most rows are
nearly on the margin. An interior-point method minds neither.

Steps
    1. While SMO runs, count its work. Once that is half of what step 3 would take at some rank,
       test a sample of the rows for that rank.
    2. If the sample passes, factorise K ≈ LLᵀ by pivoted Cholesky (kernels/gram.py).
    3. Solve the linear problem in L by the interior-point method of engines/interior.py. Each
       of its steps takes n·rank² flops.
    4. Put each α on a near bound, if its distance from that has been falling faster than its slack.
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

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.interior import CentralPath, LinearSystem
from convexsvm.engines.smo.dual import KernelDual
from convexsvm.engines.standard_form import StandardForm
from convexsvm.kernels.gram import LowRank
from convexsvm.numerics.arrays import Floats, Indices, groups

# Tuning: step 1.
_FLOPS_PER_ENTRY = 7.5  # Of L, and for each of its columns, in half of step 3.
_OVERHEAD = 45  # The rest of that step costs as much as so many more columns.
_RANK_GROWTH = 1.4  # Between two tests.
_LEAST_RANK = 24

# Tuning: the certificate checks whatever comes of these.
_MOST_STEPS = 60
_FINAL_SLACK = 1e-14  # The typical error in a margin at which step 3 ends,
_FINAL_PRICE = 1e-9  # and the same for step 5, whose prices are about 1.
_NEAR_BOUND = 1e-3  # In widths of the box. Step 4 leaves an α that is further away where it is.


class RankWatch:
    """Steps 1 and 2, for one problem.

    Attributes:
        rows: The distinct points that have a cost, in ascending order.
        factor: L for those points, once one is found.
    """

    def __init__(self, form: StandardForm, run: Run) -> None:
        self._form, self._memory = form, run.memory
        self._spent, self._next_rank = 0.0, float(_LEAST_RANK)
        self.factor: Floats | None = None
        counted = form.costs[: form.n_terms] > 0
        self.rows = np.flatnonzero(np.bincount(form.points.originals[: form.n_terms], counted))
        # With constraints or a hard margin, there may be no optimum to approach.
        if form.n > form.n_terms or (form.ridge is None and form.costs.max() == math.inf):
            self._next_rank = math.inf

    @property
    def found(self) -> bool:
        """Whether there is a factor."""
        return self.factor is not None

    def ended(self) -> RankWatch:
        """This watch, with its factor dropped. It looks for no other."""
        self.factor, self._next_rank = None, math.inf
        return self

    def takes_over(self, flops: float) -> bool:
        """Add to the work that has been spent, and tell whether SMO should stop."""
        points, rows = self._form.points, self.rows
        self._spent += flops
        rank = math.sqrt(self._spent / _FLOPS_PER_ENTRY / len(rows)) - _OVERHEAD
        if not self.found and rank >= self._next_rank:
            most = int(min(self._memory / 20 / len(rows), len(rows) / 2))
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
            self.factor = factor.columns.T.copy()
        return self.found


def solve_on_factor(dual: KernelDual, watch: RankWatch, run: Run) -> tuple[Floats, bool]:
    """Steps 3 to 5, which set the dual's α and roughly its gradient.

    Returns u, and whether w has `vanished`.
    """
    L, F, p = watch.factor, dual.equalities.F[dual.rows], dual.at_zero().gradient
    assert L is not None
    place = watch.rows.searchsorted(dual.form.points.originals[dual.rows])
    rank, ridge = L.shape[1], dual.ridge
    # A squared hinge has no bound on one side. No optimum is as far as the one that it gets here.
    far = 2 * np.sqrt((p * p) @ (1 / ridge) / ridge) if ridge.all() else np.inf
    box = np.maximum(dual.lower, -far), np.minimum(dual.upper, far)
    costs = np.append(np.zeros(rank), dual.equalities.q)
    # The multipliers are signed already, so every y is 1.
    system = LinearSystem(L, place, np.ones(len(p)), F, p, ridge, *box, costs, l2=1.0)

    def vanished(alpha: Floats) -> bool:
        w, imbalance = np.split(system.combine(alpha) - costs, [rank])
        balanced = bool(imbalance @ imbalance < w @ w + 1e-20)
        return balanced and dual.has_vanished(alpha, float(w @ w))

    dual.alpha, theta = _follow_path(system, _FINAL_SLACK, run, vanished)
    dual.gradient = p - ridge * dual.alpha - (L @ theta[:rank])[place]
    if vanished(dual.alpha):
        return theta[rank:], True
    free = np.flatnonzero(dual.free & (dual.alpha != 0))
    if len(free) > len(costs) and not ridge.any():
        dual.alpha[free] = _with_many_zeros(dual.take(free), L, place[free], run)
    return theta[rank:], False


def _with_many_zeros(part: KernelDual, L: Floats, place: Indices, run: Run) -> Floats:
    """Step 5: minimise Σ price·|α|, while each α keeps its sign, and w and Fᵀα stay as they are.

    The prices are random, so that the optimum is a vertex. `place` has each α's row of L.
    """
    signs, sizes = np.sign(part.alpha), np.abs(part.alpha)
    first, shared = groups(place)
    prices = np.random.default_rng(0).uniform(0.5, 1.5, len(part))
    # No optimum reaches 4Σ|α|. Beside a far wider box, every α would seem to be 0.
    box = 0 * sizes, np.minimum(np.where(signs > 0, part.upper, -part.lower), 4 * sizes.sum())
    rows = L[place[first]], shared, signs, part.equalities.F[part.rows]
    system = LinearSystem(*rows, -prices, part.ridge, *box, np.zeros(0), l2=0.0)
    system.linear_costs = system.combine(part.alpha)
    return np.asarray(signs * _follow_path(system, _FINAL_PRICE, run, lambda sizes: False)[0])


def _follow_path(
    system: LinearSystem, final_slack: float, run: Run, suffices: Callable[[Floats], bool]
) -> tuple[Floats, Floats]:
    """Steps 3 and 4. Returns the multipliers z, and (w, u). A z that `suffices` is not moved."""
    widths = system.upper - system.lower
    slack = (float(np.abs(system.goals).mean()) or 1.0) * widths.mean() / widths.max()
    path = CentralPath(system, system, len(system.linear_costs), system.lower + widths / 2, slack)
    points = [path.point]
    for _ in range(_MOST_STEPS):
        if suffices(path.point.z):
            return path.point.z, path.point.theta
        if not path.point.complementarity > final_slack * widths.sum() or run.exhausted():
            break
        path.advance()
        run.iterations += 1
        points = [*points[-2:], path.point]
    last = path.point
    # The last steps can be so short that the rates mislead, and one α moved far would spoil w.
    near = last.distances < _NEAR_BOUND * widths[path.owners]
    reached = near & last.reached_since(points[0])
    z = np.clip(last.z, system.lower, system.upper)
    z[path.owners[reached]] = path.bounds[reached]
    return z, last.theta
