"""`depthmark train color`: label the photos, vary and render them, train each stage, and export."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from depthmark.datasets import free_faces, w300
from depthmark.engine.color.forests import Forests
from depthmark.errors import DepthmarkError
from depthmark.models.deploy import load_network
from depthmark.models.spec import WEIGHTS_FORMAT
from depthmark.models.weight_files import RESEARCH_TERMS, locate, read_terms, write_terms
from depthmark.synthetic.person import load_people
from depthmark.training.color import recipes
from depthmark.training.color.augment import read_backgrounds
from depthmark.training.color.eye_recipe import eye_recipe
from depthmark.training.color.false_faces import FalseFaceMiner
from depthmark.training.color.forest_fit import grow_forests, weigh_forests
from depthmark.training.color.labels.photos import (
    labelled_300w,
    labelled_free_photos,
    prepare_photos,
)
from depthmark.training.color.labels.profiles import label_profiles
from depthmark.training.color.scenes import Gallery
from depthmark.training.color.variation.photos import PhotoVariations
from depthmark.training.color.variation.renderer import ColorRenderer
from depthmark.training.export import export
from depthmark.training.loop import Recipe, draw
from depthmark.training.run import SPLITS, Run
from depthmark.training.shards import Render, save_array

# The number of samples in each set of the full recipe. A set's place here seeds it.
RENDERS = {
    "varied": 110_000, "renders": 50_000, "dolls": 12_000, "decoys": 4_000, "profiles": 6_000,
    "scenes": 120_000, "false": 24_000,
}  # fmt: skip
STEPS = {
    "first_landmarker": 20_000, "color_detector": 15_000, "affine_start": 3_000,
    "color_landmarker": 25_000, "eyes": 25_000,
}  # fmt: skip
_SECOND_STAGE_FRACTION = 0.3  # A stage that continues from other weights renders and learns less.
# Each set's share of the batches. The shares of the sets in use are scaled to sum to 1.
_SHARES = {
    "photos": 0.07, "varied": 0.5, "renders": 0.24, "dolls": 0.08, "profiles": 0.05,
    "decoys": 0.03, "false": 0.12,
}  # fmt: skip
# Photos from the wild are varied already, so more of them are shown as they are.
_WILD_SHARES = _SHARES | {"photos": 0.35, "varied": 0.28, "renders": 0.16, "profiles": 0.03}
_VALIDATION_SAMPLES = 250
_SHAPE_MODEL_FACES = 4000

Shards = dict[str, list[np.ndarray]]  # The keys are the splits.


def _gallery(run: Run, backgrounds: list[Path], split: str) -> Gallery:
    sets = {
        "photos": ("varied",) + ("profiles",) * 3,
        "renders": ("renders", "dolls"),
        "decoys": ("decoys",),
    }
    shards = {
        kind: [
            path for name in names for path in sorted(run.shard_folder(name, split).glob("*.npy"))
        ]
        for kind, names in sets.items()
    }
    return Gallery(shards, backgrounds)


def _miner(run: Run, backgrounds: list[Path], weights: Path, split: str) -> FalseFaceMiner:
    return FalseFaceMiner(_gallery(run, backgrounds, split), weights)


def _variations(
    head_model: Path, fitted: Path, name: str, backgrounds: list[Path], split: str
) -> PhotoVariations:
    return PhotoVariations(head_model, fitted / f"{split}-{name}.npy", backgrounds)


@dataclass
class ColorTraining:
    """The stages of one run, whose photos `prepare_photos` has put into its `fitted` folder.

    Attributes:
        fraction: The part of the full recipe's renders and steps to use.
        is_wild: Whether the photos are from the wild, as 300-W's are, and not from studios.
    """

    run: Run
    head_model: Path
    backgrounds: list[Path]
    fraction: float = 1.0
    is_wild: bool = False

    @property
    def fitted(self) -> Path:
        """The folder of the labelled photos."""
        return self.run.folder / "fitted"

    @cached_property
    def faces(self) -> dict[str, Shards]:
        """The sets of faces, which are rendered when they are first asked for."""
        renderer = partial(ColorRenderer, self.head_model, self.fitted, self.backgrounds)
        return {
            "photos": {split: [np.load(self.fitted / f"{split}-samples.npy")] for split in SPLITS},
            "varied": self._vary("varied", "samples"),
            "renders": self._render("renders", ColorRenderer.render_face, renderer),
            "dolls": self._render("dolls", ColorRenderer.render_doll, renderer),
        }

    @cached_property
    def non_faces(self) -> dict[str, Shards]:
        """The sets of things that a landmarker must reject."""
        renderer = partial(ColorRenderer, self.head_model, self.fitted, self.backgrounds)
        return {"decoys": self._render("decoys", ColorRenderer.render_decoy, renderer)}

    @cached_property
    def _greys(self) -> list[np.ndarray]:
        return read_backgrounds(self.backgrounds)

    def add_profiles(self, landmarker: nn.Module, folder: Path) -> None:
        """Label the free photos from the side with `landmarker`, and add them to the faces."""
        paths = {split: self.fitted / f"{split}-profiles.npy" for split in SPLITS}
        for split, path in paths.items():
            if not path.exists():
                photos = list(filter(free_faces.is_profile, free_faces.portraits(folder, split)))
                save_array(path, label_profiles(landmarker.to(self.run.device), photos))
        if all(len(np.load(path, mmap_mode="r")) for path in paths.values()):
            self.faces["profiles"] = self._vary("profiles", "profiles")

    def train_detector(self) -> nn.Module:
        """Train the detector on scenes of the faces and decoys."""
        assert self.faces and self.non_faces  # The scenes are made of their shards.
        gallery = partial(_gallery, self.run, self.backgrounds)
        scenes = self._render("scenes", Gallery.render_scene, gallery)
        return self._fit("color_detector", recipes.scene_recipe, scenes)

    def add_false_faces(self, weights: Path) -> None:
        """Add what a folder's detector and landmarker take for faces, in images that have none."""
        assert self.faces and self.non_faces
        miner = partial(_miner, self.run, self.backgrounds, weights)
        self.non_faces["false"] = self._render("false", FalseFaceMiner.mine, miner)

    def train_affine_start(self) -> nn.Module:
        """Train the affine start."""
        recipe = partial(recipes.start_recipe, self._some_faces("training"), self._greys)
        return self._fit("affine_start", recipe, self._mix(self.faces))

    def train_landmarker(self, name: str, earlier: nn.Module | None = None) -> nn.Module:
        """Train a new landmarker, or go on with an `earlier` one, on all the sets so far."""

        def make_recipe() -> Recipe:
            recipe = recipes.landmarker_recipe(self._some_faces("training"), self._greys)
            return replace(recipe, network=earlier) if earlier else recipe

        return self._fit(name, make_recipe, self._mix(self.faces | self.non_faces))

    def train_eyes(self) -> nn.Module:
        """Train the eye network. The profiles' own labels are too rough for it."""
        sets = {name: shards for name, shards in self.faces.items() if name != "profiles"}
        return self._fit("eyes", eye_recipe, self._mix(sets))

    def fit_forests(self, landmarker: nn.Module, affine_start: nn.Module) -> Forests:
        """Grow the forests, and weigh them against the two networks on the validation people."""
        rng = np.random.default_rng(self.run.seed)
        bits, leaves = grow_forests(
            self._some_faces("training"), self._greys, rng, self.run.threads
        )
        forests = Forests(bits, leaves, np.empty(0), np.load(self.fitted / "offsets.npy"))
        unseen = self._some_faces("validation")[::4]
        weights = weigh_forests(forests, landmarker, affine_start, unseen, self._greys, rng)
        return forests._replace(weights=weights)

    def _mix(self, sets: dict[str, Shards]) -> Shards:
        """Repeat each set's shards, so that it gets its share of the batches."""
        shares = _WILD_SHARES if self.is_wild else _SHARES
        slots = 10 * max(len(shards["training"]) for shards in sets.values())
        return {
            "training": [
                shards["training"][slot % len(shards["training"])]
                for name, shards in sets.items()
                for slot in range(round(slots * shares[name] + 0.5))
            ],
            "validation": [
                shard[:_VALIDATION_SAMPLES]
                for name, shards in sets.items()
                for shard in shards["validation"][: 1 + 3 * (name == "varied")]
            ],
        }

    def _some_faces(self, split: str) -> list[np.void]:
        rng = np.random.default_rng(self.run.seed)
        return draw(self._mix(self.faces)[split], self.run.renders or _SHAPE_MODEL_FACES, rng)

    def _render(self, name: str, method: Render, load: Callable[[str], Any]) -> Shards:
        count = round(RENDERS[name] * self.fraction)
        return self.run.render(name, list(RENDERS).index(name), count, method, load)

    def _vary(self, name: str, photos: str) -> Shards:
        load = partial(_variations, self.head_model, self.fitted, photos, self.backgrounds)
        return self._render(name, PhotoVariations.render, load)

    def _fit(self, name: str, make_recipe: Callable[[], Recipe], shards: Shards) -> nn.Module:
        return self.run.fit(name, round(STEPS[name] * self.fraction), make_recipe, shards)


def write_forests(forests: Forests, folder: Path) -> None:
    """Write the forests into a folder of weights."""
    np.savez_compressed(
        folder / "forests.npz", depthmark_format=WEIGHTS_FORMAT, **forests._asdict()
    )


def train_color(
    run: Run,
    photos: Path,
    head_model: Path,
    backgrounds: Path | None = None,
    mediapipe_python: Path | None = None,
) -> None:
    """Train the colour route, and write its weights into the run's folder.

    Args:
        run: The run. With `run.start`, only the landmarker, the eye network and the forests learn,
            for a short stage, and the detector and the affine start stay the shipped ones.
        photos: The folder of free photos, or 300-W.
        head_model: ICT-FaceKit.
        backgrounds: A folder of photos without faces, or the folder of free photos for its own.
            300-W needs one.
        mediapipe_python: A Python that has MediaPipe, which labels the free photos.

    Raises:
        DepthmarkError: Some data is missing or unusable, or the run's folder holds another run.
    """
    is_free = not (photos / w300.FOLDERS["training"][0]).is_dir()
    if is_free and not mediapipe_python:
        raise DepthmarkError(
            f"{photos} is not 300-W, so its photos need --mediapipe-python to label them"
        )
    if not (is_free or backgrounds):
        raise DepthmarkError("300-W needs --backgrounds, a folder of photos without faces")
    backgrounds = backgrounds or photos
    has_free_backgrounds = backgrounds == photos or (backgrounds / "backgrounds").is_dir()
    training = ColorTraining(
        run,
        head_model,
        free_faces.background_photos(backgrounds)
        if has_free_backgrounds
        else w300.backgrounds(backgrounds, held_out=False),
        _SECOND_STAGE_FRACTION if run.start else 1.0,
        is_wild=not is_free,
    )
    people = load_people(head_model)
    run.claim(STEPS, route="color")
    if not (training.fitted / "offsets.npy").exists():
        labelled = (
            labelled_free_photos(photos, mediapipe_python)
            if is_free and mediapipe_python
            else labelled_300w(photos)
        )
        prepare_photos(people, labelled, training.fitted)

    trained: dict[str, nn.Module] = {}
    if run.start:
        training.add_false_faces(run.start)
        first, affine_start = None, load_network(locate(run.start, "affine_start.safetensors"))
        training.add_profiles(load_network(run.start / "color_landmarker.safetensors"), backgrounds)
    else:
        first = training.train_landmarker("first_landmarker")
        training.add_profiles(first, photos if is_free else backgrounds)
        trained["color_detector"] = training.train_detector()
        export(trained["color_detector"], training.fitted / "color_detector")
        export(first, training.fitted / "color_landmarker")
        training.add_false_faces(training.fitted)
        trained["affine_start"] = affine_start = training.train_affine_start()
    trained["color_landmarker"] = training.train_landmarker("color_landmarker", first)
    trained["eyes"] = training.train_eyes()
    forests = training.fit_forests(trained["color_landmarker"], affine_start)
    run.export(trained)
    write_forests(forests, run.weights)
    if terms := (run.start and read_terms(run.start)) or (not is_free and RESEARCH_TERMS):
        write_terms(terms, run.weights)
