"""The options that commands share. One that is not given is None, and leaves the setting alone."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from depthmark.capture.cameras import CAMERA_NAMES
from depthmark.config import Settings, intrinsics_argument, load_settings

Config = Annotated[Path | None, Option(help="A YAML file of settings. Flags win over it.")]

Mode = Annotated[str | None, Option(help="auto, depth, color or fused.")]
Backend = Annotated[str | None, Option(help="auto, onnx, torch or tensorrt.")]
MaxFaces = Annotated[int | None, Option(help="The most faces to follow. 4 by default.")]
Smooth = Annotated[bool | None, Option("--smooth/--no-smooth", help="On by default.")]
Weights = Annotated[Path | None, Option(help="A folder of weights from `depthmark train`.")]
Neutral = Annotated[Path | None, Option(help="A resting face from `depthmark neutral`.")]

Camera = Annotated[
    list[str] | None,
    Option(
        metavar="KIND",
        help=f"One of {CAMERA_NAMES}. Repeatable.",
    ),
]
Profile = Annotated[str | None, Option(help="The camera's mode, such as 848x480@30.")]
Replay = Annotated[Path | None, Option(help="A recording, a video, a photo or a folder.")]
Loop = Annotated[bool | None, Option("--loop", help="Replay without end.")]
DepthScale = Annotated[float | None, Option(help="A file's metres per unit: 0.001 for mm.")]
Intrinsics = Annotated[str | None, Option(help="An Open3D or RealSense JSON file, or fx,fy,cx,cy.")]
Mirrored = Annotated[bool | None, Option("--mirrored", help="Undo a selfie camera's flip.")]
Topic = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A ROS bag's image topic to play, if several fit. Repeatable."),
]
Record = Annotated[Path | None, Option(help="Also record into this new folder.")]

Publish = Annotated[str | None, Option(help="Where results go. tcp://127.0.0.1:5556 by default.")]
Frames = Annotated[
    str | None, Option(help="Where the engine takes frames. tcp://127.0.0.1:5555 by default.")
]
Keys = Annotated[
    Path | None, Option(help="A folder from `depthmark keys`. Needed beyond loopback.")
]
WaitForSubscriber = Annotated[
    bool | None, Option("--wait-for-subscriber", help="Take no frame until someone subscribes.")
]

Out = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="A .csv, .npz or .glb, or else JSON Lines. Repeatable."),
]
Send = Annotated[
    list[str] | None,
    Option(
        metavar="URL", help="opentrack://, vmc:// or livelink://HOST, or lsl://NAME. Repeatable."
    ),
]
Overlay = Annotated[Path | None, Option(help="A video of the frames with their landmarks.")]
View = Annotated[bool | None, Option("--view", help="Show it all on a page in the browser.")]
ViewPort = Annotated[int | None, Option(help="That page's port. 8080 by default.")]
Tasks = Annotated[
    str | None, Option(help="Tasks to mark on that page, such as rest,smile. Implies --view.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Workers = Annotated[int | None, Option(min=1, help="How many processes. Default: one per core.")]
Cluster = Annotated[str | None, Option(help="Run the jobs on the Dask scheduler at this address.")]


def settings_from(context: typer.Context) -> Settings:
    """Return the settings from the command's --config and its options of the same names."""
    flags = {name: value for name, value in context.params.items() if name in Settings.model_fields}
    if flags.get("intrinsics"):
        flags["intrinsics"] = intrinsics_argument(flags["intrinsics"])
    config = context.params.get("config")
    return load_settings(Path(config) if config else None, **flags)
