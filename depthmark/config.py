"""Reads and checks the settings. A YAML file overrides the defaults, and flags override both."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError

from depthmark.defaults import DEFAULT_FRAMES, DEFAULT_PUBLISH
from depthmark.errors import DepthmarkError, error_context

MAX_FACES = 32
TASK_KEYS = "1234567890abcdefghijklmnopqrstuvwxyz"  # The viewer gives one to each task, in order.
_MAX_TASK_CHARACTERS = 60
MAX_SOURCES = 64  # Beyond this, the source that has been silent longest is forgotten.
_MAX_FILE_BYTES = 16_384
_PATH_SETTINGS = ("weights", "neutral", "record", "keys", "replay", "intrinsics", "out", "overlay")
TRACKER_SETTINGS = {"mode", "backend", "max_faces", "smooth", "refine", "weights", "neutral"}

_AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_KindInAnyCase = AfterValidator(lambda name: re.sub("^[^:]*", lambda m: m[0].lower(), name))
_AsList = BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)


def _task_labels(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Split "rest, smile" at its commas, and check that each label can name a button."""
    labels = tuple(label for text in texts for label in map(str.strip, text.split(",")) if label)
    if texts and not 0 < len(labels) <= len(TASK_KEYS):
        raise PydanticCustomError("tasks", f"should be 1 to {len(TASK_KEYS)} labels")
    if len({label.casefold() for label in labels}) < len(labels):
        raise PydanticCustomError("tasks", "should name each task once")
    if any(len(label) > _MAX_TASK_CHARACTERS or len(label.splitlines()) > 1 for label in labels):
        raise PydanticCustomError(
            "tasks", f"should each be one line of at most {_MAX_TASK_CHARACTERS} characters"
        )
    return labels


class Settings(BaseModel):
    """Every setting of the commands and the tracker. docs/settings.md describes each of them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    mode: Annotated[Literal["auto", "depth", "color", "fused"], _AnyCase] = "auto"
    backend: Annotated[Literal["auto", "onnx", "torch", "tensorrt"], _AnyCase] = "auto"
    max_faces: int = Field(4, ge=1, le=MAX_FACES)
    smooth: bool = True
    refine: bool = True
    weights: Path | None = None
    neutral: Path | None = None

    camera: Annotated[tuple[Annotated[str, _KindInAnyCase], ...], _AsList] = ()
    profile: str | None = Field(None, pattern=r"^\d{1,4}x\d{1,4}@\d{1,3}$")
    replay: Path | None = None
    loop: bool = False
    mirrored: bool = False
    depth_scale: float | None = Field(None, gt=0)
    intrinsics: Path | tuple[float, float, float, float] | None = None
    topic: Annotated[tuple[str, ...], _AsList] = ()
    record: Path | None = None

    out: Annotated[tuple[Path, ...], _AsList] = ()
    send: Annotated[tuple[str, ...], _AsList] = ()
    overlay: Path | None = None
    view: bool = False
    view_port: int = Field(8080, ge=1, le=65535)
    tasks: Annotated[tuple[str, ...], _AsList, AfterValidator(_task_labels)] = ()

    publish: str = DEFAULT_PUBLISH
    frames: str = DEFAULT_FRAMES
    keys: Path | None = None
    wait_for_subscriber: bool = False
    hang_timeout_s: float = Field(1.5, ge=0.5)

    def source_overrides(self) -> dict[str, Any]:
        """Return the arguments of `open_source` that complete or correct what a source says."""
        overrides = {
            name: getattr(self, name) for name in ("depth_scale", "intrinsics", "mirrored")
        }
        return overrides | {"topics": self.topic} if self.topic else overrides


def make_settings(**values: Any) -> Settings:
    """Return settings with these values, or raise a DepthmarkError that names a bad one."""
    try:
        return Settings(**values)
    except ValidationError as error:
        problem = error.errors()[0]
    name, value = str(problem["loc"][0]), problem["input"]
    if problem["type"] == "extra_forbidden":
        similar = get_close_matches(name, Settings.model_fields, n=1)
        hint = f"did you mean {similar[0]}?" if similar else "see docs/settings.md"
        raise DepthmarkError(f"{name!r} is not a setting: {hint}")
    cause = {
        "profile": "should look like 848x480@30",
        "intrinsics": "should be a JSON file, or the four numbers fx, fy, cx, cy",
    }.get(name, problem["msg"].removeprefix("Input "))
    raise DepthmarkError(f"{name} {cause}, not {value!r}")


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Return the settings of a YAML file, overridden by flags.

    Args:
        config: The file, or None for the defaults.
        flags: Settings by name. One that is None or an empty list counts as not given.

    Raises:
        DepthmarkError: The file cannot be read, or a setting is unknown or has a bad value.
    """
    flags = {name: value for name, value in flags.items() if value not in (None, (), [])}
    from_file = {}
    if config is not None:
        with error_context(config, yaml.YAMLError, RecursionError, description="not valid YAML"):
            from_file = _read_yaml(config)
            make_settings(**from_file)
    if "camera" in flags or "replay" in flags:  # A source given by flag replaces the file's.
        from_file |= {"camera": (), "replay": None}
    return make_settings(**from_file | flags)


def _read_yaml(path: Path) -> dict[str, Any]:
    """Return the file's values as text, so that each setting's type decides how it is read.

    YAML's own rules would take 1e-3 for a word, and 012 for the number ten.
    """
    with path.open("rb") as file:
        text = file.read(_MAX_FILE_BYTES + 1)
    if len(text) > _MAX_FILE_BYTES:
        raise DepthmarkError(f"a settings file may have at most {_MAX_FILE_BYTES} bytes")
    root = yaml.compose(text, yaml.SafeLoader)
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise DepthmarkError("expected lines like 'max_faces: 2', with a space after the colon")
    values: dict[str, Any] = {}
    for key, node in root.value:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        line = key.start_mark.line + 1
        if not all(isinstance(item, yaml.ScalarNode) for item in (key, *items)):
            raise DepthmarkError(f"line {line}: settings are not nested")
        name = key.value.replace("-", "_")
        if name in values:
            raise DepthmarkError(f"line {line}: {name!r} is set twice")
        if isinstance(node, yaml.SequenceNode):
            values[name] = [
                _beside(path, name, i.value) if name == "out" else i.value for i in items
            ]
        elif node.tag.endswith(":null"):
            values[name] = None
        elif name in _PATH_SETTINGS:
            values[name] = _beside(path, name, node.value)
        else:
            values[name] = node.value
    # An empty value means the default, but a mistyped name is still an error.
    return {k: v for k, v in values.items() if v is not None or k not in Settings.model_fields}


def _beside(config: Path, name: str, text: str) -> Path | list[str]:
    value = intrinsics_argument(text) if name == "intrinsics" else Path(text)
    return config.parent / value.expanduser() if isinstance(value, Path) else value


def intrinsics_argument(text: str) -> Path | list[str]:
    """Return the four numbers of "fx,fy,cx,cy" as text, or else the path of a JSON file."""
    return text.split(",") if "," in text and not text.lower().endswith(".json") else Path(text)
