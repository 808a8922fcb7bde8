"""Newton's method for rows on Dask, which never have to fit on one machine.

Problem
    minimise ½‖w‖² + Σ cᵢ·ℓ(mᵢ) over θ = (w, b), for the hinge or a smooth loss.

Symbols
    mᵢ, cᵢ and aᵢ are those of `engines.base`. In this folder a *block* is one Dask partition of the
    rows, and a *round* is one pass in which every block sends sums to the client (rounds.py).
    The hinge is smoothed by the augmented Lagrangian of engines/newton/engine.py, with a penalty
    σᵢ = cᵢ/width for each row. So every corner is rounded over the same *width* of margins.
    The *band* is the set of rows whose margins are near 1.

Steps
    1. Bring a random sample of the rows to the client, and solve that in memory for a first θ.
    2. Take the general engine's Newton steps. Each block adds up its part of the gradient and the
       Hessian, and the client solves the (d + 1)-square system (line.py). For a smooth loss, that
       is all.
    3. Update the multipliers. They are never stored: a block recomputes them from the list of
       updates so far (multipliers.py).
    4. If the band fits on the client, solve the hinge exactly on it, with the other rows replaced
       by four means (near_margin.py).
    5. Divide the width by 4, and go to 2.

Stopping rule
    The certificate, summed over all the blocks (certificate.py), proves the tolerance. Give up if
    the gap stops halving.

Source
    Steps 2 and 3 are those of engines/general_newton/engine.py, which gives their sources.

Differs
    Rounds are dear, so the line search tries many lengths in each, the first minimisations are
    rough, and step 4 usually spares the later ones.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convexsvm.blocks import gathering
from convexsvm.blocks.certificate import BlockVerdict, judge_on_blocks, with_middle_offset
from convexsvm.blocks.gathering import Band
from convexsvm.blocks.line import BAND_REACHES, BlockLine
from convexsvm.blocks.multipliers import AfterUpdates, Update
from convexsvm.blocks.near_margin import solve_in_memory, solve_on_band
from convexsvm.blocks.rounds import Rounds, classifier_at
from convexsvm.engines.base import Candidate
from convexsvm.engines.general_newton.linear_geometry import LinearGeometry
from convexsvm.engines.general_newton.steps import take_steps
from convexsvm.engines.outer_loop import OuterLoop
from convexsvm.engines.standard_form import Standardised
from convexsvm.problem.classifier import Classifier

# Tuning: the start.
_SAMPLE_TOL = 1e-4
_WARM_ERROR = 0.1  # The error to expect in a warm start's margins.
_FIRST_WIDTH = 4  # Over the error in the start's margins.

# Tuning: the updates.
_PATIENCE = 3  # Each is dear.
_NARROWING = 4
_ROUGH_UPDATES = 5  # Before each of the first updates, the minimisation is rough
_ROUGH_STEPS = 25  # and takes at most this many steps.

# Tuning: the band.
_LAST_UPDATE_WITH_BAND = 10
_BAND_SHARE = 1 / 4  # The most of the rows that it may hold.
_BAND_FILL = 0.8  # Of what it may hold, so that there is room for rows that join later.
_QUICK_TO_SEND = 50_000  # Rows.


def solve(rounds: Rounds, start: Classifier | None, *, finish_in_memory: bool) -> BlockVerdict:
    """Run the engine, and return the verdict on its best point.

    Args:
        finish_in_memory: False leaves out step 4.
    """
    header = rounds.header
    margin_error = _WARM_ERROR
    if start is None:  # Step 1.
        sample = gathering.sample(rounds)
        roughly = replace(rounds.run.aside(), tol=_SAMPLE_TOL)
        start = solve_in_memory(sample, None, roughly, refine=False).classifier
        margin_error = min(math.sqrt((header.d + 1) / sample.n), 0.5)
    geometry = LinearGeometry(
        header, Standardised(header, hinge=False).form, Candidate(start, None), 1.0, rounds.run
    )
    if header.smooth:
        return _solve_smooth(rounds, geometry)
    best = _solve_hinge(rounds, geometry, _FIRST_WIDTH * margin_error, finish_in_memory)
    return with_middle_offset(rounds, best)


def _solve_smooth(rounds: Rounds, geometry: LinearGeometry) -> BlockVerdict:
    """Take Newton steps to the tolerance, and on to rounding level if that is not yet proven."""
    run = rounds.run
    best = None
    for tol in (run.tol, 0.0):
        take_last = take_steps(BlockLine(rounds, geometry, AfterUpdates(), 1.0), run, tol)
        rule = AfterUpdates((_end_steps(geometry, 1.0, take_last),))
        best = judge_on_blocks(rounds, classifier_at(geometry.theta), rule).or_better(best)
        if best.certificate.proves(run.tol) or run.exhausted():
            break
    assert best is not None
    return best


def _solve_hinge(
    rounds: Rounds, geometry: LinearGeometry, width: float, use_band: bool
) -> BlockVerdict:
    """Steps 2 to 5. If too many distinct rows lie on the margin, the updates alone converge."""
    run = rounds.run
    most_rows = gathering.most_rows(rounds, _BAND_SHARE)
    rule = AfterUpdates()
    best: BlockVerdict | None = None
    updates = OuterLoop(run, _PATIENCE, far=math.inf)
    for count in updates:
        line = BlockLine(rounds, geometry, rule, width)  # Step 2.
        rough = count < _ROUGH_UPDATES
        if use_band and count == 0 and _widest_reach(line, most_rows) >= 2 * width:
            line.choose_direction(0.0)  # The start is good enough already.
            take_last = False
        elif rough:
            take_last = take_steps(line, run, width**2 / 100, _ROUGH_STEPS, rough=True)
        else:
            take_last = take_steps(line, run, 0.0)
        # A band that seems too full is still tried, since its rows may be copies of a few.
        reach = float(np.clip(_widest_reach(line, most_rows), width / 2, 2 * width))
        band = Band(geometry.theta, reach)
        rule = AfterUpdates((*rule.updates, _end_steps(geometry, width, take_last)))  # Step 3.

        verdict = None
        if use_band and count <= _LAST_UPDATE_WITH_BAND:
            verdict = solve_on_band(rounds, band, most_rows, width)  # Step 4.
        if not rough and not (verdict and verdict.proven_gap <= run.tol):
            classifier = classifier_at(geometry.theta)
            verdict = judge_on_blocks(rounds, classifier, rule).or_better(verdict)
            updates.record(verdict.proven_gap)
        best = verdict.or_better(best) if verdict else best
        if best and best.certificate.proves(run.tol):
            return best
        width /= _NARROWING  # Step 5.
    return judge_on_blocks(rounds, classifier_at(geometry.theta), rule).or_better(best)


def _end_steps(geometry: LinearGeometry, width: float, take_last: bool) -> Update:
    """Take the last Newton step or leave it, and return the multipliers' update."""
    length = 1.0 if take_last else 0.0
    update = Update(geometry.theta, length * geometry.step, width)
    geometry.advance(length)
    return update


def _widest_reach(line: BlockLine, most_rows: int) -> float:
    """The reach of the widest band whose rows fit on the client and are quick to send."""
    fitting = line.sums.band_sizes <= min(_BAND_FILL * most_rows, _QUICK_TO_SEND)
    return float(BAND_REACHES[fitting].max(initial=0.0))
