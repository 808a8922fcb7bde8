"""Estimators as a file or a pickle holds them: the `Machine`, and the solutions behind it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

import convexsvm
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators.base import BaseSVM, machine_of, stored_solutions
from convexsvm.estimators.classes import ConvexLinearSVC, SoftmaxClassifier
from convexsvm.estimators.inputs import feature_names, is_function
from convexsvm.estimators.machine import Combinations, Machine
from convexsvm.files.data.layout import layout_from_json, layout_to_json
from convexsvm.files.models import saved_solutions as saved
from convexsvm.files.models.file_model import FileModel
from convexsvm.files.models.records import (
    CALLABLE_KERNEL,
    Array,
    OrNone,
    Record,
    Table,
    checked,
    require,
    storable,
    written,
)
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense, sparse_rows
from convexsvm.numerics.threads import parallel_map, using_threads
from convexsvm.pipeline.solution import OnDemand, Solution
from convexsvm.problem.classifier import Scorer


def split(machine: Machine) -> tuple[Scorer, Record | None]:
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


def joined(machine: Machine, record: Record, n_classes: int) -> Machine:
    """Undo `split`. Compiled loops trust the shapes, so they are checked."""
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


# Each class is imported only if a model is of that kind.
_KINDS = (
    *("ConvexSVC", "ConvexSVCCV", "ConvexNuSVC", "ConvexLinearSVC", "ConvexSVR", "ConvexNuSVR"),
    *("ConvexLinearSVR", "ConvexOneClassSVM", "SoftmaxClassifier"),
)
_MACHINE: Table = {
    "by_pairs": checks.flag,
    "logistic": checks.flag,
    "sparse_rows": checks.flag,
    "constant": OrNone(checks.scale),
    "intercepts": Array("functions"),
    "scales": OrNone(Array("functions")),
    "sigmoids": OrNone(Array("two", "columns")),
    "calibrates_votes": checks.flag,
}
_SUPPORT_VECTORS: Table = {
    "dual_coefficients": Array("lines", "support"),
    "support": Array("support", below="rows"),
    "class_sizes": Array("classes", below="limit"),
}
_JOINT: Table = {name: _MACHINE[name] for name in ("constant", "sparse_rows")}
_ATTRIBUTES = (
    *("n_features_in_", "feature_names_in_", "class_weight_", "gamma_", "shape_fit_"),
    "_time_units",
    *("C_", "Cs_", "gammas_", "best_index_", "best_params_", "best_score_", "cv_results_"),
)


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
    return fit_record(model) | {
        "kind": kind,
        "parameters": {name: storable(v) for name, v in model.get_params(deep=False).items()},
        "attributes": {name: getattr(model, name) for name in _ATTRIBUTES if hasattr(model, name)},
    }


def fit_record(model: Any, *, with_alpha: bool = True) -> Record:
    """A fitted estimator's functions and certificates. `restore_fit` gives them back."""
    if isinstance(model, SoftmaxClassifier):
        return {"solution": saved.softmax_record(model.solution_)}
    machine = machine_of(model)
    if machine.joint:
        solution = saved.crammer_singer_record(model.solutions_[0], with_alpha)
        return {"crammer_singer": solution} | written(_JOINT, machine)
    if not with_alpha:
        machine = replace(machine, support=None, class_sizes=None, dual_coefficients=None)
    dual = None if _scores_by_duals(machine) else machine.dual_coefficients
    scorer, combinations = split(machine)
    solutions = list(stored_solutions(model))  # A model that was assigned has none.
    return {
        "classes": getattr(model, "classes_", None),
        "scorer": saved.scorer_record(scorer),
        "combinations": combinations,
        "solutions": saved.solutions_record(solutions, scorer, with_alpha) if solutions else None,
        **written(_MACHINE | _SUPPORT_VECTORS, machine, dual_coefficients=dual),
    }


def _scores_by_duals(machine: Machine) -> bool:
    """Whether `dual_coef_` is the scorer's own matrix, which need not be written twice."""
    landmarks, support = machine.functions.landmarks, machine.support
    return landmarks is not None and support is not None and landmarks.shape[0] == len(support)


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
    restore_fit(model, record)
    width = checks.count("n_features_in_", model.n_features_in_)
    require(width == len(machine_of(model).scorer.centre), "its features differ")
    return model


def restore_fit(model: Any, record: Record) -> None:
    """Give an estimator the functions and certificates of a `fit_record`."""
    if isinstance(model, SoftmaxClassifier):
        model._adopt_jointly(saved.softmax_from(record["solution"]), None)
    elif "crammer_singer" in record:
        require(isinstance(model, ConvexLinearSVC), "its kind differs")
        checked(_JOINT, record)
        model._adopt_jointly(
            saved.crammer_singer_from(record["crammer_singer"]), record["constant"]
        )
        model._machine = replace(model._machine, sparse_rows=record["sparse_rows"])
    else:
        _restore(model, record)


def _restore(model: BaseSVM, record: Record) -> None:
    scorer = saved.scorer_from(record["scorer"])
    each = [] if record["solutions"] is None else saved.solutions_from(record["solutions"])
    count = 1 if record["classes"] is None else len(record["classes"])
    require(is_classifier(model) == (count > 1), "its classes differ")
    machine = _machine_from(record, scorer, count)
    was_assigned = not each and "kernel" not in vars(model)
    require(was_assigned or len(each) == len(scorer.offsets), "its classes differ")
    if record["combinations"] is not None:
        machine = joined(machine, record["combinations"], count)
        scorer = machine.functions
    classes: Any = None
    if count > 1:
        model.classes_ = classes = saved.classes_from(record["classes"], count).copy()
    own_columns = isinstance(scorer.kernel, Precomputed) or machine.constant is not None
    named = replace(scorer, feature_names=None if own_columns else feature_names(model))
    solution = partial(_solution, named, machine.by_pairs, classes, each)
    model._adopt_each([build(classes, scorer) for build in each], machine)
    model.solutions_ = OnDemand(solution, range(len(each)))


def _machine_from(record: Record, scorer: Scorer, n_classes: int) -> Machine:
    functions = math.comb(n_classes, 2) if record["by_pairs"] or n_classes == 2 else n_classes
    columns = n_classes if record["calibrates_votes"] else functions
    require(len(scorer.offsets) == functions, "its classes differ")
    fields = checked(_MACHINE, record, functions=functions, two=2, columns=columns)
    machine = Machine(scorer, **fields, **{name: record[name] for name in _SUPPORT_VECTORS})
    require(machine.by_pairs or scorer.class_sizes is None, "its classes differ")
    require(machine.by_pairs or not machine.calibrates_votes, "its classes differ")
    require(machine.constant is None or scorer.landmarks is None, "its kernel differs")
    if machine.dual_coefficients is None and scorer.landmarks is not None:
        machine = replace(machine, dual_coefficients=machine.scorer.coefficients)
    if machine.dual_coefficients is not None:
        size, lines = len(record["support"]), n_classes - 1 if machine.by_pairs else functions
        checked(_SUPPORT_VECTORS, vars(machine), lines=lines, rows=saved.MOST_ROWS, limit=size + 1)
        require(size == sum(record["class_sizes"]), "its support differs")
    return machine


def _solution(
    scorer: Scorer,
    by_pairs: bool,
    classes: Any,
    each: list[Callable[..., Solution]],
    index: int,
) -> Solution:
    if by_pairs:
        classes = classes[np.column_stack(np.triu_indices(len(classes), 1))[index]]
    elif len(each) > 1:
        classes = np.array([False, True])
    return each[index](classes, scorer.function(index, -1.0 if by_pairs else 1.0))
