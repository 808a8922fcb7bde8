"""The certificate on Dask, against both objectives in fractions."""

from fractions import Fraction as F

import dask
import dask.array as da
import numpy as np
import pytest
from helpers import quietly

import convexsvm as cs

exact = np.vectorize(F, otypes=[object])


@pytest.mark.parametrize("seed", range(16))
def test_the_bounds_hold_exactly(seed):
    rng = np.random.default_rng(seed)
    n, intercept, squared = 48, seed % 4 > 0, seed % 3 == 0
    X = rng.normal(size=(n, 3))
    signs = np.where(X[:, 0] + rng.normal(size=n) > 0, 1, -1)
    order = np.argsort(signs)  # Blocks of one class have large sums, which then cancel.
    X, signs = X[order] * 10.0 ** rng.integers(-3, 4, 3), signs[order]
    weights = rng.random(n) * (rng.random(n) > 0.1)
    C = 10.0 ** rng.integers(-4, 5)
    options = {"C": C, "intercept": intercept, "loss": "squared_hinge" if squared else "hinge"}
    with dask.config.set(scheduler="synchronous"):
        problem = cs.SoftSVM(da.from_array(X, (5, 3)), signs, sample_weight=weights, **options)
        solution = quietly(problem, **({"max_iter": 1, "refine": False} if seed > 11 else {}))
        a = exact(solution.alpha.compute() * signs)
    assert solution.status == "optimal" or seed > 11

    rows, costs, w = exact(X), F(C) * exact(weights), exact(solution.w)
    shortfalls = np.maximum(1 - signs * (rows @ w + F(solution.b)), 0)
    primal = (w @ w / 2 + costs @ shortfalls ** (2 if squared else 1)) / costs.sum()
    a = a if squared else np.minimum(a, costs)
    sides = {sign: a[signs == sign].sum() for sign in (-1, 1)}
    if intercept:
        a = a * [min(sides.values()) / (sides[sign] or 1) for sign in signs]
    v = (a * signs) @ rows
    curved = sum(x * x / (4 * c) for x, c in zip(a, costs, strict=True) if c and squared)
    dual = (a.sum() - curved - v @ v / 2) / costs.sum()
    certificate = solution.certificate
    assert certificate.dual <= dual <= primal <= certificate.primal
    assert primal - dual <= F(certificate.gap) + F(certificate.rounding_error)


@pytest.mark.parametrize("lazy", [False, True])
def test_the_total_weight_is_rounded_once(lazy):
    weights = np.append(np.ones(8), np.full(120, 2.0**-53))  # Each small one is lost beside a 1.
    X, y = np.arange(128.0)[:, None], np.arange(128) % 2
    problem = cs.SoftSVM(da.from_array(X, (16, 1)) if lazy else X, y, C=1, sample_weight=weights)
    assert problem.lam == 1 / (2 * float(exact(weights).sum()))


@pytest.mark.parametrize(("origin", "noted"), [(0.0, False), (1.7e9, True)])
def test_a_note_says_when_the_rounded_b_is_worse(origin, noted):
    x, signs, C = origin + 1.1 * np.arange(20), np.repeat([-1, 1], 10), 1000
    with dask.config.set(scheduler="synchronous"):
        solution = cs.solve(cs.SoftSVM(da.from_array(x[:, None], (5, 1)), signs, C=C))
    assert solution.status == "optimal"
    w = F(solution.w[0])
    losses = np.maximum(1 - signs * (exact(x) * w + F(solution.b)), 0)
    rise = (losses.sum() + w * w / (2 * C)) / 20 / F(solution.certificate.primal) - 1
    assert (rise > 1e-9) == noted
    assert ("Rounding in X @ w + b" in repr(solution)) == noted
