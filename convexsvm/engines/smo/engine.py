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
    3. Take those rows as the last working set, in float64. Take SMO steps while they converge
       quickly, and leave the rest to the active-set method (active_set/pivoting.py).
       If the free rows' matrix does not fit in memory, go on with decomposition instead.

    A small problem comes here only if members.py has not solved it. It skips step 2, and all of its
    rows count as near. The active-set engine is steps 1 and 3, with no SMO steps.

Stopping rule
    Step 2 ends at a violation of about 0.03, and step 3 at the level of rounding. If the
    certificate then finds that step 3 missed a row, the pipeline resumes the engine from there.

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
from functools import partial

import numpy as np

from convexsvm.engines.base import Candidate, Engine, Run, hinge_or_its_square
from convexsvm.engines.smo.decomposition import Decomposition
from convexsvm.engines.smo.dual import KernelDual, MergedRows
from convexsvm.engines.smo.steps import MOST_POSITIONS
from convexsvm.engines.standard_form import StandardForm, in_standard_form
from convexsvm.numerics.arrays import EPS, Floats, Indices
from convexsvm.problem.kernels.gram import Gram

# Tuning: levels of the violation.
_ROUGH_TOLERANCE = 0.03  # Step 2 ends here.
_WORTH_A_ROUGH_PASS = 0.3  # A start below this goes straight to step 3.
_SETTLED = 1e-13  # A warm start below this is the answer already.
_TIGHTENING = 100  # In step 3, decomposition goes this many times below the user's tolerance,
_TIGHTEST = 1e-14  # but no lower than this.

# Tuning: the last working set.
_SMALL = 1500  # Up to this many rows, storing the whole kernel matrix is the quickest way.
_NARROWEST_BAND = 0.02  # Rows within this of needing to move always count as near.
_FEWEST_ROWS = 256  # So few cost nothing, and may save the engine from being resumed.
_ENTRY_BYTES = 26  # For an entry of K and one of the free rows' factor, with its working copy.
_LEAST_CAPACITY = 64  # No budget is so small as to refuse these rows.
_MOST_FREE = 0.9  # The share of the capacity that free rows may fill.

# Tuning: step 3 takes SMO steps in rounds, for as long as each round does one of two things.
_GAIN = 30  # It divides the violation by this,
_ROLES_CHANGED = 4  # or moves more rows than this onto or off a bound.
_MOST_ROUNDS = 200
_ENTRIES_AT_ONCE = 150_000_000  # A round's steps times its rows. It bounds the wait for Ctrl-C.
_FLOPS_PER_SECOND = 3e10  # A factorisation cannot be stopped, so it must fit in the time left.


def capacity(run: Run) -> int:
    """The most rows whose kernel matrix fits the memory, beside its factor."""
    rows = math.isqrt(int(run.memory / _ENTRY_BYTES))
    return min(max(rows, _LEAST_CAPACITY), MOST_POSITIONS - 1)


def solve(
    form: StandardForm, start: Candidate | None, run: Run, *, steps: bool = True
) -> Candidate:
    """Propose a solution by the steps above. With no SMO `steps`, it is the active-set engine."""
    merged, gram = MergedRows(form), form.gram()
    dual, known = merged.start(start)  # Step 1.
    near = np.arange(len(dual))
    if len(dual) > min(_SMALL, capacity(run)):
        rough = gram.rough() if steps and start is None else gram
        if known is None:
            dual = dual.part_with_gradient(near, rough, dual.at_zero())
            known = dual.take(near) if rough is gram else None
        survey = dual.survey()
        violation = survey.violation / dual.unit(survey)
        if known is not None and violation <= _SETTLED:
            return merged.candidate(dual, survey.u, converged=True)
        if steps and violation > _WORTH_A_ROUGH_PASS:  # Step 2.
            # If the start was a solution, its free rows can make up for a small change.
            kept = np.flatnonzero(dual.free)
            kept = kept[np.argsort(-survey.clearances[kept])]
            rough = gram.rough() if rough is gram else rough
            Decomposition(rough, dual, run).solve(_ROUGH_TOLERANCE, kept)
        near = _near_margin(dual, capacity(run))
    if run.exhausted():
        return merged.candidate(dual, dual.survey().u * dual.alpha.any(), converged=False)
    u, converged = finish(gram, dual, near, run, known=known, steps=steps)  # Step 3.
    return merged.candidate(dual, u, converged=converged)


def _near_margin(dual: KernelDual, most: int) -> Indices:
    """The free rows, and those that are nearest to needing to move. At most so many, if it can."""
    survey, free = dual.survey(), dual.free
    band = max(2 * survey.violation, _NARROWEST_BAND * dual.unit(survey))
    count = max(int(np.count_nonzero(survey.clearances <= band)), min(_FEWEST_ROWS, most))
    if np.count_nonzero(free) <= _MOST_FREE * most:
        count = min(count, most)
    return np.sort(np.argpartition(np.where(free, -np.inf, survey.clearances), count - 1)[:count])


def finish(
    gram: Gram,
    dual: KernelDual,
    near: Indices,
    run: Run,
    *,
    known: KernelDual | None = None,
    steps: bool = False,
) -> tuple[Floats, bool]:
    """Step 3, for the variables `near`. Returns u, and whether they reached their optimum.

    `known` is the same dual at a point whose gradient is good to float64.
    """
    known = known or dual.at_zero()
    if len(near) > capacity(run):
        part = dual.part_with_gradient(near, gram, known)
        survey = part.survey()
        unit = dual.unit(dual.survey())
        tolerance = max(min(run.tol * unit, survey.violation) / _TIGHTENING, _TIGHTEST)
        converged = Decomposition(gram, part, run).solve(tolerance / part.unit(survey), near[:0])
        u = part.survey().u
    else:
        K = dual.take(near).block(gram)
        part = dual.part_with_gradient(near, gram, known, K)
        converged = steps and _converges_quickly(part, part.for_steps(K), run)
        if converged or run.exhausted():
            u = part.survey().u
        else:
            u, converged = part.pivot(K, dual, run)
    dual.alpha[near] = part.alpha
    return u, converged


def _converges_quickly(part: KernelDual, K: Floats, run: Run) -> bool:
    """Take SMO steps while they gain more than pivoting would, and tell whether they finished."""
    steps = max(min(2 * len(part), _ENTRIES_AT_ONCE // len(part)), 1000)
    goals = np.abs(part.form.goals[part.rows]).max()
    violation = part.survey().violation
    for _ in range(_MOST_ROUNDS):
        target = 16 * EPS * float(goals + np.abs(part.gradient).max())
        was_free, before = part.free, violation
        violation = part.take_steps(K, target, steps, run)
        run.report(min(violation, 1.0))
        if violation <= target or run.exhausted():
            break
        free = part.free
        gaining = _GAIN * violation < before or np.count_nonzero(free != was_free) > _ROLES_CHANGED
        seconds_to_factorise = np.count_nonzero(free) ** 3 / 3 / _FLOPS_PER_SECOND
        if not gaining and seconds_to_factorise < max(run.seconds_left, 0.5):
            break
    return violation <= target


ENGINE = Engine("smo", partial(in_standard_form, solve), hinge_or_its_square, resumable=True)
