"""Matplotlib's web server, with a figure for each page, and only for this machine's own names.

Any web page can point its own host name at 127.0.0.1, and the browser then lets it read what is
served there. Its requests still carry that name, which is how they are told apart.
"""

from __future__ import annotations

from typing import Any

from matplotlib import pyplot
from matplotlib.backends.backend_webagg import WebAggApplication
from tornado.web import ErrorHandler, RequestHandler

from convexsvm.errors import InputError
from convexsvm.teaching.explorer import Board
from convexsvm.teaching.explorer_window import open_window

_LOOPBACK, _USUAL_PORT = "127.0.0.1", 8988
_PAGE = """<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><title>convexsvm explore</title>
<link rel="stylesheet" href="_static/css/mpl.css"><script src="js/mpl.js"></script>
<body style="font-family: sans-serif"><script>
const number = 1 + Math.floor(1e9 * Math.random());
const socket = new WebSocket(`ws://${location.host}/${number}/ws`);
const download = (figure, format) => Object.assign(document.createElement("a"),
    {href: `${number}/download.${format}`, download: `svm.${format}`}).click();
// The canvas must keep the pixels that the server draws for, even if the page is zoomed later.
delete ResizeObserverEntry.prototype.devicePixelContentBoxSize;
mpl.extensions = ["png", "svg", "pdf", "eps"];
const figure = new mpl.figure(number, socket, download, document.body);
// A drag goes on outside the canvas, and its release is heard there.
figure.canvas_div.onpointerdown = event => event.target.setPointerCapture(event.pointerId);
// A frame holds only its differences from the last, so that one must have loaded first.
figure.handle_draw = () =>
    figure.imageObj.complete ? figure.send_draw_message() : setTimeout(figure.handle_draw, 5);
socket.onclose = () => document.body.textContent =
    "The explorer has stopped. Start it again, and then reload this page.";
</script></body></html>"""


def serve(board: Board, port: int | None) -> None:
    """The server has no password, so it listens on the loopback address whatever is configured."""
    pyplot.switch_backend("webagg")
    _LocalServer.board = board
    ports: Any = {"webagg.port": port or _USUAL_PORT, "webagg.port_retries": 1 if port else 50}
    try:
        with pyplot.rc_context(ports):
            _LocalServer.initialize(address=_LOOPBACK)  # type: ignore[no-untyped-call]
    except SystemExit:  # That is how matplotlib says it.
        raise InputError(f"Port {port or _USUAL_PORT} is in use. Choose another.") from None
    print(f"The explorer is at http://{_LOOPBACK}:{_LocalServer.port}")
    _LocalServer.start()  # type: ignore[no-untyped-call]


class _LocalServer(WebAggApplication):
    """Refuses a page or a websocket under another host name. The port may be a forwarded one."""

    board: Board
    port: int
    initialized = False  # Whatever server Matplotlib itself has begun.

    def find_handler(self, request: Any, **options: Any) -> Any:
        if request.host_name not in (_LOOPBACK, "localhost"):
            return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})
        return super().find_handler(request, **options)

    def __init__(self, url_prefix: str = "") -> None:
        super().__init__(url_prefix)  # type: ignore[no-untyped-call]
        self.add_handlers(".*", [(r"/[0-9]*", _Page), (r"/([0-9]+)/ws", _Socket)])


class _Page(RequestHandler):
    def get(self) -> None:
        self.write(_PAGE)


class _Socket(WebAggApplication.WebSocket):
    """A page's figure lasts as long as the page, so it has its own size, view and toolbar."""

    def open(self, *path: str, **_: str) -> None:
        open_window(_LocalServer.board, int(path[0]))
        super().open(path[0])  # type: ignore[no-untyped-call]

    def on_close(self) -> None:
        _LocalServer.board.redraws.remove(pyplot.figure(self.fignum).canvas.draw_idle)
        _LocalServer.board.change(dragging=False)
        pyplot.close(self.fignum)
