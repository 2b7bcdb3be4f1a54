"""Runs a network with ONNX Runtime."""

import os
from collections.abc import Sequence
from pathlib import Path

from depthmark.engine.core.batching import Inputs, Outputs
from depthmark.errors import error_context
from depthmark.models.weight_files import check_format

# ONNX Runtime's telemetry reads this once, as the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def open_session(model: bytes, has_one_shape: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # at a camera's rate, a second thread only burns a core
    options.log_severity_level = 4
    options.enable_mem_pattern = has_one_shape  # a memory plan would be kept for each
    return onnxruntime.InferenceSession(
        model,
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["SkipLayerNormFusion"],  # three times slower than its parts
    )


class OnnxNetwork:
    def __init__(self, path: Path) -> None:
        with error_context(path, Exception, description="not an ONNX model"):
            self._session = open_session(path.read_bytes(), not path.stem.endswith("detector"))
            check_format(self._session.get_modelmeta().custom_metadata_map.get("depthmark_format"))
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def __call__(self, examples: Sequence[Inputs]) -> list[Outputs]:
        """One at a time: on a CPU, a batch is no faster."""
        return list(map(self._run, examples))

    def _run(self, inputs: Inputs) -> Outputs:
        values = self._session.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)))
        return dict(zip(self._outputs, values, strict=True))
