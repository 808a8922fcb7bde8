"""The notes on optimal models that have learned nothing."""

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import convexsvm as cs

WINE, KIND = load_wine(return_X_y=True)
XOR = np.array([[0.1, 0.3], [1.1, 1.3], [0.1, 1.3], [1.1, 0.3]]), [-1, -1, 1, 1]
LINE = np.arange(6.0)


def notes(problem):
    return " ".join(cs.solve(problem).notes)


@pytest.mark.parametrize(
    "problem",
    [
        # The lone positive row is within the others' hull, and XOR's classes have the same mean.
        cs.SoftSVM(LINE, [-1, -1, 1, -1, -1, -1], C=1),
        cs.SoftSVM(LINE / 7 + 1e3, [-1, -1, 1, -1, -1, -1], C=100),
        cs.SoftSVM(*XOR, C=1),
        cs.SoftSVM(*XOR, C=1, loss="logistic"),
        cs.SoftSVM([0, 0, 1, 1], [-1, 1, -1, 1], C=1, kernel=cs.RBF(1)),
        cs.SoftSVM(LINE, LINE > 2, lam=100, penalty="l1"),
        cs.RegressionSVM(LINE, LINE / 3 + 0.1, epsilon=5),  # The tube holds every row.
    ],
)
def test_a_constant_model_is_noted_and_has_no_margin(problem):
    solution = cs.solve(problem)
    assert "The model is constant" in " ".join(solution.notes)
    assert solution.geometric_margin == np.inf


def test_a_small_w_is_not_zero():
    # Every α is C, so w = C·Σ yᵢxᵢ = 9C, and the boundary is in the middle.
    solution = cs.solve(cs.SoftSVM(LINE, LINE > 2, C=1e-12))
    assert solution.geometric_margin == pytest.approx(1 / 9e-12)
    assert solution.notes == ()
    for tube in {"epsilon": 0.1}, {"nu": 0.5}:
        assert notes(cs.RegressionSVM(LINE, LINE + 1e4, **tube)) == ""


def test_one_answer_for_every_row_is_noted():
    assert "same class for every" in notes(cs.SoftSVM(LINE, LINE > 4, C=1e-3))


@pytest.mark.parametrize(
    "pose",
    [
        lambda X, kernel: cs.SoftSVM(X, KIND == 0, C=1, kernel=kernel),
        lambda X, kernel: cs.RegressionSVM(X, KIND, epsilon=0, kernel=kernel),
        lambda X, kernel: cs.OneClass(X, nu=0.5, kernel=kernel),
    ],
)
def test_a_gamma_that_does_not_suit_the_scale_is_noted_until_the_remedy_is_taken(pose):
    kernel = cs.RBF(1 / 13)
    assert "gamma is too large" in notes(pose(WINE, kernel))
    assert notes(pose(scale(WINE), kernel)) == ""


def test_a_gamma_that_is_too_small():
    rows = np.r_[:59, 71:130]
    problem = cs.SoftSVM(scale(WINE)[rows] / 1000, KIND[rows], C=1, kernel=cs.RBF(1 / 13))
    assert "gamma is too small" in notes(problem)
