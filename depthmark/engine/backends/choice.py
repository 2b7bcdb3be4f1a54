"""Remember which back end was the fastest for a kind of work, so that they are timed only once."""

import hashlib
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from depthmark.engine.backends.gpu import nvidia_gpu
from depthmark.utils.compiled import cache_folder
from depthmark.utils.files import replacing

_LIBRARIES = ("depthmark", "onnxruntime", "torch", "torch-tensorrt")


def _path(work: str) -> Path:
    """Return the file for this work on this GPU, with the libraries as they are now."""
    versions = []
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions.append((library, version(library)))
    key = hashlib.sha256(repr((work, nvidia_gpu(), versions)).encode()).hexdigest()[:16]
    return cache_folder() / f"backend-{key}.txt"


def recall(work: str) -> str | None:
    """Return the name of the back end that was remembered for this work, if there is one."""
    with suppress(OSError):
        return _path(work).read_text(encoding="ascii", errors="replace")
    return None


def remember(work: str, name: str) -> None:
    """Keep the name for later starts. Where the cache cannot be written, they time again."""
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        with replacing(_path(work), private=False) as file:
            file.write(name.encode())
