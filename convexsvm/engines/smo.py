"""The engine for kernels, and for the linear kernel when features outnumber rows.

A rough pass, in float32 where that is safe, finds which rows are near the margin. Those rows are
then solved exactly. If the certificate finds that one was missed, the driver resumes from there.
"""

from __future__ import annotations

import numpy as np

from convexsvm.engines import near_margin
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.engines.decomposition import decompose
from convexsvm.engines.kernel_dual import KernelDual, MergedRows
from convexsvm.model.gram import Gram
from convexsvm.model.instance import Instance

ROUGH_TOLERANCE = 3e-3
BAND = 10


def _solve(instance: Instance, start: Candidate | None, run: Run) -> Candidate:
    merged, gram = MergedRows(instance), instance.gram()
    state, pulls_known = merged.start(start)
    if len(state.y) > min(near_margin.SMALL, near_margin.capacity(run)):
        if not pulls_known:
            state.pulls, pulls_known = state.y - _scores(gram, state, state.rows), True
        if state.violation() > 100 * ROUGH_TOLERANCE or start is None:
            decompose(gram.rough(), state, ROUGH_TOLERANCE, run)
            pulls_known = False
    if run.exhausted():
        return merged.candidate(state, state.offset(), "stopped", settled=False)
    return finish(gram, merged, state, run, pulls_known=pulls_known)


def _scores(gram: Gram, state: KernelDual, rows: np.ndarray) -> np.ndarray:
    support = np.flatnonzero(state.alpha)
    return gram.sums(rows, state.rows[support], state.alpha[support])[0]


def finish(
    gram: Gram, merged: MergedRows, state: KernelDual, run: Run, *, pulls_known: bool, smo: bool = True
) -> Candidate:
    band = BAND * max(state.violation(), ROUGH_TOLERANCE)
    if state.free.sum() > 0.8 * near_margin.capacity(run) and len(state.y) > near_margin.capacity(run):
        chosen = np.flatnonzero(state.clearances(state.offset()) <= band)
        part = state.take(chosen)
        if not pulls_known:
            part.pulls = part.y - _scores(gram, state, part.rows)
        converged = decompose(gram, part, max(run.tol / 100, 1e-13), run)
        offset = part.offset()
    else:
        chosen = near_margin.choose(state, band, run)
        part, offset, converged = near_margin.solve_block(
            gram, state, chosen, run, pulls_known=pulls_known, smo=smo
        )
    state.alpha[chosen] = part.alpha
    return merged.candidate(state, offset, "converged" if converged else "stopped", converged)


def _refusal(instance: Instance, run: Run) -> str | None:
    return "it cannot take constraints" if instance.constraints else None


ENGINE = Engine("smo", _solve, _refusal, resumable=True)
