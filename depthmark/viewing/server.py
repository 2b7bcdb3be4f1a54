"""Serves the live page on loopback, to no other web page.

The browser asks for each update over a WebSocket, and asks again when it has drawn it. Updates
therefore never queue up behind a slow browser or a slow link.
"""

import asyncio
import errno
import logging
import socket
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError
from websockets import CloseCode, ConnectionClosed, Headers, Request, Response
from websockets.asyncio import server as websockets

from depthmark.errors import DepthmarkError
from depthmark.mesh import MESH_TRIANGLES
from depthmark.viewing.page import Page, PageRequest

log = logging.getLogger(__name__)
# Browsers open spare connections and drop them, which the library would log as errors.
_quiet_log = logging.Logger("websockets", logging.CRITICAL)

HOST = "127.0.0.1"
_MAX_REQUEST_BYTES = 4096
_POLL_S = 0.01
_MAX_WAIT_S = 0.25  # The page takes a much longer silence for a lost connection.
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# The page may load nothing from elsewhere, and no other page may frame it or hold its window.
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class PageServer:
    """Serves a page from a thread of its own, until it is closed.

    Args:
        page: What the browser is shown.
        port: The port to listen on. If it is taken, the next free one is used.
        farewell: What the page says over its last frame once the server has closed. Without one,
            the page removes that frame.

    Raises:
        DepthmarkError: No port can be opened.
    """

    def __init__(self, page: Page, port: int, farewell: str = "") -> None:
        self._page, self._farewell, self._files = page, farewell, _static_files()
        listener = _listen(port)
        self.port: int = listener.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server: websockets.Server = self._run(self._start(listener))

    def close(self) -> None:
        """Stop serving, and tell each open page so."""
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, step: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(step, self._loop).result()

    async def _start(self, listener: socket.socket) -> websockets.Server:
        return await websockets.serve(
            self._converse,
            sock=listener,
            process_request=self._respond,
            compression=None,
            max_size=_MAX_REQUEST_BYTES,
            open_timeout=2,
            close_timeout=0.5,
            logger=_quiet_log,
        )

    async def _stop(self) -> None:
        if self._server.connections:
            await asyncio.sleep(_MAX_WAIT_S)  # This lets a page fetch a replay's last frame.
        self._server.close(reason=self._farewell)
        await self._server.wait_closed()

    def _respond(
        self, connection: websockets.ServerConnection, request: Request
    ) -> Response | None:
        """Return a file or a refusal, or None to let the WebSocket open."""
        # Any page can open a WebSocket to loopback, or have its own name resolved to it.
        hosts, origins = (request.headers.get_all(name) for name in ("Host", "Origin"))
        is_ours = len(hosts) == 1 and hosts[0].partition(":")[0] in (HOST, "localhost")
        if not is_ours or origins not in ([], [f"http://{hosts[0]}"]):
            return connection.respond(HTTPStatus.FORBIDDEN, "Only the viewer's own page may ask.\n")
        if request.path == "/updates":
            return None
        name = request.path.partition("?")[0].removeprefix("/") or "index.html"
        if name not in self._files:
            return connection.respond(HTTPStatus.NOT_FOUND, "The viewer has no such file.\n")
        headers = _SECURITY_HEADERS | {
            "Content-Type": f"{_CONTENT_TYPES[Path(name).suffix]}; charset=utf-8",
            "Content-Length": str(len(self._files[name])),
            "Cache-Control": "no-store",
            "Connection": "close",
        }
        return Response(HTTPStatus.OK, "OK", Headers(headers), self._files[name])

    async def _converse(self, connection: websockets.ServerConnection) -> None:
        try:
            await self._answer_requests(connection)
        except ValidationError:
            await connection.close(CloseCode.POLICY_VIOLATION, "The request is malformed.")
        except ConnectionClosed:
            pass
        except Exception:
            log.exception("the viewer could not update its page")

    async def _answer_requests(self, connection: websockets.ServerConnection) -> None:
        """Answer a request when there is a new frame, and meanwhile take marks without delay."""
        waiting, asked_s = None, 0.0
        while True:
            with suppress(TimeoutError):
                message = await asyncio.wait_for(connection.recv(), _POLL_S if waiting else None)
                request = PageRequest.model_validate_json(message)
                if request.mark:
                    self._page.mark(request.mark, request.task)
                else:
                    waiting, asked_s = request, time.monotonic()
            is_overdue = time.monotonic() - asked_s > _MAX_WAIT_S
            if waiting and (self._page.has_news(waiting) or is_overdue):
                update = orjson.dumps(self._page.update(waiting), option=orjson.OPT_SERIALIZE_NUMPY)
                await connection.send(update, text=True)
                waiting = None


def _static_files() -> dict[str, bytes]:
    folder = Path(__file__).with_name("static")
    files = {p.name: p.read_bytes() for p in folder.iterdir() if p.suffix in _CONTENT_TYPES}
    triangles = orjson.dumps(MESH_TRIANGLES.tolist())
    return files | {"triangles.js": b"export const TRIANGLES = %s;" % triangles}


def _listen(first_port: int) -> socket.socket:
    for port in range(first_port, 2**16):
        try:
            return socket.create_server((HOST, port))
        except OSError as error:
            # Windows reserves ranges of ports, and refuses those as forbidden.
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise DepthmarkError(f"the viewer cannot open port {port}: {error}") from None
    raise DepthmarkError(f"no port from {first_port} up is free: choose a lower --view-port")
