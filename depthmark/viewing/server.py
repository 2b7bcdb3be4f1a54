"""A viser server that only this computer's own page can use."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

import viser
from websockets.asyncio import server as websockets
from websockets.http11 import Request, Response

HOST = "127.0.0.1"
# The page may load nothing from elsewhere, and no other page may frame it.
_POLICY = (
    "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'; "
    "form-action 'none'"
)

Respond = Callable[[websockets.ServerConnection, Request], Response | None]


def _guarded(respond: Respond) -> Respond:
    def guard(connection: websockets.ServerConnection, request: Request) -> Response | None:
        # Any page can open a WebSocket to loopback, or have its own name resolved to it.
        hosts, origins = (request.headers.get_all(name) for name in ("Host", "Origin"))
        is_ours = len(hosts) == 1 and hosts[0].partition(":")[0] in (HOST, "localhost")
        if not is_ours or origins not in ([], [f"http://{hosts[0]}"]):
            return connection.respond(HTTPStatus.FORBIDDEN, "Only the viewer's own page may ask.\n")
        if response := respond(connection, request):
            response.headers["Content-Security-Policy"] = _POLICY
        return response

    return guard


class PrivateServer(viser.ViserServer):
    """It takes `port`, or the next that is free."""

    def __init__(self, port: int) -> None:
        def serve(*arguments: Any, process_request: Respond, **options: Any) -> Any:
            return unguarded(*arguments, process_request=_guarded(process_request), **options)

        # viser has no setting for who may connect.
        unguarded = websockets.serve
        with patch.object(websockets, "serve", wraps=serve) as used, redirect_stdout(io.StringIO()):
            super().__init__(HOST, port, "depthmark", verbose=False)
        if not used.called:
            self.stop()
            raise RuntimeError("this version of viser cannot be kept private")
        self.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        self.gui.main_panel.dock_right()

    def request_share_url(self, verbose: bool = True) -> None:
        """Hiding the button is not enough, since any client could still ask."""

    def stop(self) -> None:
        with redirect_stdout(io.StringIO()):
            super().stop()
