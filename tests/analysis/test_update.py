"""`update`, and warm starts on appended rows, against solves from the beginning."""

import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from family_cases import KINDS, make_case
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs
from convexsvm.certificate import margins
from convexsvm.certificate.judge import rejudged

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3)) + np.array([0, 0, 1000])  # The last column gets a centre.
Z = X[:, 0] + np.sin(2 * X[:, 1]) + RNG.normal(0, 0.5, 400)
Y = np.where(Z > 0, "yes", "no")
WEIGHTS = RNG.integers(0, 4, 400) / 2
POSE = {
    "linear": lambda rows, **more: cs.SoftSVM(X[rows], Y[rows], C=2, **more),
    "rbf": lambda rows, **more: cs.SoftSVM(X[rows], Y[rows], C=2, kernel=cs.RBF(0.3), **more),
    "regression": lambda rows, **more: cs.RegressionSVM(
        X[rows], Z[rows], kernel=cs.Laplacian(0.3), **more
    ),
    "nu": lambda rows, **more: cs.NuSVM(X[rows], Y[rows], nu=0.4, kernel=cs.RBF(0.3), **more),
}


def assert_same_model(found, expected, rows):
    assert found.status == expected.status == "optimal"
    assert found.objective == pytest.approx(expected.objective, rel=1e-9)
    np.testing.assert_allclose(
        found.decision_function(rows), expected.decision_function(rows), rtol=0, atol=1e-7
    )


def test_a_known_answer_and_the_order_of_the_rows():
    old = cs.solve(cs.HardSVM([0, 1, 3, 6], ["a", "a", "b", "b"]))
    before = pickle.dumps((old.problem.X, old.alpha, old.margins, old._verdict))
    new = cs.update(old, add=([5], ["b"]), remove=[2])
    assert (new.w.item(), new.b) == pytest.approx((1 / 2, -3 / 2))
    assert (new.problem.X.ravel().tolist(), "".join(new.problem.y)) == ([0, 1, 6, 5], "aabb")
    assert pickle.dumps((old.problem.X, old.alpha, old.margins, old._verdict)) == before


@pytest.mark.parametrize("length", [8, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", POSE)
def test_a_random_sequence_of_updates_keeps_the_optimum_and_its_error_bounds(kind, length):
    rng, rows = np.random.default_rng(1), np.arange(150)
    solution = cs.solve(POSE[kind](rows, sample_weight=WEIGHTS[rows]))
    for _ in range(length):
        new = rng.integers(0, 400, rng.integers(0, 7))  # Some are copies of present rows.
        gone = np.union1d(rng.choice(solution.support.indices, 1), rng.choice(len(rows), 2))
        add = X[new], (Z if kind == "regression" else Y)[new], WEIGHTS[new]
        solution = cs.update(solution, add=add, remove=gone)
        rows = np.append(np.delete(rows, gone), new)
        assert_same_model(solution, cs.solve(POSE[kind](rows, sample_weight=WEIGHTS[rows])), X)

        form, verdict = solution.problem._form, solution._verdict
        carried = verdict.margins
        precise = margins.sharpen(form, verdict.classifier, carried, np.arange(form.n))
        assert (np.abs(carried.values - precise.values) <= carried.error + precise.error).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("kernel", "limit"), [("sparse", "norm1"), ("rbf", "equal"), ("polynomial", "none")]
)
def test_rows_that_leave_and_return_give_the_independent_optimum(kind, kernel, limit):
    infeasible = (kind, limit) == ("hard", "norm1")
    case = make_case(kind, kernel, "none" if infeasible else limit, seed=1)
    problem, gone = case.problem, [3, 20, 21]
    fewer = cs.update(cs.solve(problem), remove=gone)
    values = problem.z if "regression" in kind else problem.y
    add = case.rows[gone], None if kind == "one class" else values[gone]
    add += () if kind == "hard" else (problem.sample_weight[gone],)
    again = cs.update(fewer, add=add)
    assert (fewer.status, again.status) == ("optimal", "optimal")
    assert again.objective == pytest.approx(case.optimum, rel=1e-6)


def test_a_kernel_matrix_gains_a_border():
    K = rbf_kernel(X[:60] - X[0], gamma=0.3)
    old = cs.solve(cs.SoftSVM(K[:55, :55], Y[:55], C=2, kernel="precomputed"))
    new = cs.update(old, add=(K[55:], Y[55:60]), remove=[0, 1])
    np.testing.assert_allclose(
        new.margins, cs.solve(POSE["rbf"](np.arange(2, 60))).margins, 0, 1e-7
    )
    with pytest.raises(cs.InputError, match="needs 60 kernel values"):
        cs.update(old, add=(K[55:, :55], Y[55:60]))


def test_columns_are_matched_by_name_and_sparse_rows_join_dense_ones():
    frame = pd.DataFrame(X, columns=list("abc"))
    old = cs.solve(cs.SoftSVM(frame[:50], Y[:50], C=2))
    new = cs.update(old, add=(frame[50:55][list("cab")], Y[50:55]))
    new = cs.update(new, add=(sparse.csr_array(X[55:60]), Y[55:60]))
    assert new.problem.feature_names == ("a", "b", "c")
    assert_same_model(new, cs.solve(POSE["linear"](np.arange(60))), X)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": None, "loss": "logistic"},
        {"C": 1, "penalty": "l1", "intercept": False},
        {"C": 1, "constraints": lambda v: [cp.norm2(v.w) <= 0.5]},
    ],
)
def test_every_setting_is_kept(options):
    new = cs.update(cs.solve(cs.SoftSVM(X[:60, :2], Y[:60], **options)), remove=range(50, 60))
    expected = cs.solve(cs.SoftSVM(X[:50, :2], Y[:50], **options))
    assert (new.status, new.objective) == (expected.status, pytest.approx(expected.objective))


@pytest.fixture
def entries(monkeypatch, as_if_large):
    """The number of kernel values in each sum that the certificate computes."""
    counts, kernel_sums = [], margins.kernel_sums

    def counted(form, beta, rows):
        counts.append(np.count_nonzero(beta) * len(rows))
        return kernel_sums(form, beta, rows)

    monkeypatch.setattr(margins, "kernel_sums", counted)
    return counts


def test_appended_rows_cost_an_estimator_fewer_steps_and_kernel_values(entries):
    rows, labels = make_blobs(1800, centers=[[0, 0], [0, 1]], random_state=0)
    model = cs.ConvexSVC(gamma=0.5, warm_start=True).fit(rows[:-5], labels[:-5])
    cold_steps, cold_entries = model.n_iter_[0], sum(entries)
    entries.clear()
    model.fit(rows, labels)
    assert sum(entries) < cold_entries / 3
    assert model.n_iter_[0] < cold_steps
    assert_same_model(
        model.solutions_[0], cs.ConvexSVC(gamma=0.5).fit(rows, labels).solutions_[0], rows
    )


def test_a_warm_start_at_another_C_measures_no_sums_for_its_start(entries):
    model = cs.ConvexSVC(gamma=0.3, warm_start=True).fit(X, Y)
    entries.clear()
    model.set_params(C=2).fit(X, Y)
    assert entries == [len(X) * len(model.support_)]  # The certificate's one pass.


def test_the_warm_starts_of_a_search_all_read_one_stored_kernel_matrix(monkeypatch):
    calls, gram = [], cs.RBF.gram
    monkeypatch.setattr(cs.RBF, "gram", lambda *given: calls.append(1) or gram(*given))
    cs.ConvexSVCCV(Cs=[1], gammas=[0.3], cv=3).fit(X, Y)
    for_one_C = len(calls)
    cs.ConvexSVCCV(Cs=[1, 2, 4], gammas=[0.3], cv=3).fit(X, Y)
    assert len(calls) == 2 * for_one_C


def test_loose_sums_are_measured_afresh(entries):
    rows, labels = make_blobs(1800, centers=[[0, 0], [0, 1]], random_state=0)
    old = cs.solve(cs.SoftSVM(rows, labels, C=1, kernel=cs.RBF(0.5)))
    verdict = old._verdict
    wrong = replace(verdict.margins, values=verdict.margins.values + 1e-5)
    wrong = replace(wrong, error=wrong.error + 1e-5)
    old = old._with(verdict=rejudged(old.problem._form, verdict, verdict.classifier, wrong))
    entries.clear()
    new = cs.update(old, remove=old.support.indices[:2])
    assert len(new.support) * new.problem.n_samples <= max(entries)
    assert_same_model(new, cs.solve(new.problem), rows)


@pytest.mark.parametrize("options", [{}, {"gamma": 0.3}, {"kernel": "linear"}])
@pytest.mark.parametrize("rows", [slice(0, 100), slice(10, 110)], ids=["appended", "others"])
def test_a_warm_estimator_of_three_classes_is_the_cold_one(options, rows):
    labels = np.digitize(Z, [-0.5, 0.5])
    model = cs.ConvexSVC(warm_start=True, **options).fit(X[:90], labels[:90])
    cold = cs.ConvexSVC(**options).fit(X[rows], labels[rows])
    for found, expected in zip(
        model.fit(X[rows], labels[rows]).solutions_, cold.solutions_, strict=True
    ):
        assert_same_model(found, expected, X)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"remove": [4]}, cs.InputError, "numbered 0 to 3"),
        ({"remove": [-1]}, cs.InputError, "numbered 0 to 3"),
        ({"remove": [True, False]}, cs.InputError, "row numbers"),
        ({"remove": [0, 1]}, cs.InputError, "two classes"),
        ({"add": [[2], [1]]}, cs.InputError, "must be a tuple"),
        ({"add": ([2], [7])}, cs.InputError, "unknown label 7"),
        ({"add": ([[2, 2]], [1])}, cs.InputError, "1 features"),
        ({"add": ([2], [1], [1])}, cs.InputError, "no sample_weight"),
        ({"add": ([0.5], [1])}, cs.NotSeparableError, "separa"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        cs.update(cs.solve(cs.HardSVM([0, 1, 3, 6], [0, 0, 1, 1])), **change)


def test_a_saved_solution_has_no_rows_to_update(tmp_path):
    cs.save(cs.solve(cs.HardSVM([0, 1], [0, 1])), tmp_path / "model")
    with pytest.raises(cs.NoTrainingDataError):
        cs.update(cs.load(tmp_path / "model"), remove=[0])


@pytest.mark.parametrize("change", [{}, {"remove": [0]}, {"add": ([[1e9 + 7]], [1])}])
def test_the_new_problem_has_rows_of_its_own(change):
    X = 1e9 + np.arange(6.0)[:, None]  # So far out that posing centres the rows in place.
    old = cs.solve(cs.SoftSVM(X, [0, 0, 0, 1, 1, 1], C=1))
    new = cs.update(old, **change)
    assert type(new.problem.X) is np.ndarray
    assert (old.problem.X == X).all()
    assert not np.shares_memory(new.problem._form.X, old.problem._form.X)
