"""Runs the recipe of Gao et al. (2019) on one data set, with the paper's four comparisons."""

from pathlib import Path
from typing import Any

import numpy as np

from depthmark.datasets.base import Sample
from depthmark.datasets.splits import own_names
from depthmark.evaluation.baselines.gao import forests, networks
from depthmark.evaluation.baselines.gao.crops import FaceCrop, boxed, read_face
from depthmark.evaluation.baselines.mirror_pairs import mirror_twins
from depthmark.models.spec import COMPONENTS
from depthmark.training.color.forest_fit import component_weights

LAYERS, STEPS = (1, 3, 6, 12), 1500
_PAPERS_LAYERS, _PAPERS_TREES = 3, 30
_TREE_COUNTS = (1, 5, 15, 30, 45, 60)
_POOL = 3000  # About this many training crops are aligned, and at most two for each step.
_VALIDATION_BOXES = 4
_SUCCESS = 5.0
# The key is the number of points: iBUG's, HELEN's own, IMM's and BioID's.
_COMPONENTS = {
    68: COMPONENTS,
    194: {
        "contour": np.r_[0:7, 34:41], "cheeks": np.r_[7:14, 27:34], "chin": np.r_[14:27],
        "eyebrows": np.r_[154:194], "nose": np.r_[41:58], "eyes": np.r_[114:154],
        "mouth": np.r_[58:114],
    },
    58: {
        "contour": np.r_[0:2, 11:13], "cheeks": np.r_[2:5, 8:11], "chin": np.r_[5:8],
        "eyebrows": np.r_[29:39], "nose": np.r_[47:58], "eyes": np.r_[13:29], "mouth": np.r_[39:47],
    },
    20: {
        "contour": np.r_[8, 13], "chin": np.r_[19], "eyebrows": np.r_[4:8], "nose": np.r_[14:17],
        "eyes": np.r_[0, 1, 9:13], "mouth": np.r_[2, 3, 17, 18],
    },
}  # fmt: skip


def _errors(faces: list[FaceCrop], shapes: Any) -> np.ndarray:
    return np.array([face.errors(shape) for face, shape in zip(faces, shapes, strict=True)])


def run_gao(
    parts: list[list[Sample]], checkpoints: Path, layers: tuple[int, ...], steps: int
) -> tuple[dict[str, Any], np.ndarray]:
    """Train and score every stage of the recipe.

    Args:
        parts: The training, validation and test photos.
        checkpoints: The folder in which each network's training is saved and resumed.
        layers: The numbers of convolutions to compare.
        steps: The training steps of each network.

    Returns:
        The figures of the comparisons, and the whole recipe's (test photos, points) errors.
    """
    names, rng = own_names(parts[0]), np.random.default_rng(0)
    training, validation, test = ([read_face(sample, names) for sample in part] for part in parts)
    mean_shape = np.mean([face.labels_mm for face in training], axis=0)
    if len(twins := mirror_twins(mean_shape)):
        training += [face.mirrored(twins) for face in training]
        mean_shape = np.mean([face.labels_mm for face in training], axis=0)
    checkpoints.mkdir(parents=True, exist_ok=True)

    align = networks.train_start(
        (training, validation), mean_shape, checkpoints / "start.checkpoint", steps
    )
    in_boxes = boxed(test, rng)
    repeats = min(_POOL, 2 * steps) // len(training) + 1
    training, validation, test = (
        align(boxed(training * repeats, rng)),
        align(boxed(validation * _VALIDATION_BOXES, rng)),
        align(in_boxes),
    )
    figures: dict[str, Any] = {
        "start": {
            name: _errors(faces, [mean_shape] * len(faces)).mean()
            for name, faces in (("mean_shape", in_boxes), ("affine", test))
        },
        "by_layers": {name: {} for name in networks.INPUTS},
    }

    held_out, shapes = validation + test, {}
    for name, by_layers in figures["by_layers"].items():
        for count in sorted({*layers, _PAPERS_LAYERS}):
            checkpoint = checkpoints / f"{name}-{count}.checkpoint"
            match = networks.train_global((training, validation), name, count, checkpoint, steps)
            shapes[name, count] = match(held_out)
            by_layers[str(count)] = _errors(test, shapes[name, count][len(validation) :]).mean()
    matched = shapes["lbp", _PAPERS_LAYERS]

    local = {
        name: forests.local_shapes(name, training, held_out, matched, rng)
        for name in forests.FEATURES
    }
    figures["by_trees"] = {
        name: {
            str(count): _errors(test, with_trees[len(validation) :]).mean()
            for count, with_trees in enumerate(its, 1)
            if count in _TREE_COUNTS
        }
        for name, its in local.items()
    }
    stages = {"global": matched, "local": local["hog"][:_PAPERS_TREES][-1]}
    components, truth = _COMPONENTS[len(names)], np.array([face.labels() for face in validation])
    shares = component_weights(
        matched[: len(truth)], stages["local"][: len(truth)], truth, components
    )
    stages["integrated"] = matched + shares[:, None] * (stages["local"] - matched)
    errors = {stage: _errors(test, its[len(validation) :]) for stage, its in stages.items()}
    figures["by_component"] = {
        component: {stage: _summary(its[:, points]) for stage, its in errors.items()}
        for component, points in {"all": np.arange(len(names)), **components}.items()
    }
    figures["local_shares"] = {name: shares[points[0]] for name, points in components.items()}
    return figures, errors["integrated"]


def _summary(errors: np.ndarray) -> dict[str, float]:
    return {
        "mean": errors.mean(),
        "mean_of_each_photo's_worst": errors.max(axis=1).mean(),
        f"within_{_SUCCESS:g}": (errors <= _SUCCESS).mean(),
    }
