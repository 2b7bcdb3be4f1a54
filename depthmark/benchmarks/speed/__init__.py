"""Measures speed, latency and memory for `depthmark bench`. Start with `run.py`."""
