"""Progress bars, which all go to standard error, and running many solves side by side."""

import math
import numbers
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from convexsvm.errors import InputError
from convexsvm.numerics.threads import Team, parallel_map, thread_count, using_threads

# Tuning:
_SECONDS_PER_TICK = 0.5  # How often the stopwatch is redrawn.


def on_terminal() -> bool:
    """Whether standard error is a terminal, where a bar can be redrawn in place."""
    return sys.stderr is not None and sys.stderr.isatty()


def _bar(show: bool, **options: Any) -> AbstractContextManager[Any]:
    """A context that yields a tqdm bar, or None if no bar is to be shown."""
    if not show:
        return nullcontext()
    from tqdm import tqdm

    bar: AbstractContextManager[Any] = tqdm(**options)
    return bar


@contextmanager
def gap_reporter(show: bool, tol: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the current relative gap, and shows its digits out of tol's."""
    if not show:
        yield lambda gap: None
        return
    layout = "{percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with _bar(show, total=-math.log10(tol), bar_format=layout, miniters=0) as bar:

        def report(gap: float) -> None:
            bar.set_postfix_str(f"gap {gap:.1e}, target {tol:.0e}", refresh=False)
            bar.n = -math.log10(max(gap, tol)) if gap < 1 else 0.0
            bar.update(0)

        yield report


class Counter:
    """Counts finished tasks on a bar. A copy that is sent to another process counts nothing."""

    def __init__(self, bar: Any = None, parts: int = 1) -> None:
        self._bar, self._parts, self._spare = bar, parts, 0

    def __call__(self, C: float | None = None) -> None:
        """Count one task. A path also shows the C that it has reached."""
        if self._bar is not None and C is not None:
            self._bar.set_postfix_str(f"C = {C:.3g}", refresh=False)
        self.add(1)

    def add(self, count: int) -> None:
        """Count so many tasks. One that is tried twice cannot take the bar past its end."""
        if self._bar is not None:
            with self._bar.get_lock():
                whole, self._spare = divmod(self._spare + count, self._parts)
                self._bar.update(min(whole, (self._bar.total or math.inf) - self._bar.n))

    def in_parts(self, parts: int) -> "Counter":
        """A counter on the same bar, of which so many tasks make one of this one's."""
        return Counter(self._bar, parts * self._parts)

    def catch_up(self, count: int) -> None:
        """Raise the count to this total, which includes the tasks of other processes."""
        if self._bar is not None:
            self._bar.update(count - self._bar.n)

    def __reduce__(self) -> tuple[Any, ...]:
        return Counter, ()


SILENT = Counter()


@contextmanager
def counting(
    show: bool, description: str, total: int | None, unit: str = "it"
) -> Iterator[Counter]:
    """Yield a `Counter` to call as each task ends. `total` is None if it is not known."""
    with _bar(show, desc=description, total=total, unit=unit) as bar:
        yield Counter(bar)


@contextmanager
def stopwatch(activity: str) -> Iterator[None]:
    """On a terminal, show the time that passes in a call that reports no progress of its own."""
    if not on_terminal():
        yield
        return
    done = threading.Event()
    with _bar(True, desc=activity, bar_format="{desc}: {elapsed}", leave=False) as bar:

        def tick() -> None:
            while not done.wait(_SECONDS_PER_TICK):
                bar.refresh()

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()


# Tasks side by side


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
