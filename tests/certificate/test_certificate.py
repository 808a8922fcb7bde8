from decimal import Decimal, localcontext

import numpy as np
import pytest
from helpers import SET_A, SET_B, blobs, exact_bounds, moons, quietly

import convexsvm as cs
from convexsvm.engines import selection
from convexsvm.engines.base import Candidate, Engine
from convexsvm.problem.classifier import Classifier

B = cs.SoftSVM(*SET_B, C=1)


def test_the_gap_is_primal_less_dual():
    # P = (0 + 1.5 + 1 + 0.5)/4 + 0.25/8. With a = ½: Σαx = 1 and D = (2 − ½)/4.
    certificate = cs.certify(B, w=[0.5], b=-1, alpha=[-0.5, 0.5, -0.5, 0.5])
    assert (certificate.primal, certificate.dual) == pytest.approx((25 / 32, 3 / 8))
    assert certificate.relative_gap == pytest.approx(13 / 25)
    assert certificate.stationarity == pytest.approx(0.5)


@pytest.mark.parametrize(
    "alpha", [[-5, 9, -9, 5], [0, 1, 0, 1], [1, -1, 1, -1], [-0.5556, 1.0001, -1.0001, 0.5556]]
)
def test_an_infeasible_alpha_never_raises_the_lower_bound(alpha):
    certificate = cs.certify(B, alpha=alpha, b=-1)
    assert certificate.dual <= 13 / 18 + 1e-15 <= certificate.primal + 2e-15


def test_the_best_b_is_used_when_none_is_given():
    assert cs.certify(B, w=[2 / 3]).relative_gap < 1e-14


def test_a_hard_margin_model_is_scaled_until_it_is_feasible():
    hard = cs.HardSVM(*SET_A)
    certificate = cs.certify(hard, w=[0.5], b=-1)
    assert (certificate.primal, certificate.primal_infeasibility) == pytest.approx((1, 0.5))
    assert cs.certify(hard, w=[-1], b=2).relative_gap == np.inf


def test_the_relative_gap_has_no_floor():
    problem = cs.SoftSVM(np.array([0, 1, 8, 9]) * 1e6, SET_A[1], C=1)
    assert cs.certify(problem, w=[4 / 7e6], b=-18 / 7).relative_gap == pytest.approx(0.75)


def test_an_engine_is_not_believed(monkeypatch):
    def boast(form, start, run):
        return Candidate(Classifier(np.array([0.6]), -1.0), np.ones(4), "optimal")

    monkeypatch.setattr(selection, "plan", lambda *_: [Engine("liar", boast, lambda *_: None)])
    with pytest.warns(cs.ConvergenceWarning, match="inaccurate"):
        solution = cs.solve(B, solver="liar", refine=False)
    assert (solution.status, solution.raw.status) == ("inaccurate", "optimal")


def test_a_tolerance_below_rounding_is_not_awarded():
    assert quietly(cs.SoftSVM(*blobs(50, 3), C=1), tol=1e-30).status == "inaccurate"


@pytest.mark.parametrize("C", [1e2, 1e5, 1e8, 1e10])
def test_a_kernel_verdict_holds_in_fifty_digits(C):
    X, y = moons(40, noise=0.6)
    problem = cs.SoftSVM(X, y, C=C, kernel=cs.RBF(0.25))
    solution = quietly(problem)
    decimals = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])
    with localcontext(prec=50):
        points, alpha = decimals(X), decimals(solution.alpha)
        K = np.array([[(-((p - q) ** 2).sum() / 4).exp() for q in points] for p in points])
        beta = decimals(solution._verdict.classifier.coefficients)
        losses = np.maximum(1 - decimals(y) * (K @ beta + Decimal(solution.b)), 0)
        primal = beta @ K @ beta / 2 + Decimal(C) * losses.sum()
        lighter = min(abs(alpha[y == sign].sum()) for sign in (1, -1))
        for sign in (1, -1):
            alpha[y == sign] *= lighter / abs(alpha[y == sign].sum())
        gap = float(1 - (abs(alpha).sum() - alpha @ K @ alpha / 2) / primal)
    certificate = solution.certificate
    assert abs(gap - certificate.relative_gap) <= certificate.rounding_error / certificate.primal
    assert solution.status != "optimal" or gap <= 1e-9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "w or as alpha"),
        ({"w": [1, 2]}, "1 entries"),
        ({"alpha": [1]}, "4 entries"),
        ({"w": [np.nan]}, "NaN"),
    ],
)
def test_certify_refuses_a_malformed_model(arguments, message):
    with pytest.raises(ValueError, match=message):
        cs.certify(B, **arguments)


def test_a_column_that_cannot_be_centred_blurs_neither_bound():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(300, 3))
    y = X[:, 0] + generator.normal(size=300) > 0
    X[:, 0] += 3e8
    X[3, 0] = 0.1
    problem = cs.SoftSVM(X, y, C=0.01)
    solution = quietly(problem)
    assert solution.objective == pytest.approx(float(exact_bounds(problem, solution)[0]), rel=1e-13)
