"""Keeps compiled graphs on disk, and lets none be used that fails its self-check."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import msgpack
from torch import Tensor, nn

from depthmark.engine.backends.pytorch import Graph
from depthmark.engine.backends.tensorrt import LEVEL_SIDES_PX
from depthmark.engine.core.batching import Network
from depthmark.errors import DepthmarkError
from depthmark.utils.compiled import cache_folder

log = logging.getLogger(__name__)

MAX_GAP_MM = 0.1
_DIGEST_BYTES = 32


class Compiler(Protocol):
    """Turns a network into an engine that can be stored, as TensorRT does."""

    @property
    def identity(self) -> object:
        """The GPU's model and the libraries' versions."""

    def build(self, network: nn.Module, example: Tensor) -> bytes:
        """Return the serialised engine of a network, for inputs like `example`."""

    def load(self, engine: bytes) -> Graph:
        """Return the function that runs a serialised engine."""


class EngineCache:
    """Builds each engine once, checks it against float32, and keeps it on disk.

    Args:
        compiler: Builds and loads the engines.
        gap_mm: Given a weights file and a network for it, returns how far that network's points
            are from those of float32 on the demo clip.
    """

    def __init__(self, compiler: Compiler, gap_mm: Callable[[Path, Network], float]) -> None:
        self._compiler, self._gap_mm = compiler, gap_mm

    def compile(
        self, weights: Path, network: nn.Module, example: Tensor, runner: Callable[[Graph], Network]
    ) -> Graph:
        """Return the compiled graph of a network, from the cache if it is there.

        Args:
            weights: The network's file, whose content is part of the cache's key.
            network: The network.
            example: An input of the shape to compile for.
            runner: Wraps a graph as the engine would call it, for the self-check.

        Raises:
            DepthmarkError: The compiled graph is too far from float32.
        """

        def load(engine: bytes) -> Graph:
            graph = self._compiler.load(engine)
            if example.ndim == 2:
                return graph
            return lambda level: (graph if _fits(level) else network)(level)

        about = (version("depthmark"), self._compiler.identity, tuple(example.shape))
        key = hashlib.sha256(repr(about).encode() + weights.read_bytes()).hexdigest()[:32]
        path, graph = cache_folder() / f"{weights.stem}-{key}.engine", None
        if entry := _read(path, key):
            engine, gap_mm = entry
            # The entry may be stale in a way that its key does not show.
            with suppress(RuntimeError):
                graph = load(engine)
        if graph is None:
            log.warning("building %s for TensorRT, once: this may take minutes", weights.stem)
            engine = self._compiler.build(network, example)
            graph = load(engine)
            gap_mm = self._gap_mm(weights, runner(graph))
            _write(path, key, engine, gap_mm)  # A failure is kept too, or each start would rebuild.
        if not gap_mm <= MAX_GAP_MM:
            raise DepthmarkError(
                f"the compiled {weights.stem} is {gap_mm:.2f} mm from float32 on the demo clip, "
                f"over the limit of {MAX_GAP_MM}, so it is not used (delete {path} to try again)"
            )
        return graph


def _fits(level: Tensor) -> bool:
    return all(LEVEL_SIDES_PX[0] <= side <= LEVEL_SIDES_PX[1] for side in level.shape[2:])


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _read(path: Path, key: str) -> tuple[bytes, float] | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    payload = entry[_DIGEST_BYTES:]
    return msgpack.unpackb(payload) if entry[:_DIGEST_BYTES] == _digest(key, payload) else None


def _write(path: Path, key: str, engine: bytes, gap_mm: float) -> None:
    payload = msgpack.packb((engine, gap_mm))
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:
            unfinished = Path(folder) / path.name
            unfinished.write_bytes(_digest(key, payload) + payload)
            unfinished.replace(path)
    except OSError as error:
        log.warning("%s: %s, so the next start builds again", path.parent, error.strerror)
