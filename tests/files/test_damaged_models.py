"""A valid archive with edited arrays and counts is refused, or else gives a model that works."""

import copy
import warnings
from contextlib import suppress

import numpy as np
import pytest
from damage import COUNTS, pick, within_megabytes
from helpers import ROOT
from scipy import sparse

import convexsvm as cs
from convexsvm.files.models import archive

TRIALS = 60
X = np.random.default_rng(0).normal(size=(12, 2))
Y = np.arange(12) % 3
SPARSE = sparse.csr_array(X)
WIDE = sparse.random_array((40, 1100), density=0.02, format="csr", rng=np.random.default_rng(0))
MODELS = {
    "linear": lambda: (cs.solve(cs.SoftSVM(X, Y == 1, C=1)), X),
    "sparse": lambda: (cs.solve(cs.SoftSVM(SPARSE, Y == 1, C=1, kernel=cs.RBF(1))), SPARSE),
    "monomials": lambda: (cs.load(ROOT / "tests" / "format-2" / "pairs.svm"), X[:, :1]),
    "pairs": lambda: (cs.ConvexSVC(probability=True).fit(SPARSE, Y), SPARSE),
    "wide pairs": lambda: (cs.ConvexSVC(kernel="linear").fit(WIDE, np.arange(40) % 8), WIDE),
    "precomputed": lambda: (cs.ConvexSVC(kernel="precomputed").fit(X @ X.T, Y), X @ X.T),
    "regression": lambda: (cs.ConvexNuSVR().fit(X, Y), X),
    "one against rest": lambda: (cs.ConvexLinearSVC().fit(X, Y), X),
    "crammer-singer": lambda: (cs.ConvexLinearSVC(multi_class="crammer_singer").fit(X, Y), X),
    "softmax": lambda: (cs.SoftmaxClassifier().fit(X, Y), X),
}
VALUES = [*COUNTS, None, True, 0.5, "x", [], {}, {"$float": "nan"}]


def places(value):
    """Every (container, key) within a JSON value."""
    if isinstance(value, list | dict):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged_array(array, rng):
    if array.size and array.dtype.kind in "if" and rng.integers(2):
        array = array.astype(np.int64 if array.dtype.kind == "i" else float)
        array.flat[rng.integers(array.size)] = pick(rng, COUNTS[:-2])
        return array
    shapes = [array[:-1], array[::-1], array[:0], array[..., :-1], array[None], array.T]
    types = [np.zeros(array.shape, kind) for kind in (bool, np.uint8, np.float32, int, "U1")]
    return pick(rng, [*shapes, *types, np.zeros((10**12, 0))])


def damage(record, arrays, rng):
    """Edit one array, or replace one value, or make two values change places."""
    record, arrays = copy.deepcopy(record), dict(arrays)
    (container, key), (other, other_key) = (pick(rng, list(places(record))) for _ in range(2))
    match rng.integers(5):
        case 0 | 1:
            name = pick(rng, list(arrays))
            arrays[name] = damaged_array(arrays[name], rng)
        case 2 | 3:
            container[key] = pick(rng, VALUES)
        case _:
            swapped = copy.deepcopy(other[other_key]), copy.deepcopy(container[key])
            container[key], other[other_key] = swapped
    return record, arrays


def use(model, rows):
    """Do what a user does with a loaded model."""
    model.predict(rows)
    for method in ("decision_function", "predict_proba"):
        if hasattr(model, method):
            getattr(model, method)(rows)
    fields = [(model, name) for name in ("coef_", "dual_coef_", "support_vectors_", "n_support_")]
    for solution in getattr(model, "solutions_", None) or [getattr(model, "solution_", model)]:
        assert str(solution)
        fields += [(solution, name) for name in ("alpha", "coefficients", "support")]
    for owner, name in fields:
        with suppress(cs.NoTrainingDataError):
            getattr(owner, name, None)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_an_edited_model_is_refused_or_works(name, tmp_path):
    path, rng = tmp_path / "model", np.random.default_rng(0)
    model, rows = MODELS[name]()
    cs.save(model, path)
    use(cs.load(path), rows)
    record, arrays = archive.read(path)
    refused = 0
    for _ in range(TRIALS):
        archive.write(path, *damage(record, arrays, rng))
        try:
            with warnings.catch_warnings(action="ignore"):
                use(cs.load(path), rows)
        except cs.InputError:
            refused += 1
    assert TRIALS / 5 < refused < TRIALS


def edited(name, path, change):
    cs.save(MODELS[name]()[0], path)
    record, arrays = archive.read(path)
    change(record, lambda reference: arrays[reference["$array"]])
    archive.write(path, record, arrays)
    return path


def starts_that_return_to_0(record, array):
    array(record["scorer"]["landmarks"]["$csr"][2])[-2:] = 10**9, 0


def a_negative_row(name):
    def change(record, array):
        array(record["solutions"]["rows"][name])[0] = -100

    return change


def many_rows(record, _):
    solution = record.get("crammer_singer") or record["solutions"]["each"][0]
    solution["n_samples"] = 2 * 10**9


def a_negative_class(record, _):
    sizes = record["scorer"]["class_sizes"]["$tuple"]
    sizes[:2] = -1, sizes[0] + sizes[1] + 1


def one_array_twice(record, _):
    record["spare"] = record["scorer"]["centre"]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("sparse", starts_that_return_to_0, "starts are out of order"),
        ("sparse", a_negative_row("indices"), "out of range"),
        ("sparse", a_negative_row("violators"), "out of range"),
        ("linear", many_rows, "claims 2,000,000,000 rows"),
        ("crammer-singer", many_rows, "claims 2,000,000,000 rows"),
        ("pairs", a_negative_class, "size must be"),
        ("linear", one_array_twice, "damaged"),
    ],
)
def test_a_false_index_or_count_is_refused_on_loading(name, change, cause, tmp_path):
    path = edited(name, tmp_path / "model", change)
    with within_megabytes(20), pytest.raises(cs.InputError, match=cause):
        cs.load(path)
