"""Solutions as a file holds them: the model and its certificate, without the training rows.

There are three parts. Each has the schemas of its fields (see records.py), a function that makes
the record, and one that rebuilds the object.

1. A `Scorer`, which is all that prediction needs.
2. The solutions with one score each. An estimator may have thousands, which share one scorer.
3. The solutions with a score for each class.
"""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.judge import Support
from convexsvm.errors import NoTrainingDataError
from convexsvm.files.models.records import Array, OrNone, Record, Schema, check, require, written
from convexsvm.kernels.functions import Kernel, Linear, Polynomial, Precomputed
from convexsvm.kernels.monomials import Expansion, Monomials
from convexsvm.multiclass.solution import CrammerSingerSolution, MulticlassSolution, SoftmaxSolution
from convexsvm.numerics.arrays import Floats, Indices, is_dense, read_only
from convexsvm.pipeline.solution import Details, RawResult, Solution, absent
from convexsvm.problem import checks
from convexsvm.problem.classifier import Scorer

MOST_ROWS = 2**40
# A file holds only the support vectors' part of α, and must not make `load` fill the memory with
# zeros. So the whole of α must be within one of these limits.
_ALPHA_ALWAYS_ALLOWED = 2**28  # Entries.
_ALPHA_PER_STORED = 1000  # Rows for each support vector.

_NUMBER = float | int
_COUNT = partial(checks.count, least=0)


# 1. The scorer

# The names of the sizes:
#   functions   the scores that it computes, such as one for each pair of classes
#   terms       the landmarks (support vectors), or the features if the kernel is linear
#   lines       the rows of `coefficients`: one for each function, unless there are `class_sizes`
_SCORER: Schema = {
    "kernel": Kernel,
    "centre": Array("features"),
    "feature_names": OrNone(Sized),
    "landmarks": Array("terms", "features", may_be_sparse=True),
    "coefficients": Array("lines", "terms", may_be_sparse=True),
    "offsets": Array("functions"),
    "class_sizes": OrNone(Sized),
}
# An *expansion* holds a function as weights on a polynomial kernel's monomials. Each monomial is a
# product of `degree` factors, and each factor is a feature or the constant.
_EXPANSIONS: Schema = {
    "factors": Array("monomials", "degree", below="factors"),
    "scales": Array("monomials"),
    "centres": Array("functions", "monomials"),
    "coefficients": Array("functions", "monomials"),
    "offsets": Array("functions"),
}


def scorer_record(scorer: Scorer) -> Record:
    """The record of a scorer. Its expansions share a kernel, and so their monomials."""
    record = written(_SCORER, scorer) | {"expansions": None}
    if expansions := list(scorer.expansions.values()):
        record["expansions"] = {
            "functions": list(scorer.expansions),
            "factors": expansions[0].monomials.factors,
            "scales": expansions[0].monomials.scales,
            "centres": np.array([each.centre for each in expansions]),
            "coefficients": np.array([each.coefficients for each in expansions]),
            "offsets": np.array([each.offset for each in expansions]),
        }
    return record


def scorer_from(record: Record) -> Scorer:
    """Check a scorer's record, and rebuild it."""
    scorer = Scorer(**{name: record[name] for name in _SCORER})
    width, functions = len(scorer.centre), len(scorer.offsets)
    require(width > 0 and functions > 0, "it is empty")
    schema, sizes = _SCORER, {"lines": functions}
    if scorer.class_sizes is not None:  # The coefficients are laid out as SVC's `dual_coef_`.
        n_classes = len(scorer.class_sizes)
        terms = sum(_COUNT("a class's size", size) for size in scorer.class_sizes)
        sizes = {"lines": n_classes - 1, "terms": terms, "functions": math.comb(n_classes, 2)}
    if isinstance(scorer.kernel, Linear):  # The coefficients are w.
        require(scorer.class_sizes is None, "its classes differ")
        schema, sizes["terms"] = _SCORER | {"landmarks": type(None)}, width
    elif isinstance(scorer.kernel, Precomputed):  # The landmarks are row numbers.
        schema = _SCORER | {"landmarks": Array("terms", below="features")}
    check(schema, record, **sizes)
    may_be_sparse = scorer.landmarks is None and functions > 1
    require(is_dense(scorer.coefficients) or may_be_sparse, "w is sparse")
    require(scorer.feature_names is None or len(scorer.feature_names) == width, "its names differ")
    if record["expansions"] is None:
        return scorer
    return replace(scorer, expansions=_expansions_from(record["expansions"], scorer))


def _expansions_from(record: Record, scorer: Scorer) -> dict[int, Expansion]:
    functions, kernel, width = record["functions"], scorer.kernel, len(scorer.centre)
    degree = kernel.degree if isinstance(kernel, Polynomial) else -1  # No array has that size.
    check(_EXPANSIONS, record, functions=len(functions), degree=degree, factors=width + 1)
    require(len(record["factors"]), "it has no monomials")
    known = all(type(index) is int and 0 <= index < len(scorer.offsets) for index in functions)
    require(known, "a function is out of range")
    monomials = Monomials(width, record["factors"], record["scales"])
    models = zip(record["centres"], record["coefficients"], record["offsets"].tolist(), strict=True)
    return {k: Expansion(monomials, *model) for k, model in zip(functions, models, strict=True)}


# 2. Solutions with one score

_BOUNDS: Schema = dict.fromkeys(
    ("primal", "dual", "gap", "relative_gap", "rounding_error"), _NUMBER
)
_RAW: Schema = dict.fromkeys(("solver", "form", "status", "rounds"), object)
_RAW |= {"iterations": _COUNT, "time": _NUMBER}
_OF_ANY_SOLUTION: Schema = {
    "status": str,
    "objective": _NUMBER,
    "b": object,
    "time": _NUMBER,
    "certificate": _BOUNDS,
    "raw": _RAW,
}
_OF_AN_SVM: Schema = dict.fromkeys(
    ("b_interval", "geometric_margin", "constraint_multipliers", "refinement_steps"), object
)
_DETAILS: Schema = {
    "notes": tuple,
    "n_support": _COUNT,
    "n_samples": checks.count,
    "svm_type": str,
    "libsvm_factor": checks.number,
    "rho": OrNone(float),
    "epsilon": OrNone(float),
    "n_anchors": _COUNT,
}
_SUPPORT: Schema = {
    name: Array(name, below="rows") for name in ("indices", "on_margin", "violators")
}
_DEPARTURES: Schema = {"indices": Array("entries", below="rows"), "coefficients": Array("entries")}
_ROWS: Schema = _SUPPORT | {
    "alpha": Array("indices"),
    "dense": checks.flag,
    "departures": OrNone(_DEPARTURES),
}
_LEVEL_OF = {  # Which of ρ and ε each kind of problem has.
    "c_svc": None,
    "nu_svc": "rho",
    "one_class": "rho",
    "epsilon_svr": "epsilon",
    "nu_svr": "epsilon",
}


@dataclass(frozen=True, eq=False)
class SavedSolutions:
    """The record of some solutions with one score. Any one can be rebuilt without the others.

    Attributes:
        each: For each solution, its numbers and text.
        rows: Their row numbers and α, or None if those are not saved. Each of the three lists of
            `Support` is joined end to end over the solutions, and `lengths[k]` has the three
            lengths for solution k. `alpha` goes with `indices`. `departures` (see `Details`) is
            joined likewise, with `lengths` of its own.
    """

    each: list[Record]
    rows: Record | None

    @classmethod
    def of(cls, solutions: Sequence[Solution], with_alpha: bool = True) -> SavedSolutions:
        each: list[Record] = [
            _common_record(solution)
            | written(_OF_AN_SVM, solution)
            | written(_DETAILS, solution._details)
            | {"notes": solution.notes}  # Some are found only on demand.
            for solution in solutions
        ]
        if not (with_alpha and _has_alpha(solutions[0])):
            return cls(each, None)
        supports = [solution.support for solution in solutions]
        lists = {name: [getattr(support, name) for support in supports] for name in _SUPPORT}
        smallest_int = np.min_scalar_type(-max(one["n_samples"] for one in each))
        rows: Record = {name: np.concatenate(lists[name]).astype(smallest_int) for name in _SUPPORT}
        rows["lengths"] = np.column_stack([list(map(len, lists[name])) for name in _SUPPORT])
        rows["alpha"] = np.concatenate([one.alpha[one.support.indices] for one in solutions])
        rows |= {"dense": supports[0].dense, "departures": None}
        departures: list[Any] = [solution._details.departures for solution in solutions]
        if departures[0] is not None:
            indices, coefficients = zip(*departures, strict=True)
            rows["departures"] = {
                "indices": np.concatenate(indices),
                "coefficients": np.concatenate(coefficients),
                "lengths": list(map(len, indices)),
            }
        return cls(each, rows)

    def record(self, with_alpha: bool = True) -> Record:
        return {"each": self.each, "rows": self.rows if with_alpha else None}

    def check(self, has_classes: bool) -> None:
        """Raise unless every solution can be rebuilt and used."""
        schema = _OF_ANY_SOLUTION | _OF_AN_SVM | _DETAILS
        for one in self.each:
            check(schema, one)
            _common_fields(one)
            require(all(isinstance(note, str) for note in one["notes"]), "a note is not text")
            require(one["n_samples"] < MOST_ROWS, f"it claims {one['n_samples']:,} rows")
            require(
                one["n_anchors"] < _ALPHA_ALWAYS_ALLOWED, f"it claims {one['n_anchors']:,} rows"
            )
            require(one["svm_type"] in _LEVEL_OF, "its kind of problem is unknown")
            for name in ("rho", "epsilon"):
                is_needed = name == _LEVEL_OF[one["svm_type"]]
                require((one[name] is not None) == is_needed, f"its {name} does not fit its kind")
            classifies = one["epsilon"] is None
            require(
                one["svm_type"] == "one_class" or has_classes == classifies, "its classes differ"
            )
        if (rows := self.rows) is None:
            return
        check(_ROWS, rows, rows=MOST_ROWS)
        n_samples = np.array([one["n_samples"] for one in self.each])
        for name, lengths in zip(_SUPPORT, rows["lengths"].T, strict=True):
            _check_lists(rows[name], lengths, n_samples)
        for n, stored in zip(n_samples.tolist(), rows["lengths"][:, 0].tolist(), strict=True):
            _check_size_of_alpha(n, stored)
        if (departures := rows["departures"]) is not None:
            limits = n_samples + [one["n_anchors"] for one in self.each]
            _check_lists(departures["indices"], np.array(departures["lengths"]), limits)

    @cached_property
    def _starts(self) -> dict[str, Indices]:
        """For each kind of list, where each solution's starts, and where the last one ends."""
        assert self.rows is not None
        lengths = dict(zip(_SUPPORT, self.rows["lengths"].T, strict=True))
        if self.rows["departures"] is not None:
            lengths["departures"] = self.rows["departures"]["lengths"]
        return {name: np.append(0, np.cumsum(each)) for name, each in lengths.items()}

    def solution(self, k: int, classes: NDArray[Any] | None, scorer: Scorer) -> Solution:
        """Solution k, given its two classes, if any, and its own function."""
        one, rows = self.each[k], self.rows
        of_rows, departures = _without_rows(), None
        if rows is not None:
            own = {name: slice(*starts[k : k + 2]) for name, starts in self._starts.items()}
            lists = {name: rows[name][own[name]] for name in _SUPPORT}
            alpha = rows["alpha"][own["indices"]]
            of_rows = _with_rows(lists, alpha, one["n_samples"], rows["dense"])
            if "departures" in own:
                indices, coefficients = (rows["departures"][name] for name in _DEPARTURES)
                departures = indices[own["departures"]], coefficients[own["departures"]]
        if one["svm_type"] == "one_class":  # Its estimator has no classes to give.
            classes = read_only(np.array([-1, 1]))
        details = {name: one[name] for name in _DETAILS}
        return Solution(
            **_common_fields(one),
            **{name: one[name] for name in _OF_AN_SVM},
            **of_rows,
            margins=absent("margins"),
            _details=Details(classes, scorer=scorer, departures=departures, **details),
        )


def _common_record(solution: Solution | MulticlassSolution) -> Record:
    parts = {"certificate": dict(vars(solution.certificate)), "raw": written(_RAW, solution.raw)}
    return written(_OF_ANY_SOLUTION, solution) | parts


def _common_fields(record: Record) -> Record:
    """The fields that every kind of solution has."""
    return {name: record[name] for name in _OF_ANY_SOLUTION} | {
        "problem": absent(),
        "certificate": Certificate(**record["certificate"]),
        "raw": RawResult(**record["raw"], variables={}),
    }


def _has_alpha(solution: Solution | CrammerSingerSolution) -> bool:
    """Whether α is in memory. A solve on Dask leaves it there, and a pickle may omit it."""
    try:
        return solution.raw.rounds is None and solution.support is not None
    except NoTrainingDataError:
        return False


def _check_lists(joined: Indices, lengths: Indices, limits: Indices) -> None:
    """Check lists of row numbers. The k-th has lengths[k] entries, which are below limits[k]."""
    Array("lists", below="most").check(lengths, {"lists": len(limits), "most": len(joined) + 1})
    require(lengths.sum() == len(joined), "its support vectors differ")
    require((joined < limits.repeat(lengths)).all(), "an index is out of range")


def _check_size_of_alpha(n_samples: int, stored: int, columns: int = 1) -> None:
    fits = n_samples * columns <= _ALPHA_ALWAYS_ALLOWED or n_samples <= _ALPHA_PER_STORED * stored
    require(fits, f"it claims {n_samples:,} rows")


def _with_rows(lists: Record, stored: Floats, n_samples: int, dense: bool) -> Record:
    """A solution's `support` and `alpha`, of which the support vectors' part is `stored`."""
    lists = {name: read_only(lists[name].astype(np.intp)) for name in _SUPPORT}
    alpha = np.zeros((n_samples, *stored.shape[1:]))
    alpha[lists["indices"]] = stored
    return {"support": Support(**lists, dense=dense), "alpha": read_only(alpha)}


def _without_rows() -> Record:
    return {"support": absent("support"), "alpha": absent("alpha")}


def classes_from(classes: NDArray[Any], count: int) -> NDArray[Any]:
    """Check that a record has this many classes, and return them read-only."""
    require(is_dense(classes) and classes.shape == (count,), "its classes differ")
    return read_only(classes)


def solution_record(solution: Solution) -> Record:
    """The record of one solution, with its scorer."""
    return {
        "scorer": scorer_record(solution._scorer),
        "classes": solution._details.classes,
        "solutions": SavedSolutions.of([solution]).record(),
    }


def solution_from(record: Record) -> Solution:
    """Check such a record, and rebuild the solution."""
    saved, scorer = SavedSolutions(**record["solutions"]), scorer_from(record["scorer"])
    classes = None if record["classes"] is None else classes_from(record["classes"], 2)
    require(len(scorer.offsets) == len(saved.each) == 1, "its classes differ")
    saved.check(has_classes=classes is not None)
    return saved.solution(0, classes, scorer)


# 3. Solutions with a score for each class

_SOFTMAX: Schema = {"temperature": checks.number, "power": OrNone(checks.number)}
_CRAMMER_SINGER: Schema = {
    "n_samples": checks.count,
    "support": _SUPPORT,
    "alpha": Array("indices", "classes"),
}


def multiclass_record(solution: Any, with_alpha: bool = True) -> Record:
    """The record of a softmax or Crammer–Singer solution."""
    scorer = solution._scorer
    record = _common_record(solution) | {
        "scorer": scorer_record(scorer),
        "classes": solution.classes,
        "column_major": scorer.coefficients.flags.f_contiguous,
    }
    if isinstance(solution, SoftmaxSolution):
        return record | {"temperature": solution._temperature, "power": solution._power}
    if not (with_alpha and _has_alpha(solution)):
        return record | dict.fromkeys(_CRAMMER_SINGER)
    return record | {
        "n_samples": len(solution.alpha),
        "support": written(_SUPPORT, solution.support),
        "alpha": solution.alpha[solution.support.indices],
    }


def _multiclass_fields(record: Record) -> dict[str, Any]:
    check(_OF_ANY_SOLUTION, record)
    scorer = scorer_from(record["scorer"])
    require(is_dense(scorer.coefficients), "w is sparse")
    if record["column_major"]:  # The order of W in memory decides how its products round.
        scorer = replace(scorer, coefficients=np.asfortranarray(scorer.coefficients))
    classes = classes_from(record["classes"], len(scorer.offsets))
    return _common_fields(record) | {"_scorer": scorer, "classes": classes}


def softmax_from(record: Record) -> SoftmaxSolution:
    """Check a softmax solution's record, and rebuild it."""
    check(_SOFTMAX, record)
    fields = _multiclass_fields(record)
    return SoftmaxSolution(_temperature=record["temperature"], _power=record["power"], **fields)


def crammer_singer_from(record: Record) -> CrammerSingerSolution:
    """Check a Crammer–Singer solution's record, and rebuild it."""
    fields, of_rows = _multiclass_fields(record), _without_rows()
    if record["support"] is not None:
        n_samples, n_classes = record["n_samples"], len(fields["classes"])
        check(_CRAMMER_SINGER, record, rows=n_samples, classes=n_classes)
        _check_size_of_alpha(n_samples, len(record["alpha"]), n_classes)
        of_rows = _with_rows(record["support"], record["alpha"], n_samples, dense=False)
    return CrammerSingerSolution(**of_rows, **fields)
