"""Softmax's part of the duality gap of gap.py.

Problem
    That of `Softmax`. A row q of its `targets` is made of floats, whose exact sum σ can miss 1 by
    rounding. The label is q/σ. With G = σF and h(p, G) = p·log(p/G) − p + G ≥ 0, the row's loss is
    Σⱼh(qⱼ, Gⱼ)/σ. The factor 1/σ changes the weight of a term by a tiny fraction, like the rounding
    of its share. The row's term of the gap is Σⱼh(pⱼ, Gⱼ).

Steps
    1. Bound the error δ of each log G. If logit j less the top one is off by eⱼ, then the logarithm
       of the normaliser is off by at most log ΣFⱼ·exp(eⱼ) ≤ ΣFⱼ·(exp(eⱼ) − 1).
    2. Bound each h. Adding δ to log G adds (G − p)·δ + G·(exp(δ) − 1 − δ). Both parts are tiny
       where p is near G, so a small objective or gap keeps its digits.
    3. Allow for the move to an exactly feasible p. h is convex in p, with the slope log(p/G).
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.gap import Certificate, without_bounds
from convexsvm.certificate.sums import Bounded
from convexsvm.multiclass.certificate.gap import (
    DualPoint,
    at_labels,
    bounds_from,
    scores_and_errors,
)
from convexsvm.multiclass.problem import SoftmaxForm
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats


class _Logs(NamedTuple):
    """Shape (n, J): computed logarithms, and a bound on the error of each."""

    values: Floats
    error: Floats

    def of(self, rows: slice) -> _Logs:
        return _Logs(self.values[rows], self.error[rows])


@np.errstate(all="ignore")  # An overflow ends as an infinite bound.
def certify(form: SoftmaxForm, theta: Floats, residuals: Floats | None = None) -> Certificate:
    """The bounds on the optimum from this Θ and the dual point with these residuals q − p.

    The default dual point is the model's own probabilities.
    """
    if residuals is not None:
        residuals = residuals[form.weighted_rows]
    form = form.weighted_only()
    if form.uniform and not theta.any():  # The objective is exactly 0.
        return replace(at_labels(without_bounds(0.0)), stationarity=0.0, complementarity=0.0)
    rows = _Divergences(form, theta)
    if residuals is None:
        residuals = form.residuals(rows.logs.values)
    return bounds_from(form, theta, residuals, rows)


class _Divergences:
    """The `RowTerms` of a softmax model."""

    def __init__(self, form: SoftmaxForm, theta: Floats) -> None:
        self._form = form
        self.logs, self.weight_error = _model_logs(form, theta)
        self.loss = _divergence(form, np.broadcast_to(0.0, form.targets.shape), self.logs)
        self.mobility = 1 / (1 + np.abs(self.logs.values).max(axis=1))
        self.temperature = form.temperature

    def gap(self, dual: DualPoint) -> Bounded:
        """Σπᵢ·Σⱼh(p*ᵢⱼ, Gᵢⱼ), with step 3's allowance for the way from p to p*."""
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
    """Step 1: log G. Also returns a bound on every |σ − 1|."""
    _, classes = form.shape
    scores, of_scores = scores_and_errors(form, theta)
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
    """Step 2: Σπᵢ·Σⱼh(qᵢⱼ − rᵢⱼ, Gᵢⱼ)."""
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
