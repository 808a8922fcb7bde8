"""Matplotlib's web server, answering only to this machine's own names.

Any web page can point its own host name at 127.0.0.1, and the browser then lets it read what is
served there. Its requests still carry that name, which is how they are told apart.
"""

from __future__ import annotations

from typing import Any

from matplotlib.backends.backend_webagg import WebAggApplication
from tornado.httputil import HTTPServerRequest
from tornado.web import ErrorHandler

LOOPBACK = "127.0.0.1"


class LocalServer(WebAggApplication):
    """Refuses a page or a websocket under another host name. The port may be a forwarded one."""

    port: int
    initialized = False  # Whatever server Matplotlib itself has begun.

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        if request.host_name not in (LOOPBACK, "localhost"):
            return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})
        return super().find_handler(request, **options)
