"""Bringing a record from an older file up to date, so that the readers know only one form."""

from __future__ import annotations

from convexsvm.files.models.fields import Record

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
