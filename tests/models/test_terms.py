import json
import shutil

import numpy as np
from helpers import DEMO, ROOT, demo_frame, run, save_clip

from depthmark import Tracker
from depthmark.models.spec import WEIGHTS_DIR
from depthmark.models.weight_files import RESEARCH_TERMS, ROUTE_FILES, read_terms

RESEARCH = ROOT / "research-weights"


def test_research_weights_name_their_terms_once_and_the_results_record_them(tmp_path):
    clip = save_clip(tmp_path / "clip.npz", 2, color=DEMO["color"][:2])
    for name, options, count in (("free", [], 0), ("research", ["--weights", RESEARCH], 1)):
        done = run("track", clip, "--out", tmp_path / f"{name}.csv", *options)
        assert done.returncode == 0, done.stderr
        assert done.stderr.count("research only") == count
        about = json.loads(next(tmp_path.glob(f"{name}*.about.json")).read_text())
        assert about.get("terms") == (RESEARCH_TERMS if count else None)


def test_research_weights_hold_only_the_files_that_differ():
    files = [path for path in RESEARCH.iterdir() if path.name != "TERMS.txt"]
    assert files
    assert all(path.read_bytes() != (WEIGHTS_DIR / path.name).read_bytes() for path in files)


def test_colour_weights_from_before_the_eye_network_keep_their_own_points(tmp_path):
    for name in set(ROUTE_FILES["color"]) - {"eyes.onnx"}:
        shutil.copy(WEIGHTS_DIR / name, tmp_path)
    trackers = Tracker("color", weights=tmp_path), Tracker("color", without=["eyes"])
    early, own = (each.process(demo_frame(color=DEMO["color"][0])).faces[0] for each in trackers)
    assert np.array_equal(early.points_px, own.points_px)
    assert early.gaze is not None
    assert read_terms(tmp_path) == RESEARCH_TERMS
