"""The colour route: finds and measures faces in a colour or infrared image.

Read `route.py` first. `pyramid.py` and `detector.py` find faces, `crop.py` cuts the landmarker's
input, and `forests.py` and `eyes.py` refine its points.
"""
