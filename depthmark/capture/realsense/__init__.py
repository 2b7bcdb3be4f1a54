"""Reads RealSense cameras, and the .bag and .db3 files that their SDK records.

Read `sdk.py` first: it has what cameras and files share. `camera.py` is the live camera, with
`profiles.py` to choose its mode. `file.py` reads a recording, which `player.py` plays.
"""
