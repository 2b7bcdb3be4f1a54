"""Lets a worker process notice that its parent has ended."""

import multiprocessing


def await_parent() -> None:
    """Block until the process that started this one has ended."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
