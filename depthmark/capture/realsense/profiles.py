"""Chooses which of a RealSense's modes to ask for."""

from depthmark.capture.realsense.sdk import FORMATS, Stream
from depthmark.errors import DepthmarkError

_BEST_SIZE = (848, 480)  # This is the D400's native depth mode, and its minimum range is short.
_BEST_FPS = 30
_USB2_BYTES_PER_S = 28e6  # A USB 2 port really carries about 35 MB/s.
_BYTES_PER_PX = {"depth": 2, "color": 2, "infrared": 1}  # Colour travels as YUYV.
_MAX_DEPTH_MODES = 2


def mode_name(stream: Stream) -> str:
    """Return the stream's mode as `--profile` spells it, such as "848x480@30"."""
    return "{}x{}@{}".format(*stream.size, stream.fps)


def _distance(stream: Stream, size: tuple[int, int], fps: int) -> tuple[float, ...]:
    # Too slow a rate is worse than a small image, and a small image worse than a slower rate.
    return (
        stream.fps < min(fps, 15),
        abs(stream.size[0] - size[0]) + abs(stream.size[1] - size[1]),
        abs(stream.fps - fps),
        list(FORMATS[stream.field]).index(stream.format),
    )


def choices(offered: list[Stream], is_usb2: bool, profile: str | None) -> list[dict[str, Stream]]:
    """Return the sets of streams to try, from the best down to depth alone.

    Raises:
        DepthmarkError: The camera offers no depth, or none in the mode that `profile` names.
    """
    depths = [stream for stream in offered if stream.field == "depth"]
    if not depths:
        raise DepthmarkError("it offers no depth stream")
    if profile and profile not in map(mode_name, depths):
        modes = ", ".join(dict.fromkeys(map(mode_name, depths)))
        raise DepthmarkError(f"it has no profile {profile} on this USB port, only {modes}")
    depths = [stream for stream in depths if profile in (None, mode_name(stream))]
    depths.sort(key=lambda stream: _distance(stream, _BEST_SIZE, _BEST_FPS))

    sets: list[dict[str, Stream]] = []
    for fields in (("color", "infrared"), ("color",), ("infrared",), ()):
        found = [_with_partners(depth, fields, offered) for depth in depths]
        fitting = [s for s in found if not is_usb2 or not fields or _load(s) <= _USB2_BYTES_PER_S]
        sets += [streams for streams in fitting[:_MAX_DEPTH_MODES] if streams not in sets]
    return sorted(sets, key=lambda streams: streams["depth"].fps < 15)


def _with_partners(
    depth: Stream, fields: tuple[str, ...], offered: list[Stream]
) -> dict[str, Stream]:
    streams = {"depth": depth}
    for field in fields:
        # Streams of one sensor (infrared, and the D405's colour) must run in the depth's mode.
        options = [
            stream
            for stream in offered
            if stream.field == field
            and (stream.sensor is not depth.sensor or mode_name(stream) == mode_name(depth))
        ]
        if options:
            streams[field] = min(options, key=lambda s: _distance(s, depth.size, depth.fps))
    return streams


def _load(streams: dict[str, Stream]) -> float:
    return sum(s.size[0] * s.size[1] * s.fps * _BYTES_PER_PX[s.field] for s in streams.values())
