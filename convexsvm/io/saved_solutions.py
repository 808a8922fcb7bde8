"""Solutions as a file holds them: the scorer and the certificate, without the training rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.support import Support
from convexsvm.errors import InputError, NoTrainingDataError
from convexsvm.model import checks
from convexsvm.model.kernels import Kernel, Linear, Precomputed, UserKernel
from convexsvm.model.scorer import Scorer
from convexsvm.numerics.arrays import Floats, Matrix, is_dense, read_only
from convexsvm.softmax.solution import SoftmaxSolution
from convexsvm.solution import RawResult, Solution

Record = dict[str, Any]
_RAW = ("solver", "form", "status", "iterations", "time")
_SHARED = ("status", "objective", "b", "time")
_OF_AN_SVM = (
    "b_interval",
    "geometric_margin",
    "constraint_multipliers",
    "refinement_steps",
    "notes",
)
_ROW_LISTS = ("indices", "on_margin", "violators")
_SCORER = (
    "kernel",
    "centre",
    "feature_names",
    "landmarks",
    "coefficients",
    "offsets",
    "class_sizes",
)


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


class _Saved:
    def __init__(self, attributes: Record) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        if name in ("problem", "margins", "slack", "multipliers", "_verdict"):
            raise NoTrainingDataError(
                f"{'This' if name in ('problem', '_verdict') else name} needs the training data, "
                "which a saved model does not hold. Solve the problem again, or pass the model's w "
                "or alpha and b to certify."
            )
        return object.__getattribute__(self, name)


class SavedSolution(_Saved, Solution):
    """A `Solution` that was loaded from a file."""

    @cached_property
    def alpha(self) -> Floats:
        alpha = np.zeros(self._n_samples)
        alpha[self.support.indices] = self._support_alpha
        return read_only(alpha)


class SavedSoftmaxSolution(_Saved, SoftmaxSolution):
    """A `SoftmaxSolution` that was loaded from a file."""


def scorer_record(scorer: Scorer) -> Record:
    if isinstance(scorer.kernel, UserKernel):
        raise InputError(
            "A model with a callable kernel cannot be saved: prediction needs the function, and a "
            'model file holds no code. Fit with kernel="precomputed", or use pickle.'
        )
    return {name: getattr(scorer, name) for name in _SCORER}


def scorer_from(record: Record) -> Scorer:
    """Compiled loops trust these shapes, so every one is checked."""
    scorer = Scorer(**{name: record[name] for name in _SCORER})
    landmarks, sizes, width = scorer.landmarks, scorer.class_sizes, len(scorer.centre)
    require(isinstance(scorer.kernel, Kernel), "it has no kernel")
    require(isinstance(scorer.kernel, Linear) == (landmarks is None), "it lacks support vectors")
    functions = lines = len(scorer.offsets)
    if sizes is not None:
        functions, lines = len(sizes) * (len(sizes) - 1) // 2, len(sizes) - 1
        require(landmarks is not None and sum(sizes) == landmarks.shape[0], "its classes differ")
    count = width if landmarks is None else landmarks.shape[0]
    shapes: list[tuple[Matrix, tuple[int, ...]]] = [
        (scorer.centre, (width,)),
        (scorer.offsets, (functions,)),
    ]
    shapes.append((scorer.coefficients, (lines, count)))
    if landmarks is not None and isinstance(scorer.kernel, Precomputed):
        require(np.array_equal(np.arange(width)[landmarks], landmarks), "a row is out of range")
    elif landmarks is not None:
        shapes.append((landmarks, (count, width)))
    for array, shape in shapes:
        require(array.shape == shape and array.dtype == np.float64, "its arrays do not match")
        require(np.isfinite(array if is_dense(array) else array.data).all(), "it holds a NaN")
    require(is_dense(scorer.coefficients) or (landmarks is None and lines > 1), "w is sparse")
    require(scorer.feature_names is None or len(scorer.feature_names) == width, "its names differ")
    return scorer


def _proof_record(solution: Solution | SoftmaxSolution) -> Record:
    return {name: getattr(solution, name) for name in _SHARED} | {
        "certificate": dataclasses.asdict(solution.certificate),
        "raw": {name: getattr(solution.raw, name) for name in _RAW},
    }


def _proof_from(record: Record) -> Record:
    return {name: record[name] for name in _SHARED} | {
        "certificate": Certificate(**record["certificate"]),
        "raw": RawResult(**record["raw"], variables={}),
    }


def solutions_record(solutions: Sequence[Solution]) -> Record:
    """Each kind of row list is one array for all the solutions, which may be thousands."""
    each = [
        _proof_record(solution)
        | {name: getattr(solution, name) for name in _OF_AN_SVM}
        | {"n_samples": len(solution.alpha), "dense": solution.support.dense}
        | {"lengths": [len(getattr(solution.support, name)) for name in _ROW_LISTS]}
        for solution in solutions
    ]
    rows = {
        name: np.concatenate([getattr(solution.support, name) for solution in solutions])
        for name in _ROW_LISTS
    }
    alpha = np.concatenate([solution.alpha[solution.support.indices] for solution in solutions])
    return {"each": each, "alpha": alpha} | rows


def solutions_from(record: Record) -> list[Record]:
    """Each solution's attributes, but for its scorer and classes."""
    ends = np.cumsum([each["lengths"] for each in record["each"]], axis=0).T
    arrays = [read_only(record[name]) for name in (*_ROW_LISTS, "alpha")]
    require([*map(len, arrays)] == [*ends[:, -1], ends[0, -1]], "its support vectors differ")
    pieces = [
        np.split(array, cuts[:-1]) for array, cuts in zip(arrays, [*ends, ends[0]], strict=True)
    ]
    solutions = []
    for each, indices, on_margin, violators, alpha in zip(record["each"], *pieces, strict=True):
        n_samples = checks.count("n_samples", each["n_samples"])
        require(indices.max(initial=0) < n_samples < 2**40, f"it claims {n_samples:,} rows")
        solutions.append(
            _proof_from(each)
            | {name: each[name] for name in _OF_AN_SVM}
            | {"support": Support(indices, on_margin, violators, each["dense"])}
            | {"_n_samples": n_samples, "_support_alpha": alpha}
        )
    return solutions


def classes_from(classes: NDArray[Any], count: int) -> NDArray[Any]:
    require(classes.shape == (count,), "its classes differ")
    return read_only(classes)


def solution_record(solution: Solution) -> Record:
    return {
        "scorer": scorer_record(solution._scorer),
        "classes": solution.classes,
        "solutions": solutions_record([solution]),
    }


def solution_from(record: Record) -> Solution:
    (attributes,), scorer = solutions_from(record["solutions"]), scorer_from(record["scorer"])
    classes = classes_from(record["classes"], len(scorer.offsets) + 1)
    return SavedSolution(attributes | {"_scorer": scorer, "classes": classes})


def softmax_record(solution: SoftmaxSolution) -> Record:
    return _proof_record(solution) | {
        "scorer": scorer_record(solution._scorer),
        "classes": solution.classes,
        "temperature": solution._map[0],
        "power": solution._map[1],
    }


def softmax_from(record: Record) -> SoftmaxSolution:
    scorer = scorer_from(record["scorer"])
    power = record["power"] and checks.number("power", record["power"])
    attributes = {
        "_scorer": scorer,
        "_theta": np.vstack([scorer.coefficients.T, scorer.offsets]),
        "_map": (checks.number("temperature", record["temperature"]), power),
        "classes": classes_from(record["classes"], len(scorer.offsets)),
    }
    return SavedSoftmaxSolution(_proof_from(record) | attributes)
