"""Opens a bag through `rosbags`, and gives its messages in the order that they were recorded."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from depthmark.errors import DepthmarkError

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TRANSFORMS = "tf2_msgs/msg/TFMessage"

_REPAIR_COMMANDS = {".bag": "rosbag reindex", ".mcap": "mcap recover"}
_FIRST_SKIP_NS, _MAX_SKIPS = 10_000_000, 200


class Topic(NamedTuple):
    """The type of a topic's messages, and their number according to the bag's index."""

    message_type: str
    total: int


class Message(NamedTuple):
    """One message. Its `body` has the fields that ROS declares, or is None if it is damaged."""

    topic: str
    timestamp_ns: int
    body: Any


class _UriPath(type(Path())):  # type: ignore[misc]
    """A path that is escaped when formatted, because `rosbags` puts it into an SQLite URI as is."""

    def __format__(self, spec: str) -> str:
        return quote(self.as_posix(), safe="/:", errors="surrogateescape")


@cache
def message_types(is_ros1: bool) -> Any:
    """Return the standard message types of ROS 1 or ROS 2.

    A bag's own definitions are never parsed, so an odd type on another topic does no harm.
    """
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if TRANSFORMS not in store.types:
        definition = "geometry_msgs/TransformStamped[] transforms"
        store.register(get_types_from_msg(definition, TRANSFORMS))
    return store


class Bag:
    """An open bag.

    Attributes:
        topics: Each topic that has messages, by its name.
        damage: Why the first part of the file that could not be read failed, or "".
    """

    def __init__(self, reader: Any, is_ros1: bool) -> None:
        self._reader, self.damage = reader, ""
        types = message_types(is_ros1)
        self._deserialize = types.deserialize_ros1 if is_ros1 else types.deserialize_cdr
        self.topics = {
            name: Topic(topic.msgtype, topic.msgcount)
            for name, topic in reader.topics.items()
            if topic.msgcount
        }

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        """Yield the messages of `topics`, each with its header's time or else the recorder's.

        Where the file itself is damaged, the messages are left out and `damage` says why.
        """
        for connection, recorded_ns, data in self._records(topics):
            try:
                body = self._deserialize(data, connection.msgtype)
            except Exception:  # The generated decoders raise whatever the bytes lead them to.
                body = None
            stamp = body.header.stamp if hasattr(body, "header") else None
            stamp_ns = stamp.sec * 10**9 + stamp.nanosec if stamp else 0
            yield Message(connection.topic, stamp_ns or recorded_ns, body)

    def _records(self, topics: Collection[str]) -> Iterator[tuple[Any, int, bytes]]:
        """Yield the raw messages. After damage, resume at later and later times until one works."""
        connections = [each for each in self._reader.connections if each.topic in topics]
        start_ns, last_ns, step_ns = None, self._reader.start_time, _FIRST_SKIP_NS
        for _ in range(_MAX_SKIPS):
            try:
                for record in self._reader.messages(connections, start_ns):
                    last_ns, step_ns = record[1], _FIRST_SKIP_NS
                    yield record
                return
            except Exception as error:
                self.damage = self.damage or _cause(error)
            start_ns, step_ns = last_ns + step_ns, step_ns * 2
            if start_ns >= self._reader.end_time:
                return

    def first_body(self, topic: str) -> Any:
        """Return the body of the topic's first message that is not damaged, or None."""
        return next((each.body for each in self.messages([topic]) if each.body), None)


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open a .bag, .db3 or .mcap file, or the folder of a ROS 2 bag.

    Raises:
        DepthmarkError: It is cut off, damaged or not a bag.
    """
    from rosbags import rosbag1, rosbag2

    is_ros1 = path.suffix.lower() == ".bag" and not path.is_dir()
    repair = _REPAIR_COMMANDS.get(path.suffix.lower())
    with _reporting_damage(f"; `{repair}` may repair it" if repair else ""):
        reader = rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(_UriPath(path))
        reader.open()
    try:
        with _reporting_damage():
            bag = Bag(reader, is_ros1)
        yield bag
    finally:
        reader.close()


def unmerged_log(path: Path) -> Path | None:
    """Return the log in which a killed recorder left its last messages, if there is one.

    `rosbags` reads the database alone, so it would pass over those messages in silence.
    """
    logs = path.glob("*.db3-wal") if path.is_dir() else [path.with_name(f"{path.name}-wal")]
    return next((log for log in logs if log.is_file() and log.stat().st_size), None)


@contextmanager
def _reporting_damage(remedy: str = "") -> Iterator[None]:
    """Catch every error, since `rosbags` raises almost any type on damaged bytes."""
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:
        cause = _cause(error)
        raise DepthmarkError(f"it is cut off, damaged or not a bag ({cause}){remedy}") from error


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__
