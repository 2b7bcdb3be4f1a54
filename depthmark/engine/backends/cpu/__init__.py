"""Runs an ONNX graph of fixed shapes on the CPU, in one call of a few compiled kernels.

At a camera's pace the processor's caches are cold on every frame, so a small network's time goes
into fetching code and weights. A general runtime runs different code for each operator. Here,
`lowering` turns the graph into a `program` of steps, and `kernels` runs them all with a few
kilobytes of code, on weights of half the size.
"""
