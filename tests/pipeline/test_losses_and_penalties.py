"""Every loss, penalty, form and solver together."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from helpers import (
    HARD_FORMS,
    SET_A,
    SET_B,
    SOFT_FORMS,
    awkward,
    blobs,
    breast_cancer,
    moons,
    quietly,
)
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC

import convexsvm as cs

X, Y = blobs(40, 3)
X = np.column_stack([X, 0.05 * np.sin(np.arange(40))])  # A feature that ℓ₁ leaves out.
WEIGHTS = np.arange(40) % 3
LOSSES = {
    "hinge": ("hinge", lambda m: cp.pos(1 - m)),
    "t_margin": (cs.TMargin(0.3), lambda m: cp.pos(1 - m / 0.3)),
    "squared_hinge": ("squared_hinge", lambda m: cp.pos(1 - m) ** 2),
    "exponential": (cs.Exponential(2), lambda m: cp.exp(-m / 2)),
    "logistic": ("logistic", lambda m: cp.logistic(-m)),
    "squared": ("squared", lambda m: (1 - m) ** 2),
    "perceptron": ("perceptron", lambda m: cp.pos(-m)),
}
PENALTIES = {
    "l2": ("l2", cp.sum_squares),
    "l1": ("l1", cp.norm1),
    "elastic_net": (cs.ElasticNet(0.7), lambda w: 0.7 * cp.norm1(w) + 0.15 * cp.sum_squares(w)),
    "none": (None, lambda w: 0),
}
SOLVERS = ["clarabel", "osqp", "newton", "smo", "coordinate", "active_set"]


def minimum(objective, constraints=()):
    program = cp.Problem(cp.Minimize(objective), list(constraints))
    return program.solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9)


def by_hand(rows, loss, penalty, intercept=True, constraints=lambda w: ()):
    w, b = cp.Variable(rows.shape[1]), cp.Variable() if intercept else 0
    losses = LOSSES[loss][1](cp.multiply(Y, rows @ w + b))
    return minimum(
        WEIGHTS @ losses / WEIGHTS.sum() + 0.02 * PENALTIES[penalty][1](w), constraints(w)
    )


def problem_for(loss, penalty, rows=X, **options):
    lam = None if penalty == "none" else 0.02
    return cs.SoftSVM(
        rows,
        Y,
        lam=lam,
        loss=LOSSES[loss][0],
        penalty=PENALTIES[penalty][0],
        sample_weight=WEIGHTS,
        **options,
    )


def goes_together(loss, penalty, form, solver, linear=True):
    hinge = loss in ("hinge", "t_margin") and penalty == "l2"
    if solver in ("clarabel", "osqp"):
        has_form = {
            "slack": loss not in ("exponential", "logistic", "squared"),
            "hinge": True,
            None: True,
        }
        return has_form.get(form, penalty == "l2") and (
            solver == "clarabel" or loss not in ("exponential", "logistic")
        )
    dual = hinge or (loss, penalty) == ("squared_hinge", "l2")
    native = {"newton": linear or not hinge, "coordinate": dual and linear, "smo": dual}
    return form is None and native.get(solver, hinge)


def check_every_method(problem, optimum, forms, allowed):
    assert cs.solve(problem).objective == pytest.approx(optimum, rel=1e-7, abs=1e-9)
    for form, solver in itertools.product([None, *forms], SOLVERS):
        if allowed(form, solver):
            solution = cs.solve(problem, form=form, solver=solver)
            assert (solution.status, solution.raw.solver) == ("optimal", solver)
            assert solution.objective == pytest.approx(optimum, rel=1e-7, abs=1e-9)
        else:
            with pytest.raises(ValueError, match=r'solver="\w+"|can use: '):
                cs.solve(problem, form=form, solver=solver)


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_one_optimum_or_a_refusal_that_names_a_way(loss, penalty, intercept):
    problem, optimum = (
        problem_for(loss, penalty, intercept=intercept),
        by_hand(X, loss, penalty, intercept),
    )
    check_every_method(
        problem, optimum, SOFT_FORMS, lambda *method: goes_together(loss, penalty, *method)
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_one_optimum_with_a_kernel(loss):
    optimum = by_hand(np.linalg.cholesky(rbf_kernel(X, gamma=0.5)), loss, "l2")
    problem = problem_for(loss, "l2", kernel=cs.RBF(0.5))
    check_every_method(
        problem,
        optimum,
        SOFT_FORMS,
        lambda *method: goes_together(loss, "l2", *method, linear=False),
    )


@pytest.mark.parametrize("penalty", ["l1", "elastic_net"])
def test_one_optimum_for_a_hard_margin(penalty):
    rows, w, b = X + Y[:, None], cp.Variable(4), cp.Variable()
    optimum = minimum(PENALTIES[penalty][1](w), [cp.multiply(Y, rows @ w + b) >= 1])

    def allowed(form, solver):
        return (
            form in (None, "min_norm")
            if solver in ("clarabel", "osqp")
            else (form, solver) == (None, "newton")
        )

    check_every_method(
        cs.HardSVM(rows, Y, penalty=PENALTIES[penalty][0]), optimum, HARD_FORMS, allowed
    )
    with pytest.raises(cs.NotSeparableError):
        cs.solve(cs.HardSVM(X, Y, penalty=PENALTIES[penalty][0]))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_subgradient_method_brackets_the_optimum(loss, penalty):
    problem = problem_for(loss, penalty)
    solution = cs.solve(problem)
    check = cs.cross_check(solution, tol=1e-2, max_iter=1500)
    assert check.verdict == "agree"
    assert check.subgradient.certificate.dual <= solution.objective * (1 + 1e-9)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_constraints_and_early_stops(loss, penalty):
    def constraints(w):
        return [w >= -0.1, cp.sum(w) == 1]

    problem = problem_for(loss, penalty, constraints=lambda v: constraints(v.w))
    assert cs.solve(problem).objective == pytest.approx(
        by_hand(X, loss, penalty, True, constraints), rel=1e-7
    )
    certificate = quietly(problem_for(loss, penalty), max_iter=1).certificate
    assert certificate.dual - 1e-9 <= by_hand(X, loss, penalty) <= certificate.primal + 1e-9


@pytest.mark.parametrize(("loss", "penalty"), [("logistic", "l2"), ("squared_hinge", "l1")])
def test_compare(loss, penalty):
    comparison = cs.compare(problem_for(loss, penalty))
    assert comparison.agree
    assert {row.status for row in comparison.rows[:-1]} == {"optimal"}


def test_small_known_answers():
    squared = cs.solve(cs.SoftSVM([-1, 1], [-1, 1], C=1, loss="squared_hinge"))
    assert (squared.w[0], squared.b) == pytest.approx((0.8, 0))
    for options in ({}, {"form": "slack"}, {"form": "hinge", "solver": "osqp"}):
        sparse_model = cs.solve(
            cs.SoftSVM([[2, 1], [-2, -1]], [1, -1], C=1, penalty="l1"), **options
        )
        assert (sparse_model.w[0], sparse_model.b) == pytest.approx((0.5, 0))
        assert sparse_model.w[1] == 0


@pytest.mark.parametrize("penalty", ["l1", "elastic_net"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
@pytest.mark.parametrize("form", [None, "hinge"])
def test_zeros_are_exact(loss, penalty, form):
    w = cs.solve(problem_for(loss, penalty), form=form).w
    assert w[3] == 0 != w[:3].any()


def test_c_means_what_it_does_in_scikit_learn():
    logistic = LogisticRegression(C=0.7, solver="newton-cholesky", tol=1e-12).fit(X, Y)
    assert cs.solve(cs.SoftSVM(X, Y, C=0.7, loss="logistic")).w == pytest.approx(logistic.coef_[0])
    lasso = LinearSVC(C=0.7, penalty="l1", fit_intercept=False, tol=1e-10, max_iter=10**5).fit(X, Y)
    ours = cs.solve(cs.SoftSVM(X, Y, C=0.7, loss="squared_hinge", penalty="l1", intercept=False))
    assert ours.w == pytest.approx(lasso.coef_[0], abs=1e-6)


@pytest.mark.parametrize("penalty", ["l2", "l1", "elastic_net"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic", "exponential", "squared"])
def test_unscaled_data_certify(loss, penalty):
    for data in (breast_cancer(scaled=False), awkward(0), awkward(1)):
        assert cs.solve(cs.SoftSVM(*data, C=10, loss=loss, penalty=penalty)).status == "optimal"


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_wide_l1_margin_matches_a_linear_program(layout):
    rows, y = blobs(30, 700)
    Z = y[:, None] * np.column_stack([rows, -rows, np.ones(30), -np.ones(30)])
    expected = optimize.linprog(np.append(np.ones(1400), [0, 0]), -Z, -np.ones(30)).fun
    solution = cs.solve(cs.HardSVM(layout(rows), y, penalty="l1"), solver="newton")
    assert solution.objective == pytest.approx(expected, rel=1e-8)
    assert np.count_nonzero(solution.w) <= 30


def test_conjugate_gradient_steps_reach_the_same_optimum():
    wide, kernel = (
        cs.SoftSVM(*blobs(50, 800), C=1, loss="logistic"),
        cs.SoftSVM(*moons(300), C=5, loss="logistic", kernel=cs.RBF(1)),
    )
    as_kernel = cs.SoftSVM(wide.X @ wide.X.T, wide.y, C=1, loss="logistic", kernel="precomputed")
    assert cs.solve(wide).objective == pytest.approx(cs.solve(as_kernel).objective, rel=1e-9)
    assert cs.solve(kernel, memory_mb=0.2).objective == pytest.approx(
        cs.solve(kernel).objective, rel=1e-9
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_the_solution_says_where_alpha_is_dense(loss):
    solution = cs.solve(cs.SoftSVM(X, Y, C=1, loss=LOSSES[loss][0]))
    dense = loss in ("logistic", "exponential", "squared")
    assert (
        solution.support.dense
        == dense
        == (len(solution.support) == 40)
        == ("dense" in repr(solution))
    )


def test_an_optimum_of_zero_is_stated():
    perceptron = cs.solve(cs.SoftSVM(X, Y, C=1, loss="perceptron"), form="hinge")
    assert not perceptron.w.any()
    assert "w = 0 attains it" in perceptron.notes[0]
    for loss, data in (("hinge", SET_A), ("squared_hinge", SET_A), ("squared", ([-1, 1], [0, 1]))):
        solution = cs.solve(cs.SoftSVM(*data, penalty=None, loss=loss))
        assert (solution.status, solution.objective) == ("optimal", pytest.approx(0, abs=1e-14))
        assert "The optimum is 0" in solution.notes[-1]


def test_a_fit_that_is_exact_only_to_rounding_is_not_within_a_relative_gap_of_zero():
    with pytest.warns(cs.ConvergenceWarning, match="The optimum may be 0"):
        solution = cs.solve(cs.SoftSVM(*blobs(4, 9), penalty=None, loss="squared"))
    assert 0 == solution.certificate.dual < solution.certificate.primal < 1e-25


@pytest.mark.parametrize("form", [None, "hinge"])
@pytest.mark.parametrize("loss", ["logistic", "exponential"])
@pytest.mark.parametrize(
    "x", [[0, 1, 3, 4], [0, 1, 1, 4]], ids=["separable", "separable but for a tie"]
)
def test_a_minimum_that_is_not_attained_is_an_error(x, loss, form):
    with pytest.raises(cs.NotAttainedError, match="Add a penalty"):
        cs.solve(cs.SoftSVM(x, SET_A[1], penalty=None, loss=loss), form=form)


def test_a_penalty_of_your_own():
    def groups(w):
        return cp.norm(w[:2]) + cp.norm(w[2:])

    w, b = cp.Variable(4), cp.Variable()
    margins = cp.multiply(Y, X @ w + b)
    solution = cs.solve(cs.SoftSVM(X, Y, lam=0.05, penalty=groups))
    assert solution.status == "uncertified"
    assert solution.objective == pytest.approx(
        minimum(cp.sum(cp.pos(1 - margins)) / 40 + 0.05 * groups(w)), rel=1e-7
    )
    assert cs.solve(
        cs.HardSVM([[2, 1], [-2, -1]], [1, -1], penalty=cp.norm_inf)
    ).w == pytest.approx([1 / 3] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": None, "C": 1}, "neither lam nor C"),
        ({"penalty": "l1", "C": 1, "kernel": cs.RBF(1)}, 'Use penalty="l2"'),
        ({"penalty": lambda w: -cp.norm(w), "C": 1}, "convex"),
        ({"loss": "zero_one", "C": 1}, "measuring only"),
    ],
)
def test_problems_that_make_no_sense(options, message):
    with pytest.raises(ValueError, match=message):
        cs.SoftSVM(*SET_B, **options)


@pytest.mark.parametrize(
    ("loss", "penalty"), [("hinge", "elastic_net"), ("logistic", "l1"), ("logistic", "elastic_net")]
)
def test_ties_with_the_l1_term_leave_no_residue(loss, penalty):
    for seed in range(64):
        rows = np.random.default_rng(seed).integers(0, 3, (20, 8)) * 1.0
        if seed % 2:
            rows[:, 7], rows[:, 6] = 1, rows[:, 0]
        w = cs.solve(cs.SoftSVM(rows, np.arange(20) % 2, loss=loss, penalty=penalty, lam=0.1)).w
        assert ((w == 0) | (np.abs(w) > 1e-6)).all(), seed


@pytest.mark.parametrize("x", [[1, 2, 3, 4, 1e12], [-1, -1e-12, 1e-12, 1, 2]])
def test_an_outlier_does_not_hide_an_overlap(x):
    solution = quietly(cs.SoftSVM(x, [-1, 1, -1, 1, 1], loss="logistic", penalty=None))
    assert solution.objective > 0.2


class PlainExponential(cs.Loss):
    def value(self, margins):
        return np.exp(-margins)

    def expression(self, margins):
        return cp.exp(-margins)


@pytest.mark.parametrize(
    ("loss", "solver"), [("logistic", "subgradient"), (PlainExponential(), None)]
)
def test_every_route_finds_that_the_minimum_is_not_attained(loss, solver):
    with pytest.raises(cs.NotAttainedError):
        cs.solve(cs.SoftSVM(*SET_A, loss=loss, penalty=None), solver=solver)
