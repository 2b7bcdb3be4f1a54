"""Holds the table of protocols, and opens what `--send` names."""

import ipaddress
import logging
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from depthmark.errors import DepthmarkError, error_context, requires_extra
from depthmark.streaming.outputs import livelink, opentrack
from depthmark.streaming.outputs.base import Output, RunMetadata
from depthmark.streaming.outputs.one_face import OneFace
from depthmark.streaming.vrm import read_avatar_bones

log = logging.getLogger(__name__)

_MAX_NAME_CHARACTERS = 64


@dataclass
class _Request:
    """A parsed `--send` address, with all that a sender needs to open."""

    url: SplitResult
    options: dict[str, str]
    face: OneFace
    about: RunMetadata
    stack: ExitStack

    def udp(self, default_port: int) -> Callable[[bytes], None]:
        """Return a function that sends a packet to the address's host."""
        host, port = self.url.hostname or "127.0.0.1", self.url.port or default_port
        # These receivers listen on IPv4, so that comes first where a name has both.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))
        if not ipaddress.ip_address(address[0]).is_loopback:
            log.warning("%s is sent to %s unencrypted", self.url.scheme, host)
        sender = self.stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))

        def send(packet: bytes) -> None:
            with suppress(OSError):  # A network that is down for a moment must not end a recording.
                sender.sendto(packet, address)

        return send

    def signs(self, axes: tuple[str, ...]) -> list[int]:
        """Return -1 for each axis that the option `flip` names, and 1 for the others."""
        flipped = set(self.options.get("flip", "").lower().replace(",", " ").split())
        if flipped - set(axes):
            raise DepthmarkError(f"flip takes any of {','.join(axes)}")
        return [-1 if axis in flipped else 1 for axis in axes]


def _open_opentrack(request: _Request) -> Output:
    signs = request.signs(opentrack.AXES)
    return opentrack.OpentrackSender(request.udp(4242), request.face, signs)


def _open_vmc(request: _Request) -> Output:
    with requires_extra("vmc", "it"):
        from depthmark.streaming.outputs.vmc import VmcSender
    avatar = request.options.get("avatar")
    bones_m = None if avatar is None else read_avatar_bones(Path(avatar).expanduser())
    return VmcSender(request.udp(39539), request.face, bones_m)


def _open_livelink(request: _Request) -> Output:
    subject, signs = request.options.get("name") or "depthmark", request.signs(livelink.AXES)
    if len(subject) > _MAX_NAME_CHARACTERS:
        raise DepthmarkError(f"the name may have at most {_MAX_NAME_CHARACTERS} characters")
    return livelink.LiveLinkSender(request.udp(11111), request.face, subject, signs)


def _open_lsl(request: _Request) -> Output:
    with requires_extra("lsl", "it"):
        from depthmark.streaming.outputs.lsl import LslSender
    name, wait_s = unquote(request.url.netloc), float(request.options.get("wait_s", 0))
    return LslSender(name or "depthmark", request.about, request.face, wait_s)


# For each scheme: the function that opens it, what follows "://", and its options besides `id`.
PROTOCOLS = {
    "opentrack": (_open_opentrack, "HOST:PORT", ("flip",)),
    "vmc": (_open_vmc, "HOST:PORT", ("avatar",)),
    "livelink": (_open_livelink, "HOST:PORT", ("name", "flip")),
    "lsl": (_open_lsl, "NAME", ("wait_s",)),
}


def open_sender(url: str, about: RunMetadata, stack: ExitStack) -> Output:
    """Open the sender that an address such as opentrack://127.0.0.1:4242 names.

    Args:
        url: The address, with any options after a question mark.
        about: The run's metadata.
        stack: The stack that will close the sender.

    Raises:
        DepthmarkError: The address is malformed, or its protocol needs an extra.
    """
    with error_context(f"--send {url}", ValueError, description="it is malformed"):
        parts = urlsplit(url)
        if parts.scheme not in PROTOCOLS or "://" not in url or parts.path.strip("/"):
            *others, last = (f"{scheme}://{row[1]}" for scheme, row in PROTOCOLS.items())
            raise DepthmarkError(f"expected {', '.join(others)} or {last}")
        open_protocol, _, known = PROTOCOLS[parts.scheme]
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        if unknown := options.keys() - {"id", *known}:
            raise DepthmarkError(f"it takes {', '.join(known)} and id, not {min(unknown)!r}")
        face = OneFace(int(options["id"]) if "id" in options else None)
        sender = open_protocol(_Request(parts, options, face, about, stack))
        return stack.enter_context(closing(sender))
