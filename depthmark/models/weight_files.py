"""Which files hold the weights, and where they are looked for."""

import hashlib
from pathlib import Path

from depthmark.errors import DepthmarkError, error_context
from depthmark.models.spec import WEIGHTS_DIR, WEIGHTS_FORMAT

ROUTE_FILES = {
    "depth": ("landmarker.onnx", "detector.onnx"),
    "color": ("color_landmarker.onnx", "color_detector.onnx", "affine_start.onnx", "forests.npz"),
    "scheme": ("scheme.json",),
}
ROUTES = ("depth", "color")


def route_folders(weights: Path | None, mode: str = "auto") -> dict[str, Path]:
    """For the mode's routes: `weights` if it has any of their files, or else the shipped ones.

    Fine-tuned weights also have a "scheme", in every mode.
    """
    folders = dict.fromkeys([mode] if mode in ROUTES else ROUTES, WEIGHTS_DIR)
    if weights is None:
        return folders
    if (weights / "run.json").exists() and (weights / "weights").is_dir():  # the run's own folder
        weights /= "weights"
    own = [r for r, names in ROUTE_FILES.items() if any((weights / n).exists() for n in names)]
    if not own:
        wanted = " nor ".join(ROUTE_FILES[route][0] for route in ROUTES)
        raise DepthmarkError(f"{weights}: it holds neither {wanted}")
    return folders | {part: weights for part in own if part in folders or part not in ROUTES}


def weights_hash(folders: dict[str, Path]) -> str:
    digest = hashlib.sha256()
    for route, folder in folders.items():
        for name in ROUTE_FILES[route]:
            with error_context(folder / name):
                digest.update((folder / name).read_bytes())
    return digest.hexdigest()[:16]


def check_format(found: object) -> None:
    if str(found) != str(WEIGHTS_FORMAT):
        raise DepthmarkError(f"has weights format {found}; this version reads {WEIGHTS_FORMAT}")
