"""The commands that prepare and check a computer."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from depthmark.cli import options as o
from depthmark.utils.console import BAD_INPUT


def doctor(
    context: Context,
    publish: o.Publish = None,
    frames: o.Frames = None,
    view_port: o.ViewPort = None,
    keys: o.Keys = None,
    backend: o.Backend = None,
    weights: o.Weights = None,
    config: o.Config = None,
) -> None:
    """Check the cameras, the ports and the back end, and say what to do about each fault."""
    from depthmark.runtime.doctor import run_doctor

    raise SystemExit(0 if run_doctor(o.settings_from(context)) else BAD_INPUT)


def make_keys(
    folder: Annotated[Path, Argument(metavar="DIR")],
    clients: Annotated[list[str], Argument(help="A name for each capture and subscriber.")],
) -> None:
    """Make the keys that let an engine work across computers. Run it again to add clients."""
    from depthmark.streaming import keys

    keys.make_keys(folder, clients)
    for name in (keys.ENGINE, *clients):
        print(f"{name}: --keys {folder / name}")
