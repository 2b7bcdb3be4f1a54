"""Binds and connects sockets, by the rule that nothing leaves this computer unencrypted."""

import errno
import ipaddress
import logging
import re
import threading
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from depthmark.errors import DepthmarkError
from depthmark.streaming.keys import CLIENT, ENGINE, LISTED_CLIENTS, read_key

log = logging.getLogger(__name__)

# Without heartbeats, a peer whose cable was pulled would look connected for hours.
HEARTBEATS: dict[int, int] = {zmq.HEARTBEAT_IVL: 500, zmq.HEARTBEAT_TIMEOUT: 2000}
# A subscriber that has stopped reading cannot hear heartbeats, so the kernel probes for it.
KEEPALIVE: dict[int, int] = {
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 1,
    zmq.TCP_KEEPALIVE_INTVL: 1,
    zmq.TCP_KEEPALIVE_CNT: 5,
}
_REFUSALS_TO_WARN = 3
_STOP_POLL_MS = 100
_REFUSED = "the engine turns this client away: check that both use keys, and that it lists this one"


def checked_endpoint(endpoint: str, has_keys: bool) -> str:
    """Return an endpoint in the form that ZeroMQ takes.

    Raises:
        DepthmarkError: It is malformed, or it reaches beyond this computer without keys.
    """
    match = re.fullmatch(r"tcp://([\w.*-]+|\[[0-9a-fA-F:]+\]):(\d{1,5}|\*)", endpoint, re.ASCII)
    if not match or (match[2] != "*" and not 0 < int(match[2]) < 65536):
        raise DepthmarkError(f"{endpoint!r} is not an endpoint like tcp://127.0.0.1:5556")
    host = "127.0.0.1" if match[1] == "localhost" else match[1]
    try:
        is_loopback = ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        is_loopback = False
    if not (is_loopback or has_keys):
        raise DepthmarkError(
            f"{endpoint} reaches beyond this computer, and faces are personal data: "
            "make keys with `depthmark keys`, and pass --keys"
        )
    return f"tcp://{host}:{match[2]}"


def _socket(context: zmq.Context, kind: int, endpoint: str, options: dict[int, int]) -> zmq.Socket:
    socket = context.socket(kind)
    for option, value in {zmq.LINGER: 0, zmq.IPV6: "[" in endpoint, **options}.items():
        socket.setsockopt(option, value)
    return socket


class Monitor:
    """Collects a socket's connection events, of the kinds in the mask `events`."""

    def __init__(self, socket: zmq.Socket, events: int) -> None:
        address = f"inproc://monitor-{uuid.uuid4()}"
        socket.monitor(address, events)
        # A full queue of unread events would block ZeroMQ's I/O thread.
        self.socket = _socket(socket.context, zmq.PAIR, "", {zmq.RCVHWM: 0})
        self.socket.connect(address)

    def events(self) -> list[int]:
        """Return the events since the last call."""
        events: list[int] = []
        while self.socket.poll(0):
            events.append(recv_monitor_message(self.socket)["event"])
        return events


class _Authenticator:
    """Admits the clients whose public keys are in a folder, by answering ZeroMQ's ZAP requests.

    pyzmq's own authenticator needs an asyncio loop that can watch sockets, and Windows' cannot.
    """

    def __init__(self, context: zmq.Context, listed: Path) -> None:
        self._listed, self._stopping = listed, threading.Event()
        self._socket = _socket(context, zmq.REP, "", {})
        self._socket.bind("inproc://zeromq.zap.01")
        self._thread = threading.Thread(target=self._answer_until_stopped, daemon=True)
        self._thread.start()

    def _answer_until_stopped(self) -> None:
        while not self._stopping.is_set():
            if self._socket.poll(_STOP_POLL_MS):
                # The parts of a request and of its reply are those of ZeroMQ's RFC 27.
                version, request_id, _, _, _, mechanism, *keys = self._socket.recv_multipart()
                is_admitted = mechanism == b"CURVE" and self._is_listed(z85.encode(keys[0]))
                code = b"200" if is_admitted else b"400"
                self._socket.send_multipart([version, request_id, code, b"", b"", b""])

    def _is_listed(self, key: bytes) -> bool:
        """Return whether a key is listed. The folder is read each time, so edits apply at once."""
        for path in self._listed.glob("*.key"):
            with suppress(DepthmarkError):  # One damaged file must not lock the other clients out.
                if read_key(path)[0] == key:
                    return True
        return False

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()


class Server:
    """Owns the engine's sockets.

    Args:
        keys: The engine's folder of keys. With it, secure sockets admit only listed clients.

    Raises:
        DepthmarkError: The engine's key is missing or damaged.
    """

    def __init__(self, keys: Path | None) -> None:
        self._pair = read_key(keys / f"{ENGINE}.key_secret") if keys else None
        self._context = zmq.Context()
        self._sockets: list[zmq.Socket] = []  # The context holds its sockets only weakly.
        self._authenticator = _Authenticator(self._context, keys / LISTED_CLIENTS) if keys else None

    def bind(
        self, kind: int, endpoint: str, options: dict[int, int], secure: bool = True
    ) -> zmq.Socket:
        """Return a new bound socket.

        Args:
            kind: Its ZeroMQ type.
            endpoint: Where it listens.
            options: Its ZeroMQ options.
            secure: Whether it uses the keys, if there are any. Otherwise it must be on loopback.

        Raises:
            DepthmarkError: The endpoint is malformed, in use, or not allowed without keys.
        """
        pair = self._pair if secure else None
        address = checked_endpoint(endpoint, pair is not None)
        socket = _socket(self._context, kind, address, options)
        self._sockets.append(socket)
        if pair:
            socket.curve_publickey, socket.curve_secretkey = pair
            socket.curve_server = True
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            in_use = error.errno in (errno.EADDRINUSE, zmq.EADDRINUSE)
            cause = (
                "the port is in use: choose another" if in_use else zmq.strerror(error.errno or 0)
            )
            raise DepthmarkError(f"cannot bind {endpoint}: {cause}") from None
        return socket

    def connect(self, kind: int, endpoint: str, options: dict[int, int]) -> zmq.Socket:
        """Return a new socket that is connected to another process of this run."""
        self._sockets.append(socket := _socket(self._context, kind, endpoint, options))
        socket.connect(checked_endpoint(endpoint, has_keys=False))
        return socket

    def close(self) -> None:
        """Close every socket, after giving each its linger time."""
        if self._authenticator:
            self._authenticator.stop()
        for socket in self._sockets:
            socket.monitor(None, 0)  # An event for a closed monitor would block the flush.
        self._context.destroy()  # Each socket still gets its linger time to flush.


class ReconnectingSocket:
    """A client's socket that can be reopened.

    ZeroMQ does not reconnect by itself after a refused handshake or an oversized message.

    Args:
        context: The ZeroMQ context.
        kind: The socket's ZeroMQ type.
        endpoint: Where it connects.
        keys: The client's folder of keys, if the engine uses keys.
        options: The socket's ZeroMQ options.
        topic: What a subscribing socket subscribes to.

    Raises:
        DepthmarkError: The endpoint or the keys are unusable.
    """

    def __init__(
        self,
        context: zmq.Context,
        kind: int,
        endpoint: str,
        keys: Path | None,
        options: dict[int, int],
        topic: bytes | None = None,
    ) -> None:
        self.endpoint = checked_endpoint(endpoint, keys is not None)
        self._context, self._kind, self._options, self._topic = context, kind, options, topic
        self._keys = None
        if keys:
            client = read_key(keys / f"{CLIENT}.key_secret")
            self._keys = (*client, read_key(keys / f"{ENGINE}.key")[0])
        self._refusals = 0  # So many connections in a row have ended before their handshake.
        self._open()

    def _open(self) -> None:
        self._is_admitted = False
        self.socket = _socket(self._context, self._kind, self.endpoint, self._options)
        self.monitor = Monitor(self.socket, zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._release = weakref.finalize(self, _close_in_order, self.socket, self.monitor)
        if self._keys:
            socket = self.socket
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = self._keys
        if self._topic is not None:
            self.socket.subscribe(self._topic)
        try:
            self.socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise DepthmarkError(f"cannot connect to {self.endpoint}: {error.strerror}") from None

    def poll_disconnects(self) -> tuple[bool, bool]:
        """Return whether the connection broke since the last call, and whether it still is."""
        events = self.monitor.events()
        for event in events:
            admitted = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            self._refusals = 0 if admitted or self._is_admitted else self._refusals + 1
            self._is_admitted = admitted
        return zmq.EVENT_DISCONNECTED in events, events[-1:] == [zmq.EVENT_DISCONNECTED]

    def warn_if_refused(self) -> None:
        """Log a warning once the engine has turned this client away several times in a row."""
        if self._refusals == _REFUSALS_TO_WARN:
            log.warning("%s: %s", self.endpoint, _REFUSED)

    def reopen(self) -> None:
        """Replace the socket with a new one."""
        self.close()
        self._open()

    def close(self) -> None:
        """Close the socket."""
        self._release()


def _close_in_order(socket: zmq.Socket, monitor: Monitor) -> None:
    socket.monitor(None, 0)  # An event for a closed monitor would block ZeroMQ's I/O thread.
    monitor.socket.close()
    socket.close()
