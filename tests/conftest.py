import json
import sys

import pytest
from helpers import ROOT, Started, free_endpoint
from hypothesis import HealthCheck, settings

import depthmark
from depthmark.errors import DepthmarkError

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """Fills numba's cache once, for every process that the tests start."""
    depthmark.Tracker().warm_up()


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
    from depthmark.capture.realsense_sdk import load_sdk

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
