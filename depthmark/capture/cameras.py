"""The table of live cameras. A new kind of camera needs a `Source`, and one row here.

Each camera's module is imported only when it is opened, so its vendor's SDK stays optional.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from depthmark.errors import DepthmarkError

if TYPE_CHECKING:
    from depthmark.capture.base import MakeFrame, Source


class CameraRequest(NamedTuple):
    """What the user asks of one camera.

    Attributes:
        selector: What follows the colon in its name, such as a serial number. It may be empty.
        profile: Its mode, such as "848x480@30", or None for the best one.
        make_frame: Builds a frame with the user's calibration, for a camera that has none.
        wait: Whether to wait for a camera that is missing, as after a restart, and not to fail.
    """

    selector: str
    profile: str | None
    make_frame: MakeFrame
    wait: bool = False


class CameraKind(NamedTuple):
    """One kind of camera.

    Attributes:
        open: Opens a camera. The source's name must open that same camera again.
        selector: The word for what tells two such cameras apart, or "" if there is only one.
        overrides: The settings that the user may give because the camera does not know them.
    """

    open: Callable[[CameraRequest], Source]
    selector: str = ""
    overrides: tuple[str, ...] = ()


def _open_realsense(request: CameraRequest) -> Source:
    from depthmark.capture.realsense.camera import RealSenseCamera

    return RealSenseCamera(request.selector or None, request.profile, request.wait)


def _open_webcam(request: CameraRequest) -> Source:
    from depthmark.capture.webcam import Webcam

    return Webcam(request.selector or "0", request.profile, request.make_frame, request.wait)


def _open_demo(request: CameraRequest) -> Source:
    from depthmark.capture.base import FileSource
    from depthmark.capture.playback import Playback
    from depthmark.capture.readers.npz import read_npz
    from depthmark.defaults import DEMO_CLIP
    from depthmark.frame import Frame

    clip = FileSource("demo", DEMO_CLIP, read_npz, lambda fields: Frame(**fields))
    return Playback(clip, loop=True, live=True)


CAMERAS = {
    "realsense": CameraKind(_open_realsense, "SERIAL"),
    "webcam": CameraKind(_open_webcam, "NUMBER", overrides=("intrinsics", "mirrored")),
    "demo": CameraKind(_open_demo),
}
CAMERA_NAMES = ", ".join(
    f"{name}[:{kind.selector}]" if kind.selector else name for name, kind in CAMERAS.items()
)


def is_camera(name: str) -> bool:
    """Return whether `name` stands for a camera, as "webcam" and "realsense:8123456" do."""
    kind, colon, _ = name.partition(":")
    return kind in CAMERAS and bool(CAMERAS[kind].selector or not colon)


def check_cameras(names: Sequence[str], overrides: dict[str, object]) -> None:
    """Check that cameras can run together, and that one of them takes each setting that is given.

    Raises:
        DepthmarkError: A name is unknown or could stand for two cameras, or a setting fits none.
    """
    for name in names:
        if not is_camera(name):
            raise DepthmarkError(f"camera should be one of {CAMERA_NAMES}, not {name!r}")
    counts = Counter(name.partition(":")[0] for name in names)
    if len(set(names)) < len(names) or any(counts[name] > 1 for name in names):
        raise DepthmarkError(f"with several cameras, name each once and in full: {CAMERA_NAMES}")
    for setting, value in overrides.items():
        is_given = value is not None and value is not False
        if is_given and not any(setting in CAMERAS[kind].overrides for kind in counts):
            takers = [f"{name}s" for name, kind in CAMERAS.items() if setting in kind.overrides]
            raise DepthmarkError(
                f"{setting} is for {' and '.join(['files', *takers])}, not for {names[0]}"
            )


def open_camera(
    name: str, profile: str | None, make_frame: MakeFrame, wait: bool = False
) -> Source:
    """Open the camera of that name. The other arguments are those of `CameraRequest`.

    Raises:
        DepthmarkError: The camera is missing or in use, or it lacks the profile.
    """
    kind, _, selector = name.partition(":")
    return CAMERAS[kind].open(CameraRequest(selector, profile, make_frame, wait))
