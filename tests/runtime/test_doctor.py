import shutil
import socket

from helpers import free_endpoint, run

from depthmark.config import Settings
from depthmark.models.spec import WEIGHTS_DIR
from depthmark.runtime import doctor


def test_a_healthy_computer_passes_and_a_taken_port_gets_a_remedy(endpoint):
    ports = ["--publish", endpoint, "--frames", free_endpoint()]
    done = run("doctor", *ports, "--view-port", free_endpoint().rpartition(":")[2])
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok    self-test: a subscriber gets a result" in done.stdout
    with socket.create_server(("127.0.0.1", int(endpoint.rpartition(":")[2]))) as taken:
        settings = Settings(
            publish=endpoint, frames=free_endpoint(), view_port=taken.getsockname()[1]
        )
        publish, frames, view = doctor.ports(settings)
    assert (publish.level, frames.level, view.level) == ("FAULT", "ok", "note")
    assert "in use" in publish.text
    assert "--publish" in publish.remedy


def test_damaged_weights_and_a_missing_back_end_are_faults(tmp_path):
    (tmp_path / "landmarker.onnx").write_bytes(b"junk")
    shutil.copy(WEIGHTS_DIR / "detector.onnx", tmp_path)
    (finding,) = (f for f in doctor.self_test(Settings(weights=tmp_path)) if f.level == "FAULT")
    assert "landmarker.onnx" in finding.text
    assert finding.remedy


def test_a_tracker_that_sees_nothing_fails_the_self_test(monkeypatch):
    monkeypatch.setattr("depthmark.engine.tracking.tracks.TrackManager.add", lambda *_: None)
    faults = [f.text for f in doctor.self_test(Settings(backend="onnx")) if f.level == "FAULT"]
    assert faults == ["self-test: the demo's head is missed or misplaced"]


def test_cameras_and_their_usb_speed(rs):
    from software_camera import SoftwareCamera

    cameras = [SoftwareCamera("1", "3.2"), SoftwareCamera("2", "2.1")]
    fast, slow = doctor.realsense(lambda: [camera.device for camera in cameras])
    assert (fast.level, slow.level) == ("ok", "FAULT")
    assert "realsense:2" in slow.text
    assert "USB 3" in slow.remedy
    assert "udev" in next(doctor.realsense(list)).remedy
