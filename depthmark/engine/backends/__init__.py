"""Runs the networks: on the CPU, with PyTorch, or with TensorRT.

Start with `select.py`, which chooses a back end. `onnx_runtime.py` is the default one, and runs the
landmarkers and the eye network through the package `cpu`.
"""
