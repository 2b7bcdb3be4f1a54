"""Decides what the live page says: its state, its advice, and whose face and plots it shows."""

import math
import threading
import time
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from depthmark.config import MAX_SOURCES, TASK_KEYS
from depthmark.face import Face, Result
from depthmark.frame import Frame
from depthmark.geometry import rigid_transform
from depthmark.utils.text import one_line, printable
from depthmark.viewing.advice import advise
from depthmark.viewing.drawing import to_image
from depthmark.viewing.events import EventLog
from depthmark.viewing.history import LIVE_S, PLOT_S, CameraHistory, Snapshot
from depthmark.viewing.maps import AttributeMaps
from depthmark.viewing.scene import describe_cloud, describe_image, encode_image

_FRAME_PERIOD_S = 1 / 15
_LISTED_S = 60.0  # A camera that has been silent for longer is no longer offered.
_ROUTES = {"fused": "depth and image", "depth": "depth alone", "color": "the image alone"}

type Mark = Literal["start", "end", "remove"]


class PageRequest(BaseModel):
    """What a browser sends: a request for an update, or with `mark` a change to the events.

    Attributes:
        run_id: The run in which `source` and `face_id` were chosen. They mean nothing in another.
        source: The camera that the user chose, if any.
        face_id: The person that the user chose, if any.
        shown: The `number` of the frame that the page already shows.
        mark: Whether to start `task`, end the task under way, or remove the last event.
        task: The label of the task to start.
    """

    model_config = ConfigDict(extra="forbid", strict=True)

    run_id: str | None = None
    source: str | None = None
    face_id: int | None = None
    shown: float | None = None
    mark: Mark | None = None
    task: str = ""


class Page:
    """The state behind the live page. One thread adds results while another answers browsers.

    Each browser keeps its own choice of camera and person, and names it in every request.

    Args:
        events: Where marked tasks go.
        maps: Makes the attribute maps. It is None if the engine does not use depth.

    Attributes:
        opened: Is set once a browser has asked for an update.
    """

    def __init__(self, events: EventLog, maps: AttributeMaps | None) -> None:
        self.opened = threading.Event()
        self._events, self._maps = events, maps
        self._lock = threading.Lock()
        self._cameras: dict[str, CameraHistory] = {}
        self._watched_s: dict[str | None, float] = {}  # When a page last asked for each camera.
        self._frame_due_s = 0.0

    def warm_up(self) -> None:
        """Load the compiled code now, since a short replay could be over before that is done."""
        depth = np.frombuffer(bytes(8), np.uint16).reshape(2, 2)  # Received frames are read-only.
        frame = Frame(depth=depth, depth_scale=0.001, K=np.eye(3))
        to_image(frame, np.ones((1, 3)))
        if self._maps:
            self._maps(frame, rigid_transform(np.eye(3), np.array([0, 0, 600])))

    def add(self, result: Result, frame: Frame | None, published_s: float) -> None:
        """Take in a result.

        Args:
            result: Any camera's next result.
            frame: Its frame, if that was asked for.
            published_s: The `time.monotonic()` at which the engine published it.
        """
        with self._lock:
            if result.source not in self._cameras:
                if len(self._cameras) >= MAX_SOURCES:
                    del self._cameras[max(self._cameras, key=lambda n: self._cameras[n].silent_s)]
                self._cameras[result.source] = CameraHistory(result)
                self._events.names_sources |= len(self._cameras) > 1
            camera = self._cameras[result.source]
            if camera.is_restarted_by(result):  # No task can span two starts of the clock.
                self._events.end(self._clocks())
            camera.add(result, frame, published_s)

    def next_frame_source(self) -> str | None:
        """Return the camera to ask for a frame now, "" for any, or None if no frame is due."""
        now_s = time.monotonic()
        with self._lock:
            self._watched_s = {n: s for n, s in self._watched_s.items() if now_s - s < LIVE_S}
            if not self._watched_s or now_s < self._frame_due_s:
                return None
            self._frame_due_s = max(self._frame_due_s + _FRAME_PERIOD_S, now_s)
            live = [n for n, c in self._cameras.items() if n in self._watched_s and c.is_live]
            return min(live, key=lambda name: _number(self._cameras[name].snapshot), default="")

    def has_news(self, request: PageRequest) -> bool:
        """Note which camera a page watches, and return whether it has a frame not yet shown."""
        with self._lock:
            camera = self._choose(request)[0]
            self._watched_s[camera.newest.source if camera else None] = time.monotonic()
            self.opened.set()
            return bool(camera and camera.snapshot and _number(camera.snapshot) != request.shown)

    def mark(self, mark: Mark, task: str) -> None:
        """Change the events as `PageRequest.mark` says, at the time of the newest result."""
        with self._lock:
            if mark == "start":
                live = [name for name, camera in self._cameras.items() if camera.is_live]
                self._events.start(task, self._clocks(), live)
            elif mark == "end":
                self._events.end(self._clocks())
            else:
                self._events.remove_last()

    def close(self) -> None:
        """End the task that is under way.

        Raises:
            DepthmarkError: The events cannot be saved.
        """
        with self._lock:
            self._events.close(self._clocks())

    def update(self, request: PageRequest) -> dict[str, Any]:
        """Return all that a page shows now, for static/page.js to draw."""
        with self._lock:
            camera, face_id = self._choose(request)
            update: dict[str, Any] = {"state": "no frames", "tasks": self._describe_tasks(camera)}
            if camera is None:
                return update | {"detail": "Waiting for the first frame."}
            update |= self._describe_camera(camera, face_id)
            if not camera.is_live:
                silence = f"The camera or the engine has sent nothing for {camera.silent_s:.0f} s."
                return update | {"detail": silence}
            snapshot = camera.snapshot
            result = snapshot.result if snapshot else camera.newest

        face = next((face for face in result.faces if face.id == face_id), None)
        update |= {
            "state": "tracking" if result.faces else "no face",
            "people": sorted(face.id for face in result.faces),
            "face": _describe_face(face) if face else None,
        }
        advice = [f"Person {face_id} is not in view."] if result.faces and not face else []
        if snapshot:
            update |= self._describe_frame(snapshot, face)
            if face or not result.faces:
                advice += advise(snapshot.frame, face, self._maps is not None)
        return update | {"advice": [*advice, *update["advice"]]}

    def _clocks(self) -> dict[str, float]:
        return {name: camera.newest.time_s for name, camera in self._cameras.items()}

    def _choose(self, request: PageRequest) -> tuple[CameraHistory | None, int | None]:
        """Return the camera and the face's id that a page chose, or else the ones to show."""
        if not (cameras := list(self._cameras.values())):
            return None, None
        if request.run_id != cameras[0].newest.run_id:
            request = PageRequest()
        if request.source in self._cameras:
            camera = self._cameras[request.source]
        else:  # This is the first camera that is live, or else the last to fall silent.
            camera = min(cameras, key=lambda each: max(each.silent_s, LIVE_S))
        return camera, camera.nearest_id if request.face_id is None else request.face_id

    def _describe_camera(self, camera: CameraHistory, face_id: int | None) -> dict[str, Any]:
        listed = {n: c for n, c in self._cameras.items() if c is camera or c.silent_s < _LISTED_S}
        silent = [name for name, each in listed.items() if not each.is_live and each is not camera]
        has_depth = self._maps is not None and camera.has_depth
        return {
            "run_id": camera.newest.run_id,
            "source": camera.newest.source,
            "sources": [(name, _camera_label(name)) for name in listed],
            "fps": camera.fps() if camera.is_live else 0,
            "face_id": face_id,
            "has_depth": has_depth,
            "plots": camera.plots(face_id, with_mm=has_depth is not False),
            "advice": [f"The camera {_camera_label(name)} sends no frames." for name in silent],
        }

    def _describe_frame(self, snapshot: Snapshot, face: Face | None) -> dict[str, Any]:
        frame, result, _ = snapshot
        described = {"number": _number(snapshot), "image": describe_image(frame, result, face)}
        if self._maps is None:
            return described
        maps = self._maps(frame, face.pose.matrix) if face and not face.pose.assumed else None
        return described | {
            "cloud": describe_cloud(frame, face),
            "maps": None if maps is None else encode_image(np.hstack(list(maps)), ".png"),
        }

    def _describe_tasks(self, camera: CameraHistory | None) -> dict[str, Any] | None:
        log = self._events
        if not log.tasks:
            return None
        events = [e for e in log.events if camera and e.source == camera.newest.source]
        now_s = camera.now_s if camera else 0.0
        return {
            "buttons": [
                {"label": task, "key": key, "count": sum(e.label == task for e in events)}
                for task, key in zip(log.tasks, TASK_KEYS, strict=False)
            ],
            "under_way": log.under_way and log.under_way.label,
            "last": events[-1] if events else None,
            "now_s": now_s,
            "recent": [e for e in events if e.end_s is None or e.end_s > now_s - PLOT_S],
            "files": printable(" and ".join(path.name for path in log.paths)),
            "problem": printable(log.problem),
        }


def _number(snapshot: Snapshot | None) -> float:
    """Return a number that tells a camera's frames apart, and grows from each to the next."""
    return snapshot.published_s if snapshot else -math.inf


def _camera_label(source: str) -> str:
    return one_line(source) or "(unnamed)"


def _describe_face(face: Face) -> dict[str, Any]:
    pose = face.pose
    return {
        "distance_mm": float(np.linalg.norm(pose.position_mm)),
        "assumed": pose.assumed,
        "angles_deg": [pose.yaw_deg, pose.pitch_deg, pose.roll_deg],
        "route": _ROUTES.get(face.route, face.route),
    }
