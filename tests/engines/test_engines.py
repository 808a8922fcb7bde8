"""The native engines at sizes where their shortcuts come into play, and the driver's limits."""

import _thread
import itertools
import types
from functools import partial

import numpy as np
import pytest
from helpers import blobs, kernel_bounds, moons, quietly
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs
from convexsvm.engines import base
from convexsvm.engines.base import OuterLoop
from convexsvm.engines.newton import hinge, hinge_engine
from convexsvm.kernels.gram import Gram


def assert_optimal(problem, solution):
    """Check the gap of a linear solution in plain NumPy."""
    X, y, costs = problem.X, problem.signs, problem.C * problem.sample_weight
    a, combined = y * solution.alpha, solution.alpha @ X
    assert ((a >= 0) & (a <= costs)).all()
    assert not problem.intercept or abs(solution.alpha.sum()) < 1e-12 * a.sum()
    primal = solution.w @ solution.w / 2 + costs @ np.maximum(
        1 - y * (X @ solution.w + solution.b), 0
    )
    assert a.sum() - combined @ combined / 2 == pytest.approx(primal, rel=1e-9)


def text(n=1200, d=5000):
    X = sparse.random_array((n, d), density=0.004, rng=0).tocsr()
    generator = np.random.default_rng(0)
    return X, np.sign(X @ generator.normal(size=d) + generator.normal(size=n) + 0.5)


def binary(n, d):
    X, y = blobs(n, d)
    return sparse.csr_array((X > 1.3) * 1.0), y


SHAPES = {
    "tall": (blobs(30_000, 8), "newton"),
    "many features": (blobs(1500, 200), "newton"),
    "sparse, with ties": (binary(8000, 40), "newton"),
    "wide": (blobs(60, 3000), "smo"),
    "text": (text(), "coordinate"),
}


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(("C", "intercept"), [(0.1, True), (30, True), (1, False)])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_shape_chooses_an_engine_that_certifies(shape, C, intercept, refine, as_if_large):
    (X, y), engine = SHAPES[shape]
    weights = np.arange(len(y)) % 3 if C == 0.1 else None
    problem = cs.SoftSVM(X, y, C=C, intercept=intercept, sample_weight=weights)
    solution = cs.solve(problem, refine=refine)
    assert solution.raw.solver == engine
    assert_optimal(problem, solution)


@pytest.mark.parametrize(
    "data", [blobs(20_000, 10, noise=0), text(), blobs(60, 3000)], ids=["tall", "text", "wide"]
)
def test_large_hard_margins(data):
    X, y = data
    solution = cs.solve(cs.HardSVM(X, y))
    combined = solution.alpha @ X
    assert (y * (X @ solution.w + solution.b)).min() >= 1 - 1e-10
    assert 2 * np.abs(solution.alpha).sum() - combined @ combined == pytest.approx(
        solution.w @ solution.w, rel=1e-9
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("data", "C", "gamma"),
    [(moons(2500), 100, 1), (blobs(2000, 10), 10, 0.2), (blobs(1800, 200), 1, 0.005)],
    ids=["low rank", "many free", "cached columns"],
)
def test_two_level_smo(data, C, gamma, intercept):
    problem = cs.SoftSVM(*data, C=C, kernel=cs.RBF(gamma), intercept=intercept)
    primal, dual = kernel_bounds(problem, cs.solve(problem), rbf_kernel(data[0], gamma=gamma))
    assert primal == pytest.approx(dual, rel=1e-9)


def test_the_gram_matrix_is_not_held_beyond_the_budget(monkeypatch):
    X, y = blobs(1400, 10)
    largest, block = [], Gram.block
    monkeypatch.setattr(
        Gram, "block", lambda self, r, c: largest.append(8 * len(r) * len(c)) or block(self, r, c)
    )
    problem = cs.SoftSVM(X, y, C=10, kernel=cs.RBF(0.2))
    primal, dual = kernel_bounds(problem, cs.solve(problem, memory_mb=4), rbf_kernel(X, gamma=0.2))
    assert primal == pytest.approx(dual, rel=1e-9)
    assert max(largest) <= 4e6


def test_another_engine_takes_over_from_one_that_stalls(monkeypatch):
    monkeypatch.setattr(hinge, "OuterLoop", partial(OuterLoop, patience=0))
    monkeypatch.setattr(hinge_engine.interior, "takes", lambda *given: False)
    problem = cs.SoftSVM(*blobs(200, 5), C=1)
    assert quietly(problem, solver="newton", refine=False).status == "inaccurate"
    solution = cs.solve(problem, refine=False)
    assert solution.raw.solver == "active_set"
    assert_optimal(problem, solution)


@pytest.mark.parametrize("kernel", [cs.Linear(), cs.RBF(0.2)], ids=str)
def test_a_warm_start_saves_steps_and_changes_nothing(kernel):
    X, y = blobs(2000, 10)
    problem = cs.SoftSVM(X, y, C=1.02, kernel=kernel)
    cold = cs.solve(problem)
    warm = cs.solve(problem, warm_start=cs.solve(cs.SoftSVM(X, y, C=1, kernel=kernel)))
    assert warm.margins == pytest.approx(cold.margins, abs=1e-8)
    assert cs.solve(problem, warm_start=cold).raw.iterations < cold.raw.iterations / 3
    with pytest.raises(ValueError, match="cannot use warm_start"):
        cs.solve(problem, solver="osqp", warm_start=cold)
    with pytest.raises(ValueError, match="2000 × 10"):
        cs.solve(cs.SoftSVM(X[:50], y[:50], C=1), warm_start=cold)


@pytest.mark.parametrize("looks", [0, 6])
@pytest.mark.parametrize("solver", ["newton", "smo", "coordinate", "active_set", "subgradient"])
def test_a_time_limit_returns_valid_bounds(solver, looks, monkeypatch):
    problem = cs.SoftSVM(*blobs(3000, 10), C=10)
    optimum = cs.solve(problem).objective
    clock = itertools.chain([0.0] * looks, itertools.repeat(np.inf))  # Time runs out at this look.
    monkeypatch.setattr(base, "time", types.SimpleNamespace(perf_counter=lambda: next(clock)))
    with pytest.warns(cs.ConvergenceWarning, match="Raise time_limit"):
        solution = cs.solve(problem, solver=solver, time_limit=1000)
    assert solution.status == "time_limit"
    assert solution.certificate.dual <= optimum <= solution.certificate.primal


def test_ctrl_c_reaches_the_caller_and_leaves_the_package_usable():
    calls = itertools.count()

    def kernel(A, B):
        if armed and next(calls) == 3:
            _thread.interrupt_main()
        return rbf_kernel(A, B)

    armed = False
    problem = cs.SoftSVM(*blobs(1600, 3), C=1, kernel=kernel)
    armed = True
    with pytest.raises(KeyboardInterrupt):
        cs.solve(problem)
    assert cs.solve(problem).status == "optimal"


def test_progress_goes_to_standard_error(capsys):
    cs.solve(cs.SoftSVM(*blobs(200, 5), C=1), progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "100%" in err
    assert "target 1e-09" in err
