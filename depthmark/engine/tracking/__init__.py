"""Finds faces, follows them from frame to frame, and decides which sensors measure each.

Read `tracks.py` first: `TrackManager.update` is one frame's work, in named steps. It calls
`estimator.py` to measure and detect faces, and `scheduler.py` to decide when to search.
"""
