"""Solutions as a file holds them: the scorer and the certificate, without the training rows."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.support import Support
from convexsvm.common import checks
from convexsvm.errors import NoTrainingDataError
from convexsvm.multiclass.solution import (
    CrammerSingerSolution,
    MulticlassModel,
    MulticlassSolution,
    SoftmaxModel,
    SoftmaxSolution,
    model_of,
)
from convexsvm.numerics.arrays import Floats, Indices, is_dense, read_only
from convexsvm.problem.kernels.functions import Kernel, Linear, Polynomial, Precomputed
from convexsvm.problem.kernels.monomials import Expansion, Monomials
from convexsvm.problem.scorer import Scorer
from convexsvm.solution.on_demand import absent, deferred
from convexsvm.solution.result import (
    Details,
    RawResult,
    Solution,
    departures_of,
    details_of,
    scorer_of,
)

Record = dict[str, Any]
_RAW = ("solver", "form", "status", "iterations", "time", "rounds")
_SHARED = ("status", "objective", "b", "time")
_BOUNDS = ("primal", "dual", "gap", "relative_gap", "rounding_error")
_OF_AN_SVM = (
    "b_interval",
    "geometric_margin",
    "constraint_multipliers",
    "refinement_steps",
)
_DETAILS = (
    *("notes", "n_support", "n_samples"),
    *("svm_type", "libsvm_factor", "rho", "epsilon", "n_anchors"),
)
_LEVEL_OF = {
    "c_svc": None,
    "nu_svc": "rho",
    "one_class": "rho",
    "epsilon_svr": "epsilon",
    "nu_svr": "epsilon",
}
MOST_ROWS = 2**40
# A file holds only the support vectors' part of α. The whole may be as long as either of these.
_FREE_ALPHA = 2**28
_ALPHA_PER_STORED = 1000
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
    """Raise ValueError unless the condition holds. `load` reports it as a damaged file."""
    if not condition:
        raise ValueError(fault)


def scorer_record(scorer: Scorer) -> Record:
    """The record of a scorer."""
    return {name: getattr(scorer, name) for name in _SCORER} | {
        "expansions": _expansions_record(scorer.expansions) if scorer.expansions else None
    }


def _expansions_record(expansions: Mapping[int, Expansion]) -> Record:
    """The functions share a kernel, and so their monomials."""
    models = list(expansions.values())
    return {
        "functions": list(expansions),
        "factors": models[0].monomials.factors,
        "scales": models[0].monomials.scales,
        "centres": np.array([model.centre for model in models]),
        "coefficients": np.array([model.coefficients for model in models]),
        "offsets": np.array([model.offset for model in models]),
    }


def _expansions_from(record: Record, scorer: Scorer) -> dict[int, Expansion]:
    functions, factors, width = record["functions"], record["factors"], len(scorer.centre)
    shape = len(functions), len(factors)
    require_floats(
        (record["scales"], shape[1:]),
        (record["centres"], shape),
        (record["coefficients"], shape),
        (record["offsets"], shape[:1]),
    )
    degree = scorer.kernel.degree if isinstance(scorer.kernel, Polynomial) else None
    require(factors.shape[1:] == (degree,) and factors.dtype.kind == "i", "its monomials differ")
    require(factors.min() >= 0 and factors.max() <= width, "a monomial is out of range")
    known = all(type(index) is int and 0 <= index < len(scorer.offsets) for index in functions)
    require(known, "a function is out of range")
    monomials = Monomials(width, factors, record["scales"])
    models = zip(record["centres"], record["coefficients"], record["offsets"].tolist(), strict=True)
    return {k: Expansion(monomials, *model) for k, model in zip(functions, models, strict=True)}


def require_floats(*shapes: tuple[Any, tuple[int, ...]], may_be_sparse: bool = False) -> None:
    """Check that each array has the shape that is paired with it, and holds finite floats."""
    for array, shape in shapes:
        require(is_dense(array) or may_be_sparse, "its arrays do not match")
        require(array.shape == shape and array.dtype == np.float64, "its arrays do not match")
        require(np.isfinite(array if is_dense(array) else array.data).all(), "it holds a NaN")


def require_indices(indices: Any, length: int) -> None:
    """Check that this is a vector of positions in a sequence of this length."""
    is_vector = is_dense(indices) and indices.ndim == 1
    require(is_vector and indices.dtype.kind == "i", "its indices are not whole numbers")
    if len(indices):
        require(0 <= int(indices.min()) <= int(indices.max()) < length, "an index is out of range")


def _require_room(n_samples: int, stored: Floats) -> None:
    """Check that α, of which the file holds these rows, has a believable size."""
    size = n_samples * math.prod(stored.shape[1:])
    most = max(_FREE_ALPHA, _ALPHA_PER_STORED * stored.size)
    require(size <= most, f"it claims {n_samples:,} rows")


def scorer_from(record: Record) -> Scorer:
    """Compiled loops trust these shapes, so every one is checked."""
    scorer = Scorer(**{name: record[name] for name in _SCORER})
    landmarks = scorer.landmarks
    sizes = scorer.class_sizes
    width = len(scorer.centre)
    require(isinstance(scorer.kernel, Kernel), "it has no kernel")
    require(isinstance(scorer.kernel, Linear) == (landmarks is None), "it lacks support vectors")
    functions = lines = len(scorer.offsets)
    if sizes is not None:
        sizes = tuple(checks.count("a class's size", size, least=0) for size in sizes)
        functions = len(sizes) * (len(sizes) - 1) // 2
        lines = len(sizes) - 1
        require(landmarks is not None and sum(sizes) == landmarks.shape[0], "its classes differ")
    count = width if landmarks is None else landmarks.shape[0]
    require(width > 0 and functions > 0, "it is empty")
    require_floats((scorer.centre, (width,)), (scorer.offsets, (functions,)))
    require_floats((scorer.coefficients, (lines, count)), may_be_sparse=True)
    if isinstance(scorer.kernel, Precomputed):
        require_indices(landmarks, width)
    elif landmarks is not None:
        require_floats((landmarks, (count, width)), may_be_sparse=True)
    require(is_dense(scorer.coefficients) or (landmarks is None and lines > 1), "w is sparse")
    require(scorer.feature_names is None or len(scorer.feature_names) == width, "its names differ")
    if record["expansions"] is None:
        return scorer
    return dataclasses.replace(scorer, expansions=_expansions_from(record["expansions"], scorer))


def _proof_record(solution: Solution | MulticlassSolution) -> Record:
    return {name: getattr(solution, name) for name in _SHARED} | {
        "certificate": dataclasses.asdict(solution.certificate),
        "raw": {name: getattr(solution.raw, name) for name in _RAW},
    }


def _proof_from(record: Record) -> Record:
    require(isinstance(record["status"], str), "its status is not text")
    bounds = [record["certificate"][name] for name in _BOUNDS]
    for figure in (record["objective"], record["time"], record["raw"]["time"], *bounds):
        require(isinstance(figure, float | int), "a figure is not a number")
    checks.count("iterations", record["raw"]["iterations"], least=0)
    return {name: record[name] for name in _SHARED} | {
        "certificate": Certificate(**record["certificate"]),
        "raw": RawResult(**record["raw"], variables={}),
    }


def _has_alpha(solution: Solution | CrammerSingerSolution) -> bool:
    """α stays on Dask with its rows, and is not in the pickle of a linear estimator."""
    try:
        return solution.raw.rounds is None and solution.support is not None
    except NoTrainingDataError:
        return False


def solutions_record(
    solutions: Sequence[Solution], scorer: Scorer, with_alpha: bool = True
) -> Record:
    """Each kind of row list is one array for all the solutions, which may be thousands."""
    each = [
        _proof_record(solution)
        | {name: getattr(solution, name) for name in _OF_AN_SVM}
        | {name: getattr(details_of(solution), name) for name in _DETAILS}
        | {"notes": solution.notes}  # Some are found only on demand, from the rows.
        for solution in solutions
    ]
    if not (with_alpha and _has_alpha(solutions[0])):
        return {"each": each, "rows": None}
    supports = [solution.support for solution in solutions]
    narrow = np.min_scalar_type(-max(details_of(one).n_samples for one in solutions))
    rows = {
        name: np.concatenate([getattr(one, name) for one in supports]).astype(narrow)
        for name in _ROW_LISTS
    }
    return {
        "each": each,
        "rows": rows
        | {
            "alpha": np.concatenate([one.alpha[one.support.indices] for one in solutions]),
            "lengths": np.array(
                [[len(getattr(one, name)) for name in _ROW_LISTS] for one in supports]
            ),
            "dense": supports[0].dense,
            "departures": None if scorer.landmarks is None else _departures_record(solutions),
        },
    }


def _departures_record(solutions: Sequence[Solution]) -> Record | None:
    """Where kernel models' coefficients are not their α. None if they came from format 1."""
    each = [found for solution in solutions if (found := departures_of(solution)) is not None]
    if not each:
        return None
    return {
        "indices": np.concatenate([rows for rows, _ in each]),
        "coefficients": np.concatenate([values for _, values in each]),
        "lengths": [len(rows) for rows, _ in each],
    }


def _add_departures(record: Record, details: list[Record]) -> None:
    indices, values = record["indices"], record["coefficients"]
    require_floats((values, (len(indices),)))
    lengths = np.array(record["lengths"])
    for one, rows, coefficients in zip(
        details, _split(indices, lengths), _split(values, lengths), strict=True
    ):
        require_indices(rows, one["n_samples"] + one["n_anchors"])
        one["departures"] = rows, coefficients


def _split(array: NDArray[Any], lengths: Indices) -> list[NDArray[Any]]:
    """The consecutive pieces of the array that have these lengths."""
    require_indices(lengths, len(array) + 1)
    require(lengths.sum() == len(array), "its support vectors differ")
    return np.split(read_only(array), np.cumsum(lengths)[:-1])


def _details_from(record: Record) -> Record:
    n_samples = checks.count("n_samples", record["n_samples"])
    require(n_samples < MOST_ROWS, f"it claims {n_samples:,} rows")
    checks.count("n_support", record["n_support"], least=0)
    notes = record["notes"]
    require(
        type(notes) is tuple and all(isinstance(note, str) for note in notes), "a note is not text"
    )
    require(record["svm_type"] in _LEVEL_OF, "its kind of problem is unknown")
    for name in ("rho", "epsilon"):
        expected = float if name == _LEVEL_OF[record["svm_type"]] else type(None)
        require(type(record[name]) is expected, f"its {name} does not fit its problem")
    checks.number("libsvm_factor", record["libsvm_factor"])
    n_anchors = checks.count("n_anchors", record["n_anchors"], least=0)
    require(n_anchors < _FREE_ALPHA, f"it claims {n_anchors:,} rows")
    return {name: record[name] for name in _DETAILS}


def solutions_from(record: Record) -> list[Callable[[NDArray[Any] | None, Scorer], Solution]]:
    """For each solution, a function that builds it from its classes, if any, and its scorer."""
    each = record["each"]
    fields = [_proof_from(one) | {name: one[name] for name in _OF_AN_SVM} for one in each]
    details = [_details_from(one) for one in each]
    rows = [{"alpha": absent("alpha"), "support": absent("support")}] * len(each)
    if record["rows"] is not None:
        rows = _rows_from(record["rows"], [one["n_samples"] for one in each])
        if record["rows"]["departures"] is not None:
            _add_departures(record["rows"]["departures"], details)
    return [
        partial(_solution, own | of_rows, more)
        for own, of_rows, more in zip(fields, rows, details, strict=True)
    ]


def _rows_from(record: Record, sizes: list[int]) -> list[Record]:
    """Each solution's `support` and `alpha`. The latter is filled in only when it is read."""
    lengths = dict(zip(_ROW_LISTS, record["lengths"].T, strict=True))
    require_floats((record["alpha"], (len(record["indices"]),)))
    pieces = [
        _split(record[name].astype(np.intp, casting="safe"), lengths[name]) for name in _ROW_LISTS
    ]
    pieces.append(_split(record["alpha"], lengths["indices"]))
    rows = []
    for n_samples, indices, on_margin, violators, values in zip(sizes, *pieces, strict=True):
        _require_room(n_samples, values)
        for listed in (indices, on_margin, violators):
            require_indices(listed, n_samples)
        support = Support(indices, on_margin, violators, checks.flag("dense", record["dense"]))
        alpha = deferred(partial(_spread, values, indices, n_samples))
        rows.append({"support": support, "alpha": alpha})
    return rows


def _spread(values: Floats, indices: Indices, length: int) -> Floats:
    alpha = np.zeros((length, *values.shape[1:]))
    alpha[indices] = values
    return read_only(alpha)


def _solution(
    fields: Record, details: Record, classes: NDArray[Any] | None, scorer: Scorer
) -> Solution:
    if details["svm_type"] == "one_class":  # Its estimator has no classes to give.
        classes = read_only(np.array([-1, 1]))
    require((classes is None) == (details["epsilon"] is not None), "its classes differ")
    return Solution(
        problem=absent(),
        margins=absent("margins"),
        _details=Details(classes, scorer=scorer, **details),
        **fields,
    )


def classes_from(classes: NDArray[Any], count: int) -> NDArray[Any]:
    """Check that a record has this many classes, and return them read-only."""
    require(is_dense(classes) and classes.shape == (count,), "its classes differ")
    return read_only(classes)


def solution_record(solution: Solution) -> Record:
    """The record of a solution with one score."""
    return {
        "scorer": scorer_record(scorer_of(solution)),
        "classes": details_of(solution).classes,
        "solutions": solutions_record([solution], scorer_of(solution)),
    }


def solution_from(record: Record) -> Solution:
    """Rebuild a solution with one score from its record."""
    (build,) = solutions_from(record["solutions"])
    scorer = scorer_from(record["scorer"])
    require(len(scorer.offsets) == 1, "its classes differ")
    classes = record["classes"]
    return build(None if classes is None else classes_from(classes, 2), scorer)


def _multiclass_record(solution: MulticlassSolution) -> Record:
    model = model_of(solution)
    return _proof_record(solution) | {
        "scorer": scorer_record(model.scorer),
        "classes": model.classes,
        "column_major": model.scorer.coefficients.flags.f_contiguous,
    }


def _multiclass_scorer_from(record: Record) -> Scorer:
    """W is laid out in memory as it was, since that decides how its products round."""
    scorer = scorer_from(record["scorer"])
    require(is_dense(scorer.coefficients), "w is sparse")
    if not record["column_major"]:
        return scorer
    return dataclasses.replace(scorer, coefficients=np.asfortranarray(scorer.coefficients))


def crammer_singer_record(solution: CrammerSingerSolution, with_alpha: bool = True) -> Record:
    """The record of a Crammer–Singer solution, with the support vectors' rows of α."""
    if not (with_alpha and _has_alpha(solution)):
        return _multiclass_record(solution) | {"n_samples": None, "support": None, "alpha": None}
    return _multiclass_record(solution) | {
        "n_samples": len(solution.alpha),
        "support": {name: getattr(solution.support, name) for name in _ROW_LISTS},
        "alpha": solution.alpha[solution.support.indices],
    }


def crammer_singer_from(record: Record) -> CrammerSingerSolution:
    """Rebuild a Crammer–Singer solution from its record."""
    scorer = _multiclass_scorer_from(record)
    classes = classes_from(record["classes"], len(scorer.offsets))
    rows = {"alpha": absent("alpha"), "support": absent("support")}
    if record["support"] is not None:
        rows = _crammer_singer_rows_from(record, len(classes))
    model = MulticlassModel(scorer, classes)
    return CrammerSingerSolution(problem=absent(), _model=model, **rows, **_proof_from(record))


def _crammer_singer_rows_from(record: Record, n_classes: int) -> Record:
    n_samples = checks.count("n_samples", record["n_samples"])
    indices, on_margin, violators = (read_only(record["support"][name]) for name in _ROW_LISTS)
    for rows in (indices, on_margin, violators):
        require_indices(rows, n_samples)
    require_floats((record["alpha"], (len(indices), n_classes)))
    _require_room(n_samples, record["alpha"])
    return {
        "alpha": deferred(partial(_spread, record["alpha"], indices, n_samples)),
        "support": Support(indices, on_margin, violators, dense=False),
    }


def softmax_record(solution: SoftmaxSolution) -> Record:
    """The record of a softmax solution."""
    model = model_of(solution)
    return _multiclass_record(solution) | {"temperature": model.temperature, "power": model.power}


def softmax_from(record: Record) -> SoftmaxSolution:
    """Rebuild a softmax solution from its record."""
    scorer = _multiclass_scorer_from(record)
    model = SoftmaxModel(
        scorer,
        classes_from(record["classes"], len(scorer.offsets)),
        checks.number("temperature", record["temperature"]),
        None if record["power"] is None else checks.number("power", record["power"]),
    )
    return SoftmaxSolution(problem=absent(), _model=model, **_proof_from(record))
