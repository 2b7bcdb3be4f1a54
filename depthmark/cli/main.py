"""The `depthmark` command. Each subcommand imports only what it uses, so that it starts fast."""

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Context, Option

from depthmark._version import __version__
from depthmark.cli import file_commands, live_commands, model_commands, setup_commands
from depthmark.utils.console import fail, reporting_errors, reporting_system_errors, start_logging

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

# The help lists the commands in this order.
COMMANDS: dict[str, Callable[..., None]] = {
    "live": live_commands.live,
    "capture": live_commands.capture,
    "engine": live_commands.engine,
    "record": live_commands.record,
    "track": file_commands.track,
    "neutral": file_commands.neutral,
    "summarize": file_commands.summarize,
    "scan": file_commands.scan,
    "subscribe": live_commands.subscribe,
    "doctor": setup_commands.doctor,
    "keys": setup_commands.make_keys,
    "train": model_commands.train,
    "evaluate": model_commands.evaluate,
    "bench": model_commands.bench,
}
for _name, _command in COMMANDS.items():
    app.command(_name)(_command)


@app.callback(invoke_without_command=True)
def root(context: Context, version: Annotated[bool, Option("--version")] = False) -> None:
    """68 facial landmarks, in millimetres, from a depth camera."""
    if context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())


def main(arguments: list[str] | None = None) -> None:
    """Run the command line and exit. Bad input gives one line of error and the exit code 2."""
    # Our matrices are tiny, and OpenBLAS's idle threads would take a core from the networks.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    start_logging()
    with reporting_errors(), reporting_system_errors():
        try:
            sys.exit(app(arguments, prog_name="depthmark", standalone_mode=False))
        except typer.TyperException as error:
            raise fail(getattr(error, "format_message", error.__str__)()) from None
        except SystemExit as stop:
            if isinstance(stop.__context__, BrokenPipeError):  # typer would end without a message.
                raise stop.__context__ from None
            raise
