"""Step 4 of engine.py: solving the hinge exactly, on the client, with the rows near the margin."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from convexsvm.blocks import gathering
from convexsvm.blocks.certificate import BlockVerdict, judge_on_blocks
from convexsvm.blocks.gathering import Band
from convexsvm.blocks.multipliers import ON_MARGIN, ByRole
from convexsvm.blocks.rounds import Rounds, classifier_at
from convexsvm.certificate.judge import Verdict
from convexsvm.engines.base import Candidate, Run
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.products import margins_at
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.stages import best_attempt
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points

# Tuning: the certificate judges whatever comes of these.
_MOST_ATTEMPTS = 10
_SPARSE = 0.15  # Gathered rows with a smaller share of nonzero entries are held as sparse.
_LARGEST_CORRECTION = 1e-3  # Of a multiplier, over its distance from its bounds.


def solve_in_memory(form: Form, start: Candidate | None, run: Run, *, refine: bool) -> Verdict:
    """Solve a problem on gathered rows with solver="newton", and return the verdict."""
    if np.count_nonzero(form.X) < _SPARSE * form.X.size:
        form = replace(form, points=Points(sparse.csr_array(form.X), form.centre))
    return best_attempt(form, Options(solver="newton", refine=refine), start, run).verdict


def solve_on_band(rounds: Rounds, band: Band, most_rows: int, width: float) -> BlockVerdict | None:
    """Solve on the band's rows, and judge the result on all. None means that they were too many.

    Any other row that the result puts across the margin joins the band, which is solved again.
    """
    run = rounds.run
    verdict = None
    far_costs_before = np.zeros(0)
    for _ in range(_MOST_ATTEMPTS):
        found = None if run.exhausted() else gathering.reduced(rounds, band, most_rows)
        if found is None:
            break
        form, keys = found
        far_costs = form.costs[len(keys) :]
        if verdict and np.array_equal(far_costs, far_costs_before):
            break  # No row has joined.
        run.iterations += 1
        start = _warm_start(form, band.theta, width)
        near = solve_in_memory(form, start, run.aside(), refine=True)
        theta = np.append(near.classifier.coefficients, near.classifier.offset)
        verdict = _judged_on_all_rows(rounds, form, keys, near, theta).or_better(verdict)
        if verdict.certificate.proves(run.tol):
            break
        band = replace(band, probes=(*band.probes, theta))
        far_costs_before = far_costs
    return verdict


def _warm_start(form: Form, theta: Floats, width: float) -> Candidate:
    """A start at θ with the current smoothing. The heavy mean rows would spoil a cold one."""
    fractions = np.clip(0.5 + (1 - margins_at(form.X, form.y, theta)) / width, 0.0, 1.0)
    sigma = float(np.median(form.costs)) / width
    return Candidate(classifier_at(theta), form.costs * fractions, sigma=sigma)


def _judged_on_all_rows(
    rounds: Rounds, form: Form, keys: Floats, near: Verdict, theta: Floats
) -> BlockVerdict:
    """The verdict on the band's solution `near`, with its multipliers extended to every row."""
    rows = np.flatnonzero(np.abs(near.margins.values[: len(keys)] - 1) <= 2 * ON_MARGIN)
    rows = rows[np.argsort(keys[rows])]
    rule = ByRole(theta, keys[rows], near.multipliers[rows] / form.costs[rows])
    verdict = judge_on_blocks(rounds, near.classifier, rule)
    room = np.minimum(rule.fractions, 1 - rule.fractions)
    rebalanced = verdict.multipliers is not rule
    if verdict.certificate.proves(rounds.run.tol) or rebalanced or not room.any():
        return verdict

    # In a large feature, the rounding of the mean rows is enough to spoil w = Σαx. A least-squares
    # change in the free rows' multipliers can make up for it, if that is all that is wrong.
    columns = np.arange(form.d + 1 if form.intercept else form.d)
    units = np.append(np.maximum(rounds.header.column_magnitudes, 1e-300), 1.0)[columns]
    effects = np.column_stack([form.X[rows], np.ones(len(rows))])[:, columns] / units
    effects *= (form.y * form.costs)[rows, None] * room[:, None]
    changes = np.linalg.lstsq(effects.T, -verdict.residual[columns] / units)[0]
    if np.abs(changes).max() > _LARGEST_CORRECTION:
        return verdict
    corrected = replace(rule, fractions=rule.fractions + changes * room)
    return judge_on_blocks(rounds, near.classifier, corrected).or_better(verdict)
