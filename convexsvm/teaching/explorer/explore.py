"""Opening the explorer: in a window, in a notebook, or in a browser."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from convexsvm.common import checks
from convexsvm.common.extras import require
from convexsvm.errors import InputError
from convexsvm.teaching.explorer.board import Board
from convexsvm.teaching.explorer.data import starting_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIZE = (10.4, 5.2)
"""In inches, at 100 pixels each. With a browser's bars, it fits a screen of 1366 × 768."""

_WITHOUT_A_WINDOW = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
_SHAPE: dict[str, Any] = {"figsize": SIZE, "dpi": 100, "layout": "none"}
_USUAL_PORT = 8988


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
    import convexsvm.plot  # noqa: F401  Its error says how to install matplotlib.

    if not checks.flag("browser", browser) and port is not None:
        raise InputError("A port is only for the browser. Ask for that too, or leave the port out.")
    if port is not None and checks.count("port", port) > 65535:
        raise InputError(f"port must be at most 65535, not {port}.")
    if browser and _in_a_notebook():
        raise InputError("A notebook shows the explorer itself. Leave out browser=True.")
    board = Board(starting_data(X, y, feature_names))
    if browser:
        _serve(board, port)
    elif _in_a_notebook():
        _embed(board)
    else:
        _open_window(board)


def _in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def _fill(figure: Figure, board: Board) -> None:
    from convexsvm.teaching.explorer.window import Window

    window = Window(figure, board)
    # Matplotlib holds methods weakly but functions strongly, so this keeps the window alive.
    figure.canvas.mpl_connect("close_event", lambda event: window)
    if figure.canvas.manager is not None:
        figure.canvas.manager.set_window_title("convexsvm explore")


def _embed(board: Board) -> None:
    """Use ipympl's canvas without pyplot, so that the notebook's other figures stay as they are."""
    import matplotlib
    from matplotlib.figure import Figure

    backend = matplotlib.get_backend()
    widgets = require("teach", "ipympl.backend_nbagg", "In a notebook the explorer")
    from IPython.display import display

    if matplotlib.get_backend() != backend:  # Importing ipympl switches it.
        matplotlib.use(backend)
    canvas = widgets.Canvas(Figure(**_SHAPE))
    _fill(canvas.figure, board)
    widgets.FigureManager(canvas, 0)
    canvas.header_visible = canvas.footer_visible = canvas.resizable = False
    display(canvas)


def _serve(board: Board, port: int | None) -> None:
    """The server has no password, so it listens on the loopback address whatever is configured."""
    import matplotlib
    from matplotlib import pyplot

    require("teach", "tornado", "The browser's explorer")
    pyplot.switch_backend("webagg")
    from convexsvm.teaching.explorer.server import LOOPBACK, LocalServer

    _fill(pyplot.figure(**_SHAPE), board)
    settings: dict[Any, Any] = {
        "webagg.address": LOOPBACK,
        "webagg.port": port or _USUAL_PORT,
        "webagg.port_retries": 1 if port else 50,
    }
    try:
        with matplotlib.rc_context(settings):
            LocalServer.initialize()  # type: ignore[no-untyped-call]
    except SystemExit:  # That is how matplotlib says it.
        raise InputError(f"Port {port or _USUAL_PORT} is in use. Choose another.") from None
    print(f"The explorer is at http://{LOOPBACK}:{LocalServer.port}")
    LocalServer.start()  # type: ignore[no-untyped-call]


def _open_window(board: Board) -> None:
    from matplotlib import pyplot

    try:
        backend = pyplot.get_backend().lower()
        if backend not in _WITHOUT_A_WINDOW and not backend.endswith("inline"):
            _fill(pyplot.figure(**_SHAPE), board)
            pyplot.show()
            return
        cause = f"matplotlib's backend is {backend!r}"
    except ImportError as error:
        cause = str(error)
    raise InputError(
        f"The explorer needs a window, but there is no display to open one on ({cause}). Use "
        "browser=True, or run it on a desktop with Tk or Qt installed and MPLBACKEND unset."
    )
