"""The five attribute maps of a face, read from inside the depth network's own graph."""

from pathlib import Path

import numpy as np
import onnx

from depthmark.engine.backends.onnx_runtime import open_session
from depthmark.engine.core.camera_model import undistort_depth
from depthmark.engine.core.view import look_at
from depthmark.engine.depth.crop import fill_crop
from depthmark.frame import Frame
from depthmark.models.spec import CROP_PX
from depthmark.viewing.drawing import FACE_CENTRE_MM

# These gains make a surface bright where it is near, faces the camera, or is convex.
_GAINS = np.array([-0.8, 1, 1, -1, -2])[:, None, None]


class AttributeMaps:
    """Shows what the depth landmarker sees: range, the normal's x, y and z, and the shape index.

    Args:
        landmarker: The depth landmarker's ONNX file.
    """

    def __init__(self, landmarker: Path) -> None:
        model = onnx.load(landmarker)
        # The first convolution takes the derivatives, so the maps are the input of the second.
        self._maps = [node for node in model.graph.node if node.op_type == "Conv"][1].input[0]
        model.graph.output.append(onnx.ValueInfoProto(name=self._maps))
        self._session = open_session(model.SerializeToString())

    def __call__(self, frame: Frame, pose: np.ndarray) -> np.ndarray | None:
        """Return the (5, H, W) grey maps of the head at a 4x4 pose, or None without depth."""
        if frame.depth is None or frame.K is None or frame.depth_scale is None:
            return None
        depth, K = undistort_depth(frame.depth, frame.K, frame.depth_distortion)
        crop = np.zeros((1, 2, CROP_PX, CROP_PX), np.float32)
        view = look_at((pose @ FACE_CENTRE_MM)[:3], pose[:3, 1].copy(), 1.0)
        fill_crop(crop[0], depth, frame.depth_scale * 1000, K, view)
        (maps,) = self._session.run([self._maps], {self._session.get_inputs()[0].name: crop})[0]
        return (((maps * _GAINS).clip(-1, 1) * 127 + 128) * crop[0, 1]).astype(np.uint8)
