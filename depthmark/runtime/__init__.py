"""Joins capture, the engine and the outputs into the processes and loops that the commands run.

Start with `track.py`, which does it all in one process. Then read `live.py`, which starts the
processes of the live system.
"""
