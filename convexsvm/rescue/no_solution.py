"""When, during a solve, to ask whether the problem has a solution at all.

There are three ways to have none. A problem is *infeasible* if no model meets its hard margin or
the user's constraints. With no penalty, its minimum may be *not attained*: the loss falls for ever
as w grows. And with too small a ν, the optimum is w = 0. Each test can cost as much as the solve,
so it waits for a sign that it is needed.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from convexsvm.certificate.judge import Judgement
from convexsvm.engines.base import Candidate, Run
from convexsvm.errors import (
    InfeasibleConstraintsError,
    NotSeparableError,
    evidence_of,
    with_evidence,
)
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem
from convexsvm.refine.weightless import with_stand_ins
from convexsvm.rescue.attainment import refuse_if_not_attained
from convexsvm.rescue.infeasibility import refuse_if_infeasible, refuse_if_ray_proves
from convexsvm.rescue.separability import refuse_conflicting_copies
from convexsvm.rescue.small_nu import refuse_if_too_small

_VANISHED = 1e-12  # Tuning: ‖w‖² beside the most that it can be, for ν to be tested at once.


class NoSolutionCheck:
    """Each method returns nothing, or raises the error that says why there is no solution."""

    def __init__(self, instance: Form, run: Run) -> None:
        self._instance = with_stand_ins(instance)
        self._run = run
        self._feasibility_tested = self._nu_tested = self._has_bounds = False
        self._least_objective = math.inf

    def before_any_engine(self) -> None:
        """Make the tests that need no engine's result."""
        # If the arithmetic breaks down, nothing is proven, and the engines take their turn.
        with np.errstate(all="ignore"), suppress(ArithmeticError, np.linalg.LinAlgError):
            if self._instance.hard:
                refuse_conflicting_copies(self._instance)
            if self._instance.kernel.separates_distinct_points:
                self._test_nu()
            # For a smooth loss, the engine's result usually settles this for less than the test.
            if not self._instance.smooth:
                refuse_if_not_attained(self._instance, None, self._run)

    def after_engine(self, candidate: Candidate) -> None:
        """Test feasibility if the multipliers grow without bound, before any refinement."""
        if candidate.status == "diverging":
            self._test_feasibility(candidate)
        instance, w = self._instance, candidate.classifier.coefficients
        if instance.linear and w @ w < _VANISHED * instance.margin_unit * instance.q.sum():
            self._test_nu()

    def after_certificate(self, candidate: Candidate, verdict: Judgement) -> None:
        """Test attainment for a smooth loss, and feasibility if no feasible point is known yet."""
        if self._instance.smooth:
            refuse_if_not_attained(self._instance, verdict, self._run)
        self._has_bounds |= math.isfinite(verdict.proven_gap)
        self._least_objective = min(self._least_objective, verdict.certificate.primal)
        if not self._has_bounds:
            self._test_feasibility(candidate)
        if self._least_objective >= 0:  # With w ≠ 0, a ν problem's optimum is negative.
            self._test_nu()

    def _test_nu(self) -> None:
        if not self._nu_tested:
            self._nu_tested = True
            refuse_if_too_small(self._instance, self._run)

    def _test_feasibility(self, candidate: Candidate) -> None:
        """Search for evidence once. After that, only an engine's own ray is worth checking."""
        refuse_if_ray_proves(self._instance, candidate.ray, self._run)
        if not self._feasibility_tested:
            self._feasibility_tested = True
            refuse_if_infeasible(self._instance, candidate, self._run)


@contextmanager
def naming(problem: Problem) -> Iterator[None]:
    """Attach the user's problem to any evidence of infeasibility, for `prove` to write out."""
    try:
        yield
    except (NotSeparableError, InfeasibleConstraintsError) as error:
        evidence = evidence_of(error)
        with_evidence(error, evidence and replace(evidence, problem=problem))
        raise
