"""Opening the explorer: in a window, in a notebook, or in a browser."""

import sys
from collections.abc import Sequence
from typing import Any

from convexsvm.common import checks
from convexsvm.common.extras import require
from convexsvm.errors import InputError
from convexsvm.teaching.explorer.board import Board


def explore(
    X: Any = None,
    y: Any = None,
    feature_names: Sequence[object] | None = None,
    *,
    browser: bool = False,
    port: int | None = None,
) -> None:
    """Move points and settings by hand, and watch the solution follow.

    In Jupyter the explorer appears under the cell, and the call returns at once. Elsewhere it opens
    a window, and returns when that is closed.

    Args:
        X: Shape (n, d). More than two features are replaced by two principal components, and many
            rows by a sample. The explorer says so. The default is a small example.
        y: Shape (n,): one label or two.
        feature_names: One for each column. The default is a DataFrame's own.
        browser: Serve it to a browser on this machine until Ctrl-C, and print its address.
        port: The server's port. The default is 8988, or a free one near it.

    Raises:
        InputError: The data are bad, there is no display, or a package is not installed.
    """
    require("plot", "matplotlib", "The explorer")
    from convexsvm.teaching.explorer import window

    ipython = sys.modules.get("IPython")
    in_a_notebook = hasattr(ipython and ipython.get_ipython(), "kernel")
    if not checks.flag("browser", browser) and port is not None:
        raise InputError("A port is only for the browser. Ask for that too, or leave the port out.")
    if port is not None and checks.count("port", port) > 65535:
        raise InputError(f"port must be at most 65535, not {port}.")
    if browser and in_a_notebook:
        raise InputError("A notebook shows the explorer itself. Leave out browser=True.")
    board = Board(X, y, feature_names)
    board.outcome()  # The first solve loads the engines, which would leave a window blank.
    if browser:
        require("teach", "tornado", "The browser's explorer")
        from convexsvm.teaching.explorer.server import serve

        serve(board, port)
    elif in_a_notebook:
        window.embed(board)
    else:
        window.show(board)
