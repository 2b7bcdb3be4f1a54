from pathlib import Path

import pytest

from depthmark.config import Settings, load_settings
from depthmark.errors import DepthmarkError


def load(tmp_path, text, encoding="utf-8", **flags):
    (tmp_path / "settings.yaml").write_bytes(text.encode(encoding))
    return load_settings(tmp_path / "settings.yaml", **flags)


def test_flags_win_over_the_file_and_the_file_over_defaults(tmp_path):
    settings = load(tmp_path, "max_faces: 2\nsmooth: no\ncamera: demo", max_faces=3, smooth=None)
    assert settings == Settings(max_faces=3, smooth=False, camera=("demo",))
    assert load(tmp_path, "camera: demo", replay="a.npz") == Settings(replay=Path("a.npz"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(tmp_path, encoding):
    text = "# café\r\nmax-faces: 010\r\ndepth_scale: 1e-3\r\nweights:\r\nintrinsics: 1, 2,3,4\r\n"
    expected = Settings(max_faces=10, depth_scale=0.001, intrinsics=(1, 2, 3, 4))
    assert load(tmp_path, text, encoding) == expected


def test_a_camera_s_kind_is_in_any_case_and_its_serial_as_typed(tmp_path):
    assert load(tmp_path, "camera: [RealSense:F01, Demo]").camera == ("realsense:F01", "demo")


def test_paths_are_relative_to_the_file(tmp_path):
    assert load(tmp_path, "replay: takes/1.npz").replay == tmp_path / "takes" / "1.npz"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_face: 2", "did you mean max_faces"),
        ("max_face:", "did you mean max_faces"),
        ("max_faces: many", "max_faces should be a valid integer"),
        ("max_faces:2", "space after the colon"),
        ("mode: dept", "mode should be 'auto', 'depth'"),
        ("depth_scale: 0,001", "depth_scale"),
        ("smooth: true\nsmooth: false", "line 2: 'smooth' is set twice"),
        ("engine:\n  mode: depth", "not nested"),
        ("mode: [", "not valid YAML"),
        ("a: " + "[" * 5000, "not valid YAML"),
        ("#" * 20000, "at most"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, words):
    with pytest.raises(DepthmarkError, match=rf"settings\.yaml: .*{words}"):
        load(tmp_path, text)
