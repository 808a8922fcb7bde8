"""A right answer is right, a nearer one fares no worse, and slips are named and cost evenly."""

import collections
from fractions import Fraction as F

import cvxpy as cp
import numpy as np
import pytest
from helpers import HARD_FORMS, SET_B, SOFT_FORMS
from sklearn.svm import SVC

import convexsvm as cs

SLIPPED = "That is what comes out if "
ROUNDINGS = [".2f", ".3f", ".3g", ".4g", ".6f", ".2e"]


def drawn(seed, hard, **options):
    """Points on a small grid, where ties and degenerate optima are common."""
    generator = np.random.default_rng(seed)
    n, d = generator.integers(4, 9), generator.integers(1, 4)
    y = generator.permutation(np.resize([-1, 1], n))
    X = generator.integers(-3, 4, size=(n, d)).astype(float)
    if not hard:
        return cs.SoftSVM(X + y[:, None], y, C=generator.choice([0.1, 0.5, 1, 3]), **options)
    X[:, 0] = y * generator.integers(1, 4, size=n) + 2 * options.get("intercept", True)
    return cs.HardSVM(X, y, **options)


def exact_answers(problem):
    exact = cs.rational(problem)
    a = np.abs(exact.alpha)
    half_square = np.dot(exact.w, exact.w) / 2
    answers = {"w": exact.w, "b": exact.b, "slack": exact.slack, "alpha": a}
    answers["objective"] = a.sum() - half_square
    return {name: np.atleast_1d(np.array(value, float)) for name, value in answers.items()}


def typed(values, rounding):
    return f"[{', '.join(format(float(value), rounding) for value in np.ravel(values))}]"


@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"kernel": cs.Polynomial(2)}, {"kernel": cs.RBF(0.5)}]
)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 9))]
)
def test_each_of_our_forms_is_a_right_program(seed, options):
    for hard, forms in (True, HARD_FORMS), (False, SOFT_FORMS):
        problem = drawn(seed, hard, **options)
        for form in forms:
            for convention in "mean", "textbook":
                program = cs.formulate(problem, form, convention=convention).program
                assert (feedback := cs.check(problem, program=program)), (form, feedback)


@pytest.mark.parametrize("form", HARD_FORMS)
def test_a_form_is_right_for_its_own_points_only(form):
    y = [-1, -1, 1, 1]
    own = cs.HardSVM([[0, 0], [1, 1], [3, 3], [4, 5]], y)
    other = cs.HardSVM([[0, 0], [1, 1], [5, 3], [2, 3]], y)
    tangled = cs.HardSVM([[0, 0], [4, 4], [0, 3], [4, 1]], y)
    for posed in own, other, tangled:
        for problem in own, tangled:
            feedback = cs.check(problem, program=cs.formulate(posed, form).program)
            assert bool(feedback) == (posed is problem)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "l1"},
        {"penalty": "elastic_net"},
        {"loss": "squared_hinge"},
        {"loss": "logistic"},
        {"constraints": lambda v: [v.w <= 0.1]},
    ],
)
def test_so_it_is_with_other_losses_and_penalties(options):
    problem = drawn(3, False, **options)
    for form in ["hinge", "alpha", "dual"] if "loss" in options else ["slack", "hinge"]:
        assert cs.check(problem, program=cs.formulate(problem, form).program), form
    solution = cs.solve(problem)
    assert cs.check(problem, w=typed(solution.w, ".3g"), b=typed(solution.b, ".3g"))


@pytest.mark.parametrize("seed", range(12))
def test_what_numpy_and_scikit_learn_print_is_right(seed):
    problem = drawn(seed, False)
    peer = SVC(C=problem.C, kernel="linear").fit(problem.X, problem.y)
    fitted = {"w": peer.coef_, "b": peer.intercept_, "alpha": peer.dual_coef_}
    for show in repr, str, np.asarray, lambda values: repr(list(values.ravel())):
        for answers in exact_answers(problem), fitted, fitted | {"support": peer.support_}:
            feedback = cs.check(problem, **{name: show(each) for name, each in answers.items()})
            assert feedback, feedback


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_any_sensible_rounding_is_right(seed, hard):
    problem = drawn(seed, hard)
    truth = exact_answers(problem)
    for rounding in ROUNDINGS:
        answers = {
            name: typed(values, rounding)
            for name, values in truth.items()
            if rounding != ".2f" or not 0 < np.abs(values).max() < 0.1
        }
        assert (feedback := cs.check(problem, **answers)), (answers, feedback)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_a_nearer_answer_never_fares_worse(seed):
    """Along any ray from the truth, however it is written, answers are right and then wrong."""
    generator = np.random.default_rng(seed)
    problem = drawn(seed, hard=seed % 3 == 0)
    for name, truth in exact_answers(problem).items():
        direction = generator.choice([-1, 1], len(truth)) * generator.uniform(0.5, 1, len(truth))
        direction *= np.abs(truth).max() or 1.0
        verdicts = []
        for distance in np.geomspace(1e-7, 0.3, 14):
            answer = truth + distance * direction
            written = [answer, typed(answer, ".10g"), list(map(F, answer))][generator.integers(3)]
            verdicts.append(bool(cs.check(problem, **{name: written}, convention="textbook")))
        assert verdicts == sorted(verdicts, reverse=True), name
        assert verdicts[0]
        assert name in ("b", "slack") or not verdicts[-1]  # Those two may have an interval.


def test_a_nearer_answer_with_fewer_digits_or_more():
    problem = cs.SoftSVM(*SET_B, C=1)
    answers = [0.66661234, 0.6661234567891234, 0.667, 0.67, 0.6712, 0.66, 0.6598765432, 0.7, 1]
    answers.sort(key=lambda w: abs(w - 2 / 3))
    assert [bool(cs.check(problem, w=w)) for w in answers] == [True] * 5 + [False] * 4


SLIPS = {
    "half": "the ½ before ‖w‖² is left out",
    "dual half": "the ½ in the dual's objective is left out",
    "no b": "b is left out",
    "penalised b": "b is penalised along with w",
    "mean": "the losses are averaged, where a sum is meant",
    "lambda": "C and λ are confused",
    "squared": "the slacks are squared",
}


def slipped(exercise, slip):
    """What a student with this slip hands in, by CVXPY. It is None if she finds no solution."""
    problem = exercise.problem
    y, C = problem.signs, getattr(problem, "C", None)
    values, vectors = np.linalg.eigh(problem.kernel(problem.X, problem.X))
    X = vectors * np.sqrt(values.clip(0)) if exercise.kind == "kernel" else problem.X
    if slip == "dual half":
        a = cp.Variable(len(y), nonneg=True)
        w = X.T @ cp.multiply(y, a)
        limits = [y @ a == 0, *([a <= C] if C else [])]
        cp.Problem(cp.Maximize(cp.sum(a) - cp.sum_squares(w)), limits).solve("CLARABEL")
        row = np.argmax(np.minimum(a.value, (C or np.inf) - a.value + 1e-4))
        w, a, b = w.value, a.value, y[row] - X[row] @ w.value
    else:
        w, b, xi = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y), nonneg=True)
        b = cp.Constant(0) if slip == "no b" else b
        objective = {"half": 1, "lambda": C}.get(slip, 0.5) * cp.sum_squares(w)
        objective += b**2 / 2 if slip == "penalised b" else 0
        if C:
            losses = {"mean": C * cp.mean(xi), "lambda": cp.mean(xi), "squared": C * cp.sum(xi**2)}
            objective += losses.get(slip, C * cp.sum(xi))
        margin = cp.multiply(y, X @ w + b) >= 1 - (xi if C else 0)
        if cp.Problem(cp.Minimize(objective), [margin]).solve("CLARABEL") == np.inf:
            return None
        w, b, a = w.value, b.value, margin.dual_value
    found = {"w": w, "b": b, "alpha": a, "slack": np.maximum(1 - y * (X @ w + b), 0)}
    return {name: typed(np.round(found[name], 6), ".3g") for name in exercise.answers}


def named(feedback):
    sentences = (fault.partition(SLIPPED)[2].split(". ")[0] for fault in feedback.wrong.values())
    return next((sentence.split(", or if ") for sentence in sentences if sentence), [])


def survey(kind, count):
    """How often each outcome comes, and the marks that each slip gets, over generated sheets."""
    tally, marks = collections.Counter(), collections.defaultdict(collections.Counter)
    for exercise in cs.exercises(count, seed=26, kind=kind):
        for rounding in ".1f", ".2g", ".2f", ".3g":
            answers = {name: typed(each, rounding) for name, each in exercise.answers.items()}
            feedback = cs.check(exercise.problem, **answers, convention="textbook")
            tally["rounded"] += 1
            tally["accused"] += bool(named(feedback))
            tally["marked down"] += rounding in ROUNDINGS and not feedback
        for slip in list(SLIPS)[: None if kind == "soft" else 4]:
            if answers := slipped(exercise, slip):
                feedback = cs.check(exercise.problem, **answers, convention="textbook")
                marks[slip][len(feedback.right)] += 1
                tally["slips"] += 1
                tally["unnamed"] += not named(feedback)
                tally["misnamed"] += bool(set(named(feedback)) - {SLIPS[slip]})
    return tally, marks


@pytest.mark.parametrize("count", [3, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["soft", "hard", "kernel"])
def test_on_generated_sheets_slips_are_named_rightly_and_cost_the_same(kind, count):
    tally, marks = survey(kind, count)
    assert tally["accused"] == tally["marked down"] == 0
    assert tally["misnamed"] + tally["unnamed"] < 0.02 * tally["slips"]
    # Without its ½, a hard margin's program has the same w and b.
    expected = {slip: {0} for slip in marks}
    expected["half"] = {{"soft": 0, "hard": 2, "kernel": 1}[kind]}
    assert {slip: set(each) for slip, each in marks.items()} == expected


@pytest.mark.parametrize(
    ("answers", "slips"),
    [
        ({"alpha": "4/9 1 1 4/9"}, ["dual half"]),
        ({"alpha": "4/9 1 1 4/9", "w": "1/3", "b": -1}, ["dual half"]),
        ({"alpha": "4/9 1 1 4/9", "w": "2/3", "b": -1}, ["dual half"]),
        ({"alpha": "4/9 1 1 4/9", "w": 5}, []),
        ({"w": "1/4", "alpha": "1/4 1/4 1/4 1/4"}, ["lambda"]),  # lam=1 gives C = 1/8, so w = 2C.
        ({"w": 0.7, "b": -1, "alpha": [0.6, 1, 1, 0.6]}, []),
        ({"w": "2/3", "b": -1, "slack": [0, 1, 1, 0]}, []),  # Many slips have that w and b.
    ],
)
def test_on_set_b_a_slip_is_named_only_if_it_gives_all_the_answers(answers, slips):
    feedback = cs.check(cs.SoftSVM(*SET_B, C=1), **answers)
    assert not feedback
    assert named(feedback) == [SLIPS[slip] for slip in slips]
