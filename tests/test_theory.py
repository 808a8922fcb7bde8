import math

import numpy as np
import pytest
from helpers import SET_A, SET_B, blobs
from scipy import optimize

from convexsvm import theory

X, Y = blobs(60, 3, noise=0)
X = X + 0.4 * Y[:, None] * np.array([1, 0, 0]) * np.sign(np.cov(X[:, 0], Y)[0, 1])


def test_softmax_and_its_limit():
    assert theory.softmax([0, math.log(9)], temperature=2) == pytest.approx([0.25, 0.75])
    assert theory.softmax([[1, 3, 2.9], [1e4, -1e4, 1e4]], 1e-300).tolist() == [
        [0, 1, 0],
        [0.5, 0, 0.5],
    ]


def test_the_information_measures():
    q, p = [0.5, 0.5, 0], [0.25, 0.25, 0.5]
    assert theory.entropy(q) == pytest.approx(math.log(2))
    assert theory.cross_entropy(q, p) == pytest.approx(math.log(4))
    assert theory.kl_divergence(q, p) == pytest.approx(math.log(4) - math.log(2))
    assert theory.kl_divergence(p, q) == math.inf
    assert theory.smooth_labels([0, 1, 0], 0.1) == pytest.approx([0.1, 0.8, 0.1])
    with pytest.raises(ValueError, match="not a distribution"):
        theory.entropy([0.5, 0.6])


def test_the_log_sum_exp_bounds_hold_and_are_each_attained():
    assert theory.log_sum_exp_bounds(X[:, 0], 0.3).holds
    ties, alone = (
        theory.log_sum_exp_bounds([2, 2, 2], 0.5),
        theory.log_sum_exp_bounds([1e4, 0], 1e-3),
    )
    assert ties.value == pytest.approx(ties.upper) == 2 + 0.5 * math.log(3)
    assert alone.value == alone.lower == 1e4
    assert not theory.Bracket(0, 1.01, 1).holds


def test_soft_becomes_hard_at_the_threshold_and_no_later():
    claim = theory.soft_becomes_hard(*SET_A)
    assert (claim.threshold, claim.difference) == pytest.approx((1 / 4, 0))
    assert theory.soft_becomes_hard(*SET_A, lam=0.26).difference > 0.01
    assert theory.soft_becomes_hard(*SET_A, sample_weight=[1, 1, 3, 5]).threshold == pytest.approx(
        0.1
    )


@pytest.mark.parametrize("loss", ["exponential", "logistic"])
@pytest.mark.parametrize("ball", ["l2", "l1"])
def test_the_margin_tends_to_the_largest(ball, loss):
    claims = [
        theory.margin_at_temperature(X, Y, T, ball=ball, loss=loss) for T in (1, 0.1, 1e-2, 1e-3)
    ]
    for claim in claims:
        assert claim.holds
        assert np.linalg.norm(claim.w, int(ball[1])) <= 1 + 1e-12
        assert claim.value == pytest.approx((Y * (X @ claim.w + claim.b)).min())
    assert claims[0].value < claims[-1].upper - 0.05
    assert claims[-1].lower == pytest.approx(claims[-1].upper - 1e-3 * math.log(60))


@pytest.mark.parametrize(
    ("loss", "function"),
    [("exponential", lambda m: np.exp(-m)), ("logistic", lambda m: np.log1p(np.exp(-m)))],
)
def test_the_classifier_minimises_the_loss_on_the_ball(loss, function):
    x, y = np.array([0.0, 1, 1.2, 3]), np.array([-1, -1, -1, 1])
    b = optimize.minimize_scalar(lambda b: function(y * (x + b) / 0.5).sum(), (-3, 0)).x
    claim = theory.margin_at_temperature(x, y, 0.5, loss=loss)
    assert (claim.w[0], claim.b, claim.upper) == pytest.approx((1, b, 0.9), abs=1e-4)


def test_the_largest_margin_depends_on_the_ball_and_is_zero_if_inseparable():
    points, y = [[2, 1], [-2, -1]], [1, -1]
    assert theory.margin_at_temperature(points, y, 0.1).upper == pytest.approx(math.sqrt(5))
    assert theory.margin_at_temperature(points, y, 0.1, ball="l1").upper == pytest.approx(2)
    inseparable = theory.margin_at_temperature(*SET_B, 1e-3)
    assert inseparable.upper == 0
    assert inseparable.holds


def test_a_clear_gap_needs_no_small_temperature():
    y = np.repeat([-1, 1], 20)
    apart, crowded = (y * np.where(np.arange(40) <= 20, 1, far) for far in (9, 1))
    apart[1:20] *= 9
    # Here the crowd is on one side only, which pushes the boundary away by (T/2)·log 20.
    crowded[1:20] *= 9
    shortfalls = [1 - theory.margin_at_temperature(x, y, 0.3).value for x in (apart, crowded)]
    assert shortfalls == pytest.approx([0, 0.15 * math.log(20)], abs=1e-4)
