"""Growth, memory and start-up. Each figure comes from a new process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import suites
from timing import median_time

_SMALL_PROBLEM = """
import numpy as np
X = np.random.default_rng(0).normal(size=(100, 10))
y = X[:, 0] + X[:, 1] ** 2 > 1
"""
_FITS = {
    "convexsvm": "import convexsvm as cs; cs.solve(cs.SoftSVM(X, y, C=1, kernel={ours}))",
    "SVC": "from sklearn.svm import SVC; SVC({theirs}).fit(X, y)",
}
_KERNELS = {
    "linear": {"ours": "cs.Linear()", "theirs": "kernel='linear'"},
    "RBF": {"ours": "cs.RBF(0.1)", "theirs": "gamma=0.1"},
}


def _seconds_to_run(code: str, **environment: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)
    return time.perf_counter() - began


def latency(quick: bool) -> list[dict[str, Any]]:
    """Seconds for 100 points: in a warm process, in a new one, and with nothing yet compiled."""
    rows = []
    for kernel, arguments in _KERNELS.items():
        for solver, template in _FITS.items():
            fit, names = template.format(**arguments), dict[str, Any]()
            exec(_SMALL_PROBLEM + fit, names)
            code = compile(fit, "fit", "exec")
            warm = [median_time(lambda c=code, n=names: exec(c, n))[0] for _ in range(9)]
            new = [_seconds_to_run(_SMALL_PROBLEM + fit) for _ in range(1 if quick else 7)]
            row = {"kernel": kernel, "solver": solver, "warm": statistics.median(warm)}
            row["new process"] = statistics.median(new)
            if solver == "convexsvm" and not quick:
                with tempfile.TemporaryDirectory() as empty:
                    row["first run"] = _seconds_to_run(_SMALL_PROBLEM + fit, NUMBA_CACHE_DIR=empty)
            rows.append(row)
    return rows


def growth(quick: bool) -> list[dict[str, Any]]:
    """Time and added memory on generated rows."""
    shrink = 50 if quick else 1
    rows = []
    for kernel, n, d in [("linear", 10**5, 50), ("linear", 10**6, 50), ("RBF", 200_000, 20)]:
        # Both linear sizes are cut from one sample, so that they differ in n alone.
        X, y = suites.generated((10**6 if kernel == "linear" else n) // shrink, d)
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "X"), X[: n // shrink])
            np.save(Path(folder, "y"), y[: n // shrink])
            command = [sys.executable, __file__, folder, kernel]
            output = subprocess.run(command, check=True, capture_output=True).stdout
        rows.append({"kernel": kernel, "rows": n // shrink, "features": d} | json.loads(output))
    return rows


def megabytes(field: str) -> float:
    status = Path("/proc/self/status")
    if not status.exists():  # Only Linux reports it this way.
        return float("nan")
    (line,) = (line for line in status.read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def _solve_saved(folder: str, kernel_name: str) -> dict[str, Any]:
    import convexsvm as cs

    X, y = np.load(Path(folder, "X.npy")), np.load(Path(folder, "y.npy"))
    kernel = cs.Linear() if kernel_name == "linear" else cs.RBF(1 / X.shape[1])

    def status(rows: int) -> str:
        return cs.solve(cs.SoftSVM(X[:rows], y[:rows], C=1, kernel=kernel)).status

    status(5000)
    before = megabytes("VmRSS")
    seconds, outcome = median_time(lambda: status(len(y)))
    memory = {"X MB": X.nbytes / 1e6, "added MB": megabytes("VmHWM") - before}
    return {"status": outcome, "seconds": seconds} | memory


if __name__ == "__main__":
    print(json.dumps(_solve_saved(*sys.argv[1:])))
