"""Crammer–Singer by dual coordinate descent, and the projection on a simplex that it is made of.

Problem
    The dual of crammer_singer.py. This is the engine for large, sparse data, whose Newton systems
    are too large to factorise. On other data it gives Newton's method a start.

Symbols
    Those of crammer_singer.py. ρ weighs the penalty −½ρ‖Σαᵢ‖², which with −b·Σαᵢ enforces Σαᵢ = 0.
    It is 0 with no intercept. A row's *error* is how far its largest violation exceeds the least
    one of a class with p > 0. At the optimum every error is 0.

Steps
    1. Sweep over the rows in random order. With the others fixed, the best pᵢ is pᵢ⁺ for
       σᵢ = 1/(cᵢ(‖xᵢ‖² + ρ)). Any σᵢ below twice that raises the dual, and a long step converges
       sooner (*over-relaxation*). Add Δαᵢxᵢᵀ to W, and ρΔαᵢ to b.
    2. Add ρΣαᵢ to b.
    3. Skip from now on a row's classes whose violations are far too small for them to get any of
       p, and a row with only one class left (*shrinking*). Once the errors of the rest have
       fallen enough, take everything back. Go to 1, until a *round* of sweeps is done.
    4. Carry on beyond the round's end, by a share of its move (*momentum*). Rows that are nearly
       copies pass their multipliers to each other slowly, and always the same way. If the moves
       shrink by the factor k from round to round, the share is k², which is Nesterov's for that
       rate. It is 0 if the sweeps went against the last round's momentum.
    5. Make W afresh from the multipliers, since rounding builds up. Go to 1.

Stopping rule
    Stop when the estimated relative gap is well below the tolerance. Give up if the largest error
    stops halving.

Source
    That of engines/coordinate.py, which treats two classes.

Differs
    A simplex takes the place of the interval [0, cᵢ], and momentum that of conjugate gradients.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from convexsvm.engines.base import OuterLoop, Run
from convexsvm.multiclass.certificate import within_rows
from convexsvm.multiclass.problem import CrammerSingerForm
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    flat_rows,
    is_dense,
    row_maxima,
    squared_row_norms,
    stored_entries,
)
from convexsvm.numerics.jit import compiled, vectorised

LEAST_COST = 1e-200
"""The engines divide by no smaller cost, so that σᵢ cannot overflow."""

COST_HEADROOM = 4.0
"""A cost above this many times the multipliers acts as a hard margin."""

# Tuning: when both engines stop.
_SPARE = 1e-3  # The gap that is aimed for, over the tolerance. It sets the support vectors apart.
_ROUNDING_GAP = 1e-15

# Tuning: the sweeps.
_RELAXATION = 1.7
_RHO = 0.01  # Over a typical ‖x‖².
_RECHECK = 0.03  # The factor by which errors fall before everything is taken back.
_SWEEPS = 10  # The work of a round, in sweeps that skip nothing,
_LEAST_WORK = 200_000  # and in multiplications, since a round also spends time in Python.
_MOST_WORK = 10**8  # Multiplications in one compiled call, so that Ctrl-C gets through.
_PATIENCE = 50  # Rounds in which the error fails to halve.

_MULTIPLIER = np.uint64(6364136223846793005)  # Knuth's, for a linear congruential generator.


class Estimate(NamedTuple):
    """Where an engine has got to, and its `relative_gap` there."""

    theta: Floats
    residuals: Floats
    gap: float


def solve(
    form: CrammerSingerForm, theta: Floats, residuals: Floats, run: Run, patience: int = _PATIENCE
) -> Estimate:
    """Ascend from these residuals and Θ's b, until `patience` rounds fail to halve the error."""
    ascent = _Ascent(form, theta, residuals)
    gap = ascent.renew()
    rounds = OuterLoop(run, patience, far=math.inf)
    rounds.record(1.0)  # The error at Θ = 0.
    for _ in rounds:
        if gap <= target_gap(run.tol) or run.exhausted():
            break
        ascent.sweep(run)  # Steps 1 to 3.
        if run.out_of_time():  # With many classes, the next steps take several sweeps' time.
            break
        ascent.carry_on()  # Step 4.
        gap = ascent.renew()  # Step 5.
        run.report(min(gap, 1.0))
        rounds.record(ascent.error)
    return Estimate(ascent.theta, ascent.residuals, gap)


class _Ascent:
    """A dual point, and the steps of a round.

    Attributes:
        theta: The Θ that goes with `residuals`.
        error: The largest that the last sweep of everything met.
    """

    def __init__(self, form: CrammerSingerForm, theta: Floats, residuals: Floats) -> None:
        self._form = form
        costs = np.maximum(form.costs, LEAST_COST)
        squares = squared_row_norms(form.X)
        typical = float(squares.mean()) or 1.0
        self._rho = _RHO * typical if form.intercept else 0.0
        sigmas = _RELAXATION / (costs * np.maximum(squares + self._rho, EPS * typical))
        self._data = *flat_rows(form.X), form.labels, costs, sigmas
        work = stored_entries(form.X) * theta.shape[1] + 1  # Of one sweep.
        self._sweeps = max(_SWEEPS, min(_LEAST_WORK // work, 3 * _SWEEPS))
        self._most_at_once = 1 + _MOST_WORK // work
        # A dense row reads all of one class's weights, and a sparse one a few of every class's.
        self.theta = np.array(theta, order="F" if is_dense(form.X) else "C")
        self.residuals = residuals.copy()
        self._last_end = self._start = residuals
        self._last_length = math.inf
        self.error = math.inf

    def sweep(self, run: Run) -> None:
        """Do a round's sweeps, or fewer if the errors are small enough."""
        sweeps, size, wanted = self._sweeps, self.residuals.size, target_gap(run.tol) / 4
        while sweeps > 0 and not run.exhausted():
            count = min(sweeps, self._most_at_once, run.iterations_left)
            point = self.residuals, self.theta.T, self._rho, self.error
            self.error, visits = _sweeps(*self._data, *point, wanted, count * size, run.iterations)
            run.iterations += min(math.ceil(visits / size), count)
            sweeps = sweeps - count if self.error > wanted else 0

    def carry_on(self) -> None:
        """Step 4. A round's move is from the end of the last round's sweeps to that of its own."""
        end, move = self.residuals, self.residuals - self._last_end
        length = float(np.linalg.norm(move))
        same_way = np.vdot(end - self._start, move) > 0
        share = min(length / self._last_length, 1.0) ** 2 if same_way else 0.0
        self._start = within_rows(self._form.targets, end + share * move)
        self._last_end, self._last_length = end, length or math.inf
        self.residuals = self._start.copy()

    def renew(self) -> float:
        """Step 5. Returns the relative gap."""
        form, theta, residuals = self._form, self.theta, self.residuals
        if not residuals.any():  # The dual objective is 0.
            theta[:-1] = 0.0
            return 1.0
        for group in form.class_groups():
            theta[:-1, group] = form.row_sum(residuals[:, group])[:-1] / (2 * form.lam)
        return relative_gap(form, theta, residuals, implied=True)


def target_gap(tol: float) -> float:
    """The `relative_gap` at which an engine has nothing more to do."""
    return max(_SPARE * tol, _ROUNDING_GAP)


def relative_gap(
    form: CrammerSingerForm, theta: Floats, residuals: Floats, *, implied: bool = False
) -> float:
    """An estimate of the certificate's gap, once `clear_margins` has had its turn.

    A cost far above every multiplier would magnify errors that it removes, so it is lowered.
    The imbalance stands in for the price of removing it. `implied` says that W is the one that the
    residuals imply, so that the penalty's term is 0.
    """
    v = form.violations(form.scores(theta))
    losses = row_maxima(v)
    shortfalls = np.maximum((losses - form.resolution(theta))[:, None] - v, 0.0)
    largest = float((form.shares * row_maxima(residuals)).max()) or math.inf
    kept = np.minimum(COST_HEADROOM * largest / form.shares, 1.0)
    p = kept[:, None] * form.targets - residuals
    gap = (form.shares @ (p * shortfalls)).sum()
    if form.intercept:
        gap += np.abs(form.shares @ residuals).sum()
    if not implied:
        gap += form.penalty(theta - form.row_sum(residuals) / (2 * form.lam))
    return float(gap / (form.shares @ (kept * losses) + form.penalty(theta)))


@compiled
def project(
    scores: Floats, labels: Indices, centre: Floats, sigmas: Floats, residuals: Floats, h: Floats
) -> Indices:
    """Write each row's q − p⁺ into `residuals`, and return the rows with Jᵢ ≠ 0.

    Their curvatures go into the first rows of `h`.
    """
    rows = np.empty(len(scores), np.intp)
    held = 0
    for i in range(len(scores)):
        classes, row = scores.shape[1], scores[i]
        if _project_row(row, classes, labels[i], centre[i], sigmas[i], residuals[i], h[held]) > 1:
            rows[held] = i
            held += 1
    return rows[:held]


@compiled
def _project_row(
    scores: Floats, classes: int, label: int, centre: Floats, sigma: float, u: Floats, free: Floats
) -> int:
    """Write one row's q − p⁺ into `u` and its curvatures into `free`, and count the free classes.

    With u = r + σᵢ·(max v − v), the projection is min(q, u + τ) for the τ that makes its sum 0. A
    class is *free* while it is below q. Begin with the least τ for which no p exceeds 1. Fix the
    classes that reach q, solve for τ with the rest, and repeat. τ only rises, so they stay fixed.
    """
    loss, tau = 0.0, -math.inf
    for j in range(classes):
        u[j] = (scores[j] - scores[label]) + (j != label)
        loss = max(loss, u[j])
    for j in range(classes):
        u[j] = centre[j] + sigma * (loss - u[j])
        free[j] = sigma
        tau = max(tau, -u[j] - (j != label))
    count, before = classes, 0
    while True:
        total = 0.0
        for j in range(classes):
            if free[j] and u[j] + tau >= (j == label) and count > 1:
                u[j], free[j] = j == label, 0.0
                count -= 1
            total += u[j]
        tau = -total / count
        if count in (1, before):
            break
        before = count
    for j in range(classes):
        if free[j]:  # A lone free class has all of p, with no rounding.
            u[j] = u[j] + tau if count > 1 else (j == label) - 1.0
    return count


@vectorised
def _sweeps(
    values: Floats,
    columns: Any,
    starts: Any,
    labels: Indices,
    costs: Floats,
    sigmas: Floats,
    residuals: Floats,
    weights: Floats,
    rho: float,
    clearance: float,
    wanted: float,
    most_visits: int,
    seed: int,
) -> tuple[float, int]:
    """Steps 1 to 3, which update the residuals and `weights`, Θᵀ. X is given as `flat_rows`.

    A class is skipped if its violation is over `clearance` below the least that has p > 0. The
    sweeps end when no error exceeds `wanted`, or after about `most_visits` scores. Returns the
    largest error that the last sweep of everything met, and how many scores were computed.
    """
    n, classes = residuals.shape
    scores, centre = np.empty(classes), np.empty(classes)
    best, unused = np.empty(classes), np.empty(classes)
    imbalance = np.zeros(classes)  # Σαᵢ.
    total_cost = 0.0
    for i in range(n):
        total_cost += costs[i]
        for j in range(classes):
            imbalance[j] += costs[i] * residuals[i, j]
    # The rows that are not skipped, and the classes of each, with its label first.
    order, counts = np.empty(n, np.intp), np.empty(n, np.intp)
    rivals = np.empty((n, classes), np.uint32)
    state = np.uint64(seed)
    length = visits = 0
    overall = math.inf
    while visits < most_visits and overall > wanted:
        complete = length == 0
        if complete:  # Take everything back.
            length = n
            for i in range(n):
                order[i], counts[i] = i, classes
                for j in range(classes):
                    rivals[i, j] = j
                rivals[i, 0], rivals[i, labels[i]] = labels[i], 0
        for last in range(length - 1, 0, -1):  # Fisher and Yates's shuffle.
            state = state * _MULTIPLIER + np.uint64(1)
            other = ((state >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32)
            order[last], order[other] = order[other], order[last]
        kept, worst = 0, 0.0
        for position in range(length):
            i = order[position]
            first, stop = np.uint64(starts[i]), np.uint64(starts[i + 1])
            visits += counts[i]

            # The row's scores, its largest violation, and the least of a class with p > 0.
            least, largest = math.inf, -math.inf
            for place in range(counts[i]):
                j = rivals[i, place]
                score = weights[j, -1]
                for k in range(first, stop):
                    column = k - first if columns is None else np.uint64(columns[k])
                    score += values[k] * weights[j, column]
                scores[place] = score
                largest = max(largest, score + (place > 0))
                if residuals[i, j] < (place == 0):
                    least = min(least, score + (place > 0))
            worst = max(worst, largest - least)

            # Step 3: keep the label and the classes that are near, and the row if two contend.
            count = contending = 0
            for place in range(counts[i]):
                j = rivals[i, place]
                near = scores[place] + (place > 0) >= least - clearance
                contending += near
                if near or place == 0:
                    rivals[i, count] = j
                    scores[count], centre[count] = scores[place], residuals[i, j]
                    count += 1
            counts[i] = count
            order[kept] = i
            kept += contending > 1
            if largest == least:
                continue

            # Step 1: the row's best p, and the change that it makes to Θ.
            _project_row(scores, count, 0, centre, sigmas[i], best, unused)
            for place in range(count):
                j = rivals[i, place]
                change = costs[i] * (best[place] - centre[place])
                if change:
                    residuals[i, j] = best[place]
                    imbalance[j] += change
                    weights[j, -1] += rho * change
                    for k in range(first, stop):
                        column = k - first if columns is None else np.uint64(columns[k])
                        weights[j, column] += change * values[k]
        unbalanced = 0.0
        for j in range(classes):  # Step 2.
            weights[j, -1] += rho * imbalance[j]
            unbalanced = max(unbalanced, abs(imbalance[j]))
        drift = rho * unbalanced
        clearance = max(worst, drift)
        if complete:
            overall = max(clearance, unbalanced / total_cost if rho else 0.0)
        # Step 3. If b moves more than the rest have left to go, the skipped rows may be needed.
        length = kept if worst > max(_RECHECK * overall, wanted, drift) else 0
    return overall, visits
