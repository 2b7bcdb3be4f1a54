"""What the tracker reports. Left and right are the subject's own."""

from dataclasses import dataclass, field
from difflib import get_close_matches

import numpy as np

from depthmark.geometry import angles_from_rotation
from depthmark.names import GROUPS, POINT_NAMES


@dataclass(eq=False)
class Pose:
    """The head's frame is fixed to the skull, with its origin between the outer eye corners.

    Its axes equal the camera's when the head is upright and looks back along the optical axis.
    R = Ry(yaw) @ Rx(pitch) @ Rz(roll).
    """

    matrix: np.ndarray  # (4, 4), head to camera, mm
    position_mm: np.ndarray  # (3,)
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    assumed: bool = False  # without depth, the position assumes the head's size

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, assumed: bool = False) -> "Pose":
        return cls(matrix, matrix[:3, 3].copy(), *angles_from_rotation(matrix), assumed)


@dataclass(eq=False)
class Face:
    """Points are in the order of `names`. Without depth, those in mm and their sigma are None."""

    id: int  # stable while the face is tracked, and never reused in a run
    score: float  # 0 to 1
    route: str  # "depth", "color" or "fused"
    points_mm: np.ndarray | None  # (68, 3), from the depth camera: x right, y down, z forward
    points_px: np.ndarray  # (68, 2), in the colour image if there is one, else the depth image
    points_head_mm: np.ndarray | None  # (68, 3), in the head's frame
    sigma_mm: np.ndarray | None  # (68,), the standard deviation along each axis
    visible: np.ndarray  # (68,) bool
    pose: Pose
    blendshapes: dict[str, float]  # ARKit name to weight, for those whose points are in sight
    distances_mm: dict[str, float] = field(default_factory=dict)  # likewise, and only with depth
    names: tuple[str, ...] = POINT_NAMES  # iBUG's 68, or the scheme of fine-tuned weights

    def index(self, name: str) -> int | slice:
        """Where a point or a group is in each of the arrays."""
        if name in self.names:
            return self.names.index(name)
        groups = GROUPS if self.names == POINT_NAMES else {}
        if name not in groups:
            similar = get_close_matches(str(name), [*self.names, *groups], n=1)
            hint = f"did you mean {similar[0]}?" if similar else "see face.names"
            raise KeyError(f"{name!r} names no point or group: {hint}")
        return groups[name]

    def __getitem__(self, name: str) -> np.ndarray | None:
        """A point's (3,) or a group's (N, 3) of `points_mm`."""
        index = self.index(name)
        return None if self.points_mm is None else self.points_mm[index]


@dataclass(eq=False)
class Result:
    """One for every processed frame. A dropped frame shows as a gap in `frame_index`."""

    run_id: str
    source: str
    frame_index: int
    timestamp_ns: int  # of capture: Unix time when live, else the recorded time
    time_s: float  # since the source's first frame
    faces: list[Face]
