"""Runs an ONNX file on the CPU: as compiled steps, or with ONNX Runtime."""

import os
from collections.abc import Sequence
from pathlib import Path

from depthmark.engine.backends.cpu.network import CompiledNetwork
from depthmark.engine.core.batching import Inputs, Network, Outputs
from depthmark.errors import error_context
from depthmark.models.weight_files import check_format

# ONNX Runtime's telemetry reads this once, as the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

# A detector's levels have any size, which a program's cannot, and the affine start runs seldom.
_IN_ONNX_RUNTIME = ("detector", "color_detector", "affine_start")


def onnx_network(stem: Path) -> Network:
    """Load the network whose ONNX file has this path, less its suffix."""
    runner = OnnxNetwork if stem.name in _IN_ONNX_RUNTIME else CompiledNetwork
    return runner(stem.with_suffix(".onnx"))


def open_session(model: bytes, has_one_shape: bool = True) -> onnxruntime.InferenceSession:
    """Open the content of an ONNX file, to run on one thread."""
    options = onnxruntime.SessionOptions()
    # At a camera's rate, a second thread would only keep another core busy.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Otherwise a memory plan would be kept for each size of input.
    options.enable_mem_pattern = has_one_shape
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxNetwork:
    """A network in ONNX Runtime.

    Raises:
        DepthmarkError: The file is missing, or is not one of depthmark's networks.
    """

    def __init__(self, path: Path) -> None:
        with error_context(path, Exception, description="not an ONNX model"):
            self._session = open_session(path.read_bytes(), not path.stem.endswith("detector"))
            check_format(self._session.get_modelmeta().custom_metadata_map.get("depthmark_format"))
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def __call__(self, examples: Sequence[Inputs]) -> list[Outputs]:
        """Run the examples one at a time, since a batch is no faster on a CPU."""
        return list(map(self._run, examples))

    def _run(self, inputs: Inputs) -> Outputs:
        values = self._session.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)))
        return dict(zip(self._outputs, values, strict=True))
