"""The Crammer–Singer certificate, against the objective and its minimum in exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import fractions, quietly
from scipy import sparse

import convexsvm as cs
from convexsvm.multiclass.certificate import certify


def lemke(M, q):
    """The z ≥ 0 for which w = Mz + q ≥ 0 and w·z = 0, by Lemke's pivoting. M is semidefinite."""
    n = len(q)
    table = np.column_stack([q, fractions(np.eye(n)), -M, fractions(-np.ones(n))])
    basis = list(range(1, n + 1))  # Columns: q, then w, then z, then the artificial variable.
    entering = artificial = 2 * n + 1
    row = min(range(n), key=lambda i: tuple(table[i, : n + 1]))
    while True:
        table[row] /= table[row, entering]
        used = np.flatnonzero(table[row])
        for i in np.flatnonzero(table[:, entering]):
            if i != row:
                table[i, used] -= table[i, entering] * table[row, used]
        leaving, basis[row] = basis[row], entering
        if leaving == artificial:
            values = dict(zip(basis, table[:, 0], strict=True))
            return np.array([values.get(n + 1 + k, Fraction(0)) for k in range(n)])
        entering = leaving + n if leaving <= n else leaving - n
        rows = np.flatnonzero(table[:, entering] > 0)
        for column in range(n + 1):  # Ties are broken lexicographically, so it cannot cycle.
            ratios = table[rows, column] / table[rows, entering]
            rows = rows[ratios == ratios.min()]
        (row,) = rows


class Reference:
    """The problem as the user stated it, in fractions."""

    def __init__(self, X, y, sample_weight, intercept, C=None, lam=None):
        self.X, self.q = fractions(X), fractions(np.eye(y.max() + 1)[y])
        self.y, self.intercept = y, intercept
        weights = fractions(sample_weight)
        self.shares = weights / weights.sum()
        self.lam = Fraction(lam) if lam else 1 / (2 * Fraction(C) * weights.sum())
        self.costs = self.shares / (2 * self.lam)

    def primal(self, W, b):
        assert self.intercept or not b.any()
        scores = self.X @ W.T + b
        violations = 1 - self.q + scores - (self.q * scores).sum(axis=1, keepdims=True)
        return self.shares @ violations.max(axis=1) + self.lam * (W**2).sum()

    def dual(self, alpha):
        assert (alpha <= self.costs[:, None] * self.q).all()
        assert not alpha.sum(axis=1).any()
        assert not self.intercept or not alpha.sum(axis=0).any()
        return 2 * self.lam * ((self.q * alpha).sum() - ((alpha.T @ self.X) ** 2).sum() / 2)

    def minimum(self):
        """Solve the KKT conditions for each −αᵢⱼ with j ≠ yᵢ, each slack, and b, taken as ≥ 0."""
        n, classes = self.q.shape
        rows, wrong = np.nonzero(self.q == 0)
        E = self.q[rows] - fractions(np.eye(classes)[wrong])
        of_row = fractions(np.eye(n)[rows])
        B = np.column_stack([of_row, E * int(self.intercept)])
        gram = (self.X @ self.X.T)[rows][:, rows] * (E @ E.T)
        M = np.block([[gram, B], [-B.T, fractions(np.zeros((n + classes, n + classes)))]])
        ones, zeros = fractions(np.ones(len(rows))), fractions(np.zeros(classes))
        z = lemke(M, np.concatenate([-ones, self.costs, zeros]))
        alpha = of_row.T @ (z[: len(rows), None] * E)
        optimum = self.dual(alpha)
        assert optimum == self.primal(alpha.T @ self.X, z[-classes:])
        return optimum


def badly_scaled(seed):
    rng = np.random.default_rng(seed)
    classes = rng.choice([2, 3, 3, 4])
    y = np.arange({2: 8, 3: 7, 4: 5}[classes]) % classes
    X = rng.normal(size=(len(y), 2)) + rng.choice([0, 1, 6]) * rng.normal(size=(classes, 2))[y]
    if rng.random() < 0.3:  # Equal rows, and ties.
        X = X.round()
    X = (X + rng.choice([0, 0, 1e6], 2)) * 10.0 ** rng.integers(-4, 5, 2)
    weights = 10.0 ** (rng.choice([0, 1, 4]) * rng.uniform(-1, 1, len(y)))
    if seed % 3 == 0:
        weights[0], X[0, 0] = 0.0, 1e15
    options = {
        "sample_weight": weights,
        "intercept": seed % 5 > 0,
        "C" if seed % 2 else "lam": 10.0 ** rng.integers(-8, 9),
    }
    rows = sparse.csr_array(X) if seed % 4 == 3 else X
    return cs.CrammerSinger(rows, y, **options), Reference(X, y, **options)


def theta_of(solution):
    return np.vstack([solution.W.T, solution.offset])


def checked(solution, path):
    """What the proof checker finds, in fractions."""
    cs.prove(solution, path / "proof")
    return cs.verify(path / "proof").parts[0]


def check_bounds(problem, reference, seed, path):
    form, optimum = problem._form, reference.minimum()

    def assert_bounds(certificate, theta):
        W = fractions(theta[:-1].T)
        model = reference.primal(W, fractions(theta[-1]) - W @ fractions(form.centre))
        assert Fraction(certificate.dual) <= optimum <= model <= Fraction(certificate.primal)
        assert model - optimum <= Fraction(certificate.gap) + Fraction(certificate.rounding_error)
        return model

    for method in ({"solver": "coordinate"}, {"max_iter": 2}, {"max_iter": 6}, {}):
        solution = quietly(problem, **method)
        model = assert_bounds(solution.certificate, theta_of(solution))
        assert solution.status != "optimal" or model - optimum <= Fraction(1e-9) * model
        proof = checked(solution, path)
        assert proof.lower <= optimum <= proof.upper == model

    # Wrong models, and dual points that break their constraints by a little or a lot.
    rng = np.random.default_rng(seed)
    theta, residuals = theta_of(solution), form.residuals_of(solution.alpha)
    for size in (1e-15, 1e-12, 1e-7, 1e-2, 10):
        near = theta * (1 + size * rng.normal(size=theta.shape))
        noise = size * rng.normal(size=residuals.shape)
        for other in (residuals, residuals * (1 + noise), residuals + noise):
            assert_bounds(certify(form, theta, other), theta)
            assert_bounds(certify(form, near, other), near)
    return solution


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [
        *range(6),
        275,
        281,
        529,
        588,
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 50)),
    ],
)
def test_the_bounds_hold_exactly(seed, tmp_path):
    problem, reference = badly_scaled(seed)
    solution = check_bounds(problem, reference, seed, tmp_path)
    proof = checked(solution, tmp_path)
    assert solution.status == "optimal"
    assert proof.lower >= (1 - Fraction(1e-9)) * proof.upper


@pytest.mark.parametrize("seed", [58, 153, 165, 225])
def test_the_bounds_hold_where_floats_can_hardly_resolve_the_optimum(seed, tmp_path):
    """C·‖x‖² is above 10¹³ in each."""
    check_bounds(*badly_scaled(seed), seed, tmp_path)


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("form", ["slack", "hinge", "dual"])
@pytest.mark.parametrize("seed", [3, 10])
def test_the_bounds_hold_for_every_form(seed, form, refine, tmp_path):
    problem, reference = badly_scaled(seed)
    solution = quietly(problem, form=form, refine=refine)
    certificate = solution.certificate
    assert Fraction(certificate.dual) <= reference.minimum()
    assert checked(solution, tmp_path).upper <= Fraction(certificate.primal)
