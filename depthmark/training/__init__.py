"""Trains the networks, and builds the other data that depthmark ships.

Start with `run.py`, which manages a run's folder, and `loop.py`, which every network shares.
`depth/train.py` and `color/train.py` put them to work for each route.
"""
