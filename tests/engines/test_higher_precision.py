"""The interior-point engine, alone and as the last resort of a solve."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import flint
import numpy as np
import pytest
from helpers import quietly

import convexsvm as cs
from convexsvm.engines import selection
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.polish import polish
from convexsvm.rescue.interior_point import ENGINE


def noisy(n, d, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    return X, np.where(X[:, 0] + random.normal(size=n) > 0, 1, -1)


def verdict_on(problem, run=None):
    form = problem._form
    found = ENGINE.solve(form, None, run or Run())
    return polish(form, found.classifier, found.multipliers, 1e-12, low=found.low)


@pytest.mark.parametrize(
    "settings",
    [
        {"C": 3},
        {"C": 3, "intercept": False, "penalty": "l1"},
        {"C": 3, "penalty": "elastic_net", "constraints": lambda v: [v.w[1] == 0.5, v.b <= -1]},
        {"penalty": None},
        {"C": 3, "kernel": cs.RBF(0.5)},
    ],
)
@pytest.mark.parametrize(
    "loss", ["hinge", cs.TMargin(0.3), "squared", "squared_hinge", "logistic", cs.Exponential(2.0)]
)
def test_every_loss_and_penalty_is_solved_to_rounding(loss, settings):
    assert verdict_on(cs.SoftSVM(*noisy(20, 3), loss=loss, **settings)).proven_gap < 1e-12


def test_multipliers_and_weights_land_exactly_on_their_bounds():
    # The second feature separates as the first does, at twice the price.
    X = np.array([[-3.0, -1.5], [-1, -0.5], [1, 0.5], [4, 2]])
    verdict = verdict_on(cs.HardSVM(X, [-1, -1, 1, 1], penalty="l1"))
    assert verdict.classifier.coefficients[1] == 0
    assert verdict.classifier.coefficients[0] == pytest.approx(1, rel=1e-14)
    assert verdict.multipliers.tolist() == [0, 0.5, 0.5, 0]


def test_the_working_set_grows_to_take_in_every_support_vector():
    X = noisy(400, 3)[0]
    assert verdict_on(cs.HardSVM(X, X[:, 0] > X[:, 1])).proven_gap < 1e-12


def test_inseparable_rows_give_their_witness_as_a_ray():
    form = cs.HardSVM([[0.0], [1], [4]], [1, -1, 1])._form
    assert ENGINE.solve(form, None, Run()).ray == pytest.approx([0.75, 1, 0.25])


def test_it_keeps_to_the_limits():
    problem = cs.SoftSVM(*noisy(20, 3), C=1)
    run = Run(max_iter=3)
    verdict_on(problem, run)
    assert (run.iterations, run.stopped_by) == (3, "iteration_limit")
    assert ENGINE.refusal(problem._form, Run(memory=1e3))


@pytest.mark.parametrize(
    ("options", "used"), [({}, True), ({"solver": "newton"}, False), ({"solver": "smo"}, False)]
)
def test_it_is_the_last_resort_unless_a_solver_is_named(options, used, as_if_large, monkeypatch):
    plan, turns = selection.plan, []

    def give_up(form, start, run):
        turns.append(start)
        return Candidate.nothing(form, "stopped")

    def two_idle_engines(*given):
        return [replace(plan(*given)[0], solve=give_up, resumable=False)] * 2

    monkeypatch.setattr(selection, "plan", two_idle_engines)
    solution = quietly(cs.SoftSVM(*noisy(20, 3), C=1), **options)
    assert len(turns) == 2
    assert (solution.status == "optimal") == (solution.raw.solver == ENGINE.name) == used


def test_threads_leave_the_precision_as_it_was():
    before = flint.ctx.prec
    problems = [cs.SoftSVM(*noisy(20, 3, seed), C=1) for seed in range(4)]
    with ThreadPoolExecutor(2) as pool:
        assert all(verdict.proven_gap < 1e-12 for verdict in pool.map(verdict_on, problems))
    assert flint.ctx.prec == before


def test_a_wild_cell_with_no_penalty():
    x = np.array([0, 1, 2, 3, 4, 5, 1e20])
    solution = cs.solve(cs.SoftSVM(x[:, None], [-1, -1, 1, -1, 1, 1, 1], penalty=None))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(8 / 21, rel=1e-9)
