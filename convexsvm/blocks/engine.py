"""The plan of a solve on blocks: start from a sample, take Newton steps, finish near the margin.

The sample and the rows near the margin are solved in memory, and the steps between them are those
of the general Newton engine.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convexsvm.blocks import gathering
from convexsvm.blocks.certificate import Verdict, judge
from convexsvm.blocks.gathering import Band
from convexsvm.blocks.line import BANDS, BlockLine
from convexsvm.blocks.multipliers import ON_MARGIN, AfterStages, ByRole, Stage
from convexsvm.blocks.rounds import Rounds, margins_at
from convexsvm.certificate.judge import Judgement
from convexsvm.engines import selection
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.general_round import take_steps
from convexsvm.engines.linear_geometry import LinearGeometry
from convexsvm.model.classifiers import Classifier
from convexsvm.model.instance import Instance
from convexsvm.numerics.arrays import Floats
from convexsvm.search import search

_MOST_STAGES, _MOST_PROBES, _PATIENCE = 30, 10, 3
_ROUGH_STAGES, _ROUGH_STEPS = 5, 25
_NARROWING = 4
_QUICK_TO_SEND = 50_000


def solve(rounds: Rounds, start: Classifier | None, *, finish_in_memory: bool) -> Verdict:
    header, error = rounds.header, 0.1
    if start is None:
        sample = gathering.sample(rounds)
        start = _in_memory(sample, None, replace(rounds.run.aside(), tol=1e-4)).classifier
        error = min(math.sqrt((header.d + 1) / sample.n), 0.5)  # That of a typical margin.
    geometry = LinearGeometry(header, start, np.zeros(1), 1.0, rounds.run)
    if header.smooth:
        return _solve_smooth(rounds, geometry)
    return _solve_hinge(rounds, geometry, 4 * error, finish_in_memory)


def _in_memory(instance: Instance, start: Candidate | None, run: Run) -> Judgement:
    """A solve with no start is the sample's, which need not be exact."""
    engines = selection.plan(instance, None, "newton", run)
    return search(instance, engines, start, run, refine=start is not None).verdict


def _classifier(theta: Floats) -> Classifier:
    return Classifier(theta[:-1].copy(), float(theta[-1]))


def _end_stage(geometry: LinearGeometry, width: float, take_last: bool) -> Stage:
    stage = Stage(geometry.theta, geometry.step * take_last, width)
    geometry.advance(1.0 * take_last)
    return stage


def _solve_smooth(rounds: Rounds, geometry: LinearGeometry) -> Verdict:
    run, best = rounds.run, None
    for enough in (run.tol, 0.0):
        take_last = take_steps(BlockLine(rounds, geometry, AfterStages(), 1.0), run, enough)
        rule = AfterStages((_end_stage(geometry, 1.0, take_last),))
        verdict = judge(rounds, _classifier(geometry.theta), rule)
        best = _better(verdict, best)
        if best.certificate.proves(run.tol) or run.exhausted():
            break
    assert best is not None
    return best


def _better(verdict: Verdict, best: Verdict | None) -> Verdict:
    return verdict if best is None or verdict.beats(best) else best


def _solve_hinge(rounds: Rounds, geometry: LinearGeometry, width: float, finish: bool) -> Verdict:
    """Each stage rounds the corner less, until the rows that could reach it fit on the client.

    Where too many distinct rows lie on the margin itself, the stages alone converge.
    """
    run, centre, most = rounds.run, AfterStages(), gathering.most_rows(rounds, 1 / 4)
    best: Verdict | None = None
    idle = 0
    for count in range(_MOST_STAGES):
        line, rough = BlockLine(rounds, geometry, centre, width), count < _ROUGH_STAGES
        if finish and count == 0 and _widest(line, most) >= 2 * width:
            line.aim(0.0)  # The start is good enough already.
            take_last = False
        elif rough:
            take_last = take_steps(line, run, width**2 / 100, _ROUGH_STEPS)
        else:
            take_last = take_steps(line, run, 0.0)
        # A band that seems too full is still tried, since its rows may be copies of a few.
        reach = _widest(line, most)
        band = Band(geometry.theta, float(np.clip(reach, width / 2, 2 * width)))
        centre = AfterStages((*centre.stages, _end_stage(geometry, width, take_last)))

        verdict = (
            _finish(rounds, band, most, width) if finish and count <= 2 * _ROUGH_STAGES else None
        )
        proven = verdict is not None and verdict.certificate.proves(run.tol)
        if not proven and (not rough or run.exhausted()):
            verdict = _better(judge(rounds, _classifier(geometry.theta), centre), verdict)
        if verdict is not None:
            gaining = best is None or verdict.certificate.gap < best.certificate.gap / 2
            best, idle = _better(verdict, best), 0 if gaining or rough else idle + 1
            if verdict.certificate.proves(run.tol):
                return verdict
        if idle >= _PATIENCE or run.exhausted():
            break
        width /= _NARROWING
    return best or judge(rounds, _classifier(geometry.theta), centre)


def _widest(line: BlockLine, most: int) -> float:
    """The widest band about the margin whose rows are quick to send, with room for some more."""
    fitting = line.sums.within <= min(0.8 * most, _QUICK_TO_SEND)
    return float(BANDS[fitting].max(initial=0.0))


def _finish(rounds: Rounds, band: Band, most: int, width: float) -> Verdict | None:
    """Solve on the band's rows. Any other row that the result puts across the margin joins them."""
    run, verdict, size = rounds.run, None, -1
    for _ in range(_MOST_PROBES):
        found = None if run.exhausted() else gathering.reduced(rounds, band, most)
        if found is None or found[0].costs[: len(found[1])].sum() == size:
            break
        instance, keys = found
        run.iterations += 1
        start = _continuing(instance, band.theta, width)
        near, size = _in_memory(instance, start, run.aside()), instance.costs[: len(keys)].sum()
        theta = np.append(near.classifier.coefficients, near.classifier.offset)
        rows = np.flatnonzero(np.abs(near.margins.values[: len(keys)] - 1) <= 2 * ON_MARGIN)
        rows = rows[np.argsort(keys[rows])]
        fractions = near.multipliers[rows] / instance.costs[rows]
        verdict = judge(rounds, near.classifier, ByRole(theta, keys[rows], fractions))
        verdict = replace(verdict, offset_range=near.offset_range)
        if verdict.certificate.proves(run.tol) and not near.offset_range:
            break
        # A row outside the band could also cut b's interval short.
        shift = np.append(np.zeros(instance.d), near.offset_range)
        ends = (theta - shift, theta + shift) if near.offset_range else (theta,)
        band = replace(band, probes=(*band.probes, *ends))
    return verdict


def _continuing(instance: Instance, theta: Floats, width: float) -> Candidate:
    """A start at the stage's own smoothing. The heavy mean rows would spoil a cold one."""
    fractions = np.clip(0.5 + (1 - margins_at(instance, theta)) / width, 0.0, 1.0)
    sigma = float(np.median(instance.costs)) / width
    return Candidate(_classifier(theta), instance.costs * fractions, sigma=sigma)
