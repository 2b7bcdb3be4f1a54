"""Make many different faces out of a few studio photos. Read `photos.py`, then `renderer.py`."""
