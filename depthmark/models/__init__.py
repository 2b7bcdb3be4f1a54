"""Defines each network once, in PyTorch, and holds the shipped weights.

Start with `spec.py`, which says what the networks take and give, and then `landmarker.py`. The
engine needs only `spec.py`, `scheme.py` and `weight_files.py` on a CPU, and those load no PyTorch.
"""
