"""Ordinary data on which plain SMO crawls, against LIBSVM and against weak duality in NumPy."""

import itertools
import tracemalloc
import warnings

import numpy as np
import pytest
from helpers import quietly
from sklearn import svm
from sklearn.metrics.pairwise import pairwise_kernels

import convexsvm as cs


def normal(n, d):
    return np.random.default_rng(0).normal(size=(n, d))


def chances(n):
    return np.random.default_rng(1).random(n)


def noise(n):
    return np.random.default_rng(2).normal(size=n)


def factorial(k, share=1.0):
    """Each combination of k factors with three levels, one-hot. The label is the first factor's."""
    levels = np.array([*itertools.product(range(3), repeat=k)])
    levels = levels[chances(len(levels)) < share]
    return np.eye(3)[levels].reshape(len(levels), -1), levels[:, 0] == 0


def bits(k):
    """Each combination of k bits. The label is the parity of three of them."""
    X = np.array([*itertools.product((0.0, 1.0), repeat=k)])
    return X, X[:, :3].sum(axis=1) % 2 == 0


def spheres(n):
    X, y = normal(n, 20), chances(n) < 0.5
    return X * ((1 + y) / np.linalg.norm(X, axis=1))[:, None], y


def weak_signal(n):
    X = normal(n, 2)
    return X, chances(n) < 1 / (1 + np.exp(2.4 - 0.6 * X[:, 0]))


def rare(X):
    return X, chances(len(X)) < 0.1


def noisy(X):
    return X, X[:, 0] + noise(len(X)) > 0


def as_values(data):
    return data[0], data[1].astype(float)


def age_and_income():
    random = np.random.default_rng(0)
    return np.column_stack([random.integers(18, 80, 2000), random.lognormal(10.5, 0.6, 2000)])


def by_income():
    X = age_and_income()
    return X, np.log(X[:, 1]) + 0.6 * noise(2000) > 10.8


def curve(n, function):
    x = np.linspace(0, 1, n)
    return x[:, None], function(x)


def ordinal():
    return np.random.default_rng(0).integers(1, 6, (2000, 5)).astype(float)


def repeated_rows():
    X = np.repeat(normal(800, 2), 4, axis=0)
    return X, X[:, 0] + np.sin(2 * X[:, 1])


def case(name, estimator, data, *, slow=False, **arguments):
    return pytest.param(estimator, data, arguments, id=name, marks=[pytest.mark.slow] * slow)


CASES = [
    case("factorial", "SVC", lambda: factorial(8), slow=True),
    case("bits", "SVC", lambda: bits(12), slow=True),
    case("factorial in blocks", "SVC", lambda: factorial(7, 0.8), cache_size=5),
    case("spheres in one block", "SVC", lambda: spheres(1600), cache_size=12),
    case("nearly diagonal", "SVC", lambda: noisy(normal(1600, 6)), gamma=4, cache_size=20),
    case("nearly diagonal, nu", "NuSVC", lambda: noisy(normal(1600, 6)), gamma=4, cache_size=20),
    case(
        "nearly diagonal, no tube",
        "NuSVR",
        lambda: (normal(900, 6), noise(900)),
        gamma=4,
        C=10,
        cache_size=10,
    ),
    case(
        "nearly diagonal, one class",
        "OneClassSVM",
        lambda: (normal(1600, 6), None),
        gamma=4,
        cache_size=20,
    ),
    case(
        "many features, no whole factor",
        "SVR",
        lambda: (normal(1800, 40), noise(1800) / 20),
        epsilon=0,
        cache_size=9,
    ),
    case("a narrow tube", "NuSVR", lambda: (normal(1600, 30), noise(1600)), cache_size=20, nu=0.6),
    case("repeated rows", "NuSVR", repeated_rows, C=100, nu=0.01),
    case("weak signal", "SVC", lambda: weak_signal(5000), slow=True),
    case("rare on one feature", "SVC", lambda: rare(normal(2000, 1))),
    case("rare on one feature, large", "SVC", lambda: rare(normal(3200, 1))),
    case("rare with a small gamma", "SVC", lambda: rare(normal(3200, 6)), C=10, gamma=0.001),
    case("rare on two features", "SVC", lambda: rare(normal(2000, 2))),
    case("rare on age and income", "SVC", lambda: rare(age_and_income())),
    case("rare on ordinal columns", "SVC", lambda: rare(ordinal()), kernel="poly"),
    case("large C", "SVC", lambda: noisy(normal(2000, 1)), C=1e5),
    case("income", "NuSVC", by_income, nu=0.5),
    case("sine", "NuSVR", lambda: curve(1000, lambda x: np.sin(6 * x)), C=100),
    case("no tube", "NuSVR", lambda: as_values(noisy(normal(1600, 30))), C=10, gamma=0.2),
    case("line", "SVR", lambda: curve(200, lambda x: x), C=1e4, gamma=0.01, epsilon=0),
    case("zeros and ones", "SVR", lambda: as_values(noisy(normal(2000, 2)))),
    case("mostly zeros", "SVR", lambda: as_values(rare(normal(3200, 1))), epsilon=0),
    case("narrow", "OneClassSVM", lambda: (normal(2000, 1), None), gamma=100, nu=0.05),
]


def lowest_total(values, count):
    """The sum of the `count` lowest values, where the count need not be whole."""
    return np.sort(values) @ np.clip(count - np.arange(len(values)), 0, 1)


def bounds(estimator, model, K, y):
    """The dual and primal objectives of a fitted model on LIBSVM's scale, and their rounding."""
    alpha, n = np.zeros(len(K)), len(K)
    alpha[model.support_] = model.dual_coef_[0]
    if estimator == "NuSVC":
        alpha *= model.nu * n / np.abs(alpha).sum()
    scores, total = K @ alpha, np.abs(alpha).sum()
    penalty, predicted = alpha @ scores / 2, scores + model.intercept_[0]
    if estimator == "SVC":
        gain, loss = total, model.C * np.maximum(1 - np.where(y, 1, -1) * predicted, 0).sum()
    elif estimator == "SVR":
        gain = y @ alpha - model.epsilon * total
        loss = model.C * np.maximum(np.abs(y - predicted) - model.epsilon, 0).sum()
    elif estimator == "NuSVR":
        gain, loss = y @ alpha, -model.C * lowest_total(-np.abs(y - predicted), model.nu * n)
    else:
        sides = [scores] if y is None else [scores[y], -scores[~y]]
        gain, loss = 0, -sum(lowest_total(side, model.nu * n / len(sides)) for side in sides)
    return gain - penalty, penalty + loss, 1e-15 * total**2 * K.diagonal().mean()


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "data", "arguments"), CASES)
def test_the_optimum_is_found(estimator, data, arguments):
    X, y = data()
    ours = getattr(cs, f"Convex{estimator}")(**arguments).fit(X, y)
    assert ours.status_ == "optimal"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        libsvm = getattr(svm, estimator)(**arguments, tol=1e-5, max_iter=20_000).fit(X, y)
    X = X - X.mean(axis=0) * (ours.kernel == "rbf")
    K = pairwise_kernels(X, metric=ours.kernel, gamma=ours.gamma_, coef0=0, filter_params=True)
    dual, primal, rounding = bounds(estimator, ours, K, y)
    lower, upper, _ = bounds(estimator, libsvm, K, y)
    allowed = 1e-9 * abs(primal) + rounding
    assert primal == pytest.approx(dual, rel=0, abs=allowed)
    assert lower - allowed <= primal <= upper + allowed


def test_a_degenerate_optimum_has_few_support_vectors():
    # With w = 0, any α that balances the ones is optimal. A vertex has about two rows for each.
    X, z = as_values(rare(normal(3200, 1)))
    model = cs.ConvexSVC().fit(X, z)
    assert len(model.support_) <= 2 * z.sum() + 50
    assert "same class for every training row" in " ".join(model.solutions_[0].notes)


@pytest.mark.parametrize("solver", [None, "smo"])
def test_an_exact_fit_whose_multipliers_are_tiny_beside_their_costs(solver):
    X, w = 100 * normal(2000, 5), noise(5)
    solution = quietly(cs.RegressionSVM(X, X @ w, C=1e8, epsilon=0), solver=solver)
    assert solution.w == pytest.approx(w, abs=1e-9)


def test_a_rare_target_on_one_feature_does_as_well_as_the_best_constant():
    # The constant 0.1 keeps every 0 in the tube and misses each 1 by 0.8, with no penalty.
    X, z = normal(7500, 1), 1.0 * (chances(7500) < 0.05)
    model = cs.ConvexSVR(C=100).fit(X, z)
    assert model.status_ == "optimal"
    loss = np.maximum(np.abs(z - model.predict(X)) - 0.1, 0).sum()
    assert loss <= 0.8 * z.sum() * (1 + 1e-9)


def test_a_constant_target_is_its_own_model():
    model = cs.ConvexNuSVR().fit(normal(2000, 3), np.full(2000, 3.7))
    assert (model.status_, model.solutions_[0].objective) == ("optimal", 0)
    assert (model.predict(normal(5, 3)) == 3.7).all()


def time_stamps(n):
    X = normal(n, 4)
    return np.column_stack([1.7e9 + 3e7 * np.sort(chances(n)), X[:, 1:]]), X[:, 1] > 0


@pytest.mark.parametrize(
    "data",
    [(normal(2000, 2), chances(2000) < 0.5), time_stamps(2000), time_stamps(3200)],
    ids=["random labels", "time stamps", "time stamps, large"],
)
def test_a_margin_that_is_lost_in_rounding_is_refused(data):
    with pytest.raises(cs.InputError, match=r"too small.*w = 0 to within rounding"):
        cs.ConvexNuSVC().fit(*data)
    assert cs.ConvexNuSVC(gamma=1e4).fit(data[0][:300], data[1][:300]).status_ == "optimal"


def test_centred_one_hot_rows_surround_the_origin():
    X = np.eye(6)[np.random.default_rng(0).integers(6, size=(500, 6))].reshape(500, -1)
    X = np.column_stack([X, normal(500, 2)])
    with pytest.raises(cs.InputError, match="No nu works"):
        cs.ConvexOneClassSVM(kernel="linear").fit((X - X.mean(axis=0)) / X.std(axis=0))


@pytest.mark.parametrize("solver", [None, "smo"])
def test_a_tolerance_beyond_float64_ends_by_itself(solver):
    X, y = noisy(normal(1700, 1))
    with pytest.warns(cs.ConvergenceWarning, match="limit of float64"):
        solution = cs.solve(cs.SoftSVM(X, y, C=1e5, kernel=cs.RBF(1)), tol=1e-15, solver=solver)
    assert solution.status == "inaccurate"
    assert solution.certificate.relative_gap < 1e-8


@pytest.mark.parametrize("intercept", [True, False])
def test_the_squared_hinge_on_a_factor(intercept):
    X, y = noisy(normal(3200, 1))
    problem = cs.SoftSVM(X, y, C=100, loss="squared_hinge", kernel=cs.RBF(1), intercept=intercept)
    solution, signs = quietly(problem), np.where(y, 1, -1)
    scores = pairwise_kernels(X, metric="rbf", gamma=1) @ solution.alpha + solution.b
    assert (solution.status, solution.raw.solver) == ("optimal", "smo")
    assert solution.alpha == pytest.approx(
        200 * signs * np.maximum(1 - signs * scores, 0), abs=1e-3
    )


@pytest.mark.parametrize("d", [60, 90])
def test_a_linear_fit_with_no_tube_resumes(d):
    X, z = normal(30, d), noise(30)
    problem = cs.RegressionSVM(X, z, C=1e3, nu=0.5)
    solution = quietly(problem, solver="smo", tol=1e-15)
    shortest = np.linalg.lstsq(X - X.mean(axis=0), z - z.mean())[0]
    assert solution.w == pytest.approx(shortest, abs=1e-9)


def test_the_logistic_loss_needs_only_a_factor():
    n = 2500
    X, y = noisy(normal(n, 1))
    problem = cs.SoftSVM(X, y, C=10, loss="logistic", kernel=cs.RBF(1))
    cs.solve(problem)  # Compiling takes memory too.
    tracemalloc.start()
    solution = cs.solve(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    scores = pairwise_kernels(X, metric="rbf", gamma=1) @ solution.alpha + solution.b
    assert solution.status == "optimal"
    assert solution.alpha == pytest.approx(10 * (y - 1 / (1 + np.exp(-scores))), abs=1e-4)
    assert peak < 4 * n * n  # Half of K.


def test_one_long_row_does_not_hide_a_margin():
    X = normal(200, 3)
    y = X[:, 0] > 0
    X[:, 0] += 2 * y - 1
    X[0, 0] *= 1e9  # It is far on its own side, so it has no effect.
    problem = cs.NuSVM(X @ X.T, y, kernel="precomputed", nu=0.3)
    libsvm = svm.NuSVC(kernel="linear", nu=0.3 * 200 / 199, tol=1e-9).fit(X[1:], y[1:])
    w, expected = quietly(problem, solver="smo").alpha @ X, libsvm.coef_[0]
    assert w / w[0] == pytest.approx(expected / expected[0], abs=1e-5)


def test_a_hard_margin_that_cannot_be_met_ends():
    X, y = noisy(normal(1700, 2))
    with pytest.raises(cs.NotSeparableError):
        cs.solve(cs.HardSVM(X, y, kernel=cs.Polynomial(2)), solver="smo")
