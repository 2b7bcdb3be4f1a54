"""Overlaps the making of each item with the use of the one before."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch[T](items: Iterator[T]) -> Generator[T]:
    """Yield the same items and errors, made one ahead on another thread. No item may be None."""
    with ThreadPoolExecutor(1) as maker:
        job = maker.submit(next, items, None)
        while (item := job.result()) is not None:
            job = maker.submit(next, items, None)
            yield item
