"""The loop that runs engines, refines what they propose and keeps the best certified point."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

from convexsvm.certificate.judge import Judgement, judge
from convexsvm.engines import active_set, general_newton, separability
from convexsvm.engines.attainment import refuse_if_not_attained
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.engines.infeasibility import refuse_if_infeasible
from convexsvm.engines.recovery import recover
from convexsvm.engines.t_margin import as_hinge
from convexsvm.model.instance import Instance

_MOST_RESUMPTIONS = 20


@dataclass(frozen=True, eq=False)
class Attempt:
    """One engine's answer, and what became of it."""

    engine: Engine
    candidate: Candidate
    iterations: int
    seconds: float
    verdict: Judgement
    refinement_steps: int


def search(
    instance: Instance, engines: list[Engine], start: Candidate | None, run: Run, *, refine: bool
) -> Attempt:
    """Try each engine until one is certified. Raises if the problem proves infeasible."""
    if instance.hard:
        separability.refuse_conflicting_copies(instance)
    best: Attempt | None = None
    feasibility_checked = False
    for engine in engines:
        iterations_before, seconds = run.iterations, 0.0
        for _ in range(_MOST_RESUMPTIONS):
            began = time.perf_counter()
            candidate = engine.solve(instance, start, run)
            seconds += time.perf_counter() - began
            if candidate.status == "diverging" and not feasibility_checked:
                feasibility_checked = True
                refuse_if_infeasible(instance, candidate, run)
            verdict, steps = conclude(instance, candidate, run, refine=refine and engine.refinable)
            attempt = Attempt(
                engine, candidate, run.iterations - iterations_before, seconds, verdict, steps
            )
            resume = engine.resumable and (best is None or _advances(verdict, best.verdict))
            if best is None or verdict.beats(best.verdict):
                best = attempt
            run.report(best.verdict.certificate.relative_gap)
            refuse_if_not_attained(instance, verdict, run)
            if best.verdict.certificate.proves(run.tol):
                return best
            if math.isinf(best.verdict.doubt) and not feasibility_checked:
                feasibility_checked = True
                refuse_if_infeasible(instance, candidate, run)
            if run.exhausted():
                return best
            start = Candidate.judged(verdict if resume else best.verdict)
            if not resume:
                break
    assert best is not None
    return best


def _advances(verdict: Judgement, best: Judgement) -> bool:
    gain = verdict.certificate.dual - best.certificate.dual
    noise = verdict.certificate.rounding_error + 1e-9 * abs(verdict.certificate.dual)
    return verdict.doubt < best.doubt / 2 or gain > noise


def _as_it_is(instance: Instance, candidate: Candidate, run: Run) -> Judgement:
    if candidate.multipliers is None or not candidate.complementary:
        return recover(instance, candidate, run)
    careful = run.seconds_left > 0
    return judge(instance, candidate.classifier, candidate.multipliers, run.tol, careful=careful)


def conclude(
    instance: Instance, candidate: Candidate, run: Run, *, refine: bool
) -> tuple[Judgement, int]:
    """Extract, refine and judge a candidate. Returns the verdict and the refinement's steps."""
    # A solver that found no point leaves nothing to refine: that would be replacing it.
    failed = candidate.variables is not None and candidate.complementary
    if not refine or failed or run.stopped_by or not instance.certifiable:
        return _as_it_is(instance, candidate, run), 0
    if not instance.standard:
        aside = run.aside()
        if not candidate.settled:
            candidate = general_newton.solve(instance, candidate, aside)
        return _as_it_is(instance, candidate, run), aside.iterations
    verdict = None
    multipliers = candidate.multipliers
    if instance.linear and multipliers is not None and active_set.is_cheap(instance, multipliers):
        candidate = replace(candidate, settled=False)  # The last digits are worth a millisecond.
    if candidate.settled or not candidate.complementary:
        verdict = _as_it_is(instance, candidate, run)
        if candidate.settled and (verdict.certificate.proves(run.tol) or not instance.linear):
            return verdict, 0

    aside = run.aside()
    start = candidate if verdict is None else Candidate.judged(verdict)
    for _ in range(3):
        refined = as_hinge(
            instance, start, lambda hinge, begin: active_set.refine(hinge, begin, aside)
        )
        if refined is None:
            break
        second = _as_it_is(instance, refined, run)
        improved = verdict is None or second.doubt < verdict.doubt / 2
        if second.certificate.proves(run.tol):
            return second, aside.iterations
        verdict = second if second.beats(verdict) else verdict
        if instance.linear or not improved or run.out_of_time():
            break
        start = Candidate.judged(second)
    if candidate.complementary and not candidate.settled and (verdict is None or instance.linear):
        first = _as_it_is(instance, candidate, run)
        verdict = first if first.beats(verdict) else verdict
    assert verdict is not None
    return verdict, aside.iterations
