"""Gives numba a type for a short vector of float32, which stays in the processor's registers.

numba does not keep a tile of sums in registers by itself. These functions emit LLVM's portable
vector instructions, which it translates for any processor. None of them checks its bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

# A vector takes two registers, and a tile's sums must leave some free. AVX-512 has 32 registers of
# 16 numbers, and AVX2 has 16 of 8.
_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
LANES, TILE_ROWS = (32, 8) if _HAS_AVX512 else (16, 6)

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    pass


_VECTOR = _Vector(f"float32x{LANES}")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _instruction(result: types.Type) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from numba. It gets an array as a bare pointer."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = (
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, arguments, strict=True)
            )
            return emit(builder, *values) or context.get_dummy_value()

        type_callable(emit)(lambda _: lambda a=None, b=None, c=None: result)
        lower_builtin(emit, types.VarArg(types.Any))(generate)
        return emit

    return define


def _call(builder: Any, name: str, result: ir.Type, *values: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **flags)


def _vector_at(builder: Any, array: Any, index: Any) -> Any:
    kind = ir.VectorType(array.type.pointee, LANES)
    return builder.bitcast(builder.gep(array, [index]), kind.as_pointer())


@_instruction(_VECTOR)
def load(builder: Any, array: Any, index: Any) -> Any:
    """`load(array, index)` reads a vector from an array of float32 or of int16."""
    values = builder.load(_vector_at(builder, array, index), align=2)
    return values if values.type == _FLOATS else builder.sitofp(values, _FLOATS)


@_instruction(_VECTOR)
def repeat(builder: Any, array: Any, index: Any) -> Any:
    """`repeat(array, index)` reads one number into every lane."""
    number = builder.load(builder.gep(array, [index]))
    first = builder.insert_element(_FLOATS(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


@_instruction(types.none)
def store(builder: Any, array: Any, index: Any, vector: Any) -> None:
    """`store(array, index, vector)` writes all of a vector's lanes."""
    builder.store(vector, _vector_at(builder, array, index), align=4)


@_instruction(types.none)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """`prefetch(array, index)` asks for an item to be cached. The index may be past the end."""
    address = builder.bitcast(builder.gep(array, [index]), cgutils.voidptr_t)
    for_reading, into_level_2, as_data = _INT32(0), _INT32(2), _INT32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_level_2, as_data)


@_instruction(_VECTOR)
def zeros(builder: Any) -> Any:
    """`zeros()` has 0 in every lane."""
    return _FLOATS(None)


@_instruction(_VECTOR)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`multiply_add(a, b, c)` is a * b + c."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


@_instruction(_VECTOR)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """`maximum(a, b)` keeps a NaN in `a`."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


@_instruction(_VECTOR)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """`minimum(a, b)` keeps a NaN in `a`."""
    return builder.select(builder.fcmp_ordered(">", a, b), b, a)


@_instruction(_VECTOR)
def square_root(builder: Any, a: Any) -> Any:
    """`square_root(a)` is taken in each lane."""
    return _call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, a)


@_instruction(_VECTOR)
def round_to_even(builder: Any, a: Any) -> Any:
    """`round_to_even(a)` gives the nearest whole numbers."""
    return _call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, a)


@_instruction(types.float32)
def total(builder: Any, a: Any) -> Any:
    """`total(a)` is the sum of the lanes."""
    name, zero = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()(0)
    return _call(builder, name, ir.FloatType(), zero, a, fastmath=("reassoc",))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: _VECTOR if a == b == _VECTOR else None)
    lower_builtin(function, _Vector, _Vector)(
        lambda context, builder, signature, values: getattr(builder, instruction)(*values)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
