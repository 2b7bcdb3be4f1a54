"""Turns a track's measurement into the face that is reported.

Read `skull.py` first: it fixes the head's frame to the skull, with `surface_icp.py` and
`person_change.py`. `smoothing.py` then steadies the face, and `make_face.py` builds the `Face`.
None of these results is fed back to the tracking.
"""
