"""The solution at any strength of an exact path, from the roles that its rows have there."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.engines.base import Candidate
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.threads import using_threads
from convexsvm.paths.homotopy import FREE, FULL, ZERO
from convexsvm.paths.result import warn_unless_reached
from convexsvm.paths.trace import Trace
from convexsvm.pipeline.options import Options
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.objective.losses import Hinge
from convexsvm.problem.svm import Penalised, SoftSVM, form_of, refuse_conditional_kernel, restated
from convexsvm.solution.result import Solution


def refuse_unless_piecewise_linear(problem: Penalised) -> None:
    """Refuse a problem other than the plain hinge, whose multipliers are piecewise linear in C."""
    form = form_of(problem)
    refuse_conditional_kernel(form, "exact=True")
    if not form.is_l2_hinge or type(form.loss) is not Hinge or form.constraints is not None:
        raise InputError(
            'exact=True takes only the hinge loss with the "l2" penalty and no constraints. '
            "Use a grid, with exact=False."
        )


class Pieces:
    """The roles on every piece of a path, as one list of changes."""

    def __init__(self, trace: Trace) -> None:
        self._rows = trace.rows
        self._starts = trace.starts
        self._ends = np.cumsum([0, *(len(rows) for rows, _ in trace.changes)])
        self._changed = np.concatenate([np.zeros(0, np.intp), *(rows for rows, _ in trace.changes)])
        self._roles = np.concatenate([[ZERO], *(roles for _, roles in trace.changes)])

    def _shares(self, C: float) -> Floats:
        """Balanced multipliers, over C·s, that hold and free the same rows as the optimum's."""
        count = self._ends[bisect.bisect_right(self._starts, C)]
        latest = np.zeros(len(self._rows.y), np.intp)
        np.maximum.at(latest, self._changed[:count], np.arange(1, count + 1))
        free = self._roles[latest] == FREE
        shares = np.where(self._roles[latest] == FULL, 1.0, 0.0)
        y = self._rows.y
        weights = self._rows.weights
        if free.any():
            shares[free] = 0.5
            imbalance = (y * weights) @ shares / weights[free].sum()
            shares[free] = np.clip(0.5 - y[free] * imbalance, 1e-12, 1 - 1e-12)
        return self._rows.spread(shares)

    def solve(self, problem: SoftSVM, options: Options) -> Solution:
        """Solve at the problem's C. With the roles known, that takes a single KKT system."""
        form = form_of(problem)
        a = self._shares(problem.C) * form.costs
        with using_threads():
            start = Candidate(Classifier.from_alpha(form, form.y * a, 0.0), a)
        return solve_quietly(problem, replace(options, first_engine="active_set"), start)


def solution_at(problem: SoftSVM, solve: Callable[[SoftSVM], Solution], C: float) -> Solution:
    """Solve the problem at this C, and warn if the solution is not certified."""
    return warn_unless_reached(solve(restated(problem, C=C)))
