"""Reads labelled data sets, for evaluation and for fine-tuning.

Start with `base.py`, which defines a `Dataset`. `registry.py` lists the reader of each set.
"""
