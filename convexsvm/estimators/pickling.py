"""Pickles and copies of estimators.

A pickle is how people ship a model, so it holds the fit as a saved model does, without the training
rows. A copy stays in the process, and loses nothing.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from convexsvm.numerics.arrays import Floats, Indices

# The attributes that lead to the training rows. A fit replaces them, and nothing changes them.
_FIT = ("_machine", "_solved", "solutions_")


class PickledWithoutRows:
    """A base for estimators, which must come before scikit-learn's `BaseEstimator`."""

    def __getstate__(self) -> dict[str, Any]:
        from convexsvm.files.models.saved_estimators import fit_record

        state = dict(vars(self))
        if not state.get("solutions_"):
            return state
        # LinearSVC's pickle does not grow with the rows, so its counterparts leave out α too.
        record = fit_record(self, with_alpha="kernel" in state)
        for name in _FIT:
            state.pop(name, None)
        if state.get("_objects"):
            state["_objects"] = state["_objects"].only(record["scorer"]["landmarks"])
        return state | {"_fit_record": _without_zeros(record)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from convexsvm.files.models.saved_estimators import restore_fit

        vars(self).update(state)
        if "_fit_record" in state:
            restore_fit(self, vars(self).pop("_fit_record"))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        for name in vars(self).keys() - _FIT:
            vars(twin)[name] = copy.deepcopy(vars(self)[name], memo)
        return twin


def _without_zeros(record: dict[str, Any]) -> dict[str, Any]:
    """The record, with no room taken by the zeros of a wide sparse model's centre and w."""
    packed = dict(record)
    for name, value in record.items():
        if isinstance(value, dict):
            packed[name] = _without_zeros(value)
        elif name in ("centre", "coefficients") and isinstance(value, np.ndarray):
            packed[name] = _MostlyZero(value) if 2 * np.count_nonzero(value) < value.size else value
    return packed


@dataclass(frozen=True, eq=False)
class _MostlyZero:
    """Is pickled as an array's non-zero entries, and unpickled as the array."""

    array: Floats

    def __reduce__(self) -> tuple[Any, ...]:
        places = np.flatnonzero(self.array)
        return _array_with, (self.array.flat[places], places, self.array.shape)


def _array_with(values: Floats, places: Indices, shape: tuple[int, ...]) -> Floats:
    array = np.zeros(shape)
    array.flat[places] = values
    return array
