"""A Bokeh server on the loopback interface, which refuses requests without its token."""

import asyncio
import html
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from bokeh.document import Document
from bokeh.server.server import BaseServer, bind_sockets
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import ErrorHandler

from deepformer_jax._utils.errors import InputError

ADDRESS = "127.0.0.1"
HOST_NAMES = (ADDRESS, "localhost")
"""On any port, since an SSH tunnel may forward another one."""


class Viewer:
    """A server that runs in a background thread. A notebook displays it as an inline frame.

    Attributes:
        url: The page's address, which includes the token.
    """

    def __init__(self, create_page: Callable[[Document], Any], port: int) -> None:
        try:
            sockets, self.port = bind_sockets(ADDRESS, port)
        except (OSError, OverflowError) as error:
            raise InputError(f"port is {port}, which cannot be opened: {error}") from error
        # In the path and not in a cookie, which the browser would send to every local port.
        token = secrets.token_hex(24)
        self.url = f"http://{ADDRESS}:{self.port}/{token}/"
        application = _GuardedApplication(
            create_page, prefix=token, extra_websocket_origins=HOST_NAMES, ico_path="none"
        )
        self._close_request = Future[None]()

        async def serve_until_closed() -> None:
            http_server = HTTPServer(application)
            http_server.add_sockets(sockets)
            server = BaseServer(IOLoop.current(), application, http_server)
            server.start()
            await asyncio.wrap_future(self._close_request)
            await server.stop_async()

        self._thread = threading.Thread(
            target=asyncio.run, args=[serve_until_closed()], daemon=True
        )
        self._thread.start()

    def wait_until_closed(self) -> None:
        self._thread.join()

    def close(self) -> None:
        """Stop the server."""
        if not self._close_request.done():
            self._close_request.set_result(None)
        self.wait_until_closed()

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 760px; border: 0"
        return f'<iframe src="{html.escape(self.url)}" style="{style}"></iframe>'


class _GuardedApplication(BokehTornado):
    def find_handler(self, request: HTTPServerRequest, **keywords: Any) -> Any:
        """Route a request, WebSocket included, only if its token, host and origin are valid."""
        own_origin = f"http://{request.host}"
        if (
            secrets.compare_digest(request.path[: len(self.prefix)].encode(), self.prefix.encode())
            and request.host_name in HOST_NAMES
            and request.headers.get("Origin", own_origin) == own_origin
        ):
            return super().find_handler(request, **keywords)
        return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})
