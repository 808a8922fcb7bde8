"""The duality gap of a model with a score for each class, as bounds that count every rounding.

Problem
    minimise P = Σπᵢ·loss(Wxᵢ + b, qᵢ) + λ‖W‖². The rounding of λ and of the shares πᵢ = sᵢ/S
    changes the weight of a term by a tiny fraction, and so every objective by no more than that.

    A dual point is a p ≥ 0 for each row, whose residuals r = q − p sum to 0 over the classes. With
    an intercept, Σπᵢrᵢ = 0 too, which is the *balance*. It implies the weights
    V = Σπᵢrᵢxᵢᵀ/(2λT), where T is softmax's temperature or else 1, and

        P − D = Σπᵢ·(row i's term) + λ‖W − V‖².

    No term is negative. A `RowTerms` bounds the rows' terms and their losses.

Steps
    1. Bound P.
    2. Show that an exactly feasible point is near the given one. Each row's largest p takes up the
       rounding of the row's sum. If e = Σπᵢrᵢ, a fraction θωᵢ of row i's mass is then shared out in
       proportion to μ + e/θ, where μ = Σπᵢωᵢpᵢ. That makes the balance exact, and no p is negative
       if θ ≥ max|eⱼ|/μⱼ. A row with an extreme score gets a small ωᵢ, since moving it is costly.
    3. Bound the terms at that point. The move changes V linearly.
    4. Add them up and round outward, as for every certificate (certificate/sums.py).

certificate/rounding.py has the error terms and their assumptions.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.gap import Certificate, on_scale, without_bounds
from convexsvm.certificate.gap_terms import linear_penalty_gap
from convexsvm.certificate.sums import Bounded, RowSums, add_up
from convexsvm.multiclass.problem import MulticlassForm
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Matrix,
    flat_rows,
    is_dense,
    slices,
    stored_entries,
)
from convexsvm.numerics.threads import parallel_map

# Tuning.
_WORTH_THREADS = 100_000  # Entries of X.
_PIECES = 4
_ENTRIES_AT_ONCE = 2**15

# Correctness:
_LARGEST_FALL = 0.5  # Softmax needs −log(1 − ρ) ≤ 2ρ, which holds up to this ρ.
_SPLITTER = 2.0**27 + 1  # It cuts a float into halves, whose products do not round.


class DualPoint(NamedTuple):
    """What is known of an exactly feasible point p*. The arrays have shape (n, J).

    Attributes:
        residuals: r, as floats.
        rise: A bound on p* − p, where p = q − r.
        fall: A bound on (p − p*)/p.
        imbalance: ‖e‖₁.
    """

    residuals: Floats
    rise: Floats
    fall: Floats
    imbalance: float


class _Weighted(NamedTuple):
    """Shape (n, J): πᵢrᵢ at p* is high + low, within the error.

    `low` is small, so products with it are plain. The error covers their rounding too.
    """

    high: Floats
    low: Floats
    error: Floats


class RowTerms(Protocol):
    """The loss's part of a certificate, for one model.

    Attributes:
        loss: Σπᵢ·lossᵢ.
        weight_error: A further relative error in each row's weight.
        mobility: ω.
        temperature: T.
    """

    loss: Bounded
    weight_error: float
    mobility: Floats
    temperature: float

    def gap(self, dual: DualPoint) -> Bounded:
        """The rows' terms of the gap, at the exactly feasible point."""


def bounds_from(
    form: MulticlassForm, theta: Floats, residuals: Floats, rows: RowTerms
) -> Certificate:
    """The bounds on the optimum from this Θ and the dual point with these residuals q − p."""
    W = theta[:-1].ravel()
    square = compensated.dot(W, W)
    penalty = Bounded(
        form.lam * square, form.lam * rounding.compensated_error(square, square, len(W))
    )
    of_rows = of_penalty = Bounded(math.inf, 0.0)
    facts = without_bounds(math.inf)
    dual, weighted = _feasible(form, residuals, rows.mobility)
    if math.isfinite(rows.loss.value + penalty.value) and dual.fall.max() <= _LARGEST_FALL:
        of_rows, imbalance = rows.gap(dual), dual.imbalance
        del dual  # Its memory is needed.
        of_penalty, distance = _penalty_gap(form, theta[:-1], weighted, rows.temperature)
        facts = replace(facts, stationarity=distance, dual_infeasibility=imbalance)

    # `add_up` allows for the rounding of the shares in the computed objective. This is the rest.
    error = rows.loss.error + penalty.error
    of_weights = rows.weight_error * (rows.loss.value + penalty.value + error)
    of_weights += rounding.COST_ERROR * error
    loss_error, gap_error = rows.loss.error + of_weights, of_rows.error + 2 * of_weights
    sums = RowSums(rows.loss.value, loss_error, of_rows.value, gap_error, 0.0, 0.0, 0.0, 0.0)
    objective, gap, lower = add_up(sums, penalty, of_penalty, 0.0, Bounded(0.0, 0.0))
    bounds = on_scale(facts, 1.0, objective, gap, lower, of_rows.value)
    return bounds if bounds.dual > 0 else at_labels(bounds)


def at_labels(bounds: Certificate) -> Certificate:
    """The same upper bound with the dual point p = q, whose objective is exactly 0."""
    primal = bounds.primal
    relative_gap = 1.0 if 0 < primal < math.inf else primal
    return replace(bounds, dual=0.0, gap=primal, relative_gap=relative_gap, rounding_error=0.0)


def scores_and_errors(form: MulticlassForm, theta: Floats) -> tuple[Floats, Floats]:
    """Shape (n, J): Wxᵢ + b in compensated arithmetic, and a bound on the error of each."""
    scores = np.tile(theta[-1], (len(form.shares), 1))
    sizes = _add_products(form.X, theta[:-1], scores)
    return scores, rounding.compensated_error(scores, sizes, len(theta))


def _add_products(A: Matrix, B: Floats, sums: Floats) -> Floats:
    """Add A @ B to the sums, each rounded once. Returns the sums of their terms' sizes."""
    values, columns, starts = flat_rows(A)
    B, sizes = np.ascontiguousarray(B), np.abs(sums)
    pieces = _PIECES if stored_entries(A) >= _WORTH_THREADS else 1
    parallel_map(
        lambda rows: compensated.add_row_products(
            values, columns, starts[rows.start :], B, sums[rows], sizes[rows]
        ),
        slices(len(sums), 1 + len(sums) // pieces),
    )
    return np.asarray(sizes)


def _feasible(
    form: MulticlassForm, residuals: Floats, mobility: Floats
) -> tuple[DualPoint, _Weighted]:
    """Step 2: a point near the given one. It is exactly feasible if no `fall` exceeds 1."""
    q, shares = form.targets, form.shares
    n, classes = q.shape
    residuals = within_rows(q, residuals)
    if form.intercept:
        residuals = within_rows(q, _balanced(form, residuals, mobility))

    # What is left of each row's sum goes to its largest p.
    top = np.arange(n), (q - residuals).argmax(axis=1)
    left, sizes = compensated.products_and_sizes(residuals, np.ones(classes), 0.0)
    left_error = rounding.compensated_error(left, sizes, classes)
    weighted = _weighted(shares, residuals, top, left, left_error)
    at_top = 2 * (np.abs(left) + left_error)

    imbalance, given, taken = 0.0, np.zeros(classes), np.zeros(n)
    if form.intercept:
        excess, excess_error = _combination(np.ones((1, n)), weighted)
        imbalance = float(np.abs(excess).sum())
        most = (np.abs(excess) + excess_error)[0]
        mass = (shares * mobility) @ (q - residuals)  # μ.
        fraction = rounding.widened(float((most / mass).max()))  # θ.
        given = (fraction * mass + most) * rounding.widened(1 / mass.sum())
        taken = fraction * mobility
    rise = np.outer(mobility, given)
    for rows in form.row_groups():
        moved = np.maximum(rise[rows], taken[rows, None] * (q[rows] - residuals[rows]))
        weighted.error[rows] += shares[rows, None] * moved
    fall = np.outer(taken, np.ones(classes))
    rise[top] += at_top
    fall[top] += at_top / (q[top] - residuals[top])
    return DualPoint(residuals, rise, fall, imbalance), weighted


def _weighted(
    shares: Floats,
    residuals: Floats,
    top: tuple[Indices, Indices],
    left: Floats,
    left_error: Floats,
) -> _Weighted:
    """The products πr, with `left` taken from each row's entry at `top`.

    They are kept to more digits than a float has, since V can cancel.
    """
    share_high, share_low = _halves(shares[:, None])
    high, low = _halves(residuals)
    high *= share_high
    low *= share_high
    rest = share_low * residuals
    error = np.abs(low)
    low += rest
    error += np.abs(rest, out=rest)
    low[top] -= shares * left
    error[top] += np.abs(shares * left)
    error *= rounding.gamma(len(shares) + 3)
    error[top] += shares * left_error
    error += rounding.UNDERFLOW
    return _Weighted(high, low, error)


def within_rows(q: Floats, residuals: Floats) -> Floats:
    """Nearby residuals for which no p is negative, and each row sums to 0 but for rounding."""
    residuals = np.ascontiguousarray(np.minimum(residuals, q))
    top = np.arange(len(q)), (q - residuals).argmax(axis=1)
    residuals[top] = 0.0
    residuals[top] = -residuals.sum(axis=1)
    if not (residuals <= q).all():
        residuals[~(residuals <= q).all(axis=1)] = 0.0
    return residuals


def _balanced(form: MulticlassForm, residuals: Floats, mobility: Floats) -> Floats:
    """Step 2's move in floats, which leaves an imbalance that is only rounding."""
    p = form.targets - residuals
    excess = compensated.combine_rows(np.zeros(p.shape[1]), (residuals, form.shares))
    mass = (form.shares * mobility) @ p
    if (-excess * mobility.max() > mass).any():  # Equal mobilities always have enough to move.
        mobility = np.ones(len(p))
        mass = form.shares @ p
    fraction = float((np.maximum(-excess, 0.0) / np.maximum(mass, rounding.UNDERFLOW)).max())
    given = (fraction * mass + excess) / mass.sum()
    return np.asarray(residuals + mobility[:, None] * (fraction * p - given))


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Two floats of 26 bits each that add up to each value exactly."""
    scaled = _SPLITTER * values
    high = scaled - (scaled - values)
    return high, values - high


def _combination(A: Matrix, weighted: _Weighted) -> tuple[Floats, Floats]:
    """A times the rows πᵢrᵢ at p*, and a bound on the error of each entry."""
    sums = np.ascontiguousarray(A @ weighted.low)
    sizes = _add_products(A, weighted.high, sums)
    return sums, rounding.compensated_error(sums, sizes, A.shape[1] + 1) + abs(A) @ weighted.error


def _penalty_gap(
    form: MulticlassForm, W: Floats, weighted: _Weighted, temperature: float
) -> tuple[Bounded, float]:
    """λ‖W − V‖² at p*, and ‖W − V‖. V can be large, so it is made a few features at a time."""
    factor = 2 * form.lam
    divisor = factor * temperature
    features = form.X.T if is_dense(form.X) else form.X.T.tocsr()

    def of_group(group: slice) -> tuple[Bounded, float]:
        A = np.ascontiguousarray(features[group]) if is_dense(features) else features[group]
        sums, error = _combination(A, weighted)
        V = sums.ravel() / divisor
        V_error = error.ravel() / divisor + rounding.gamma(2) * np.abs(V)
        return linear_penalty_gap(0.0, 1.0, W[group].ravel(), 0.0, V, V_error)

    each = max(W.shape[1], stored_entries(features) // (_PIECES * len(W)))  # Entries, by feature.
    groups = slices(len(W), 1 + _ENTRIES_AT_ONCE // each)
    halves, distances = zip(*parallel_map(of_group, groups), strict=True)
    value = sum(half.value for half in halves)
    error = sum(half.error for half in halves)
    error += rounding.gamma(len(halves) - 1) * (value + error)  # Of these two sums.
    return Bounded(factor * value, factor * rounding.widened(error)), math.hypot(*distances)
