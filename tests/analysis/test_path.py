"""Paths on a grid."""

import pickle

import numpy as np
import pytest
from helpers import SET_B, blobs, breast_cancer, moons

import convexsvm as cs


def set_b():
    return cs.SoftSVM(*SET_B, C=1)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_the_grid_keeps_its_order(exact, n_jobs):
    Cs = np.array([1, 0.1, 100, 0.25, 0.1])
    path = cs.path(set_b(), Cs=Cs, exact=exact, n_jobs=n_jobs)
    w = np.minimum(2 * Cs, 2 / 3)
    assert (path.status, len(path)) == ("complete", 5)
    np.testing.assert_array_equal(path.Cs, Cs)
    np.testing.assert_allclose(path.lams, 1 / (8 * Cs))
    np.testing.assert_allclose(path.w, w[:, None])
    np.testing.assert_allclose(path.b, -1.5 * w)
    np.testing.assert_allclose(path.objectives, 1 - w / 2 + path.lams * w**2)
    assert path.n_support.tolist() == [4] * 5
    assert [solution.status for solution in path] == ["optimal"] * 5
    assert path[2] is path.solutions[2]
    assert (path.breakpoints is None) != exact


def test_lams_are_kept_as_given():
    path = cs.path(set_b(), lams=[0.3, 0.125])
    assert path.lams.tolist() == [0.3, 0.125]
    assert path.objectives[1] == pytest.approx(13 / 18)
    assert path.at(lam=1.25).w == pytest.approx([0.2])
    assert path.at(lam=0.3) is path[0]


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "logistic", "penalty": "l1"},
        {"loss": "squared_hinge", "penalty": "elastic_net", "intercept": False},
        {"kernel": cs.RBF(0.5), "sample_weight": np.arange(40) % 3},
        {"constraints": lambda v: [v.w >= 0]},
    ],
)
def test_each_point_matches_a_cvxpy_solve(options):
    X, y = blobs(40, 3)
    path = cs.path(cs.SoftSVM(X, y, C=1, **options), lams=[0.01, 0.1, 0.001])
    for lam, objective in zip(path.lams, path.objectives, strict=True):
        alone = cs.solve(cs.SoftSVM(X, y, lam=lam, **options), solver="clarabel")
        assert objective == pytest.approx(alone.objective, rel=1e-8)


def test_a_penalty_with_no_certificate_has_a_path():
    import cvxpy as cp

    path = cs.path(cs.SoftSVM(*SET_B, C=1, penalty=cp.sum_squares), lams=[1.25, 0.125])
    assert (path.status, path[0].status) == ("complete", "uncertified")
    np.testing.assert_allclose(path.w[:, 0], [0.2, 2 / 3], rtol=1e-5)


def test_warm_starts_save_steps():
    X, y = blobs(300, 5)
    path = cs.path(cs.SoftSVM(X, y, C=1, loss="logistic"), Cs=np.geomspace(1, 10, 6))
    cold = sum(cs.solve(solution.problem).raw.iterations for solution in path)
    assert sum(solution.raw.iterations for solution in path) < cold


@pytest.mark.parametrize(
    ("options", "power"), [({}, 2), ({"penalty": "l1", "loss": "logistic"}, 1)]
)
def test_the_default_grid_follows_the_scale_of_the_data(options, power):
    X, y = blobs(80, 3)
    path, scaled = (cs.path(cs.SoftSVM(X * unit, y, C=1, **options)) for unit in (1, 1e4))
    np.testing.assert_allclose(scaled.Cs * 1e4**power, path.Cs)
    assert np.ptp(X @ path.w[0]) <= 0.25
    limit = cs.solve(cs.SoftSVM(X, y, **options | {"penalty": None}))
    assert limit.problem.loss(path[-1].margins).mean() == pytest.approx(limit.objective, rel=1e-3)


def test_the_default_grid_waits_for_a_small_feature():
    X, y = blobs(60, 1, noise=0.0)
    noise = np.random.default_rng(1).normal(size=60)
    path = cs.path(cs.SoftSVM(np.column_stack([1e-5 * X, noise]), y, C=1))
    assert path[-1].margins.min() > 0


def test_the_default_grid_does_not_depend_on_the_workers():
    problem = cs.SoftSVM(*moons(60), C=1, kernel=cs.RBF(1))
    alone, shared = cs.path(problem), cs.path(problem, n_jobs=2)
    np.testing.assert_array_equal(alone.Cs, shared.Cs)
    np.testing.assert_allclose(alone.objectives, shared.objectives, rtol=2e-9)
    assert not hasattr(alone, "w")


@pytest.mark.parametrize("exact", [False, True])
def test_a_time_limit_leaves_bounds_and_one_warning(exact):
    problem = cs.SoftSVM(*breast_cancer(scaled=True), C=1)
    with pytest.warns(cs.ConvergenceWarning, match="Raise time_limit") as caught:
        path = cs.path(problem, lams=[1, 0.01], exact=exact, time_limit=1e-9)
    assert (path.status, len(caught)) == ("time_limit", 1)
    assert path[1].certificate.dual <= 0.078946107250 <= path[1].certificate.primal
    assert path.at(lam=0.01).objective == pytest.approx(0.078946107250)


@pytest.mark.parametrize("exact", [False, True])
def test_a_path_survives_pickling(exact):
    path = pickle.loads(pickle.dumps(cs.path(set_b(), exact=exact)))
    assert path.at(C=0.2).w == pytest.approx([0.4])


@pytest.mark.parametrize(("exact", "word"), [(False, "solutions"), (True, "breakpoints")])
def test_progress_is_shown_on_request(exact, word, capsys):
    cs.path(set_b(), exact=exact)
    assert capsys.readouterr().err == ""
    cs.path(set_b(), exact=exact, progress=True)
    assert word in capsys.readouterr().err


def test_a_long_table_shows_its_ends():
    path = cs.path(set_b(), Cs=np.arange(1.0, 41))
    lines = repr(path).splitlines()
    assert lines[0] == "Path of 40 points: complete"
    assert [line.split()[0] for line in lines[11:14]] == ["9", "…", "30"]
    assert path._repr_html_().count("<tr>") == len(lines) - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lams": [1], "Cs": [1]}, "not both"),
        ({"Cs": []}, "one number or more"),
        ({"Cs": 10}, "must be a list"),
        ({"lams": [1, 0]}, "positive"),
        ({"Cs": [1, np.inf]}, "infinity"),
        ({"Cs": ["a"]}, "not a number"),
        ({"exact": 1}, "True or False"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"exact": True, "n_jobs": 2}, "one after another"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.path(set_b(), **options)


def test_problems_without_a_strength_are_refused():
    with pytest.raises(cs.InputError, match="HardSVM"):
        cs.path(cs.HardSVM(*SET_B))
    with pytest.raises(cs.InputError, match="no strength"):
        cs.path(cs.SoftSVM(*SET_B, penalty=None))
