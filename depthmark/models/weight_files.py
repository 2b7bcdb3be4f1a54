"""Which files hold the weights, and where they are looked for."""

import hashlib
from pathlib import Path

from depthmark.errors import DepthmarkError, error_context
from depthmark.models.spec import WEIGHTS_DIR, WEIGHTS_FORMAT

ROUTE_FILES = {
    "depth": ("landmarker.onnx", "detector.onnx"),
    "color": (
        "color_landmarker.onnx",
        "color_detector.onnx",
        "affine_start.onnx",
        "forests.npz",
        "eyes.onnx",
    ),
    "scheme": ("scheme.json",),
}
ROUTES = ("depth", "color")
RESEARCH_TERMS = "trained on iBUG 300-W (Sagonas et al.), and so for non-commercial research only"
_TERMS_FILE = "TERMS.txt"
# A folder of colour weights may leave these out, and then the shipped ones serve.
_OPTIONAL = ("color_detector", "affine_start", "eyes")


def route_folders(weights: Path | None, mode: str = "auto") -> dict[str, Path]:
    """Return the folder for each of the mode's routes: `weights` if it has their files, or ours.

    Fine-tuned weights also have a "scheme", in every mode.

    Raises:
        DepthmarkError: `weights` holds no weights.
    """
    folders = dict.fromkeys([mode] if mode in ROUTES else ROUTES, WEIGHTS_DIR)
    if weights is None:
        return folders
    if (weights / "run.json").exists() and (weights / "weights").is_dir():  # It is a run's folder.
        weights /= "weights"
    own = [r for r, names in ROUTE_FILES.items() if any((weights / n).exists() for n in names)]
    if not own:
        wanted = " nor ".join(ROUTE_FILES[route][0] for route in ROUTES)
        raise DepthmarkError(f"{weights}: it holds neither {wanted}")
    return folders | {part: weights for part in own if part in folders or part not in ROUTES}


def locate(folder: Path, name: str) -> Path:
    """Return the path of one of a folder's files, or of a network's files less their suffix."""
    stem = Path(name).stem
    is_left_out = stem in _OPTIONAL and not any(folder.glob(f"{stem}.*"))
    return (WEIGHTS_DIR if is_left_out else folder) / name


def read_terms(folder: Path) -> str | None:
    """Return the terms that limit the use of a folder's weights, or None if they are free."""
    if (path := folder / _TERMS_FILE).exists():
        with error_context(path):
            return " ".join(path.read_text(encoding="utf-8-sig", errors="replace").split())
    # All colour weights from before the eye network had learned from 300-W.
    is_early = (folder / "color_landmarker.onnx").exists() and not (folder / "eyes.onnx").exists()
    return RESEARCH_TERMS if is_early else None


def color_terms(folders: dict[str, Path]) -> str | None:
    """Return the terms of the weights that `route_folders` chose. Only colour's can have any."""
    return read_terms(folders["color"]) if "color" in folders else None


def write_terms(terms: str, folder: Path) -> None:
    """Record the terms of a folder's weights in it."""
    (folder / _TERMS_FILE).write_text(terms + "\n", encoding="utf-8")


def weights_hash(folders: dict[str, Path]) -> str:
    """Return a short digest of the files that `route_folders` chose."""
    digest = hashlib.sha256()
    for route, folder in folders.items():
        for name in ROUTE_FILES[route]:
            with error_context(path := locate(folder, name)):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def check_format(found: object) -> None:
    """Raise a `DepthmarkError` unless this version reads the weights format that was found."""
    if str(found) != str(WEIGHTS_FORMAT):
        raise DepthmarkError(f"has weights format {found}; this version reads {WEIGHTS_FORMAT}")
