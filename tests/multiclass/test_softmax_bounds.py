"""The softmax certificate, against the objective and its minimum in `decimal`."""

import decimal
from decimal import Decimal

import numpy as np
import pytest
from helpers import quietly

import convexsvm as cs
from convexsvm.multiclass.certificate import certify

exact = np.vectorize(Decimal, otypes=[object])


@pytest.fixture(autouse=True)
def _many_digits():
    with decimal.localcontext(prec=120, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX):
        yield


def solved(A, b):
    rows = np.column_stack([A, b])
    for k in range(len(b)):
        rows[k] /= rows[k, k]
        others = np.arange(len(b)) != k
        rows[others] -= np.outer(rows[others, k], rows[k])
    return rows[:, -1]


class Reference:
    """The problem in `decimal`, on rows less a centre. Θ has a column for each class."""

    def __init__(self, problem, X, weights, C, temperature=1.0, intercept=True):
        counted = weights > 0
        rows = exact(X) - exact(problem._form.centre)
        self.Z = np.column_stack([rows, exact(np.full(len(X), float(intercept)))])[counted]
        q = exact(problem.targets[counted])
        self.q = q / q.sum(axis=1, keepdims=True)
        self.shares = exact(weights[counted]) / exact(weights).sum()
        self.lam = 1 / (2 * Decimal(C) * exact(weights).sum())
        self.T = Decimal(temperature)
        self.intercept = intercept

    def logs(self, theta):
        logits = self.Z @ theta / self.T
        logits = logits - logits.max(axis=1, keepdims=True)
        return logits - np.vectorize(Decimal.ln)(np.exp(logits).sum(axis=1, keepdims=True))

    def objective(self, theta):
        log_q = np.vectorize(lambda x: x.ln() if x else x)(self.q)
        losses = (self.q * (log_q - self.logs(theta))).sum(axis=1)
        return self.shares @ losses + self.lam * (theta[:-1] ** 2).sum()

    def minimum(self, theta):
        """Newton's method, with the last class's intercept held still."""
        size, classes = theta.shape
        ridge = np.repeat(np.append(np.full(size - 1, 2 * self.lam), Decimal(0)), classes)
        free = slice(-1 if self.intercept else -classes)
        value = self.objective(theta)
        for _ in range(200):
            F = np.exp(self.logs(theta))
            gradient = ((self.shares * self.Z.T) @ (F - self.q)).ravel() / self.T
            gradient = gradient + ridge * theta.ravel()
            H = np.diag(ridge) + sum(
                np.kron(share * np.outer(z, z), np.diag(f) - np.outer(f, f)) / self.T**2
                for share, z, f in zip(self.shares, self.Z, F, strict=True)
            )
            step = exact(np.zeros(theta.size))
            step[free] = solved(H[free, free], -gradient[free])
            if -(gradient @ step) < value * Decimal("1e-40"):
                return value
            while (lower := self.objective(theta + step.reshape(theta.shape))) > value:
                step /= 2
            theta, value = theta + step.reshape(theta.shape), lower
        raise AssertionError("The reference did not converge.")


def theta_of(solution):
    return np.vstack([solution.W.T, solution.offset])


def assert_bounds(certificate, model, optimum):
    assert Decimal(certificate.dual) <= optimum <= model <= Decimal(certificate.primal)
    assert model - optimum <= Decimal(certificate.gap) + Decimal(certificate.rounding_error)


def badly_scaled(seed):
    rng = np.random.default_rng(seed)
    n = 12
    y = np.arange(n) % 3
    X = rng.normal(size=(n, 2)) + rng.choice([0, 1, 6]) * np.eye(3, 2)[y]
    X = (X + rng.choice([0, 0, 1e6], 2)) * 10.0 ** rng.integers(-4, 5, 2)
    weights = rng.random(n) + 0.01
    if seed % 3 == 0:
        weights[0], X[0, 0] = 0.0, 1e15
    labels = [y, rng.dirichlet(np.full(3, 0.3), n), 1 / 3 + 1e-7 * rng.normal(size=(n, 3))]
    options = {
        "C": 10.0 ** rng.integers(-8, 11),
        "temperature": rng.choice([1, 0.03, 7]),
        "intercept": seed % 5 > 0,
    }
    smoothing = 1e-9 if seed % 4 == 3 else 0.0
    problem = cs.Softmax(
        X, labels[seed % 4 % 3], sample_weight=weights, smoothing=smoothing, **options
    )
    return problem, Reference(problem, X, weights, **options)


@pytest.mark.parametrize("seed", range(24))
def test_the_bounds_hold_exactly(seed):
    problem, reference = badly_scaled(seed)
    solution = quietly(problem)
    theta = theta_of(solution)
    optimum = reference.minimum(exact(theta))
    assert_bounds(solution.certificate, reference.objective(exact(theta)), optimum)
    stopped = quietly(problem, max_iter=2)
    assert_bounds(stopped.certificate, reference.objective(exact(theta_of(stopped))), optimum)
    for size in (1e-12, 1e-7, 1e-3):  # Dual points that are out of balance, by a little or a lot.
        near = theta * (1 + size * np.random.default_rng(seed).normal(size=theta.shape))
        certificate = certify(problem._form, near)
        assert_bounds(certificate, reference.objective(exact(near)), optimum)


@pytest.mark.parametrize(("spread", "status"), [(1e-4, "optimal"), (3e-7, "inaccurate")])
def test_nearly_uniform_labels_are_optimal_while_rounding_leaves_the_bounds_near(spread, status):
    # The objective is about spread², and rounding the logarithms moves it by about 10⁻¹⁴·spread.
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(20, 2)), spread * rng.normal(size=(20, 3))
    problem = cs.Softmax(X, 1 / 3 + noise - noise.mean(axis=1, keepdims=True), C=1)
    solution, reference = quietly(problem), Reference(problem, X, np.ones(20), 1)
    theta = exact(theta_of(solution))
    assert solution.status == status
    assert solution.objective < 10 * spread**2
    assert solution.certificate.relative_gap < 1e-9
    assert_bounds(solution.certificate, reference.objective(theta), reference.minimum(theta))


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_uniform_labels_have_an_optimum_of_exactly_zero(classes):
    X = np.random.default_rng(0).normal(size=(9, 2))
    solution = cs.solve(cs.Softmax(X, np.full((9, classes), 1 / classes), C=1))
    assert (solution.status, solution.objective) == ("optimal", 0)
    assert not solution.W.any()
