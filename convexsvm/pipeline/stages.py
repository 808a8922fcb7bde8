"""The pipeline: problem → engine → refine → certify → solution.

Engines propose, and the certificate decides. Two helpers keep the exceptions out of the way.
`Schedule` knows which engine runs next and from where, and keeps the best attempt so far.
`NoSolutionCheck` raises if the problem turns out to have no solution. A polynomial kernel may
also be posed in its explicit features: see representations.py.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from convexsvm.engines import selection
from convexsvm.engines.base import Candidate, Run
from convexsvm.no_solution.check import NoSolutionCheck, naming
from convexsvm.pipeline import small
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.representations import best_representation
from convexsvm.pipeline.schedule import Schedule
from convexsvm.pipeline.warm_start import WarmStart, on_same_rows, with_known_sums
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem, instance_of
from convexsvm.refine.polish import from_rows, unpolished
from convexsvm.refine.refinement import refine_and_certify
from convexsvm.solution.build import Attempt, build_solution
from convexsvm.solution.result import Solution


def run_pipeline(
    problem: Problem, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Solution, Attempt]:
    """The solution of a problem in memory, and the engine's attempt that it was made from."""
    instance = instance_of(problem)  # 1. Problem.
    best = small.solve_alone(instance, warm_start, run) if small.takes(instance, options) else None
    posed = instance
    if not isinstance(best, Attempt):
        with naming(problem):
            posed, best = _by_engines(instance, options, best or warm_start, run)
    if options.from_rows:
        best = replace(best, verdict=from_rows(posed, best.verdict, run.tol))
    return build_solution(problem, posed, best, run), best  # 5. Solution.


def _by_engines(
    instance: Form, options: Options, warm_start: WarmStart, run: Run
) -> tuple[Form, Attempt]:
    """The best attempt of the engines, and the way of posing the instance that it is about."""
    _gram = instance.gram()  # While this lives, every step gets the same one.
    instance = with_known_sums(instance, warm_start, run.tol)
    if instance.defects.conditional and isinstance(warm_start, Solution):
        warm_start = on_same_rows(instance, warm_start)  # The shifted kernel's rows have no width.
    solve = partial(best_attempt, warm_start=warm_start, original=instance)
    return best_representation(solve, instance, options, run)  # Nearly always one call.


def unstarted_solution(problem: Problem, options: Options) -> Solution:
    """w = 0 with its bounds, for a problem of a series whose time ran out before its turn."""
    instance = instance_of(problem)
    run = replace(options.new_run(), stopped_by="time_limit")
    engine = selection.plan(instance, options.form, options.solver, run)[0]
    nothing = Candidate.nothing(instance, "not started")
    assert nothing.multipliers is not None
    verdict = unpolished(instance, nothing.classifier, nothing.multipliers)
    return build_solution(problem, instance, Attempt(engine, nothing, 0, 0.0, verdict, 0), run)


def best_attempt(
    instance: Form,
    options: Options,
    warm_start: WarmStart,
    run: Run,
    original: Form | None = None,
) -> Attempt:
    """Run engines until an answer is certified, a limit is reached or no engine is left.

    `original` is the kernel problem, if `instance` is its explicit form. A witness needs that one.
    """
    schedule = Schedule(instance, options, warm_start, run)
    no_solution = NoSolutionCheck(original or instance, run)
    no_solution.before_any_engine()
    for engine, start in schedule:
        with schedule.handing_over_on_failure():
            with schedule.stopwatch():
                candidate = engine.solve(instance, start, run)  # 2. Engine.
            no_solution.after_engine(candidate)
            refine = engine.refinable and options.refine is not False
            verdict, steps = refine_and_certify(instance, candidate, run, refine=refine)  # 3, 4.
            schedule.record(candidate, verdict, steps)
            no_solution.after_certificate(candidate, verdict, schedule.best.verdict)
        if schedule.best.verdict.certificate.proves(run.tol) or run.exhausted():
            break
    return schedule.best
