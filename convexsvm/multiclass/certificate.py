"""The duality gap of a model with a score for each class, as bounds that count every rounding.

Problem
    minimise P = Σπᵢ·loss(Wxᵢ + b, qᵢ) + λ‖W‖². The rounding of λ and of the shares πᵢ = sᵢ/S
    changes the weight of a term by a tiny fraction, and so every objective by no more than that.

    A dual point is a p ≥ 0 for each row, whose residuals r = q − p sum to 0 over the classes. With
    an intercept, Σπᵢrᵢ = 0 too, which is the *balance*. It implies the weights
    V = Σπᵢrᵢxᵢᵀ/(2λT), where T is softmax's temperature or else 1, and

        P − D = Σπᵢ·(row i's term) + λ‖W − V‖².

    No term is negative. Only the rows' losses and terms depend on which problem it is: they are
    bounded by `_Violations` for Crammer–Singer, and by `_Divergences` for softmax.

Steps
    1. Bound P.
    2. Show that an exactly feasible point is near the given one. Each row's largest p takes up the
       rounding of the row's sum. If e = Σπᵢrᵢ, a fraction θωᵢ of row i's mass is then shared out in
       proportion to μ + e/θ, where μ = Σπᵢωᵢpᵢ. That makes the balance exact, and no p is negative
       if θ ≥ max|eⱼ|/μⱼ. A row with an extreme score gets a small *mobility* ωᵢ, since moving it
       is costly.
    3. Bound the terms at that point. The move changes V linearly.
    4. Add them up and round outward, as for every certificate (certificate/sums.py).

certificate/rounding.py has the error terms and their assumptions.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.gap import Certificate, linear_penalty_gap, on_scale, without_bounds
from convexsvm.certificate.sums import Bounded, RowSums, add_up
from convexsvm.multiclass.problem import (
    CACHED_ENTRIES,
    CrammerSingerForm,
    MulticlassForm,
    SoftmaxForm,
)
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    flat_rows,
    is_dense,
    row_maxima,
    slices,
    stored_entries,
)
from convexsvm.numerics.compensated import add_product
from convexsvm.numerics.jit import compiled
from convexsvm.numerics.threads import parallel_map

_LARGEST_FALL = 0.5  # Softmax needs −log(1 − ρ) ≤ 2ρ, which holds up to this ρ.


class _DualPoint(NamedTuple):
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


@np.errstate(all="ignore")  # An overflow ends as an infinite bound.
def certify(form: MulticlassForm, theta: Floats, residuals: Floats | None = None) -> Certificate:
    """The bounds on the optimum from this Θ and the dual point with these residuals q − p.

    The default dual point is softmax's own probabilities, and for Crammer–Singer p = q.
    """
    residuals = None if residuals is None else residuals[form.weighted_rows]
    form = form.weighted_only()
    if isinstance(form, CrammerSingerForm):
        residuals = np.zeros(form.targets.shape) if residuals is None else residuals
        return _bounds(form, theta, residuals, _Violations(form, theta))
    assert isinstance(form, SoftmaxForm)
    if form.uniform and not theta.any():  # The objective is exactly 0.
        return replace(_at_labels(without_bounds(0.0)), stationarity=0.0, complementarity=0.0)
    rows = _Divergences(form, theta)
    residuals = form.residuals(rows.logs.values) if residuals is None else residuals
    return _bounds(form, theta, residuals, rows)


def _bounds(
    form: MulticlassForm, theta: Floats, residuals: Floats, rows: _Violations | _Divergences
) -> Certificate:
    """Steps 1 to 4. `rows.weight_error` is a further relative error in each row's weight."""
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
    return bounds if bounds.dual > 0 else _at_labels(bounds)


def _at_labels(bounds: Certificate) -> Certificate:
    """The same upper bound with the dual point p = q, whose objective is exactly 0."""
    primal = bounds.primal
    relative_gap = 1.0 if 0 < primal < math.inf else primal
    return replace(bounds, dual=0.0, gap=primal, relative_gap=relative_gap, rounding_error=0.0)


def _scores_and_errors(form: MulticlassForm, theta: Floats) -> tuple[Floats, Floats]:
    """Shape (n, J): Wxᵢ + b in compensated arithmetic, and a bound on the error of each."""
    scores = np.tile(theta[-1], (len(form.shares), 1))
    sizes = _add_products(form.X, theta[:-1], scores)
    return scores, rounding.compensated_error(scores, sizes, len(theta))


def _add_products(A: Matrix, B: Floats, sums: Floats) -> Floats:
    """Add A @ B to the sums, each rounded once. Returns the sums of their terms' sizes."""
    values, columns, starts = flat_rows(A)
    B, sizes = np.ascontiguousarray(B), np.abs(sums)
    parallel_map(
        lambda rows: compensated.add_row_products(
            values, columns, starts[rows.start :], B, sums[rows], sizes[rows]
        ),
        slices(len(sums), 1 + CACHED_ENTRIES // B.shape[1]),
    )
    return np.asarray(sizes)


def _feasible(
    form: MulticlassForm, residuals: Floats, mobility: Floats
) -> tuple[_DualPoint, _Weighted]:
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
    return _DualPoint(residuals, rise, fall, imbalance), weighted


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
    high, low = np.empty(residuals.shape), np.empty(residuals.shape)
    _multiply_exactly(shares, residuals, high, low)
    error = np.abs(low)
    low[top] -= shares * left
    error[top] += np.abs(shares * left)
    error *= rounding.gamma(len(shares) + 3)
    error[top] += shares * left_error
    error += rounding.UNDERFLOW
    return _Weighted(high, low, error)


@compiled
def _multiply_exactly(shares: Floats, residuals: Floats, high: Floats, low: Floats) -> None:
    for i in range(len(shares)):
        for j in range(residuals.shape[1]):
            high[i, j], low[i, j] = add_product(0.0, 0.0, shares[i], residuals[i, j])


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
    features = form.X.T if is_dense(form.X) else form.X.T.tocsr()  # A row for each.

    def of_group(group: slice) -> tuple[Bounded, float]:
        A = np.ascontiguousarray(features[group]) if is_dense(features) else features[group]
        sums, error = _combination(A, weighted)
        V = sums.ravel() / divisor
        V_error = error.ravel() / divisor + rounding.gamma(2) * np.abs(V)
        return linear_penalty_gap(0.0, 1.0, W[group].ravel(), 0.0, V, V_error)

    # A group's part of V stays in cache, and its part of X is at most a few times as large.
    each = max(W.shape[1], stored_entries(features) // (4 * len(W)))
    groups = slices(len(W), 1 + CACHED_ENTRIES // each)
    halves, distances = zip(*parallel_map(of_group, groups), strict=True)
    value = sum(half.value for half in halves)
    error = sum(half.error for half in halves)
    error += rounding.gamma(len(halves) - 1) * (value + error)  # Of these two sums.
    return Bounded(factor * value, factor * rounding.widened(error)), math.hypot(*distances)


class _Violations:
    """Crammer–Singer's mean loss, and its rows' terms of the gap.

    Row i's loss is the largest of its violations vⱼ = [j ≠ y] + fⱼ(x) − f_y(x). That is the most
    that p·v can be for a distribution p. So the row's term of the gap is Σⱼpⱼ·(max v − vⱼ), which
    is 0 if p has mass only on the classes that attain the loss.

    (a) Enclose each vⱼ between two floats. The label's is exactly 0.
    (b) The loss lies between the largest lower end and the largest upper end.
    (c) The term rises with each pⱼ and each *shortfall* max v − vⱼ, so take both at their largest.
    """

    weight_error = 0.0
    temperature = 1.0

    def __init__(self, form: CrammerSingerForm, theta: Floats) -> None:
        self._form = form
        scores, of_scores = _scores_and_errors(form, theta)  # (a)
        v = form.violations(scores)
        errors = of_scores + form.at_labels(of_scores) + rounding.gamma(2) * (np.abs(v) + 1)
        lowest, highest = rounding.enclosure(v, errors * (1 - form.targets))

        losses, most = row_maxima(v), row_maxima(highest)  # (b)
        reach = np.maximum(most - losses, losses - row_maxima(lowest))
        total = self._mean(losses)
        self.loss = Bounded(total.value, total.error + float(form.shares @ reach))

        self._shortfalls = losses[:, None] - v
        self._shortfall_errors = (most - losses)[:, None] + (v - lowest)
        self.mobility = 1 / (1 + row_maxima(self._shortfalls))

    def gap(self, dual: _DualPoint) -> Bounded:
        """(c): Σπᵢ·Σⱼp*ᵢⱼ·(max vᵢ − vᵢⱼ)."""
        terms, more = np.empty((2, len(self.mobility)))
        for rows in self._form.row_groups():
            p, rise = self._form.targets[rows] - dual.residuals[rows], dual.rise[rows]
            shortfalls, errors = self._shortfalls[rows], self._shortfall_errors[rows]
            terms[rows] = (p * shortfalls).sum(axis=1)
            more[rows] = (rise * shortfalls + (p + rise) * errors).sum(axis=1)
        at_p = self._mean(terms)
        # Each product has the roundings of its two factors, its own, and those of the row's sum.
        own = rounding.gamma(self._form.shape[1] + 3) * at_p.value
        return Bounded(at_p.value, at_p.error + own + float(self._form.shares @ more))

    def _mean(self, terms: Floats) -> Bounded:
        """Σπᵢ·terms[i], of which none is negative."""
        value = compensated.dot(self._form.shares, terms)
        return Bounded(value, rounding.compensated_error(value, value, len(terms)))


class _Logs(NamedTuple):
    """Shape (n, J): computed logarithms, and a bound on the error of each."""

    values: Floats
    error: Floats

    def of(self, rows: slice) -> _Logs:
        return _Logs(self.values[rows], self.error[rows])


class _Divergences:
    """Softmax's mean loss, and its rows' terms of the gap.

    A row q of the `targets` is made of floats, whose exact sum σ can miss 1 by rounding. The label
    is q/σ. With G = σF and h(p, G) = p·log(p/G) − p + G ≥ 0, the row's loss is Σⱼh(qⱼ, Gⱼ)/σ. The
    factor 1/σ changes the weight of a term by a tiny fraction, like the rounding of its share. The
    row's term of the gap is Σⱼh(pⱼ, Gⱼ).

    (a) Bound the error δ of each log G. If logit j less the top one is off by eⱼ, then the
        logarithm of the normaliser is off by at most log ΣFⱼ·exp(eⱼ) ≤ ΣFⱼ·(exp(eⱼ) − 1).
    (b) Bound each h. Adding δ to log G adds (G − p)·δ + G·(exp(δ) − 1 − δ). Both parts are tiny
        where p is near G, so a small objective or gap keeps its digits.
    (c) Allow for the move to an exactly feasible p. h is convex in p, with the slope log(p/G).
    """

    def __init__(self, form: SoftmaxForm, theta: Floats) -> None:
        self._form = form
        self.logs, self.weight_error = _model_logs(form, theta)
        self.loss = _divergence(form, np.broadcast_to(0.0, form.targets.shape), self.logs)
        self.mobility = 1 / (1 + np.abs(self.logs.values).max(axis=1))
        self.temperature = form.temperature

    def gap(self, dual: _DualPoint) -> Bounded:
        """Σπᵢ·Σⱼh(p*ᵢⱼ, Gᵢⱼ), with the allowance (c) for the way from p to p*."""
        form = self._form
        at_p = _divergence(form, dual.residuals, self.logs)
        moved = 0.0
        for rows in form.row_groups():
            p, low = compensated.two_sum(form.targets[rows], -dual.residuals[rows])
            logs, fall, rise = self.logs.of(rows), dual.fall[rows], dual.rise[rows]
            t, delta = _log_ratios(p, low, logs)
            falling = fall * p * np.maximum(t + delta + 2 * fall, 0.0)
            t, delta = _log_ratios(p + rise, np.zeros(1), logs)
            rising = rise * np.maximum(delta + 2 * EPS - t, 0.0)
            moved += float(form.shares[rows] @ np.maximum(falling, rising).sum(axis=1))
        return Bounded(at_p.value, at_p.error + moved)


def _model_logs(form: SoftmaxForm, theta: Floats) -> tuple[_Logs, float]:
    """(a): log G. Also returns a bound on every |σ − 1|."""
    _, classes = form.shape
    scores, of_scores = _scores_and_errors(form, theta)
    logs = form.log_probabilities(scores)
    top = np.arange(len(logs)), (scores / form.temperature).argmax(axis=1)
    of_logits = of_scores + rounding.gamma(2) * np.abs(scores)
    of_logits /= form.temperature
    of_logits += of_logits[top][:, None]
    of_logits[top] = 0.0
    of_normaliser = (np.exp(logs + 3 * of_logits) * np.minimum(of_logits, 1.0)).sum(axis=1)
    of_normaliser += (rounding.LOSS_ERROR + rounding.gamma(classes)) * np.abs(logs[top])

    targets = np.ascontiguousarray(form.targets)
    excess, sizes = compensated.products_and_sizes(targets, np.ones(classes), -1.0)  # σ − 1.
    rounded = np.count_nonzero(targets, axis=1) > 1
    excess_error = np.where(rounded, rounding.compensated_error(excess, sizes, classes), 0.0)
    of_sum = excess_error + rounding.LOSS_ERROR * np.abs(excess) + rounding.UNDERFLOW
    error = of_logits + (of_normaliser + of_sum)[:, None] + rounding.gamma(2) * np.abs(logs)
    largest = float((np.abs(excess) + excess_error).max())
    return _Logs(logs + np.log1p(excess)[:, None], error), largest


def _log_ratios(p: Floats, low: Floats, logs: _Logs) -> _Logs:
    """log(G/(p + low)), where `low` is the rounding of p. It is 0 where p is."""
    divisor = np.where(p > 0, p, 1.0)
    log_p, correction = np.log(divisor), low / divisor
    ratios = np.where(p > 0, logs.values - (log_p + correction), 0.0)
    own = rounding.LOSS_ERROR * (np.abs(log_p) + np.abs(correction))
    return _Logs(ratios, logs.error + own + rounding.gamma(1) * np.abs(ratios))


def _divergence(form: SoftmaxForm, residuals: Floats, logs: _Logs) -> Bounded:
    """(b): Σπᵢ·Σⱼh(qᵢⱼ − rᵢⱼ, Gᵢⱼ)."""
    q, shares = form.targets, form.shares
    sums = np.hstack([_row_sums(q[i], residuals[i], logs.of(i)) for i in form.row_groups()])
    value = compensated.dot(shares, sums[0])
    error = float(shares @ sums[1]) + rounding.gamma(q.shape[1] + 1) * value
    return Bounded(value, error + rounding.compensated_error(value, value, len(shares)))


def _row_sums(q: Floats, residuals: Floats, logs: _Logs) -> Floats:
    """Shape (2, rows): each row's Σⱼh, and the sum of the errors in its terms."""
    p, low = compensated.two_sum(q, -residuals)
    t, delta = _log_ratios(p, low, logs)
    differences = np.where((p > 0) & (t < 1), p * np.expm1(t), np.exp(logs.values) - p)  # G − p.
    terms = np.maximum(differences - p * t, 0.0)
    errors = (delta + rounding.LOSS_ERROR) * np.abs(differences) + EPS * np.abs(p * t)
    errors += np.exp(logs.values + 3 * delta) * np.minimum(delta, 1.0) ** 2
    return np.array([terms.sum(axis=1), errors.sum(axis=1)])
