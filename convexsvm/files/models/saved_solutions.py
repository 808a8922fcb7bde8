"""Solutions as a file holds them: the scorer and the certificate, without the training rows."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.judge import Support
from convexsvm.common import checks
from convexsvm.errors import NoTrainingDataError
from convexsvm.files.models.records import Array, OrNone, Record, Table, checked, require, written
from convexsvm.kernels.functions import Kernel, Linear, Polynomial, Precomputed
from convexsvm.kernels.monomials import Expansion, Monomials
from convexsvm.multiclass.solution import (
    CrammerSingerSolution,
    MulticlassModel,
    MulticlassSolution,
    SoftmaxModel,
    SoftmaxSolution,
)
from convexsvm.numerics.arrays import Floats, Indices, is_dense, read_only
from convexsvm.pipeline.solution import Details, RawResult, Solution, absent, deferred
from convexsvm.problem.classifier import Scorer

MOST_ROWS = 2**40
# A file holds only the support vectors' part of α. The whole may be as long as either of these.
_FREE_ALPHA = 2**28
_ALPHA_PER_STORED = 1000
_LEVEL_OF = {
    "c_svc": None,
    "nu_svc": "rho",
    "one_class": "rho",
    "epsilon_svr": "epsilon",
    "nu_svr": "epsilon",
}
_NUMBER = float | int
_COUNT = partial(checks.count, least=0)

_SCORER: Table = {
    "kernel": Kernel,
    "centre": Array("features"),
    "feature_names": OrNone(Sized),
    "landmarks": None,  # Its rule depends on the kernel.
    "coefficients": Array("lines", "terms", may_be_sparse=True),
    "offsets": Array("functions"),
    "class_sizes": OrNone(Sized),
}
_EXPANSIONS: Table = {
    "functions": Sized,
    "factors": Array("monomials", "degree", below="factors"),
    "scales": Array("monomials"),
    "centres": Array("functions", "monomials"),
    "coefficients": Array("functions", "monomials"),
    "offsets": Array("functions"),
}
_RAW: Table = dict.fromkeys(("solver", "form", "status", "rounds"), object)
_RAW |= {"iterations": _COUNT, "time": _NUMBER}
_PROOF: Table = {
    "status": str,
    "objective": _NUMBER,
    "b": object,
    "time": _NUMBER,
    "certificate": dict.fromkeys(
        ("primal", "dual", "gap", "relative_gap", "rounding_error"), _NUMBER
    ),
    "raw": _RAW,
}
_OF_AN_SVM: Table = dict.fromkeys(
    ("b_interval", "geometric_margin", "constraint_multipliers", "refinement_steps"), object
)
_DETAILS: Table = {
    "notes": tuple,
    "n_support": _COUNT,
    "n_samples": checks.count,
    "svm_type": str,
    "libsvm_factor": checks.number,
    "rho": OrNone(float),
    "epsilon": OrNone(float),
    "n_anchors": _COUNT,
}
_SUPPORT: Table = {
    name: Array(name, below="rows") for name in ("indices", "on_margin", "violators")
}
_DEPARTURES: Table = {"indices": Array("entries", below="rows"), "coefficients": Array("entries")}
_SOFTMAX: Table = {"temperature": checks.number, "power": OrNone(checks.number)}


def scorer_record(scorer: Scorer) -> Record:
    """The record of a scorer. Its expansions share a kernel, and so their monomials."""
    models, expansions = list(scorer.expansions.values()), None
    if models:
        expansions = written(
            _EXPANSIONS,
            models[0].monomials,
            functions=list(scorer.expansions),
            centres=np.array([model.centre for model in models]),
            coefficients=np.array([model.coefficients for model in models]),
            offsets=np.array([model.offset for model in models]),
        )
    return written(_SCORER, scorer) | {"expansions": expansions}


def scorer_from(record: Record) -> Scorer:
    """Rebuild a scorer from its record."""
    kernel, sizes = record["kernel"], record["class_sizes"]
    width, functions = len(record["centre"]), len(record["offsets"])
    require(width > 0 and functions > 0, "it is empty")
    shape = {"lines": functions}
    if sizes is not None:
        terms = sum(_COUNT("a class's size", size) for size in sizes)
        require(not isinstance(kernel, Linear), "its classes differ")
        shape = {"lines": len(sizes) - 1, "terms": terms, "functions": math.comb(len(sizes), 2)}
    landmarks: Any = Array("terms", "features", may_be_sparse=True)
    if isinstance(kernel, Linear):
        landmarks, shape["terms"] = type(None), width
    elif isinstance(kernel, Precomputed):
        landmarks = Array("terms", below="features")
    scorer = Scorer(**checked(_SCORER | {"landmarks": landmarks}, record, **shape))
    may_be_sparse = scorer.landmarks is None and functions > 1
    require(is_dense(scorer.coefficients) or may_be_sparse, "w is sparse")
    require(scorer.feature_names is None or len(scorer.feature_names) == width, "its names differ")
    if record["expansions"] is None:
        return scorer
    return dataclasses.replace(scorer, expansions=_expansions_from(record["expansions"], scorer))


def _expansions_from(record: Record, scorer: Scorer) -> dict[int, Expansion]:
    functions, kernel, width = record["functions"], scorer.kernel, len(scorer.centre)
    degree = kernel.degree if isinstance(kernel, Polynomial) else -1
    checked(_EXPANSIONS, record, functions=len(functions), degree=degree, factors=width + 1)
    require(len(record["factors"]), "it has no monomials")
    known = all(type(index) is int and 0 <= index < len(scorer.offsets) for index in functions)
    require(known, "a function is out of range")
    monomials = Monomials(width, record["factors"], record["scales"])
    models = zip(record["centres"], record["coefficients"], record["offsets"].tolist(), strict=True)
    return {k: Expansion(monomials, *model) for k, model in zip(functions, models, strict=True)}


def _proof_record(solution: Solution | MulticlassSolution) -> Record:
    certificate = dataclasses.asdict(solution.certificate)
    return written(_PROOF, solution, certificate=certificate, raw=written(_RAW, solution.raw))


def _proof_from(record: Record) -> Record:
    """The fields that every kind of solution has."""
    return checked(_PROOF, record) | {
        "problem": absent(),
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
        | written(_OF_AN_SVM, solution)
        | written(_DETAILS, solution._details, notes=solution.notes)  # Some are found on demand.
        for solution in solutions
    ]
    if not (with_alpha and _has_alpha(solutions[0])):
        return {"each": each, "rows": None}
    lists = [written(_SUPPORT, solution.support) for solution in solutions]
    narrow = np.min_scalar_type(-max(one["n_samples"] for one in each))
    rows = {name: np.concatenate([one[name] for one in lists]).astype(narrow) for name in _SUPPORT}
    more = {
        "alpha": np.concatenate([one.alpha[one.support.indices] for one in solutions]),
        "lengths": np.array([[len(one[name]) for name in _SUPPORT] for one in lists]),
        "dense": solutions[0].support.dense,
        "departures": None if scorer.landmarks is None else _departures_record(solutions),
    }
    return {"each": each, "rows": rows | more}


def _departures_record(solutions: Sequence[Solution]) -> Record | None:
    """Where kernel models' coefficients are not their α. None if they came from format 1."""
    each = [found for solution in solutions if (found := solution._details.departures) is not None]
    if not each:
        return None
    joined = map(np.concatenate, zip(*each, strict=True))
    return dict(zip(_DEPARTURES, joined, strict=True), lengths=[len(rows) for rows, _ in each])


def solutions_from(record: Record) -> list[Callable[[NDArray[Any] | None, Scorer], Solution]]:
    """For each solution, a function that builds it from its classes, if any, and its scorer."""
    fields = [_proof_from(one) | checked(_OF_AN_SVM, one) for one in record["each"]]
    details = [_details_from(one) for one in record["each"]]
    if (rows := record["rows"]) is not None:
        lengths = dict(zip(_SUPPORT, rows["lengths"].T, strict=True))
        lists = {name: rows[name].astype(np.intp, casting="safe") for name in _SUPPORT}
        pieces = _split(lists | {"alpha": rows["alpha"]}, lengths | {"alpha": lengths["indices"]})
        dense = checks.flag("dense", rows["dense"])
        for own, more, piece in zip(fields, details, pieces, strict=True):
            own |= _rows_from(piece, more["n_samples"], dense)
    if rows is not None and (departures := rows["departures"]) is not None:
        pieces = _split(departures, dict.fromkeys(_DEPARTURES, np.array(departures["lengths"])))
        for more, piece in zip(details, pieces, strict=True):
            checked(_DEPARTURES, piece, rows=more["n_samples"] + more["n_anchors"])
            more["departures"] = piece["indices"], piece["coefficients"]
    return [partial(_solution, own, more) for own, more in zip(fields, details, strict=True)]


def _split(arrays: Record, lengths: dict[str, Indices]) -> list[Record]:
    """Cut each array into pieces of its lengths. The k-th record has the k-th piece of each."""
    pieces = []
    for name, sizes in lengths.items():
        Array("solutions", below="limit").check(sizes, {"limit": len(arrays[name]) + 1})
        require(sizes.sum() == len(arrays[name]), "its support vectors differ")
        pieces.append(np.split(read_only(arrays[name]), np.cumsum(sizes)[:-1]))
    return [dict(zip(lengths, each, strict=True)) for each in zip(*pieces, strict=True)]


def _details_from(record: Record) -> Record:
    details = checked(_DETAILS, record)
    for name, most in ("n_samples", MOST_ROWS), ("n_anchors", _FREE_ALPHA):
        require(details[name] < most, f"it claims {details[name]:,} rows")
    require(all(isinstance(note, str) for note in details["notes"]), "a note is not text")
    require(details["svm_type"] in _LEVEL_OF, "its kind of problem is unknown")
    for name in ("rho", "epsilon"):
        is_needed = name == _LEVEL_OF[details["svm_type"]]
        require((details[name] is not None) == is_needed, f"its {name} does not fit its problem")
    return details


def _rows_from(record: Record, n_samples: int, dense: bool, **columns: int) -> Record:
    """A solution's `support` and `alpha`. The latter is filled in only when it is read."""
    checked(_SUPPORT | {"alpha": Array("indices", *columns)}, record, rows=n_samples, **columns)
    stored, shape = record["alpha"], (n_samples, *columns.values())
    most = max(_FREE_ALPHA, _ALPHA_PER_STORED * stored.size)
    require(math.prod(shape) <= most, f"it claims {n_samples:,} rows")
    support = Support(**{name: read_only(record[name]) for name in _SUPPORT}, dense=dense)
    return {"support": support, "alpha": deferred(partial(_spread, stored, support.indices, shape))}


def _no_rows() -> Record:
    return {"alpha": absent("alpha"), "support": absent("support")}


def _spread(values: Floats, indices: Indices, shape: tuple[int, ...]) -> Floats:
    alpha = np.zeros(shape)
    alpha[indices] = values
    return read_only(alpha)


def _solution(
    fields: Record, details: Record, classes: NDArray[Any] | None, scorer: Scorer
) -> Solution:
    if details["svm_type"] == "one_class":  # Its estimator has no classes to give.
        classes = read_only(np.array([-1, 1]))
    require((classes is None) == (details["epsilon"] is not None), "its classes differ")
    private = Details(classes, scorer=scorer, **details)
    return Solution(margins=absent("margins"), _details=private, **_no_rows() | fields)


def classes_from(classes: NDArray[Any], count: int) -> NDArray[Any]:
    """Check that a record has this many classes, and return them read-only."""
    require(is_dense(classes) and classes.shape == (count,), "its classes differ")
    return read_only(classes)


def solution_record(solution: Solution) -> Record:
    """The record of a solution with one score."""
    return {
        "scorer": scorer_record(solution._scorer),
        "classes": solution._details.classes,
        "solutions": solutions_record([solution], solution._scorer),
    }


def solution_from(record: Record) -> Solution:
    """Rebuild a solution with one score from its record."""
    (build,) = solutions_from(record["solutions"])
    scorer = scorer_from(record["scorer"])
    require(len(scorer.offsets) == 1, "its classes differ")
    classes = record["classes"]
    return build(None if classes is None else classes_from(classes, 2), scorer)


def _multiclass_record(solution: MulticlassSolution) -> Record:
    model = solution._model
    return _proof_record(solution) | {
        "scorer": scorer_record(model.scorer),
        "classes": model.classes,
        "column_major": model.scorer.coefficients.flags.f_contiguous,
    }


def _multiclass_from(record: Record) -> tuple[Scorer, NDArray[Any]]:
    """The scorer and the classes. W gets its old layout, which decides how its products round."""
    scorer = scorer_from(record["scorer"])
    require(is_dense(scorer.coefficients), "w is sparse")
    if record["column_major"]:
        scorer = dataclasses.replace(scorer, coefficients=np.asfortranarray(scorer.coefficients))
    return scorer, classes_from(record["classes"], len(scorer.offsets))


def crammer_singer_record(solution: CrammerSingerSolution, with_alpha: bool = True) -> Record:
    """The record of a Crammer–Singer solution, with the support vectors' rows of α."""
    if not (with_alpha and _has_alpha(solution)):
        return _multiclass_record(solution) | {"n_samples": None, "support": None, "alpha": None}
    return _multiclass_record(solution) | {
        "n_samples": len(solution.alpha),
        "support": written(_SUPPORT, solution.support),
        "alpha": solution.alpha[solution.support.indices],
    }


def crammer_singer_from(record: Record) -> CrammerSingerSolution:
    """Rebuild a Crammer–Singer solution from its record."""
    model, rows = MulticlassModel(*_multiclass_from(record)), _no_rows()
    if record["support"] is not None:
        n_samples = checks.count("n_samples", record["n_samples"])
        stored = record["support"] | {"alpha": record["alpha"]}
        rows = _rows_from(stored, n_samples, dense=False, classes=len(model.classes))
    return CrammerSingerSolution(_model=model, **rows, **_proof_from(record))


def softmax_record(solution: SoftmaxSolution) -> Record:
    """The record of a softmax solution."""
    return _multiclass_record(solution) | written(_SOFTMAX, solution._model)


def softmax_from(record: Record) -> SoftmaxSolution:
    """Rebuild a softmax solution from its record."""
    model = SoftmaxModel(*_multiclass_from(record), **checked(_SOFTMAX, record))
    return SoftmaxSolution(_model=model, **_proof_from(record))
