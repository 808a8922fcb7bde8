"""The checker's bounds, against answers that are known in closed form or in `decimal`."""

import decimal
import itertools
import math
import random
from decimal import Decimal
from fractions import Fraction as F
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from helpers import SET_A, SET_B, quietly
from proof_tools import by_hand, proven
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris

import convexsvm as cs
from convexsvm.errors import Evidence
from convexsvm.proof import checker

XOR = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]]), [0, 0, 1, 1]
PAIR = [[-1.0], [1]], [0, 1]
LOSSES = ["hinge", cs.TMargin(0.3), "squared_hinge", "squared", "logistic", cs.Exponential(0.7)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "proof.txt"


@pytest.fixture
def precise():
    with decimal.localcontext(prec=700):
        yield


def noisy(n=30, d=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.8)
    return X, X[:, 0] + rng.normal(size=n) > 0


def test_the_kernels_exp_is_within_its_stated_error(precise):
    rng = random.Random(0)
    edges = [0, 1, 2**160 - 1, 256 * checker.ONE - 1, 256 * checker.ONE, 2**400]
    decimal.getcontext().prec = 90
    for x in edges + [rng.getrandbits(rng.randrange(150, 210)) for _ in range(500)]:
        truth = (-Decimal(x) / checker.ONE).exp() * checker.ONE
        assert abs(checker.exp_fixed(x) - truth) < 2**36


def test_the_rounded_up_exp_and_log_keep_their_relative_precision(precise):
    for p, q in [(0, 1), (1, 3), (-1, 3), (2048, 1), (-1000, 1), (1, 10**90), (-(10**5), 101)]:
        truth = F((Decimal(p) / q).exp())
        assert truth <= checker.exp_above(F(p, q)) <= truth * (1 + F(1, 10**45))
    assert 0 < checker.exp_above(F(-(10**999))) < F(1, 2**2048)
    near_one = itertools.product([1, 10, 21, 22, 23, 25, 60, 300], [-1, 0, 1])
    for x in [F(1, 3**2000), F(7**999, 3), *(1 + F(step, 10**k) for k, step in near_one)]:
        truth = F((Decimal(x.numerator) / x.denominator).ln())
        assert truth <= checker.log_above(x) <= truth + abs(truth) / 10**22


KNOWN = [
    (cs.SoftSVM(*SET_A, C=1), F(1, 8)),
    (cs.SoftSVM(*SET_B, C=1), F(13, 18)),
    (cs.SoftSVM(*SET_B, C=3), F(2, 3) + F(1, 54)),
    (cs.SoftSVM(*SET_B, lam=0.1), F(2, 3) + F(0.1) * F(4, 9)),
    (cs.SoftSVM(SET_B[0] + 1.7e9, SET_B[1], C=1), F(13, 18)),
    (cs.SoftSVM(sparse.csr_array(SET_B[0]), SET_B[1], C=1), F(13, 18)),
    (cs.SoftSVM([[1e99], *SET_A[0]], [-1, *SET_A[1]], C=1, sample_weight=[0, 1, 1, 1, 1]), F(1, 8)),
    (cs.SoftSVM([[5], [5]], [0, 1], C=1), 1),
    (cs.SoftSVM([[1], [-2], [0.5]], [1, 0, 0], C=1.5, intercept=False), F(29, 48)),
    (cs.SoftSVM(*PAIR, C=1, loss="squared_hinge"), F(1, 5)),
    (cs.SoftSVM(*SET_B, C=1, loss="perceptron"), 0),
    (cs.SoftSVM([[2, 1], [-2, -1]], [1, 0], C=1, penalty="l1"), F(1, 4)),
    (cs.SoftSVM([[2, 1], [1, 4]], [0, 1], C=10, kernel="precomputed"), F(1, 40)),
    (cs.HardSVM([[1, 1], [0, 0], [3, 3], [4, 5]], [0, 0, 1, 1]), F(1, 2)),
    (cs.HardSVM([[0], [1e-5]], [0, 1]), 4 / F(1e-5) ** 2),
    (cs.HardSVM(*XOR, kernel=cs.Polynomial(2)), F(1, 2)),
]


@pytest.mark.parametrize(("problem", "optimum"), KNOWN)
def test_known_optima_lie_between_the_bounds(problem, optimum, path):
    result = proven(cs.solve(problem), path, problem)
    assert result.holds
    assert result.assumptions == ()
    assert result.lower <= optimum <= result.upper <= optimum * (1 + F(1, 10**9))
    assert type(result.lower) is type(result.upper) is F


@pytest.mark.parametrize("zeros", [[], [0] * 20], ids=["dense", "sparse"])
@pytest.mark.parametrize(("kernel", "distance"), [(cs.RBF(0.7), 5), (cs.Laplacian(0.7), 3)])
def test_two_points_under_a_distance_kernel(kernel, distance, zeros, path, precise):
    optimum = F(2 / (1 - (-Decimal.from_float(0.7) * distance).exp()))
    problem = cs.HardSVM([[0, 2, *zeros], [1, 0, *zeros]], [0, 1], kernel=kernel)
    beta = optimum / 2 * (1 + F(1, 10**44))  # The margins must be at least 1 beyond all doubt.
    result = by_hand(path, problem, [-beta, beta], 0, [optimum, optimum])
    assert optimum - F(1, 10**40) < result.lower < optimum < result.upper < optimum + F(1, 10**40)


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_a_smooth_loss_at_a_chosen_optimum(loss, path, precise):
    """On two symmetric points, w = 1 is optimal where 2λ = −ℓ′(1). λ is rounded, so P* ≤ P(1)."""
    e = Decimal(-1).exp()
    value, slope = map(F, ((1 + e).ln(), e / (1 + e)) if loss == "logistic" else (e, e))
    problem = cs.SoftSVM(*PAIR, lam=float(slope / 2), loss=loss)
    result = by_hand(path, problem, [1], 0, [slope / 2] * 2)
    at_one = value + F(problem.lam)
    assert at_one - F(1, 10**30) < result.lower < at_one < result.upper < at_one + F(1, 10**40)


def test_raw_breast_cancer(path):
    result = proven(cs.solve(cs.SoftSVM(*load_breast_cancer(return_X_y=True), C=1)), path)
    assert result.holds
    assert float(result.lower) == pytest.approx(0.085897584736, rel=1e-9)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"penalty": "l1"},
        {"penalty": cs.ElasticNet(0.3)},
        {"kernel": cs.RBF(0.5)},
        {"kernel": cs.Laplacian(0.5)},
        {"kernel": cs.Polynomial(3, 0.3, 0.7)},
        {"kernel": lambda A, B: (1 + A @ B.T) ** 2},
    ],
)
def test_every_loss_penalty_and_kernel(loss, intercept, settings, path):
    weights = np.arange(30) % 4 * 0.3
    problem = cs.SoftSVM(
        *noisy(), C=2, loss=loss, intercept=intercept, sample_weight=weights, **settings
    )
    result = proven(cs.solve(problem), path, problem)
    assert result.holds
    assert result.lower <= result.upper


@pytest.mark.parametrize("loss", [*LOSSES, "perceptron"], ids=str)
@pytest.mark.parametrize("penalty", ["l2", "l1", "elastic_net"])
def test_no_point_however_wrong_gives_a_false_bound(loss, penalty, path):
    def limits(v):
        return [v.w[0] + v.b <= 0.25, v.w[1] == 0]

    X, y = noisy(8, 2)
    problem = cs.SoftSVM(X, y, lam=0.05, loss=loss, penalty=penalty, constraints=limits)
    v = SimpleNamespace(w=cp.Variable(2), b=cp.Variable())
    mean_loss = cp.sum(problem.loss.expression(cp.multiply(problem.signs, X @ v.w + v.b))) / 8
    program = cp.Problem(cp.Minimize(mean_loss + 0.05 * problem.penalty.expression(v.w)), limits(v))
    optimum = program.solve(solver="CLARABEL")
    solution = quietly(problem)
    u, (nu, equality) = solution.multipliers, solution.constraint_multipliers
    of_rows = (
        [u, -u]
        if loss == "squared"
        else [u * getattr(loss, "t", getattr(loss, "temperature", 1.0))]
    )
    best = np.maximum(np.hstack([*of_rows, nu, equality, -equality]), 0)
    rng = np.random.default_rng(0)
    for size in np.logspace(-7, 1, 17):
        w, b = (v.w.value + size * rng.normal(size=2)) * [1, 0], v.b.value - size
        wrong = np.abs(best + size * rng.normal(size=len(best)))
        assert by_hand(path, problem, w, b, wrong).lower == -math.inf
        result = by_hand(path, problem, w, b, wrong, repair=True)
        assert -math.inf < result.lower - 1e-7 <= optimum <= result.upper + 1e-7
        assert size > 1e-7 or result.lower > optimum - 1e-3


def test_no_penalty_needs_multipliers_that_cancel_exactly(path):
    problem = cs.SoftSVM(*SET_B, penalty=None)
    u = [F(1, 12), F(1, 4), F(1, 4), F(1, 12)]
    result = by_hand(path, problem, [F(2, 3)], -1, u)
    assert (result.holds, result.lower, result.upper) == (True, F(2, 3), F(2, 3))
    tiny = F(1, 7**20000)
    result = by_hand(path, problem, [F(2, 3)], -1, [u[0] + tiny, u[1], u[2], u[3] + tiny])
    assert (result.holds, result.lower) == (False, -math.inf)
    result = by_hand(path, problem, [F(2, 3) + tiny], -1, u)
    assert result.upper == F(2, 3) + tiny / 4
    assert "0.666666666666666 and 0.666666666666667" in repr(result)


def test_constraints_must_hold_exactly(path):
    """With w ≥ 2 on set A, ‖w‖² = 4 and ν = 2w."""
    problem = cs.HardSVM(*SET_A, constraints=lambda v: [v.w >= 2])
    result = by_hand(path, problem, [2], -4, [0, 0, 0, 0, 4])
    assert (result.holds, result.lower, result.upper) == (True, 4, 4)
    result = by_hand(path, problem, [2 - F(1, 10**99)], -4, [0, 0, 0, 0, 4])
    assert (result.holds, result.lower, result.upper) == (False, 4, math.inf)


def test_a_constraint_on_the_intercept(path):
    """With b = −3 on set A, the row at 3 needs w = 4/3. Then 2w = 3u, and u = ν."""
    problem = cs.HardSVM(*SET_A, constraints=lambda v: [v.b == -3])
    result = by_hand(path, problem, [F(4, 3)], -3, [0, 0, F(8, 9), 0, F(8, 9), 0])
    assert result.lower == result.upper == F(16, 9)


def test_a_hard_margin_must_hold_exactly(path):
    problem, short = cs.HardSVM(*SET_A), 1 - F(1, 10**99)
    assert by_hand(path, problem, [1], -2).upper == 1
    assert by_hand(path, problem, [short], -2 * short).upper == math.inf


def test_a_model_of_monomials(path):
    """f = −x₁x₂ solves XOR. That monomial has κ = 2γ², and each multiplier is ‖w‖²/2."""
    problem = cs.HardSVM(*XOR, kernel=cs.Polynomial(2, 0.5, 3))
    result = by_hand(path, problem, [0, -1], 0, [1] * 4, ((0, 0), (1, 1)))
    assert result.lower == result.upper == 2
    # κ is c² = 9 for the constant, and 2γc = 3 for x₁.
    result = by_hand(path, problem, [-2, F(1, 2), F(1, 2)], 0, [], ((1, 1), (0, 0), (1, 0)))
    assert result.upper == 8 + F(1, 36) + F(1, 12)
    for monomials in [((1, 1), (1, 1)), ((1, 1), (2, 1)), ((1, 1), (-1, 1))]:
        with pytest.raises(cs.InputError, match="monomial"):
            by_hand(path, problem, [-1, 1], 0, [], monomials)


def failure(problem, multipliers):
    error = cs.InfeasibleConstraintsError()
    error._evidence = Evidence(dict(enumerate(map(F, multipliers))), problem)
    return error


ROW = [[0], [1], [4]], [1, 0, 1]
COPIES = [[1], [1], [4]], [1, 0, 1]
CUBIC = [[0], [1], [2], [3]], [0, 1, 0, 1]


def contradiction(v):
    return [v.w >= 1, 2 * v.w <= 1]


@pytest.mark.parametrize(
    ("problem", "witness", "word"),
    [
        (cs.HardSVM(*ROW), [F(3, 4), 1, F(1, 4)], "inseparable"),
        (cs.HardSVM([[1], [2]], [0, 1], intercept=False), [2, 1], "inseparable"),
        (cs.HardSVM(*COPIES, kernel=cs.RBF(1)), [1, 1], "inseparable"),
        (cs.HardSVM(*CUBIC, kernel=cs.Polynomial(2)), [1, 3, 3, 1], "inseparable"),
        (cs.HardSVM(np.ones((2, 2)), [0, 1], kernel="precomputed"), [1, 1], "inseparable"),
        (cs.SoftSVM(*SET_A, C=1, constraints=contradiction), [0, 0, 0, 0, 2, 1], "infeasible"),
        (cs.HardSVM(*SET_A, constraints=lambda v: [v.w <= 0.5]), [0, 1, 1, 0, 2], "infeasible"),
    ],
)
def test_a_witness_must_cancel_exactly(problem, witness, word, path):
    result = proven(failure(problem, witness), path, problem)
    assert (result.holds, result.lower, result.upper) == (True, math.inf, math.inf)
    assert f"proven {word}" in str(result)
    with pytest.raises((cs.NotSeparableError, cs.InfeasibleConstraintsError)) as raised:
        cs.solve(problem)
    assert raised.value._evidence.problem is problem
    assert f"proven {word}" in str(proven(raised.value, path, problem))
    nearly = [*witness[:-1], witness[-1] + F(1, 10**60)]
    for false in (nearly, [0], [-value for value in witness]):
        with pytest.raises(cs.InputError, match=r"witness is false|multiplier is negative"):
            proven(failure(problem, false), path)


@pytest.mark.parametrize(
    ("problem", "witness"),
    [
        (cs.SoftSVM(*ROW, C=1), [3, 4, 1]),
        (cs.HardSVM(*ROW, kernel=cs.RBF(1e-99)), [3, 4, 1]),
        (cs.HardSVM(*CUBIC, kernel=cs.Polynomial(3)), [1, 3, 3, 1]),
        (cs.HardSVM(*SET_A, constraints=lambda v: [v.w <= 1]), [0, 1, 1, 0, 2]),
    ],
)
def test_a_feasible_problem_has_no_witness(problem, witness, path):
    with pytest.raises(cs.InputError, match="witness is false"):
        proven(failure(problem, witness), path)


def test_a_stopped_solve_has_valid_bounds(path):
    solution = quietly(cs.SoftSVM(*SET_B, C=1), solver="osqp", max_iter=3, refine=False)
    result = proven(solution, path)
    assert not result.holds
    assert result.lower <= F(13, 18) <= result.upper
    assert "NOT proven optimal" in str(result)


def test_semidefiniteness_is_decided_exactly():
    rng = np.random.default_rng(0)
    for _ in range(300):
        A = rng.integers(-1, 2, size=(5, rng.integers(1, 6)))
        K = A @ A.T - np.diag(rng.random(5) < 0.1)
        triangle = [row[: i + 1] for i, row in enumerate(K.tolist())]
        assert checker.is_semidefinite(triangle) == (np.linalg.eigvalsh(K)[0] > -1e-10)


@pytest.mark.parametrize(("n", "ridge", "words"), [(60, 1, "too large"), (20, 0, "not quite")])
def test_semidefiniteness_is_otherwise_an_assumption(n, ridge, words, path):
    X, y = noisy(n)
    problem = cs.SoftSVM(X @ X.T + ridge * np.eye(n), y, C=1, kernel="precomputed")
    result = proven(cs.solve(problem), path)
    assert result.holds
    assert words in result.assumptions[0]
    assert "Assumed: The kernel matrix is positive semidefinite" in str(result)


@pytest.mark.parametrize(
    "settings",
    [{}, {"kernel": "linear"}, {"multi_class": "ovr"}, {"kernel": "precomputed"}, {"C": math.inf}],
)
def test_an_estimator_is_proven_pair_by_pair(settings, path):
    X, y = (each[::3] for each in load_iris(return_X_y=True))
    X = X @ X.T if settings.get("kernel") == "precomputed" else X
    names = np.array(["01", 'b "é"\n', "c d"])
    model = cs.ConvexSVC(**settings).fit(X, names[y], sample_weight=np.arange(50) % 5 / 3)
    result = proven(model, path)
    assert result.holds
    assert path.read_text().count("\nrow ") == 50
    assert result.parts[0].classes[1] == names[0 if "multi_class" in settings else 1]
    objectives = [solution.objective for solution in model.solutions_]
    assert [float(part.upper) for part in result.parts] == pytest.approx(objectives, rel=1e-9)
    with pytest.raises(cs.InputError, match="of 3 problems"):
        cs.verify(path, model.solutions_[0].problem)
