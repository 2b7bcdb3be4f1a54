"""Builds a program of steps, and gives each value its place in memory.

While a program is built, a tensor is an array of the addresses of its items. Reshaping, slicing,
joining and broadcasting are therefore done here, by numpy, and cost nothing when the program runs.
"""

from typing import Any, NamedTuple

import numpy as np

from depthmark.engine.backends.cpu import kernels
from depthmark.engine.backends.cpu.kernels import STEP
from depthmark.engine.backends.cpu.vectors import LANES, TILE_ROWS

# Addresses are int64, and constants are float32.
Tensor = np.ndarray

# Until the program is finished, an address is a buffer's number times this, plus an offset.
_BUFFER = 1 << 32
_LARGEST_WEIGHT = np.iinfo(np.int16).max


class Program(NamedTuple):
    """What `kernels.run_steps` needs, and where a caller's values lie in its memory."""

    steps: np.ndarray
    tables: np.ndarray
    memory: np.ndarray
    weights: np.ndarray
    inputs: np.ndarray  # One record, with a field for each input, at the start of the memory.
    outputs: np.ndarray  # Likewise, at the last step's target.


class _Step(NamedTuple):
    operation: int
    target: int
    table: np.ndarray
    count: int  # type: ignore[assignment]
    depth: int = 0
    width: int = 0
    weights: int = 0


def is_constant(tensor: Tensor) -> bool:
    """Return whether the tensor holds values, and not addresses."""
    return tensor.dtype == np.float32


class ProgramBuilder:
    """Records steps. Each method takes tensors, and returns the tensor that will hold its result.

    Attributes:
        inputs: The tensor of each input, by its name.
    """

    def __init__(self, input_shapes: dict[str, tuple[int, ...]]) -> None:
        self._sizes = [0]  # Buffer 0 stays empty, so that a table can also hold plain numbers.
        self._constants: dict[bytes, int] = {}
        self._addends: dict[int, tuple[Tensor, Tensor]] = {}  # For sums with a constant.
        self._steps: list[_Step] = []
        self._weights = [np.zeros(0, np.int16)]
        self._input_record = record = _record(input_shapes)
        addresses = self._allocate(record.itemsize // 4)
        fields: Any = record.dtype.fields
        self.inputs = {
            name: addresses[fields[name][1] // 4 :][: np.prod(shape)].reshape(shape)
            for name, shape in input_shapes.items()
        }

    def addresses(self, tensor: Tensor) -> Tensor:
        """Return the tensor's addresses. A constant is first given a place in memory."""
        if not is_constant(tensor):
            return tensor
        content = tensor.tobytes()
        if content not in self._constants:
            self._constants[content] = self._allocate(tensor.size)[0]
        return np.arange(tensor.size).reshape(tensor.shape) + self._constants[content]

    def apply(self, operation: int, a: Tensor, b: Tensor | float | None = None) -> Tensor:
        """Apply an operation to each item. The result is laid out like the larger operand."""
        b = np.array(b, np.float32) if isinstance(b, float) else b
        first = self.addresses(a)
        second = first if b is None else self.addresses(b)
        larger, shape = max(first, second, key=np.size), np.broadcast(first, second).shape
        axes = _memory_order(larger) if larger.shape == shape else np.arange(len(shape))

        def laid_out(operand: Tensor) -> Tensor:
            return np.broadcast_to(operand, shape).transpose(axes)

        result = self._along_runs(operation, laid_out(first), laid_out(second))
        if operation == kernels.ADD and b is not None and is_constant(b):
            self._addends[result.flat[0] // _BUFFER] = laid_out(first), laid_out(b)
        return result.transpose(np.argsort(axes))

    def copy(self, tensor: Tensor) -> Tensor:
        """Copy a tensor, so that its items follow one another."""
        addresses = self.addresses(tensor)
        return self._along_runs(kernels.COPY, addresses, addresses)

    def pad(self, tensor: Tensor, widths: list[tuple[int, int]]) -> Tensor:
        """Copy a tensor into a border of zeros, with `widths` as for `np.pad`."""
        zero = self.addresses(np.zeros((), np.float32))
        padded, axes = np.pad(tensor, widths, constant_values=zero), _memory_order(tensor)
        return self.copy(padded.transpose(axes)).transpose(np.argsort(axes))

    def gather(self, source: Tensor, indices: Tensor) -> Tensor:
        """Choose along the last axis, as `np.take_along_axis` does.

        The indices must be corners plus constant offsets, so that a patch is copied row by row.
        """
        (buffer,) = np.unique(indices // _BUFFER)
        corners, offsets = (each.ravel()[indices % _BUFFER] for each in self._addends[buffer])
        source, offsets = self._with_whole_rows(source), offsets.astype(np.int64)
        limit = source.shape[-1] - offsets.max()
        return self._along_runs(kernels.GATHER, source[..., :1] + offsets, corners, limit)

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum along the last axis, which stays with a length of 1."""
        starts = self._with_whole_rows(tensor)[..., :1]
        result = self._allocate(starts.size)
        step = _Step(kernels.SUM, result[0], starts.ravel(), starts.size, width=tensor.shape[-1])
        self._steps.append(step)
        return result.reshape(starts.shape)

    def product(self, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return `left @ right + bias`, for two matrices and a constant row."""
        left = self.addresses(left)
        if not is_regular(left):
            left = self.copy(left)
        (count, depth), table = left.shape, [left[0]]
        first_weight = sum(map(len, self._weights))
        if is_constant(right):
            operation, columns = kernels.WEIGHTED_PRODUCT, np.arange(right.shape[1])
            table.append(self._store_weights(right, bias))
        else:
            if not is_regular(right) or not (np.diff(right[0]) > 0).all() or _is_sparse(right[0]):
                right = self.copy(right)
            # The gaps between columns are computed too, and never read.
            operation, columns = kernels.PRODUCT, right[0] - right[0, 0]
            table.append(right[:, 0])
        width = _round_up(columns[-1] + 1, LANES)
        result = self._allocate(_round_up(count, TILE_ROWS) * width).reshape(-1, width)
        table.append(np.pad(left[:, 0] - left[0, 0], (0, len(result) - count)))
        self._steps.append(
            _Step(operation, result[0, 0], np.concatenate(table), count, depth, width, first_weight)
        )
        result = result[:count, columns]
        if bias is not None and operation == kernels.PRODUCT:
            return self.apply(kernels.ADD, result, bias)
        return result

    def finish(self, outputs: dict[str, Tensor]) -> Program:
        """Return the program, which ends by copying the outputs into one record."""
        self.copy(np.concatenate([self.addresses(each).ravel() for each in outputs.values()]))
        starts = self._place_buffers()

        def placed(addresses: np.ndarray | int) -> Any:
            buffers = np.maximum(addresses // _BUFFER, 0)
            return addresses - buffers * _BUFFER + starts[buffers]

        memory = np.zeros((starts + self._sizes).max(), np.float32)
        for content, address in self._constants.items():
            memory[placed(address) :][: len(content) // 4] = np.frombuffer(content, np.float32)
        tables = [step.table for step in self._steps]
        table_starts = np.cumsum([0, *map(len, tables)])
        steps = [
            tuple(step._replace(target=placed(step.target), table=start))
            for step, start in zip(self._steps, table_starts, strict=False)
        ]
        return Program(
            np.array(steps, STEP),
            placed(np.concatenate(tables)).astype(np.int32),
            memory,
            np.concatenate(self._weights),
            self._input_record,
            _record({name: each.shape for name, each in outputs.items()}),
        )

    def _allocate(self, size: int) -> Tensor:
        """Return a new buffer's addresses. It has room for a vector that overruns its end."""
        self._sizes.append(_round_up(size, LANES) + LANES)
        return np.arange(size) + (len(self._sizes) - 1) * _BUFFER

    def _along_runs(self, operation: int, a: Tensor, b: Tensor, width: int = 0) -> Tensor:
        result, runs = self._allocate(a.size), _runs(a.ravel(), b.ravel())
        self._steps.append(_Step(operation, result[0], runs.ravel(), len(runs), width=width))
        return result.reshape(a.shape)

    def _with_whole_rows(self, tensor: Tensor) -> Tensor:
        tensor = self.addresses(tensor)
        return tensor if (np.diff(tensor) == 1).all() else self.copy(tensor)

    def _store_weights(self, matrix: Tensor, bias: Tensor | None) -> np.ndarray:
        """Store a matrix in 16 bits, and return the addresses of its columns' scales and biases."""
        depth, width = matrix.shape
        padding = (0, -width % LANES)
        matrix = np.pad(matrix, [(0, 0), padding])
        scales = np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT
        whole = np.rint(matrix / np.where(scales > 0, scales, 1)).astype(np.int16)
        self._weights.append(whole.reshape(depth, -1, LANES).swapaxes(0, 1).ravel())
        biases = np.pad(np.zeros(width, np.float32) if bias is None else bias, padding)
        return self.addresses(np.stack([scales, biases]))[:, 0]

    def _place_buffers(self) -> np.ndarray:
        """Return each buffer's start. Dead buffers are reused, so that little memory is touched."""
        last_use: dict[int, int] = {}
        for number, step in enumerate(self._steps):
            last_use |= dict.fromkeys(np.unique([step.target, *step.table]) // _BUFFER, number)
        starts = np.zeros(len(self._sizes), np.int64)
        live = [1]  # The inputs.
        for number, step in enumerate(self._steps):
            live = [buffer for buffer in live if last_use.get(buffer, 0) >= number]
            new, start = step.target // _BUFFER, 0
            for buffer in sorted(live, key=starts.__getitem__):
                if starts[buffer] - start >= self._sizes[new]:
                    break
                start = starts[buffer] + self._sizes[buffer]
            starts[new] = start
            live.append(new)
        end = (starts + self._sizes).max()
        for address in self._constants.values():
            starts[address // _BUFFER] = end
            end += self._sizes[address // _BUFFER]
        return starts


def is_regular(matrix: Tensor) -> bool:
    """Return whether each row's addresses are the first row's, plus one small offset."""
    offsets = matrix - matrix[0]
    return bool((offsets == offsets[:, :1]).all() and np.abs(offsets).max() < _BUFFER // 2)


def _is_sparse(addresses: np.ndarray) -> bool:
    return addresses[-1] - addresses[0] >= 2 * len(addresses)


def _round_up(number: int, unit: int) -> int:
    return number + -number % unit


def _record(shapes: dict[str, tuple[int, ...]]) -> np.ndarray:
    return np.zeros((), [(name, np.float32, shape) for name, shape in shapes.items()])


def _memory_order(tensor: Tensor) -> np.ndarray:
    """Return the axes from the one with the longest stride to the one with the shortest."""
    corner = tensor.flat[0]
    strides = [
        abs(tensor.take(1, axis).flat[0] - corner) if length > 1 else 0
        for axis, length in enumerate(tensor.shape)
    ]
    return np.argsort([-stride if stride else -np.inf for stride in strides], kind="stable")


def _runs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Split two lists of addresses into runs, in which each either counts up or stands still."""
    strides = np.diff([a, b], append=-1)
    is_steady = ((strides == 0) | (strides == 1)).all(axis=0)
    changes = np.r_[False, is_steady[:-1] & (strides[:, 1:] != strides[:, :-1]).any(axis=0)]
    ends = np.flatnonzero(~is_steady | changes) + 1
    starts = np.r_[0, ends[:-1]]
    a_stride, b_stride = strides[:, starts] == 1
    return np.stack([ends - starts, a[starts], a_stride, b[starts], b_stride], axis=1)
