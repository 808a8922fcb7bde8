import logging
import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster
from scipy import sparse, special
from sklearn.datasets import load_breast_cancer, make_blobs, make_classification

import convexsvm as cs

X, Y = make_classification(6000, 6, n_informative=4, n_redundant=0, flip_y=0.05, random_state=0)
WEIGHTS = np.random.default_rng(0).integers(4, size=len(Y)) / 2
LOSSES = ["hinge", "squared_hinge", "logistic"]
UNEVEN = (0, 1, 2999, 0, 2500, 500, 0)


def blocks(values, chunks=1500):
    return da.from_array(values, chunks=(chunks, *values.shape[1:]))


def same_optimum(solution, rows, y, **options):
    reference = cs.solve(cs.SoftSVM(rows, y, **options))
    assert (solution.status, reference.status) == ("optimal", "optimal")
    assert solution.objective == pytest.approx(reference.objective, rel=1e-9)
    assert solution.certificate.dual <= reference.objective * (1 + 1e-13)
    return reference


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
def test_uneven_empty_and_single_class_blocks_give_the_optimum(loss, intercept):
    order, options = np.argsort(Y), {"C": 3, "loss": loss, "intercept": intercept}
    rows, y, weights = X[order], np.array(["no", "yes"])[Y[order]], WEIGHTS[order]
    lazy = da.from_array(rows, chunks=(UNEVEN, (4, 2)))
    solution = cs.solve(cs.SoftSVM(lazy, blocks(y, 700), sample_weight=weights, **options))
    reference = same_optimum(solution, rows, y, sample_weight=weights, **options)
    assert (solution.problem.lam, solution.problem.n_samples) == (reference.problem.lam, 6000)
    assert solution.raw.rounds <= 12
    np.testing.assert_allclose([*solution.w, solution.b], [*reference.w, reference.b], atol=1e-8)
    for owner, names in [
        (lambda s: s, ["alpha", "margins", "slack", "multipliers"]),
        (lambda s: s.support, ["indices", "on_margin", "violators"]),
        (lambda s: s.problem, ["X", "signs", "sample_weight"]),
    ]:
        for name in names:
            result = getattr(owner(solution), name)
            assert isinstance(result, da.Array)
            np.testing.assert_allclose(result, getattr(owner(reference), name), atol=1e-7)
    assert len(solution.support) == len(reference.support)
    assert (solution.problem.y.compute() == y).all()
    assert (solution.predict(lazy).compute() == reference.predict(rows)).all()
    assert f"{len(reference.support):,} of 6,000" in solution._repr_html_()


def bounds(rows, signs, C, loss, solution):
    """The primal and dual objectives, from their definitions."""
    alpha, margins = solution.alpha.compute(), signs * (rows @ solution.w + solution.b)
    a, shortfalls = signs * alpha, np.maximum(1 - margins, 0)
    assert a.min() >= 0
    assert loss == "squared_hinge" or a.max() <= C
    assert abs(alpha.sum()) <= 1e-12 * a.sum()
    losses, gains = {
        "hinge": (shortfalls, a),
        "squared_hinge": (shortfalls**2, a - a**2 / (4 * C)),
        "logistic": (
            np.logaddexp(0, -margins),
            C * (special.entr(a / C) + special.entr(1 - a / C)),
        ),
    }[loss]
    primal = solution.w @ solution.w / 2 + C * losses.sum()
    return np.array([primal, gains.sum() - np.square(alpha @ rows).sum() / 2]) / (C * len(rows))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("limit", "status"),
    [({"max_iter": 1, "refine": False}, "iteration_limit"), ({"time_limit": 1e-9}, "time_limit")],
)
def test_a_solve_that_is_cut_short_reports_true_bounds(loss, limit, status):
    with pytest.warns(cs.ConvergenceWarning):
        solution = cs.solve(cs.SoftSVM(blocks(X), blocks(Y), C=0.1, loss=loss), **limit)
    certificate = solution.certificate
    assert solution.status == status
    assert [certificate.primal, certificate.dual] == pytest.approx(
        bounds(X, 2 * Y - 1, 0.1, loss, solution), rel=1e-9
    )


def awkward(kind):
    generator = np.random.default_rng(1)
    if kind == "copies":
        rows = generator.integers(2, size=(20_000, 5)).astype(float)
        return rows, rows @ np.arange(5) + generator.logistic(size=20_000) > 5, {"C": 1}
    if kind == "noise, where w = 0 and a whole class lies on the margin":
        return generator.normal(size=(4000, 2)), generator.random(4000) < 0.1, {"C": 1}
    if kind == "separable":
        return X, X[:, 0] + X[:, 1] > 0.3, {"C": 1e5}
    if kind == "one rare row":
        return X, np.arange(6000) == np.argmax(X[:, 0]), {"C": 1}
    if kind == "unscaled":
        rows, y = load_breast_cancer(return_X_y=True)
        return (
            np.tile(rows, (4, 1)) * generator.normal(1, 0.01, (2276, 30)),
            np.tile(y, 4),
            {"C": 10},
        )
    if kind == "a sentinel far from the rest":
        return (
            np.column_stack([np.where(np.arange(6000) == 3, 0, X[:, 0] + 1e9), X[:, 1:]]),
            Y,
            {"C": 0.01},
        )
    if kind == "timestamps":
        return np.column_stack([X, 1.7e12 + generator.integers(3e10, size=6000)]), Y, {"C": 1}
    if kind == "far from 0":
        return np.column_stack([X + 1e9, np.full(6000, 7.0), np.zeros(6000)]), Y, {"lam": 1e-3}
    return X * generator.standard_cauchy((6000, 1)), Y, {"C": 1}


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize(
    "kind",
    [
        "copies",
        "noise, where w = 0 and a whole class lies on the margin",
        "separable",
        "one rare row",
        "unscaled",
        "far from 0",
        "a sentinel far from the rest",
        "timestamps",
        "heavy tails",
    ],
)
def test_awkward_data(kind, loss):
    rows, y, options = awkward(kind)
    solution = cs.solve(cs.SoftSVM(blocks(rows, len(y) // 2), y, loss=loss, **options))
    same_optimum(solution, rows, y, loss=loss, **options)


def test_the_updates_converge_with_no_rows_on_the_client():
    solution = cs.solve(cs.SoftSVM(blocks(X, 3000), Y, C=1), refine=False)
    primal, dual = bounds(X, 2 * Y - 1, 1, "hinge", solution)
    assert solution.status == "optimal"
    assert primal == pytest.approx(dual, rel=1e-9)


def test_known_answers():
    solution = cs.solve(cs.SoftSVM(blocks(np.arange(4), 1), [-1, 1, -1, 1], C=1))
    assert (solution.w[0], solution.b, solution.objective) == pytest.approx((2 / 3, -1, 13 / 18))
    np.testing.assert_allclose(solution.alpha, [-5 / 9, 1, -1, 5 / 9])
    # The two inner rows allow b in [−1, 0.6]. The outer ones, at 1,500 places each, cut that short.
    rows = np.concatenate([[0, 2], -6 - np.arange(1500) / 100, 7 + np.arange(1500) / 100])
    solution = cs.solve(cs.SoftSVM(blocks(rows), rows > 1, C=0.1))
    assert (solution.w[0], *solution.b_interval) == pytest.approx((0.2, -0.4, 0.2))


def test_sparse_and_float32_blocks_and_a_warm_start():
    rows = np.maximum(X, 0).astype(np.float32)
    lazy = blocks(rows).map_blocks(
        sparse.csr_array, meta=sparse.csr_array((0, 0), dtype=np.float32)
    )
    first = cs.solve(cs.SoftSVM(lazy, Y, C=1))
    same_optimum(first, rows, Y, C=1)
    second = cs.solve(cs.SoftSVM(blocks(rows), Y, C=2), warm_start=first)
    same_optimum(second, rows, Y, C=2)


def test_data_frames_from_parquet(tmp_path):
    table = pd.DataFrame(X, columns=list("abcdef")).assign(
        label=np.where(Y, "y", "n"), weight=WEIGHTS
    )
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    frame, table = (each[each.a > -1] for each in (dd.read_parquet(tmp_path), table))
    names = list("abcde")
    solution = cs.solve(cs.SoftSVM(frame[names], frame.label, C=1, sample_weight=frame.weight))
    reference = same_optimum(solution, table[names], table.label, C=1, sample_weight=table.weight)
    assert (solution.predict(frame[names[::-1]]).compute() == reference.predict(table[names])).all()
    with pytest.raises(cs.InputError, match="Missing columns"):
        solution.predict(frame[list("abcdf")])
    for y in (table.label, frame.label.repartition(npartitions=2)):
        model = cs.ConvexSVC(kernel="linear").fit(frame[names], y, frame.weight)
        np.testing.assert_allclose(model.coef_[0], reference.w, atol=1e-9)
    assert model.feature_names_in_.tolist() == names


@pytest.mark.parametrize(
    ("centres", "options"),
    [(2, {"class_weight": "balanced"}), (3, {}), (3, {"multi_class": "ovr", "loss": "logistic"})],
)
def test_the_estimator_is_the_one_fitted_in_memory(centres, options, tmp_path):
    rows, y = make_blobs(3000, 3, centers=centres, cluster_std=4, random_state=0)
    lazy, weights = blocks(rows), WEIGHTS[:3000]
    model = cs.ConvexSVC(kernel="linear", **options).fit(lazy, blocks(y), blocks(weights))
    reference = cs.ConvexSVC(kernel="linear", **options).fit(rows, y, weights)
    assert model.status_ == "optimal"
    for name in (
        "coef_",
        "intercept_",
        "classes_",
        "n_support_",
        "support_",
        "dual_coef_",
        "support_vectors_",
    ):
        assert isinstance(getattr(model, name), da.Array) == ("support" in name or "dual" in name)
        np.testing.assert_allclose(
            np.asarray(getattr(model, name)), getattr(reference, name), atol=1e-7
        )
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            np.testing.assert_allclose(
                getattr(model, method)(lazy).compute(), getattr(reference, method)(rows), atol=1e-7
            )
    assert model.score(lazy, y, weights) == pytest.approx(reference.score(rows, y, weights))

    assert len(pickle.dumps(model)) < 10_000
    assert (pickle.loads(pickle.dumps(model)).predict(rows) == reference.predict(rows)).all()
    cs.save(model, tmp_path / "model")
    cs.save(cs.load(tmp_path / "model"), tmp_path / "model")
    loaded = cs.load(tmp_path / "model")
    assert (loaded.decision_function(rows) == model.decision_function(rows)).all()
    assert repr(loaded.solutions_[0]) == repr(model.solutions_[0])
    for use in (lambda: loaded.support_, lambda: loaded.solutions_[0].alpha):
        with pytest.raises(cs.NoTrainingDataError):
            use()


def test_large_features_do_not_spoil_the_multipliers_of_the_band():
    rng = np.random.default_rng(108)
    rows = rng.normal(size=(6000, 6))
    noise = rng.normal(size=len(rows)) * rng.choice([0, 0.1, 1])
    y = rows[:, 0] + rows[:, 1] + noise > rng.choice([0, 2])
    rows = (rows + rng.choice([0, 3])) * 10.0 ** rng.uniform(-2, rng.choice([7, 8, 9]), 6)
    problem = cs.SoftSVM(blocks(rows, 3000), y, C=10.0 ** rng.integers(-1, 5))
    assert cs.solve(problem).status == "optimal"


@pytest.mark.slow
def test_what_reaches_the_client_does_not_grow_with_the_rows():
    sizes = []

    def measure(graph, state, failed):  # By now the cache holds only what was asked for.
        sizes.append(len(pickle.dumps(list(state["cache"].values()))))

    rows, y = make_classification(200_000, 6, flip_y=0.05, random_state=0)
    problem = cs.SoftSVM(blocks(rows, 50_000), y, C=1)
    with Callback(finish=measure):
        solution = cs.solve(problem, memory_mb=1)
    assert len(sizes) == solution.raw.rounds
    same_optimum(solution, rows, y, C=1)
    assert max(sizes) < 1e6 / 4 < rows.nbytes / 30


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("X", np.nan, "block 3.*NaN in row 7, column 0"),
        ("y", np.nan, "block 3.*label in row 7"),
        ("y", 5, "3 classes"),
        ("sample_weight", -1, "block 3.*negative in row 7"),
    ],
)
def test_a_bad_value_is_reported_with_its_block(name, value, message):
    data = {"X": X.copy(), "y": Y.astype(float), "sample_weight": WEIGHTS.copy()}
    data[name][[4507, 5999]] = value
    with pytest.raises(cs.InputError, match=message):
        cs.SoftSVM(C=1, **{name: blocks(values) for name, values in data.items()})


@pytest.mark.parametrize("refine", [None, False])
def test_the_interval_of_b_is_that_of_all_the_rows(refine):
    signs = np.tile([-1.0, 1.0], 3000)
    solution = cs.solve(cs.SoftSVM(blocks(X), signs, C=1e-6), refine=refine)
    # Every row is a violator, so w = CΣyx, and b is free until one reaches the margin.
    scores = X @ (1e-6 * signs @ X)
    expected = -1 - scores[signs < 0].min(), 1 - scores[signs > 0].max()
    assert solution.b_interval == pytest.approx(expected, abs=1e-9)


TABLE = pd.DataFrame(X, columns=list("abcdef")).assign(label=Y)


def test_columns_go_by_name_and_may_be_nullable_and_split_in_any_way():
    table = TABLE.assign(f=(TABLE.f > 0).astype("boolean"), e=TABLE.e.astype("Float64"))
    frame = dd.from_map(
        lambda part: part, [table[:1000], table[1000:].iloc[:, ::-1]], enforce_metadata=False
    )
    solution = cs.solve(cs.SoftSVM(frame.drop(columns="label"), blocks(Y, 3000), C=1))
    rows = table.drop(columns="label").astype(float)
    reference = same_optimum(solution, rows, Y, C=1)
    assert (
        solution.predict(frame.drop(columns="label")).compute() == reference.predict(rows)
    ).all()


def test_labels_in_another_order_than_the_rows_are_refused():
    rows = dd.from_map(lambda part: part, [TABLE[list("abc")]])
    y = dd.from_map(lambda part: part, [TABLE.label[::-1]])
    for use in (
        lambda: cs.SoftSVM(rows, y, C=1),
        lambda: cs.ConvexSVC().fit(TABLE[list("abc")], Y).score(rows, y),
    ):
        with pytest.raises(cs.InputError, match="different orders"):
            use()


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[::-1],
        lambda rows: rows + 1e-6,
        lambda rows: rows * np.nan,
        lambda rows: rows[1:],
    ],
)
def test_a_block_that_changes_between_passes_is_named(change):
    changes = [lambda rows: rows]

    def read(rows):
        return changes[-1](rows) if len(rows) == 2500 else rows

    problem = cs.SoftSVM(da.from_array(X, chunks=(UNEVEN, 6)).map_blocks(read, meta=X[:0]), Y, C=1)
    changes.append(change)
    with pytest.raises(cs.InputError, match=r"Block 4.*has changed"):
        cs.solve(problem)


class NothingRuns(Callback):
    def _start(self, graph):
        raise AssertionError("Some block was computed.")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda X, y: cs.SoftSVM(X, y, C=1, kernel=cs.RBF(1)), "only the linear.*Nystroem"),
        (lambda X, y: cs.SoftSVM(X, y, C=1, penalty="l1"), '"l2"'),
        (lambda X, y: cs.SoftSVM(X, y, C=1, loss="exponential"), "loss must be"),
        (lambda X, y: cs.SoftSVM(X, y), "exactly one"),
        (lambda X, y: cs.SoftSVM(X, y[:100], C=1), "lengths differ"),
        (lambda X, y: cs.SoftSVM(da.ones((6000, 2001)), y, C=1), "2,001 features.*project"),
        (lambda X, y: cs.SoftSVM(np.ones(6000), y, C=1), "y is a Dask"),
        (lambda X, y: cs.SoftSVM(X, ["a", np.nan] * 3000, C=1), "missing"),
        (lambda X, y: cs.SoftSVM(X, np.ma.masked_equal(Y, 1), C=1), "missing"),
        (lambda X, y: cs.SoftSVM(dask.delayed(np.ones)(3), y, C=1), "not a Delayed"),
        (cs.ConvexSVC(kernel="linear", n_jobs=2).fit, "n_jobs"),
        (cs.HardSVM, "Dask collection"),
        (lambda X, y: cs.Softmax(X, y, C=1), "Dask collection"),
        (cs.ConvexSVC().fit, "only the linear"),
        (cs.ConvexSVC(kernel="linear", C=np.inf).fit, "no hard margin"),
        (cs.ConvexSVCCV().fit, "Dask collection"),
        (cs.SoftmaxClassifier().fit, "Dask collection"),
    ],
)
def test_what_dask_cannot_do_is_refused_before_any_block_is_read(use, message):
    with NothingRuns(), pytest.raises(cs.InputError, match=message):
        use(blocks(X), blocks(Y))


def test_no_tool_collects_a_problem_on_dask(tmp_path):
    problem = cs.SoftSVM(blocks(X), blocks(Y), C=1)
    solution = cs.solve(problem)
    tools = [cs.compare, cs.formulate, cs.path, cs.leave_one_out, cs.explain, cs.rational, cs.check]
    uses = [(tool, problem) for tool in [*tools, cs.plot.hulls]]
    tools = [
        cs.cross_check,
        cs.explain,
        cs.rational,
        cs.error_bound,
        cs.plot.boundary,
        cs.plot.margins,
    ]
    uses += [(tool, solution) for tool in tools]
    uses.append((lambda problem: cs.solve(problem, form="slack"), problem))
    uses.append(
        (
            lambda start: cs.solve(cs.SoftSVM(np.ones((2, 1)), [0, 1], C=1), warm_start=start),
            solution,
        )
    )
    with NothingRuns():
        for tool, argument in uses:
            with pytest.raises(cs.InputError, match="Dask"):
                tool(argument)
        repr(solution), problem._repr_html_(), solution.slack, solution.support
        cs.save(solution, tmp_path / "model")


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "silence_logs": logging.CRITICAL}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    with client.as_current(), dask.config.set(scheduler=client):
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_a_cluster_gives_the_optimum(cluster, loss):
    rows, y = dask.persist(blocks(X), blocks(Y))
    solution = cs.solve(cs.SoftSVM(rows, y, C=1, loss=loss))
    reference = same_optimum(solution, X, Y, C=1, loss=loss)
    np.testing.assert_allclose(
        solution.decision_function(rows), reference.decision_function(X), atol=1e-8
    )


@pytest.mark.slow
def test_cross_validation_and_several_classes_run_on_a_cluster(cluster):
    rows, y = make_blobs(90, centers=3, cluster_std=2, random_state=0)
    before = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    for model in (cs.ConvexSVC(n_jobs=-1), cs.ConvexSVCCV(Cs=2, gammas=1, cv=2, n_jobs=-1)):
        with joblib.parallel_config(backend="dask"):
            scores = model.fit(rows, y).decision_function(rows)
        np.testing.assert_allclose(scores, model.fit(rows, y).decision_function(rows), atol=1e-12)
        after = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(after.values()) > sum(before.values())
        before = after


@pytest.mark.slow
def test_a_worker_that_is_killed_in_the_middle_changes_nothing(cluster, tmp_path):
    def read(block, folder):
        # The survey and the sample read each block once, so its third reading is a Newton round's.
        if len(block) == 2999:
            with (folder / "readings").open("a") as log:
                log.write(f"{os.getpid()}\n")
            if len((folder / "readings").read_text().split()) == 3:
                os.kill(
                    os.getpid(), signal.SIGKILL if hasattr(signal, "SIGKILL") else signal.SIGTERM
                )
        return block

    held = da.from_array(X, chunks=(UNEVEN, 6)).persist()
    solution = cs.solve(cs.SoftSVM(held.map_blocks(read, tmp_path, meta=X[:0]), Y, C=1))
    readers = (tmp_path / "readings").read_text().split()
    assert len(readers) > 4
    assert readers[2] not in readers[3:]
    same_optimum(solution, X, Y, C=1)
