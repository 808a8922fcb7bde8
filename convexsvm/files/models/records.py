"""A *record* is what a file holds of a model: a dict of numbers, text, arrays and further records.

`encode` turns it into JSON and arrays, in which what JSON lacks is an object with one "$" key.
`decode` turns it back. A *schema* says which fields `save` writes and what `load` accepts for each:

- a type, which the value must have;
- a function of the name and the value, such as `checks.count`, which raises ValueError;
- an `Array`;
- the schema of a record within the record;
- `OrNone` of any of those.

Compiled loops trust the arrays' shapes and indices, so every one has a rule.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
from dataclasses import dataclass
from types import UnionType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexsvm.engines.subgradient import Subgradient
from convexsvm.errors import InputError
from convexsvm.files.models.archive import Arrays
from convexsvm.files.stored_arrays import check_compressed
from convexsvm.kernels import functions as kernels
from convexsvm.numerics.arrays import is_dense
from convexsvm.problem import losses, penalties

Record = dict[str, Any]
Schema = dict[str, Any]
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


def written(schema: Schema, source: Any) -> Record:
    """The record whose fields are the source's attributes."""
    return {name: getattr(source, name) for name in schema}


def check(schema: Schema, record: Record, **sizes: int) -> None:
    """Raise unless the record's fields obey the schema. The sizes are those known beforehand."""
    _check("the record", schema, record, sizes)


def _check(name: str, rule: Any, value: Any, sizes: Sizes) -> None:
    if isinstance(rule, (type, UnionType)):
        if not isinstance(value, rule):
            raise ValueError(f"its {name} is of the wrong type")
    elif isinstance(rule, dict):
        for field, own_rule in rule.items():
            _check(field, own_rule, value[field], sizes)
    elif isinstance(rule, Array):
        rule.check(value, sizes)
    elif not isinstance(rule, OrNone):
        rule(name, value)
    elif value is not None:
        _check(name, rule.rule, value, sizes)


# The names belong to the format, and stay as they are if a class is renamed.
_OBJECTS: dict[str, Any] = {
    "linear": kernels.Linear,
    "rbf": kernels.RBF,
    "polynomial": kernels.Polynomial,
    "laplacian": kernels.Laplacian,
    "precomputed": kernels.Precomputed,
    "constant": kernels.Constant,
    "hinge": losses.Hinge,
    "t_margin": losses.TMargin,
    "squared_hinge": losses.SquaredHinge,
    "exponential": losses.Exponential,
    "logistic": losses.Logistic,
    "squared": losses.Squared,
    "perceptron": losses.Perceptron,
    "l1": penalties.L1,
    "l2": penalties.L2,
    "elastic_net": penalties.ElasticNet,
    "subgradient": Subgradient,
}
_NAMES = {kind: name for name, kind in _OBJECTS.items()}
CALLABLE_KERNEL = (
    "A model with a callable kernel cannot be saved: prediction needs the function, and a model "
    'file holds no code. Fit with kernel="precomputed", or use pickle.'
)


class UnstorableError(InputError):
    """A value that only a pickle could hold."""


@dataclasses.dataclass(frozen=True)
class NotSaved:
    """Stands for a parameter that prediction does not need, and that a file cannot hold."""

    description: str


def encode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """The value as JSON. Its arrays are added to `arrays`."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, list):
        return [encode(entry, arrays) for entry in value]
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode(entry, arrays) for key, entry in value.items()}
        return {"$dict": encode([list(item) for item in value.items()], arrays)}
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        name = f"{len(arrays)}.npy"
        arrays[name] = value
        return {"$array": name}
    tag, content = _tagged(value)
    return {tag: encode(content, arrays)}


def _tagged(value: Any) -> tuple[str, Any]:
    if isinstance(value, tuple):
        return "$tuple", list(value)
    if isinstance(value, np.ndarray):
        return "$objects", value.tolist()
    if sparse.issparse(value):
        return "$csr", [value.data, value.indices, value.indptr, list(value.shape)]
    if isinstance(value, NotSaved):
        return "$not_saved", value.description
    if type(value) in _NAMES:
        return "$object", [_NAMES[type(value)], dataclasses.asdict(value)]
    if isinstance(value, kernels.UserKernel):
        raise UnstorableError(CALLABLE_KERNEL)
    raise UnstorableError(
        f"{value!r:.80} cannot be saved, since a file holds no code or pickle. Labels and column "
        "names must be numbers or text."
    )


def storable(parameter: Any) -> Any:
    """The parameter, or a note of it if a file cannot hold it."""
    if isinstance(parameter, numbers.Real) and not isinstance(parameter, numbers.Integral):
        return float(parameter)
    try:
        encode(parameter, {})
    except UnstorableError:
        return NotSaved(f"{parameter!r:.200}")
    return parameter


def decode(value: Any, arrays: Arrays) -> Any:
    """Rebuild the Python value that `encode` wrote. Its arrays are taken out of `arrays`.

    So a small file cannot become a large model by naming one array many times.
    """
    if isinstance(value, list):
        return [decode(entry, arrays) for entry in value]
    if not isinstance(value, dict):
        return value
    entries = {key: decode(entry, arrays) for key, entry in value.items()}
    match list(entries.items()) if len(entries) == 1 else None:
        case [("$float", text)]:
            return float(text)
        case [("$array", name)]:
            return arrays.pop(name)
        case [("$dict", items)]:
            return dict(items)
        case [("$tuple", items)]:
            return tuple(items)
        case [("$objects", items)]:
            return np.fromiter(items, object, len(items))
        case [("$csr", [data, indices, starts, shape])]:
            check_compressed(data, indices, starts, shape)
            return sparse.csr_array((data, indices, starts), tuple(shape))
        case [("$not_saved", description)]:
            return NotSaved(description)
        case [("$object", [name, fields])]:
            return _OBJECTS[name](**fields)
    return entries
