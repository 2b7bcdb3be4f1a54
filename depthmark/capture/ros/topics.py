"""Chooses the topics to play, by their types and by what their first images hold."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from depthmark.capture.ros.bag import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, Bag
from depthmark.capture.ros.calibration import Lens, TransformTree, read_lens
from depthmark.capture.ros.images import decode_image, encoding_of
from depthmark.errors import DepthmarkError

_TRANSPORT = re.compile(r"/(compressed|compressedDepth)$")
# Drivers give these maps the same encodings as depth, so only their names tell them apart.
_INFRARED_WORDS = re.compile(
    r"(?<![a-z])(ir|infra(red)?|amplitude|intensity|gr[ae]y|mono)(?![a-z])"
)
_OTHER_WORDS = re.compile(r"confidence|disparity|noise|mask|label|segment|color_?map|colori[sz]ed")
_MAX_DAMAGED_AT_START = 10
_MAX_LISTED = 12
_SAME_PLACE_MM = 1.0


class Stream(NamedTuple):
    """An image topic, as its first message describes it."""

    topic: str
    kind: str  # It is "depth", "color", "grey", or "other" for what cannot be played.
    shape: tuple[int, ...]
    frame_id: str
    info_topic: str | None

    @property
    def is_rectified(self) -> bool:
        """Return whether the lens's distortion is already removed, as ROS says with "rect"."""
        return "rect" in re.split(r"[/_]", self.topic) or "/rectified" in self.topic


def choose_streams(bag: Bag, tree: TransformTree, named: Sequence[str]) -> dict[str, Stream]:
    """Return the stream for each image field of a `Frame`. The first sets the frames' times.

    Args:
        bag: The open bag.
        tree: The bag's transforms.
        named: The topics that the user asked for. If there are any, only they are played.

    Raises:
        DepthmarkError: No topic fits, several fit one field, or a named one does not exist.
    """
    streams = [_describe(bag, topic) for topic in _image_topics(bag, named)]
    kinds = {
        kind: [stream for stream in streams if stream.kind == kind]
        for kind in ("depth", "color", "grey", "other")
    }
    # An image that cannot be decoded may be the depth or the colour that is missing.
    for stream in kinds["other"]:
        is_unreadable = not (stream.shape or _is_by_product(stream.topic))
        if named or (is_unreadable and not (kinds["depth"] and kinds["color"])):
            raise _unusable(bag, stream)

    infrared = kinds["grey"]
    if kinds["depth"]:
        depth = kinds["depth"][0]
        infrared = [grey for grey in infrared if _shares_pixels(bag, tree, grey, depth)]
    elif kinds["color"]:
        infrared = []
    # Any other grey camera stands in for colour only by name: it may show a projector's dots.
    color = kinds["color"] + [grey for grey in kinds["grey"] if named and grey not in infrared]
    candidates = {"depth": kinds["depth"], "color": color, "infrared": infrared}
    playable = [f"{stream.topic} ({stream.kind})" for stream in streams if stream.kind != "other"]
    for field, fitting in candidates.items():
        if len(fitting) > 1:
            raise DepthmarkError(
                f"several topics hold {field} images, so name each topic to play with --topic, "
                f"at most one of a kind: {_listed(playable)}"
            )
    if not any(candidates.values()):
        raise DepthmarkError(f"it has no topic of camera images, only {_listed(list(bag.topics))}")
    return {field: fitting[0] for field, fitting in candidates.items() if fitting}


def _image_topics(bag: Bag, named: Sequence[str]) -> list[str]:
    """Return the named topics, or else one for each image, in its most exact transport."""
    topics = [n for n, it in bag.topics.items() if it.message_type in (IMAGE, COMPRESSED_IMAGE)]
    if named := [named] if isinstance(named, str) else named:
        by_name = {topic.lstrip("/"): topic for topic in topics}
        if missing := [name for name in named if name.lstrip("/") not in by_name]:
            raise DepthmarkError(f"it has no images on {missing[0]}, only on {_listed(topics)}")
        return list(dict.fromkeys(by_name[name.lstrip("/")] for name in named))
    best: dict[str, str] = {}
    for topic in sorted(topics, key=lambda name: (name.endswith("/compressed"), name)):
        best.setdefault(_TRANSPORT.sub("", topic), topic)
    return list(best.values())


def _describe(bag: Bag, topic: str) -> Stream:
    for message in islice(bag.messages([topic]), _MAX_DAMAGED_AT_START):
        with suppress(DepthmarkError):
            pixels, frame_id = decode_image(message.body), message.body.header.frame_id
            kind = _kind(topic, encoding_of(message.body), pixels)
            return Stream(
                topic, kind, pixels.shape[:2], frame_id, _info_topic(bag, topic, frame_id)
            )
    return Stream(topic, "other", (), "", None)


def _last_names(topic: str) -> str:
    """Return the end of the topic's name, such as "depth/image_raw", without the robot's name."""
    return "/".join(_TRANSPORT.sub("", topic).lower().split("/")[-2:])


def _is_by_product(topic: str) -> bool:
    return bool(_OTHER_WORDS.search(_last_names(topic)))


def _kind(topic: str, encoding: str, pixels: np.ndarray) -> str:
    name = _last_names(topic)
    if _is_by_product(topic):
        return "other"
    if pixels.ndim == 3 or pixels.dtype == np.uint8:
        if "depth" in name and not (_INFRARED_WORDS.search(name) or re.search("rgb|color", name)):
            return "other"  # It is a picture of depth, made for people to look at.
        return "color" if pixels.ndim == 3 else "grey"
    if _INFRARED_WORDS.search(name) or (encoding == "mono16" and "depth" not in topic.lower()):
        return "grey" if pixels.dtype == np.uint16 else "other"
    return "depth"


def _info_topic(bag: Bag, topic: str, frame_id: str) -> str | None:
    """Return the CameraInfo beside the image, as ROS names it, or else the one of its frame."""
    infos = [name for name, it in bag.topics.items() if it.message_type == CAMERA_INFO]
    image = _TRANSPORT.sub("", topic)
    for name in (f"{image}/camera_info", f"{image.rpartition('/')[0]}/camera_info"):
        if name in infos:
            return name
    bodies = {name: bag.first_body(name) for name in infos}
    of_frame = [name for name, it in bodies.items() if it and it.header.frame_id == frame_id]
    return of_frame[0] if len(of_frame) == 1 else None


def _shares_pixels(bag: Bag, tree: TransformTree, grey: Stream, depth: Stream) -> bool:
    """Return whether a grey image was taken through the depth camera's own lens."""
    if grey.shape != depth.shape:
        return False
    grey_lens, depth_lens = _first_lens(bag, grey), _first_lens(bag, depth)
    if grey_lens and depth_lens and grey_lens != depth_lens:
        return False
    if (transform := tree.between(depth.frame_id, grey.frame_id)) is None:
        return grey_lens is not None and depth_lens is not None
    return bool(np.abs(transform - np.eye(4)).max() < _SAME_PLACE_MM)


def _first_lens(bag: Bag, stream: Stream) -> Lens | None:
    info = bag.first_body(stream.info_topic) if stream.info_topic else None
    with suppress(DepthmarkError):  # The reader reports the damage, if this stream is played.
        return read_lens(info, stream.shape, stream.is_rectified)
    return None


def _unusable(bag: Bag, stream: Stream) -> DepthmarkError:
    cause = "it holds neither depth nor a camera's image"
    try:
        decode_image(bag.first_body(stream.topic))
    except DepthmarkError as error:
        cause = str(error)
    return DepthmarkError(f"{stream.topic}: {cause}; name the other topics to play with --topic")


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return (", ".join(names[:_MAX_LISTED]) or "nothing") + more
