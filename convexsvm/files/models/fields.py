"""Tables of a record's fields. One table says what `save` writes and what `load` accepts.

A table gives each field one of these rules:

- a type, which the value must have;
- a function of the name and the value, such as `checks.count`, which raises ValueError;
- an `Array`;
- the table of a record within the record;
- `OrNone` of any of those.

Compiled loops trust the arrays' shapes and indices, so every one has a rule.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import UnionType
from typing import Any

import numpy as np

from convexsvm.numerics.arrays import is_dense

Record = dict[str, Any]
Table = dict[str, Any]
Sizes = dict[str, int]


def require(condition: object, fault: str) -> None:
    """Raise ValueError unless the condition holds. `load` reports it as a damaged file."""
    if not condition:
        raise ValueError(fault)


@dataclass(frozen=True)
class OrNone:
    """The value may be None. Any other must obey the rule."""

    rule: Any


class Array:
    """Finite floats or, with `below`, indices that are less than the size of that name.

    The shape names the size of each axis. One name stands for one size throughout a record.
    """

    def __init__(self, *shape: str, below: str | None = None, may_be_sparse: bool = False) -> None:
        self.shape, self.below, self.may_be_sparse = shape, below, may_be_sparse

    def check(self, array: Any, sizes: Sizes) -> None:
        """Sizes that are met for the first time are added to `sizes`."""
        require(is_dense(array) or self.may_be_sparse, "its arrays do not match")
        require(array.ndim == len(self.shape), "its arrays do not match")
        for axis, size in zip(self.shape, array.shape, strict=True):
            require(sizes.setdefault(axis, size) == size, "its arrays do not match")
        if self.below is None:
            require(array.dtype == np.float64, "its arrays do not match")
            require(np.isfinite(array if is_dense(array) else array.data).all(), "it holds a NaN")
        else:
            require(array.dtype.kind == "i", "its indices are not whole numbers")
            inside = (
                array.size == 0 or 0 <= int(array.min()) <= int(array.max()) < sizes[self.below]
            )
            require(inside, "an index is out of range")


def written(table: Table, source: Any, **given: Any) -> Record:
    """The record whose fields are the source's attributes, but for those that are given."""
    return {name: given[name] if name in given else getattr(source, name) for name in table}


def checked(table: Table, record: Record, **sizes: int) -> Record:
    """The table's fields of the record, once they have passed their rules."""
    _check("the record", table, record, sizes)
    return {name: record[name] for name in table}


def _check(name: str, rule: Any, value: Any, sizes: Sizes) -> None:
    if isinstance(rule, OrNone):
        if value is not None:
            _check(name, rule.rule, value, sizes)
    elif isinstance(rule, dict):
        for field, own_rule in rule.items():
            _check(field, own_rule, value[field], sizes)
    elif isinstance(rule, Array):
        rule.check(value, sizes)
    elif isinstance(rule, type | UnionType):
        require(isinstance(value, rule), f"its {name} is of the wrong type")
    else:
        rule(name, value)
