"""One thread pool for the package, with BLAS held at one thread while it works.

NumPy and SciPy each bring a BLAS whose idle threads spin, and the two slow each other down. The
package splits its own work instead, into pieces that do not depend on the number of threads, so
results do not depend on it either. The last solve to end restores BLAS's setting. With MKL, or
OpenBLAS on OpenMP, a user's thread whose solve ends during another's keeps the limit. Apple's
Accelerate cannot be limited, and there the default number of threads is VECLIB_MAXIMUM_THREADS.

Python raises KeyboardInterrupt in the main thread only. So the threads that work on one call form a
`Team` with one flag, and every long loop calls `stop_if_interrupted`. Most do so through
`Run.out_of_time` or `parallel_map`.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import repeat
from typing import Any, NoReturn, TypeVar

import scipy.linalg  # noqa: F401  SciPy's BLAS must be loaded before it can be found.
from threadpoolctl import OpenBLASController, ThreadpoolController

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


Piece = TypeVar("Piece")

_thread_count: ContextVar[int | None] = ContextVar("thread_count", default=None)


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _limit_blas(counts: Iterable[int]) -> None:
    """Set each library's number of threads.

    `ThreadpoolController.limit` takes twice as long, and forgets the old ones if it is interrupted.
    """
    for library, count in zip(_libraries(), counts, strict=False):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()  # Or it would ignore every other thread.


class _Process:
    """What concurrent solves share: the pool, and the limit on BLAS.

    Attributes:
        users: The threads that need the limit. The last to leave lifts it.
        original: How many threads each library had before. Empty while there is no limit.
    """

    def __init__(self) -> None:
        self.users: set[int] = set()
        self.original: list[int] = []
        self._lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), "convexsvm")

    def enter(self, thread: int) -> None:
        with self._lock:
            self.users.add(thread)
            self.original = self.original or [library.num_threads for library in _libraries()]
            _limit_blas(repeat(1))  # Each user does, since some libraries limit each thread apart.

    def leave(self, thread: int) -> None:
        with self._lock:
            self.users.discard(thread)
            if not self.users:
                _limit_blas(self.original)
                self.original = []

    def after_fork(self) -> None:
        """A child has none of its parent's other threads, and none of their solves."""
        self._lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), "convexsvm")
        for thread in self.users - {threading.get_ident()}:
            self.leave(thread)


def _joblibs_limit() -> int:
    """threadpoolctl cannot see Apple's Accelerate, whose limit joblib sets in this variable."""
    limit = os.environ.get("VECLIB_MAXIMUM_THREADS", "")
    return (int(limit) if limit.isdecimal() else 0) or os.cpu_count() or 1


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.after_fork)


@contextmanager
def using_threads(count: int | None = None) -> Iterator[None]:
    """Let `parallel_map` use `count` threads, and let Ctrl-C out as a KeyboardInterrupt.

    The default is what BLAS was allowed, which respects the limits that joblib sets in workers.
    """
    thread, before = threading.get_ident(), _thread_count.get()
    outermost = before is None or thread not in _process.users
    try:  # Ctrl-C can come after any line, so the setting up is inside too.
        if outermost:
            _process.enter(thread)
        _thread_count.set(count or before or max(_process.original, default=0) or _joblibs_limit())
        yield
    except SystemError as error:
        cause = unwrapped(error)
        if cause is error:
            raise
        raise cause from None
    finally:
        # Ctrl-C can put this off until garbage is collected, when the outer blocks have ended.
        if outermost or thread in _process.users:
            _thread_count.set(before)
        if outermost:
            _process.leave(thread)


def thread_count() -> int:
    return _thread_count.get() or 1


def even_parts(length: int, most: int) -> list[slice]:
    """Equal parts of at most this size, whose number is even, to keep two threads equally busy."""
    step = math.ceil(length / (2 * math.ceil(length / (2 * most))))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def parallel_map(
    work: Callable[[Piece], Result], pieces: Iterable[Piece], *, serial: bool = False
) -> list[Result]:
    """Apply `work` to each piece, in order. The caller works too."""

    def checked(piece: Piece) -> Result:
        stop_if_interrupted()
        return work(piece)

    if serial or thread_count() == 1:
        return [checked(piece) for piece in pieces]
    waiting = list(enumerate(pieces))[::-1]
    if len(waiting) < 2:
        return [checked(piece) for _, piece in waiting]
    results: list[Any] = [None] * len(waiting)

    def drain() -> None:
        with using_threads(1):  # The threads are all taken now.
            while True:
                try:
                    position, piece = waiting.pop()
                except IndexError:
                    return
                results[position] = checked(piece)

    def dismiss_helpers() -> None:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                team.result(helper)

    with Team() as team:
        helper_count = min(thread_count(), len(waiting)) - 1
        helpers = [_process.pool.submit(team.run, drain) for _ in range(helper_count)]
        try:
            team.run(drain)
        except Exception:  # At Ctrl-C it is the team that stops them.
            dismiss_helpers()
            raise
        dismiss_helpers()
    return results
