"""The one exception that means "your input, not our bug"."""

from collections.abc import Iterator
from contextlib import contextmanager


class DepthmarkError(ValueError):
    """A file, frame or setting is unusable. The message is one line that names it and the cause."""


@contextmanager
def error_context(
    subject: object, *causes: type[Exception], description: str = ""
) -> Iterator[None]:
    """Put `subject` in front of our own errors and the system's, and `description` on `causes`."""
    try:
        yield
    except DepthmarkError as error:
        raise DepthmarkError(f"{subject}: {error}") from error
    except OSError as error:
        raise DepthmarkError(f"{subject}: {error.strerror or error}") from error
    except causes as error:
        detail = " ".join(str(error).split())[:300] or type(error).__name__
        raise DepthmarkError(f"{subject}: {description} ({detail})") from error


def how_to_install(extra: str) -> str:
    """By its path: depthmark is not on PyPI, where its name could be anyone's."""
    return f'in depthmark\'s clone, run pip install ".[{extra}]"'


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports that only an extra brings."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DepthmarkError(f"{purpose} needs {error.name}: {how_to_install(extra)}") from None
