"""Fits with many problems: what is left at a time limit, and the size of the saved model."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import SVC

import convexsvm as cs
from convexsvm.files.models import archive, records
from convexsvm.kernels.sources import sharing_kernel
from convexsvm.pipeline import batch_solving


def words(classes, rows=5):
    X = sparse.random_array((classes * rows, 20_000), density=0.01, format="csr", rng=0)
    return X, np.arange(classes * rows) % classes


def reopened(model, path):
    cs.save(model, path)
    return cs.load(path)


MODELS = {
    "linear pairs": cs.ConvexSVC(kernel="linear"),
    "kernel pairs": cs.ConvexSVC(),
    "hard margin": cs.ConvexSVC(kernel="linear", C=np.inf),
    "the rest": cs.ConvexSVC(multi_class="ovr"),
    "linear nu": cs.ConvexNuSVC(kernel="linear"),
    "kernel nu": cs.ConvexNuSVC(),
    "liblinear's": cs.ConvexLinearSVC(),
}


@pytest.mark.parametrize("name", MODELS)
def test_problems_left_at_the_time_limit_are_not_posed_and_have_valid_bounds(
    name, monkeypatch, tmp_path
):
    X, y = words(4)
    model = MODELS[name].set_params(time_limit=None)
    optima = [each.objective for each in model.fit(X, y).solutions_]
    calls = []
    solve = batch_solving.solve_binary
    monkeypatch.setattr(
        batch_solving, "solve_binary", lambda *given: calls.append(1) or solve(*given)
    )
    monkeypatch.setattr(batch_solving, "_GRACE", -1.0)
    with pytest.warns(cs.ConvergenceWarning, match="time_limit"):
        model.set_params(time_limit=1e-9).fit(X, y)
    assert len(calls) == 1
    for each in (model, reopened(model, tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (each.status_, each.fit_status_) == ("time_limit", 1)
        assert np.array_equal(each.decision_function(X), model.decision_function(X))
        for solution, optimum in zip(each.solutions_, optima, strict=True):
            assert solution.certificate.dual <= optimum <= solution.certificate.primal
        assert each.solutions_[-1].status == "time_limit"
        assert not each.intercept_[1:].any()
    assert not model.solutions_[-1].margins.any()


def test_a_warm_start_finishes_what_a_time_limit_left(monkeypatch):
    X, y = words(4)
    monkeypatch.setattr(batch_solving, "_GRACE", -1.0)
    with pytest.warns(cs.ConvergenceWarning):
        model = cs.ConvexSVC(kernel="linear", time_limit=1e-9, warm_start=True).fit(X, y)
    assert model.set_params(time_limit=None).fit(X, y).status_ == "optimal"
    expected = SVC(kernel="linear", tol=1e-10).fit(X.toarray(), y).coef_
    np.testing.assert_allclose(model.coef_.toarray(), expected, atol=1e-7)


def test_no_fold_of_the_calibration_begins_after_the_time_limit(monkeypatch):
    X, y = words(4)
    calls = []
    solve = batch_solving.solve_binary
    monkeypatch.setattr(
        batch_solving, "solve_binary", lambda *given: calls.append(1) or solve(*given)
    )
    monkeypatch.setattr(batch_solving, "_GRACE", -1.0)
    with pytest.warns(cs.ConvergenceWarning):
        model = cs.ConvexSVC(probability=True, time_limit=1e-9).fit(X, y)
    assert len(calls) == 1
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_a_shared_kernel_matrix_is_given_up_at_the_deadline():
    problem = cs.SoftSVM(*words(2), C=1, kernel=cs.RBF(1))
    for deadline, stored in [(0.0, False), (np.inf, True)]:
        with sharing_kernel(problem, 100, deadline) as shared:
            assert (shared._form.points.stored_gram is not None) == stored


@pytest.mark.parametrize(
    "model",
    [
        cs.ConvexSVC(kernel="linear"),
        cs.ConvexNuSVC(kernel="linear"),
        cs.ConvexSVC(kernel="linear", loss="logistic"),
        cs.ConvexSVC(kernel="linear", loss="squared_hinge"),
    ],
    ids=["hinge", "nu", "logistic", "squared_hinge"],
)
def test_linear_pairs_are_saved_as_their_support_vectors(model, tmp_path):
    X, y = words(12)
    loaded = model.fit(X, y)
    for _ in range(2):  # A loaded model is saved in the same way.
        loaded = reopened(loaded, tmp_path / "model")
        assert (loaded.coef_ != model.coef_).nnz == 0
        assert np.array_equal(loaded.decision_function(X), model.decision_function(X))
        assert np.array_equal(loaded.solutions_[3].w, model.solutions_[3].w)
        # X takes 12 bytes an entry, and the w of 12 classes take nearly 11 times as much.
        size = (tmp_path / "model").stat().st_size - 8 * X.shape[1]  # Less the centre.
        assert size < 2 * 12 * X.nnz


@pytest.mark.parametrize(
    "damage",
    [
        lambda parts: {"rows": parts["rows"][:, :-1]},
        lambda parts: {"rows": parts["rows"][:-1]},
        lambda parts: {"rows": parts["rows"] * np.inf},
        lambda parts: {"weights": parts["weights"][:-1]},
        lambda parts: {"weights": parts["weights"].toarray()},
        lambda parts: {"weights": sparse.csr_array(np.ones(parts["weights"].shape))},
    ],
)
def test_damaged_combinations_are_refused(damage, tmp_path):
    path = tmp_path / "model"
    cs.save(cs.ConvexSVC(kernel="linear").fit(*words(4)), path)
    record, arrays = records.decode(*archive.read(path)), {}
    record["combinations"] |= damage(record["combinations"])
    archive.write(path, records.encode(record, arrays), arrays)
    with pytest.raises(cs.InputError, match="is damaged"):
        cs.load(path)
