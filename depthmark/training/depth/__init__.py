"""Trains the depth route's detector and landmarker on rendered heads and rooms.

Read `train.py` first. `scenes.py` decides what is drawn, `samples.py` and `mining.py` turn it into
stored samples, and the two recipes turn those into batches and losses.
"""
