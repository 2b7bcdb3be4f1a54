"""Reads and writes the list of the kernels that the engine calls from Python.

Each line has a kernel's module and name, and then the type of each argument: "float64" for a
number, "uint16[2C]" for an array with its dimensions and layout, "uint16[2C readonly]", a list for
a tuple, and the full name of a module's dtype for a record.
"""

import pkgutil
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import orjson
from numba import types
from numba.core.dispatcher import Dispatcher

from depthmark.utils.compiled import source_of

KERNEL_LIST = Path(__file__).with_name("kernels.jsonl")
_ARRAY = re.compile(r"(.+)\[(\d)([CFA])( readonly)?\]")


def listed_kernels() -> dict[tuple[str, Path], list[str]]:
    """Return the lines for each module and its file, less those of modules that are gone.

    The largest files come first, so that workers who take them in this order end together.
    """
    kernels: dict[tuple[str, Path], list[str]] = {}
    for line in KERNEL_LIST.read_text(encoding="utf-8").splitlines():
        module = orjson.loads(line)[0]
        if source := source_of(module):
            kernels.setdefault((module, source), []).append(line)
    return dict(sorted(kernels.items(), key=lambda item: -item[0][1].stat().st_size))


def read_kernel(line: str) -> tuple[Any, tuple[types.Type, ...]]:
    """Return the kernel that a line names, and the types of its arguments."""
    module, name, *arguments = orjson.loads(line)
    return pkgutil.resolve_name(f"{module}:{name}"), tuple(map(_decode, arguments))


def loaded_kernels() -> list[str]:
    """Return a line for each kernel that this process has compiled or loaded.

    If the cache had them all, these are exactly the ones that were called from Python.
    """
    lines = {
        orjson.dumps([kernel.__module__, kernel.__name__, *map(_encode, signature)]).decode()
        for _, kernel in _globals_of_type(Dispatcher)
        for signature in kernel.signatures
    }
    return sorted(lines)


def _globals_of_type(kind: type) -> Iterator[tuple[str, Any]]:
    for module in sorted(name for name in sys.modules if name.startswith("depthmark.")):
        for name, value in vars(sys.modules[module]).items():
            if isinstance(value, kind):
                yield f"{module}:{name}", value


@cache
def _record_names() -> dict[types.Type, str]:
    dtypes = reversed(list(_globals_of_type(np.dtype)))
    return {numba.from_dtype(dtype): name for name, dtype in dtypes}


def _encode(kind: types.Type) -> Any:
    if isinstance(kind, types.Tuple | types.UniTuple):
        return list(map(_encode, kind.types))
    if isinstance(kind, types.Array):
        access = "" if kind.mutable else " readonly"
        return f"{_encode(kind.dtype)}[{kind.ndim}{kind.layout}{access}]"
    return _record_names()[kind] if isinstance(kind, types.Record) else str(kind)


def _decode(text: Any) -> types.Type:
    if isinstance(text, list):
        return types.Tuple(list(map(_decode, text)))
    if array := _ARRAY.fullmatch(text):
        parts: tuple[Any, ...] = array.groups()
        item, dimensions, layout, readonly = parts
        return types.Array(_decode(item), int(dimensions), layout, readonly=bool(readonly))
    return numba.from_dtype(pkgutil.resolve_name(text) if ":" in text else np.dtype(text))
