"""Each error bound, held against the same quantity in fractions or in sixty digits."""

from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from helpers import fractions
from scipy import sparse

import convexsvm as cs
from convexsvm.certificate import rounding
from convexsvm.certificate.margins import inner_products, kernel_square, measure, sharpen
from convexsvm.kernels.sources import (
    fill_rows,
    gather_features,
    kernel_source,
    room_for_features,
    whole_matrix,
)
from convexsvm.numerics import compensated, exponential
from convexsvm.problem.classifier import Classifier

decimals = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])
KERNELS = [cs.RBF(0.3), cs.RBF(40.0), cs.Laplacian(0.7), cs.Polynomial(5, 0.3, 2.0)]


@pytest.fixture(autouse=True)
def sixty_digits():
    with localcontext(prec=60):
        yield


def kernel_matrix(kernel, X):
    points, gamma = decimals(X), Decimal(kernel.gamma)
    if isinstance(kernel, cs.Polynomial):
        return (gamma * (points @ points.T) + Decimal(kernel.coef0)) ** kernel.degree
    differences = np.abs(points[:, None] - points)
    distances = (differences ** (2 if isinstance(kernel, cs.RBF) else 1)).sum(axis=2)
    return np.vectorize(Decimal.exp)(-gamma * distances)


def with_empty_columns(X):
    return sparse.hstack([sparse.csr_array((len(X), 2**20)), sparse.csr_array(X)], format="csr")


def cancelling(seed):
    """Rows with copies and near-copies, and coefficients that are huge and nearly cancel."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(24, 3)) * [1, 3, 0.01] + [0, 7, 0]
    X[12:] = X[:12] * (1 + 1e-9 * random.normal(size=(12, 3)) * (np.arange(12) % 2)[:, None])
    half = random.normal(size=12) * 10 ** random.uniform(0, 9, 12)
    return X, np.tile([-1, 1], 12), np.append(half, random.normal(size=12) - half)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_kernel_margins_lie_within_their_errors(seed, kernel, store):
    X, y, beta = cancelling(seed)
    form = cs.SoftSVM(store(X), y, C=1, kernel=kernel)._form
    K = kernel_matrix(kernel, X)

    def assert_enclosed(classifier, margins):
        exact = y * (K @ decimals(classifier.coefficients) + Decimal(classifier.offset))
        missed = np.abs(exact - decimals(margins.values))
        assert (missed <= decimals(margins.error)).all()

    classifier = Classifier(beta, 0.3)
    quick = measure(form, classifier)
    precise = sharpen(form, classifier, quick, np.arange(24))
    assert_enclosed(classifier, quick)
    assert_enclosed(classifier, precise)
    for row in range(0, 24, 5):  # A row alone needs only the columns that are near it.
        assert_enclosed(classifier, sharpen(form, classifier, quick, np.array([row])))
    assert_enclosed(classifier.scaled(1.1), precise.scaled(1.1))
    assert_enclosed(Classifier(beta, 0.3 + 1e12), precise.shifted(form.y, 1e12))
    assert (precise.error <= 1e-15 * np.abs(precise.values) + 1e-6 * quick.resolution).all()
    square = kernel_square(form, beta)
    assert abs(decimals(beta) @ K @ decimals(beta) - Decimal(square.value)) <= square.error


@pytest.mark.parametrize("seed", range(5))
def test_linear_margins_lie_within_their_errors(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(30, 6)) * 10 ** random.uniform(-20, 20, 6)
    w = random.normal(size=6) * 10 ** random.uniform(-5, 20, 6)
    X[:, -1] = -(X[:, :-1] @ w[:-1]) / w[-1]  # Each score is what rounding leaves of 0.
    form = cs.SoftSVM(X, np.tile([-1, 1], 15), C=1, intercept=False)._form
    margins = measure(form, Classifier(w, 0.0))
    exact = fractions(form.y) * (fractions(X) @ fractions(w))
    assert exact.any()
    assert (np.abs(exact - fractions(margins.values)) <= fractions(margins.error)).all()


def assert_margins_enclosed(problem, K, beta):
    """Both passes, on the rows that K has. They are the first of the problem's."""
    form, classifier, rows = problem._form, Classifier(beta, 0.0), np.arange(len(K))
    exact = decimals(form.y[rows]) * (K @ decimals(beta))
    quick = measure(form, classifier)
    for margins in quick, sharpen(form, classifier, quick, rows):
        missed = np.abs(exact - decimals(margins.values[rows]))
        assert (missed <= decimals(margins.error[rows])).all()
    return quick


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [0.1, 0.7, 1.3, 3.3])
def test_equal_terms_round_with_a_bias_that_the_bounds_allow_for(value, store):
    d, gamma = 20_000, 1e-4 / value**2
    X = np.zeros((4, d))
    X[0], X[1, 1:], X[2, : d // 2] = value, value, value
    apart = np.count_nonzero(X[:, None] != X, axis=2).astype(object)
    K = np.vectorize(Decimal.exp)(-Decimal(gamma) * Decimal(value) ** 2 * apart)
    problem = cs.SoftSVM(store(X), [1, -1, 1, -1], C=1, kernel=cs.RBF(gamma))
    assert_margins_enclosed(problem, K, np.array([1.0, 3.0, 0.5, 0.0]))


@pytest.mark.parametrize("kernel", [cs.RBF(1.0), cs.Laplacian(1.0)], ids=repr)
@pytest.mark.parametrize("n", [40, 49, 512, 1100])
def test_a_long_sum_has_a_narrow_bound_that_holds(kernel, n):
    x = np.random.default_rng(n).uniform(0, 1e-3, n)
    power = 2 if isinstance(kernel, cs.RBF) else 1
    K = np.vectorize(Decimal.exp)(-(np.abs(decimals(x[:3, None]) - decimals(x)) ** power))
    problem = cs.SoftSVM(x, np.arange(n) % 2, C=1, kernel=kernel)
    quick = assert_margins_enclosed(problem, K, np.full(n, 0.1))
    assert (quick.error <= 40 * quick.resolution).all()


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("far", [0.0, 2.0**20, 2.0**23, 1e9])
@pytest.mark.parametrize("bits", [3, 52])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, with_empty_columns])
def test_precise_values_are_within_their_bound(kernel, far, bits, store):
    random = np.random.default_rng(0)
    X = random.normal(size=(12, 9)) * (random.random((12, 9)) < 0.4) / 3
    X = np.round(X * 2.0**bits) / 2.0**bits
    X[:5, 0] += far  # Their distances are tiny beside their lengths.
    X[10], X[11] = X[0], 0.0
    high, low = kernel.precise(store(X[:7]), store(X))
    with localcontext(prec=120, traps=[]):
        K = kernel_matrix(kernel, X)
        lengths = np.vectorize(Decimal.sqrt)(K.diagonal())
        sizes = np.outer(lengths, lengths) if isinstance(kernel, cs.Polynomial) else K
        allowed = Decimal(rounding.precise_entry_error(9, 5)) * sizes[:7] + Decimal("1e-300")
        assert (np.abs(decimals(high) + decimals(low) - K[:7]) <= allowed).all()


@pytest.mark.parametrize("kernel", [cs.Linear(), cs.RBF(0.3)], ids=repr)
@pytest.mark.parametrize("tube", [{"epsilon": 0.1}, {"nu": 0.5}], ids=str)
def test_residuals_of_values_far_from_zero_keep_their_digits(kernel, tube):
    random = np.random.default_rng(0)
    X, z, b = random.normal(size=(9, 3)), 1e9 + random.normal(size=9), 1e9 + 0.1
    form = cs.RegressionSVM(X, z, kernel=kernel, **tube)._form
    w = random.normal(size=3 if form.linear else form.n)
    model = Classifier(w, b, np.array([0.1] * ("nu" in tube)))
    rows = X[form.sources]
    features = decimals(rows) if form.linear else kernel_matrix(kernel, rows)
    products = features @ decimals(w)
    residuals = products + Decimal(b) - decimals(z[form.sources])
    exact = decimals(form.y) * residuals + decimals(0.1)

    quick = measure(form, model)
    precise = sharpen(form, model, quick, np.arange(form.n))
    for values, errors, expected in [
        (quick.values, quick.error, exact),
        (precise.values, precise.error, exact),
        (*inner_products(form, model, precise), products),
    ]:
        assert (np.abs(expected - decimals(values)) <= decimals(errors)).all()
        assert errors.max() < 1e-12


def test_the_precise_exponential_is_within_the_bound_on_a_precise_value():
    random = np.random.default_rng(0)
    high = np.append(random.uniform(0, 2000, 1000), np.log(2) / 0.3 * np.arange(0.5, 99))
    low = high * 2.0**-54 * random.uniform(-1, 1, len(high))
    exact = np.vectorize(Decimal.exp)(decimals(-0.3) * (decimals(high) + decimals(low)))
    values = compensated.exponentiate(np.array([[high], [low]]), -0.3)
    assert np.abs(decimals(values).sum(axis=0) / exact - 1).max() <= 2.0**-84


def test_a_stored_kernel_matrix_is_summed_within_a_narrow_bound():
    n = 1101
    x = np.random.default_rng(0).uniform(0, 0.03, n)
    form = cs.SoftSVM(x, np.arange(n) % 2, C=1, kernel=cs.RBF(1.0))._form
    form.points.stored_gram = whole_matrix(form.points)
    margins = measure(form, Classifier(np.full(n, 0.1), 0.0))
    exact = sum((-((Decimal(x[1]) - value) ** 2)).exp() for value in decimals(x)) * decimals(0.1)
    assert abs(exact - Decimal(margins.values[1])) <= margins.error[1] <= 40 * margins.resolution[1]


@pytest.mark.parametrize("kernel", [cs.RBF(0.002), cs.Laplacian(0.002), cs.Polynomial(3, 0.01, 0)])
def test_wide_rows_have_kernel_values_within_a_narrow_bound(kernel):
    X = np.random.default_rng(0).choice([0.1, 0.7], (5, 4001))  # Their roundings do not cancel.
    form = cs.SoftSVM(X, np.arange(5) % 2, C=1, kernel=kernel)._form
    source, every = kernel_source(form.points, form.defects, [5], 1e9, np.inf)[0], np.arange(5)
    features, K = room_for_features(source, 5), np.empty((6, 8))
    gather_features(source, every, features)
    fill_rows(source, every, features, every, K)
    errors = np.abs(decimals(K[:5, :5]) - kernel_matrix(kernel, X)).astype(float)
    sizes = np.outer(source.lengths, source.lengths)
    allowed = source.relative_error * K[:5, :5] + source.absolute_error * sizes
    assert (errors <= allowed).all()
    assert (allowed <= 40 * 2.0**-52 * sizes).all()


def test_our_exponential_is_within_the_eight_epsilons_that_the_bounds_allow():
    x = -np.append(np.random.default_rng(0).uniform(0, 699, 2000), np.log(2) * np.arange(0.5, 99))
    values = np.empty((1, len(x)))
    exponential.exponentiate(x[None], np.zeros(1), np.zeros(len(x)), values)
    ratios = decimals(values[0]) / np.vectorize(Decimal.exp)(decimals(x))
    assert np.abs(ratios - 1).max() <= 8 * 2.0**-52


@pytest.mark.parametrize("value", [0.0, 1.0, -1 / 3, 1e-310, 1e300])
@pytest.mark.parametrize("error", [0.0, 1e-30, 0.1])
def test_bounds_are_rounded_outward(value, error):
    assert Fraction(rounding.below(value, error)) < Fraction(value) - Fraction(error)
    assert Fraction(rounding.above(value, error)) > Fraction(value) + Fraction(error)
