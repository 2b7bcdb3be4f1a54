"""A first start compiles the listed kernels in other processes. Here the list is cut short."""

import json
import os
import subprocess
import sys

import pytest

from depthmark.engine.first_start.kernel_list import KERNEL_LIST

CHECK_LIST = """
from depthmark import Tracker
from depthmark.engine.first_start.kernel_list import loaded_kernels, read_kernel

Tracker(backend="onnx").warm_up()
for line in loaded_kernels():
    kernel, signature = read_kernel(line)
    assert signature in kernel.signatures, f"the list cannot describe the types of {line}"
    print(line)
"""
# It has no main guard, and prints the number of times that the kernel was found in the cache.
USER_SCRIPT = """
import multiprocessing, pathlib
import numpy as np
from depthmark import Tracker
from depthmark.engine.core.view import look_at_rotation
from depthmark.engine.first_start import kernel_list

kernel_list.KERNEL_LIST = pathlib.Path("kernels.jsonl")
Tracker("depth", "onnx")
multiprocessing.set_start_method("spawn")
assert np.allclose(look_at_rotation(np.array([0, 0, 700.0]), np.array([0, 1.0, 0])), np.eye(3))
print(len(look_at_rotation.stats.cache_hits))
"""
VIEW = "depthmark.engine.core.view"
STALE_LIST = [
    ["depthmark.engine.gone", "kernel", "float64"],
    [VIEW, "renamed", "float64"],
    [VIEW, "look_at_rotation", "bool", "bool"],
    [VIEW, "look_at_rotation", "float64[1C]", "float64[1C]"],
]


@pytest.fixture
def start_script(tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    (tmp_path / "kernels.jsonl").write_text("\n".join(map(json.dumps, STALE_LIST)))
    return lambda: subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=os.environ | {"DEPTHMARK_CACHE": "cache"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_list_has_exactly_the_kernels_that_warming_up_calls():
    called = subprocess.check_output([sys.executable, "-c", CHECK_LIST], text=True)
    listed = KERNEL_LIST.read_text()
    assert listed == called, "run `python -m depthmark.engine.list_kernels`"


def test_two_scripts_that_start_at_once_get_their_code_from_workers_despite_stale_lines(
    start_script,
):
    both = start_script(), start_script()
    outputs, errors = zip(*(each.communicate() for each in both), strict=True)
    assert outputs == ("1\n", "1\n"), errors
    assert set(errors) - {""} == {"compiling, on this first start only\n"}
    assert start_script().communicate() == ("1\n", "")


def test_a_cache_that_cannot_be_written_is_named_and_costs_only_time(start_script, tmp_path):
    (tmp_path / "cache").touch()  # Not even root can make a folder in a file.
    output, errors = start_script().communicate()
    assert output == "0\n", errors
    assert "set DEPTHMARK_CACHE to a folder that can be written" in errors
