"""Sequential minimal optimisation (SMO): the engine for kernels, and for very wide linear data.

Problem
    The dual of the hinge, in the signed multipliers α of engines/base.py:

        maximise y·α − ½αᵀKα   subject to   Σαᵢ = 0  and  αᵢ between 0 and yᵢcᵢ.

    The code takes any standard form (standard_form.py): y·α is then Σyᵢtᵢαᵢ, and dual.py keeps the
    equalities. Tolerances are in units of a typical margin, which is measured if it is not 1.
    A squared hinge only adds its ridge to the diagonal of K.

Symbols
    K             the kernel matrix, which as a rule is too large to store
    g             the dual's gradient, y − Kα. Each gᵢ is the b that would put row i on the margin
    violation     the largest gᵢ whose αᵢ can rise, less the smallest gⱼ whose αⱼ can fall.
                  α is optimal when this is not positive, and any b between the two is then optimal
    working set   some rows whose part of K is stored, and which move while the others are held

Steps
    One SMO step raises the αᵢ with that largest gᵢ, and lowers one αⱼ by as much. The best amount
    has a closed form (steps.py).

    1. Merge the copies of each row into one variable (dual.py).
    2. Solve roughly, in float32 where that is safe, by SMO steps on one working set after another
       (decomposition.py). This shows which rows are near the margin.
    3. Solve for those rows in float64: by SMO steps while they converge quickly, and then by
       pivoting (finish.py).
    4. If steps 2 and 3 are slow and K proves to have a low rank, solve on a factor of K instead
       (low_rank.py), and take step 3 from there.

    A small problem comes here only if members.py has not solved it, and then skips step 2. Where K
    is nearly diagonal, the optimum for its diagonal takes the place of step 2. A ν-regression that
    seems to have ε = 0 goes through no_tube.py. The active-set engine is steps 1 and 3, with no SMO
    steps.

Stopping rule
    Step 2 ends at a violation of about 0.03, and step 3 at the level of rounding, or when it stops
    gaining. If the certificate then finds that step 3 missed a row, the pipeline resumes the engine
    from there. A ν problem also ends once w has *vanished*, so that it has no margin to find.

Source
    J. Platt, "Sequential minimal optimization: a fast algorithm for training support vector
    machines" (1998), for the step. S. Keerthi, S. Shevade, C. Bhattacharyya and
    K. Murthy, "Improvements to Platt's SMO algorithm for SVM classifier design", Neural Computation
    13 (2001), for keeping two bounds on b. The other files name their own sources.

Differs from the source
    Plain SMO takes each step over all rows, and stops at a tolerance on the violation. Here most
    steps see only a working set, and the solve goes on to the last digits.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.engines.base import Candidate, Engine, Run, hinge_or_its_square
from convexsvm.engines.smo.block_pivots import is_nearly_diagonal
from convexsvm.engines.smo.decomposition import Decomposition
from convexsvm.engines.smo.dual import KernelDual, MergedRows
from convexsvm.engines.smo.finish import Finish, capacity, lowest, rounding_of
from convexsvm.engines.smo.low_rank import RankWatch, solve_on_factor
from convexsvm.engines.smo.no_tube import with_no_tube
from convexsvm.engines.standard_form import StandardForm, in_standard_form
from convexsvm.kernels.gram import Gram
from convexsvm.numerics.arrays import Floats, Indices

# Tuning: levels of the violation.
_ROUGH_TOLERANCE = 0.03  # Step 2 ends here,
_STEPS_PER_ROW = 8  # or after so many steps.
_WORTH_A_ROUGH_PASS = 0.3  # A start below this goes straight to step 3.
_ONLY_ROUNDING = 1e-6  # A judged start below this is nearer than step 4 would get.

# Tuning: the rows that are near the margin.
_SMALL = 1500  # Up to this many rows, all of them are.
_NARROWEST_BAND = 0.02  # Rows within this of needing to move always count as near.
_FEWEST_ROWS = 256  # So few cost nothing, and may save the engine from being resumed.


def solve(
    form: StandardForm,
    start: Candidate | None,
    run: Run,
    *,
    steps: bool = True,
    most_total: float = math.inf,
) -> Candidate:
    """Propose a solution by the steps above.

    Args:
        steps: Whether to take SMO steps. Without them, this is the active-set engine.
        most_total: The solve ends if Σ|α| exceeds it.
    """
    merged, gram = MergedRows(form), form.gram()
    dual, known = merged.start(start)  # Step 1.
    large = len(dual) > min(_SMALL, capacity(run))
    roughly = large and steps and not is_nearly_diagonal(dual, gram)
    if large and steps and not roughly and start is None and not dual.equalities.rho:
        start = merged.candidate(_as_if_diagonal(dual), dual.equalities.u, "stopped")
        dual = merged.start(start)[0]
    if steps and start and (found := with_no_tube(solve, form, start, run)):
        return found

    everything, measured, watch = np.arange(len(dual)), known is not None, RankWatch(dual, run)
    first = gram.rough() if roughly and start is None else gram
    dual = dual.part_with_gradient(everything, first, known or dual.at_zero(), or_zero=False)
    known = dual.take(everything) if first is gram else dual.at_zero()

    def has_vanished(part: KernelDual) -> bool:
        whole = steps and len(part) == len(dual)
        return whole and dual.has_vanished(part.alpha, -float(part.alpha @ part.gradient))

    def finish(near: Indices, origin: KernelDual, watch: RankWatch | None) -> Candidate:
        def is_futile(part: KernelDual) -> bool:
            return has_vanished(part) or np.abs(part.alpha).sum() > most_total

        part = dual.part_with_gradient(near, gram, origin, or_zero=not measured)
        status = Finish(gram, part, run, rounding_of(dual, measured), watch).solve(is_futile)
        dual.alpha[near] = part.alpha
        return merged.candidate(dual, part.survey().u, "vanished" if has_vanished(part) else status)

    survey = dual.survey()
    if measured and survey.violation < _ONLY_ROUNDING * dual.typical_score():
        watch.ended()
    if roughly and survey.violation > _WORTH_A_ROUGH_PASS * dual.unit(survey):  # Step 2.
        if first is not gram or not has_vanished(dual):
            _solve_roughly(first.rough() if first is gram else first, dual, run, watch)
        measured, point = False, merged.candidate(dual, dual.survey().u, "stopped")
        if not start and not watch.factor and (found := with_no_tube(solve, form, point, run)):
            return found
    if run.exhausted():
        return merged.candidate(dual, dual.survey().u * dual.alpha.any(), "stopped")
    if watch.factor is None:  # Step 3.
        near = _near_margin(dual) if large else everything
        found = finish(near, known, watch if steps else None)
        if watch.factor is None or found.status != "stopped" or run.exhausted():
            return found

    u, vanished = solve_on_factor(dual, watch, run)  # Step 4.
    found = merged.candidate(dual, u, "vanished" if vanished else "stopped")
    if vanished or run.exhausted():
        return found
    ranks = np.where(dual.free & (dual.alpha != 0), -1.0, np.abs(dual.survey().excess))
    dual, measured = merged.start(found)[0], False  # That restores the equalities.
    near = lowest(ranks, int(np.count_nonzero(ranks < 0)) + 2 * _FEWEST_ROWS)
    return finish(near[(ranks[near] < 0) | ~dual.free[near]], dual.at_zero(), watch.ended())


def _as_if_diagonal(dual: KernelDual) -> KernelDual:
    """The dual at what would be its optimum if K were diagonal, with each group's Σα kept."""
    from scipy.optimize import brentq

    p, group = dual.at_zero().gradient, dual.equalities.group[dual.rows]
    diagonal = np.maximum(dual.form.points.diagonal[dual.rows] + dual.ridge, 1e-300)

    def at(level: float) -> Floats:
        return np.asarray(np.clip((p - level) / diagonal, dual.lower, dual.upper))

    def excess(level: float, own: int) -> float:
        return float(np.sum(at(level) - dual.alpha, where=group == own))

    alpha, far = at(0.0), 2 * float(np.abs(p).max() + np.abs(dual.alpha).sum() * diagonal.max())
    for own in range(len(dual.equalities.q) * dual.equalities.grouped):
        if excess(-far, own) > 0 > excess(far, own):
            alpha[group == own] = at(brentq(excess, -far, far, (own,), disp=False))[group == own]
        else:
            alpha[group == own] = dual.alpha[group == own]
    return replace(dual, alpha=alpha)


def _solve_roughly(gram: Gram, dual: KernelDual, run: Run, watch: RankWatch) -> None:
    """Step 2. If the start was a solution, its free rows can make up for a small change."""
    free, end = np.flatnonzero(dual.free), run.iterations + _STEPS_PER_ROW * len(dual)
    method = Decomposition(
        gram, dual, run, lambda flops: watch.takes_over(flops) or run.iterations > end
    )
    method.solve(_ROUGH_TOLERANCE, free[np.argsort(-dual.survey().clearances[free])])


def _near_margin(dual: KernelDual) -> Indices:
    """The free rows, and those that are nearest to needing to move."""
    survey = dual.survey()
    ranks = np.where(dual.free, -np.inf, survey.clearances)
    band = max(2 * survey.violation, _NARROWEST_BAND * dual.unit(survey))
    return lowest(ranks, max(int(np.count_nonzero(ranks <= band)), _FEWEST_ROWS))


ENGINE = Engine("smo", partial(in_standard_form, solve), hinge_or_its_square, resumable=True)
