"""Which kernel matrices are accepted, and what is then proven of them."""

import io

import numpy as np
import pytest
from helpers import moons, quietly
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import additive_chi2_kernel, rbf_kernel

import convexsvm as cs
from convexsvm.kernels import semidefinite


def minus_distances(A, B):
    return -cdist(A, B)


def minus_half_squares(A, B):
    """x·x′ less a function of each row alone, so its problem is the linear kernel's."""
    return -cdist(A, B, "sqeuclidean") / 2


def tanimoto(n):
    bits = 1.0 * (np.random.default_rng(0).random((n, 256)) < 0.15)
    shared = bits @ bits.T
    return shared / (shared.diagonal()[:, None] + shared.diagonal() - shared)


def printed(K, style):
    file = io.StringIO()
    np.savetxt(file, K, style)
    return np.loadtxt(io.StringIO(file.getvalue()))


def as_function(K):
    """A function on row numbers that has this matrix, and those numbers."""
    return lambda A, B: K[np.ix_(A[:, 0].astype(int), B[:, 0].astype(int))], np.arange(len(K))


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(semidefinite, "LARGEST_FACTORISED", 40)


@pytest.mark.slow
def test_one_bad_row_among_5000_is_found():
    K = tanimoto(5000)
    K[4321] = K[:, 4321] = 1
    with pytest.raises(cs.InputError, match="not positive semidefinite"):
        cs.SoftSVM(K, np.arange(5000) % 2, C=1, kernel="precomputed")


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize("given", ["matrix", "function"])
@pytest.mark.parametrize("fault", ["row", "pair", "spread", "skew"])
def test_every_entry_of_a_large_kernel_is_tested(fault, given):
    K = tanimoto(600)
    if fault == "row":
        K[77] = K[:, 77] = 1
    elif fault == "pair":
        K[77, 590] = K[590, 77] = 1.001
    elif fault == "spread":  # No few rows show it.
        z = np.random.default_rng(1).choice([-1, 1], 600)
        K -= 2 * np.outer(z, z) / 600
    else:
        K[590, 77] += 1e-3
    assert fault == "skew" or np.linalg.eigvalsh(K)[0] < -1e-4
    kernel, X = ("precomputed", K) if given == "matrix" else as_function(K)
    message = "not symmetric" if fault == "skew" else "not positive semidefinite"
    with pytest.raises(cs.InputError, match=message):
        cs.SoftSVM(X, np.arange(600) % 2, C=1, kernel=kernel)


@pytest.mark.usefixtures("small_limit")
def test_one_bad_row_is_found_without_the_help_of_lanczos(monkeypatch):
    monkeypatch.setattr(semidefinite, "_LANCZOS_STEPS", 1)
    X, y = moons(600)
    K = rbf_kernel(X, gamma=5)
    K[77] = K[:, 77] = 0.8
    K[77, 77] = 1
    with pytest.raises(cs.InputError, match="an eigenvalue is -"):
        cs.SoftSVM(K, y, C=1, kernel="precomputed")


@pytest.mark.parametrize("kernel", [rbf_kernel, minus_distances, lambda A, B: A @ B.T])
def test_the_summary_says_when_semidefiniteness_is_assumed(kernel, monkeypatch):
    shown = cs.solve(cs.SoftSVM(*moons(200), C=1, kernel=kernel))
    monkeypatch.setattr(semidefinite, "LARGEST_FACTORISED", 40)
    assumed = cs.solve(cs.SoftSVM(*moons(200), C=1, kernel=kernel))
    assert not shown.certificate.assumes_psd
    assert assumed.certificate.assumes_psd
    assert "assume" not in repr(shown)
    assert "assume that the kernel matrix is positive semidefinite" in repr(assumed)


@pytest.mark.parametrize(
    ("kernel", "classes"), [(additive_chi2_kernel, [3, 8]), (minus_distances, [3, 8, 9])]
)
def test_a_conditional_kernel_gives_the_model_of_svc(kernel, classes):
    X, y = load_digits(return_X_y=True)
    X, y = X[np.isin(y, classes)], y[np.isin(y, classes)]
    ours = cs.ConvexSVC(kernel=kernel).fit(X[:200], y[:200])
    theirs = svm.SVC(kernel=kernel, tol=1e-8).fit(X[:200], y[:200])
    assert ours.status_ == "optimal"
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-4)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-4)


@pytest.mark.parametrize(
    ("pose", "options"),
    [
        (lambda X, y, k: cs.SoftSVM(X, y, C=3, kernel=k), {}),
        (lambda X, y, k: cs.SoftSVM(X, y, C=3, kernel=k), {"form": "slack"}),
        (lambda X, y, k: cs.SoftSVM(X, y, C=3, kernel=k, loss="squared_hinge"), {}),
        (lambda X, y, k: cs.SoftSVM(X, y, C=3, kernel=k, loss="logistic"), {}),
        (lambda X, y, k: cs.HardSVM(X, X[:, 0] > 0.5, kernel=k), {}),
        (lambda X, y, k: cs.NuSVM(X, y, nu=0.6, kernel=k), {}),
        (lambda X, y, k: cs.RegressionSVM(X, X[:, 0] + y, kernel=k), {}),
        (lambda X, y, k: cs.RegressionSVM(X, X[:, 0] + y, nu=0.5, kernel=k), {}),
    ],
)
def test_every_problem_with_a_free_intercept_takes_a_conditional_kernel(pose, options):
    X, y = moons(40)
    linear = cs.solve(pose(X, y, "linear"))
    solution = cs.solve(pose(X, y, minus_half_squares), **options)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(linear.objective, rel=1e-8)
    assert solution.decision_function(X + 1) == pytest.approx(
        linear.decision_function(X + 1), abs=1e-5
    )


def test_a_conditional_kernel_can_be_warm_started_and_cross_checked():
    X, y = moons(40)
    first = cs.solve(cs.SoftSVM(X, y, C=1, kernel=minus_half_squares))
    second = cs.solve(cs.SoftSVM(X, y, C=2, kernel=minus_half_squares), warm_start=first)
    assert second.objective == pytest.approx(cs.solve(cs.SoftSVM(X, y, C=2)).objective, rel=1e-9)
    assert len(cs.cross_check(second, max_iter=300).contradicted) == 0


def test_the_bounds_on_a_conditional_kernel_hold_at_any_point():
    """Off Σα = 0 the objective can be below the optimum, which must not lower the upper bound."""
    X, y = moons(40)
    optimum = cs.solve(cs.SoftSVM(X, y, C=1)).objective
    problem = cs.SoftSVM(minus_half_squares(X, X), y, C=1, kernel="precomputed")
    best = cs.solve(problem)
    rng = np.random.default_rng(0)
    for size in np.geomspace(1e-12, 1, 25):
        alpha = best.alpha + size * (rng.normal(size=40) + rng.normal())
        bounds = cs.certify(problem, alpha=alpha, b=best.b)
        assert bounds.dual <= optimum * (1 + 1e-12)
        assert bounds.primal >= optimum * (1 - 1e-12)


@pytest.mark.parametrize(
    "pose",
    [
        lambda X, y, k: cs.SoftSVM(X, y, C=1, kernel=k, intercept=False),
        lambda X, y, k: cs.SoftSVM(X, y, C=1, kernel=k, constraints=lambda v: [v.b == 0]),
        lambda X, y, k: cs.OneClass(X, kernel=k),
        lambda X, y, k: cs.formulate(cs.SoftSVM(X, y, C=1, kernel=k)),
        lambda X, y, k: cs.trace(cs.SoftSVM(X, y, C=1, kernel=k), "smo"),
        lambda X, y, k: cs.path(cs.SoftSVM(X, y, C=1, kernel=k), exact=True),
        lambda X, y, k: cs.sensitivity(cs.solve(cs.SoftSVM(X, y, C=1, kernel=k))),
    ],
)
def test_a_conditional_kernel_is_refused_where_alpha_need_not_sum_to_0(pose):
    with pytest.raises(cs.InputError, match="where Σα = 0"):
        pose(*moons(20), minus_distances)


@pytest.mark.parametrize("limit", [4000, 100])
@pytest.mark.parametrize(
    ("kernel", "style"),
    [(rbf_kernel, "%.6f"), (rbf_kernel, "%g"), (rbf_kernel, "%.9e"), (minus_half_squares, "%.6f")],
)
def test_a_matrix_that_printing_made_indefinite_is_solved(kernel, style, limit, monkeypatch):
    monkeypatch.setattr(semidefinite, "LARGEST_FACTORISED", limit)
    X, y = moons(150)
    K = printed(kernel(X, X), style)
    given = K.copy()
    problem = cs.SoftSVM(K, y, C=1, kernel="precomputed")
    solution = cs.solve(problem)
    assert solution.status == "optimal"
    assert "added to its diagonal" in repr(solution)
    assert np.array_equal(K, given)
    assert 0 < np.abs(problem.X - K).max() < 2e-4
    theirs = svm.SVC(kernel="precomputed", tol=1e-8).fit(kernel(X, X), y)
    assert solution.decision_function(K) == pytest.approx(
        theirs.decision_function(kernel(X, X)), abs=2e-3
    )


def test_few_digits_excuse_no_more_than_their_rounding():
    X, y = moons(150)
    K = np.round(rbf_kernel(X) - 1e-3 * np.eye(150), 6)
    with pytest.raises(cs.InputError, match="not positive semidefinite"):
        cs.SoftSVM(K, y, C=1, kernel="precomputed")


def test_a_raised_diagonal_separates_nothing():
    X, y = moons(60)
    assert quietly(cs.HardSVM(np.round(X @ X.T, 6), y, kernel="precomputed")).status == "inaccurate"
    K = np.round(rbf_kernel(X[[0, *range(60)]], gamma=0.1), 6)
    with pytest.raises(cs.NotSeparableError):
        cs.solve(cs.HardSVM(K, [-y[0], *y], kernel="precomputed"))


def test_an_update_starts_from_the_matrix_as_given():
    X, y = moons(60)
    K = np.round(rbf_kernel(X, gamma=0.1), 6)
    solution = cs.solve(cs.SoftSVM(K[:58, :58], y[:58], C=1, kernel="precomputed"))
    updated = cs.update(solution, remove=[0], add=(K[58:], y[58:]))
    afresh = cs.SoftSVM(K[1:, 1:], y[1:], C=1, kernel="precomputed")
    assert pytest.approx(afresh.X, abs=1e-15) == updated.problem.X
    assert "added to its diagonal" in repr(cs.update(solution, remove=[0]))

    K = np.round(X @ X.T, 6)  # No line separates the moons.
    hard = quietly(cs.HardSVM(K, y, kernel="precomputed"))
    with pytest.warns(cs.ConvergenceWarning):
        assert cs.update(hard, remove=[0]).status == "inaccurate"
