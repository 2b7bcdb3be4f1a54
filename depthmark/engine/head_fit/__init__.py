"""Fits the face model to the measured points and the depth. It never moves the points.

The fit gives the mesh, the blendshapes and the action units. Read `fitter.py` first. It runs
`identity.py`, which learns a person's shape from a few keyframes, and `expression.py`, which fits
every frame. `solver.py` is their compiled least-squares step, `residuals.py` is what it lessens,
and `priors.py` says how far each input is trusted. `blendshapes.py` names the results, and
`neutral.py` holds a saved resting face.
"""
