"""Tasks that share their network calls."""

import threading

from depthmark.engine.core.batching import gather, infer, overlap, run


def calling(network, *values):
    answers = []
    for value in values:
        answers.append((yield from infer(network, value)))
    return answers


def test_a_slow_first_call_waits_for_nothing_and_is_still_one_batch():
    others_are_done, batches = threading.Event(), []

    def slow(examples):
        assert others_are_done.wait(20)
        batches.append([value for (value,) in examples])
        return [-value for (value,) in examples]

    def quick(examples):
        if (32,) in examples:
            others_are_done.set()
        return [2 * value for (value,) in examples]

    tasks = [overlap(calling(slow, n, n + 1), calling(quick, n, n + 2)) for n in (10, 30)]
    assert run(gather(tasks)) == [([-10, -11], [20, 24]), ([-30, -31], [60, 64])]
    assert batches == [[10, 30], [11, 31]]
