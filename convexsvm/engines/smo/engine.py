"""The SMO engine, which is for kernels and for very wide linear data: its stages, in order.

steps.py has the problem, the symbols and SMO itself. The engine takes any standard form
(standard_form.py): y·α is then Σyᵢtᵢαᵢ, and a squared hinge adds its ridge to the diagonal of K.
Tolerances are in units of a typical margin, which is measured if it is not 1.

Steps
    1. Merge the copies of each row into one variable (dual.py).
    2. Solve roughly by SMO, in float32 where that is safe (steps.py). This shows which rows are
       near the margin.
    3. Solve for those rows in float64: by pair steps while they converge quickly, and then by
       pivoting (finish.py).
    4. If steps 2 and 3 are slow and K proves to have a low rank, solve on a factor of K instead
       (low_rank.py), and take step 3 from there.

    A problem of very few rows skips step 2. Where K is nearly diagonal, step 2 starts from the
    optimum for its diagonal. A ν-regression is first tried with ε = 0 (`_with_no_tube`). The
    active-set engine is steps 1 and 3, with no pair steps. As a rule, a problem of up to a few
    thousand rows comes here only if members.py has not solved it.

Stopping rule
    Step 2 ends at a violation of about 0.03, and step 3 when only rounding is left, or when it
    stops gaining. If the certificate then finds that step 3 missed a row, the pipeline resumes the
    engine. A ν problem also ends once w has *vanished*, so that it has no margin to find.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.engines.base import Candidate, Engine, Run, hinge_or_its_square
from convexsvm.engines.smo.block_pivots import is_nearly_diagonal
from convexsvm.engines.smo.dual import KernelDual, MergedRows
from convexsvm.engines.smo.finish import Finish, capacity, rounding_of, solve_roughly
from convexsvm.engines.smo.low_rank import RankWatch, solve_on_factor
from convexsvm.engines.standard_form import StandardForm, in_standard_form
from convexsvm.numerics.arrays import Floats, Indices, lowest
from convexsvm.problem.form import Unpenalised

# Tuning: the certificate checks whatever comes of these.
_ROUGH_TOLERANCE = 0.03  # The violation at which step 2 ends.
_FEWEST_ROWS = 256  # For step 3. So few cost nothing, and may save the engine from being resumed.
_ONLY_ROUNDING = 1e-6  # A judged start with a smaller violation is nearer than step 4 would get.
_BISECTIONS = 60  # For the start from a diagonal K.
_UNSPENT = 1e-9  # A ν-regression that does not need this share of its total may have ε = 0.

_ROUGH = "rough"  # The status of a point that is only a start for step 2.


def solve(
    form: StandardForm, start: Candidate | None, run: Run, *, steps: bool = True
) -> Candidate:
    """Propose a solution by the steps above. With no pair `steps`, it is the active-set engine."""
    watch = RankWatch(form, run) if steps else None
    if watch and _may_have_no_tube(form, start):
        start = _with_no_tube(form, start, run, watch)
        if start.status != _ROUGH:
            return start
    stages = _Stages(form, start, run, watch)  # Step 1.
    stages.rough_pass()  # Step 2.
    return stages.finish() or stages.on_factor()  # Steps 3 and 4.


class _Stages:
    """The steps of one solve.

    A gradient is computed from that of a *known* point, by one product with the α that differ. That
    point is α = 0, or a start whose margins the certificate has *measured*. A gradient in float32
    serves only step 2, so step 3 computes its own from `_known`.

    Args:
        watch: It counts the work, and finds the factor for step 4. None rules out pair steps.
        most_total: The solve ends if Σ|α| exceeds it.
    """

    def __init__(
        self,
        form: StandardForm,
        start: Candidate | None,
        run: Run,
        watch: RankWatch | None,
        most_total: float = math.inf,
    ) -> None:
        self._merged, self._gram, self._run = MergedRows(form), form.gram(), run
        self._watch, self._most_total = watch, most_total
        dual, measured = self._merged.start(start)
        self._all, self._large = np.arange(len(dual)), len(dual) > min(_FEWEST_ROWS, capacity(run))
        is_cold = self._large and watch and (start is None or start.status == _ROUGH)
        self._start_gram = self._gram.rough() if is_cold else self._gram
        if is_cold and dual.equalities.grouped and is_nearly_diagonal(dual, self._gram):
            start = self._merged.candidate(_as_if_diagonal(dual), dual.equalities.u, _ROUGH)
            dual = self._merged.start(start)[0]
        known = measured or dual.at_zero()
        self._dual = dual = dual.part_with_gradient(self._all, self._start_gram, known)
        self._known = dual.take(self._all) if self._start_gram is self._gram else known
        self._measured = measured is not None
        if watch and measured and dual.survey().violation < _ONLY_ROUNDING * dual.typical_score():
            watch.ended()

    def rough_pass(self) -> None:
        """Step 2, unless it is not needed."""
        dual, watch, run = self._dual, self._watch, self._run
        if not (self._large and watch) or watch.found:
            return
        survey = dual.survey()
        vanished = self._start_gram is self._gram and self._has_vanished(dual)  # It needs float64.
        if not vanished and survey.violation > _ROUGH_TOLERANCE * dual.unit(survey):
            gram = self._start_gram.rough()
            solve_roughly(dual, gram, run, watch, _ROUGH_TOLERANCE, self._most_total)
            self._measured = False

    def finish(self) -> Candidate | None:
        """Step 3. Returns None if step 4 should take over."""
        dual, watch = self._dual, self._watch
        if self._run.exhausted() or np.abs(dual.alpha).sum() > self._most_total:
            return self.candidate("stopped")
        if watch and watch.found:
            return None
        found = self._finish_on(_near_margin(dual) if self._large else self._all)
        gives_way = watch and watch.found and found.status == "stopped"
        return None if gives_way and not self._run.exhausted() else found

    def on_factor(self) -> Candidate:
        """Step 4."""
        dual, watch = self._dual, self._watch
        assert watch is not None
        u, vanished = solve_on_factor(dual, watch, self._run)
        found = self._merged.candidate(dual, u, "vanished" if vanished else "stopped")
        if vanished or self._run.exhausted():
            return found
        # With ε = 0 an α of 0 counts as free, but step 3 needs few of those.
        ranks = np.where(dual.free & (dual.alpha != 0), -1.0, np.abs(dual.survey().excess))
        near = lowest(ranks, int(np.count_nonzero(ranks < 0)) + 2 * _FEWEST_ROWS)
        self._dual = dual = self._merged.start(found)[0]  # That restores the equalities.
        self._known, self._measured = dual.at_zero(), False
        watch.ended()
        return self._finish_on(near)

    def candidate(self, status: str) -> Candidate:
        """The present point. At α = 0 the model is 0 too."""
        dual = self._dual
        return self._merged.candidate(dual, dual.survey().u * dual.alpha.any(), status)

    def _finish_on(self, near: Indices) -> Candidate:
        """Step 3 on these variables, with the others held."""

        def is_futile(part: KernelDual) -> bool:
            return self._has_vanished(part) or np.abs(part.alpha).sum() > self._most_total

        dual, gram = self._dual, self._gram
        part = dual.part_with_gradient(near, gram, self._known)
        noise = rounding_of(dual, self._measured)
        status = Finish(gram, part, self._run, noise, self._watch).solve(is_futile)
        dual.alpha[near] = part.alpha
        status = "vanished" if self._has_vanished(part) else status
        return self._merged.candidate(dual, part.survey().u, status)

    def _has_vanished(self, part: KernelDual) -> bool:
        """In a ν problem ‖w‖² = −α·g, so the part can tell if it has every α that is not 0."""
        dual, square = self._dual, -float(part.alpha @ part.gradient)
        if self._watch is None or not part.has_vanished(part.alpha, square):
            return False
        return bool(np.isin(dual.rows[dual.alpha != 0], part.rows).all())


def _near_margin(dual: KernelDual) -> Indices:
    """The free rows, and those that are nearest to needing to move."""
    survey = dual.survey()
    ranks = np.where(dual.free, -np.inf, survey.clearances)
    within_reach = int(np.count_nonzero(ranks <= 2 * survey.violation))
    return lowest(ranks, max(within_reach, _FEWEST_ROWS))


def _as_if_diagonal(dual: KernelDual) -> KernelDual:
    """The dual at what would be its optimum if K were diagonal, with each group's Σα kept.

    Each α is then (y·t − threshold)/Kᵢᵢ, clipped to its bounds. Bisection finds the thresholds.
    """
    targets, group = dual.at_zero().gradient, dual.equalities.group[dual.rows]
    diagonal = dual.form.points.diagonal.take(dual.rows, mode="clip") + dual.ridge + 1e-300
    stride = float(np.abs(targets).max() + np.abs(dual.alpha).sum() * diagonal.max())
    thresholds = np.zeros(group.max() + 1)
    for _ in range(_BISECTIONS):
        alpha = np.clip((targets - thresholds[group]) / diagonal, dual.lower, dual.upper)
        thresholds += stride * np.sign(np.bincount(group, alpha - dual.alpha))
        stride /= 2
    return replace(dual, alpha=alpha)


def _netted(form: StandardForm, alpha: Floats) -> Floats:
    """A regression's multipliers, less what cancels between the two terms of each row."""
    return np.asarray(np.maximum(form.y * np.tile(alpha.reshape(2, -1).sum(axis=0), 2), 0.0))


def _may_have_no_tube(form: StandardForm, point: Candidate | None) -> bool:
    """Whether this is a ν-regression, and the point, if there is one, suggests that ε = 0."""
    has_tube = form.n_pairs and form.n == form.n_terms and form.q[0] and len(form.q) == 2
    if not has_tube or form.ridge is not None:
        return False
    if point is None or point.multipliers is None:
        return True
    return bool(_netted(form, form.y * point.multipliers).sum() < (1 - _UNSPENT) * form.q[0])


def _with_no_tube(
    form: StandardForm, point: Candidate | None, run: Run, watch: RankWatch
) -> Candidate:
    """A ν-regression's optimum if it has ε = 0, and otherwise a rough start.

    Its multipliers must add up to q. What the fit does not need is put on both terms of some rows,
    where it cancels. Which rows is arbitrary, so the dual is singular, and twice the size it needs.

    1. Drop the level, which is ε. That leaves a regression in which each row is one variable.
    2. Solve that. As soon as its Σ|α| comes to more than q, the tube has a width after all.
    3. Put the rest of q on both terms of the first rows that have room.
    """
    only_b = Unpenalised(form.F[:, 1:].copy(), form.q[1:])
    flat, start = replace(form, unpenalised=only_b, combined=None), None  # Step 1.
    if point is not None and point.multipliers is not None:
        model, margins = point.classifier, point.margins
        margins = margins and replace(margins, values=margins.values - model.extra[0])
        measured = margins is not None and not form.linear  # They go with the model's coefficients.
        a = _netted(form, model.coefficients if measured else form.y * point.multipliers)
        start = Candidate(flat.classifier(a, model.u[1:]), a, point.status, margins=margins)

    stages = _Stages(flat, start, run, watch, most_total=float(form.q[0]))  # Step 2.
    stages.rough_pass()
    # If K has a factor, the caller solves on that, where a singular dual does no harm.
    found = stages.finish() or stages.candidate(_ROUGH)
    assert found.multipliers is not None
    a, model = found.multipliers, found.classifier.with_u(np.append(0.0, found.classifier.u))
    unspent = (form.q[0] - math.fsum(a)) / 2
    if unspent < 0:  # The tube has a width, so this is only a start, whose total must be q.
        for side in a.reshape(2, -1):  # Each sign gives up its smallest multipliers.
            order = np.argsort(side)
            side[order] = np.clip(np.cumsum(side[order]) + unspent, 0.0, side[order])
        return Candidate(model, a, _ROUGH)

    room = (form.costs - a).reshape(2, -1).min(axis=0)  # Step 3.
    a = a + np.tile(np.clip(unspent - (np.cumsum(room) - room), 0.0, room), 2)
    return replace(found, classifier=model, multipliers=np.minimum(a, form.costs))


ENGINE = Engine("smo", partial(in_standard_form, solve), hinge_or_its_square, resumable=True)
