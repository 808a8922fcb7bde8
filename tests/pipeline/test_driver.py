"""What the driver does for every kind of problem when an engine falls short."""

import gc
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from helpers import quietly

import convexsvm as cs
from convexsvm.engines import selection
from convexsvm.engines.base import Candidate, Engine
from convexsvm.pipeline import rescues
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.points import Points

X, Y = np.array([[0.0], [1], [3], [4]]), np.array([0, 0, 1, 1])


def overflow(*given, **named):
    raise FloatingPointError("overflow")


@pytest.mark.parametrize(
    ("engine", "problem", "at_zero"),
    [
        ("multiclass.softmax", lambda: cs.Softmax(X, Y, C=1), np.log(2)),
        ("multiclass.crammer_singer", lambda: cs.CrammerSinger(X, Y), 1),
        ("blocks.engine", lambda: cs.SoftSVM(da.from_array(X), da.from_array(Y), C=1), 1),
    ],
)
def test_a_breakdown_leaves_the_model_0_with_its_bounds(engine, problem, at_zero, monkeypatch):
    optimum = cs.solve(problem()).objective
    monkeypatch.setattr(f"convexsvm.{engine}.solve", overflow)
    solution = quietly(problem())
    assert (solution.status, solution.raw.status) == ("inaccurate", "numerical_error: overflow")
    assert solution.objective == pytest.approx(at_zero)
    assert solution.certificate.dual <= optimum


def test_the_next_engine_takes_over_after_a_breakdown(as_if_large, monkeypatch):
    plan = selection.plan

    def broken_first(*given):
        first, *others = plan(*given)
        return [replace(first, solve=overflow), *others]

    monkeypatch.setattr(selection, "plan", broken_first)
    solution = cs.solve(cs.HardSVM(X, Y))
    assert (solution.status, solution.raw.solver) == ("optimal", "active_set")
    assert (*solution.w, solution.b) == pytest.approx((1, -2))


def test_an_engine_is_resumed_before_any_rescue(monkeypatch):
    plan, starts, rescued = selection.plan, [], []

    def stopping_early(*given):
        engine = plan(*given)[0]

        def solve(form, start, run):
            starts.append(start)
            if start is None:  # A kernel's settled point is not refined, so its gap stays open.
                return replace(Candidate.nothing(form, "stopped"), found=True, settled=True)
            return engine.solve(form, start, run)

        return [replace(engine, solve=solve)]

    monkeypatch.setattr(selection, "plan", stopping_early)
    monkeypatch.setattr(rescues, "best_rounding", lambda *given: rescued.append(1) or given[1])
    solution = cs.solve(cs.SoftSVM(X, Y, C=1, kernel=cs.RBF(1)), solver="smo")
    assert (solution.status, len(starts), rescued) == ("optimal", 2, [])


def test_an_engine_that_repeats_itself_is_not_resumed_again(as_if_large, monkeypatch):
    # The optimum has w = 1 and a = ½. The second point has the better dual, and the wider gap.
    near = Candidate(Classifier(np.array([1.0]), -2.0), np.array([0, 0.3, 0.3, 0]))
    far = Candidate(Classifier(np.array([9.0]), -18.0), np.array([0, 0.4, 0.4, 0]))
    runs = []
    first = Engine("first", lambda *given: near, refinable=False)
    stuck = Engine("stuck", lambda *given: runs.append(1) or far, resumable=True, refinable=False)
    monkeypatch.setattr(selection, "plan", lambda *given: [first, stuck])
    quietly(cs.SoftSVM(X, Y, C=1))
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("idle_runs", "status", "advice"),
    [(0, "time_limit", "Raise time_limit"), (1, "inaccurate", "limit of float64")],
)
def test_a_longer_limit_is_advised_only_while_the_solve_gains(
    idle_runs, status, advice, as_if_large, monkeypatch
):
    near = Candidate(Classifier(np.array([1 + 1e-6]), -2.0), np.array([0, 0.5, 0.5, 0]))

    def until_the_limit(form, start, run):
        run.deadline = 0.0
        return near

    stuck = Engine("stuck", lambda *given: near, refinable=False)
    engines = [stuck] * (1 + idle_runs) + [replace(stuck, solve=until_the_limit)]
    monkeypatch.setattr(selection, "plan", lambda *given: engines)
    with pytest.warns(cs.ConvergenceWarning, match=advice):
        assert cs.solve(cs.SoftSVM(X, Y, C=1)).status == status


def test_the_default_solve_is_advised_only_to_those_who_chose_another(monkeypatch):
    problem = cs.SoftSVM(X, Y, C=1, loss="logistic")
    monkeypatch.setattr("convexsvm.engines.newton.general.ENGINE", Engine("broken", overflow))
    for options, advised in [({}, False), ({"solver": "clarabel"}, True)]:
        with pytest.warns(cs.ConvergenceWarning, match="clarabel ended") as caught:
            cs.solve(problem, tol=1e-30, **options)
        assert ("Try solve(problem)" in str(caught[0].message)) == advised


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        lambda X, y: cs.solve(cs.SoftSVM(X, y, C=1)),
        lambda X, y: cs.solve(cs.SoftSVM(X, y, C=1, kernel=cs.RBF(1))),
        lambda X, y: cs.solve(cs.SoftSVM(X, y, C=1, loss="logistic")),
        lambda X, y: cs.solve(cs.RegressionSVM(X, 1.0 * y, kernel=cs.RBF(1))),
        lambda X, y: cs.ConvexSVC().fit(X, y + (X[:, 1] > 1)),
        lambda X, y: cs.ConvexLinearSVC().fit(X, y),
        lambda X, y: cs.ConvexGridSearchCV(cs.ConvexSVC(), {"C": [1, 2]}, cv=2).fit(X, y),
    ],
)
def test_the_rows_are_freed_without_the_garbage_collector(work, as_if_large):
    rows = np.random.default_rng(0).normal(size=(80, 3))
    labels = (rows[:, 0] > 0).astype(int)

    def held():
        return sum(type(each) is Points for each in gc.get_objects())

    work(rows, labels)  # Compiling makes cycles of its own.
    gc.collect()
    gc.disable()
    try:
        before = held()
        work(rows, labels)
        assert held() == before
    finally:
        gc.enable()
