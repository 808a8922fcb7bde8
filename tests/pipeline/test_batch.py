"""Small problems solved together, against the exact checker and against Clarabel."""

import itertools
import time

import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.svm import SVC

import convexsvm as cs
from convexsvm.certificate.members import certify, measure_linear
from convexsvm.kernels import sources
from convexsvm.numerics.arrays import flat_rows
from convexsvm.pipeline import batch_solving


def awkward(seed, n=36):
    """Three classes and a value to predict, with copies, ties and uneven weights."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    X = np.round(X) if seed % 3 == 0 else X
    X[random.integers(n, size=5)] = X[0]
    z = X @ random.normal(size=3) + random.normal(size=n)
    labels = z.argsort().argsort() * 3 // n
    weights = random.choice([0.0, 0.3, 1.0, 1.0, 1.0, 2.0], n) if seed % 2 else None
    return X, labels, z, weights


@pytest.fixture
def no_driver(monkeypatch):
    """Every member must be certified by the compiled pipeline."""
    monkeypatch.delattr(batch_solving, "_Driving")


MODELS = [
    cs.ConvexSVC(),
    cs.ConvexSVC(C=300, kernel="laplacian"),
    cs.ConvexSVC(C=0.01, kernel="poly", coef0=1),
    cs.ConvexSVC(kernel="poly", degree=4, coef0=1, multi_class="ovr"),
    cs.ConvexSVC(C=30, kernel="linear"),
    cs.ConvexSVC(fit_intercept=False),
    cs.ConvexSVC(loss="squared_hinge", C=5),
    cs.ConvexNuSVC(nu=0.6, kernel="laplacian", class_weight="balanced"),
    cs.ConvexLinearSVC(),
    cs.ConvexLinearSVC(loss="hinge", intercept_scaling=np.inf),
    cs.ConvexSVR(C=10),
    cs.ConvexSVR(kernel="linear", epsilon=0),
    cs.ConvexNuSVR(),
    cs.ConvexNuSVR(nu=1, C=100),
    cs.ConvexLinearSVR(loss="squared_epsilon_insensitive", epsilon=0.2),
    cs.ConvexOneClassSVM(nu=0.3),
]


def fitted(model, seed, layout=np.asarray):
    X, labels, z, weights = awkward(seed)
    return model.fit(layout(X), z if "SVR" in type(model).__name__ else labels, weights)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_exact_checker_confirms_every_member(model, seed, no_driver, tmp_path):
    fitted(model, seed, sparse.csr_array if seed == 2 else np.asarray)
    assert model.status_ == "optimal"
    cs.prove(model, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof").holds


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_bounds_meet_those_from_clarabel(model, no_driver):
    for solution in fitted(model, 5).solutions_:
        other = cs.solve(solution.problem, solver="clarabel")
        assert other.status == "optimal"
        assert solution.certificate.dual <= other.certificate.primal
        assert other.certificate.dual <= solution.certificate.primal


@pytest.mark.parametrize("spoil", ["w", "b", "a", "balance", "box"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_spoiled_point_is_not_certified_and_its_bounds_still_hold(loss, spoil):
    X, labels, _, _ = awkward(1)
    model = cs.ConvexSVC(kernel="linear", loss=loss).fit(X, labels == 0)
    problem, batch, found = model.solutions_[0].problem, model._solved.batch, model._solved.found
    optimum = cs.solve(problem, solver="clarabel").objective * len(X)  # On LIBSVM's scale.
    if spoil == "w":
        found.w[:] *= 1.001
    elif spoil == "b":
        found.figures["offset"] += 0.001
    elif spoil == "a":
        found.a[:] *= 0.999
    elif spoil == "balance":  # This raises the dual objective, above the optimum.
        found.a[(batch.y > 0) & (found.a < 0.9)] += 0.01
    else:
        found.a[found.a.argmin()] = -1e-3
    rows = flat_rows(batch.form.X)
    measure_linear(*rows, batch.form.lengths, batch.terms, found, np.arange(1), False)
    assert not certify(batch.terms, found, 0, 1e-9, np.empty((3, len(X))))
    assert not found.figures["dual"][0] > optimum
    assert not found.figures["primal"][0] < optimum


def test_copies_of_a_row_share_their_multiplier_by_weight(no_driver):
    model = cs.ConvexSVC(kernel="linear", C=10).fit(
        [[1], [1], [3], [3]], [0, 0, 1, 1], [1, 3, 1, 1]
    )
    # w = 1 needs a total of ½ on each side.
    np.testing.assert_allclose(model.dual_coef_, [[-1 / 8, -3 / 8, 1 / 4, 1 / 4]])


def test_what_the_batch_cannot_certify_goes_to_the_driver():
    X = np.array([0, 1, 8, 9, 20, 21])[:, None] * 1e6 + [0, 1e-3] * np.arange(6)[:, None] ** 2
    model = cs.ConvexSVC(kernel="poly", degree=2, gamma=1, coef0=1).fit(X, [0, 1, 0, 1, 2, 2])
    assert model._solved.driven
    assert model.status_ == "optimal"


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_threads_change_no_bit(kernel, no_driver):
    X, labels, _, _ = awkward(1, 900)
    labels = labels * 2 + (X[:, 0] > 0)
    models = [cs.ConvexSVC(kernel=kernel, n_jobs=count).fit(X, labels) for count in (1, 2, 3)]
    results = {model.dual_coef_.tobytes() for model in models}
    assert len(results) == 1


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n", [60, 400])
def test_a_series_of_C_scores_as_separate_fits_do(kernel, n, no_driver):
    X, labels, _, _ = awkward(4, n)
    Cs = [0.3, 3, 30] + [300, 3000] * (n == 60 and kernel == "rbf")
    gammas = {"gammas": [2.0]} if kernel == "rbf" else {}
    ours = cs.ConvexSVCCV(kernel=kernel, Cs=Cs, cv=3, **gammas).fit(X, labels)
    peer = GridSearchCV(SVC(kernel=kernel, gamma=2.0, tol=1e-8), {"C": Cs}, cv=3).fit(X, labels)
    assert ours.cv_results_["certified"].all()
    for name in ("split0_test_score", "mean_test_score"):
        np.testing.assert_allclose(ours.cv_results_[name], peer.cv_results_[name])


def test_a_regression_whose_copies_cannot_be_found_has_room_for_its_points():
    # Beside ±10²⁰ the first column is lost in the projection by which copies are found.
    x = np.random.default_rng(0).normal(size=300)
    side = np.resize([1.0, -1.0], 300)
    far, near = (
        cs.solve(cs.RegressionSVM(np.c_[x, size * side], x, C=1, kernel=cs.RBF(1)))
        for size in (1e20, 100)  # Either way, the kernel is 0 between the two sides.
    )
    assert far.status == "optimal"
    assert far.objective == pytest.approx(near.objective, rel=2e-9)


def test_a_pair_of_very_light_classes_has_a_solution():
    X, labels, _, _ = awkward(1)
    model = cs.ConvexSVC(class_weight={0: 1e-60, 1: 1e-60}).fit(X, labels)
    # So small a C leaves w at 0, where two classes of equal weight have a mean loss of 1.
    assert model.solutions_[0].objective == pytest.approx(1)


@pytest.mark.filterwarnings("error")
def test_rows_with_no_weight_need_no_finite_C():
    X, labels, _, weights = awkward(1)
    y = labels == 1
    model = cs.ConvexSVC(kernel="linear", penalty=None).fit(X, y, weights)
    other = cs.solve(cs.SoftSVM(X, y, penalty=None, sample_weight=weights), solver="clarabel")
    assert model.solutions_[0].objective == pytest.approx(other.objective)


@pytest.fixture
def batches(monkeypatch):
    """The length and the deadline of each batch that is solved."""
    seen, solutions = [], batch_solving.Solutions

    def record(batch, options, *rest):
        seen.append((len(batch), options.deadline))
        return solutions(batch, options, *rest)

    monkeypatch.setattr(batch_solving, "Solutions", record)
    return seen


@pytest.mark.parametrize("cv", [2, LeaveOneOut()], ids=repr)
def test_a_search_on_very_wide_rows_holds_few_models_at_once(cv, batches):
    X = sparse.csr_array(np.eye(6).repeat(70_000, axis=1))
    cs.ConvexSVCCV(kernel="linear", Cs=[1, 2], cv=cv).fit(X, [0, 1] * 3)
    assert {length for length, _ in batches} == {1}


def test_each_refit_without_a_row_has_the_whole_time_limit(batches, monkeypatch):
    monkeypatch.setattr(time, "time", itertools.count(time.time()).__next__)
    X, labels, _, _ = awkward(1)
    search = cs.ConvexSVCCV(Cs=[1], gammas=1, cv=LeaveOneOut(), time_limit=1000)
    search.fit(X, labels == 1)
    lengths, deadlines = zip(*batches, strict=True)
    assert set(lengths) == {1}
    assert len(set(deadlines)) == len(deadlines) > 2


def test_the_time_limit_stops_the_computing_of_a_kernel_matrix():
    X, labels, _, _ = awkward(1)
    computed = []

    def kernel(A, B):
        computed.append(len(A) * len(B))
        return A @ B.T

    problem = cs.SoftSVM(X, labels == 1, C=1, kernel=kernel)
    form = problem._form
    computed.clear()
    source, _ = sources.kernel_source(form.points, form.defects, [len(X)], 1e9, seconds=-1.0)
    assert source is None
    assert not computed


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_very_wide_rows_are_left_to_blas(kernel, monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "_MOST_PRODUCTS", 10_000)
    X = np.random.default_rng(0).normal(size=(15, 320))
    model = cs.ConvexSVC(kernel=kernel).fit(X, np.arange(15) % 3)
    assert len(model._solved.driven) == (3 if kernel == "rbf" else 0)
    cs.prove(model, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof").holds


def test_a_given_matrix_of_copies_with_both_labels_allows_no_nu():
    with pytest.raises(cs.InputError, match="No nu works"):
        cs.ConvexNuSVC(nu=0.3, kernel="precomputed").fit(np.ones((2, 2)), [0, 1])


def test_a_member_that_uses_up_its_turn_leaves_time_for_the_others(monkeypatch):
    clock, solved, solve = [time.time()], [], batch_solving.solve_binary
    monkeypatch.setattr(time, "time", lambda: clock[0])

    def first_pair_is_endless(problem, options, start, run):
        solved.append(problem.classes.tolist())
        if solved[-1] == [0, 1]:
            clock[0] = options.deadline
            run = options.new_run()
        return solve(problem, options, start, run)

    monkeypatch.setattr(batch_solving, "solve_binary", first_pair_is_endless)
    X, labels, _, _ = awkward(1)
    with pytest.warns(cs.ConvergenceWarning, match="time"):
        model = cs.ConvexSVC(loss="logistic", time_limit=3000, n_jobs=1).fit(X, labels)
    assert [each.status for each in model.solutions_] == ["time_limit", "optimal", "optimal"]
    assert solved == [[0, 1], [0, 2], [1, 2], [0, 1]]
