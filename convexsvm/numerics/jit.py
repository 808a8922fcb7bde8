"""How the package compiles its loops.

numba's disk cache notices changes only in a function's own file. So loops that call each other
live in one file, unless the one that is called is in `SHARED_FILES`.
"""

import pkgutil
import sys
import zlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

SHARED_FILES = (
    "numerics/compensated.py",
    "numerics/exponential.py",
    "numerics/cholesky.py",
    "problem/terms.py",
    "kernels/sources.py",
    "certificate/rounding.py",
    "certificate/sums.py",
    "certificate/members.py",
    "engines/smo/steps.py",
    "engines/smo/free_rows.py",
)
"""Compiled code anywhere may call into these, because a change to one renews the whole cache."""

_SHARED_CHECKSUM = zlib.crc32(
    b"".join(pkgutil.get_data("convexsvm", name) or b"" for name in SHARED_FILES)
)


class _Notice(event.Listener):  # type: ignore[misc]
    """Tells someone at a terminal, once, why the run is slow. Loading from the cache is silent."""

    given = False

    def on_start(self, compiling: Any) -> None:
        ours = str(compiling.data["dispatcher"].py_func.__module__).startswith("convexsvm.")
        if ours and not self.given and sys.stderr is not None and sys.stderr.isatty():
            self.given = True
            print("convexsvm is compiling its loops, so this first run is slow.", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        """There is nothing to add, but a listener must have this method."""


event.register("numba:compile", _Notice())


def _compile(function: Function, fastmath: set[str] | bool) -> Function:
    function.__qualname__ += f"_{_SHARED_CHECKSUM:x}"  # numba names the cache's files after this.
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    # A callee that is not inlined has two copies, its own and its caller's, whose sums may be in
    # different orders. Which one runs depends on what came from the cache, and so would a result.
    options["forceinline"] = True
    try:
        return cast(Function, numba.njit(cache=True, fastmath=fastmath, **options)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(Function, numba.njit(fastmath=fastmath, **options)(function))


def compiled(function: Function) -> Function:
    """Compile with every operation rounded as written."""
    return _compile(function, False)


def fused(function: Function) -> Function:
    """Compile with multiply-adds fused, but in the order written."""
    return _compile(function, {"contract"})


def vectorised(function: Function) -> Function:
    """Compile with sums free to be reordered, which lets them use vector instructions."""
    return _compile(function, {"contract", "reassoc", "nsz"})


def inlined(function: Function) -> Function:
    """Compile as a part of the caller. Otherwise each caller above optimises the code again."""
    return cast(Function, numba.njit(inline="always")(function))


def for_both(function: Function) -> Function:
    """Leave the function as it is for Python, and let compiled code call it too."""
    options = {"error_model": "numpy", "fastmath": False}
    return cast(Function, numba.extending.register_jitable(**options)(function))


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function by the LLVM instructions that it stands for."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))
