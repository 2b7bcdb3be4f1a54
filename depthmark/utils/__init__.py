"""Holds small helpers that know nothing about faces or cameras.

Each module stands alone. Read `files.py` first, since it decides how outputs are written.
"""
