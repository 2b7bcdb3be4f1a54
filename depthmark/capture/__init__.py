"""Turns cameras and files into frames, and records them.

Read `sources.py` first: its `open_source` chooses a camera from `cameras.py` or a reader from
`readers/`. `base.py` has the interface that they all share.
"""
