"""The active-set method: an engine, and the refinement of any other engine's answer.

Problem
    The dual of the hinge, with the symbols of engines/base.py:

        maximise Σaᵢ − ½‖Σaᵢyᵢφ(xᵢ)‖²   subject to   0 ≤ aᵢ ≤ cᵢ  and  Σyᵢaᵢ = 0.

    The equality is absent if there is no intercept. The code takes any standard form
    (standard_form.py), where each 1 is a goal, and each free variable has an equality.

Symbols
    held row    one whose multiplier is fixed at 0 or at cᵢ. The others are free
    face        the part of the feasible set on which the held multipliers keep their values
    shortfall   1 − mᵢ. At the optimum it is 0 on a free row, at most 0 on a row held at 0, and at
                least 0 on a row held at cᵢ. These are the KKT conditions

Steps (pivoting.py)
    1. Solve the face's KKT system: the linear equations for the changes to the free multipliers
       and to b that put every free row on the margin and satisfy the equality.
    2. Move towards that solution. If a multiplier meets a bound first, hold it there and go to 1.
    3. Free the held row that most violates its KKT condition, and go to 1.

    Step 1 uses QR for the linear kernel (linear_face.py), and an updated Cholesky factor for the
    others (kernel_face.py). A large kernel problem is solved for the rows nearest the margin, with
    the rest held (smo/engine.py), and the pipeline resumes it if that missed a row.

Stopping rule
    No held row violates its condition by more than rounding, so the answer is exact to rounding.
    If nothing bounds the move in step 2, the dual is unbounded: the problem is infeasible, and for
    the linear kernel the direction is returned as evidence. The number of steps is also capped.

Source
    The classical active-set method for a convex QP. For its use on the SVM dual, see K. Scheinberg,
    "An efficient implementation of an active set method for SVMs", JMLR 7 (2006).

Differs from the classical method
    The start need not satisfy the equality, the KKT system may be singular, and a step is repeated
    on its face to remove rounding. pivoting.py gives the details.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from convexsvm.certificate.dual_set import DualSet
from convexsvm.engines.base import Candidate, Engine, Run, hinge_only
from convexsvm.engines.linear_face import LinearFace
from convexsvm.engines.pivoting import pivot
from convexsvm.engines.smo import engine as smo
from convexsvm.engines.standard_form import StandardForm, in_standard_form
from convexsvm.numerics.arrays import Floats, stored_entries
from convexsvm.problem.form import Form

# Tuning: how much work is allowed. The certificate judges whatever is reached.
_FACE_BYTES = 64.0  # For each entry of a linear face, with its working copies.
_FACE_FLOPS = 4e9  # The most for one factorisation.
_CHEAP_FLOPS = 1e7  # A few milliseconds.
_DEGENERATE = 20  # Free rows for each unknown.
_FLOPS_PER_ENTRY = 50  # Of X, for the passes in compensated arithmetic.
_REFINEMENT_FLOPS = 3e10  # For all the steps of one refinement.
_STEP_OVERHEAD = 1e6  # The interpreter's share of a step, in flops.
_FEWEST_REFINEMENT_STEPS = 12


def face_fits(problem: Form, free: int, run: Run) -> bool:
    """Whether a linear face of so many rows, which is dense, fits the budget with its copies."""
    width = min(problem.d, 2 * free * stored_entries(problem.X) // problem.n + 1)
    flops = free * width * min(free, width)
    return _FACE_BYTES * free * width <= run.memory and flops <= _FACE_FLOPS


def is_cheap(problem: Form, multipliers: Floats) -> bool:
    """Whether refining a linear candidate takes only milliseconds."""
    full = (multipliers[: problem.n] == problem.costs) & (problem.costs > 0)
    free = int(np.count_nonzero(multipliers != 0) - np.count_nonzero(full))
    if free > _DEGENERATE * (problem.d + 10):  # Each of the spare rows may take a pivot.
        return False
    passes = _FLOPS_PER_ENTRY * (stored_entries(problem.X) + 10 * problem.n)
    return passes + free * problem.d * (min(free, problem.d) + 100) <= _CHEAP_FLOPS


def solve_linear(
    form: StandardForm, start: Candidate, run: Run, limit: int, box: DualSet | None = None
) -> Candidate:
    """Pivot on a linear problem, for at most `limit` steps. A narrower `box` holds some rows."""
    assert start.multipliers is not None
    face = LinearFace(form, start.classifier)
    outcome = pivot(face, box or form.dual_set, start.multipliers, run, limit)
    status = "converged" if outcome.converged else "stopped"
    return Candidate(
        face.classifier, outcome.multipliers, status, settled=outcome.converged, ray=outcome.ray
    )


def refinement_limit(form: StandardForm, free: int) -> int:
    """The most steps that refining a linear candidate with so many free rows may take."""
    step_cost = 4.0 * stored_entries(form.X) + 8.0 * free * form.d * min(free, form.d)
    affordable = _FEWEST_REFINEMENT_STEPS + _REFINEMENT_FLOPS / (step_cost + _STEP_OVERHEAD)
    return int(min(200 + 10 * form.n, affordable))


def refine(form: StandardForm, start: Candidate | None, run: Run) -> Candidate | None:
    """Solve the KKT system on the active set, and correct that set for as long as it is cheap.

    Returns None if the system is too large.
    """
    assert start is not None
    assert start.multipliers is not None
    if not form.linear:
        return smo.solve(form, start, run, steps=False)
    free = int(form.dual_set.interior(start.multipliers).sum())
    if not face_fits(form, free, run):
        return None
    return solve_linear(form, start, run, refinement_limit(form, free))


def _solve(form: StandardForm, start: Candidate | None, run: Run) -> Candidate:
    if not form.linear:
        return smo.solve(form, start, run, steps=False)
    if start is None or start.multipliers is None:
        start = Candidate(form.zero(), form.first_multipliers())
    return solve_linear(form, start, run, 1000 + 50 * form.n)


def _refusal(form: Form, run: Run) -> str | None:
    most_free = min(form.n, form.d + form.n_free + 1)
    if form.is_l2_hinge and form.linear and not face_fits(form, most_free, run):
        return "its dense factorisation would be too large"
    return hinge_only(form, run)


ENGINE = Engine("active_set", partial(in_standard_form, _solve), _refusal, resumable=True)
