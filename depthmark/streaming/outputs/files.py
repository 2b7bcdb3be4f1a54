"""Opens a file of results by its suffix, and writes beside it where they came from."""

from pathlib import Path

import orjson

from depthmark.streaming.outputs.base import Output, RunMetadata
from depthmark.streaming.outputs.csv_file import CsvFile
from depthmark.streaming.outputs.jsonl_file import JsonLinesFile
from depthmark.streaming.outputs.npz_file import NpzFile

FORMAT = 1  # of the CSV's columns, the .npz's arrays, and the file beside them
ABOUT_SUFFIX = ".about.json"


def open_file(path: Path, about: RunMetadata) -> Output:
    """Any suffix but .csv and .npz means JSON Lines."""
    output: Output
    if path.suffix.lower() == ".npz":
        output = NpzFile(path.resolve(), about.names)
    else:
        file = path.open("wb")
        output = (
            CsvFile(file, about.names) if path.suffix.lower() == ".csv" else JsonLinesFile(file)
        )
    if path.is_file() and not path.absolute().is_relative_to("/dev"):
        described = orjson.dumps({"version": FORMAT, **about._asdict()}, option=orjson.OPT_INDENT_2)
        Path(f"{path}{ABOUT_SUFFIX}").write_bytes(described)
    return output
