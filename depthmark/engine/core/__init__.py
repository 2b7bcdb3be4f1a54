"""The types and the geometry that every stage of the engine shares.

Read `types.py` first: a `Measurement` is what each stage hands to the next. `route.py` holds the
loop that both landmarkers run, `view.py` and `camera_model.py` hold the geometry, and `batching.py`
lets the network calls of many faces run as one batch.
"""
