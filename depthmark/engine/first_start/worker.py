"""A process that compiles each kernel that it reads from standard input, into the cache.

It runs none of them. So it can skip most of the work on the functions that a kernel calls, which
numba would optimise and turn into machine code by themselves, and then again inside the kernel.
That takes numba's internals. Where they differ, the worker fails, and the engine compiles as usual.
"""

import gc
import sys
from contextlib import suppress
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags
from numba.core.registry import cpu_target

from depthmark.engine.first_start.kernel_list import read_kernel
from depthmark.utils.compiled import KernelCache


class _LazyLibrary(JITCodeLibrary):
    """One function's code, which is fit only for linking into others until it is finished."""

    def get_pointer_to_function(self, name: str) -> int:
        """Return no address, since nothing is called here."""
        self._ensure_finalized()
        return 0

    def finish(self) -> None:
        """Make the machine code."""
        self._get_module_for_linking()  # Later callers then link the same code as earlier ones.
        super()._optimize_final_module()
        super()._finalize_final_module()

    def _optimize_functions(self, module: Any) -> None:
        if module.name != "wrapper":
            module.data_layout = self._codegen._data_layout
            for function in module.functions:
                if not function.is_declaration:
                    passes, builder = self._codegen._function_pass_manager(opt=1)
                    passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _do_nothing(*_: Any) -> None:
    pass


def main() -> None:
    """Answer each line of the kernel list with an empty line, once that kernel is in the cache."""
    gc.disable()  # Collecting would take a twentieth of this short life.
    flags: Any = Flags  # numba compares these for every operator, and reads them slowly.
    defaults = Flags().values()
    flags.values = lambda self: defaults | self._values
    context = cpu_target.target_context
    context.refresh()  # This compiles numba's own runtime, which must be finished as usual.
    codegen = context.codegen()
    codegen._library_class = _LazyLibrary
    codegen.set_env = context.create_cfunc_wrapper = _do_nothing
    cache_class: Any = KernelCache
    save = cache_class.save_overload
    cache_class.load_overload = cache_class.save_overload = _do_nothing
    for line in sys.stdin:
        with suppress(Exception):  # A line that is out of date must not stop the others.
            kernel, signature = read_kernel(line)
            cache = kernel._cache
            if cache._cache_file.load(cache._index_key(signature, codegen)) is None:
                kernel.compile(signature)
                kernel.overloads[signature].library.finish()
                save(cache, signature, kernel.overloads[signature])
        print(flush=True)


if __name__ == "__main__":
    main()
