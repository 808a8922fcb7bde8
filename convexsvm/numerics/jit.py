"""How the package compiles its loops.

numba's disk cache notices changes only in a function's own file, so a compiled function that
calls into other files names them with `calling`.
"""

import inspect
import zlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, fastmath: set[str] | bool) -> Function:
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": fastmath,
        "no_cfunc_wrapper": True,
    }
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(Function, numba.njit(**options)(function))


def compiled(function: Function) -> Function:
    """Compile with every operation rounded as written."""
    return _compile(function, False)


def fused(function: Function) -> Function:
    """Compile with multiply-adds fused, but in the order written."""
    return _compile(function, {"contract"})


def vectorised(function: Function) -> Function:
    """Compile with sums free to be reordered, which lets them use vector instructions."""
    return _compile(function, {"contract", "reassoc", "nsz"})


def calling(*modules: ModuleType) -> Callable[[Function], Function]:
    """Put this below a compiling decorator. A change to any of the modules renews the cache."""

    def rename(function: Function) -> Function:
        sources = "".join(inspect.getsource(module) for module in modules)
        function.__qualname__ += f"_{zlib.crc32(sources.encode()):x}"
        return function

    return rename


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function by the LLVM instructions that it stands for."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))
