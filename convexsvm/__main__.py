"""The process that runs a command. Most of a small command's time goes on imports."""

import gc
import importlib
import sys
from types import ModuleType
from typing import Any

from convexsvm.cli.main import main

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Imports make several times as many, and free few.


class _Postponed(ModuleType):
    """Stands for a module, and imports it when something in it is first used."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def start() -> int:
    """`main`, with settings that only the owner of a process may make."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # This is two thirds of the time that scikit-learn takes to import, and a fit never uses it.
    sys.modules.setdefault("scipy.stats", _Postponed("scipy.stats"))
    try:
        return main()
    finally:
        gc.freeze()  # Python would search every object for cycles as it exits.


if __name__ == "__main__":
    raise SystemExit(start())
