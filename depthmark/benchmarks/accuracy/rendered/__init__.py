"""The accuracy benchmarks on rendered heads, whose true points and pose are known.

Read `stills.py` first. `subjects.py` makes the unseen people whom the other modules film.
"""
