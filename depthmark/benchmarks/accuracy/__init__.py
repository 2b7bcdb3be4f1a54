"""The accuracy benchmarks that `depthmark evaluate` prints and docs/figures.md reports.

Read `run.py` first: it has the table of benchmarks by name. `real/` scores recordings and photos,
and `rendered/` scores rendered heads, whose true points are known.
"""
