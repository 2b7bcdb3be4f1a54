"""Lets code that reads as one face's work share its network calls with other faces.

Such code is a `Task`: a generator that yields the calls that it needs, and is sent their outputs.
"""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

type Inputs = tuple[np.ndarray, ...]  # Each is a batch of one.
type Outputs = dict[str, np.ndarray]


class Network(Protocol):
    """A network that a back end has loaded. Several threads may call it."""

    def __call__(self, examples: Sequence[Inputs]) -> list[Outputs]:
        """Run the examples as one batch, and return their outputs in the same order."""
        ...


type Call = tuple[Network, Inputs]
type Task[T] = Generator[list[Call], list[Outputs], T]


def infer(network: Network, *inputs: np.ndarray) -> Task[Outputs]:
    """Return the network's outputs for one example."""
    return (yield [(network, inputs)])[0]


def gather[T](tasks: Sequence[Task[T]]) -> Task[list[T]]:
    """Step the tasks side by side, and return their results in order."""
    if len(tasks) == 1:
        return [(yield from tasks[0])]
    results: list[Any] = [None] * len(tasks)
    answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while True:
        asked = {}
        for number, outputs in answers.items():
            try:
                asked[number] = tasks[number].send(outputs)
            except StopIteration as done:
                results[number] = done.value
        if not asked:
            return results
        answered = iter((yield [call for calls in asked.values() for call in calls]))
        answers = {number: list(islice(answered, len(calls))) for number, calls in asked.items()}


@cache
def _helpers(_process_id: int) -> ThreadPoolExecutor:
    """Return this process's own pool, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="depthmark")


class _Started(NamedTuple):
    """Starts a network on another thread. Each example gets the job, and its place in it."""

    network: Network

    def __call__(self, examples: Sequence[Inputs]) -> list[Any]:
        job = _helpers(os.getpid()).submit(self.network, examples)
        return [(job, place) for place in range(len(examples))]


def overlap[T, U](first: Task[T], second: Task[U]) -> Task[tuple[T, U]]:
    """Return both tasks' results. All of `second` runs while `first` waits for its first call.

    With `gather`, every step would wait for both tasks' networks. `first` must begin with one call.
    """
    ((network, inputs),) = next(first)
    started: Any = yield [(_Started(network), inputs)]
    other = yield from second
    job, place = started[0]
    outputs = [job.result()[place]]
    while True:
        try:
            calls = first.send(outputs)
        except StopIteration as done:
            return done.value, other
        outputs = yield calls


def run[T](task: Task[T]) -> T:
    """Run a task to its end, and return its result.

    At each step, every network runs once, on its own thread, on all the calls that wait for it.
    """
    outputs: Any = None
    while True:
        try:
            calls = task.send(outputs)
        except StopIteration as done:
            return done.value
        if len(calls) == 1:
            outputs = calls[0][0]([calls[0][1]])
            continue
        batches: dict[Network, list[Inputs]] = {}
        for network, inputs in calls:
            batches.setdefault(network, []).append(inputs)
        (first, its_batch), *others = batches.items()
        aside = {network: _helpers(os.getpid()).submit(network, batch) for network, batch in others}
        answered = {first: iter(first(its_batch))}
        answered |= {network: iter(job.result()) for network, job in aside.items()}
        outputs = [next(answered[network]) for network, _ in calls]


type Load = Callable[[Path], Network]  # It takes the path of a network's files, less their suffix.
