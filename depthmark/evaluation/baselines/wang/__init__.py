"""Implements the recipe of Wang et al. (2018) for 3D scans. Start with `recipe.py`."""
