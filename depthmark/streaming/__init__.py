"""Carries frames and results between processes, and results into files and other programs.

Read `fields.py` first: it declares what a face carries. `wire.py` turns that into messages,
`publisher.py` and `subscriber.py` exchange them, and `outputs/` writes and sends them.
"""
