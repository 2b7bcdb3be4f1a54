"""Decides whether this is a first start, and if so has the listed kernels compiled."""

import hashlib
import logging
import sys
from functools import cache
from pathlib import Path

from numba.core.registry import cpu_target

from depthmark.engine.first_start.kernel_list import listed_kernels
from depthmark.utils.compiled import cache_folder, module_folder

log = logging.getLogger(__name__)


@cache
def compile_ahead() -> None:
    """Fill the cache with the engine's kernels, unless an earlier start has done so.

    If another process is already filling it, this one waits.
    """
    kernels = listed_kernels()
    folders = [module_folder(module, source).name for module, source in kernels]
    processor = cpu_target.target_context.codegen().magic_tuple()
    about = repr((list(kernels.values()), folders, processor, sys.version))
    done = module_folder(__name__, Path(__file__)) / hashlib.sha256(about.encode()).hexdigest()[:32]
    if done.exists():
        return
    from filelock import FileLock  # Only a first start pays for these imports.

    from depthmark.engine.first_start.pool import compile_in_workers

    log.warning("compiling, on this first start only")
    try:
        with FileLock(done.with_suffix(".lock")):
            if not done.exists() and compile_in_workers(list(kernels.values())):
                done.touch()
    except OSError as error:
        log.warning(
            "cannot fill the cache in %s (%s), so every start compiles for up to a minute: "
            "set DEPTHMARK_CACHE to a folder that can be written",
            cache_folder(),
            error.strerror or error,
        )
