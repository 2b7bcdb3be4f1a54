"""The compiled kernels that run a program's steps.

An address is an index into `memory`, which holds the constants and every intermediate value. A
step writes its results one after another from its `target`, and may write up to a vector more.
"""

import numpy as np

from depthmark.engine.backends.cpu import vectors
from depthmark.engine.backends.cpu.vectors import (
    LANES,
    TILE_ROWS,
    load,
    multiply_add,
    repeat,
    store,
)
from depthmark.utils.compiled import compiled

COPY, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, SQUARE_ROOT, ROUND = range(9)
GATHER, SUM, PRODUCT, WEIGHTED_PRODUCT = range(9, 13)

RUN_FIELDS = 5  # A run is a length, and then an address and a stride for each of two operands.
STEP = np.dtype(
    [(name, np.int32) for name in "operation target table count depth width weights".split()]
)
# How far ahead weights are fetched. More would push intermediate values out of the cache.
_MIN_AHEAD, _MAX_AHEAD = 1024, 32 * 1024


@compiled(nogil=True, _nrt=False)
def run_steps(
    steps: np.ndarray, tables: np.ndarray, memory: np.ndarray, weights: np.ndarray
) -> None:
    """Run each `STEP` in turn. It finds its operands' addresses in `tables`, from `table` on."""
    fetched = np.int64(0)
    for step in steps:
        if step.operation >= PRODUCT:
            fetched = _product(step, tables, memory, weights, fetched)
        elif step.operation == SUM:
            _sum(step, tables, memory)
        else:
            _elementwise(step, tables, memory)


@compiled(_nrt=False)
def _elementwise(step: np.record, tables: np.ndarray, memory: np.ndarray) -> None:
    """Apply one operation along `count` runs. An operand with a stride of 0 is one number.

    `GATHER` is a copy from further on, by the index in its second operand, which is below `width`.
    """
    target, operation = np.int64(step.target), step.operation
    for run in range(step.table, step.table + step.count * RUN_FIELDS, RUN_FIELDS):
        length, first, second = tables[run], tables[run + 1], tables[run + 3]
        first_moves, second_moves = tables[run + 2] != 0, tables[run + 4] != 0
        if operation == GATHER and 0 <= memory[second] < step.width:  # NaN must not lead astray.
            first += np.int32(memory[second])
        for i in range(0, length, LANES):
            a = load(memory, first + i) if first_moves else repeat(memory, first)
            b = load(memory, second + i) if second_moves else repeat(memory, second)
            if operation == MULTIPLY:
                a = a * b
            elif operation == ADD:
                a = a + b
            elif operation == SUBTRACT:
                a = a - b
            elif operation == MAXIMUM:
                a = vectors.maximum(a, b)
            elif operation == MINIMUM:
                a = vectors.minimum(a, b)
            elif operation == DIVIDE:
                a = a / b
            elif operation == SQUARE_ROOT:
                a = vectors.square_root(a)
            elif operation == ROUND:
                a = vectors.round_to_even(a)
            store(memory, target + i, a)
        target += length


@compiled(_nrt=False)
def _sum(step: np.record, tables: np.ndarray, memory: np.ndarray) -> None:
    """Sum each of `count` rows of `width` neighbouring numbers."""
    in_vectors = step.width - step.width % LANES
    for row in range(step.count):
        start, sums = tables[step.table + row], vectors.zeros()
        for i in range(0, in_vectors, LANES):
            sums = sums + load(memory, start + i)
        total = vectors.total(sums)
        for i in range(in_vectors, step.width):
            total += memory[np.uint64(start + i)]
        memory[step.target + row] = total


@compiled(_nrt=False)
def _product(
    step: np.record, tables: np.ndarray, memory: np.ndarray, weights: np.ndarray, fetched: int
) -> int:
    """Multiply a (count, depth) matrix by a (depth, width) one, a tile at a time.

    An item of the left matrix lies at its row's offset plus its column's address, which also
    describes a convolution's windows. The table has those addresses, then the addresses of the
    right matrix's rows or of the scales and biases of its `weights`, and then the offsets.

    While it computes, it fetches the weights of later steps. It returns how far it has come.
    """
    depth, width = np.int64(step.depth), np.int64(step.width)
    columns, is_weighted = np.int64(step.table), step.operation == WEIGHTED_PRODUCT
    right = columns + depth
    rows = right + (2 if is_weighted else depth)
    for column in range(0, width, LANES):
        panel = step.weights + column * depth
        for row in range(0, step.count, TILE_ROWS):
            at = rows + row
            r0, r1, r2, r3 = tables[at], tables[at + 1], tables[at + 2], tables[at + 3]
            r4, r5, r6, r7 = tables[at + 4], tables[at + 5], tables[at + 6], tables[at + 7]
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = vectors.zeros()
            is_tall = step.count - row > 4
            fetched = min(max(fetched, panel + _MIN_AHEAD), panel + _MAX_AHEAD)
            for k in range(depth):
                if is_weighted:
                    b = load(weights, panel + k * LANES)
                    vectors.prefetch(weights, fetched)
                    fetched += LANES
                else:
                    b = load(memory, tables[np.uint64(right + k)] + column)
                a = tables[np.uint64(columns + k)]
                s0 = multiply_add(repeat(memory, r0 + a), b, s0)
                s1 = multiply_add(repeat(memory, r1 + a), b, s1)
                s2 = multiply_add(repeat(memory, r2 + a), b, s2)
                s3 = multiply_add(repeat(memory, r3 + a), b, s3)
                if is_tall:
                    s4 = multiply_add(repeat(memory, r4 + a), b, s4)
                    s5 = multiply_add(repeat(memory, r5 + a), b, s5)
                if is_tall and TILE_ROWS == 8:
                    s6 = multiply_add(repeat(memory, r6 + a), b, s6)
                    s7 = multiply_add(repeat(memory, r7 + a), b, s7)
            target = step.target + row * width + column
            for sums in (s0, s1, s2, s3, s4, s5, s6, s7)[:TILE_ROWS]:
                if is_weighted:
                    scales = load(memory, tables[right] + column)
                    sums = multiply_add(sums, scales, load(memory, tables[right + 1] + column))
                store(memory, target, sums)
                target += width
    return fetched
