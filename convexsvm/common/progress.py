"""Progress bars, which count digits, tasks or seconds. They all go to standard error."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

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
