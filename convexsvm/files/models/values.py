"""Python values as JSON and arrays. What JSON lacks is an object with a single "$" key."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexsvm.engines.subgradient import Subgradient
from convexsvm.errors import InputError
from convexsvm.files.models.archive import Arrays
from convexsvm.files.sparse_indices import check_compressed
from convexsvm.kernels import functions as kernels
from convexsvm.problem import losses, penalties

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
    if value is None or isinstance(value, bool | int | str):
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
    match list(entries.items()):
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
