"""The solve on Dask, on a cluster of two processes. Each figure comes from a new process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scale import megabytes
from timing import median_time

FEATURES, BLOCK_ROWS, WORKER_LIMIT = 50, 125_000, "2GB"


def on_dask(quick: bool) -> list[dict[str, Any]]:
    rows = []
    for source, blocks in [("memory", 2 if quick else 8), ("disk", 4 if quick else 160)]:
        command = [sys.executable, __file__, source, str(blocks)]
        rows += json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return rows


def _generated(block: int) -> tuple[Any, Any]:
    """Four Gaussian clusters that overlap, two for each class."""
    centres = np.random.default_rng(0).normal(scale=0.25, size=(4, FEATURES))
    generator = np.random.default_rng(1 + block)
    clusters = generator.integers(4, size=BLOCK_ROWS)
    return generator.normal(size=(BLOCK_ROWS, FEATURES)) + centres[clusters], clusters % 2


def _forget(file: Any) -> None:
    """Keep the file out of the system's cache, so that every pass reads the disk."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _write(folder: str, block: int) -> None:
    for name, values in zip("Xy", _generated(block), strict=True):
        with Path(folder, f"{name}{block}.npy").open("wb") as file:
            np.save(file, values)
            file.flush()
            os.fsync(file.fileno())
            _forget(file)


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        values = np.load(file)
        _forget(file)
    return values


def _stored(folder: str, name: str, blocks: int, example: Any) -> Any:
    import dask
    import dask.array as da

    parts = [dask.delayed(_read)(Path(folder, f"{name}{block}.npy")) for block in range(blocks)]
    return da.concatenate([da.from_delayed(part, example.shape, example.dtype) for part in parts])


def _measure(source: str, blocks: int) -> list[dict[str, Any]]:
    import dask
    from distributed import Client, LocalCluster, wait

    import convexsvm as cs

    def solved(X: Any, y: Any, loss: str) -> Any:
        return cs.solve(cs.SoftSVM(X, y, C=1, loss=loss))

    options = {"threads_per_worker": 1, "memory_limit": WORKER_LIMIT, "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        client.gather(client.map(_write, [folder] * blocks, range(blocks)))
        X, y = (
            _stored(folder, name, blocks, like)
            for name, like in zip("Xy", _generated(0), strict=True)
        )
        if source == "memory":
            X, y = dask.persist(X, y)
            wait([X, y])
        losses = ["hinge", "squared_hinge", "logistic"][: 3 if source == "memory" else 1]
        rows = []
        for loss in losses:
            solved(X[: 2 * BLOCK_ROWS : 8], y[: 2 * BLOCK_ROWS : 8], loss)
            seconds, solution = median_time(lambda loss=loss: solved(X, y, loss))
            rows.append(
                {"rows": len(y), "in": source, "loss": loss, "status": solution.status}
                | {
                    "seconds": seconds,
                    "rounds": solution.raw.rounds,
                    "passes": 1 + solution.raw.rounds,
                }
                | {"worker's peak MB": max(client.run(megabytes, "VmHWM").values())}
                | {"client's peak MB": megabytes("VmHWM")}
            )
        if source == "disk":
            began = time.perf_counter()
            X.sum().compute()
            rows[0]["one plain pass"] = time.perf_counter() - began
            return rows
        X, y = dask.compute(X, y)
    for row in rows:
        seconds = median_time(lambda row=row: solved(X, y, row["loss"]))[0]
        row |= {"in-memory solve": seconds, "ratio": row["seconds"] / seconds}
    return rows


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], int(sys.argv[2]))))
