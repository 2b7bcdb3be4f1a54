"""Implements the recipe of Gao et al. (2019) for photos. Start with `recipe.py`."""
