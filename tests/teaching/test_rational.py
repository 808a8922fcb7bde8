"""Exact answers, against derivations and against the KKT conditions written out here."""

import dataclasses
import itertools
import pickle
from decimal import Decimal
from fractions import Fraction as F

import numpy as np
import pandas as pd
import pytest
from flint import fmpq
from helpers import SET_A, SET_B, blobs, quietly
from scipy import optimize, sparse

import convexsvm as cs


def exact(problem):
    return cs.rational(cs.solve(problem))


def assert_optimal(answer, K, y, costs, intercept=True):
    """`costs` is None for a hard margin."""
    alpha, y = np.array(answer.alpha), y.astype(object)
    a, margins = y * alpha, y * (K @ alpha + answer.b)
    assert all(type(value) is F for value in [*alpha, *answer.slack, answer.b, answer.objective])
    assert alpha.sum() == 0 if intercept else answer.b == 0
    assert (a >= 0).all()
    assert (a[margins > 1] == 0).all()
    if costs is None:
        assert (margins >= 1).all()
        assert answer.objective == alpha @ K @ alpha
    else:
        assert (a <= costs).all()
        assert (a == costs)[margins < 1].all()
        total = alpha @ K @ alpha / 2 + costs @ np.maximum(1 - margins, 0)
        assert answer.objective == total / costs.sum()
    assert answer.margins == tuple(margins)
    assert answer.gap == 0


def as_typed(X):
    return np.array([[F(repr(value)) for value in row] for row in X.tolist()])


def test_set_b():
    answer = exact(cs.SoftSVM(*SET_B, C=1))
    assert (answer.w, answer.b, answer.objective, answer.gap) == ((F(2, 3),), -1, F(13, 18), 0)
    assert answer.alpha == (F(-5, 9), 1, -1, F(5, 9))
    assert answer.slack == (0, F(4, 3), F(4, 3), 0)
    assert answer.multipliers == (F(5, 36), F(1, 4), F(1, 4), F(5, 36))
    assert answer.pivots == 0
    for text in repr(answer), answer._repr_html_():
        assert "objective=13/18, multipliers=(5/36, 1/4, 1/4, 5/36)" in text
        assert "the optimum is 26/9, alpha=(-5/9, 1, -1, 5/9)" in text
    assert pickle.loads(pickle.dumps(answer)).w == answer.w


@pytest.mark.parametrize(
    ("problem", "w", "b"),
    [
        (cs.HardSVM([[1, 1], [0, 0], [3, 3], [4, 5]], SET_A[1]), [F(1, 2)] * 2, -2),
        (cs.HardSVM([0, 1e-5], [0, 1]), [200_000], -1),
        (cs.HardSVM([0.1, 0.4], [0, 1]), [F(20, 3)], F(-5, 3)),
        (cs.HardSVM(np.float32([0.1, 0.4]), [0, 1]), [F(20, 3)], F(-5, 3)),
        (cs.HardSVM([Decimal("0.1"), Decimal("0.4")], [0, 1]), [F(20, 3)], F(-5, 3)),
        (cs.HardSVM(sparse.csr_array([[0.1], [0.4]]), [0, 1]), [F(20, 3)], F(-5, 3)),
        (cs.HardSVM([F(1, 3), 1], [0, 1]), [3], -2),
        (cs.HardSVM(pd.DataFrame({"a": [F(1, 3), 1], "b": [0.1, 0.1]}), [0, 1]), [3, 0], -2),
        (cs.SoftSVM(*SET_B, C=1e8), [F(2, 3)], -1),
        (cs.SoftSVM(SET_B[0] + 1.7e9, SET_B[1], C=1), [F(2, 3)], -1 - F(34 * 10**8, 3)),
        (cs.SoftSVM([1, -2, 0.5], [1, 0, 0], C=1.5, intercept=False), [F(3, 4)], 0),
        (cs.SoftSVM([9, 0, 1, 3, 4], [0, 0, 0, 1, 1], C=1, sample_weight=[0, 1, 1, 1, 1]), [1], -2),
        (cs.SoftSVM([1, 1, 3, 3], SET_A[1], C=1), [1], -2),
    ],
)
def test_known_models(problem, w, b):
    answer = exact(problem)
    assert (answer.w, answer.b) == (tuple(w), b)


@pytest.mark.parametrize(
    ("options", "C"),
    [
        ({"C": 0.1}, F(1, 10)),
        ({"C": np.float32(0.1)}, F(1, 10)),
        ({"C": F(1, 7)}, F(1, 7)),
        ({"lam": 0.7}, F(5, 28)),
        ({"lam": F(7, 6)}, F(3, 28)),
        ({"C": 1, "sample_weight": [F(1, 7)] * 4}, F(1, 7)),
        ({"C": F(1, 3) - F(1, 10**30)}, F(1, 3) - F(1, 10**30)),
        ({"C": F(1, 3) + F(1, 10**30)}, F(1, 3) + F(1, 10**30)),
    ],
)
def test_the_strength_counts_as_given(options, C):
    assert exact(cs.SoftSVM(*SET_B, **options)).w == (min(2 * C, F(2, 3)),)


def test_with_no_free_row_b_is_the_middle_of_its_interval():
    answer = exact(cs.SoftSVM([0, 2], [0, 1], C=0.1))
    assert (answer.w, answer.b_interval, answer.b) == ((F(1, 5),), (-1, F(3, 5)), F(-1, 5))
    assert exact(cs.SoftSVM([5, 5], [0, 1], C=1)).b_interval == (-1, 1)


def test_kernels():
    K = [[2, 1], [1, 4]]
    answer = exact(cs.SoftSVM(K, [0, 1], C=10, kernel="precomputed"))
    assert (answer.alpha, answer.b) == ((F(-1, 2), F(1, 2)), F(-1, 2))
    assert not hasattr(answer, "w")
    answer = exact(cs.SoftSVM(K, [0, 1], C=10, kernel="precomputed", intercept=False))
    assert answer.alpha == (F(-5, 7), F(3, 7))
    # Two points a distance r apart have ‖w‖² = 4/r², and r² = (1/3 + 1/7)² − (1/7)².
    kernel = cs.Polynomial(2, F(1, 3), F(1, 7))
    assert exact(cs.HardSVM([0, 1], [0, 1], kernel=kernel)).objective == 4 / F(91, 441)


def test_what_float64_cannot_see_is_pivoted_to():
    tiny = F(1, 10**30)
    for x in ([0, 1, 1 + tiny, 3], [0, 1 + tiny, 1, 3]):
        answer = exact(cs.HardSVM(x, [0, 0, 0, 1]))
        assert answer.w == (2 / (2 - tiny),)
    assert cs.rational(cs.HardSVM([1, 1 + tiny], [0, 1])).w == (2 / tiny,)


@pytest.mark.parametrize("options", [{"solver": "subgradient"}, {"form": "slack", "refine": False}])
def test_an_unfinished_solution_will_do(options):
    solution = quietly(cs.SoftSVM(*SET_B, C=1), max_iter=2, **options)
    assert solution.status != "optimal"
    assert cs.rational(solution).objective == F(13, 18)


def degenerate_case(seed):
    """Small integers, so that ties, copies and singular faces abound."""
    generator = np.random.default_rng(seed)
    n, d = generator.integers(2, 14), generator.integers(1, 4)
    X = generator.integers(-2, 3, (n, d)).astype(object) * F(1, int(generator.integers(1, 4)))
    y = np.append([-1, 1], generator.choice([-1, 1], n - 2))
    K, kernel = X @ X.T, "linear"
    if seed % 3 == 1:
        K, kernel = (K + 1) ** 2, cs.Polynomial(2)
    elif seed % 3 == 2:
        X, kernel = K, "precomputed"
    weights = np.append([1, 2], generator.integers(0, 3, n - 2))
    start = generator.choice([0, 0, 0.3, 1, 100], n) * generator.integers(2)
    return X, y, K, {"kernel": kernel, "intercept": seed % 4 > 0}, weights, start


def started_from(problem, alpha):
    """A solution that claims to be optimal, so that its wrong α is pivoted from."""
    return dataclasses.replace(cs.solve(cs.SoftSVM(*SET_B, C=1)), problem=problem, alpha=alpha)


@pytest.mark.parametrize("seed", range(60))
def test_degenerate_soft_margins_from_any_start(seed):
    X, y, K, options, weights, start = degenerate_case(seed)
    C = [F(1, 20), F(1, 2), F(1), F(30)][seed // 4 % 4]
    problem = cs.SoftSVM(X, y, C=C, sample_weight=weights, **options)
    answer, other = cs.rational(started_from(problem, start)), cs.rational(problem)
    assert_optimal(answer, K, y, C * weights.astype(object), options["intercept"])
    assert (answer.objective, answer.b_interval) == (other.objective, other.b_interval)


@pytest.mark.parametrize("seed", range(60))
def test_degenerate_hard_margins_from_any_start(seed):
    X, y, K, options, _, start = degenerate_case(seed)
    solution = started_from(cs.HardSVM(X, y, **options), start)
    rows = y[:, None] * np.column_stack([K, np.full(len(y), options["intercept"])]).astype(float)
    search = optimize.linprog(0 * rows[0], -rows, -np.ones(len(y)), bounds=(None, None))
    if search.status == 0:
        assert_optimal(cs.rational(solution), K, y, None, options["intercept"])
        return
    with pytest.raises(cs.NotSeparableError) as caught:
        cs.rational(solution)
    u = caught.value.witness
    assert u.min() >= 0
    assert u.sum() == pytest.approx(1 + options["intercept"])
    assert u @ rows == pytest.approx(0, abs=1e-12)
    assert caught.value.margin_bound == 0


@pytest.mark.parametrize("hard", [False, True])
def test_200_rows_of_10_full_precision_features(hard):
    X, y = blobs(200, 10, noise=1.0 - hard)
    problem = cs.HardSVM(X, y) if hard else cs.SoftSVM(X, y, C=0.3)
    solution, rows = cs.solve(problem), as_typed(X)
    answer = cs.rational(solution)
    w, alpha = np.array(answer.w), np.array(answer.alpha)
    a, margins = y * alpha, y * (rows @ w + answer.b)
    assert (w == alpha @ rows).all()
    assert alpha.sum() == 0
    assert a.min() == 0 == a[margins > 1].max()
    assert margins.min() == 1 if hard else {a.max()} == set(a[margins < 1]) == {F(3, 10)}
    assert float(answer.objective) == pytest.approx(solution.objective, rel=1e-9)


def test_fractions_too_long_for_python_to_print_are_shown_rounded():
    X, y = blobs(30, 9)
    solution = cs.solve(cs.HardSVM(X, y, kernel=cs.Polynomial(8, 0.1)))
    answer = cs.rational(solution)
    assert answer.objective.denominator > 10**4300
    for text in (repr(answer), answer._repr_html_(), cs.explain(answer).text):
        assert f"≈{solution.objective:.6g}" in text


@pytest.mark.parametrize(
    ("problem", "alpha", "intercepts"),
    [
        # The gap is 0 in each of these, and one constraint is broken.
        pytest.param(cs.HardSVM([0, 1], [0, 1]), [0, 0], (0, 0), id="a margin is below 1"),
        pytest.param(cs.HardSVM([0, 1], [0, 1]), [-6, 3], (-1, -1), id="the classes' sums differ"),
        pytest.param(cs.HardSVM([0, 1, 2], [0, 1, 1]), [-8, 12, -4], (-1, -1), id="a is negative"),
        pytest.param(cs.SoftSVM([0, 1], [0, 1], C=1), [-2, 2], (-1, -1), id="a is above C"),
        pytest.param(cs.HardSVM([-1, 3], [0, 1], intercept=False), [-1, 0], (-1, -1), id="b ≠ 0"),
        # These are feasible, and the gap is not 0.
        pytest.param(cs.HardSVM([0, 1], [0, 1]), [-3, 3], (-1, -1), id="a beyond the margin"),
        pytest.param(cs.SoftSVM([0, 1], [0, 1], C=1), [0, 0], (0, 0), id="slack with a below C"),
        pytest.param(cs.SoftSVM([0, 1], [0, 1], C=1), [-1, 1], (-2, 0), id="the least b"),
        pytest.param(cs.SoftSVM([0, 1], [0, 1], C=1), [-1, 1], (-1, 1), id="the greatest b"),
    ],
)
def test_a_wrong_answer_from_the_pivoting_is_never_returned(
    problem, alpha, intercepts, monkeypatch
):
    def faulty(method):
        method.alpha = np.array(list(map(fmpq, alpha)), object)
        return tuple(map(fmpq, intercepts))

    monkeypatch.setattr("convexsvm.teaching.rational.ActiveSet.run", faulty)
    with pytest.raises(cs.ConvexSVMError, match="fails the KKT conditions"):
        cs.rational(problem)


def test_a_kernel_matrix_that_is_indefinite_only_by_rounding_is_refused():
    solution = cs.solve(cs.SoftSVM([[1, 1], [1, 1 - 1e-16]], [0, 1], C=1, kernel="precomputed"))
    with pytest.raises(cs.InputError, match="not positive semidefinite"):
        cs.rational(solution)


def is_accepted(K):
    """Whether `rational` takes this kernel matrix for semidefinite."""
    try:
        cs.rational(cs.SoftSVM(K * F(1, K.max()), np.arange(len(K)) > 0, C=1, kernel="precomputed"))
    except cs.InputError as error:
        if "not positive semidefinite" not in str(error):
            raise
        return False
    return True


@pytest.mark.parametrize("seed", range(20))
def test_the_least_change_to_a_singular_matrix_decides_whether_it_is_semidefinite(seed):
    generator = np.random.default_rng(seed)
    n = int(generator.integers(2, 9))
    large = generator.integers(-(2**62), 2**62, (n, n)).astype(object) ** (1 + seed % 3)
    for rank, change in itertools.product([n - 1, n], [-1, 0, 1]):
        K = large[:, :rank] @ large[:, :rank].T + change * np.eye(n, dtype=object)
        assert is_accepted(K) == (rank == n or change >= 0)


def test_an_eigenvalue_too_near_0_for_floating_point():
    big = 10**40
    for change in (-1, 1):  # The determinant is `change`.
        assert is_accepted(np.array([[1, big], [big, big**2 + change]], object)) == (change > 0)
    K = np.eye(160, dtype=object)
    K[:2, :2] = [[1, 1], [1, 1 + F(1, 10**950)]]
    with pytest.raises(cs.InputError, match="too large to prove"):
        cs.rational(cs.HardSVM(K, np.arange(160) % 2, kernel="precomputed"))


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (cs.SoftSVM(*SET_B, C=1, kernel=cs.RBF(1)), "not RBF"),
        (cs.SoftSVM(*SET_B, C=1, loss="logistic"), "the loss Logistic"),
        (cs.SoftSVM(*SET_B, C=1, penalty="l1"), "the penalty L1"),
        (cs.SoftSVM(*SET_B, C=1, constraints=lambda v: [v.w <= 1]), "has constraints"),
        (cs.SoftSVM(*blobs(501, 2), C=1), "at most 500 rows"),
        (cs.SoftSVM(*blobs(9, 101), C=1), "100 features"),
        (cs.SoftSVM(*blobs(9, 2), C=1, kernel=cs.Polynomial(40, 0.01)), "takes 1,000"),
        (cs.HardSVM(*blobs(70, 40), kernel=cs.Polynomial(15, 0.01)), "takes 25,000"),
        (cs.Softmax(*SET_B, lam=1), "not Softmax"),
    ],
)
def test_refusals(problem, message):
    with pytest.raises(cs.InputError, match=message):
        cs.rational(problem)
