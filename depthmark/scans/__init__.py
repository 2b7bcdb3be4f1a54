"""Places landmarks on 3D scans: meshes and point clouds of a face, a body or a whole room.

Read `landmarks.py` first. It reads a file with `surface.py`, finds the head with `search.py`, and
measures it in the depth images that `views.py` renders.
"""
