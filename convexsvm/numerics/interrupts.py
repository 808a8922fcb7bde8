"""Passing Ctrl-C on to the package's other threads.

Python raises KeyboardInterrupt in the main thread only. So the threads that work on one call form a
`Team` with one flag, and every long loop calls `stop_if_interrupted`. Most do so through
`Run.out_of_time` or `parallel_map`.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar, copy_context
from typing import Any, NoReturn, TypeVar

Result = TypeVar("Result")

# Tuning: seconds.
_POLL = 0.02  # Between a waiting thread's looks at the flag.
_PATIENCE = 0.5  # A thread that is still inside a library's call by then is left to end by itself.

_flag: ContextVar[threading.Event | None] = ContextVar("interrupted", default=None)


def interrupted() -> bool:
    """Whether another thread of this one's team has got Ctrl-C."""
    flag = _flag.get()
    return flag is not None and flag.is_set()


def stop_if_interrupted() -> None:
    """Raise KeyboardInterrupt in this thread too."""
    if interrupted():
        raise KeyboardInterrupt


def interrupt() -> NoReturn:
    """Pass on a Ctrl-C that a library has caught."""
    if flag := _flag.get():
        flag.set()
    raise KeyboardInterrupt


def unwrapped(error: BaseException) -> BaseException:
    """The KeyboardInterrupt, or other demand to exit, behind a SystemError. Otherwise the error.

    numba runs Python code to return an array. If a signal's handler raises there, and the array is
    part of a tuple, numba does not notice, and Python reports that as a SystemError.
    """
    cause: BaseException | None = error
    while isinstance(cause, SystemError):
        cause = cause.__cause__
    return error if cause is None or isinstance(cause, Exception) else cause


class Team:
    """A block whose work threads share through `run`. Ctrl-C in one of them stops them all.

    A team that is formed inside another's work shares its flag.
    """

    def __enter__(self) -> Team:
        self._flag = _flag.get() or threading.Event()
        self._working: set[int] = set()
        # Only a copy gets the flag, so no Ctrl-C can leave it behind to stop the next call.
        self._context = copy_context()  # It also holds which floating-point errors NumPy reports.
        self._context.run(_flag.set, self._flag)
        return self

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Call `work` as a member of the team, from any thread."""
        try:
            self._working.add(threading.get_ident())
            if self._flag.is_set():
                raise KeyboardInterrupt
            return self._context.copy().run(work, *arguments)
        except KeyboardInterrupt:
            self._flag.set()
            raise
        finally:
            self._working.discard(threading.get_ident())

    def result(self, future: Future[Result]) -> Result:
        """Wait for a member's result. Work that Ctrl-C may have cut short has none."""
        # In spells, since Ctrl-C ends no wait on Windows or outside the main thread.
        while not (future.done() or self._flag.is_set()):
            wait([future], _POLL)
        if self._flag.is_set():
            raise KeyboardInterrupt
        return future.result()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not isinstance(unwrapped(error), Exception):
            self._flag.set()
            deadline = time.monotonic() + _PATIENCE
            while self._working and time.monotonic() < deadline:
                time.sleep(_POLL)


def in_background(call: Callable[[], Result]) -> Result:
    """Make a library's long call on a new thread, which leaves this one free to get Ctrl-C."""
    future: Future[Result] = Future()

    def make_call() -> None:
        try:
            future.set_result(team.run(call))
        except BaseException as error:
            future.set_exception(error)

    with Team() as team:
        threading.Thread(target=make_call, name="convexsvm_call", daemon=True).start()
        return team.result(future)


def linprog(*arguments: Any, **options: Any) -> Any:
    """SciPy's `linprog`, which would otherwise hold Ctrl-C back until it ends."""
    from scipy import optimize

    return in_background(lambda: optimize.linprog(*arguments, **options))
