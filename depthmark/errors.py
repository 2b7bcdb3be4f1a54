"""Defines the one exception for bad input, and helpers that give it a clear message."""

from collections.abc import Iterator
from contextlib import contextmanager


class DepthmarkError(ValueError):
    """A file, frame or setting is unusable. The message is one line that names it and the cause."""


@contextmanager
def error_context(
    subject: object, *causes: type[Exception], description: str = ""
) -> Iterator[None]:
    """Turn errors into a `DepthmarkError` whose message starts with `subject`.

    Args:
        subject: What the error is about, such as a path.
        *causes: The exceptions to turn, besides `DepthmarkError` and `OSError`.
        description: What those exceptions mean to the user, such as "it is damaged".
    """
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
    """Return the advice on how to install an extra.

    It installs from the clone, because depthmark is not on PyPI, where anyone could take its name.
    """
    return f'in depthmark\'s clone, run pip install ".[{extra}]"'


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into a `DepthmarkError` that names the extra that `purpose` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DepthmarkError(f"{purpose} needs {error.name}: {how_to_install(extra)}") from None
