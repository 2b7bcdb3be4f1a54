"""Turns stored results and their events into a study's table and report: `depthmark summarize`.

Read `run.py` first. It reads `results` into a `take` for each camera, cuts that by its `events`,
and has `measures` fill one row for each event. `table` and `report` write the rows.
"""
