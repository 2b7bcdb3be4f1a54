"""Trains the recipes of the two papers that depthmark follows, to compare them with its weights.

Start with `run.py`. `wang` is the paper on scans, and `gao` is the paper on photos.
"""
