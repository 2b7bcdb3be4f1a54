"""Runs the networks with ONNX Runtime."""

import hashlib
import os
from pathlib import Path

import numpy as np

from depthmark.errors import DepthmarkError, blaming
from depthmark.models.spec import WEIGHTS_FORMAT

# ONNX Runtime's telemetry reads this once, as the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


class OnnxBackend:
    def __init__(self, weights: Path) -> None:
        self._digest = hashlib.sha256()
        self._landmarker = self._load(weights / "landmarker.onnx")
        self._detector = self._load(weights / "detector.onnx")
        self._outputs = [output.name for output in self._landmarker.get_outputs()]
        self.weights_hash = self._digest.hexdigest()[:16]

    def landmark(self, crop: np.ndarray) -> dict[str, np.ndarray]:
        """(1, 2, 64, 64) -> the fields of `models.landmarker.Estimate`."""
        values = self._landmarker.run(self._outputs, {"input": crop})
        return dict(zip(self._outputs, values, strict=True))

    def detect(self, level: np.ndarray) -> np.ndarray:
        """(C, H, W) -> (4, H/8, W/8): see `models.detector.Detector`."""
        return self._detector.run(["cells"], {"input": level[None]})[0][0]

    def _load(self, path: Path) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # at a camera's rate, a second thread only burns a core
        options.log_severity_level = 4
        # The detector's input changes shape, and a memory plan would be kept for each.
        options.enable_mem_pattern = path.stem != "detector"
        with blaming(path, Exception, as_="not an ONNX model"):
            model = path.read_bytes()
            session = onnxruntime.InferenceSession(
                model,
                options,
                ["CPUExecutionProvider"],
                disabled_optimizers=["SkipLayerNormFusion"],  # three times slower than its parts
            )
            found = session.get_modelmeta().custom_metadata_map.get("depthmark_format")
            if found != str(WEIGHTS_FORMAT):
                raise DepthmarkError(
                    f"has weights format {found}; this version reads {WEIGHTS_FORMAT}"
                )
        self._digest.update(model)
        return session
