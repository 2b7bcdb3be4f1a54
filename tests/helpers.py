"""What several test files share."""

import itertools
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import strategies as st

from depthmark import Face, Frame, Pose, Result, mesh
from depthmark.defaults import DEMO_CLIP
from depthmark.geometry import rigid_transform

ROOT = Path(__file__).parent.parent
DEMO = dict(np.load(DEMO_CLIP))
DEPTHMARK = [sys.executable, "-m", "depthmark"]
STARTING_S = 90  # generous, since a first start compiles

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and permissions")


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def free_endpoint():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def demo_frame(number=0, **changes):
    return Frame(**{"depth": DEMO["depth"][number], "depth_scale": 0.001, "K": DEMO["K"]} | changes)


def save_clip(path, frames=5, **changes):
    """The start of the demo. A change of None leaves that array out."""
    arrays = {"depth": DEMO["depth"][:frames], "depth_scale": 0.001, "K": DEMO["K"]} | changes
    np.savez(path, **{name: value for name, value in arrays.items() if value is not None})
    return path


def run(*arguments):
    command = [*DEPTHMARK, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)


def run_side_by_side(*commands):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda command: run(*command), commands))


def assert_one_line_error(done, *words):
    errors = done.stderr.splitlines()
    assert done.returncode == 2, done.stderr
    assert len(errors) == 1, done.stderr
    for word in words:
        assert str(word) in errors[0]


def error_mm(face, true_mm):
    return np.linalg.norm(face.points_mm - true_mm, axis=1).mean()


def wait_until(condition, timeout_s):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"nothing within {timeout_s} s"
        time.sleep(0.02)
    return value


def take(subscriber, count, first_s=STARTING_S):
    results = []
    for timeout_s in itertools.islice(itertools.chain([first_s], itertools.repeat(10)), count):
        results.append(subscriber.recv(timeout_s))
        assert results[-1] is not None, f"only {len(results) - 1} of {count} results"
    return results


def fresh_result(subscriber, timeout_s):
    """The first result with a face that was captured after this call."""
    now_ns, deadline_s = time.time_ns(), time.monotonic() + timeout_s
    while result := subscriber.recv(max(deadline_s - time.monotonic(), 0)):
        if result.timestamp_ns > now_ns and result.faces:
            return result
    raise AssertionError(f"no fresh result within {timeout_s} s")


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Started:
    """A command in the background, in a process group of its own."""

    def __init__(self, command, log):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, start_new_session=True
            )

    @property
    def output(self):
        return self._log.read_text()

    def family(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def worker(self, name):
        """The engine is the worker that listens."""
        for process in self.family()[1:]:
            listens = any(c.status == psutil.CONN_LISTEN for c in process.net_connections())
            if "spawn_main" in " ".join(process.cmdline()) and listens == (name == "engine"):
                return process
        raise AssertionError(f"no {name} process")

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)

    def kill_all(self):
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()


damage = st.tuples(
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), max_size=4),
    st.none() | st.integers(0, 10**6),
)


def damaged(data, edits, cut):
    data = bytearray(data)
    for place, value in edits:
        data[place % len(data)] = value
    return bytes(data if cut is None else data[: cut % len(data)])


def demo_mesh():
    """The head in the demo's first frame, as a grid of points with NaN for none, and as a mesh."""
    import trimesh

    rows, columns = np.mgrid[30:200, 150:275]
    z_mm = np.where(DEMO["depth"][0] > 0, DEMO["depth"][0], np.nan)[rows, columns]
    grid_mm = (
        np.dstack([(columns - 211.5) / 330, (rows - 119.5) / 330, z_mm * 0 + 1]) * z_mm[..., None]
    )
    cells, vertices = np.arange(z_mm.size).reshape(z_mm.shape), grid_mm.reshape(-1, 3)
    corners = np.dstack([cells[:-1, :-1], cells[:-1, 1:], cells[1:, 1:], cells[1:, :-1]])
    faces = corners[..., [0, 2, 1, 0, 3, 2]].reshape(-1, 3)
    return grid_mm, trimesh.Trimesh(vertices, faces[np.ptp(vertices[faces, 2], axis=1) < 20])


def vrml(vertices, polygons, before=""):
    points = ",\r\n".join(" ".join(map(str, vertex)) for vertex in vertices)
    faces = " ".join(", ".join(map(str, [*polygon, -1])) + "," for polygon in polygons)
    return (
        f"#VRML V2.0 utf8\n# a point [ in a comment\nTransform {{ {before} children [ Shape {{\n"
        'appearance Appearance { texture ImageTexture { url "scale 2 #1.bmp" } }\n'
        f"geometry IndexedFaceSet {{ coord Coordinate {{ point [\n{points} ] }}\n"
        f"texCoord TextureCoordinate {{ point [ 0 0, 1 1 ] }} texCoordIndex [ 0 1 0 -1 ]\n"
        f"coordIndex [ {faces} ] }} }} ] }}\n"
    ).encode()


def bnt(grid_mm):
    rows, columns, _ = grid_mm.shape
    planes = np.nan_to_num(np.dstack([grid_mm, grid_mm[..., :2] * 0]), nan=-1e9)[::-1]
    header = struct.pack("<HHdH5sI", rows, columns, -1e9, 5, b"a.png", planes.size)
    return header + planes.transpose(2, 0, 1).astype("<f8").tobytes()


def pts_text(points_px):
    rows = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in points_px)
    return f"version: 1\nn_points:  68\n{{\n{rows}}}\n"


def whole_face(**changes):
    """A made-up face with every field, whose left eye is shut. It needs no tracker."""
    points_mm = np.random.default_rng(0).uniform(-50, 50, (68, 3)).astype(np.float32)
    gaze, shut = np.float32([0.36, 0.48, -0.8]), np.full(3, np.nan, np.float32)
    coefficients = np.zeros(mesh.COEFFICIENT_COUNT, np.float32)
    coefficients[0], coefficients[mesh.TRANSFORM] = mesh.MESH_VERSION, np.eye(3, 4).ravel()
    coefficients[mesh.IDENTITY.start] = 1.5
    fields = {
        "id": 3,
        "score": 0.75,
        "route": "fused",
        "points_mm": points_mm + np.float32([0, 0, 600]),
        "points_px": points_mm[:, :2] + 200,
        "points_head_mm": points_mm,
        "sigma_mm": np.ones(68, np.float32),
        "visible": np.arange(68) > 3,
        "pose": Pose.from_matrix(rigid_transform(np.eye(3), np.array([10, 20, 600]))),
        "blendshapes": {"jawOpen": 0.5, "eyeBlinkLeft": 1.0},
        "distances_mm": {"mouth_width": 50.0},
        "iris_px": np.float32([[180, 190], shut[:2]]),
        "iris_mm": np.float32([[-31, 2, 598], shut]),
        "gaze": gaze,
        "gaze_by_eye": np.stack([gaze, shut]),
        "action_units": {"AU12": 2.5, "AU01": 0.25},
        "mesh_coefficients": coefficients,
    }
    return Face(**fields | changes)


def result_with(*faces, index=0):
    return Result("run", "camera", index, index * 10**9 // 30, index / 30, list(faces))
