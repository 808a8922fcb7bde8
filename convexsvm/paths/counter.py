"""A path's progress bar, which counts solutions or breakpoints."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Counter:
    """Calling it counts one. A copy that is sent to another process counts nothing."""

    def __init__(self, bar: Any = None) -> None:
        self._bar = bar

    def __call__(self, C: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"C = {C:.3g}", refresh=False)
            self._bar.update()

    def catch_up(self, count: int) -> None:
        """Add what other processes have done."""
        if self._bar is not None:
            self._bar.update(count - self._bar.n)

    def __reduce__(self) -> tuple[Any, ...]:
        return Counter, ()


@contextmanager
def counting(show: bool, unit: str, total: int | None) -> Iterator[Counter]:
    if not show:
        yield Counter()
        return
    from tqdm import tqdm

    with tqdm(desc="path", total=total, unit=f" {unit}") as bar:
        yield Counter(bar)
