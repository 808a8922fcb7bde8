"""Estimators as a file or a pickle holds them: the `Machine`, and the solutions behind it."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

import convexsvm
from convexsvm.errors import InputError
from convexsvm.estimators.base import BaseSVM
from convexsvm.estimators.inputs import feature_names, is_function
from convexsvm.estimators.linear import ConvexLinearSVC, SoftmaxClassifier
from convexsvm.estimators.machine import Combinations, Machine
from convexsvm.files.data.layout import layout_from_json, layout_to_json
from convexsvm.files.models import saved_solutions as saved
from convexsvm.files.models.file_model import FileModel
from convexsvm.files.models.records import (
    CALLABLE_KERNEL,
    Array,
    OrNone,
    Record,
    Schema,
    check,
    require,
    storable,
    written,
)
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense, sparse_rows
from convexsvm.numerics.threads import parallel_map, using_threads
from convexsvm.pipeline.solution import OnDemand, Solution
from convexsvm.problem import checks
from convexsvm.problem.classifier import Scorer

# Each class is imported only if a model is of that kind.
_KINDS = (
    *("ConvexSVC", "ConvexSVCCV", "ConvexNuSVC", "ConvexLinearSVC", "ConvexSVR", "ConvexNuSVR"),
    *("ConvexLinearSVR", "ConvexOneClassSVM", "SoftmaxClassifier"),
)
_MACHINE: Schema = {
    "by_pairs": checks.flag,
    "logistic": checks.flag,
    "sparse_rows": checks.flag,
    "constant": OrNone(checks.scale),
    "intercepts": Array("functions"),
    "scales": OrNone(Array("functions")),
    "sigmoids": OrNone(Array("two", "columns")),
    "calibrates_votes": checks.flag,
}
_SUPPORT_VECTORS: Schema = {
    "dual_coefficients": Array("lines", "support"),
    "support": Array("support", below="rows"),
    "class_sizes": Array("classes", below="limit"),
}
_JOINT: Schema = {name: _MACHINE[name] for name in ("constant", "sparse_rows")}
_ATTRIBUTES = (
    *("n_features_in_", "feature_names_in_", "class_weight_", "gamma_", "shape_fit_"),
    "_time_units",
    *("C_", "Cs_", "gammas_", "best_index_", "best_params_", "best_score_", "cv_results_"),
)

_RECORDS: WeakKeyDictionary[OnDemand[Solution], saved.SavedSolutions] = WeakKeyDictionary()
"""The record of each `solutions_` that has been loaded or saved. Making one takes a third of a
millisecond for each pair of classes, and joblib may pickle one model for every task."""


def record_of(model: Any) -> Record:
    """The record that `save` writes for an estimator or a `FileModel`."""
    if type(model) is FileModel:
        return {
            "kind": "FileModel",
            "estimator": record_of(model.estimator),
            "layout": layout_to_json(model.layout),
            "shift": model.shift,
            "factor": model.factor,
        }
    kind = type(model).__name__
    if kind not in _KINDS or type(model) is not getattr(convexsvm, kind):
        raise InputError(
            f"save takes a solution, a FileModel or one of {', '.join(_KINDS)}, not "
            f"{type(model).__name__}. Of a search, save best_estimator_. A pipeline's other "
            "steps are code, so it needs pickle."
        )
    check_is_fitted(model, "status_")
    if is_function(getattr(model, "kernel", None)):
        raise InputError(CALLABLE_KERNEL)
    return _fit_record(model, with_alpha=True) | {
        "kind": kind,
        "parameters": {name: storable(v) for name, v in model.get_params(deep=False).items()},
        "attributes": {name: getattr(model, name) for name in _ATTRIBUTES if hasattr(model, name)},
    }


def model_from(record: Record) -> Any:
    """Rebuild an estimator or a `FileModel` from its record."""
    if record["kind"] == "FileModel":
        layout = layout_from_json(record["layout"])
        return FileModel(model_from(record["estimator"]), layout, record["shift"], record["factor"])
    require(record["kind"] in _KINDS, "its kind is unknown")
    model = getattr(convexsvm, record["kind"])(**record["parameters"])
    attributes = record["attributes"]
    for name in _ATTRIBUTES:
        if name in attributes:
            setattr(model, name, attributes[name])
    _restore_fit(model, record, is_trusted=False)
    width = checks.count("n_features_in_", model.n_features_in_)
    require(width == len(model._machine.scorer.centre), "its features differ")
    return model


def record_to_pickle(model: BaseSVM) -> Record:
    """The record of a fit, with no room taken by the zeros of a wide sparse model.

    LinearSVC's pickle does not grow with the rows, so its counterparts leave out α and `support`.
    """
    record = _fit_record(model, with_alpha="kernel" in vars(model))
    if "scorer" in record:
        for name in ("centre", "coefficients"):
            values = record["scorer"][name]
            if is_dense(values) and 2 * np.count_nonzero(used := values != 0) < values.size:
                places = np.flatnonzero(used)
                record["scorer"][name] = values.shape, places, values.flat[places]
    return record


def restore_pickled(model: BaseSVM, record: Record) -> None:
    """Undo `record_to_pickle`."""
    for name in ("centre", "coefficients"):
        if "scorer" in record and isinstance(record["scorer"][name], tuple):
            shape, places, values = record["scorer"][name]
            record["scorer"][name] = np.zeros(shape)
            record["scorer"][name].flat[places] = values
    _restore_fit(model, record, is_trusted=True)


def _fit_record(model: BaseSVM, with_alpha: bool) -> Record:
    """A fitted estimator's functions and certificates."""
    machine, solutions = model._machine, model.solutions_
    if machine.joint:
        joint = saved.multiclass_record(solutions[0], with_alpha)
        if isinstance(model, SoftmaxClassifier):
            return {"solution": joint}
        return {"crammer_singer": joint} | written(_JOINT, machine)
    scorer, combinations = _split(machine)
    record: Record = written(_MACHINE | _SUPPORT_VECTORS, machine) | {
        "classes": getattr(model, "classes_", None),
        "scorer": saved.scorer_record(scorer),
        "combinations": combinations,
        "solutions": None,  # A model that was assigned has none.
    }
    if not with_alpha:
        record |= dict.fromkeys(_SUPPORT_VECTORS)
    elif scorer.landmarks is not None and scorer.landmarks.shape[0] == len(record["support"]):
        record["dual_coefficients"] = None  # They are the scorer's own.
    if solutions:
        record["solutions"] = _saved_solutions(model, with_alpha).record(with_alpha)
    return record


def _saved_solutions(model: BaseSVM, with_alpha: bool) -> saved.SavedSolutions:
    solutions = model.solutions_
    if not isinstance(solutions, OnDemand):  # They are on Dask.
        return saved.SavedSolutions.of(solutions)
    if solutions in _RECORDS:
        return _RECORDS[solutions]
    each = list(solutions if model._solved is None else model._solved.as_stored)
    record = saved.SavedSolutions.of(each, with_alpha)
    if with_alpha:
        _RECORDS[solutions] = record
    return record


def _restore_fit(model: BaseSVM, record: Record, is_trusted: bool) -> None:
    """Undo `_fit_record`. A trusted record's solutions are not checked, which would take long."""
    if isinstance(model, SoftmaxClassifier):
        return model._adopt_jointly(saved.softmax_from(record["solution"]), None)
    if "crammer_singer" in record:
        require(isinstance(model, ConvexLinearSVC), "its kind differs")
        check(_JOINT, record)
        solution = saved.crammer_singer_from(record["crammer_singer"])
        model._adopt_jointly(solution, record["constant"])
        model._machine = replace(model._machine, sparse_rows=record["sparse_rows"])
        return None

    classes = record["classes"]
    n_classes = 1 if classes is None else len(classes)
    require(is_classifier(model) == (n_classes > 1), "its classes differ")
    if classes is not None:
        classes = saved.classes_from(classes, n_classes)
        model.classes_ = classes.copy()
    machine = _machine_from(record, saved.scorer_from(record["scorer"]), n_classes)
    if record["combinations"] is not None:
        machine = _joined(machine, record["combinations"], n_classes)
    if record["solutions"] is None and "kernel" not in vars(model):
        return model._set_fit(machine, (), ["uncertified"], [0])

    solutions = saved.SavedSolutions(**record["solutions"])
    require(len(solutions.each) == len(machine.intercepts), "its classes differ")
    if not is_trusted:
        solutions.check(has_classes=classes is not None)
    statuses = [one["status"] for one in solutions.each]
    iterations = [min(one["raw"]["iterations"], 2**31 - 1) for one in solutions.each]
    scorer = machine.functions
    if not isinstance(scorer.kernel, Precomputed) and machine.constant is None:
        scorer = replace(scorer, feature_names=feature_names(model))  # It has the model's columns.
    build = partial(_solution, solutions, scorer, machine.by_pairs, classes)
    restored = OnDemand(build, range(len(statuses)))
    _RECORDS[restored] = solutions
    return model._set_fit(machine, restored, statuses, iterations)


def _machine_from(record: Record, scorer: Scorer, n_classes: int) -> Machine:
    """Check that the machine's fields agree with one another and with the classes."""
    functions = math.comb(n_classes, 2) if record["by_pairs"] or n_classes == 2 else n_classes
    columns = n_classes if record["calibrates_votes"] else functions
    require(len(scorer.offsets) == functions, "its classes differ")
    check(_MACHINE, record, functions=functions, two=2, columns=columns)
    machine = Machine(scorer, **{name: record[name] for name in _MACHINE | _SUPPORT_VECTORS})
    require(machine.by_pairs or scorer.class_sizes is None, "its classes differ")
    require(machine.by_pairs or not machine.calibrates_votes, "its classes differ")
    require(machine.constant is None or scorer.landmarks is None, "its kernel differs")
    if machine.dual_coefficients is None and scorer.landmarks is not None:
        machine = replace(machine, dual_coefficients=machine.scorer.coefficients)
    if machine.dual_coefficients is not None:
        size, lines = len(record["support"]), n_classes - 1 if machine.by_pairs else functions
        check(_SUPPORT_VECTORS, vars(machine), lines=lines, rows=saved.MOST_ROWS, limit=size + 1)
        require(size == sum(record["class_sizes"]), "its support differs")
    return machine


def _solution(
    solutions: saved.SavedSolutions, scorer: Scorer, by_pairs: bool, classes: Any, k: int
) -> Solution:
    """Solution k of a loaded estimator, with its own classes and function."""
    if by_pairs:
        classes = classes[[side[k] for side in np.triu_indices(len(classes), 1)]]
    elif len(solutions.each) > 1:
        classes = np.array([False, True])
    return solutions.solution(k, classes, scorer.function(k, -1.0 if by_pairs else 1.0))


# Linear pairs of classes on sparse rows are saved as their support vectors. A row takes part in a
# pair with every other class, so all the w together can be a hundred times larger than the rows.
# A w is left out of the file only if its sum comes out the same, bit for bit.


def _split(machine: Machine) -> tuple[Scorer, Record | None]:
    """The machine's functions with 0 for some w, and the record of the sums that give those."""
    scorer = machine.functions
    if machine.combinations is None:
        return scorer, None
    weights, rows = machine.combinations
    w = scorer.coefficients

    def is_exact(index: int) -> bool:
        return np.array_equal(_sum(weights, rows, index), _dense_row(w, index))

    with using_threads():
        exact = np.array(parallel_map(is_exact, range(w.shape[0])))
    weights, rest = _only(weights, exact), _only(w, ~exact)
    used = np.unique(weights.indices)
    weights, rows = weights[:, used], rows[used]
    if weights.nnz + rows.nnz + rest.nnz >= w.nnz:
        return scorer, None
    return replace(scorer, coefficients=rest), {"weights": weights, "rows": rows}


def _joined(machine: Machine, record: Record, n_classes: int) -> Machine:
    """Undo `_split`. Compiled loops trust the shapes, so they are checked."""
    weights, rows, rest = record["weights"], record["rows"], machine.functions.coefficients
    for matrix in (weights, rows, rest):
        require(not is_dense(matrix) and matrix.dtype == np.float64, "its arrays do not match")
    count, width = rest.shape
    require(weights.shape[0] == count, "its classes differ")
    require(rows.shape == (weights.shape[1], width), "its support vectors differ")
    require(np.bincount(weights.indices).max(initial=0) < n_classes, "a row is in too many pairs")

    def entries(index: int) -> tuple[Floats, Indices]:
        w = _sum(weights, rows, index) + _dense_row(rest, index)
        require(np.isfinite(w).all(), "it holds a NaN")
        columns = np.flatnonzero(w != 0)
        return w[columns], columns

    with using_threads(), np.errstate(all="ignore"):
        values, columns = zip(*parallel_map(entries, range(count)), strict=True)
    functions = replace(machine.functions, coefficients=sparse_rows([*values], [*columns], width))
    return replace(machine, functions=functions, combinations=Combinations(weights, rows))


def _sum(weights: Matrix, rows: Matrix, index: int) -> Floats:
    """weights[index] @ rows, in the engines' own arithmetic, which is the same on any machine."""
    return compensated.combine_rows(np.zeros(rows.shape[1]), (rows, _dense_row(weights, index)))


def _dense_row(matrix: Matrix, index: int) -> Floats:
    stored = slice(*matrix.indptr[index : index + 2])
    return np.bincount(matrix.indices[stored], matrix.data[stored], matrix.shape[1]).astype(float)


def _only(matrix: Matrix, kept: Mask) -> Matrix:
    """The matrix with its other rows emptied."""
    return (sparse.diags_array(kept.astype(float), format="csr") @ matrix).sorted_indices()
