"""`save` and `load`, which also opens the older formats. The format is in docs/saving.md."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.files.models import archive, records, saved_solutions
from convexsvm.files.models.archive import PathLike, as_path
from convexsvm.files.models.records import Record
from convexsvm.multiclass.solution import CrammerSingerSolution, SoftmaxSolution
from convexsvm.pipeline.solution import Solution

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
    elif isinstance(model, SoftmaxSolution):
        record = {"kind": "SoftmaxSolution"} | saved_solutions.softmax_record(model)
    elif isinstance(model, CrammerSingerSolution):
        record = {"kind": "CrammerSingerSolution"} | saved_solutions.crammer_singer_record(model)
    else:
        from convexsvm.files.models import saved_estimators

        record = saved_estimators.record_of(model)
    arrays: dict[str, NDArray[Any]] = {}
    archive.write(path, records.encode(record, arrays), arrays)


def load(path: PathLike) -> Any:
    """Open a file that `save` wrote, in this release or an earlier one. No code in it is run.

    The model predicts as it did, bit for bit. Whatever needs the training data raises
    `NoTrainingDataError`.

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
