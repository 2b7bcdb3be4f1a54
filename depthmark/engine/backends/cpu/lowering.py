"""Turns an ONNX graph into a program. It knows the operators that depthmark's networks use."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import Chebyshev, Polynomial

from depthmark.engine.backends.cpu.kernels import (
    ADD,
    DIVIDE,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    ROUND,
    SQUARE_ROOT,
    SUBTRACT,
)
from depthmark.engine.backends.cpu.program import Program, ProgramBuilder, Tensor, is_regular
from depthmark.errors import DepthmarkError
from depthmark.models.weight_files import check_format

_FEW_FILTERS = 7


def lower(content: bytes) -> Program:
    """Return the program for the content of an ONNX file.

    Raises:
        DepthmarkError: It has another weights format, or an operator that is not known here.
    """
    model = onnx.load_from_string(content)
    check_format({each.key: each.value for each in model.metadata_props}.get("depthmark_format"))
    graph = model.graph
    builder = ProgramBuilder(
        {x.name: tuple(d.dim_value for d in x.type.tensor_type.shape.dim) for x in graph.input}
    )
    # Whole numbers are float32 too. The networks' indices are far too small to be rounded.
    tensors: dict[str, Any] = {"": None, **builder.inputs} | {
        each.name: onnx.numpy_helper.to_array(each).astype(np.float32) for each in graph.initializer
    }
    operators = _Operators(builder).by_name()
    for node in graph.node:
        if node.op_type not in operators:
            raise DepthmarkError(f"has the operator {node.op_type}, which depthmark does not use")
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        results = operators[node.op_type](*(tensors[name] for name in node.input), **attributes)
        tensors.update(
            zip(node.output, results if isinstance(results, list) else [results], strict=True)
        )
    return builder.finish({each.name: tensors[each.name] for each in graph.output})


def _whole(constant: Tensor) -> Any:
    return constant.clip(-(2**30), 2**30).astype(int).tolist()


def _require(is_met: Any, what: str) -> None:
    if not is_met:
        raise DepthmarkError(f"has {what}, which depthmark does not use")


def _split(x: Tensor, sizes: Tensor | None = None, axis: int = 0, num_outputs: int = 0) -> Any:
    return np.split(x, num_outputs if sizes is None else np.cumsum(_whole(sizes))[:-1], axis)


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor, steps: Tensor) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(*map(_whole, (axes, starts, ends, steps)), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


class _Operators:
    """Each method takes an ONNX operator's inputs in order, and its attributes by their names."""

    def __init__(self, builder: ProgramBuilder) -> None:
        self._builder, self._apply = builder, builder.apply

    def by_name(self) -> dict[str, Callable[..., Any]]:
        apply, addresses = self._apply, self._builder.addresses
        return {
            "Add": partial(apply, ADD),
            "Atan": self._arctangent,
            "Cast": lambda x, to: x,  # The networks cast only numbers that they have rounded.
            "Clip": self._clip,
            "Concat": lambda *parts, axis: np.concatenate(list(map(addresses, parts)), axis),
            "Conv": self._convolution,
            "Div": partial(apply, DIVIDE),
            "Expand": lambda x, shape: x * np.ones(_whole(shape), x.dtype),
            "Gather": lambda x, indices, axis=0: x.take(_whole(indices), axis),
            "GatherElements": self._gather_elements,
            "Gemm": self._gemm,
            "LayerNormalization": self._layer_norm,
            "MatMul": self._matmul,
            "Mul": partial(apply, MULTIPLY),
            "Neg": lambda x: apply(MULTIPLY, x, -1.0),
            "ReduceSum": self._reduce_sum,
            "Relu": lambda x: apply(MAXIMUM, x, 0.0),
            "Reshape": lambda x, shape, allowzero=0: x.reshape(_whole(shape)),
            "Round": partial(apply, ROUND),
            "Slice": _slice,
            "Split": _split,
            "Sqrt": partial(apply, SQUARE_ROOT),
            "Squeeze": lambda x, axes: x.squeeze(tuple(_whole(axes))),
            "Sub": partial(apply, SUBTRACT),
            "Transpose": lambda x, perm: x.transpose(perm),
            "Unsqueeze": lambda x, axes: np.expand_dims(x, _whole(axes)),
        }

    def _clip(self, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
        x = x if low is None else self._apply(MAXIMUM, x, low)
        return x if high is None else self._apply(MINIMUM, x, high)

    def _arctangent(self, x: Tensor) -> Tensor:
        """Half of the angle has a tangent between -1 and 1, where a short polynomial fits."""
        apply = self._apply
        secant = apply(SQUARE_ROOT, apply(ADD, apply(MULTIPLY, x, x), 1.0))
        tangent = apply(DIVIDE, x, apply(ADD, secant, 1.0))
        square = apply(MULTIPLY, tangent, tangent)
        fit = Chebyshev.interpolate(lambda s: 2 * np.arctan(s**0.5) / s**0.5, 7, domain=[0, 1])
        highest, *others = fit.convert(kind=Polynomial).coef[::-1].tolist()
        ratio = np.array(highest, np.float32)
        for coefficient in others:
            ratio = apply(ADD, apply(MULTIPLY, square, ratio), coefficient)
        return apply(MULTIPLY, ratio, tangent)

    def _gather_elements(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        chosen = self._builder.gather(x.swapaxes(axis, -1), indices.swapaxes(axis, -1))
        return chosen.swapaxes(axis, -1)

    def _reduce_sum(self, x: Tensor, axes: Tensor, keepdims: int = 1, **_: int) -> Tensor:
        (axis,) = _whole(axes)
        sums = self._builder.sum(x.swapaxes(axis, -1)).swapaxes(axis, -1)
        return sums if keepdims else sums.squeeze(axis)

    def _layer_norm(
        self, x: Tensor, scale: Tensor, bias: Tensor | None = None, **attributes: Any
    ) -> Tensor:
        _require(attributes["axis"] in (-1, x.ndim - 1), "a norm over several axes")
        apply = self._apply

        def mean(values: Tensor) -> Tensor:
            return apply(MULTIPLY, self._builder.sum(values), 1 / x.shape[-1])

        centred = apply(SUBTRACT, x, mean(x))
        variance = apply(ADD, mean(apply(MULTIPLY, centred, centred)), attributes["epsilon"])
        inverse = apply(DIVIDE, np.ones((), np.float32), apply(SQUARE_ROOT, variance))
        scaled = apply(MULTIPLY, apply(MULTIPLY, centred, inverse), scale)
        return scaled if bias is None else apply(ADD, scaled, bias)

    def _gemm(self, a: Tensor, b: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
        _require(attributes.get("alpha", 1) == attributes.get("beta", 1) == 1, "a scaled product")
        a, b = (x.T if attributes.get(key) else x for x, key in ((a, "transA"), (b, "transB")))
        return self._builder.product(a, b, bias)

    def _matmul(self, a: Tensor, b: Tensor) -> Tensor:
        _require(b.ndim >= 2 and np.prod(b.shape[:-2]) == 1, "a batch of matrix products")
        product = self._builder.product(a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:]))
        return product.reshape((1,) * (b.ndim - a.ndim) + a.shape[:-1] + b.shape[-1:])

    def _convolution(
        self, x: Tensor, filters: Tensor, bias: Tensor | None = None, **attributes: Any
    ) -> Tensor:
        _require(set(attributes.get("dilations", [1])) == {1}, "a dilated convolution")
        (top, left, bottom, right), (down, across) = attributes["pads"], attributes["strides"]
        if top or left or bottom or right or not is_regular(x.reshape(x.shape[1], -1).T):
            x = self._builder.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
        windows = sliding_window_view(x, filters.shape[2:], axis=(2, 3))[:, :, ::down, ::across]
        windows = windows.transpose(0, 2, 3, 1, 4, 5)
        groups = attributes["group"]
        parts = zip(
            np.split(windows, groups, axis=3),
            np.split(filters.reshape(len(filters), -1), groups),
            [None] * groups if bias is None else np.split(bias, groups),
            strict=True,
        )
        result = np.concatenate([self._filter(*part) for part in parts], axis=1)
        return result.reshape(*windows.shape[:3], -1).transpose(0, 3, 1, 2)

    def _filter(self, windows: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        """Return (windows, filters)."""
        windows = windows.reshape(-1, filters.shape[1])
        if len(filters) <= _FEW_FILTERS and bias is None:
            # So few filters would leave most lanes empty. Here the lanes hold pixels, and the
            # filters keep all their bits, which the attribute maps' derivatives need.
            return self._builder.product(filters, windows.T).T
        in_memory_order = np.argsort(windows[0])
        return self._builder.product(windows[:, in_memory_order], filters.T[in_memory_order], bias)
