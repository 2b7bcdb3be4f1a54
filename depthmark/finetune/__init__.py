"""Adapts the weights to a user's own landmarks, for `depthmark train --finetune`.

Start with `run.py`. `scheme_fit.py` places the user's points among our 68, and `tune.py` then
trains the network's local refinement on them.
"""
