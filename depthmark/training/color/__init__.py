"""Trains the colour route's networks and forests, on photos and renders.

Start with `train.py`. `labels` gives the photos their points, and `variation` alters the crops.
"""
