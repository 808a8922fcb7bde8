"""Crammer–Singer on large, sparse data, by dual coordinate descent.

Problem
    The dual of crammer_singer.py, whose Newton systems are too large to factorise on such data.

Symbols
    Those of crammer_singer.py. ρ weighs the penalty −½ρ‖Σαᵢ‖², which with −b·Σαᵢ enforces Σαᵢ = 0.
    It is 0 with no intercept.

Steps
    1. Sweep over the rows in random order. With the others fixed, the best pᵢ is pᵢ⁺ for
       σᵢ = 1/(cᵢ(‖xᵢ‖² + ρ)). Any σᵢ below twice that raises the dual, and a long step converges
       sooner (*over-relaxation*). Add Δαᵢxᵢᵀ to W, and ρΔαᵢ to b.
    2. Add ρΣαᵢ to b, and go to 1.

Stopping rule
    Stop when the estimated relative gap is well below the tolerance. Give up if it stops halving.

Source
    That of engines/coordinate/engine.py, which treats two classes.

Differs
    A simplex takes the place of the interval [0, cᵢ]. No row is skipped, and there are no
    conjugate gradients.
"""

from __future__ import annotations

import math

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.multiclass.certificate.gap import within_rows
from convexsvm.multiclass.engines.projection import LEAST_COST, sweep
from convexsvm.multiclass.engines.stopping import growth, relative_gap, target_gap
from convexsvm.multiclass.problem import CrammerSingerInstance
from convexsvm.numerics.arrays import EPS, Floats, flat_rows, squared_row_norms

# Tuning.
_RELAXATION = 1.7
_RHO = 0.01  # Over a typical ‖x‖².
_SWEEPS = 20  # In a round, after which the gap is estimated.
_PATIENCE = 25  # Rounds in which the gap fails to halve.


def solve(
    instance: CrammerSingerInstance, theta: Floats, residuals: Floats, run: Run
) -> tuple[Floats, Floats, bool]:
    """Ascend from these residuals and Θ's b. Returns the last of each, and if they converged."""
    costs = np.maximum(instance.costs, LEAST_COST)
    squares = squared_row_norms(instance.X)
    typical = float(squares.mean()) or 1.0
    rho = _RHO * typical if instance.intercept else 0.0
    sigmas = _RELAXATION / (costs * np.maximum(squares + rho, EPS * typical))
    theta, residuals = theta.copy(), within_rows(instance.targets, residuals)
    data = instance.labels, costs, sigmas, residuals, theta
    generator = np.random.default_rng(0)
    best_gap, idle_rounds = math.inf, 0
    while True:
        gap = _renew(instance, theta, residuals)
        run.report(min(gap, 1.0))
        best_gap, idle_rounds = (gap, 0) if gap < best_gap / 2 else (best_gap, idle_rounds + 1)
        if gap <= target_gap(run.tol) or idle_rounds >= _PATIENCE or run.exhausted():
            theta *= growth(instance, theta, residuals, run.tol)
            return theta, residuals, gap <= run.tol
        for _ in range(_SWEEPS):
            if not run.exhausted():
                run.iterations += 1
                sweep(*flat_rows(instance.X), generator.permutation(len(costs)), *data, rho)
                theta[-1] += rho * (costs @ residuals)  # Step 2.
        if run.out_of_time():  # With many classes, the next estimate takes several sweeps' time.
            return theta, residuals, False


def _renew(instance: CrammerSingerInstance, theta: Floats, residuals: Floats) -> float:
    """Make W afresh from the residuals, since rounding builds up. Returns the relative gap."""
    if not residuals.any():  # The dual objective is 0.
        theta[:-1] = 0.0
        return 1.0
    for group in instance.class_groups():
        theta[:-1, group] = instance.row_sum(residuals[:, group])[:-1] / (2 * instance.lam)
    return relative_gap(instance, theta, residuals, implied=True)
