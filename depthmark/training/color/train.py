"""`depthmark train color`: fit the photos, render, train each stage, export."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from tqdm import tqdm

from depthmark.datasets.w300 import is_for_validation, labelled_photos, read_backgrounds
from depthmark.engine.color.forests import Forests
from depthmark.errors import DepthmarkError
from depthmark.models.spec import WEIGHTS_FORMAT
from depthmark.synthetic.person import PersonRenderer, load_people
from depthmark.training.color import recipes
from depthmark.training.color.forest_fit import grow_forests, weigh_forests
from depthmark.training.color.renderer import ColorRenderer
from depthmark.training.color.samples import photo_face_crop
from depthmark.training.color.scenes import Gallery
from depthmark.training.color.shape_fit import fit_heads
from depthmark.training.export import export
from depthmark.training.loop import Recipe, draw
from depthmark.training.run import SPLITS, Run
from depthmark.training.shards import Render, save_array

# The full recipe. A set's place here seeds it.
RENDERS = {"renders": 26_000, "decoys": 3_000, "scenes": 80_000, "false": 12_000, "dolls": 3_000}
STEPS = {"color_detector": 12_000, "affine_start": 3_000, "color_landmarker": 18_000}
_FRACTIONS = {
    "photos": 0.5, "rare": 0.06, "renders": 0.28, "dolls": 0.03, "decoys": 0.04, "false": 0.09
}  # fmt: skip
_RARE_QUANTILE = 0.08
_SHAPE_MODEL_FACES = 4000

Shards = dict[str, list[np.ndarray]]  # by split


def prepare_photos(
    people: PersonRenderer, photos: list[tuple[Path, np.ndarray]], fitted: Path
) -> None:
    """Writes the face crops and fits of each split, and last the offsets."""
    is_held_out = np.array([is_for_validation(path) for path, _ in photos])
    if is_held_out.all() or not is_held_out.any():
        raise DepthmarkError(f"{len(photos)} photos are too few to keep some for validation")
    fits, offsets_mm = fit_heads(people, np.array([labels for _, labels in photos]))
    pairs = zip(tqdm(photos, "cutting out faces", unit="photo"), fits, strict=True)
    face_crops, transforms = zip(
        *(photo_face_crop(people, *p, fit) for p, fit in pairs), strict=True
    )
    arrays = {"portraits": np.stack(face_crops), "fits": fits, "transforms": np.array(transforms)}
    fitted.mkdir(exist_ok=True)
    for split, chosen in zip(SPLITS, (~is_held_out, is_held_out), strict=True):
        for name, array in arrays.items():
            save_array(fitted / f"{split}-{name}.npy", array[chosen])
    save_array(fitted / "offsets.npy", offsets_mm)


def _gallery(run: Run, backgrounds: Path, detector: Path | None, split: str) -> Gallery:
    shards = {k: sorted(run.shard_folder(k, split).glob("*.npy")) for k in ("renders", "decoys")}
    shards["photos"] = [run.folder / "fitted" / f"{split}-portraits.npy"]
    return Gallery(shards, backgrounds, detector)


def _rare(photos: np.ndarray) -> np.ndarray:
    """Those with the most shut eyes or the most open mouths, on which the network errs most."""
    heights = photos["points"][..., 1]
    eyes = (heights[:, [40, 41, 46, 47]] - heights[:, [38, 37, 44, 43]]).mean(axis=1)
    openings = np.c_[eyes, heights[:, 62] - heights[:, 66]]
    return photos[(openings <= np.quantile(openings, _RARE_QUANTILE, axis=0)).any(axis=1)]


def _mix(sets: dict[str, Shards]) -> Shards:
    """Repeats each set's shards, so that it gets its share of the batches."""
    slots = 10 * max(len(shards["training"]) for shards in sets.values())
    return {
        "training": [
            shards["training"][slot % len(shards["training"])]
            for name, shards in sets.items()
            for slot in range(round(slots * _FRACTIONS[name] + 0.5))
        ],
        "validation": [
            shard[:300]
            for name, shards in sets.items()
            for shard in shards["validation"][:1] * (6 if name == "photos" else 1)
        ],
    }


def train_color(run: Run, photo_folder: Path, head_model: Path, backgrounds: Path) -> None:
    people, photos = load_people(head_model), labelled_photos(photo_folder, "training")
    greys = list(read_backgrounds(backgrounds, held_out=False))
    run.claim(STEPS, route="color")
    fitted = run.folder / "fitted"
    if not (fitted / "offsets.npy").exists():
        prepare_photos(people, photos, fitted)

    def render(name: str, method: Render, load: Callable[[str], Any]) -> Shards:
        return run.render(name, list(RENDERS).index(name), RENDERS[name], method, load)

    renderer = partial(ColorRenderer, head_model, fitted, backgrounds)
    face_crops = {split: np.load(fitted / f"{split}-portraits.npy") for split in SPLITS}
    sets = {
        "photos": {split: [each] for split, each in face_crops.items()},
        "rare": {split: [_rare(each)] for split, each in face_crops.items()},
        "renders": render("renders", ColorRenderer.render_face, renderer),
        "dolls": render("dolls", ColorRenderer.render_doll, renderer),
    }
    faces = _mix(sets)
    sets["decoys"] = render("decoys", ColorRenderer.render_decoy, renderer)
    scenes = render("scenes", Gallery.render_scene, partial(_gallery, run, backgrounds, None))

    trained: dict[str, nn.Module] = {}

    def fit(name: str, make_recipe: Callable[[], Recipe], shards: Shards) -> None:
        trained[name] = run.fit(name, STEPS[name], make_recipe, shards)

    fit("color_detector", recipes.scene_recipe, scenes)
    export(trained["color_detector"], fitted / "color_detector")
    searching = partial(_gallery, run, backgrounds, fitted / "color_detector.onnx")
    sets["false"] = render("false", Gallery.find_false_face, searching)

    rng = np.random.default_rng(run.seed)
    some_faces = draw(faces["training"], run.renders or _SHAPE_MODEL_FACES, rng)
    fit("affine_start", partial(recipes.start_recipe, some_faces, greys), faces)
    fit("color_landmarker", partial(recipes.landmarker_recipe, some_faces, greys), _mix(sets))

    bits, leaves = grow_forests(some_faces, greys, rng, run.threads)
    forests = Forests(bits, leaves, np.empty(0), np.load(fitted / "offsets.npy"))
    unseen = draw(sets["photos"]["validation"], len(some_faces) // 2 + 1, rng)
    networks = trained["color_landmarker"], trained["affine_start"]
    forests = forests._replace(weights=weigh_forests(forests, *networks, unseen, greys, rng))
    run.export(trained)
    np.savez_compressed(
        run.weights / "forests.npz", depthmark_format=WEIGHTS_FORMAT, **forests._asdict()
    )
