"""Writes results to files, and sends them to other programs.

Read `base.py` first. `files.py` has the table of file formats and `senders.py` the table of
protocols, and each entry of those tables has a module of its own.
"""
