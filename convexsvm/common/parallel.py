"""Running many solves side by side, with a progress bar on request."""

import numbers
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar

from convexsvm.common.progress import counting
from convexsvm.errors import InputError
from convexsvm.numerics.threads import Team, parallel_map, thread_count, using_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


def worker_count(n_jobs: int | None) -> int:
    """How many tasks joblib would run at once, under the back end that is active."""
    import joblib

    whole = isinstance(n_jobs, numbers.Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and (not whole or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return int(joblib.effective_n_jobs(n_jobs))


def stays_in_process(n_jobs: int | None) -> bool:
    """Whether tasks can read what the caller has stored."""
    from joblib.parallel import get_active_backend

    backend = get_active_backend(prefer="threads")[0]
    return bool(getattr(backend, "supports_sharedmem", False)) or worker_count(n_jobs) == 1


def threads_for(n_jobs: int | None) -> AbstractContextManager[None]:
    """Keep the caller's own work to `n_jobs` threads too."""
    return using_threads(None if n_jobs is None else worker_count(n_jobs))


def _on_threads(count: int | None, function: Callable[[Item], Result], item: Item) -> Result:
    with using_threads(count):
        return function(item)


def run_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    n_jobs: int | None = None,
    progress: bool = False,
    description: str = "",
    each_done: Callable[[], object] = lambda: None,
    interpreted: bool = False,
) -> list[Result]:
    """Apply a function to each item, and return the results in order.

    With `n_jobs`, or inside `joblib.parallel_config`, joblib runs them: on threads, which share the
    rows and the kernel matrix, unless another back end is named. Otherwise the package's own do,
    unless the tasks are `interpreted`: mostly Python, for whose lock threads would only queue.
    """
    import joblib

    workers = worker_count(n_jobs)
    with counting(progress, description, len(items)) as count:

        def counted(result: Result) -> Result:
            count()
            each_done()
            return result

        if workers > 1 and len(items) > 1:
            results = joblib.Parallel(n_jobs, prefer="threads", return_as="generator")
            with Team() as team:
                if stays_in_process(n_jobs):
                    task = partial(team.run, _on_threads, 1, function)
                else:  # At Ctrl-C, joblib ends its processes.
                    task = partial(_on_threads, None, function)
                return [counted(result) for result in results(map(joblib.delayed(task), items))]
        with threads_for(n_jobs):
            # A few long tasks end sooner if each has all the threads in turn.
            serial = interpreted or len(items) < 2 * thread_count()
            return parallel_map(lambda item: counted(function(item)), items, serial=serial)
