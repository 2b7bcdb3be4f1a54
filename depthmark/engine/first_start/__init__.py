"""Fills the cache of compiled code on a first start, on all cores and in processes of its own.

numba compiles a kernel when it is first called, one after another, and never gives the compiler's
memory back. So `kernels.jsonl` lists the kernels with their types in advance. A kernel that the
list lacks still works, and is compiled when it is called. `python -m depthmark.engine.list_kernels`
rewrites the list. Start with `compile_ahead.py`.
"""
