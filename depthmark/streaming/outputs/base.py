"""What every output is, and what it is told before the first result."""

from typing import Any, NamedTuple, Protocol

from depthmark.face import Result
from depthmark.names import POINT_NAMES


class RunMetadata(NamedTuple):
    """Where the results come from. An engine older than 0.3.0 does not say."""

    depthmark: str | None = None
    weights: str | None = None
    settings: dict[str, Any] | None = None
    names: tuple[str, ...] = POINT_NAMES

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "RunMetadata":
        """From an engine's status, which may have keys that this version does not know."""
        about = cls(**{name: values[name] for name in cls._fields if name in values})
        return about._replace(names=tuple(about.names))


class Output(Protocol):
    def write(self, result: Result) -> None: ...

    def close(self) -> None: ...
