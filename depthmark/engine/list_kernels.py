"""Rewrites the list of kernels that a first start compiles. Run it with `python -m`."""

import subprocess
import sys

from depthmark.engine.first_start.kernel_list import KERNEL_LIST, loaded_kernels
from depthmark.engine.tracker import Tracker


def main() -> None:
    """List the kernels that warming up calls."""
    # Another process fills the cache, so that this one loads nothing that only kernels call.
    fill_cache = "from depthmark import Tracker; Tracker(backend='onnx').warm_up()"
    subprocess.run([sys.executable, "-c", fill_cache], check=True)
    Tracker(backend="onnx").warm_up()
    lines = "".join(f"{line}\n" for line in loaded_kernels())
    KERNEL_LIST.write_text(lines, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
