"""The losses themselves, a user's own, and the bounds that they put on the error."""

import math

import cvxpy as cp
import numpy as np
import pytest
from helpers import SET_B, blobs
from scipy import special

import convexsvm as cs

X, Y = blobs(60, 3)
M = np.array([-2.0, 0, 0.25, 3])
TABLE = [
    (cs.ZeroOne(), [1, 1, 0, 0], False, True, 1),
    (cs.Hinge(), [3, 1, 0.75, 0], True, True, 1),
    (cs.TMargin(0.5), [5, 1, 0.5, 0], True, True, 1),
    (cs.SquaredHinge(), [9, 1, 0.5625, 0], True, True, 1),
    (cs.Exponential(2), np.exp(-M / 2), True, True, 1),
    (cs.Logistic(), np.log(1 + np.exp(-M)), True, True, math.log(2)),
    (cs.Squared(), [9, 1, 0.5625, 4], True, False, 1),
    (cs.Perceptron(), [2, 0, 0, 0], True, True, 0),
]


@pytest.mark.parametrize(
    ("loss", "values", "convex", "monotone", "constant"), TABLE, ids=lambda each: str(each)[:16]
)
def test_values_and_properties(loss, values, convex, monotone, constant):
    assert loss(M) == pytest.approx(values)
    found = cs.describe_loss(loss)
    assert (found.convex, found.monotone, found.constant) == (
        convex,
        monotone,
        pytest.approx(constant),
    )
    assert found.counterexample == (None if constant else 0)


@pytest.mark.parametrize("loss", [row[0] for row in TABLE[1:]], ids=str)
def test_the_conjugate_is_the_supremum_and_nothing_overflows(loss):
    grid, slopes = np.linspace(-8, 12, 200_001), np.array([-0.9, -0.5, -0.01])
    suprema = (slopes[:, None] * grid - loss(grid)).max(axis=1)
    assert loss.conjugate(slopes) == pytest.approx(suprema, abs=1e-7)
    assert loss.conjugate_expression(cp.Constant(slopes)).value == pytest.approx(suprema, abs=1e-7)
    extreme = np.array([-1e4, 1e4])
    results = np.append(loss(extreme), loss.subgradient(extreme))
    assert np.isinf(results).tolist() == [isinstance(loss, cs.Exponential), False] * 2
    assert not np.isnan(results).any()


def test_the_logistic_loss_at_its_extremes_and_at_the_boundary():
    logistic = cs.Logistic()
    assert logistic([40, -40, -1e4]) == pytest.approx([math.exp(-40), 40, 1e4], rel=1e-15, abs=0)
    assert (logistic([-1e-9, 0, 1e-9]) / math.log(2) < 1).tolist() == [False, False, True]


def test_the_logistic_model_gives_calibrated_probabilities():
    solution = cs.solve(
        cs.SoftSVM([0] * 4 + [1] * 5, [0, 0, 0, 1, 0, 1, 1, 1, 1], loss="logistic", penalty=None)
    )
    assert special.expit(solution.decision_function([0, 1])) == pytest.approx([1 / 4, 4 / 5])


@pytest.mark.parametrize(
    ("function", "convex", "constant", "counterexample"),
    [
        (lambda m: np.abs(1 + m), True, 0, -1),
        (lambda m: (m + 0.3137) ** 2, True, 0, -0.3137),
        (lambda m: 0.25 + (m + 0.3137) ** 2, True, 0.25, None),
        (lambda m: np.clip(1 - m, 0, 2), False, 1, None),
    ],
)
def test_a_function_of_your_own(function, convex, constant, counterexample):
    found = cs.describe_loss(function)
    assert (found.convex, found.constant, found.counterexample) == pytest.approx(
        (convex, constant, counterexample), abs=1e-6
    )


@pytest.mark.parametrize(
    "function", [lambda m: 1 - m, lambda m: 1 / (1 + np.abs(m))], ids=["negative", "vanishing"]
)
def test_other_ways_to_bound_nothing(function):
    found = cs.describe_loss(function)
    assert found.constant == 0
    assert function(found.counterexample) < 1e-5


def test_the_bound_and_the_counts():
    solution = cs.solve(cs.SoftSVM(*SET_B, C=1))  # f(x) = 2x/3 − 1.
    assert cs.error_bound(solution) == cs.ErrorBound(
        0.5, pytest.approx(2 / 3), 1, pytest.approx(2 / 3), 2, 0, 2
    )
    new = cs.error_bound(solution, [0, 2.25, 6], [1, 1, 1], sample_weight=[1, 1, 2])
    assert (new.error, new.bound, new.incorrect, new.marginal, new.confident) == pytest.approx(
        (0.25, 0.625, 1, 1, 1)
    )
    assert cs.error_bound(solution, [2.25], [1], loss=cs.TMargin(0.4)).confident == 1
    assert cs.error_bound(solution, loss="perceptron").bound == math.inf
    with pytest.raises(ValueError, match="unknown label 7 in row 0"):
        cs.error_bound(solution, [1], [7])


@pytest.mark.parametrize("loss", [row[0] for row in TABLE[:-1]], ids=str)
def test_the_bound_holds_for_any_model_and_is_tight_at_zero(loss):
    solution = cs.solve(cs.SoftSVM(X, Y, C=1))
    for seed in range(5):
        bound = cs.error_bound(solution, *blobs(30, 3, seed=seed), loss=loss)
        assert bound.error <= bound.bound * (1 + 1e-12)
    nothing = cs.error_bound(cs.solve(cs.SoftSVM([5, 5], [0, 1], C=1)), loss=loss)
    assert (nothing.error, nothing.bound) == pytest.approx((1, 1))


class AbsoluteOnlyForCvxpy(cs.Loss):
    def value(self, margins):
        return np.abs(1 - margins)

    def expression(self, margins):
        return cp.abs(1 - margins)


class Absolute(AbsoluteOnlyForCvxpy):
    def subgradient(self, margins):
        return np.sign(margins - 1)

    def conjugate(self, slopes):
        return slopes


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"kernel": cs.RBF(0.5)}], ids=str)
def test_a_loss_of_your_own_with_a_kink(options):
    plain = cs.solve(cs.SoftSVM(X, Y, C=1, loss=AbsoluteOnlyForCvxpy(), **options))
    assert plain.status == "uncertified"
    for method in ({"solver": "newton"}, {"form": "hinge"}):
        solution = cs.solve(cs.SoftSVM(X, Y, C=1, loss=Absolute(), **options), **method)
        assert solution.objective == pytest.approx(plain.objective, rel=1e-7)


@pytest.mark.parametrize(
    ("method", "wrong"),
    [
        ("conjugate", lambda self, u: u - 0.01),
        ("conjugate", lambda self, u: u - 0.01 * (1 - u**2) * u**2),
        ("subgradient", lambda self, m: np.sign(m)),
        ("expression", lambda self, m: cp.pos(1 - m)),
    ],
)
def test_a_loss_whose_methods_disagree_is_refused(method, wrong):
    with pytest.raises(ValueError, match=f"`{method}`.*does not match"):
        cs.SoftSVM(X, Y, C=1, loss=type("Wrong", (Absolute,), {method: wrong})())


def threshold(x, y):
    problem = cs.SoftSVM(x, y, loss="perceptron", penalty=None, constraints=lambda v: [v.w == 1])
    return cs.solve(problem)


def test_the_threshold_model_balances_its_mistakes_under_any_relabelling():
    generator = np.random.default_rng(0)
    x = generator.normal(size=60)
    y = np.where(x + generator.normal(size=60) > 0.4, 1, -1)
    predicted = threshold(x, y).predict(x)
    assert ((predicted > y).sum(), (predicted < y).sum()) == ((predicted != y).sum() / 2,) * 2
    assert (threshold(np.exp(3 * x), y).predict(np.exp(3 * x)) == predicted).all()


def test_the_threshold_model_can_differ_from_the_majority_rule():
    # x = 1 is mostly negative. But the eight positives call for eight rows above the threshold.
    x = np.array([0] * 10 + [1] * 3 + [2] * 5)
    y = np.array([1, 1] + [-1] * 8 + [1, -1, -1] + [1] * 5)
    assert threshold(x, y).predict([0, 1, 2]).tolist() == [-1, 1, 1]


@pytest.mark.parametrize(
    "loss", [cs.Exponential(1e-5), cs.Exponential(1e5), cs.TMargin(1e-16)], ids=str
)
def test_the_constant_does_not_depend_on_steepness(loss):
    assert cs.describe_loss(loss).constant == 1


@pytest.mark.parametrize("base", [cs.Logistic, cs.SquaredHinge, cs.Squared, cs.Exponential])
def test_a_curvature_that_is_not_the_second_derivative_is_refused(base):
    class Right(base):
        pass

    class Doubled(base):
        def curvature(self, margins):
            return 2 * super().curvature(margins)

    assert cs.solve(cs.SoftSVM([0, 1, 2, 3], [0, 1, 0, 1], C=1, loss=Right())).status == "optimal"
    with pytest.raises(cs.InputError, match="`curvature`"):
        cs.SoftSVM([0, 1, 2, 3], [0, 1, 0, 1], C=1, loss=Doubled())
