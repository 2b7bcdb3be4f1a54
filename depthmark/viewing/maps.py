"""The five attribute maps of a face, read from inside the depth network's own graph."""

from pathlib import Path

import cv2
import numpy as np
import onnx

from depthmark.engine.backends.onnx_runtime import open_session
from depthmark.engine.core.view import look_at
from depthmark.engine.depth.crop import fill_crop
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.models.spec import CROP_PX

_FACE_CENTRE_MM = np.array([0, 35, 0, 1])  # in the head's frame
_GAINS = np.array([-0.8, 1, 1, -1, -2])[:, None, None]  # so that near, facing and convex are bright


class MapPicture:
    def __init__(self, landmarker: Path) -> None:
        model = onnx.load(landmarker)
        # The first convolution takes the derivatives, and the second is the first to learn.
        self._maps = [node for node in model.graph.node if node.op_type == "Conv"][1].input[0]
        model.graph.output.append(onnx.ValueInfoProto(name=self._maps))
        self._session = open_session(model.SerializeToString())

    def __call__(self, frame: Frame, face: Face | None) -> np.ndarray:
        """RGB, side by side. It is black without a face in depth."""
        crop = np.zeros((1, 2, CROP_PX, CROP_PX), np.float32)
        if face and frame.depth is not None and frame.K is not None and frame.depth_scale:
            pose = face.pose.matrix
            view = look_at((pose @ _FACE_CENTRE_MM)[:3], pose[:3, 1].copy(), 1.0)
            fill_crop(crop[0], frame.depth, frame.depth_scale * 1000, frame.K, view)
        (maps,) = self._session.run([self._maps], {self._session.get_inputs()[0].name: crop})[0]
        greys = ((maps * _GAINS).clip(-1, 1) * 127 + 128) * crop[0, 1]
        return cv2.cvtColor(np.hstack(list(greys)).astype(np.uint8), cv2.COLOR_GRAY2RGB)
