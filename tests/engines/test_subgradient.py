"""The subgradient method, and the cross-check that rests on it."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import SET_A, SET_B, blobs, breast_cancer, moons, name_of, quietly
from scipy import sparse

import convexsvm as cs
from convexsvm.analysis.cross_check import hold_against
from convexsvm.problem.classifier import Classifier

X, Y = blobs(60, 3)
PROBLEMS = {
    "linear": cs.SoftSVM(X, Y, lam=0.05, sample_weight=np.arange(60) % 3),
    "no intercept": cs.SoftSVM(sparse.csr_array(X), Y, lam=0.05, intercept=False),
    "unscaled": cs.SoftSVM(X * [1e-2, 1, 1e3] + 500, Y, lam=0.05),
    "kernel": cs.SoftSVM(*moons(60), lam=0.02, kernel=cs.RBF(1)),
    "hard": cs.HardSVM(X + Y[:, None] * 2, Y),
    "hard, no intercept": cs.HardSVM(X + Y[:, None] * 2, Y, intercept=False),
    "hard kernel": cs.HardSVM(*moons(40, noise=0.05), kernel=cs.RBF(2)),
}


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize("name", PROBLEMS)
def test_it_approaches_the_optimum_from_both_sides(name, batch_size):
    optimum = cs.solve(PROBLEMS[name], solver="clarabel").objective
    solution = quietly(PROBLEMS[name], solver=cs.Subgradient(batch_size), max_iter=8000)
    history = solution.raw.history
    assert solution.objective == pytest.approx(optimum, rel=1e-2)
    assert solution.refinement_steps == 0
    assert (history.lower_bound <= optimum * (1 + 1e-9)).all()
    assert (history.objective >= optimum * (1 - 1e-9)).all()
    assert (np.diff(history.iteration) > 0).all()


def test_a_kernel_too_large_to_factorise():
    solution = quietly(PROBLEMS["kernel"], solver="subgradient", max_iter=2000, memory_mb=0.01)
    assert solution.objective == pytest.approx(cs.solve(PROBLEMS["kernel"]).objective, rel=1e-3)


def test_the_seed_decides_the_stochastic_run():
    first, again, other = (
        quietly(PROBLEMS["linear"], solver=cs.Subgradient(4, seed), max_iter=200).w
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


@pytest.fixture(scope="module")
def checked():
    solution = cs.solve(cs.SoftSVM(*breast_cancer(scaled=True), lam=0.01))
    return solution, cs.cross_check(solution)


def test_it_agrees_on_breast_cancer(checked):
    solution, check = checked
    assert check.verdict == "agree"
    assert check.subgradient.objective == pytest.approx(0.078946107250, rel=1e-4)
    assert check.distance <= check.distance_bound
    assert set(solution.support.on_margin) <= set(check.undecided)
    assert len(check.confirmed) == 569 - len(check.undecided) > 500


def with_model(solution, w, b):
    """A solution that claims to be optimal, and reports its wrong model's objective truly."""
    problem = solution.problem
    objective = np.maximum(1 - problem.signs * (problem.X @ w + b), 0).mean() + problem.lam * w @ w
    verdict = replace(solution._verdict, classifier=Classifier(w, b))
    return replace(solution._with(verdict=verdict), b=b, objective=objective)


def test_it_disagrees_with_a_wrong_w(checked):
    solution, check = checked
    result = hold_against(
        with_model(solution, solution.w + 0.01, solution.b), check.subgradient, 1e-4
    )
    assert result.verdict == "disagree"
    assert result.distance > result.distance_bound


def test_it_disagrees_with_a_wrong_b(checked):
    solution, check = checked
    for wrong in (with_model(solution, solution.w, solution.b + 0.05), replace(solution, b=0.3)):
        assert hold_against(wrong, check.subgradient, 1e-4).verdict == "disagree"


@pytest.mark.parametrize("pick", [np.argmin, np.argmax], ids=["missing", "spurious"])
def test_it_disagrees_with_a_wrong_support_set(checked, pick):
    solution, check = checked
    row, alpha = pick(solution.margins), solution.alpha.copy()
    alpha[row] = 0 if alpha[row] else 1e-3
    support = replace(solution.support, indices=np.flatnonzero(alpha))
    result = hold_against(replace(solution, alpha=alpha, support=support), check.subgradient, 1e-4)
    assert (result.verdict, result.contradicted.tolist()) == ("disagree", [row])


def test_it_disagrees_with_an_infeasible_hard_margin():
    solution = cs.solve(cs.HardSVM(*SET_A))
    assert cs.cross_check(replace(solution, b=-1.5), max_iter=100).verdict == "disagree"


def test_it_disagrees_with_a_solve_that_was_cut_short():
    solution = quietly(cs.SoftSVM(*SET_B, C=1), solver="osqp", max_iter=3)
    assert cs.cross_check(solution, max_iter=2000).verdict == "disagree"


@pytest.mark.parametrize(
    "options", [{"max_iter": 5}, {"max_iter": 300, "solver": cs.Subgradient(1)}], ids=name_of
)
def test_a_run_too_far_off_is_inconclusive(checked, options):
    assert cs.cross_check(checked[0], **options).verdict == "inconclusive"


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_never_disagrees_with_the_optimum(name):
    solution = cs.solve(PROBLEMS[name])
    assert "disagree" not in {
        cs.cross_check(solution, max_iter=steps).verdict for steps in (1, 30, 2000)
    }


def test_a_loose_solution_is_held_only_to_what_it_claims(checked):
    solution, check = checked
    loose = cs.solve(solution.problem, tol=1e-2, refine=False)
    assert hold_against(loose, check.subgradient, 1e-4).verdict == "agree"


def test_it_reports_the_interval_of_b():
    solution = cs.solve(cs.SoftSVM([0, 2], [-1, 1], C=0.1), solver="subgradient")
    assert solution.b_interval == pytest.approx((-1, 0.6), abs=1e-3)
