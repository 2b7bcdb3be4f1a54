"""Turns a bag's messages into frames: each depth image, with the images nearest to it in time."""

from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from depthmark.capture.base import Fields
from depthmark.capture.realsense.file import read_realsense_file
from depthmark.capture.ros.bag import Bag, Message, open_bag, unmerged_log
from depthmark.capture.ros.calibration import Lens, TransformTree, read_lens
from depthmark.capture.ros.images import decode_image
from depthmark.capture.ros.topics import Stream, choose_streams
from depthmark.errors import DepthmarkError, error_context
from depthmark.geometry import rigid_transform

BAG_SUFFIXES = (".bag", ".db3", ".mcap")

# These mark the SDKs' own bags.
_REALSENSE_TOPIC, _ORBBEC_TOPIC = "/file_version", "/cam/deviceInfo"
_HEAD_BYTES = 2**16
_MAX_WAITING = 32  # A topic may lag another by this many messages, or about a second.
_SAME_MOMENT_NS = 50_000_000


def bag_in(folder: Path) -> list[Path]:
    """Return the files of the ROS 2 bag that `folder` is, or none if it is not one."""
    if not (metadata := folder / "metadata.yaml").is_file():
        return []
    parts = [path for path in sorted(folder.iterdir()) if {".db3", ".mcap"} & set(path.suffixes)]
    return [metadata, *parts] if parts else []


def read_bag(
    path: Path, topics: Sequence[str] = (), has_intrinsics: bool = False
) -> Generator[Fields]:
    """Yield the frames of a ROS bag, or of a bag that the RealSense SDK recorded.

    Args:
        path: A .bag, .db3 or .mcap file, or the folder of a ROS 2 bag.
        topics: The image topics to play. Without any, they are chosen by their types.
        has_intrinsics: Whether the user gives intrinsics, so that the bag's own need not fit.

    Raises:
        DepthmarkError: The topics or the calibration are unclear, or the bag is damaged.
            All frames that can be read are yielded first.
    """
    if not _starts_like_realsense(path):
        with open_bag(path) as bag:
            if _ORBBEC_TOPIC in bag.topics:
                raise DepthmarkError(
                    "the Orbbec SDK's own bags are not supported: record with its ROS driver"
                )
            if _REALSENSE_TOPIC not in bag.topics or path.is_dir():
                yield from _Player(bag, topics, has_intrinsics).frames()
                if log_file := unmerged_log(path):
                    raise DepthmarkError(
                        f"its last messages are still in {log_file.name}, as the recorder was "
                        "killed: open the database once with sqlite3, which merges them"
                    )
                return
    if topics:
        raise DepthmarkError("--topic is for ROS bags, and the RealSense SDK recorded this one")
    yield from read_realsense_file(path)


def _starts_like_realsense(path: Path) -> bool:
    """Look without reading the index, since the SDK plays a damaged file up to the damage."""
    if path.is_dir() or path.suffix.lower() == ".mcap":
        return False
    with path.open("rb") as file:
        return _REALSENSE_TOPIC.encode() in file.read(_HEAD_BYTES)


def _synchronised(bag: Bag, lead: str, unread: Counter[str]) -> Iterator[dict[str, Message]]:
    """Yield each message of `lead` with the one nearest in time from each of the other topics.

    Topics reach the recorder with different delays, so a message waits for the others to catch up.
    `unread` has the number of messages of each topic, and is counted down.
    """
    others = set(unread) - {lead}
    waiting = deque[Message]()
    held = {topic: deque[Message](maxlen=_MAX_WAITING) for topic in others}

    def has_caught_up(topic: str) -> bool:
        latest = held[topic][-1] if held[topic] else None
        return not unread[topic] or bool(latest and latest.timestamp_ns >= waiting[0].timestamp_ns)

    def take() -> dict[str, Message]:
        group = {lead: (first := waiting.popleft())}
        for topic, messages in held.items():
            if messages:
                group[topic] = min(messages, key=lambda m: abs(m.timestamp_ns - first.timestamp_ns))
                while messages[0] is not group[topic]:
                    messages.popleft()
        return group

    for message in bag.messages(unread):
        held.get(message.topic, waiting).append(message)
        unread[message.topic] -= 1
        while waiting and (len(waiting) > _MAX_WAITING or all(map(has_caught_up, others))):
            yield take()
    while waiting:
        yield take()


class _Player:
    """Decodes and calibrates the chosen streams, and counts what cannot be decoded."""

    def __init__(self, bag: Bag, topics: Sequence[str], has_intrinsics: bool) -> None:
        self._bag, self._has_intrinsics = bag, has_intrinsics
        tree = TransformTree(bag)
        self._streams = choose_streams(bag, tree, topics)
        self._lead_field, self._lead = next(iter(self._streams.items()))
        color = self._streams.get("color", self._lead)
        self._lead_to_color = tree.between(self._lead.frame_id, color.frame_id)
        self._infos = {  # These are the latest that were not damaged.
            s.info_topic: bag.first_body(s.info_topic)
            for s in self._streams.values()
            if s.info_topic
        }
        self._damaged = Counter[str]()
        self._last_damaged: dict[str, Message] = {}
        self._paired = Counter[str]()

    def frames(self) -> Iterator[Fields]:
        """Yield the frames, and then raise `DepthmarkError` if any image was lost."""
        lead, images = self._lead.topic, [stream.topic for stream in self._streams.values()]
        totals = {topic: self._bag.topics[topic].total for topic in (*images, *self._infos)}
        unread = Counter(totals)
        for index, group in enumerate(_synchronised(self._bag, lead, unread)):
            if fields := self._fields(group):
                yield fields | {"index": index}
        lost = self._damaged + unread
        if losses := [f"{lost[name]} of {totals[name]} on {name}" for name in images if lost[name]]:
            cause = f" ({self._bag.damage})" if self._bag.damage else ""
            raise DepthmarkError(f"images are damaged or missing: {', '.join(losses)}{cause}")
        if unused := [s.topic for s in self._streams.values() if not self._paired[s.topic]]:
            raise DepthmarkError(
                f"{unused[0]} could not be used, because its times never meet those of {lead}: "
                "to leave it out, name the other topics with --topic"
            )

    def _fields(self, group: dict[str, Message]) -> Fields | None:
        now_ns = group[self._lead.topic].timestamp_ns
        fields: Fields = {"timestamp_ns": now_ns}
        for topic in self._infos.keys() & group.keys():
            self._infos[topic] = group[topic].body or self._infos[topic]
        for field, stream in self._streams.items():
            if (message := group.get(stream.topic)) is None:
                continue
            is_fresh = abs(message.timestamp_ns - now_ns) <= _SAME_MOMENT_NS
            self._paired[stream.topic] += is_fresh
            # A frame has no time for its infrared, so the tracker could not tell that it is stale.
            if field == "infrared" and not is_fresh:
                continue
            try:
                fields[field] = decode_image(message.body)
            except DepthmarkError:
                self._damaged[stream.topic] += message is not self._last_damaged.get(field)
                # A slower stream's image serves several frames, but is counted once.
                self._last_damaged[field] = message
        if self._lead_field not in fields:
            return None

        lens = self._lens(self._lead, fields[self._lead_field].shape)
        if lens:
            fields |= {"K": lens.K, "depth_distortion": lens.distortion}
        if "depth" in fields:  # REP 118 says that integers are millimetres, and floats are metres.
            fields["depth_scale"] = 1.0 if fields["depth"].dtype == np.float32 else 0.001
        if "color" in fields and self._lead_field != "color":
            fields["color_timestamp_ns"] = group[self._streams["color"].topic].timestamp_ns
            fields |= self._color_calibration(fields["color"].shape, fields[self._lead_field], lens)
            fields["color"] = _as_rgb(fields["color"])
        return fields

    def _lens(self, stream: Stream, shape: tuple[int, ...]) -> Lens | None:
        try:
            with error_context(stream.topic):
                return read_lens(
                    self._infos.get(stream.info_topic or ""), shape, stream.is_rectified
                )
        except DepthmarkError:
            if self._has_intrinsics:
                return None
            raise

    def _color_calibration(
        self, shape: tuple[int, ...], lead: np.ndarray, lead_lens: Lens | None
    ) -> Fields:
        """Return the colour camera's calibration, which is empty if it is aligned with depth."""
        color, transform = self._streams["color"], self._lead_to_color
        lens, is_same_frame = self._lens(color, shape), color.frame_id == self._lead.frame_id
        if shape[:2] == lead.shape[:2]:
            if lens and lead_lens:
                is_aligned = lens == lead_lens and (is_same_frame or transform is None)
            else:
                is_aligned = is_same_frame
            if is_aligned:
                return {}
        if lens is None or transform is None:
            link = f"transform from {self._lead.frame_id!r} to {color.frame_id!r} on /tf_static"
            raise DepthmarkError(
                f"nothing places {color.topic} against the depth, as it has no "
                f"{link if lens else 'CameraInfo'}: to play depth alone, pass --topic "
                f"{self._lead.topic}"
            )
        # Both images of a rectified stereo pair may name the first camera's frame.
        if is_same_frame:
            transform = rigid_transform(np.eye(3), np.array([lens.baseline_mm, 0, 0]))
        return {"color_K": lens.K, "color_distortion": lens.distortion, "depth_to_color": transform}


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Return a colour image as it is, and a grey camera's image as RGB."""
    if pixels.ndim == 3:
        return pixels
    if pixels.dtype != np.uint8:
        pixels = cv2.convertScaleAbs(pixels, alpha=255 / max(float(pixels.max()), 1))
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
