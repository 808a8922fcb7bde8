"""The libraries that only an extra installs."""

import importlib
from typing import Any

from convexsvm.errors import InputError


class MissingExtraError(InputError, ImportError):
    """A library is missing, and the message says how to install it."""


def require(extra: str, module: str, purpose: str) -> Any:
    """Import a module that the extra installs. `purpose` is what needs it, such as "Drawing"."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise MissingExtraError(
            f"{purpose} needs {package}. Run: pip install {package}, or in your clone of "
            f'convexsvm: pip install ".[{extra}]"'
        ) from None
