"""`check`, on answers that were worked out by hand."""

import itertools
import re
from fractions import Fraction as F

import cvxpy as cp
import numpy as np
import pytest
from helpers import SET_A, SET_B
from scipy import optimize, sparse

import convexsvm as cs

B = cs.SoftSVM(*SET_B, C=1)
FOUR = cs.HardSVM([[1, 1], [0, 0], [3, 3], [4, 5]], [-1, -1, 1, 1])
LOOSE_B = cs.SoftSVM([0, 2], [-1, 1], C=F(1, 10))  # w = 1/5, and b is anywhere in [−1, 3/5].
TWINS = cs.SoftSVM([1, 1, 3, 3], [-1, -1, 1, 1], C=1)
TWINS_RBF = cs.HardSVM([0, 0, 1], [-1, -1, 1], kernel=cs.RBF(np.log(2)))
IDLE = cs.HardSVM([[0, 0], [0, 1], [2, 0]], [-1, -1, 1])  # Row 1 is on the margin, with α = 0.
TANGLED = cs.HardSVM([0, 1, 4], [1, -1, 1])
CAPPED = cs.SoftSVM(*SET_B, C=1, constraints=lambda v: [v.w <= 0.5, v.b <= 9])
TWICE = cs.SoftSVM(*SET_B, C=1, constraints=lambda v: [v.w <= 0.5, 2 * v.w <= 1])
PINNED = cs.HardSVM(*SET_A, constraints=lambda v: [v.b == -3])  # w = 4/3, held by row 2 alone.
LASSO = cs.HardSVM([[1, 1], [-1, -1]], [1, -1], penalty="l1")
GRAM = cs.SoftSVM([[2, 1], [1, 4]], [-1, 1], C=10, kernel="precomputed", intercept=False)
LOGISTIC = cs.SoftSVM([-1, 1], [-1, 1], C=2 * np.log(3), loss="logistic")  # w = 2C/(1 + eʷ)
SQUARED = cs.SoftSVM([-4, -1, 1, 4], [-1, -1, 1, 1], C=F(1, 2), loss="squared")  # w = 2/7
THREE = cs.SoftSVM([0, 2, 5], [-1, 1, 1], C=1)
ISLR = cs.HardSVM([[3, 4], [2, 2], [4, 4], [1, 4], [2, 1], [4, 3], [4, 1]], [1] * 4 + [-1] * 3)
THRESHOLD = cs.SoftSVM(
    [0, 1, 2, 3, 4, 6],
    [-1, 1, -1, -1, 1, 1],
    loss="perceptron",
    penalty=None,
    constraints=lambda v: [v.w == 1],
)


class Absolute(cs.Loss):
    """|1 − m|, whose kink is not a corner."""

    def value(self, margins):
        return np.abs(1 - margins)

    def subgradient(self, margins):
        return np.sign(margins - 1)

    def conjugate(self, slopes):
        return slopes


RIGHT = [
    (THREE, {"slack": [0, 0, 1e-30], "alpha": [0.5, 0.5, 1e-10]}),
    (THREE, {"slack": [-1e-9, 1e-9, 0], "alpha": [0.5, 0.5, -1e-10]}),
    (IDLE, {"w": [1, 1e-9]}),
    (cs.SoftSVM([-1, 1], [-1, 1], C=1), {"b": 1e-7}),
    (cs.HardSVM([0, 1, 4, 9], [1, -1, 1, 1]), {"witness": [0.75, 1, 0.25, -1e-10]}),
    (cs.HardSVM([[0, 0], [0, 0], [5, 1]], [1, -1, 1]), {"witness": [1, 1, 1e-10]}),
    (B, {"alpha": np.array([5, 9, 9, 5]) / 36}),
    (B, {"w": "2/3", "b": "−1", "alpha": "(5/9, 1, 1, 5/9)", "support": "{0,1,2,3}"}),
    (FOUR, {"w": ["0,5", "1/2"], "geometric_margin": "√2", "support": ["0", 2.0]}),
    # The mean loss is least wherever one false positive balances one false negative.
    (THRESHOLD, {"threshold": 2.5, "w": 1, "b": -2.5, "objective": F(1, 3)}),
    (THRESHOLD, {"threshold": 3}),
    (THRESHOLD, {"b": -2}),
    (B, {"threshold": 1.5}),
    (B, {"objective": "26/9", "alpha": "[5/9, C, C, 5/9]"}),
    (B, {"alpha": np.array([-5, 9, -9, 5]) / 36}),
    (B, {"w": 0.66661234}),
    (B, {"w": 0.6661234567891234}),
    (B, {"w": "array([0.66666667])", "b": "[np.float64(-1.0)]"}),
    (CAPPED, {"constraint_multipliers": [1.5, 0]}),
    (TWINS, {"alpha": [-0.5, 0.1, 0.4], "support": [1, 2, 3]}),
    (LASSO, {"w": [1, 0], "b": 0}),
    (cs.SoftSVM(TWINS.X, TWINS.y, C=1, loss=Absolute()), {"alpha": [-1, 0.5, 0.2, 0.3]}),
    (B, {"w": F(2, 3), "b": -1, "objective": F(13, 18), "slack": [0, F(4, 3), F(4, 3), 0]}),
    (B, {"alpha": [F(5, 9), 1, 1, F(5, 9)], "support": {3, 2, 1, 0}, "geometric_margin": 1.5}),
    (B, {"alpha": [-F(5, 9), 1, -1, F(5, 9)]}),
    (B, {"w": 0.667, "alpha": [0.556, 1, 1, 0.556], "tol": 1e-3}),
    (FOUR, {"w": [0.5, 0.5], "b": -2, "alpha": [0.25, 0, 0.25, 0], "support": [0, 2]}),
    (LOOSE_B, {"b": -1, "slack": [0, F(8, 5)]}),
    (LOOSE_B, {"b": F(3, 5), "slack": [F(8, 5), 0]}),
    (TWINS, {"alpha": [0.5, 0, 0.1, 0.4], "support": [0, 2, 3]}),
    (TWINS, {"alpha": [0, 0.5, 0.5, 0]}),
    (TWINS, {"support": [1, 3]}),
    (TWINS_RBF, {"alpha": [F(1, 3), F(5, 3), 2], "b": 0}),
    (IDLE, {"w": [1, 0], "support": [0, 2]}),
    (TANGLED, {"witness": [F(3, 4), 1, F(1, 4)]}),
    (cs.HardSVM(*SET_B), {"witness": [0.5, 1, 0.5, 0]}),
    (cs.HardSVM(*SET_B), {"witness": [0, 0.5, 1, 0.5]}),
    (cs.HardSVM([1, 2], [1, -1], intercept=False), {"witness": [F(2, 3), F(1, 3)]}),
    (cs.HardSVM([0, 0, 1], [1, -1, 1], kernel=cs.RBF(1)), {"witness": [1, 1, 0]}),
    (cs.HardSVM([0, 1, 4], [1, -1, 1], kernel=lambda A, B: A @ B.T), {"witness": [0.75, 1, 0.25]}),
    (CAPPED, {"w": 0.5, "b": -0.5, "alpha": [1, 1, 1, 1], "constraint_multipliers": [0.375, 0]}),
    (TWICE, {"constraint_multipliers": [F(1, 8), F(1, 8)]}),
    (PINNED, {"w": F(4, 3), "alpha": [0, 0, F(4, 9), 0], "constraint_multipliers": F(8, 9)}),
    (  # The constraint holds exactly and costs nothing, so its multiplier is 0 but for rounding.
        cs.SoftSVM([-1, 1], [-1, 1], C=1.5, loss="squared", constraints=lambda v: [7 * v.w <= 6]),
        {"w": F(6, 7), "constraint_multipliers": 0},
    ),
    (LASSO, {"w": [F(1, 3), F(2, 3)], "objective": 1}),
    (cs.SoftSVM([[1, 1], [-1, -1]], [1, -1], C=1, penalty="l1"), {"w": [0.9, 0.1]}),
    (cs.SoftSVM(*SET_A, penalty=None), {"w": 7, "objective": 0}),
    (GRAM, {"alpha": [F(5, 7), F(3, 7)], "b": 0}),
    (LOGISTIC, {"w": np.log(3), "b": 0, "alpha": [np.log(3) / 2] * 2, "support": [0, 1]}),
    (SQUARED, {"w": F(2, 7), "alpha": np.array([1, -5, 5, -1]) / 7, "support": range(4)}),
    (cs.SoftSVM(*SET_A, C=1, loss="squared_hinge"), {"w": 0.8, "support": [1, 2]}),
    (cs.SoftSVM([5, 5], [-1, 1], C=1), {"w": 0, "b": 1}),
    (cs.SoftSVM(sparse.csr_array(TWINS.X), TWINS.y, C=1), {"w": 1, "support": [1, 2]}),
    (cs.HardSVM(SET_A[0] * 1e4, SET_A[1]), {"w": 1e-4, "alpha": [0, 5e-9, 5e-9, 0]}),
    (cs.SoftSVM([10001, 10003], [-1, 1], C=1), {"w": 1, "b": -10002, "alpha": [0.5, 0.5]}),
    (cs.SoftSVM([1, 1, 3], [-1, -1, 1], C=1, sample_weight=[0, 1, 1]), {"support": [1, 2]}),
]

WRONG = [
    (B, {"w": 1}, "Stationarity"),
    (B, {"w": 0.7}, "more digits"),
    (B, {"b": 0}, "not the best"),
    (B, {"objective": 1}, "neither scale"),
    (B, {"objective": 4}, "does better"),
    (B, {"objective": 0.5}, "No feasible model"),
    (B, {"geometric_margin": 3}, "whole band"),
    (B, {"geometric_margin": 1}, "not 1/"),
    (B, {"slack": [0, 1, 1, 0]}, "row 1 is too small"),
    (B, {"slack": [1, F(4, 3), F(4, 3), 0]}, "row 0 has more"),
    (B, {"slack": [-1, 0, 0, 0]}, "negative"),
    (B, {"alpha": [1, 2, 2, 1]}, "row 1 is above its bound"),
    (B, {"alpha": [1, -1, 1, 1]}, "negative"),
    (B, {"alpha": [1, 1, 1, 0.5]}, "Stationarity in b"),
    (B, {"alpha": [0.5, 0.5, 0.5, 0.5]}, "slackness fails: the multiplier of row 1"),
    (B, {"alpha": [0.5, 1, 1, 0.5]}, "Stationarity in w"),
    (FOUR, {"alpha": [-1, -1, 1]}, "one for each row"),
    (B, {"b": 1}, "its sign"),
    (ISLR, {"w": [2, -2]}, "wrong sides"),
    (THRESHOLD, {"threshold": 3.5}, "does not change sign"),
    (THRESHOLD, {"threshold": -2.5}, "reversed"),
    (THRESHOLD, {"b": -1.5}, "not the best"),
    (LASSO, {"w": [1, 0], "b": 0.5}, "Feasibility"),
    (FOUR, {"w": [0.51, 0.5]}, "feasible, but"),
    (B, {"w": 2 / 3 + np.pi / 100}, "Stationarity"),
    (B, {"support": [1, 2]}, "missing"),
    (FOUR, {"w": [0.25, 0.25]}, "row 0 and the margin constraint of row 2"),
    (FOUR, {"w": [1, 0]}, "feasible, but"),
    (FOUR, {"b": -2.5}, "Feasibility"),
    (FOUR, {"support": [0, 1, 2]}, "too many"),
    (FOUR, {"witness": [1, 0, 1, 0]}, "not the same point"),
    (IDLE, {"support": [0, 1, 2]}, "too many"),
    (IDLE, {"alpha": [0.25, 0.25, 0.5]}, "Stationarity in w"),
    (LOOSE_B, {"b": 0.61}, "not the best"),
    (LOOSE_B, {"slack": [0, 0]}, "together"),
    (LOOSE_B, {"b": -1, "slack": [F(8, 5), 0]}, "your other answers"),
    (TWINS, {"support": [1, 3], "alpha": [0.5, 0, 0.5, 0]}, "your other answers"),
    (TWINS, {"alpha": [0.5, 0.5, 0.5, 0.5]}, "Stationarity in w"),
    (TANGLED, {"witness": [3, 4, 1]}, "sum to 1"),
    (TANGLED, {"witness": [2, 1, -1]}, "row 2 is negative"),
    (TANGLED, {"witness": [0.5, 1, 0.5]}, "not the same point"),
    (cs.HardSVM(TANGLED.X + 1e9, TANGLED.y), {"witness": [0.5, 1, 0.5]}, "not the same point"),
    (cs.HardSVM([0, 0, 1], [1, -1, 1], kernel=cs.RBF(1e-20)), {"witness": [0, 1, 1]}, "not the"),
    (TANGLED, {"w": 1}, "Feasibility"),
    (TANGLED, {"b": 0}, "Is the problem feasible"),
    (CAPPED, {"w": F(2, 3)}, "own constraints"),
    (CAPPED, {"constraint_multipliers": [0.375, 1]}, "slackness"),
    (CAPPED, {"constraint_multipliers": [-0.375, 0]}, "negative"),
    (TWICE, {"constraint_multipliers": [0.375, 0.375]}, "Stationarity"),
    (PINNED, {"w": 1}, "own constraints and the margin constraint of row 2"),
    (LASSO, {"w": [1, 1]}, "feasible, but"),
    (LASSO, {"w": [0.25, 0.25]}, "Feasibility"),
    (cs.SoftSVM([[1, 1], [-1, -1]], [1, -1], C=1, penalty="l1"), {"w": [0.9, 0]}, "Stationarity"),
    (GRAM, {"b": 1}, "no intercept"),
    (LOGISTIC, {"w": 1.12}, "Stationarity"),
    (LOGISTIC, {"alpha": [1, 1]}, "Row 0"),
    (cs.SoftSVM(*SET_B, C=1e-12), {"w": 0}, "Stationarity"),
    (cs.HardSVM([[0, 0], [1e7, 0], [0, 1]], [-1, 1, 1]), {"w": [0, 2]}, "Feasibility"),
]


@pytest.mark.parametrize(("problem", "answers"), RIGHT)
def test_a_right_answer_passes(problem, answers):
    feedback = cs.check(problem, **answers)
    assert feedback, feedback
    assert set(feedback.right) == set(answers) - {"tol"}


@pytest.mark.parametrize(("problem", "answers", "reason"), WRONG)
def test_a_wrong_answer_is_told_its_condition_and_no_value(problem, answers, reason):
    feedback = cs.check(problem, **answers)
    *others, name = answers
    assert not feedback
    assert feedback.right == tuple(others)
    assert reason in feedback.wrong[name]
    assert not re.search(
        r"\d", re.sub(r"[Rr]ow \d+|[−+]1|sum to 1|1/‖w‖|≥ 0|0 and 1", "", feedback.wrong[name])
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_verdict_on_multipliers_is_that_of_the_dual_objective(seed):
    """Small grids have many optima. Each vertex of the dual's optimal face comes from an LP."""
    generator = np.random.default_rng(seed)
    X, y = generator.integers(3, size=(7, 2)), np.array([-1, -1, -1, 1, 1, 1, 1])
    problem, Z = cs.SoftSVM(X, y, C=1), (y[:, None] * X).T
    best = cs.solve(problem, form="dual")
    equal = np.vstack([Z, y, np.ones(7)])
    for _ in range(3):
        a = optimize.linprog(
            generator.normal(size=7), A_eq=equal, b_eq=equal @ np.abs(best.alpha), bounds=(0, 1)
        ).x
        assert cs.check(problem, alpha=a, support=np.flatnonzero(a > 1e-9))
        for i, j in itertools.pairwise(generator.permutation(7)[:3]):
            swapped = a.copy()
            swapped[[i, j]] = a[[j, i]]
            optimal = np.allclose(equal @ swapped, equal @ a)
            assert bool(cs.check(problem, alpha=swapped)) == optimal


def test_blanks_are_neither_right_nor_wrong():
    feedback = cs.check(FOUR, w=[0.5, ...], b=-2, objective=7, support=...)
    assert str(feedback).splitlines() == [
        "b: right",
        "objective: wrong. Some feasible model does better.",
        "w: not answered yet",
        "support: not answered yet",
    ]
    assert not cs.check(FOUR, b=-2, w=...)


@pytest.mark.parametrize(
    ("problem", "answers", "message"),
    [
        (B, {}, "nothing to check"),
        (B, {"w": 1, "convention": "mine"}, "convention must be"),
        (FOUR, {"threshold": 1}, "one feature"),
        (LASSO, {"b": 0}, '"l2" penalty'),
        (CAPPED, {"solver": print}, "cannot have weights, constraints"),
        (cs.NuSVM(*SET_A), {"w": 1}, "takes a HardSVM or a SoftSVM"),
        (B, {"w": 1, "tol": 1e-12}, "tol must be"),
        (B, {"witness": ...}, "needs a HardSVM"),
        (B, {"constraint_multipliers": 1}, "no constraints"),
        (GRAM, {"w": 1}, "linear kernel"),
        (LASSO, {"alpha": [1, 1]}, '"l2" penalty'),
        (cs.HardSVM(*SET_A, penalty=cp.norm_inf), {"w": 1}, "certificate"),
        (cs.HardSVM(range(12), [0, 1] * 6, kernel=cs.RBF(1e-3)), {"b": 0}, "cannot be certified"),
        (SET_B, {"w": 1}, "check takes a HardSVM"),
    ],
)
def test_a_question_with_no_answer_is_refused(problem, answers, message):
    with pytest.raises(cs.InputError, match=message):
        cs.check(problem, **answers)


@pytest.mark.parametrize(
    ("problem", "name", "rounded", "mistaken"),
    [
        (B, "w", 0.7, 0.6),
        (B, "objective", 0.7, 0.8),
        (B, "slack", [0, 1.3, 1.3, 0], [0, 1, 1, 0]),
        (B, "alpha", [0.6, 1, 1, 0.6], [0.5, 1, 1, 0.5]),
        (cs.HardSVM([0, 1, 3], [1, -1, 1]), "witness", [0.7, 1, 0.3], [0.5, 1, 0.5]),
    ],
)
def test_a_roughly_rounded_answer_is_told_from_a_mistaken_one(problem, name, rounded, mistaken):
    assert "If you rounded" in cs.check(problem, **{name: rounded}).wrong[name]
    assert "If you rounded" not in cs.check(problem, **{name: mistaken}).wrong[name]


@pytest.mark.parametrize("seed", range(20))
def test_a_correct_solvers_output_is_right(seed):
    """About a quarter of these optima are degenerate, and Clarabel's w is then 1e-4 off."""
    generator = np.random.default_rng(seed)
    X, y = generator.integers(5, size=(6, 2)), np.repeat([-1, 1], 3)
    problem = cs.SoftSVM(X + (y[:, None] > 0), y, C=1)
    form = cs.formulate(problem, "slack")
    objective = form.program.solve("CLARABEL")
    w, b, xi = (form.variables[name] for name in ("w", "b", "xi"))
    alpha = form.constraints["margin"].dual_value
    feedback = cs.check(problem, w=w.value, b=b, slack=xi.value, alpha=alpha, objective=objective)
    assert feedback, feedback


@pytest.mark.parametrize(
    ("text", "count", "numbers"),
    [
        ("0,5", 1, [0.5]),
        ("0,5", 2, [0, 5]),
        ("(0,5; −0,25)", 2, [0.5, -0.25]),
        ("0,5, 0,25", 2, [0.5, 0.25]),
        ("1,2,3", 3, [1, 2, 3]),
        ("w = [1/2 -1/4]^T", 2, [0.5, -0.25]),
        ("(- 2 / 3, +.5)ᵀ", 2, [-2 / 3, 0.5]),
        ("-(2/3)", 1, [-2 / 3]),
        ("−½, 1¼", 2, [-0.5, 1.25]),
        ("-1 1/2", 1, [-1.5]),
        ("1 1/2", 2, [1, 0.5]),
        ("1 ½", 1, [1.5]),
        (r"$-\frac{3}{4}$", 1, [-0.75]),
        ("1/sqrt(4), 3√4/2, -√9", 3, [0.5, 3, -3]),
        ("1E-3", 1, [0.001]),
        ("=2/3", 1, [2 / 3]),
        ("'1/2", 1, [0.5]),
        ("（１，２）", 2, [1, 2]),
        ("α = (5/9, 1).", 2, [5 / 9, 1]),
        ("b ≈ -0.667", 1, [-0.667]),
        ("<1, -2>", 2, [1, -2]),
        ("w₁ = 1/2, w₂ = −1", 2, [0.5, -1]),
        ("[a_0=0; a_1=0,5]", 2, [0, 0.5]),
        ("[0, 2/9, C, C]", 4, [0, 2 / 9, 3, 3]),
        ("-C C/2 2C 2*C (2/3 + C)/3", 5, [-3, 1.5, 6, 6, 11 / 9]),
        ("[0, 2/9 C, C]", 3, [0, 2 / 3, 3]),
        ("0 2/9 C C", 4, [0, 2 / 9, 3, 3]),
        ("(0.666..., 0.33…)", 2, [0.666, 0.33]),
        (r"$\left(\frac23, -\tfrac12\right)$", 2, [2 / 3, -0.5]),
        ("(1/9)(5, 9)", 2, [5 / 9, 1]),
        ("[5 9]/9", 2, [5 / 9, 1]),
        ("2², 10⁻², 2^-1, 1/2√4, ln(1), 007", 6, [4, 0.01, 0.5, 0.25, 0, 7]),
        ("array([0.66666667])", 1, [0.66666667]),
        ("[np.float64(0.6667)]", 1, [0.6667]),
        ("array([[-0.5,  1. ]], dtype=float32)", 2, [-0.5, 1]),
        ("[[ 5.5e-01]\n [-0.0e+00]]", 2, [0.55, 0]),
        ("(Fraction(-2, 3),)", 1, [-2 / 3]),
    ],
)
def test_numbers_are_read_as_students_type_them(text, count, numbers):
    """A constraint makes these numbers the only right w."""
    problem = cs.SoftSVM(np.ones((2, count)), [0, 1], C=3, constraints=lambda v: [v.w == numbers])
    assert cs.check(problem, w=text, tol=1e-6)


def test_an_empty_list_is_read():
    assert "A row is missing" in cs.check(B, support="[]").wrong["support"]


@pytest.mark.parametrize(
    ("problem", "answers", "reason"),
    [
        (B, {"w": [1, 2]}, "needs 1 number, one for each feature, but it has 2"),
        (FOUR, {"w": "1 - 2"}, "needs 2 numbers"),
        (FOUR, {"w": "C, C"}, "not a number"),
        (FOUR, {"w": "w2 = 1, w1 = 2"}, "not a number"),
        (B, {"b": "two"}, "'two' is not a number"),
        (B, {"b": "1/0"}, "not a number"),
        (B, {"b": "open(1)"}, "not a number"),
        (B, {"b": "9^9^9^9"}, "not a number"),
        (B, {"b": "(" * 900 + "1" + ")" * 900}, "not a number"),
        (B, {"b": "√-1"}, "not a number"),
        (B, {"b": "1 2)"}, "not a number"),
        (B, {"b": "02-Mar"}, "not a number"),
        (B, {"b": "1e999"}, "infinity"),
        (B, {"b": np.nan}, "NaN"),
        (B, {"b": "1" * 10**6}, "characters"),
        (B, {"b": {"b": 1}}, "not a number"),
        (B, {"b": cp.Variable()}, "no value"),
        (B, {"slack": [0, None, [1, 2]]}, "NaN"),
        (B, {"support": [1, 4]}, "from 0 to 3"),
        (B, {"support": [True, False]}, "True or False"),
        (B, {"support": "1.5"}, "from 0 to 3"),
        (CAPPED, {"constraint_multipliers": 1}, "needs 2 numbers"),
    ],
)
def test_a_malformed_answer_gets_feedback_and_spoils_no_other(problem, answers, reason):
    feedback = cs.check(problem, **answers, objective=cs.solve(problem).objective)
    assert feedback.right == ("objective",)
    (fault,) = feedback.wrong.values()
    assert fault.startswith("It cannot be read.")
    assert reason in fault


def test_a_right_boundary_at_another_scale_is_told_to_rescale():
    wrong = cs.check(ISLR, w=[-1, 1], b=0.5).wrong
    assert all("boundary is right" in wrong[name] and "Rescale" in wrong[name] for name in "wb")
    assert "direction is right" in cs.check(ISLR, w=[-4, 4]).wrong["w"]
    assert "Rescale" not in str(cs.check(ISLR, w=[-1, 1], b=1))


def test_a_convention_fixes_the_scale_of_the_objective_and_the_multipliers():
    a = np.array([5, 9, 9, 5]) / 9
    scales = {"textbook": (a, F(26, 9)), "mean": (a / 4, F(13, 18))}
    for asked, given in itertools.product(scales, repeat=2):
        alpha, objective = scales[given]
        feedback = cs.check(B, alpha=alpha, objective=objective, convention=asked)
        assert str(feedback).count("scale") == (0 if asked == given else 2)
        assert bool(feedback) == (asked == given)
    doubled = cs.check(FOUR, alpha=[0.5, 0, 0.5, 0], convention="textbook")
    assert "½ before ‖w‖² is left out" in doubled.wrong["alpha"]
