"""Scores the tracker on a labelled data set, and writes the report of `depthmark evaluate`.

Start with `run.py`. The package `baselines` trains the papers' own recipes for comparison.
"""
