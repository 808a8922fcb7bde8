"""Running many solves through joblib, with a progress bar on request."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from convexsvm.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def worker_count(n_jobs: int | None) -> int:
    """How many tasks joblib would run at once, under the back end that is active."""
    import joblib

    whole = isinstance(n_jobs, numbers.Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and (not whole or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return int(joblib.effective_n_jobs(n_jobs))


def run_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    n_jobs: int | None = None,
    progress: bool = False,
    description: str = "",
) -> list[Result]:
    """Apply a function to each item, and return the results in order.

    Workers are threads, which share the rows and the kernel matrix, unless
    `joblib.parallel_config` names another back end.
    """
    import joblib
    from tqdm import tqdm

    results: Iterable[Result] = map(function, items)
    if worker_count(n_jobs) > 1:
        workers = joblib.Parallel(n_jobs, prefer="threads", return_as="generator")
        results = workers(joblib.delayed(function)(item) for item in items)
    return list(tqdm(results, description, len(items)) if progress else results)
