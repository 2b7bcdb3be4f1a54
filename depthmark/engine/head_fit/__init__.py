"""Fits the face model to the measured points and the depth. It never moves the points.

The fit gives the mesh, the blendshapes and the action units. Read `fitter.py` first: it learns a
person's identity from a few keyframes, and their expression in every frame. `solver.py` is the
compiled least-squares step, and `priors.py` says how far each input is trusted. `blendshapes.py`
names the results, and `neutral.py` holds a person's saved resting face.
"""
