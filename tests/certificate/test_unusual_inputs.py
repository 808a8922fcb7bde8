"""Inputs at the edge of the certificate's assumptions, whose optima are derived by hand."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import SET_A, blobs, quietly

import convexsvm as cs
from convexsvm.certificate.dual_point import feasible_dual


class Huberised(cs.Hinge):
    """½(1 − m)² on [0, 1], and a straight line below 0."""

    def value(self, margins):
        shortfall = np.maximum(1 - margins, 0)
        return np.where(shortfall > 1, shortfall - 0.5, shortfall**2 / 2)

    def subgradient(self, margins):
        return -np.clip(1 - margins, 0, 1)

    def conjugate(self, slopes):
        return slopes + slopes**2 / 2

    def expression(self, margins):
        import cvxpy as cp

        return cp.huber(cp.pos(1 - margins)) / 2


class LateCorner(cs.Loss):
    """max(30 − m, 0), which still falls at m = 25 and yet reaches its minimum."""

    def value(self, margins):
        return np.maximum(30 - margins, 0)

    def subgradient(self, margins):
        return np.where(margins < 30, -1.0, 0.0)

    def conjugate(self, slopes):
        return 30 * slopes


def test_a_subclass_of_the_hinge_is_not_taken_for_the_hinge():
    # ½(1 − w)² + w² is least at w = ⅓, where it is ⅓.
    certificate = cs.solve(cs.SoftSVM([-1, 1], [0, 1], lam=1, loss=Huberised())).certificate
    assert certificate.dual <= Fraction(1, 3) <= certificate.primal


def test_a_loss_that_ends_late_has_its_minimum():
    solution = quietly(cs.SoftSVM([-1, 1], [0, 1], penalty=None, loss=LateCorner()))
    assert solution.objective == pytest.approx(0, abs=1e-9)


def test_constraints_that_cannot_be_met_come_before_a_minimum_that_is_not_attained():
    X, conflict = [[-1, 0], [1, 0]], lambda v: [v.w[1] >= 1, v.w[1] <= 0]
    with pytest.raises(cs.InfeasibleConstraintsError):
        cs.solve(cs.SoftSVM(X, [0, 1], penalty=None, loss="logistic", constraints=conflict))


def test_the_steepest_ramp_keeps_its_box():
    problem = cs.SoftSVM([-1e-52, 1e-52], [0, 1], lam=1, loss=cs.TMargin(1e-50))
    assert quietly(problem).certificate.dual <= 1  # The objective of w = 0.


def test_a_function_that_is_not_quite_symmetric_is_judged_as_its_symmetric_part(tmp_path):
    def skewed(A, B):
        values = np.exp(-((A[:, None] - B) ** 2).sum(axis=2))
        return (values + 2e-5 * np.sign(A[:, :1] - B[:, :1].T)).astype(np.float32)

    random = np.random.default_rng(0)
    X = random.normal(size=(12, 2))
    solution = quietly(cs.SoftSVM(X, X[:, 0] + random.normal(size=12) > 0, C=1e3, kernel=skewed))
    cs.prove(solution, tmp_path / "proof")
    proof = cs.verify(tmp_path / "proof")
    assert solution.certificate.dual <= proof.lower <= proof.upper <= solution.certificate.primal


def test_certify_judges_the_intercept_that_it_is_given():
    # The row at −1 has the margin 1 − b, which no intercept for centred rows could express.
    X, y, b = [*(1e8 + np.arange(9)), -1, 1], [1] * 9 + [-1, 1], 5e-9
    certificate = cs.certify(cs.SoftSVM(X, y, lam=1e-6), w=[1.0], b=b)
    assert certificate.primal >= Fraction(1e-6) + Fraction(b) / 11
    assert not certificate.proves(1e-9)


def test_an_overflow_only_makes_a_bound_infinite():
    problem = cs.SoftSVM([1e40, -2e40], [1, -1], C=1, kernel=cs.Polynomial(2))
    assert not cs.certify(problem, alpha=[1e90, -1e90], b=0).proves(0.5)


def test_numbers_past_any_use_are_refused():
    with pytest.raises(cs.InputError, match="degree"):
        cs.Polynomial(10**30)
    with pytest.raises(cs.InputError, match="class_weight"):
        cs.ConvexSVC(class_weight={-1: 10**400}).fit(*SET_A)


def with_a_rare_feature():
    """Thousands of overlapping rows, and a last feature that only the first row has."""
    X, y = blobs(3000, 4)
    return np.column_stack([X, np.arange(3000) == 0]), y


def test_least_squares_with_a_row_that_is_fitted_exactly():
    X, y = with_a_rare_feature()
    solution = cs.solve(cs.SoftSVM(X, y, penalty=None, loss="squared"))
    (residual,) = np.linalg.lstsq(np.column_stack([X, np.ones(3000)]), y)[1]
    assert solution.objective == pytest.approx(residual / 3000, rel=1e-12)


def test_one_separated_row_among_thousands_of_ties():
    X, y = with_a_rare_feature()
    with pytest.raises(cs.NotAttainedError, match="1 of the 3000 rows"):
        cs.solve(cs.SoftSVM(X, y, penalty=None, loss="logistic"))


def test_hundreds_of_multipliers_that_are_rounded_zeros():
    # The last 600 rows are of one class and share a feature, so their multipliers must all be 0.
    X, y = blobs(1000, 3)
    rare = np.arange(1600) >= 1000
    problem = cs.SoftSVM(
        np.column_stack([np.vstack([X, np.zeros((600, 3))]), rare * 0.7]),
        np.append(y, np.ones(600)),
        penalty=None,
        loss="squared_hinge",
    )
    form, best = problem._form, cs.solve(problem)._verdict
    point = feasible_dual(form, np.where(rare, 1e-20, best.multipliers), None)
    assert not point.envelope[rare].any()
    assert point.envelope[~rare] == pytest.approx(best.multipliers[~rare], rel=1e-9)


def test_a_conditional_kernel_cannot_lower_the_upper_bound_of_a_tube_that_is_solved_for():
    """Where Σα = 0, −½‖a − b‖² is the linear kernel. Elsewhere the objective can be far lower."""
    X = np.random.default_rng(0).normal(size=(30, 2))
    z, K = X[:, 0] + np.sin(3 * X[:, 1]), -0.5 * ((X[:, None] - X) ** 2).sum(axis=2)
    optimum = cs.solve(cs.RegressionSVM(X, z, C=1e-3, nu=0.5, loss="squared")).objective
    problem = cs.RegressionSVM(K, z, C=1e-3, nu=0.5, loss="squared", kernel="precomputed")
    best = cs.solve(problem)
    assert best.status == "optimal"
    for shift in 1e-4, -1e-4, 1e-6, -1e-6:
        bounds = cs.certify(problem, alpha=best.alpha + shift, b=best.b, epsilon=best.epsilon)
        assert bounds.primal >= optimum * (1 - 1e-9)
