import json
import os
import sys
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
from filelock import FileLock
from helpers import ROOT, Started, free_endpoint
from hypothesis import HealthCheck, settings

import depthmark
from depthmark.errors import DepthmarkError
from depthmark.models.spec import EXPRESSIONS

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slowest first, so that both workers end together, and those that run alone last."""
    first = ("test_accuracy", "test_train_command", "test_backends", "test_networks")
    items.sort(key=lambda i: (bool(i.get_closest_marker("alone")), i.path.stem not in first))
    for item in items:  # a file stays with one worker, which then makes its fixtures once
        group = "alone" if item.get_closest_marker("alone") else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def locks(tmp_path_factory, worker_id):
    """By name, and shared by the workers."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    return cache(lambda name: FileLock(folder / f"{name}.lock"))


@pytest.fixture(scope="session", autouse=True)
def compiled(locks):
    """Fills numba's cache once, for every process that the tests start."""
    with locks("compiling"):
        depthmark.Tracker().warm_up()


@pytest.fixture(autouse=True)
def share_of_the_computer(request, locks, worker_id):
    """A test that is marked `alone` has deadlines, so the other workers wait for it."""
    workers = [f"gw{n}" for n in range(int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)))]
    with ExitStack() as stack:
        with locks("queue"):
            for name in workers if request.node.get_closest_marker("alone") else [worker_id]:
                stack.enter_context(locks(name))
        yield


@pytest.fixture
def endpoint():
    return free_endpoint()


@pytest.fixture
def subscriber(endpoint):
    with depthmark.Subscriber(endpoint) as subscribed:
        yield subscribed


@pytest.fixture
def start(tmp_path):
    started = []

    def start_one(*command):
        started.append(Started(command, tmp_path / f"process-{len(started)}.log"))
        return started[-1]

    yield start_one
    for each in started:
        each.kill_all()
        print(each.output)


@pytest.fixture(scope="session")
def rs():
    from depthmark.capture.realsense.sdk import load_sdk

    try:
        return load_sdk()
    except DepthmarkError as error:
        pytest.skip(str(error))


@pytest.fixture
def rig(start, tmp_path, endpoint):
    def start_rig(**options):
        arguments = json.dumps({"publish": endpoint, **options}, default=str)
        return start(sys.executable, ROOT / "tests" / "rig.py", tmp_path, arguments)

    return start_rig


@pytest.fixture(scope="session")
def egg(tmp_path_factory):
    """A stand-in for the head model, laid out both as its authors do and as one .npz."""
    folder = tmp_path_factory.mktemp("egg")
    (meshes := folder / "ICT-FaceKit" / "FaceXModel").mkdir(parents=True)
    up, around = np.meshgrid(np.linspace(-1.5, 1.5, 24), np.linspace(-3.1, 3.1, 32), indexing="ij")
    unit = np.stack([np.cos(up) * np.sin(around), np.sin(up), np.cos(up) * np.cos(around)], axis=-1)
    neutral = (unit.reshape(-1, 3) * (8, 12, 11)).round(4)
    index = np.arange(len(neutral)).reshape(24, 32)
    quads = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], -1).reshape(
        -1, 4
    )
    names = [n.replace("Left", "_L").replace("Right", "_R") for n in EXPRESSIONS]
    names = [{"jaw_L": "jawLeft"}.get(name, name) for name in [*names, "eyeLookUp_L"]]
    shifts = np.random.default_rng(0).normal(0, 0.1, (3 + len(names), len(neutral), 3)).round(4)
    landmarks = index[7:16, 12:20].ravel()[:68]

    def write(name, vertices, more=""):
        (meshes / f"{name}.obj").write_text(
            "".join(f"v {x} {y} {z}\n" for x, y, z in vertices) + more
        )

    faces = ["f " + " ".join(f"{v + 1}/1/1" for v in quad) for quad in quads]
    lines = [
        "vt 0 0",
        "vn 0 0 1",
        "",
        "usemtl M_Face",
        *faces[:-9],
        "usemtl M_EyeLashes",
        *faces[-9:],
    ]
    write("generic_neutral_mesh", neutral, "\n".join(lines))
    for name, shift in zip(
        ["identity000", "identity001", "identity002", *names], shifts, strict=True
    ):
        write(name, neutral + shift)
    listing = {"expressions": names, "idx_to_landmark_verts": landmarks.tolist()}
    (meshes / "vertex_indices.json").write_text(json.dumps(listing))
    triangles = quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    np.savez(
        folder / "ict_facekit.npz",
        neutral=neutral.astype(np.float32),
        identity=shifts[:3],
        expression=shifts[3:],
        expression_names=names,
        triangles=triangles,
        triangle_material=(np.arange(len(triangles)) >= len(triangles) - 18).astype(int),
        material_names=["M_Face", "M_EyeLashes"],
        landmark_vertices=landmarks,
    )
    return folder
