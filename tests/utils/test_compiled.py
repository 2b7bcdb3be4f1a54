"""The cache of compiled code, on a small copy of the package."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from helpers import ROOT

KERNEL = """
from depthmark.middle import (
    GAIN,
)
from depthmark.utils.compiled import compiled

@compiled
def gain():
    return GAIN
"""
CALL = "from depthmark.kernel import gain; print(gain(), len(gain.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "checkout" / "depthmark"
    (folder / "utils").mkdir(parents=True)
    shutil.copy(ROOT / "depthmark" / "utils" / "compiled.py", folder / "utils")
    (folder / "__init__.py").touch()
    (folder / "kernel.py").write_text(KERNEL)
    (folder / "middle.py").write_text("from depthmark import constants\nGAIN = constants.GAIN")
    (folder / "constants.py").write_text("GAIN = 2")
    return folder


def gain_and_hits(package, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.endswith(("_CACHE", "_CACHE_HOME"))}
    env = inherited | {name: str(value) for name, value in variables.items()}
    output = subprocess.check_output([sys.executable, "-Bc", CALL], cwd=package.parent, env=env)
    return tuple(map(int, output.split()))


def test_the_cache_follows_the_content_of_what_is_imported_and_nothing_else(package, tmp_path):
    cache = tmp_path / "cache"
    assert gain_and_hits(package, DEPTHMARK_CACHE=cache) == (2, 0)

    copy = shutil.copytree(package, tmp_path / "copy" / "depthmark", copy_function=shutil.copy)
    (copy / "unrelated.py").write_text("GAIN = 5")
    assert gain_and_hits(copy, DEPTHMARK_CACHE=cache) == (2, 1)

    (recent,) = (cache / "compiled").iterdir()
    (unused := cache / "compiled" / "depthmark.kernel-0").mkdir()
    os.utime(unused, (time.time() - 31 * 24 * 3600,) * 2)
    (copy / "constants.py").write_text("GAIN = 3")
    assert gain_and_hits(copy, DEPTHMARK_CACHE=cache) == (3, 0)
    assert recent.exists()
    assert not unused.exists()


def test_it_runs_with_a_home_that_cannot_be_written_and_writes_nothing_in_the_install(
    package, tmp_path
):
    (home := tmp_path / "home").touch()  # not even root can make a folder in a file
    before = set(tmp_path.rglob("*"))
    assert gain_and_hits(package, HOME=home, DEPTHMARK_CACHE="") == (2, 0)
    assert set(tmp_path.rglob("*")) == before
