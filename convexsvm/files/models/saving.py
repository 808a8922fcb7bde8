"""`save` and `load`, and the file's format.

A file of format 3 is an uncompressed zip of NumPy `.npy` arrays and `model.json`. That has `format`
("convexsvm"), `version`, `written_by` and `model`, a record whose `kind` is the name of its class.
The schemas in saved_solutions.py and saved_estimators.py give every field and its shape. A
`FileModel`'s `Layout` has a field for each attribute, and one that is absent has its default.

A value that JSON cannot express is an object with one key:

    $array      the name of an .npy member
    $csr        a sparse matrix: its data, column indices, row starts and shape
    $float      "inf", "-inf" or "nan"
    $tuple      a tuple
    $objects    an array of Python objects
    $dict       a list of keys and values
    $object     the name and fields of a kernel, loss, penalty or solver
    $not_saved  a description of a parameter that was left out

A model's `scorer` holds what prediction needs. With z = x − centre, score k is

    offsets[k] + Σⱼ coefficients[k, j]·kernel(z, landmarks[j]),

where the landmarks are the support vectors, or their row numbers for a precomputed kernel. If they
are null, the sum is coefficients[k]·z. These fields, which are null if unused, change the scores:

    class_sizes   They are those of pairs of classes, and `coefficients` is as SVC's `dual_coef_`.
    expansions    Score functions[k] is coefficients[k]·(φ − centres[k]) + offsets[k], all from
                  here. φₘ is scales[m] times the product of x[j] over factors[m], and x[d] is 1.
    combinations  weights @ rows, summed in twice the precision, is added to `coefficients`.
    scales        They multiply the scores.
    constant      It is the value of a last feature, whose weight gives the intercept.
    sigmoids      Each score's A and B, for probabilities. With `calibrates_votes`, each class's.

The last four are an estimator's. Format 3 added `calibrates_votes`, the `constant` kernel, null
`solutions` for a model that was assigned, an estimator's `_time_units`, and a layout's `units` and
`dates`. `upgrade` supplies what older files lack, so that the readers know only one form.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.files.models import archive, records, saved_solutions
from convexsvm.files.models.archive import PathLike, as_path
from convexsvm.files.models.records import Record
from convexsvm.multiclass.solution import CrammerSingerSolution, SoftmaxSolution
from convexsvm.pipeline.solution import Solution


def save(model: Any, path: PathLike) -> None:
    """Write what prediction needs, and the certificate, to one file with no pickle in it.

    The file is replaced only once the new one is complete.

    Args:
        model: A solution, a fitted estimator or a `FileModel`.
        path: The file.

    Raises:
        InputError: The kernel is a function, or a label is neither a number nor text.
    """
    if isinstance(model, Solution):
        record = {"kind": "Solution"} | saved_solutions.solution_record(model)
    elif isinstance(model, SoftmaxSolution | CrammerSingerSolution):
        record = {"kind": type(model).__name__} | saved_solutions.multiclass_record(model)
    else:
        from convexsvm.files.models import saved_estimators

        record = saved_estimators.record_of(model)
    arrays: dict[str, NDArray[Any]] = {}
    archive.write(path, records.encode(record, arrays), arrays)


def load(path: PathLike) -> Any:
    """Open a file that `save` wrote, in this release or an earlier one. No code in it is run.

    The model predicts as it did, bit for bit. Whatever needs the training data raises
    `NoTrainingDataError`. Its solutions for pairs of classes agree to rounding error, and with a
    precomputed kernel they take values against all the training rows.

    The arrays take no more memory than the file's size, except for the w of linear pairs on sparse
    rows, and for the zeros of α, which may number 2²⁸, or 1,000 for each stored entry.

    In format 1 the bounds were not rounded outward, so they are not rigorous, and a kernel model
    has no `coefficients`.

    Raises:
        InputError: The file is damaged, foreign or from a newer release.
    """
    path = as_path(path)
    try:
        return _model(upgrade(records.decode(*archive.read(path))))
    except archive.UnreadableError as error:
        raise InputError(f"{path} {error}.") from None
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is damaged: {fault:.300}.") from None


def _model(record: dict[str, Any]) -> Any:
    if record["kind"] == "Solution":
        return saved_solutions.solution_from(record)
    if record["kind"] == "SoftmaxSolution":
        return saved_solutions.softmax_from(record)
    if record["kind"] == "CrammerSingerSolution":
        return saved_solutions.crammer_singer_from(record)
    from convexsvm.files.models import saved_estimators

    return saved_estimators.model_from(record)


# The fields that older files lack, with the values that their absence stands for.
_MACHINE: Record = {"scales": None, "constant": None, "sigmoids": None, "combinations": None}
_SCORER: Record = {"expansions": None}
_MULTICLASS: Record = {"column_major": False}
_ROWS: Record = {"departures": None}
_PROBLEM: Record = {
    "svm_type": "c_svc",
    "libsvm_factor": 1.0,
    "rho": None,
    "epsilon": None,
    "n_anchors": 0,
}
_NESTED_MODELS = ("estimator", "solution", "crammer_singer")


def upgrade(record: Record) -> Record:
    """A model's record with every field that `save` writes today."""
    record = record | {name: upgrade(record[name]) for name in _NESTED_MODELS if name in record}
    if "scorer" in record:
        record["scorer"] = _SCORER | record["scorer"]
    if record.get("solutions"):
        record["solutions"] = _upgrade_solutions(record["solutions"])
    if "by_pairs" in record:
        record = _MACHINE | record
        record.setdefault("calibrates_votes", record["by_pairs"] and record["sigmoids"] is not None)
    if "certificate" in record:
        record = _MULTICLASS | record
    return record


def _upgrade_solutions(record: Record) -> Record:
    return {
        "each": [one if "svm_type" in one else _PROBLEM | one for one in record["each"]],
        "rows": None if record["rows"] is None else _ROWS | record["rows"],
    }
