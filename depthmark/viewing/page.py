"""The live page: the image, the point cloud, the landmarks, the pose, the maps and plots."""

import time
from collections import deque
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from viser.transforms import SO3
from viser.uplot import Series

from depthmark.face import Face, Result
from depthmark.frame import Frame
from depthmark.streaming.outputs.one_face import OneFace
from depthmark.utils.text import one_line
from depthmark.viewing.drawing import HIDDEN_RGB, VISIBLE_RGB, depth_colors, draw
from depthmark.viewing.maps import MapPicture
from depthmark.viewing.server import HOST, PrivateServer

_CLOUD_POINTS, _FARTHEST_M = 40_000, 4.0
_PLOT_S, _PLOT_SAMPLES = 10, 900
_SILENT_S = 1.0
_COLORS = ("#d62728", "#2ca02c", "#1f77b4", "#9467bd")
_PLOTS = {
    "Pose, degrees": ("yaw_deg", "pitch_deg", "roll_deg"),
    "Distances, mm": ("mouth_width", "mouth_opening", "left_eye_opening", "right_eye_opening"),
    "Blendshapes": ("jawOpen", "mouthSmileLeft", "mouthSmileRight", "browInnerUp"),
}
_BLACK = np.zeros((1, 5, 3), np.uint8)


def _label(source: str) -> str:
    return one_line(source) or "camera"


def _cloud(frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """In metres, thinned, and coloured by the image if that is aligned."""
    if frame.depth is None or frame.K is None or frame.depth_scale is None:
        return np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
    step = int(np.ceil((frame.depth.size / _CLOUD_POINTS) ** 0.5))
    z_m = frame.depth[::step, ::step] * frame.depth_scale
    rows, columns = known = np.nonzero((z_m > 0) & (z_m < _FARTHEST_M))
    rays = np.c_[columns * step, rows * step, np.ones(len(rows))] @ np.linalg.inv(frame.K).T
    aligned = frame.color if frame.color_K is None else None
    colors = depth_colors(z_m) if aligned is None else aligned[::step, ::step]
    return rays * z_m[known][:, None], colors[known]


class Page:
    """The plots, the maps and the axes are of one face."""

    def __init__(self, port: int, landmarker: Path) -> None:
        self._server, self._map_picture = PrivateServer(port), MapPicture(landmarker)
        self.url = f"http://{HOST}:{self._server.get_port()}"
        scene, gui, camera = self._server.scene, self._server.gui, self._server.initial_camera
        scene.set_up_direction("-y")
        camera.position, camera.look_at, camera.up = (-0.2, -0.08, 0.15), (0, 0, 0.6), (0, -1, 0)
        nothing = np.zeros((0, 3), np.float32)
        self._cloud, self._points = (
            scene.add_point_cloud(
                name,
                nothing,
                (0, 0, 0),
                point_size=size_m,
                point_shape="circle",
                precision="float32",
            )
            for name, size_m in (("/depth", 0.003), ("/landmarks", 0.005))
        )
        self._axes = scene.add_frame("/head", axes_length=0.16, axes_radius=0.002, visible=False)
        scene.add_line_segments("/head/facing", np.array([[(0, 0, 0), (0, 0, -0.16)]]), (0, 0, 255))
        self._sources = gui.add_dropdown("Camera", ["none yet"])
        self._image = gui.add_image(_BLACK, format="jpeg")
        self._summary: Any = gui.add_text("Face", "no frames", multiline=True, disabled=True)
        self._maps = gui.add_image(
            _BLACK, label="Range, normal x, y and z, shape index", format="png"
        )
        self._plots = {
            names: gui.add_uplot(
                tuple(np.zeros((len(names) + 1, 1))),
                (
                    {"label": "s"},
                    *(Series(label=n, stroke=c) for n, c in zip(names, _COLORS, strict=False)),
                ),
                title=title,
                scales={"x": {"time": False}},
                aspect=2.8,
            )
            for title, names in _PLOTS.items()
        }
        self._history: deque[dict[str, float]] = deque(maxlen=_PLOT_SAMPLES)
        self._face, self._plotted, self._heard_at_s = OneFace(), "", dict[str, float]()

    def is_watched(self) -> bool:
        return bool(self._server.get_clients())

    def source(self) -> str:
        """The chosen camera, or "" for any if that has fallen silent."""
        heard = (name for name in self._heard_at_s if _label(name) == self._sources.value)
        return next((n for n in heard if time.monotonic() - self._heard_at_s[n] < _SILENT_S), "")

    def note(self, result: Result) -> Face | None:
        """Keeps the list of cameras and the plots' history. Gives the face that those are of."""
        now_s, chosen = time.monotonic(), self.source() or result.source
        self._heard_at_s = {n: s for n, s in self._heard_at_s.items() if now_s - s < _SILENT_S}
        self._heard_at_s[result.source] = now_s
        if self._sources.options != (labels := tuple(dict.fromkeys(map(_label, self._heard_at_s)))):
            self._sources.options = labels
        if result.source != chosen:
            return None
        if chosen != self._plotted:
            self._plotted, self._face = chosen, OneFace()
            self._history.clear()
        face = self._face.pick(result)
        values = vars(face.pose) | face.distances_mm | face.blendshapes if face else {}
        self._history.append(values | {"time_s": result.time_s})
        return face

    def show(self, frame: Frame, result: Result, face: Face | None) -> None:
        with self._server.atomic():
            self._image.image = draw(frame, result, most_width_px=848)
            self._maps.image = cv2.resize(self._map_picture(frame, face), None, fx=2, fy=2)
            self._cloud.points, self._cloud.colors = _cloud(frame)
            self._show_points([each for each in result.faces if each.points_mm is not None])
            self._show_pose(face, result.frame_index)
            self._plot(result.time_s)

    def _show_points(self, faces: list[Face]) -> None:
        self._points.points = np.reshape([face.points_mm for face in faces], (-1, 3)) / 1000
        is_visible = np.reshape([face.visible for face in faces], (-1, 1))
        self._points.colors = np.where(is_visible, VISIBLE_RGB, HIDDEN_RGB).astype(np.uint8)

    def _show_pose(self, face: Face | None, frame_index: int) -> None:
        self._axes.visible, text = bool(face), "no face"
        if face:
            pose = face.pose
            self._axes.wxyz = SO3.from_matrix(pose.matrix[:3, :3]).wxyz
            self._axes.position = pose.position_mm / 1000
            text = (
                f"id {face.id}, {face.route}\n"
                f"yaw {pose.yaw_deg:.0f}°, pitch {pose.pitch_deg:.0f}°, roll {pose.roll_deg:.0f}°\n"
                f"at {', '.join(f'{mm:.0f}' for mm in pose.position_mm)} mm"
            ) + " (assumed)" * pose.assumed
        self._summary.value = f"frame {frame_index}: {text}"

    def _plot(self, time_s: float) -> None:
        recent = [each for each in self._history if 0 <= time_s - each["time_s"] < _PLOT_S]
        for names, plot in self._plots.items():
            columns = ([each.get(name, np.nan) for each in recent] for name in ("time_s", *names))
            plot.data = tuple(map(np.array, columns))

    def close(self) -> None:
        self._server.stop()
