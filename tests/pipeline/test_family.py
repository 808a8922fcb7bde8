"""Regression, the ν-SVM and one-class on the native engines, with and without constraints."""

import cvxpy as cp
import numpy as np
import pytest
from family_cases import make_case
from helpers import SET_A, blobs, name_of, quietly
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR, NuSVC, NuSVR, OneClassSVM

import convexsvm as cs

ENGINES = [{}, *({"solver": name} for name in ("newton", "smo", "coordinate", "active_set"))]
on_every_engine = pytest.mark.parametrize("method", ENGINES, ids=name_of)


def optimal(problem, **options):
    solution = cs.solve(problem, **options)
    assert solution.status == "optimal"
    return solution


@on_every_engine
def test_regression_on_three_points(method):
    # Rows 0 and 2 need b ≤ ½ and 2w + b ≥ 2½, so w ≥ 1, and nothing is gained by leaving the tube.
    solution = optimal(cs.RegressionSVM([0, 1, 2], [0, 1, 3], C=10, epsilon=0.5), **method)
    assert (solution.w[0], solution.b) == pytest.approx((1, 0.5), abs=1e-12)
    assert solution.predict([4]) == pytest.approx([4.5])


@on_every_engine
def test_rows_with_one_x_and_different_values_are_not_copies(method):
    solution = optimal(cs.RegressionSVM([0, 0, 0, 1], [0, 1, 5, 3], C=1, epsilon=0), **method)
    assert solution.w[0] == pytest.approx(1, abs=1e-12)
    assert 1 <= solution.b <= 2


@on_every_engine
def test_one_class_on_three_points(method):
    # The multipliers sum to 1 and are at most ⅔, so the least w is ⅔·1 + ⅓·2.
    solution = optimal(cs.OneClass([1, 2, 3], nu=0.5), **method)
    found = (solution.w[0], solution.rho, solution.objective)
    assert found == pytest.approx((4 / 3, 8 / 3, -8 / 9), abs=1e-12)
    assert list(solution.predict([0, 5])) == [-1, 1]


@on_every_engine
def test_a_nu_svm_on_four_points(method):
    solution = optimal(cs.NuSVM(*SET_A, nu=0.75), **method)
    found = (solution.w[0], solution.b, solution.rho, solution.objective)
    assert found == pytest.approx((1, -2, 2, -0.5), abs=1e-12)


X, Y = blobs(1800, 3)  # Enough rows for SMO to use working sets.
Z = np.sin(2 * X[:, 0]) + 0.2 * np.cos(np.arange(1800))
PEERS = {
    "regression": (SVR(C=2), lambda k: cs.RegressionSVM(X, Z, C=2, kernel=k), Z),
    "nu regression": (NuSVR(nu=0.3), lambda k: cs.RegressionSVM(X, Z, nu=0.3, kernel=k), Z),
    "nu": (NuSVC(nu=0.7), lambda k: cs.NuSVM(X, Y, nu=0.7, kernel=k), Y),
    "one class": (OneClassSVM(nu=0.2), lambda k: cs.OneClass(X, nu=0.2, kernel=k), None),
}


@pytest.mark.parametrize("kind", PEERS)
def test_a_larger_problem_has_libsvms_scores(kind):
    peer, pose, labels = PEERS[kind]
    solution = optimal(pose(cs.RBF(0.5)))
    peer.set_params(gamma=0.5, tol=1e-7).fit(X, labels)
    expected = rbf_kernel(X, peer.support_vectors_, 0.5) @ peer.dual_coef_[0] + peer.intercept_
    scale = 1 / solution.rho if kind == "nu" else 0.2 * len(X) if kind == "one class" else 1
    assert scale * solution.decision_function(X) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("nu", [0.1, 0.45, 1.0])
def test_nu_lies_between_the_shares_of_outliers_and_of_support_vectors(nu):
    support = optimal(cs.OneClass(X[:200], nu=nu, kernel=cs.RBF(0.5))).support
    assert len(support.violators) <= nu * 200 <= len(support.indices)


def test_a_nu_that_is_too_large_is_told_the_largest():
    rows, labels = [0, 1, 2, 3, 4, 5, 6, 7], [-1] * 6 + [1] * 2
    with pytest.raises(cs.InputError, match=r"too large.*at most 0\.5,"):
        cs.NuSVM(rows, labels, nu=0.51)
    optimal(cs.NuSVM(rows, labels, nu=0.5))


def test_a_nu_that_is_too_small_is_told_the_range():
    # With no penalty the least hinge loss is at w = ⅔, b = −1: the middle rows lose 4/3 each.
    rows, labels = [0, 1, 2, 3], [-1, 1, -1, 1]
    with pytest.raises(cs.InputError, match=r"too small.*above 0\.666667 and at most 1\."):
        cs.solve(cs.NuSVM(rows, labels, nu=0.5))
    assert optimal(cs.NuSVM(rows, labels, nu=0.7)).w[0] > 0


def test_the_largest_nu_of_that_range_works_as_it_is_printed():
    rows, labels = [0, 1, 2, 3, 4, 5], [-1, -1, -1, 1, -1, 1]  # It is ⅔, which rounds up.
    with pytest.raises(cs.InputError, match="too small") as refusal:
        cs.solve(cs.NuSVM(rows, labels, nu=0.1))
    optimal(cs.NuSVM(rows, labels, nu=float(str(refusal.value).split()[-1].rstrip("."))))


def test_constraints_can_raise_the_least_nu():
    rows, labels = [0, 1, 2, 3], [1, 1, -1, -1]
    assert optimal(cs.NuSVM(rows, labels, constraints=lambda v: [v.w <= 0])).w[0] < 0
    with pytest.raises(cs.InputError, match=r"No nu works: .* the constraints allow"):
        cs.solve(cs.NuSVM(rows, labels, constraints=lambda v: [v.w >= 0, v.w <= 2]))
    assert optimal(cs.NuSVM(rows, labels, constraints=lambda v: [v.w >= 1])).w[0] == 1


def test_rows_that_surround_the_origin_have_no_linear_one_class_model():
    with pytest.raises(cs.InputError, match="No nu works"):
        cs.solve(cs.OneClass([-1, 0, 1], nu=0.5))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared"])
@pytest.mark.parametrize("penalty", ["l1", None])
def test_regression_with_other_penalties(penalty, loss, intercept):
    rows, values = X[:40], Z[:40]
    w, b = cp.Variable(3), cp.Variable() * intercept
    losses = cp.pos(cp.abs(values - rows @ w - b) - 0.1) ** (2 if loss == "squared" else 1)
    objective = cp.mean(losses) + (0.05 * cp.norm1(w) if penalty else 0)
    options = {"penalty": penalty, "lam": penalty and 0.05, "loss": loss, "intercept": intercept}
    solution = optimal(cs.RegressionSVM(rows, values, **options))
    assert solution.objective == pytest.approx(cp.Problem(cp.Minimize(objective)).solve("CLARABEL"))


@pytest.mark.parametrize("kernel", ["linear", cs.RBF(0.5)], ids=str)
def test_shifting_the_values_shifts_only_b(kernel):
    values = np.round(Z[:60] * 64) / 64  # So that the shift rounds nothing.
    near, far = (optimal(cs.RegressionSVM(X[:60], values + c, kernel=kernel)) for c in (0, 2**20))
    assert far.objective == pytest.approx(near.objective, rel=1e-9)
    assert far.b - 2**20 == pytest.approx(near.b, abs=1e-6)


def test_values_far_from_zero_are_told_a_remedy_that_works():
    rows, times = X[:20], Z[:20] + 1.7e12
    with pytest.warns(cs.ConvergenceWarning, match=r"near 1\.7e\+12 .* Subtract their median"):
        cs.solve(cs.RegressionSVM(rows, times))
    optimal(cs.RegressionSVM(rows, times - np.median(times)))


def test_a_gap_that_only_its_error_takes_past_tol_is_not_called_above_it():
    # Set A's optimum is exact in floats, so only the gap's error bound is left.
    with pytest.warns(cs.ConvergenceWarning, match="but rounding leaves the bounds"):
        cs.solve(cs.SoftSVM(*SET_A, C=1), tol=1e-30)
    with pytest.warns(cs.ConvergenceWarning, match=", above 1e-09"):
        cs.solve(cs.RegressionSVM(X[:20], Z[:20] + 1.7e12))


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared"])
def test_a_tube_that_holds_every_row_needs_no_weights(loss):
    solution = optimal(cs.RegressionSVM([0, 1, 2], [0, 1, 3], epsilon=2, loss=loss))
    assert (solution.objective, solution.w[0]) == (0, 0)
    assert 1 <= solution.b <= 2


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("kind", ["regression", "nu regression", "nu", "one class"])
def test_a_warm_start_and_an_early_stop(kind, kernel):
    case = make_case(kind, kernel, "fair")
    other = cs.solve(make_case(kind, kernel, "none", solve=False).problem)
    assert optimal(case.problem, warm_start=other).objective == pytest.approx(case.optimum)
    stopped = quietly(case.problem, max_iter=2).certificate
    assert stopped.dual - 1e-9 <= case.optimum <= stopped.primal + 1e-9


def test_a_conflict_that_rounding_hides_is_named_as_the_likely_cause():
    # Seven scores of at most 0 have no mean of 1, but seven rounded sevenths do not add up to 1.
    def conflicting(v):
        return [cp.mean(v.f(X[:7])) >= 1, v.f(X[:7]) <= 0]

    problem = cs.SoftSVM(X[:20], Z[:20] > 0, C=1, kernel=cs.RBF(1), constraints=conflicting)
    with pytest.warns(cs.ConvergenceWarning, match="constraints may conflict"):
        cs.solve(problem)
