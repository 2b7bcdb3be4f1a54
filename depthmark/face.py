"""Defines what the tracker reports. Left and right are the subject's own.

`streaming/fields.py` declares how each of a face's fields is sent and stored.
"""

from dataclasses import dataclass, field
from difflib import get_close_matches

import numpy as np

from depthmark.geometry import angles_from_rotation
from depthmark.names import GROUPS, POINT_NAMES


@dataclass(eq=False)
class Pose:
    """Where the head is, and which way it is turned.

    The head's frame is fixed to the skull, with its origin between the outer eye corners. Its axes
    equal the camera's when the head is upright and looks back along the optical axis.

    Attributes:
        matrix: The (4, 4) transform from the head's frame to the camera's, in millimetres.
        position_mm: The (3,) origin of the head in the camera's frame.
        yaw_deg: The first angle of R = Ry(yaw) @ Rx(pitch) @ Rz(roll).
        pitch_deg: The second angle.
        roll_deg: The third angle.
        assumed: True without depth, where the position rests on an assumed size of the head.
    """

    matrix: np.ndarray
    position_mm: np.ndarray
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    assumed: bool = False

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, assumed: bool = False) -> Pose:
        """Return the pose for a (4, 4) transform from the head's frame to the camera's."""
        return cls(matrix, matrix[:3, 3].copy(), *angles_from_rotation(matrix), assumed)


@dataclass(eq=False)
class Face:
    """One face in one frame.

    The camera's frame is the depth camera's, with x right, y down and z forward. Nothing is
    invented: whatever is in millimetres is None without depth, and the eyes are None without an
    image. The right eye comes first, and the row of a shut or hidden eye is NaN.

    Attributes:
        id: A number that stays while the face is tracked, and is never reused in a run.
        score: The probability that the points are good. Most bad faces score under 0.8.
        route: What measured the face: "depth", "color" or "fused".
        points_mm: The (68, 3) landmarks in the camera's frame.
        points_px: The (68, 2) landmarks in the colour image, or else in the depth image.
        points_head_mm: The (68, 3) landmarks in the head's frame.
        sigma_mm: The (68,) standard deviation of each landmark along each axis.
        visible: The (68,) booleans that say which landmarks the camera sees.
        pose: The head's position and rotation.
        blendshapes: The weight for each ARKit name whose points are in sight.
        distances_mm: The length of each named distance whose points are in sight.
        names: The points' names in order: iBUG's 68, or the scheme of fine-tuned weights.
        iris_px: The (2, 2) centres of the irises, in the same image as `points_px`.
        iris_mm: The (2, 3) centres of the irises in the camera's frame.
        gaze: The (3,) unit vector along which the person looks, in the camera's frame.
        gaze_by_eye: The (2, 3) unit vectors along which each eye looks.
        action_units: The intensity from 0 to 5 of each action unit in sight, such as "AU12".
        mesh_coefficients: The numbers from which the mesh is built, or None without depth.
    """

    id: int
    score: float
    route: str
    points_mm: np.ndarray | None
    points_px: np.ndarray
    points_head_mm: np.ndarray | None
    sigma_mm: np.ndarray | None
    visible: np.ndarray
    pose: Pose
    blendshapes: dict[str, float]
    distances_mm: dict[str, float] = field(default_factory=dict)
    names: tuple[str, ...] = POINT_NAMES
    iris_px: np.ndarray | None = None
    iris_mm: np.ndarray | None = None
    gaze: np.ndarray | None = None
    gaze_by_eye: np.ndarray | None = None
    action_units: dict[str, float] = field(default_factory=dict)
    mesh_coefficients: np.ndarray | None = None

    @property
    def mesh_mm(self) -> np.ndarray | None:
        """The mesh's (V, 3) vertices in the camera's frame, or None without depth.

        They are built anew on each reading. `depthmark.MESH_TRIANGLES` joins them.
        """
        if self.mesh_coefficients is None:
            return None
        from depthmark.mesh import head_mesh_mm  # Only those who read the mesh load its model.

        pose = self.pose.matrix.astype(np.float32)
        return head_mesh_mm(self.mesh_coefficients) @ pose[:3, :3].T + pose[:3, 3]

    def index(self, name: str) -> int | slice:
        """Return where a named point or group is in each of the points' arrays.

        Raises:
            KeyError: No point or group has that name.
        """
        if name in self.names:
            return self.names.index(name)
        groups = GROUPS if self.names == POINT_NAMES else {}
        if name not in groups:
            similar = get_close_matches(str(name), [*self.names, *groups], n=1)
            hint = f"did you mean {similar[0]}?" if similar else "see face.names"
            raise KeyError(f"{name!r} names no point or group: {hint}")
        return groups[name]

    def __getitem__(self, name: str) -> np.ndarray | None:
        """Return a point's (3,) or a group's (N, 3) of `points_mm`, or None without depth."""
        index = self.index(name)
        return None if self.points_mm is None else self.points_mm[index]


@dataclass(eq=False)
class Result:
    """The faces in one processed frame.

    Attributes:
        run_id: A text that is the same for a whole run, restarts included.
        source: The name of the camera or the file.
        frame_index: The frame's number. A dropped frame shows as a gap.
        timestamp_ns: The time of capture: Unix time when live, and the recorded time in a file.
        time_s: The time since the source's first frame.
        faces: The faces, in the order of their ids.
    """

    run_id: str
    source: str
    frame_index: int
    timestamp_ns: int
    time_s: float
    faces: list[Face]
