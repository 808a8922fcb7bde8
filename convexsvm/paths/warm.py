"""One solve of a path. It never warns, since the path speaks for all of its solves at once."""

from __future__ import annotations

import time

from convexsvm.driver import build_solution
from convexsvm.engines import selection
from convexsvm.engines.base import Run
from convexsvm.model.problems import SoftSVM, instance_of
from convexsvm.numerics.threads import using_threads
from convexsvm.search import search
from convexsvm.solution import Solution
from convexsvm.warm_start import starting_point


def solve_after(problem: SoftSVM, previous: Solution | None, limits: Run) -> Solution:
    """Solve a problem, from the solution at another strength if its engine can use one."""
    began, instance, run = time.perf_counter(), instance_of(problem), limits.aside()
    with using_threads():
        engines = selection.plan(instance, None, None, run)
        warm = previous is not None and engines[0].form is None
        start = starting_point(instance, previous, engines[0]) if warm else None
        attempt = search(instance, engines, start, run, refine=True)
        return build_solution(problem, attempt, run, began)


def reached(solution: Solution) -> bool:
    """Whether a solve ended as well as its problem allows."""
    return solution.status in ("optimal", "uncertified")
