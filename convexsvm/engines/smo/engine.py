"""Sequential minimal optimisation (SMO): the engine for kernels, and for very wide linear data.

Problem
    The dual of the hinge, in the signed multipliers α of engines/base.py:

        maximise y·α − ½αᵀKα   subject to   Σαᵢ = 0  and  αᵢ between 0 and yᵢcᵢ.

    The code takes any standard form (standard_form.py): y·α is then Σyᵢtᵢαᵢ, and balance.py keeps
    the equalities. Tolerances are in units of a typical margin, which is measured if it is not 1.
    A squared hinge only adds its ridge to the diagonal of K.

Symbols
    K             the kernel matrix, which as a rule is too large to store
    g             the dual's gradient, y − Kα. Each gᵢ is the b that would put row i on the margin
    violation     the largest gᵢ whose αᵢ can rise, less the smallest gⱼ whose αⱼ can fall.
                  α is optimal when this is not positive, and any b between the two is then optimal
    working set   some rows whose part of K is stored, and which move while the others are held

Steps
    One SMO step raises the αᵢ with that largest gᵢ, and lowers one αⱼ by as much. The best amount
    has a closed form (steps.py). With no intercept there is no equality, and one αᵢ moves alone.

    1. Merge the copies of each row into one variable (state.py).
    2. With over 1,500 rows, solve roughly, in float32 where that is safe, by SMO steps on one
       working set after another (decomposition.py). This shows which rows are near the margin.
    3. Solve for those rows, or for all rows of a small problem, in float64: by SMO steps while they
       converge quickly. The active-set method finishes if they do not, and always up to 400 rows
       (near_margin.py).

    A small problem comes here only if members.py has not solved it.

Stopping rule
    Step 2 ends at a violation of about 0.03, and step 3 at the level of rounding. If the
    certificate then finds that step 3 missed a row, the pipeline resumes the engine from there.

Source
    J. Platt, "Sequential minimal optimization: a fast algorithm for training support vector
    machines" (1998), for the step. S. Keerthi, S. Shevade, C. Bhattacharyya and
    K. Murthy, "Improvements to Platt's SMO algorithm for SVM classifier design", Neural Computation
    13 (2001), for keeping two bounds on b. Only their abstracts were read. The other files name
    their own sources.

Differs from the source
    Plain SMO takes each step over all rows, and stops at a tolerance on the violation. Here most
    steps see only a working set, and the solve goes on to the last digits.
"""

from __future__ import annotations

from functools import partial

from convexsvm.engines.base import Candidate, Engine, Run, Start, hinge_or_its_square
from convexsvm.engines.smo import near_margin
from convexsvm.engines.smo.decomposition import Decomposition
from convexsvm.engines.smo.state import MergedRows
from convexsvm.engines.standard_form import StandardForm, in_standard_form

# Tuning: levels of the violation.
_ROUGH_TOLERANCE = 0.03  # Step 2 ends here.
_WORTH_A_ROUGH_PASS = 10 * _ROUGH_TOLERANCE  # A start below this goes straight to step 3.
_SETTLED = 1e-13  # A warm start below this is the answer already.


def solve(form: StandardForm, start: Start | None, run: Run) -> Candidate:
    """Propose a solution by the steps above."""
    merged = MergedRows(form)
    gram = merged.gram()
    state = merged.start(start)
    if not near_margin.takes_all(state, run):
        rough = gram.rough() if start is None else gram
        known = state.exact or rough is gram
        state.make_exact(rough)
        state.exact = known
        if known and state.violation() <= _SETTLED * state.unit():
            return merged.candidate(state, state.free_variables(), converged=True)
        if state.violation() > _WORTH_A_ROUGH_PASS * state.unit():
            Decomposition(gram.rough() if rough is gram else rough, state, run).solve(
                _ROUGH_TOLERANCE
            )
            state.exact = False
    free, converged = near_margin.finish(gram, state, run, near_margin.solve_by_smo)
    return merged.candidate(state, free, converged=converged)


ENGINE = Engine("smo", partial(in_standard_form, solve), hinge_or_its_square, resumable=True)
