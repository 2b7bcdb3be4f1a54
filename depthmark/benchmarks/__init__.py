"""Measures the accuracy and the speed that docs/figures.md reports.

Start with `accuracy/run.py` for `depthmark evaluate`, or `speed/run.py` for `depthmark bench`.
"""
