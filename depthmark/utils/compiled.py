"""Compiles functions with numba, and caches the machine code in the user's cache folder.

numba's own cache watches only the file that defines a function, although it also compiles in the
constants and functions that the file imports. Here, a module's cache folder is named after the
content of that module and of every module of the package that it imports, directly or not.

An array that is read from a data file is not part of that key, so pass it as an argument.
"""

import gc
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys
from platformdirs import user_cache_path

_ROOT = Path(__file__).parents[2]
_UNUSED_S = 30 * 24 * 3600
# Parsing every module in full would slow each start. The linter forbids relative imports.
_IMPORT = re.compile(r"^ *(?:from|import) (depthmark[\w.]*)(?: import (\([^)]*\)|.*))?", re.M)


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorate a function as `numba.njit(cache=True, **options)` would, with a safe cache."""
    if function is None:
        return partial(compiled, **options)
    options["no_cfunc_wrapper"] = True
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher.compile = _collection_paused()(dispatcher.compile)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def cache_folder() -> Path:
    """Return the folder of all that depthmark caches. It may not exist yet."""
    return Path(os.environ.get("DEPTHMARK_CACHE") or user_cache_path("depthmark", False))


@contextmanager
def _collection_paused() -> Iterator[None]:
    """Keep the garbage collector from walking the compiler's many objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def source_of(module: str) -> Path | None:
    """Return the file of one of the package's modules, or None if it has no such module."""
    stem = _ROOT.joinpath(*module.split("."))
    return next((p for p in (stem.with_suffix(".py"), stem / "__init__.py") if p.is_file()), None)


def _imported(source: str) -> Iterator[Path | None]:
    for module, names in _IMPORT.findall(source):
        for name in re.findall(r"\w+", re.sub(r" as \w+|#.*", "", names)) or ["__init__"]:
            yield source_of(f"{module}.{name}") or source_of(module)


@cache
def _read(path: Path) -> tuple[bytes, set[Path]]:
    """Return the digest of a module's source, and the package's modules that it imports."""
    source = path.read_bytes()
    return hashlib.sha256(source).digest(), set(filter(None, _imported(source.decode())))


@cache
def module_folder(module: str, path: Path) -> Path:
    """Return the cache folder for a module as it is now, and mark that folder as used."""
    sources, waiting = set(), {path}
    while waiting:
        sources |= waiting
        waiting = {other for each in waiting for other in _read(each)[1]} - sources
    digests = sorted(_read(each)[0] for each in sources)
    key = hashlib.sha256(b"".join([numba.__version__.encode(), *digests])).hexdigest()[:16]
    folder = cache_folder() / "compiled" / f"{module}-{key}"
    with suppress(OSError):
        if folder.is_dir():
            os.utime(folder)
        else:
            _prune(folder.parent)
    return folder


def _prune(parent: Path) -> None:
    for folder in parent.glob("depthmark.*-*"):
        if time.time() - folder.stat().st_mtime > _UNUSED_S:
            shutil.rmtree(folder, ignore_errors=True)


class _Locator(caching._CacheLocator):
    """Tells numba where a function's cache is. The folder's name replaces its time stamp."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        self._py_file, self._line = path, function.__code__.co_firstlineno
        self._folder = module_folder(function.__module__, Path(path))

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> _Locator:
        return cls(function, path)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_source_stamp(self) -> str:
        return self._folder.name

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_Locator,)


class KernelCache(caching.FunctionCache):
    """One function's machine code. Where the folder cannot be used, each start compiles anew."""

    _impl_class = _Storage

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the code for these types, or None if the cache lacks it."""
        # The code needs only numba's runtime. The inherited method imports the whole compiler.
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Store the code for these types."""
        from filelock import FileLock  # Only a start that compiles pays for the import.

        # Two processes that added to one index at once could mix their signatures up.
        with suppress(OSError), FileLock(Path(self.cache_path) / "lock"):
            super().save_overload(sig, data)
