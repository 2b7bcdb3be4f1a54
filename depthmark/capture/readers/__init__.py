"""Readers of files, with one module for each format.

A reader takes a path and yields the fields of each `Frame`. Start with the tables in
`capture/sources.py`, which choose a reader, and then read `photos.py`, the shortest one.
"""
