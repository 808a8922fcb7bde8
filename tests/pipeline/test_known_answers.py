"""Small problems whose answers are derived by hand, on every form and solver."""

import math

import numpy as np
import pytest
from helpers import SET_A, SET_B, methods, name_of, quietly
from scipy import sparse

import convexsvm as cs

XA, YA = SET_A
XB, YB = SET_B


def soft(X, y, C=1.0, **options):
    return cs.SoftSVM(X, y, C=C, **options)


def csr_with_long_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


A_MODEL = {"w": [1], "b": -2, "a": [0, 0.5, 0.5, 0], "on_margin": [1, 2], "violators": []}
B_MODEL = {"w": [2 / 3], "b": -1, "slack": [0, 4 / 3, 4 / 3, 0], "violators": [1, 2]}
K = [[2, 1], [1, 4]]
CASES = {
    "A": (soft(XA, YA), A_MODEL),
    "B": (soft(XB, YB), B_MODEL | {"a": [5 / 9, 1, 1, 5 / 9], "objective": 13 / 18}),
    "B, huge C": (soft(XB, YB, 1e8), B_MODEL),
    "B, below the kink": (soft(XB, YB, 0.25), {"w": [0.5]}),
    "B, at the kink": (soft(XB, YB, 1 / 3), {"w": [2 / 3]}),
    "B, above the kink": (soft(XB, YB, 0.34), {"w": [2 / 3]}),
    "hard, in the plane": (
        cs.HardSVM([[1, 1], [0, 0], [3, 3], [4, 5]], YA),
        {"w": [0.5, 0.5], "b": -2, "a": [0.25, 0, 0.25, 0], "geometric_margin": math.sqrt(2)},
    ),
    "hard, tiny margin": (cs.HardSVM([0, 1e-5], [-1, 1]), {"w": [2e5], "b": -1}),
    "hard, tiny alpha": (cs.HardSVM(XA * 1e4, YA), {"w": [1e-4], "a": [0, 5e-9, 5e-9, 0]}),
    "hard, no intercept": (
        cs.HardSVM([[2, 0], [0, -4], [5, 5]], [1, -1, 1], intercept=False),
        {"w": [0.5, 0.25], "b": 0, "a": [0.25, 1 / 16, 0]},
    ),
    "far away": (soft([10001, 10003], [-1, 1]), {"w": [1], "b": -10002}),
    "off centre": (soft([100, 102], [-1, 1]), {"w": [1], "b": -101}),
    "tiny objective": (soft(np.array([0, 1, 8, 9]) * 1e6, YA), {"w": [2 / 7e6], "b": -9 / 7}),
    "timestamps": (soft(XB + 1.7e9, YB), {"w": [2 / 3], "slack": B_MODEL["slack"]}),
    "interval of b": (soft([0, 2], [-1, 1], 0.1), {"w": [0.2], "b_interval": (-1, 0.6), "b": -0.2}),
    "one point": (soft([5, 5], [-1, 1]), {"w": [0], "b_interval": (-1, 1), "b": 0}),
    "duplicates": (soft([1, 1, 3, 3], YA), {"w": [1], "b": -2, "on_margin": [0, 1, 2, 3]}),
    "far violators": (
        soft([1, 2, -2.5, 6, -1, -2, 2.5, -6], [1] * 4 + [-1] * 4),
        {"w": [0.5], "b": 0, "a": [1, 7 / 8, 1, 0] * 2},
    ),
    "no intercept": (
        soft([1, -2, 0.5], [1, -1, -1], 1.5, intercept=False),
        {"w": [0.75], "b": 0, "a": [1.5, 0, 1.5]},
    ),
    "weightless row": (
        soft([9, 0, 1, 3, 4], [-1, *YA], sample_weight=[0, 1, 1, 1, 1]),
        {"w": [1], "b": -2, "a": [0, 0, 0.5, 0.5, 0], "violators": []},
    ),
    "on the margin, with no pull": (
        cs.HardSVM([[0, 0], [2, 0], [2, 1], [3, 0]], [-1, 1, 1, 1]),
        {"w": [1, 0], "a": [0.5, 0.5, 0, 0], "on_margin": [0, 1, 2]},
    ),
    "column of labels": (soft(XA, YA[:, None]), A_MODEL),
    "sparse": (soft(csr_with_long_indices(XA), YA), A_MODEL),
    "precomputed": (soft(K, [-1, 1], 10, kernel="precomputed"), {"a": [0.5, 0.5], "b": -0.5}),
    "precomputed, no intercept": (
        soft(K, [-1, 1], 10, kernel="precomputed", intercept=False),
        {"a": [5 / 7, 3 / 7], "b": 0},
    ),
    "RBF": (
        soft([0, 1], [-1, 1], 10, kernel=cs.RBF(math.log(2))),
        {"a": [2, 2], "b": 0, "geometric_margin": 0.5},
    ),
    "hard RBF": (cs.HardSVM([0, 1], [-1, 1], kernel=cs.RBF(math.log(2))), {"a": [2, 2], "b": 0}),
}


def crossed():
    for name, (problem, expected) in CASES.items():
        kind = {"hard": isinstance(problem, cs.HardSVM), "linear": problem.kernel == cs.Linear()}
        for method in methods(**kind):
            yield pytest.param(problem, expected, method, id=f"{name}-{name_of(method)}")


@pytest.mark.parametrize(("problem", "expected", "method"), list(crossed()))
def test_known_answer(problem, expected, method):
    solution = cs.solve(problem, **method)
    assert solution.status == "optimal"
    assert solution.certificate.relative_gap <= 1e-9
    for name, value in expected.items():
        if name == "a":
            assert solution.alpha * problem.signs == pytest.approx(value, rel=1e-9, abs=0)
            assert solution.support.indices.tolist() == np.flatnonzero(value).tolist()
        elif name in ("on_margin", "violators"):
            assert getattr(solution.support, name).tolist() == value
        else:
            assert getattr(solution, name) == pytest.approx(
                value, rel=1e-9, abs=1e-9 * np.any(np.equal(value, 0))
            )


@pytest.mark.parametrize("C", np.geomspace(1e6, 1e10, 17))
def test_a_huge_C_costs_w_no_digits(C):
    assert cs.solve(soft(XB, YB, C)).w == pytest.approx([2 / 3], rel=1e-12)


@pytest.mark.parametrize("method", methods(hard=True), ids=name_of)
def test_the_witness_of_three_points(method):
    with pytest.raises(cs.NotSeparableError) as caught:
        cs.solve(cs.HardSVM([0, 1, 4], [1, -1, 1]), **method)
    assert caught.value.witness == pytest.approx([0.75, 1, 0.25], rel=1e-12)
    assert caught.value.margin_bound < 1e-14


@pytest.mark.parametrize("method", methods(hard=True, linear=False), ids=name_of)
def test_a_margin_too_small_to_resolve_is_not_called_inseparable(method):
    problem = cs.HardSVM(np.arange(12), np.arange(12) % 2, kernel=cs.RBF(0.01))
    with pytest.warns(cs.ConvergenceWarning):
        assert cs.solve(problem, **method).status != "optimal"


@pytest.mark.parametrize("method", methods(linear=False), ids=name_of)
def test_a_numerically_singular_gram_matrix(method):
    x = np.arange(100.0)
    problem = soft(x, x % 2, 10, kernel=cs.RBF(0.01))
    solution = cs.solve(problem, **method)
    scores = np.exp(-0.01 * (x - x[:, None]) ** 2) @ solution.alpha
    dual = 2 * problem.lam * (np.abs(solution.alpha).sum() - solution.alpha @ scores / 2)
    assert solution.objective == pytest.approx(dual, rel=1e-9)


def test_three_iterations_of_osqp_bracket_the_optimum():
    solution = quietly(soft(XB, YB), form="slack", solver="osqp", max_iter=3, refine=False)
    assert (solution.status, solution.raw.iterations) == ("iteration_limit", 3)
    assert solution.certificate.dual <= 13 / 18 + 1e-15 < solution.certificate.primal


def test_predictions_far_from_the_origin_keep_their_digits():
    solution = cs.solve(soft(XB + 1.7e9, YB))
    assert solution.decision_function(XB + 1.7e9) == pytest.approx(
        [-1, -1 / 3, 1 / 3, 1], abs=1e-14
    )


def test_multipliers_are_those_of_the_slack_and_min_norm_forms():
    assert cs.solve(soft(XB, YB)).multipliers == pytest.approx(np.array([5 / 9, 1, 1, 5 / 9]) / 4)
    assert cs.solve(cs.HardSVM(XA, YA)).multipliers == pytest.approx([0, 1, 1, 0])
