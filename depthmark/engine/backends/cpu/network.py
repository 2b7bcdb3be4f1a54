"""Loads a network as a program, and runs it."""

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from depthmark.engine.backends.cpu.kernels import run_steps
from depthmark.engine.backends.cpu.program import Program
from depthmark.engine.backends.cpu.vectors import LANES
from depthmark.engine.core.batching import Inputs, Outputs
from depthmark.errors import error_context
from depthmark.utils.compiled import module_folder
from depthmark.utils.files import replacing

_HUGE_PAGE_BYTES = 2 << 20
_CACHE_LINE_BYTES = 64


class CompiledNetwork:
    """A network of fixed shapes, from its ONNX file.

    Raises:
        DepthmarkError: The file is missing, or is not one of depthmark's networks.
    """

    def __init__(self, path: Path) -> None:
        with error_context(path, Exception, description="not an ONNX model"):
            program = load_program(path.read_bytes())
        self._arrays = steps, _, memory, _ = _side_by_side(program[:4])
        self._inputs = list(_fields(program.inputs, memory).values())
        self._outputs = _fields(program.outputs, memory[steps["target"][-1] :])
        self._lock = threading.Lock()  # All calls share one memory.

    def __call__(self, examples: Sequence[Inputs]) -> list[Outputs]:
        """Run the examples one at a time, since a batch is no faster on a CPU."""
        results = []
        with self._lock:
            for inputs in examples:
                for place, values in zip(self._inputs, inputs, strict=True):
                    place[...] = values
                run_steps(*self._arrays)
                results.append({name: place.copy() for name, place in self._outputs.items()})
        return results


def load_program(content: bytes) -> Program:
    """Return the program for the content of an ONNX file, from the cache if it is there."""
    key = hashlib.sha256(content).hexdigest()[:32]
    path = module_folder(__name__, Path(__file__)) / f"{key}-{LANES}.npz"
    with suppress(Exception), np.load(path) as stored:  # Its checksums reveal any damage.
        return Program(**stored)
    from depthmark.engine.backends.cpu.lowering import lower  # Importing onnx takes a while.

    program = lower(content)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            np.savez(file, **program._asdict())
    return program


def _fields(record: np.ndarray, memory: np.ndarray) -> dict[str, np.ndarray]:
    """Return a view of each field of such a record at the start of `memory`."""
    placed: np.ndarray = np.ndarray((), record.dtype, memory)
    return {name: placed[name] for name in record.dtype.names or ()}


def _side_by_side(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Copy arrays into one block. numpy asks Linux for huge pages for one of this size."""
    size = sum(array.nbytes + _CACHE_LINE_BYTES for array in arrays)
    block = np.empty(size + 2 * _HUGE_PAGE_BYTES, np.uint8)
    start, copies = -block.ctypes.data % _HUGE_PAGE_BYTES or _HUGE_PAGE_BYTES, []
    for array in arrays:
        copies.append(np.ndarray(array.shape, array.dtype, block, start))
        copies[-1][...] = array
        start += array.nbytes + -array.nbytes % _CACHE_LINE_BYTES
    return copies
