"""Dask collections as lists of row blocks, and results made from those. Dask is imported on use."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.numerics.threads import using_threads
from convexsvm.problem import checks

Delayed = Any
Total = TypeVar("Total")
_FAN_IN = 8
ONE_TABLE = (
    "If the data come from a shuffle, a merge or random numbers, persist the whole table once or "
    "write it to disk, and take X and y from that."
)


def _is_frame(values: Any) -> bool:
    return hasattr(type(values), "map_partitions")


def _refuse_other_kinds(values: Any, name: str) -> None:
    if not _is_frame(values) and not hasattr(type(values), "chunks"):
        raise InputError(
            f"{name} must be a Dask array or DataFrame, not a {type(values).__name__}."
        )
    if values.ndim not in (1, 2):
        raise InputError(f"{name} must have one row per sample, but its shape is {values.shape}.")


def _blocks_of(values: Any, name: str) -> tuple[list[Delayed], tuple[float, ...]]:
    """The row blocks, and their lengths, which are NaN where Dask does not know them."""
    _refuse_other_kinds(values, name)
    if _is_frame(values):
        # Optimising may merge partitions, and differently for X and y.
        return values.to_delayed(optimize_graph=False), (math.nan,) * values.npartitions
    whole_rows = values.rechunk({1: -1}) if values.ndim == 2 else values
    return whole_rows.to_delayed().ravel().tolist(), whole_rows.chunks[0]


def _measured(blocks: list[Delayed], lengths: tuple[float, ...]) -> tuple[float, ...]:
    import dask

    unknown = math.isnan(sum(lengths))
    return tuple(
        dask.compute(*tasks(_length, [[block] for block in blocks])) if unknown else lengths
    )


def width(X: Any) -> int:
    """The number of columns of a Dask collection."""
    _refuse_other_kinds(X, "X")
    columns = math.prod(X.shape[1:])
    if math.isnan(columns):
        raise InputError("Dask does not know how many columns X has. Call X.compute_chunk_sizes().")
    return int(columns)


def aligned(X: Any, y: Any, sample_weight: Any) -> list[tuple[Delayed, Delayed, Delayed]]:
    """Each block of X, with the labels and weights of the same rows, by position."""
    blocks, lengths = _blocks_of(X, "X")
    columns = [blocks]
    for name, values in (("y", y), ("sample_weight", sample_weight)):
        if values is None and name != "y":
            columns.append([None] * len(blocks))
        elif not checks.is_lazy(values):
            lengths = _measured(blocks, lengths)
            check = checks.label_array if name == "y" else checks.nonnegative_weights
            columns.append(_sent(check(values, int(sum(lengths))), lengths))
        else:
            own, own_lengths = _blocks_of(values, name)
            # Where neither's lengths are known, partitions go together, as they do in Dask.
            if not np.array_equal(own_lengths, lengths, equal_nan=True):
                lengths = _measured(blocks, lengths)
                own = _split_again(own, _measured(own, own_lengths), lengths, name)
            columns.append(own)
    return list(zip(*columns, strict=True))


def _sent(values: NDArray[Any], lengths: Sequence[float]) -> list[Delayed]:
    """The array in blocks, which go to the workers once and not in every round."""
    import dask

    parts = np.split(values, np.cumsum(lengths, dtype=int)[:-1])
    return list(dask.persist(*tasks(np.array, [[part] for part in parts])))


def _split_again(
    blocks: list[Delayed], lengths: Sequence[float], wanted: Sequence[float], name: str
) -> list[Delayed]:
    if sum(lengths) != sum(wanted):
        counts = f"X has {sum(wanted)} rows, but {name} has {sum(lengths)}"
        raise InputError(f"The lengths differ: {counts}.")
    starts = np.cumsum([0, *lengths], dtype=int)
    edges = np.cumsum([0, *wanted], dtype=int)
    arguments = []
    for start, stop in itertools.pairwise(edges):
        first = min(int(starts.searchsorted(start, "right")), len(blocks)) - 1
        last = max(int(starts.searchsorted(stop)), first + 1)
        arguments.append((int(start - starts[first]), int(stop - start), *blocks[first:last]))
    return tasks(_cut, arguments)


def _cut(start: int, length: int, *blocks: Any) -> Any:
    """Some rows of consecutive blocks. pandas' index and NumPy's mask are kept for the checks."""
    if hasattr(blocks[0], "iloc"):
        import pandas as pd

        return pd.concat([part for part in blocks if len(part)] or blocks[:1]).iloc[
            start : start + length
        ]
    join = np.ma.concatenate if any(map(np.ma.is_masked, blocks)) else np.concatenate
    return join(blocks)[start : start + length]


def refuse_other_order(X: Any, *columns: Any) -> None:
    """Refuse X and y whose rows are in different orders, as Dask may leave them after a shuffle."""
    for values in columns:
        if hasattr(X, "iloc") and hasattr(values, "iloc") and not X.index.equals(values.index):
            same_rows = X.index.sort_values().equals(values.index.sort_values())
            if same_rows:
                raise InputError(
                    f"X and its labels or weights are in different orders. {ONE_TABLE}"
                )


def _length(block: Any) -> int:
    return int(block.shape[0])


def _on_one_thread(work: Callable[..., Any], *arguments: Any) -> Any:
    with using_threads(1):  # Dask has a task for each of its threads.
        return work(*arguments)


def tasks(work: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> list[Delayed]:
    """Make one delayed call of `work`, on one thread, for each set of arguments."""
    import dask

    task = dask.delayed(partial(_on_one_thread, work), name=None, pure=False, traverse=False)
    return [task(*each) for each in arguments]


def _combined(add: Callable[[Iterable[Total]], Total], *parts: Total) -> Total:
    return add(parts)


def total(parts: list[Delayed], add: Callable[[Iterable[Total]], Total]) -> Total:
    """Add up in a fixed tree on the workers, so that only one result reaches the client."""
    while len(parts) > 1:
        batches = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
        parts = tasks(partial(_combined, add), batches)
    result: Total = parts[0].compute()
    return result


def joined(parts: list[Delayed], lengths: Sequence[float], example: Any) -> Any:
    """One lazy array from its blocks. `example` is like them in type and width."""
    import dask.array as da

    shape = example.shape[1:]
    meta = example[:0]
    pairs = zip(parts, lengths, strict=True)
    return da.concatenate(
        [da.from_delayed(part, (rows, *shape), meta=meta) for part, rows in pairs]
    )


def lazily(method: Callable[[Any], NDArray[Any]], X: Any) -> Any:
    """A prediction on each block. It is tried on one row now, so that a wrong X is refused now."""
    blocks, lengths = _blocks_of(X, "X")
    row: Any = np.zeros((1, width(X)))
    if names := checks.column_names(X):
        import pandas as pd

        row = pd.DataFrame(row, columns=list(names))
    example = method(row)
    work = partial(_unless_empty, method, example)
    return joined(
        tasks(work, [(block, place) for place, block in enumerate(blocks)]), lengths, example
    )


def _unless_empty(method: Callable[[Any], Any], example: Any, block: Any, place: int) -> Any:
    try:
        return method(block) if block.shape[0] else example[:0]
    except ValueError as error:
        raise InputError(in_block(place, error)) from None


def in_block(place: int, error: Exception) -> str:
    """Write an error's message with the number of the block in which it arose."""
    return f"In block {place}, counting from 0: {error}"


def take(values: NDArray[Any], positions: Any) -> Any:
    """values[positions], which is lazy if the positions are."""
    if checks.is_lazy(positions):
        return positions.map_blocks(values.take, meta=values[:0])
    return values[positions]
