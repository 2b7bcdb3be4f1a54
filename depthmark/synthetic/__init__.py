"""Renders people, props and rooms as a depth camera sees them, for training and benchmarks.

Start with `scene.py`, which draws a random scene. `canvas.py` is the z-buffer, `person.py` draws a
head, and `sensor_noise.py` turns a clean render into a camera's depth.
"""
