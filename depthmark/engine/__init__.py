"""Turns frames into faces. It knows nothing of cameras, files or sockets.

Start with `tracker.py`, which runs the stages in order: `preprocess.py`, then `tracking` with the
`depth` and `color` routes, then `postprocess` and `head_fit`. `core` has the types that they share,
and `backends` runs the networks.
"""
