"""Opens what `--send` names, such as opentrack://127.0.0.1:4242."""

import ipaddress
import logging
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from depthmark.errors import DepthmarkError, error_context, requires_extra
from depthmark.streaming.outputs.base import Output, RunMetadata
from depthmark.streaming.outputs.one_face import OneFace
from depthmark.streaming.outputs.opentrack import AXES, OpentrackSender

log = logging.getLogger(__name__)

_OPTIONS = {"opentrack": {"id", "flip"}, "vmc": {"id"}, "lsl": {"id", "wait_s"}}
_PORTS = {"opentrack": 4242, "vmc": 39539}


def open_sender(url: str, about: RunMetadata, stack: ExitStack) -> Output:
    """`stack` closes it."""
    with error_context(f"--send {url}", ValueError, description="it is malformed"):
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        if parts.scheme not in _OPTIONS or "://" not in url or parts.path.strip("/"):
            raise DepthmarkError("expected opentrack://HOST:PORT, vmc://HOST:PORT or lsl://NAME")
        if unknown := options.keys() - _OPTIONS[parts.scheme]:
            known = " and ".join(sorted(_OPTIONS[parts.scheme]))
            raise DepthmarkError(f"it takes {known}, not {min(unknown)!r}")
        return stack.enter_context(closing(_open(parts, options, about, stack)))


def _open(
    parts: SplitResult, options: dict[str, str], about: RunMetadata, stack: ExitStack
) -> Output:
    face = OneFace(int(options["id"]) if "id" in options else None)
    if parts.scheme == "lsl":
        with requires_extra("lsl", "it"):
            from depthmark.streaming.outputs.lsl import LslSender
        name = unquote(parts.netloc) or "depthmark"
        return LslSender(name, about, face, float(options.get("wait_s", 0)))
    if parts.scheme == "vmc":
        with requires_extra("vmc", "it"):
            from depthmark.streaming.outputs.vmc import VmcSender
        return VmcSender(_udp(parts, stack), face)
    if (flip := set(options.get("flip", "").lower().replace(",", " ").split())) - set(AXES):
        raise DepthmarkError(f"flip takes any of {','.join(AXES)}")
    return OpentrackSender(_udp(parts, stack), face, flip)


def _udp(parts: SplitResult, stack: ExitStack) -> Callable[[bytes], None]:
    host, port = parts.hostname or "127.0.0.1", parts.port or _PORTS[parts.scheme]
    # These receivers listen on IPv4, so that comes first where a name has both.
    family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))
    if not ipaddress.ip_address(address[0]).is_loopback:
        log.warning("%s is sent to %s unencrypted", parts.scheme, host)
    sender = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))

    def send(packet: bytes) -> None:
        with suppress(OSError):  # a network that is down for a moment must not end a recording
            sender.sendto(packet, address)

    return send
