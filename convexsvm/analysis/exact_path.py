"""The exact path: following it, certifying it at intervals, and recording its breakpoints.

homotopy.py takes each step, and its rounding errors add up. So now and then the certificate judges
the point that it has reached. A point that fails is solved afresh. The path goes on from that
solution if their margins agree, and otherwise it ends at the last point that passed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from convexsvm.analysis.homotopy import RESOLUTION, ZERO, Homotopy, slope_solver
from convexsvm.certificate.judge import Verdict
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.polish import polish
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import DistinctRows, Floats, Mask
from convexsvm.numerics.parallel import Counter
from convexsvm.pipeline.restating import refine_and_round
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Hinge
from convexsvm.problem.svm import Penalised, SoftSVM, refuse_conditional_kernel, restated

PathStatus = Literal["complete", "inaccurate", "time_limit"]

# Tuning:
_STEPS_BETWEEN_CHECKS = 100  # The certificate checks the path after this many steps,
_GROWTH_BETWEEN_CHECKS = 2.0  # or when C has grown by this factor,
_ALARM = 100.0  # or when the path's own estimate of the gap is this many times the tolerance.

# Correctness:
_LONGEST_STRIDE = 3.0  # The longest step, as a multiple of C.
_FIRST_STRIDE = 100  # Near C = 0, the longest step as a multiple of `trivial_C`.
_ROOM_TO_CHECK = 1e-4  # The shortest step, as a multiple of C, in whose middle to check.
_DRIFT = 1e-6  # A path whose margins are further than this from an exact solve's has gone wrong.
LARGEST_COST = 1e49  # Of C times a weight, on any path. A problem allows ten times as much.
_IDLE_STEPS = 100  # Steps of length 0 in succession are cycling, past so many and 10 for each row.


@dataclass(frozen=True)
class Breakpoint:
    """A strength at which w, as a function of C, changes its slope.

    That happens exactly where the set of rows on the margin changes. A row is on the margin if its
    margin is 1 for every optimal b. A change only in α, or in the ends of b's interval, is no
    breakpoint. Breakpoints within one part in 10¹⁰ count as one, and those between rows that agree
    to about six digits may be misreported.

    Rows are numbered as in the input, in ascending order. Copies of a row move together, and rows
    of weight 0 never appear.

    Attributes:
        lam: λ.
        C: C, which is 1/(2λS).
        entering: The rows that are on the margin just above this C, and not just below it.
        leaving: The rows that are on the margin just below this C, and not just above it.
    """

    lam: float
    C: float
    entering: tuple[int, ...]
    leaving: tuple[int, ...]


class Point(NamedTuple):
    """What a `Path` lists of each solution. w is None if it is not at hand."""

    lam: float
    C: float
    objective: float
    b: float
    n_support: int
    w: Floats | None = None


class Tracer:
    """Steps a `Homotopy` along the path, and certifies it at intervals.

    Attributes:
        breakpoints: Those found so far, by rising C.
        points: The solution's figures at each.
        end: The C up to which the certificate has vouched for the path.
        status, notes: As in `Path`.
    """

    def __init__(self, problem: SoftSVM, trivial_C: float, run: Run, count: Counter) -> None:
        """At `trivial_C` the model has hardly moved from w = 0."""
        self._problem = problem
        self._run = run
        self._count = count
        self._form = form = problem._form
        self._rows = DistinctRows(form.originals, form.y, problem.sample_weight)
        solver = slope_solver(self._form, self._rows, run.memory)
        self._state = Homotopy(self._rows, solver, problem.intercept)
        self._roles = np.full(len(self._rows.y), ZERO, np.int8)
        self._on_margin: Mask | None = None
        self._unchecked_steps = 0
        self._first_stride = _FIRST_STRIDE * trivial_C
        self.breakpoints: list[Breakpoint] = []
        self.points: list[Point] = []
        self.end = 0.0
        self.status: PathStatus = "complete"
        self.notes: tuple[str, ...] = ()

    def follow(self, stop: float) -> None:
        """Go from C = 0 to `stop`, which may be infinite, or as far as can be certified."""
        if self._reaches(stop):
            if self.end == math.inf and not self.breakpoints:
                self.notes = ("There is no breakpoint: w = 0 at every C.",)
            return
        certified = sum(self.end >= point.C for point in self.points)
        del self.breakpoints[certified:], self.points[certified:]
        self.status = "time_limit" if self._run.stopped_by else "inaccurate"
        remedy = (
            "Raise time_limit."
            if self._run.stopped_by
            else f"Beyond it the path could not be certified to {self._run.tol:g} in float64. "
            "Raise tol, scale X, or give a grid that ends sooner."
        )
        self.notes = (f"The breakpoints are known only up to C = {self.end:.6g}. {remedy}",)

    def _reaches(self, stop: float) -> bool:
        """Step along the path, and return whether it reached `stop` or its last piece."""
        state = self._state
        idle = 0
        event = True
        while state.choose_direction(self._run):
            lengths = state.lengths()
            length = float(lengths.min())
            idle = 0 if length > RESOLUTION * state.C else idle + 1
            if not idle and (event or (state.roles != self._roles).any()):
                self._record(length)
            last = math.isinf(length) and not state.slopes.margins.any()
            if last and not (event or self._unchecked_steps):
                self.end = math.inf
                return True
            if stop * (1 + 2 * RESOLUTION) <= state.C:
                return self._check()
            cycling = idle > _IDLE_STEPS + 10 * len(lengths)
            if cycling or state.C * self._rows.weights.max() > LARGEST_COST:
                break
            # A long piece goes in strides, so that a limit of float64 is met where it lies.
            stride = max(_LONGEST_STRIDE * state.C, self._first_stride)
            step = min(length, stride, stop * (1 + 4 * RESOLUTION) - state.C)
            # Well inside a piece, an exact solve has the path's own rows on the margin.
            checking = last or (step > _ROOM_TO_CHECK * state.C and self._check_is_due(step))
            state.advance(step / 2 if checking else step, lengths)
            event = step == length and not checking
            self._unchecked_steps += 1
            if checking and not self._check():
                break
        return False

    def _record(self, length: float) -> None:
        """Note a breakpoint if the piece that starts here has other rows on its margin."""
        state, rows = self._state, self._rows
        before, after = self._on_margin, state.on_margin(length)
        self._roles, self._on_margin = state.roles.copy(), after
        if before is None or (before == after).all():
            return
        lam = 1 / (2 * state.C * float(self._problem.sample_weight.sum()))
        entering, leaving = rows.copies(after & ~before), rows.copies(before & ~after)
        self.breakpoints.append(
            Breakpoint(lam, state.C, tuple(entering.tolist()), tuple(leaving.tolist()))
        )
        b = state.offset
        if self._form.linear and self._form.centre.any():
            b = self._candidate().classifier.intercept(self._form)
        objective = 2 * lam * state.dual_and_gap()[0]
        n_support = len(rows.copies(state.support()))
        self.points.append(Point(lam, state.C, objective, b, n_support, state.w))
        self._count(state.C)

    def _candidate(self) -> Candidate:
        state = self._state
        shares = self._rows.spread(state.a / (state.C * self._rows.weights))
        a = shares * (state.C * self._problem.sample_weight)
        if state.w is not None:
            return Candidate(Classifier(state.w, state.offset), a)
        return Candidate(Classifier.from_alpha(self._form, self._form.y * a, state.offset), a)

    def _check_is_due(self, step: float) -> bool:
        dual, gap = self._state.dual_and_gap()
        return self._unchecked_steps > 0 and (
            self._unchecked_steps >= _STEPS_BETWEEN_CHECKS
            or self._state.C + step > _GROWTH_BETWEEN_CHECKS * self.end
            or gap > _ALARM * self._run.tol * dual
        )

    def _check(self) -> bool:
        """Have the present point certified, or else confirmed and replaced by an exact solve."""
        form = restated(self._problem, C=self._state.C)._form
        run = self._run
        candidate = self._candidate()
        assert candidate.multipliers is not None
        verdict = polish(form, candidate.classifier, candidate.multipliers, run.tol)
        if not verdict.certificate.proves(run.tol):
            verdict, _ = refine_and_round(form, candidate, run)
            if not (verdict.certificate.proves(run.tol) and self._restart(form, verdict)):
                run.out_of_time()
                return False
        self.end = self._state.C
        self._unchecked_steps = 0
        return True

    def _restart(self, form: Form, verdict: Verdict) -> bool:
        """Continue from an exact solve. Return False if its margins contradict the path's."""
        state = self._state
        rows = self._rows
        excess = verdict.margins.values[rows.rows] - 1
        offset = verdict.classifier.offset
        if verdict.offset_range:  # The path follows one end of b's interval, and not its middle.
            shift = math.copysign(verdict.offset_range, state.offset - offset)
            excess = excess + rows.y * shift
            offset = offset + shift
        if (np.abs(excess - state.excess) > _DRIFT * (1 + np.abs(excess))).any():
            return False
        shares = rows.merge(verdict.multipliers) / rows.merge(form.costs)
        state.restart(shares, excess, offset, verdict.classifier.coefficients)
        return True


def refuse_unless_piecewise_linear(problem: Penalised) -> None:
    """Refuse a problem other than the plain hinge, whose multipliers are piecewise linear in C."""
    form = problem._form
    refuse_conditional_kernel(form, "exact=True")
    if not form.is_l2_hinge or type(form.loss) is not Hinge or form.constraints is not None:
        raise InputError(
            'exact=True takes only the hinge loss with the "l2" penalty and no constraints. '
            "Use a grid, with exact=False."
        )
