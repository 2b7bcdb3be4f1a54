"""The depth route: finds and measures faces in a depth frame.

Read `route.py` first. `pyramid.py` and `detector.py` find faces, and `crop.py` cuts the
landmarker's input.
"""
