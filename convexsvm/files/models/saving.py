"""`save` and `load`. The format is in docs/saving.md."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.files.models import archive, saved_solutions, values
from convexsvm.files.models.atomic import PathLike, as_path
from convexsvm.files.models.upgrade import upgrade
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
    elif isinstance(model, SoftmaxSolution):
        record = {"kind": "SoftmaxSolution"} | saved_solutions.softmax_record(model)
    elif isinstance(model, CrammerSingerSolution):
        record = {"kind": "CrammerSingerSolution"} | saved_solutions.crammer_singer_record(model)
    else:
        from convexsvm.files.models import saved_estimators

        record = saved_estimators.record_of(model)
    arrays: dict[str, NDArray[Any]] = {}
    archive.write(path, values.encode(record, arrays), arrays)


def load(path: PathLike) -> Any:
    """Open a file that `save` wrote, in this release or an earlier one. No code in it is run.

    The model predicts as it did, bit for bit. Whatever needs the training data raises
    `NoTrainingDataError`.

    Raises:
        InputError: The file is damaged, foreign or from a newer release.
    """
    path = as_path(path)
    try:
        return _model(upgrade(values.decode(*archive.read(path))))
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
