"""Rendered rooms without people: the scenes in which no face may be found.

Read `room.py` first. `objects.py` has the things that fill a room.
"""
